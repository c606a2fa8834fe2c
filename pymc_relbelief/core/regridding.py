"""Repeat a comparison on finer grids, where its curve shows that it needs more nodes."""

from collections.abc import Callable

import numpy as np

from pymc_relbelief.core.comparison import Comparison
from pymc_relbelief.core.interpolation import interpolate
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.layout import Layout

MAX_REGRIDS = 3  # which leave 1/216 of an interval around a jump
NEW_NODES = np.arange(1, 6) / 6
CROWDING = 0.02  # of the draws, between two new nodes: twice what a region may misplace


def on_finer_grids(compare: Callable[[Array], Comparison], layout: Layout) -> Comparison:
    """Call `compare` with more and more extra nodes, until the curve is fine enough."""
    extra = np.zeros(0)
    for _ in range(MAX_REGRIDS):
        comparison = compare(extra)
        (fine,) = interpolate([comparison])
        if fine is None or not fine.is_coarse or not len(fine.coarse):
            return comparison
        extra = np.append(extra, divided(fine.coarse, layout))
    return compare(extra)


def is_coarse(comparison: Comparison) -> bool:
    """Whether more nodes would change what follows from the curve."""
    (fine,) = interpolate([comparison])
    return fine is not None and fine.is_coarse


def divided(intervals: Array, layout: Layout) -> Array:
    """Return new nodes for intervals: evenly spaced, and among the draws if they crowd."""
    nodes, levels = [np.zeros(0)], layout.support.level(layout.continuous)
    for low, high in intervals:
        inside = levels[levels.searchsorted(low, "right") : levels.searchsorted(high)]
        nodes.append(low + (high - low) * NEW_NODES)
        counts = np.diff([0, *inside.searchsorted(nodes[-1]), len(inside)])
        if counts.max() > CROWDING * len(levels):
            nodes.append(inside[(NEW_NODES * len(inside)).astype(int)])
    return np.concatenate(nodes)
