"""The relative belief curve, one panel a quantity."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from pymc_relbelief.plots.common import Canvas, Visuals, quantity_labels
from pymc_relbelief.plots.rb_panel import Panel
from pymc_relbelief.results import belief
from pymc_relbelief.results.containers import Container
from pymc_relbelief.results.selection import select

Y_LABELS = {"rb": "RB", "log_rb": "log RB", "density": "density"}
VISUALS = (
    *("curve", "band", "points", "stems", "prior", "prior_points", "prior_text", "ref_line"),
    *("ref_value", "ref_interval", "ref_point", "lrse", "plausible_region", "region"),
    *("region_text", "evidence_text", "title", "ylabel"),
)


def plot_rb(
    idata: Container | xr.Dataset,
    var_names: str | Iterable[str] | None = None,
    *,
    filter_vars: str | None = None,
    kind: Literal["rb", "log_rb", "density"] = "rb",
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: BaseLabeller | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the relative belief ratio of each quantity over its values.

    A panel shows the curve within ± 2 MCSE, the line RB = 1, the hypothesis, the plausible
    region as a shade, and the relative surprise regions as bars with the estimate on them.

    Parameters
    ----------
    idata : InferenceData, DataTree or Dataset
        A fit with a ``relative_belief`` group, or that group. No model is needed.
    var_names : str or list of str, optional
        Variables or single rows, as in :func:`summary`.
    filter_vars : {None, "like", "regex"}
        Read `var_names` as exact names, as substrings or as regular expressions.
    kind : {"rb", "log_rb", "density"}
        Draw RB, its log, or the prior and posterior whose ratio it is.
    plot_collection : PlotCollection, optional
        An earlier result of this function, with the same quantities, to draw on.
    backend : {"matplotlib", "plotly", "bokeh"}, optional
        The default is ArviZ's ``rcParams["plot.backend"]``.
    labeller : labeller, optional
        An ArviZ labeller for the titles.
    visuals : mapping of str to mapping or False, optional
        Styles by name, or False to leave one out: ``curve``, ``band``, ``points``, ``stems``,
        ``prior``, ``prior_points``, ``prior_text``, ``ref_line``, ``ref_value``,
        ``ref_interval``, ``ref_point``, ``lrse``, ``plausible_region``, ``region``,
        ``region_text``, ``evidence_text``, ``title`` and ``ylabel``.
    **pc_kwargs
        Passed to :meth:`arviz_plots.PlotCollection.wrap`, such as ``col_wrap``.

    Returns
    -------
    PlotCollection

    Examples
    --------
    Continuing the example of :func:`relative_belief`:

    >>> plot = rb.plot_rb(idata, kind="density", visuals={"plausible_region": False})
    >>> plot.savefig("rb.png")
    """
    if kind not in Y_LABELS:
        raise ValueError(f"kind must be one of {tuple(Y_LABELS)}, but got {kind!r}.")
    group = select(belief.read(idata), var_names, filter_vars)
    count, limit = group.sizes["quantity"], rcParams["plot.max_subplots"]
    if plot_collection is None and limit is not None and count > limit:
        raise ValueError(
            f"{count} quantities exceed rcParams['plot.max_subplots'] = {limit}. "
            "Choose some with var_names, or see them all with plot_rb_forest."
        )
    canvas = Canvas.create(
        "quantity",
        group["quantity"].values.tolist(),
        size=(640, 420) if count == 1 else (400, 300),
        known_visuals=VISUALS,
        visuals=visuals,
        backend=backend,
        plot_collection=plot_collection,
        pc_kwargs=pc_kwargs,
    )
    if plot_collection is None and count > 1:
        canvas.thin_xticks()
    with np.errstate(all="ignore"):
        panels = [Panel(group.isel(quantity=index), kind) for index in range(count)]
        _draw(canvas, panels)
    canvas.label("title", quantity_labels(group, labeller), width=48 if count == 1 else 28)
    y_labels = [
        "probability" if kind == "density" and panel.countable else Y_LABELS[kind]
        for panel in panels
    ]
    canvas.label("ylabel", y_labels)
    return canvas.collection


def _draw(canvas: Canvas, panels: list[Panel]) -> None:
    def draw(name: str, primitive: str, **style: Any) -> None:
        canvas.draw(name, primitive, lambda i: getattr(panels[i], name)(), **style)

    draw("plausible_region", "fill_between_y", color="C0", alpha=0.1)
    draw("ref_interval", "fill_between_y", color="C1", alpha=0.15)
    draw("ref_line", "line", color="B2", linestyle="C1", width=1)
    draw("ref_value", "line", color="C1", width=1.5)
    draw("prior", "line", color="B2", linestyle="C1")
    draw("band", "fill_between_y", color="C0", alpha=0.35)
    draw("curve", "line", color="C0", width=2)
    draw("stems", "line", color="C0", alpha=0.5, width=2)
    draw("prior_points", "scatter", color="B2", marker="C1")
    draw("points", "scatter", color="C0")
    draw("ref_point", "scatter", color="C1")
    draw("region", "line", color="B2", width=3)
    draw("lrse", "scatter", color="B1")
    draw("region_text", "text", color="B2", size=9, horizontal_align="right")
    draw("evidence_text", "text", color="B1", size=10, horizontal_align="left")
    draw("prior_text", "text", color="B2", size=9, horizontal_align="right")
    canvas.set("xlim", lambda i: (panels[i].x_limits,))
    canvas.set("ylim", lambda i: (panels[i].y_limits,))
    canvas.set("xticks", lambda i: panels[i].ticks())
