"""The conditional law of a quantity on each path: masses of cells and densities at their edges."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from pymc_relbelief.core.estimates import Terms
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.panels import TAIL_TOLERANCE, TO_POWERS, Panels

GAUSS_NODES, GAUSS_WEIGHTS = legendre.leggauss(16)


class Crossings(NamedTuple):
    """Where panels meet some edges, with each panel turned so that its level rises."""

    falling: Array  # for each panel: whether it was turned,
    first: Array  # the first edge above its start,
    crossed: Array  # and how many edges it meets
    panel: Array  # for each crossing
    edge: Array
    position: Array  # in [-1, 1]
    slope: Array  # of the level


def find_crossings(panels: Panels, edges: Array) -> Crossings:
    """Find every point at which a panel's level equals one of the ascending edges."""
    falling = panels.level[0] > panels.level[-1]
    level = np.where(falling, panels.level[::-1], panels.level)
    first = np.searchsorted(edges, level[0], side="right")
    crossed = np.searchsorted(edges, level[-1], side="right") - first
    panel = np.repeat(np.arange(len(first)), crossed)
    edge = np.arange(len(panel)) + np.repeat(first - np.cumsum(crossed) + crossed, crossed)
    return Crossings(falling, first, crossed, panel, edge, *_solve(level, crossed, edges[edge]))


def conditional_terms(panels: Panels, count: int, edges: Array) -> Terms:
    """Return a row for each path: the masses of the cells, then the densities at the edges."""
    top = np.full(count, -np.inf)
    np.maximum.at(top, panels.path, panels.log_mass)
    weights = np.exp(panels.log_mass - top[panels.path])
    total = np.bincount(panels.path, weights, count)
    log_scale = np.log(panels.half_width) - (top + np.log(total))[panels.path]
    # An interpolation error changes sign between nodes, so most of it cancels in an integral.
    mass_error = np.sum(panels.error * weights / total[panels.path]) / count / 4

    falling, first, crossed, panel, edge, position, slope = find_crossings(panels, edges)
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

    cells = len(edges) + 1
    log_crossing = log_end[closed] - np.log(slope)
    terms = Terms.accumulate(
        panels.path[np.concatenate([owner, panel])],
        np.concatenate([np.arange(len(owner)) + (first - opening)[owner], cells + edge]),
        np.concatenate([log_masses, log_crossing]),
        (count, cells + len(edges)),
    )
    weights = np.exp(log_crossing - terms.shift[cells + edge])
    edge_error = np.bincount(edge, weights * panels.error[panel], len(edges)) / np.maximum(
        np.bincount(edge, weights, len(edges)), 1e-300
    )
    padded = np.concatenate([[0], edge_error, [0]])
    error = np.concatenate([np.maximum(padded[1:], padded[:-1]), edge_error])
    return Terms(terms.values, terms.shift, np.hypot(error, mass_error + TAIL_TOLERANCE))


def horner(powers: Array, x: Array) -> Array:
    """Evaluate polynomials whose coefficients run down the first axis, lowest first."""
    value = powers[-1] * x
    for coefficient in powers[-2:0:-1]:
        value += coefficient
        value *= x
    return value + powers[0]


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
    x = start[long] + width[long] * (GAUSS_NODES[:, None] + 1) / 2
    values = horner(powers[:, long], x)
    top = values.max(axis=0)
    result[long] = top + np.log(GAUSS_WEIGHTS @ np.exp(values - top) * width[long] / 2)
    return result
