"""A row is what it would be alone, whatever else is in the call."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats
from scipy.stats import norm

import pymc_relbelief as rb
from benchmarks import generated
from tests.fitting import assess, check_log_rb, container, exact_fit, normal_means


def shaped(**draws):
    return container(posterior={k: v.reshape(4, 1000, *v.shape[1:]) for k, v in draws.items()})


def test_group_effects_with_a_small_sd():
    rng, groups = np.random.default_rng(3), 100
    se = rng.uniform(0.3, 1.5, groups)
    y = rng.normal(0.3 + 0.25 * rng.normal(size=groups), se)
    with pm.Model() as model:
        effects = pm.Normal("mu") + pm.HalfCauchy("tau", 1) * pm.Normal("z", shape=groups)
        pm.Normal("y", pm.Deterministic("lam", effects), se, observed=y)
    tau = np.linspace(1e-3, 1.5, 1500)[:, None]
    total = tau**2 + se**2
    precision = 1 + (1 / total).sum(axis=1, keepdims=True)
    mu, shrink = (y / total).sum(axis=1, keepdims=True) / precision, se**2 / total
    logs = stats.halfcauchy.logpdf(tau) - (np.log(total) + y**2 / total).sum(1, keepdims=True) / 2
    weights = special.softmax(logs + (mu**2 * precision - np.log(precision)) / 2)
    sd = np.sqrt(shrink * tau**2 + shrink**2 / precision)
    after = np.sum(weights * norm.pdf(0, shrink * mu + (1 - shrink) * y, sd), axis=0)
    before = norm.pdf(
        0, 0, np.hypot(1, stats.halfcauchy.ppf((np.arange(4000) + 0.5) / 4000))
    ).mean()

    k = rng.choice(len(tau), 4000, p=weights[:, 0])
    means = rng.normal(mu[k], precision[k] ** -0.5)
    z = rng.normal((1 - shrink[k]) * (y - means) / tau[k], shrink[k] ** 0.5)
    rows = assess(shaped(mu=means[:, 0], tau=tau[k, 0], z=z), model, ref_vals=0)
    check_log_rb(rows, np.log(after / before), 0.1)


def test_a_second_mode_in_each_group():
    """Only the first row's hypothesis is far, so that the test is quick."""
    variance = 1 / (1 / 4 + 1 / 0.09)
    y = np.r_[3.0, np.zeros(11)]
    with pm.Model() as model:
        t = pm.Normal("lam", 0, 2, shape=12)
        w = pm.NormalMixture("w", [1 - 1e-6, 1e-6], [0, 15], 1, shape=12)
        pm.Normal("y", t + 3 * pm.math.sigmoid(5 * (w - 8)), 0.3, observed=y)
    fit = exact_fit(lam=norm(variance * y / 0.09, variance**0.5), w=norm(np.zeros(12)))
    rows = assess(fit, model, ref_vals=0)
    check_log_rb(rows.isel(quantity=0), -10.807)
    check_log_rb(rows.isel(quantity=slice(1, None)), np.log(4.09 / 0.09) / 2)


def test_a_finite_prior_is_not_called_singular():
    rng, offset = np.random.default_rng(0), np.linspace(-0.1, 0.1, 12)
    y = rng.normal(offset, 0.3)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("lam", pm.Normal("mu", 0, 100) + offset, 0.1), 0.3, observed=y)
    prior, precision = 1e4 + np.diag(np.r_[0, np.full(12, 0.01)]), np.r_[0, np.full(12, 1 / 0.09)]
    cov = np.linalg.inv(np.linalg.inv(prior) + np.diag(precision))
    mean = cov @ (np.linalg.solve(prior, np.r_[0, offset]) + precision * np.r_[0, y])
    draws = rng.multivariate_normal(mean, cov, 4000)
    exact = norm.logpdf(0, mean[1:], np.diag(cov)[1:] ** 0.5) - norm.logpdf(0, offset, 100)
    check_log_rb(assess(shaped(mu=draws[:, 0], lam=draws[:, 1:]), model, ref_vals=0), exact, 0.1)


def test_noisy_rows_are_not_called_uninformed():
    rng, grid = np.random.default_rng(0), np.geomspace(1e-7, 1e5, 40000)
    y = np.r_[rng.normal(size=14), 4.0, 5.5]
    with pm.Model() as model:
        effects = pm.HalfCauchy("scale", 0.3, shape=16) * pm.Normal("z", shape=16)
        pm.Normal("y", pm.Deterministic("lam", effects), 1, observed=y)
    weights = stats.halfcauchy.pdf(grid, scale=0.3) * np.gradient(grid)
    weights = weights * norm.pdf(y[:, None], 0, np.hypot(1, grid))
    scale = np.stack([rng.choice(grid, 4000, p=each / each.sum()) for each in weights], axis=1)
    shrink = scale**2 / (1 + scale**2)
    fit = shaped(scale=scale, z=rng.normal(shrink * y, shrink**0.5) / scale)
    exact = np.log(norm.pdf(y - 0.5) / weights.sum(axis=1))
    check_log_rb(assess(fit, model, ref_vals=0.5), exact, 0.1)


def test_turning_elements_in_a_vector():
    t, fit, law = normal_means(np.linspace(-1, 1, 12), 0.3)
    exact = np.log((law.pdf(0.4) + law.pdf(-0.4)) / (2 * norm.pdf(0.4)))
    check_log_rb(assess(*fit, {"size": abs(t)}, ref_vals=0.4), exact)


def test_a_constant_element_does_not_stop_the_call():
    t, fit, law = normal_means(0.5, 0.3)
    correlation = pt.tanh(t)
    one = pt.sin(t) ** 2 + pt.cos(t) ** 2
    rows = assess(*fit, {"corr": pt.stack([one, correlation, one])}, ref_vals=0)
    assert list(rows["status"].values) == ["constant", "ok", "constant"]
    check_log_rb(rows.isel(quantity=1), law.logpdf(0) - norm.logpdf(0))
    assert np.isnan(rows["log_rb"][0]) and "constant" in repr(rb.summary(rows))
    rb.plot_rb(rows)
    rb.plot_rb_forest(rows)
    with pytest.raises(ValueError, match="constant"):
        assess(*fit, {"ones": pt.stack([one, one])})


HARD_CURVES = {
    "waves that noise hid": (2044, 246),
    "a corner in a tail": (2044, 401),
    "a wave in a tail": (2045, 395),
    "a branch that no draw in a tail is on": (2046, 17),
}


@pytest.mark.parametrize("name", HARD_CURVES)
def test_generated_curves_hold_between_their_nodes(name):
    verdicts, _ = generated.assess(generated.problem(*HARD_CURVES[name]))
    assert not [each for each in verdicts if each.faults or each.withheld]
