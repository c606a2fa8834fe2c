"""Families of paths through the draws, and the density and the quantity along them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import special

from pymc_relbelief.core.estimates import finite
from pymc_relbelief.core.landmarks import FLANKS
from pymc_relbelief.core.laws import Array, PointFunction, ScalarLaw
from pymc_relbelief.core.support import Support
from pymc_relbelief.core.valley import Valley, nearest

FOLDS = 4
MAX_AXES = 3
NUDGE = 1e-6  # standard deviations: short of most corners, and well above rounding
MAX_NUDGED = 4  # lines in a frame, beyond which one gradient costs less than a nudge for each
SQUARINGS = 3  # of the slope in a share: at its 8th power, the best aligned line takes nearly all
AMONG_DRAWS = 3.0  # deviations, within which every line passes some
MAX_FAVOUR = 20.0  # nats, which make up for a slope a twelfth as large; tails may not be normal
SHEET_STEP = 0.75  # standard deviations, at which a sum over a normal curve is exact to 1e-15
SHEET_LINES = 24  # which span nine of them to each side
MAX_PEAKS = 20  # marked on one path, which then costs as much as fifty smooth ones
PLAIN_PEAK = 4.0  # standard deviations between its outer flanks
FARTHEST_LANDMARK = 1e5  # standard deviations; a path that barely moves a coordinate passes none


@dataclass(frozen=True)
class Paths:
    """Lines `draw + t * step`, or curves whose speed grows as `exp(rate * t)`."""

    # (rows of the draws, the points that stand for them) -> `per_draw` vectors for each in turn
    steps: Callable[[Array, Array], Array]
    kind: str = "axis"
    rate: Array | float = 0.0  # one for all the coordinates, or one each
    swelling: float = 0.0  # the rate at which a path's share of the volume grows
    per_draw: int = 1
    monotone: bool = False  # whether the quantity was seen to be so along every path
    usable: bool = False  # and whether it was seen to be nowhere flat, and to turn on few
    centre: Array | None = None  # of the draws, for a frame of axes that favours the most extreme
    # For a frame: points -> how far each lies from the draws along each line, in deviations.
    scores: PointFunction | None = None
    valleys: Sequence[Valley] = ()  # that rays come out of, one from each
    axis: int | None = None  # the coordinate that moves, if only one does
    # For a sheet: points -> the origins of `per_draw` lines for each, which pool their mass.
    lattice: PointFunction | None = None

    @cached_property
    def is_straight(self) -> bool:
        """Whether these are lines, at a steady speed."""
        return not np.any(self.rate)

    @property
    def is_frame(self) -> bool:
        """Whether several lines through each draw share the space among them."""
        return self.per_draw > 1 and self.lattice is None

    @property
    def is_partly_flat(self) -> bool:
        """Whether these are single lines that give masses but no density."""
        return self.kind in ("axis", "regression", "gradient") and not self.usable

    def moves(self, positions: Array) -> Array:
        """Return the multiples of the step that lead to these positions, along a new last axis."""
        times = positions[..., None]
        if self.is_straight:
            return times
        rate = np.where(self.rate, self.rate, 1e-100)
        return np.expm1(rate * times) / rate

    def through(
        self, law: ScalarLaw, rows: Array, support: Support, points: Array | None = None
    ) -> Bundle:
        """Lay the paths through the given draws, or through other `points` in their place."""
        points = law.draws.points[rows] if points is None else points
        origins = self.lattice(points) if self.lattice else np.repeat(points, self.per_draw, 0)
        return Bundle(law, self, origins, self.steps(rows, points), support)


@dataclass
class Bundle:
    """Paths through some points. Its functions take paths (m,) and positions (k, m)."""

    law: ScalarLaw
    paths: Paths
    origins: Array
    steps: Array
    support: Support
    evaluations: int = 0  # so far, of the density with the quantity
    glances: int = 0  # and of the quantity alone

    def __call__(self, path: Array, positions: Array) -> tuple[Array, Array]:
        """Return the log density and the level."""
        self.evaluations += positions.size
        parts = [
            np.reshape([self.law.density.log(points), self.law.quantity(points)], (2, *shape))
            for points, shape in self._chunks(path, positions)
        ]
        log_density, values = np.concatenate(parts, axis=2)
        if self.paths.swelling:
            log_density += self.paths.swelling * positions
        return clean(log_density, self.support.level(values))

    def levels(self, path: Array, positions: Array) -> Array:
        """Return the level alone."""
        self.glances += positions.size
        parts = [
            self.law.quantity(at).reshape(shape) for at, shape in self._chunks(path, positions)
        ]
        return self.support.level(np.concatenate(parts, axis=1))

    def guards(self, path: Array, positions: Array) -> Array:
        """Return the law's guards, along a new last axis."""
        assert self.law.guards is not None
        self.glances += positions.size
        chunks = self._chunks(path, positions)
        return np.concatenate([self.law.guards(at).reshape(*s, -1) for at, s in chunks], axis=1)

    def points(self, path: Array, positions: Array) -> Array:
        """Return the points at these positions, here (m,)."""
        return self.origins[path] + self.paths.moves(positions) * self.steps[path]

    def shares(self, path: Array, positions: Array) -> Array:
        """Return the share of each point, here (m,), that its line answers for within a frame.

        The shares of a frame's lines sum to 1, so the sum of their terms is unbiased. A line's
        share vanishes with its slope, so that its term stays bounded at a turn or a flat. Far
        out, it is small if the line through the point passes no draw (the balance heuristic).
        """
        count = self.paths.per_draw
        if self.paths.valleys:  # a point belongs to the nearest
            return (
                nearest(self.law, self.paths.valleys, self.points(path, positions)) == path % count
            )
        frames = self.steps.reshape(-1, count, self.steps.shape[1])
        (slopes, favour), done = np.zeros((2, count, len(path))), 0
        for points, (_, size) in self._chunks(path, positions[None]):
            part = slice(done, done := done + size)
            draw = path[part] // count
            if count > MAX_NUDGED:
                gradients = self.law.quantity_gradient(points)[1]
                # Frames differ only between the folds of the draws, so a few products serve all.
                kinds = self._frame_sums[draw]
                for kind in np.unique(kinds):
                    alike = kinds == kind
                    slopes[:, part][:, alike] = frames[draw[alike.argmax()]] @ gradients[alike].T
            else:
                nudged = [points + NUDGE * frames[draw, j] for j in range(count)]
                slopes[:, part] = [self.law.quantity(each) for each in nudged]
                slopes[:, part] -= self.law.quantity(points)
            if self.paths.centre is not None:
                away = points - self.paths.centre
                slopes[:, part] *= (away @ frames[0].T / np.vecdot(frames[0], frames[0])).T
            elif self.paths.scores is not None:
                favour[:, part] = np.fmin(self.paths.scores(points).T ** 2 / 2, 1e9)
        self.glances += len(path) * (min(count, MAX_NUDGED) + 1)
        weights = np.abs(finite(slopes)) + 1e-300
        weights /= weights.max(axis=0)
        for _ in range(SQUARINGS):
            weights *= weights
        favour = np.maximum(favour, AMONG_DRAWS**2 / 2)
        weights *= np.exp(np.maximum(favour - favour.max(axis=0), -MAX_FAVOUR))
        return weights[path % count, np.arange(len(path))] / weights.sum(axis=0)

    @cached_property
    def _frame_sums(self) -> Array:
        """For each draw, a number that tells its frame from any other."""
        return self.steps.reshape(-1, self.paths.per_draw * self.steps.shape[1]).sum(axis=1)

    def landmarks(self) -> Array | None:
        """Return the positions, (k, paths), at which coordinates pass the density's landmarks."""
        axes, values = self.law.density.landmarks
        moved = self.steps[:, axes].any(axis=0)
        if not moved.any():
            return None
        axes, values = axes[moved], values[moved]
        moves = (values - self.origins[:, axes]) / self.steps[:, axes]
        rate = np.broadcast_to(self.paths.rate, self.steps.shape[1])[axes]
        positions = np.where(rate, np.log1p(rate * moves) / rate, moves)
        # A peak that is near and broad, on the scale of the path, is found anyway.
        peaks = positions.reshape(len(positions), -1, len(FLANKS))
        middles, widths = peaks[..., len(FLANKS) // 2], np.ptp(peaks, axis=2)
        plain = (widths > PLAIN_PEAK) & (np.abs(middles) < widths / 2)
        peaks[plain[..., None] | ~(np.abs(peaks) < FARTHEST_LANDMARK)] = np.nan
        return _distinct(peaks)

    def _chunks(self, path: Array, positions: Array) -> Iterator[tuple[Array, tuple[int, ...]]]:
        """Yield the points, as many at a time as fit the cache, and their arrangement."""
        dimension = self.origins.shape[1]
        size = max(2**18 // (len(positions) * dimension), 8)
        # NumPy is fast when the longest axis is the contiguous one.
        order: Literal["F", "C"] = "F" if dimension < 256 else "C"
        for start in range(0, len(path), size):
            some, at = path[start : start + size], positions[:, start : start + size]
            points = np.empty((at.size, dimension), order=order)
            origin, step = (np.asarray(a[some], order=order) for a in (self.origins, self.steps))
            for node, position in enumerate(at):
                block = points[node * len(some) : (node + 1) * len(some)]
                np.multiply(step, self.paths.moves(position), out=block)
                block += origin
            yield points, at.shape


def _distinct(peaks: Array) -> Array | None:
    """Keep the narrowest of the peaks that mark one place, from (paths, peaks, flanks).

    Coordinates that move together all mark each mode, and would crowd out the other modes.
    """
    centre, rows = len(FLANKS) // 2, np.arange(len(peaks))
    middles, inner = peaks[..., centre], peaks[..., [centre - 1, centre + 1]]
    low, high = np.fmin.reduce(inner, axis=2), np.fmax.reduce(inner, axis=2)
    rank = np.nan_to_num((high - low) * (1 + np.abs(middles)))  # the far ones are left out first
    waiting = np.isfinite(peaks).any(axis=2)
    kept: list[Array] = []
    while waiting.any() and len(kept) < MAX_PEAKS:
        best = np.where(waiting, rank, np.inf).argmin(axis=1)
        kept.append(np.where(waiting[rows, best, None], peaks[rows, best], np.nan))
        waiting[rows, best] = False
        waiting &= ~((low <= (place := middles[rows, best, None])) & (place <= high))
    return np.hstack(kept).T if kept else None


def clean(log_density: Array, level: Array) -> tuple[Array, Array]:
    """Give no mass to points so extreme that the model overflows."""
    broken = ~(np.abs(log_density) < 1e200) | np.isnan(level)
    if broken.any():
        return np.where(broken, -np.inf, log_density), np.nan_to_num(level)
    return log_density, level


def along(direction: Array, kind: str = "axis") -> Paths:
    """Return parallel lines."""
    (moved,) = np.nonzero(direction)
    axis = int(moved[0]) if len(moved) == 1 else None
    return Paths(lambda rows, _: np.tile(direction, (len(rows), 1)), kind, axis=axis)


def sheets(law: ScalarLaw, lines: Paths, axis: int) -> Paths:
    """Repeat each line at even steps of another coordinate, across a fixed window.

    Draws on one lattice have the same sheet, so it is conditioned on exactly, as a line is.
    """
    step = SHEET_STEP * law.draws.scale[axis]
    start = np.median(law.draws.thinned(256)[:, axis]) - step * SHEET_LINES / 2

    def lattice(points: Array) -> Array:
        origins, place = np.repeat(points, SHEET_LINES, axis=0), (points[:, [axis]] - start) / step
        inside = (place >= 0) & (place < SHEET_LINES)
        places = np.where(inside, place % 1 + np.arange(SHEET_LINES), place)
        origins[:, axis] = start + step * places.ravel()
        return origins

    def steps(rows: Array, points: Array) -> Array:
        return np.repeat(lines.steps(rows, points), SHEET_LINES, axis=0)

    return replace(lines, steps=steps, kind="sheet", per_draw=SHEET_LINES, lattice=lattice)


def rays(law: ScalarLaw, valleys: Sequence[Valley]) -> Paths:
    """Return rays out of each valley, which reach it from any number of dimensions."""
    rank = len(valleys[0].normals)
    rate = (2 * rank) ** -0.5  # a unit of position is then about a standard deviation

    def steps(_: Array, points: Array) -> Array:
        offsets = np.stack([valley.offsets(law, points) for valley in valleys], axis=1)
        return rate * offsets.reshape(-1, points.shape[1])

    count = len(valleys)
    return Paths(steps, "rays", rate, rank * rate, count, monotone=count == 1, valleys=valleys)


def dilation(law: ScalarLaw) -> Paths:
    """Return rays that spread the quantity's coordinates about their common middle."""
    moved = law.relevant_coordinates
    centre, rank = np.median(law.draws.thinned(64)[:, moved]), int(moved.sum())
    rate = (2 * rank) ** -0.5
    return Paths(lambda _, points: rate * (points - centre) * moved, "dilation", rate, rank * rate)


def regression_lines(law: ScalarLaw, values: Array | None = None) -> Paths:
    """Follow the regression of the draws on the normal scores of `values`, or of the quantity.

    Each fold of the draws uses the direction fitted to the others: a direction fitted to a
    draw's own noise would bias the estimate in high dimensions.
    """
    centred, scale = law.draws.centred, law.draws.scale
    count = len(centred)
    scores = np.empty(count)
    scores[np.argsort((law.values if values is None else values)[:count])] = special.ndtri(
        (np.arange(count) + 0.5) / count
    )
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
    # A quantity that turns may have next to no slope, and short steps would not show its turns.
    length = np.linalg.norm(slopes / np.maximum(scale, 1e-300), axis=1, keepdims=True)
    slopes /= np.where(length < 0.5, length, 1)
    return Paths(lambda rows, _: slopes[np.minimum(rows * FOLDS // count, FOLDS)], "regression")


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
    axes = np.flatnonzero(law.relevant_coordinates)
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
