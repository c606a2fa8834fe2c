"""Draws from the posterior that is averaged over models."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_relbelief.adapter.fit import with_sample_dims
from pymc_relbelief.api.arguments import as_number, select_names, unknown_name
from pymc_relbelief.api.model_set import ModelSet, model_set
from pymc_relbelief.core.laws import Array
from pymc_relbelief.results import marginal
from pymc_relbelief.results.containers import Container, find_group, set_group

DRAWN_GROUPS = ("posterior", "posterior_predictive", "predictions")
SAMPLE_DIMS = ("chain", "draw")


def average(
    fits: Mapping[Any, Container],
    var_names: str | Sequence[str] | None = None,
    *,
    absent: Mapping[str, Any] | None = None,
    prior_probs: Mapping[Any, float] | Sequence[float] | None = None,
    filter_vars: str | None = None,
    check_data: bool = True,
    random_seed: Any = None,
) -> Container:
    """Mix the models' draws in proportion to their posterior probabilities.

    Each draw of the result comes from one model, in every group, and none is used twice. The
    result has the chains and draws of the smallest fit.

    Parameters
    ----------
    fits : dict of str to InferenceData, DataTree or Dataset
        As in :func:`compare`.
    var_names : str or list of str, optional
        The variables to keep, from ``posterior``, ``posterior_predictive`` and ``predictions``.
        The default is those that every model has, and those in `absent`.
    absent : dict, optional
        The value of a variable in the models that lack it, such as ``{"slope": 0}``, or a dict of
        values by model. It also fills the coordinate labels that a model lacks.
    prior_probs, check_data
        As in :func:`compare`.
    filter_vars : {None, "like", "regex"}, optional
        How to match `var_names`, as in ArviZ.
    random_seed : int or Generator, optional
        The same seed gives the same result.

    Returns
    -------
    InferenceData or DataTree
        The averaged groups, ``observed_data``, and ``model_weights``, which holds each model's
        ``weight`` with its error and the ``model_index`` of every draw.

    Examples
    --------
    Continuing the example of :func:`marginal_likelihood`:

    >>> mixed = rb.average({"null": fit0, "full": fit1}, absent={"effect": 0})
    >>> round(float((mixed.posterior["effect"] == 0).mean()), 2)
    0.31
    """
    models = model_set(fits, prior_probs, check_data)
    _check_statuses(models)
    sampled = {n: fit for n, fit in fits.items() if not isinstance(fit, xr.Dataset)}
    groups = {
        group: {
            n: with_sample_dims(d) for n, fit in sampled.items() if (d := find_group(fit, group))
        }
        for group in DRAWN_GROUPS
    }
    if not groups["posterior"]:
        raise ValueError("average needs the fits with their draws, not only marginal likelihoods.")
    absent = dict(absent or {})
    chosen = _choose(groups, models.names, var_names, absent, filter_vars)
    with np.errstate(all="ignore"):
        weights, errors = models.odds.probabilities()
    datasets = [dataset for group in chosen for dataset in groups[group].values()]
    shape = tuple(min(dataset.sizes[dim] for dataset in datasets) for dim in SAMPLE_DIMS)
    source = _allocate(weights, shape, np.random.default_rng(random_seed))
    coords = {dim: np.arange(size) for dim, size in zip(SAMPLE_DIMS, shape, strict=True)}

    first = sampled[next(iter(groups["posterior"]))]
    result = type(first)()
    for group, names in chosen.items():
        mixed = {n: _mix(n, groups[group], models.names, source, absent.get(n)) for n in names}
        set_group(result, group, xr.Dataset(mixed, coords))
    if (observed := find_group(first, "observed_data")) is not None:
        set_group(result, "observed_data", observed.copy(deep=True))
    columns = {"weight": ("model", weights), "weight_mcse": ("model", errors)}
    record = xr.Dataset(
        columns | {"model_index": (SAMPLE_DIMS, source)},
        coords | {"model": [*map(str, models.names)]},
        {"format_version": marginal.FORMAT_VERSION},
    )
    set_group(result, "model_weights", record)
    return result


def _check_statuses(models: ModelSet) -> None:
    for name, status, group in zip(models.names, models.statuses, models.groups, strict=True):
        if group.attrs.get("draws_replaced"):
            raise ValueError(
                f"The draws of {name!r} miss part of its posterior, or are approximate. Its "
                "marginal likelihood allows for that, but an average of them would be wrong. "
                "Sample it again: non-centred, or with pm.sample_smc if it has several modes."
            )
        message = (
            f"The marginal likelihood of {name!r} has status {status}. {marginal.explain(status)}"
        )
        if status in marginal.WITHHELD:
            raise ValueError(message)
        if status != "ok":
            warnings.warn(message, stacklevel=3)


def _choose(
    groups: Mapping[str, Mapping[Any, xr.Dataset]],
    models: list,
    var_names: Any,
    absent: Mapping[str, Any],
    filter_vars: str | None,
) -> dict[str, list[str]]:
    """Name the variables to average in each group."""
    present = {
        group: list(dict.fromkeys(str(name) for dataset in found.values() for name in dataset))
        for group, found in groups.items()
    }
    known = list(dict.fromkeys(name for names in present.values() for name in names))
    for name in absent.keys() - set(known):
        raise unknown_name(name, known, "any of the fits")
    wanted = (
        None
        if var_names is None
        else select_names(var_names, known, filter_vars, "any of the fits")
    )
    chosen = {}
    for group, found in groups.items():
        shared = [n for n in present[group] if all(n in found.get(model, ()) for model in models)]
        if names := [n for n in present[group] if n in (wanted or [*shared, *absent])]:
            chosen[group] = names
        elif found and wanted is None and group != "posterior":
            warnings.warn(
                f"No variable of {group} is in every fit, so it is left out.", stacklevel=3
            )
    if not chosen:
        raise ValueError("The models share no variable. Give the missing ones' values in absent.")
    return chosen


def _allocate(weights: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Give each draw a model, so that every model's count is within 1 of its share."""
    total = int(np.prod(shape))
    places = (rng.permutation(total) + rng.random()) / total
    return np.searchsorted(np.cumsum(weights)[:-1], places, side="right").reshape(shape)


