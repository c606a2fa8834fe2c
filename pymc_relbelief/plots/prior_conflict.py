"""The observed divergence among those that the prior expects."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_relbelief.plots.common import Canvas, Visuals, padded
from pymc_relbelief.results.calibration import read_conflict
from pymc_relbelief.results.containers import Container
from pymc_relbelief.results.digits import Digits

VISUALS = ("tail", "observed", "p_value", "title", "xlabel", "ylabel")


def plot_prior_conflict(
    idata: Container | xr.Dataset,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot how often the prior expects each divergence, and mark the observed one.

    The curve is the share of simulated data sets with at least that divergence of the posterior
    from the prior. Its height at the observed divergence is the p-value.

    Parameters
    ----------
    idata : InferenceData, DataTree or Dataset
        A fit with a ``prior_conflict`` group, or that group. No model is needed.
    plot_collection : PlotCollection, optional
        An earlier result of this function to draw on.
    backend : {"matplotlib", "plotly", "bokeh"}, optional
        The default is ArviZ's ``rcParams["plot.backend"]``.
    visuals : mapping of str to mapping or False, optional
        Styles by name, or False to leave one out: ``tail``, ``observed``, ``p_value``,
        ``title``, ``xlabel`` and ``ylabel``.
    **pc_kwargs
        Passed to :meth:`arviz_plots.PlotCollection.wrap`, such as ``figure_kwargs``.

    Returns
    -------
    PlotCollection

    Examples
    --------
    Continuing the example of :func:`prior_conflict`:

    >>> rb.plot_prior_conflict(idata).savefig("conflict.png")
    """
    group = read_conflict(idata)
    canvas = Canvas.create(
        "check",
        ["prior_conflict"],
        size=(640, 420),
        known_visuals=VISUALS,
        visuals=visuals,
        backend=backend,
        plot_collection=plot_collection,
        pc_kwargs=pc_kwargs,
    )
    simulated = np.sort(group["simulated_divergence"].values)
    observed, p_value, mcse = (float(group[n]) for n in ("divergence", "p_value", "p_value_mcse"))
    # The last few draws of a heavy tail would squeeze the rest into a corner.
    limits = padded(np.r_[simulated[: len(simulated) - len(simulated) // 200], observed])
    steps = np.r_[limits[0], np.repeat(simulated, 2), max(limits[1], *simulated[-1:], -np.inf)]
    shares = np.repeat(np.linspace(1, 0, len(simulated) + 1), 2)
    verdict = f"p = {Digits().number(p_value, mcse)} ± {Digits().error(mcse)}"
    if np.isnan(p_value):
        verdict = f"withheld ({group['status'].item()})"
    else:
        canvas.draw("tail", "line", lambda _: (steps, shares), color="C0", width=2)
    mark = np.array([observed, observed]), np.array([0.0, 1.0])
    canvas.draw("observed", "line", lambda _: mark, color="C1", linestyle="C1", width=1.2)
    canvas.draw("p_value", "scatter", lambda _: (mark[0][:1], np.array([p_value])), color="C1")
    canvas.label("title", f"Prior-data conflict: {group['quantity'].item()}\n{verdict}", width=48)
    canvas.label("xlabel", "divergence from the prior (dashed: observed)")
    canvas.label("ylabel", "probability of at least this")
    canvas.set("xlim", lambda _: (limits,))
    canvas.set("ylim", lambda _: ((-0.03, 1.03),))
    return canvas.collection
