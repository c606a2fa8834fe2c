"""Merging repeated rows of data keeps the density, and leaves alone rows that interact."""

import numpy as np
import pymc as pm
import pytest

from pymc_relbelief.adapter.space import Space
from pymc_relbelief.adapter.view import view_model

ROWS = 400
RNG = np.random.default_rng(0)
GROUP, COUNTS = RNG.integers(4, size=ROWS), RNG.poisson(2, ROWS)
DUMMIES = RNG.integers(2, size=(ROWS, 2)).astype(float)


def effects(*shape):
    return pm.Normal("effects", shape=shape)


def centred():
    by_row = effects(4)[GROUP]
    return by_row - by_row.mean()


SEPARATE = {
    "groups": lambda: pm.Poisson.dist(pm.math.exp(effects(4)[pm.Data("group", GROUP)])),
    "predictors": lambda: pm.Poisson.dist(pm.math.exp(pm.math.dot(DUMMIES, effects(2)))),
    "two factors": lambda: pm.Normal.dist(effects(4, 2)[GROUP, GROUP % 2]),
    "categories": lambda: pm.Categorical.dist(pm.Dirichlet("p", np.ones(12))),
    "zero inflation": lambda: pm.ZeroInflatedPoisson.dist(pm.Beta("p", 1, 1), pm.LogNormal("mu")),
}
INTERACTING = {
    "own parameter": lambda: pm.Normal.dist(effects(ROWS)),
    "running sum": lambda: pm.Normal.dist((effects() * DUMMIES[:, 0]).cumsum()),
    "centred": lambda: pm.Normal.dist(centred()),
    "reversed": lambda: pm.Normal.dist(effects(4)[GROUP] + (pm.Normal("b") * DUMMIES[:, 0])[::-1]),
    "quadratic form": lambda: pm.Normal.dist(pm.math.dot(DUMMIES[:, 0], effects(4)[GROUP]) / ROWS),
}


@pytest.mark.parametrize("name", [*SEPARATE, *INTERACTING])
def test_density_is_that_of_pymc(name):
    with pm.Model() as model:
        law = (SEPARATE | INTERACTING)[name]()
        law = pm.distributions.shape_utils.change_dist_size(law, ROWS)
        model.register_rv(law, "y", observed=COUNTS)
    view, rng = view_model(model), np.random.default_rng(1)
    start = model.initial_point()
    pair = [{key: np.asarray(rng.normal(x, 0.3)) for key, x in start.items()} for _ in range(2)]
    arrays = {
        key: np.stack([p[value.name] for p in pair]) for key, value in view.value_vars.items()
    }
    space = Space.of(arrays)
    density, points = view.density(space), space.pack(arrays)

    # PyMC rounds some constants to single precision, so only a difference agrees to double.
    expected = np.array([*map(model.compile_logp(mode="FAST_COMPILE"), pair)])
    assert density.log(points) == pytest.approx(expected, rel=1e-6)
    assert np.diff(density.log(points)) == pytest.approx(np.diff(expected), rel=1e-9)
    slope = model.compile_dlogp(mode="FAST_COMPILE")(pair[0])
    assert density.log_and_gradient(points)[1][0] == pytest.approx(slope, rel=1e-7)
    if name in SEPARATE:
        assert density.factors(points).shape[1] < ROWS / 4
