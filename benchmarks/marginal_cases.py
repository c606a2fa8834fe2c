"""PyMC models whose log marginal likelihood is known, by closed form or quadrature."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy import special, stats

from benchmarks import cases
from benchmarks.cases import log_integral


class Case(NamedTuple):
    model: pm.Model
    log_ml: float
    family: str  # the name of the same model in marginal.R
    data: np.ndarray  # its data there: the response, then any other columns


CASES: dict[str, Callable[[], Case]] = {}


def case(build: Callable[[], Case]) -> Callable[[], Case]:
    CASES[build.__name__] = build
    return build


def log_gamma_poisson(counts, shape: float, rate: float):
    """Integrate out a Gamma-distributed rate that the counts on the last axis share."""
    total, size = np.sum(counts, axis=-1), np.shape(counts)[-1]
    log = special.gammaln(shape + total) - special.gammaln(shape) + shape * np.log(rate)
    factorials = special.gammaln(np.add(counts, 1)).sum(axis=-1)
    return log - (shape + total) * np.log(rate + size) - factorials


def regression(n: int, p: int) -> Case:
    rng = np.random.default_rng(1)
    x = 0.6 * rng.normal(size=(n, 1)) + 0.8 * rng.normal(size=(n, p))
    model = cases.regression(n, p, 0.1, seed=1, kind="bulk").model
    y = model.rvs_to_values[model["y"]].data
    exact = stats.multivariate_t.logpdf(y, shape=2 / 3 * (np.eye(n) + x @ x.T), df=6)
    return Case(model, exact, "regression", np.c_[y, x])


def log_random_effects(y, se, mean_sd: float, scale_prior) -> float:
    """Integrate the group means and their mean exactly, and their scale numerically."""

    def log_joint(log_tau):
        tau = np.exp(log_tau)
        variance = se**2 + tau[:, None] ** 2
        precision = mean_sd**-2 + (1 / variance).sum(axis=1)
        shrunk = (y / variance).sum(axis=1) ** 2 / precision - np.log(precision * mean_sd**2)
        apart = stats.norm.logpdf(y, 0, np.sqrt(variance)).sum(axis=1)
        return apart + shrunk / 2 + scale_prior.logpdf(tau) + log_tau

    return log_integral(log_joint, np.linspace(-20, 8, 8001))


def schools(centred: bool) -> Case:
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    se = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    return random_effects(y, se, centred)


def random_effects(y, se, centred: bool) -> Case:
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=len(y))
        else:
            theta = mu + tau * pm.Normal("z", shape=len(y))
        pm.Normal("y", theta, se, observed=y)
    exact = log_random_effects(y, se, 5, stats.halfcauchy(scale=5))
    return Case(model, exact, "centred" if centred else "noncentred", np.c_[y, se])


def groups(count: int, centred: bool) -> Case:
    rng = np.random.default_rng(count)
    se = rng.uniform(0.5, 1.5, count)
    return random_effects(rng.normal(1, np.hypot(1, se)), se, centred)


def sparse_counts(count: int) -> Case:
    y = np.random.default_rng(count).poisson(0.8, count)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 1, 1, shape=count), observed=y)
    return Case(model, log_gamma_poisson(y[:, None], 1, 1).sum(), "counts", y)


@case
def binomial_1() -> Case:
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 1, 1), observed=2)
    return Case(model, -np.log(11), "binomial", np.array([2]))


@case
def bimodal_1() -> Case:
    built = cases.bimodal()
    exact = stats.norm.logpdf(1.3, 0, 0.6) - built.log_rb
    return Case(built.model, exact, "bimodal", np.array([1.3]))


@case
def sleep_2() -> Case:
    built = cases.sleep()
    y = built.model.rvs_to_values[built.model["y"]].data

    def log_null(s):
        return stats.norm.logpdf(y, 0, np.exp(s)[:, None]).sum(axis=1) + stats.norm.logpdf(s, 0, 3)

    exact = log_integral(log_null, np.linspace(-3, 5, 2001)) - built.log_rb
    return Case(built.model, exact, "t_test", y)


@case
def eight_schools() -> Case:
    return schools(centred=False)


@case
def skewed_20() -> Case:
    return sparse_counts(20)


@case
def regression_50() -> Case:
    return regression(200, 50)


@case
def hierarchical_100() -> Case:
    return groups(98, centred=False)


@case
def skewed_200() -> Case:
    return sparse_counts(200)


@case
def hierarchical_500() -> Case:
    return groups(498, centred=True)
