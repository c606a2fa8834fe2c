"""Coordinates on level sets of a quantity that is monotone along one direction."""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.laws import Array, robust_scale
from pymc_relbelief.core.simulation.experiment import DataSets, Experiment
from pymc_relbelief.core.support import Support

NEWTON_STEPS = 40
LEVEL_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Slider:
    """Slides points along `direction`, in which the level rises, until they reach a level."""

    experiment: Experiment
    support: Support
    direction: Array

    def level_and_gradient(self, points: Array) -> tuple[Array, Array]:
        """Return the level and its gradient."""
        value, gradient = self.experiment.quantity_gradient(points)
        return self.support.level(value), gradient * self.support.slope(value)[:, None]

    def slide(self, points: Array, levels: Array) -> tuple[Array, Array, Array]:
        """Return the points reached, the level's gradient there, and which ones arrived."""
        points, gradients = points.copy(), np.ones_like(points)
        arrived = np.zeros(len(points), bool)
        rows = np.arange(len(points))
        below, above = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
        for iteration in range(NEWTON_STEPS):
            level, gradient = self.level_and_gradient(points[rows])
            miss, slope = levels[rows] - level, gradient @ self.direction
            done = (np.abs(miss) <= LEVEL_TOLERANCE * slope) & (slope < np.inf) & (slope > 0)
            arrived[rows[done]], gradients[rows[done]] = True, gradient[done]
            rows, miss, slope, below, above = (a[~done] for a in (rows, miss, slope, below, above))
            if not len(rows):
                break
            # The bracket is kept relative to the present point.
            below, above = np.where(miss > 0, 0, below), np.where(miss > 0, above, 0)
            limit = 8 * 1.5**iteration
            step = np.where((slope > 0) & (slope < np.inf), miss / slope, np.sign(miss) * limit)
            step = np.nan_to_num(step).clip(-limit, limit)
            inside = (step > below) & (step < above) | np.isinf(above - below)
            step = np.where(inside, step, (below + above) / 2)
            points[rows] += step[:, None] * self.direction
            below, above = below - step, above - step
        return points, gradients, arrived


def find_slider(
    experiment: Experiment, support: Support, points: Array, rng: np.random.Generator
) -> Slider | None:
    """Find a direction along which the quantity rises at all the prior's `points`."""
    values, gradient = experiment.quantity_gradient(points)
    gradient, spread = np.nan_to_num(gradient), robust_scale(points)
    signs = np.where((gradient >= 0).all(axis=0), 1.0, 0) - (gradient <= 0).all(axis=0)
    influence = np.abs(signs) * spread * np.median(np.abs(gradient), axis=0)
    # Along an axis in which the level is linear, the Jacobian is constant and Newton is exact.
    slopes = np.abs(gradient * support.slope(values)[:, None])
    bends = np.nan_to_num(robust_scale(np.log(slopes)), nan=np.inf)
    axes = sorted(np.flatnonzero(influence), key=lambda j: (bends[j] > 1e-6, -influence[j]))[:3]
    directions = [signs * spread * (np.arange(len(signs)) == axis) for axis in axes]
    if len(axes) > 1:
        together = signs * np.median(spread[influence > 0])
        directions.insert(int(np.sum(bends[axes] <= 1e-6)), together)
    levels = rng.permutation(support.level(values))
    sliders = [Slider(experiment, support, direction) for direction in directions]
    arrivals = [slider.slide(points, levels)[2].mean() for slider in sliders]
    if not sliders or max(arrivals) < 0.5:
        return None
    return sliders[int(np.argmax(np.array(arrivals) >= max(arrivals) - 0.01))]


class Chart:
    """The joint density on each data set's level set, as a function of all coordinates but one.

    Its integral is the joint density of the data and the level.
    """

    def __init__(self, datasets: DataSets, slider: Slider, near: Array, levels: Array) -> None:
        self._datasets, self._slider, self._levels = datasets, slider, levels
        direction = slider.direction
        self._pivot = int(np.argmax(np.abs(direction)))
        self.kept = np.arange(len(direction)) != self._pivot
        self._anchors, gradient, _ = slider.slide(near, levels)
        # Starting on the tangent plane saves most of the sliding.
        self._tilt = np.nan_to_num(gradient[:, self.kept] / (gradient @ direction)[:, None])

    def log(self, rows: Array, coordinates: Array) -> Array:
        """Return the log density."""
        points, _, log_jacobian = self._embed(rows, coordinates)
        return np.asarray(self._datasets.log_joint(rows, points) + log_jacobian)

    def log_and_gradient(self, rows: Array, coordinates: Array) -> tuple[Array, Array]:
        """Leave out the Jacobian, whose gradient is costly: this only places a proposal."""
        points, normal, log_jacobian = self._embed(rows, coordinates)
        log, gradient = self._datasets.log_joint_and_gradient(rows, points)
        direction = self._slider.direction
        gradient -= normal * (gradient @ direction / (normal @ direction))[:, None]
        arrived = np.isfinite(log_jacobian)
        return np.where(arrived, log, -np.inf), np.where(arrived[:, None], gradient, 0)[
            :, self.kept
        ]

    def coordinates(self, rows: Array, points: Array) -> Array:
        """Return the coordinates of the lines through the points."""
        offsets, direction = points - self._anchors[rows], self._slider.direction
        offsets -= offsets[:, [self._pivot]] / direction[self._pivot] * direction
        return np.asarray(offsets[:, self.kept])

    def _embed(self, rows: Array, coordinates: Array) -> tuple[Array, Array, Array]:
        direction = self._slider.direction
        starts = self._anchors[rows]
        starts[:, self.kept] += coordinates
        starts -= np.einsum("ij,ij->i", self._tilt[rows], coordinates)[:, None] * direction
        points, normal, arrived = self._slider.slide(starts, self._levels[rows])
        log_jacobian = np.log(abs(direction[self._pivot]) / (normal @ direction))
        return points, normal, np.where(arrived, log_jacobian, -np.inf)
