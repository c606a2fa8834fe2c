"""The layout of `plot_rb_forest` and `plot_compare`: a line for each row, across two panels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from arviz_plots.plots.utils import get_visual_kwargs

from pymc_relbelief.core.laws import Array
from pymc_relbelief.plots import ratio_axis
from pymc_relbelief.plots.common import FLAGGED, Canvas, Limits, segments

LEFT, RIGHT = 0, 1
MOST_LABELS = 60


def panel_size(labels: Sequence[str]) -> tuple[float, float]:
    """Leave room for the lines, and for long labels beside them."""
    return 440 + 4 * max(map(len, labels)), 140 + 18 * min(len(labels), MOST_LABELS)


def with_causes(labels: Sequence[Any], log_ratio: Array, statuses: Array) -> list[str]:
    """Add the status to the label of a withheld ratio, which has no marker to show it."""
    rows = zip(labels, np.isnan(log_ratio) & (statuses != "ok"), statuses, strict=True)
    return [f"{label} ({status})" if withheld else str(label) for label, withheld, status in rows]


class Forest:
    """Draws ratios in the left panel, and leaves the right one to the plot."""

    def __init__(self, canvas: Canvas, labels: Sequence[str]) -> None:
        self.canvas, self.labels = canvas, labels
        self.y = -np.arange(len(labels), dtype=float)
        margin = 0.7 + len(labels) / 100
        self.y_limits = self.y[-1] - margin, margin

    def points(self, panel: int, name: str, x: Array, **style: Any) -> None:
        """Put a marker on each line whose `x` is not NaN."""
        shown, size = np.isfinite(x), 36 if len(self.y) <= MOST_LABELS else 8
        self._draw(panel, name, "scatter", x[shown], self.y[shown], size=size, **style)

    def strokes(self, panel: int, name: str, x: Any, y: Any = None, **style: Any) -> None:
        """Join the starts to the ends in `x` and `y`. By default each row has one level stroke."""
        y = (self.y, self.y) if y is None else y
        self._draw(panel, name, "line", segments(*x), segments(*y), **style)

    def ratios(
        self, name: str, log: Array, mcse: Array, ok: Array, bounds: Array | None = None
    ) -> Limits:
        """Draw each ratio within ± 2 MCSE, or else its `bounds`. Return the axis's limits."""
        x, *ends = ratio_axis.position(log + np.outer([0, -2, 2], np.nan_to_num(mcse)))
        bounds = np.full((2, len(x)), np.nan) if bounds is None else ratio_axis.position(bounds)
        limits = ratio_axis.limits(np.r_[np.ravel(ends), bounds.ravel()])
        known = np.isfinite(bounds)
        ranges = np.where(known, bounds, np.where(known.any(axis=0), np.c_[list(limits)], np.nan))
        x = np.clip(np.where(np.isnan(x), np.where(known[1], *bounds[::-1]), x), *limits)
        self.strokes(LEFT, "ref_line", (0.0, 0.0), self.y_limits, color="B2", width=1)
        self.strokes(LEFT, "bound", ranges, color="C1", linestyle="C1")
        self.strokes(LEFT, "error", ends, color="C0")
        self.points(LEFT, name, np.where(ok, x, np.nan), color="C0")
        self.points(LEFT, "flagged", np.where(ok, np.nan, x), **FLAGGED)
        return limits

    def label_axes(self, titles: Sequence[str], limits: Sequence[Limits]) -> None:
        """Name the lines, and give the two panels their titles and limits."""
        canvas, stride = self.canvas, -(-len(self.y) // MOST_LABELS)
        style = get_visual_kwargs(canvas.visuals, "labels")
        ticks = self.y[::stride].tolist(), [canvas.text(label) for label in self.labels[::stride]]
        canvas.set("yticks", lambda i: ticks if i == LEFT and style is not False else ([], []))
        canvas.set("ticklabel_props", lambda _: (), axis="y", **{"size": 10} | (style or {}))
        canvas.set("xticks", lambda i: ratio_axis.ticks(limits[i]) if i == LEFT else None)
        canvas.label("xlabel", titles, width=40)
        canvas.set("xlim", lambda i: (limits[i],))
        canvas.set("ylim", lambda _: (self.y_limits,))

    def _draw(
        self, panel: int, name: str, primitive: str, x: Array, y: Array, **style: Any
    ) -> None:
        shown = np.isfinite(x).any()
        self.canvas.draw(
            name, primitive, lambda i: (x, y) if shown and i == panel else None, **style
        )
