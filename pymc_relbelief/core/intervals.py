"""The intervals between a curve's nodes, and whether the interpolation explains their masses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, special

from pymc_relbelief.core.cubics import SUBCELLS
from pymc_relbelief.core.estimates import Estimate
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array

STEEP = 5.0  # nats of density across an interval, beyond which its mass tells only of one end
STEEP_MISFIT = 0.25


@dataclass(frozen=True)
class Misfit:
    """How far the interpolated densities miss the masses. Rows are the posterior and the prior."""

    shape: Array  # of the posterior's mass within each interval, (intervals, subcells)
    excess: Array  # the log of a density's integral over the mass, or 0 where that tells nothing
    chance: Array  # the error of the ratio of the two masses
    steep: Array
    aliased: Array  # steep intervals whose masses deny even their slopes


@dataclass(frozen=True)
class Intervals:
    """The cells of a grid, grouped into those below, between and above some of its nodes."""

    grid: Grid
    nodes: Array
    posterior: Estimate
    prior: Estimate

    @cached_property
    def _places(self) -> Array:
        return np.append(0, np.searchsorted(self.nodes, self.grid.edges, side="right"))

    @cached_property
    def members(self) -> Array:
        """A mask, (cells, nodes + 1). It leaves out atoms, which are ranked by themselves."""
        members, items = (
            self._places[:, None] == np.arange(len(self.nodes) + 1),
            self.grid.item_columns,
        )
        members[items[items < self.grid.cells]] = False
        return members

    def sums(self) -> tuple[Estimate, Estimate]:
        """Return the posterior's and the prior's masses between the nodes."""
        groups, cells = self.members.T[1:-1], slice(self.grid.cells)
        return self.posterior[cells].sums(groups), self.prior[cells].sums(groups)

    def misfit(self, log_densities: Array, rises: Array, paired: Array, noise: Array) -> Misfit:
        """Integrate both laws' finely interpolated densities, and compare with the masses.

        Only the `paired` intervals have values at both ends, with that `noise` and `rises`.
        """
        log_masses, errors = self._log_masses()
        left, right = log_densities[:, :-1], log_densities[:, 1:]
        # Within a subcell the log density is taken to be straight.
        pieces = np.maximum(left, right) + np.log(special.exprel(-np.abs(right - left)))
        pieces = pieces.reshape(2, -1, SUBCELLS)
        top = pieces.max(axis=2, keepdims=True)
        shape, widths = np.exp(pieces - top), self.nodes[1:] - self.nodes[:-1]
        checked = paired & np.isfinite(errors)
        integrals = np.log(shape.sum(axis=2) * widths / SUBCELLS) + top[..., 0]
        excess = np.where(checked, integrals - log_masses, 0)
        chance = np.where(checked, np.hypot(errors, noise), 0)
        aliased = steep = np.abs(rises) > STEEP
        if steep.any():
            bends = np.abs(np.diff(left[0].reshape(-1, SUBCELLS), 2)).max(axis=1)
            aliased = steep & (
                np.abs(excess[0] - excess[1]) > 3 * chance + STEEP_MISFIT + bends / 4
            )
            excess[:, steep] = 0
        return Misfit(shape[0], excess, chance, steep, aliased)

    def lasting_excess(self, excess: Array, noise: Array) -> Array:
        """Return, for each cell, the excess that lasts over a run of intervals.

        A spike within one interval is no fault of the densities, but a run of misfits is.
        """
        allowed = 3 * noise  # the cells' own errors do not cover that of the densities
        if not np.any(np.abs(excess) > allowed):
            return np.zeros((2, self.grid.cells))
        runs = ndimage.median_filter(excess, (1, 5), mode="mirror")
        return (runs - runs.clip(-allowed, allowed)) @ self.members.T[1:-1]

    def _log_masses(self) -> tuple[Array, Array]:
        """Return both laws' log masses between the nodes, and their ratio's error, if known."""
        laws, cells, places = (self.posterior, self.prior), slice(self.grid.cells), self._places
        logs = np.array([each.log[cells] for each in laws])
        errors = np.array([np.where(each.trusted, each.mcse, np.inf)[cells] for each in laws])
        if len(self.grid.item_columns):
            logs[:, ~self.members.any(axis=1)] = -np.inf
        starts = places.searchsorted(np.arange(len(self.nodes) + 1))
        totals = np.logaddexp.reduceat(logs, starts, axis=1)
        shares = np.exp(logs - totals[:, places])
        errors = np.add.reduceat(np.where(shares > 0.01, shares * errors, 0), starts, axis=1)
        return totals[:, 1:-1], np.hypot(*np.where(totals > -np.inf, errors, np.inf)[:, 1:-1])
