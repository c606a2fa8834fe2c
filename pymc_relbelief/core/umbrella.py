"""Reach a place that no draw is near, by pulling draws there with a penalty on their distance.

The pulled draws follow the density times `exp(-strength * distance)`. Conditioning through them
gives the masses relative to that density's total, and bridge sampling gives the two totals.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_relbelief.core.bridge import Normalizer
from pymc_relbelief.core.conditioning import Goal, OnPaths, Pilot, Source, best_pilot, refine
from pymc_relbelief.core.effort import SKEWED_MCSE, Effort
from pymc_relbelief.core.estimates import Estimate, scalar_estimate
from pymc_relbelief.core.funnels import traverse
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, Density, Draws, PointFunction, ScalarLaw
from pymc_relbelief.core.modes import Cell, find_cells, nearest_cells
from pymc_relbelief.core.parts import Part, connected_part
from pymc_relbelief.core.sampler import ImproperDensity, advance, multiply, sample
from pymc_relbelief.core.scouts import (
    LOWER,
    branch_points,
    find_rivals,
    mirror_images,
    multimodal,
    near,
)
from pymc_relbelief.core.support import Support
from pymc_relbelief.core.terrain import GOOD_BRIDGE_MCSE, Terrain

CHAINS = 128
DRAWS = 2048
COPIES = 16  # of each chain's point, so that a mode with five chains can be told apart
FEWEST_CHAINS = 10  # on a branch, for it to be sure of a mode of its own
MAX_MODES = 16  # each takes a sampler and a bridge of its own
MAX_MULTIMODAL = 2  # coordinates, which the two leaders of a branch fix
SETTLING = 6  # moves in which chains that were thrown to another branch find its mode
MAX_STAGES = 150
MAX_PILOTS = 14
ARRIVED = 0.7  # the variance of the terms at which the penalty is strong enough
FAIR_AT_CORNERS = 2.0  # where a strong penalty makes walls that the sampler cannot follow
STRADDLING = 1.6  # the gaps' mean over their deviation, when a tenth of the chains have passed
MAX_VARIANCE = 10  # of the terms; beyond it, the pulled draws have not arrived
MAX_MCSE = 0.5  # a column with more rests on one or two chains
HASTY = 1.25  # times the error of the terms, as measured for chains with so short a warm-up
STILL_MISSING = 0.1  # of the mass that moves along a funnel found: its far end fills slowly
MAX_GAIN = 0.2  # nats, beyond which what they found says no more of what is left
DOUBLED_MCSE = 0.03  # a bridge this rough rests on draws that are off too, and misses by twice that
FAR_BELOW = 30.0  # nats a coordinate: a mode with equal mass would be 1e13 times as wide
MAX_BEHIND = 0.005  # of the pulled draws, which is less than one chain
MAX_INTEGER_COORDINATES = 24
PILED = 0.002  # of their first spread: such chains are at a wall, with many stages still to go
STAGE_SHIFT = 4.0  # standard deviations that a stage may move the draws

type Sources = Callable[[ScalarLaw, PointFunction], Iterable[Source | None]]
# (a source, the log of the factor that its terms lack) -> whether it misses no mass
type Audit = Callable[[Source, float], bool]


@dataclass(frozen=True)
class Destination:
    """Where to pull the draws: a distance as a function of the level, and the columns wanted."""

    distance: PointFunction
    goal: Goal
    branches: bool = False  # whether it may lie in several places
    straddled: bool = False  # whether draws must lie on both sides of it, as past a corner
    seeds: Array | None = None  # points close to each of those places, where they are known


def pull(
    law: ScalarLaw,
    terrain: Terrain,
    grid: Grid,
    destination: Destination,
    sources: Sources,
    audit: Audit | None,
    effort: Effort,
    rng: np.random.Generator,
) -> Estimate | None:
    """Estimate the grid's columns near the destination; None if the draws cannot get there."""
    if np.sum(~law.density.continuous) > MAX_INTEGER_COORDINATES:
        return None
    part, support = connected_part(law, rng), grid.support
    effort = replace(effort, target_mcse=max(effort.target_mcse, 0.005))
    if destination.branches:  # paths are then dear, but the pulled draws were dearer
        effort = replace(effort, work=4 * effort.work, turns=True)
    try:
        pulled, tilt, scattered = _anneal(law, part, support, destination, sources, audit, rng)
        density, starts = part.density(pulled.density), pulled.draws.points[:, part.axes]
        if not np.isfinite(density.log(starts)).any():  # the penalty has overflowed
            return None
        modes = _branches(law, pulled, part, rng) if destination.seeds is None else []
        # Each branch then holds every combination of the other coordinates' modes.
        if modes and multimodal(law).sum() > MAX_MULTIMODAL:
            return None
        if not modes and (scattered or destination.branches):
            modes = _modes(density, starts, rng)
        if (masses := _weighed(modes or [(density, starts)], rng)) is None:
            return None
        if not part.is_whole:
            kept = replace(law.draws, points=law.draws.points[:, part.axes])
            terrain = Terrain(part.density(law.density), kept, rng)
        total = terrain.normalizer
    except ImproperDensity, np.linalg.LinAlgError:
        return None

    found: Estimate | None = None
    points = []
    for mass, draws in masses:
        points.append(part.completed(draws.points))
        there = law.with_draws(replace(draws, points=points[-1]))
        tried: list[Pilot] = []
        pilot = best_pilot(there, sources(there, tilt), destination.goal, tried=tried)
        if pilot is None or (len(masses) == 1 and pilot.variance > MAX_VARIANCE):
            return None
        # Terms may turn out to be heavy-tailed, which no pilot shows.
        for pilot in sorted(tried, key=lambda each: each.effort(DRAWS))[:2]:
            share = _doubted(refine(there, pilot, effort).mean(there), destination.goal.key)
            share = share.times(_scalar(mass, rng))
            if share.trusted[destination.goal.key].all() or not mass.trusted:
                break
        found = share if found is None else found.plus(share)
    assert found is not None and pilot is not None
    source = pilot.source
    # Each mode would find that it misses the others.
    if len(masses) > 1 and isinstance(source, OnPaths):
        everywhere = law.with_draws(Draws(rng.permutation(np.concatenate(points))))
        source = replace(source, law=everywhere)
    log_ratio = np.logaddexp.reduce([mass.log for mass, _ in masses]) - total.log
    if audit and not audit(source, log_ratio):
        return None
    # Back among the law's own draws, and past them, the pulled ones may all belong to one branch.
    levels = support.level(law.quantity(np.concatenate(points)))
    low, middle, high = support.level(np.quantile(law.values, [0.05, 0.5, 0.95]))
    low, high = (low, np.inf) if np.median(levels) < middle else (-np.inf, high)
    behind = grid.columns_within(low, high)
    behind &= ~grid.columns_within(levels.min(), levels.max())
    if destination.straddled and audit:  # and past a corner, other branches lie all along the way
        behind |= grid.columns_outside(levels.min(), levels.max())
    behind[destination.goal.key] = False
    return found.over(_scalar(total, rng)).trusted_only(~behind & (found.mcse < MAX_MCSE))


