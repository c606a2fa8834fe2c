"""Which lines give a density, and frames of several lines for quantities that no one line serves.

Any line gives the mass of a cell. It gives a density only if the quantity moves all along it:
mass on a flat stretch is an atom on the line, and next to a turn the terms have no variance.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pymc_relbelief.core.gaussian import winsorise
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, PointFunction, ScalarLaw
from pymc_relbelief.core.paths import Bundle, Paths, dilation, regression_lines

PROBES = 192  # draws, and as many points beyond them
CURVE_REACH = 5.5  # standard deviations from the middle of the draws to the ends of the curve
STATIONS = np.array([-2.0, 0.0, 1e-3, 2.0])  # positions at which a path is looked at
# Relative slopes at which a line is as good as flat, at the draws and beyond them. The terms
# that would make up for it are then too rare to be seen.
FLAT = 1e-3, 1e-7
FLAT_BRANCH = 0.15  # at the draws, where a formula with one such slope holds on a whole region
FOLD_STATIONS = np.array([-16.0, -8, -4, -1, 1, 4, 8, 16])
FOLD_PROBES = 32
FEW_TURN = 0.1  # of the paths: so few heavy terms leave the mean close to normal
ALIGNED = 0.85  # the cosine between gradients that one line serves well
SERVED = 0.2  # and the least at which it serves them at all
MAX_ALIGNED = 6  # lines; further ones are added only for gradients that none serves
MAX_LINES = 64
MAX_AXES = 12
MAX_GIVEN = 100  # coordinates whose covariance 2,000 draws give well


@dataclass
class Survey:
    """The quantity at some draws and at points beyond them, as far out as a grid reaches."""

    law: ScalarLaw
    grid: Grid
    atoms: Array
    distance: float  # of the hypothesis from the draws, in standard deviations
    rng: np.random.Generator
    turns: bool = False  # whether any family of lines was flat in places, or often turned
    varies: bool = False  # whether any had slopes of both signs
    _checked: dict[int, tuple[Paths, Paths]] = field(default_factory=dict)

    @cached_property
    def _rows(self) -> Array:
        return np.tile(self.law.draws.spread_order[-PROBES:], 2)

    @cached_property
    def _points(self) -> Array:
        """Draws, then the same draws moved. In a tail another branch may take over."""
        law, points = self.law, self.law.draws.points[self._rows]
        moved = points[len(points) // 2 :]
        relevant = law.relevant_coordinates
        # One, two or many of the coordinates that are known to matter, and some of the others.
        density = self.rng.choice([1, 2, len(relevant)], (len(moved), 1)) / max(relevant.sum(), 1)
        moves = self.rng.normal(size=moved.shape)
        moves *= self.rng.random(moved.shape) < np.where(relevant, density, 0.3)
        length = np.linalg.norm(moves[:, relevant], axis=1, keepdims=True)
        moves = np.where(relevant, moves / np.maximum(length, 1e-300), moves / 2)
        radius = max(CURVE_REACH, 1.5 * self.distance) * self.rng.random((len(moved), 1))
        moved += radius * moves * law.draws.scale * law.density.continuous
        return points

    def _matters(self, lowest: Array, highest: Array) -> Array:
        """Mark the ranges of levels that meet the grid and are not one of its atoms."""
        on_atom = np.isclose(lowest[..., None], self.atoms, 1e-9, 0).any(axis=-1)
        on_atom |= np.isclose(highest[..., None], self.atoms, 1e-9, 0).any(axis=-1)
        edges = self.grid.edges
        if len(edges) < 3:  # an event, whose margin may matter anywhere
            return np.isfinite(lowest + highest)
        return (highest >= edges[0]) & (lowest <= edges[-1]) & ~on_atom

    def checked(self, paths: Paths) -> Paths:
        """Return the paths, marked with how the quantity moves along them."""
        if id(paths) not in self._checked:
            self._checked[id(paths)] = paths, self._check(paths)
        return self._checked[id(paths)][1]

    def _check(self, paths: Paths) -> Paths:
        bundle = paths.through(self.law, self._rows, self.grid.support, self._points)
        count = len(self._rows)
        level = bundle.levels(np.arange(count), np.repeat(STATIONS[:, None], count, axis=1))
        matters = self._matters(*np.sort([level[1:], level[:-1]], axis=0))
        slopes = np.where(matters, np.diff(level, axis=0) / np.diff(STATIONS)[:, None], np.nan)
        rising, falling = np.any(slopes > 0, axis=0), np.any(slopes < 0, axis=0)
        sizes = np.abs(slopes)
        typical = np.median(sizes[matters]) if matters.any() else 0
        least = (FLAT_BRANCH, FLAT[1]) if self.law.corners else FLAT
        faint = sizes[1] < typical * np.repeat(least, count // 2)
        # A slope that is smooth passes near zero at a few points.
        flat, turning = np.any(sizes == 0) or faint.mean() > 0.01, np.mean(rising & falling)
        usable = bool(not flat and turning < FEW_TURN)
        if paths.is_straight:
            self.turns |= not usable
            self.varies |= bool(rising.any() and falling.any())
        return replace(paths, monotone=not (flat or turning or self._folds(bundle)), usable=usable)

    def _folds(self, bundle: Bundle) -> bool:
        """Whether most lines turn back further out, as a distance does once it has reached 0."""
        if not self.law.corners and self.grid.support.is_whole_line:
            return False
        stations = FOLD_STATIONS[:, None] * max(self.distance / 4, 1)
        rises = np.diff(
            bundle.levels(np.arange(FOLD_PROBES), np.tile(stations, FOLD_PROBES)), axis=0
        )
        return bool(np.mean(np.any(rises > 0, axis=0) & np.any(rises < 0, axis=0)) > 0.5)

    @cached_property
    def spreading(self) -> Paths | None:
        """Rays that serve a measure of spread, such as a range, if the quantity is one."""
        if self.law.relevant_coordinates.sum() < 3:
            return None
        paths = self.checked(dilation(self.law))
        return paths if paths.usable else None

    @cached_property
    def _gradients(self) -> Array:
        level = self.grid.support.level(self.law.quantity(self._points))
        matters = self._matters(level, level)
        # The draws themselves count where the grid holds few of the points.
        matters[: len(level) // 2] |= matters.sum() < PROBES / 4
        gradients = self.law.slopes(self._points[matters])
        return gradients[gradients.any(axis=1)]

    @property
    def _axes(self) -> Array:
        return np.flatnonzero(self._gradients.any(axis=0))

    @property
    def may_branch(self) -> bool:
        """Whether a tail may get its mass from a branch to which hardly any draw leads."""
        return bool((self.turns or self.varies or self.law.corners) and len(self._axes) > 1)

    @cached_property
    def frames(self) -> list[Paths]:
        """Frames in which some line follows each gradient: by covariance, then by axes."""
        law, axes, found = self.law, self._axes, []
        if not len(axes):
            return []
        covariance = np.atleast_2d(np.cov(winsorise(law.draws.thinned(2000)[:, axes]).T))
        if (branches := _branches(self._gradients[:, axes], covariance)) is not None:
            lines = [regression_lines(law, law.draws.points[:, axes] @ each) for each in branches]

            def steps(rows: Array, points: Array) -> Array:
                stacked = np.stack([each.steps(rows, points) for each in lines], axis=1)
                return stacked.reshape(-1, points.shape[1])

            scores = _scores(law, axes, np.transpose(branches))
            found.append(Paths(steps, "frame", per_draw=len(lines), scores=scores))
        if len(axes) <= MAX_AXES and len(law.draws.scale) > 1:
            found.append(axis_frame(law, axes))
        return found

    def extremes(self) -> Paths | None:
        """Return a frame in which each point belongs to the coordinate that is furthest out.

        A sum of heavy-tailed terms is large when any one of them is (Asmussen and Kroese 2006).
        """
        axes = self._axes if self.turns else np.flatnonzero(self.law.relevant_coordinates)
        if not 1 < len(axes) <= MAX_LINES:
            return None
        centre = np.median(self.law.draws.thinned(256), axis=0)
        return replace(axis_frame(self.law, axes), centre=centre)


def axis_frame(law: ScalarLaw, axes: Array) -> Paths:
    """Return a frame with a line along each of these coordinates."""
    steps = law.draws.scale * (np.arange(len(law.draws.scale)) == axes[:, None])
    scores = _conditional_scores(law, axes)
    return Paths(
        lambda rows, _: np.tile(steps, (len(rows), 1)), "frame", per_draw=len(axes), scores=scores
    )


def _conditional_scores(law: ScalarLaw, axes: Array) -> PointFunction:
    """Score each of these coordinates given the others, as if the law were normal."""
    (given,) = np.nonzero(law.density.continuous & (law.draws.scale > 0))
    given = np.union1d(given, axes) if len(given) <= MAX_GIVEN else np.unique(axes)
    scale = law.draws.scale[given]
    standard = winsorise(law.draws.thinned(2000)[:, given]) / scale
    precision = np.linalg.pinv(np.atleast_2d(np.cov(standard.T)), hermitian=True)
    duals = precision / np.sqrt(np.diag(precision)) / scale[:, None]
    return _scores(law, given, duals[:, given.searchsorted(axes)])


def _scores(law: ScalarLaw, axes: Array, duals: Array) -> PointFunction:
    centre = np.median(law.draws.thinned(256)[:, axes], axis=0)
    return lambda points: (points[:, axes] - centre) @ duals


def _branches(gradients: Array, covariance: Array) -> list[Array] | None:
    """Group gradients by direction, the largest group first; None if there are too many."""
    gradients = gradients / np.abs(gradients).max(axis=1, keepdims=True)
    gradients /= np.sqrt(np.vecdot(gradients @ covariance, gradients))[:, None]
    cosines = gradients @ covariance @ gradients.T
    close = np.abs(cosines) > (1 + ALIGNED) / 2
    branches: list[Array] = []
    best = np.zeros(len(gradients))
    while (waiting := best < (ALIGNED if len(branches) < MAX_ALIGNED else SERVED)).any():
        if len(branches) == MAX_LINES:
            return None
        first = np.argmax(close[:, waiting].sum(axis=1) * waiting)
        branch = (np.sign(cosines[first]) * close[first]) @ gradients
        branches.append(branch / np.sqrt(branch @ covariance @ branch))
        best = np.maximum(best, np.abs(gradients @ covariance @ branches[-1]))
        best[first] = 1
    return branches
