"""Estimate one scalar quantity's prior and posterior on paths of its own."""

from collections.abc import Callable

import numpy as np

from pymc_relbelief.core.belief import Question
from pymc_relbelief.core.conclusion import Comparison, Conclusions, conclude
from pymc_relbelief.core.curve import interpolate
from pymc_relbelief.core.effort import Effort
from pymc_relbelief.core.estimates import effective_size
from pymc_relbelief.core.laws import ScalarLaw
from pymc_relbelief.core.layout import Layout, check_prior_mass
from pymc_relbelief.core.side import Side
from pymc_relbelief.core.terrain import Terrain

Laws = tuple[ScalarLaw, ScalarLaw]  # the posterior, then the prior

WIDENINGS = 2  # each by five, which reaches about 60 standard deviations
REFINEMENTS = 3  # which leave 1/216 of an interval around a jump
NEW_NODES = np.arange(1, 6) / 6
MAX_NODES = 600


def assess(
    laws: Laws,
    terrains: tuple[Terrain, Terrain],
    layout: Layout,
    question: Question,
    effort: Effort,
    rng: np.random.Generator,
    non_centred: Callable[[], Laws | None],
    frames_only: bool = False,
) -> Comparison:
    """Compare a quantity's posterior with its prior, on a grid that is wide and fine enough.

    `non_centred` offers the same laws in coordinates in which a scale can reach zero.
    """
    widen, extra, sizes = (1.0, 1.0), np.zeros(0), [_size(law) for law in laws]
    for _ in range(WIDENINGS + 1):
        grid = layout.grid(question, widen, extra_nodes=extra)
        at_bound = (non_centred() or laws) if grid.bound_side else laws
        common = grid, layout, effort, rng
        prior = Side(laws[1], at_bound[1], terrains[1], *common, None, frames_only)
        posterior = Side(laws[0], at_bound[0], terrains[0], *common, prior, frames_only)
        for remaining in range(REFINEMENTS, -1, -1):
            before, after = prior.estimate(grid), posterior.estimate(grid)
            fine = interpolate(grid, after.over(before), after, before)
            coarse = np.zeros((0, 2)) if fine is None else fine.coarse
            new = (coarse[:, :1] + np.diff(coarse) * NEW_NODES).ravel()
            if not remaining or not 0 < len(new) <= MAX_NODES - len(grid.node_levels):
                break
            extra = np.append(extra, new)
            grid = layout.grid(question, widen, extra_nodes=extra)
        before = prior.with_null(before)
        check_prior_mass(grid, before, after)
        after, before = posterior.with_null(after), prior.with_curve(before)
        comparison = Comparison(
            grid, after, before, after.over(before), (sizes[0], sizes[1]),
            "+".join(dict.fromkeys(posterior.methods + prior.methods)),
            covered=posterior.covered and prior.covered,
        )  # fmt: skip
        low, high = _open_sides(conclude(comparison, question), comparison)
        if not (low or high):
            break
        widen = widen[0] * (5 if low else 1), widen[1] * (5 if high else 1)
    return comparison


def _size(law: ScalarLaw) -> float:
    return effective_size(law.values, law.draws.chains)


def _open_sides(found: Conclusions, comparison: Comparison) -> tuple[bool, bool]:
    """Tell on which sides a region runs off a curve that a wider grid could extend."""
    ends = [region.pieces for region in (*found.regions, found.plausible)]
    open_ends = np.isnan(np.concatenate(ends)).any(axis=0)
    columns = comparison.grid.node_columns
    columns = columns if len(columns) else comparison.grid.item_columns
    if not open_ends.any():
        return False, False
    outermost = comparison.ratio[columns[[0, -1]]]
    low, high = open_ends & outermost.trusted & (outermost.mcse < 0.1)
    return bool(low), bool(high)
