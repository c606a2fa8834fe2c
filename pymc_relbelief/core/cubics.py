"""Local cubic interpolation that keeps clear of jumps, with an estimate of its error."""

from typing import NamedTuple

import numpy as np

from pymc_relbelief.core.laws import Array

SUBCELLS = 8  # into which each interval between two nodes is divided
STEPS = np.arange(SUBCELLS) / SUBCELLS
UNEVEN = 4.0  # times the width of another interval of its cubic, as beside one that was divided
OTHERS = (np.arange(4) + np.arange(1, 4)[:, None]) % 4


class Cubics(NamedTuple):
    """A cubic for each interval."""

    near: Array  # the nodes that it passes through, (intervals, 4)
    weights: Array  # theirs at each fine level, (intervals, 4, subcells)
    doubt: Array  # its error there, (intervals, subcells)

    def through(self, rows: Array) -> Array:
        """Interpolate each row of values at the nodes, giving (rows, intervals, subcells)."""
        fine = np.empty((len(rows), *self.doubt.shape))
        np.matmul(rows.T[self.near].mT, self.weights, out=fine.swapaxes(0, 1))
        return fine


def fit_cubics(nodes: Array, values: Array, usable: Array, noise: Array, kinks: Array) -> Cubics:
    """Choose the cubics through the usable nodes. None reaches across a node that is NaN.

    Each interval takes the cubic through its four nearest nodes, unless one that lies to a side
    is far smoother, as beside a jump (essentially non-oscillatory interpolation). Less is asked
    at the nodes that are marked as likely `kinks`.
    """
    count, widths = len(nodes), nodes[1:] - nodes[:-1]
    differences = np.where(usable, values, np.nan)
    for order in (1, 2, 3):
        differences = (differences[1:] - differences[:-1]) / (nodes[order:] - nodes[:-order])
    third, fourth = (
        np.concatenate([[np.nan] * pad, each, [np.nan] * pad])
        for each, pad in (
            (differences, 2),
            ((differences[1:] - differences[:-1]) / (nodes[4:] - nodes[:-4]), 3),
        )
    )
    interval = np.arange(count - 1)
    options = interval + np.array([[1], [0], [2]])  # two more than the first node of each cubic
    roughness = np.fmin(np.abs(third[options]) * widths**3, np.inf)
    roughness[1:] = np.where(kinks[1:] | kinks[:-1], 2, 8) * roughness[1:] + noise + 1e-3
    choice = options[roughness.argmin(axis=0), interval]
    straight = np.isinf(roughness.min(axis=0))

    near = (choice - 2).clip(0, count - 4) + np.arange(4)[:, None]
    x, levels = nodes[near][..., None], nodes[:-1, None] + widths[:, None] * STEPS
    others = x[OTHERS]
    shares = ((levels - others) / (x - others)).prod(axis=0)
    # Two nodes could be added. One beyond a jump would tell nothing, and one alone tells little.
    sides = np.array([fourth[choice], fourth[choice + 1]])
    wider = np.abs(np.concatenate([[np.nan], third, [np.nan]])[[choice, choice + 2]])
    jumps = (wider > 8 * np.abs(third[choice])) & (wider > 8 * wider[::-1]) | np.isnan(sides)
    jumps |= kinks[near[[0, -1]]] & (np.abs(sides) > 2 * np.abs(sides[::-1]))
    sides = np.where(jumps, 2 * sides[::-1], sides)
    following = np.where(np.abs(sides[0]) > np.abs(sides[1]), *sides)
    doubt = following[:, None] * (levels - x).prod(axis=0)
    rises = np.where(usable[1:] & usable[:-1], values[1:] - values[:-1], 0)
    slopes = np.concatenate([[np.inf], np.fmin(np.abs(rises) / widths, np.inf), [np.inf]])
    # A jump in an interval far narrower than its neighbours barely shows in the differences.
    steep = slopes[1:-1] > 4 * np.maximum(slopes[2:], slopes[:-2])
    unsure = straight | np.isnan(following) | steep
    bulges = rises / np.where(steep, 1, 2)
    # Beside far narrower intervals a cubic magnifies their noise, and a chord may do far better.
    uneven = widths > UNEVEN * (x[1:, :, 0] - x[:-1, :, 0]).min(axis=0)
    if uneven.any():
        signed = np.where(usable[1:] & usable[:-1], rises / widths, np.nan)
        bends = np.concatenate([[np.nan], np.abs(signed[1:] - signed[:-1]), [np.nan]])
        chords = np.fmax(bends[1:], bends[:-1]) * widths
        better = uneven & ~unsure & (chords < np.abs(doubt).max(axis=1))
        bulges[better], straight, unsure = chords[better], straight | better, unsure | better
    if unsure.any():
        doubt[unsure] = bulges[unsure, None] * STEPS * (1 - STEPS)
        near[:, straight] = interval[straight] + np.array([[0], [1], [0], [1]])
        ramps = STEPS * ~np.isnan(widths[straight, None])
        shares[:, straight] = 1 - ramps, ramps, 0 * ramps, 0 * ramps
    return Cubics(near.T, shares.swapaxes(0, 1), doubt)
