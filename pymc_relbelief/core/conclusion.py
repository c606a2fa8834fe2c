"""Draw every conclusion from one pair of estimates, so that they agree with one another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from pymc_relbelief.core.belief import Curve, Evidence, Inferences, Question, Region
from pymc_relbelief.core.comparison import Comparison
from pymc_relbelief.core.cubics import SUBCELLS
from pymc_relbelief.core.curve import FineCurve, peak, replicates, spread
from pymc_relbelief.core.estimates import Estimate, mean_square
from pymc_relbelief.core.evidence import weigh
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.interpolation import PROMISING, interpolate
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.ranking import TIE, Ranking, curve_pieces, join, runs, without

MAX_UNRESOLVED = 0.05  # posterior mass without an RB, beyond which nothing is ranked
MAX_OUTRANKING = 1e-3  # and that may seem to outrank the estimate: a few stray draws
OUTRANKING = 0.5  # nats, by which a ratio of a few draws is off
FLAT_ERRORS = 3.5  # the largest of a few dozen errors of a curve that is flat
QUADRATURE_ERROR = 3e-4
BEYOND = np.nan, np.nan, np.nan, np.nan, "beyond"  # an estimate that the curve does not reach
SMOOTHED_PEAK = 1.4  # times its error: smoothing moves a peak, which no replicate shows
FLAT_BAND = 0.15  # nats within which log RB must be known to lie before it is called flat


@dataclass(frozen=True)
class Conclusions:
    """The numbers that follow from a comparison, and how far they go."""

    evidence: Evidence
    inferences: Inferences
    curve: Curve
    regions: tuple[Region, ...]
    plausible: Region
    lrse_status: str
    fine: FineCurve | None
    resolved: bool  # whether RB at the hypothesis is known, if there is a hypothesis
    ranked: bool = False  # whether the values could be ranked by their RB
    flat: bool = False


def conclude(comparison: Comparison, question: Question) -> Conclusions:
    """Return the evidence, the curve, and what follows from ranking values by their RB."""
    return conclude_all([comparison], [question])[0]


def conclude_all(
    comparisons: Sequence[Comparison], questions: Sequence[Question]
) -> list[Conclusions]:
    """Conclude from several comparisons, which takes less time than from each by itself."""
    return list(map(_conclude, comparisons, questions, interpolate(comparisons), strict=True))


def _conclude(comparison: Comparison, question: Question, fine: FineCurve | None) -> Conclusions:
    grid, ratio, posterior = comparison.grid, comparison.ratio, comparison.posterior
    evidence, null = weigh(grid, ratio, posterior, comparison.prior, comparison.effective_draws)
    items = ratio[grid.item_columns]
    resolved = not question.hypothesis or not np.isnan(evidence.log_bf)
    regions = tuple(Region() for _ in question.ci_probs)
    curve = _curve(comparison, fine)
    found = Conclusions(evidence, Inferences(), curve, regions, Region(), "beyond", fine, resolved)

    bulk = ratio[grid.bulk_columns]
    known = bulk[bulk.trusted]
    errors = FLAT_ERRORS if len(bulk.log) > 2 or grid.is_event else 2
    shapeless = (
        not comparison.informed
        and len(known.log) > len(bulk.log) / 2
        and (abs(known.log) <= errors * known.mcse).all()
        and (null is None or abs(null.log[0]) <= errors * null.mcse[0])
        and (len(known.log) > 1 or items.trusted.all())
    )
    if shapeless and np.mean(abs(known.log) + 2 * known.mcse < FLAT_BAND) >= 0.8:
        return replace(found, lrse_status="flat", flat=True)

    ranking, unresolved = _rank(comparison, fine)
    # A ranking of values that differ by noise alone would be noise.
    if ranking is None or unresolved.sum() > MAX_UNRESOLVED or (shapeless and len(bulk.log) > 2):
        strength = _strength(comparison, question, evidence, null, None, unresolved)
        return replace(found, inferences=Inferences(*strength))

    open_ends = _open_ends(comparison)

    def region(threshold: float, content: float) -> Region:
        intervals = np.zeros((0, 2))
        if fine is not None:
            levels = curve_pieces(fine.levels, fine.log_rb[0], threshold)
            intervals = np.where(np.isinf(levels), fine.ends, grid.support.value(levels))
        if not len(items.log):
            return Region(intervals, content)
        # A rough RB decides nothing in a tail, where it would start a piece of its own.
        inside = (items.log > threshold + TIE) & (items.trusted | (not grid.item_half_width))
        if fine is not None:
            intervals = without(intervals, grid.item_values[~inside & np.isfinite(items.log)])
        return join(intervals, _item_pieces(grid, inside, fine, open_ends), content)

    plausible = 1 - ranking.mass_below(np.zeros(len(ranking.mass)))
    shifted = (
        ranking.shifted(0.0, float(_bias(known, comparison).mean())) if len(known.log) else 0.0
    )
    shifted = np.hypot(shifted, fine.unsure(0.0) if fine else 0)
    best = _estimate(grid, items, fine, open_ends)
    if fine and _is_outranked(comparison, fine, *best[2:4]):
        best = BEYOND
    estimate, lrse_status = best[:4], best[4]
    if comparison.from_draws and fine:
        estimate = best[0], SMOOTHED_PEAK * best[1], best[2], best[3]
    strength = _strength(comparison, question, evidence, null, ranking, unresolved)
    if fine and null is not None and question.hypothesis and question.hypothesis.is_point:
        error = math.hypot(strength[1], fine.unsure(evidence.log_rb))
        # Near the peak, the strength runs up to 1 far faster than its slope tells.
        if strength[0] > 0.5:
            drops = fine.log_rb[:, fine.top] - replicates(null)[:, 0]
            close = drops[0] < 3 * math.hypot(spread(drops), null.bias[0])
            error = max(error, close * (1 - strength[0]) / 4)
        strength = strength[0], error
    if null is not None and grid.bound_side and estimate[0] == grid.support.bound(grid.bound_side):
        # The hypothesis is the estimate. Values that rank above it do so by noise alone.
        strength = 1.0, float(np.hypot(strength[1], 1 - strength[0]))
    # Five errors hold all the mass whose RB is not known, most of which is in tails below 1.
    error = math.hypot(spread(plausible), unresolved.sum() / 4.5 + 1e-10, shifted)
    if fine:  # where RB only crosses 1, the undecided mass is up to twice that, and adds nothing
        error = max(error, fine.undecided - error)
    # A discrete value whose RB is near 1 counts whole or not at all, though the replicates agree.
    near_one = np.abs(items.log) < 3.5 * items.mcse
    error = max(error, ranking.mass[0, : len(near_one)][near_one].max(initial=0) / 4.5)
    inferences = Inferences(
        *strength,
        *estimate,
        min(max(float(plausible[0]), 0.0), 1.0),
        error,
    )
    return replace(
        found,
        ranked=True,
        inferences=inferences,
        regions=tuple(region(*ranking.threshold(prob)) for prob in question.ci_probs),
        plausible=region(0.0, inferences.plausible_prob),
        lrse_status=lrse_status,
    )


def _bias(estimate: Estimate, comparison: Comparison) -> Array:
    """Return the part of the errors that replicates do not carry, from smoothing or quadrature."""
    bias = estimate.bias
    if comparison.from_draws:
        return bias
    # Up to thrice the noise may be the widening of skewed errors, which neighbours share.
    return np.maximum(np.minimum(bias, QUADRATURE_ERROR), bias - 3 * estimate.random_error)


def _curve(comparison: Comparison, fine: FineCurve | None) -> Curve:
    grid = comparison.grid
    if fine is not None and not len(grid.item_columns):
        return fine.stored(grid)
    items = comparison.ratio[grid.item_columns]
    log_rb, mcse = (np.where(items.trusted, values, np.nan) for values in (items.log, items.mcse))
    before, after = np.exp([comparison.prior.log, comparison.posterior.log])[:, grid.item_columns]
    values = grid.item_values.astype(float)
    discrete = Curve(values, log_rb, mcse, before, after, np.ones(len(values), bool))
    if fine is None:
        return discrete
    continuous = fine.stored(grid)
    order = np.argsort(np.concatenate([continuous.grid, discrete.grid]))
    columns = ([getattr(part, f.name) for part in (continuous, discrete)] for f in fields(Curve))
    return Curve(*(np.concatenate(column)[order] for column in columns))


def _rank(comparison: Comparison, fine: FineCurve | None) -> tuple[Ranking | None, Array]:
    """Also return the posterior masses whose RB is not known: below, above and among the rest."""
    grid = comparison.grid
    unresolved, parts = np.zeros(3), []
    if len(grid.item_columns):
        log_rb = replicates(comparison.ratio[grid.item_columns])
        mass = np.exp(replicates(comparison.posterior[grid.item_columns]))
        parts.append((log_rb, np.zeros_like(log_rb), mass))
        # A value that is rare under the posterior alone has a low RB, however rough.
        unresolved[2] = mass[0, ~comparison.prior.trusted[grid.item_columns]].sum()
        if fine is None and not grid.is_event:
            rest = np.setdiff1d(np.arange(grid.cells), grid.item_columns)
            if grid.item_half_width and grid.null_cells is not None:
                rest = rest[~grid.null_cells[rest]]
            unresolved[2] += np.exp(comparison.posterior.log[rest]).sum()
    if fine is not None:
        padded = np.concatenate([fine.log_rb[:, :1], fine.log_rb, fine.log_rb[:, -1:]], axis=1)
        left, right = padded[:, :-1], padded[:, 1:]
        parts.append((np.minimum(left, right), np.abs(right - left), fine.mass))
        unresolved[:2] = np.isnan(fine.ends) * fine.mass[0, [0, -1]]
        unresolved[2] += fine.unranked
    if not sum(mass[0].sum() for *_, mass in parts) > 0.5:
        return None, unresolved
    low, rise, mass = map(np.hstack, zip(*parts, strict=True)) if len(parts) > 1 else parts[0]
    return Ranking(low, rise + TIE / 1000, mass / mass.sum(axis=1)[:, None]), unresolved


def _strength(
    comparison: Comparison,
    question: Question,
    evidence: Evidence,
    null: Estimate | None,
    ranking: Ranking | None,
    unresolved: Array,
) -> tuple[float, float]:
    """Return the posterior probability of an RB no larger than the hypothesis's, and its error."""
    if null is None:
        return np.nan, np.nan
    if np.isneginf(evidence.log_rb):
        return 0.0, 0.0
    thresholds = replicates(null)[:, 0]
    ceiling = np.exp(min(evidence.log_rb, 0))  # inequality (15)
    assert question.hypothesis is not None
    if not question.hypothesis.is_point:
        # An interval is compared with its complement, as the event that it is.
        inside = np.exp(evidence.log_posterior_prob)
        rows = np.where(thresholds >= 0, 1, inside)
        return rows[0], float(np.hypot(spread(rows), inside * evidence.log_posterior_prob_mcse))
    if ranking is None:
        return np.nan, np.nan
    values, bias = comparison.grid.item_values, _bias(null, comparison)[0]
    if comparison.grid.null_cells is not None and len(values):
        # The hypothesis is one of the ranked values, and must tie with itself in each replicate.
        thresholds, bias = ranking.low[:, np.argmin(np.abs(values - question.hypothesis.low))], 0
    rows = ranking.mass_below(thresholds)
    unknown = min(unresolved.sum(), ceiling) / 2
    least = null.mcse[0] * rows[0] if rows[0] < 0.01 else 0
    if len(values):  # the replicates may all agree on the order of two that differ by three errors
        leads = ranking.low[:, : len(values)] - thresholds[:, None]
        variance = mean_square(leads[1:-1] - leads[0])
        if comparison.method == "series":  # which smooths away what neighbours do not share
            variance = np.maximum(variance, null.mcse[0] ** 2)
        close = leads[0] ** 2 < 3.5**2 * variance
        least = max(least, ranking.mass[0, : len(values)][close].max(initial=0) / 4.5)
    error = math.hypot(max(spread(rows), least), unknown, ranking.shifted(thresholds[0], bias))
    return float(min(rows[0], ceiling)), float(max(error, 1e-9 * rows[0]))


