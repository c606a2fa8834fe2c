"""Test independent draws against a density, by the detailed balance of Metropolis moves.

If x follows the density and a is the probability of accepting a symmetric step to y, then
a h(x, y) has mean 0 for every h that changes sign when x and y are swapped. This needs no
gradient and no normalising constant, and holds at walls and for integers.
"""

import numpy as np

from pymc_relbelief.core.laws import Array, Density

SIGMAS = 6.0  # a sound sampler fails one statistic in 5e8
SEPARATE = 16  # coordinates, up to which each has statistics of its own too
MAX_SHRINKS = 12  # by a factor of 4 each: data may know a parameter 1e7 times better than its prior
USEFUL = 0.25  # a rate of acceptance below which most moves tell nothing


def in_balance(density: Density, points: Array, columns: slice, rng: np.random.Generator) -> bool:
    """Whether the `columns` of the draws follow the density, given their other columns.

    Each draw moves in one of those coordinates. The density is always called with all the rows,
    so it may hold other data for each.
    """
    own, heights = points[:, columns], density.log(points)
    count, size = own.shape
    rows, chosen = np.arange(count), rng.integers(size, size=count)
    kept = np.isfinite(heights)

    def log_ratio(steps: Array) -> Array:
        moved = points.copy()
        moved[rows, columns.start + chosen] += steps
        ratio = density.log(moved) - heights
        return np.where(ratio < np.inf, ratio, -np.inf)

    # The difference of two other draws is symmetric, and has the scale of the marginal law.
    steps = own[rows - 1, chosen] - own[rows - 2, chosen]
    continuous = density.continuous[columns].all()
    steps = steps * 10 ** -rng.random(count) if continuous else np.where(steps == 0, 1, steps)
    forward = log_ratio(steps)
    for _ in range(MAX_SHRINKS):
        if np.mean(forward[kept] > -1) > USEFUL or (not continuous and np.abs(steps).max() == 1):
            break
        steps = steps / 4 if continuous else np.sign(steps) * np.ceil(np.abs(steps) / 4)
        forward = log_ratio(steps)

    ordered = np.sort(own[:512], axis=0)
    low, centre, high = ordered[(np.array([0.16, 0.5, 0.84]) * len(ordered)).astype(int)]
    width = np.where(high > low, high - low, 1)
    # The element before is the likeliest to be correlated with the one that moves.
    before = ((own[rows, chosen - 1] - centre[chosen - 1]) / width[chosen - 1]).clip(-1, 1)
    terms = np.zeros((count, 5))
    for step, ratio in ((steps, forward), (-steps, log_ratio(-steps))):
        midway = ((own[rows, chosen] + step / 2 - centre[chosen]) / width[chosen]).clip(-1, 1)
        # A wrong place, scale, shape or dependence; the log ratio shows a conditional scale.
        features = np.column_stack(
            [np.ones(count), midway, np.sin(4.5 * midway), before * (size > 1)]
        )
        swapped = np.column_stack([np.sign(step)[:, None] * features, ratio.clip(-3, 3)])
        terms += np.exp(np.minimum(ratio, 0))[:, None] * np.nan_to_num(swapped)
    groups = [kept, *(kept & (chosen == each) for each in range(size * (1 < size <= SEPARATE)))]
    # Scaled by their own root sum of squares, even skewed sums have light tails.
    return all(
        np.all(np.abs(terms[each].sum(axis=0)) <= SIGMAS * np.linalg.norm(terms[each], axis=0))
        for each in groups
    )