def _doubted(mean: Estimate, columns: Sequence[int]) -> Estimate:
    """Widen the errors, the large ones most: terms that still vary much have a heavy tail."""
    mcse = mean.mcse.copy()
    mcse[columns] *= np.hypot(HASTY, np.minimum(mcse[columns] / SKEWED_MCSE, 2))
    return replace(mean, mcse=mcse)


def _scalar(mass: Normalizer, rng: np.random.Generator) -> Estimate:
    return scalar_estimate(mass.log, mass.mcse, mass.trusted, rng)


def _weighed(
    modes: list[tuple[Density, Array]], rng: np.random.Generator
) -> list[tuple[Normalizer, Draws]] | None:
    """Return each mode's mass and draws; None if there are too many, or chains do not mix."""
    masses: list[tuple[Normalizer, Draws]] = []
    while modes:
        if len(masses) + len(modes) > MAX_MODES:
            return None
        within, starts = modes.pop()
        draws, converged = sample(within, starts[_abreast(within, starts)], DRAWS, rng, hasty=True)
        if (ahead := _abreast(within, draws.points)).mean() < 1 - MAX_BEHIND:
            draws, converged = sample(within, draws.points[ahead], DRAWS, rng, hasty=True)
            if _abreast(within, draws.points).mean() < 1 - MAX_BEHIND:
                return None
        # Chains that do not mix may have shown modes that the first few did not.
        if not converged and (finer := _modes(within, draws.thinned(CHAINS), rng)):
            modes += finer
            continue
        if not (weighed := _weigh(within, draws, converged, rng)):
            return None
        masses.append(weighed)
    return masses


