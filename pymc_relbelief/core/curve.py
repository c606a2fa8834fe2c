"""Interpolate log RB and the posterior between a grid's nodes, and tell where that fails."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from pymc_relbelief.core.belief import Curve
from pymc_relbelief.core.cubics import STEPS, SUBCELLS, cubics
from pymc_relbelief.core.estimates import Estimate
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array

MAX_MCSE = 0.3
NEIGHBOURS = slice(None, -2), slice(2, None)  # of the entries of a padded vector
SAG = 1e-4  # nats by which a chord across a subcell falls below a peak
NEAR_BOUND = 0.03  # of the way from a bound to the middle of the posterior
NONE = -1e6  # stands for the log of 0 in arithmetic
# A cubic fails if its error exceeds a number of nats plus a share of its rise. Across a jump the
# error that it can see is an eighth of the rise.
MISFIT = 0.02, 0.03
SHAPE_MISFIT = 0.05  # of the posterior density, which only spreads the mass within an interval
STEEP = 5.0  # nats of density across an interval, beyond which its mass tells only of one end
STEEP_MISFIT = 0.25
PROMISING = 3.0  # nats below the peak from which an unknown interval may hold a higher one
WIDE = 0.15  # posterior mass; the first nodes leave at most 0.1 between them
NARROW = 0.02  # of the posterior's range: an interval that is left only around a jump
ROUGH = 0.5  # nats by which log RB may differ from its rough value where it is not known
MANY_NODES = 36  # more than a smooth law's grid has
MAX_UNKNOWN = 0.02  # posterior mass at which the curve may be left without values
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
        close = ~self.known[1:] & (np.abs(self.log_rb[0, 1:] - threshold) < ROUGH)
        return float(self.mass[0, 1:-1] @ close / 3)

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
    np.copyto(rows[1:-1], estimate.noise, where=np.isfinite(estimate.noise))
    rows += np.fmin(np.fmax(estimate.log, NONE), -NONE)
    return rows


def spread(rows: Array) -> float:
    """Return the error of a statistic from its value on each row of replicates."""
    deviations = rows[1:] - rows[0]
    return float((deviations[:-1] @ deviations[:-1] / (len(rows) - 2) + deviations[-1] ** 2) ** 0.5)


def interpolate(
    grid: Grid, ratio: Estimate, posterior: Estimate, prior: Estimate, turns: bool = False
) -> FineCurve | None:
    """Interpolate between the trusted nodes; None if there are too few of them.

    The masses between the nodes are estimated too. Where the interpolated densities do not
    integrate to them, there is a spike, a jump or a mode that the nodes do not show. If the
    quantity `turns`, a branch of it may end anywhere, even far down a steep tail.
    """
    at_nodes = ratio[grid.node_columns]
    usable = at_nodes.trusted & (at_nodes.mcse < MAX_MCSE) & (np.abs(at_nodes.log) < -NONE)
    if usable.sum() < 6:
        return None
    first, last = np.flatnonzero(usable)[[0, -1]]
    span = slice(first, last + 1)
    nodes, columns = grid.node_levels[span], grid.node_columns[span]
    at_nodes, usable = at_nodes[span], usable[span]
    log_density = np.fmax(posterior.log[columns], NONE)
    for index in np.flatnonzero(columns < grid.cells):  # a narrow cell in place of a density
        log_density[index] -= np.log(grid.edges[columns[index]] - grid.edges[columns[index] - 1])

    widths, rows = np.diff(nodes), replicates(at_nodes)
    levels = np.append(nodes[:-1, None] + widths[:, None] * STEPS, nodes[-1])
    noise = np.where(usable, at_nodes.mcse, 0)
    between_noise = np.maximum(noise[1:], noise[:-1])
    weights, doubt = cubics(nodes, rows[0], usable, between_noise)
    # Unevenly spaced nodes magnify their noise.
    middles = np.abs(weights[:, SUBCELLS // 2 :: SUBCELLS])
    magnified = np.maximum(noise @ middles, between_noise) * middles.sum(axis=0)
    fine = rows @ weights
    rises = np.abs(np.diff(log_density))
    # The density may jump where RB does not, and nodes have then been crowded there.
    if turns or len(nodes) > MANY_NODES:
        weights = cubics(nodes, log_density, usable, between_noise)[0]
    log_density = log_density @ weights

    # The cells of atoms are ranked by themselves. The others lie below, between or above nodes.
    places = np.append(0, np.searchsorted(nodes, grid.edges, side="right"))
    members = places[:, None] == np.arange(len(nodes) + 1)
    members[grid.item_columns[grid.item_columns < grid.cells]] = False
    between = np.exp(replicates(posterior[: grid.cells])) @ members
    paired = usable[1:] & usable[:-1]
    log_masses, errors = _between(grid, members, places, posterior, prior)
    pieces = _log_pieces(np.array([log_density, log_density - fine[0]]), widths)
    top = pieces.max(axis=2, keepdims=True)
    shape = np.exp(pieces - top)
    checked = paired & np.isfinite(errors)
    excess = np.where(checked, np.log(shape.sum(axis=2)) + top[..., 0] - log_masses, 0)
    chance = 3 * np.where(checked, np.hypot(errors, between_noise), 0)
    # A steep interval's mass tells only of the slope at one end, and of that roughly.
    aliased = steep = rises > STEEP
    if steep.any():
        bends = np.abs(np.diff(log_density[:-1].reshape(-1, SUBCELLS), 2)).max(axis=1)
        aliased = steep & (np.abs(excess[0] - excess[1]) > chance + STEEP_MISFIT + bends / 4)
        excess[:, steep] = 0
    allowed = 3 * between_noise  # the cells' own errors do not cover that of the densities
    log_excess = np.zeros((2, grid.cells))
    if np.any(np.abs(excess) > allowed):
        # A spike within one interval is no fault of the densities, but a run of misfits is.
        runs = ndimage.median_filter(excess, (1, 5), mode="mirror")
        log_excess = (runs - runs.clip(-allowed, allowed)) @ members.T[1:-1]
    unexplained = np.maximum(np.abs(excess[0] - excess[1]) - chance, 0)
    # Noise at the nodes passes for a fourth difference, of 0.4 times its size.
    excused = np.minimum(1.5 * magnified, 5 * between_noise)
    misfit = np.maximum(np.abs(doubt).max(axis=1) - excused, unexplained)
    misfit -= MISFIT[0] / 2 if turns else MISFIT[0] + MISFIT[1] * np.abs(np.diff(rows[0]))
    broken = ~paired | aliased | (misfit > 0)
    # Skewed noise now and then passes for structure, which more nodes would not mend.
    plain = ~paired | aliased | (misfit > 4 * between_noise)
    # A cubic may be lucky in its own differences, though its neighbours show the curve to be rough.
    own = np.concatenate([[0], np.where(broken, 0, np.abs(doubt).max(axis=1)), [0]])
    spans = np.concatenate([[1], widths, [1]])
    nearby = np.maximum(*(own[s] * np.minimum(widths / spans[s], 1) ** 2 for s in NEIGHBOURS)) / 2
    bump = np.hypot(1.5 * unexplained, nearby)[:, None] * 4 * STEPS * (1 - STEPS)
    doubt = np.copysign(np.maximum(np.abs(doubt), bump) * (2 if turns else 1), doubt)
    fine[-1, :-1] = fine[0, :-1] + doubt.ravel() + SAG
    deviations = fine[1:-1] - fine[0]
    mcse = np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / len(deviations))
    mcse = np.hypot(np.maximum(np.interp(levels, nodes, noise), mcse), fine[-1] - fine[0])

    # Where the nodes run one way, so does the curve: a bump of noise would upset the ranking.
    signs = np.concatenate([[0], np.sign(rows[0, 1:] - rows[0, :-1]) * paired, [0]])
    (steady,) = np.nonzero(np.abs(signs[:-2] + signs[1:-1] + signs[2:]) == 3)
    lowest, highest = np.full((2, len(rows), len(widths), 1), [[[[-np.inf]]], [[[np.inf]]]])
    lowest[:, steady, 0] = np.minimum(rows[:, steady], rows[:, steady + 1])
    highest[:, steady, 0] = np.maximum(rows[:, steady], rows[:, steady + 1])
    inner = fine[:, :-1].reshape(len(rows), -1, SUBCELLS)
    fine[:, :-1] = np.minimum(np.maximum(inner, lowest), highest).reshape(len(rows), -1)

    known, unranked, shape = np.ones(len(levels), bool), 0.0, shape[0]
    promising = np.zeros(len(widths), bool)
    # The narrow intervals around a jump hide nothing.
    hiding = plain & paired & (widths > NARROW * (grid.bulk[1] - grid.bulk[0]))
    if broken.any():
        # A node between two such intervals may lie on the very jump.
        if not broken.all():
            usable = usable & ~(np.append(broken, True) & np.append(True, broken))
        known = np.append(np.where(STEPS, ~broken[:, None], usable[:-1, None]), usable[-1])
        after, before = (each[: grid.cells].sums(members.T[1:-1]) for each in (posterior, prior))
        means = _means(after.over(before), before.trusted, nodes, rows, usable)
        # Between two values, RB is taken to run straight, and its mean tells of the error.
        ramps = rows[:, :-1, None] + np.diff(rows)[..., None] * STEPS
        ramps[-1] += (means[0] - ramps[0].mean(axis=1))[:, None]
        filled = np.where(paired[:, None], ramps, means[..., None]).reshape(len(rows), -1)
        filled = np.column_stack([filled, means[:, -1]])
        # A node without a value takes that of its higher neighbour, which has the mass if any has.
        starts = SUBCELLS * (1 + np.flatnonzero(~usable[1:]))
        filled[:, starts] = np.maximum(filled[:, starts], filled[:, starts - 1])
        # A cubic that fails only just is not shown, but still ranks better than a straight line.
        kept = known | np.append(np.repeat(~plain, SUBCELLS), False)
        fine = np.where(kept, fine, filled)
        flat = np.repeat(np.fmax(after.log - np.log(widths), NONE), SUBCELLS)
        log_density = np.where(kept, log_density, np.append(flat, flat[-1]))
        shape[plain], excess[:, broken] = 1, 0
        promising = hiding & (
            np.maximum(means[0], np.maximum(rows[0, 1:], rows[0, :-1]))
            > fine[0, known].max() - PROMISING
        )
        mcse[:-1] = np.where(
            np.repeat(promising, SUBCELLS) & ~known[:-1], PROMISING / 2, mcse[:-1] * known[:-1]
        )
        # An interval with much of the mass is too wide to be ranked by its mean.
        unranked = float(
            between[0, 1:-1] @ (broken & (~before.trusted | (between[0, 1:-1] > WIDE)))
        )

    mass = np.empty((len(between), len(levels) + 1))
    mass[:, 1:-1] = np.repeat(between[:, 1:-1], SUBCELLS, axis=1)
    mass[:, 1:-1] *= (shape / shape.sum(axis=1, keepdims=True)).ravel()
    mass[:, 0], mass[:, -1] = between[:, 0], between[:, -1]

    # More nodes do not help where the estimates are merely noisy, but do at the edge of a gap.
    empty = np.isneginf(posterior.log[grid.node_columns])
    sound = (ratio.mcse[grid.node_columns] < MAX_MCSE / 2) & ratio.trusted[grid.node_columns]
    sound = (sound | empty)[span]
    lumpy = np.abs(excess[0]) > 2 * chance + SHAPE_MISFIT
    coarse = np.zeros(len(empty) - 1, bool)
    coarse[first:last] = (plain & sound[1:] & sound[:-1] | lumpy) & (between[0, 1:-1] > SLIGHT)
    coarse[first:last] |= promising | (turns & hiding)
    if first > 0 and empty[first - 1]:
        coarse[first - 1] = mass[0, 0] > SLIGHT
    if last < len(coarse) and empty[last + 1]:
        coarse[last] = mass[0, -1] > SLIGHT
    intervals = np.column_stack([grid.node_levels[:-1], grid.node_levels[1:]])[coarse]
    held = between[0, np.clip(np.flatnonzero(coarse) - first + 1, 0, len(nodes))]
    intervals = intervals[np.argsort(-held)]
    is_coarse = bool(
        held.sum() - between[0, 1:-1] @ (lumpy & ~plain) > MAX_UNKNOWN or promising.any()
    )
    ends = _end(grid, -1, nodes[0], empty[0], mass), _end(grid, 1, nodes[-1], empty[-1], mass)
    return FineCurve(
        levels,
        fine,
        known,
        mass,
        log_density,
        mcse,
        ends,
        unranked,
        intervals,
        is_coarse,
        log_excess,
    )


def _between(
    grid: Grid, members: Array, places: Array, posterior: Estimate, prior: Estimate
) -> tuple[Array, Array]:
    """Return both laws' log masses between the nodes, and their ratio's error if it is known."""
    counted, cells = members.any(axis=1), slice(grid.cells)
    logs = np.where(counted, [posterior.log[cells], prior.log[cells]], -np.inf)
    starts = places.searchsorted(np.arange(members.shape[1]))
    totals = np.logaddexp.reduceat(logs, starts, axis=1)
    errors = np.array(
        [np.where(e.trusted[cells], e.mcse[cells], np.inf) for e in (posterior, prior)]
    )
    shares = np.exp(logs - totals[:, places])
    errors = np.add.reduceat(np.where(shares > 0.01, shares * errors, 0), starts, axis=1)
    return totals[:, 1:-1], np.hypot(*np.where(totals > -np.inf, errors, np.inf)[:, 1:-1])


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


def _log_pieces(log_densities: Array, widths: Array) -> Array:
    """Integrate densities over each subcell, taking their logs to be straight there."""
    left, right = log_densities[:, :-1], log_densities[:, 1:]
    means = np.maximum(left, right) + np.log(special.exprel(-np.abs(right - left)))
    return means.reshape(len(means), -1, SUBCELLS) + np.log(widths / SUBCELLS)[:, None]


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
