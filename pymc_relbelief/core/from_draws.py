"""Assess quantities from their prior and posterior draws, with no density to evaluate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pymc_relbelief.core.belief import Question
from pymc_relbelief.core.comparison import Comparison
from pymc_relbelief.core.counting import count
from pymc_relbelief.core.estimates import MIN_EFFECTIVE_TERMS, Estimate
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.interpolation import interpolate
from pymc_relbelief.core.laws import Array, Pair, Samples
from pymc_relbelief.core.layout import Layout
from pymc_relbelief.core.merging import with_counts
from pymc_relbelief.core.ratio_fit import RatioFit, fit_ratios
from pymc_relbelief.core.regridding import on_finer_grids
from pymc_relbelief.core.support import Support

# Draws whose span gives a density, to one over their root. Autocorrelation may double that error.
NEAREST = 25, 100


def guess_support(posterior: Samples, prior: Samples, question: Question) -> Support:
    """Take 0, 1, -1 or the reference value as a bound where the draws crowd up to it."""
    ordered = prior.ordered
    point = question.hypothesis and question.hypothesis.is_point
    candidates = [question.hypothesis.low] if question.hypothesis and point else []
    bounds = []
    ends = min(ordered[0], posterior.ordered[0]), max(ordered[-1], posterior.ordered[-1])
    for side, decile in ((-1, ordered[len(ordered) // 10]), (1, ordered[-1 - len(ordered) // 10])):
        extreme = side * ends[side > 0]
        tail = extreme - side * decile
        # An unbounded tail would thin out over a range that is long next to the gap.
        near = [c for c in (*candidates, 0.0, 1.0, -1.0) if 0 <= side * c - extreme <= 0.1 * tail]
        opposite = np.abs(ordered[len(ordered) // 2 - side * (len(ordered) * 2 // 5)])
        if not near and extreme < 0 and opposite > 2.5 * abs(decile):
            near = [0.0]  # one-signed and skewed, like a scale
        bounds.append(near[0] if near else side * np.inf)
    return Support(*bounds)


def compare_draws(
    draws: Sequence[Pair],
    layouts: Sequence[Layout],
    questions: Sequence[Question],
    rng: np.random.Generator,
) -> Iterator[Iterator[Comparison]]:
    """Yield each quantity's routes: a fit of all together, then its own on a finer grid."""
    grids = [
        layout.grid(question, narrow_cell=False)
        for layout, question in zip(layouts, questions, strict=True)
    ]
    plain = [i for i, layout in enumerate(layouts) if not layout.has_masses]
    fitted = _fit([draws[i] for i in plain], [grids[i] for i in plain], rng)
    fits = dict(zip(plain, fitted, strict=True))

    def routes(index: int, layout: Layout) -> Iterator[Comparison]:
        rows = draws[index]

        def again(extra: Array) -> Comparison:
            grid = layout.grid(questions[index], narrow_cell=False, extra_nodes=extra)
            fit = None if layout.has_masses else _with_counted_cells(rows, grid, rng)
            return _compare(rows, layout, grid, fit, rng)

        yield (first := _compare(rows, layout, grids[index], fits.pop(index, None), rng, True))
        (fine,) = interpolate([first])
        if fine and fine.is_coarse:
            yield on_finer_grids(again, layout)

    return (routes(index, layout) for index, layout in enumerate(layouts))


def _compare(
    rows: Pair,
    layout: Layout,
    grid: Grid,
    fit: RatioFit | None,
    rng: np.random.Generator,
    fixed_grid: bool = False,
) -> Comparison:
    if fit is not None:
        estimates = _columns(fit, grid, rows)
    else:
        after, before = (count(row.values, row.chains, grid) for row in rows)
        estimates = after, before, after.over(before)
        if layout.smooth and not layout.is_event:
            estimates = _with_continuous_part(estimates, rows, layout, grid, rng)
    if _misfits(estimates, rows, grid):
        others = np.arange(len(estimates[2].log)) != grid.limit_columns[0]
        estimates = *estimates[:2], estimates[2].trusted_only(others)
    # The bounds on unseen masses allow for the autocorrelation of usual chains.
    sizes = len(rows[0].values) / 4, len(rows[1].values)
    method = "series" if layout.smooth and not layout.is_event else "counts"
    needed = fit.prior_draws_needed if fit else _draws_needed(*estimates[:2], grid, sizes[1])
    # It answers only where there are draws, so there is nothing further out to search for.
    return Comparison(
        grid, *estimates, sizes, method,
        covered=True, from_draws=True, prior_draws_needed=needed, fixed_grid=fixed_grid,
    )  # fmt: skip


