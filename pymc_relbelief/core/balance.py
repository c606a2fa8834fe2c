"""Test independent draws against a density, by the detailed balance of Metropolis moves.

If x follows the density and a is the probability of accepting a symmetric step to y, then
a h(x, y) has mean 0 for every h that changes sign when x and y are swapped. This needs no
gradient and no normalising constant, and holds at walls and for integers.
"""

import numpy as np

from pymc_relbelief.core.laws import Array, PointFunction

SIGMAS = 6.0  # a sound sampler fails one statistic in 5e8
DECADES = 2.0  # of step lengths, since a hierarchy's conditional scales are below its marginal ones
SEPARATE = 16  # coordinates, up to which each has statistics of its own too
ATOM = 0.01  # nats, by which no smooth density changes over a few units of rounding


def in_balance(
    log: PointFunction,
    points: Array,
    columns: slice,
    continuous: bool,
    rng: np.random.Generator,
    together: bool = False,
) -> bool:
    """Whether the `columns` of the draws follow the density, given their other columns.

    Each draw moves in one of those coordinates, or in all `together`, which keeps any linear
    constraint. Draws at an atom of a continuous variable are left out.
    """
    own = points[:, columns]
    count, size = own.shape
    rows, chosen = np.arange(count), rng.integers(size, size=count)
    moving = np.full(own.shape, together) | (np.arange(size) == chosen[:, None])
    # The difference of two other draws is symmetric, and has the right scale.
    steps = (np.roll(own, 1, axis=0) - np.roll(own, 2, axis=0)) * moving
    if continuous:
        steps *= 10 ** -(DECADES * rng.random((count, 1)) ** 2) / (size**0.5 if together else 1)
    elif not together:
        steps = np.where(steps == 0, moving, steps)

    def gain(change: Array) -> Array:
        moved = points.copy()
        moved[:, columns] += change
        return log(moved) - heights

    heights = log(points)
    kept = np.isfinite(heights)
    if continuous:
        nudge = moving * (4 * np.spacing(np.abs(own)) + 1e-300)
        if (jumps := np.abs(gain(nudge)) > ATOM).any():
            kept &= ~(jumps & (np.abs(gain(-nudge)) > ATOM))
    ordered = np.sort(own[:512], axis=0)
    low, centre, high = ordered[(np.array([0.16, 0.5, 0.84]) * len(ordered)).astype(int)][:, chosen]
    terms = np.zeros((count, 3))
    for sign in (1, -1):
        ratio, step = gain(sign * steps), sign * steps[rows, chosen]
        ratio = np.where(ratio < np.inf, ratio, -np.inf)
        midway = (own[rows, chosen] + step / 2 - centre) / np.where(high > low, high - low, 1)
        # A wrong scale or dependence shows in the first, and a wrong place or shape in the others.
        swapped = [ratio.clip(-3, 3), np.sign(step), np.sign(step) * midway.clip(-1, 1)]
        terms += np.exp(np.minimum(ratio, 0))[:, None] * np.nan_to_num(np.column_stack(swapped))
    groups = [kept, *(kept & (chosen == each) for each in range(size * (1 < size <= SEPARATE)))]
    # Scaled by their own root sum of squares, even skewed sums have light tails.
    return all(
        np.all(np.abs(terms[each].sum(axis=0)) <= SIGMAS * np.linalg.norm(terms[each], axis=0))
        for each in groups
    )
