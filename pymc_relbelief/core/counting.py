"""Estimate a quantity's law by counting its draws.

Counts are noisier than conditional laws, but no shape of the quantity or the density misleads them.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from pymc_relbelief.core.estimates import (
    MIN_EFFECTIVE_TERMS,
    REPLICATES,
    Estimate,
    batch_ends,
    finite,
    sharper_error,
)
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, Samples

FEWEST_IN_WINDOW = 40  # draws to one side of a node
WIDEST = 0.06  # of the draws to one side; a normal density's bend then biases its log by 0.004
STEEPEST = 2.0  # log ratio of the counts on a window's two sides, beyond which it spans a wall
POWER_MISFIT = 0.2  # four errors; one dimension less of four is a quarter
MAX_MCSE = 0.35
SKEWED = 0.25  # the error that is doubled: a count that is high by chance also looks more precise


def count(values: Array, chains: int, grid: Grid) -> Estimate:
    """Estimate the cells' masses by the shares of the draws that fall in them."""
    levels, width = grid.support.level(values), 2 * grid.cells - 1
    counts = np.zeros((REPLICATES, width))
    counts[:, : grid.cells] = np.diff(_counts_below(levels, np.r_[-np.inf, grid.edges, np.inf]))
    counts = np.hstack([counts, counts @ grid.null_groups.T])
    total = counts.sum(axis=0)
    shares = counts / counts.sum(axis=1, where=np.arange(len(total)) < width, keepdims=True)
    mean = total / len(values)
    noise = finite((shares / mean - 1) / np.sqrt(REPLICATES - 1))
    binomial = np.sqrt((1 - mean + 1 / len(values)) / total)
    mcse = np.maximum(np.sqrt(np.mean(noise**2, axis=0)), binomial) if chains else binomial
    if grid.null_cells is not None and chains:
        inside = grid.null_cells[grid.edges.searchsorted(levels, side="right")]
        if inside.any() and not inside.all():
            mcse[-2] = sharper_error(inside.astype(float), chains, mcse[-2])
            mcse[-1] = mcse[-2] * binomial[-1] / binomial[-2]
    trusted = (total >= MIN_EFFECTIVE_TERMS / 2) & (mcse < MAX_MCSE)
    return Estimate(np.log(mean), mcse, noise, trusted)


def count_with_densities(draws: Samples, grid: Grid, atoms: Array) -> Estimate:
    """Estimate the densities at the edges too, and from them the narrow cell of a point."""
    cells = count(draws.values, draws.chains, grid)
    if not len(grid.node_levels):
        return cells
    levels = grid.support.level(draws.values)
    for atom in atoms:
        levels[np.isclose(draws.values, atom, 1e-9, 0)] = np.inf
    densities = window_densities(levels, grid.edges)
    places, widths = np.zeros((2, len(cells.log)))
    places[grid.cells : 2 * grid.cells - 1] = np.arange(len(grid.edges))
    widths[grid.cells : 2 * grid.cells - 1] = 1
    narrow = grid.node_columns[grid.node_columns < grid.cells]
    places[narrow], widths[narrow] = narrow, grid.edges[narrow] - grid.edges[narrow - 1]
    found = densities[places.astype(int)]
    return replace(found, log=found.log + np.log(widths)).where(widths > 0, cells)


def window_densities(levels: Array, at: Array) -> Estimate:
    """Estimate the density at some levels from the counts just below and above each.

    The log density is taken to be straight within a window.
    """
    ordered = np.concatenate([[-np.inf], np.sort(levels), [np.inf]])
    doublings = int(np.log2(max(WIDEST * len(levels) / FEWEST_IN_WINDOW, 1)))
    sizes = (WIDEST * len(levels) * 2.0 ** np.arange(-doublings, 2)).astype(int)[:, None]
    rank = ordered.searchsorted(at)
    below, above = (ordered[(rank + side * sizes).clip(0, len(ordered) - 1)] for side in (-1, 1))
    half = np.minimum(at - below, above - at)  # (windows, levels)
    shares = np.diff(_shares_below(levels, at + np.multiply.outer([-1, 0, 1], half)), axis=1)
    slope, inside = np.log(shares[:, 1] / shares[:, 0]), shares.sum(axis=1)
    log = np.log(inside / (2 * half)) - np.where(slope, np.log(np.sinh(slope) / slope), 0)
    log[:, ~(np.abs(slope[0]) < STEEPEST)] = np.nan
    # Across a jump the heights agree, but the ratio of the two sides does not grow with the width.
    kinks = slope[:, :-1] - slope[:, 1:] * half[:-1] / half[1:]
    # The bias grows as the square of the width, which in a dip hardly grows with the count.
    bias = np.fmin(1.5 / ((half[1:] / half[:-1]) ** 2 - 1), 10)
    return _widest_sound(log, (inside[0] * len(levels)) ** -0.5, np.maximum(bias, 0.5), kinks)


