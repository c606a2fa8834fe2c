"""Interpolate log RB and the posterior between the nodes of grids, and tell where that fails.

Fine values have the axes (replicates, intervals, subcells). A subcell starts at its level.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.comparison import Comparison
from pymc_relbelief.core.cubics import STEPS, SUBCELLS, Cubics, fit_cubics
from pymc_relbelief.core.curve import NONE, FineCurve, replicates
from pymc_relbelief.core.estimates import mean_square
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.intervals import STEEP, Intervals, Misfit
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.nodes import MAX_MCSE, Nodes, find_span

NEIGHBOURS = slice(None, -2), slice(2, None)  # of the entries of a padded vector
SAG = 1e-4  # nats by which a chord across a subcell falls below a peak
LEAST_SLOPE = 0.2  # of the chord's; an interval before a parabola's peak ends with more
NEAR_BOUND = 0.03  # of the way from a bound to the middle of the posterior
# A cubic fails if its error exceeds a number of nats plus a share of its rise. Across a jump the
# error that it can see is an eighth of the rise.
MISFIT = 0.02, 0.03
BEND = 0.1  # of a cubic's distance from its chord; beside a corner, a quarter has been wrong
LUMP = 0.25  # a misfit of that density which moves the ends of regions
SHAPE_MISFIT = 0.05  # of the posterior density, which only spreads the mass within an interval
PLUNGE = 20.0  # nats across an interval, in which a corner or a mode may hide from every check
PROMISING = 3.0  # nats below the peak from which an unknown interval may hold a higher one
DEEP = 60.0  # and below 0, from which no plot would show what more nodes find
WIDE = 0.15  # posterior mass; the first nodes leave at most 0.1 between them
NARROW = 0.02  # of the posterior's range: an interval that is left only around a jump
MAX_UNKNOWN = 0.02  # posterior mass at which the curve may be left without values
HEAVY = 0.01  # and that one interval without values may hold; a region takes or leaves it whole
SLIGHT = 5e-4  # posterior mass that is not worth more nodes


@dataclass(frozen=True)
class _Fine:
    """The curves at the fine levels, and what is known of each interval."""

    log_rb: Array
    mcse: Array
    log_density: Array
    known: Array
    broken: Array  # whether its cubic fails,
    plain: Array  # plainly,
    hiding: Array  # where it is wide enough to hide something,
    promising: Array  # and may hide the peak
    unranked: Array  # whether RB there is only a guess


def interpolate(comparisons: Sequence[Comparison]) -> list[FineCurve | None]:
    """Interpolate between each comparison's trusted nodes; None if there are too few of them.

    The masses between the nodes are estimated too. Where the interpolated densities do not
    integrate to them, there is a spike, a jump or a mode that the nodes do not show.
    """
    spans = [find_span(each) for each in comparisons]
    chosen = [each for each, span in zip(comparisons, spans, strict=True) if span]
    curves = _interpolate(Nodes.join(chosen, [*filter(None, spans)])) if chosen else iter(())
    return [next(curves) if span else None for span in spans]


def _interpolate(nodes: Nodes) -> Iterator[FineCurve]:
    intervals = Intervals.of(nodes)
    cubics = fit_cubics(nodes.levels, nodes.rows[0], nodes.usable, nodes.noise, nodes.at_point)
    log_rb = cubics.through(nodes.rows)
    # The density may jump where RB does not, so it chooses its own nodes.
    own = fit_cubics(nodes.levels, nodes.log_density, nodes.usable, nodes.noise, nodes.at_point)
    (log_density,) = own.through(nodes.log_density[None])
    misfit = intervals.misfit(np.array([log_density, log_density - log_rb[0]]))
    broken, plain = _failures(nodes, cubics, misfit)
    log_rb[-1] = log_rb[0] + _doubt(nodes, log_rb[0], cubics.doubt, misfit, broken) + SAG
    mcse = np.sqrt(mean_square(log_rb[1:-1] - log_rb[0]))
    chords = nodes.mcse[:-1, None] + (nodes.mcse[1:] - nodes.mcse[:-1])[:, None] * STEPS
    mcse = np.hypot(np.maximum(chords, mcse), log_rb[-1] - log_rb[0])
    _steady(log_rb, nodes)

    # The narrow intervals around a jump hide nothing.
    hiding = plain & nodes.paired & (nodes.widths > NARROW * nodes.ranges)
    hiding &= np.maximum(nodes.rows[0, 1:], nodes.rows[0, :-1]) > -DEEP
    # A node between two broken intervals may lie on the very jump.
    usable = nodes.usable[:-1] & ~(broken & np.append(True, broken[:-1]))
    usable |= nodes.usable[:-1] & nodes.within_curves(np.logical_and, broken)
    known = np.where((STEPS > 0) & nodes.inner[:, None], ~broken[:, None], usable[:, None])
    promising, unranked = np.zeros((2, len(broken)), bool)
    fine = _Fine(log_rb, mcse, log_density, known, broken, plain, hiding, promising, unranked)
    _fill(fine, nodes, intervals)
    return _curves(fine, nodes, intervals, misfit)


def _failures(nodes: Nodes, cubics: Cubics, misfit: Misfit) -> tuple[Array, Array]:
    """Mark the intervals whose cubics fail, and those of them that plainly do."""
    noise = nodes.noise
    # Unevenly spaced nodes magnify their noise.
    middles = np.abs(cubics.weights[..., SUBCELLS // 2])
    magnified = np.maximum(np.vecdot(nodes.mcse[cubics.near], middles), noise) * middles.sum(axis=1)
    # Noise at the nodes passes for a fourth difference, of 0.4 times its size.
    beyond_noise = np.abs(cubics.doubt).max(axis=1) - np.minimum(1.5 * magnified, 5 * noise)
    error = np.maximum(
        beyond_noise, np.abs(misfit.excess[0] - misfit.excess[1]) - 3 * misfit.chance
    )
    rises = np.abs(nodes.rows[0, 1:] - nodes.rows[0, :-1])
    allowed = np.where(nodes.rough, MISFIT[0] / 2, MISFIT[0] + MISFIT[1] * rises)
    error = np.maximum(error, 0) - allowed
    lost = ~nodes.paired | misfit.aliased | nodes.turns & (rises > PLUNGE)
    # Where the density plunges, the masses tell nothing of a wave.
    lost |= nodes.wavy & (np.maximum(rises, np.abs(np.diff(nodes.log_density))) > PLUNGE / 2)
    # Skewed noise now and then passes for structure, which more nodes would not mend.
    return lost | (error > 0), lost | (error > 4 * noise)


def _doubt(nodes: Nodes, log_rb: Array, doubt: Array, misfit: Misfit, broken: Array) -> Array:
    """Return the error of the interpolation at each fine level, with its likely sign."""
    widths = nodes.widths
    # A cubic may be lucky in its own differences, though its neighbours show the curve to be rough.
    own = np.concatenate([[0], np.where(broken, 0, np.abs(doubt).max(axis=1)), [0]])
    spans = np.concatenate([[1], widths, [1]])
    nearby = np.maximum(*(own[s] * np.fmin(widths / spans[s], 1) ** 2 for s in NEIGHBOURS)) / 2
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
    steep = np.abs(nodes.log_density[1:] - nodes.log_density[:-1]) > STEEP / 2
    factor = np.where(nodes.rough, np.where(steep, 8, 2), 1)
    error = np.maximum(np.abs(doubt), bump) * factor[:, None]
    # A corner or a wave among a cubic's nodes bends it, and may cancel in their differences.
    bends = log_rb - nodes.rows[0, :-1, None] - np.diff(nodes.rows[0])[:, None] * STEPS
    unchecked = ((nodes.turns | nodes.wavy) & nodes.paired & misfit.steep)[:, None]
    return np.copysign(np.maximum(error, np.where(unchecked, BEND * np.abs(bends), 0)), signs)


def _steady(log_rb: Array, nodes: Nodes) -> None:
    """Keep the curve moving where its nodes run one way: a bump would upset the ranking."""
    rows = nodes.rows
    rises = rows[0, 1:] - rows[0, :-1]
    signs = np.concatenate([[0], np.sign(rises) * nodes.paired, [0]])
    (steady,) = (np.abs(signs[:-2] + signs[1:-1] + signs[2:]) == 3).nonzero()
    done = (log_rb[0, steady] - rows[0, steady, None]) / rises[steady, None]
    allowed = done.clip(LEAST_SLOPE * STEPS, 1 - LEAST_SLOPE * (1 - STEPS))
    interval, step = (allowed != done).nonzero()
    shares, interval = allowed[interval, step], steady[interval]
    chords = rows[:, interval] + shares * (rows[:, interval + 1] - rows[:, interval])
    chords[-1] += log_rb[-1, interval, step] - log_rb[0, interval, step]
    log_rb[:, interval, step] = chords


def _fill(fine: _Fine, nodes: Nodes, intervals: Intervals) -> None:
    """Put rough values where log RB is not known, which serve for ranking."""
    (gaps,) = (~fine.known.all(axis=1) & ~np.isnan(nodes.levels[:-1])).nonzero()
    if not len(gaps):
        return
    inner, rows, known = nodes.inner[gaps], nodes.rows, fine.known[gaps]
    own = gaps - ~inner  # a curve's last node belongs to the interval before it
    after, before = intervals.sums(own)
    ratio = after.over(before)
    means = replicates(ratio)
    # Too small a prior mass must not pass for a peak.
    ceilings = _middles(nodes, np.append(fine.known[:, 0], False), own)
    means = np.where(before.trusted, means, np.minimum(means, ceilings))

    # Between two values, RB is taken to run straight, and its mean tells of the error.
    ramps = rows[:, gaps, None] + (rows[:, gaps + 1] - rows[:, gaps])[..., None] * STEPS
    ramps[-1] += (means[0] - ramps[0].mean(axis=1))[:, None]
    filled = np.where(nodes.paired[gaps, None], ramps, means[..., None])
    # A node without a value takes that of its higher neighbour, which has the mass if any has.
    (starts,) = (~known[:, 0] & nodes.inner[gaps - 1]).nonzero()
    filled[:, starts, 0] = np.maximum(filled[:, starts, 0], filled[:, starts - 1, -1])
    # A cubic that fails only just is not shown, but still ranks better than a straight line.
    kept = known | ~fine.plain[gaps, None]
    peaks = nodes.within_curves(np.maximum, np.where(fine.known, fine.log_rb[0], NONE).max(axis=1))
    fine.log_rb[:, gaps] = np.where(kept, fine.log_rb[:, gaps], filled)
    flat = np.fmax(after.log - np.log(nodes.widths[own]), NONE)
    fine.log_density[gaps] = np.where(kept, fine.log_density[gaps], flat[:, None])

    highest = np.maximum(means[0], np.maximum(rows[0, gaps], rows[0, gaps + 1]))
    fine.promising[gaps] = fine.hiding[gaps] & (highest > peaks[gaps] - PROMISING)
    guessed = np.where(fine.promising[own], PROMISING / 2, np.fmin(ratio.mcse, MAX_MCSE))
    fine.mcse[gaps] = np.where(known, fine.mcse[gaps], guessed[:, None])
    # An interval with much of the mass is too wide to be ranked by its mean.
    fine.unranked[gaps] = inner & (~before.trusted | (intervals.masses[0, gaps] > WIDE))


def _middles(nodes: Nodes, usable: Array, intervals: Array) -> Array:
    """Return log RB amid some intervals, from the nearest usable nodes of their curves."""
    (anchors,) = (usable | np.isnan(nodes.levels)).nonzero()
    place = anchors.searchsorted(intervals, side="right")
    ends = anchors[[place - 1, place]]
    low, high = nodes.levels[ends]
    first, second = nodes.rows[0, np.where(usable[ends], ends, ends[::-1])]
    share = (nodes.levels[intervals] + nodes.widths[intervals] / 2 - low) / (high - low)
    return first + np.fmin(share, 1) * (second - first)


def _curves(fine: _Fine, nodes: Nodes, intervals: Intervals, misfit: Misfit) -> Iterator[FineCurve]:
    """Spread the posterior over the subcells, say where more nodes are due, and part the curves."""
    held, inner = intervals.masses[0], nodes.inner
    shape = np.where(fine.plain[:, None], 1, misfit.shape)
    # Only one subcell of a tail is kept.
    shape /= np.where(inner, shape.sum(axis=1), 1)[:, None]
    mass = (intervals.masses[..., None] * shape).reshape(len(fine.log_rb), -1)

    # More nodes do not help where the estimates are merely noisy, but do at the edge of a gap.
    sound = nodes.ratio.trusted & (nodes.ratio.mcse < MAX_MCSE / 2) | (nodes.log_density == NONE)
    lumpy = ~fine.plain & (np.abs(misfit.excess[0]) > 6 * misfit.chance + SHAPE_MISFIT)
    # Nor does a mass tell its own place in a steep interval, as on the flank of a spike.
    flanks = misfit.steep & nodes.paired & (held > HEAVY)
    failing = (fine.plain & sound[1:] & sound[:-1] | lumpy) & (held > SLIGHT)
    failing |= flanks | fine.promising | nodes.turns & fine.hiding
    # Where a branch may end, a slight misfit may be a jump.
    suspect = fine.plain | fine.broken & nodes.turns
    heavy = (suspect | flanks | lumpy & (np.abs(misfit.excess[0]) > LUMP)) & (held > HEAVY)
    # Cells rank the values even where the densities are noisy, as a pilot's always are.
    heavy &= inner & (failing | ~nodes.each(each.pilot for each in nodes.comparisons))
    failing = inner & (failing | heavy)
    urgent, lumps, unranked = np.add.reduceat(
        [fine.promising | heavy, held * lumpy, held * fine.unranked], nodes.blanks[:-1], axis=1
    )

    levels = (nodes.levels[:-1, None] + nodes.widths[:, None] * STEPS).ravel()
    log_rb = fine.log_rb.reshape(len(mass), -1)
    known, log_density, mcse = (each.ravel() for each in (fine.known, fine.log_density, fine.mcse))
    for index, (comparison, span) in enumerate(zip(nodes.comparisons, nodes.spans, strict=True)):
        grid, (start, stop) = comparison.grid, nodes.blanks[index : index + 2]
        own, at = slice(start, stop), slice(SUBCELLS * (start + 1), SUBCELLS * (stop - 1) + 1)
        empty = comparison.posterior.log[grid.node_columns] == -np.inf
        coarse, coarse_mass = _coarse(grid, span, failing[own], held[own], empty)
        yield FineCurve(
            levels[at], log_rb[:, at], known[at], mass[:, at.start - 1 : at.stop],
            log_density[at], mcse[at],
            (
                _end(grid, -1, levels[at.start], empty[0], held[start]),
                _end(grid, 1, levels[at.stop - 1], empty[-1], held[stop - 1]),
            ),
            float(unranked[index]), coarse,
            bool(urgent[index] or coarse_mass - lumps[index] > MAX_UNKNOWN),
            intervals.lasting_excess(misfit.excess, index),
        )  # fmt: skip


def _coarse(
    grid: Grid, span: slice, failing: Array, masses: Array, empty: Array
) -> tuple[Array, float]:
    """Return the intervals that need more nodes, the heaviest first, and their posterior mass."""
    # The intervals beside the curve's ends do where the posterior stops within them.
    for end, beyond in ((0, span.start - 1), (-1, span.stop)):
        failing[end] = 0 <= beyond < len(empty) and empty[beyond] and masses[end] > SLIGHT
    (chosen,) = failing.nonzero()
    if not len(chosen):
        return np.zeros((0, 2)), 0.0
    upper = span.start + chosen[np.argsort(-masses[chosen])]
    return grid.node_levels[upper[:, None] + [-1, 0]], float(masses[chosen].sum())


def _end(grid: Grid, side: int, level: float, empty: bool, tail: float) -> float:
    """Return the bound or the wall at which the posterior stops on one side, or NaN."""
    bound, last = grid.support.bound(side), float(grid.support.value(level))
    centre = grid.support.value(sum(grid.bulk) / 2)
    if abs(last - bound) < NEAR_BOUND * abs(centre - bound) < np.inf:
        return bound
    return last if empty and tail < 0.005 else np.nan
