"""Assess the elements of a vector together, where each has a coordinate of its own.

Group effects are independent given the other parameters. One evaluation of the model then
moves along a line for every element at once, each read from its own factors of the density.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from pymc_relbelief.core.belief import Question
from pymc_relbelief.core.comparison import Comparison
from pymc_relbelief.core.conditioning import CURVE_WEIGHT, OVERHEAD, whole_rounds
from pymc_relbelief.core.crossings import conditional_terms
from pymc_relbelief.core.crowd import Crowd
from pymc_relbelief.core.effort import USABLE_MCSE, Effort
from pymc_relbelief.core.estimates import REPLICATES, Estimate, Terms, average, with_control
from pymc_relbelief.core.gaussian import winsorise
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, Law
from pymc_relbelief.core.layout import Layout
from pymc_relbelief.core.levels import resolve_levels
from pymc_relbelief.core.panels import Reach, fit_panels
from pymc_relbelief.core.paths import clean
from pymc_relbelief.core.regridding import MAX_REGRIDS
from pymc_relbelief.core.separation import Separation, separate
from pymc_relbelief.core.side import Side
from pymc_relbelief.core.terrain import Terrain

FIRST_PATHS = 16_000
PATHS_AT_ONCE = 2**15
CACHED_PATHS = 400  # whose crossings with the edges fit the cache
EVALUATIONS_PER_PATH = 17
HOPEFUL_DRAWS = 200  # from which an error tells whether all the draws would do
PRIOR_EDGES = 160
MAX_SAG = 0.01  # nats; the elements' own errors are no smaller
MAX_COVARIATES = 8
CONTROLLED_MCSE = 0.005  # a smaller error is not worth the time


def _joint_terms(
    law: Law, separation: Separation, elements: Array, grids: Mapping[int, Grid], rows: Array
) -> list[Terms]:
    """Return the conditional terms of the given elements on lines through the given draws."""
    origins, count = law.draws.points[rows], len(rows)
    axes = separation.coordinates[elements]
    steps, factors = law.draws.scale[axes], separation.factors[elements]
    chosen = [grids[element] for element in elements]

    def evaluate(path: Array, positions: Array) -> tuple[Array, Array]:
        assert law.density.factors is not None
        results = np.empty((2, *positions.shape))
        order = np.argsort(path, kind="stable")
        turn = np.empty_like(path)  # a path with several panels takes several turns
        turn[order] = np.arange(len(path)) - np.searchsorted(path[order], path[order])
        for now in range(turn.max() + 1):
            (panel,) = np.nonzero(turn == now)
            element, row = np.divmod(path[panel], count)
            needed, row = np.unique(row, return_inverse=True)
            for node, position in enumerate(positions[:, panel]):
                points = origins[needed]
                points[row, axes[element]] += position * steps[element]
                results[0, node, panel] = (factors @ law.density.factors(points).T)[element, row]
                results[1, node, panel] = law.quantity(points)[row, elements[element]]
        return clean(results[0], chosen[0].support.level(results[1]))

    focus = np.repeat([grid.focus for grid in chosen], count, axis=0).T
    low, high = np.repeat([grid.edges[[0, -1]] for grid in chosen], count, axis=0).T
    tails = chosen[0].null_cells is not None
    reach = Reach(low, high, focus, tails, turns=False, corners=law.corners)
    panels = fit_panels(
        evaluate, len(elements) * count, reach, None, _landmarks(law, axes, origins)
    )
    panels = resolve_levels(panels, lambda path, positions: evaluate(path, positions)[1], reach)
    panels = panels[np.argsort(panels.path, kind="stable")]
    terms, step = [], max(CACHED_PATHS // count, 1)
    for start in range(0, len(chosen), step):
        part = panels[slice(*panels.path.searchsorted([count * start, count * (start + step)]))]
        edges = [grid.edges for grid in chosen[start : start + step]]
        terms += conditional_terms(replace(part, path=part.path - count * start), count, edges)
    return [each.with_sums(grid.null_groups) for each, grid in zip(terms, chosen, strict=True)]


def _landmarks(law: Law, axes: Array, origins: Array) -> Array | None:
    """Return the positions of each coordinate's landmarks on its lines, one column a line."""
    marked, values = law.density.landmarks
    mark, element = np.nonzero(marked[:, None] == axes)
    if not len(mark):
        return None
    order = np.argsort(element, kind="stable")
    mark, element = mark[order], element[order]
    turn = np.arange(len(element)) - np.searchsorted(element, element)
    table = np.full((turn.max() + 1, len(axes), 1), np.nan)
    table[turn, element, 0] = values[mark]
    return ((table - origins[:, axes].T) / law.draws.scale[axes, None]).reshape(len(table), -1)


