"""An overview of many quantities: the evidence and the estimate, one line each."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from pymc_relbelief.plots.common import Canvas, Limits, Visuals, padded, quantity_labels
from pymc_relbelief.plots.forest import RIGHT, Forest, panel_size, with_causes
from pymc_relbelief.results import belief
from pymc_relbelief.results.containers import Container
from pymc_relbelief.results.selection import select

VISUALS = (
    *("ref_line", "error", "rb", "flagged", "bound", "region", "lrse", "ref_value", "labels"),
    "xlabel",
)
TITLES = "← against     RB     in favor →", "estimate and relative surprise region"


def plot_rb_forest(
    idata: Container | xr.Dataset,
    var_names: str | Iterable[str] | None = None,
    *,
    filter_vars: str | None = None,
    sort: bool = False,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: BaseLabeller | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the evidence and the estimate of many quantities, one line each.

    The left panel shows RB of each hypothesis within ± 2 MCSE. Its axis is logarithmic near 1
    and compressed further out. A cross marks a status other than ``ok``, and a dashed stroke
    the range of a withheld RB. The right panel shows the estimate and the widest region.

    Parameters
    ----------
    idata : InferenceData, DataTree or Dataset
        A fit with a ``relative_belief`` group, or that group. No model is needed.
    var_names : str or list of str, optional
        Variables or single rows, as in :func:`summary`.
    filter_vars : {None, "like", "regex"}
        Read `var_names` as exact names, as substrings or as regular expressions.
    sort : bool, default False
        Put the smallest RB first. Of more than 60 lines, evenly spaced ones are labelled.
    plot_collection : PlotCollection, optional
        An earlier result of this function, with the same quantities, to draw on.
    backend : {"matplotlib", "plotly", "bokeh"}, optional
        The default is ArviZ's ``rcParams["plot.backend"]``.
    labeller : labeller, optional
        An ArviZ labeller for the lines.
    visuals : mapping of str to mapping or False, optional
        Styles by name, or False to leave one out: ``rb``, ``error``, ``flagged``, ``bound``,
        ``ref_line``, ``lrse``, ``region``, ``ref_value``, ``labels`` and ``xlabel``.
    **pc_kwargs
        Passed to :meth:`arviz_plots.PlotCollection.wrap`, such as ``figure_kwargs``.

    Returns
    -------
    PlotCollection

    Examples
    --------
    Continuing the example of :func:`relative_belief`:

    >>> idata = rb.relative_belief(idata, "rate", ref_vals=0.5, model=model)
    >>> rb.plot_rb_forest(idata, "rate", sort=True).savefig("forest.png")
    """
    group = select(belief.read(idata), var_names, filter_vars)
    if sort:
        known = group["log_rb"].fillna(group["log_rb_upper"]).fillna(group["log_rb_lower"])
        group = group.isel(quantity=np.argsort(known.fillna(np.inf).values, kind="stable"))
    log_rb, statuses = group["log_rb"].values, group["status"].values
    labels = with_causes(quantity_labels(group, labeller), log_rb, statuses)
    canvas = Canvas.create(
        "column",
        ["evidence", "estimate"],
        size=panel_size(labels),
        known_visuals=VISUALS,
        visuals=visuals,
        backend=backend,
        plot_collection=plot_collection,
        pc_kwargs=pc_kwargs,
    )
    forest = Forest(canvas, labels)
    bounds = np.stack([group["log_rb_lower"], group["log_rb_upper"]])
    limits = forest.ratios("rb", log_rb, group["log_rb_mcse"].values, statuses == "ok", bounds)
    forest.label_axes(TITLES, (limits, _draw_estimates(forest, group)))
    return canvas.collection


def _draw_estimates(forest: Forest, group: xr.Dataset) -> Limits:
    counts, rows = group["region_pieces"].values, np.arange(len(forest.y))
    widest = counts.shape[1] - 1 - np.argmax(counts[:, ::-1] > 0, axis=1)
    used = np.arange(group.sizes["piece"]) < counts[rows, widest, None]
    pieces, owners = group["region"].values[rows, widest][used], np.nonzero(used)[0]
    # An unresolved end stops where its curve does, as in plot_rb.
    resolved = np.where(np.isnan(group["curve_log_rb"]), np.nan, group["grid"])
    reach = np.c_[np.fmin.reduce(resolved, axis=1), np.fmax.reduce(resolved, axis=1)]
    pieces = np.where(np.isnan(pieces), reach[owners], pieces)
    lrse, null = group["lrse"].values, np.r_[group["ref_low"], group["ref_high"]]
    limits = padded(np.r_[pieces.ravel(), lrse, null])
    heights = forest.y[owners], forest.y[owners]
    forest.strokes(RIGHT, "region", np.clip(pieces, *limits).T, heights, color="C0", width=1.2)
    forest.points(RIGHT, "lrse", lrse, color="C0")
    null, at = np.where(np.isfinite(null), null, np.nan), np.tile(forest.y, 2)
    forest.strokes(RIGHT, "ref_value", (null, null), (at - 0.5, at + 0.5), color="C1", width=1.5)
    return limits
