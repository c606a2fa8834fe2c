"""Further models with exact answers: other families, harder tails, and concentration.

A `concentration` case's ``lam`` is the vector that is zero under the hypothesis.
"""

import numpy as np
import pymc as pm
from scipy import special, stats

from benchmarks.cases import Case, case, log_integral

SCHOOL_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])  # Rubin (1981)
SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def log_double_integral(log_f, rows, columns):
    return log_integral(np.vectorize(lambda a: log_integral(lambda b: log_f(a, b), columns)), rows)


def rate_ratio(counts, exposures, ref_val, kind):
    """Two exponential samples with gamma priors; the quantity is the log ratio of the rates."""
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1, shape=2)
        pm.Deterministic("lam", pm.math.log(rate[0] / rate[1]))
        pm.Gamma("total_time", counts, rate, observed=exposures)
    ratio, scale = np.exp(ref_val), (1 + exposures[1]) / (1 + exposures[0])
    posterior = stats.betaprime.logpdf(ratio, *(np.array(counts) + 2), scale=scale)
    return Case(kind, model, ref_val, float(posterior - stats.betaprime.logpdf(ratio, 2, 2)))


@case
def hazard_ratio():
    return rate_ratio([14, 9], [11.0, 12.5], 0.0, "bulk")


@case
def multinomial_odds():
    """The odds of two of five categories, under a Dirichlet prior."""
    counts = np.array([12, 20, 7, 3, 9])
    with pm.Model() as model:
        p = pm.Dirichlet("p", np.full(5, 1.5))
        pm.Deterministic("lam", p[0] / p[1])
        pm.Multinomial("y", counts.sum(), p, observed=counts)
    log_rb = stats.betaprime.logpdf(1, *(counts[:2] + 1.5)) - stats.betaprime.logpdf(1, 1.5, 1.5)
    return Case("bulk", model, 1.0, float(log_rb))


def risk_difference(successes, trials, ref_val, kind):
    """A logistic regression on two groups. The quantity is curved in the coefficients."""
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 1), pm.Normal("b", 0, 1)
        p = pm.math.sigmoid(a + b * np.array([0, 1]))
        pm.Deterministic("lam", p[1] - p[0])
        pm.Binomial("y", trials, p, observed=successes)

    def log_likelihood(p0, p1):
        return stats.binom.logpmf(successes[0], trials[0], p0) + stats.binom.logpmf(
            successes[1], trials[1], p1
        )

    def log_prior_on_null(a):
        p1 = special.expit(a) + ref_val
        return (
            stats.norm.logpdf(a) + stats.norm.logpdf(special.logit(p1) - a) - np.log(p1 * (1 - p1))
        )

    line = np.linspace(-9, min(9, special.logit(1 - ref_val) - 1e-6), 40001)
    null = log_integral(
        lambda a: (
            log_prior_on_null(a) + log_likelihood(special.expit(a), special.expit(a) + ref_val)
        ),
        line,
    ) - log_integral(log_prior_on_null, line)
    total = log_double_integral(
        lambda a, b: (
            stats.norm.logpdf(a)
            + stats.norm.logpdf(b)
            + log_likelihood(*special.expit([a + 0 * b, a + b]))
        ),
        *[np.linspace(-5, 5, 801)] * 2,
    )
    return Case(kind, model, ref_val, null - total)


@case
def logistic_risk_difference():
    return risk_difference([11, 19], [40, 42], 0.0, "bulk")


@case
def variance_ratio():
    rng = np.random.default_rng(4)
    y = rng.normal(size=(18, 2)) * [1.0, 1.3]
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 2, 2, shape=2)
        pm.Deterministic("lam", variance[1] / variance[0])
        pm.Normal("y", 0, variance**0.5, observed=y)
    rates = 2 + (y**2).sum(axis=0) / 2
    posterior = stats.betaprime.logpdf(1, 11, 11, scale=rates[1] / rates[0])
    return Case("bulk", model, 1.0, float(posterior - stats.betaprime.logpdf(1, 2, 2)))


def two_parameters(model, log_joint, log_prior_at_ref, ref_val, grids):
    """Integrate a model of `lam` and one nuisance parameter."""
    null = log_integral(lambda other: log_joint(ref_val, other), grids[1])
    return Case(
        "bulk", model, ref_val, null - log_double_integral(log_joint, *grids) - log_prior_at_ref
    )


