"""Models whose biases are known, by closed form, enumeration or quadrature.

The references share no code with the package. Those that simulate use a closed-form RB on so many
data sets that their own error is about 0.001.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymc as pm
from scipy import special, stats

NAMES = ("against", "in_favor", "estimation_against", "estimation_in_favor")
# Evans and Guo's normal mean: sigma 1, prior N(0, 1), ref_val 0, delta 0.5.
NORMAL_TABLE = {
    5: (0.1426, 0.6313, 0.1070, 0.8008),
    10: (0.1044, 0.5165, 0.0755, 0.6888),
    20: (0.0738, 0.3270, 0.0522, 0.4852),
    50: (0.0452, 0.0627, 0.0315, 0.1299),
    100: (0.0309, 0.0023, 0.0213, 0.0088),
}


@dataclass(frozen=True)
class Case:
    build: Callable[[], pm.Model]
    var_name: str
    ref_val: float
    delta: float
    exact: Callable[..., dict[str, float]]


def normal_mean(n, data=None):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=np.zeros(n) if data is None else data)
    return model


def normal_case(n):
    exact = dict(zip(NAMES, NORMAL_TABLE[n], strict=True))
    return Case(lambda: normal_mean(n), "mu", 0, 0.5, lambda: exact)


def two_binomials(sizes=(4, 5), data=(2, 2)):
    with pm.Model() as model:
        rate = pm.Uniform("rate", 0, 1, shape=2)
        pm.Deterministic("diff", rate[0] - rate[1])
        pm.Binomial("y", list(sizes), rate, observed=list(data))
    return model


def binomial_predictive(diff, sizes=(4, 5)):
    """Return M(x | diff) for every data set; the prior is uniform on the level set."""
    nodes, weights = np.polynomial.legendre.leggauss(sum(sizes) // 2 + 2)
    second = max(-diff, 0) + (1 - abs(diff)) * (nodes + 1) / 2
    first, second = (
        stats.binom.pmf(np.arange(n + 1)[:, None], n, np.clip(rate, 0, 1))
        for n, rate in zip(sizes, (second + diff, second), strict=True)
    )
    return first * weights / 2 @ second.T


def binomial_case(sizes=(4, 5), delta=0.3):
    def favored(value, truth):
        ratio = binomial_predictive(value, sizes) * np.prod(np.add(sizes, 1))
        return binomial_predictive(truth, sizes)[ratio >= 1].sum() if abs(truth) <= 1 else 0.0

    def exact():
        values = stats.triang(0.5, -1, 2).ppf((np.arange(1000) + 0.5) / 1000)
        sides = [max(favored(v, v - delta), favored(v, v + delta)) for v in values]
        found = (
            1 - favored(0, 0),
            max(favored(0, side * size) for side in (-1, 1) for size in np.linspace(delta, 1, 30)),
            1 - np.mean([favored(value, value) for value in values]),
            np.mean(sides),
        )
        return dict(zip(NAMES, found, strict=True))

    return Case(lambda: two_binomials(sizes, (0, 0)), "diff", 0, delta, exact)


def simulated_biases(log_rb, prior, ref_val, delta, count, low=-np.inf, estimation=True):
    """`log_rb(value, truth, count, rng)` simulates data given `truth`, and weighs `value`."""
    rng = np.random.default_rng(0)

    def favored(value, truth, count):
        return np.mean(log_rb(value, truth, count, rng) >= 0) if truth >= low else 0.0

    found = [
        1 - favored(ref_val, ref_val, count),
        max(favored(ref_val, ref_val + side, count) for side in (-delta, delta)),
    ]
    if estimation:
        values = prior.ppf((np.arange(100) + 0.5) / 100)
        sides = [max(favored(v, v + s, count // 20) for s in (-delta, delta)) for v in values]
        found += [1 - np.mean([favored(v, v, count // 100) for v in values]), np.mean(sides)]
    return dict(zip(NAMES, found, strict=False))


def regression_case(rows, columns, delta):
    """Coefficients N(0, variance) and variance InverseGamma(3, 2), so that they are dependent."""
    design = np.random.default_rng(1).normal(size=(rows, columns)) * 0.8 + 0.5
    design[:, 0] = 1
    shrunk = np.linalg.inv(design.T @ design + np.eye(columns))
    prior = stats.t(6, scale=np.sqrt(2 / 3))

    def build():
        with pm.Model() as model:
            sigma = pm.math.sqrt(pm.InverseGamma("variance", 3, 2))
            beta = pm.Normal("beta", 0, sigma, shape=columns)
            pm.Normal("y", design @ beta, sigma, observed=np.zeros(rows))
        return model

    def log_rb(value, truth, count, rng):
        sigma = np.sqrt((2 + truth**2 / 2) / rng.gamma(3.5, size=(count, 1)))
        beta = sigma * rng.normal(size=(count, columns))
        beta[:, -1] = truth
        y = beta @ design.T + sigma * rng.normal(size=(count, rows))
        mean = y @ design @ shrunk
        rate = 2 + (np.sum(y**2, axis=1) - np.sum(mean * (y @ design), axis=1)) / 2
        scale = np.sqrt(rate / (3 + rows / 2) * shrunk[-1, -1])
        return stats.t.logpdf(value, 6 + rows, mean[:, -1], scale) - prior.logpdf(value)

    name = f"beta[{columns - 1}]"
    return Case(build, name, 0, delta, partial(simulated_biases, log_rb, prior, 0, delta, 300_000))


def hierarchical_case(groups, noise, var_name, delta, centred=False):
    """Group means N(mu, tau), each seen with a known error; mu is N(0, 1), tau HalfNormal(1)."""

    def build():
        with pm.Model() as model:
            mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
            if centred:
                theta = pm.Normal("theta", mu, tau, shape=groups)
            else:
                theta = mu + tau * pm.Normal("z", shape=groups)
            pm.Normal("y", theta, noise, observed=np.zeros(groups))
        return model

    taus = (np.arange(120) + 0.5)[:, None] / 24
    log_weights = stats.halfnorm.logpdf(taus) - np.log(24)

    def log_rb(value, truth, count, rng):
        mu, tau = rng.normal(size=count), np.abs(rng.normal(size=count))
        mu, tau = (truth, tau) if var_name == "mu" else (mu, truth)
        mean = mu + np.hypot(tau, noise) * rng.normal(size=count) / np.sqrt(groups)
        squares = (tau**2 + noise**2) * rng.chisquare(groups - 1, count)

        def log_likelihood(tau, mu=0.0, mu_variance=1.0):
            variance = tau**2 + noise**2
            total = mu_variance + variance / groups
            within = (groups - 1) * np.log(variance) + squares / variance
            return -(within + np.log(total) + (mean - mu) ** 2 / total) / 2

        marginal = special.logsumexp(log_likelihood(taus) + log_weights, axis=0)
        if var_name == "tau":
            return log_likelihood(value) - marginal
        return special.logsumexp(log_likelihood(taus, value, 0) + log_weights, axis=0) - marginal

    prior, low = (stats.norm(), -np.inf) if var_name == "mu" else (stats.halfnorm(), 0)
    return Case(
        build, var_name, 0, delta, partial(simulated_biases, log_rb, prior, 0, delta, 200_000, low)
    )


CASES = {
    **{f"normal_{n}": normal_case(n) for n in NORMAL_TABLE},
    "two_binomials": binomial_case(),
    "two_binomials_100": binomial_case((100, 100), 0.15),
    "unknown_variance": regression_case(10, 1, 0.5),
    "regression_10": regression_case(100, 9, 0.3),
    "hierarchy_weak": hierarchical_case(8, 1.5, "mu", 1.0),
    "hierarchy_weak_tau": hierarchical_case(8, 1.5, "tau", 1.5),
    "hierarchy_strong": hierarchical_case(12, 0.3, "mu", 0.5),
    "hierarchy_strong_tau": hierarchical_case(12, 0.3, "tau", 0.4),
}