def counted_limit(posterior: Samples, prior: Samples, grid: Grid, power: float) -> Estimate:
    """Estimate log RB at the hypothesis's bound from the counts within small gaps to it.

    Next to the bound, the prior's mass grows as this `power` of the gap. Counts that grow in
    another way have not come near enough, as where one element of a distance dwarfs the rest.
    """
    laws = [-grid.bound_side * grid.support.level(each.values) for each in (posterior, prior)]
    # A level is the log of the gap, so each of these doubles it.
    start = max(np.quantile(each, min(FEWEST_IN_WINDOW / len(each), 1)) for each in laws)
    ends = np.arange(start, np.quantile(laws[0], 0.3) + 2 * np.log(2), np.log(2))[:, None]
    nearest = np.sort(laws[1])[np.minimum(FEWEST_IN_WINDOW * np.array([2, 20]), len(laws[1]) - 1)]
    if len(ends) < 3 or not abs(np.log(10) / np.ptp(nearest) / power - 1) < POWER_MISFIT:
        return Estimate(np.zeros(1), np.ones(1), np.zeros((REPLICATES, 1)), np.zeros(1, bool))
    after, before = (_shares_below(each, ends) for each in laws)
    binomial = np.sqrt(1 / (after[0] * len(laws[0])) + 1 / (before[0] * len(laws[1])))
    # RB may be straight in the gap, and its bias is then as large as the next change.
    return _widest_sound(np.log(after / before), binomial, 1.0)


def _counts_below(levels: Array, ends: Array) -> Array:
    """Return the number of draws below each end, for each batch of consecutive draws."""
    cuts = batch_ends(len(levels))
    return np.array([np.sort(levels[a:b]).searchsorted(ends) for a, b in pairwise(cuts.tolist())])


def _shares_below(levels: Array, ends: Array) -> Array:
    """Return the share of the draws below each end: of all, then with each batch left out."""
    counts = np.concatenate([[np.zeros(ends.shape)], _counts_below(levels, ends)])
    sizes = np.diff(batch_ends(len(levels)), prepend=0)
    return ((counts.sum(axis=0) - counts).T / (len(levels) - sizes)).T


def _widest_sound(
    log: Array, least: Array, bias: Array | float, kinks: Array | None = None
) -> Estimate:
    """Take the widest window that agrees with all the narrower ones (Lepski's method).

    `log` has the axes (jackknife rows, windows that double, places), and the error `least` or
    more. A window's bias is `bias` times its change to the next. Any `kinks` should be 0.
    """

    def jackknife(rows: Array) -> Array:
        return (rows[0] - rows[1:]) * np.sqrt(REPLICATES - 1)

    def error(rows: Array) -> Array:
        return np.sqrt(np.mean(jackknife(rows) ** 2, axis=0))

    changes = np.diff(log, axis=1)
    tests = [changes] if kinks is None else [changes, kinks]
    misfit = np.fmax.reduce([np.abs(each[0]) - 2.5 * error(each) for each in tests])
    misfit = np.fmax.accumulate(np.fmax(misfit, 0))
    total = np.hypot(np.maximum(error(log), least)[:-1], 2 * misfit)
    total[~np.isfinite(total + changes[0])] = np.inf
    best = total.argmin(axis=0), np.arange(log.shape[2])
    # Only what stands out from the noise is magnified.
    clear = np.maximum(np.abs(changes[0]) - error(changes), 0)
    biases = np.maximum(np.minimum(bias, 1) * np.abs(changes[0]), bias * clear)
    mcse = np.fmin(np.hypot(total[best], biases[best]), np.inf)
    chosen, trusted = log[:, *best], mcse < MAX_MCSE
    noise = np.where(trusted, jackknife(chosen), 0)
    mcse *= 1 + np.minimum(mcse / SKEWED, 1) ** 2
    return Estimate(np.where(np.isfinite(mcse), chosen[0], -np.inf), mcse, noise, trusted)
