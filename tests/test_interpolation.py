"""Curves between their nodes, and terms for several grids at once, in NumPy alone."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy import stats

from pymc_relbelief.core.belief import Hypothesis, Question
from pymc_relbelief.core.comparison import Comparison
from pymc_relbelief.core.crossings import conditional_terms
from pymc_relbelief.core.estimates import REPLICATES, Estimate
from pymc_relbelief.core.grid import make_grid
from pymc_relbelief.core.interpolation import interpolate
from pymc_relbelief.core.panels import Reach, fit_panels
from pymc_relbelief.core.support import Support

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
PRIOR = stats.norm(0, 3)


def columns(law, edges):
    return np.r_[np.diff(law.cdf(np.r_[-np.inf, edges, np.inf])), law.pdf(edges)]


def comparison(posterior, rng, untrusted=0.0):
    """Exact columns with a little noise, of which a share is not trusted."""
    question = Question(Hypothesis(0.1, 0.1), None, (0.9,), 0.01)
    grid = make_grid(np.sort(posterior.rvs(4000, random_state=rng)), Support(), question)
    laws = []
    for law in (posterior, PRIOR):
        log = np.log(columns(law, grid.edges))
        noise = 1e-3 * rng.normal(size=(REPLICATES, len(log)))
        trusted = np.isfinite(log) & (rng.random(len(log)) >= untrusted)
        laws.append(Estimate(log + noise[0], np.full(len(log), 1e-3), noise, trusted))
    return Comparison(grid, *laws, laws[0].over(laws[1]), (4000, 4000), "lines", covered=True)


@pytest.mark.parametrize("posterior", [stats.norm(1, 0.5), stats.t(4), stats.laplace(0.7)])
def test_the_band_holds_between_the_nodes(posterior):
    (fine,) = interpolate([comparison(posterior, np.random.default_rng(0))])
    misses = fine.log_rb[0] - posterior.logpdf(fine.levels) + PRIOR.logpdf(fine.levels)
    assert fine.known.mean() > 0.8 and np.all((abs(misses) < 5 * fine.mcse)[fine.known])
    assert abs(np.cumsum(fine.mass[0])[:-1] - posterior.cdf(fine.levels)).max() < 0.003


def test_a_curve_does_not_depend_on_those_beside_it():
    rng = np.random.default_rng(1)
    comparisons = [
        replace(
            comparison(stats.t(rng.choice([2, 30]), rng.normal()), rng, rng.choice([0, 0.2, 1])),
            corners=rng.random() < 0.5,
        )
        for _ in range(40)
    ]
    together = interpolate(comparisons)
    assert 0 < together.count(None) < 20
    for each, fine in zip(comparisons, together, strict=True):
        (alone,) = interpolate([each])
        assert (alone is None) == (fine is None)
        for name, value in asdict(alone).items() if alone else ():
            np.testing.assert_allclose(getattr(fine, name), value, 1e-9, 1e-12, err_msg=name)


def test_each_set_of_paths_gets_the_terms_of_its_own_edges():
    means, edges = np.repeat([0.0, 2.0, -1.0], 4), [np.linspace(-2, 3, n) for n in (5, 9, 2)]
    reach = Reach(-2.0, 3.0, np.zeros((1, 1)), turns=False)
    panels = fit_panels(lambda path, t: (-(t**2) / 2, means[path] + t), len(means), reach)
    found = conditional_terms(panels[np.argsort(panels.path)], 4, edges)
    for terms, own, mean in zip(found, edges, means[::4], strict=True):
        values = terms.values * np.exp(terms.shift)
        assert abs(values - columns(stats.norm(mean), own)).max() < 1e-4
