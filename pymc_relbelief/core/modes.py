"""Cut a space into cells that each hold one of the modes which the draws visit."""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.estimates import FEW_CHAINS
from pymc_relbelief.core.gaussian import winsorise
from pymc_relbelief.core.laws import Array, Draws

MAX_CELLS = 16
BLOCK = 40  # sorted draws whose span measures the density
MIN_DEPTH = 6.0  # how many times lower than both peaks a valley must be


@dataclass(frozen=True)
class Cell:
    """The points on the lower side of some hyperplanes."""

    normals: Array  # (dimension, planes)
    offsets: Array

    def __call__(self, points: Array) -> Array:
        """Mark the points in the cell."""
        return np.all(points @ self.normals <= self.offsets, axis=1)

    def cut(self, normal: Array, offset: float) -> Cell:
        """Add one more hyperplane."""
        return Cell(np.column_stack([self.normals, normal]), np.append(self.offsets, offset))


def find_cells(draws: Draws, continuous: Array, least: int = BLOCK) -> list[Cell]:
    """Split along the deepest valleys. Any partition is valid: a needless cut costs only time.

    A cell with few draws is measured in smaller blocks, of at `least` this many.
    """
    total, dimension = draws.points.shape
    groups = draws.chains if 1 < draws.chains <= FEW_CHAINS else 1
    rows = np.arange(0, total, 1 + total // 8192)
    points, chain = draws.points[rows], rows * groups // total
    done: list[Cell] = []
    waiting = [Cell(np.zeros((dimension, 0)), np.zeros(0))]
    while waiting:
        cell = waiting.pop(0)
        inside = cell(points)
        room = continuous.any() and len(done) + len(waiting) + 2 <= MAX_CELLS
        if room and (valley := _valley(points[inside][:, continuous], chain[inside], least)):
            normal = np.zeros(dimension)
            normal[continuous] = valley[0]
            waiting += [cell.cut(normal, valley[1]), cell.cut(-normal, -valley[1])]
        else:
            done.append(cell)
    return done


def nearest_cells(centres: Array, scale: Array) -> list[Cell]:
    """Give each centre the points that are nearest to it, in units of `scale`."""
    cells = []
    for centre in centres:
        normals = (centres - centre) / scale**2
        cells.append(Cell(normals.T, np.vecdot(normals, centres + centre) / 2))
    return cells


def _valley(points: Array, chain: Array, least: int) -> tuple[Array, float] | None:
    """Search the axes, the widest directions, and those in which chains differ."""
    block = max(int(np.clip(len(points) // 20, least, BLOCK)), len(points) // 100)
    if len(points) < 6 * block:
        return None
    tame = winsorise(points)
    width = tame.std(axis=0) + 1e-100
    standard = (tame - tame.mean(axis=0)) / width
    thinned = standard[:: 1 + len(points) // 256]
    directions = [*np.linalg.svd(thinned, full_matrices=False)[2][:3]]
    if np.ptp(chain):
        directions += [standard[chain == each].mean(axis=0) for each in np.unique(chain)]
    slanted = np.transpose(directions / width)
    ordered = np.sort(np.hstack([points, points @ slanted]).T, axis=1)
    edges = ordered[:, np.linspace(0, len(points) - 1, len(points) // block + 1).astype(int)]
    spans, pairs = np.diff(edges), (edges[:, 2:] - edges[:, :-2]) / 2
    # A chain that sticks repeats one value, which is no peak.
    pairs = np.maximum(
        spans[:, 1:], spans[:, :-1], where=pairs > 0, out=np.full_like(pairs, np.inf)
    )
    left = np.minimum.accumulate(pairs, axis=1)[:, :-3]
    right = np.minimum.accumulate(pairs[:, ::-1], axis=1)[:, ::-1][:, 3:]
    depth = spans[:, 2:-2] / np.maximum(left, right)
    best, place = np.unravel_index(depth.argmax(), depth.shape)
    if not depth[best, place] > MIN_DEPTH:
        return None
    low, high = edges[best, place + 2 : place + 4]
    values = ordered[best][(ordered[best] >= low) & (ordered[best] <= high)]
    gap = np.diff(values).argmax()
    dimension = points.shape[1]
    normal = np.arange(dimension) == best if best < dimension else slanted[:, best - dimension]
    return normal.astype(float), float(values[gap : gap + 2].mean())
