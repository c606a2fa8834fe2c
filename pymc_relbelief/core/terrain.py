"""What is learnt about a density once, for all the quantities on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_relbelief.core.bridge import Normalizer, log_normalizer
from pymc_relbelief.core.gaussian import Gaussian, fit_gaussian
from pymc_relbelief.core.laws import Array, Density, Draws

BRIDGE_EFFORT = 0.25
ANCHORS = 32
MAX_FULL_RANK = 600  # coordinates; a fit's time grows as the cube of its rank
FEWEST_FITTED = 256


@dataclass
class Terrain:
    """A density with its draws. Each property is computed when it is first needed."""

    density: Density
    draws: Draws
    rng: np.random.Generator
    favourite: str | None = None  # the kind of lines that did best for an earlier quantity

    @cached_property
    def _held_out(self) -> tuple[Array, Array]:
        """The draws that paths reach last, and the gradient of the log density at them."""
        dimension = len(self.density.continuous)
        count = max(3 * dimension * (dimension <= MAX_FULL_RANK), FEWEST_FITTED)
        points = self.draws.points[self.draws.spread_order()[-count:]]
        return points, self.scores(points)

    @cached_property
    def _gaussian(self) -> Gaussian:
        points, scores = (each[:, self.density.continuous] for each in self._held_out)
        return fit_gaussian(points, scores)

    @cached_property
    def anchors(self) -> tuple[Array, Array]:
        """A few of those draws and their gradients, to fit paths to."""
        points, scores = self._held_out
        return points[-ANCHORS:], scores[-ANCHORS:]

    @cached_property
    def normalizer(self) -> Normalizer:
        """The density's mass."""
        return log_normalizer(self.density, self.draws, self.rng, BRIDGE_EFFORT)

    def scores(self, points: Array) -> Array:
        """Return the gradient of the log density, or 0 where there is none."""
        gradients = self.density.log_and_gradient(points)[1]
        return np.nan_to_num(gradients, posinf=0, neginf=0) * self.density.continuous

    def times_covariance(self, rows: Array) -> Array:
        """Turn gradients into the moves that follow them, given how the coordinates covary."""
        moves, free = np.zeros(rows.shape), self.density.continuous
        moves[:, free] = self._gaussian.times_covariance(rows[:, free])
        return moves

    def over_precision(self, rows: Array) -> Array:
        """Turn gradients into the moves that each coordinate would make if the rest stood still."""
        return rows * self._conditional_variance

    @cached_property
    def _conditional_variance(self) -> Array:
        return (
            np.fmin(1 / self._held_out[1].var(axis=0), self.draws.scale**2)
            * self.density.continuous
        )
