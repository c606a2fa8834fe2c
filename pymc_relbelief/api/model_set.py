"""The checks that every question about several models shares."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_relbelief.api.arguments import as_positive, unknown_name
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.model_odds import Models
from pymc_relbelief.results import marginal


@dataclass(frozen=True)
class ModelSet:
    """Models of the same data, each with a marginal likelihood and a prior probability."""

    names: list[Any]
    groups: list[xr.Dataset]
    odds: Models
    statuses: list[str]
    notes: list[str]

    def mask(self, names: Sequence[Hashable]) -> Array:
        """Mark the named models."""
        for name in names:
            if name not in self.names:
                raise unknown_name(name, [*map(str, self.names)], "the set of models")
        return np.array([name in names for name in self.names])

    def status(self, used: Array) -> str:
        """Return the status of a value that rests on the models marked `used`."""
        return marginal.first_problem(*np.array(self.statuses)[used].tolist())


def model_set(fits: Any, prior_probs: Any, check_data: bool) -> ModelSet:
    """Read the marginal likelihoods, and refuse those that cannot be compared."""
    if not isinstance(fits, Mapping) or isinstance(fits, xr.Dataset | xr.DataTree):
        raise TypeError("Pass the fits as a dict, such as {'null': idata0, 'full': idata1}.")
    if len(fits) < 2:
        raise ValueError(f"At least two models are needed, but there are {len(fits)}.")
    names = list(fits)
    groups = [marginal.read(fit, name) for name, fit in fits.items()]
    methods = {marginal.text(group, "method") for group in groups} - {"exact"}
    if "bic" in methods and len(methods) > 1:
        raise ValueError(
            "method='bic' leaves out a term of each model, so it cannot be compared with another "
            "method. Use one method for all the models."
        )
    notes = [f"These are {name} approximations." for name in sorted(methods - {"bridge"})]
    if check_data:
        for name, group in zip(names[1:], groups[1:], strict=True):
            require_same_data(names[0], groups[0].attrs, name, group.attrs)
        notes += _data_notes(groups)
    logs, errors = ([float(group[name]) for group in groups] for name in ("log_ml", "log_ml_mcse"))
    odds = Models(np.array(logs), np.array(errors), _prior_probabilities(prior_probs, names))
    return ModelSet(names, groups, odds, [marginal.text(g, "status") for g in groups], notes)


def require_same_data(first: Any, one: Mapping, second: Any, other: Mapping) -> None:
    """Refuse two models of different data, given the attrs of their groups."""
    same_values, same_order, same_layout = (
        one[f"data_{name}"] == other[f"data_{name}"] for name in ("unordered", "ordered", "layout")
    )
    # Data split differently among variables have no common order to compare.
    if same_values and (same_order or not same_layout):
        return
    if same_values:
        cause = "the values are the same, but in another order"
    elif one["data_count"] != other["data_count"]:
        cause = f"{one['data_count']} and {other['data_count']} observed values"
    else:
        cause = "the observed values differ, as when one model transforms the response"
    raise ValueError(
        f"{first!r} and {second!r} were fitted to different data: {cause}. A Bayes factor needs "
        "the same data. If only their order differs, or a Potential holds some of them, pass "
        "check_data=False."
    )


def _data_notes(groups: list[xr.Dataset]) -> list[str]:
    notes = []
    if any(group.attrs["data_in_potentials"] for group in groups):
        notes.append("Data inside a Potential could not be checked to be the same in each model.")
    if len({int(group.attrs["data_discrete"]) for group in groups}) > 1:
        notes.append(
            "Some models give the data probabilities and others densities. These compare only "
            "where the density is nearly constant over a step of 1."
        )
        warnings.warn(notes[-1], stacklevel=4)
    return notes


def _prior_probabilities(given: Any, names: list) -> Array:
    if given is None:
        given = np.ones(len(names))
    if isinstance(given, Mapping | pd.Series):
        if set(given.keys()) != set(names):
            raise ValueError(
                f"prior_probs must name just the models {names}, not {[*given.keys()]}."
            )
        given = [given[name] for name in names]
    if np.shape(given) != (len(names),):
        raise ValueError(f"prior_probs needs one number for each of the {len(names)} models.")
    weights = np.array([as_positive(value, "Each of prior_probs") for value in given])
    return weights / weights.sum()
