"""Densities and curves with spikes, gaps, jumps and many modes, against exact answers."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats
from scipy.stats import norm

from tests.fitting import assess, check, check_log_rb, exact_fit, normal_means, on_grid


def check_curve(row, exact):
    """Every stored point holds within five of its errors, and nearly all points have a value."""
    errors = abs(row["curve_log_rb"] - exact)
    assert not np.any(errors > 5 * row["curve_log_rb_mcse"] + 0.003)
    assert np.isfinite(errors).mean() > 0.8


@pytest.mark.parametrize("weight", [0.5, 0.9])
def test_a_spike_in_the_prior(weight):
    sd, weights = np.array([0.01, 1]), np.array([weight, 1 - weight])
    with pm.Model() as model:
        pm.Normal("y", pm.NormalMixture("lam", w=weights, mu=[0, 0], sigma=sd), 0.25, observed=0.5)
    mass, variance = weights * norm.pdf(0.5, 0, np.hypot(sd, 0.25)), 1 / (sd**-2 + 16)

    def draw(rng, count):
        part = rng.choice(2, count, p=mass / mass.sum())
        return rng.normal(8 * variance[part], variance[part] ** 0.5)

    row = assess(exact_fit(lam=draw), model, ref_vals=0.3)
    check_log_rb(row, np.log(norm.pdf(0.5, 0.3, 0.25) / mass.sum()))
    check(row, "lrse", 0.5)
    check_curve(row, np.log(norm.pdf(0.5, row["grid"], 0.25) / mass.sum()))


def test_the_curve_holds_between_the_nodes_of_many_modes():
    rng = np.random.default_rng(1)
    x = np.sort(rng.uniform(0, 10, 8))
    y, grid = np.sin(3 * x) + rng.normal(size=8), np.linspace(0, 10, 200001)[1:-1]
    with pm.Model() as model:
        pm.Normal("y", pt.sin(pm.Uniform("lam", 0, 10) * x), 1, observed=y)
    likelihood = np.exp(norm.logpdf(y[:, None], np.sin(grid * x[:, None])).sum(axis=0))
    row = assess(exact_fit(lam=on_grid(grid, likelihood)), model, ref_vals=3)
    check_curve(row, np.interp(row["grid"], grid, np.log(likelihood / likelihood.mean())))
    check(row, "lrse", grid[likelihood.argmax()])


def test_a_threshold_makes_an_atom_and_two_gaps():
    t, fit, posterior = normal_means(0.3, 0.4)
    row = assess(*fit, {"q": pt.switch(abs(t) > 0.3, t, 0)}, ref_vals=0.5)
    assert row["note"] == ""
    check_log_rb(row, posterior.logpdf(0.5) - norm.logpdf(0.5))
    assert row["strength"] == pytest.approx(1 - posterior.cdf(0.5) + posterior.cdf(0.3), abs=0.003)
    in_gaps = (abs(row["grid"]) < 0.299) & ~row["curve_discrete"]
    assert np.isnan(row["curve_log_rb"][in_gaps]).all()


def test_a_threshold_that_is_narrow_beside_the_prior():
    t, fit, _ = normal_means(0.1, 0.2, prior_sd=10)
    row = assess(*fit, {"q": pt.switch(abs(t) > 0.13, t, 0)}, ref_vals=0, delta=0.1)
    check(row, "log_prior_prob", np.log(2 * norm.cdf(0.013) - 1))


def test_the_estimate_and_the_regions_keep_out_of_a_gap():
    t, fit, _ = normal_means(0.3, 0.4)
    row = assess(*fit, {"q": t + (t > 0.2)}, ref_vals=0)
    check(row, "lrse", 1.3)
    half_width = 0.4 * np.sqrt(2 * (norm.logpdf(0, 0, 0.4) - norm.logpdf(0.3, 0, 1.16**0.5)))
    pieces = [[0.3 - half_width, 0.2], [1.2, 1.3 + half_width]]
    np.testing.assert_allclose(row["plausible_region"][:2], pieces, atol=0.005)


def test_a_region_leaves_out_an_atom_that_the_data_speak_against():
    t, fit, _ = normal_means([0.1, 1.5], 0.3)
    row = assess(*fit, {"q": t[0] * (t[1] > 0)})
    (low, below), (above, high) = row["plausible_region"].values[: int(row["plausible_pieces"])]
    assert low < below < 0 < above < high and above - below < 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_a_cell_at_a_bound(seed):
    with pm.Model() as model:
        pm.Normal("y", pt.log(pm.LogNormal("lam", 0, 2)), 1, observed=0.5)
    prior, posterior = stats.lognorm(2), stats.lognorm(0.8**0.5, scale=np.exp(0.4))
    before, after = (-np.diff(law.sf(np.arange(-0.5, 5000))) for law in (prior, posterior))
    row = assess(exact_fit(seed, lam=posterior), model, ref_vals=1, delta=0.5)
    assert row["strength"] == pytest.approx(
        after[after / before <= after[1] / before[1]].sum(), abs=1e-3
    )
    assert row["plausible_prob"] == pytest.approx(after[after > before].sum(), abs=1e-3)
    check_curve(row, np.log(after / before)[row["grid"].values.astype(int)])


@pytest.mark.parametrize("delta", [None, 0.002])
def test_the_estimate_beside_a_remote_null(delta):
    _, fit, posterior = normal_means(3.0, 0.01)
    row = assess(*fit, "t", ref_vals=0, delta=delta)
    assert row["status"] == "ok" and row["log_rb"] < -40_000
    assert row["lrse"] == pytest.approx(3.0, abs=0.001)
    half_width = 0.01 * np.sqrt(2 * (posterior.logpdf(posterior.mean()) - norm.logpdf(3)))
    np.testing.assert_allclose(
        row["plausible_region"][0], [3 - half_width, 3 + half_width], atol=0.003
    )


@pytest.mark.parametrize("ref_val", [35, 40])
def test_a_large_logit(ref_val):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("lam", 0, 20), observed=[0, 1])
    grid = np.linspace(-40, 40, 80001)
    weights = special.expit(grid) * special.expit(-grid) * norm.pdf(grid, 0, 20)
    row = assess(exact_fit(lam=on_grid(grid, weights)), model, ref_vals=ref_val)
    check_log_rb(row, -ref_val - np.log(integrate.trapezoid(weights, grid)))


def test_a_tail_that_falls_by_nats_within_a_millionth_of_a_deviation():
    trials = 10**7
    with pm.Model() as model:
        pm.Binomial("y", trials, pm.Beta("lam", 1, 1), observed=3)
    posterior = stats.beta(4, trials - 2)
    check_log_rb(assess(exact_fit(lam=posterior), model, ref_vals=0.5), posterior.logpdf(0.5))


@pytest.mark.parametrize(("offset", "unit"), [(1e6, 1.0), (0.0, 1e-9), (-1e12, 1e9)])
def test_offsets_and_units_change_nothing(offset, unit):
    t, fit, law = normal_means([0.5, 0.2], 0.3)
    row = assess(*fit, {"q": offset + unit * t.max()}, ref_vals=offset + unit * 0.3)
    exact = np.log(law.pdf(0.3) @ law.cdf(0.3)[::-1] / (2 * norm.pdf(0.3) * norm.cdf(0.3)))
    check_log_rb(row, exact)


@pytest.mark.parametrize("corner", [-0.8, -0.5, 0.073])
def test_a_corner_is_found_wherever_it_lies_in_a_panel(corner):
    t, fit, law = normal_means(0.3, 0.2)
    row = assess(*fit, {"q": pt.where(t > corner, 3, 1) * (t - corner)}, ref_vals=0.2)
    at = corner + row["grid"].values / np.where(row["grid"] > 0, 3, 1)
    check_curve(row, law.logpdf(at) - norm.logpdf(at))


def test_a_corner_in_the_far_tail_of_an_element():
    t, fit, law = normal_means(np.linspace(1.5, 2.5, 12), 0.4)
    row = assess(*fit, {"q": pt.where(t > 0, t, t / 20)}, ref_vals=0.3).isel(quantity=11)
    at = row["grid"].values * np.where(row["grid"] > 0, 1, 20)
    check_curve(row, law.logpdf(at[:, None])[:, 11] - norm.logpdf(at))


def test_a_region_that_ends_within_a_spike_at_the_hypothesis():
    with pm.Model() as model:
        pm.Normal("y", pm.NormalMixture("lam", [0.5, 0.5], 0, [0.003, 1]), 0.4, observed=0.8)
    grid = np.linspace(-3, 4, 700_001)
    mass = (norm.pdf(grid, 0, 0.003) + norm.pdf(grid)) * norm.pdf(0.8, grid, 0.4)
    row = assess(exact_fit(lam=on_grid(grid, mass)), model, ref_vals=0, ci_prob=0.89)
    ((low, high),) = row["region"].values[0]
    assert mass[(grid > low) & (grid < high)].sum() / mass.sum() == pytest.approx(0.89, abs=0.003)
