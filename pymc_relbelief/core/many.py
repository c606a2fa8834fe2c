"""Assess the elements of a vector together, where each has a coordinate of its own.

Group effects are independent given the other parameters. One evaluation of the model then
moves along a line for every element at once, each read from its own factors of the density.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pymc_relbelief.core.belief import Belief, Question
from pymc_relbelief.core.conclusion import Comparison, conclude
from pymc_relbelief.core.conditioning import OVERHEAD, whole_rounds
from pymc_relbelief.core.crossings import conditional_terms
from pymc_relbelief.core.effort import Effort
from pymc_relbelief.core.estimates import REPLICATES, Estimate, Terms, average, with_control
from pymc_relbelief.core.gaussian import winsorise
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, Law, PointFunction
from pymc_relbelief.core.layout import Layout
from pymc_relbelief.core.panels import Reach, fit_panels
from pymc_relbelief.core.paths import clean
from pymc_relbelief.core.side import Side, is_singular
from pymc_relbelief.core.terrain import Terrain

NOBODY, SEVERAL = -1, -2
FIRST_PATHS = 16_000
PATHS_AT_ONCE = 2**15
EVALUATIONS_PER_PATH = 17
PRIOR_EDGES = 160
MAX_COVARIATES = 8
CONTROLLED_MCSE = 0.005  # a smaller error is not worth the time


@dataclass(frozen=True)
class Separation:
    """Each element's own coordinate, and a matrix that sums the factors which it enters."""

    coordinates: Array
    factors: sparse.csr_array


def separate(law: Law) -> Separation | None:
    """Find a variable whose coordinates each move one element, and no factor in common."""
    point, scale = law.draws.points[:1], law.draws.scale
    assert law.density.factors is not None
    for block in law.blocks:
        axes = np.arange(point.shape[1])[block]
        if len(axes) < law.values.shape[1] or not law.density.continuous[block].all():
            continue
        owners = _owners(law.quantity, point, axes, scale)
        if owners.min() < 0 or len(np.unique(owners)) < len(owners):
            continue
        # A factor's dependence can switch off at a point, so look at a few.
        found = [
            _owners(law.density.factors, p[None], axes[owners], scale) for p in law.draws.thinned(3)
        ]
        factor_owners = np.max(found, axis=0)
        if np.all((found == factor_owners) | np.equal(found, NOBODY)) and np.min(found) > SEVERAL:
            owned = np.flatnonzero(factor_owners >= 0)
            entries = np.ones(len(owned)), (factor_owners[owned], owned)
            shape = len(owners), len(factor_owners)
            return Separation(axes[owners], sparse.csr_array(entries, shape=shape))
    return None


def _owners(function: PointFunction, point: Array, axes: Array, scale: Array) -> Array:
    """Tell which of the axes moves each output, by moving half of them for each binary digit."""
    digits = np.arange(len(axes).bit_length())
    halves = (np.arange(len(axes)) >> digits[:, None] & 1).astype(bool)
    points = np.repeat(point, 2 * len(digits) + 1, axis=0)
    points[1:, axes] += np.concatenate([halves, ~halves]) * scale[axes] * (0.5 + np.sin(axes) / 4)
    outputs = function(points)
    moved = np.abs(outputs[1:] - outputs[0]) > 1e-13 * (np.abs(outputs[0]) + 1e-3)
    ones, zeros = np.split(moved, 2)
    owners = np.where(np.all(ones != zeros, axis=0), 2**digits @ ones, SEVERAL)
    return np.where(moved.any(axis=0), owners, NOBODY)


