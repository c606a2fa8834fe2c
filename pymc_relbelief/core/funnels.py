"""Carry draws along a funnel, to the parts that gradient moves of one step size do not reach.

A transport tells how the other coordinates shift and shrink with a hub, such as a hierarchical
scale. A Metropolis move of the hub that keeps their normal scores then follows the funnel, however
the model is parameterised. It generalises interweaving (Yu and Meng 2011).
"""

from dataclasses import replace

import numpy as np

from pymc_relbelief.core.laws import Array, Density, Draws, robust_scale
from pymc_relbelief.core.proposal import Transport, fit_transport

MAX_FITS = 10  # each is good for about a standard deviation past the draws that it was fitted to
MOVES = 32, 4  # for each fit: of the first hub, which bends the rest most, and of each other
EFFORT = 0.25  # which fits to a thousand draws
KEPT = 0.7  # the correlation of the last block's scores across a move of their own
DRIFT = 2.5  # errors, by which chance moves the mean or the spread of a hub


def traverse(density: Density, draws: Draws, rng: np.random.Generator) -> tuple[Draws, bool]:
    """Move the draws until their first hub stops drifting, and tell whether it did.

    Draws without a hub are returned as they are.
    """
    free, calm = density.continuous, 0
    for _ in range(MAX_FITS):
        points = draws.points.copy()
        log, scores = density.log_and_gradient(points)
        transport = fit_transport(points[:, free], scores[:, free], log, points[:, ~free], EFFORT)
        if not transport.hubs:
            return draws, True
        for place in reversed(range(len(transport.hubs))):
            _move(density, transport, points, log, place, rng)
        before, after = (each[:, free][:, transport.hubs[0]] for each in (draws.points, points))
        draws = replace(draws, points=points)
        # A tail fills slowly, and the next fit may reach further into it.
        if (calm := 0 if _drifts(before, after) else calm + 1) == 2:
            break
    return draws, calm > 0


def _drifts(before: Array, after: Array) -> bool:
    """Whether values have moved on average, or spread. In equilibrium neither changes."""
    scores = (np.array([before, after]) - before.mean()) / before.std()
    changes = np.diff([scores, np.abs(scores)], axis=1)[:, 0]
    return bool(np.any(np.abs(changes.mean(1)) > DRIFT * changes.std(1) / np.sqrt(len(before))))


def _move(
    density: Density,
    transport: Transport,
    points: Array,
    log: Array,
    place: int,
    rng: np.random.Generator,
) -> None:
    """Move one hub, and now and then the last block too. Update `points` and `log`."""
    free, count, last = density.continuous, len(points), slice(len(transport.hubs), None)
    integers, hub = points[:, ~free], points[:, free][:, transport.hubs[place]]
    state, width = transport.to_normals(points[:, free], integers)[0], robust_scale(hub)
    state[:, place] = hub

    def weigh(normals: Array) -> tuple[Array, Array]:
        """Return the points, and what turns their density into that which the steps sample."""
        found = points.copy()
        found[:, free], volume = transport.to_points(normals, integers, place)
        # The step of the last block leaves a standard normal as it is, so that is divided out.
        return found, volume + np.vecdot(normals[:, last], normals[:, last]) / 2

    factor = weigh(state)[1]
    for _ in range(MOVES[place > 0]):
        end = state.copy()
        # Short steps serve where the transport is rough, and long ones cross the funnel at once.
        end[:, place] += width * 10 ** rng.uniform(-0.7, 0.4, count) * rng.standard_normal(count)
        kept = np.where(rng.random((count, 1)) < 0.3, KEPT, 1.0)
        noise = np.sqrt(1 - kept**2) * rng.standard_normal(state[:, last].shape)
        end[:, last] = kept * state[:, last] + noise
        proposed, end_factor = weigh(end)
        valid = np.isfinite(proposed).all(axis=1)
        reached = density.log(np.where(valid[:, None], proposed, points))
        moved = valid & (-rng.standard_exponential(count) < reached + end_factor - log - factor)
        for old, new in ((state, end), (points, proposed), (log, reached), (factor, end_factor)):
            old[moved] = new[moved]
