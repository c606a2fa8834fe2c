"""Fits for tests: by the sampler, or from exact posterior draws, which need no compiling."""

import numpy as np
import pymc as pm
import xarray as xr
from scipy.stats import norm

import pymc_relbelief as rb

PYMC_6 = int(pm.__version__.split(".")[0]) >= 6


def sample(model, seed=1, draws=1000, **kwargs):
    options = {"chains": 4, "cores": 1, "tune": 500, "compute_convergence_checks": False} | kwargs
    return pm.sample(draws, model=model, random_seed=seed, progressbar=False, **options)


def container(**groups):
    """Build the container of this ArviZ generation from dicts of (chain, draw, ...) arrays."""
    datasets = {}
    for group, arrays in groups.items():
        variables = {
            name: (("chain", "draw", *(f"{name}_dim_{i}" for i in range(np.ndim(a) - 2))), a)
            for name, a in arrays.items()
        }
        dataset = xr.Dataset(variables)
        datasets[group] = dataset.assign_coords({d: range(n) for d, n in dataset.sizes.items()})
    if PYMC_6:
        return xr.DataTree.from_dict(datasets)
    import arviz as az

    return az.InferenceData(**datasets)


def exact_fit(seed=0, **laws):
    """Draw each free variable from its exact posterior: a frozen SciPy law or a function."""
    rng = np.random.default_rng(seed)
    draws = {}
    for name, law in laws.items():
        if callable(law):
            values = law(rng, 4000)
        else:
            shape = np.shape(law.mean())
            values = law.rvs((4000, *shape), random_state=rng)
        draws[name] = values.reshape(4, 1000, *values.shape[1:])
    return container(posterior=draws)


def on_grid(grid, weights):
    """Return a function that draws from weights on a fine, even grid."""

    def draw(rng, count):
        jitter = rng.uniform(-0.5, 0.5, count) * (grid[1] - grid[0])
        return rng.choice(grid, count, p=weights / weights.sum()) + jitter

    return draw


def normal_means(y, se, prior_sd=1):
    """With t ~ N(0, prior_sd) and y ~ N(t, se), return t, (draws, model) and the posterior."""
    y, se = np.array(y, float), np.array(se, float)
    with pm.Model() as model:
        t = pm.Normal("t", 0, prior_sd, shape=y.shape)
        pm.Normal("y", t, se, observed=y)
    variance = 1 / (prior_sd**-2 + se**-2) + 0 * y
    posterior = norm(variance * y / se**2, variance**0.5)
    return t, (exact_fit(t=posterior), model), posterior


def assess(idata, model, var_names="lam", function=rb.relative_belief, **kwargs):
    """Return the new rows; for a single one, with the quantity dimension dropped."""
    options = {"random_seed": 0, "progressbar": False, "extend_inferencedata": False} | kwargs
    rows = function(idata, var_names, model=model, **options)
    return rows.isel(quantity=0) if rows.sizes["quantity"] == 1 else rows


def check(row, name, exact, largest_mcse=0.03):
    """The value is within four of its errors of the exact one, and the error is small."""
    value, mcse = row[name].values, row[f"{name}_mcse"].values
    assert np.all(mcse <= largest_mcse), (value, mcse, exact, row["status"].values)
    # The exact values come from quadrature or are quoted to six decimals.
    assert np.all(np.abs(value - exact) <= 4 * mcse + 1e-6), (value, mcse, exact)


def check_log_rb(row, exact, largest_mcse=0.03):
    assert np.all(row["status"] == "ok"), row["status"].values
    check(row, "log_rb", exact, largest_mcse)
