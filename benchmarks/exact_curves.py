"""Whole RB curves, for the cases whose prior and posterior have closed forms or one integral."""

import numpy as np
from scipy import special, stats


def difference_of_rates(successes, trials, half_range):
    """The difference of two beta variables, under uniform priors."""
    values = np.linspace(-half_range, half_range, 4001)[1:-1]
    first, second = (stats.beta(k + 1, n - k + 1) for k, n in zip(successes, trials, strict=True))
    others = second.ppf((np.arange(2000) + 0.5) / 2000)
    density = first.pdf(values[:, None] + others).mean(axis=1)
    return values, np.log(density / (1 - abs(values))), density / density.sum()


def from_laws(posterior, prior, transform=np.asarray):
    values = posterior.ppf((np.arange(20000) + 0.5) / 20000)
    return (
        transform(values),
        posterior.logpdf(values) - prior.logpdf(values),
        np.full(20000, 1 / 20000),
    )


def normal_mean(prior_sd, mean, se):
    variance = 1 / (prior_sd**-2 + se**-2)
    return from_laws(stats.norm(variance * mean / se**2, variance**0.5), stats.norm(0, prior_sd))


def from_likelihood(values, log_likelihood, log_prior):
    log_mass = special.log_softmax(log_likelihood + log_prior)
    return values, log_mass - log_prior - np.log(values[1] - values[0]), np.exp(log_mass)


def bimodal():
    values = np.linspace(-4, 4, 20001)
    return from_likelihood(
        values, stats.norm.logpdf(1.3, values**2, 0.6), stats.norm.logpdf(values)
    )


def sleep():
    y = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])
    values, s = np.linspace(-2, 5, 4001), np.linspace(-2, 4, 601)[:, None]
    squares = len(y) * (y.var() * np.exp(-2 * s) + (y.mean() * np.exp(-s) - values) ** 2)
    likelihood = special.logsumexp(-squares / 2 - len(y) * s + stats.norm.logpdf(s, 0, 3), axis=0)
    return from_likelihood(values, likelihood, stats.cauchy.logpdf(values, 0, 0.5**0.5))


def regression_50():
    rng = np.random.default_rng(1)
    x = 0.6 * rng.normal(size=(200, 1)) + 0.8 * rng.normal(size=(200, 50))
    y = x @ np.r_[0.1, 0, 0.3 * rng.normal(size=48)] + rng.normal(size=200)
    cov, contrast = np.linalg.inv(x.T @ x + np.eye(50)), np.r_[1, -1, np.zeros(48)]
    mean = cov @ x.T @ y
    variance = (2 + (y @ y - mean @ x.T @ y) / 2) / 103 * contrast @ cov @ contrast
    return from_laws(stats.t(206, contrast @ mean, variance**0.5), stats.t(6, 0, np.sqrt(4 / 3)))


CURVES = {
    "two_binomials": lambda: difference_of_rates([2, 2], [4, 5], 1),
    "pledgers": lambda: difference_of_rates([424, 5416], [777, 9072], 0.2),
    "normal": lambda: normal_mean(1, 0.2, 0.2),
    "vague_prior": lambda: normal_mean(1000, 0.15, 0.1),
    "sleep": sleep,
    "skewed_rate_ratio": lambda: from_laws(stats.betaprime(8, 3), stats.betaprime(1, 1)),
    "bimodal": bimodal,
    "regression_50": regression_50,
    "hazard_ratio": lambda: from_laws(
        stats.betaprime(16, 11, scale=13.5 / 12), stats.betaprime(2, 2), np.log
    ),
    "multinomial_odds": lambda: from_laws(stats.betaprime(13.5, 21.5), stats.betaprime(1.5, 1.5)),
}


def exact_curve(name):
    """Return values of the quantity, log RB at each, and their posterior masses, if known."""
    with np.errstate(divide="ignore"):
        return CURVES[name]() if name in CURVES else None
