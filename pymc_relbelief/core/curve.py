"""Interpolate log RB and the posterior between a grid's nodes, and tell where that fails."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from pymc_relbelief.core.belief import Curve
from pymc_relbelief.core.cubics import STEPS, SUBCELLS, cubics
from pymc_relbelief.core.estimates import REPLICATES, Estimate, finite, mean_square
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.intervals import STEEP, Intervals, Misfit
from pymc_relbelief.core.laws import Array

MAX_MCSE = 0.3
# Balanced replication: it keeps the covariance, and shares out a batch that holds a huge term.
MIXING = linalg.hadamard(REPLICATES) / np.sqrt(REPLICATES)
NEIGHBOURS = slice(None, -2), slice(2, None)  # of the entries of a padded vector
SAG = 1e-4  # nats by which a chord across a subcell falls below a peak
LEAST_SLOPE = 0.2  # of the chord's; an interval before a parabola's peak ends with more
NEAR_BOUND = 0.03  # of the way from a bound to the middle of the posterior
NONE = -1e6  # stands for the log of 0 in arithmetic
# A cubic fails if its error exceeds a number of nats plus a share of its rise. Across a jump the
# error that it can see is an eighth of the rise.
MISFIT = 0.02, 0.03
LUMP = 0.25  # a misfit of that density which moves the ends of regions
SHAPE_MISFIT = 0.05  # of the posterior density, which only spreads the mass within an interval
PLUNGE = 20.0  # nats across an interval, in which a corner may hide from every difference
PROMISING = 3.0  # nats below the peak from which an unknown interval may hold a higher one
DEEP = 60.0  # and below 0, from which no plot would show what more nodes find
WIDE = 0.15  # posterior mass; the first nodes leave at most 0.1 between them
NARROW = 0.02  # of the posterior's range: an interval that is left only around a jump
ROUGH = 0.5  # nats by which log RB may differ from its rough value where it is not known
CROWDED = 0.012  # of the posterior's range: the width of an interval that was divided
MAX_UNKNOWN = 0.02  # posterior mass at which the curve may be left without values
HEAVY = 0.01  # and that one interval without values may hold; a region takes or leaves it whole
LEFT_OUT = 2e-3  # posterior mass that may lie beyond an end of the curve, unranked
NEW_NODES = np.arange(1, 6) / 6
MAX_REGRIDS = 3  # which leave 1/216 of an interval around a jump
SLIGHT = 5e-4  # posterior mass that is not worth more nodes


@dataclass(frozen=True)
class FineCurve:
    """The continuous part of the RB curve, finely divided. Rows are as in `replicates`."""

    levels: Array
    log_rb: Array  # where it is not `known`, a rough value that serves for ranking
    known: Array
    mass: Array  # below the first level, between each two, and above the last
    log_density: Array
    mcse: Array
    ends: tuple[float, float]  # where the posterior stops on each side, or NaN if it goes on
    unranked: float  # the posterior mass between the ends at which RB is only a guess
    coarse: Array  # intervals of levels, one a row, that need more nodes; the heaviest first
    is_coarse: bool  # whether they would change what follows from the curve
    # For the posterior and the prior, and each cell: the integral of the density over the mass.
    log_excess: Array

    def unsure(self, threshold: float) -> float:
        """Return the error of the mass above a log RB, from the places where RB is not known."""
        if self.known.all():
            return 0.0
        close = ~self.known[1:] & (np.abs(self.log_rb[0, 1:] - threshold) < ROUGH)
        return float(self.mass[0, 1:-1] @ close / 2)

    def stored(self, grid: Grid) -> Curve:
        """Thin the curve and put it on the quantity's own scale."""
        values = grid.support.value(self.levels)
        keep = 2 * np.flatnonzero(values[2::2] > values[:-2:2])
        keep = np.append(keep, len(values) - 1)
        values, known = values[keep], self.known[keep]
        log_rb, mcse = (np.where(known, each[keep], np.nan) for each in (self.log_rb[0], self.mcse))
        log_density = self.log_density[keep] + np.log(grid.support.slope(values))
        filled = self.log_rb[0, keep]
        prior = np.where(filled > NONE, np.exp(log_density - filled), np.nan)
        return Curve(values, log_rb, mcse, prior, np.exp(log_density), np.zeros(len(values), bool))


