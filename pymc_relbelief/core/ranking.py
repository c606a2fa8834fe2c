"""Rank a quantity's values by RB: the strength, the estimate and the regions."""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.belief import Region
from pymc_relbelief.core.laws import Array

TIE = 1e-9
SHIFTS = np.array([0, -1, 1, -3, 3])  # errors by which a threshold is moved
HAIR = 1e-8  # the relative width of an opening: above rounding, and below any printed digit


@dataclass(frozen=True)
class Ranking:
    """Small pieces of the posterior, across each of which log RB runs from `low` up by `rise`.

    Row 0 holds the estimates. The other rows are replicates that carry their errors.
    """

    low: Array
    rise: Array
    mass: Array

    def mass_below(self, thresholds: Array, rows: slice = slice(None)) -> Array:
        """Return the posterior probability that log RB is at most each row's threshold."""
        share = (thresholds + TIE)[:, None] - self.low[rows]
        share /= self.rise[rows]
        return np.vecdot(share.clip(0.0, 1.0, out=share), self.mass[rows])

    def shifted(self, threshold: float, error: float) -> float:
        """Return the error of that probability for an error of the threshold, even near a peak."""
        if not error:
            return 0.0
        below = self.mass_below(threshold + error * SHIFTS, slice(1))
        return float(np.abs((below[1:] - below[0]) / SHIFTS[1:]).max())

    def threshold(self, content: float) -> tuple[float, float]:
        """Return the largest log RB with at least `content` at or above it, and that content."""
        order = np.argsort(self.low[0] + self.rise[0] / 2)
        rank = np.searchsorted(np.cumsum(self.mass[0, order]), 1 - content)
        nearby = order[max(rank - 4, 0) : rank + 5]
        levels = np.sort(np.append(self.low[0, nearby], self.low[0, nearby] + self.rise[0, nearby]))
        # Each level twice: with and without an atom that lies on it.
        levels = levels[np.append(True, levels[1:] > levels[:-1] + 2 * TIE)]
        levels = (levels[:, None] + [-2 * TIE, 0]).ravel()
        below = self.mass_below(levels, slice(1))
        k = min(max(int(below.searchsorted(1 - content + 1e-12)) - 1, 0), len(levels) - 2)
        if k % 2 == 0:
            return float(levels[k]), float(1 - below[k])
        return float(np.interp(1 - content, below[k : k + 2], levels[k : k + 2])), content


def runs(inside: Array) -> tuple[Array, Array]:
    """Return the first and the last index of each run of True."""
    padded = np.concatenate([[False], inside, [False]])
    (changes,) = (padded[1:] != padded[:-1]).nonzero()
    return changes[::2], changes[1::2] - 1


def curve_pieces(levels: Array, log_rb: Array, threshold: float) -> Array:
    """Return the intervals of levels above a threshold; infinite where they run off the curve."""
    pieces = []
    for first, last in zip(*runs(log_rb > threshold), strict=True):
        ends = []
        for inner, outer, open_end in ((first, first - 1, -np.inf), (last, last + 1, np.inf)):
            if not 0 <= outer < len(levels):
                ends.append(open_end)
                continue
            share = (log_rb[inner] - threshold) / (log_rb[inner] - log_rb[outer])
            ends.append(levels[inner] + share * (levels[outer] - levels[inner]))
        pieces.append(ends)
    return np.array(pieces).reshape(-1, 2)


def without(intervals: Array, atoms: Array) -> Array:
    """Cut intervals open at these values, which have mass of their own and a lower RB."""
    for atom in atoms:
        (hit,) = np.nonzero(~(intervals[:, 0] > atom) & ~(intervals[:, 1] < atom))
        if len(hit):
            low, high = intervals[hit[0]]
            gap = HAIR * max(abs(atom), np.nan_to_num(high - low, nan=1, posinf=1))
            parts = np.array([[low, atom - gap], [atom + gap, high]])
            parts = parts[~(parts[:, 0] > parts[:, 1])]
            intervals = np.concatenate([intervals[: hit[0]], parts, intervals[hit[0] + 1 :]])
    return intervals


def join(curve: Array, items: Array, content: float) -> Region:
    """Combine the curve's intervals with those of the discrete values that they do not hold."""
    if len(curve) and len(items):
        held = np.any((items[:, :1] >= curve[:, 0]) & (items[:, 1:] <= curve[:, 1]), axis=1)
        items = items[~held]
    pieces = np.concatenate([curve, items])
    pieces = pieces[np.argsort(np.fmin(*pieces.T))]
    # Levels that are apart may round to one value, next to a bound.
    repeated = np.append(False, np.all(pieces[1:] == pieces[:-1], axis=1))[: len(pieces)]
    return Region(pieces[~repeated], content)
