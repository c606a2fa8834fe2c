"""Models whose prior is not what PyMC simulates, or whose graph is unusual."""

import warnings

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import special, stats

from benchmarks.cases import log_integral
from benchmarks.more_cases import log_double_integral
from tests.fitting import assess, check_log_rb, exact_fit, sample

SLEEP = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])  # Student (1908)


def check_by_savage_dickey(model, log_prior, grid, ref_val, y, se, idata=None, **kwargs):
    """The model observes `lam` once with normal noise, so RB is a ratio of likelihoods."""
    with model:
        pm.Normal("y", model["lam"], se, observed=y)
    total = log_integral(lambda x: log_prior(x) + stats.norm.logpdf(y, x, se), grid)
    exact = stats.norm.logpdf(y, ref_val, se) - total + log_integral(log_prior, grid)
    # At the default step size, PyMC 5 diverges now and then under an ordered transform.
    idata = idata or sample(model, target_accept=0.95)
    check_log_rb(assess(idata, model, ref_vals=ref_val, **kwargs), exact)


def test_ordered_with_unequal_priors():
    with pm.Model() as model:
        x = pm.Normal("x", [0.8, 0], [1, 0.5], transform=transforms.ordered, initval=[-1, 1])
        pm.Deterministic("lam", x[0])
    check_by_savage_dickey(
        model,
        lambda x: stats.norm.logpdf(x, 0.8) + stats.norm.logsf(x, 0, 0.5),
        np.linspace(-7, 4, 2001),
        0,
        -0.3,
        0.5,
    )


def test_an_ordered_child_changes_its_parents_prior():
    with pm.Model() as model:
        lam = pm.Normal("lam")
        pm.Normal("x", pt.stack([lam, 0]), 1, transform=transforms.ordered, initval=[-1, 1])
    check_by_savage_dickey(
        model,
        lambda x: stats.norm.logpdf(x) + stats.norm.logcdf(-x / 2**0.5),
        np.linspace(-7, 7, 2001),
        0,
        0.6,
        0.5,
    )


def test_ten_ordered_cutpoints():
    with pm.Model() as model:
        x = pm.Normal("x", shape=10, transform=transforms.ordered, initval=np.linspace(-2, 2, 10))
        pm.Deterministic("lam", x[3])

    def log_prior(x):
        return stats.norm.logpdf(x) + 3 * stats.norm.logcdf(x) + 6 * stats.norm.logsf(x)

    def exact_draws(rng, n):
        draws = np.sort(rng.normal(size=(8 * n, 10)))
        return draws[rng.random(len(draws)) < np.exp(-(((draws[:, 3] - 0.1) / 0.3) ** 2) / 2)][:n]

    idata = exact_fit(x=exact_draws)
    check_by_savage_dickey(model, log_prior, np.linspace(-5, 5, 2001), 0, 0.1, 0.3, idata)


def test_log_transform_on_a_normal():
    with pm.Model() as model:
        pm.Normal("lam", pm.Normal("mu"), 1, transform=transforms.log, initval=1)
    check_by_savage_dickey(
        model, stats.norm(0, 2**0.5).logpdf, np.linspace(0, 9, 2001), 0.5, 1.0, 0.4
    )


@pytest.mark.parametrize("constraint", [False, True])
def test_potential_in_the_prior(constraint):
    with pm.Model() as model:
        lam, other = pm.Normal("lam"), pm.Normal("other", initval=1)
        pm.Potential(
            "tie", pt.switch(other > lam, 0, -np.inf) if constraint else -((lam - other) ** 2)
        )
    tie = stats.norm.logsf if constraint else stats.norm(0, 1.5**0.5).logpdf
    x = np.linspace(-7, 7, 14001)

    def exact_draws(rng, n):
        mass = special.softmax(stats.norm.logpdf(x) + tie(x) + stats.norm.logpdf(0.4, x, 0.5))
        return rng.choice(x, n, p=mass) + rng.uniform(-5e-4, 5e-4, n)

    def given(rng, n):
        lam = exact_draws(np.random.default_rng(0), n)
        return (
            stats.truncnorm(lam, np.inf).rvs(random_state=rng)
            if constraint
            else rng.normal(2 * lam / 3, 3**-0.5)
        )

    idata = exact_fit(lam=exact_draws, other=given)
    check_by_savage_dickey(
        model,
        lambda x: stats.norm.logpdf(x) + tie(x),
        x,
        0,
        0.4,
        0.5,
        idata,
        potentials={"tie": "prior"},
    )


