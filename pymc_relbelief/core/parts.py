"""The coordinates that a quantity's law depends on, where the rest are independent of them.

Only those need to be sampled anew. The rest may be hard to sample, as spiked priors are.
"""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.laws import Array, Density, ScalarLaw

PROBES = 64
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
            walled=whole.walled,
        )


def connected_part(law: ScalarLaw, rng: np.random.Generator) -> Part:
    """Grow the quantity's coordinates by all whose gradient they change."""
    draws = law.draws.points[law.draws.spread_order]
    everything = Part(np.arange(draws.shape[1]), draws)
    # What no draw depends on may matter further out: another branch, or another mode.
    some = draws[:PROBES]
    throws = rng.normal(size=some.shape) * 10 ** rng.uniform(0.3, 1.4, (len(some), 1))
    wild = some + throws * law.draws.scale * law.density.continuous
    inside = law.relevant_coordinates | law.slopes(wild).any(axis=0) | ~law.density.continuous
    first, second = np.vstack([some, wild]), np.tile(draws[-PROBES:], (2, 1))
    gradient = law.density.log_and_gradient(first)[1]
    while not inside.all():
        moved = law.density.log_and_gradient(np.where(inside, second, first))[1]
        linked = inside | _differ(moved, gradient).any(axis=0)
        if linked.sum() == inside.sum():
            break
        inside = linked
    # Gradients miss what jumps, so the split is confirmed on the functions themselves.
    crossed = np.where(inside, second, first), np.where(inside, first, second)
    sums = (law.density.log(a) + law.density.log(b) for a, b in ((first, second), crossed))
    if _differ(*sums).any() or _differ(law.quantity(crossed[0]), law.quantity(second)).any():
        return everything
    return Part(np.flatnonzero(inside), draws) if inside.any() else everything


def _differ(one: Array, other: Array) -> Array:
    """Compare finite values. The model may overflow at a wild point."""
    return np.isfinite(one + other) & ~np.isclose(one, other, ROUNDING, ROUNDING)
