"""Estimate a quantity's law by counting draws, of which the model can supply many more.

Counts are noisier than conditional laws, but no shape of the quantity or the density misleads them.
"""

from collections.abc import Callable
from itertools import islice

import numpy as np

from pymc_relbelief.core.estimates import MIN_EFFECTIVE_TERMS, REPLICATES, Estimate, effective_size
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, Samples, ScalarLaw
from pymc_relbelief.core.sampler import walk

# (a seed, a number of draws) -> the law with independent draws; fewer of them if they are dear
Redraw = Callable[[int, int], ScalarLaw]

MAX_REDRAWN = 8  # rounds of new independent draws, which give a million
REDRAWN_AT_ONCE = 2**17
MAX_MOVED = 2.6e5  # points of short chains: 64 for each of 4,000 draws
MOVING_WORK = 2.5e8  # array operations, at one evaluation for each; a move takes about ten
FEWEST_IN_WINDOW = 40  # draws to one side of a node
WIDEST = 0.06  # of the draws to one side; a normal density's bend then biases its log by 0.004
STEEPEST = 2.0  # log ratio of the counts on a window's two sides, beyond which it spans a wall
MAX_MCSE = 0.35


def count(values: Array, chains: int, grid: Grid) -> Estimate:
    """Estimate the cells' masses by the shares of the draws that fall in them."""
    cells = np.searchsorted(grid.edges, grid.support.level(values), side="right")
    batches = np.arange(len(values)) * REPLICATES // len(values)
    width = 2 * grid.cells - 1
    counts: Array = np.bincount(batches * width + cells, minlength=REPLICATES * width)
    counts = counts.reshape(REPLICATES, width).astype(float)
    counts = np.hstack([counts, counts @ grid.null_groups.T])
    total = counts.sum(axis=0)
    shares = counts / counts.sum(axis=1, where=np.arange(len(total)) < width, keepdims=True)
    mean = total / len(values)
    noise = np.nan_to_num((shares / mean - 1) / np.sqrt(REPLICATES - 1))
    binomial = np.sqrt((1 - mean + 1 / len(values)) / total)
    mcse = np.maximum(np.sqrt(np.mean(noise**2, axis=0)), binomial) if chains else binomial
    if grid.null_cells is not None and chains:
        size = effective_size(grid.null_cells[cells].astype(float), chains)
        mcse[-2:] = binomial[-2:] * np.sqrt(len(values) / size)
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
    found.log[:] += np.log(widths)
    return found.where(widths > 0, cells)


def window_densities(levels: Array, at: Array) -> Estimate:
    """Estimate the density at some levels from the counts just below and above each.

    The log density is taken to be straight within a window. Windows double in size for as long as
    their heights and slopes agree with those of the narrower ones (Lepski's method).
    """
    batches = np.array_split(levels, REPLICATES)
    ordered = np.concatenate([[-np.inf], np.sort(levels), [np.inf]])
    doublings = int(np.log2(max(WIDEST * len(levels) / FEWEST_IN_WINDOW, 1)))
    sizes = (WIDEST * len(levels) * 2.0 ** np.arange(-doublings, 2)).astype(int)[:, None]
    rank = ordered.searchsorted(at)
    below, above = (ordered[(rank + side * sizes).clip(0, len(ordered) - 1)] for side in (-1, 1))
    half = np.minimum(at - below, above - at)  # (windows, levels)
    ranks = np.array(
        [np.sort(b).searchsorted([at - half, at + 0 * half, at + half]) for b in batches]
    )
    # The first row counts every batch, and each other row leaves one out.
    counts = np.diff(ranks, axis=1)
    counts = counts.sum(axis=0) - np.concatenate([0 * counts[:1], counts])
    drawn = len(levels) - np.array([0, *map(len, batches)])[:, None, None]
    slope = np.log(counts[:, 1] / counts[:, 0])
    log = np.log(counts.sum(axis=1) / (2 * half * drawn) / np.sinc(1j * slope / np.pi).real)

    def jackknife(rows: Array) -> Array:
        return (rows[0] - rows[1:]) * np.sqrt(REPLICATES - 1)

    def error(rows: Array) -> Array:
        return np.sqrt(np.mean(jackknife(rows) ** 2, axis=0))

    # Across a jump the heights agree, but the ratio of the two sides does not grow with the width.
    changes = np.array(
        [np.diff(log, axis=1), (slope[:, :-1] - slope[:, 1:] * half[:-1] / half[1:])]
    )
    misfit = np.max([np.abs(each[0]) - 2.5 * error(each) for each in changes], axis=0)
    misfit = np.fmax.accumulate(np.fmax(misfit, 0), axis=0)
    noise = np.maximum(error(log), counts[0].sum(axis=0) ** -0.5)[:-1]
    total = np.hypot(noise, 2 * misfit)
    total[~(np.isfinite(total + changes[0, 0]) & (np.abs(slope[0, :-1]) < STEEPEST))] = np.inf
    best = total.argmin(axis=0), np.arange(len(at))
    mcse = np.fmin(np.hypot(total[best], changes[0, 0][best] / 2), np.inf)
    chosen = np.nan_to_num(log[:, *best], nan=-np.inf, neginf=-np.inf)
    return Estimate(chosen[0], mcse, np.nan_to_num(jackknife(chosen), posinf=0), mcse < MAX_MCSE)


def more_draws(
    law: ScalarLaw, factor: float, redraw: Redraw | None, rng: np.random.Generator
) -> Samples:
    """Return the quantity at up to `factor` times as many draws: new ones, or those of chains."""
    size = len(law.values)
    if redraw and not law.draws.chains:
        seeds = rng.integers(
            2**32, size=int(np.clip(factor * size / REDRAWN_AT_ONCE, 1, MAX_REDRAWN))
        )
        new = [redraw(int(seed), REDRAWN_AT_ONCE).values for seed in seeds]
        return Samples(np.concatenate([law.values, *new]), 0)
    copies = min(factor, MAX_MOVED / size, MOVING_WORK / law.density.cost / size)
    if copies < 2:
        return Samples(law.values, law.draws.chains)
    steps = islice(walk(law.density, law.draws, rng), int(copies))
    return Samples(np.column_stack([*map(law.quantity, steps)]).ravel(), max(law.draws.chains, 1))