def test_potential_in_the_likelihood_and_undeclared():
    with pm.Model() as model:
        pm.Potential("data", -((pm.Normal("lam") - 1) ** 2) / 2)
    posterior = stats.norm(0.5, 0.5**0.5)
    idata = exact_fit(lam=posterior)
    row = assess(idata, model, ref_vals=0, potentials={"data": "likelihood"})
    check_log_rb(row, posterior.logpdf(0) - stats.norm.logpdf(0))
    with pytest.raises(ValueError, match=r"potentials=\{'data': 'prior'\}"):
        assess(idata, model)


def test_improper_prior_only_on_a_nuisance_parameter():
    with pm.Model() as model:
        effect, sigma = pm.Cauchy("lam", 0, 0.5**0.5), pm.HalfFlat("sigma")
        pm.Potential("jeffreys", -pt.log(sigma))
        pm.Normal("y", effect * sigma, sigma, observed=SLEEP)
    idata, roles = sample(model), {"jeffreys": "prior"}
    row = assess(idata, model, ref_vals=0, potentials=roles)
    check_log_rb(row, -np.log(17.258880))
    assert abs(row["strength"] - 0.003131) < 4 * row["strength_mcse"]
    np.testing.assert_allclose(row["plausible_region"], [[0.44817, 2.20557]], atol=0.01)
    with pytest.raises(ValueError, match="sigma is improper"):
        assess(idata, model, {"mean": effect * sigma}, potentials=roles)


@pytest.mark.parametrize("by_density", [False, True])
def test_improper_prior_on_the_quantity(by_density):
    with pm.Model() as model:
        lam = pm.CustomDist("lam", logp=pt.zeros_like) if by_density else pm.Flat("lam")
        pm.Normal("y", lam, observed=0.3)
    with pytest.raises(ValueError, match="lam is improper"):
        assess(exact_fit(lam=stats.norm(0.3)), model)


@pytest.mark.parametrize("angle", [0.5, 3.0])
def test_circular_variable(angle):
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("lam", 0, 0.5), 4, observed=angle)
    resultant = 0.5 + 4 * np.exp(1j * angle)
    idata = exact_fit(lam=lambda rng, n: rng.vonmises(np.angle(resultant), abs(resultant), n))
    exact = stats.vonmises.logpdf(
        -2.5, abs(resultant), np.angle(resultant)
    ) - stats.vonmises.logpdf(-2.5, 0.5)
    check_log_rb(assess(idata, model, ref_vals=-2.5), exact)


def test_lkj_cholesky_cov():
    with pm.Model() as model:
        _, corr, _ = pm.LKJCholeskyCov(
            "chol", n=3, eta=2, sd_dist=pm.LogNormal.dist(0, 0.5, shape=3)
        )
        pm.Deterministic("lam", corr[1, 2])
    check_by_savage_dickey(
        model, stats.beta(2.5, 2.5, -1, 2).logpdf, np.linspace(-1, 1, 2001), 0, 0.4, 0.25
    )


def test_lkj_corr():
    with pm.Model() as model:
        corr = pm.LKJCorr("corr", n=2, eta=2)
        pm.Deterministic("lam", corr[1, 0] if corr.ndim == 2 else corr[0])
    check_by_savage_dickey(
        model, stats.beta(2, 2, -1, 2).logpdf, np.linspace(-1, 1, 2001), 0, 0.4, 0.25
    )


