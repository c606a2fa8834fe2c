"""The range of a quantity."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, special

from pymc_relbelief.core.laws import Array, Law, ScalarLaw

LEVEL_LIMIT = 745.0  # the log of the smallest float
ROUNDING = 1e-14  # a few dozen roundings, as on the diagonal of a correlation matrix
OVERSHOOT = 1.1  # of the step that a straight quantity would need
MAX_APPROACHES = 600  # each gains a digit on one of a maximum's branches


@dataclass(frozen=True)
class Support:
    """The bounds of a quantity. They define its *level*, a scale that is unbounded."""

    low: float = -np.inf
    high: float = np.inf

    @cached_property
    def is_whole_line(self) -> bool:
        """Whether there is no bound."""
        return math.isinf(self.low) and math.isinf(self.high)

    def level(self, value: Array | float) -> Array:
        """Map values to levels: the identity, a log or a logit."""
        if self.is_whole_line:
            return np.asarray(value, float).clip(-1e300, 1e300)
        above = _log_gap(np.subtract(value, self.low), self.low) if np.isfinite(self.low) else 0
        below = _log_gap(np.subtract(self.high, value), self.high) if np.isfinite(self.high) else 0
        return np.asarray(above - below)

    def value(self, level: Array | float) -> Array:
        """Map levels back to values."""
        if self.is_whole_line:
            return np.asarray(level)
        if np.isfinite(self.low) and np.isfinite(self.high):
            return self.low + (self.high - self.low) * special.expit(level)
        if np.isfinite(self.low):
            return self.low + np.exp(level)
        return self.high - np.exp(-level)

    def slope(self, value: Array) -> Array:
        """Return the derivative of the level."""
        if self.is_whole_line:
            return np.ones(np.shape(value))
        return 1 / (value - self.low) + 1 / (self.high - value)

    def bound(self, side: int) -> float:
        """Return the lower bound for side -1 and the upper for +1."""
        return self.low if side < 0 else self.high


def _log_gap(gap: Array, bound: float) -> Array:
    """Take the log. A value that has rounded onto its bound lies just past those that have not."""
    least = max(math.ulp(bound) / 4, 5e-324)
    return np.minimum(np.log(np.maximum(gap, least)), LEVEL_LIMIT)


def find_supports(prior: Law, rng: np.random.Generator) -> list[Support]:
    """Find each element's bounds by pushing prior draws far out until the quantity saturates."""
    values, points = prior.values[:512], prior.draws.points[:512]
    step = np.maximum(np.ptp(points, axis=0) / 6, 1) * prior.density.continuous
    # A monotone quantity has its bounds in two corners, which random pushes would miss.
    gradients = [prior.element(0).slopes(points[:4]).sum(axis=0), np.ones(len(step))]
    corners = np.sign(np.nan_to_num(gradients))
    pushes = rng.normal(size=(60, len(step))) * (rng.random((60, len(step))) < 0.6)
    pushes = np.concatenate([pushes, corners, -corners]) * step
    starts = np.resize(points, pushes.shape)
    near, far = (
        np.concatenate([prior.quantity(starts + size * pushes) for size in sizes])
        for sizes in ((10, 60, 1e7), (1e14,))
    )
    low_quartile, high_quartile = np.quantile(values, [0.25, 0.75], axis=0, method="nearest")
    spread = np.where(high_quartile > low_quartile, high_quartile - low_quartile, values.std(0))
    bounds = []
    for side in (-1, 1):
        drawn = prior.values.max(axis=0) if side > 0 else -prior.values.min(axis=0)
        pushed = np.fmax.reduce(side * near, axis=0)
        furthest = np.fmax.reduce([drawn, pushed, np.fmax.reduce(side * far, axis=0)])
        bound = np.where(furthest - np.fmax(drawn, pushed) <= 1e-7 * spread, furthest, np.inf)
        # Where pushing gets no further than the draws, the extreme is at a finite point.
        at_many = np.sum(side * np.concatenate([near, far]) >= bound - 1e-7 * spread, axis=0) > 1
        for index in np.flatnonzero(np.isfinite(bound) & ~at_many):
            law = prior.element(int(index))
            starts = law.draws.points[np.argsort(side * law.values)[-2:]]
            ends = np.array([climb(law, start, side) for start in starts])
            tops = side * law.quantity(ends)
            if np.ptp(tops) > 1e-4 * spread[index] or 0 < -tops.max() < 0.1 * spread[index]:
                # Corners stop a climb short. Most quantities that have them stop at 0.
                tops = np.zeros(2) if _stops_at(law, ends[0], side, 0.0, spread[index]) else tops
            agreed = np.ptp(tops) <= 1e-4 * spread[index]
            bound[index] = max(tops.max(), bound[index]) if agreed else np.inf
        bounds.append(side * _tidy(bound, spread) + 0.0)
    return [Support(float(low), float(high)) for low, high in zip(*bounds, strict=True)]


def with_cornered_bound(support: Support, prior: ScalarLaw, value: float) -> Support:
    """Take a value beyond the prior's draws as a bound, if it is reached and cannot be passed.

    Corners stop a climb short of such a bound, as of the largest of k shares at 1 / k.
    """
    side = int(value > prior.values.max()) - int(value < prior.values.min())
    if not side or not support.low < value < support.high:
        return support
    start = prior.draws.points[np.argmax(side * prior.values)]
    if not _stops_at(prior, start, side, value, float(np.ptp(prior.middle_values))):
        return support
    return replace(support, **{"low" if side < 0 else "high": value})


def _stops_at(law: ScalarLaw, start: Array, side: int, value: float, spread: float) -> bool:
    (last,) = law.quantity(approach(law, start, side, value)[None])
    return bool(-1e-15 * abs(value) <= side * (value - last) <= 1e-9 * spread)


def _tidy(bound: Array, spread: Array) -> Array:
    """Round a bound that is within numerical error of a short decimal."""
    rounded = np.round(bound, 3)
    return np.where(np.abs(bound - rounded) <= 1e-6 * np.minimum(spread, 1), rounded, bound)


def climb(law: ScalarLaw, start: Array, side: int, bound: float | None = None) -> Array:
    """Move towards the quantity's extreme. Squaring the gap to a known bound smooths a cone."""

    def objective(point: Array) -> tuple[float, Array]:
        value, gradient = law.quantity_gradient(point[None])
        gradient = np.nan_to_num(gradient[0])
        if bound is None:
            return -side * value[0], -side * gradient
        return (value[0] - bound) ** 2, 2 * (value[0] - bound) * gradient

    options = {"gtol": 0, "ftol": 0, "maxfun": 100}
    return optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x


def approach(law: ScalarLaw, start: Array, side: int, bound: float) -> Array:
    """Go towards a value by Polyak's steps, which corners do not stop.

    They overshoot, so they end beyond the value unless it is a bound.
    """
    point, best, gaps = start, start, []
    for _ in range(MAX_APPROACHES):
        (value,), (gradient,) = law.quantity_gradient(point[None])
        gaps.append(side * (bound - value))
        # Within rounding of a bound, the gradient may cancel, and the next step go anywhere.
        best = point if gaps[-1] <= min(gaps) else best
        step = OVERSHOOT * (bound - value) * gradient / (gradient @ gradient)
        stalled = len(gaps) > 60 and gaps[-1] > gaps[-60] / 2
        if gaps[-1] <= 1e-15 * gaps[0] or stalled or not np.isfinite(step).all():
            break
        point = point + step
    return best
