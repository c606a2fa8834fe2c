"""Paths fitted to the density's gradient, which shows its shape with far less noise than draws do.

Far from the bulk the other coordinates shift and spread, as a noise scale grows when an effect
is forced to zero. An aimed path does both on its way, so it arrives where the mass is.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pymc_relbelief.core.laws import Array, ScalarLaw
from pymc_relbelief.core.paths import Paths, along
from pymc_relbelief.core.support import Support
from pymc_relbelief.core.terrain import Terrain

MAX_STEPS = 25
SETTLED = 0.01  # the variance that the remaining misfit would add to the terms
MAX_RESCALE = 0.5  # of a coordinate's log spread, in one step
NEWTON_STEPS = 12
ARRIVED = 1e-3  # standard deviations from the level


def gradient_lines(law: ScalarLaw, terrain: Terrain) -> Paths:
    """Follow the covariance of the coordinates with the quantity."""
    return along(_unit_move(law, terrain), "gradient")


def _unit_move(law: ScalarLaw, terrain: Terrain) -> Array:
    """Return the move that raises the quantity by about one standard deviation."""
    slope = law.slopes(terrain.anchors[0]).mean(axis=0)
    move = terrain.times_covariance(slope[None])[0]
    return move / np.sqrt(move @ slope) if slope.any() else law.draws.scale * law.density.continuous


@dataclass(frozen=True)
class _Flow:
    """In unit time, it moves the `centre` by `shift` and stretches each coordinate about it."""

    centre: Array
    shift: Array
    log_stretch: Array

    def paths(self, points: Array, pace: float = 1.0) -> Paths:
        """Return the paths through the rows of `points`, with `pace` as the time per position."""
        velocity = self.shift / special.exprel(self.log_stretch)
        return Paths(
            lambda rows: pace * (velocity + self.log_stretch * (points[rows] - self.centre)),
            "aimed",
            pace * self.log_stretch,
            pace * self.log_stretch.sum(),
        )

    def carry(self, points: Array, times: Array) -> Array:
        paths = self.paths(points)
        return points + paths.moves(times) * paths.steps(np.arange(len(points)))

    def until(self, time: float) -> "_Flow":
        """Return the same flow, with that time as its unit."""
        shift = self.carry(self.centre[None], np.array([time]))[0] - self.centre
        return _Flow(self.centre, shift, time * self.log_stretch)


def aim(law: ScalarLaw, terrain: Terrain, support: Support, level: float) -> Paths | None:
    """Fit paths that carry the draws to the density given `level`; None if they cannot reach it."""
    origins, scores = terrain.anchors
    low, middle, high = np.quantile(support.level(law.values), [0.16, 0.5, 0.84])
    deviation = (high - low) / 2
    distance = np.copysign(max(abs(level - middle) / deviation, 1), level - middle)

    def land(flow: _Flow) -> tuple[_Flow, Array, float]:
        """Return the flow retimed to the level, its points there, and their mean log density."""
        times, nudge = np.ones(len(origins)), 1e-4 / abs(distance)
        for _ in range(NEWTON_STEPS):
            pair = np.concatenate([flow.carry(origins, times + each) for each in (0, nudge)])
            gaps, nudged = np.split((support.level(law.quantity(pair)) - level) / deviation, 2)
            if np.all(np.abs(gaps) < ARRIVED):
                points = pair[: len(origins)]
                return flow.until(times.mean()), points, law.density.log(points).mean()
            times = times - np.clip(np.nan_to_num(gaps * nudge / (nudged - gaps)), -1, 1)
        return flow, origins, -np.inf

    centre = np.median(origins, axis=0)
    flow, points, height = land(_Flow(centre, distance * _unit_move(law, terrain), 0 * centre))
    if not np.isfinite(height):
        return None
    wanted = _along_level(terrain, scores, law.slopes(origins))
    floor = 0.1 * scores.std(axis=0) + 1e-300  # the level alone may fix a coordinate
    for _ in range(MAX_STEPS):
        # Seen from the origins, the gradients at the landed points should be those at the draws.
        stretch = np.exp(flow.log_stretch)
        found = _along_level(
            terrain, stretch * terrain.scores(points), stretch * law.slopes(points)
        )
        excess = (found - wanted).mean(axis=0)
        step = terrain.times_covariance(excess[None])[0]
        spreads = [np.hypot(each.std(axis=0), floor) for each in (wanted, found)]
        rescale = np.clip(np.log(spreads[0] / spreads[1]) / 2, -MAX_RESCALE, MAX_RESCALE)
        if not step @ excess + 2 * rescale @ rescale > SETTLED:
            break
        for size in (1, 0.3, 0.1, 0.02, 0):
            trial = land(replace(flow, shift=flow.shift + size * stretch * step))
            if trial[2] >= height:
                break
        trial = land(
            replace(trial[0], log_stretch=trial[0].log_stretch + rescale * min(2 * size, 1))
        )
        if not size or not np.isfinite(trial[2]):
            break
        flow, points, height = trial
    return flow.paths(law.draws.points, 1 / abs(distance))


def _along_level(terrain: Terrain, scores: Array, normals: Array) -> Array:
    """Remove from each gradient the part that a move within the level set cannot follow."""
    moves = terrain.times_covariance(normals)
    return (
        scores
        - np.nan_to_num(np.vecdot(moves, scores) / np.vecdot(moves, normals))[:, None] * normals
    )
