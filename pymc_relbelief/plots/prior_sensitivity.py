"""The evidence against the prior that gave it."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_relbelief.core.laws import Array
from pymc_relbelief.plots import ratio_axis
from pymc_relbelief.plots.common import FLAGGED, Canvas, Visuals, padded, require_columns, segments

VISUALS = ("ref_line", "curve", "error", "points", "flagged", "xlabel", "ylabel")
NAMES = {"rb": "RB", "bf": "Bayes factor", "ml": "log marginal likelihood"}
AXIS_CHARACTERS = 44  # of tick labels, side by side
MOST_LABELS = 20


def plot_prior_sensitivity(
    table: pd.DataFrame,
    *,
    xlabel: str = "prior",
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot RB and the Bayes factor under each prior, within ± 2 MCSE.

    Numeric labels make an axis, which is logarithmic if they are positive and span more than a
    factor of 20. The Bayes factor gets a panel where it differs from RB. With neither, the log
    marginal likelihood is shown. A cross marks a status other than ``ok``.

    Parameters
    ----------
    table : DataFrame
        The result of :func:`prior_sensitivity`.
    xlabel : str, default "prior"
        What the labels of the priors are.
    plot_collection : PlotCollection, optional
        An earlier result of this function, with the same panels, to draw on.
    backend : {"matplotlib", "plotly", "bokeh"}, optional
        The default is ArviZ's ``rcParams["plot.backend"]``.
    visuals : mapping of str to mapping or False, optional
        Styles by name, or False to leave one out: ``curve``, ``points``, ``error``, ``flagged``,
        ``ref_line``, ``xlabel`` and ``ylabel``.
    **pc_kwargs
        Passed to :meth:`arviz_plots.PlotCollection.wrap`, such as ``figure_kwargs``.

    Returns
    -------
    PlotCollection

    Examples
    --------
    Continuing the example of :func:`prior_sensitivity`:

    >>> rb.plot_prior_sensitivity(table, xlabel="prior SD").savefig("priors.png")
    """
    require_columns(table, ("log_rb", "log_bf", "log_ml", "method", "status"), "prior_sensitivity")
    numeric = table.index.dtype.kind in "iuf" and np.isfinite(table.index).all()
    table = table.sort_index() if numeric else table
    panels = [name for name in ("rb", "bf") if table[f"log_{name}"].notna().any()] or ["ml"]
    panels = panels[:1] if table["log_rb"].equals(table["log_bf"]) else panels
    canvas = Canvas.create(
        "column",
        panels,
        size=(520, 380),
        known_visuals=VISUALS,
        visuals=visuals,
        backend=backend,
        plot_collection=plot_collection,
        pc_kwargs=pc_kwargs,
    )
    x = _place_numbers(canvas, table.index) if numeric else _place_names(canvas, table.index)
    logs = np.array([table[f"log_{name}"] for name in panels])
    margins = 2 * np.nan_to_num([table[f"log_{name}_mcse"] for name in panels])
    ratios, ok = panels != ["ml"], table["status"].to_numpy() == "ok"
    ends = np.array([logs, logs - margins, logs + margins])
    y, low, high = ratio_axis.position(ends) if ratios else ends
    limits = (ratio_axis.limits if ratios else padded)(np.r_[low.ravel(), high.ravel()])
    span = padded(x, 0.05 if numeric else 0.5 / max(len(x) - 1, 1))

    if ratios:
        canvas.draw(
            "ref_line", "line", lambda _: (np.array(span), np.zeros(2)), color="B2", width=1
        )
        canvas.set("yticks", lambda _: ratio_axis.ticks(limits))
    if numeric:
        canvas.draw("curve", "line", lambda i: (x, y[i]), color="C0", width=1.2)
    canvas.draw("error", "line", lambda i: (segments(x, x), segments(low[i], high[i])), color="C0")
    canvas.draw(
        "points", "scatter", lambda i: (x[ok], y[i, ok]), color="C0", size=20 if numeric else 36
    )
    canvas.draw("flagged", "scatter", lambda i: (x[~ok], y[i, ~ok]), **FLAGGED)
    titles = [NAMES[n] + (f" for {table.attrs[n]}" if n in table.attrs else "") for n in panels]
    canvas.label("xlabel", xlabel)
    canvas.label("ylabel", titles, width=32)
    canvas.set("xlim", lambda _: (span,))
    canvas.set("ylim", lambda _: (limits,))
    return canvas.collection


def _place_names(canvas: Canvas, labels: pd.Index) -> Array:
    """Space the priors evenly. Wrap their names, or turn them where a word would not fit."""
    x, stride = np.arange(len(labels), dtype=float), -(-len(labels) // MOST_LABELS)
    names = [str(label) for label in labels[::stride]]
    room = AXIS_CHARACTERS // len(names)
    fits = all(len(word) <= room for name in names for word in name.split())
    ticks = x[::stride].tolist(), [canvas.text(name, room if fits else None) for name in names]
    canvas.set("xticks", lambda _: ticks, rotation=0 if fits else 90)
    return x


def _place_numbers(canvas: Canvas, labels: pd.Index) -> Array:
    """Place the priors at their values, or at their logs if those span a wide range."""
    values = labels.to_numpy(float)
    if not values[-1] > 20 * values[0] > 0:
        return values
    x = np.log10(values)
    decades = np.arange(np.floor(x[0]), x[-1] + 1, 1 + np.ptp(x) // 8)
    marks = np.outer(10**decades, [1, 3] if np.ptp(x) < 4 else [1]).ravel()
    marks = marks[(marks > 0.99 * values[0]) & (marks < 1.01 * values[-1])]
    canvas.set("xticks", lambda _: (np.log10(marks).tolist(), [f"{mark:g}" for mark in marks]))
    return x
