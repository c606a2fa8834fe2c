"""Bias against and in favor (Evans and Guo 2019), and the probabilities (12) and (13)."""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.belief import Hypothesis
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.simulation.conditioning import Scale, condition
from pymc_relbelief.core.simulation.engine import Settings, run_study
from pymc_relbelief.core.simulation.experiment import Experiment
from pymc_relbelief.core.simulation.replicate import PRIOR_DRAWS_FOR_MASSES
from pymc_relbelief.core.simulation.study import Observed, Query, Study
from pymc_relbelief.core.simulation.tally import Probability, Tally

FURTHER = (1.5, 2.5)  # multiples of delta at which the supremum is sought too
PRIOR_QUANTILES = (0.02, 0.2, 0.5, 0.8, 0.98)
MAX_DISCRETE_ALTERNATIVES = 24


@dataclass(frozen=True)
class Biases:
    """The probabilities by name, and the bias in favor at each alternative that was tried."""

    probabilities: dict[str, Probability]
    hypothesis: Hypothesis | None
    alternatives: dict[float, Probability]
    worst_alternative: float
    observed: tuple[float, float]  # log RB of the real data, and its error
    fates: Array


def assess_bias(
    experiment: Experiment,
    hypothesis: Hypothesis | None,
    delta: float | None,
    estimation: bool,
    observed: Observed | None,
    settings: Settings,
    rng: np.random.Generator,
) -> Biases:
    """Estimate how often the evidence will mislead."""
    law = experiment.marginal(PRIOR_DRAWS_FOR_MASSES, rng)
    if np.isnan(law.values).any():
        raise ValueError("The quantity is NaN for some draws of the prior.")
    if np.ptp(law.values) == 0:
        raise ValueError("The quantity is constant under the prior, so no data can inform it.")
    scale = Scale.of(law, delta or np.inf, rng)
    if delta is None and not scale.discrete:
        raise ValueError("A continuous quantity needs delta, the smallest difference that matters.")
    delta = delta or float(np.diff(scale.atoms).min())
    named: dict[str, list[Query]] = {}
    near: list[float] = []
    far: list[float] = []
    if hypothesis is not None:
        hypothesis = _locate(hypothesis, scale)
        near, far = _alternatives(hypothesis, delta, scale, law.values)
        points = [Hypothesis(value, value) for value in near + far]
        found = condition(law, scale, [hypothesis, *points], 256, rng)
        if not len(found[hypothesis].weights):
            raise _impossible(hypothesis)
        near = [value for value in near if len(found[Hypothesis(value, value)].weights)]
        far = [value for value in far if found[Hypothesis(value, value)].usable]
        if not near:
            raise ValueError(f"The prior allows no value at least delta = {delta:g} from ref_val.")
        named["against"] = [Query(hypothesis, -1)]
        if observed is not None:
            named["smaller_rb"] = [Query(hypothesis, -1, at_observed=True)]
            named["larger_rb_elsewhere"] = [Query(hypothesis, 1, about_node=True, at_observed=True)]
    if estimation:
        named["estimation_against"] = [Query(0.0, -1, about_node=True)]
        named["estimation_in_favor"] = [Query(s * delta, 1, about_node=True) for s in (-1, 1)]
    values = near + far
    queries = [Query(Hypothesis(value, value), 1) for value in values]
    queries += [query for group in named.values() for query in group]
    groups = {name: [queries.index(query) for query in group] for name, group in named.items()}

    def pursue(tally: Tally) -> list[list[int]]:
        rivals = [tally.probability(index) for index in range(len(values))]
        floor = np.nan_to_num([each.value for each in rivals[: len(near)]]).max(initial=0)
        # The nearest alternatives usually give the supremum, so the others must show promise.
        kept = [
            [index]
            for index, each in enumerate(rivals)
            if each.value + (4 if index < len(near) else 1) * each.mcse >= floor
            and (index < len(near) or each.value > 0)
        ]
        return kept + list(groups.values())

    study = Study("ratio", tuple(queries), scale, hypothesis, observed)
    tally = run_study(experiment, law, study, settings, rng, range(len(near), len(values)), pursue)
    probabilities = {name: tally.probability(*group) for name, group in groups.items()}
    alternatives = {value: tally.probability(index) for index, value in enumerate(values)}
    worst = np.nan
    if values:
        # A withheld alternative could be the largest, so it withholds the supremum.
        worst = max(
            values,
            key=lambda value: np.nan_to_num(
                alternatives[value].value, nan=2.0 if value in near else -1.0
            ),
        )
        probabilities["in_favor"] = alternatives[worst]
    return Biases(
        probabilities,
        hypothesis,
        dict(sorted(alternatives.items())),
        worst,
        tally.observed(),
        tally.fates.sum(axis=0),
    )


def _locate(hypothesis: Hypothesis, scale: Scale) -> Hypothesis:
    """Check that the prior allows the hypothesis, and snap a point to its atom."""
    if hypothesis.is_point and (atom := scale.atom_at(hypothesis.low)) is not None:
        return Hypothesis(atom, atom)
    if hypothesis.high < scale.support.low or hypothesis.low > scale.support.high:
        raise _impossible(hypothesis)
    return hypothesis


def _impossible(hypothesis: Hypothesis) -> ValueError:
    shown = f"{hypothesis.low:g}" if hypothesis.is_point else (hypothesis.low, hypothesis.high)
    return ValueError(f"The prior gives ref_val = {shown} no weight, or too little to simulate.")


def _alternatives(
    hypothesis: Hypothesis, delta: float, scale: Scale, prior: Array
) -> tuple[list[float], list[float]]:
    """Return the nearest values that differ by delta, and some further ones."""

    def at(multiples: tuple[float, ...]) -> list[float]:
        ends = [(end, side) for end, side in ((hypothesis.low, -1), (hypothesis.high, 1))]
        moved = [
            scale.shifted(end, side * multiple * delta)
            for multiple in multiples
            for end, side in ends
            if np.isfinite(end)
        ]
        return [value for value in moved if value is not None]

    near = at((1.0,))
    others = (
        scale.atoms if scale.discrete else np.quantile(prior, PRIOR_QUANTILES, method="nearest")
    )
    distance = np.maximum(hypothesis.low - others, others - hypothesis.high)
    order = np.argsort(distance)
    beyond = distance[order] > (1 if scale.discrete else FURTHER[-1] + 1) * delta
    far = at(FURTHER) + others[order][beyond][:MAX_DISCRETE_ALTERNATIVES].tolist()
    return near, [value for value in dict.fromkeys(far) if value not in near]
