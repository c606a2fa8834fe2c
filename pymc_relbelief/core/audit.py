"""Check an estimate against the draws, which are unbiased for the mass of any set of levels."""

from typing import Literal

import numpy as np
from scipy import special

from pymc_relbelief.core.estimates import Estimate, effective_size
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, Samples

Outcome = Literal["agrees", "differs", "unvisited"]

WINDOWS = (1, 4, 16, 10**6)  # numbers of neighbouring cells that are counted together
MAX_DEVIANCE = 5.0**2  # a sound estimate fails one of a few hundred counts once in 10,000
INTEGRATION_ERROR = 0.01  # allowed for turning densities at nodes into masses
UNVISITED = 0.02  # of the claimed count: a region with fewer draws is one that the chains missed


def audit(estimate: Estimate, log_excess: Array | float, grid: Grid, draws: Samples) -> Outcome:
    """Compare the masses that an estimate reports, or that its densities imply, with counts.

    `log_excess` is the log of the implied over the estimated mass of each cell.
    """
    size, levels = len(draws.values), grid.support.level(draws.values)
    counts = np.diff(np.sort(levels).searchsorted(grid.edges), prepend=0, append=size)
    cells = estimate[: grid.cells]
    claimed = np.where(cells.trusted, np.exp(cells.log + log_excess), 0)
    noise = np.nan_to_num(cells.noise) * claimed
    # What the replicates do not carry need not cancel in a sum.
    rest = np.sqrt(
        np.maximum(np.fmin(cells.mcse, 1) ** 2 * claimed**2 - np.mean(noise**2, axis=0), 0)
    )
    table = np.vstack([claimed, rest, counts * cells.trusted, noise])
    running = np.cumulative_sum(table, axis=1, include_initial=True)
    widths = np.unique(np.minimum(WINDOWS, grid.cells))
    starts = np.concatenate([np.arange(grid.cells + 1 - width) for width in widths])
    stops = starts + np.repeat(widths, grid.cells + 1 - widths)
    table = running[:, stops] - running[:, starts]
    table[1] += np.sqrt(np.mean(table[3:] ** 2, axis=0))
    table = table[:3]
    sets = grid.null_groups[:, : grid.cells]
    if len(sets):
        null = estimate[grid.null_columns]
        masses = np.exp(null.log)
        sums = np.where(null.trusted, [masses, masses * null.mcse, sets @ counts], 0)
        table = np.hstack([table, sums])

    mass, error, seen = table
    margin = 3 * error + INTEGRATION_ERROR * mass
    # Half a draw of grace: running sums round off the smallest masses.
    due = np.clip(seen, size * (mass - margin), size * (mass + margin) + 0.5).clip(0, size)
    deviance = 2 * (special.rel_entr(seen, due) + special.rel_entr(size - seen, size - due))
    failed = []
    for test in np.argsort(-deviance)[: min(np.sum(deviance > MAX_DEVIANCE), 16)]:
        member = cells.trusted & (np.arange(grid.cells) >= starts[test % len(starts)])
        member &= np.arange(grid.cells) < stops[test % len(starts)]
        member = member if test < len(starts) else sets[test - len(starts)]
        inside = member[np.searchsorted(grid.edges, levels, side="right")].astype(float)
        # A count of none has no autocorrelation of its own to go by.
        sizes = [effective_size(each, draws.chains) for each in (inside, special.expit(levels))]
        if deviance[test] * min(*sizes, size) / size > MAX_DEVIANCE:
            failed.append(test)
    if not failed:
        return "agrees"
    return "unvisited" if np.any(seen[failed] < UNVISITED * due[failed]) else "differs"
