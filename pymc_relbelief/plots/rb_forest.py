"""An overview of many quantities: the evidence and the estimate, one line each."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection
from arviz_plots.plots.utils import get_visual_kwargs

from pymc_relbelief.core.laws import Array
from pymc_relbelief.plots.common import Canvas, Visuals, padded, quantity_labels, segments
from pymc_relbelief.plots.ratios import position, ticks
from pymc_relbelief.results import belief
from pymc_relbelief.results.containers import Container
from pymc_relbelief.results.selection import select

VISUALS = (
    *("ref_line", "error", "rb", "flagged", "bound", "region", "lrse", "ref_value", "labels"),
    "xlabel",
)
EVIDENCE, ESTIMATE = 0, 1  # the two panels
MOST_LABELS = 60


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
    >>> rb.plot_rb_forest(idata, "theta", sort=True)  # doctest: +SKIP
    """
    group = select(belief.read(idata), var_names, filter_vars)
    if sort:
        known = group["log_rb"].fillna(group["log_rb_upper"]).fillna(group["log_rb_lower"])
        group = group.isel(quantity=np.argsort(known.fillna(np.inf).values, kind="stable"))
    count = group.sizes["quantity"]
    canvas = Canvas.create(
        "column",
        ["evidence", "estimate"],
        size=(500, 130 + 17 * min(count, MOST_LABELS)),
        known_visuals=VISUALS,
        visuals=visuals,
        backend=backend,
        plot_collection=plot_collection,
        pc_kwargs=pc_kwargs,
    )
    y = -np.arange(count, dtype=float)
    y_limits = y[-1] - 0.7 - count / 100, 0.7 + count / 100
    _draw(
        canvas, EVIDENCE, "ref_line", "line", np.zeros(2), np.array(y_limits), color="B2", width=1
    )
    markers = {"size": 36 if count <= MOST_LABELS else 8}
    limits = _draw_evidence(canvas, group, y, markers), _draw_estimates(canvas, group, y, markers)

    stride = -(-count // MOST_LABELS)
    labels = [canvas.text(label) for label in quantity_labels(group, labeller)[::stride]]
    style = get_visual_kwargs(canvas.visuals, "labels")
    rows = ([], []) if style is False else (y[::stride].tolist(), labels)
    canvas.set("yticks", lambda i: ([], []) if i else rows)
    canvas.set("ticklabel_props", lambda _: (), axis="y", **{"size": 9} | (style or {}))
    canvas.set("xticks", lambda i: ticks(limits[i]) if i == EVIDENCE else None)
    names = "← against     RB     in favor →", "estimate and relative surprise region"
    canvas.draw("xlabel", "xlabel", lambda i: (names[i],), color="B1")
    canvas.set("xlim", lambda i: (limits[i],))
    canvas.set("ylim", lambda _: (y_limits,))
    return canvas.collection


def _draw(
    canvas: Canvas, panel: int, name: str, primitive: str, x: Any, y: Any, **style: Any
) -> None:
    shown = np.isfinite(x).any()
    canvas.draw(name, primitive, lambda i: (x, y) if i == panel and shown else None, **style)


def _draw_evidence(
    canvas: Canvas, group: xr.Dataset, y: Array, markers: dict
) -> tuple[float, float]:
    log_rb, margin = group["log_rb"].values, 2 * group["log_rb_mcse"].values
    ends = position(np.stack([log_rb - margin, log_rb + margin]))
    bounds = position(np.stack([group["log_rb_lower"].values, group["log_rb_upper"].values]))
    limits = padded(np.r_[position(log_rb), ends.ravel(), bounds.ravel(), -0.5, 0.5], 0.08)
    x = np.clip(position(log_rb), *limits)
    bounded = np.isfinite(bounds).any(axis=0)
    ranges = np.where(np.isfinite(bounds), bounds, np.array(limits)[:, None])
    strokes = segments(*np.where(bounded, ranges, np.nan)), segments(y, y)
    _draw(canvas, EVIDENCE, "bound", "line", *strokes, color="C1", linestyle="C1")
    _draw(canvas, EVIDENCE, "error", "line", segments(*ends), segments(y, y), color="C0")
    ok = group["status"].values == "ok"
    _draw(canvas, EVIDENCE, "rb", "scatter", x[ok], y[ok], color="C0", **markers)
    flagged = np.where(bounded & np.isnan(x), np.where(np.isfinite(bounds[1]), *bounds[::-1]), x)
    _draw(
        canvas,
        EVIDENCE,
        "flagged",
        "scatter",
        flagged[~ok],
        y[~ok],
        color="C1",
        marker="C3",
        width=2,
    )
    return limits


def _draw_estimates(
    canvas: Canvas, group: xr.Dataset, y: Array, markers: dict
) -> tuple[float, float]:
    counts, rows = group["region_pieces"].values, np.arange(len(y))
    widest = counts.shape[1] - 1 - np.argmax(counts[:, ::-1] > 0, axis=1)
    used = np.arange(group.sizes["piece"]) < counts[rows, widest, None]
    pieces, heights = group["region"].values[rows, widest][used], y[np.nonzero(used)[0]]
    lrse, null = group["lrse"].values, np.r_[group["ref_low"].values, group["ref_high"].values]
    limits = padded(np.r_[pieces.ravel(), lrse, null])
    pieces = np.clip(np.where(np.isnan(pieces), limits, pieces), *limits)
    strokes = segments(*pieces.T), segments(heights, heights)
    _draw(canvas, ESTIMATE, "region", "line", *strokes, color="C0", width=1.2)
    _draw(canvas, ESTIMATE, "lrse", "scatter", lrse, y, color="C0", **markers)
    null, at = np.where(np.isfinite(null), null, np.nan), np.tile(y, 2)
    strokes = segments(null, null), segments(at - 0.5, at + 0.5)
    _draw(canvas, ESTIMATE, "ref_value", "line", *strokes, color="C1", width=1.5)
    return limits
