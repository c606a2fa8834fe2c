import numpy as np
import pytest
from scipy import stats

from pymc_relbelief.core.bridge import log_normalizer
from pymc_relbelief.core.gaussian import fit_gaussian
from pymc_relbelief.core.laws import Density, Draws
from pymc_relbelief.core.marginal import log_mass
from pymc_relbelief.core.model_odds import Models
from pymc_relbelief.core.proposal import fit_transport
from pymc_relbelief.core.sampler import ImproperDensity, advance, sample


@pytest.fixture(autouse=True)
def quiet_floats():
    with np.errstate(all="ignore"):
        yield


def density_of(function, dimension, integers=0):
    return Density(lambda x: function(x)[0], function, np.arange(dimension) >= integers, dimension)


def cauchy(x):
    return stats.cauchy.logpdf(x).sum(axis=1), -2 * x / (1 + x**2)


def log_gamma(x):
    return (x - np.exp(x)).sum(axis=1), 1 - np.exp(x)


def walled(x):
    return np.where((x > 0).all(axis=1), -x.sum(axis=1), -np.inf), -np.ones_like(x)


def funnel(x):
    v, z = x[:, :1], x[:, 1:] * np.exp(-x[:, :1])
    log = stats.norm.logpdf(v[:, 0]) + (stats.norm.logpdf(z) - v).sum(axis=1)
    return log, np.hstack([(z**2 - 1).sum(axis=1, keepdims=True) - v, -z * np.exp(-v)])


def counted(x):
    gap = x[:, 1] - 0.3 * x[:, 0]
    return stats.poisson.logpmf(x[:, 0], 20) + stats.norm.logpdf(gap), np.c_[0 * gap, -gap]


def draw_funnel(rng, count):
    v = rng.normal(size=(count, 1))
    return np.hstack([v, np.exp(v) * rng.normal(size=(count, 5))])


def draw_counted(rng, count):
    k = rng.poisson(20, count)
    return np.c_[k, rng.normal(0.3 * k)]


NORMALISED = {
    "cauchy": (density_of(cauchy, 3), lambda rng, n: rng.standard_cauchy((n, 3))),
    "skewed": (density_of(log_gamma, 8), lambda rng, n: np.log(rng.exponential(size=(n, 8)))),
    "walled": (density_of(walled, 2), lambda rng, n: rng.exponential(size=(n, 2))),
    "funnel": (density_of(funnel, 6), draw_funnel),
    "counted": (density_of(counted, 2, integers=1), draw_counted),
}


@pytest.mark.parametrize("dimension", [1, 3, 30])
def test_gaussian_fit_is_exact_from_displaced_points(dimension):
    rng = np.random.default_rng(dimension)
    scale = np.logspace(-6, 6, dimension)
    root = np.eye(dimension) + 0.1 * rng.normal(size=(dimension, dimension))
    points = (1.5 * rng.normal(size=(100, dimension)) + 1) @ root
    fit = fit_gaussian(points * scale, -points @ np.linalg.inv(root.T @ root) / scale)
    np.testing.assert_allclose(fit.mean / scale, 0, atol=1e-4)
    factor = fit.spread(np.eye(dimension)) / scale
    np.testing.assert_allclose(factor.T @ factor, root.T @ root, atol=1e-4)


@pytest.mark.parametrize("name", NORMALISED)
def test_sampler_finds_the_quantiles_from_one_poor_start(name):
    density, draw = NORMALISED[name]
    rng = np.random.default_rng(1)
    draws, converged = sample(density, np.full((1, len(density.continuous)), 3.0), 8000, rng)
    assert converged
    for level in np.quantile(draw(rng, 400_000)[:, -1], [0.05, 0.5, 0.95]):
        reference = np.mean(draw(rng, 400_000)[:, -1] < level)
        by_chain = (draws.points[:, -1] < level).reshape(draws.chains, -1).mean(axis=1)
        assert abs(by_chain.mean() - reference) < 4 * stats.sem(by_chain)


def test_sampler_spans_twelve_orders_of_scale():
    scale = np.logspace(-6, 6, 40)
    density = density_of(lambda x: (-0.5 * ((x / scale) ** 2).sum(axis=1), -x / scale**2), 40)
    draws, converged = sample(density, np.ones((1, 40)), 4000, np.random.default_rng(0))
    assert converged
    np.testing.assert_allclose(draws.points.std(axis=0) / scale, 1, atol=0.1)


