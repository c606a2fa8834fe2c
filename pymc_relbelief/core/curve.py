"""Interpolate log RB and the posterior between a grid's nodes."""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.belief import Curve
from pymc_relbelief.core.estimates import Estimate
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array

MAX_MCSE = 0.3
SUBCELLS = 8
STEPS = np.arange(SUBCELLS) / SUBCELLS
OTHERS = (np.arange(4) + np.arange(1, 4)[:, None]) % 4
SAG = 1e-4  # nats by which a chord across a subcell falls below a peak
NEAR_BOUND = 0.03  # of the way from a bound to the middle of the posterior


@dataclass(frozen=True)
class FineCurve:
    """The continuous part of the RB curve, finely divided. Rows are as in `replicates`."""

    levels: Array
    log_rb: Array
    mass: Array  # below the first level, between each two, and above the last
    log_density: Array
    mcse: Array
    ends: tuple[float, float]  # where the posterior stops on each side, or NaN if it goes on

    def stored(self, grid: Grid) -> Curve:
        """Thin the curve and put it on the quantity's own scale."""
        values = grid.support.value(self.levels)
        keep = 2 * np.flatnonzero(values[2::2] > values[:-2:2])
        keep = np.append(keep, len(values) - 1)
        values, log_rb = values[keep], self.log_rb[0, keep]
        log_density = self.log_density[keep] + np.log(grid.support.slope(values))
        densities = np.exp(log_density - log_rb), np.exp(log_density)
        return Curve(values, log_rb, self.mcse[keep], *densities, np.zeros(len(values), bool))


def replicates(estimate: Estimate) -> Array:
    """Stack the estimate, its noisy replicates, and a last row kept for the interpolation error."""
    rows = np.zeros((len(estimate.noise) + 2, len(estimate.log)))
    np.copyto(rows[1:-1], estimate.noise, where=np.isfinite(estimate.noise))
    rows += np.fmin(np.fmax(estimate.log, -1e6), 1e6)
    return rows


def spread(rows: Array) -> float:
    """Return the error of a statistic from its value on each row of replicates."""
    deviations = rows[1:] - rows[0]
    return float((deviations[:-1] @ deviations[:-1] / (len(rows) - 2) + deviations[-1] ** 2) ** 0.5)


def interpolate(grid: Grid, ratio: Estimate, posterior: Estimate) -> FineCurve | None:
    """Interpolate between the trusted nodes; None if there are too few of them."""
    at_nodes = ratio[grid.node_columns]
    usable = at_nodes.trusted & (at_nodes.mcse < MAX_MCSE) & np.isfinite(at_nodes.log)
    if usable.sum() < 6:
        return None
    nodes, columns, at_nodes = grid.node_levels[usable], grid.node_columns[usable], at_nodes[usable]
    log_density = posterior.log[columns]
    for index in np.flatnonzero(columns < grid.cells):  # a narrow cell in place of a density
        log_density[index] -= np.log(grid.edges[columns[index]] - grid.edges[columns[index] - 1])

    levels = np.append(nodes[:-1, None] + (nodes[1:] - nodes[:-1])[:, None] * STEPS, nodes[-1])
    rows = replicates(at_nodes)
    weights = np.zeros((len(nodes), len(levels)))
    near, shares = _cubic_shares(nodes, levels)
    weights[near, np.arange(len(levels))] = shares
    fine, log_density = rows @ weights, log_density @ weights
    # Next to a plunge, even a local cubic overshoots.
    ceiling = np.repeat(np.maximum(rows[0, 1:], rows[0, :-1]), SUBCELLS) + 0.3
    fine[:, :-1] -= np.maximum(fine[0, :-1] - ceiling, 0)
    # Halving the nodes multiplies a cubic's error by 16; a third of that allows for kinks.
    half = np.append(np.arange(0, len(nodes) - 1, 2), -1)
    near, shares = _cubic_shares(nodes[half], levels)
    rough = (rows[0, half][near] * shares).sum(axis=0)
    fine[-1] = fine[0] + (rough - fine[0]) / 5 + SAG

    # Each cell's mass goes to the nodes around it, then to its subcells as the density says.
    masses = np.exp(replicates(posterior[: grid.cells]))
    masses[:, grid.item_columns[grid.item_columns < grid.cells]] = 0
    places = np.append(0, np.searchsorted(nodes, grid.edges, side="right"))
    between = masses @ (places[:, None] == np.arange(len(nodes) + 1))
    shape = (log_density[1:] + log_density[:-1]).reshape(-1, SUBCELLS) / 2
    shape = np.exp(shape - shape.max(axis=1, keepdims=True))
    mass = np.empty((len(between), len(levels) + 1))
    mass[:, 1:-1] = np.repeat(between[:, 1:-1], SUBCELLS, axis=1)
    mass[:, 1:-1] *= (shape / shape.sum(axis=1, keepdims=True)).ravel()
    mass[:, 0], mass[:, -1] = between[:, 0], between[:, -1]

    ends = []
    centre = grid.support.value(sum(grid.bulk) / 2)
    for side, index in zip((-1, 1), np.flatnonzero(usable)[[0, -1]], strict=True):
        bound, last = grid.support.bound(side), grid.support.value(grid.node_levels[index])
        outermost = posterior.log[grid.node_columns[min(-side, 0)]]
        if abs(last - bound) < NEAR_BOUND * abs(centre - bound) < np.inf:
            ends.append(bound)
        else:
            walled = np.isneginf(outermost) and mass[0, min(-side, 0)] < 0.005
            ends.append(float(last) if walled else np.nan)
    doubt = np.abs(fine[-1] - fine[0])
    if np.ptp(np.flatnonzero(usable)) >= len(nodes):
        # Across nodes that had to be left out, the cubic is only a guess.
        skipping = np.append(np.repeat(np.diff(np.flatnonzero(usable)) > 1, SUBCELLS), False)
        doubt = np.hypot(doubt, skipping * (fine[0] - np.interp(levels, nodes, rows[0])) / 2)
    mcse = np.hypot(np.interp(levels, nodes, at_nodes.mcse), doubt)
    return FineCurve(levels, fine, mass, log_density, mcse, (ends[0], ends[1]))


def _cubic_shares(nodes: Array, levels: Array) -> tuple[Array, Array]:
    """Return the four nodes nearest to each level and their weights. A spline would ring."""
    first = (nodes.searchsorted(levels, side="right") - 2).clip(0, len(nodes) - 4)
    near = first + np.arange(4)[:, None]
    x = nodes[near]
    others = x[OTHERS]
    return near, ((levels - others) / (x - others)).prod(axis=0)


def peak(curve: FineCurve) -> tuple[Array, Array]:
    """Return the level and the height of each row's maximum, refined by a parabola."""
    rows = np.arange(len(curve.log_rb))[:, None]
    index = curve.log_rb[:, 1:-1].argmax(axis=1)[:, None] + np.arange(3)
    x, y = curve.levels[index].T, curve.log_rb[rows, index].T
    slope = (y[1] - y[0]) / (x[1] - x[0])
    bend = np.minimum(((y[2] - y[1]) / (x[2] - x[1]) - slope) / (x[2] - x[0]), -1e-300)
    level = np.minimum(np.maximum((x[0] + x[1] - slope / bend) / 2, x[0]), x[2])
    height = y[0] + (level - x[0]) * (slope + bend * (level - x[1]))
    return level, np.maximum(height, y.max(axis=0))
