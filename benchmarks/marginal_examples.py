"""The form of Kass and Raftery's two examples, on simulated data with exact answers.

Run ``python -m benchmarks.marginal_examples``.
"""

import numpy as np
import pymc as pm
from scipy import special, stats

from benchmarks.cases import log_integral
from benchmarks.marginal_cases import log_gamma_poisson
from pymc_relbelief.api.compare import compare
from pymc_relbelief.api.marginal_likelihood import marginal_likelihood


def poisson_process() -> dict[str, tuple[pm.Model, float]]:
    """Monthly counts of a process whose rate falls from 3 to 1.5 after 30 of 48 months."""
    month = np.arange(48)
    y = np.random.default_rng(4).poisson(np.where(month < 30, 3.0, 1.5))
    time = month / 48
    with pm.Model() as constant:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=y)
    with pm.Model() as gradual:
        decay = pm.Exponential("decay", 1)
        pm.Poisson("y", pm.Gamma("rate", 2, 1) * pm.math.exp(-decay * time), observed=y)
    with pm.Model() as abrupt:
        change = pm.DiscreteUniform("change", 1, 47)
        rates = pm.Gamma("rates", 2, 1, shape=2)
        pm.Poisson("y", pm.math.switch(month < change, rates[0], rates[1]), observed=y)

    def log_gradual(decay):
        exposure = np.exp(-np.outer(decay, time)).sum(axis=1)
        ratio = -(2 + y.sum()) * np.log((1 + exposure) / (1 + len(y))) - decay * (y @ time)
        return log_gamma_poisson(y, 2, 1) + ratio - decay

    splits = [log_gamma_poisson(y[:k], 2, 1) + log_gamma_poisson(y[k:], 2, 1) for k in month[1:]]
    return {
        "no change": (constant, log_gamma_poisson(y, 2, 1)),
        "gradual": (gradual, log_integral(log_gradual, np.linspace(0, 8, 4001))),
        "abrupt": (abrupt, special.logsumexp(splits) - np.log(47)),
    }


def proportions() -> dict[str, tuple[pm.Model, float]]:
    """Two cell lines with one true rate. Other lines suggest that selection raises it."""
    trials = np.array([300, 200])
    y = np.random.default_rng(4).binomial(trials, 0.1)
    alpha, beta = np.array([2.0, 5.0]), np.array([18.0, 10.0])
    with pm.Model() as equal:
        pm.Binomial("y", trials, pm.Beta("p", alpha[0], beta[0]), observed=y)
    with pm.Model() as informed:
        pm.Binomial("y", trials, pm.Beta("p", alpha, beta), observed=y)
    split = stats.hypergeom.logpmf(y[0], trials.sum(), trials[0], y.sum())
    pooled = stats.betabinom.logpmf(y.sum(), trials.sum(), alpha[0], beta[0])
    return {
        "equal": (equal, pooled + split),
        "informed": (informed, stats.betabinom.logpmf(y, trials, alpha, beta).sum()),
    }


if __name__ == "__main__":
    for example in (poisson_process(), proportions()):
        fits = {}
        for name, (model, _) in example.items():
            with model:
                idata = pm.sample(chains=4, random_seed=1, progressbar=False)
                fits[name] = marginal_likelihood(idata, random_seed=1)
        print(compare(fits, reference=next(iter(fits))))
        print("exact log_ml:", {name: round(float(log), 4) for name, (_, log) in example.items()})
