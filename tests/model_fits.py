"""Fits for the tests of model comparison, without the time that compiling a sampler takes."""

import numpy as np
import xarray as xr

from pymc_relbelief.adapter.fit import Fit
from pymc_relbelief.adapter.prior import draw_prior
from pymc_relbelief.adapter.reweighting import as_container
from pymc_relbelief.adapter.view import view_model
from pymc_relbelief.api.marginal_likelihood import marginal_likelihood
from pymc_relbelief.core.sampler import sample


def quick_fit(model, potentials=None, seed=0):
    view, rng = view_model(model, potentials), np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        prior = draw_prior(view, list(view.free), 4000, rng)
        density = view.density(prior.space)
        draws, _ = sample(density, prior.draws.points, 4000, rng)
        return as_container(view, Fit(prior.space, density, draws, "ok"))


def weighed(model, idata=None, potentials=None, **options):
    idata = quick_fit(model, potentials) if idata is None else idata
    options = {"random_seed": 0, "progressbar": False} | options
    return marginal_likelihood(idata, model=model, potentials=potentials, **options)


def from_draws(chains=4, **draws):
    """Store exact draws, the first axis of each, as chains."""
    variables = {
        name: (
            ["chain", "draw", *(f"{name}_dim_{axis}" for axis in range(values.ndim - 1))],
            values.reshape(chains, -1, *values.shape[1:]),
        )
        for name, values in draws.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def assert_matches(idata, exact, mcse_below=0.02):
    group = idata["marginal_likelihood"]
    assert group["status"].item() == "ok"
    assert float(group["log_ml_mcse"]) < mcse_below
    assert abs(float(group["log_ml"]) - exact) < 4 * float(group["log_ml_mcse"])
