import itertools

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

from benchmarks.cases import log_integral
from benchmarks.marginal_cases import CASES
from pymc_relbelief.adapter.prior import draw_prior
from pymc_relbelief.adapter.view import view_model
from pymc_relbelief.api.marginal_likelihood import marginal_likelihood
from tests.model_fits import assert_matches, from_draws, quick_fit, weighed

Y = np.array([0.3, 1.1])
BOTH = stats.norm.logpdf(Y, 0, np.sqrt(2)).sum()  # of Y, given two standard normal means


def normal_means(**options):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=2, **options), 1, observed=Y)
    return model


def exact_means():
    return from_draws(mu=np.random.default_rng(0).normal(Y / 2, np.sqrt(0.5), (4000, 2)))


@pytest.mark.parametrize(
    "name", ["binomial_1", "bimodal_1", "sleep_2", "skewed_20", "regression_50"]
)
def test_known_answers(name):
    model, exact, *_ = CASES[name]()
    assert_matches(weighed(model), exact, 0.004)


def test_eight_schools_from_nuts():
    model, exact, *_ = CASES["eight_schools"]()
    with model:
        idata = pm.sample(chains=4, cores=1, random_seed=1, target_accept=0.9, progressbar=False)
        assert marginal_likelihood(idata, random_seed=1) is idata
    assert_matches(idata, exact, 0.003)


def test_ordered_prior_is_renormalised():
    idata = weighed(normal_means(transform=pm.distributions.transforms.ordered, initval=[-1, 1]))
    assert_matches(idata, BOTH + stats.norm.logcdf((Y[1] - Y[0]) / 2) + np.log(2))
    assert float(idata["marginal_likelihood"]["log_prior_mass"]) == pytest.approx(
        -np.log(2), abs=0.01
    )


@pytest.mark.parametrize("role", ["prior", "likelihood"])
def test_potential_counts_by_its_role(role):
    with normal_means() as model:
        pm.Potential("pull", -0.5 * (model["mu"] ** 2).sum())
    narrower = stats.norm.logpdf(Y, 0, np.sqrt(1.5)).sum()
    exact = narrower if role == "prior" else narrower - np.log(2)
    assert_matches(weighed(model, potentials={"pull": role}), exact)


def test_unnormalised_custom_prior():
    with pm.Model() as model:
        mu = pm.CustomDist("mu", logp=lambda value: -0.5 * value**2, shape=2)
        pm.Normal("y", mu, 1, observed=Y)
    assert_matches(weighed(model, exact_means()), BOTH)


def test_circular_parameter():
    angles = np.array([3.0, -2.9, 2.6])
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("angle", 0, 0.5), 2, observed=angles)
    resultant = abs(0.5 + 2 * np.exp(1j * angles).sum())
    exact = np.log(special.i0(resultant) / special.i0(0.5) / (2 * np.pi * special.i0(2)) ** 3)
    assert_matches(weighed(model), exact)


def test_lkj_prior_has_unit_mass():
    with pm.Model() as model:
        scales = pm.Exponential.dist(1, shape=3)
        pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=scales, compute_corr=False)
        pm.Normal("y", pm.Normal("mu", shape=2), 1, observed=Y)
    # The data say nothing of the factor, so its posterior is its prior.
    view = view_model(model)
    prior = draw_prior(view, ["chol"], 4000, np.random.default_rng(1), exact_count=True)
    factors = view.constrain(prior.space, prior.draws.points)["chol"]
    means = exact_means()["posterior"]["mu"].values.reshape(4000, 2)
    assert_matches(weighed(model, from_draws(chol=factors, mu=means)), BOTH)


def test_missing_values_are_integrated_out():
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", pm.Normal("mu", shape=3), 1, observed=np.r_[Y, np.nan])
    assert_matches(weighed(model), BOTH)


