"""Choose the points from which the search for missed mass climbs."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice

import numpy as np

from pymc_relbelief.core.gaussian import Gaussian
from pymc_relbelief.core.laws import Array, Density, robust_scale

WORK = 1e6  # array operations for one round of the climb
STARTS = 48, 192  # the fewest and the most; NUTS takes ten times the gradients of the fewest
FURTHER = 3  # times as many where the draws have several modes, and so there may be more
SCANNED = 64  # points on a line between two starts
SCREENED = 32  # points that are evaluated for each that is climbed from, at about the same cost
TURNS = 6  # power iterations, after which more found no more modes
SPIKE = 1.5  # nats above its surroundings, from which a point is on a peak of its own


def choose_starts(
    density: Density,
    known: Array,
    modes: Sequence[Gaussian],
    draw_prior: Callable[[int], Array],
    blocks: Sequence[slice],
    rng: np.random.Generator,
) -> Array:
    """Return starts of every kind, (n, dimension), given `known` draws and their `modes`."""
    affordable = WORK / (density.cost + 50 * len(density.continuous))
    count = int(np.clip(affordable, *STARTS)) * (FURTHER if len(modes) > 1 else 1)
    prior, part = draw_prior(count), count // 4
    starts = _blended(density, known, prior[: 3 * part], blocks, rng)
    if not density.continuous.any():
        return starts
    unexplained = _unexplained(density, known[0], modes, prior, part, rng)
    starts = np.concatenate([starts, unexplained, _flipped(density, known[0], modes, blocks, part)])
    lines = int(np.clip(8 * affordable / SCANNED, 4, 2 * STARTS[1]))
    return np.concatenate([starts, _needles(density, starts, lines, rng)])


def _blended(
    density: Density, known: Array, prior: Array, blocks: Sequence[slice], rng: np.random.Generator
) -> Array:
    """Return a third each of points part of the way to the prior's, partly those, and those."""
    free, part = density.continuous, len(prior) // 3
    own, shares = known[rng.integers(len(known), size=len(prior))], np.ones(prior.shape)
    # A vague prior's draws lie too far out to tell one mode from its neighbour.
    shares[:part, free] = 10 ** -rng.uniform(0, 2, (part, 1))
    # In many dimensions, a mode may differ from the known one in a variable, or in an element.
    units = [*blocks, *rng.permutation(len(free))[: part // 2]]
    for row in range(part, 2 * part):
        shares[row] = 0
        shares[row, units[row % len(units)]] = 1
    return np.where(shares == 1, prior, own + shares * (prior - own))


def _flipped(
    density: Density, draw: Array, modes: Sequence[Gaussian], blocks: Sequence[slice], count: int
) -> Array:
    """Return the highest of the points that differ from a draw in their signs, and lie apart."""
    free, frame = density.continuous, modes[0]
    flipped = draw * np.where(np.array([*islice(_flips(blocks, free), 16 * count)]) & free, -1, 1)
    apart = frame.whiten(flipped[:, free]) - frame.whiten(draw[None, free])
    flipped = flipped[np.linalg.norm(apart, axis=1) > 4]
    return flipped[np.argsort(-density.log(flipped))[: count // 2 + 2]] if len(flipped) else flipped


def _flips(blocks: Sequence[slice], free: Array) -> Iterator[Array]:
    """Yield masks of the coordinates whose signs a model may leave undetermined together."""
    axes = np.arange(len(free))
    variables = [np.isin(axes, axes[block]) for block in blocks]
    yield free
    yield from variables
    yield from (axes == axis for axis in axes[:64])
    yield from (first | second for first, second in combinations(variables, 2))


def _needles(density: Density, starts: Array, lines: int, rng: np.random.Generator) -> Array:
    """Scan lines between starts for points that stand out: a narrow mode attracts few climbs."""
    first, last = starts[rng.integers(len(starts), size=(2, lines, 1))]
    points = first + np.linspace(0, 1, SCANNED)[:, None] * (last - first) * density.continuous
    logs = density.log(points.reshape(lines * SCANNED, -1)).reshape(lines, SCANNED)
    rises = np.nan_to_num(logs[:, 1:-1] - np.maximum(logs[:, :-2], logs[:, 2:])).ravel()
    best = np.argsort(-rises)[: lines // 16 + 1]
    return points[:, 1:-1].reshape(len(rises), -1)[best[rises[best] > SPIKE]]


def _unexplained(
    density: Density,
    draw: Array,
    modes: Sequence[Gaussian],
    prior: Array,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Return the points at which the density has fallen least, for their distance from the modes.

    A mode that is narrower than the known ones shows only where those fall fastest, so most of
    the points are turned that way, and lie up to ten times as far out as the prior's draws.
    """
    free = density.continuous
    centre, scale = np.median(prior[:, free], axis=0), robust_scale(prior[:, free]) + 1e-100
    ways = _unit(rng.standard_normal((SCREENED * count, len(scale))))
    turns = rng.integers(-TURNS // 2, TURNS + 1, size=len(ways))
    for turn in range(TURNS):
        some = ways[rows := turns > turn]
        turned = np.array([mode.over_covariance(some * scale) * scale for mode in modes])
        falls = np.vecdot(turned, some)
        # The mode that falls most slowly decides how high the known density is out there.
        ways[rows] = _unit(np.sum(turned * (falls.min(axis=0) / falls)[..., None] ** 5, axis=0))
    radii = len(scale) ** 0.5 * 10 ** (rng.random(len(ways)) * (turns > 0))
    points = prior[rng.integers(len(prior), size=len(ways))]
    points[:, free] = centre + scale * ways * radii[:, None] * rng.uniform(0.7, 1.3, (len(ways), 1))
    squares = np.min([np.sum(mode.whiten(points[:, free]) ** 2, axis=1) for mode in modes], axis=0)
    logs = density.log(np.vstack([draw, points]))
    return points[np.argsort((logs[0] - logs[1:]) / squares)[:count]]


def _unit(rows: Array) -> Array:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