def _abreast(density: Density, points: Array) -> Array:
    """Mark the points that are not far below the highest, as those outside a flat penalty are."""
    logs = density.log(points)
    return logs >= logs.max() - FAR_BELOW * (3 + points.shape[1])


def _weigh(
    density: Density, draws: Draws, converged: bool, rng: np.random.Generator
) -> tuple[Normalizer, Draws] | None:
    """Return one mode's mass, and draws from it; None if they cannot be brought to mix."""
    mass = Terrain(density, draws, rng).normalizer if converged else None
    # A rough bridge is the sign of a funnel, of which the chains may have seen only a part.
    if not (mass and mass.trusted and mass.mcse < GOOD_BRIDGE_MCSE):
        spread, steady = traverse(density, draws, rng)
        if spread is not draws:
            first, draws = mass, spread
            mass = Terrain(density, draws, rng).normalizer if steady else None
            if mass:
                gain = np.fmin(abs(mass.log - first.log), MAX_GAIN) if first else MAX_GAIN
                mass = replace(mass, mcse=float(np.hypot(mass.mcse, STILL_MISSING * gain)))
    if not mass:
        return None
    # A mode whose bridge fails must not pass for a small one.
    log = mass.log + (not mass.trusted) * np.log1p(min(mass.mcse, 1e6))
    return replace(mass, log=log, mcse=mass.mcse * min(1 + mass.mcse / DOUBLED_MCSE, 3)), draws


def _branches(
    law: ScalarLaw, pulled: ScalarLaw, part: Part, rng: np.random.Generator
) -> list[tuple[Density, Array]]:
    """Return the same as `_modes` for the branches, if a search finds any that the chains miss."""
    known, scale = pulled.draws.points, law.draws.scale
    summits = branch_points(law, known, LOWER - 1, rng)
    if np.all(near(summits, known, law).sum(axis=1) >= FEWEST_CHAINS):
        return []
    density, homes = part.density(pulled.density), law.draws.thinned(CHAINS)
    offsets = (homes - np.median(homes, axis=0)) * law.density.continuous
    cells = nearest_cells(summits[:, part.axes], np.maximum(scale[part.axes], 1e-100))
    return [
        (_within(density, cell), (summit + offsets / 10)[:, part.axes])
        for summit, cell in zip(summits, cells, strict=True)
    ]


def _within(density: Density, cell: Cell) -> Density:
    def log_and_gradient(at: Array) -> tuple[Array, Array]:
        log, gradient = density.log_and_gradient(at)
        return np.where(cell(at), log, -np.inf), gradient

    def log(at: Array) -> Array:
        return np.where(cell(at), density.log(at), -np.inf)

    return replace(density, log=log, log_and_gradient=log_and_gradient)


def _modes(
    density: Density, starts: Array, rng: np.random.Generator
) -> list[tuple[Density, Array]]:
    """Return the density within each of the chains' modes, with points there; none if it has one.

    How many chains ended in a mode says little of its mass, so each is weighed by itself.
    """
    points = multiply(density, Draws(starts), COPIES, rng).points
    cells = find_cells(Draws(points), density.continuous)
    return [(_within(density, c), points[c(points)]) for c in cells] if len(cells) > 1 else []


