"""Hypotheses far from the draws, and vectors of many quantities, against exact answers."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_relbelief as rb
from tests.fitting import assess, check_log_rb, container, exact_fit


def conjugate_regression(rows, effects, seed=0):
    """Return a model, its exact draws, and log RB of every coefficient as a function."""
    rng, size = np.random.default_rng(1), len(effects)
    x = 0.5 * rng.normal(size=(rows, 1)) + rng.normal(size=(rows, size))
    y = x @ effects + rng.normal(size=rows)
    with pm.Model() as model:
        sd = pm.InverseGamma("variance", 3, 2) ** 0.5
        pm.Normal("y", pm.math.dot(x, pm.Normal("lam", 0, sd, shape=size)), sd, observed=y)
    cov = np.linalg.inv(x.T @ x + np.eye(size))
    mean = cov @ x.T @ y
    shape, rate = 3 + rows / 2, 2 + (y @ y - mean @ x.T @ y) / 2
    rng = np.random.default_rng(seed)
    variance = rate / rng.gamma(shape, size=(4, 1000))
    noise = rng.multivariate_normal(np.zeros(size), cov, (4, 1000))
    fit = container(
        posterior={"variance": variance, "lam": mean + variance[..., None] ** 0.5 * noise}
    )
    posterior = stats.t(2 * shape, mean, np.sqrt(rate / shape * np.diag(cov)))
    return model, fit, lambda at: posterior.logpdf(at) - stats.t.logpdf(at, 6, 0, (2 / 3) ** 0.5)


def test_aimed_paths_cover_their_error_in_a_far_tail():
    scores = []
    for seed in range(12):
        model, fit, exact = conjugate_regression(100, [1.5, 0.3, -0.2], seed)
        row = assess(fit, model, coords={"lam_dim_0": 0}, ref_vals=0, random_seed=seed)
        assert row["method"] == "lines+aimed" and row["log_rb_mcse"] < 0.02
        scores.append((row["log_rb"] - exact(0)[0]) / row["log_rb_mcse"])
    assert exact(0)[0] < -50
    assert np.mean(np.square(scores)) < stats.chi2.isf(0.001, 12) / 12


def test_every_coefficient_of_a_regression():
    model, fit, exact = conjugate_regression(300, np.linspace(-0.8, 0.8, 30))
    rows = assess(fit, model, ref_vals=0)
    check_log_rb(rows, exact(0), 0.08)
    assert np.mean(abs(rows["log_rb"] - exact(0)) < 2 * rows["log_rb_mcse"]) > 0.8


def test_centred_group_effects_with_a_common_noise_scale():
    groups, each = 100, 10
    rng = np.random.default_rng(2)
    y = rng.normal(0, 1.2, groups) + rng.normal(size=(each, groups))
    with pm.Model() as model:
        sd = pm.InverseGamma("variance", 3, 2) ** 0.5
        pm.Normal("y", pm.Normal("lam", 0, sd, shape=groups), sd, observed=y)
    mean = y.sum(axis=0) / (each + 1)
    shape, rate = 3 + y.size / 2, 2 + (np.sum(y**2) - (each + 1) * mean @ mean) / 2
    variance = rate / rng.gamma(shape, size=(4, 1000))
    effects = rng.normal(mean, np.sqrt(variance[..., None] / (each + 1)))
    rows = assess(container(posterior={"variance": variance, "lam": effects}), model, ref_vals=0)
    posterior = stats.t.logpdf(0, 2 * shape, mean, np.sqrt(rate / shape / (each + 1)))
    check_log_rb(rows, posterior - stats.t.logpdf(0, 6, 0, (2 / 3) ** 0.5), 0.05)


def grid_fit(log_density, **axes):
    """Draw from a density on a fine grid; also return its log mass."""
    points = np.meshgrid(*axes.values(), indexing="ij", sparse=True)
    logs, steps = log_density(*points), [axis[1] - axis[0] for axis in axes.values()]
    rng = np.random.default_rng(0)
    cells = rng.choice(logs.size, (4, 1000), p=special.softmax(logs).ravel())
    draws = {
        name: axis[index] + step * rng.uniform(-0.5, 0.5, index.shape)
        for (name, axis), index, step in zip(
            axes.items(), np.unravel_index(cells, logs.shape), steps, strict=True
        )
    }
    return container(posterior=draws), special.logsumexp(logs) + np.log(steps).sum()


def test_a_second_mode_under_the_hypothesis():
    """An amplitude of the wrong sign is best explained by a frequency on either side."""
    t = np.linspace(0, 6, 30)
    y = 1.5 * np.sin(2.1 * t)
    with pm.Model() as model:
        wave = pm.Normal("lam", 0, 2) * pm.math.sin(pm.Normal("frequency", 2.1, 0.2) * t)
        pm.Normal("y", wave, 1, observed=y)

    def log_density(lam, frequency):
        shape = np.sin(frequency[..., None] * t)
        squares = y @ y - 2 * lam * (shape @ y) + lam**2 * np.sum(shape**2, axis=-1)
        return stats.norm.logpdf(frequency, 2.1, 0.2) + stats.norm.logpdf(lam, 0, 2) - squares / 2

    frequencies = np.linspace(0.5, 3.7, 1601)
    fit, total = grid_fit(log_density, lam=np.linspace(-0.5, 3.5, 401), frequency=frequencies)
    at_null = special.logsumexp(log_density(-1.0, frequencies)) + np.log(0.002)
    check_log_rb(assess(fit, model, ref_vals=-1), at_null - total - stats.norm.logpdf(-1, 0, 2))


@pytest.mark.parametrize("distance", [3, 10, 30])
def test_a_bound_far_from_the_draws(distance):
    se = 1.5 / distance
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("lam"), se, observed=1.5)
    mean, sd = 1.5 / (1 + se**2), se / np.hypot(1, se)
    posterior = stats.truncnorm(-mean / sd, np.inf, mean, sd)
    row = assess(exact_fit(lam=posterior), model, ref_vals=0)
    check_log_rb(row, posterior.logpdf(0) - stats.halfnorm.logpdf(0))


def test_the_curve_holds_all_the_way_to_a_bound():
    y, se = np.array([0, 0, 0.88]), 0.068
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=3)
        pm.Normal("y", mu, se, observed=y)
    variance, mean = se**2 / (1 + se**2), y / (1 + se**2)
    fit = exact_fit(mu=stats.norm(mean, variance**0.5))
    row = assess(fit, model, {"equal": mu - mu.mean()}, rb.concentration)
    distance, centre = row["grid"].values, np.linalg.norm(mean - mean.mean())
    exact = distance**2 / 2 - (distance - centre) ** 2 / 2 / variance - np.log(variance)
    exact += np.log(special.i0e(distance * centre / variance))
    errors = abs(row["curve_log_rb"] - exact)
    assert np.all(errors < 4 * row["curve_log_rb_mcse"]) and errors.max() < 0.3
