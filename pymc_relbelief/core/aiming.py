"""Paths fitted to the density's gradient, which shows its shape with far less noise than draws do.

Far from the bulk the other coordinates shift and spread, as a noise scale grows when an effect
is forced to zero. An aimed path does both on its way, so it arrives where the mass is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pymc_relbelief.core.laws import Array, PointFunction, ScalarLaw
from pymc_relbelief.core.paths import Paths, along
from pymc_relbelief.core.support import Support
from pymc_relbelief.core.terrain import Terrain

MAX_STEPS = 25
PATIENCE = 4  # steps within which the misfit must fall
SETTLED = 0.01  # the variance that the remaining misfit would add to the terms
MAX_RESCALE = 0.5  # of a coordinate's log spread, in one step
NEWTON_STEPS = 12
ARRIVED = 1e-3  # standard deviations from the level


def gradient_lines(law: ScalarLaw, terrain: Terrain) -> Paths:
    """Follow the covariance of the coordinates with the quantity."""
    return along(_unit_move(law, terrain, terrain.times_covariance), "gradient")


def _unit_move(law: ScalarLaw, terrain: Terrain, metric: PointFunction) -> Array:
    """Return the move that raises the quantity by about one standard deviation."""
    slope = law.slopes(terrain.anchors[0]).mean(axis=0)
    move = metric(slope[None])[0]
    return move / np.sqrt(move @ slope) if slope.any() else law.draws.scale * law.density.continuous


@dataclass(frozen=True)
class _Flow:
    """In unit time, it moves the `centre` by `shift` and stretches each coordinate about it."""

    centre: Array
    shift: Array
    log_stretch: Array

    def paths(self, pace: float = 1.0) -> Paths:
        """Return the flow's paths, with `pace` as the time per position."""
        velocity = self.shift / special.exprel(self.log_stretch)
        return Paths(
            lambda _, points: pace * (velocity + self.log_stretch * (points - self.centre)),
            "aimed",
            pace * self.log_stretch,
            pace * self.log_stretch.sum(),
        )

    def until(self, time: float) -> _Flow:
        """Return the same flow, with that time as its unit."""
        growth = time * special.exprel(time * self.log_stretch) / special.exprel(self.log_stretch)
        return _Flow(self.centre, growth * self.shift, time * self.log_stretch)


class Target:
    """A level of the quantity, and how far it is from the draws."""

    def __init__(self, law: ScalarLaw, support: Support, level: float) -> None:
        self.law, self.support, self.level = law, support, level
        low, self.middle, high = support.level(law.middle_values)
        self.deviation = (high - low) / 2
        self.distance = (level - self.middle) / self.deviation

    def arrive(
        self, origins: Array, steps: Array, paths: Paths, start: float
    ) -> tuple[Array, Array] | None:
        """Return where the paths meet the level and the points there, or None if some do not."""
        times, nudge = np.full(len(origins), start), 1e-4 * start / abs(self.distance)
        for _ in range(NEWTON_STEPS):
            pair = np.concatenate(
                [origins + paths.moves(times + each) * steps for each in (0, nudge)]
            )
            gaps, nudged = np.split(self.support.level(self.law.quantity(pair)) - self.level, 2)
            if np.all(np.abs(gaps) < ARRIVED * self.deviation):
                return times, pair[: len(origins)]
            change = np.nan_to_num(gaps * nudge / (nudged - gaps))
            times = times - np.clip(change, -abs(start), abs(start))
        return None


def aim(target: Target, terrain: Terrain) -> Iterator[Paths]:
    """Yield paths to the target. Where the density is curved, its covariance may mislead them."""
    for metric in (terrain.times_covariance, terrain.over_precision):
        if paths := _fit_flow(target, terrain, metric):
            yield paths


def _fit_flow(target: Target, terrain: Terrain, metric: PointFunction) -> Paths | None:
    """Fit paths that carry the draws to the density given the level; None if they cannot."""
    law, (origins, scores) = target.law, terrain.anchors

    def land(flow: _Flow) -> tuple[_Flow, Array, float]:
        """Return the flow retimed to the level, its points there, and their mean log density."""
        paths = flow.paths()
        found = target.arrive(origins, paths.steps(np.arange(len(origins)), origins), paths, 1.0)
        if found is None:
            return flow, origins, -np.inf
        return flow.until(found[0].mean()), found[1], law.density.log(found[1]).mean()

    centre = np.median(origins, axis=0)
    shift = target.distance * _unit_move(law, terrain, metric)
    flow, points, height = land(_Flow(centre, shift, np.zeros(len(centre))))
    if not np.isfinite(height):
        return None
    wanted = _along_level(metric, scores, law.slopes(origins))
    misfits = [np.inf] * PATIENCE
    for _ in range(MAX_STEPS):
        # Seen from the origins, the gradients at the landed points should be those at the draws.
        stretch = np.exp(flow.log_stretch)
        seen = stretch * terrain.scores(points), stretch * law.slopes(points)
        found = _along_level(metric, *seen)
        excess = (found - wanted).mean(axis=0)
        step = metric(excess[None])[0]
        rescale = _rescale(metric, scores, wanted, found)
        misfits.append(step @ excess + 2 * rescale @ rescale)
        if not SETTLED < misfits[-1] < misfits[-1 - PATIENCE] * 0.7:
            break
        # The gradients at so few draws do not average to zero, and that much gain is not due.
        due = wanted.mean(axis=0) @ step
        for size in (1, 0.3, 0.1, 0.02, 0):
            moved, _, reached = land(replace(flow, shift=flow.shift + size * stretch * step))
            if reached >= height + size * due - SETTLED:
                break
        log_stretch = moved.log_stretch + rescale * np.clip(2 * size, 0.3, 1)
        trial = land(replace(moved, log_stretch=log_stretch))
        if not np.isfinite(trial[2]):
            break
        flow, points, height = trial
    return flow.paths(1 / abs(target.distance))


def _rescale(metric: PointFunction, scores: Array, wanted: Array, found: Array) -> Array:
    """Return the change in each log stretch that gives the gradients the spread that is wanted."""
    spreads = []
    for gradients in (wanted - wanted.mean(axis=0), found - found.mean(axis=0)):
        overall = np.mean(metric(gradients) * gradients)
        # A coordinate that the level fixes stretches as the rest do, which keeps their correlation.
        floor = 0.1 * overall**0.5 * scores.std(axis=0)
        spreads.append(np.hypot(gradients.std(axis=0), floor))
    return np.clip(np.nan_to_num(np.log(spreads[0] / spreads[1])) / 2, -MAX_RESCALE, MAX_RESCALE)


def _along_level(metric: PointFunction, scores: Array, normals: Array) -> Array:
    """Remove from each gradient the part that a move within the level set cannot follow."""
    moves = metric(normals)
    across = np.nan_to_num(np.vecdot(moves, scores) / np.vecdot(moves, normals))
    return scores - across[:, None] * normals