def test_advance_keeps_exact_draws_exact():
    density, draw = NORMALISED["skewed"]
    rng = np.random.default_rng(0)
    starts = draw(rng, 1024)
    state = advance(density, starts, rng, 5)
    assert np.mean(state.points != starts) > 0.9
    assert stats.kstest(np.exp(state.points.ravel()), "expon").pvalue > 0.001


def test_sampler_refuses_a_flat_direction():
    density = density_of(lambda x: (-(x[:, 0] ** 2), x * [-2, 0]), 2)
    with pytest.raises(ImproperDensity):
        sample(density, np.zeros((1, 2)), 100, np.random.default_rng(0))


@pytest.mark.parametrize("name", ["cauchy", "skewed", "funnel"])
def test_transport_inverts_itself(name):
    density, draw = NORMALISED[name]
    points = draw(np.random.default_rng(0), 2000)
    log, scores = density.log_and_gradient(points)
    transport = fit_transport(points, scores, log, points[:, :0])
    normals, volume = transport.to_normals(points, points[:, :0])
    back, same_volume = transport.to_points(normals, points[:, :0])
    np.testing.assert_allclose(back, points, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(same_volume, volume, atol=1e-6)


@pytest.mark.parametrize("name", NORMALISED)
def test_bridge_error_covers_the_truth(name):
    density, draw = NORMALISED[name]
    rng = np.random.default_rng(0)
    runs = [log_normalizer(density, Draws(draw(rng, 2000), 4), rng, 0.1) for _ in range(30)]
    assert all(run.trusted and run.mcse < 0.03 for run in runs)
    assert np.mean([abs(run.log) < 2 * run.mcse for run in runs]) >= 0.85


def test_modes_get_their_mass_whatever_time_the_chains_spent_in_them():
    centres, weights = np.array([[-9.0, 0], [9, 4], [0, 30]]), np.array([0.05, 0.15, 0.8])

    def mixture(x):
        gaps = x[:, None] - centres
        terms = weights * np.exp(-0.5 * (gaps**2).sum(axis=2)) / (2 * np.pi)
        total = terms.sum(axis=1)
        return np.log(total), -(terms[..., None] * gaps).sum(axis=1) / total[:, None]

    rng = np.random.default_rng(0)
    points = np.repeat(centres[[0, 0, 1, 2]], 1000, axis=0) + rng.normal(size=(4000, 2))
    mass = log_mass(density_of(mixture, 2), Draws(points, 4), rng)
    assert (mass.status, mass.modes) == ("ok", 3)
    assert abs(mass.log) < 3 * mass.mcse < 0.01


@pytest.mark.parametrize("cut", [-1.5, -2.0, -2.5])
def test_a_neck_that_the_draws_lack_is_in_the_error_or_withholds(cut):
    rng = np.random.default_rng(0)
    points = draw_funnel(rng, 6000)
    mass = log_mass(NORMALISED["funnel"][0], Draws(points[points[:, 0] > cut][:4000], 4), rng)
    assert mass.status == "overlap" or abs(mass.log) < 2 * mass.mcse


def test_drifting_chains_are_reported():
    density, draw = NORMALISED["skewed"]
    rng = np.random.default_rng(0)
    points = draw(rng, 4000)
    points[:1000, 0] -= 2.5
    assert log_mass(density, Draws(points, 4), rng).status == "r_hat"


def test_errors_of_model_probabilities_match_simulation():
    rng = np.random.default_rng(0)
    models = Models(
        np.array([-900, -901, -902.5]), np.array([0.01, 0.03, 0.02]), np.r_[0.2, 0.3, 0.5]
    )
    odds = models.prior * np.exp(900 + rng.normal(models.log_ml, models.mcse, (100_000, 3)))
    simulated = odds / odds.sum(axis=1, keepdims=True)
    expected = simulated.mean(axis=0), simulated.std(axis=0)
    np.testing.assert_allclose(models.probabilities(), expected, rtol=0.02)


def test_a_small_integer_mode_that_no_draw_visits_is_counted():
    mass = np.zeros(70)
    mass[:11], mass[60] = 1, 0.2

    def log(points):
        index = points[:, 0].astype(int)
        with np.errstate(divide="ignore"):
            return np.log(np.where((index >= 0) & (index < 70), mass[index % 70], 0))

    rng = np.random.default_rng(0)
    density = Density(log, None, np.array([False]), 10.0)
    with np.errstate(all="ignore"):
        found = log_normalizer(density, Draws(rng.integers(11, size=(4000, 1)) * 1.0), rng)
    assert found.mcse < 0.004
    assert abs(found.log - np.log(11.2)) < 4 * found.mcse
