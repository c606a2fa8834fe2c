"""Priors and likelihoods of one quantity, with exact answers and autocorrelated exact draws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from arviz_base import from_dict
from scipy import signal, special, stats

from pymc_relbelief.core.support import Support


@dataclass(frozen=True)
class Drawn:
    prior: object  # a frozen SciPy law
    log_likelihood: object
    ref_val: float
    support: Support = Support()  # noqa: RUF009

    @cached_property
    def _table(self):
        """Values at prior probabilities, the posterior CDF there, and the log evidence."""
        ends = special.expit(np.linspace(-25, 25, 400_001))
        values = self.prior.ppf(ends)
        logs = self.log_likelihood((values[1:] + values[:-1]) / 2) + np.log(np.diff(ends))
        log_evidence = special.logsumexp(logs)
        return values, np.r_[0, np.exp(logs - log_evidence).cumsum()], log_evidence

    def log_rb(self, value=None):
        return self.log_likelihood(self.ref_val if value is None else value) - self._table[2]

    def posterior_cdf(self, value):
        return np.interp(value, *self._table[:2])

    def draw(self, rng, runs, prior_draws=40_000, draws=1000, correlation=0.35):
        """Return posterior draws (runs, 4, draws) and prior draws (runs, prior_draws)."""
        steps = rng.normal(size=(runs, 4, draws))
        steps[..., 1:] *= np.sqrt(1 - correlation**2)
        probs = special.ndtr(signal.lfilter([1], [1, -correlation], steps))
        posterior = np.interp(probs, self._table[1], self._table[0])
        return posterior, self.prior.rvs((runs, prior_draws), random_state=rng)


def as_fit(posterior, prior):
    """Store the runs as the elements of one vector, `x`."""
    groups = {"posterior": np.moveaxis(posterior, 0, -1), "prior": prior.T[None]}
    return from_dict({group: {"x": draws} for group, draws in groups.items()})


def gaussian(mean, se):
    return lambda x: -0.5 * ((x - mean) / se) ** 2


def scale_of(groups, mean_square, noise=1.0):
    """Return the log likelihood of a between-group SD."""
    return lambda x: -groups / 2 * (np.log(noise + x**2) + mean_square / (noise + x**2))


def two_modes(x):
    return np.logaddexp(gaussian(-1, 0.15)(x), gaussian(0.6, 0.4)(x))


POSITIVE, UNIT = Support(0.0), Support(0.0, 1.0)
BULK = {
    "laplace_prior": Drawn(stats.laplace(), gaussian(0.3, 0.25), 0.0),
    "cauchy_prior": Drawn(stats.cauchy(), gaussian(0.5, 0.4), 0.0),
    "student_likelihood": Drawn(stats.norm(0, 10), stats.t(3, 1.5).logpdf, 0.0),
    "poisson_rate": Drawn(stats.gamma(1, scale=5), lambda x: 4 * np.log(x) - 2 * x, 1.0),
    "binomial_rate": Drawn(stats.uniform(), lambda x: 9 * np.log(x) + 2 * np.log1p(-x), 0.5),
    "weak_data": Drawn(stats.norm(), gaussian(1, 3), 0.0),
    "prior_tail": Drawn(stats.norm(), gaussian(2.4, 0.3), 2.0),
    "lognormal_scale": Drawn(stats.lognorm(2), scale_of(6, 2.0, 0), 1.0),
    "two_modes": Drawn(stats.norm(0, 2), two_modes, 0.0),
    "half_normal": Drawn(stats.halfnorm(), gaussian(0.1, 0.3), 0.2),
    "prior_pole": Drawn(stats.dgamma(0.6), gaussian(0.3, 0.3), 0.05),
    "laplace_likelihood": Drawn(stats.norm(0, 3), lambda x: -np.abs(x - 0.3) / 0.4, 0.0),
}
BOUNDARY = {
    "one_sided_mean": Drawn(stats.halfnorm(), gaussian(0.3, 0.25), 0.0, POSITIVE),
    "group_sd": Drawn(stats.expon(), scale_of(12, 1.5), 0.0, POSITIVE),
    "variance_pole": Drawn(stats.gamma(0.5), lambda x: scale_of(10, 1.3)(x**0.5), 0.0, POSITIVE),
    "prior_zero": Drawn(stats.gamma(2, scale=0.5), scale_of(20, 1.1), 0.0, POSITIVE),
    "all_successes": Drawn(stats.beta(1, 1), lambda x: 12 * np.log(x), 1.0, UNIT),
    "no_events": Drawn(stats.beta(0.5, 0.5), lambda x: special.xlog1py(30, -x), 0.0, UNIT),
}