@case
def weibull_shape():
    """Is the hazard constant?"""
    y = 2 * np.random.default_rng(5).weibull(1.25, size=30)
    with pm.Model() as model:
        pm.Weibull("y", pm.Gamma("lam", 2, 1.5), pm.math.exp(pm.Normal("s", 0, 2)), observed=y)
    prior = stats.gamma(2, scale=1 / 1.5)

    def log_joint(shape, s):
        likelihood = stats.weibull_min.logpdf(y[:, None], shape, scale=np.exp(s)).sum(axis=0)
        return likelihood + prior.logpdf(shape) + stats.norm.logpdf(s, 0, 2)

    grids = np.linspace(0.2, 3.5, 301), np.linspace(-2, 3, 401)
    return two_parameters(model, log_joint, prior.logpdf(1), 1.0, grids)


@case
def robust_location():
    """A Student-t likelihood with a Laplace prior, which has a kink at the reference value."""
    y = 0.35 + np.random.default_rng(6).standard_t(3, size=25)
    with pm.Model() as model:
        scale = pm.math.exp(pm.Normal("s", 0, 1))
        pm.StudentT("y", nu=3, mu=pm.Laplace("lam", 0, 1), sigma=scale, observed=y)

    def log_joint(mean, s):
        likelihood = stats.t.logpdf(y[:, None], 3, mean, np.exp(s)).sum(axis=0)
        return likelihood + stats.laplace.logpdf(mean) + stats.norm.logpdf(s)

    grids = np.linspace(-3, 3, 601), np.linspace(-2.5, 2.5, 301)
    return two_parameters(model, log_joint, np.log(0.5), 0.0, grids)


@case
def school_effect():
    """One group's effect in a hierarchical model."""
    y, se = SCHOOL_EFFECTS, SCHOOL_ERRORS
    with pm.Model() as model:
        theta = pm.Normal("mu", 0, 5) + pm.HalfNormal("tau", 8) * pm.Normal("z", shape=8)
        pm.Deterministic("lam", theta[0])
        pm.Normal("y", theta, se, observed=y)

    def log_density(tau, at_zero, with_data):
        groups = 25 + tau**2 * np.eye(8)
        cov = np.block([[groups[:1, :1], groups[:1]], [groups[:, :1], groups + np.diag(se**2)]])
        keep = np.r_[at_zero, np.full(8, with_data)]
        joint = stats.multivariate_normal.logpdf(np.r_[0, y][keep], cov=cov[keep][:, keep])
        return joint + stats.halfnorm.logpdf(tau, scale=8)

    both, data, prior = (
        log_integral(
            lambda t, which=which: np.vectorize(log_density)(t, *which), np.linspace(0, 60, 301)
        )
        for which in ((True, True), (False, True), (True, False))
    )
    return Case("bulk", model, 0.0, both - data - prior)


def group_sd(y, se, name, centred):
    """Do the groups differ? The prior of their standard deviation is finite, 0 or infinite at 0."""
    family, arguments, prior = {
        "finite": (pm.HalfNormal, [1], stats.halfnorm()),
        "zero": (pm.LogNormal, [-1, 1], stats.lognorm(1, scale=np.exp(-1))),
        "infinite": (pm.Gamma, [0.5, 1], stats.gamma(0.5)),
    }[name]
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 1), family("lam", *arguments)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=len(y))
        else:
            theta = mu + tau * pm.Normal("z", shape=len(y))
        pm.Normal("y", theta, se, observed=y)

    def log_marginal(tau):
        return stats.multivariate_normal.logpdf(y, cov=(se**2 + tau**2) * np.eye(len(y)) + 1)

    total = log_integral(
        lambda s: np.vectorize(log_marginal)(np.exp(s)) + prior.logpdf(np.exp(s)) + s,
        np.linspace(-30, 3, 1001),
    )
    return Case("boundary", model, 0.0, float(log_marginal(0.0) - total))


@case
def group_sd_zero_density():
    return group_sd(np.random.default_rng(7).normal(0.3, 0.6, size=10), 0.5, "zero", False)


@case
def group_sd_infinite_density():
    return group_sd(np.random.default_rng(8).normal(0.3, 0.6, size=12), 0.5, "infinite", False)


@case
def group_sd_centred():
    """The groups clearly differ, so the bound is also far out in the tail."""
    return group_sd(np.random.default_rng(9).normal(0.3, 0.8, size=12), 0.3, "finite", True)


@case
def certain_success():
    """A probability of 1, where both densities are infinite."""
    with pm.Model() as model:
        pm.Binomial("y", 12, pm.Beta("lam", 0.5, 0.5), observed=12)
    return Case("boundary", model, 1.0, float(special.betaln(0.5, 0.5) - special.betaln(12.5, 0.5)))