def replicates(estimate: Estimate) -> Array:
    """Stack the estimate, its noisy replicates, and a last row kept for the interpolation error."""
    rows = np.zeros((len(estimate.noise) + 2, len(estimate.log)))
    np.matmul(MIXING, finite(estimate.noise), out=rows[1:-1])
    rows += np.fmin(np.fmax(estimate.log, NONE), -NONE)
    return rows


def spread(rows: Array) -> float:
    """Return the error of a statistic from its value on each row of replicates."""
    deviations = rows[1:] - rows[0]
    return float((deviations[:-1] @ deviations[:-1] / (len(rows) - 2) + deviations[-1] ** 2) ** 0.5)


@dataclass(frozen=True)
class _Nodes:
    """The nodes that the curve spans, with the estimates at them."""

    span: slice  # of the grid's nodes
    levels: Array
    usable: Array
    rows: Array  # replicates of log RB
    noise: Array
    log_density: Array  # of the posterior
    crowded: Array  # for each interval: whether it is far narrower than the first ones


def interpolate(
    grid: Grid,
    ratio: Estimate,
    posterior: Estimate,
    prior: Estimate,
    turns: bool = False,
    pilot: bool = False,
) -> FineCurve | None:
    """Interpolate between the trusted nodes; None if there are too few of them.

    The masses between the nodes are estimated too. Where the interpolated densities do not
    integrate to them, there is a spike, a jump or a mode that the nodes do not show. If the
    quantity `turns`, a branch of it may end anywhere, even far down a steep tail.
    """
    if (nodes := _nodes(grid, ratio, posterior, prior)) is None:
        return None
    at, usable, rows = nodes.levels, nodes.usable, nodes.rows
    widths, paired = at[1:] - at[:-1], usable[1:] & usable[:-1]
    levels = np.append(at[:-1, None] + widths[:, None] * STEPS, at[-1])
    noise = np.maximum(nodes.noise[1:], nodes.noise[:-1])
    weights, doubt = cubics(at, rows[0], usable, noise)
    fine, density_weights = rows @ weights, weights
    # The density may jump where RB does not, and nodes have then been crowded there.
    if turns or nodes.crowded.sum() > 2:
        density_weights = cubics(at, nodes.log_density, usable, noise)[0]
    log_density = nodes.log_density @ density_weights

    intervals = Intervals(grid, at, posterior, prior)
    between = np.exp(replicates(posterior[: grid.cells])) @ intervals.members
    held, rises = between[0, 1:-1], nodes.log_density[1:] - nodes.log_density[:-1]
    misfit = intervals.misfit(np.array([log_density, log_density - fine[0]]), rises, paired, noise)
    rough = turns or len(grid.gap_columns) > 0
    broken, plain = _failures(nodes, weights, doubt, misfit, rough, turns)
    fine[-1, :-1] = fine[0, :-1] + _doubt(nodes, doubt, misfit, broken, rough).ravel() + SAG
    mcse = np.sqrt(mean_square(fine[1:-1] - fine[0]))
    mcse = np.hypot(np.maximum(np.interp(levels, at, nodes.noise), mcse), fine[-1] - fine[0])
    fine = _steadied(fine, rows, paired)

    known, unranked, shape = np.ones(len(levels), bool), 0.0, misfit.shape
    promising = np.zeros(len(widths), bool)
    # The narrow intervals around a jump hide nothing.
    hiding = plain & paired & (widths > NARROW * (grid.bulk[1] - grid.bulk[0]))
    hiding &= np.maximum(rows[0, 1:], rows[0, :-1]) > -DEEP
    if broken.any():
        # A node between two such intervals may lie on the very jump.
        if not broken.all():
            usable = usable & ~(np.append(broken, True) & np.append(True, broken))
        known = np.append(np.where(STEPS, ~broken[:, None], usable[:-1, None]), usable[-1])
        after, before = intervals.sums()
        means = _means(after.over(before), before.trusted, at, rows, usable)
        # A cubic that fails only just is not shown, but still ranks better than a straight line.
        kept = known | np.append(np.repeat(~plain, SUBCELLS), False)
        fine = np.where(kept, fine, _filled(rows, means, paired, usable))
        flat = np.repeat(np.fmax(after.log - np.log(widths), NONE), SUBCELLS)
        log_density = np.where(kept, log_density, np.append(flat, flat[-1]))
        shape = np.where(plain[:, None], 1, shape)
        highest = np.maximum(means[0], np.maximum(rows[0, 1:], rows[0, :-1]))
        promising = hiding & (highest > fine[0, known].max() - PROMISING)
        guessed = np.where(promising, PROMISING / 2, np.fmin(after.over(before).mcse, MAX_MCSE))
        mcse = np.where(known, mcse, np.append(np.repeat(guessed, SUBCELLS), guessed[-1]))
        # An interval with much of the mass is too wide to be ranked by its mean.
        unranked = float(held @ (broken & (~before.trusted | (held > WIDE))))

    mass = np.empty((len(between), len(levels) + 1))
    mass[:, 1:-1] = np.repeat(between[:, 1:-1], SUBCELLS, axis=1)
    mass[:, 1:-1] *= (shape / shape.sum(axis=1, keepdims=True)).ravel()
    mass[:, 0], mass[:, -1] = between[:, 0], between[:, -1]

    # More nodes do not help where the estimates are merely noisy, but do at the edge of a gap.
    columns = grid.node_columns[nodes.span]
    empty = np.isneginf(posterior.log[grid.node_columns])
    sound = (ratio.mcse[columns] < MAX_MCSE / 2) & ratio.trusted[columns] | empty[nodes.span]
    lumpy = ~broken & (np.abs(misfit.excess[0]) > 6 * misfit.chance + SHAPE_MISFIT)
    # Nor does a mass tell its own place in a steep interval, as on the flank of a spike.
    flanks = misfit.steep & paired & (held > HEAVY)
    failing = flanks | (
        (plain & sound[1:] & sound[:-1] | lumpy) & (held > SLIGHT) | promising | turns & hiding
    )
    heavy = (plain | flanks | lumpy & (np.abs(misfit.excess[0]) > LUMP)) & (held > HEAVY)
    # Cells rank the values even where the densities are noisy, as a pilot's always are.
    heavy &= failing | (not pilot)
    coarse, coarse_mass = _coarse(grid, nodes.span, failing | heavy, between[0], empty)
    is_coarse = bool(coarse_mass - held @ lumpy > MAX_UNKNOWN or np.any(promising | heavy))
    return FineCurve(
        levels, fine, known, mass, log_density, mcse,
        (_end(grid, -1, at[0], empty[0], mass), _end(grid, 1, at[-1], empty[-1], mass)),
        unranked, coarse,
        is_coarse,
        intervals.lasting_excess(misfit.excess, noise),
    )  # fmt: skip


