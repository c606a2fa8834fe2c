"""The set on which a quantity is at its bound, as a distance is at 0, and the way to it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_relbelief.core.estimates import finite
from pymc_relbelief.core.laws import Array, ScalarLaw
from pymc_relbelief.core.support import ROUNDING, approach, climb

ARRIVED = 1e-17  # a squared distance, relative to the typical one
MAX_NEWTON_STEPS = 40
MAX_AXIS_CHOICES = 12
MAX_BRANCHES = 16  # each takes a ray through every draw
MAX_FAILURES = 3  # descents that lead to no new branch, as where a corner stops Newton's method


@dataclass(frozen=True)
class Valley:
    """A set that each flat parallel to `normals` meets in one point. It may be curved."""

    bound: float
    point: Array
    normals: Array  # orthonormal rows
    degree: float  # the gap to the bound grows as the distance to this power
    scale: float  # a typical distance of the draws from the set
    gap: float  # and a typical gap

    def offsets(self, law: ScalarLaw, points: Array) -> Array:
        """Return the vectors, within those flats, from the set to the points."""
        start = points - (points - self.point) @ self.normals.T @ self.normals
        return points - self.descend(law, start)

    def feet(self, law: ScalarLaw, points: Array) -> Array:
        """Return the points of the set that lie in the same flats as these."""
        return points - self.offsets(law, points)

    def holds(self, law: ScalarLaw, points: Array) -> Array:
        """Mark the points that lie in this set."""
        return np.linalg.norm(self.offsets(law, points), axis=1) < 1e-3 * self.scale

    def gaps(self, law: ScalarLaw, points: Array) -> Array:
        """Return the gaps to the bound as squared distances, in units of the typical one."""
        return np.nan_to_num(_gaps(law, points, self.bound) / self.gap, nan=np.inf) ** (
            2 / self.degree
        )

    def descend(self, law: ScalarLaw, points: Array, arrived: float = ARRIVED) -> Array:
        """Move points within their flats to the set, by Newton's method."""
        points, rank = points.copy(), len(self.normals)
        gaps = self.gaps(law, points)
        active = np.flatnonzero(gaps > arrived)
        nudges = 1e-5 * self.scale * np.vstack([np.zeros(points.shape[1]), self.normals])
        for _ in range(MAX_NEWTON_STEPS):
            if not len(active):
                break
            nudged = (points[active, None] + nudges).reshape(-1, points.shape[1])
            values, gradients = law.quantity_gradient(nudged)
            gap = (values - self.bound) / self.gap
            factor = 2 / self.degree * np.abs(gap) ** (2 / self.degree) / gap / self.gap
            slopes = np.nan_to_num(factor[:, None] * gradients @ self.normals.T, posinf=0, neginf=0)
            slopes = slopes.reshape(len(active), rank + 1, rank)
            hessians = (slopes[:, 1:] - slopes[:, :1]) / (1e-5 * self.scale)
            sizes, axes = np.linalg.eigh(hessians)
            sizes = np.maximum(np.abs(sizes), 1e-9 * np.abs(sizes).max(axis=1)[:, None] + 1e-300)
            steps = (axes @ (slopes[:, :1] @ axes / sizes[:, None]).mT)[..., 0] @ self.normals
            stuck = np.ones(len(active), dtype=bool)
            for size in (1, 0.3, 0.1, 0.01):
                trial = points[active[stuck]] - size * steps[stuck]
                trial_gaps = self.gaps(law, trial)
                better = trial_gaps < 0.999 * gaps[active[stuck]]
                moved = active[stuck][better]
                points[moved], gaps[moved] = trial[better], trial_gaps[better]
                stuck[stuck] = ~better
                if not stuck.any():
                    break
            active = active[~stuck & (gaps[active] > arrived)]
        return points


def _gaps(law: ScalarLaw, points: Array, bound: float) -> Array:
    """Return the gaps to a bound beyond rounding, which keeps an entropy from reaching log(k)."""
    return np.maximum(np.abs(law.quantity(points) - bound) - ROUNDING * abs(bound), 0)


def nearest(law: ScalarLaw, valleys: Sequence[Valley], points: Array) -> Array:
    """Return the index of the valley that is nearest to each point."""
    return np.argmin(
        [np.linalg.norm(each.offsets(law, points), axis=1) for each in valleys], axis=0
    )