@pytest.mark.parametrize("labelled", [False, True])
def test_mixture_counts_the_labelling_that_no_chain_visits(labelled):
    y = np.array([-4.2, -3.5, -4.4, 3.1, 4.0, 4.6, 3.8])
    rng = np.random.default_rng(0)
    draws = {"w": rng.dirichlet([4, 5], 4000)}
    precision = np.array([3, 4]) + 1 / 25
    draws["mu"] = rng.normal([y[:3].sum(), y[3:].sum()] / precision, precision**-0.5, (4000, 2))
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", 0, 5, shape=2)
        if labelled:
            pm.Normal("y", mu[pm.Categorical("z", w, shape=7)], 1, observed=y)
            draws["z"] = np.tile((y > 0).astype(int), (4000, 1))
        else:
            pm.NormalMixture("y", w, mu, 1, observed=y)
    terms = [
        special.betaln(1 + z.sum(), 8 - z.sum())
        + stats.multivariate_normal.logpdf(y, cov=np.eye(7) + 25 * (z[:, None] == z))
        for z in map(np.array, itertools.product([0, 1], repeat=7))
    ]
    assert_matches(weighed(model, from_draws(**draws)), special.logsumexp(terms))


def test_bambi_model():
    rng = np.random.default_rng(0)
    x = rng.normal(5, 1, 20)
    y = rng.normal(0.5 * x)
    normal = bmb.Prior("Normal", mu=0, sigma=3)
    priors = {"Intercept": normal, "x": normal, "sigma": bmb.Prior("HalfNormal", sigma=2)}
    model = bmb.Model("y ~ x", pd.DataFrame({"x": x, "y": y}), priors=priors)
    idata = model.fit(chains=2, cores=1, tune=400, random_seed=1, progressbar=False)
    shared = 9 * (1 + np.outer(x - x.mean(), x - x.mean()))

    def log_joint(sigmas):
        logs = [stats.multivariate_normal.logpdf(y, cov=shared + s**2 * np.eye(20)) for s in sigmas]
        return logs + stats.halfnorm.logpdf(sigmas, scale=2)

    assert_matches(weighed(model, idata), log_integral(log_joint, np.linspace(0.2, 4, 301)))


def test_model_without_parameters():
    with pm.Model():
        pm.Binomial("y", 10, 0.5, observed=2)
        group = marginal_likelihood()
    assert float(group["log_ml"]) == pytest.approx(stats.binom.logpmf(2, 10, 0.5))


@pytest.mark.parametrize(
    ("method", "exact"), [("laplace", BOTH), ("bic", 2 * stats.norm.logpdf(0) - np.log(2))]
)
def test_approximations_are_labelled(method, exact):
    group = weighed(normal_means(), exact_means(), method=method, extend_inferencedata=False)
    assert float(group["log_ml"]) == pytest.approx(exact, abs=1e-6)
    assert group["status"].item() == "approximation"
    assert np.isnan(group["log_ml_mcse"])


def test_improper_prior_is_refused_and_nothing_stored():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu", shape=2), 1, observed=Y)
    idata = from_draws(mu=np.random.default_rng(0).normal(Y, 1, (4000, 2)))
    with pytest.raises(ValueError, match="improper"):
        weighed(model, idata)
    assert list(idata.children) == ["posterior"]


def test_unconverged_chains_withhold_the_value():
    model, idata = normal_means(), exact_means()
    mu = idata["posterior"]["mu"].values
    mu[0, :, 0] += 1.8
    lp = (stats.norm.logpdf(mu) + stats.norm.logpdf(Y, mu)).sum(axis=2)
    idata["sample_stats"] = xr.Dataset({"lp": (("chain", "draw"), lp)})
    with pytest.warns(UserWarning, match="r_hat.*Sample for longer"):
        weighed(model, idata)
    assert np.isnan(idata["marginal_likelihood"]["log_ml"])


def test_seed_fixes_the_result():
    model = CASES["binomial_1"]().model
    idata = quick_fit(model)
    first, second = (weighed(model, idata, extend_inferencedata=False) for _ in range(2))
    xr.testing.assert_identical(first, second)
    assert "marginal_likelihood" not in idata.children


@pytest.mark.parametrize(
    "options", [{"method": "harmonic"}, {"effort": 0}, {"effort": 1e6}, {"n_obs": 3}]
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        weighed(normal_means(), exact_means(), **options)
