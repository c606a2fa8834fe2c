"""Climb a density from many points at once, by L-BFGS (Nocedal and Wright 2006, section 7.2)."""

import numpy as np

from pymc_relbelief.core.gaussian import Gaussian
from pymc_relbelief.core.laws import Array, Density

MAX_STEPS = 40  # a start that needs more is most often sliding down a funnel
MEMORY = 5
SETTLED = 0.02  # nats that the next step promises; a mode's mass needs its peak no closer


def climb(
    density: Density, starts: Array, frame: Gaussian, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return where each start ends, and the log density there.

    `frame` is a Gaussian on the continuous coordinates, whose shape the first step assumes. Each
    step costs one gradient: a step that fails is tried again, shorter, in the next round.
    """
    free, points = density.continuous, np.array(starts, float)
    heights, slopes = _evaluate(density, points, frame)
    moves, changes = np.zeros((2, MEMORY, *slopes.shape))
    scales = np.ones(len(points))
    # Half the way to the known mode at most, so that a nearer one is not leapt over.
    reach = 1 + np.linalg.norm(frame.whiten(points[:, free]), axis=1) / 2
    rows = np.flatnonzero(np.isfinite(heights))
    for step in range(MAX_STEPS):
        direction = _newton(slopes[rows], moves[:, rows], changes[:, rows], scales[rows])
        length, promise = np.linalg.norm(direction, axis=1), np.vecdot(direction, slopes[rows])
        moving = (promise > SETTLED) & (reach[rows] > 1e-6) | (step < 3)
        rows, direction, length = rows[moving], direction[moving], length[moving]
        if not len(rows):
            break
        move = direction * np.fmin(reach[rows] / (length + 1e-300), 1)[:, None]
        trial = points[rows]
        trial[:, free] += frame.spread(move)
        height, slope = _evaluate(density, trial, frame)
        rose = height >= heights[rows] + 1e-4 * np.vecdot(move, slopes[rows])
        taken = np.linalg.norm(move, axis=1)
        reach[rows] = np.where(rose, np.maximum(reach[rows], 3 * taken), taken / 4)
        change = slopes[rows] - slope
        bend = np.vecdot(move, change)
        concave = rose & (bend > 1e-10 * taken * np.linalg.norm(change, axis=1))
        for history, latest in ((moves, move), (changes, change)):
            kept = history[1:, rows[concave]]
            history[:, rows[concave]] = np.concatenate([kept, latest[None, concave]])
        scales[rows[concave]] = bend[concave] / np.vecdot(change, change)[concave]
        scales[rows[rose & ~concave]] *= 3
        risen = rows[rose]
        points[risen], heights[risen], slopes[risen] = trial[rose], height[rose], slope[rose]
    return _hop(density, points, heights, rng) if not free.all() else (points, heights)


def _evaluate(density: Density, points: Array, frame: Gaussian) -> tuple[Array, Array]:
    if not density.continuous.any():
        return density.log(points), points[:, :0]
    heights, gradients = density.log_and_gradient(points)
    gradients = np.nan_to_num(gradients[:, density.continuous], posinf=0, neginf=0)
    return heights, frame.whiten_scores(gradients.clip(-1e100, 1e100))


def _newton(slopes: Array, moves: Array, changes: Array, scales: Array) -> Array:
    """Apply the inverse curvature that the remembered steps imply: the two-loop recursion."""
    bends = np.vecdot(moves, changes)
    inverses = np.divide(1, bends, out=np.zeros_like(bends), where=bends > 0)
    direction, shares = slopes.copy(), np.zeros_like(bends)
    for past in reversed(range(len(moves))):
        shares[past] = inverses[past] * np.vecdot(moves[past], direction)
        direction -= shares[past, :, None] * changes[past]
    direction *= scales[:, None]
    for past in range(len(moves)):
        share = shares[past] - inverses[past] * np.vecdot(changes[past], direction)
        direction += share[:, None] * moves[past]
    return direction


def _hop(
    density: Density, points: Array, heights: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Climb in the integers, once the other coordinates have had the time to suit them."""
    integers, rows = np.flatnonzero(~density.continuous), np.arange(len(points))
    for _ in range(min(8 * len(integers), MAX_STEPS)):
        trial, jumps = points.copy(), rng.geometric(0.5, len(rows)) * rng.choice([-1, 1], len(rows))
        trial[rows, rng.choice(integers, len(rows))] += jumps
        rose = (height := density.log(trial)) > heights
        points[rose], heights[rose] = trial[rose], height[rose]
    return points, heights
