"""Models side by side: their Bayes factors, and their prior and posterior probabilities."""

from typing import Any

import pandas as pd
from arviz_plots import PlotCollection

from pymc_relbelief.plots.common import Canvas, Visuals, require_columns
from pymc_relbelief.plots.forest import RIGHT, Forest, panel_size, with_causes

VISUALS = ("ref_line", "error", "bf", "flagged", "change", "prior", "posterior", "labels", "xlabel")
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
    Of more than 60 rows, evenly spaced ones are labelled: plot ``table.head(20)`` for the best.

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
        ``prior``, ``posterior``, ``change``, ``labels`` and ``xlabel``.
    **pc_kwargs
        Passed to :meth:`arviz_plots.PlotCollection.wrap`, such as ``figure_kwargs``.

    Returns
    -------
    PlotCollection

    Examples
    --------
    Continuing the example of :func:`compare`:

    >>> rb.plot_compare(table).savefig("models.png")
    """
    require_columns(table, COLUMNS, "compare (without pairwise) or inclusion")
    log_bf, mcse, prior, posterior, statuses = (table[name].to_numpy() for name in COLUMNS)
    labels = with_causes(table.index.tolist(), log_bf, statuses)
    canvas = Canvas.create(
        "column",
        ["evidence", "probability"],
        size=panel_size(labels),
        known_visuals=VISUALS,
        visuals=visuals,
        backend=backend,
        plot_collection=plot_collection,
        pc_kwargs=pc_kwargs,
    )
    forest = Forest(canvas, labels)
    limits = forest.ratios("bf", log_bf, mcse, statuses == "ok")
    forest.strokes(RIGHT, "change", (prior, posterior), color="B2", width=1)
    forest.points(RIGHT, "prior", prior, color="B2", marker="C2")
    forest.points(RIGHT, "posterior", posterior, color="C0")
    reference = table.attrs.get("reference", "the reference")
    subject = "for inclusion" if table.index.name == "term" else f"over {reference}"
    titles = f"Bayes factor {subject}", "probability: prior (grey) to posterior"
    forest.label_axes(titles, (limits, (-0.04, 1.04)))
    return canvas.collection
