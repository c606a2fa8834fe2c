"""Moves along a funnel, in NumPy alone against Neal's funnel."""

import numpy as np
import pytest
from scipy import stats

from pymc_relbelief.core.funnels import traverse
from pymc_relbelief.core.laws import Density, Draws

SIZE, GROUPS = 2048, 4


def log_and_gradient(points):
    """A standard normal log scale, and centred effects."""
    scale, effects = points[:, 0], points[:, 1:] * np.exp(-points[:, :1])
    squares = np.sum(effects**2, axis=1)
    gradient = np.column_stack([squares - GROUPS - scale, -effects * np.exp(-points[:, :1])])
    return -(scale**2 + squares) / 2 - GROUPS * scale, gradient


FUNNEL = Density(lambda at: log_and_gradient(at)[0], log_and_gradient, np.ones(1 + GROUPS, bool), 1)


@pytest.mark.parametrize("lowest", [-np.inf, -0.5])
def test_draws_fill_the_neck_and_then_stay_as_they_should_be(lowest):
    rng = np.random.default_rng(0)
    scale = stats.truncnorm(lowest, np.inf).rvs(SIZE, random_state=rng)
    points = np.column_stack([scale, np.exp(scale)[:, None] * rng.normal(size=(SIZE, GROUPS))])
    with np.errstate(all="ignore"):
        draws, steady = traverse(FUNNEL, Draws(points), rng)
    assert steady and np.mean(draws.points[:, 0] != scale) > 0.9
    effects = draws.points[:, 1:] * np.exp(-draws.points[:, :1])
    for values in (draws.points[:, 0], effects.ravel()):
        assert stats.kstest(values, "norm").pvalue > 0.001


def test_draws_without_a_hub_are_left_alone():
    rng = np.random.default_rng(0)
    normal = Density(None, lambda at: (-np.sum(at**2, axis=1) / 2, -at), np.ones(3, bool), 1)
    draws = Draws(rng.normal(size=(SIZE, 3)))
    found, steady = traverse(normal, draws, rng)
    assert found is draws and steady
