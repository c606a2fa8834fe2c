"""The route from a request to stored rows, shared by `relative_belief` and `concentration`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pymc_relbelief.adapter.fit import draw_array, sampler_status, with_sample_dims
from pymc_relbelief.adapter.fitted import FittedModel
from pymc_relbelief.adapter.program import compiling
from pymc_relbelief.adapter.quantities import Quantity, distance_from_zero, margin
from pymc_relbelief.adapter.safety import verified
from pymc_relbelief.adapter.view import find_model, view_model
from pymc_relbelief.api.arguments import select_names, select_quantities
from pymc_relbelief.api.progress import progress_bar
from pymc_relbelief.api.request import Request
from pymc_relbelief.api.rows import Element
from pymc_relbelief.core.belief import Belief, Question
from pymc_relbelief.core.from_draws import guess_support
from pymc_relbelief.core.laws import Array, Pair, Samples, robust_scale
from pymc_relbelief.core.layout import Layout, find_layout, is_constant
from pymc_relbelief.core.scheduling import Subject, assess_draws, assess_elements, prior_draws
from pymc_relbelief.core.support import ROUNDING, Support, find_supports, with_cornered_bound
from pymc_relbelief.results.belief import GROUP, Row, merge, to_dataset
from pymc_relbelief.results.containers import (
    Container,
    find_group,
    fit_groups,
    get_group,
    set_group,
)
from pymc_relbelief.results.statuses import write_note

MAX_SCALE_RATIO = 3000  # the last probe of a distance lies at 1/160,000 of its median
MAX_SCALE_RATIO_OF_DRAWS = 30  # and the last draws at about 1/100
MAX_VECTOR = 200
SIMULATIONS = 200_000
KINDS = {"b": "boolean", "f": "continuous", "i": "discrete", "u": "discrete"}
BAMBI_NOTE = "Bambi scaled the priors from the response, and the evidence depends on them."


def assess_and_store(
    idata: Container,
    var_names: Any,
    request: Request,
    model: Any,
    potentials: Mapping[str, str] | None,
    filter_vars: str | None,
    random_seed: Any,
    progressbar: bool,
    compile_kwargs: Mapping[str, Any] | None,
    extend_inferencedata: bool,
) -> Container | xr.Dataset:
    """Compute every row first, so that a failure leaves `idata` as it was."""
    groups = fit_groups(idata)
    rng = np.random.default_rng(random_seed)
    with np.errstate(all="ignore"), compiling(compile_kwargs), progress_bar(progressbar) as bar:
        task = bar.add_task("Relative belief", total=None)
        job = _Job(request, rng, partial(bar.update, task), sampler_status(groups))
        if find_model(model) is None:
            rows = job.from_stored_draws(idata, var_names, filter_vars)
        else:
            fitted = FittedModel(view_model(model, potentials), groups, rng)
            rows = job.from_model(fitted, select_quantities(fitted.view, var_names, filter_vars))
        dataset = to_dataset(rows)
    if not extend_inferencedata:
        return dataset
    set_group(idata, GROUP, merge(find_group(idata, GROUP), dataset))
    return idata


@contextmanager
def _naming(label: str) -> Iterator[None]:
    """Say which quantity an error is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot assess {label}: {error}.") from error


def _check_vector(name: str, shape: Sequence[int]) -> None:
    if (size := int(np.prod(shape))) > MAX_VECTOR:
        raise ValueError(f"{name} has {size} elements; concentration takes at most {MAX_VECTOR}.")


