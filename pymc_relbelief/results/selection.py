"""Choose rows of a stored group by name, as ArviZ chooses variables."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

import xarray as xr


def select(
    group: xr.Dataset, var_names: str | Iterable[str] | None, filter_vars: str | None
) -> xr.Dataset:
    """Keep the rows with these labels or variable names, in that order. `~name` excludes."""
    if filter_vars not in (None, "like", "regex"):
        raise ValueError(f"filter_vars must be None, 'like' or 'regex', but got {filter_vars!r}.")
    if var_names is None:
        return group
    rows_of = defaultdict(list)
    for key in ("var_name", "quantity"):
        for row, name in enumerate(group[key].values.tolist()):
            rows_of[name].append(row)
    wanted, excluded = [], []
    for name in [var_names] if isinstance(var_names, str) else map(str, var_names):
        if name.startswith("~") and name not in rows_of:
            excluded.append(_matches(name[1:], rows_of, filter_vars))
        else:
            wanted.append(_matches(name, rows_of, filter_vars))
    if excluded and not wanted:
        wanted = [list(range(group.sizes["quantity"]))]
    dropped = {row for rows in excluded for row in rows}
    kept = list(dict.fromkeys(row for rows in wanted for row in rows if row not in dropped))
    if not kept:
        raise ValueError("var_names leaves no quantity.")
    return group.isel(quantity=kept)


def _matches(name: str, rows_of: Mapping[str, list[int]], filter_vars: str | None) -> list[int]:
    if filter_vars is None:
        found = rows_of.get(name, [])
    else:
        pattern = re.compile(name if filter_vars == "regex" else re.escape(name))
        found = [row for key, rows in rows_of.items() if pattern.search(key) for row in rows]
    if not found:
        near = ", ".join(map(repr, difflib.get_close_matches(name, rows_of) or list(rows_of)[:5]))
        raise KeyError(f"No stored quantity matches {name!r}. The group has {near}.")
    return sorted(found)
