"""Estimate one scalar quantity's prior and posterior on paths of its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pymc_relbelief.core.belief import Question
from pymc_relbelief.core.comparison import Comparison
from pymc_relbelief.core.conclusion import Conclusions, conclude
from pymc_relbelief.core.crowd import Crowd
from pymc_relbelief.core.effort import MAX_SLACK, USABLE_MCSE, Effort
from pymc_relbelief.core.estimates import Estimate, effective_size
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import ScalarLaw
from pymc_relbelief.core.layout import Layout, check_prior_mass
from pymc_relbelief.core.merging import denies, spike_errors, widened
from pymc_relbelief.core.nodes import find_span
from pymc_relbelief.core.regridding import MAX_REGRIDS, divided, is_coarse
from pymc_relbelief.core.side import Side
from pymc_relbelief.core.terrain import Terrain

type Ground = tuple[ScalarLaw, Terrain]

MAX_LATE_REGRIDS = 2  # each repeats all the work
MAX_REPEATED = 5000  # evaluations for a draw, at which pulling again would take a minute
MAX_WIDENING = 25  # of the curve's overhang, to about 60 standard deviations
MAX_BEYOND = 0.01  # posterior mass past an end of the curve; the draws leave under 0.001 there
MAX_SPLIT = 300  # intervals at a time, over the root of the evaluations that a draw's paths take
MIN_SPLIT = 8  # which hold most of the posterior; counts stand in for paths that get too dear


def assess(
    grounds: Sequence[Ground],
    non_centred: Callable[[int], Ground | None],
    crowds: Sequence[Crowd],
    question: Question,
    layout: Layout,
    effort: Effort,
    rng: np.random.Generator,
    frames_only: bool = False,
) -> Comparison:
    """Compare a quantity's posterior with its prior, on a grid that is wide and fine enough.

    `grounds` and `crowds` hold the posterior, then the prior. `non_centred` offers one of them, 0
    or 1, in coordinates in which a scale can reach zero.
    """
    widen, extra = np.ones(2), np.zeros(0)
    grid = layout.grid(question)
    sizes = _size(grounds[0][0], grid), _size(grounds[1][0], grid)

    def side(which: int, ground: Ground, prior: Side | None = None) -> Side:
        at_bound = (non_centred(which) or ground) if grid.bound_side else ground
        return Side(
            *ground, at_bound[0], crowds[which], grid, layout, effort, rng, prior, frames_only
        )

    prior = side(1, grounds[1])
    if not grid.bound_side:
        prior.estimate(grid, rough=True)
        # A hierarchical prior is a funnel, which costs a graph of its own to straighten.
        if prior.is_rough and (straightened := non_centred(1)):
            prior = side(1, straightened)
    posterior = side(0, grounds[0], prior)

    def compared(after: Estimate, before: Estimate) -> Comparison:
        return Comparison(
            grid, after, before, after.over(before), sizes,
            "+".join(dict.fromkeys(posterior.methods + prior.methods)) or "counts",
            covered=posterior.covered and prior.covered,
            turns=(posterior.families.survey.turns, prior.families.survey.turns),
            corners=posterior.law.corners, rough_prior=prior.is_rough,
        )  # fmt: skip

    def finished(after: Estimate, before: Estimate) -> Comparison:
        nonlocal prior, posterior
        before = prior.with_null(before)
        # Counts alone say nothing of what lies beyond the draws.
        if set(prior.methods) - {"counts"} or not prior.is_beyond_draws:
            check_prior_mass(grid, before, after)
        before = prior.with_curve(before)
        # Draws that are pulled within a funnel miss its neck.
        centred = prior.law is grounds[1][0] and not grid.bound_side
        if prior.has_pulled and centred and (straightened := non_centred(1)):
            prior = side(1, straightened)
            before = prior.with_curve(prior.with_null(prior.estimate(grid)))
        after, centred = posterior.with_null(after), posterior.law is grounds[0][0]
        if posterior.has_pulled and centred and not grid.bound_side and (ground := non_centred(0)):
            # Data may make this form the harder one, so it must do as well.
            other, nulls = side(0, ground, prior), grid.null_columns
            found = other.with_null(other.estimate(grid))
            column = min(nulls, key=found.log.__getitem__)
            limit = max(USABLE_MCSE, after.mcse[column] if after.trusted[column] else np.inf)
            if found.is_within(column, limit) and not denies(after[[column]], found[[column]]):
                posterior, after = other, found
        return compared(widened(after, spike_errors(after, before, grid)), before)

    def regridded(comparison: Comparison) -> Grid | None:
        """Return a grid that is wider where a region runs off it, and finer where it is coarse.

        After the pilots, only where that is worth all the work again.
        """
        nonlocal widen, extra
        found = conclude(comparison, question)
        wider = np.array(_open_sides(found, comparison)) & (widen < MAX_WIDENING)
        if found.fine and found.fine.has_summits and not any(comparison.turns):
            wider |= (widen == 1) & np.isinf([grid.support.low, grid.support.high])
        coarse = np.zeros((0, 2))
        if found.fine and (comparison.pilot or found.fine.is_coarse):
            dearness = np.sqrt(max(posterior.evaluations, prior.evaluations))
            coarse = found.fine.coarse[: max(int(MAX_SPLIT / dearness), MIN_SPLIT)]
        if not len(coarse) and not wider.any():
            return None
        widen = np.where(wider, 5 * widen, widen)
        extra = np.append(extra, divided(coarse, layout))
        return layout.grid(question, (widen[0], widen[1]), extra_nodes=extra)

    def estimates(rough: bool) -> tuple[Estimate, Estimate]:
        before = prior.estimate(grid, rough)
        return posterior.estimate(grid, rough), before

    # The pilots show most of what the grid lacks, and the full estimate the rest. On the
    # smallest budget the two are nearly the same.
    for _ in range(MAX_REGRIDS if effort.slack < MAX_SLACK else 0):
        if not (better := regridded(replace(compared(*estimates(True)), pilot=True))):
            break
        grid = better
    (after, before), better = estimates(False), None
    for _ in range(MAX_LATE_REGRIDS):
        if not (better := regridded(compared(after, before))):
            break
        grid = better
        after, before = estimates(False)
    comparison = finished(after, before)
    # A prior that is far from the posterior shows the curve only once its draws are pulled.
    unseen = "umbrella" in prior.methods and not find_span(compared(after, before))
    # Aimed paths may be so precise that they show a misfit which noise had hidden.
    sharpened = "aimed" in comparison.method and not better and is_coarse(comparison)
    if (unseen or sharpened) and max(posterior.evaluations, prior.evaluations) < MAX_REPEATED:
        for _ in range(MAX_LATE_REGRIDS):
            if not (better := regridded(comparison)):
                break
            grid = better
            comparison = finished(*estimates(False))
    return comparison


def _size(law: ScalarLaw, grid: Grid) -> float:
    """Return the effective number of draws, which only the bounds on a set's mass need."""
    return np.nan if grid.null_cells is None else effective_size(law.values, law.draws.chains)


def _open_sides(found: Conclusions, comparison: Comparison) -> tuple[bool, bool]:
    """Tell on which sides a region runs off a curve that a wider grid could extend."""
    ends = [region.pieces for region in (*found.regions, found.plausible)]
    open_ends = np.isnan(np.concatenate(ends)).any(axis=0)
    columns = comparison.grid.node_columns
    columns = columns if len(columns) else comparison.grid.item_columns
    if found.fine is not None:
        open_ends |= found.fine.mass[0, [0, -1]] > MAX_BEYOND
    if not open_ends.any():
        return False, False
    outermost = comparison.ratio[columns[[0, -1]]]
    low, high = open_ends & outermost.trusted & (outermost.mcse < 0.1)
    return bool(low), bool(high)
