"""Look for a second mode where the hypothesis holds. The way from the draws leads to one only."""

import numpy as np

from pymc_relbelief.core.laws import Array, ScalarLaw, robust_scale

SCOUTS = 1024
FOREIGN = 6.0  # standard deviations from the known points
LOWER = 6.0  # nats below those points at which a scout still counts


def find_rivals(law: ScalarLaw, known: Array, rng: np.random.Generator, slack: float = 1) -> Array:
    """Return points about as probable as the `known` ones but far from them, the best first.

    Scouts keep the coordinates that the quantity depends on, and so its value. Each throws a few
    of the others far out, from where the known points or the draws have them.
    """
    free = law.density.continuous & ~law.relevant_coordinates()
    if not free.any():
        return known[:0]
    count = int(SCOUTS / slack)
    scouts = known[rng.integers(len(known), size=count)]
    homes = law.draws.points[rng.integers(len(law.draws.points), size=count)]
    scouts = np.where(free & (rng.random((count, 1)) < 0.5), homes, scouts)
    for chance in (1, 0.3):
        axes = rng.choice(np.flatnonzero(free), count)
        throws = rng.choice([-1, 1], count) * 10 ** rng.uniform(0.5, 1.8, count)
        scouts[np.arange(count), axes] += (
            throws * law.draws.scale[axes] * (rng.random(count) < chance)
        )
    heights = law.density.log(scouts) - np.median(law.density.log(known))
    spread = np.maximum(robust_scale(known), law.draws.scale / 2)
    foreign = np.any(free & (np.abs(scouts - np.median(known, axis=0)) > FOREIGN * spread), axis=1)
    order = np.argsort(-heights)
    return scouts[order[(foreign & (heights > -LOWER))[order]]]
