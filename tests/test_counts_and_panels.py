"""Counts of draws and panels along lines, in NumPy alone against closed forms."""

import numpy as np
import pytest
from scipy import stats

from pymc_relbelief.core.audit import hold_their_content
from pymc_relbelief.core.belief import Region
from pymc_relbelief.core.counting import window_densities
from pymc_relbelief.core.crossings import level_points
from pymc_relbelief.core.estimates import REPLICATES, Estimate, Terms, average
from pymc_relbelief.core.laws import Density, Draws, Samples
from pymc_relbelief.core.layout import _spike
from pymc_relbelief.core.levels import resolve_levels
from pymc_relbelief.core.merging import beside, merged, with_counts
from pymc_relbelief.core.panels import Reach, fit_panels
from pymc_relbelief.core.sampler import multiply
from pymc_relbelief.core.support import Support

LINES = 400


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def crossings(level, at, **options):
    """Return where lines with a standard normal density meet one level."""
    edges = np.array([at])
    reach = Reach(at, at, edges[:, None], edges=edges, **options)
    panels = fit_panels(lambda path, t: (-(t**2) / 2, level(path, t)), LINES, reach)
    return level_points(resolve_levels(panels, level, reach), LINES, edges)


@pytest.mark.parametrize(
    ("shape", "at", "expected"),
    [(lambda gap: 0.1 / gap, 3000.0, 1), (lambda gap: 2 * np.log(abs(gap)), -16.0, 2)],
)
def test_a_pole_is_followed_to_a_level_that_no_node_is_near(shape, at, expected):
    poles, slopes = np.random.default_rng(0).normal(size=(2, LINES))
    found = crossings(lambda path, t: shape(t - poles[path]) + slopes[path] * t / 2, at)
    near = abs(found.position - poles[found.path]) < 0.01
    assert np.mean(np.bincount(found.path[near], minlength=LINES) == expected) > 0.98


def test_no_place_of_a_corner_hides_it():
    corners = np.linspace(-4, 4, LINES)

    def level(path, t):
        return np.where(t > corners[path], 3, 1) * (t - corners[path])

    found = crossings(level, -0.1, turns=False, corners=True)
    exact = stats.norm.logpdf(corners[found.path] - 0.1)
    assert len(found.path) == LINES and abs(found.log_density - exact).max() < 0.01


@pytest.mark.parametrize("width", [0.3, 0.15, 0.08])
@pytest.mark.parametrize("share", [0.05, 0.2, 0.5])
def test_a_spike_amid_a_slab_is_found_without_landmarks(width, share):
    rng = np.random.default_rng(0)
    starts = rng.normal(size=LINES) * np.where(rng.random(LINES) < share, width, 1)
    step = stats.iqr(starts, rng=(16, 84)) / 2

    def evaluate(path, t):
        x = starts[path] + step * t
        return np.log(share * stats.norm.pdf(x, 0, width) + (1 - share) * stats.norm.pdf(x)), x

    panels = fit_panels(evaluate, LINES, Reach(-2.0, 3.0, np.array([[2.5]]), turns=False))
    assert abs(step * np.exp(panels.log_mass).sum() / LINES - 1) < 0.005


@pytest.mark.parametrize("law", [stats.norm(), stats.laplace(), stats.t(2), stats.uniform(-2, 4)])
def test_the_errors_of_counted_densities_cover_the_truth(law):
    rng, at = np.random.default_rng(0), law.ppf(np.linspace(0.01, 0.99, 15))
    found = [window_densities(law.rvs(30_000, random_state=rng), at) for _ in range(20)]
    scores = np.concatenate([((e.log - law.logpdf(at)) / e.mcse)[e.trusted] for e in found])
    assert len(scores) > 280 and np.mean(abs(scores) < 2) > 0.92 and abs(scores).max() < 5
    assert np.median([each.mcse for each in found]) < 0.04


def test_counts_do_not_fill_a_dip():
    """The nearest draws lie on its two rims, where twice as many take hardly more room."""
    rng, law = np.random.default_rng(0), stats.cauchy(-100)
    for _ in range(10):
        found = window_densities(np.arcsinh(law.rvs(40_000, random_state=rng)), np.zeros(1))
        assert not found.trusted[0] or abs(found.log[0] - law.logpdf(0)) < 4 * found.mcse[0]