def test_dirichlet():
    with pm.Model() as model:
        pm.Deterministic("lam", pm.Dirichlet("p", np.array([2.0, 1, 3]))[0])
    check_by_savage_dickey(model, stats.beta(2, 4).logpdf, np.linspace(0, 1, 2001), 0.5, 0.3, 0.1)


def test_zero_sum_normal():
    with pm.Model() as model:
        pm.Deterministic("lam", pm.ZeroSumNormal("x", shape=4)[3])
    check_by_savage_dickey(
        model, stats.norm(0, 0.75**0.5).logpdf, np.linspace(-6, 6, 2001), 0, 0.7, 0.4
    )


@pytest.mark.parametrize(
    ("build", "log_prior", "low"),
    [
        (lambda: pm.Truncated("lam", pm.StudentT.dist(4), lower=0.2), stats.t(4).logpdf, 0.2),
        (lambda: pm.Truncated("lam", pm.Laplace.dist(0, 1), lower=-1), stats.laplace.logpdf, -1),
        (
            lambda: pm.NormalMixture("lam", [0.3, 0.7], [-2, 1], 0.5),
            lambda x: np.log(stats.norm.pdf(x[:, None], [-2, 1], 0.5) @ [0.3, 0.7]),
            -8,
        ),
        (lambda: pm.CustomDist("lam", logp=lambda x: -(x**4)), lambda x: -(x**4), -4),
        (
            lambda: pm.CustomDist(
                "lam", logp=lambda x: -abs(x), random=lambda rng, size: rng.laplace(size=size)
            ),
            stats.laplace.logpdf,
            -60,
        ),
        (
            lambda: pm.CustomDist("lam", dist=lambda size: pt.exp(pm.Normal.dist(size=size))),
            stats.lognorm(1).logpdf,
            1e-9,
        ),
    ],
    ids=["truncated t", "truncated laplace", "mixture", "logp only", "random", "dist"],
)
def test_one_variable_of_an_unusual_kind(build, log_prior, low):
    with pm.Model() as model:
        build()
    x = np.linspace(low, 200 if low > 0 else 12, 400_001)
    mass = special.softmax(log_prior(x) + stats.norm.logpdf(0.9, x, 0.4))
    idata = exact_fit(lam=lambda rng, n: rng.choice(x[1:], n, p=mass[1:] / mass[1:].sum()))
    check_by_savage_dickey(model, log_prior, x, 0.5, 0.9, 0.4, idata)


def test_imputed_data_initval_and_nested_names():
    with warnings.catch_warnings(action="ignore"), pm.Model() as model, pm.Model("inner"):
        mu = pm.Normal("mu", initval=0.3)
        pm.Normal("y", mu, 1, observed=np.array([0.5, np.nan, 1.1, 0.2]))
    idata, posterior = sample(model), stats.norm(0.45, 0.5)
    check_log_rb(
        assess(idata, model, "inner::mu", ref_vals=0), posterior.logpdf(0) - stats.norm.logpdf(0)
    )
    exact = stats.norm.logpdf(0, 0.45, 1.25**0.5) - stats.norm.logpdf(0, 0, 2**0.5)
    check_log_rb(assess(idata, model, "inner::y_unobserved", ref_vals=0), exact)


def test_pymc_dims():
    with warnings.catch_warnings(action="ignore"):
        import pymc.dims as pmd

        with pm.Model(coords={"group": ["a", "b"]}) as model:
            scale = pmd.HalfNormal("scale", 1)
            mu = pmd.Normal("mu", 0, 1, dims="group")
            pmd.Normal("y", mu, 0.5, observed=pmd.as_xtensor(np.array([0.2, 1.0]), dims=("group",)))
            pmd.Normal("w", 0, scale, observed=pmd.as_xtensor(np.array(0.5), dims=()))
        idata = sample(model)
    rows = assess(idata, model, "mu", ref_vals=0)
    assert list(rows["quantity"].values) == ["mu[a]", "mu[b]"]
    check_log_rb(rows, stats.norm.logpdf(0, [0.16, 0.8], 0.2**0.5) - stats.norm.logpdf(0))
    total = log_integral(
        lambda s: stats.halfnorm.logpdf(s) + stats.norm.logpdf(0.5, 0, s),
        np.linspace(1e-3, 8, 4001),
    )
    check_log_rb(assess(idata, model, {"s": scale * 2}, ref_vals=2), stats.norm.logpdf(0.5) - total)


