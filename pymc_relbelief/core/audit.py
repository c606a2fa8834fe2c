"""Check an estimate against the draws, which are unbiased for the mass of any set of levels."""

from collections.abc import Iterable
from functools import cache
from typing import Literal

import numpy as np
from scipy import special

from pymc_relbelief.core.belief import Region
from pymc_relbelief.core.estimates import Estimate, effective_size, finite, mean_square
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, Samples

type Outcome = Literal["agrees", "differs", "unvisited"]

WINDOWS = (1, 4, 16, 10**6)  # numbers of neighbouring cells that are counted together
MAX_DEVIANCE = 5.0**2  # a sound estimate fails one of a few hundred counts once in 10,000
INTEGRATION_ERROR = 0.01  # allowed for turning densities at nodes into masses
MAX_REGION_DEVIANCE = 4.0**2  # a row has only a few regions
OUTWARD = np.array([-1e-12, 1e-12])  # a discrete value may differ from its name by rounding
REGION_ERROR = 0.005  # of a region's content, from reading its ends off a grid
UNVISITED = 0.02  # of the claimed count: a region with fewer draws is one that the chains missed


def audit(estimate: Estimate, log_excess: Array | float, grid: Grid, draws: Samples) -> Outcome:
    """Compare the masses that an estimate reports, or that its densities imply, with counts.

    `log_excess` is the log of the implied over the estimated mass of each cell.
    """
    size, ordered = len(draws.values), grid.support.level(draws.ordered)
    below = np.concatenate([[0], ordered.searchsorted(grid.edges), [size]])
    counts, cells = below[1:] - below[:-1], estimate[: grid.cells]
    claimed = np.where(cells.trusted, np.exp(cells.log + log_excess), 0)
    starts, stops = _windows(grid.cells)
    sets = grid.null_groups[:, : grid.cells]

    def summed(rows: Array) -> Array:
        running = np.zeros((*rows.shape[:-1], grid.cells + 1))
        rows.cumsum(axis=-1, out=running[..., 1:])
        return running.take(stops, axis=-1) - running.take(starts, axis=-1)

    mass, seen = summed(np.array([claimed, counts * cells.trusted]))
    if len(sets):
        null = estimate[grid.null_columns]
        mass = np.append(mass, np.where(null.trusted, np.exp(null.log), 0))
        seen = np.append(seen, sets @ counts * null.trusted)
    # Most estimates pass without any allowance for their own error.
    if _deviance(seen, mass, 0.0, size)[0].max() <= MAX_DEVIANCE:
        return "agrees"
    error = np.sqrt(mean_square(summed(finite(cells.noise) * claimed)))
    error += summed(cells.bias * claimed)
    if len(sets):
        error = np.append(error, mass[-2:] * np.fmin(null.mcse, 1))
    deviance, due = _deviance(seen, mass, error, size)
    if deviance.max() <= MAX_DEVIANCE:
        return "agrees"
    levels = grid.support.level(draws.values)
    failed, places = [], np.searchsorted(grid.edges, levels, side="right")
    # A count of none has no autocorrelation of its own to go by.
    overall = effective_size(special.expit(levels), draws.chains)
    for test in np.argsort(-deviance)[: min(np.sum(deviance > MAX_DEVIANCE), 16)]:
        if test < len(starts):
            index = np.arange(grid.cells)
            member = cells.trusted & (index >= starts[test]) & (index < stops[test])
        else:
            member = sets[test - len(starts)]
        own = effective_size(member[places].astype(float), draws.chains)
        if deviance[test] * min(own, overall, size) / size > MAX_DEVIANCE:
            failed.append(test)
    if not failed:
        return "agrees"
    return "unvisited" if np.any(seen[failed] < UNVISITED * due[failed]) else "differs"


def hold_their_content(regions: Iterable[Region], draws: Samples) -> bool:
    """Whether the shares of the draws in some regions are the probabilities claimed for them."""
    size = len(draws.values)
    for region in regions:
        if np.isnan(region.content):
            continue
        ends = region.pieces + OUTWARD * (np.abs(region.pieces) + 1e-290)
        low, high = np.fmax(ends[:, 0], -np.inf), np.fmin(ends[:, 1], np.inf)
        ranked = np.zeros(size, bool)  # an open end may reach over the next piece
        for first, last in draws.ordered.searchsorted([low, high]).T.tolist():
            ranked[first:last] = True
        seen = np.count_nonzero(ranked)
        excess = max(abs(seen / size - region.content) - REGION_ERROR, 0) ** 2
        allowed = MAX_REGION_DEVIANCE * max(region.content * (1 - region.content), REGION_ERROR)
        if excess * size > allowed:
            inside = np.any((low <= draws.values[:, None]) & (draws.values[:, None] <= high), 1)
            if excess * effective_size(inside.astype(float), draws.chains) > allowed:
                return False
    return True


def differ(posterior: Samples, prior: Samples) -> bool:
    """Whether the posterior's draws plainly fall otherwise among the prior's deciles."""
    deciles = prior.ordered[np.arange(1, 10) * len(prior.ordered) // 10]
    shares = [each.ordered.searchsorted(deciles) / len(each.ordered) for each in (posterior, prior)]
    sizes = (effective_size(special.expit(e.values), e.chains) for e in (posterior, prior))
    return bool(np.max((shares[0] - shares[1]) ** 2) > MAX_DEVIANCE * sum(0.25 / n for n in sizes))


@cache
def _windows(cells: int) -> tuple[Array, Array]:
    """Return the first cell of each window, and the one after its last."""
    widths = np.unique(np.minimum(WINDOWS, cells))
    starts = np.concatenate([np.arange(cells + 1 - width) for width in widths])
    return starts, starts + np.repeat(widths, cells + 1 - widths)


def _deviance(seen: Array, mass: Array, error: Array | float, size: int) -> tuple[Array, Array]:
    """Return the binomial deviance of counts from the nearest that the masses allow, and those."""
    margin = 3 * error + INTEGRATION_ERROR * mass
    # Half a draw of grace: running sums round off the smallest masses.
    due = np.minimum(np.maximum(seen, size * (mass - margin)), size * (mass + margin) + 0.5)
    due = np.minimum(due, size)
    return 2 * (special.rel_entr(seen, due) + special.rel_entr(size - seen, size - due)), due
