"""Reach a place that no draw is near, by pulling draws there with a penalty on their distance.

The pulled draws follow the density times `exp(-strength * distance)`. Conditioning through them
gives the masses relative to that density's total, and bridge sampling gives the two totals.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_relbelief.core.conditioning import Goal, Source, best_pilot, refine
from pymc_relbelief.core.effort import Effort
from pymc_relbelief.core.estimates import Estimate, scalar_estimate
from pymc_relbelief.core.laws import Array, Density, Draws, PointFunction, ScalarLaw
from pymc_relbelief.core.parts import Part, connected_part
from pymc_relbelief.core.sampler import ImproperDensity, advance, sample
from pymc_relbelief.core.scouts import find_rivals
from pymc_relbelief.core.support import Support
from pymc_relbelief.core.terrain import Terrain

CHAINS = 128
DRAWS = 2048
MAX_STAGES = 150
MAX_PILOTS = 14
MAX_VARIANCE = 10  # of the terms; beyond it, the pulled draws have not arrived
MAX_INTEGER_COORDINATES = 24
STAGE_SHIFT = 4.0  # standard deviations that a stage may move the draws

Sources = Callable[[ScalarLaw, PointFunction], Iterable[Source]]
# (a source, the log of the factor that its terms lack) -> whether it misses no mass
Audit = Callable[[Source, float], bool]


@dataclass(frozen=True)
class Destination:
    """Where to pull the draws: a distance as a function of the level, and the columns wanted."""

    distance: PointFunction
    goal: Goal


def pull(
    law: ScalarLaw,
    terrain: Terrain,
    support: Support,
    destination: Destination,
    sources: Sources,
    audit: Audit | None,
    effort: Effort,
    rng: np.random.Generator,
) -> Estimate | None:
    """Estimate the grid's columns near the destination; None if the draws cannot get there."""
    if np.sum(~law.density.continuous) > MAX_INTEGER_COORDINATES:
        return None
    part = connected_part(law, rng)
    try:
        pulled, tilt = _anneal(law, part, support, destination, sources, audit, rng)
        density = part.density(pulled.density)
        draws, converged = sample(density, pulled.draws.points[:, part.axes], DRAWS, rng)
        if not converged:
            return None
        if not part.is_whole:
            within = replace(law.draws, points=law.draws.points[:, part.axes])
            terrain = Terrain(part.density(law.density), within, rng)
        totals = terrain.normalizer, Terrain(density, draws, rng).normalizer
    except (ImproperDensity, np.linalg.LinAlgError):
        return None
    draws = replace(draws, points=part.completed(draws.points))
    pulled = replace(pulled, draws=draws, values=law.quantity(draws.points))
    untilted = replace(pulled, density=law.density)
    pilot = best_pilot(untilted, sources(untilted, tilt), destination.goal)
    log_ratio = totals[0].log - totals[1].log
    if pilot is None or pilot.variance > MAX_VARIANCE:
        return None
    if audit and not audit(pilot.source, -log_ratio):
        return None
    effort = replace(effort, target_mcse=max(effort.target_mcse, 0.005))
    relative = refine(untilted, pilot, effort)
    mcse = float(np.hypot(totals[0].mcse, totals[1].mcse))
    return relative.over(scalar_estimate(log_ratio, mcse, all(t.trusted for t in totals), rng))


def _anneal(
    law: ScalarLaw,
    part: Part,
    support: Support,
    destination: Destination,
    sources: Sources,
    audit: Audit | None,
    rng: np.random.Generator,
) -> tuple[ScalarLaw, PointFunction]:
    """Strengthen the penalty until conditioning reaches the destination with little variance."""
    points = law.draws.thinned(CHAINS)
    distances = destination.distance(support.level(law.quantity(points)))
    strength, step, pilots = 0.0, None, 0
    next_pilot = np.median(distances) / 4
    for _ in range(MAX_STAGES):
        spread = np.subtract(*np.quantile(distances, [0.84, 0.16])) / 2
        strength += min(STAGE_SHIFT / spread, max(2 * strength, 1 / distances.mean()))
        tilt = partial(_penalty, destination.distance, strength)
        density = _tilted(law, support, tilt)
        state = advance(part.density(density), points[:, part.axes], rng, 2, step)
        points, step = part.completed(state.points), state.step
        if np.median(destination.distance(support.level(law.quantity(points)))) <= next_pilot:
            # Chains that follow one mode as it fades would never find another that has grown.
            rivals = find_rivals(replace(law, density=density), points, rng)[: CHAINS // 8]
            points[np.argsort(state.log)[: len(rivals)]] = rivals
        values = law.quantity(points)
        distances = destination.distance(support.level(values))
        moved = replace(law, draws=Draws(points), values=values)
        if np.median(distances) <= next_pilot or not spread:
            next_pilot, pilots = np.median(distances) / 3, pilots + 1
            pilot = best_pilot(moved, sources(moved, tilt), destination.goal)
            if pilots == MAX_PILOTS or not distances.any():
                break
            # The factor is not known yet. An infinite one spares the searches that need it.
            if pilot and pilot.variance < 0.7 and (not audit or audit(pilot.source, np.inf)):
                break
    return replace(moved, density=density), tilt


def _penalty(distance: PointFunction, strength: float, level: Array) -> Array:
    return -strength * distance(level)


def _tilted(law: ScalarLaw, support: Support, tilt: PointFunction) -> Density:
    """Multiply the density by `exp(tilt(level))`."""

    def log(points: Array) -> Array:
        total = law.density.log(points)
        allowed = np.isfinite(total)
        if allowed.any():
            total[allowed] += tilt(support.level(law.quantity(points[allowed])))
        return np.where(np.isnan(total), -np.inf, total)

    def log_and_gradient(points: Array) -> tuple[Array, Array]:
        total, gradient = law.density.log_and_gradient(points)
        allowed = np.isfinite(total)
        if allowed.any():
            value, direction = law.quantity_gradient(points[allowed])
            level = support.level(value)
            nudge = 1e-7 * (np.abs(level) + np.std(level))
            slope = (tilt(level + nudge) - tilt(level - nudge)) / (2 * nudge) * support.slope(value)
            total[allowed] += tilt(level)
            gradient[allowed] += np.nan_to_num(slope[:, None] * direction)
        return np.where(np.isnan(total), -np.inf, total), gradient

    return replace(law.density, log=log, log_and_gradient=log_and_gradient, factors=None)
