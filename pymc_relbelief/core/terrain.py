"""What is learnt about a density once, for all the quantities on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_relbelief.core.bridge import Normalizer, log_normalizer
from pymc_relbelief.core.gaussian import Gaussian, fit_gaussian
from pymc_relbelief.core.laws import Array, Density, Draws

BRIDGE_EFFORT = 0.25
FEW_BRIDGED = 1000
MAX_THINNED = 40  # coordinates; more of them need every draw
GOOD_BRIDGE_MCSE = 0.008
MAX_DIFFERENCING_COST = 2000  # for one gradient; below it, building the graph costs more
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
        points = self.draws.points[self.draws.spread_order[-count:]]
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
        """The density's mass. A share of the draws mostly gives it well enough."""
        draws, chains = self.draws, max(self.draws.chains, 1)
        stride = len(draws.points) // FEW_BRIDGED
        if stride > 1 and len(self.density.continuous) < MAX_THINNED:
            kept = draws.points.reshape(chains, -1, draws.points.shape[1])[:, ::stride]
            thinned = Draws(np.concatenate(kept), draws.chains)
            found = log_normalizer(self.density, thinned, self.rng, BRIDGE_EFFORT)
            if found.trusted and found.mcse < GOOD_BRIDGE_MCSE:
                return found
        return log_normalizer(self.density, self.draws, self.rng, BRIDGE_EFFORT)

    def scores(self, points: Array) -> Array:
        """Return the gradient of the log density, or 0 where there is none."""
        dimension = points.shape[1]
        if dimension * self.density.cost > MAX_DIFFERENCING_COST:
            gradients = self.density.log_and_gradient(points)[1]
        else:
            nudges = 1e-4 * self.draws.scale * self.density.continuous
            moved = points[:, None] + np.vstack([np.diag(nudges), -np.diag(nudges)])
            logs = self.density.log(moved.reshape(-1, dimension)).reshape(-1, 2, dimension)
            gradients = (logs[:, 0] - logs[:, 1]) / (2 * nudges)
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
