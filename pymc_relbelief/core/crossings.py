"""The conditional law of a quantity on each path: masses of cells and densities at their edges."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from pymc_relbelief.core.estimates import Terms
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.panels import GOLDEN, MAX_RISE, TAIL_TOLERANCE, TO_POWERS, Panels, horner

GAUSS_NODES, GAUSS_WEIGHTS = legendre.leggauss(16)
SPOT_NODES, SPOT_WEIGHTS = legendre.leggauss(6)
ROUNDING = 1e-6  # of a log density that polynomials have followed far down a tail

# (paths (m,), positions (m,)) -> the share of each point that its path answers for
type Shares = Callable[[Array, Array], Array]


class Crossings(NamedTuple):
    """Where panels meet some edges, with each panel turned so that its level rises."""

    falling: Array  # for each panel: whether it was turned,
    first: Array  # the first edge above its start,
    crossed: Array  # and how many edges it meets
    panel: Array  # for each crossing
    edge: Array
    position: Array  # in [-1, 1]
    slope: Array  # of the level


@dataclass(frozen=True)
class LevelPoints:
    """Where paths meet levels, with the log density of the level on that path."""

    path: Array
    edge: Array
    position: Array
    log_density: Array
    log_joint: Array  # the density on the path, before its normalisation and the level's slope

    def by_path(self, paths: int, edges: int) -> Array:
        """Return the log density for each edge (rows) and path."""
        table = np.full((edges, paths), -np.inf)
        np.logaddexp.at(table, (self.edge, self.path), self.log_density)
        return table


def find_crossings(panels: Panels, edges: Sequence[Array], paths: int) -> Crossings:
    """Find every point at which a panel's level equals one of its path's edges.

    Each set of ascending `edges` belongs to that many consecutive paths, whose panels are
    consecutive too. The sets are numbered end to end, with one number left out after each.
    """
    falling = panels.level[0] > panels.level[-1]
    level = np.where(falling, panels.level[::-1], panels.level)
    ends = np.split(level[[0, -1]], panels.path.searchsorted(paths * np.arange(1, len(edges))), 1)
    first, last = np.hstack(
        [
            own.searchsorted(each, side="right") + start
            for own, each, start in zip(edges, ends, _starts(edges), strict=False)
        ]
    )
    crossed = last - first
    panel = np.repeat(np.arange(len(first)), crossed)
    edge = np.arange(len(panel)) + np.repeat(first - np.cumsum(crossed) + crossed, crossed)
    targets = np.concatenate([part for own in edges for part in (own, [np.nan])])[edge]
    return Crossings(falling, first, crossed, panel, edge, *_solve(level, crossed, targets))


def _starts(edges: Sequence[Array]) -> Array:
    return np.cumsum([0, *(len(own) + 1 for own in edges)])


def level_points(panels: Panels, count: int, levels: Array, pooled: int = 1) -> LevelPoints:
    """Find every crossing of the ascending `levels` on `count` paths, `pooled` to a sheet."""
    log_total = np.full(count, -np.inf)
    np.logaddexp.at(log_total, panels.path // pooled, panels.log_mass)
    falling, _, _, panel, edge, place, slope = find_crossings(panels, [levels], count)
    place = np.where(falling[panel], -place, place)
    path, half_width = panels.path[panel], panels.half_width[panel]
    joint = horner((TO_POWERS @ panels.log_density)[:, panel], place)
    position = panels.middle[panel] + half_width * place
    log_density = joint + np.log(half_width / slope) - log_total[path // pooled]
    kept = np.isfinite(log_density)
    return LevelPoints(path[kept], edge[kept], position[kept], log_density[kept], joint[kept])


def conditional_terms(
    panels: Panels,
    count: int,
    edges: Sequence[Array],
    per_draw: int = 1,
    shares: Shares | None = None,
) -> list[Terms]:
    """Return a row for each draw: the masses of the cells, then the densities at the edges.

    For each set of edges in turn, each of `count` draws has `per_draw` consecutive paths. They
    divide the space by `shares`, or without those they pool their mass.
    """
    unit, units = (panels.path, count * per_draw) if shares else (panels.path // per_draw, count)
    units *= len(edges)
    top = np.full(units, -np.inf)
    np.maximum.at(top, unit, panels.log_mass)
    weights = np.exp(panels.log_mass - top[unit])
    total = np.bincount(unit, weights, units)
    log_scale = np.log(panels.half_width) - (top + np.log(total))[unit]
    # An interpolation error changes sign between nodes, so most of it cancels in an integral.
    mass_errors = np.bincount(unit, panels.error * weights / total[unit], units) / 4

    crossings = find_crossings(panels, edges, count * per_draw)
    falling, first, crossed, panel, edge, position, slope = crossings
    log_density = np.where(falling, panels.log_density[::-1], panels.log_density) + log_scale
    powers = TO_POWERS @ log_density

    # A panel's crossings part it into pieces. The last piece ends where the panel does.
    owner = np.repeat(np.arange(len(first)), crossed + 1)
    opening = np.cumsum(crossed + 1) - crossed - 1
    closed = np.arange(len(panel)) + panel
    piece_powers = np.repeat(powers, crossed + 1, axis=1)
    start, end = np.full(len(owner), -1.0), np.ones(len(owner))
    start[closed + 1] = end[closed] = position
    log_end = horner(piece_powers, end)
    log_start = np.append(0.0, log_end[:-1])
    log_start[opening] = log_density[0]
    log_masses = _log_integral(piece_powers, start, end, log_start, log_end)

    starts = _starts(edges)
    cells = starts[-1]
    log_crossing = log_end[closed] - np.log(slope)
    source, logs = np.concatenate([owner, panel]), np.concatenate([log_masses, log_crossing])
    if shares is not None:
        spots = np.concatenate([_spots(piece_powers, start, end), position])
        spots *= np.where(falling, -panels.half_width, panels.half_width)[source]
        logs += np.log(shares(panels.path[source], panels.middle[source] + spots))
    columns = np.concatenate([np.arange(len(owner)) + (first - opening)[owner], cells + edge])
    rows = (panels.path // per_draw % count)[source]
    terms = Terms.accumulate(rows, columns, logs, (count, 2 * cells - 1))
    weights, width = np.exp(logs - terms.shift[columns]), len(terms.shift)
    totals = np.maximum(np.bincount(columns, weights, width), 1e-300)
    error = np.bincount(columns, weights * panels.error[source], width) / totals
    padded = np.concatenate([[0], error[cells:], [0]])
    error[:cells] = np.maximum(np.maximum(padded[1:], padded[:-1]), error[:cells] / 2)
    error = np.maximum(error, ROUNDING * np.minimum(np.abs(terms.shift), 1e4))
    mass_errors = mass_errors.reshape(len(edges), -1).mean(axis=1) + TAIL_TOLERANCE
    found = []
    for start, stop, mass_error in zip(starts, starts[1:], mass_errors, strict=False):
        own = np.concatenate([np.arange(start, stop), np.arange(start, stop - 1) + cells])
        found.append(
            Terms(terms.values[:, own], terms.shift[own], np.hypot(error[own], mass_error))
        )
    return found


def _spots(powers: Array, start: Array, end: Array) -> Array:
    """Draw a point from the density on each piece. A share there is unbiased for the piece's."""
    x = start + (end - start) * (SPOT_NODES[:, None] + 1) / 2
    values = horner(powers, x)
    running = np.cumsum(SPOT_WEIGHTS[:, None] * np.exp(values - values.max(axis=0)), axis=0)
    pieces = np.arange(len(start))
    return x[np.sum(running[:-1] < (pieces * GOLDEN % 1) * running[-1], axis=0), pieces]


