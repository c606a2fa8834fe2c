"""What a call asks for: which elements, under which labels, with which hypotheses."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_relbelief.api.arguments import as_hypothesis, as_positive, as_probabilities, unknown_name
from pymc_relbelief.core.belief import Hypothesis, Question

MAX_QUANTITIES = 20_000
DEFAULT_MCSE = 0.002


@dataclass(frozen=True)
class Element:
    """One scalar of a variable, labelled as `az.summary` labels it."""

    var_name: str
    index: int  # flat
    selection: tuple[tuple[str, str, int], ...]  # (dimension, coordinate, position)

    @property
    def label(self) -> str:
        """The row's label."""
        inside = ", ".join(coordinate for _, coordinate, _ in self.selection)
        return f"{self.var_name}[{inside}]" if self.selection else self.var_name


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
        self._ref_vals = _by_name(ref_vals, as_hypothesis)
        self._deltas = _by_name(delta, lambda x: None if x is None else as_positive(x, "delta"))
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
            axes.append([(str(dim), _text(label), place) for place, label in enumerate(labels)])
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
        known = dict.fromkeys([*(element.var_name for element in elements), *labels])
        for argument, given in (("ref_vals", self._ref_vals), ("delta", self._deltas)):
            for key in given:
                if key is not None and key not in known:
                    raise unknown_name(
                        key, list(known), f"var_names, but it is a key of {argument}"
                    )
        for dim in self.coords.keys() - self._seen_dims:
            raise ValueError(f"coords names {dim!r}, which is not a dimension of these quantities.")
        if not labels or len(set(labels)) < len(labels):
            raise ValueError(
                "The quantities need unique labels, and at least one must be selected."
            )

    def has_delta(self, name: str) -> bool:
        """Whether a variable's hypothesis is widened."""
        return self._deltas.get(name, self._deltas.get(None)) is not None

    def question(self, element: Element, kind: str) -> Question:
        """Return what is asked of one element."""
        keys = (element.label, element.var_name, None)
        hypothesis, delta = (
            next((given[key] for key in keys if key in given), None)
            for given in (self._ref_vals, self._deltas)
        )
        if kind == "boolean":
            # A value given for all the quantities is meant for the others.
            own = any(key in self._ref_vals for key in keys[:2])
            if own and hypothesis not in (None, Hypothesis(1, 1)):
                raise ValueError(f"{element.label} is boolean: the hypothesis is that it is true.")
            hypothesis, delta = Hypothesis(1, 1), None
        if delta and hypothesis and not hypothesis.is_point:
            raise ValueError(f"{element.label} has both an interval and delta. Give one of them.")
        return Question(hypothesis, delta, self.ci_probs, self.target_mcse or DEFAULT_MCSE)


def _by_name(given: Any, convert: Any) -> dict[str | None, Any]:
    """Convert a dict by name, or one value for all, which gets the key None."""
    if isinstance(given, Mapping):
        return {str(name): convert(value) for name, value in given.items()}
    return {None: convert(given)}


def _text(label: Any) -> str:
    if isinstance(label, np.datetime64):
        label = label.astype("datetime64[us]").item()
    return str(label).removesuffix(" 00:00:00") if hasattr(label, "isoformat") else str(label)


def _select(axis: list[tuple[str, str, int]], wanted: Any, dim: str) -> list[tuple[str, str, int]]:
    by_text = {entry[1]: entry for entry in axis}
    several = np.iterable(wanted) and not isinstance(wanted, str) and _text(wanted) not in by_text
    texts = [_text(label) for label in (wanted if several else [wanted])]
    for text in texts:
        if text not in by_text:
            raise unknown_name(text, list(by_text), f"the coordinates of {dim}")
    return [by_text[text] for text in dict.fromkeys(texts)]
