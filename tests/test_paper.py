"""The examples of Baskurt and Evans, against their exact values."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_relbelief as rb
from tests.fitting import assess, check, check_log_rb, exact_fit, sample


@pytest.fixture(scope="module")
def two_rates():
    with pm.Model() as model:
        rate = pm.Uniform("rate", 0, 1, shape=2)
        pm.Deterministic("lam", rate[0] - rate[1])
        pm.Binomial("y", [4, 5], rate, observed=[2, 2])
    return sample(model), model


def uniform_on_a_lattice(values):
    """Two rates, each uniform on `values`, with exact posterior draws and probabilities."""
    with pm.Model() as model:
        index = pm.DiscreteUniform("index", 0, len(values) - 1, shape=2)
        rate = pm.math.constant(values)[index]
        pm.Deterministic("lam", rate[0] - rate[1])
        pm.Binomial("y", [4, 5], rate, observed=[2, 2])
    pairs = np.array(list(itertools.product(range(len(values)), repeat=2)))
    mass = stats.binom.pmf(2, [4, 5], values[pairs]).prod(axis=1)
    mass /= mass.sum()
    return exact_fit(index=lambda rng, n: rng.choice(pairs, n, p=mass)), model, pairs, mass


def test_example_1_keeps_the_ratio_and_the_bayes_factor_apart():
    idata, model, *_ = uniform_on_a_lattice(np.array([0.25, 0.5]))
    row = assess(idata, model, ref_vals=0)
    assert row["kind"] == "discrete"
    found = [row[name] for name in ("prior_prob", "posterior_prob", "rb", "bf")]
    np.testing.assert_allclose(found, [0.5, 0.511864, 1.023729, 1.048611], atol=1e-6)


def test_examples_2_and_6(two_rates):
    row = assess(*two_rates, ref_vals=0, ci_prob=0.95)
    check_log_rb(row, np.log(10 / 7), 0.01)
    assert row["bf"] == row["rb"]
    check(row, "strength", 0.545354, 0.015)
    check(row, "lrse", 0.171914, 0.01)
    check(row, "log_rb_max", np.log(1.693982), 0.015)
    check(row, "plausible_prob", 0.819717, 0.01)
    np.testing.assert_allclose(row["plausible_region"], [[-0.243692, 0.464473]], atol=0.01)
    np.testing.assert_allclose(row["region"][0], [[-0.406015, 0.593898]], atol=0.01)


def test_example_4_does_not_depend_on_the_quantity_that_generates_the_hypothesis():
    idata, model, pairs, mass = uniform_on_a_lattice(np.arange(1, 10) / 10)
    exact = np.log(9 * mass[pairs[:, 0] == pairs[:, 1]].sum())
    lam = model["lam"]
    rows = assess(idata, model, {"a": lam, "b": lam**2, "c": pm.math.eq(lam, 0)}, ref_vals=0)
    check_log_rb(rows, exact, 1e-6)
    # Differences such as 0.3 - 0.2 and 0.2 - 0.1 are one value.
    assert np.isfinite(rows["grid"].sel(quantity="a")).sum() == 17


def test_example_5_and_proposition_1(two_rates):
    idata, model = two_rates
    rate, lam = model["rate"], model["lam"]
    distances = {"squared": lam**2 / 2, "absolute": abs(lam)}
    check_log_rb(assess(idata, model, distances, ref_vals=0), np.log(10 / 7))
    vectors = {"centred": rate - rate.mean(), "scaled": 7 * lam}
    check_log_rb(assess(idata, model, vectors, rb.concentration), np.log(10 / 7))
