"""Are the data surprising under the prior?"""

import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import xarray as xr

from pymc_relbelief.adapter.experiment import Design
from pymc_relbelief.adapter.view import view_model
from pymc_relbelief.api.simulations import (
    read_observed,
    scalar_design,
    warn_if_prior_follows_data,
    workers,
)
from pymc_relbelief.core.simulation.conflict import assess_conflict
from pymc_relbelief.results.calibration import CONFLICT_GROUP, caveat, conflict_dataset
from pymc_relbelief.results.containers import Container, set_group


def prior_conflict(
    idata: Container,
    var_name: str | Mapping[str, Any] | None = None,
    *,
    model: Any = None,
    coords: Mapping[str, Any] | None = None,
    n_sims: int | None = None,
    method: Literal["auto", "refit"] = "auto",
    n_jobs: int | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    extend_inferencedata: bool = True,
) -> Container | xr.Dataset:
    """Check for prior-data conflict, by the divergence of the posterior from the prior.

    The p-value is the prior predictive probability of a Kullback-Leibler divergence at least as
    large as the observed one (Nott et al., arXiv:1611.00113). A small one means that the data
    point to values which the prior held to be unlikely.

    Parameters
    ----------
    idata : InferenceData or DataTree
        A fit of the model.
    var_name : str or dict, optional
        One scalar, as in :func:`bias`, to check its marginal prior. By default the check is of
        all the free variables together.
    model : pymc.Model or bambi.Model, optional
        By default the model in context.
    coords, n_sims, method, n_jobs, potentials, random_seed, progressbar
        As in :func:`bias`.
    extend_inferencedata : bool, default True
        Store the result as the group ``prior_conflict``, replacing an earlier one, and return
        `idata`. With False, return the Dataset.

    Returns
    -------
    InferenceData, DataTree or xarray.Dataset
        The group holds ``p_value`` and ``divergence``, each with an ``_mcse``, up to 4,000 of
        the ``simulated_divergence``, and the counts and ``status`` of :func:`bias`.

    See Also
    --------
    plot_prior_conflict : The observed divergence among the simulated ones.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_relbelief as rb
    >>> with pm.Model():
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[3.1, 2.4, 3.6, 2.9])
    ...     idata = pm.sample(random_seed=1, progressbar=False)
    ...     idata = rb.prior_conflict(idata, random_seed=1)
    >>> float(idata.prior_conflict["p_value"]) < 0.02
    True
    """
    view, rng = view_model(model, potentials), np.random.default_rng(random_seed)
    whole = var_name is None
    design, label = (
        (Design(view, None), "all parameters") if whole else scalar_design(view, var_name, coords)
    )
    warn_if_prior_follows_data(view)
    with workers(design, n_sims, method, n_jobs, progressbar, "Prior-data conflict") as settings:
        observed = read_observed(view, design, idata, rng)
        conflict = assess_conflict(design.experiment(), observed, whole, settings, rng)
    result = conflict_dataset(conflict, label)
    if message := caveat(result):
        warnings.warn(message, stacklevel=2)
    if not extend_inferencedata:
        return result
    set_group(idata, CONFLICT_GROUP, result)
    return idata
