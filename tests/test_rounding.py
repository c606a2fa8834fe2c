"""Quantities that span so many orders of magnitude that rounding could decide the answer."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.stats import norm

from tests.fitting import assess, check_log_rb, exact_fit, normal_means

COUNTS = np.array([4, 9])


def two_rates(shape):
    with pm.Model() as model:
        rate = pm.Gamma("rate", shape, shape, shape=2)
        pm.Poisson("y", 5 * rate, observed=COUNTS)
    return rate, (exact_fit(rate=stats.gamma(shape + COUNTS, scale=1 / (shape + 5))), model)


def test_the_order_of_two_rates_that_may_both_be_tiny():
    rate, fit = two_rates(0.01)
    exact = np.log(2 * stats.beta.sf(0.5, *(0.01 + COUNTS)))
    check_log_rb(assess(*fit, {"q": rate[0] > rate[1]}), exact)


def test_an_order_that_underflow_hides_is_refused():
    rate, fit = two_rates(0.001)
    with pytest.raises(ValueError, match="rounding hides"):
        assess(*fit, {"q": rate[0] > rate[1]})
    with pytest.raises(ValueError, match="rounding hides"):
        assess(*fit, {"q": rate[0] - rate[1]}, ref_vals=(0, np.inf))


def test_an_event_in_mixed_units():
    t, fit, law = normal_means([0.3, 0.9], 0.3)
    row = assess(*fit, {"q": (1e-9 * t[0] > 0.2e-9) & (1e9 * t[1] > 1e9)})
    check_log_rb(row, (law.logsf([0.2, 1]) - norm.logsf([0.2, 1])).sum())


def test_an_odds_ratio_that_overflows_under_the_prior():
    t, fit, law = normal_means([0.3, 0.9], 0.3, prior_sd=1000)
    odds = pm.math.exp(t)
    exact = law.logpdf(0)[0] - norm.logpdf(0, 0, 1000)
    check_log_rb(assess(*fit, {"q": odds[0]}, ref_vals=1), exact)
    with pytest.raises(ValueError, match="rounding hides"):
        assess(*fit, {"q": odds[0] > odds[1]})
