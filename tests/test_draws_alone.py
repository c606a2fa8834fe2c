"""The draws-alone estimator against exact answers. Each row of a fit is an independent run."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from benchmarks import generated
from benchmarks.drawn_cases import BOUNDARY, BULK, POSITIVE, UNIT, Drawn, gaussian
from pymc_relbelief.core.ratio_fit import fit_ratios
from pymc_relbelief.core.support import Support
from tests.fitting import assess, check, container

CASES = BULK | BOUNDARY
NORMAL = Drawn(stats.norm(), gaussian(0.3, 0.25), 0.0)


def fit(posterior, prior, ref_val, support=Support()):  # noqa: B008
    """Return the fits, their edges, and the place of the reference value among those."""
    values = posterior.reshape(len(posterior), -1)
    levels = support.level(values)
    grids = np.quantile(levels, special.ndtr(np.linspace(-3, 3, 35)), axis=1).T
    depth = {support.low: -14, support.high: 14}.get(ref_val)
    refs = grids[:, 17] + depth if depth else np.full(len(grids), support.level(ref_val))
    # Rows of unequal length share a batch.
    edges = [np.union1d(grid[i % 3 :], [refs[i]]) for i, grid in enumerate(grids)]
    supports, rng = [support] * len(edges), np.random.default_rng(0)
    limits = [np.sign(depth or 0)] * len(edges)
    with np.errstate(all="ignore"):
        fits = fit_ratios(values, 4, prior, edges, supports, limits, rng)
    return fits, edges, list(map(np.searchsorted, edges, refs, strict=True))


def at_reference(posterior, prior, ref_val, support=Support()):  # noqa: B008
    fits, _, places = fit(posterior, prior, ref_val, support)
    found = [one.log_rb[[place]] for one, place in zip(fits, places, strict=True)]
    return tuple(np.concatenate([getattr(e, n) for e in found]) for n in ("log", "mcse", "trusted"))


def run(case, runs=40, seed=1, **options):
    draws = case.draw(np.random.default_rng(seed), runs, **{"prior_draws": 4000} | options)
    log, mcse, trusted = at_reference(*draws, case.ref_val, case.support)
    return log - case.log_rb(), mcse, trusted


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("cases", [BULK, BOUNDARY], ids=["bulk", "boundary"])
def test_errors_cover_the_truth_without_being_inflated(cases):
    results = {name: run(case) for name, case in cases.items()}
    for name, (error, mcse, trusted) in results.items():
        assert trusted.mean() >= 0.85, name
        assert rms(mcse[trusted]) < 0.25, name
        assert 0.5 < rms(error[trusted]) / rms(mcse[trusted]) < 1.5, name
    error, mcse, _ = np.concatenate(list(results.values()), axis=1)
    assert np.mean(np.abs(error) <= 2 * mcse) >= 0.9


@pytest.mark.parametrize("name", ["poisson_rate", "two_modes", "laplace_prior", "group_sd"])
def test_the_curve_the_density_and_the_cells_are_within_their_errors(name):
    case = CASES[name]
    draws = case.draw(np.random.default_rng(2), 30, 4000)
    fits, edges, _ = fit(*draws, case.ref_val, case.support)
    scores = {}
    for one, levels in zip(fits, edges, strict=True):
        x = case.support.value(levels)
        exact = {
            "log_rb": case.log_rb(x),
            "posterior_density": case.log_rb(x) + np.log(case.prior.pdf(x) / case.support.slope(x)),
            "posterior_cells": np.log(np.diff(np.r_[0, case.posterior_cdf(x), 1])),
            "prior_cells": np.log(np.diff(np.r_[0, case.prior.cdf(x), 1])),
        }
        for field, truth in exact.items():
            found = getattr(one, field)
            kept = found.trusted
            assert kept.mean() > 0.8
            scores.setdefault(field, []).extend((found.log[kept] - truth[kept]) / found.mcse[kept])
        assert np.exp(one.posterior_cells.log).sum() == pytest.approx(1)
        assert np.exp(one.prior_cells.log).sum() == pytest.approx(1)
    for field, score in scores.items():
        assert np.mean(np.abs(score) <= 2) >= 0.9, field


def test_a_kink_of_the_prior_alone_stays_out_of_the_posterior():
    # Baskurt and Evans, Example 2: the difference of two rates with uniform priors.
    rng, shape = np.random.default_rng(7), (60, 4, 1000)
    posterior = rng.beta(3, 3, shape) - rng.beta(3, 4, shape)
    prior = rng.random((60, 40_000)) - rng.random((60, 40_000))
    log, mcse, _ = at_reference(posterior, prior, 0.0, Support(-1.0, 1.0))
    assert rms(log - np.log(10 / 7)) < 0.04
    assert np.mean(np.abs(log - np.log(10 / 7)) <= 2 * mcse) >= 0.9


@pytest.mark.parametrize("ref_val", [0.0, 0.55, 1.0])
def test_limits_at_both_bounds_leave_the_bulk_alone(ref_val):
    def two_ends(x):
        return np.logaddexp(gaussian(0, 0.2)(x), gaussian(1, 0.2)(x))

    case, rng = Drawn(stats.uniform(), two_ends, ref_val, UNIT), np.random.default_rng(8)
    posterior, prior = (each.reshape(40, -1) for each in case.draw(rng, 40, 4000))
    edges = np.array([-14, *UNIT.level(np.array([0.1, 0.55, 0.9])), 14])
    limits = [{0.0: -1, 0.55: 1, 1.0: 1}[ref_val]] * 40
    with np.errstate(all="ignore"):
        fits = fit_ratios(posterior, 4, prior, [edges] * 40, [UNIT] * 40, limits, rng)
    found = [one.log_rb[[{0.0: 0, 0.55: 2, 1.0: 4}[ref_val]]] for one in fits]
    covered = [one.trusted & (abs(one.log - case.log_rb()) <= 2 * one.mcse) for one in found]
    assert np.mean(covered) >= 0.85
    assert rms([one.mcse for one in found]) < 0.25


def test_errors_grow_with_autocorrelation_and_with_fewer_prior_draws():
    usual = rms(run(NORMAL)[1])
    for options in ({"correlation": 0.95}, {"prior_draws": 400}):
        error, mcse, _ = run(NORMAL, 100, **options)
        assert rms(mcse) > 1.7 * usual
        assert np.mean(np.abs(error) <= 2 * mcse) >= 0.87


def test_a_vague_prior_is_smoothed_on_its_own_scale():
    # About one prior draw falls under the posterior.
    error, mcse, trusted = run(Drawn(stats.norm(0, 1000), gaussian(0.15, 0.1), 0.0))
    assert trusted.all()
    assert rms(error) < min(rms(mcse), 0.08)


@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0), (1e30, 0), (-1, 0), (1, 1e7)])
def test_units_do_not_matter(scale, shift):
    draws = NORMAL.draw(np.random.default_rng(3), 5, 4000)
    log, mcse, _ = at_reference(*draws, 0.0)
    moved, _, trusted = at_reference(*(shift + scale * each for each in draws), float(shift))
    assert trusted.all()
    assert np.all(np.abs(moved - log) < mcse)


def test_rounded_draws_are_fitted():
    draws = NORMAL.draw(np.random.default_rng(4), 20, 4000)
    log, mcse, _ = at_reference(*(each.round(2) for each in draws), 0.0)
    assert np.all(np.abs(log - NORMAL.log_rb()) < 4 * mcse)


@pytest.mark.parametrize(
    "case",
    [
        Drawn(stats.norm(), gaussian(0.6, 0.1), 0.0),
        Drawn(stats.norm(0, 3), lambda x: gaussian(3, 0.1)(np.abs(x)), 0.0),
        Drawn(stats.halfnorm(), gaussian(1, 0.2), 0.0, POSITIVE),
        Drawn(stats.expon(), lambda x: 2 * np.log(x + 1e-300) - 3 * x, 0.0, POSITIVE),
        Drawn(stats.expon(), lambda x: -0.5 * np.log(x + 1e-300) - 3 * x, 0.0, POSITIVE),
    ],
    ids=["far tail", "between modes", "far bound", "limit of zero", "infinite limit"],
)
def test_what_the_draws_cannot_show_is_not_trusted(case):
    assert not run(case, 20)[2].any()


def test_the_prior_draws_asked_for_are_enough():
    case, rng = Drawn(stats.norm(), gaussian(3.3, 0.3), 3.0), np.random.default_rng(5)
    fits, _, _ = fit(*case.draw(rng, 9, 1000), case.ref_val)
    assert not any(one.log_rb.trusted.any() for one in fits)
    needed = int(np.median([one.prior_draws_needed for one in fits]))
    error, mcse, trusted = run(case, 9, prior_draws=needed)
    assert trusted.all()
    assert np.all(np.abs(error) < 4 * mcse)


def test_a_fit_does_not_depend_on_its_neighbours():
    posterior, prior = NORMAL.draw(np.random.default_rng(6), 4, 4000)
    untouched = posterior.copy()
    together, alone = (
        at_reference(posterior, prior, 0.0),
        at_reference(posterior[:1], prior[:1], 0.0),
    )
    assert together[0][0] == pytest.approx(alone[0][0], abs=1e-4)
    np.testing.assert_array_equal(posterior, untouched)


def stored(quantity, posterior, seed=0):
    """Store a quantity's draws, where its two arguments have standard normal priors."""
    rng = np.random.default_rng(seed)
    after = quantity(*posterior.rvs((4, 1000, 2), random_state=rng).transpose(2, 0, 1))
    return container(
        posterior={"lam": after}, prior={"lam": quantity(*rng.normal(size=(2, 1, 40_000)))}
    )


