"""The coordinates that a quantity's law depends on, where the rest are independent of them.

Only those need to be sampled anew. The rest may be hard to sample, as spiked priors are.
"""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.laws import Array, Density, ScalarLaw

PROBES = 8
ROUNDING = 1e-9  # a relative change that is no dependence


@dataclass(frozen=True)
class Part:
    """Some coordinates, and draws that supply the others."""

    axes: Array
    others: Array  # whole points

    @property
    def is_whole(self) -> bool:
        """Whether no coordinate is left out."""
        return len(self.axes) == self.others.shape[1]

    def completed(self, points: Array, fixed: bool = False) -> Array:
        """Fill in the other coordinates: from the draws in turn, or if `fixed` from the first."""
        if self.is_whole:
            return points
        whole = self.others[np.arange(len(points)) * (not fixed) % len(self.others)]
        whole[:, self.axes] = points
        return whole

    def density(self, whole: Density) -> Density:
        """Return a density of these coordinates, up to a constant that all such densities share."""
        if self.is_whole:
            return whole

        def log_and_gradient(points: Array) -> tuple[Array, Array]:
            log, gradient = whole.log_and_gradient(self.completed(points, True))
            return log, gradient[:, self.axes]

        return Density(
            lambda points: whole.log(self.completed(points, True)),
            log_and_gradient,
            whole.continuous[self.axes],
            whole.cost,
        )


def connected_part(law: ScalarLaw, rng: np.random.Generator) -> Part:
    """Grow the quantity's coordinates by all whose gradient they change."""
    draws = law.draws.points[law.draws.spread_order()]
    everything = Part(np.arange(draws.shape[1]), draws)
    first, second = draws[:PROBES], draws[-PROBES:]
    # A branch that no draw takes may depend on more coordinates than the draws show.
    wild = draws[:64] + 10 * law.draws.scale * rng.normal(size=draws[:64].shape)
    wild = np.where(law.density.continuous, wild, draws[:64])
    inside = law.relevant_coordinates() | law.slopes(wild).any(axis=0) | ~law.density.continuous
    gradient = law.density.log_and_gradient(first)[1]
    while not inside.all():
        moved = law.density.log_and_gradient(np.where(inside, second, first))[1]
        linked = inside | ~np.isclose(moved, gradient, ROUNDING, 0).all(axis=0)
        if linked.sum() == inside.sum():
            break
        inside = linked
    # Gradients miss what jumps, so the split is confirmed on the functions themselves.
    for one, other in ((draws[:64], draws[-64:]), (wild, wild[::-1])):
        crossed = np.where(inside, one, other), np.where(inside, other, one)
        if not np.array_equal(law.quantity(crossed[0]), law.quantity(one), equal_nan=True):
            return everything
    logs = [law.density.log(each) for each in (first, second)]
    logs += [law.density.log(np.where(inside, *pair)) for pair in ((first, second), (second, first))]
    if not inside.any() or not np.allclose(logs[0] + logs[1], logs[2] + logs[3], ROUNDING, 1e-7):
        return everything
    return Part(np.flatnonzero(inside), draws)
