"""Choose rows of a stored group by name, as ArviZ chooses variables."""

import difflib
import re
from collections.abc import Iterable

import numpy as np
import xarray as xr

from pymc_relbelief.core.laws import Array


def select(
    group: xr.Dataset, var_names: str | Iterable[str] | None, filter_vars: str | None
) -> xr.Dataset:
    """Keep the rows with these labels or variable names, in that order. `~name` excludes."""
    if filter_vars not in (None, "like", "regex"):
        raise ValueError(f"filter_vars must be None, 'like' or 'regex', but got {filter_vars!r}.")
    if var_names is None:
        return group
    keys = list(zip(*(group[key].values.tolist() for key in ("quantity", "var_name")), strict=True))
    known = {key for pair in keys for key in pair}
    wanted, excluded = [], []
    for name in [var_names] if isinstance(var_names, str) else map(str, var_names):
        if name.startswith("~") and name not in known:
            excluded.append(_matches(name[1:], keys, filter_vars))
        else:
            wanted.append(_matches(name, keys, filter_vars))
    if excluded and not wanted:
        wanted = [np.arange(len(keys))]
    dropped = {row for rows in excluded for row in rows}
    kept = list(dict.fromkeys(row for rows in wanted for row in rows if row not in dropped))
    if not kept:
        raise ValueError("var_names leaves no quantity.")
    return group.isel(quantity=kept)


def _matches(name: str, keys: list[tuple[str, str]], filter_vars: str | None) -> Array:
    if filter_vars is None:
        found = [name in pair for pair in keys]
    else:
        pattern = re.compile(name if filter_vars == "regex" else re.escape(name))
        found = [any(map(pattern.search, pair)) for pair in keys]
    if not any(found):
        known = list(dict.fromkeys(key for pair in keys for key in reversed(pair)))
        near = ", ".join(map(repr, difflib.get_close_matches(name, known) or known[:5]))
        raise KeyError(f"No stored quantity matches {name!r}. The group has {near}.")
    return np.flatnonzero(found)