def _nodes(grid: Grid, ratio: Estimate, posterior: Estimate, prior: Estimate) -> _Nodes | None:
    """Span the usable nodes, and any cells beyond them whose mass would change a region."""
    found = ratio[grid.node_columns]
    usable = found.trusted & (found.mcse < MAX_MCSE) & (np.abs(found.log) < -NONE)
    if usable.sum() < 6:
        return None
    first, last = usable.nonzero()[0][[0, -1]]
    if first or last + 1 < len(usable):
        masses = np.where(prior.trusted[: grid.cells], np.exp(posterior.log[: grid.cells]), 0)
        masses[grid.item_columns[grid.item_columns < grid.cells]] = 0
        below = np.cumsum(masses)[grid.edges.searchsorted(grid.node_levels)]
        first = min(first, max(below.searchsorted(LEFT_OUT) - 1, 0))
        last = max(last, min(below.searchsorted(masses.sum() - LEFT_OUT), len(usable) - 1))
    span = slice(first, last + 1)
    found, usable, columns = found[span], usable[span], grid.node_columns[span]
    log_density = np.fmax(posterior.log[columns], NONE)
    for index in np.flatnonzero(columns < grid.cells):  # a narrow cell in place of a density
        log_density[index] -= np.log(grid.edges[columns[index]] - grid.edges[columns[index] - 1])
    noise = np.where(usable, found.mcse, 0)
    levels = grid.node_levels[span]
    crowded = levels[1:] - levels[:-1] < CROWDED * (grid.bulk[1] - grid.bulk[0])
    return _Nodes(span, levels, usable, replicates(found), noise, log_density, crowded)


