"""What a call asks for: which elements, under which labels, with which hypotheses."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_relbelief.api.arguments import as_hypothesis, as_positive, as_probabilities, unknown_name
from pymc_relbelief.api.rows import Element, PerRow, label_text
from pymc_relbelief.core.belief import Hypothesis, Question

MAX_QUANTITIES = 20_000
DEFAULT_MCSE = 0.002


class Request:
    """The arguments of `relative_belief` and `concentration`, checked."""

    def __init__(
        self,
        ref_vals: Any,
        delta: Any,
        ci_prob: Any,
        coords: Mapping[str, Any] | None,
        target_mcse: Any,
        distance: bool = False,
    ) -> None:
        self.distance = distance
        self.coords = dict(coords or {})
        self.ci_probs = as_probabilities(ci_prob)
        self.target_mcse = None if target_mcse is None else as_positive(target_mcse, "target_mcse")
        self._ref_vals = PerRow("ref_vals", ref_vals, as_hypothesis)
        self._deltas = PerRow("delta", delta, lambda x: x if x is None else as_positive(x, "delta"))
        self._seen_dims: set[str] = set()
        self._count = 0

    def elements(
        self, name: str, shape: Sequence[int], dims: Sequence[Any], coords: Mapping[Any, Any]
    ) -> list[Element]:
        """List the elements of a variable that `coords` selects."""
        axes: list[list[tuple[str, str, int]]] = []
        for size, given in itertools.zip_longest(shape, dims[: len(shape)]):
            dim = given or f"{name}_dim_{len(axes)}"
            labels = coords.get(dim)
            labels = range(size) if labels is None or len(labels) != size else labels
            axes.append(
                [(str(dim), label_text(label), place) for place, label in enumerate(labels)]
            )
            if dim in self.coords:
                self._seen_dims.add(dim)
                axes[-1] = _select(axes[-1], self.coords[dim], dim)
        self._count += int(np.prod([len(axis) for axis in axes]))
        if self._count > MAX_QUANTITIES:
            raise ValueError(
                f"With {name}, this call has {self._count:,} quantities, and the limit is "
                f"{MAX_QUANTITIES:,}. Select some with coords."
            )
        strides = np.cumprod([1, *shape[:0:-1]])[::-1].tolist()
        return [
            Element(name, sum(s * axis[2] for s, axis in zip(strides, each, strict=False)), each)
            for each in itertools.product(*axes)
        ]

    def check_names(self, elements: Sequence[Element]) -> None:
        """Refuse keys and coordinates that match nothing, and labels that collide."""
        labels = [element.label for element in elements]
        self._ref_vals.check(elements)
        self._deltas.check(elements)
        for dim in self.coords.keys() - self._seen_dims:
            raise ValueError(f"coords names {dim!r}, which is not a dimension of these quantities.")
        if not labels or len(set(labels)) < len(labels):
            raise ValueError(
                "The quantities need unique labels, and at least one must be selected."
            )

    def has_delta(self, name: str) -> bool:
        """Whether a variable's hypothesis is widened."""
        return self._deltas.of(Element(name)) is not None

    def question(self, element: Element, kind: str) -> Question:
        """Return what is asked of one element."""
        hypothesis, delta = self._ref_vals.of(element), self._deltas.of(element)
        if kind == "boolean":
            # A value given for all the quantities is meant for the others.
            if self._ref_vals.of(element, own=True) not in (None, Hypothesis(1, 1)):
                raise ValueError(f"{element.label} is boolean: the hypothesis is that it is true.")
            hypothesis, delta = Hypothesis(1, 1), None
        if delta and hypothesis and not hypothesis.is_point:
            raise ValueError(f"{element.label} has both an interval and delta. Give one of them.")
        return Question(hypothesis, delta, self.ci_probs, self.target_mcse or DEFAULT_MCSE)


def _select(axis: list[tuple[str, str, int]], wanted: Any, dim: str) -> list[tuple[str, str, int]]:
    wanted = wanted.values[()] if isinstance(wanted, xr.DataArray) else wanted
    by_text = {entry[1]: entry for entry in axis}
    single = isinstance(wanted, str) or not np.iterable(wanted) or label_text(wanted) in by_text
    texts = [label_text(label) for label in ([wanted] if single else wanted)]
    for text in texts:
        if text not in by_text:
            raise unknown_name(text, list(by_text), f"the coordinates of {dim}")
    return [by_text[text] for text in dict.fromkeys(texts)]
