import html
import io
from dataclasses import replace
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from arviz_base.labels import DimCoordLabeller, MapLabeller

import pymc_relbelief as rb
from pymc_relbelief.plots.common import band
from pymc_relbelief.results.belief import to_dataset
from tests.stored_rows import HOSTILE, every_shape, normal_row

GROUP = to_dataset(every_shape())
BACKENDS = ["matplotlib", "plotly", "bokeh"]
pytestmark = pytest.mark.filterwarnings("ignore:Glyph")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def artist(plot, name, label, dim="quantity"):
    return plot.get_viz(name, "panel", {dim: label})


def line(plot, name, label, dim="quantity"):
    drawn = artist(plot, name, label, dim)
    if plot.backend == "bokeh":
        return np.array([drawn.data_source.data[axis] for axis in "xy"])
    return np.array([drawn.x, drawn.y] if plot.backend == "plotly" else drawn.get_data())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", ["rb", "log_rb", "density"])
def test_every_shape_is_drawn_from_its_stored_values(backend, kind):
    plot = rb.plot_rb(GROUP, kind=kind, backend=backend)
    curve = every_shape()[0].belief.curve
    heights = {"rb": np.exp(curve.log_rb), "log_rb": curve.log_rb, "density": curve.posterior}
    np.testing.assert_allclose(line(plot, "curve", "mu"), [curve.grid, heights[kind]])
    assert artist(plot, "curve", "count") is None
    assert artist(plot, "points", "mu") is None
    assert all(artist(plot, name, "spike") is not None for name in ("curve", "points"))
    assert artist(plot, "ref_value", "no hypothesis") is None
    pieces = GROUP["region"].sel(quantity="bimodal", ci_prob=0.95).values
    np.testing.assert_allclose(line(plot, "region", "bimodal")[0].reshape(-1, 3)[:, :2], pieces)


def test_the_range_shows_the_posterior_and_a_far_reference_value():
    plot = rb.plot_rb(GROUP, "far", kind="log_rb")
    axes = plot.viz["plot"].item()
    assert -0.05 < axes.get_xlim()[0] < 0 and 0.45 < axes.get_xlim()[1] < 0.55
    assert axes.get_ylim()[0] < GROUP["log_rb"].sel(quantity="far")
    assert np.isnan(line(plot, "curve", "far")[1, 1])  # no chord across the gap


def test_a_band_has_no_height_across_a_gap():
    x, low, high = band(np.arange(5.0), np.array([1, 1, np.nan, 2, 2]), np.full(5, 3.0))
    assert np.isfinite([x, low, high]).all()
    assert np.trapezoid(high - low, x) == 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_labels_are_not_markup(backend):
    group = to_dataset([normal_row(label) for label in HOSTILE])
    plot, forest = rb.plot_rb(group, backend=backend), rb.plot_rb_forest(group, backend=backend)
    titles = [artist(plot, "title", label) for label in HOSTILE]
    if backend == "matplotlib":
        for figure in (plot.viz["figure"].item(), forest.viz["figure"].item()):
            with plt.rc_context({"svg.fonttype": "none"}):
                figure.savefig(svg := io.StringIO(), format="svg")
            assert all(
                f">{html.escape(label, False)}</text>" in svg.getvalue() for label in HOSTILE
            )
    elif backend == "plotly":
        assert [html.unescape(title.text) for title in titles] == HOSTILE
        assert not any(set("<$") & set(title.text) for title in titles)
    else:
        assert [title.text.replace("\u2060", "") for title in titles] == HOSTILE
        assert not any("$$" in title.text for title in titles)


