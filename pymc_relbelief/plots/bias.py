"""The biases against the sample size."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_relbelief.core.laws import Array
from pymc_relbelief.plots.common import Canvas, Visuals, band, padded
from pymc_relbelief.results.calibration import BIASES, checked

VISUALS = ("error", "bias", "points", "limit", "smallest_n", "title", "xlabel", "ylabel")
TITLES = {
    "against": "Bias against",
    "in_favor": "Bias in favor",
    "estimation_against": "Bias against, for estimation",
    "estimation_in_favor": "Bias in favor, for estimation",
}


def plot_bias(
    result: xr.Dataset,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each bias against the sample size, within ± 2 MCSE.

    Dashed lines mark the limits and the smallest size that meets them. The sizes are spaced
    logarithmically.

    Parameters
    ----------
    result : Dataset
        The result of :func:`sample_size`.
    plot_collection : PlotCollection, optional
        An earlier result of this function, with the same biases, to draw on.
    backend : {"matplotlib", "plotly", "bokeh"}, optional
        The default is ArviZ's ``rcParams["plot.backend"]``.
    visuals : mapping of str to mapping or False, optional
        Styles by name, or False to leave one out: ``bias``, ``points``, ``error``, ``limit``,
        ``smallest_n``, ``title``, ``xlabel`` and ``ylabel``.
    **pc_kwargs
        Passed to :meth:`arviz_plots.PlotCollection.wrap`, such as ``figure_kwargs``.

    Returns
    -------
    PlotCollection

    Examples
    --------
    Continuing the example of :func:`sample_size`:

    >>> rb.plot_bias(plan).savefig("bias.png")
    """
    result = checked(result, BIASES, "sample_size")
    if "n" not in result.dims:
        raise ValueError("plot_bias needs the biases at several sizes: call sample_size.")
    names = [name for name in BIASES if name in result]
    canvas = Canvas.create(
        "kind",
        names,
        size=(450, 330),
        known_visuals=VISUALS,
        visuals=visuals,
        backend=backend,
        plot_collection=plot_collection,
        pc_kwargs={"col_wrap": 2, **pc_kwargs},
    )
    x = np.log(result["n"].values)
    values = np.array([result[name].values for name in names])
    margins = 2 * np.array([result[f"{name}_mcse"].values for name in names])
    low, high = np.maximum(values - margins, 0), np.minimum(values + margins, 1)
    limits = np.array([result.attrs.get(f"max_{name}", np.nan) for name in names])
    smallest = float(result.get("smallest_n", np.nan))
    tops = [padded(np.r_[0, high[i], limits[i]], 0.08)[1] for i in range(len(names))]
    ends = np.array(padded(x))

    canvas.draw(
        "error", "fill_between_y", lambda i: band(x, low[i], high[i]), color="C0", alpha=0.25
    )
    canvas.draw("bias", "line", lambda i: (x, values[i]), color="C0")
    canvas.draw("points", "scatter", lambda i: (x, values[i]), color="C0", size=14)
    dashed = {"color": "C1", "linestyle": "C1", "width": 1.2}
    canvas.draw("limit", "line", lambda i: _stroke(ends, limits[i]), **dashed)
    canvas.draw("smallest_n", "line", lambda i: _stroke(np.log(smallest), [0, tops[i]]), **dashed)
    canvas.label("title", [f"{TITLES[name]}: {result['quantity'].item()}" for name in names], 33)
    found = f" (the limits are met from {smallest:.0f})" if np.isfinite(smallest) else ""
    canvas.label("xlabel", f"n{found}")
    canvas.label("ylabel", "prior probability")
    canvas.set("xticks", lambda _: _ticks(result["n"].values, smallest))
    canvas.set("xlim", lambda _: (tuple(ends),))
    canvas.set("ylim", lambda i: ((0.0, tops[i]),))
    return canvas.collection


def _stroke(x: Any, y: Any) -> tuple[Array, Array] | None:
    x, y = np.broadcast_arrays(x, y)
    return (x, y) if np.isfinite(x + y).all() else None


def _ticks(sizes: Array, smallest: float) -> tuple[list, list]:
    """Label the size that was found, the ends, and those other sizes that do not crowd them."""
    gap = np.log(sizes[-1] / sizes[0]) / 8
    kept: list[int] = []
    for size in [*sizes[sizes == smallest], sizes[0], sizes[-1], *sizes]:
        if all(abs(np.log(size / other)) > gap for other in kept):
            kept.append(size)
    return np.log(sorted(kept)).tolist(), [str(size) for size in sorted(kept)]
