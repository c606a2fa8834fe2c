"""Add the modes that a search found to the draws, each in proportion to its mass."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from pymc_relbelief.core.estimates import finite
from pymc_relbelief.core.laws import Array, Density, Draws, PointFunction
from pymc_relbelief.core.marginal import log_mass
from pymc_relbelief.core.sampler import ImproperDensity, sample
from pymc_relbelief.core.search import MIN_SHARE, fit_frame

MAX_MODES = 12  # each takes about a second; and where there are more, some will have gone unfound
MAX_SEARCHES = 3
MAX_MCSE = 0.02  # of a large mode's log mass: about the noise of its share of 4,000 draws
EFFORT = 0.25  # of the bridges, which gives errors far below that
SEPARATE = 0.9  # the share of a mode's draws that can be told from the given ones
# Nats of volume between two modes, of which no coordinate counts for more than a factor of 2.
# Where modes differ so, one fit in ten has had a narrower one too, which attracted no climb.
MAX_UNLIKE = 4.0
MIN_DRAWS = 200  # in a mode's own region; with fewer, its chains have left it


class Unweighable(Exception):
    """The draws lack mass that could not be added to them."""


def complete(
    density: Density,
    draws: Draws,
    search: Callable[[Draws], list[Array]],
    fold: PointFunction,
    rng: np.random.Generator,
) -> Draws:
    """Add what `search` finds until it finds nothing. Sound draws are returned as they are."""
    parts: list[_Part] = []
    whole = draws
    for _ in range(MAX_SEARCHES):
        if not (places := search(whole)):
            return whole
        parts = parts or [_Part(density, whole, whole)]
        count = len(parts)
        if count + len(places) > MAX_MODES + 1:
            raise Unweighable
        for starts in places:
            if isinstance(found := _explored(density, starts, parts, fold, rng), Draws):
                parts, whole = [], found
                break
            parts += [found] if found else []
        else:
            if len(parts) == count or (whole := _merged(density, parts, rng)) is parts[0].draws:
                return whole
            if _are_unlike(density, parts):
                raise Unweighable
    raise Unweighable


class _Part:
    """The draws of a mode, and a Gaussian, integers included, that marks out its region."""

    def __init__(self, density: Density, draws: Draws, outline: Draws) -> None:
        points, self._free, self.draws = outline.thinned(1000), density.continuous, draws
        self._frame = fit_frame(density, points)
        self._centre = points[:, ~self._free].mean(axis=0)
        self._width = points[:, ~self._free].std(axis=0) + 0.1
        self.log_volume = self._frame.log_determinant + np.log(self._width).sum()
        self.reach = np.quantile(self.squares(points), 0.99)

    def squares(self, points: Array) -> Array:
        """Return the squared standard distances from the centre."""
        integers = (points[:, ~self._free] - self._centre) / self._width
        return np.sum(self._frame.whiten(points[:, self._free]) ** 2, 1) + np.sum(integers**2, 1)


def _regions(parts: list[_Part], points: Array) -> Array:
    """Give each point to the part whose Gaussian is highest there."""
    return np.argmin([part.squares(points) / 2 + part.log_volume for part in parts], axis=0)


def _are_unlike(density: Density, parts: list[_Part]) -> bool:
    """Whether one mode is narrower than another in many coordinates, by the slopes in each."""
    if not density.continuous.any():
        return False
    scores = (finite(density.log_and_gradient(part.draws.thinned(512))[1]) for part in parts)
    logs = np.log([np.abs(each[:, density.continuous]).mean(axis=0) + 1e-300 for each in scores])
    return bool(np.clip(logs - logs[:, None], -np.log(2), np.log(2)).sum(axis=2).max() > MAX_UNLIKE)


def _explored(
    density: Density,
    starts: Array,
    parts: list[_Part],
    fold: PointFunction,
    rng: np.random.Generator,
) -> _Part | Draws | None:
    """Sample the mode around `starts`, unless an earlier one that was sampled holds them.

    Chains that move freely over the given draws too are returned as draws of the whole.
    """
    starts, given = starts[np.isfinite(density.log(starts))], parts[0]
    if not len(starts) or any(np.median(each.squares(starts)) < each.reach for each in parts[1:]):
        return None
    try:
        found, converged = sample(density, starts, len(given.draws.points), rng, hasty=True)
    except ImproperDensity:
        raise Unweighable from None
    found = Draws(fold(found.points), found.chains)
    part = _Part(density, found, found)
    if np.mean(_regions([given, part], found.points)) >= SEPARATE:
        if not converged:
            raise Unweighable
        return part
    # The chains have reached the known mode too, so only the starts tell where the new one is.
    part = _Part(density, found, Draws(starts))
    due, held = (np.mean(_regions([given, part], each.draws.points)) for each in (part, given))
    if _is_held(due, held):
        return None
    low, high = found.points.min(axis=0), found.points.max(axis=0)
    inside = np.mean((given.draws.points >= low) & (given.draws.points <= high), axis=0)
    if converged and len(parts) == 1 and inside.min() > 0.99:
        # Chains may look mixed and still favour their start, so others must come from the draws.
        back, mixed = sample(density, given.draws.thinned(128), len(found.points), rng, hasty=True)
        if mixed and _is_held(due, np.mean(_regions([given, part], fold(back.points)))):
            return found
    if due * len(found.points) < MIN_DRAWS:
        raise Unweighable
    return part


def _is_held(due: Array | float, held: Array | float) -> bool:
    """Whether regions with these shares of the mass have about their shares of the draws."""
    return bool(np.all(due < 1.5 * held + MIN_SHARE))


def _merged(density: Density, parts: list[_Part], rng: np.random.Generator) -> Draws:
    """Weigh each part's region by a bridge, and draw from the parts by those weights."""
    region, given = partial(_regions, parts), parts[0].draws
    masses, errors, pools = np.full(len(parts), -np.inf), np.zeros(len(parts)), []
    for index, part in enumerate(each.draws for each in parts):
        pools.append(part.points[region(part.points) == index])
        if len(pools[-1]) < MIN_DRAWS and index:
            continue

        def log(points: Array, index: int = index) -> Array:
            return np.where(region(points) == index, density.log(points), -np.inf)

        chains = part.chains if len(pools[-1]) == len(part.points) else 1
        mass = log_mass(replace(density, log=log), Draws(pools[-1], chains), rng, EFFORT)
        if index and mass.status == "overlap":  # which cannot deny the mass that the search found
            raise Unweighable
        masses[index], errors[index] = mass.log, mass.mcse if mass.status == "ok" else np.inf
    shares, labels = special.softmax(masses), region(given.points)
    held = np.bincount(labels, minlength=len(parts)) / len(labels)
    if _is_held(shares, held):
        return given
    # The stated errors include the noise of the shares, but not that of the masses.
    if not np.all(errors < np.maximum(MAX_MCSE, (len(labels) * shares + 1e-9) ** -0.5)):
        raise Unweighable
    # Independent choices, so that the noise of the shares shows in the errors of the estimates.
    chosen, points = rng.choice(len(parts), len(labels), p=shares), given.points.copy()
    for index, pool in enumerate(pools):
        rows = (chosen == index) & ((labels != 0) | (index > 0))
        if rows.any():
            points[rows] = np.resize(rng.permutation(pool), (rows.sum(), pool.shape[1]))
    return Draws(points, given.chains)