def _failures(
    nodes: _Nodes, weights: Array, doubt: Array, misfit: Misfit, rough: bool, turns: bool
) -> tuple[Array, Array]:
    """Mark the intervals whose cubics fail, and those of them that plainly do."""
    noise = np.maximum(nodes.noise[1:], nodes.noise[:-1])
    # Unevenly spaced nodes magnify their noise.
    middles = np.abs(weights[:, SUBCELLS // 2 :: SUBCELLS])
    magnified = np.maximum(nodes.noise @ middles, noise) * middles.sum(axis=0)
    # Noise at the nodes passes for a fourth difference, of 0.4 times its size.
    beyond_noise = np.abs(doubt).max(axis=1) - np.minimum(1.5 * magnified, 5 * noise)
    error = np.maximum(
        beyond_noise, np.abs(misfit.excess[0] - misfit.excess[1]) - 3 * misfit.chance
    )
    rises = np.abs(nodes.rows[0, 1:] - nodes.rows[0, :-1])
    error = np.maximum(error, 0) - (MISFIT[0] / 2 if rough else MISFIT[0] + MISFIT[1] * rises)
    lost = ~(nodes.usable[1:] & nodes.usable[:-1]) | misfit.aliased
    lost |= turns & (rises > PLUNGE)
    # Skewed noise now and then passes for structure, which more nodes would not mend.
    return lost | (error > 0), lost | (error > 4 * noise)


def _doubt(nodes: _Nodes, doubt: Array, misfit: Misfit, broken: Array, rough: bool) -> Array:
    """Return the error of the interpolation at each fine level, with its likely sign."""
    widths = nodes.levels[1:] - nodes.levels[:-1]
    # A cubic may be lucky in its own differences, though its neighbours show the curve to be rough.
    own = np.concatenate([[0], np.where(broken, 0, np.abs(doubt).max(axis=1)), [0]])
    spans = np.concatenate([[1], widths, [1]])
    nearby = np.maximum(*(own[s] * np.minimum(widths / spans[s], 1) ** 2 for s in NEIGHBOURS)) / 2
    gap = misfit.excess[1] - misfit.excess[0]
    unexplained = 1.5 * np.maximum(np.abs(gap) - misfit.chance, 0)
    # Where RB and the prior both turn at crowded nodes, a pole may go on between them.
    logs = np.array([nodes.rows[0], nodes.log_density - nodes.rows[0]])
    rises = (logs[:, 1:] - logs[:, :-1]) * (nodes.crowded & ~broken)
    cusps = np.concatenate(
        [[0], np.maximum(-rises[:, 1:] * rises[:, :-1], 0).min(axis=0) ** 0.5, [0]]
    )
    nearby = np.maximum(nearby, np.maximum(cusps[1:], cusps[:-1]))
    bump = np.hypot(unexplained, nearby)[:, None] * 4 * STEPS * (1 - STEPS)
    signs = np.where((unexplained > own[1:-1])[:, None], gap[:, None], doubt)
    # No mass checks a steep interval, where a dip between two modes may be of any depth.
    factor = np.where(abs(np.diff(nodes.log_density)) > STEEP / 2, 8, 2)[:, None] if rough else 1
    return np.copysign(np.maximum(np.abs(doubt), bump) * factor, signs)


def _steadied(fine: Array, rows: Array, paired: Array) -> Array:
    """Keep the curve moving where its nodes run one way: a bump would upset the ranking."""
    rises = rows[0, 1:] - rows[0, :-1]
    signs = np.concatenate([[0], np.sign(rises) * paired, [0]])
    (steady,) = (np.abs(signs[:-2] + signs[1:-1] + signs[2:]) == 3).nonzero()
    done = fine[0, :-1].reshape(-1, SUBCELLS)[steady] - rows[0, steady, None]
    done /= rises[steady, None]
    allowed = done.clip(LEAST_SLOPE * STEPS, 1 - LEAST_SLOPE * (1 - STEPS))
    interval, step = (allowed != done).nonzero()
    if not len(interval):
        return fine
    shares, interval = allowed[interval, step], steady[interval]
    chords = rows[:, interval] + shares * (rows[:, interval + 1] - rows[:, interval])
    chords[-1] += (fine[-1] - fine[0])[SUBCELLS * interval + step]
    fine[:, SUBCELLS * interval + step] = chords
    return fine


def _filled(rows: Array, means: Array, paired: Array, usable: Array) -> Array:
    """Return rough values of log RB at the fine levels, which serve for ranking."""
    # Between two values, RB is taken to run straight, and its mean tells of the error.
    ramps = rows[:, :-1, None] + np.diff(rows)[..., None] * STEPS
    ramps[-1] += (means[0] - ramps[0].mean(axis=1))[:, None]
    filled = np.where(paired[:, None], ramps, means[..., None]).reshape(len(rows), -1)
    filled = np.column_stack([filled, means[:, -1]])
    # A node without a value takes that of its higher neighbour, which has the mass if any has.
    starts = SUBCELLS * (1 + np.flatnonzero(~usable[1:]))
    filled[:, starts] = np.maximum(filled[:, starts], filled[:, starts - 1])
    return filled


def _coarse(
    grid: Grid, span: slice, failing: Array, masses: Array, empty: Array
) -> tuple[Array, float]:
    """Return the intervals that need more nodes, the heaviest first, and their posterior mass."""
    # The intervals beside the curve's ends do where the posterior stops within them.
    stops = np.concatenate([[False], empty, [False]])[[span.start, span.stop + 1]]
    stops &= masses[[0, -1]] > SLIGHT
    (chosen,) = np.concatenate([stops[:1], failing, stops[1:]]).nonzero()
    upper = span.start + chosen[np.argsort(-masses[chosen])]
    return grid.node_levels[upper[:, None] + [-1, 0]], float(masses[chosen].sum())


def divided(intervals: Array, levels: Array) -> Array:
    """Return new nodes for intervals: evenly spaced, and among the sorted draws if they crowd."""
    nodes = [np.zeros(0)]
    for low, high in intervals:
        inside = levels[levels.searchsorted(low, "right") : levels.searchsorted(high)]
        nodes.append(low + (high - low) * NEW_NODES)
        counts = np.diff([0, *inside.searchsorted(nodes[-1]), len(inside)])
        if counts.max() > 2 * HEAVY * len(levels):
            nodes.append(inside[(NEW_NODES * len(inside)).astype(int)])
    return np.concatenate(nodes)


def _end(grid: Grid, side: int, level: float, empty: bool, mass: Array) -> float:
    """Return the bound or the wall at which the posterior stops on one side, or NaN."""
    bound, last = grid.support.bound(side), float(grid.support.value(level))
    centre = grid.support.value(sum(grid.bulk) / 2)
    if abs(last - bound) < NEAR_BOUND * abs(centre - bound) < np.inf:
        return bound
    return last if empty and mass[0, min(-side, 0)] < 0.005 else np.nan


def _means(ratio: Estimate, trusted: Array, nodes: Array, rows: Array, usable: Array) -> Array:
    """Return replicates of RB over each interval as a whole."""
    means = replicates(ratio)
    middles = (nodes[1:] + nodes[:-1]) / 2
    # Too small a prior mass must not pass for a peak.
    ceiling = np.interp(middles, nodes[usable], rows[0, usable])
    return np.where(trusted, means, np.minimum(means, ceiling))


def peak(curve: FineCurve) -> tuple[Array, Array]:
    """Return the level and the height of each row's known maximum, refined by a parabola."""
    rows = np.arange(len(curve.log_rb))[:, None]
    heights = np.where(curve.known, curve.log_rb, NONE)
    index = heights[:, 1:-1].argmax(axis=1)[:, None] + np.arange(3)
    x, y = curve.levels[index].T, heights[rows, index].T
    slope = (y[1] - y[0]) / (x[1] - x[0])
    bend = np.minimum(((y[2] - y[1]) / (x[2] - x[1]) - slope) / (x[2] - x[0]), -1e-300)
    level = np.minimum(np.maximum((x[0] + x[1] - slope / bend) / 2, x[0]), x[2])
    height = y[0] + (level - x[0]) * (slope + bend * (level - x[1]))
    smooth = curve.known[index].all(axis=1)
    return np.where(smooth, level, x[1]), np.maximum(np.where(smooth, height, NONE), y.max(axis=0))
