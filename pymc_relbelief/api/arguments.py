"""Checks of the arguments that several public functions share."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import arviz
import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import rcParams

from pymc_relbelief.adapter.quantities import Quantity, expression_quantity, named_quantity
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.core.belief import Hypothesis

OLDER_CI_PROB = 0.94  # the default of ArviZ 0.23


def unknown_name(name: Any, known: Sequence[str], where: str) -> ValueError:
    """Build the error for a name that is not among the `known`, with the nearest ones."""
    near = difflib.get_close_matches(str(name), known, cutoff=0.5)
    hint = (
        f"Did you mean {' or '.join(map(repr, near))}?" if near else f"It has {list(known)[:20]}."
    )
    return ValueError(f"{name!r} is not in {where}. {hint}")


def select_names(
    var_names: Any, known: Sequence[str], filter_vars: str | None, where: str
) -> list[str]:
    """Resolve `var_names` as ArviZ does, with its filters and `~` for exclusion."""
    names = [var_names] if isinstance(var_names, str) else var_names
    if not np.iterable(names) or not all(isinstance(name, str) for name in names):
        raise TypeError("var_names must be a name, a list of names, or a dict of expressions.")
    tests: dict[Any, Any] = {
        None: str.__eq__,
        "like": lambda part, name: part in name,
        "regex": re.search,
    }
    if filter_vars not in tests:
        raise ValueError(f"filter_vars must be None, 'like' or 'regex', not {filter_vars!r}.")
    names, chosen, excluded = list(names), [], set()
    for name in names:
        negated = name.startswith("~") and name not in known
        matches = [each for each in known if tests[filter_vars](name[negated:], each)]
        if not matches:
            raise unknown_name(name[negated:], known, where)
        excluded.update(matches) if negated else chosen.extend(matches)
    selected = [
        n for n in dict.fromkeys(chosen or known if len(names) else []) if n not in excluded
    ]
    if not selected:
        raise ValueError("var_names selects nothing.")
    return selected


def select_quantities(
    view: ModelView, var_names: Any, filter_vars: str | None = None
) -> list[Quantity]:
    """Resolve names, model variables, or a dict of label to expression."""
    known = list(view.reported)
    if isinstance(var_names, Mapping):
        if not var_names:
            raise ValueError("var_names selects nothing.")
        return [expression_quantity(view, str(k), value) for k, value in var_names.items()]
    items = var_names if isinstance(var_names, list | tuple | np.ndarray) else [var_names]
    names = [getattr(item, "name", item) for item in items]
    return [named_quantity(view, n) for n in select_names(names, known, filter_vars, "the model")]


def as_number(value: Any, name: str) -> float:
    """Convert one real number, of any numeric type."""
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf" or np.isnan(array).any():
        raise ValueError(f"{name} must be a number, not {value!r}.")
    # Through its decimal form, so that float32(0.1) means 0.1.
    return float(str(array.reshape(())[()])) if array.dtype.kind == "f" else float(array.item())


def as_positive(value: Any, name: str) -> float:
    """Convert one finite positive number."""
    number = as_number(value, name)
    if not 0 < number < np.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}.")
    return number


def is_labelled_array(value: Any) -> bool:
    """Whether this is a Series, or a DataArray with a dimension."""
    return isinstance(value, pd.Series | xr.DataArray) and value.ndim > 0


def as_hypothesis(value: Any) -> Hypothesis | None:
    """Convert a reference value or a `(low, high)` pair."""
    if value is None:
        return None
    if not isinstance(value, list | tuple) and np.size(value) == 1:
        number = as_number(value, "A reference value")
        if np.isinf(number):
            raise ValueError("A reference value must be finite; only an interval's end may not be.")
        return Hypothesis(number, number)
    if is_labelled_array(value):
        raise ValueError("This takes one reference value, or a tuple (low, high) as an interval.")
    if len(value) != 2:
        raise ValueError(
            f"ref_vals takes a value, a (low, high) pair, or a dict of these, not {value!r}."
        )
    low, high = (as_number(end, "An interval's end") for end in value)
    if not low < high:
        raise ValueError(f"An interval needs low < high, but got ({low:g}, {high:g}).")
    return Hypothesis(low, high)


def _configured_probability() -> float:
    """Before ArviZ 1 there are two rcParams. The older one counts if it has been changed."""
    older = arviz.rcParams["stats.ci_prob"]
    return rcParams["stats.ci_prob"] if older == OLDER_CI_PROB else older


def as_probabilities(ci_prob: Any) -> tuple[float, ...]:
    """Convert one or several region contents; None reads ArviZ's rcParams."""
    given = _configured_probability() if ci_prob is None else ci_prob
    probs = sorted({as_number(prob, "ci_prob") for prob in np.ravel(given)})
    if not probs or not 0 < probs[0] <= probs[-1] < 1:
        raise ValueError(f"ci_prob must lie strictly between 0 and 1, not {ci_prob!r}.")
    return tuple(probs)