def _mix(
    name: str, datasets: Mapping[Any, xr.Dataset], models: list, source: Array, absent: Any
) -> xr.DataArray:
    arrays = {model: dataset[name] for model, dataset in datasets.items() if name in dataset}
    labels = _labels(name, arrays)
    parts = []
    for index, model in enumerate(models):
        array = arrays.get(model)
        whole = array is not None and all(array.sizes[d] == len(own) for d, own in labels.items())
        fill = 0.0 if whole else _absent_value(name, model, absent)
        chains, draws = np.nonzero(source == index)
        if array is None:
            parts.append(np.full((len(chains), *map(len, labels.values())), fill))
            continue
        # A draw keeps its place in its chain, so the chains' diagnostics still mean something.
        values = array.transpose(*SAMPLE_DIMS, *labels).values
        values = values[chains, draws * values.shape[1] // source.shape[1]]
        for axis, (dim, union) in enumerate(labels.items(), 1):
            if not union.equals(own := array.get_index(dim)):
                places = own.get_indexer(union)
                found = np.expand_dims(places >= 0, tuple(range(1, values.ndim - axis)))
                values = values.take(places, axis)
                values = values if found.all() else np.where(found, values, fill)
        parts.append(values)
    ranks = np.argsort(np.argsort(source.ravel(), kind="stable"))
    values = np.concatenate(parts)[ranks.reshape(source.shape)]
    coords = {dim: union.to_numpy() for dim, union in labels.items()}
    return xr.DataArray(values, coords, (*SAMPLE_DIMS, *labels))


def _labels(name: str, arrays: Mapping[Any, xr.DataArray]) -> dict[Any, pd.Index]:
    """Join the models' coordinate labels of one variable."""
    (first, template), *others = arrays.items()
    labels = {dim: template.get_index(dim) for dim in template.dims if dim not in SAMPLE_DIMS}
    for model, array in others:
        if set(array.dims) != set(template.dims):
            raise ValueError(
                f"{name} has the dimensions {template.dims} in {first!r} and {array.dims} in "
                f"{model!r}. Give it the same dims in both, or leave it out with var_names."
            )
        for dim, union in labels.items():
            if not union.equals(own := array.get_index(dim)):
                if not (union.is_unique and own.is_unique):
                    raise ValueError(f"The labels of {dim} repeat and differ between the models.")
                labels[dim] = union.union(own, sort=False)
    return labels


def _absent_value(name: str, model: Any, absent: Any) -> float:
    value = absent.get(model) if isinstance(absent, Mapping) else absent
    if value is None:
        raise ValueError(
            f"{model!r} lacks {name}, or some of its elements. Give its value there, as in "
            f"absent={{{name!r}: 0}}, or leave it out with var_names."
        )
    return as_number(value, f"absent[{name!r}]")
