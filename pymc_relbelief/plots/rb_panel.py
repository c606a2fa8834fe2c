"""Where each visual of `plot_rb` goes in one panel. A visual that does not apply is None."""

import numpy as np
import xarray as xr
from matplotlib.ticker import MaxNLocator

from pymc_relbelief.core.laws import Array
from pymc_relbelief.plots.common import Limits, band, padded, segments
from pymc_relbelief.results import wording
from pymc_relbelief.results.digits import Digits

SHOWN_MASS = (0.002, 0.995)  # a longer tail would squeeze the bulk out of sight
BAR_SPACING = 0.07  # of the curve's height
LARGEST_LOG = 690.0  # whose exp leaves room for the axis's margins


class Panel:
    """One stored row, drawn as RB, as log RB or as densities."""

    def __init__(self, row: xr.Dataset, kind: str) -> None:
        row = row.isel(point=np.flatnonzero(~np.isnan(row["grid"].values)))
        self.row = {name: variable.values for name, variable in row.variables.items()}
        self.kind = kind
        self.countable = row["kind"].item() in wording.COUNTABLE
        self.x, self.discrete = self.row["grid"], self.row["curve_discrete"].astype(bool)
        is_density = kind == "density"
        self.y = self.row["posterior_density"] if is_density else self._height("curve_log_rb")
        self.base = float(kind == "rb")
        delta = np.nan_to_num(self.row["delta"])
        self.null = np.array([self.row["ref_low"], self.row["ref_high"]])
        if self.null[0] == self.null[1]:
            self.null += [-delta, delta]
        self.asked = np.flatnonzero(self.row["region_pieces"])

        bulk = self._bulk()
        regions = self.row["region"].ravel()
        shown = np.r_[bulk, self.null, regions[np.isfinite(regions)]]
        self.low, self.high = self._height_range(bulk, padded(shown, 1e-9))
        self.x_limits = padded(np.r_[shown - 0.5, shown + 0.5] if self.countable else shown)
        self.step = BAR_SPACING * (self.high - self.low)
        self.bars = self.low - self.step * (1 + np.arange(len(self.asked)))
        self.y_limits = (
            self.low - self.step * (len(self.asked) + 0.8),
            self.high + (4.3 if is_density else 2.9) * self.step,
        )

    def _height(self, name: str, errors: float = 0) -> Array:
        log = self.row[name] + (errors * self.row[f"{name}_mcse"] if errors else 0)
        if self.kind == "rb":
            return np.exp(np.minimum(log, LARGEST_LOG))
        return np.where(np.isfinite(log), log, np.nan)

    def _bulk(self) -> Array:
        """Return the ends of the part of the grid where the posterior is visible."""
        heights = np.nan_to_num(self.row["posterior_density"], posinf=0)
        smooth = np.isfinite(self.x) & ~self.discrete
        mass = heights * self.discrete
        if smooth.sum() > 1:
            # The narrower side, since a far reference value stands alone on the grid.
            gaps = np.diff(self.x[smooth])
            mass[smooth] = heights[smooth] * np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
        if not mass.sum() > 0 or (self.countable and self.discrete.sum() <= 15):
            return self.x[np.isfinite(self.x)]
        order = np.argsort(self.x)
        return self.x[order[np.searchsorted(mass[order].cumsum() / mass.sum(), SHOWN_MASS)]]

    def _height_range(self, bulk: Array, shown: Limits) -> Limits:
        inside = (self.x >= shown[0]) & (self.x <= shown[1])
        if self.kind != "density":
            heights = np.r_[self.y[inside], self.base, self._height("log_rb"), 0]
            low, high = np.nanmin(heights), np.nanmax(heights)
            return (low, high) if high - low > 1e-6 else (low - 1, high + 1)
        heights = np.fmax(self.y, self.row["prior_density"])
        smooth = np.isfinite(heights) & ~self.discrete
        top = np.nanmax(heights[inside & self.discrete], initial=0)
        if smooth.any():
            # Reading the curve away from its ends keeps a pole from flattening the rest.
            across = np.linspace(bulk.min(), bulk.max(), 60)[1:-1]
            top = max(top, np.interp(across, self.x[smooth], heights[smooth]).max())
        return 0.0, top or 1.0

    def _subset(self, y: Array, where: Array) -> tuple | None:
        if not np.isfinite(y[where]).any():
            return None
        return self.x[where], np.where(np.isfinite(y), y, np.nan)[where]

    def _parted(self, x: Array, *heights: Array) -> tuple:
        """Break a line before a lone far point, since the curve is no chord in between."""
        gaps = np.diff(x)
        beside = np.fmax(np.r_[np.nan, gaps][:-1], np.r_[gaps, np.nan][1:])
        wide = gaps > np.maximum(10 * beside, (self.x_limits[1] - self.x_limits[0]) / 10)
        return tuple(np.insert(part, np.flatnonzero(wide) + 1, np.nan) for part in (x, *heights))

    def _spans(self, pieces: Array) -> Array:
        """Give the pieces a visible width, and end an unresolved one where the curve ends."""
        resolved = self.x[~np.isnan(self.row["curve_log_rb"])]
        ends = padded(resolved, 1e-9) if len(resolved) else self.x_limits
        pieces = np.where(np.isnan(pieces), ends, pieces)
        narrow = (pieces[:, :1] == pieces[:, 1:]) * 0.006 * (self.x_limits[1] - self.x_limits[0])
        return np.clip(
            pieces + np.array([-1, 1]) * (0.4 if self.countable else narrow), *self.x_limits
        )

    def _shade(self, pieces: Array) -> tuple | None:
        x = segments(*self._spans(pieces).T)
        return band(x, np.full(len(x), self.low), np.full(len(x), self.high + self.step))

    def _key(self, across: float, line: int, text: str) -> tuple:
        left, right = self.x_limits
        return (
            left + across * (right - left),
            self.y_limits[1] - (1 + 1.4 * line) * self.step,
            text,
        )

    def curve(self) -> tuple | None:
        """Return the line through the continuous part."""
        line = self._subset(self.y, ~self.discrete)
        return line and self._parted(*line)

    def band(self) -> tuple | None:
        """Return the curve ± 2 MCSE."""
        if self.kind == "density":
            return None
        limits = self.low, self.high + self.step
        low, high = (np.clip(self._height("curve_log_rb", size), *limits) for size in (-2, 2))
        return band(*self._parted(*(part[~self.discrete] for part in (self.x, low, high))))

    def points(self) -> tuple | None:
        """Return the values that have probability."""
        return self._subset(self.y, self.discrete)

    def stems(self) -> tuple | None:
        """Return strokes from the line of no evidence, or from zero, to the points."""
        if (points := self.points()) is None:
            return None
        return segments(points[0], points[0]), segments(self.base, points[1])

    def prior(self) -> tuple | None:
        """Return the prior density."""
        line = self._subset(self.row["prior_density"], ~self.discrete & (self.kind == "density"))
        return line and self._parted(*line)

    def prior_points(self) -> tuple | None:
        """Return the prior probabilities."""
        return self._subset(self.row["prior_density"], self.discrete & (self.kind == "density"))

    def prior_text(self) -> tuple | None:
        """Return the key that tells the prior from the posterior."""
        if self.kind != "density":
            return None
        return self._key(0.98, 1, "grey: prior")

    def ref_line(self) -> tuple | None:
        """Return the line RB = 1."""
        return None if self.kind == "density" else (np.array(self.x_limits), np.full(2, self.base))

    def ref_value(self) -> tuple | None:
        """Return the reference value, or the finite ends of an interval."""
        ends = np.unique([self.row["ref_low"], self.row["ref_high"]])
        ends = ends[np.isfinite(ends)]
        if not len(ends):
            return None
        return segments(ends, ends), segments(np.full(len(ends), self.low), self.high + self.step)

    def ref_interval(self) -> tuple | None:
        """Return the shade over a hypothesis that has width."""
        return self._shade(self.null[None]) if self.null[0] < self.null[1] else None

    def ref_point(self) -> tuple | None:
        """Return RB at the reference value."""
        height = self._height("log_rb")
        if (
            self.kind == "density"
            or self.row["ref_low"] != self.row["ref_high"]
            or np.isnan(height)
        ):
            return None
        return self.row["ref_low"][None], np.atleast_1d(height)

    def plausible_region(self) -> tuple | None:
        """Return the shade over the values with evidence in favor."""
        return self._shade(self.row["plausible_region"][: int(self.row["plausible_pieces"])])

    def region(self) -> tuple | None:
        """Return a bar for each relative surprise region."""
        if not len(self.asked):
            return None
        counts = self.row["region_pieces"][self.asked].astype(int)
        regions = zip(self.row["region"][self.asked], counts, strict=True)
        pieces = np.concatenate([region[:count] for region, count in regions])
        heights = np.repeat(self.bars, counts)
        return segments(*self._spans(pieces).T), segments(heights, heights)

    def region_text(self) -> tuple | None:
        """Return each bar's probability."""
        text = ", ".join(f"{100 * prob:g}%" for prob in self.row["ci_prob"][self.asked])
        return self._key(0.98, 0, f"bar: {text}") if text else None

    def lrse(self) -> tuple | None:
        """Return the estimate, on the bars."""
        if np.isnan(self.row["lrse"]) or not len(self.asked):
            return None
        return np.full(len(self.bars), self.row["lrse"]), self.bars

    def evidence_text(self) -> tuple | None:
        """Return RB of the hypothesis, and the status where it is not ok."""
        row, digits = self.row, Digits()
        rb = digits.ratio(float(row["log_rb"]), float(row["log_rb_mcse"]))
        rb = rb or digits.bounds(float(row["log_rb_lower"]), float(row["log_rb_upper"]), True)
        status = "" if row["status"] == "ok" else f"[{row['status']}]"
        text = f"RB {rb if rb[0] in '<>' else f'= {rb}'} {status}" if rb else status
        return self._key(0.02, 0, text) if text else None

    def ticks(self) -> tuple | None:
        """Return ticks at the values of a quantity that takes only a few, or a few long ones."""
        if not self.countable:
            places = np.asarray(MaxNLocator(4).tick_values(*self.x_limits))
            places = places[(places >= self.x_limits[0]) & (places <= self.x_limits[1])]
            texts = [f"{place:.10g}" for place in places.round(12) + 0.0]
            return (places.tolist(), texts) if 4 < max(map(len, texts), default=0) < 10 else None
        values = self.x[self.discrete & (self.x >= self.x_limits[0]) & (self.x <= self.x_limits[1])]
        if not 0 < len(values) <= 15:
            return None
        texts = [wording.write_member(value, self.row["kind"].item()) for value in values]
        stride = 1 + len(texts) * max(map(len, texts)) // 20
        return values[::stride].tolist(), texts[::stride]
