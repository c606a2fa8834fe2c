"""Look for mass that the draws lack: climb from dispersed starts, and weigh where they end."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
from scipy import special
from scipy.spatial import distance

from pymc_relbelief.core.climbing import climb
from pymc_relbelief.core.gaussian import Gaussian, fit_gaussian
from pymc_relbelief.core.laws import Array, Density, Draws, PointFunction, differences
from pymc_relbelief.core.modes import find_cells
from pymc_relbelief.core.starts import SPIKE, choose_starts

MAX_DIFFERENCED_WORK = 5000  # for a point; below it, differences cost less than a gradient's graph
KNOWN = 256  # draws that a Gaussian is fitted to; a quarter of them in a wide or dear model
DEAR = 1e5  # array operations a point, at which that many gradients take a fifth of a second
CONTROLS = 12  # draws that climb too, to find the peaks that are known
SAME = 0.5  # standard deviations, within which two climbs have ended at one peak
MAX_WEIGHED = 20  # peaks, the highest first
WEIGHING_WORK = 6e4  # array operations a probe, for a run of peaks that hold nothing
FEWEST_EMPTY = 3  # in such a run; the climbs of a hierarchy end at many, far from its mass
EMPTY = -15.0  # log share of the mass, at which no error of the weighing could matter
PROBES = 48  # points by which each is weighed
MIN_SHARE = 0.003  # of the mass; less than this moves log RB by less than any stated error
MIN_JOINT_SHARE = 0.02  # for many small peaks together, some of which lack draws by chance
SHORTFALL = 5.0  # times fewer draws than its mass is due, for a place to count as missed


@dataclass(frozen=True)
class _Peak:
    """The Gaussian that fits a peak, and the mass of its ellipsoid."""

    frame: Gaussian
    free: Array
    points: Array  # from that Gaussian
    height: float
    log_mass: float

    def _radii(self, points: Array) -> Array:
        same = np.all(points[:, ~self.free] == self.points[0, ~self.free], axis=1)
        return np.where(
            same, np.linalg.norm(self.frame.whiten(points[:, self.free]), axis=1), np.inf
        )

    def holds(self, points: Array) -> Array:
        """Mark the points in the ellipsoid, which leaves out a thousandth of the Gaussian."""
        return self._radii(points) < self.free.sum() ** 0.5 + 2.4

    def explains(self, points: Array, heights: Array) -> Array:
        """Mark the points that lie on this peak, and not on a spike that stands on its flank."""
        return self.holds(points) & (heights < self.height - self._radii(points) ** 2 / 8 + SPIKE)

    def log_mass_of(self, density: Density, draws: Array) -> float:
        """Weigh the ellipsoid by its own draws (Gelfand and Dey 1994). Probes miss its spikes."""
        heights = -(self._radii(draws) ** 2 + self.free.sum() * np.log(2 * np.pi)) / 2
        ratios = heights - self.frame.log_determinant - density.log(draws)
        return float(np.log(len(draws)) - np.logaddexp.reduce(_capped(ratios)))


@dataclass
class _Known:
    """The draws, and the peaks to which some of them climbed, the highest first."""

    density: Density
    points: Array
    frame: Gaussian
    peaks: Array
    tops: Array

    @cached_property
    def heights(self) -> Array:
        """The log density at the first draws."""
        return self.density.log(self.points[:KNOWN])

    def _places(self, points: Array) -> Array:
        free = self.density.continuous  # a change of an integer counts as a long way
        return np.column_stack([self.frame.whiten(points[:, free]), 10 * points[:, ~free]])

    def distances(self, points: Array, others: Array) -> Array:
        """Return the squared standard distances, (points, others)."""
        return distance.cdist(self._places(points), self._places(others), "sqeuclidean")

    def moved_to(self, end: Array) -> Array:
        """Move draws along with their peak to another, and return them if they find mass there.

        A hierarchy's peak is far from its mass, but draws that are moved so are not.
        """
        peaks = np.vstack([end, self.peaks])
        home = self.peaks[self.distances(end[None], self.peaks).argmin()]
        moved = self.points[:PROBES] + end - home
        arrived = self.distances(moved, peaks).argmin(axis=1) == 0
        gains = np.sort(np.where(arrived, self.density.log(moved) - self.heights[:PROBES], -np.inf))
        gain = gains[-PROBES // 4] - np.log(4)
        lacks = _lacks_draws(gain, 0) and _lacks_draws(
            gain, np.mean(self.distances(self.points, peaks).argmin(axis=1) == 0)
        )
        return moved[arrived & lacks]


def find_missed(
    density: Density,
    draws: Draws,
    draw_prior: Callable[[int], Array],
    blocks: Sequence[slice],
    fold: PointFunction,
    rng: np.random.Generator,
) -> list[Array]:
    """Return some points in each place that holds far more mass than draws.

    `blocks` holds the coordinates of each variable. `fold` maps a point to the one copy of it,
    among those that a symmetry makes, which the draws use.
    """
    free, points = density.continuous, draws.thinned(2000)
    if (len(free) + 1) * (density.cost + 10 * len(free)) < MAX_DIFFERENCED_WORK:
        density = _differenced(density, points[:KNOWN].std(axis=0))
    groups = [points[cell(points)] for cell in find_cells(Draws(points[:1000]), free)]
    dear = len(free) > KNOWN or density.cost > DEAR
    modes = [fit_frame(density, group[: KNOWN // 4 if dear else KNOWN]) for group in groups]
    frame = max(modes, key=lambda mode: mode.log_determinant)
    starts = choose_starts(density, points[:KNOWN], modes, draw_prior, blocks, rng)
    ends, heights = climb(density, np.concatenate([points[:CONTROLS], starts]), frame, rng)
    ends = fold(ends)
    first, order = np.argsort(-heights[:CONTROLS]), np.argsort(-heights)
    known = _Known(density, points, frame, ends[first], heights[first])
    # A mode that is three times as wide in every direction has this much lower a peak.
    floor = np.median(known.tops) + np.log(MIN_SHARE) - 5 - np.log(3) * free.sum()
    near = (known.distances(ends, known.peaks) < SAME**2) & (heights[:, None] < known.tops + SPIKE)
    rows = order[((heights > floor) & ~near.any(axis=1))[order]]
    if not len(rows):
        return []
    total = known.heights.mean() + _entropy(modes, groups, free)
    return _lacking(known, total, ends[rows], heights[rows], rng)


def _lacking(
    known: _Known, total: float, ends: Array, heights: Array, rng: np.random.Generator
) -> list[Array]:
    """Weigh the peaks at these ends, the highest first, and keep those with too few draws.

    `total` is the log mass behind the draws. Each estimate of it errs on the high side, against
    false alarms.
    """
    density, points, frame = known.density, known.points, known.frame
    free, rows = density.continuous, np.arange(len(ends))
    patience = max(WEIGHING_WORK / (density.cost + 50 * len(free)), FEWEST_EMPTY)
    for _, peak in islice(_peaks(density, known.peaks, known.tops, frame, rng), 3):
        rows = rows[~peak.explains(ends[rows], heights[rows])]
        if peak.log_mass - total < patience * EMPTY:
            break
        if (held := peak.holds(points)).mean() > 0.01:
            mass = max(peak.log_mass, peak.log_mass_of(density, points[held][: 4 * PROBES]))
            total = min(total, mass - np.log(held.mean()))
    # Integers beyond those of every draw take every other turn, however low their peaks.
    integers = ends[rows][:, ~free]
    beyond = np.any((integers < points[:, ~free].min(0)) | (integers > points[:, ~free].max(0)), 1)
    rows = rows[np.where(beyond, beyond.cumsum(), (~beyond).cumsum()).argsort(stable=True)]
    missed, slight, run = [], [], 0
    for end, peak in islice(_peaks(density, ends[rows], heights[rows], frame, rng), MAX_WEIGHED):
        run = run + 1 if peak.log_mass - total < EMPTY else 0
        if not run:
            if _lacks_draws(peak.log_mass - total, share := peak.holds(points).mean()):
                missed.append(peak.points)
                continue
            slight += [] if share else [peak]
        if len(moved := known.moved_to(end)):
            missed.append(moved)
        elif run >= patience:
            break
    # Many values of an integer may be missing, each with little mass.
    if not missed and sum(np.exp(peak.log_mass - total) for peak in slight) > MIN_JOINT_SHARE:
        return [np.concatenate([peak.points for peak in slight])]
    return missed


def _differenced(density: Density, scale: Array) -> Density:
    """Take the gradient from differences, with steps well inside a spike 1e-6 times as wide."""

    def log_and_gradient(points: Array) -> tuple[Array, Array]:
        nudges = 1e-8 * scale + 1e-11 * np.abs(points) + 1e-300
        with np.errstate(invalid="ignore", over="ignore"):
            heights, slopes = differences(density.log, points, nudges, density.continuous)
        return heights, np.nan_to_num(slopes, posinf=0, neginf=0)

    return replace(density, log_and_gradient=log_and_gradient)


def fit_frame(density: Density, points: Array) -> Gaussian:
    """Fit a Gaussian to the continuous coordinates of the points."""
    free = density.continuous
    scores = density.log_and_gradient(points)[1] if free.any() else points
    return fit_gaussian(points[:, free], scores[:, free])


def _peaks(
    density: Density, ends: Array, heights: Array, frame: Gaussian, rng: np.random.Generator
) -> Iterator[tuple[Array, _Peak]]:
    """Weigh the first of the ends, then the first that lies outside its peak, and so on."""
    while len(ends):
        yield ends[0], (peak := _weigh(density, ends[0], heights[0], frame, rng))
        others = 1 + np.flatnonzero(~peak.explains(ends[1:], heights[1:]))
        ends, heights = ends[others], heights[others]


def _entropy(modes: Sequence[Gaussian], groups: Sequence[Array], free: Array) -> float:
    """Bound the entropy of the draws from above, by coding each group with a simpler law."""
    total, count = 0.0, sum(map(len, groups))
    for mode, group in zip(modes, groups, strict=True):
        share, points = len(group) / count, group[:KNOWN]
        squares = np.sum(mode.whiten(points[:, free]) ** 2, axis=1)
        length = mode.log_determinant + (squares.mean() + free.sum() * np.log(2 * np.pi)) / 2
        for column in points[:, ~free].T:
            length += special.entr(np.unique_counts(column).counts / len(column)).sum()
        total += share * (length - np.log(share))
    return float(total)


def _weigh(
    density: Density, peak: Array, height: float, frame: Gaussian, rng: np.random.Generator
) -> _Peak:
    """Fit a Gaussian at a peak, and weigh its ellipsoid by importance sampling."""
    free, dimension = density.continuous, len(frame.mean)
    points = np.tile(peak, (PROBES, 1))
    normals = rng.standard_normal((PROBES // 2, dimension))
    normals, narrowest = np.concatenate([normals, -normals]), 0.1
    for _ in range(8):  # until the probes stay on the peak, which may be a spike
        points[:, free] = peak[free] + narrowest * frame.spread(normals)
        if height - np.median(density.log(points)) < 0.5 + dimension / 4:
            break
        narrowest /= 10
    # From the curvature at the peak, then from the slopes around it.
    for width, reach in ((narrowest, 100 / narrowest), (1.0, 4.0)) if dimension else ():
        points[:, free] = peak[free] + width * frame.spread(normals)
        frame = fit_gaussian(points[:, free], density.log_and_gradient(points)[1][:, free], reach)
    normals = rng.standard_normal((PROBES, dimension))
    points[:, free] = frame.mean + frame.spread(normals)
    logs = density.log(points) + (np.sum(normals**2, axis=1) + dimension * np.log(2 * np.pi)) / 2
    log_mass = np.logaddexp.reduce(_capped(logs)) - np.log(PROBES) + frame.log_determinant
    return _Peak(frame, free, points, height, float(log_mass))


def _capped(logs: Array) -> Array:
    """Cut down the largest weights, which may be flukes or belong to another mode."""
    return np.minimum(logs, np.sort(logs)[-3:][0])


def _lacks_draws(log_ratio: float, share: float) -> bool:
    """Whether a place with this mass, relative to that of the draws, has too few of them."""
    return bool(log_ratio > np.log(max(MIN_SHARE, SHORTFALL * share + MIN_SHARE / 2)))
