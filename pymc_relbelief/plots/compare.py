"""Models side by side: their Bayes factors, and their prior and posterior probabilities."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_relbelief.plots.common import Canvas, Visuals, segments
from pymc_relbelief.plots.ratios import axis_limits, position, require_columns, ticks

VISUALS = ("ref_line", "error", "bf", "flagged", "change", "prior", "posterior", "xlabel")
COLUMNS = ("log_bf", "log_bf_mcse", "prior_prob", "posterior_prob", "status")


def plot_compare(
    table: pd.DataFrame,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the Bayes factors within ± 2 MCSE, and how the data moved each probability.

    A cross marks a status other than ``ok``. A withheld row has its status beside its name.

    Parameters
    ----------
    table : DataFrame
        The result of :func:`compare` or :func:`inclusion`.
    plot_collection : PlotCollection, optional
        An earlier result of this function, with the same rows, to draw on.
    backend : {"matplotlib", "plotly", "bokeh"}, optional
        The default is ArviZ's ``rcParams["plot.backend"]``.
    visuals : mapping of str to mapping or False, optional
        Styles by name, or False to leave one out: ``bf``, ``error``, ``flagged``, ``ref_line``,
        ``prior``, ``posterior``, ``change`` and ``xlabel``.
    **pc_kwargs
        Passed to :meth:`arviz_plots.PlotCollection.wrap`, such as ``figure_kwargs``.

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> rb.plot_compare(rb.compare({"null": idata0, "full": idata1}))  # doctest: +SKIP
    """
    require_columns(table, COLUMNS, "compare (without pairwise) or inclusion")
    size = 480, 120 + 28 * min(len(table), 60)
    canvas = Canvas.create(
        "column", ["evidence", "probability"], size=size, known_visuals=VISUALS, visuals=visuals,
        backend=backend, plot_collection=plot_collection, pc_kwargs=pc_kwargs,
    )  # fmt: skip
    log_bf, mcse, prior, posterior, status = (table[name].to_numpy() for name in COLUMNS)
    y, ok = -np.arange(len(table), dtype=float), status == "ok"
    heights = np.array([y[-1] - 0.6, 0.6])
    x, low, high = (position(log_bf + sign * 2 * np.nan_to_num(mcse)) for sign in (0, -1, 1))
    limits = axis_limits(np.r_[low, high])

    def draw(panel: int, name: str, primitive: str, x: Any, y: Any, **style: Any) -> None:
        shown = np.isfinite(x).any()
        canvas.draw(name, primitive, lambda i: (x, y) if shown and i == panel else None, **style)

    draw(0, "ref_line", "line", np.zeros(2), heights, color="B2", width=1)
    draw(0, "error", "line", segments(low, high), segments(y, y), color="C0")
    draw(0, "bf", "scatter", x[ok], y[ok], color="C0")
    draw(0, "flagged", "scatter", x[~ok], y[~ok], color="C1", marker="C3")
    draw(1, "change", "line", segments(prior, posterior), segments(y, y), color="B2", width=1)
    draw(1, "prior", "scatter", prior, y, color="B2", marker="C2")
    draw(1, "posterior", "scatter", posterior, y, color="C0")

    rows = zip(table.index, log_bf, status, strict=True)
    labels = [
        canvas.text(f"{name} ({why})" if np.isnan(log) else str(name)) for name, log, why in rows
    ]
    reference = table.attrs.get("reference", "the reference")
    subject = "for inclusion" if table.index.name == "term" else f"of each model over {reference}"
    titles = canvas.text(f"Bayes factor {subject}"), "probability: prior (grey) to posterior"
    canvas.draw("xlabel", "xlabel", lambda i: (titles[i],), color="B1")
    canvas.set("yticks", lambda i: ([], []) if i else (y.tolist(), labels))
    canvas.set("xticks", lambda i: None if i else ticks(limits))
    canvas.set("xlim", lambda i: ((-0.04, 1.04) if i else limits,))
    canvas.set("ylim", lambda _: (tuple(heights),))
    return canvas.collection
