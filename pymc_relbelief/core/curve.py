"""A finely divided curve of log RB, with the posterior mass along it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from pymc_relbelief.core.belief import Curve
from pymc_relbelief.core.estimates import REPLICATES, Estimate, finite
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.landmarks import dips
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.ranking import TIE, runs

# Balanced replication: it keeps the covariance, and shares out a batch that holds a huge term.
MIXING = linalg.hadamard(REPLICATES) / np.sqrt(REPLICATES)
NONE = -1e6  # stands for the log of 0 in arithmetic
ROUGH = 0.5  # nats by which log RB may differ from its rough value where it is not known
DIP = 3.0  # nats between two summits, which noise does not make


@dataclass(frozen=True)
class FineCurve:
    """The continuous part of the RB curve, finely divided. Rows are as in `replicates`."""

    levels: Array
    log_rb: Array  # where it is not `known`, a rough value that serves for ranking
    known: Array
    mass: Array  # below the first level, between each two, and above the last
    log_density: Array
    mcse: Array
    ends: tuple[float, float]  # where the posterior stops on each side, or NaN if it goes on
    unranked: float  # the posterior mass between the ends at which RB is only a guess
    coarse: Array  # intervals of levels, one a row, that need more nodes; the heaviest first
    is_coarse: bool  # whether they would change what follows from the curve
    # For the posterior and the prior, and each cell: the integral of the density over the mass.
    log_excess: Array

    def unsure(self, threshold: float) -> float:
        """Return the error of the mass above a log RB, from the places where RB is not known."""
        if not self._stretches:
            return 0.0
        close = ~self.known[1:] & (np.abs(self.log_rb[0, 1:] - threshold) < ROUGH)
        crossing = sum(mass for low, high, mass in self._stretches if low < threshold < high)
        return float(max(self.mass[0, 1:-1] @ close / 2, crossing / 8))

    @property
    def undecided(self) -> float:
        """A share of the mass whose RB may be on either side of 1, as where it runs along 1."""
        scores = self.log_rb[0] / self.mcse
        low, high = np.minimum(scores[:-1], scores[1:]), np.maximum(scores[:-1], scores[1:])
        # The share of each subcell below -3.5 errors, below 0, and below 3.5 errors.
        below = np.clip((np.array([[-3.5], [0], [3.5]]) - low) / (high - low + TIE), 0, 1)
        masses = np.diff(finite(below), axis=0) @ (self.mass[0, 1:-1] * self.known[1:])
        return float(masses.max() / 4.5)

    @cached_property
    def _stretches(self) -> list[tuple[float, float, float]]:
        """For each stretch where log RB is not known: the range that it may have, and the mass."""
        if self.known.all():
            return []
        found = []
        for first, last in zip(*runs(~self.known), strict=True):
            start = max(first - 1, 0)
            values = self.log_rb[0, start : last + 2]
            found.append((values.min(), values.max(), self.mass[0, start + 1 : last + 2].sum()))
        return found

    @cached_property
    def top(self) -> int:
        """The place of the largest log RB that is known."""
        return int(np.where(self.known, self.log_rb[0], -np.inf).argmax())

    @property
    def has_summits(self) -> bool:
        """Whether log RB has several. Another may then lie beyond the draws."""
        return bool(dips(self.log_rb[0, self.known]).max() > DIP)

    def stored(self, grid: Grid) -> Curve:
        """Thin the curve and put it on the quantity's own scale."""
        values = grid.support.value(self.levels)
        keep = 2 * np.flatnonzero(values[2::2] > values[:-2:2])
        keep = np.append(keep, len(values) - 1)
        values, known = values[keep], self.known[keep]
        log_rb, mcse = (np.where(known, each[keep], np.nan) for each in (self.log_rb[0], self.mcse))
        log_density = self.log_density[keep] + np.log(grid.support.slope(values))
        filled = self.log_rb[0, keep]
        prior = np.where(filled > NONE, np.exp(log_density - filled), np.nan)
        return Curve(values, log_rb, mcse, prior, np.exp(log_density), np.zeros(len(values), bool))


def replicates(estimate: Estimate) -> Array:
    """Stack the estimate, its noisy replicates, and a last row kept for the interpolation error."""
    rows = np.zeros((len(estimate.noise) + 2, len(estimate.log)))
    np.matmul(MIXING, finite(estimate.noise), out=rows[1:-1])
    rows += np.fmin(np.fmax(estimate.log, NONE), -NONE)
    return rows


def spread(rows: Array) -> float:
    """Return the error of a statistic from its value on each row of replicates."""
    deviations = rows[1:] - rows[0]
    return float((deviations[:-1] @ deviations[:-1] / (len(rows) - 2) + deviations[-1] ** 2) ** 0.5)


def peak(curve: FineCurve) -> tuple[Array, Array]:
    """Return the level and the height of each row's known maximum, refined by a parabola."""
    rows = np.arange(len(curve.log_rb))[:, None]
    heights = curve.log_rb if curve.known.all() else np.where(curve.known, curve.log_rb, NONE)
    index = heights[:, 1:-1].argmax(axis=1)[:, None] + np.arange(3)
    x, y = curve.levels[index].T, heights[rows, index].T
    slope = (y[1] - y[0]) / (x[1] - x[0])
    bend = np.minimum(((y[2] - y[1]) / (x[2] - x[1]) - slope) / (x[2] - x[0]), -1e-300)
    level = np.minimum(np.maximum((x[0] + x[1] - slope / bend) / 2, x[0]), x[2])
    height = y[0] + (level - x[0]) * (slope + bend * (level - x[1]))
    smooth = curve.known[index].all(axis=1)
    return np.where(smooth, level, x[1]), np.maximum(np.where(smooth, height, NONE), y.max(axis=0))
