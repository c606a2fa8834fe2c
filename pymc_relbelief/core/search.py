"""Look for mass that the draws lack: climb from dispersed starts, and weigh where they end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice

import numpy as np
from scipy import special

from pymc_relbelief.core.climbing import climb
from pymc_relbelief.core.gaussian import Gaussian, fit_gaussian
from pymc_relbelief.core.laws import Array, Density, Draws, PointFunction, differences, robust_scale

WORK = 2e6  # array operations for one round of the climb
MAX_DIFFERENCED_WORK = 5000  # for a point; below it, differences cost less than a gradient's graph
STARTS = 48, 384  # the fewest and the most; NUTS takes ten times the gradients of the fewest
SCANNED = 64  # points on a line between two starts
CONTROLS = 12  # draws that climb too, to find the peaks that are known
SAME = 0.5  # standard deviations, within which two climbs have ended at one peak
MAX_WEIGHED = 20  # peaks, the highest first
PROBES = 48  # points by which each is weighed
MIN_SHARE = 0.003  # of the mass; less than this moves log RB by less than any stated error
MIN_JOINT_SHARE = 0.02  # for many small peaks together, some of which lack draws by chance
SPIKE = 1.5  # nats above a known peak, from which a point is on another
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


def count_starts(density: Density) -> int:
    """Return how many starts the search can afford."""
    return int(np.clip(_affordable(density), *STARTS))


def _affordable(density: Density) -> float:
    return WORK / (density.cost + 50 * len(density.continuous))


def find_missed(
    density: Density,
    draws: Draws,
    prior: Array,
    blocks: Sequence[slice],
    fold: PointFunction,
    rng: np.random.Generator,
) -> list[Array]:
    """Return some points in each place that holds far more mass than draws.

    `prior` holds points from the prior, and `blocks` the coordinates of each variable. `fold`
    maps a point to the one copy of it, among those that a symmetry makes, which the draws use.
    """
    free, some = density.continuous, draws.thinned(256)
    if (len(free) + 1) * (density.cost + 10 * len(free)) < MAX_DIFFERENCED_WORK:
        density = _differenced(density, some.std(axis=0))
    frame = fit_frame(density, some)
    starts = _starts(density, some, prior, blocks, frame, rng)
    starts = np.concatenate([some[:CONTROLS], starts, _needles(density, starts, rng)])
    ends, heights = climb(density, starts, frame, rng)
    ends = fold(ends)

    def place(rows: Array) -> Array:  # a change of an integer counts as a long way
        return np.column_stack([frame.whiten(rows[:, free]), 10 * rows[:, ~free]])

    first, order = np.argsort(-heights[:CONTROLS]), np.argsort(-heights)
    controls, tops, known = ends[first], heights[first], place(ends[first])
    # A mode that is three times as wide in every direction has this much lower a peak.
    floor = np.median(tops) + np.log(MIN_SHARE) - 5 - np.log(3) * free.sum()
    near = (_distances(place(ends), known) < SAME**2) & (heights[:, None] < tops + SPIKE)
    if not len(rows := order[((heights > floor) & ~near.any(axis=1))[order]]):
        return []

    points, base = draws.thinned(2000), density.log(some)
    # Each of these estimates of the known mass errs on the high side, against false alarms.
    total = base.mean() + _entropy(frame, some, free)
    for _, peak in islice(_peaks(density, controls, tops, frame, rng), 3):
        rows = rows[~peak.explains(ends[rows], heights[rows])]
        if (held := peak.holds(points)).mean() > 0.01:
            mass = max(peak.log_mass, peak.log_mass_of(density, points[held][: 4 * PROBES]))
            total = min(total, mass - np.log(held.mean()))
    # Integers beyond those of every draw take every other turn, however low their peaks.
    integers = ends[rows][:, ~free]
    beyond = np.any((integers < points[:, ~free].min(0)) | (integers > points[:, ~free].max(0)), 1)
    rows = rows[np.where(beyond, beyond.cumsum(), (~beyond).cumsum()).argsort(stable=True)]
    standard, missed, slight = place(points), [], []
    nearest = _distances(standard, known).min(axis=1)
    for end, peak in islice(_peaks(density, ends[rows], heights[rows], frame, rng), MAX_WEIGHED):
        if _lacks_draws(peak.log_mass - total, share := peak.holds(points).mean()):
            missed.append(peak.points)
            continue
        if not share:
            slight.append(peak)
        # A hierarchy's peak is far from its mass. The draws, moved along with it, are not.
        own = place(end[None])
        moved = some[:PROBES] + end - controls[_distances(own, known).argmin()]
        arrived = _distances(place(moved), np.concatenate([own, known])).argmin(axis=1) == 0
        gains = np.sort(np.where(arrived, density.log(moved) - base[:PROBES], -np.inf))
        share = np.mean(_distances(standard, own)[:, 0] <= nearest)
        if _lacks_draws(gains[-PROBES // 4] - np.log(4), share):
            missed.append(moved[arrived])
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


def _starts(
    density: Density,
    some: Array,
    prior: Array,
    blocks: Sequence[slice],
    frame: Gaussian,
    rng: np.random.Generator,
) -> Array:
    """Mix draws of the prior, draws that are partly replaced by those, and flipped draws."""
    free, count = density.continuous, len(prior)
    own, part = some[rng.integers(len(some), size=count)], count // 4
    shares = np.ones(prior.shape)
    # A vague prior's draws lie too far out to tell one mode from its neighbour.
    shares[:part, free] = 10 ** -rng.uniform(0, 2, (part, 1))
    # In many dimensions, a mode may differ from the known one in a variable, or in an element.
    units = [*blocks, *rng.permutation(len(free))[: part // 2]]
    for row in range(part, 2 * part):
        shares[row] = 0
        shares[row, units[row % len(units)]] = 1
    starts = np.where(shares == 1, prior, own + shares * (prior - own))
    if free.any():
        starts[-part:, free] = _unexplained(prior[:, free], frame, rng)[-part:]

    flipped = some[0] * np.where(np.array([*islice(_flips(blocks, free), 4 * count)]) & free, -1, 1)
    far = np.linalg.norm(frame.whiten(flipped[:, free]) - frame.whiten(some[:1, free]), axis=1) > 4
    if far.any():
        best = np.argsort(-density.log(flipped[far]))[: part // 2 + 2]
        starts = np.concatenate([starts, flipped[far][best]])
    return starts


def _needles(density: Density, starts: Array, rng: np.random.Generator) -> Array:
    """Scan lines between starts for points that stand out: a narrow mode attracts few climbs."""
    lines = int(np.clip(4 * _affordable(density) / SCANNED, 4, STARTS[1]))
    first, last = starts[rng.integers(len(starts), size=(2, lines, 1))]
    points = first + np.linspace(0, 1, SCANNED)[:, None] * (last - first) * density.continuous
    logs = density.log(points.reshape(lines * SCANNED, -1)).reshape(lines, SCANNED)
    rises = np.nan_to_num(logs[:, 1:-1] - np.maximum(logs[:, :-2], logs[:, 2:])).ravel()
    best = np.argsort(-rises)[: lines // 16 + 1]
    return points[:, 1:-1].reshape(len(rises), -1)[best[rises[best] > SPIKE]]


def _unexplained(prior: Array, frame: Gaussian, rng: np.random.Generator) -> Array:
    """Turn prior draws towards the directions in which the known mode falls fastest.

    A mode that is narrower than the known one attracts hardly any other start.
    """
    centre, scale = np.median(prior, axis=0), robust_scale(prior) + 1e-100
    standard = (prior - centre) / scale
    for _ in range(3):  # power iterations, of which each draw takes a random number
        turned = frame.over_covariance(standard * scale) * scale
        turned /= np.linalg.norm(turned, axis=1, keepdims=True) + 1e-300
        standard = np.where(rng.random((len(prior), 1)) < 0.3, standard, turned)
    standard /= np.linalg.norm(standard, axis=1, keepdims=True) + 1e-300
    return centre + scale * standard * len(scale) ** 0.5 * 10 ** rng.random((len(prior), 1))


def _flips(blocks: Sequence[slice], free: Array) -> Iterator[Array]:
    """Yield masks of the coordinates whose signs a model may leave undetermined together."""
    axes = np.arange(len(free))
    variables = [np.isin(axes, axes[block]) for block in blocks]
    yield free
    yield from variables
    yield from (axes == axis for axis in axes[:64])
    yield from (first | second for first, second in combinations(variables, 2))


def _distances(points: Array, others: Array) -> Array:
    """Return the squared distances, (points, others)."""
    return np.stack([np.sum((points - other) ** 2, axis=1) for other in others], axis=1)


def _peaks(
    density: Density, ends: Array, heights: Array, frame: Gaussian, rng: np.random.Generator
) -> Iterator[tuple[Array, _Peak]]:
    """Weigh the first of the ends, then the first that lies outside its peak, and so on."""
    while len(ends):
        yield ends[0], (peak := _weigh(density, ends[0], heights[0], frame, rng))
        others = 1 + np.flatnonzero(~peak.explains(ends[1:], heights[1:]))
        ends, heights = ends[others], heights[others]


def _entropy(frame: Gaussian, points: Array, free: Array) -> float:
    """Bound the entropy of the draws from above, by coding them with a simpler law."""
    squares = np.sum(frame.whiten(points[:, free]) ** 2, axis=1)
    total = frame.log_determinant + (squares.mean() + free.sum() * np.log(2 * np.pi)) / 2
    for column in points[:, ~free].T:
        total += special.entr(np.unique_counts(column).counts / len(column)).sum()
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
