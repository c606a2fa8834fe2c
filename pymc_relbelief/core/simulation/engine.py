"""Run a study: a pilot chooses the methods, a first stage the sizes, a second meets the target."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_relbelief.core.laws import Array, ScalarLaw, robust_scale
from pymc_relbelief.core.simulation.charts import find_slider
from pymc_relbelief.core.simulation.experiment import (
    COORDINATE_COST,
    Experiment,
    Meter,
    pick,
    simulate,
)
from pymc_relbelief.core.simulation.laplace import count_rival_modes
from pymc_relbelief.core.simulation.refit import REFIT_EVALUATIONS
from pymc_relbelief.core.simulation.replicate import run_replicate
from pymc_relbelief.core.simulation.study import METHODS, Study
from pymc_relbelief.core.simulation.tally import Fate, Outcomes, Tally

TARGET_MCSE = 0.004
RELATIVE_MCSE = 0.04  # a small probability gets a smaller error, down to half the target
WORK = 1.5e10  # array operations after which the default number of data sets stops growing
MAX_DEFAULT_WORK = 2e12
MAX_PARAMETERS = 300
MAX_LAPLACE_PARAMETERS = 64
REPLICATES = 8  # the fewest in a stage
FIRST_STAGE = 2048  # data sets for each probability, as are the next three
ROUGH = 1024  # data sets for a probability; to reach so many, the budget grows
STRETCH = 6  # by up to this factor
FEWEST = 256
MOST = 32768
PILOT = 96
MAX_UNRESOLVED = {"laplace": 0.12, "shared": 0.5}
SCOUTING = 8  # a scout gets this many times fewer data sets in the first stage
MAX_REPLICATE = 8192  # data sets
MAX_REPLICATE_ELEMENTS = 2**23
MAX_REPLICATE_WORK = 8e9

type Task = tuple[Study, list[int], np.random.SeedSequence]


@dataclass(frozen=True)
class Settings:
    """How to run. `run` maps tasks to the outcomes of `run_replicate`, in their order."""

    run: Callable[[Sequence[Task]], Iterable[Outcomes]]
    n_sims: int | None = None
    refit_all: bool = False


def run_study(
    experiment: Experiment,
    law: ScalarLaw,
    study: Study,
    settings: Settings,
    rng: np.random.Generator,
    scouts: Sequence[int] = (),
    pursue: Callable[[Tally], Iterable[Sequence[int]]] | None = None,
) -> Tally:
    """Simulate until the probabilities are precise enough.

    The `scouts` are queries that only need a rough answer at first. After the first stage,
    `pursue` names the groups of queries that matter; by default each query is one.
    """
    dimension, queries = len(experiment.continuous), len(study.queries)
    if dimension > MAX_PARAMETERS:
        raise ValueError(
            f"The model has {dimension} parameters, but simulation is limited to "
            f"{MAX_PARAMETERS}. Marginalise the latent variables or plan with a smaller model."
        )
    shares = np.where(np.isin(np.arange(queries), scouts), 1 / SCOUTING, 1.0)
    evaluation = experiment.cost + COORDINATE_COST * dimension
    _check_work(settings, 200 * evaluation * FEWEST * shares.sum())
    seeds = np.random.SeedSequence(rng.integers(2**63))
    study, work_each = _pilot(experiment, law, study, settings.refit_all, rng)
    _check_work(settings, work_each * FEWEST * shares.sum())
    tally = Tally(study.queries)

    def stage(counts: Array) -> None:
        limit = min(
            MAX_REPLICATE, MAX_REPLICATE_ELEMENTS / experiment.width, MAX_REPLICATE_WORK / work_each
        )
        tasks = min(
            REPLICATES * int(np.ceil(counts.sum() / max(limit, 1) / REPLICATES)), counts.max()
        )
        sizes = [((counts + task) // tasks).tolist() for task in range(tasks)]
        for outcomes in settings.run(
            list(zip([study] * tasks, sizes, seeds.spawn(tasks), strict=True))
        ):
            tally.add(outcomes)

    # The budget stretches rather than leave a rough answer.
    allowed = WORK / work_each / shares.sum()
    affordable = np.clip(max(allowed / 2, min(STRETCH * allowed, ROUGH)), FEWEST, FIRST_STAGE)
    first = min(settings.n_sims, FIRST_STAGE) if settings.n_sims else int(affordable)
    done = np.ceil(first * shares).astype(int)
    stage(done)
    wanted = done.copy()
    for group in pursue(tally) if pursue else [[query] for query in range(queries)]:
        estimate = tally.probability(*group)
        if estimate.status == "ok":
            target = np.clip(RELATIVE_MCSE * estimate.value, TARGET_MCSE / 2, TARGET_MCSE)
            needed = 1.05 * done[group[0]] * (estimate.sampling_mcse / target) ** 2
            wanted[list(group)] = settings.n_sims or np.clip(needed, first, MOST)
    extra = wanted - done
    if extra.any() and not settings.n_sims:
        # A scout that turns out to matter is brought up to the others, whatever the budget.
        owed = np.clip(first - done, 0, extra)
        room = max(WORK - tally.work, 0) / (tally.work / done.sum() + 1) / extra.sum()
        extra = np.maximum(owed, extra * min(room, 1) * (room > 0.02)).astype(int)
    if extra.any():
        stage(extra)
    return tally


def _check_work(settings: Settings, work: float) -> None:
    if work > MAX_DEFAULT_WORK and not settings.n_sims:
        raise ValueError(
            "Simulating from this model would take upwards of half an hour on one core. To go "
            "ahead, choose n_sims (and n_jobs). Data summed to their sufficient statistics, as "
            "a Binomial sums Bernoulli trials, are much faster."
        )


def _pilot(
    experiment: Experiment, law: ScalarLaw, study: Study, refit_all: bool, rng: np.random.Generator
) -> tuple[Study, float]:
    """Keep the methods that suit the model, and return the work that one data set takes."""
    prior = experiment.complete(pick(law.draws, 512, rng), rng)
    prior = prior[np.isfinite(prior).all(axis=1)]
    study = replace(study, prior=prior)
    refit = REFIT_EVALUATIONS * (experiment.cost + COORDINATE_COST * prior.shape[1])
    if refit_all:
        return replace(study, methods=("refit",)), refit
    methods = list(METHODS)
    if experiment.continuous.all() and prior.shape[1] <= MAX_LAPLACE_PARAMETERS:
        datasets, succeeded = simulate(experiment, prior[:PILOT], rng, Meter())
        starts = prior[-PILOT:][succeeded]
        if len(starts) and count_rival_modes(datasets[succeeded], starts, robust_scale(prior)) > 1:
            # Both a local fit and a chain would see one mode only.
            methods = ["shared"]
        elif study.statistic == "ratio" and not study.scale.discrete:
            slider = find_slider(experiment, study.scale.support, prior, rng)
            study = replace(study, direction=slider.direction if slider else None)
            methods = methods if slider else methods[1:]
    else:
        methods.remove("laplace")
    sizes = [-(-PILOT // len(study.queries))] * len(study.queries)
    # A method that fails on many data sets is also biased on those where it seems to work.
    while True:
        # Without the real data the thresholds are 0, which is as good a test of a method.
        trial = replace(study, methods=(methods[0],), observed=None)
        seed = np.random.SeedSequence(rng.integers(2**63))
        outcomes = run_replicate(experiment, trial, sizes, seed)
        unresolved = np.sum(outcomes.fate == Fate.UNRESOLVED)
        share = unresolved / max(np.sum(outcomes.fate <= Fate.UNRESOLVED), 1)
        if share <= MAX_UNRESOLVED[methods[0]] or len(methods) == 1:
            work = outcomes.work + refit * max(unresolved - 1, 0) * ("refit" in methods)
            return replace(study, methods=tuple(methods)), work / sum(sizes) + 1
        if (methods := methods[1:]) == ["refit"]:
            return replace(study, methods=("refit",)), refit