def test_visuals_labeller_and_aesthetics():
    element = replace(normal_row("theta[a]"), var_name="theta", selection=(("school", "a", 0),))
    group = to_dataset([element, normal_row("mu")])
    visuals = {"curve": {"color": "red"}, "band": False}
    plot = rb.plot_rb(group, visuals=visuals, labeller=DimCoordLabeller())
    assert artist(plot, "curve", "mu").get_color() == "red"
    assert "band" not in plot.viz.children
    assert artist(plot, "title", "theta[a]").get_text() == "theta[school: a]"
    plot = rb.plot_rb(group, aes={"color": ["quantity"]}, labeller=MapLabeller({"mu": "mean"}))
    assert artist(plot, "title", "mu").get_text() == "mean"
    assert len({artist(plot, "curve", label).get_color() for label in ("mu", "theta[a]")}) == 2
    assert rb.plot_rb(group, plot_collection=plot, visuals=visuals) is plot


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_forest_orders_hundreds_of_quantities(backend):
    one = normal_row()
    logs = np.random.default_rng(0).normal(0, 5, 300)
    group = to_dataset([replace(one, label=f"x[{i}]") for i in range(300)])
    plot = rb.plot_rb_forest(group.assign(log_rb=("quantity", logs)), sort=True, backend=backend)
    ends = line(plot, "error", "evidence", "column")[0].reshape(-1, 3)[:, :2]
    np.testing.assert_allclose(np.sinh(ends).mean(axis=1) * np.log(10), np.sort(logs))
    with pytest.raises(ValueError, match="plot_rb_forest"):
        rb.plot_rb(group, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_forest_marks_bounds_and_pieces(backend):
    plot = rb.plot_rb_forest(GROUP, backend=backend)
    assert np.isfinite(line(plot, "bound", "evidence", "column")[0]).sum() == 2
    assert np.sum(line(plot, "region", "estimate", "column")[1] == -2) == 4  # the bimodal row
    assert (
        artist(rb.plot_rb_forest(GROUP, "withheld", backend=backend), "rb", "evidence", "column")
        is None
    )


def test_the_forest_names_the_cause_and_stops_an_unresolved_region_at_its_curve():
    plot = rb.plot_rb_forest(GROUP, ["count", "gappy", "withheld"])
    labels = [label.get_text() for label in plot.viz["figure"].item().axes[0].get_yticklabels()]
    assert labels == ["count", "gappy (bound)", "withheld (few_prior_draws)"]
    x, y = line(plot, "region", "estimate", "column")
    assert x[y == -1] == pytest.approx([0.4, 1.1], abs=0.02)


def sensitivity(labels):
    columns = dict.fromkeys(("log_rb", "log_bf", "log_ml", "log_rb_mcse"), 0.1)
    return pd.DataFrame(columns | {"method": "refitted", "status": "ok"}, labels)


def comparison(count):
    columns = dict.fromkeys(("log_bf", "log_bf_mcse", "prior_prob", "posterior_prob"), 0.1)
    return pd.DataFrame(columns | {"status": "ok"}, [f"model {i}" for i in range(count)])


@pytest.mark.parametrize("style", ["default", "arviz-variat"])
@pytest.mark.parametrize(
    ("plot", "source"),
    [
        (rb.plot_rb, GROUP),
        (rb.plot_rb, to_dataset([normal_row(f"{'a long label ' * 5}{i}") for i in range(2)])),
        (rb.plot_prior_sensitivity, sensitivity([f"a prior of width {i}" for i in range(4)])),
        (rb.plot_prior_sensitivity, sensitivity([f"Normal(0,{i})" for i in range(100)])),
        (rb.plot_compare, comparison(256)),
    ],
)
def test_text_stays_inside_the_figure_and_apart(plot, source, style):
    with plt.style.context(style):
        figure = plot(source).viz["figure"].item()
        figure.draw_without_rendering()
    for axes in filter(lambda axes: axes.axison, figure.axes):
        title = axes.title.get_window_extent()
        assert figure.bbox.x0 <= title.x0 and title.x1 <= figure.bbox.x1
        for axis in (axes.xaxis, axes.yaxis):
            boxes = [label.get_window_extent() for label in axis.get_ticklabels()]
            assert not any(one.overlaps(other) for one, other in pairwise(boxes))


@pytest.mark.parametrize(
    "options", [{"kind": "curve"}, {"backend": "gnuplot"}, {"visuals": {"curves": False}}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        rb.plot_rb(GROUP, **options)