def _estimate(
    grid: Grid, items: Estimate, fine: FineCurve | None, open_ends: Array
) -> tuple[float, float, float, float, str]:
    """Return the value with the largest RB, log RB there, their errors, and a status."""
    best = (np.nan, np.nan, -np.inf, np.nan, "beyond")
    if items.trusted.any():
        rows = np.where(items.trusted, replicates(items), -np.inf)
        values = np.clip(grid.item_values, *_item_range(grid))[rows.argmax(axis=1)]
        top = rows[0].argmax()
        # The replicates may all agree on a value that leads by less than two errors.
        close = rows[0] >= rows[0, top] - 3 * np.hypot(items.mcse, items.mcse[top])
        blur = max(spread(values), np.abs(grid.item_values[close] - values[0]).max() / 4.5)
        status = "beyond" if open_ends[:, top].any() else "ok"
        # The largest of many values that are alike owes a few errors to luck.
        luck = max(math.log(np.count_nonzero(close)), 1) ** 0.5
        best = (float(values[0]), blur, float(rows[0, top]), luck * float(items.mcse[top]), status)
    if fine is None or fine.log_rb[0, fine.top] < best[2]:
        return best if best[4] == "ok" else BEYOND
    levels, heights = peak(fine)
    top = fine.top
    end = 0 if fine.log_rb[0, 0] > fine.log_rb[0, -1] else -1
    drop = heights - fine.log_rb[:, end]
    values = grid.support.value(levels)
    if drop[0] > 2 * spread(drop) + 1e-4:
        distance, gain = _unseen(grid, fine, top)
        error = np.sqrt(fine.mcse[top] ** 2 + (heights[-1] - heights[0]) ** 2 + gain**2)
        # RB may be higher where it is far less well known, as beside a pole.
        error = max(error, ((fine.log_rb[0] + 2 * fine.mcse)[fine.known].max() - heights[0]) / 4)
        blur = max(spread(values), _rivals(grid, fine, top) / 4, distance)
        return float(values[0]), blur, float(heights[0]), float(error), "ok"
    inner = SUBCELLS if end == 0 else -1 - SUBCELLS
    wall = fine.ends[end] not in (grid.support.low, grid.support.high)  # of the likelihood
    if np.isnan(fine.ends[end]) or (wall and not fine.known[inner]):
        return BEYOND
    # The curve stops short of the edge, so allow for what RB may still gain.
    gain = fine.log_rb[0, end] - fine.log_rb[0, inner]
    error = np.sqrt(fine.mcse[end] ** 2 + gain**2 + drop[0] ** 2)
    shift = np.sqrt(np.mean((values - fine.ends[end]) ** 2))
    if wall:
        shift = np.hypot(shift, grid.support.value(fine.levels[inner]) - fine.ends[end])
    return fine.ends[end], float(shift), float(heights[0]), float(error), "edge"


