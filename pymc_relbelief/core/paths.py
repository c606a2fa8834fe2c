"""Families of paths through the draws. Any family is valid; a good one has little variance."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from pymc_relbelief.core.laws import Array, ScalarLaw
from pymc_relbelief.core.panels import PathFunction
from pymc_relbelief.core.support import Support
from pymc_relbelief.core.valley import Valley

FOLDS = 4
MAX_AXES = 3
FITTING_DRAWS = 8000


@dataclass(frozen=True)
class Paths:
    """Lines `draw + t * step`, or curves whose speed grows as `exp(rate * t)`."""

    steps: Callable[[Array], Array]  # rows of the draws -> one vector each
    kind: str = "axis"
    rate: Array | float = 0.0  # one for all the coordinates, or one each
    swelling: float = 0.0  # the rate at which a path's share of the volume grows

    def moves(self, positions: Array) -> Array:
        """Return the multiples of the step that lead to these positions, along a new last axis."""
        times = positions[..., None]
        if not np.any(self.rate):
            return times
        rate = np.where(self.rate, self.rate, 1e-100)
        return np.expm1(rate * times) / rate

    def through(self, law: ScalarLaw, rows: Array, support: Support) -> PathFunction:
        """Return the log density and the level along the paths through the given draws."""
        origins, steps = law.draws.points[rows], self.steps(rows)
        dimension = origins.shape[1]
        chunk = max(2**18 // (7 * dimension), 8)

        def evaluate_chunk(path: Array, positions: Array) -> tuple[Array, Array]:
            # NumPy is fast when the longest axis is the contiguous one.
            order: Literal["F", "C"] = "F" if dimension < 256 else "C"
            points = np.empty((positions.size, dimension), order=order)
            origin, step = (np.asarray(each[path], order=order) for each in (origins, steps))
            for node, position in enumerate(positions):
                block = points[node * len(path) : (node + 1) * len(path)]
                np.multiply(step, self.moves(position), out=block)
                block += origin
            log_density = law.density.log(points).reshape(positions.shape)
            if self.swelling:
                log_density = log_density + self.swelling * positions
            return clean(log_density, support.level(law.quantity(points)).reshape(positions.shape))

        def evaluate(path: Array, positions: Array) -> tuple[Array, Array]:
            parts = [
                evaluate_chunk(path[i : i + chunk], positions[:, i : i + chunk])
                for i in range(0, len(path), chunk)
            ]
            log_density, level = (np.hstack(part) for part in zip(*parts, strict=True))
            return log_density, level

        return evaluate


def clean(log_density: Array, level: Array) -> tuple[Array, Array]:
    """Give no mass to points so extreme that the model overflows."""
    broken = ~(log_density < np.inf) | np.isnan(level)
    if broken.any():
        return np.where(broken, -np.inf, log_density), np.nan_to_num(level)
    return log_density, level


def along(direction: Array, kind: str = "axis") -> Paths:
    """Return parallel lines."""
    return Paths(lambda rows: np.broadcast_to(direction, (len(rows), len(direction))), kind)


def rays(law: ScalarLaw, valley: Valley) -> Paths:
    """Return rays out of the valley, which reach it from any number of dimensions."""
    rank = len(valley.normals)
    rate = (2 * rank) ** -0.5  # a unit of position is then about a standard deviation
    return Paths(
        lambda rows: rate * valley.offsets(law, law.draws.points[rows]), "rays", rate, rank * rate
    )


def regression_lines(law: ScalarLaw) -> Paths:
    """Follow the regression of the draws on the quantity's normal scores.

    Each fold of the draws uses the direction fitted to the others: a direction fitted to a
    draw's own noise would bias the estimate in high dimensions.
    """
    count = len(law.values) if law.draws.chains else min(len(law.values), FITTING_DRAWS)
    points = law.draws.points[:count]
    scores = np.empty(count)
    scores[np.argsort(law.values[:count])] = special.ndtri((np.arange(count) + 0.5) / count)
    scale = law.draws.scale
    centre = np.median(points[:: max(count // 200, 1)], axis=0)
    centred = points - centre
    np.maximum(np.minimum(centred, 5 * scale, out=centred), -5 * scale, out=centred)
    fold = np.arange(count) * FOLDS // count
    others = fold != np.arange(FOLDS + 1)[:, None]  # the last row serves draws not fitted to
    means = others @ scores / others.sum(axis=1)
    weights = others * (scores - means[:, None])
    slopes = weights @ centred / (weights @ scores)[:, None]
    # Shrink the slopes that noise alone could explain, by how many of them are more than noise.
    ratio = count * (1 - 1 / FOLDS) * (slopes / np.maximum(scale, 1e-300)) ** 2
    faint = ratio < 16
    signal = np.sum(ratio * faint, axis=1) / np.maximum(faint.sum(axis=1), 1)
    keep = np.where(faint, np.maximum(1 - 1.3 / np.maximum(signal, 1e-9), 0)[:, None], 1)
    slopes = slopes * keep * law.density.continuous
    slopes[~slopes.any(axis=1)] = scale * law.density.continuous
    return Paths(lambda rows: slopes[np.minimum(rows * FOLDS // count, FOLDS)], "regression")


def axis_lines(law: ScalarLaw) -> Iterator[Paths]:
    """Yield lines that move only what the quantity depends on: single axes, then all at once."""
    points = law.draws.thinned(32)
    scale = law.draws.scale
    gradient = law.slopes(points)
    influence = np.sqrt(np.abs(gradient) * scale).mean(axis=0)
    axes = np.flatnonzero(influence)
    for axis in axes[np.argsort(-influence[axes])][:MAX_AXES]:
        yield along(scale * (np.arange(len(scale)) == axis))
    signs = np.sign(gradient).mean(axis=0).round()
    if np.count_nonzero(signs) > 1:
        yield along(signs * np.median(scale[signs != 0]))


def lines_to_bound(law: ScalarLaw, bound: float) -> list[Paths]:
    """Return the lines along which the quantity tends to its bound, as a log scale does to 0."""
    points = law.draws.thinned(16)
    gaps = np.abs(law.quantity(points) - bound)
    scale = law.draws.scale
    axes = np.flatnonzero(law.relevant_coordinates())
    signs = np.sign(law.slopes(points)).mean(axis=0).round()
    # The quantity can only tend to a bound along an axis in which it is monotone.
    directions = [np.arange(len(scale)) == axis for axis in axes if signs[axis]][:20]
    if len(directions) > 1:
        directions.append(signs)
    found = []
    for direction in directions:
        for sign in (-1, 1):
            ends = np.abs(law.quantity(points + sign * 60.0 * direction) - bound)
            if np.all(ends <= 1e-9 * gaps):
                found.append(along(direction * np.median(scale[direction != 0])))
                break
    return found[: MAX_AXES + 1]