def _anneal(
    law: ScalarLaw,
    part: Part,
    support: Support,
    destination: Destination,
    sources: Sources,
    audit: Audit | None,
    rng: np.random.Generator,
) -> tuple[ScalarLaw, PointFunction, bool]:
    """Strengthen the penalty until conditioning reaches the destination with little variance.

    Also tell whether some chains were moved to another mode on the way.
    """
    points = law.draws.thinned(CHAINS)
    if destination.seeds is not None:
        points = np.resize(destination.seeds, points.shape) + 0.01 * (points - points.mean(axis=0))
        points = np.where(law.density.continuous, points, np.round(points))
    distances = destination.distance(support.level(law.quantity(points)))
    strength, step, scattered = 0.0, None, destination.seeds is not None
    variances: list[float] = []
    next_pilot = np.median(distances) / 4
    first = _spread(distances) / np.median(distances)
    for _ in range(MAX_STAGES):
        if 0 < (spread := _spread(distances)) < PILED * min(first, 1) * np.median(distances):
            break
        strength += min(STAGE_SHIFT / spread, max(2 * strength, 1 / distances.mean()))
        tilt = partial(_penalty, destination.distance, strength)
        density = _tilted(law, support, tilt)
        state = advance(part.density(density), points[:, part.axes], rng, 2, step)
        points, step = part.completed(state.points), state.step
        if np.median(destination.distance(support.level(law.quantity(points)))) <= next_pilot:
            # Chains that follow one mode as it fades would never find another that has grown.
            rivals = find_rivals(replace(law, density=density), points, rng)
            if len(rivals):
                lowest, scattered = np.argsort(state.log)[: CHAINS // 8], True
                points[lowest] = np.resize(rivals, points[lowest].shape)
        moved = law.with_draws(Draws(points))
        distances = destination.distance(support.level(moved.values))
        if np.median(distances) <= next_pilot or not spread:
            next_pilot = np.median(distances) / 3
            # Any paths that do well enough will do.
            pilot = best_pilot(moved, sources(moved, tilt), destination.goal, enough=ARRIVED)
            # Where the terms vary for another reason, more pulling only hinders the sampler.
            variances.append(pilot.variance if pilot else np.inf)
            stalled = destination.branches and len(variances) > 3
            stalled = stalled and min(variances[:-3]) < min(3, 1.2 * min(variances[-3:]))
            if len(variances) == MAX_PILOTS or stalled or not distances.any():
                break
            # The factor is not known yet. An infinite one spares the searches that need it.
            arrived = _arrived(variances, FAIR_AT_CORNERS if destination.branches else ARRIVED)
            gaps = np.sqrt(distances)
            arrived &= not destination.straddled or bool(gaps.mean() < STRADDLING * gaps.std())
            if pilot and arrived and (not audit or audit(pilot.source, np.inf)):
                break
    if destination.seeds is None and len(images := mirror_images(law, points)):
        state = advance(part.density(density), images[:, part.axes], rng, SETTLING, step)
        images = part.completed(state.points)
        heights = [
            np.median(part.density(density).log(at[:, part.axes])) for at in (points, images)
        ]
        if heights[1] > heights[0] - 2 * LOWER:
            points[: CHAINS // 2], scattered = images[: CHAINS // 2], True
    return replace(law.with_draws(Draws(points)), density=density), tilt, scattered


def _spread(distances: Array) -> float:
    return np.subtract(*np.quantile(distances, [0.84, 0.16])) / 2


def _arrived(variances: list[float], fair: float) -> bool:
    """Whether the terms' variance is small, or is fair and no longer falls fast."""
    previous, last = [np.inf, *variances][-2:]
    return last < ARRIVED / 3 or previous / 2 < last < fair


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

    return replace(
        law.density, log=log, log_and_gradient=log_and_gradient, factors=None, walled=law.corners
    )
