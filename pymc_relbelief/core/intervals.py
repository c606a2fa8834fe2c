"""The intervals between a curve's nodes, and whether the interpolation explains their masses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, special

from pymc_relbelief.core.cubics import SUBCELLS
from pymc_relbelief.core.curve import replicates
from pymc_relbelief.core.estimates import Estimate
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.nodes import Nodes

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
    """The cells of the curves' grids, end to end, and the interval that each lies in."""

    nodes: Nodes
    posterior: Estimate
    prior: Estimate
    places: Array
    continuous: Array  # False for an atom, which is ranked by itself

    @classmethod
    def of(cls, nodes: Nodes) -> Intervals:
        """Group the cells between the nodes."""
        places: list[Array] = []
        posterior, prior = [], []
        for each, span, blank in zip(nodes.comparisons, nodes.spans, nodes.blanks, strict=False):
            grid = each.grid
            places += blank[None], blank + grid.node_levels[span].searchsorted(grid.edges, "right")
            posterior.append(each.posterior[: grid.cells])
            prior.append(each.prior[: grid.cells])
        continuous = np.concatenate([each.grid.continuous_cells for each in nodes.comparisons])
        laws = Estimate.join(posterior), Estimate.join(prior)
        return cls(nodes, *laws, np.concatenate(places), continuous)

    @cached_property
    def _starts(self) -> Array:
        return self.places.searchsorted(np.arange(len(self.nodes.levels)))

    @cached_property
    def masses(self) -> Array:
        """Replicates of the posterior's mass in each interval."""
        cells = np.exp(replicates(self.posterior)) * self.continuous
        return np.add.reduceat(cells, self._starts[:-1], axis=1)

    def sums(self, intervals: Array) -> tuple[Estimate, Estimate]:
        """Return the posterior's and the prior's masses in some intervals."""
        (cells,) = (np.isin(self.places, intervals) & self.continuous).nonzero()
        groups = self.places[cells] == intervals[:, None]
        return self.posterior[cells].sums(groups), self.prior[cells].sums(groups)

    def misfit(self, log_densities: Array) -> Misfit:
        """Integrate both laws' finely interpolated densities, and compare with the masses."""
        nodes, (log_masses, errors) = self.nodes, self._log_masses()
        left = log_densities.reshape(2, -1)
        right = np.concatenate([left[:, 1:], left[:, -1:]], axis=1)
        # Within a subcell the log density is taken to be straight.
        pieces = np.maximum(left, right) + np.log(special.exprel(-np.abs(right - left)))
        pieces = pieces.reshape(log_densities.shape)
        top = pieces.max(axis=2, keepdims=True)
        shape = np.exp(pieces - top)
        checked = nodes.paired & np.isfinite(errors)
        integrals = np.log(shape.sum(axis=2) * nodes.widths / SUBCELLS) + top[..., 0]
        excess = np.where(checked, integrals - log_masses, 0)
        chance = np.where(checked, np.hypot(errors, nodes.noise), 0)
        steep = np.abs(nodes.log_density[1:] - nodes.log_density[:-1]) > STEEP
        bends = np.abs(np.diff(log_densities[0, steep], 2)).max(axis=1)
        aliased = steep.copy()
        aliased[steep] = np.abs(excess[0] - excess[1])[steep] > (
            3 * chance[steep] + STEEP_MISFIT + bends / 4
        )
        excess[:, steep] = 0
        return Misfit(shape[0], excess, chance, steep, aliased)

    def lasting_excess(self, excess: Array, curve: int) -> Array:
        """Return, for each cell of one curve, the excess that lasts over a run of intervals.

        A spike within one interval is no fault of the densities, but a run of misfits is.
        """
        start, stop = self.nodes.blanks[curve : curve + 2]
        own, cells = slice(start + 1, stop - 1), slice(self._starts[start], self._starts[stop])
        # The cells' own errors do not cover that of the densities.
        excess, allowed = excess[:, own], 3 * self.nodes.noise[own]
        if not (np.abs(excess) > allowed).any():
            return np.zeros((2, cells.stop - cells.start))
        runs = ndimage.median_filter(excess, (1, 5), mode="mirror")
        lasting = np.zeros((2, stop - start))
        lasting[:, 1:-1] = runs - runs.clip(-allowed, allowed)
        return lasting[:, self.places[cells] - start] * self.continuous[cells]

    def _log_masses(self) -> tuple[Array, Array]:
        """Return both laws' log masses in the intervals, and their ratio's error, if known."""
        laws, starts = (self.posterior, self.prior), self._starts[:-1]
        logs = np.where(self.continuous, [each.log for each in laws], -np.inf)
        errors = np.array([np.where(each.trusted, each.mcse, np.inf) for each in laws])
        totals = np.logaddexp.reduceat(logs, starts, axis=1)
        shares = np.exp(logs - totals[:, self.places])
        errors = np.add.reduceat(np.where(shares > 0.01, shares * errors, 0), starts, axis=1)
        return totals, np.hypot(*np.where(totals > -np.inf, errors, np.inf))