def _solve(level: Array, crossed: Array, targets: Array) -> tuple[Array, Array]:
    """Find where each panel's level meets its targets, and its slope there."""
    powers = TO_POWERS @ (level - level[0])
    rise = level[-1] - level[0]
    targets = targets - np.repeat(level[0], crossed)
    slope = np.repeat(rise / 2, crossed)
    position = targets / slope - 1
    bend = np.max(np.abs(powers[2:]).sum(axis=0) / rise, where=crossed > 0, initial=0)
    if bend > 1e-7:
        powers = np.repeat(powers, crossed, axis=1)
        slopes = powers[1:] * np.arange(1, len(powers))[:, None]
        for _ in range(2 if bend < 0.01 else 4):
            slope = horner(slopes, position)
            position = np.clip(position - (horner(powers, position) - targets) / slope, -1, 1)
    return position, slope


def _log_integral(powers: Array, start: Array, end: Array, at_start: Array, at_end: Array) -> Array:
    """Integrate exp(polynomial): by Simpson's rule on short pieces, by Gauss's on the rest."""
    width = np.maximum(end - start, 0)
    middle = horner(powers, (start + end) / 2)
    simpson = np.exp(at_start - middle) + 4 + np.exp(at_end - middle)
    result = middle + np.log(simpson * width / 6)
    long = np.flatnonzero((width > 0.25) | (np.abs(at_end - at_start) > 1.2))
    powers, start, width = powers[:, long], start[long], width[long]
    # A piece in a far tail has all its mass at its higher end.
    rising = at_end[long] > at_start[long]
    slope = horner(powers[1:] * np.arange(1, len(powers))[:, None], start + width * rising)
    kept = np.minimum(width, MAX_RISE / np.maximum(np.where(rising, slope, -slope), 1e-300))
    values = horner(powers, start + rising * (width - kept) + kept * (GAUSS_NODES[:, None] + 1) / 2)
    top = values.max(axis=0)
    result[long] = top + np.log(GAUSS_WEIGHTS @ np.exp(values - top) * kept / 2)
    return result