def _is_outranked(comparison: Comparison, fine: FineCurve, log_rb: float, mcse: float) -> bool:
    """Whether RB is plainly higher than the curve's peak at some place that the curve omits."""
    ratio = comparison.ratio
    higher = ratio.trusted & (ratio.log - log_rb > 2 * np.hypot(ratio.mcse, mcse))
    return bool(
        higher[comparison.grid.node_columns].any()
        or _mass_above(comparison, fine, log_rb) > MAX_OUTRANKING
        or _rises(fine, log_rb)
    )


def _mass_above(comparison: Comparison, fine: FineCurve, log_rb: float) -> float:
    """Return the posterior mass beyond the curve's ends whose RB, however rough, is above this."""
    if fine.mass[0, 0] + fine.mass[0, -1] < MAX_OUTRANKING:
        return 0.0
    grid, cells = comparison.grid, slice(comparison.grid.cells)
    outside = grid.columns_outside(fine.levels[0], fine.levels[-1])[cells] & grid.continuous_cells
    above = comparison.ratio.log[cells] > log_rb + OUTRANKING
    return float(np.exp(comparison.posterior.log[cells][outside & above]).sum())


def _rises(fine: FineCurve, log_rb: float) -> bool:
    """Whether the curve stops on its way up to a summit that may be higher than this."""
    for end, inner in ((0, SUBCELLS), (-1, -1 - SUBCELLS)):
        if np.isnan(fine.ends[end]) and fine.log_rb[0, end] > log_rb - PROMISING:
            rise = fine.log_rb[0, end] - fine.log_rb[0, inner]
            if rise > max(4 * math.hypot(fine.mcse[end], fine.mcse[inner]), OUTRANKING):
                return True
    return False