def _joint_terms(
    law: Law, separation: Separation, elements: Array, grids: Sequence[Grid], rows: Array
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
    reach = Reach(low, high, focus, chosen[0].null_cells is not None)
    panels = fit_panels(evaluate, len(elements) * count, reach)
    panels = panels[np.argsort(panels.path, kind="stable")]
    starts = np.searchsorted(panels.path, count * np.arange(len(elements) + 1))
    panels = replace(panels, path=panels.path % count)
    return [
        conditional_terms(panels[start:stop], count, grid.edges).with_sums(grid.null_groups)
        for grid, start, stop in zip(chosen, starts, starts[1:], strict=False)
    ]


def _estimate_jointly(
    law: Law, separation: Separation, grids: Sequence[Grid], effort: Effort
) -> list[Estimate]:
    """Give every element a few lines, then more to those whose errors are largest."""
    order, size = law.draws.spread_order(), len(grids)
    covariates = _common_coordinates(law, separation)
    terms: list[list[Terms]] = [[] for _ in grids]
    estimates: dict[int, Estimate] = {}
    active: Array = np.arange(size)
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
            key = estimate[grids[element].key_columns]
            estimates[element], errors[place] = estimate, key.mcse.max() + ~key.trusted.all()
        done, total = total, whole_rounds(law.draws, 4 * total)
        lines = (total - done) * EVALUATIONS_PER_PATH
        # A round evaluates the whole model however few elements it serves, so it needs a cause.
        needed = errors.max() > effort.poor_mcse or np.isinf(work)
        work -= lines * law.density.cost
        affordable = int(np.clip(work / 10 / max(lines * OVERHEAD, 1), 0, size))
        worst = np.argsort(-errors)[: min(affordable, np.sum(errors > effort.target_mcse))]
        if done == total or not needed or not len(worst):
            return [*estimates.values()]
        active, work = np.sort(active[worst]), work - len(worst) * lines * OVERHEAD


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
    prior: Law, layout: Layout, grids: Sequence[Grid], effort: Effort, rng: np.random.Generator
) -> list[Estimate]:
    """Estimate the one prior that all the elements have, and read it off at each one's edges."""
    first = grids[0]
    levels = np.sort(np.concatenate([grid.node_levels for grid in grids]))
    ranks = np.linspace(0, len(levels) - 1, PRIOR_EDGES // 2).astype(int)
    nodes = np.union1d(levels[ranks], np.linspace(levels[0], levels[-1], PRIOR_EDGES // 2))
    shared = first.on_nodes(nodes, (np.quantile(levels, 0.1), np.quantile(levels, 0.9)))
    law = prior.element(0)
    side = Side(law, law, Terrain(law.density, law.draws, rng), shared, layout, effort, rng)
    estimate = side.with_null(side.estimate())
    densities, nulls = estimate[shared.cells : 2 * shared.cells - 1], estimate[shared.null_columns]
    results = []
    for grid in grids:
        at_edges = densities.interpolate(
            np.interp(grid.edges, shared.edges, np.arange(len(shared.edges)))
        )
        # Only the hypothesis needs a prior mass; the other cells' entries are never read.
        cells = (nulls if len(nulls.log) else densities)[np.zeros(grid.cells, dtype=int)]
        if len(grid.limit_columns):
            widths = [np.diff(each.edges)[each.limit_columns[0] - 1] for each in (grid, shared)]
            cells = replace(cells, log=cells.log + np.log(widths[0] / widths[1]))
        results.append(Estimate.join([cells, at_edges, nulls[: len(grid.null_groups)]]))
    return results


def assess_many(
    laws: tuple[Law, Law],
    non_centred: Callable[[int], Law | None],
    layouts: Sequence[Layout],
    questions: Sequence[Question],
    effort: Effort,
    rng: np.random.Generator,
    advance: Callable[[], None],
) -> list[Belief] | None:
    """Return a belief for each element, or None if they cannot be treated together."""
    posterior, prior = laws
    alike = len({layout.support for layout in layouts}) == len(set(questions)) == 1
    if not alike or any(len(layout.atoms) for layout in layouts):
        return None
    grids = [layout.grid(question) for layout, question in zip(layouts, questions, strict=True)]
    if grids[0].bound_side or (separation := separate(posterior)) is None:
        return None
    prior_separation = separate(prior)
    if prior_separation is None:
        return None
    after = _estimate_jointly(posterior, separation, grids, effort)
    continuous = all(len(grid.node_levels) for grid in grids)
    if continuous and _exchangeable(prior, prior_separation):
        # In centred coordinates, the other elements would pin their common mean in place.
        prior = non_centred(1) or prior
        before = _shared_prior(prior, layouts[0], grids, replace(effort, work=effort.work / 3), rng)
    else:
        before = _estimate_jointly(prior, prior_separation, grids, effort)

    beliefs = []
    sizes = len(posterior.values) / 4, len(prior.values)
    for index, (grid, one, other) in enumerate(zip(grids, after, before, strict=True)):
        belief = conclude(
            Comparison(grid, one, other, one.over(other), sizes, "lines"), questions[index]
        )
        singular = is_singular(grid, other, prior.values[:, index])
        beliefs.append(replace(belief, status="singular") if singular else belief)
        advance()
    return beliefs
