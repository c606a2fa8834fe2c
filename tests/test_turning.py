"""Quantities that turn, branch, jump or are flat in places, against exact answers."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats
from scipy.stats import norm

import pymc_relbelief as rb
from tests.fitting import assess, check, check_log_rb, exact_fit, normal_means


def ask(fit, quantity, function=rb.relative_belief, **options):
    return assess(*fit, {"q": quantity}, function, **options)


@pytest.mark.parametrize("width", [0.0005, 0.02, 0.2])
def test_a_window_is_the_same_however_it_is_written(width):
    t, fit, posterior = normal_means(0.1, 0.2)
    prior = 2 * norm.cdf(width) - 1
    events = {
        "abs": abs(t) < width,
        "and": (t > -width) & (t < width),
        "square": t**2 < width**2,
        "xor": (t > -width) ^ (t > width),
    }
    rows = assess(*fit, events)
    check_log_rb(rows, np.log((posterior.cdf(width) - posterior.cdf(-width)) / prior))
    check(rows, "log_prior_prob", np.log(prior))


def test_the_best_of_four_rates():
    trials, successes = np.array([40, 45, 38, 50]), np.array([12, 18, 13, 21])
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1, shape=4)
        pm.Binomial("y", trials, p, observed=successes)
    law = stats.beta(successes + 1, trials - successes + 1)
    fit = exact_fit(p=law), model
    density = law.cdf(0.5).prod() * (law.pdf(0.5) / law.cdf(0.5)).sum()
    check_log_rb(ask(fit, p.max(), ref_vals=0.5), np.log(density / 0.5))
    wins = integrate.quad(lambda x: law.pdf(x)[0] * law.cdf(x)[1:].prod(), 0, 1)[0]
    check_log_rb(ask(fit, pt.eq(p.argmax(), 0)), np.log(4 * wins))


def test_a_maximum_whose_other_branch_takes_over_in_the_tail():
    t, fit, law = normal_means([1.0, -1.0], [0.05, 0.6])
    exact = np.log(law.pdf(1.6) @ law.cdf(1.6)[::-1] / (2 * norm.pdf(1.6) * norm.cdf(1.6)))
    check_log_rb(ask(fit, t.max(), ref_vals=1.6), exact)


def test_a_switch_and_a_median():
    t, fit, law = normal_means([1.5, 0.1, 1.2], [0.2, 0.5, 0.1])
    switch = law.pdf(1)[0] * law.sf(0)[1] + law.pdf(1)[2] * law.cdf(0)[1]
    check_log_rb(
        ask(fit, pt.switch(t[1] > 0, t[0], t[2]), ref_vals=1), np.log(switch / norm.pdf(1))
    )
    orders = itertools.permutations(range(3))
    median = sum(law.pdf(0)[i] * law.cdf(0)[j] * law.sf(0)[k] for i, j, k in orders)
    for quantity in (pt.sort(t)[1], pt.median(t)):
        check_log_rb(ask(fit, quantity, ref_vals=0), np.log(median / (1.5 * norm.pdf(0))), 0.04)


def test_a_ratio_whose_denominator_crosses_zero_and_an_angle():
    t, fit, law = normal_means([1.5, 0.1], [0.2, 0.5])
    u = np.linspace(-3, 3, 60001)
    density = integrate.trapezoid(abs(u) * law.pdf(np.outer(u, [5, 1])).prod(axis=1), u)
    row = ask(fit, t[0] / t[1], ref_vals=5)
    check_log_rb(row, np.log(density * np.pi * 26))
    check(row, "plausible_prob", 0.9252)
    row = ask(fit, pt.arctan2(t[1], -t[0]), ref_vals=3.1)
    radius = np.linspace(0, 4, 40001)
    on_ray = radius * law.pdf(np.outer(radius, [-np.cos(3.1), np.sin(3.1)])).prod(axis=1)
    check_log_rb(row, np.log(2 * np.pi * integrate.trapezoid(on_ray, radius)))
    check(row, "strength", 0.939)
    check(row, "plausible_prob", 0.970)


def test_a_distance_seen_from_one_side():
    t, fit, _ = normal_means([1.0, -0.1], 0.2)
    exact = norm.logpdf(1.1, 0, 0.08**0.5) - norm.logpdf(1.1, 0, 2.08**0.5)
    check_log_rb(ask(fit, t - t.mean(), rb.concentration), exact)


@pytest.mark.parametrize("se", [[0.02, 0.5], [0.02, 0.5, 0.3]])
def test_a_distance_with_unequal_precisions(se):
    t, fit, law = normal_means([0.1, 0.3, -0.2][: len(se)], se)
    check_log_rb(ask(fit, t, rb.concentration), (law.logpdf(0) - norm.logpdf(0)).sum(), 0.04)


@pytest.mark.parametrize("shift", [0.0, 0.4])
def test_a_distance_with_two_branches(shift):
    t, fit, law = normal_means([0.36, 0.435], [0.18, 0.085], 0.5)
    exact = np.log(law.pdf(shift).mean() / norm.pdf(shift, 0, 0.5))
    check_log_rb(ask(fit, abs(t - shift).min(), ref_vals=0), exact)


@pytest.mark.parametrize("observed", [[1.0, 0.1], [0.2, 0.1]])
def test_a_null_with_a_mirror_image(observed):
    t, fit, law = normal_means(observed, 0.3)
    at_nulls = law.pdf([[1, 0], [-1, 0]]).prod(axis=1).mean()
    row = ask(fit, pt.stack([abs(t[0]) - 1, t[1]]), rb.concentration)
    check_log_rb(row, np.log(at_nulls / (norm.pdf(1) * norm.pdf(0))), 0.05)


def test_a_curved_null_is_one_branch():
    t, fit, law = normal_means([0.7, 0.6, 1.6], 0.25)
    s = np.linspace(-6, 4, 4001)
    curve = np.column_stack([s, s**2, np.exp(s)])
    exact = np.log(law.pdf(curve).prod(axis=1).sum() / norm.pdf(curve).prod(axis=1).sum())
    gaps = pt.stack([t[1] - t[0] ** 2, t[2] - pt.exp(t[0])])
    check_log_rb(ask(fit, gaps, rb.concentration), exact, 0.04)


def test_an_angle_at_its_bound():
    t, fit, law = normal_means([-1, 0.05], 0.4)
    radius = np.linspace(0, 4, 40001)
    on_ray = radius * law.pdf(np.outer(radius, [-1, 0])).prod(axis=1)
    row = ask(fit, pt.arctan2(t[1], t[0]), ref_vals=np.pi)
    check_log_rb(row, np.log(2 * np.pi * integrate.trapezoid(on_ray, radius)), 0.04)


def test_a_narrow_branch_makes_a_spike():
    t, fit, _ = normal_means([0.5, 0.3], 0.4)

    def density(first, second):
        return second.sf(1) * first.pdf(0) / 0.001 + second.cdf(1) * first.pdf(0.4)

    posteriors = (norm(y / 1.16, 0.4 / 1.16**0.5) for y in (0.5, 0.3))
    row = ask(fit, pt.where(t[1] > 1, 0.001 * t[0] + 0.4, t[0]), ref_vals=0.4)
    check_log_rb(row, np.log(density(*posteriors) / density(norm, norm)), 0.05)


def test_a_heavy_tailed_sum_is_large_by_either_term():
    with pm.Model() as model:
        t = pm.Cauchy("t", 0, 1, shape=2)
        pm.Normal("y", pm.Normal("other"), observed=0.0)
    fit = exact_fit(t=stats.cauchy([0, 0]), other=norm(0, 0.5**0.5)), model
    row = ask(fit, t.sum(), ref_vals=(30_000, 31_000))
    law = stats.cauchy(0, 2)
    check(row, "log_prior_prob", np.log(law.sf(30_000) - law.sf(31_000)))


def test_a_product_is_singular_at_zero_for_every_seed():
    t, fit, _ = normal_means([0.36, 0.435], [0.18, 0.085], 0.5)
    for seed in range(4):
        assert ask(fit, t[0] * t[1], ref_vals=0, random_seed=seed)["status"] == "singular"


def test_a_cusp_of_the_prior_is_not_singular():
    """The sum of two such products has a Laplace law."""
    t, fit, law = normal_means([1.0, 0.5, -0.8, 0.7], 0.3)
    row = ask(fit, t[0] * t[1] + t[2] * t[3], ref_vals=0)
    a, c = np.meshgrid(*2 * [np.linspace(-3.01, 3, 401)])
    mean, sd = law.mean(), law.std()[0]
    given = norm.pdf(0, a * mean[1] + c * mean[3], sd * np.hypot(a, c))
    density = np.average(given, weights=norm.pdf(a, mean[0], sd) * norm.pdf(c, mean[2], sd))
    check_log_rb(row, np.log(density / 0.5), 0.04)


def test_the_end_of_a_remainder_is_not_refused_as_impossible(monkeypatch):
    # Pulling draws to each of its many ends takes minutes, and comes after any refusal.
    monkeypatch.setattr("pymc_relbelief.core.side.pull", lambda *_: None)
    t, fit, law = normal_means([2, -1.5], 0.2)
    row = ask(fit, t.sum() % 1, ref_vals=0)
    whole, sd = np.arange(-9, 10), law.var().sum() ** 0.5
    exact = np.log(norm.pdf(whole, law.mean().sum(), sd).sum() / norm.pdf(whole, 0, 2**0.5).sum())
    assert not row["log_rb_upper"] < exact
    assert row["status"] == "bound" or abs(row["log_rb"] - exact) < 4 * row["log_rb_mcse"]