def linear_model(x, y, constraints, kind):
    """Conjugate regression with unknown noise; the hypothesis is `constraints @ b == 0`."""
    size = x.shape[1]
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 3, 2)
        b = pm.Normal("b", 0, variance**0.5, shape=size)
        vector = pm.math.dot(constraints, b)
        pm.Deterministic("lam", vector if kind == "concentration" else vector[0])
        pm.Normal("y", pm.math.dot(x, b), variance**0.5, observed=y)
    _, sizes, directions = np.linalg.svd(constraints)
    basis = directions[: np.sum(sizes > 1e-9)]
    cov = np.linalg.inv(x.T @ x + np.eye(size))
    mean = cov @ x.T @ y
    shape, rate = 3 + len(y) / 2, 2 + (y @ y - mean @ x.T @ y) / 2
    zero = np.zeros(len(basis))
    posterior = stats.multivariate_t.logpdf(
        zero, basis @ mean, rate / shape * basis @ cov @ basis.T, 2 * shape
    )
    prior = stats.multivariate_t.logpdf(zero, zero, 2 / 3 * np.eye(len(basis)), 6)
    return Case(kind, model, 0.0, float(posterior - prior))


def slope(rows, effect, seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.normal(size=rows), np.ones(rows)])
    return linear_model(x, x @ [effect, 0.5] + rng.normal(size=rows), np.array([[1.0, 0]]), "tail")


@case
def slope_unknown_noise():
    """The noise must more than double before the slope can be zero."""
    return slope(60, 2.3, seed=10)


@case
def slope_40_sd():
    return slope(800, 1.45, seed=11)


@case
def hazard_ratio_tail():
    return rate_ratio([140, 25], [40.0, 90.0], 0.0, "tail")


@case
def risk_difference_tail():
    return risk_difference([60, 75], [500, 500], 0.4, "tail")


def anova(groups, spread, seed):
    rng = np.random.default_rng(seed)
    x = np.repeat(np.eye(groups), 6, axis=0)
    y = x @ (0.4 + spread * rng.normal(size=groups)) + rng.normal(size=len(x))
    return linear_model(x, y, np.eye(groups) - 1 / groups, "concentration")


@case
def anova_2_dims():
    return anova(3, 0.3, seed=12)


@case
def anova_7_dims_strong():
    return anova(8, 1.5, seed=13)


@case
def anova_20_dims():
    return anova(21, 0.3, seed=14)


@case
def coefficients_10_dims():
    rng = np.random.default_rng(15)
    x = 0.6 * rng.normal(size=(80, 1)) + 0.8 * rng.normal(size=(80, 14))
    y = x[:, 8:] @ rng.normal(0, 0.4, size=6) + rng.normal(size=80)
    return linear_model(x, y, np.eye(14)[:10], "concentration")


@case
def equal_rates_3_dims():
    """Four binomial rates: the vector is not linear in the sampler's coordinates."""
    k, n = np.array([8, 13, 10, 17]), np.array([30, 32, 28, 35])
    with pm.Model() as model:
        rate = pm.Beta("rate", 2, 2, shape=4)
        pm.Deterministic("lam", rate - rate.mean())
        pm.Binomial("y", n, rate, observed=k)
    pooled = special.betaln(k.sum() + 5, (n - k).sum() + 5) - special.betaln(5, 5)
    separate = np.sum(special.betaln(k + 2, n - k + 2) - special.betaln(2, 2))
    return Case("concentration", model, 0.0, float(pooled - separate))


@case
def curved_null_2_dims():
    """Two conditions whose solutions form a curve, not a flat set."""
    y, se = np.array([0.7, 0.6, 1.6]), 0.25
    with pm.Model() as model:
        t = pm.Normal("t", 0, 1, shape=3)
        pm.Deterministic("lam", pm.math.stack([t[1] - t[0] ** 2, t[2] - pm.math.exp(t[0])]))
        pm.Normal("y", t, se, observed=y)

    def on_null(mean, sd):
        return log_integral(
            lambda s: stats.norm.logpdf(np.column_stack([s, s**2, np.exp(s)]), mean, sd).sum(
                axis=1
            ),
            np.linspace(-6, 4, 4001),
        )

    shrink = 1 / (1 + se**2)
    return Case("concentration", model, 0.0, on_null(y * shrink, se * shrink**0.5) - on_null(0, 1))