def _estimate_jointly(
    law: Law, separation: Separation, grids: Mapping[int, Grid], effort: Effort
) -> dict[int, Estimate]:
    """Give every element a few lines, then more to those whose errors are largest."""
    order, size = law.draws.spread_order, len(grids)
    covariates = _common_coordinates(law, separation)
    terms: dict[int, list[Terms]] = {element: [] for element in grids}
    estimates: dict[int, Estimate] = {}
    active: Array = np.array([*grids])
    done, work = 0, effort.work
    total = whole_rounds(law.draws, np.clip(FIRST_PATHS / size, REPLICATES, 1024))
    while True:
        step = max(PATHS_AT_ONCE // len(active), REPLICATES)
        for start in range(done, total, step):
            rows = order[start : min(start + step, total)]
            found = _joint_terms(law, separation, active, grids, rows)
            for element, part in zip(active, found, strict=True):
                terms[element].append(part)
        errors = np.empty(len(active))
        for place, element in enumerate(active):
            terms[element] = [Terms.stack(terms[element])] if done else terms[element]
            estimate = _mean(terms[element][0], order[:total], law, grids[element], covariates)
            estimates[element], errors[place] = estimate, _error(estimate, grids[element])
        done, total = total, whole_rounds(law.draws, 4 * total)
        lines = (total - done) * EVALUATIONS_PER_PATH
        # A round evaluates the whole model however few elements it serves, so it needs a cause.
        needed = errors.max() > effort.poor_mcse or np.isinf(work)
        work -= lines * law.density.cost
        affordable = int(np.clip(work / 10 / max(lines * OVERHEAD, 1), 0, size))
        chosen = np.zeros(len(active), bool)
        chosen[np.argsort(-errors)[: min(affordable, np.sum(errors > effort.target_mcse))]] = True
        # Paths of its own would cost an element far more, unless these cannot serve it at all.
        chosen |= errors > USABLE_MCSE
        chosen &= (errors < USABLE_MCSE * (len(order) / done) ** 0.5) | (done < HOPEFUL_DRAWS)
        if done == total or not needed or not chosen.any():
            return estimates
        active, work = active[chosen], work - chosen.sum() * lines * OVERHEAD


def _error(estimate: Estimate, grid: Grid) -> float:
    """Return the error of the evidence, or a share of the curve's if that is larger."""
    errors = np.where(estimate.trusted, estimate.mcse, 1)
    along = np.sort(errors[grid.bulk_columns])
    return float(
        max(errors[grid.key_columns].max(), along[int(0.8 * len(along))] * CURVE_WEIGHT**0.5)
    )


def _mean(terms: Terms, rows: Array, law: Law, grid: Grid, covariates: Array | None) -> Estimate:
    estimate = average(terms, rows, law.draws.chains, grid.null_columns)
    column = min(grid.null_columns, key=estimate.log.__getitem__, default=None)
    if covariates is None or column is None or not estimate.mcse[column] > CONTROLLED_MCSE:
        return estimate
    return with_control(estimate, column, terms, rows, covariates)


def _common_coordinates(law: Law, separation: Separation) -> Array | None:
    """Return 1 and the coordinates that belong to no element: the terms vary with these alone."""
    common = np.setdiff1d(np.arange(law.draws.points.shape[1]), separation.coordinates)
    if len(common) > MAX_COVARIATES:
        return None
    points = winsorise(law.draws.points[:, common])
    return np.column_stack([np.ones(len(points)), points - points.mean(axis=0)])


def _exchangeable(law: Law, separation: Separation) -> bool:
    """Whether rotating the elements' coordinates rotates the elements and keeps the density."""
    points = law.draws.thinned(8)
    rotated = points.copy()
    rotated[:, separation.coordinates] = np.roll(points[:, separation.coordinates], 1, axis=1)
    return np.allclose(law.density.log(rotated), law.density.log(points), 1e-12, 1e-9) and (
        np.allclose(law.quantity(rotated), np.roll(law.quantity(points), 1, axis=1), 1e-10, 0)
    )


def _shared_prior(
    prior: Law, layout: Layout, grids: Mapping[int, Grid], effort: Effort, rng: np.random.Generator
) -> dict[int, Estimate]:
    """Estimate the one prior that all the elements have, and read it off at each one's edges."""
    element, first = next(iter(grids.items()))
    levels = np.sort(np.concatenate([grid.node_levels for grid in grids.values()]))
    ranks = np.linspace(0, len(levels) - 1, PRIOR_EDGES // 2).astype(int)
    nodes = np.union1d(levels[ranks], np.linspace(levels[0], levels[-1], PRIOR_EDGES // 2))
    bulk, law = (np.quantile(levels, 0.1), np.quantile(levels, 0.9)), prior.element(element)
    shared = first.on_nodes(nodes, bulk)
    terrain, crowd = Terrain(law.density, law.draws, rng), Crowd(law, layout.atoms, rng, True)
    side = Side(law, terrain, law, crowd, shared, layout, effort, rng)
    for _ in range(MAX_REGRIDS):
        (bent,) = np.nonzero(_sag(side.estimate(shared, rough=True), shared)[1:-1] > MAX_SAG)
        if not 0 < len(bent) < PRIOR_EDGES / 2:  # more of them are noise
            break
        ends = shared.edges[np.union1d(bent, bent + 1) + np.array([[0], [1]])]
        nodes = np.union1d(nodes, np.linspace(ends[0], ends[1], 4)[1:3])
        shared = first.on_nodes(nodes, bulk)
    estimate = side.with_null(side.estimate(shared))
    densities, nulls = estimate[shared.cells : 2 * shared.cells - 1], estimate[shared.null_columns]
    sag = _sag(estimate, shared)
    noise = densities.noise + sag * rng.choice([-1, 1], densities.noise.shape)
    densities = replace(densities, mcse=np.hypot(densities.mcse, sag), noise=noise)
    if not side.covered:
        return {}
    return dict(zip(grids, _read_off(densities, nulls, shared, [*grids.values()]), strict=True))


def _read_off(
    densities: Estimate, nulls: Estimate, shared: Grid, grids: Sequence[Grid]
) -> Iterator[Estimate]:
    """Yield each grid's columns, from the densities at the shared grid's edges."""
    # The grids lie end to end. The cells between two of them serve as their unknown outer ones.
    edges = np.pad(np.concatenate([grid.edges for grid in grids]), 1, mode="edge")
    starts, widths = np.cumsum([0, *(len(grid.edges) for grid in grids)]), np.abs(np.diff(edges))
    at_edges, cells = (
        densities.interpolate(np.interp(levels, shared.edges, np.arange(len(shared.edges))))
        for levels in (edges, (edges[1:] + edges[:-1]) / 2)
    )
    # Simpson's rule.
    sums = np.exp(at_edges.log[:-1] - cells.log) + np.exp(at_edges.log[1:] - cells.log)
    cells.log[:] += np.log((sums + 4) / 6 * widths)
    cells.trusted[starts] = False
    if len(shared.limit_columns):
        points = starts[:-1] + [grid.limit_columns[0] for grid in grids]
        width = np.diff(shared.edges)[shared.limit_columns[0] - 1]
        cells.log[points] = nulls.log + np.log(widths[points] / width)
        cells.mcse[points], cells.trusted[points] = nulls.mcse, nulls.trusted
        cells.noise[:, points] = nulls.noise
    sets = nulls[: len(shared.null_groups)]
    for start, stop in pairwise(starts + 1):
        yield Estimate.join([cells[start - 1 : stop], at_edges[start:stop], sets])


def _sag(estimate: Estimate, grid: Grid) -> Array:
    """Return the error of a log density that is read off the chords beside each edge."""
    # A chord misses a parabola by an eighth of its second difference, and a spike by more.
    gaps = np.diff(grid.edges)
    bends = np.abs(np.diff(np.diff(estimate.log[grid.cells : 2 * grid.cells - 1]) / gaps))
    return np.pad(np.nan_to_num(bends * np.maximum(gaps[1:], gaps[:-1]) / 4, nan=1), 1, mode="edge")


def _searched(
    law: Law,
    separation: Separation,
    grids: Mapping[int, Grid],
    estimates: dict[int, Estimate],
    rng: np.random.Generator,
) -> dict[int, Estimate]:
    """Drop the estimates of the elements whose hypothesis also holds in a second mode."""
    remote = {}
    for element, grid in grids.items():
        if grid.null_columns:
            levels = grid.support.level(law.values[:, element])
            column = min(grid.null_columns, key=estimates[element].log.__getitem__)
            if grid.is_remote(levels, column):
                remote[element] = grid.nearest(column, levels)
    if not remote:
        return estimates
    elements, support = np.array([*remote]), grids[next(iter(remote))].support
    doubtful = separation.has_rivals(law, elements, np.array([*remote.values()]), support, rng)
    return {key: value for key, value in estimates.items() if key not in elements[doubtful]}


def compare_many(
    laws: tuple[Law, Law],
    non_centred: Callable[[int], Law | None],
    layouts: Sequence[Layout | None],
    questions: Sequence[Question],
    effort: Effort,
    rng: np.random.Generator,
) -> dict[int, Comparison]:
    """Return the estimates of the elements that can be treated together."""
    posterior, prior = laws
    plain = {i: layout for i, layout in enumerate(layouts) if layout and not len(layout.atoms)}
    kinds = Counter((layout.support, questions[i]) for i, layout in plain.items())
    if not kinds or max(kinds.values()) < len(layouts) / 2:
        return {}
    support, question = max(kinds, key=kinds.__getitem__)
    if not (separation := separate(posterior, support)) or not (own := separate(prior, support)):
        return {}
    monotone = separation.monotone(posterior, support) & own.monotone(prior, support)
    grids = {
        i: layout.grid(question)
        for i, layout in plain.items()
        if monotone[i] and (layout.support, questions[i]) == (support, question)
    }
    if not grids or any(grid.bound_side for grid in grids.values()):
        return {}
    after = _estimate_jointly(posterior, separation, grids, effort)
    after = _searched(posterior, separation, grids, after, rng)
    if all(len(grid.node_levels) for grid in grids.values()) and _exchangeable(prior, own):
        # In centred coordinates, the other elements would pin their common mean in place.
        prior, layout = non_centred(1) or prior, plain[next(iter(grids))]
        before = _shared_prior(prior, layout, grids, replace(effort, work=effort.work / 3), rng)
    else:
        before = _searched(prior, own, grids, _estimate_jointly(prior, own, grids, effort), rng)
    sizes = len(posterior.values) / 4, len(prior.values)
    return {
        i: Comparison(
            grids[i],
            after[i],
            before[i],
            after[i].over(before[i]),
            sizes,
            "lines",
            covered=True,
            fixed_grid=True,
            corners=posterior.corners,
        )
        for i in after.keys() & before.keys()
    }