def _with_counted_cells(rows: Pair, grid: Grid, rng: np.random.Generator) -> RatioFit:
    """Fit the densities, but count the masses of cells, which may be narrower than its bins."""
    (fit,) = _fit([rows], [grid], rng)
    after, before = (count(row.values, row.chains, grid)[: grid.cells] for row in rows)
    return replace(fit, posterior_cells=after, prior_cells=before)


def _misfits(estimates: Sequence[Estimate], rows: Pair, grid: Grid) -> bool:
    """Whether the draws nearest to a point hypothesis show a spike or a dip that the fit lacks."""
    if grid.bound_side or not len(grid.limit_columns) or len(grid.item_columns):
        return False
    (column,), (level,), misfit = grid.limit_columns, grid.focus, np.zeros(len(NEAREST))
    value, room = grid.support.value(level), (grid.bulk[1] - grid.bulk[0]) / 8
    for sign, estimate, row in zip((1, -1), estimates, rows, strict=False):
        place = row.ordered.searchsorted(value)
        nearest = row.ordered[max(place - NEAREST[-1] - 1, 0) : place + NEAREST[-1] + 1]
        gaps = np.abs(grid.support.level(nearest) - level)
        gaps.sort()
        for i, wanted in enumerate(NEAREST):
            rank = min(wanted, len(gaps) - 1)
            # A wide window, in a tail, says nothing of the density at its middle.
            if (width := 2 * gaps[rank]) < room:
                misfit[i] += sign * (np.log(rank / len(row.values) / width) - estimate.log[column])
    # A pole that both laws share leaves their ratio smooth.
    return bool((misfit**2 * NEAREST > 10**2).any())


def _fit(draws: Sequence[Pair], grids: Sequence[Grid], rng: np.random.Generator) -> list[RatioFit]:
    if not grids:
        return []
    supports = [grid.support for grid in grids]
    after, before = ([each.values for each in law] for law in zip(*draws, strict=True))
    edges, limits = [grid.edges for grid in grids], [grid.bound_side for grid in grids]
    return fit_ratios(after, draws[0][0].chains, before, edges, supports, limits, rng)


def _columns(fit: RatioFit, grid: Grid, rows: Pair) -> tuple[Estimate, Estimate, Estimate]:
    """Arrange a fit as the grid's columns: of the posterior, the prior and their ratio."""
    cells = fit.posterior_cells, fit.prior_cells
    after = [cells[0], fit.posterior_density]
    before = [cells[1], fit.posterior_density.over(fit.log_rb)]
    ratio = [cells[0].over(cells[1]), fit.log_rb]
    if grid.null_cells is not None:
        for parts, row in zip((after, before), rows, strict=True):
            counted = count(row.values, row.chains, grid)[grid.null_columns]
            # Smoothing helps only a narrow set.
            parts.append(with_counts(parts[0].sums(grid.null_groups[:, : grid.cells]), counted))
        ratio.append(after[-1].over(before[-1]))
    return Estimate.join(after), Estimate.join(before), Estimate.join(ratio)


def _with_continuous_part(
    counted: tuple[Estimate, Estimate, Estimate],
    rows: Pair,
    layout: Layout,
    grid: Grid,
    rng: np.random.Generator,
) -> tuple[Estimate, Estimate, Estimate]:
    """Fit the draws that lie on no atom, and weight that fit by their share."""
    cells = [np.searchsorted(grid.edges, row.values, side="right") for row in rows]
    atom_cells = np.searchsorted(grid.edges, layout.atoms, side="right")
    rest = [row.values[~np.isin(cell, atom_cells)] for row, cell in zip(rows, cells, strict=True)]
    if min(map(len, rest)) < 10 * MIN_EFFECTIVE_TERMS:
        return counted
    (fit,) = _fit([(Samples(rest[0], 1), Samples(rest[1], 0))], [grid], rng)
    loose = ~np.isin(np.arange(grid.cells), atom_cells)[None]
    after, before = (each[: grid.cells].sums(loose) for each in counted[:2])
    densities = fit.posterior_density.times(after)
    log_rb = fit.log_rb.times(after.over(before))
    parts = zip(counted, (densities, densities.over(log_rb), log_rb), strict=True)
    joined = [Estimate.join([e[: grid.cells], part, e[2 * grid.cells - 1 :]]) for e, part in parts]
    return joined[0], joined[1], joined[2]


def _draws_needed(posterior: Estimate, prior: Estimate, grid: Grid, drawn: int) -> int:
    """Return the number of prior draws that would put enough on each value that matters."""
    columns = np.array([*grid.item_columns, *grid.null_columns], dtype=int)
    lacking = columns[posterior.trusted[columns] & ~prior.trusted[columns]]
    if not len(lacking):
        return 0
    return int(2 * MIN_EFFECTIVE_TERMS / max(np.median(np.exp(prior.log[lacking])), 1 / drawn))
