"""What every plot shares: its panels, its named visuals, and text that stays text."""

import html
import json
import re
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import rcParams
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection
from arviz_plots.plots.utils import get_visual_kwargs

from pymc_relbelief.core.laws import Array

BACKENDS = ("matplotlib", "plotly", "bokeh", "none")
PLOTLY_MARGINS = {"l": 80, "r": 40, "t": 80, "b": 80}
FLAGGED: dict[str, Any] = {"color": "C1", "marker": "C3", "width": 1.5}  # a status other than ok
type Limits = tuple[float, float]
type Visuals = Mapping[str, Mapping[str, Any] | bool]
# The arguments of a backend's drawing function for one panel, or None to leave it out.
type Arguments = Callable[[int], tuple | None]


def require_columns(table: Any, columns: Sequence[str], source: str) -> None:
    """Refuse anything but a table from the function `source`."""
    if not isinstance(table, pd.DataFrame) or not set(columns) <= set(table.columns):
        raise TypeError(f"This plot takes the table that {source} returns.")
    if table.empty:
        raise ValueError("The table has no rows.")


def quantity_labels(group: xr.Dataset, labeller: BaseLabeller | None) -> list[str]:
    """Return each row's label: as stored, or as an ArviZ labeller makes it."""
    columns = [group[name].values.tolist() for name in ("quantity", "var_name", "selection")]
    if labeller is None:
        return columns[0]
    labels = []
    for label, var_name, stored in zip(*columns, strict=True):
        selection = json.loads(stored)
        coords = {dim: coord for dim, coord, _ in selection}
        positions = {dim: position for dim, _, position in selection}
        labels.append(labeller.make_label_flat(var_name if coords else label, coords, positions))
    return labels


