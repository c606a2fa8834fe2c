"""Batched densities and gradients are those of PyMC, whatever shortcuts they take."""

import numpy as np
import pymc as pm
import pytest
from pymc.distributions.shape_utils import change_dist_size

from pymc_relbelief.adapter import safety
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


def batched(model):
    """Return the density, two points, and the same points as PyMC takes them."""
    view, rng = view_model(model), np.random.default_rng(1)
    start = model.initial_point()
    pair = [{key: np.asarray(rng.normal(x, 0.3)) for key, x in start.items()} for _ in range(2)]
    arrays = {key: np.stack([p[var.name] for p in pair]) for key, var in view.value_vars.items()}
    space = Space.of(arrays)
    return view.density(space), space.pack(arrays), pair


def check_against_pymc(model):
    density, points, pair = batched(model)
    # PyMC rounds some constants to single precision, so only a difference agrees to double.
    expected = np.array([*map(model.compile_logp(mode="FAST_COMPILE"), pair)])
    assert density.log(points) == pytest.approx(expected, rel=1e-6)
    assert np.diff(density.log(points)) == pytest.approx(np.diff(expected), rel=1e-9)
    nudges = 1e-5 * np.eye(points.shape[1])
    slopes = (density.log(points[0] + nudges) - density.log(points[0] - nudges)) / 2e-5
    assert density.log_and_gradient(points)[1][0] == pytest.approx(slopes, rel=1e-5, abs=1e-5)
    return density.factors(points).shape[1]


@pytest.mark.parametrize("name", [*SEPARATE, *INTERACTING])
def test_repeated_rows_are_merged_unless_they_interact(name):
    with pm.Model() as model:
        law = change_dist_size((SEPARATE | INTERACTING)[name](), ROWS)
        model.register_rv(law, "y", observed=COUNTS)
    factors = check_against_pymc(model)
    assert name in INTERACTING or factors < ROWS / 4


VALUES = RNG.uniform(0.1, 3, 30)


def correlated(mean):
    chol, *_ = pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.HalfNormal.dist(shape=3))
    pm.MvNormal("y", mean[:10, None] * np.ones(3), chol=chol, observed=VALUES.reshape(10, 3))


def censored(law):
    pm.Censored("y", law, upper=2, observed=VALUES.clip(0, 2))


AWKWARD = {
    "LKJ": correlated,
    "columns": lambda mean: pm.Normal(
        "y", mean + effects(2, 4)[:, GROUP[:30]].sum(0), observed=VALUES
    ),
    "gamma": lambda mean: censored(pm.Gamma.dist(pm.LogNormal("shape"), pm.math.exp(mean))),
    "student": lambda mean: censored(pm.StudentT.dist(1 + pm.LogNormal("nu"), mean)),
    "skew": lambda mean: pm.SkewNormal("y", mu=mean, alpha=effects(), observed=VALUES),
    "powers": lambda mean: pm.Normal("y", mean**3 + mean**6 + (mean - 9) ** -3, observed=VALUES),
    "mixture": lambda mean: pm.NormalMixture(
        "y", pm.Dirichlet("w", np.ones(3)), mean[:, None] + np.arange(3), observed=VALUES
    ),
    "joined": lambda mean: pm.Normal(
        "y", pm.math.concatenate([effects(4), mean[4:]]), observed=VALUES
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_graphs_run_on_batches(name, monkeypatch):
    with pm.Model() as model:
        AWKWARD[name](pm.Normal("slope") * np.linspace(-1, 1, 30))
    monkeypatch.delattr(safety, "LoopedProgram")
    check_against_pymc(model)