def test_discrete_latent_variables():
    y = np.array([-0.4, 2.1, 1.7, 0.3, 2.6, 1.2])
    with pm.Model() as model:
        means = pt.stack([0, pm.Normal("lam", 1, 1)])
        pm.Normal("y", means[pm.Bernoulli("z", 0.5, shape=6)], 0.7, observed=y)

    def log_likelihood(lam):
        return np.logaddexp(
            stats.norm.logpdf(y, 0, 0.7), stats.norm.logpdf(y, lam[:, None], 0.7)
        ).sum(axis=1)

    total = log_integral(
        lambda x: log_likelihood(x) + stats.norm.logpdf(x, 1), np.linspace(-5, 7, 2001)
    )
    check_log_rb(
        assess(sample(model), model, ref_vals=1.2), log_likelihood(np.array([1.2]))[0] - total
    )


def test_float32():
    with pytensor.config.change_flags(floatX="float32"):
        with pm.Model() as model:
            pm.Deterministic("lam", pm.Gamma("rate", 3, 1) + pm.Gamma("other", 2, 1))
        check_by_savage_dickey(model, stats.gamma(5).logpdf, np.linspace(0, 40, 4001), 3, 4.0, 1.0)


def test_gaussian_process():
    x = np.linspace(0, 5, 12)[:, None]
    y = np.sin(x[:, 0]) + np.random.default_rng(0).normal(0, 0.3, 12)
    with pm.Model() as model:
        length, height = pm.LogNormal("lam", 0, 0.7), pm.LogNormal("height", 0, 0.5)
        gp = pm.gp.Marginal(cov_func=height**2 * pm.gp.cov.ExpQuad(1, length))
        gp.marginal_likelihood("y", x, y, sigma=0.3)

    def log_joint(log_length, log_heights):
        cov = np.exp(
            2 * log_heights[:, None, None] - (x - x.T) ** 2 / 2 / np.exp(2 * log_length)
        ) + 0.090001 * np.eye(12)
        likelihood = -(np.linalg.slogdet(cov)[1] + np.linalg.inv(cov) @ y @ y) / 2
        return (
            likelihood
            + stats.norm.logpdf(log_length, 0, 0.7)
            + stats.norm.logpdf(log_heights, 0, 0.5)
        )

    grid = np.linspace(-3.5, 3.5, 141)
    null = log_integral(lambda h: log_joint(0, h), grid) - stats.norm.logpdf(0, 0, 0.7)
    check_log_rb(
        assess(sample(model), model, ref_vals=1), null - log_double_integral(log_joint, grid, grid)
    )


def test_scan():
    y = np.array([0.6, 0.5, 0.1, 0.3, 0.0])
    with pm.Model() as model:
        decay = pm.Beta("lam", 2, 2)
        path = pytensor.scan(
            lambda last, d: last * d,
            outputs_info=pt.constant(1.0, dtype="float64"),
            non_sequences=decay,
            n_steps=5,
            return_updates=False,
        )
        pm.Normal("y", path, 0.3, observed=y)
    x = np.linspace(1e-6, 1 - 1e-6, 20001)
    likelihood = stats.norm.logpdf(y, x[:, None] ** np.arange(1, 6), 0.3).sum(axis=1)
    exact = likelihood[10000] - log_integral(lambda x: likelihood + stats.beta.logpdf(x, 2, 2), x)
    check_log_rb(assess(sample(model), model, ref_vals=0.5), exact)
