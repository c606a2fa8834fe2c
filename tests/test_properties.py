"""Invariants on random problems, and the coverage of the stated errors."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_relbelief as rb
from tests.fitting import assess, exact_fit


def poisson_rates(counts, seed):
    """The ratio of two rates has a beta prime law before and after the data."""
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 0.5, shape=2)
        pm.Deterministic("lam", rate[0] / rate[1])
        pm.Poisson("y", rate, observed=counts)
    idata = exact_fit(seed, rate=stats.gamma(np.add(counts, 2), scale=1 / 1.5))
    return idata, model, stats.betaprime(*np.add(counts, 2)), stats.betaprime(2, 2)


@pytest.mark.parametrize("seed", range(6))
def test_the_conclusions_agree_and_survive_a_monotone_transform(seed):
    rng = np.random.default_rng(seed)
    idata, model, posterior, _ = poisson_rates(rng.integers(3, 40, 2), seed)
    ref_val = posterior.ppf(stats.norm.cdf(rng.uniform(-4, 4)))
    lam = model["lam"]
    quantities = {"ratio": lam, "log": pm.math.log(lam), "falling": 1 / (1 + lam)}
    ref_vals = {"ratio": ref_val, "log": np.log(ref_val), "falling": 1 / (1 + ref_val)}
    rows = assess(idata, model, quantities, ref_vals=ref_vals, ci_prob=[0.1, 0.5, 0.95])
    assert (rows["strength"] <= rows["rb"]).all()
    assert (rows["log_rb"] <= rows["log_rb_max"] + 1e-9).all()
    low, high = rows["region"].isel(piece=0).transpose("end", "quantity", "ci_prob").values
    assert (np.diff(low) < 0).all() and (np.diff(high) > 0).all()
    assert ((low[:, 0] < rows["lrse"]) & (rows["lrse"] < high[:, 0])).all()
    np.testing.assert_allclose(
        posterior.cdf(high[0]) - posterior.cdf(low[0]), [0.1, 0.5, 0.95], atol=0.01
    )
    # The reference value is in a region just when its strength says so.
    assert list((low[0] < ref_val) & (ref_val < high[0])) == list(
        rows["strength"].values[0] > [0.9, 0.5, 0.05]
    )
    for name in ("log_rb", "strength", "log_rb_max", "plausible_prob"):
        values, errors = rows[name].values, rows[f"{name}_mcse"].values
        assert (abs(values - values[0]) <= 4 * np.hypot(errors, errors[0])).all(), name
    ratio = rows.isel(quantity=0).dropna("point", subset=["grid"])
    assert np.interp(ref_val, ratio["grid"], ratio["curve_log_rb"]) == pytest.approx(
        ratio["log_rb"].item(), abs=1e-6
    )


def test_the_same_seed_gives_the_same_result():
    idata, model, *_ = poisson_rates([90, 12], 0)
    first, again, other = (assess(idata, model, ref_vals=1, random_seed=seed) for seed in (1, 1, 2))
    assert first.identical(again)
    assert first["log_rb"] != other["log_rb"]


def assert_calibrated(scores):
    assert np.mean(np.abs(scores) <= 2) >= 0.85
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_errors_cover_the_truth_in_the_bulk():
    scores = []
    for seed in range(40):
        idata, model, posterior, prior = poisson_rates([9, 5], seed)
        row = assess(idata, model, ref_vals=1, random_seed=seed)
        x = posterior.ppf(np.linspace(0, 1, 20001)[1:-1])
        curve, log_rb = (posterior.logpdf(at) - prior.logpdf(at) for at in (x, 1))
        exact = {
            "log_rb": log_rb,
            "strength": np.mean(curve <= log_rb),
            "plausible_prob": np.mean(curve > 0),
            "lrse": 1.8,
        }
        scores.append([(row[name] - value) / row[f"{name}_mcse"] for name, value in exact.items()])
    for column in np.transpose(scores):
        assert_calibrated(column)


def test_errors_cover_the_truth_in_a_far_tail_and_at_a_bound():
    tail, bound = [], []
    for seed in range(20):
        idata, model, posterior, prior = poisson_rates([120, 8], seed)
        row = assess(idata, model, ref_vals=1, random_seed=seed)
        tail.append((row["log_rb"] - posterior.logpdf(1) + prior.logpdf(1)) / row["log_rb_mcse"])
        idata, model, posterior, prior = poisson_rates([9, 5], seed)
        row = assess(
            idata, model, {"v": pm.math.log(model["lam"])}, rb.concentration, random_seed=seed
        )
        bound.append((row["log_rb"] - posterior.logpdf(1) + prior.logpdf(1)) / row["log_rb_mcse"])
    assert_calibrated(tail)
    assert_calibrated(bound)
