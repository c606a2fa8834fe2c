"""Find the spikes and the separate modes of each coordinate, which quadrature could step over."""

import numpy as np
from scipy import signal

from pymc_relbelief.core.laws import Array, Draws

BLOCK = 24  # sorted draws whose span measures the density, to about a fifth
MAX_BLOCKS = 200
MAX_VALUES = 2e6  # sorted in all, so that a wide model stays quick
PROMINENCE = np.log(4.0)  # of a peak over its surroundings: five errors of their difference
CHANCE = 0.06  # nats by which the deepest of many chance dips grows with the log of their number
FLANKS = np.array([-3.6, -1.5, 0, 1.5, 3.6])  # half widths: 5 and 2 deviations of a normal peak
NARROW = 7.0  # a peak's height times the range of 99% of the draws: 2 if normal, 5 if Laplace


def find_landmarks(draws: Draws, continuous: Array) -> tuple[Array, Array]:
    """Return coordinates, and for each a value at or beside a place where its draws crowd."""
    points = draws.points[:: 1 + int(draws.points.size / MAX_VALUES)]
    if draws.chains:  # a rejected move repeats a draw, and makes no peak
        points = points[np.append(True, (points[1:] != points[:-1]).any(axis=1))]
    blocks = min(len(points) // BLOCK, MAX_BLOCKS)
    axes: list[int] = []
    values: list[float] = []
    if blocks >= 8:
        ordered = np.sort(points.T, axis=1)
        ranks = np.linspace(0, len(points) - 1, blocks + 1).astype(int)
        heights = -np.log(np.maximum(np.diff(ordered[:, ranks]), 1e-300) * blocks)
        ranges = ordered[:, -1 - len(points) // 200] - ordered[:, len(points) // 200]
        parted = dips(heights).max(axis=1) > PROMINENCE + CHANCE * np.log(len(heights))
        narrow = np.exp(heights.max(axis=1)) * ranges > NARROW
        for axis in np.flatnonzero(continuous & (parted | narrow)):
            # The padding lets a peak lie at either end.
            padded = np.concatenate([[-np.inf], heights[axis], [-np.inf]])
            for peak in signal.find_peaks(padded, prominence=PROMINENCE)[0] - 1:
                axes += [int(axis)] * len(FLANKS)
                values += [*_around(ordered[axis, ranks], heights[axis], peak)]
    return np.array(axes, int), np.array(values, float)


def dips(heights: Array) -> Array:
    """Return how far each height lies below the lower of the peaks to its sides, along a row."""
    left, right = (np.maximum.accumulate(heights[..., ::side], axis=-1) for side in (1, -1))
    return np.minimum(left, right[..., ::-1]) - heights


def _around(walls: Array, heights: Array, peak: int) -> Array:
    """Return the middle of a peak and values on its flanks, from where it has fallen by a nat."""
    lower = np.flatnonzero(np.r_[True, heights < heights[peak] - 1, True]) - 1
    low, high = walls[lower[lower < peak][-1] + 1], walls[lower[lower > peak][0]]
    return (low + high) / 2 + FLANKS * (high - low) / 2
