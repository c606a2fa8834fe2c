"""Interpolate log RB and the posterior between a grid's nodes."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from pymc_relbelief.core.belief import Curve
from pymc_relbelief.core.estimates import Estimate
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array

MAX_MCSE = 0.3
SUBCELLS = 8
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
        keep = (np.arange(len(values)) % 2 == 0) | np.isin(self.levels, grid.focus)
        keep &= np.r_[True, np.diff(values) > 0]
        values, log_rb = values[keep], self.log_rb[0, keep]
        log_density = self.log_density[keep] + np.log(grid.support.slope(values))
        densities = np.exp(log_density - log_rb), np.exp(log_density)
        return Curve(values, log_rb, self.mcse[keep], *densities, np.zeros(len(values), bool))


def replicates(estimate: Estimate) -> Array:
    """Stack the estimate, its noisy replicates, and a last row kept for the interpolation error."""
    logs = np.nan_to_num(estimate.log, nan=-1e6, posinf=1e6, neginf=-1e6)
    return np.concatenate([logs[None], logs + np.nan_to_num(estimate.noise), logs[None]])


def spread(rows: Array) -> float:
    """Return the error of a statistic from its value on each row of replicates."""
    deviations = rows[1:] - rows[0]
    return float(np.sqrt(np.mean(deviations[:-1] ** 2) + deviations[-1] ** 2))


def interpolate(grid: Grid, ratio: Estimate, posterior: Estimate) -> FineCurve | None:
    """Fit splines through the trusted nodes; None if there are too few of them."""
    at_nodes = ratio[grid.node_columns]
    usable = at_nodes.trusted & (at_nodes.mcse < MAX_MCSE) & np.isfinite(at_nodes.log)
    if usable.sum() < 6:
        return None
    nodes, columns, at_nodes = grid.node_levels[usable], grid.node_columns[usable], at_nodes[usable]
    log_density = posterior.log[columns]
    for index in np.flatnonzero(columns < grid.cells):  # a narrow cell in place of a density
        log_density[index] -= np.log(np.diff(grid.edges)[columns[index] - 1])

    walls = np.union1d(grid.edges[(grid.edges > nodes[0]) & (grid.edges < nodes[-1])], nodes)
    walls = walls[np.isin(walls, nodes) | (np.abs(walls[:, None] - nodes).min(axis=1) > 1e-5 * np.ptp(grid.bulk))]
    steps = np.arange(SUBCELLS) / SUBCELLS
    levels = np.append((walls[:-1, None] + np.diff(walls)[:, None] * steps).ravel(), walls[-1])
    rows = replicates(at_nodes)
    rows[-1] = log_density
    fine = _spline(nodes, rows, levels)
    log_density = fine[-1].copy()
    # Halving the nodes multiplies a cubic's error by 16; a third of that allows for kinks.
    half = np.unique(np.append(np.arange(0, len(nodes), 2), len(nodes) - 1))
    fine[-1] = fine[0] + (_spline(nodes[half], rows[:1, half], levels)[0] - fine[0]) / 5

    # Each cell's mass goes to the walls around it, then to its subcells as the density says.
    continuous = np.setdiff1d(np.arange(grid.cells), grid.item_columns)
    masses = np.exp(replicates(posterior[continuous]))
    middles = np.r_[-np.inf, (grid.edges[1:] + grid.edges[:-1]) / 2, np.inf][continuous]
    between = masses @ (np.searchsorted(walls, middles)[:, None] == np.arange(len(walls) + 1))
    shape = (log_density[1:] + log_density[:-1]).reshape(-1, SUBCELLS) / 2
    shape = np.exp(shape - shape.max(axis=1, keepdims=True))
    inner = between[:, 1:-1, None] * (shape / shape.sum(axis=1, keepdims=True))
    mass = np.hstack([between[:, :1], inner.reshape(len(between), -1), between[:, -1:]])

    ends = []
    centre = grid.support.value(np.mean(grid.bulk))
    for side, index in zip((-1, 1), np.flatnonzero(usable)[[0, -1]], strict=True):
        bound, last = grid.support.bound(side), grid.support.value(grid.node_levels[index])
        beyond = posterior.log[grid.node_columns[index + side :: side]] if index + side >= 0 else []
        if abs(last - bound) < NEAR_BOUND * abs(centre - bound) < np.inf:
            ends.append(bound)
        else:
            walled = len(beyond) and np.isneginf(beyond[-1]) and mass[0, min(-side, 0)] < 0.005
            ends.append(float(last) if walled else np.nan)
    mcse = np.hypot(np.interp(levels, nodes, at_nodes.mcse), fine[-1] - fine[0])
    return FineCurve(levels, fine, mass, log_density, mcse, (ends[0], ends[1]))


def _spline(nodes: Array, rows: Array, levels: Array) -> Array:
    """Interpolate each row, without ringing where it plunges."""
    fine = CubicSpline(nodes, rows, axis=1)(levels)
    cell = np.minimum(np.searchsorted(nodes, levels, side="right") - 1, len(nodes) - 2)
    ceiling = np.maximum(rows[:, 1:], rows[:, :-1]) + 0.3
    return np.minimum(fine, ceiling[:, cell])


def peak(curve: FineCurve) -> tuple[Array, Array]:
    """Return the level and the height of each row's maximum, refined by a parabola."""
    rows = np.arange(len(curve.log_rb))[:, None]
    index = np.clip(curve.log_rb.argmax(axis=1), 1, len(curve.levels) - 2)[:, None] + [-1, 0, 1]
    x, y = curve.levels[index].T, curve.log_rb[rows, index].T
    slope = (y[1] - y[0]) / (x[1] - x[0])
    bend = np.minimum(((y[2] - y[1]) / (x[2] - x[1]) - slope) / (x[2] - x[0]), -1e-300)
    level = np.clip((x[0] + x[1] - slope / bend) / 2, x[0], x[2])
    height = y[0] + (level - x[0]) * (slope + bend * (level - x[1]))
    return level, np.maximum(height, y.max(axis=0))
