"""Look for a second mode where the hypothesis holds. The way from the draws leads to one only."""

import itertools

import numpy as np

from pymc_relbelief.core.estimates import finite
from pymc_relbelief.core.laws import Array, ScalarLaw, robust_scale
from pymc_relbelief.core.parts import connected_part

THROWS = 128  # for each coordinate; a mode a fifth as wide as it is far takes about 20
SCOUTS = 256, 1024  # the fewest and the most
FOREIGN = 6.0  # standard deviations from the known points
NEWTON_STEPS = 4
MAX_KEPT = 3  # coordinates that are tried as the one which a mirror image keeps
SPREAD_DRAWS = 4000
SPREADS = 1.25 ** np.arange(16)  # up to 28 times, which takes a few draws 80 deviations out
BRANCH_SCOUTS = 256  # among which a branch with a fiftieth of the mass is all but sure to be
RETREATS = 1.0, 1.0, 0.4, 0.4, 0.15, 0.15, 0.05  # shares of the way back to a draw
MAX_GROUPS = 48  # of coordinates that retreat together
DISPLACED = 3.5  # standard deviations, by which a coordinate marks a branch
FOREIGN_BRANCH = 1.5  # and by which it lies beyond all the known points
LOWER = 6.0  # nats below those points at which a scout still counts


def throw(points: Array, axes: Array, scale: Array, rng: np.random.Generator) -> Array:
    """Move one or two of these coordinates of each point by 3 to 60 standard deviations."""
    scouts, count = points.copy(), len(points)
    for chance in (1, 0.3):
        chosen = rng.choice(axes, count)
        throws = rng.choice([-1, 1], count) * 10 ** rng.uniform(0.5, 1.8, count)
        scouts[np.arange(count), chosen] += throws * scale[chosen] * (rng.random(count) < chance)
    return scouts


def find_rivals(law: ScalarLaw, known: Array, rng: np.random.Generator) -> Array:
    """Return points about as probable as the `known` ones but far from them, the best first.

    Scouts keep the coordinates that the quantity depends on, and so its value. Each throws a few
    of the others far out, from where the known points or the draws have them.
    """
    free = law.density.continuous & ~law.relevant_coordinates
    if not free.any():
        return known[:0]
    count = int(np.clip(THROWS * free.sum(), *SCOUTS))
    starts = known[rng.integers(len(known), size=count)]
    homes = law.draws.points[rng.integers(len(law.draws.points), size=count)]
    starts = np.where(free & (rng.random((count, 1)) < 0.5), homes, starts)
    scouts = throw(starts, np.flatnonzero(free), law.draws.scale, rng)
    spread = np.maximum(robust_scale(known), law.draws.scale)
    foreign = free & (np.abs(scouts - np.median(known, axis=0)) > FOREIGN * spread)
    heights = law.density.log(scouts)
    floor = np.median(law.density.log(known)) - LOWER
    (high,) = np.nonzero(foreign.any(axis=1) & (heights > floor))
    if len(high):
        # In many dimensions, a start may be so high that it stays high however it is thrown.
        high = high[heights[high] > law.density.log(starts[high]) - LOWER]
    if len(high):  # another branch of the quantity may depend on what was thrown
        high = high[np.isclose(law.quantity(scouts[high]), law.quantity(starts[high]), 1e-9, 0)]
    if len(high):  # a mode of what is independent of the quantity leaves its law as it is
        linked = foreign[high][:, connected_part(law, rng).axes].any(axis=1)
        high = high[linked | _interacts(law, starts[high], scouts[high], homes[high])]
    return scouts[high[np.argsort(-heights[high])]]