@dataclass(frozen=True)
class Canvas:
    """A row or grid of panels, on which each visual is drawn under its name."""

    collection: PlotCollection
    panels: xr.Dataset  # each panel's position, labelled as the collection is
    visuals: Visuals

    @classmethod
    def create(
        cls,
        dim: str,
        labels: Sequence[str],
        *,
        size: tuple[float, float],
        known_visuals: Collection[str],
        visuals: Visuals | None,
        backend: str | None,
        plot_collection: PlotCollection | None,
        pc_kwargs: Mapping[str, Any],
    ) -> Canvas:
        """Make a panel for each label, of `size` hundredths of an inch unless the user set one."""
        if unknown := set(visuals or {}) - set(known_visuals):
            raise ValueError(f"Unknown visuals {sorted(unknown)}. Choose from {known_visuals}.")
        coords = {dim: np.array(labels, dtype=object)}
        panels = xr.Dataset({"panel": (dim, np.arange(len(labels)))}, coords)
        if plot_collection is None:
            backend = backend or rcParams["plot.backend"]
            if backend not in BACKENDS:
                raise ValueError(f"backend must be one of {BACKENDS}, but got {backend!r}.")
            options = {"cols": [dim], "col_wrap": 3 if len(labels) <= 9 else 4, **pc_kwargs}
            columns = min(len(labels), options["col_wrap"] or len(labels))
            options["figure_kwargs"] = _figure_kwargs(
                backend, size, -(-len(labels) // columns), columns, options.get("figure_kwargs", {})
            )
            plot_collection = PlotCollection.wrap(panels, backend=backend, **options)
            if backend == "plotly":
                # The margins of ArviZ's styles leave the titles under the toolbar.
                plot_collection.viz["figure"].item().update_layout(margin=PLOTLY_MARGINS)
        return cls(plot_collection, panels, visuals or {})

    def text(self, text: str, width: int | None = None) -> str:
        """Keep the backend from reading a label as TeX or HTML, and wrap it to `width`."""
        if width is not None:
            text = "\n".join(textwrap.fill(line, width) for line in text.splitlines())
        if self.collection.backend == "matplotlib":
            return text.replace("$", r"\$")
        if self.collection.backend == "plotly":
            return html.escape(text, quote=False).replace("$", "&#36;").replace("\n", "<br>")
        if self.collection.backend == "bokeh":
            # An invisible joiner parts the two characters that would open a formula.
            return re.sub(r"(\$(?=\$)|\\(?=[\[(]))", "\\1\u2060", text)
        return text

    def label(self, name: str, texts: str | Sequence[str], width: int | None = None) -> None:
        """Draw the "title", "xlabel" or "ylabel": one text for all the panels, or one for each."""
        each = [texts] * self.panels["panel"].size if isinstance(texts, str) else texts
        self.draw(name, name, lambda i: (self.text(each[i], width),), color="B1")

    def draw(self, name: str, primitive: str, arguments: Arguments, **defaults: Any) -> None:
        """Call a function of the backend on each panel, styled by `visuals[name]`.

        The collection's aesthetic mappings apply to the visuals whose default color is "C0".
        """
        style = get_visual_kwargs(self.visuals, name)
        if style is False:
            return
        function = self._primitive(primitive)
        if primitive == "scatter":
            # A marker's size is its area, except on bokeh. Plotly draws the same area smaller.
            area = defaults.get("size", 36)
            sizes = {"bokeh": area**0.5 + 1, "plotly": 1.7 * area}
            defaults["size"] = sizes.get(self.collection.backend, area)

        def visual(position: xr.DataArray, target: Any, **mapped: Any) -> Any:
            given = arguments(int(position))
            return None if given is None else function(*given, target, **defaults | mapped | style)

        ignored = frozenset() if defaults.get("color") == "C0" else self.collection.aes_set
        self.collection.map(visual, name, data=self.panels, ignore_aes=ignored)

    def set(self, primitive: str, arguments: Arguments, **options: Any) -> None:
        """Set a property of each panel that is not a visual, such as its limits."""
        for position, target in enumerate(self._targets()):
            if (given := arguments(position)) is not None:
                self._primitive(primitive)(*given, target, **options)

    def thin_xticks(self) -> None:
        """Ask matplotlib for few automatic ticks, since it lets them collide in a small panel."""
        if self.collection.backend == "matplotlib":
            for target in self._targets():
                target.locator_params(axis="x", nbins=5)

    def _targets(self) -> list:
        (dim,) = self.panels.dims
        return [self.collection.get_target("panel", {dim: at}) for at in self.panels[dim].values]

    def _primitive(self, name: str) -> Callable:
        return getattr(import_module(f"arviz_plots.backend.{self.collection.backend}"), name)


def _figure_kwargs(
    backend: str, size: tuple[float, float], rows: int, columns: int, given: Mapping[str, Any]
) -> dict[str, Any]:
    width, height = size[0] * columns, size[1] * rows
    defaults: dict[str, Any] = {"figsize": (width, height), "figsize_units": "dots"}
    if backend == "matplotlib":
        # Its text is sized in points, so the room for it is in inches.
        defaults = {"figsize": (width / 100, height / 100), "layout": "constrained"}
    elif backend == "plotly":
        # Its margins come out of the figure, and its gaps are shares of the figure.
        defaults["figsize"] = (width + 100, height + 100)
        defaults |= {"vertical_spacing": 0.36 / rows, "plot_hspace": 0.2 / columns}
    if "figsize" in given:
        defaults.pop("figsize_units", None)
    return defaults | dict(given)


def segments(starts: Array | float, ends: Array | float) -> Array:
    """Interleave the ends of separate strokes with NaN, so that one line draws them all."""
    return np.stack(np.broadcast_arrays(starts, ends, np.nan), axis=-1).ravel()


def band(x: Array, low: Array, high: Array) -> tuple[Array, Array, Array] | None:
    """Pinch a band shut across its NaN gaps, which not every backend can leave unfilled."""
    known = np.isfinite(x + low + high)
    if not known.any():
        return None
    repeats = np.stack([~np.r_[False, known[:-1]], known, ~np.r_[known[1:], False]], axis=1)
    index, role = np.nonzero(repeats & known[:, None])
    return x[index], low[index], np.where(role == 1, high[index], low[index])


def padded(values: Array, share: float = 0.04) -> Limits:
    """Return axis limits that hold the finite values with a margin."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    margin = share * (high - low) or abs(low) / 10 or 1.0
    return float(low - margin), float(high + margin)
