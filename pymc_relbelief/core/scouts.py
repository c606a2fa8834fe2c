"""Look for a second mode where the hypothesis holds. The way from the draws leads to one only."""

import itertools

import numpy as np

from pymc_relbelief.core.estimates import finite
from pymc_relbelief.core.landmarks import FLANKS
from pymc_relbelief.core.laws import Array, ScalarLaw, robust_scale
from pymc_relbelief.core.parts import connected_part

THROWS = 128  # for each coordinate; a mode a fifth as wide as it is far takes about 20
SCOUTS = 256, 1024  # the fewest and the most
FOREIGN = 6.0  # standard deviations from the known points
NEWTON_STEPS = 4
MAX_KEPT = 3  # coordinates that are tried as the one which a mirror image keeps
MAX_RETURNS = 1000  # and of the others, each of which takes one evaluation
SPREAD_DRAWS = 4000
SPREADS = np.outer(1.25 ** np.arange(16), [1, -1]).ravel()  # to 28 times: 80 deviations out
BRANCH_SCOUTS = 512  # among which a branch with a fiftieth of the mass is all but sure to be
KNOWN_SCOUTS = 32
RETREATS = 1.0, 0.5, 0.25  # shares of the way back to the middle
TRADES = np.geomspace(0.2, 0.02, 40)  # and of it either way, which end within a nat of a summit
MAX_GROUPS = 48  # of coordinates that retreat together
APART = 3.0  # standard deviations between two summits, or a third of their way out
MAX_BRANCHES = 12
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


def branch_points(law: ScalarLaw, known: Array, lower: float, rng: np.random.Generator) -> Array:
    """Return the summit of each branch at the value of some far points, the highest first.

    Far out, a range or a maximum may be led by elements that lead at no draw, and a coordinate
    with several modes may have another. Summits `lower` nats below the highest are left out.
    """
    if not law.corners and not multimodal(law).any():
        return known[:0]
    homes, values = law.draws.thinned(SPREAD_DRAWS), law.quantity(known)
    centre, value = np.median(homes, axis=0), np.median(values)
    side, free = np.sign(value - law.middle_values[1]), law.density.continuous

    def passes(points: Array) -> Array:
        return side * (law.quantity(points) - value) >= 0

    # The draws are spread about their middle until enough of them pass that value.
    points = known[side * (values - value) >= 0][:KNOWN_SCOUTS]
    for factor in SPREADS:
        spread = homes + (factor - 1) * (homes - centre) * free
        points = np.concatenate([points, spread[passes(spread)][:BRANCH_SCOUTS]])
        if len(points) >= BRANCH_SCOUTS:
            break
    heights = law.density.log(points)

    def climb(shares: Array) -> None:
        moved = points + shares * free * (centre - points)
        reached = law.density.log(moved)
        better = (reached > heights) & passes(moved)
        points[better], heights[better] = moved[better], reached[better]

    groups = rng.permutation(len(centre)) % MAX_GROUPS
    for share in RETREATS:
        for group in np.unique(groups):
            climb(share * (groups == group))
    # The coordinates that are still far out trade their distances.
    for size in TRADES:
        climb(size * rng.standard_normal(points.shape))
    points = points[np.argsort(-heights)][: np.sum(heights > heights.max() - lower)]
    summits: list[Array] = []
    while len(points) and len(summits) < MAX_BRANCHES:
        summits.append(points[0])
        points = points[~near(points[:1], points, law)[0]]
    return np.reshape(summits, (-1, len(centre)))


def multimodal(law: ScalarLaw) -> Array:
    """Mark the quantity's coordinates that have several modes."""
    # The prior and the posterior may each have marked a coordinate's one peak.
    peaks = np.bincount(law.density.landmarks[0], minlength=len(law.density.continuous))
    return law.relevant_coordinates & (peaks // len(FLANKS) > 2)


def near(summits: Array, points: Array, law: ScalarLaw) -> Array:
    """Mark, in a row for each summit, the points that lie on its branch."""
    away = np.abs(summits - np.median(law.draws.thinned(256), axis=0))
    reach = np.maximum(APART * law.draws.scale, away / 3)
    return np.all(np.abs(points - summits[:, None]) <= reach[:, None], axis=2)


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
    whole = np.where(own | ~law.density.continuous, images, mirrored)
    # Nor does the scale of group effects that do, which is the one whose return gains most.
    moved = np.abs(np.median(whole - images, axis=0)) / law.draws.scale
    returns = np.argsort(-finite(moved))[:MAX_RETURNS, None] == np.arange(len(own))
    trials = np.where(returns, images[0], whole[0])
    scaled = np.where(returns[law.density.log(trials).argmax()], images, whole)
    return max(images, whole, scaled, key=lambda each: np.median(law.density.log(each)))


def _interacts(law: ScalarLaw, starts: Array, scouts: Array, homes: Array) -> Array:
    """Mark the throws that gain more or less where the quantity has its usual values."""
    log, own = law.density.log, law.relevant_coordinates
    at_home = log(np.where(own, homes, scouts)) - log(np.where(own, homes, starts))
    return ~np.isclose(log(scouts) - log(starts), at_home, 0, 1e-3)