def test_more_draws_keep_the_shares_of_modes_and_mix_them():
    shares, rng = np.array([0.8, 0.2]), np.random.default_rng(0)

    def log_and_gradient(points):
        gaps = points[..., None] - [-8, 8]
        parts = shares * np.exp(-(gaps**2) / 2)
        return np.log(parts.sum(-1)).sum(-1), -(parts * gaps).sum(-1) / parts.sum(-1)

    marks = np.repeat([0, 1], 2), np.tile([-8.0, 8.0], 2)
    density = Density(
        lambda at: log_and_gradient(at)[0], log_and_gradient, np.ones(2, bool), 1, landmarks=marks
    )
    starts = rng.choice([-8, 8], (4000, 2), p=shares) + rng.normal(size=(4000, 2))
    upper = multiply(density, Draws(starts, 4), 16, rng).points.reshape(4000, 16, 2) > 0
    assert abs(upper.all(axis=2).mean() - 0.04) < 4 * np.sqrt(0.04 / 4000)
    assert np.mean(upper[:, 0] != upper[:, -1]) > 0.25  # independent draws would give 0.32


def estimate(log, mcse, trusted=True):
    log, mcse, trusted = np.broadcast_arrays(np.array(log, float), mcse, trusted)
    return Estimate(log, mcse, np.zeros((REPLICATES, len(log))), trusted)


def test_at_the_hypothesis_the_route_that_finds_more_mass_wins():
    own = estimate([0, 0, 0], [0.05, 0.05, 0.2])
    found = merged(own, estimate([0.05, 1, 1], 0.01), 0)
    assert list(found.log) == [0.05, 1, 1] and list(found.mcse > 0.2) == [False, True, False]
    assert list(merged(own, estimate([2, 2, 2], 0.1), 0).log) == [2, 2, 2]
    assert list(merged(own, estimate([-2, -2, -2], 0.01), 0).log) == [0, 0, 0]


def test_counts_overrule_precise_paths_only_where_they_deny_them():
    found = with_counts(
        estimate([0, 0, 0], 0.001), estimate([0.1, 0.5, 0.5], 0.05, [True, True, False])
    )
    assert list(found.log) == [0, 0.5, 0]


def test_a_second_mode_is_trusted_only_where_it_dwarfs_the_first():
    found = beside(estimate([-5, -5, -5], 0.01), estimate([-30, -20, -1], 0.01, False), [0])
    assert list(found.trusted) == [True, True, False]


def test_an_error_of_quadrature_is_not_passed_on_to_other_entries():
    noise = np.resize([1.0, -1.0], REPLICATES)[:, None] * [1e-5, 0.1]
    own = Estimate(np.zeros(2), np.array([0.01, 0.1]), noise, np.ones(2, bool))
    assert abs(own.corrected_by(0, estimate([0.001], 0.001)).log[1]) < 0.001


def test_nor_is_the_noise_of_a_poorer_estimate():
    noise = np.resize([1.0, -1.0], REPLICATES)[:, None] * [0.02, 0.02]
    own = Estimate(np.zeros(2), np.full(2, 0.02), noise, np.ones(2, bool))
    found = own.corrected_by(0, estimate([1.0], 0.9, False))
    assert found.log[1] == 0 and found.mcse[1] == pytest.approx(0.02)


def errors_of_means(values, chains):
    """Return each column's error of its log mean, whose truth is 0, in units of the MCSE."""
    rows, zeros = np.arange(len(values)), np.zeros(values.shape[1])
    found = average(Terms(values, zeros, zeros), rows, chains, range(values.shape[1]))
    return found.log / found.mcse


def test_a_faint_correlation_that_lasts_is_in_the_error():
    rng = np.random.default_rng(0)
    lasting = np.repeat(rng.normal(size=(REPLICATES, 200)), 2000, axis=0)
    scores = errors_of_means(1 + 0.2 * rng.normal(size=lasting.shape) + 0.01 * lasting, 1)
    assert 0.8 < scores.std() < 1.2  # four errors of the spread of 200 scores


def test_rare_empty_terms_widen_the_error():
    values = (np.random.default_rng(0).random((256, 4000)) > 0.05) / 0.95
    assert np.mean(abs(errors_of_means(values, 0)) > 3) < 0.004


@pytest.mark.parametrize("pole", [True, False])
def test_nodes_are_put_at_a_logarithmic_pole_only(pole):
    rng, found = np.random.default_rng(0), []
    for _ in range(100):
        values = rng.normal(size=32_000) * (rng.normal(size=32_000) if pole else 1)
        values.sort()
        found.append(len(_spike(values, values, Support())) > 0)
    assert np.mean(found) == pytest.approx(float(pole), abs=0.02)


def test_regions_are_audited_by_the_draws():
    draws = Samples(np.random.default_rng(0).normal(size=4000), 4)
    tails = np.array([[np.nan, -1.0], [-2.0, -1.5], [1.0, np.nan]])  # an open end overlaps a piece
    content = 2 * stats.norm.cdf(-1)
    assert hold_their_content([Region(), Region(tails, content)], draws)
    assert not hold_their_content([Region(tails, content + 0.06)], draws)
