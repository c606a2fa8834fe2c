"""The nodes of several curves, end to end, so that one array operation serves them all.

A blank node stands before and after each curve. The intervals beside it are a curve's tails.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_relbelief.core.comparison import Comparison
from pymc_relbelief.core.curve import DIP, NONE, replicates
from pymc_relbelief.core.estimates import REPLICATES, Estimate, finite
from pymc_relbelief.core.laws import Array

MAX_MCSE = 0.3  # of log RB at a node that is used
MIN_NODES = 6  # a cubic takes four, and its error one more on each side
LEFT_OUT = 2e-3  # posterior mass that may lie beyond an end of the curve, unranked
CROWDED = 0.012  # of the posterior's range: the width of an interval that was divided
BLANK = Estimate(np.zeros(1), np.ones(1), np.zeros((REPLICATES, 1)), np.zeros(1, bool))


def usable(ratio: Estimate) -> Array:
    """Mark the values of log RB that a curve may pass through."""
    return ratio.trusted & (ratio.mcse < MAX_MCSE) & (np.abs(ratio.log) < -NONE)


def find_span(comparison: Comparison) -> slice | None:
    """Span the usable nodes, and any cells beyond them whose mass would change a region."""
    grid, cells = comparison.grid, slice(comparison.grid.cells)
    (used,) = usable(comparison.ratio)[grid.node_columns].nonzero()
    if len(used) < MIN_NODES:
        return None
    first, last, count = used[0], used[-1], len(grid.node_columns)
    if first or last + 1 < count:
        masses = np.exp(comparison.posterior.log[cells])
        masses[~(comparison.prior.trusted[cells] & grid.continuous_cells)] = 0
        running = masses.cumsum()
        below = running[grid.edges.searchsorted(grid.node_levels)]
        start, stop = below.searchsorted([LEFT_OUT, running[-1] - LEFT_OUT])
        first, last = min(first, max(start - 1, 0)), max(last, min(stop, count - 1))
    return slice(first, last + 1)


@dataclass(frozen=True)
class Nodes:
    """Arrays have an entry for each node, or for each interval between two."""

    comparisons: Sequence[Comparison]
    spans: Sequence[slice]  # of each grid's nodes
    blanks: Array  # their places
    levels: Array  # NaN at a blank
    ratio: Estimate
    log_density: Array  # of the posterior

    @classmethod
    def join(cls, comparisons: Sequence[Comparison], spans: Sequence[slice]) -> Nodes:
        """Put the spanned nodes of the comparisons end to end."""
        levels, ratios, log_densities = [BLANK.log + np.nan], [BLANK], [BLANK.log]
        for each, span in zip(comparisons, spans, strict=True):
            grid, columns = each.grid, each.grid.node_columns[span]
            log_density = each.posterior.log[columns]
            for narrow in (columns < grid.cells).nonzero()[0]:  # a cell in place of a density
                cell = columns[narrow]
                log_density[narrow] -= np.log(grid.edges[cell] - grid.edges[cell - 1])
            levels += grid.node_levels[span], levels[0]
            ratios += each.ratio[columns], BLANK
            log_densities += log_density, BLANK.log
        blanks = np.cumsum([*map(len, levels)])[::2] - 1
        at, log_density = np.concatenate(levels), np.fmax(np.concatenate(log_densities), NONE)
        return cls(comparisons, spans, blanks, at, Estimate.join(ratios), log_density)

    def each(self, values: Iterable[float] | Array) -> Array:
        """Give each interval the value of its curve."""
        return np.repeat([*values], self.blanks[1:] - self.blanks[:-1])

    def within_curves(self, reduction: np.ufunc, values: Array) -> Array:
        """Reduce values over the intervals of each curve, and give each interval the result."""
        return self.each(reduction.reduceat(values, self.blanks[:-1]))

    @cached_property
    def usable(self) -> Array:
        """Whether log RB is known at each node."""
        return usable(self.ratio)

    @cached_property
    def at_point(self) -> Array:
        """Whether each node is a point hypothesis, at which a prior often has a kink."""
        points = (
            each.grid.focus[-1] if len(each.grid.limit_columns) else np.nan
            for each in self.comparisons
        )
        return self.levels == np.append(self.each(points), np.nan)

    @cached_property
    def rows(self) -> Array:
        """Replicates of log RB."""
        return replicates(self.ratio)

    @cached_property
    def mcse(self) -> Array:
        """The error of log RB at the usable nodes, and 0 at the others."""
        return np.where(self.usable, self.ratio.mcse, 0)

    @cached_property
    def noise(self) -> Array:
        """The larger of the errors at the two ends of each interval."""
        return np.maximum(self.mcse[1:], self.mcse[:-1])

    @cached_property
    def widths(self) -> Array:
        """The widths of the intervals; 0 for a tail."""
        return finite(self.levels[1:] - self.levels[:-1])

    @cached_property
    def inner(self) -> Array:
        """Whether each interval lies between two nodes of a curve."""
        return self.widths > 0

    @cached_property
    def paired(self) -> Array:
        """Whether log RB is known at both its ends."""
        return self.usable[1:] & self.usable[:-1]

    @cached_property
    def ranges(self) -> Array:
        """The width of the posterior's bulk."""
        return self.each(each.grid.bulk[1] - each.grid.bulk[0] for each in self.comparisons)

    @cached_property
    def crowded(self) -> Array:
        """Whether it is far narrower than the first ones."""
        return self.inner & (self.widths < CROWDED * self.ranges)

    @cached_property
    def turns(self) -> Array:
        """Whether the quantity does. A branch may then end anywhere, even far down a steep tail."""
        return self.each(any(each.turns) or each.corners for each in self.comparisons)

    @cached_property
    def wavy(self) -> Array:
        """Whether log RB falls and then rises again, so that any interval may hold a summit."""
        rises, places = np.diff(self.rows[0]) * self.paired, np.arange(len(self.paired))
        first_fall = self.within_curves(np.minimum, np.where(rises < -DIP, places, np.inf))
        return first_fall < self.within_curves(np.maximum, np.where(rises > DIP, places, -1))

    @cached_property
    def rough(self) -> Array:
        """Whether the quantity turns, or its draws leave gaps."""
        return self.turns | self.each(len(each.grid.gap_columns) > 0 for each in self.comparisons)
