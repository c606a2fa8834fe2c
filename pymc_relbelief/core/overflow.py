"""Draws that overflowed, or rounded onto a bound, are mass in a tail and not an atom."""

import numpy as np

from pymc_relbelief.core.laws import Array, PointFunction

MIN_JUDGED = 10  # rounded draws; with fewer, the draws beside them may be missing by chance


def redraw_tails(
    points: Array, columns: slice, log: PointFunction, rng: np.random.Generator
) -> Array:
    """Replace each infinite value in the `columns` by a draw from beyond the last finite one.

    On a log or logit scale, a density that is a power of the distance to its bound has an
    exponential tail, whose rate is the slope of `log`. A row with no such tail becomes NaN.
    """
    sides = np.zeros(points.shape, np.int8)
    sides[:, columns] = np.where(np.isinf(points), np.sign(points), 0)[:, columns]
    finite = np.isfinite(points)
    lowest = points.min(axis=0, where=finite, initial=np.inf)
    highest = points.max(axis=0, where=finite, initial=-np.inf)
    edges = np.where(sides == 0, points, np.where(sides > 0, highest, lowest))
    redrawn = edges.copy()
    for column, side in ((c, s) for s in (-1, 1) for c in np.flatnonzero((sides == s).any(axis=0))):
        rows = sides[:, column] == side
        step = side * (np.arange(points.shape[1]) == column)
        rates = log(edges[rows] - step) - log(edges[rows])
        rates = np.where((rates > 0) & (rates < np.inf), rates, np.nan)
        # A tail has more draws in its last length than beyond it. An atom on the bound has not.
        depths = side * (edges[rows, column][0] - points[finite[:, column], column])
        beside = np.sum(depths * np.fmin.reduce(rates) < 1)
        if rows.sum() >= MIN_JUDGED and beside < min(rows.sum(), len(depths)) / 4:
            rates[:] = np.nan
        redrawn[rows, column] += side * rng.standard_exponential(len(rates)) / rates
    return redrawn
