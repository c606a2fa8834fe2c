"""Estimate a quantity's law by averaging its conditional laws, one for each draw.

A draw's conditional law is exact on a path through it, or over the values of its integer
coordinates. The average has the right mean for any such choice, and far less variance than a
histogram of the draws.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pymc_relbelief.core.crossings import conditional_terms
from pymc_relbelief.core.estimates import (
    MIN_EFFECTIVE_TERMS,
    REPLICATES,
    Estimate,
    Terms,
    average,
    effective_size,
)
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, Draws, PointFunction, ScalarLaw
from pymc_relbelief.core.panels import Reach, fit_panels
from pymc_relbelief.core.paths import Paths

# rows of the draws -> their terms, and the number of density evaluations that took
Source = Callable[[Array], tuple[Terms, int]]

PILOT_DRAWS = 64
MIN_DRAWS = 192
BATCH_EVALUATIONS = 40_000
GOOD_VARIANCE = 0.04  # relative variance of the terms at which no other source is tried
PILOT_WORK = 1e7  # array operations above which a second pilot needs more reason
WIDE = 500  # coordinates
ROUGH_MCSE = 0.015  # above this, accuracy comes before the budget
OVERHEAD = 300  # array operations that the quadrature takes for each evaluation
COLUMN_COST = 100  # and for each column of a draw's terms
MAX_COMBINATIONS = 1024


@dataclass(frozen=True)
class Effort:
    """When to stop: at the target error, or after about `work` array operations."""

    target_mcse: float
    work: float


def on_paths(
    law: ScalarLaw, paths: Paths, grid: Grid, tilt: PointFunction | None = None, probe: bool = True
) -> Source:
    """Condition on paths. Without `probe`, they are not followed to the bound."""
    edges = grid.edges
    if grid.bound_side and not probe:
        edges = edges[grid.bound_side * (edges - grid.focus[0]) < 0]
    focus = grid.focus if probe else grid.focus[:0]
    reach = Reach(edges[0], edges[-1], focus[:, None], grid.null_cells is not None)
    unreached = grid.cells + np.flatnonzero((grid.edges < edges[0]) | (grid.edges > edges[-1]))

    def source(rows: Array) -> tuple[Terms, int]:
        along, evaluations = paths.through(law, rows, grid.support), 0

        def evaluate(path: Array, positions: Array) -> tuple[Array, Array]:
            nonlocal evaluations
            evaluations += positions.size
            return along(path, positions)

        terms = conditional_terms(
            fit_panels(evaluate, len(rows), reach, tilt), len(rows), grid.edges
        )
        terms.values[:, unreached] = 0
        return terms.with_sums(grid.null_groups), evaluations

    return source


def over_integers(law: ScalarLaw, grid: Grid, tilt: PointFunction | None = None) -> Source | None:
    """Condition on all but the integer coordinates that the quantity depends on, if any."""
    probes = law.draws.thinned(4)
    choices: dict[int, Array] = {}
    for axis in _integer_axes(law):
        seen = law.draws.points[:, axis]
        candidates = np.arange(seen.min() - 128, min(seen.max(), seen.min() + 4096) + 129)
        points = np.repeat(probes, len(candidates), axis=0)
        points[:, axis] = np.tile(candidates, len(probes))
        allowed = np.isfinite(law.density.log(points))
        results: Array = np.full(len(points), np.nan)
        results[allowed] = law.quantity(points[allowed])
        results = results.reshape(len(probes), -1)
        keep = allowed.reshape(results.shape).any(axis=0)
        keep |= (candidates >= seen.min()) & (candidates <= seen.max())
        matters = np.any(np.fmax.reduce(results, axis=1) > np.fmin.reduce(results, axis=1))
        if matters and keep.sum() * np.prod([*map(len, choices.values())]) <= MAX_COMBINATIONS:
            choices[int(axis)] = candidates[keep]
    if not choices:
        return None
    combinations = np.array(list(itertools.product(*choices.values())))

    def source(rows: Array) -> tuple[Terms, int]:
        points = np.repeat(law.draws.points[rows], len(combinations), axis=0)
        points[:, list(choices)] = np.tile(combinations, (len(rows), 1))
        log_density = law.density.log(points)
        allowed = np.flatnonzero(np.isfinite(log_density))
        levels = grid.support.level(law.quantity(points[allowed]))
        drawn = log_density.copy()
        drawn[allowed] += 0 if tilt is None else tilt(levels)
        row = allowed // len(combinations)
        logs = log_density[allowed] - special.logsumexp(drawn.reshape(len(rows), -1), axis=1)[row]
        cells = np.searchsorted(grid.edges, levels, side="right")
        terms = Terms.accumulate(row, cells, logs, (len(rows), 2 * grid.cells - 1))
        terms = replace(terms, quadrature_error=terms.quadrature_error + 1e-10)
        return terms.with_sums(grid.null_groups), len(points)

    return source


def _integer_axes(law: ScalarLaw) -> Array:
    """Return the integer coordinates worth enumerating: all if few, else those seen to matter."""
    axes = np.flatnonzero(~law.density.continuous)
    if len(axes) <= 8:
        return axes
    points = law.draws.thinned(4)
    changes = np.zeros(len(axes), dtype=bool)
    for extreme in (law.draws.points.min(axis=0), law.draws.points.max(axis=0)):
        for index, axis in enumerate(axes):
            moved = np.where(np.arange(len(extreme)) == axis, extreme, points)
            changes[index] |= np.any(law.quantity(moved) != law.quantity(points))
    return axes[changes][:10]


@dataclass(frozen=True)
class Pilot:
    """A source, tried on the first few draws."""

    source: Source
    terms: Terms
    evaluations: int
    variance: float


def _variance(terms: Terms, key: Sequence[int], curve: Array) -> float:
    """Combine the relative variances of the key columns and, with less weight, of the curve."""
    variance = np.minimum(terms.relative_variance(), len(terms.values))
    bulk = np.sort(variance[curve])[int(0.8 * len(curve))] / 8 if len(curve) else 0
    return float(variance[list(key)].max(initial=0) + bulk)


def whole_rounds(draws: Draws, count: float) -> int:
    """Round a number of draws up so that each chain gives as many."""
    chains = max(draws.chains, 1)
    return min(int(np.ceil(count / chains)) * chains, len(draws.points))


def best_pilot(
    law: ScalarLaw,
    sources: Iterable[Source],
    key: Sequence[int],
    curve: Array,
    key_weight: float = 1.0,
) -> Pilot | None:
    """Try sources in turn until one is good, and return the best for its cost."""
    size = PILOT_DRAWS * (4 if law.density.cost < OVERHEAD else 1)
    rows = law.draws.spread_order()[: whole_rounds(law.draws, size)]
    best, least = None, np.inf
    for source in sources:
        terms, evaluations = source(rows)
        pilot = Pilot(source, terms, evaluations, _variance(terms, key, curve))
        weighted = pilot.variance - (1 - key_weight) * _variance(terms, key, curve[:0])
        if best is None or weighted * evaluations < least:
            best, least = pilot, weighted * evaluations
        dear = evaluations * law.density.cost > PILOT_WORK
        wide = len(law.density.continuous) > WIDE  # laying out the points then costs the most
        if best.variance < GOOD_VARIANCE * (50 if wide else 10 if dear else 1):
            break
    return best


def refine(
    law: ScalarLaw,
    pilot: Pilot,
    key: Sequence[int],
    curve: Array,
    effort: Effort,
    give_up: float = np.inf,
) -> Estimate:
    """Add draws to a pilot until the error or the budget says to stop.

    No work goes to key columns whose error would stay above `give_up`.
    """
    order = law.draws.spread_order()
    terms, done = pilot.terms, len(pilot.terms.values)
    evaluations, columns = pilot.evaluations / done, terms.values.shape[1]
    per_draw = evaluations * (law.density.cost + OVERHEAD) + columns * COLUMN_COST
    affordable = max(effort.work / per_draw, MIN_DRAWS)
    batch = int(np.clip(BATCH_EVALUATIONS / evaluations, PILOT_DRAWS, 4096))
    while _variance(terms, key, curve) > 1e-6:
        wanted_key = _variance(terms, key, curve[:0])
        if wanted_key > give_up**2 * min(3 * affordable, len(order)):
            wanted_key = 0
        variance = wanted_key + _variance(terms, [], curve)
        wanted = min(variance / effort.target_mcse**2, affordable)
        wanted = max(wanted, min(variance / ROUGH_MCSE**2, 3 * affordable), MIN_DRAWS)
        total = whole_rounds(law.draws, wanted)
        if total <= 1.2 * done:
            break
        parts = [
            pilot.source(order[i : min(i + batch, total)])[0] for i in range(done, total, batch)
        ]
        terms, done = Terms.stack([terms, *parts]), total
    return average(terms, order[:done], law.draws.chains, key)


def count(values: Array, chains: int, grid: Grid) -> Estimate:
    """Estimate the cells' masses by the shares of the draws that fall in them."""
    cells = np.searchsorted(grid.edges, grid.support.level(values), side="right")
    batches = np.arange(len(values)) * REPLICATES // len(values)
    width = 2 * grid.cells - 1
    counts: Array = np.bincount(batches * width + cells, minlength=REPLICATES * width)
    counts = counts.reshape(REPLICATES, width).astype(float)
    counts = np.hstack([counts, counts @ grid.null_groups.T])
    total = counts.sum(axis=0)
    shares = counts / counts.sum(axis=1, where=np.arange(len(total)) < width, keepdims=True)
    mean = total / len(values)
    noise = np.nan_to_num((shares / mean - 1) / np.sqrt(REPLICATES - 1))
    binomial = np.sqrt((1 - mean + 1 / len(values)) / total)
    mcse = np.maximum(np.sqrt(np.mean(noise**2, axis=0)), binomial) if chains else binomial
    if grid.null_cells is not None and chains:
        size = effective_size(grid.null_cells[cells].astype(float), chains)
        mcse[-2:] = binomial[-2:] * np.sqrt(len(values) / size)
    trusted = (total >= MIN_EFFECTIVE_TERMS / 2) & (mcse < 0.35)
    return Estimate(np.log(mean), mcse, noise, trusted)