def other_branches(law: ScalarLaw, known: Array, lower: float, rng: np.random.Generator) -> Array:
    """Return a point from each other branch within `lower` nats of the `known` far points.

    Far out, a range or a maximum may be led by elements that lead at no draw. The draws are
    spread about their middle until some pass the known value, and those are drawn back in.
    """
    homes, value = law.draws.thinned(SPREAD_DRAWS), np.median(law.quantity(known))
    centre, side = np.median(homes, axis=0), np.sign(value - law.middle_values[1])
    # An element that leads at none of the draws has no slope there, so all of them are spread.
    offsets, found, count = (homes - centre) * law.density.continuous, [], 0
    for factor in SPREADS:
        for sign in (1, -1):
            points = homes + (sign * factor - 1) * offsets
            (passed,) = np.nonzero(side * (law.quantity(points) - value) >= 0)
            found.append(points[passed[:BRANCH_SCOUTS]])
            count += len(found[-1])
        if count >= BRANCH_SCOUTS:
            break
    points = np.concatenate(found)
    if not len(points):
        return points
    homes, heights = homes[rng.integers(len(homes), size=len(points))], law.density.log(points)
    for share in RETREATS:
        for group in np.array_split(rng.permutation(len(centre)), min(len(centre), MAX_GROUPS)):
            moved = points.copy()
            moved[:, group] += (share * (homes - points) * law.density.continuous)[:, group]
            reached = law.density.log(moved)
            better = (reached > heights) & (side * (law.quantity(moved) - value) >= 0)
            points[better], heights[better] = moved[better], reached[better]
    high = heights > np.median(law.density.log(known)) - lower
    high &= outside(points, known, FOREIGN_BRANCH * law.draws.scale)
    points = points[high][np.argsort(-heights[high])]
    displaced = np.sign(points - centre) * (np.abs(points - centre) > DISPLACED * law.draws.scale)
    return points[np.sort(np.unique(displaced, axis=0, return_index=True)[1])]


def outside(points: Array, known: Array, margin: Array) -> Array:
    """Mark the points that lie beyond the known ones, by this margin, in some coordinate."""
    low, high = np.quantile(known, [0.002, 0.998], axis=0) + np.outer([-1, 1], margin)
    return np.any((points < low) | (points > high), axis=1)


def mirror_images(law: ScalarLaw, known: Array) -> Array:
    """Return the images of far points through the draws, if the quantity has their values there.

    A tail of `abs(x)` lies on both sides of the draws, and chains are pulled to the nearer.
    """
    own, values = law.relevant_coordinates, law.quantity(known)
    mirrored = 2 * np.median(law.draws.thinned(256), axis=0) - known
    # A scale among the quantity's coordinates has moved far, and stays where it is.
    moved = np.abs(np.median(mirrored - known, axis=0)) / law.draws.scale * own
    kept = np.argsort(-np.nan_to_num(moved))[: min(own.sum(), MAX_KEPT)]
    masks = [own, *(own & (np.arange(len(own)) != axis) for axis in kept if own.sum() > 1)]
    options = [np.where(mask, mirrored, known) for mask in masks]
    misses = [np.median(np.abs(law.quantity(each) - values)) for each in options]
    # A monotone quantity ends twice as far from its value as the draws are.
    near = np.less(misses, 0.6 * np.median(np.abs(values - law.middle_values[1])))
    found = [_image(law, known, each, mirrored) for each in itertools.compress(options, near)]
    found = [each for each in found if len(each)]
    return max(found, key=lambda each: np.median(law.density.log(each)), default=known[:0])


def _image(law: ScalarLaw, known: Array, images: Array, mirrored: Array) -> Array:
    """Bring mirror images to the values of the known points; none if that leads back to those."""
    own, values = law.relevant_coordinates, law.quantity(known)
    for _ in range(NEWTON_STEPS):
        found, gradients = law.quantity_gradient(images)
        steps = gradients * law.draws.scale**2
        images += finite(((values - found) / np.vecdot(steps, gradients))[:, None] * steps)
    apart = np.abs(np.median(images - known, axis=0)) > FOREIGN * robust_scale(known)
    if not apart.any() or np.median(np.abs(law.quantity(images) - values)) > values.std():
        return known[:0]
    # Slopes that moved with the quantity follow it to the other side. A noise scale does not.
    options = images, np.where(own | ~law.density.continuous, images, mirrored)
    return max(options, key=lambda each: np.median(law.density.log(each)))


def _interacts(law: ScalarLaw, starts: Array, scouts: Array, homes: Array) -> Array:
    """Mark the throws that gain more or less where the quantity has its usual values."""
    log, own = law.density.log, law.relevant_coordinates
    at_home = log(np.where(own, homes, scouts)) - log(np.where(own, homes, starts))
    return ~np.isclose(log(scouts) - log(starts), at_home, 0, 1e-3)
