"""The search for a sample size, and its plot."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_relbelief import plot_bias, sample_size

OPTIONS = {"delta": 0.5, "n_sims": 4000, "random_seed": 2, "progressbar": False}


def make_model(n):
    with pm.Model() as model:
        pm.Normal("mean", pm.Normal("$mu<"), n**-0.5, observed=0.0)
    return model


@pytest.fixture(scope="module")
def plan():
    limits = {"max_against": 0.1, "max_in_favor": 0.2}
    return sample_size(make_model, "$mu<", n=np.array([100, 10]), ref_val=0, **limits, **OPTIONS)


def test_smallest_size_is_within_its_range(plan):
    sizes = np.arange(10, 101)
    cut, shift = np.sqrt(np.log1p(sizes) * (1 + 1 / sizes)), 0.5 * np.sqrt(sizes)
    in_favor = stats.norm.cdf(cut - shift) - stats.norm.cdf(-cut - shift)
    exact = sizes[(2 * stats.norm.sf(cut) <= 0.1) & (in_favor <= 0.2)][0]
    assert plan["smallest_n_low"] <= exact <= plan["smallest_n_high"]
    assert abs(plan["smallest_n"] - exact) <= 2
    assert np.all(np.abs(plan["in_favor"] - in_favor[plan["n"] - 10]) < 3.5 * plan["in_favor_mcse"])


def test_limits_out_of_reach_give_no_size():
    with pytest.warns(UserWarning, match="No size up to 5"):
        plan = sample_size(make_model, "$mu<", n=[5], max_in_favor=0.1, **OPTIONS)
    assert np.isnan(plan["smallest_n"])
    assert plan.attrs["max_estimation_in_favor"] == 0.1


@pytest.mark.parametrize(
    "options", [{"n": []}, {"n": [2.5]}, {"n": [0]}, {"n": [5], "max_against": 5}]
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=r"whole numbers|between 0 and 1"):
        sample_size(make_model, "$mu<", ref_val=0, **options, **OPTIONS)


def test_plot_shows_the_stored_values(plan):
    collection = plot_bias(plan, backend="matplotlib", visuals={"points": False})
    line = collection.viz["bias"]["panel"].sel(kind="in_favor").item()
    np.testing.assert_allclose(line.get_xydata(), np.c_[np.log(plan["n"]), plan["in_favor"]])
    assert "points" not in collection.viz
    line.figure.canvas.draw()
    plt.close(line.figure)


@pytest.mark.parametrize("backend", ["plotly", "bokeh"])
def test_plot_on_other_backends(plan, backend):
    pytest.importorskip(backend)
    assert {"bias", "error", "limit", "smallest_n"} <= set(plot_bias(plan, backend=backend).viz)


def test_plot_needs_several_sizes(plan):
    with pytest.raises(ValueError, match="call sample_size"):
        plot_bias(plan.isel(n=0))