@dataclass
class _Job:
    """One call's work."""

    request: Request
    rng: np.random.Generator
    update_progress: Callable[..., None]
    sampler_status: str

    def from_model(self, fitted: FittedModel, quantities: list[Quantity]) -> list[Row]:
        if self.request.distance:
            for quantity in quantities:
                _check_vector(quantity.name, fitted.shape(quantity))
                if not fitted.needs_simulation(quantity):
                    self._check_scales(quantity.name, fitted.values(quantity), MAX_SCALE_RATIO)
            quantities = [distance_from_zero(quantity) for quantity in quantities]
        selected = [
            self.request.elements(q.name, fitted.shape(q), q.dims, q.coords) for q in quantities
        ]
        total = self._start(selected)
        rows, remarks = [], []
        if fit := fitted.fit_in_use:
            self.sampler_status, remarks = fit.status, [write_note(fit.remarks)]
        for quantity, elements in zip(quantities, selected, strict=True):
            if fitted.needs_simulation(quantity):
                samples = fitted.simulate(quantity, [e.index for e in elements], SIMULATIONS)
                found = self._from_samples(elements, quantity.kind, *samples)
                rows += [replace(row, predictive=fitted.is_predictive(quantity)) for row in found]
            else:
                job = partial(self._from_laws, fitted, quantity, elements, len(elements) / total)
                rows += verified(job)
        if fitted.view.bambi and fitted.view.bambi.scaled_from_response:
            remarks.append(BAMBI_NOTE)
        return [replace(row, note=" ".join(filter(None, [row.note, *remarks]))) for row in rows]

    def from_stored_draws(
        self, idata: Container, var_names: Any, filter_vars: str | None
    ) -> list[Row]:
        if isinstance(var_names, Mapping):
            raise TypeError(
                "Expressions need the model: pass model=, or call inside `with model:`."
            )
        posterior = with_sample_dims(get_group(idata, "posterior", ""))
        cure = "Pass model=, call inside `with model:`, or add draws from the prior to idata."
        prior = with_sample_dims(get_group(idata, "prior", cure))
        if posterior.attrs.get("modeling_interface") == "bambi" and "Intercept" in posterior:
            # Bambi's prior group holds the centred intercept, and its posterior the uncentred one.
            prior = prior.drop_vars(
                [n for n in prior if str(n).endswith("Intercept") and "|" not in str(n)]
            )
        names = select_names(
            var_names, [*map(str, posterior.data_vars)], filter_vars, "the posterior"
        )
        selected, arrays = [], []
        for name in names:
            if name not in prior:
                raise ValueError(f"The prior group has no usable draws of {name}. {cure}")
            dims = [dim for dim in posterior[name].dims if dim not in ("chain", "draw")]
            coords = {dim: posterior.indexes[dim] for dim in dims if dim in posterior.indexes}
            try:
                matched = prior[name].sel(
                    {d: c for d, c in coords.items() if not c.equals(prior.indexes[d])}
                )
                matched = matched.transpose("chain", "draw", *dims)
            except (KeyError, ValueError) as error:
                raise ValueError(f"{name} has other coordinates in the prior group.") from error
            pair = [draw_array(posterior[name], "posterior"), draw_array(matched, "prior")]
            if self.request.distance:
                self._check_scales(name, pair[0], MAX_SCALE_RATIO_OF_DRAWS)
                pair = [np.linalg.norm(each.reshape(len(each), -1), axis=1) for each in pair]
            selected.append(self.request.elements(name, pair[0].shape[1:], dims, coords))
            arrays.append(pair)
        self._start(selected)
        rows = []
        for elements, (after, before) in zip(selected, arrays, strict=True):
            index = [element.index for element in elements]
            # A prior group with several chains comes from MCMC.
            chains = posterior.sizes["chain"], prior.sizes["chain"] * (prior.sizes["chain"] > 1)
            samples = (
                Samples(np.asarray(array.reshape(len(array), -1).T[index], float, order="C"), count)
                for array, count in zip((after, before), chains, strict=True)
            )
            rows += self._from_samples(elements, KINDS[after.dtype.kind], *samples)
        return rows

    def _check_scales(self, name: str, draws: Array, limit: float) -> None:
        """Refuse a distance in which one element dwarfs another: its limit at 0 is out of reach."""
        scales = robust_scale(draws.reshape(len(draws), -1).astype(float))
        scales = scales[scales > ROUNDING * scales.max()]  # the others are constant
        if len(scales) and not self.request.has_delta(name) and scales.max() > limit * scales.min():
            raise ValueError(
                f"The elements of {name} differ in posterior spread by a factor of "
                f"{scales.max() / scales.min():.2g}, and the limit is {limit:g}. Divide each by a "
                "unit of its own, which leaves RB at 0 as it is."
            )

    def _start(self, selected: list[list[Element]]) -> int:
        elements = [element for each in selected for element in each]
        self.request.check_names(elements)
        self.update_progress(total=len(elements))
        return len(elements)

    def _from_samples(
        self, elements: list[Element], kind: str, posterior: Samples, prior: Samples
    ) -> list[Row]:
        questions = [self.request.question(element, kind) for element in elements]
        draws = [*zip(posterior.rows(), prior.rows(), strict=True)]
        supports = [
            Support(0.0) if self.request.distance else guess_support(*pair, question)
            for pair, question in zip(draws, questions, strict=True)
        ]
        layouts = _layouts(elements, kind, draws, supports, questions)
        beliefs = assess_draws(draws, layouts, questions, self.sampler_status, self.rng)
        return self._rows(elements, kind, layouts, questions, beliefs, prior.values.shape[1])

    def _from_laws(
        self, fitted: FittedModel, quantity: Quantity, elements: list[Element], share: float
    ) -> list[Row]:
        index, kind = [element.index for element in elements], quantity.kind
        questions = [self.request.question(element, kind) for element in elements]
        expression, count = quantity.expression, prior_draws(kind, self.request.target_mcse)
        laws = fitted.laws(expression, index, count)
        measured = kind
        if kind == "boolean" and (gap := margin(expression)) is not None:
            # An event is a continuous margin being positive, unless ties at zero have mass.
            margins = fitted.laws(gap, index, count)
            if all(
                np.array_equal(m.values > 0, e.values) for m, e in zip(margins, laws, strict=True)
            ):
                expression, laws, measured = gap, margins, "margin"
        posterior, prior = laws
        supports = [Support()] * len(index)
        if measured == "continuous":
            supports = find_supports(prior, self.rng)
            for i, point in enumerate(question.hypothesis for question in questions):
                if point and point.is_point and prior.corners:
                    supports[i] = with_cornered_bound(supports[i], prior.element(i), point.low)
        if self.request.distance:
            supports = [replace(support, low=max(support.low, 0.0)) for support in supports]
        after, before = (Samples(law.values.T, law.draws.chains).rows() for law in laws)
        layouts = _layouts(elements, measured, zip(after, before, strict=True), supports, questions)
        subject = Subject(
            posterior,
            prior,
            fitted.fit.status,
            partial(fitted.non_centred_law, expression, index, count),
            partial(fitted.redrawn_prior, expression, index),
        )
        target = self.request.target_mcse
        with _naming(quantity.name):
            beliefs = assess_elements(subject, layouts, questions, target, share, self.rng)
            return self._rows(elements, kind, layouts, questions, beliefs, len(prior.values))

    def _rows(
        self,
        elements: list[Element],
        kind: Any,
        layouts: list[Layout | None],
        questions: list[Question],
        beliefs: Iterable[Belief],
        prior_size: int,
    ) -> list[Row]:
        """Label the beliefs as they arrive."""
        rows = []
        for element, layout, question, belief in zip(
            elements, layouts, questions, beliefs, strict=True
        ):
            own: Any = "discrete" if kind == "continuous" and layout and not layout.smooth else kind
            own = "distance" if self.request.distance else own
            note = write_note(belief.remarks)
            if needed := belief.prior_draws_needed:
                note = f"About {needed:,} prior draws are needed; there are {prior_size:,}. {note}"
            rows.append(
                Row(
                    element.label, belief, question, own,
                    note=note.strip(), var_name=element.var_name, selection=element.selection,
                )
            )  # fmt: skip
            self.update_progress(advance=1)
        return rows


def _layouts(
    elements: list[Element],
    kind: str,
    draws: Iterable[Pair],
    supports: list[Support],
    questions: list[Question],
) -> list[Layout | None]:
    """Classify each element by its draws. A constant one gets None, unless all are."""
    layouts: list[Layout | None] = []
    for i, (element, (after, before)) in enumerate(zip(elements, draws, strict=True)):
        with _naming(element.label):
            if kind == "boolean" or not is_constant(after, before):
                layouts.append(find_layout(after, before, kind, supports[i], questions[i]))
            elif any(layouts) or i < len(elements) - 1:
                layouts.append(None)
            else:
                raise ValueError(f"it is constant, always {before.values[0]:g}")
    return layouts
