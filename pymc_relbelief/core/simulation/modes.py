"""Find the mode and the curvature of many log densities at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.laws import Array

# (which densities (m,), points (m, d)) -> log densities and gradients
type Family = Callable[[Array, Array], tuple[Array, Array]]

RESTARTS = 5
STEPS = 25
SETTLED = 0.02  # the squared distance to the mode, in standard deviations
DIFFERENCE = 1e-5
MAX_STRIDE = 6.0  # on the unconstrained scale, in units of the starting spread


@dataclass
class Ellipsoids:
    """One Gaussian for each density: `centre + root @ normal`."""

    centre: Array
    root: Array
    log: Array  # the density at the mode
    found: Array

    def log_volume(self, rows: Array | slice = slice(None)) -> Array:
        """Return the log determinant of each root."""
        return np.asarray(np.linalg.slogdet(self.root[rows])[1])

    def whiten(self, rows: Array, points: Array) -> Array:
        """Map one point for each of the `rows` to standard coordinates."""
        return np.linalg.solve(self.root[rows], (points - self.centre[rows])[..., None])[..., 0]


def find_modes(family: Family, starts: Array, spread: Array) -> Ellipsoids:
    """Climb by BFGS from measured curvature. `spread` is a rough scale of each coordinate."""
    count, dimension = starts.shape
    rows = np.arange(count)
    log, gradient = family(rows, starts)
    root = np.tile(np.diag(np.minimum(spread, 1)), (count, 1, 1))
    fit = Ellipsoids(starts.copy(), root, log, np.isfinite(log) & (dimension == 0))
    rows = rows[np.isfinite(log) & (dimension > 0)]
    for restart in range(RESTARTS + 1):
        if not len(rows):
            break
        concave = _measure(family, fit, rows, gradient[rows], spread)
        distance = np.sum(np.einsum("mij,mi->mj", fit.root[rows], gradient[rows]) ** 2, axis=1)
        fit.found[rows] = concave & (distance < 10 * SETTLED)
        rows = rows[~fit.found[rows]]
        if restart < RESTARTS:
            _climb(family, fit, rows, gradient, spread)
    return fit


def _measure(family: Family, fit: Ellipsoids, rows: Array, gradient: Array, spread: Array) -> Array:
    """Set the roots from differences of the gradient, and tell where the density is concave."""
    root, dimension = fit.root[rows], gradient.shape[1]
    nudged = fit.centre[rows, None] + DIFFERENCE * root.transpose(0, 2, 1)
    moved = family(np.repeat(rows, dimension), nudged.reshape(-1, dimension))[1]
    curvature = (gradient[:, None] - moved.reshape(nudged.shape)) @ root / DIFFERENCE
    curvature = np.nan_to_num(curvature + curvature.transpose(0, 2, 1)).clip(-1e100, 1e100) / 2
    values, axes = np.linalg.eigh(curvature)
    root = root @ axes
    # A flat direction gets a width like the prior's.
    widths = np.linalg.norm(root / np.maximum(spread, 1)[:, None], axis=1)
    floor = np.maximum((widths / 30) ** 2, 1e-13 * np.abs(values).max(axis=1, keepdims=True))
    fit.root[rows] = root / np.sqrt(np.maximum(np.abs(values), floor))[:, None]
    return np.asarray(np.all(values > floor, axis=1))


def _climb(family: Family, fit: Ellipsoids, rows: Array, gradient: Array, spread: Array) -> None:
    inverse = fit.root[rows] @ fit.root[rows].transpose(0, 2, 1)
    length = np.ones(len(rows))
    for _ in range(STEPS):
        direction = np.einsum("mij,mj->mi", inverse, gradient[rows])
        going = (np.sum(direction * gradient[rows], axis=1) > SETTLED) & (length > 1e-6)
        rows, length = rows[going], length[going]
        inverse, direction = inverse[going], direction[going]
        if not len(rows):
            return
        reach = np.abs(direction / np.maximum(spread, 1)).max(axis=1) / MAX_STRIDE
        step = direction * (length / np.maximum(reach, 1))[:, None]
        log, reached = family(rows, fit.centre[rows] + step)
        better = log > fit.log[rows]
        change = gradient[rows] - reached
        bend = np.sum(step * change, axis=1)
        rate = np.where(better & (bend > 1e-12), 1 / bend, 0)[:, None]
        pulled = rate * np.einsum("mij,mj->mi", inverse, np.where(rate > 0, change, 0))
        half = step * rate * (1 + np.sum(pulled * change, axis=1, keepdims=True)) / 2 - pulled
        update = step[:, :, None] * half[:, None]
        inverse += update + update.transpose(0, 2, 1)
        moved = rows[better]
        fit.centre[moved] += step[better]
        fit.log[moved], gradient[moved] = log[better], reached[better]
        length = np.where(better, np.minimum(3 * length, 1), length / 4)