def find_valleys(law: ScalarLaw, bound: float, side: int, rng: np.random.Generator) -> list[Valley]:
    """Find the branches of the set where the quantity equals its bound; none if rays cannot serve.

    Only those are kept that hold a share of the mass there.
    """
    points = law.draws.thinned(48)
    gaps = np.abs(law.quantity(points) - bound)
    first = _valley_below(law, points[np.argsort(gaps)[len(gaps) // 8]], bound, side, rng)
    if first is None:
        return []
    # Another branch may lie far from the draws, or mirror them.
    reach = np.resize([1, 3, 10, 30], len(points))[:, None] * law.draws.scale
    starts = np.vstack([points, -points[:8], points + reach * rng.normal(size=points.shape)])
    starts = np.where(law.density.continuous, starts, np.resize(points, starts.shape))
    valleys, failures = [first], 0
    while len(starts) and failures < MAX_FAILURES:
        ends = valleys[-1].descend(law, starts)
        starts = ends[~np.any([each.holds(law, ends) for each in valleys], axis=0)]
        starts = starts[np.argsort(first.gaps(law, starts))] if len(starts) else starts
        while len(starts) and failures < MAX_FAILURES:
            found, starts = _valley_below(law, starts[0], bound, side, rng), starts[1:]
            # A curved set is described well only near the draws, so that is where two are compared.
            feet = found.feet(law, points) if found else points
            if found and not any(each.holds(law, feet).mean() > 0.5 for each in valleys):
                valleys.append(found)
                break
            failures += 1
        if len(valleys) > MAX_BRANCHES:
            return []
    if len(valleys) == 1:
        return valleys
    # The mass within a gap grows as this power of it, so the lowest power has all of the limit.
    powers = np.array([len(each.normals) / each.degree for each in valleys])
    heights = np.array([law.density.log(each.feet(law, points)).max() for each in valleys])
    heights[powers > powers.min() + 0.1] = -np.inf
    valleys = [each for each, at in zip(valleys, heights, strict=True) if at > heights.max() - 20]
    return valleys if len({len(each.normals) for each in valleys}) == 1 else []


def _valley_below(
    law: ScalarLaw, point: Array, bound: float, side: int, rng: np.random.Generator
) -> Valley | None:
    """Go down from a point to the set where the quantity equals its bound, if rays can cover it."""
    points = law.draws.thinned(48)
    gaps = np.abs(law.quantity(points) - bound)
    for squared in (None, bound):
        point = climb(law, point, side, squared)
        if _gaps(law, point[None], bound)[0] < 1e-15 * np.median(gaps):
            break
    else:
        point = approach(law, point, side, bound) if law.corners else point
    relevant = np.flatnonzero(law.relevant_coordinates)
    spread = points.std(axis=0) * law.density.continuous
    count = (30 if law.corners else 2) * len(relevant) + 8  # each shows one branch of a maximum
    # Single axes show the directions in which the quantity grows far more slowly than in others.
    moves = np.vstack([rng.normal(size=(count, len(point))), np.eye(len(point))[relevant]])
    if law.corners:  # at a tie, the gradient of a maximum is the sum of its branches'
        moves += 1e-2 * rng.normal(size=moves.shape)
    gradients = finite(law.quantity_gradient(point + 1e-7 * spread * moves)[1])
    gradients = finite(gradients / np.linalg.norm(gradients, axis=1, keepdims=True))
    _, sizes, directions = np.linalg.svd(gradients, full_matrices=False)
    normals = directions[sizes > 1e-4 * sizes[0]]
    if not len(normals):
        return None
    offsets = (points - point) @ normals.T @ normals
    near, far = (np.abs(law.quantity(point + size * offsets) - bound) for size in (1e-3, 2e-3))
    degree = round(float(np.median(np.log2(far / near))), 2)
    if not 0.2 < degree < 8:
        return None
    scale = float(np.median(np.linalg.norm(offsets, axis=1)))
    valley = Valley(bound, point, normals, degree, scale, float(np.median(gaps)))
    valley = replace(valley, point=valley.descend(law, point[None], 0)[0])

    # A curved set may cross its normal flats twice, but a condition such as x = f(y) has one x.
    choices = itertools.islice(itertools.combinations(relevant, len(normals)), MAX_AXIS_CHOICES)
    for flat in (normals, *(np.eye(len(point))[list(axes)] for axes in choices)):
        candidate = replace(valley, normals=flat)
        feet = candidate.feet(law, points)
        if np.all(candidate.gaps(law, feet) < 10 * ARRIVED):
            if flat is normals and np.allclose(feet, points - offsets, 0, 1e-4 * scale):
                return candidate
            starts = (points, feet + 2 * scale * rng.normal(size=(len(points), len(flat))) @ flat)
            if all(np.allclose(candidate.descend(law, s), feet, 0, 1e-4 * scale) for s in starts):
                return candidate
    return None