def test_draws_that_round_onto_a_bound_are_counted():
    law = stats.norm(0.55, 0.29)
    row = assess(stored(lambda a, _: special.expit(50 * a), law), None, ref_vals=(0, 0.5))
    check(row, "log_rb", np.log(2 * law.cdf(0)), 0.15)


@pytest.mark.parametrize("seed", range(3))
def test_a_pole_of_the_prior_is_told_from_a_cusp(seed):
    law = stats.norm(0.3, 0.5)
    product = stored(np.multiply, law, seed)
    assert assess(product, None, ref_vals=0)["status"] == "singular"
    assert assess(product, None, ref_vals=0.05)["status"] == "ok"
    laplace = stored(lambda a, b: np.sign(a) * (a**2 + b**2), law, seed)
    assert assess(laplace, None, ref_vals=0)["status"] == "ok"


@pytest.mark.parametrize("seed", range(3))
def test_the_curve_has_no_values_in_a_gap_of_the_prior(seed):
    row = assess(stored(lambda a, _: a + (a > 0), stats.norm(0, 0.4), seed), None)
    within = (row["grid"] > 0.05) & (row["grid"] < 0.95)
    assert within.any() and row["curve_log_rb"][within].isnull().all()
    assert not 0.01 < row["lrse"] < 0.99


@pytest.mark.parametrize(
    ("seed", "index"),
    [(2040, 577), (2041, 226), (2041, 373), (2041, 979), (2042, 100), (2042, 299), (2044, 801)],
)
def test_generated_problems_with_a_feature_that_the_series_smooths(seed, index):
    (verdict,), _ = generated.assess(replace(generated.problem(seed, index), alone=True))
    assert not verdict.faults and not verdict.withheld
