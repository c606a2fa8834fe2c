"""The rows of a call, and the arguments that give each row a value of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_relbelief.api.arguments import is_labelled_array, unknown_name


@dataclass(frozen=True)
class Element:
    """One scalar of a variable, labelled as `az.summary` labels it."""

    var_name: str
    index: int = 0  # flat
    selection: tuple[tuple[str, str, int], ...] = ()  # (dimension, coordinate, position)

    @property
    def label(self) -> str:
        """The row's label."""
        inside = ", ".join(coordinate for _, coordinate, _ in self.selection)
        return f"{self.var_name}[{inside}]" if self.selection else self.var_name


def label_text(label: Any) -> str:
    """Return a coordinate as it stands in a row's label."""
    if isinstance(label, np.datetime64):
        label = label.astype("datetime64[us]").item()
    return str(label).removesuffix(" 00:00:00") if hasattr(label, "isoformat") else str(label)


class _Table:
    """A Series or a DataArray, whose labels are coordinates, or name rows or variables."""

    def __init__(self, argument: str, given: pd.Series | xr.DataArray) -> None:
        series = given.to_series() if isinstance(given, xr.DataArray) else given
        index = series.index
        levels = (map(label_text, index.get_level_values(i)) for i in range(index.nlevels))
        self._dims = list(index.names)
        self.values = dict(zip(zip(*levels, strict=True), series.to_numpy(), strict=True))
        if len(self.values) < len(series):
            raise ValueError(f"The labels of {argument} must be unique.")

    def key(self, element: Element) -> tuple[str, ...] | None:
        """Return the labels of an element's entry, if it has one."""
        own = {dim: coordinate for dim, coordinate, _ in element.selection}
        if own.keys() >= set(self._dims):
            keys = [tuple(own[dim] for dim in self._dims)]
        else:
            keys = [(element.label,), (element.var_name,)]
            # Several levels with other names could be in any order.
            if len(self._dims) == 1 or not any(self._dims):
                keys.append(tuple(own.values()))
        return next((key for key in keys if key in self.values), None)


class PerRow[T]:
    """An argument that is one value for all the rows, or goes by name or by label."""

    def __init__(self, argument: str, given: Any, convert: Callable[[Any], T]) -> None:
        self._argument, self._convert = argument, convert
        named = {str(k): v for k, v in given.items()} if isinstance(given, Mapping) else None
        self._given: dict[str | None, T | _Table] = {
            name: _Table(argument, value) if is_labelled_array(value) else convert(value)
            for name, value in ([(None, given)] if named is None else named.items())
        }

    def of(self, element: Element, own: bool = False) -> T | None:
        """Return an element's value. If `own`, one that is given for all does not count."""
        for name in (element.label, element.var_name, None):
            if isinstance(value := self._given.get(name), _Table):
                return None if (key := value.key(element)) is None else self._entry(value, key)
            if name in self._given and not (own and name is None):
                return value
        return None

    def _entry(self, table: _Table, key: tuple[str, ...]) -> T:
        try:
            return self._convert(table.values[key])
        except ValueError as error:
            raise ValueError(f"{self._argument} at {', '.join(key)}: {error}") from error

    def check(self, elements: Sequence[Element]) -> None:
        """Refuse names and labels that match nothing."""
        known = dict.fromkeys([*(e.var_name for e in elements), *(e.label for e in elements)])
        for name, value in self._given.items():
            if name is not None and name not in known:
                where = f"var_names, but it is a key of {self._argument}"
                raise unknown_name(name, list(known), where)
            if isinstance(value, _Table):
                rows = [e for e in elements if name in (None, e.var_name, e.label)]
                self._check_table(value, rows)

    def _check_table(self, table: _Table, elements: Sequence[Element]) -> None:
        """Allow fewer labels than rows, as in a dict, or more, as with `coords`; but not both."""
        keys = {element.label: table.key(element) for element in elements}
        lacking = [label for label, key in keys.items() if key is None]
        used = set(keys.values())
        spare = [", ".join(key) for key in table.values if key not in used]
        if lacking and (spare or not table.values):
            raise ValueError(
                f"A Series or DataArray in {self._argument} is matched by label. It has no entry "
                f"for {lacking[:3]}, and its labels {spare[:3]} match no row. Label it with the "
                "rows' coordinates or names; an interval is a tuple (low, high)."
            )
        for key in filter(None, used):
            self._entry(table, key)
