"""Estimate one scalar quantity's prior and posterior on paths of its own."""

from collections.abc import Callable

import numpy as np

from pymc_relbelief.core.belief import Question
from pymc_relbelief.core.conclusion import Comparison, Conclusions, conclude
from pymc_relbelief.core.effort import Effort
from pymc_relbelief.core.estimates import Estimate, effective_size
from pymc_relbelief.core.laws import ScalarLaw
from pymc_relbelief.core.layout import Layout, check_prior_mass
from pymc_relbelief.core.side import Side
from pymc_relbelief.core.terrain import Terrain

Laws = tuple[ScalarLaw, ScalarLaw]  # the posterior, then the prior

MAX_REGRIDS = 3  # which leave 1/216 of an interval around a jump
MAX_WIDENING = 25  # of the curve's overhang, to about 60 standard deviations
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
    widen, extra, sizes = np.ones(2), np.zeros(0), (_size(laws[0]), _size(laws[1]))
    grid = layout.grid(question)
    at_bound = (non_centred() or laws) if grid.bound_side else laws
    common = grid, layout, effort, rng
    prior = Side(laws[1], at_bound[1], terrains[1], *common, None, frames_only)
    posterior = Side(laws[0], at_bound[0], terrains[0], *common, prior, frames_only)

    def compared(after: Estimate, before: Estimate) -> Comparison:
        return Comparison(
            grid, after, before, after.over(before), sizes,
            "+".join(dict.fromkeys(posterior.methods + prior.methods)),
            covered=posterior.covered and prior.covered,
            by_frames=posterior.families.survey.turns and prior.families.survey.turns,
        )  # fmt: skip

    def finished(after: Estimate, before: Estimate) -> Comparison:
        before = prior.with_null(before)
        check_prior_mass(grid, before, after)
        return compared(posterior.with_null(after), prior.with_curve(before))

    for remaining in range(MAX_REGRIDS, -1, -1):
        before, after = prior.estimate(grid), posterior.estimate(grid)
        comparison = compared(after, before)
        found = conclude(comparison, question)
        # The hypothesis waits for the last grid, unless the curve needs moved draws too.
        if moved := not (found.ranked or found.flat):
            found = conclude(comparison := finished(after, before), question)
        wider = np.array(_open_sides(found, comparison)) & (widen < MAX_WIDENING)
        coarse = np.zeros((0, 2)) if found.fine is None else found.fine.coarse
        new = (coarse[:, :1] + np.diff(coarse) * NEW_NODES).ravel()
        new = new if len(new) <= MAX_NODES - len(grid.node_levels) else new[:0]
        if remaining <= 2 * moved or not (len(new) or wider.any()):
            break
        widen, extra = np.where(wider, 5 * widen, widen), np.append(extra, new)
        grid = layout.grid(question, (widen[0], widen[1]), extra_nodes=extra)
    return comparison if moved else finished(after, before)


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