def _rivals(grid: Grid, fine: FineCurve, top: int) -> float:
    """Return how far from its peak the curve comes within two errors of it, or three at a summit.

    Replicates of a rough curve cling to the bump that noise made, and understate this.
    """
    drops = fine.log_rb[0, top] - fine.log_rb[0]
    noise = fine.log_rb[1:-1] - fine.log_rb[1:-1, top, None]
    noise += drops
    error = np.sqrt(mean_square(noise))
    # A point whose error is mostly not in the replicates is as uncertain beside any other.
    own = np.maximum(fine.mcse - 3 * np.sort(fine.mcse[fine.known])[fine.known.sum() // 2], 0)
    error = np.maximum(error, np.maximum(own, own[top]))
    summits = np.zeros(len(error), bool)
    summits[1:-1] = (drops[1:-1] < drops[:-2]) & (drops[1:-1] < drops[2:])
    error = np.where(summits, 1.75 * np.hypot(error, np.minimum(fine.mcse, 0.005)), error)
    values = grid.support.value(fine.levels)
    return float(np.abs(values[drops <= 2 * error] - values[top]).max())


def _unseen(grid: Grid, fine: FineCurve, top: int) -> tuple[float, float]:
    """Return errors of the estimate and of RB there, for the intervals where RB is not known."""
    if fine.known.all():
        return 0.0, 0.0
    log_rb, values = fine.log_rb[0], grid.support.value(fine.levels)
    distance, gain = 0.0, max(log_rb.max() - log_rb[top], 0)
    for side in (-1, 1):
        outer, inner = (min(max(top + side * step, 0), len(values) - 1) for step in (SUBCELLS, -1))
        if outer != top != inner and not fine.known[top + side]:
            # RB may go on rising across the interval beside the peak.
            distance = abs(values[outer] - values[top])
            slope = (log_rb[top] - log_rb[inner]) / abs(values[top] - values[inner])
            gain = max(gain, slope * distance * fine.known[inner])
    return float(distance / 2), float(gain)


def _item_range(grid: Grid) -> tuple[float, float]:
    return (grid.support.low, grid.support.high) if grid.item_half_width else (-np.inf, np.inf)


def _open_ends(comparison: Comparison) -> Array:
    """Mark, below and above, the cells of width 2 * delta whose neighbour's RB is not known."""
    grid, values = comparison.grid, comparison.grid.item_values
    if not grid.item_half_width:
        return np.zeros((2, len(values)), bool)
    known = comparison.ratio.trusted | np.isneginf(comparison.posterior.log)
    known, joined = known[grid.item_columns], np.diff(values) < 3 * grid.item_half_width
    # The cells at the two ends of the grid hold all that lies beyond the lattice.
    beyond = np.isfinite(comparison.posterior.log[[0, grid.cells - 1]])
    beyond &= [
        values[0] - grid.item_half_width > grid.support.low,
        values[-1] + grid.item_half_width < grid.support.high,
    ]
    return np.array([[beyond[0], *~(known[:-1] & joined)], [*~(known[1:] & joined), beyond[1]]])


def _item_pieces(grid: Grid, inside: Array, fine: FineCurve | None, open_ends: Array) -> Array:
    """Join neighbouring discrete values into intervals."""
    values = grid.item_values
    first, last = runs(inside)
    whole = not grid.item_half_width and np.array_equal(values, np.round(values))
    if fine is not None or whole:
        # Atoms amid a curve stand alone, and so do integers with a gap between them.
        adjacent = inside[1:] & inside[:-1] & (np.diff(values) == 1) & (fine is None)
        first = np.flatnonzero(inside & ~np.r_[False, adjacent][: len(values)])
        last = np.flatnonzero(inside & ~np.r_[adjacent, False][: len(values)])
    pieces = (
        np.column_stack([values[first], values[last]]) + np.array([-1, 1]) * grid.item_half_width
    )
    unknown = np.column_stack([open_ends[0, first], open_ends[1, last]])
    # Only the region's outer ends are left open. Its inner ones hold next to no mass.
    unknown.ravel()[1:-1] = False
    return np.where(unknown, np.nan, np.clip(pieces, *_item_range(grid)))
