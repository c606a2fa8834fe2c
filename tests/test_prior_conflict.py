"""The divergence check against exact p-values."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from benchmarks.calibration_cases import normal_mean
from pymc_relbelief import plot_prior_conflict, prior_conflict

OPTIONS = {"n_sims": 2000, "random_seed": 4, "progressbar": False, "extend_inferencedata": False}
RNG = np.random.default_rng


def fit(**draws):
    posterior = {name: (("chain", "draw"), values.reshape(4, -1)) for name, values in draws.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)})


def assert_exact(result, p_value, divergence):
    assert abs(result["p_value"] - p_value) <= 3.5 * result["p_value_mcse"]
    assert abs(result["divergence"] - divergence) <= 3.5 * result["divergence_mcse"] + 1e-6


def normal_answers(mean, n):
    p_value = 2 * stats.norm.cdf(-abs(mean) / np.sqrt(1 + 1 / n))
    return p_value, (np.log1p(n) + 1 / (1 + n) + (mean * n / (1 + n)) ** 2 - 1) / 2


@pytest.mark.parametrize(
    ("mean", "options"),
    [
        (2, {}),
        (0.5, {"var_name": "mu"}),
        (8, {"var_name": "mu"}),
        (1, {"method": "refit", "n_sims": 48}),
    ],
)
def test_normal_mean(mean, options):
    idata = fit(mu=RNG(0).normal(mean * 10 / 11, 11**-0.5, 1000))
    result = prior_conflict(idata, model=normal_mean(10, np.full(10, mean)), **OPTIONS | options)
    assert_exact(result, *normal_answers(mean, 10))


@pytest.mark.parametrize("var_name", [None, "p"])
def test_tie_with_the_mirror_image(var_name):
    with pm.Model():
        pm.Binomial("y", 20, pm.Uniform("p"), observed=0)
        result = prior_conflict(fit(p=RNG(0).beta(1, 21, 1000)), var_name, **OPTIONS)
    assert_exact(result, 2 / 21, np.log(21) - 20 / 21)


def test_quantity_locates_the_conflict():
    with pm.Model():
        for name, mean in (("a", 0.8), ("b", 4.0)):
            pm.Normal(f"y_{name}", pm.Normal(name), 0.5, observed=mean)
        idata = fit(a=RNG(0).normal(0.64, 5**-0.5, 1000), b=RNG(1).normal(3.2, 5**-0.5, 1000))
        assert_exact(prior_conflict(idata, "a", **OPTIONS), *normal_answers(0.8, 4))
        divergence = normal_answers(0.8, 4)[1] + normal_answers(4, 4)[1]
        assert_exact(prior_conflict(idata, **OPTIONS), stats.chi2.sf(16.64 / 1.25, 2), divergence)


def test_discrete_quantity():
    with pm.Model():
        pm.Bernoulli("y", 0.1 + 0.8 * pm.Bernoulli("ill", 0.1), observed=1)
        result = prior_conflict(fit(ill=RNG(0).binomial(1, 0.5, 1000)), "ill", **OPTIONS)
    assert_exact(result, 0.18, stats.entropy([0.5, 0.5], [0.9, 0.1]))


def test_data_sets_are_told_apart_by_a_rare_value():
    with pm.Model():
        pm.Bernoulli("y", 0.02 + 0.96 * pm.Bernoulli("ill", 0.02), observed=1)
        idata = fit(ill=RNG(0).binomial(1, 0.5, 1000))
        for seed in range(3):
            result = prior_conflict(idata, "ill", **OPTIONS | {"random_seed": seed})
            assert_exact(result, 0.0392, stats.entropy([0.5, 0.5], [0.98, 0.02]))


def test_constrained_prior_is_normalised():
    with pm.Model():
        mu = pm.Normal("mu", transform=pm.distributions.transforms.log, initval=1)
        pm.Normal("y", mu, 0.1, observed=2.0)
        result = prior_conflict(fit(mu=RNG(0).normal(200 / 101, 101**-0.5, 1000)), **OPTIONS)
    assert result["divergence"] == pytest.approx(normal_answers(2, 100)[1] - np.log(2), abs=0.01)


@pytest.fixture(scope="module")
def sampled():
    with normal_mean(10, np.full(10, 2.0)):
        idata = pm.sample(200, tune=200, chains=2, cores=1, random_seed=1, progressbar=False)
        assert prior_conflict(idata, **OPTIONS | {"extend_inferencedata": True}) is idata
    return idata


def test_group_survives_a_file_and_plots_without_the_model(sampled, tmp_path):
    sampled.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    reloaded = xr.load_datatree(tmp_path / "fit.nc", engine="h5netcdf")
    assert_exact(reloaded["prior_conflict"], *normal_answers(2, 10))
    line = plot_prior_conflict(reloaded, backend="matplotlib").viz["tail"]["panel"].item()
    height = np.interp(reloaded["prior_conflict"]["divergence"], *line.get_data())
    assert height == pytest.approx(float(reloaded["prior_conflict"]["p_value"]), abs=0.005)
    line.figure.canvas.draw()
    plt.close(line.figure)


@pytest.mark.parametrize("backend", ["plotly", "bokeh"])
def test_plot_on_other_backends(sampled, backend):
    pytest.importorskip(backend)
    assert {"tail", "observed", "title"} <= set(plot_prior_conflict(sampled, backend=backend).viz)


def test_fit_of_other_data_is_refused_and_left_alone(sampled):
    before = sampled["prior_conflict"]["p_value"].item()
    with pytest.raises(ValueError, match="differ from those that were fitted"):
        prior_conflict(sampled, model=normal_mean(10), progressbar=False)
    assert sampled["prior_conflict"]["p_value"].item() == before
