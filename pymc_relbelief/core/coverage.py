"""Audit paths at a level that few draws are near: does it hold mass that they do not pass through?

Paths through the draws miss a part of the level set if only a very rare draw leads there. The
term of such a path is huge. So the set is reached in other ways, and the terms of the paths
through those points are compared with the mean.
"""

import numpy as np
from scipy import special

from pymc_relbelief.core.conditioning import OnPaths
from pymc_relbelief.core.laws import Array, ScalarLaw
from pymc_relbelief.core.scouts import branch_points, find_rivals, near
from pymc_relbelief.core.valley import Valley, nearest

LANDINGS = 48
OTHER_PATHS = 64
UNSEEN = np.log(40.0)  # a term this far above the mean is absent from a few hundred paths
MAX_HIDDEN = 0.03  # share of the mass; the estimates of it are too rough to allow less
BRANCH_LOWER = 3.5  # nats below the highest summit: about MAX_HIDDEN of the mass
TURNS = 4  # of each ray; half of them are reversals


def covers(
    source: OnPaths,
    level: float,
    other: OnPaths | None,
    rng: np.random.Generator,
    log_scale: float = 0.0,
    home: ScalarLaw | None = None,
) -> bool:
    """Whether no search finds mass at `level` that the source's paths miss.

    `other` has paths of another kind. The source's terms times `exp(log_scale)` are on its scale.
    While draws are still being pulled that factor is infinite, and only rays are searched.
    If the quantity has branches, `home` is its law with its own draws.
    """
    provisional = np.isinf(log_scale)
    if provisional and not source.paths.valleys:
        return True
    rows = source.law.order()[:LANDINGS]
    owners, points, logs = source.landings(rows, level)
    if not np.isfinite(logs).any():
        return True  # there is no estimate to doubt
    mean = np.logaddexp.reduce(logs) - np.log(len(rows))
    picks = rng.choice(len(logs), LANDINGS, p=special.softmax(logs))
    landed = points[picks]
    source.law.spot_check(landed[:2])

    def huge(at: Array) -> Array:
        """Mark the points whose own path has a term that the draws would hardly ever give."""
        owner, _, terms = source.landings(np.resize(rows, len(at)), level, at)
        return np.bincount(owner, np.exp(np.minimum(terms - mean, 100)), len(at)) > np.exp(UNSEEN)

    def unseen(at: Array) -> Array:
        if source.tilt is None:
            return huge(at)
        # Pulled draws are at the level already. What they miss lies outside their range.
        draws = source.law.draws
        low, high = np.quantile(draws.points, [0.002, 0.998], axis=0) + np.outer(
            [-1, 1], draws.scale
        )
        return np.any((at < low) | (at > high), axis=1)

    rivals = landed[:0] if provisional else find_rivals(source.law, landed, rng)[:LANDINGS]
    if home is not None and not provisional:
        branches = branch_points(home, landed, BRANCH_LOWER, rng)
        # A path through such a point may run flat, and have no term at all.
        met = points[logs > mean - UNSEEN] if source.tilt is None else source.law.draws.points
        if not near(branches, met, home).any(axis=1).all():
            return False
    if len(rivals) and unseen(rivals).any():
        return False
    if valleys := source.paths.valleys:
        origins, own = (
            source.law.draws.points[rows[owners[picks]]],
            nearest(source.law, valleys, landed),
        )
        turned = [
            _turn(source.law, valleys[k], origins[own == k], landed[own == k], rng)
            for k in set(own)
        ]
        # A branch in which no path landed must have next to no density. Pulled draws start in each.
        for index in () if source.tilt else set(range(len(valleys))) - set(own):
            heights = [
                source.law.density.log(each)
                for each in (valleys[index].feet(source.law, landed), landed)
            ]
            if np.median(np.subtract(*heights)) > np.log(MAX_HIDDEN / 10):
                return False
        return bool(huge(np.concatenate(turned)).mean() <= 2 * MAX_HIDDEN)
    if other is None:
        return True
    rows = other.law.order()[: max(OTHER_PATHS // other.paths.per_draw, 4)]
    _, points, logs = other.landings(rows, level)
    shares = np.exp(logs - mean - log_scale) / len(rows)
    (large,) = np.nonzero(shares > MAX_HIDDEN / (len(shares) + 1))
    return not len(large) or bool(shares[large] @ unseen(points[large]) <= MAX_HIDDEN)


def overflows(sheets: OnPaths, level: float) -> bool:
    """Whether a level's mass reaches the rim of the sheets, beyond which only rare draws lie."""
    assert sheets.paths.lattice is not None
    rows = sheets.law.order()[: LANDINGS // 4]
    _, points, logs = sheets.landings(rows, level)
    lattice = sheets.paths.lattice(np.median(sheets.law.draws.thinned(256), axis=0)[None])
    axis = np.ptp(lattice, axis=0).argmax()
    rim = (points[:, axis] < lattice[2, axis]) | (points[:, axis] > lattice[-3, axis])
    return bool(len(logs) and special.softmax(logs) @ rim > MAX_HIDDEN / 3)


def _turn(
    law: ScalarLaw, valley: Valley, origins: Array, landed: Array, rng: np.random.Generator
) -> Array:
    """Turn rays about their feet by Metropolis moves within the level; return their new origins.

    Close to a valley every direction matters, though the draws may all lie to one side of it.
    """
    offsets, rank = valley.offsets(law, origins), len(valley.normals)
    feet, lengths = origins - offsets, np.linalg.norm(offsets, axis=1, keepdims=True)
    offsets, gaps = landed - feet, valley.gaps(law, landed)

    def height(at: Array) -> Array:
        return law.density.log(feet + at) + rank * np.log(np.linalg.norm(at, axis=1))

    heights = height(offsets)
    for turn in range(TURNS):
        proposed = -offsets
        if turn % 2 == 0:
            proposed = rng.normal(size=(len(feet), rank)) @ valley.normals
            proposed *= (np.linalg.norm(offsets, axis=1) / np.linalg.norm(proposed, axis=1))[
                :, None
            ]
        proposed = proposed * np.sqrt(gaps / valley.gaps(law, feet + proposed))[:, None]
        reached = height(proposed)
        # Barker's rule, or two reversals would always undo each other.
        moved = rng.random(len(feet)) < special.expit(reached - heights)
        offsets[moved], heights[moved] = proposed[moved], reached[moved]
    return feet + offsets * lengths / np.linalg.norm(offsets, axis=1, keepdims=True)
