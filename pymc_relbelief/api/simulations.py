"""What the questions that simulate data share: their quantity, their fit and their workers."""

import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import joblib
import numpy as np

from pymc_relbelief.adapter.experiment import Design
from pymc_relbelief.adapter.fit import load_fit
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.api.arguments import select_quantities
from pymc_relbelief.api.progress import progress_bar
from pymc_relbelief.api.request import Request
from pymc_relbelief.core.simulation.engine import Settings, Task
from pymc_relbelief.core.simulation.replicate import run_replicate
from pymc_relbelief.core.simulation.study import Observed
from pymc_relbelief.core.simulation.tally import Outcomes
from pymc_relbelief.results.containers import Container, fit_groups
from pymc_relbelief.results.statuses import explain

MIN_SIMS = 32
RETRIES = 3
# PyTensor's programs keep state between calls, so threads take turns.
_ONE_AT_A_TIME = threading.Lock()


def scalar_design(
    view: ModelView, var_name: Any, coords: Mapping[str, Any] | None
) -> tuple[Design, str]:
    """Resolve one scalar: a name, a label such as `beta[0]`, or a dict with one expression."""
    label = None
    if isinstance(var_name, str) and var_name not in view.reported:
        owners = [name for name in view.reported if var_name.startswith(f"{name}[")]
        if owners:
            label, var_name = var_name, max(owners, key=len)
    quantity, *others = select_quantities(view, var_name)
    if others:
        raise ValueError("var_name must name one quantity. Call this once for each.")
    design = Design(view, quantity.expression)
    request = Request(None, None, None, coords, None)
    elements = request.elements(quantity.name, design.shape(), quantity.dims, quantity.coords)
    request.check_names(elements)
    labels = {element.index: element.label for element in elements}
    chosen = [index for index, each in labels.items() if label in (None, each)]
    if len(chosen) != 1:
        raise ValueError(
            f"var_name must be one scalar, but {quantity.name} has {len(labels)} elements. Name "
            f"one of them, as in {next(iter(labels.values()), '')!r}, or select it with coords."
        )
    return design.choose(chosen[0]), labels[chosen[0]]


def read_observed(
    view: ModelView, design: Design, idata: Container, rng: np.random.Generator
) -> Observed:
    """Check that the fit belongs to the model, and return its data with some of its draws."""
    with np.errstate(all="ignore"):
        fit = load_fit(view, fit_groups(idata), rng)
    if fit.status == "disagreement":
        raise ValueError(f"The fit cannot be used. {explain(fit.status)}")
    return Observed(design.observed_data(), design.pack(fit.space, fit.draws.thinned(512)))


def warn_if_prior_follows_data(view: ModelView) -> None:
    """Warn where the prior was itself taken from the data that are to be simulated."""
    if view.bambi and view.bambi.scaled_from_response:
        warnings.warn(
            "Bambi scaled its default priors from the observed response, so the result describes "
            "those priors and not ones chosen beforehand. Set every prior with priors=.",
            stacklevel=3,
        )


@contextmanager
def workers(
    design: Design, n_sims: Any, method: str, n_jobs: int | None, progressbar: bool, title: str
) -> Iterator[Settings]:
    """Check the options, and yield settings that run the replicates through joblib."""
    if n_sims is not None and not (isinstance(n_sims, Integral) and int(n_sims) >= MIN_SIMS):
        raise ValueError(f"n_sims must be an integer of at least {MIN_SIMS}, not {n_sims!r}.")
    if method not in ("auto", "refit"):
        raise ValueError(f"method must be 'auto' or 'refit', not {method!r}.")
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs != 0):
        raise ValueError(f"n_jobs must be a number of workers, or -1 for all, not {n_jobs!r}.")
    progress = progress_bar(progressbar)
    bar, total = progress.add_task(title, total=None), 0

    def run(tasks: Sequence[Task]) -> Iterator[Outcomes]:
        nonlocal total
        total += sum(sum(sizes) for _, sizes, _ in tasks)
        progress.update(bar, total=total)
        for outcomes in _map_surviving(design, tasks, n_jobs):
            progress.advance(bar, len(outcomes.query))
            yield outcomes

    with progress, np.errstate(all="ignore"):
        yield Settings(run, None if n_sims is None else int(n_sims), method == "refit")


def _map_surviving(design: Design, tasks: Sequence[Task], n_jobs: int | None) -> Iterator[Outcomes]:
    """Yield outcomes in order. A task carries its seed, so one that is rerun gives the same."""
    done = 0
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    for retry in range(RETRIES + 1):
        parallel = joblib.Parallel(
            n_jobs, return_as="generator" if streams else "list", batch_size=1, max_nbytes=None
        )
        try:
            for outcomes in parallel(joblib.delayed(_run)(design, task) for task in tasks[done:]):
                done += 1
                yield outcomes
            return
        except BrokenExecutor:
            if retry == RETRIES:
                raise


def _run(design: Design, task: Task) -> Outcomes:
    with _ONE_AT_A_TIME:
        return run_replicate(design.experiment(), *task)
