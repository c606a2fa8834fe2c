"""Vectors whose elements each have a coordinate, and factors of the density, of their own."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_relbelief.core.laws import Array, Law, PointFunction
from pymc_relbelief.core.scouts import FOREIGN, LOWER, THROWS, throw
from pymc_relbelief.core.support import Support

NOBODY, SEVERAL = -1, -2
PROBES = 64
STATIONS = (-6, -3, -1, 0, 1, 3, 6)  # standard deviations along a coordinate
HOMES = 64  # draws from which scouts are thrown, again and again
MAX_SCOUTS = 4096
NEWTON_STEPS = 8


@dataclass(frozen=True)
class Separation:
    """Each element's own coordinate, and a matrix that sums the factors which it enters."""

    coordinates: Array
    factors: sparse.csr_array

    def slopes(self, law: Law, support: Support) -> Array:
        """Return the levels' slopes along their own coordinates: (stretches, draws, elements)."""
        points, levels = law.draws.thinned(PROBES), []
        for station in STATIONS:
            moved = points.copy()
            moved[:, self.coordinates] += station * law.draws.scale[self.coordinates]
            levels.append(support.level(law.quantity(moved)))
        return np.diff(levels, axis=0) / np.diff(STATIONS)[:, None, None]

    def monotone(self, law: Law, support: Support) -> Array:
        """Mark the elements that move one way along their own coordinate."""
        slopes = self.slopes(law, support)
        return np.all(np.all(slopes > 0, axis=0) | np.all(slopes < 0, axis=0), axis=0)

    def has_rivals(
        self, law: Law, elements: Array, levels: Array, support: Support, rng: np.random.Generator
    ) -> Array:
        """Mark the elements whose level also holds in a second mode, as `find_rivals` would.

        An element's move to its level changes only its own factors, so a scout serves them all.
        """
        assert law.density.factors is not None
        shared = np.setdiff1d(np.flatnonzero(law.density.continuous), self.coordinates)
        if not len(shared):
            return np.zeros(len(elements), bool)
        axes, factors, summands = (
            self.coordinates[elements],
            self.factors[elements],
            law.density.factors,
        )

        def heights(points: Array) -> Array:
            landed, step = points.copy(), 1e-4 * law.draws.scale[axes]
            for _ in range(NEWTON_STEPS):
                gaps = support.level(law.quantity(landed)[:, elements]) - levels
                if not np.any(np.abs(gaps) > 1e-6 * (1 + np.abs(levels))):
                    break
                landed[:, axes] += step
                slopes = (support.level(law.quantity(landed)[:, elements]) - levels - gaps) / step
                landed[:, axes] -= step + np.nan_to_num(gaps / slopes)
            before = summands(points)
            return before.sum(axis=1)[:, None] + (factors @ (summands(landed) - before).T).T

        homes = law.draws.thinned(HOMES)
        usual, found = heights(homes), np.zeros(len(elements), bool)
        count = int(np.clip(THROWS * len(shared), THROWS, MAX_SCOUTS))
        for _ in range(-(-count // len(homes))):
            scouts = throw(homes, shared, law.draws.scale, rng)
            foreign = np.any(np.abs(scouts - homes) > FOREIGN * law.draws.scale, axis=1)
            if foreign.any():
                found |= np.any(heights(scouts[foreign]) > usual[foreign] - LOWER, axis=0)
        return found


def separate(law: Law, support: Support) -> Separation | None:
    """Find a variable whose coordinates each move one element, and no factor in common.

    Of several, take the one along which the elements run straightest, since it reaches furthest.
    """

    def bend(separation: Separation) -> float:
        sizes = np.abs(separation.slopes(law, support))
        return float(np.median(np.nan_to_num(sizes.max(axis=0) / sizes.min(axis=0), nan=np.inf)))

    found = list(_separations(law))
    return min(found, key=bend) if len(found) > 1 else next(iter(found), None)


def _separations(law: Law) -> Iterator[Separation]:
    point, scale = law.draws.points[:1], law.draws.scale
    assert law.density.factors is not None
    for block in law.blocks:
        axes = np.arange(point.shape[1])[block]
        if len(axes) < law.values.shape[1] or not law.density.continuous[block].all():
            continue
        owners = _owners(law.quantity, point, axes, scale)
        if owners.min() < 0 or len(np.unique(owners)) < len(owners):
            continue
        # A factor's dependence can switch off at a point, so look at a few.
        found = [
            _owners(law.density.factors, p[None], axes[owners], scale) for p in law.draws.thinned(3)
        ]
        factor_owners = np.max(found, axis=0)
        if np.all((found == factor_owners) | np.equal(found, NOBODY)) and np.min(found) > SEVERAL:
            owned = np.flatnonzero(factor_owners >= 0)
            entries = np.ones(len(owned)), (factor_owners[owned], owned)
            shape = len(owners), len(factor_owners)
            yield Separation(axes[owners], sparse.csr_array(entries, shape=shape))


def _owners(function: PointFunction, point: Array, axes: Array, scale: Array) -> Array:
    """Tell which of the axes moves each output, by moving half of them for each binary digit."""
    digits = np.arange(len(axes).bit_length())
    halves = (np.arange(len(axes)) >> digits[:, None] & 1).astype(bool)
    points = np.repeat(point, 2 * len(digits) + 1, axis=0)
    points[1:, axes] += np.concatenate([halves, ~halves]) * scale[axes] * (0.5 + np.sin(axes) / 4)
    outputs = function(points)
    moved = np.abs(outputs[1:] - outputs[0]) > 1e-13 * (np.abs(outputs[0]) + 1e-3)
    ones, zeros = np.split(moved, 2)
    owners = np.where(np.all(ones != zeros, axis=0), 2**digits @ ones, SEVERAL)
    return np.where(moved.any(axis=0), owners, NOBODY)
