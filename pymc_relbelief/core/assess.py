"""Assess one scalar quantity with the model, by the cheapest route that can be trusted."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from pymc_relbelief.core.belief import Belief, Question
from pymc_relbelief.core.conclusion import Comparison, conclude
from pymc_relbelief.core.conditioning import (
    Effort,
    Goal,
    OnPaths,
    Pilot,
    Source,
    best_pilot,
    count,
    over_integers,
    refine,
)
from pymc_relbelief.core.estimates import Estimate, effective_size
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, PointFunction, ScalarLaw
from pymc_relbelief.core.layout import Layout, check_prior_mass
from pymc_relbelief.core.paths import Paths, axis_lines, lines_to_bound, rays, regression_lines
from pymc_relbelief.core.umbrella import Destination, pull
from pymc_relbelief.core.valley import Valley, find_valley

PULL_MCSE = 0.03  # an error above this is worth the cost of moving the draws
HOPELESS_MCSE = 1.2 * PULL_MCSE  # no work goes to an error that would stay above this
POINT_WEIGHT = 0.02  # in the choice of paths for the curve, since a point then gets its own

Laws = tuple[ScalarLaw, ScalarLaw]  # the posterior, then the prior


def assess(
    laws: Laws,
    layout: Layout,
    question: Question,
    effort: Effort,
    rng: np.random.Generator,
    non_centred: Callable[[], Laws | None] = lambda: None,
) -> Belief:
    """Compare a quantity's posterior with its prior.

    `non_centred` offers the same laws in coordinates in which a scale can reach zero.
    """
    widen = [1.0, 1.0]
    for _ in range(3):
        grid = layout.grid(question, (widen[0], widen[1]))
        at_bound = (non_centred() or laws) if grid.bound_side else laws
        prior = _Side(laws[1], at_bound[1], grid, layout, effort, rng)
        before = prior.estimate()
        posterior = _Side(laws[0], at_bound[0], grid, layout, effort, rng, prior)
        after = posterior.estimate()
        before = prior.with_null(before)
        check_prior_mass(grid, before, after)
        singular = is_singular(grid, before, laws[1].values)
        if not singular:
            after = posterior.with_null(after)
        before = prior.with_curve(before)
        sizes = [effective_size(law.values, law.draws.chains) for law in laws]
        method = "+".join(dict.fromkeys(posterior.methods + prior.methods))
        comparison = Comparison(
            grid, after, before, after.over(before), (sizes[0], sizes[1]), method
        )
        belief = conclude(comparison, question)
        if singular:
            return replace(belief, status="singular")
        sides = _open_sides(belief, comparison)
        if not any(sides):
            break
        widen = [width * 5 if side else width for width, side in zip(widen, sides, strict=True)]
    return belief


def estimate_alone(
    prior: ScalarLaw, grid: Grid, layout: Layout, effort: Effort, rng: np.random.Generator
) -> Estimate:
    """Estimate a prior on a grid whose hypothesis is not on a bound."""
    side = _Side(prior, prior, grid, layout, effort, rng)
    return side.with_null(side.estimate())


def is_singular(grid: Grid, prior: Estimate, values: Array) -> bool:
    """Whether the prior density fails at a point amid its draws, as where it is infinite."""
    return not prior.trusted[grid.null_columns].all() and _amid(grid, values)


def _amid(grid: Grid, values: Array) -> bool:
    """Whether the hypothesis is a point with plenty of these draws on both sides."""
    if grid.bound_side or not len(grid.limit_columns):
        return False
    return bool(0.02 < np.mean(grid.support.level(values) < grid.focus[0]) < 0.98)


def _open_sides(belief: Belief, comparison: Comparison) -> list[bool]:
    """Tell on which sides a region runs off a curve that a wider grid could extend."""
    ends = [region.pieces for region in (*belief.regions, belief.plausible)]
    open_ends = np.isnan(np.concatenate(ends)).any(axis=0)
    outermost = comparison.ratio[comparison.grid.node_columns[[0, -1]]] if open_ends.any() else None
    return [] if outermost is None else list(open_ends & outermost.trusted & (outermost.mcse < 0.1))


@dataclass
class _Side:
    """The work on one law: the posterior or the prior."""

    law: ScalarLaw
    bound_law: ScalarLaw
    grid: Grid
    layout: Layout
    effort: Effort
    rng: np.random.Generator
    leader: "_Side | None" = None  # the prior, whose route to a bound the posterior must share

    def __post_init__(self) -> None:
        self.methods: list[str] = []
        self.by_rays: bool = self.leader is not None and self.leader.by_rays

    def estimate(self) -> Estimate:
        """Estimate every column from the draws where they are."""
        law, grid = self.law, self.grid
        goal = Goal([] if grid.bound_side else grid.null_columns, grid.bulk_columns)
        estimate = count(law.values, law.draws.chains, grid)
        if self.layout.has_masses and (source := over_integers(law, grid)):
            estimate = self._refine(self._pilot([source], goal, "enumeration")).improved_by(
                estimate
            )
        if grid.bound_side:
            found = self._to_bound()
            if np.median(found.mcse[grid.bulk_columns]) < PULL_MCSE:
                return found
            estimate = found
        if self.layout.smooth:
            if goal.key and grid.null_cells is None:
                found = self._curve_then_point(goal)
            else:
                found = self._refine(self._pilot(self._path_sources(law), goal))
            found = found.trusted_only(~_unseen_atoms(law, grid, self.layout.atoms))
            estimate = found.improved_by(estimate) if grid.bound_side else _prefer(found, estimate)
        self.methods = self.methods or ["counts"]
        return estimate

    def _curve_then_point(self, goal: Goal) -> Estimate:
        """Give the hypothesis paths of its own: they cost less, and others may suit it better."""
        pilot = self._pilot(self._path_sources(self.law), replace(goal, key_weight=POINT_WEIGHT))
        estimate = self._refine(pilot, share=0.5)
        (column,) = goal.key
        if estimate.trusted[column] and estimate.mcse[column] < 1.5 * self.effort.target_mcse:
            return estimate
        assert isinstance(pilot.source, OnPaths)
        grid, proven = self.grid.on_nodes(np.zeros(0), self.grid.bulk), pilot.source.paths
        families = chain(
            [proven], (paths for paths in self._lines(self.law) if paths is not proven)
        )
        sources = (OnPaths(self.law, paths, grid) for paths in families)
        found = self._refine(self._pilot(sources, Goal(grid.null_columns)))
        return estimate.corrected_by(column, found[grid.null_columns])

    def _pilot(self, sources: Iterable[Source], goal: Goal, method: str = "lines") -> Pilot:
        pilot = best_pilot(self.law, sources, goal)
        assert pilot is not None
        self.methods.append(method)
        return pilot

    def _refine(self, pilot: Pilot, share: float = 1.0) -> Estimate:
        # Amid the prior's draws, only many terms can tell an infinite density from a finite one.
        amid = self.leader is None and _amid(self.grid, self.law.values)
        effort = replace(self.effort, work=share * self.effort.work)
        return refine(self.law, pilot, effort, np.inf if amid else HOPELESS_MCSE)

    def _lines(self, law: ScalarLaw) -> Iterator[Paths]:
        """Yield the families of lines to try, the likeliest to do well first."""
        yield self._regression_lines if law is self.law else regression_lines(law)
        yield from axis_lines(law)

    def _path_sources(self, law: ScalarLaw, tilt: PointFunction | None = None) -> Iterator[Source]:
        source = partial(OnPaths, law, grid=self.grid, tilt=tilt, probe=False)
        yield from map(source, self._lines(law))
        if tilt is None and law is self.bound_law and self._valley:
            yield source(rays(law, self._valley))

    @cached_property
    def _regression_lines(self) -> Paths:
        return regression_lines(self.law)

    @cached_property
    def _valley(self) -> Valley | None:
        support = self.grid.support
        finite = [side for side in (-1, 1) if np.isfinite(support.bound(side))]
        if not self.grid.bound_side and len(finite) != 1:
            return None
        side = self.grid.bound_side or finite[0]
        return find_valley(self.bound_law, support.bound(side), side, self.rng)

    def _bound_sources(self, law: ScalarLaw, tilt: PointFunction | None = None) -> list[Source]:
        if self.by_rays:
            families = [rays(law, self._valley)] if self._valley else []
        else:
            families = lines_to_bound(law, self.grid.support.bound(self.grid.bound_side))
        return [OnPaths(law, paths, self.grid, tilt) for paths in families]

    def _to_bound(self) -> Estimate:
        """Follow paths that tend to the bound.

        A quantity can reach its bound in two ways: as a scale vanishes, or in a valley. Each
        family of paths sees one of them. The one that dominates the prior has the steadier terms.
        """
        law, goal = self.bound_law, Goal(self.grid.null_columns)
        pilot = best_pilot(law, self._bound_sources(law), goal)
        if self.leader is None and (pilot is None or pilot.variance > 1) and self._valley:
            self.by_rays = True
            other = best_pilot(law, self._bound_sources(law), goal)
            self.by_rays = pilot is None or (other is not None and other.variance < pilot.variance)
            pilot = other if self.by_rays else pilot
        if pilot is None:
            return count(law.values, law.draws.chains, self.grid)
        self.methods.append("rays" if self.by_rays else "lines")
        pilot = replace(pilot, goal=replace(goal, curve=self.grid.bulk_columns))
        return refine(law, pilot, self.effort, HOPELESS_MCSE)

    def _levels(self) -> Array:
        return self.grid.support.level(self.law.values)

    def with_null(self, estimate: Estimate) -> Estimate:
        """Move draws to the hypothesis, or out of it, if too few of them are there."""
        grid = self.grid
        if not grid.null_columns or (
            not self.leader and is_singular(grid, estimate, self.law.values)
        ):
            return estimate
        column = min(grid.null_columns, key=lambda each: estimate.log[each])
        if estimate.trusted[column] and estimate.mcse[column] < PULL_MCSE:
            return estimate
        if grid.bound_side:
            power = 2 / self._valley.degree if self.by_rays and self._valley else 1.0
            start = np.median(self._levels())
            destination = Destination(
                lambda level: np.exp(np.minimum(-grid.bound_side * power * (level - start), 600)),
                Goal([column]),
            )
            return self._pull(self.bound_law, estimate, destination, self._bound_sources)
        if grid.null_cells is None:
            destination = _towards(grid.focus[:1], grid.focus[:1], column, self._levels())
        else:
            cells = grid.null_cells if column == grid.null_columns[0] else ~grid.null_cells
            lower, upper = np.r_[-np.inf, grid.edges][cells], np.r_[grid.edges, np.inf][cells]
            starts, stops = np.setdiff1d(lower, upper), np.setdiff1d(upper, lower)
            destination = _towards(starts, stops, column, self._levels())
        return self._pull(self.law, estimate, destination, self._pulled_sources)

    def with_curve(self, estimate: Estimate) -> Estimate:
        """Move prior draws under the posterior, if the two are far apart."""
        columns = self.grid.bulk_columns
        middle = np.array([np.mean(self.grid.bulk)])
        bulk = estimate[columns]
        if not len(self.grid.node_levels) and not self.grid.item_half_width:
            return estimate
        if np.mean(bulk.trusted & (bulk.mcse < 3 * PULL_MCSE)) > 0.8:
            return estimate
        destination = _towards(middle, middle, columns[len(columns) // 2], self._levels())
        return self._pull(self.law, estimate, destination, self._pulled_sources)

    def _pulled_sources(self, law: ScalarLaw, tilt: PointFunction) -> Iterator[Source]:
        if self.layout.has_masses and (source := over_integers(law, self.grid, tilt)):
            yield source
            if _unseen_atoms(law, self.grid, self.layout.atoms)[self.grid.null_columns].any():
                return
        if self.layout.smooth:
            yield from self._path_sources(law, tilt)

    def _pull(
        self, law: ScalarLaw, estimate: Estimate, destination: Destination, sources: Callable
    ) -> Estimate:
        if not any(True for _ in sources(law, np.zeros_like)):
            return estimate
        pulled = pull(law, self.grid.support, destination, sources, self.effort, self.rng)
        if pulled is None:
            return estimate
        self.methods.append("umbrella")
        return estimate.improved_by(pulled)


def _unseen_atoms(law: ScalarLaw, grid: Grid, atoms: Array) -> Array:
    """Mark the columns with an atom that no draw is on, if integer coordinates may lead to it.

    Paths keep those coordinates fixed, so they would miss the atom without any sign of it.
    """
    columns = np.zeros(2 * grid.cells - 1, dtype=bool)
    if not law.density.continuous.all():
        unseen = [atom for atom in atoms if np.isclose(law.values, atom, 1e-9, 0).sum() < 5]
        columns[np.searchsorted(grid.edges, unseen, side="right")] = True
    return np.r_[columns, grid.null_groups @ columns]


def _prefer(conditioned: Estimate, other: Estimate) -> Estimate:
    """Keep the conditioned estimate unless the other is clearly better.

    Taking whichever has the smaller estimated error would favour the ones that came out lucky.
    """
    return conditioned.improved_by(
        other.trusted_only(~conditioned.trusted | (other.mcse < 0.7 * conditioned.mcse))
    )


def _towards(starts: Array, stops: Array, column: int, levels: Array) -> Destination:
    """Aim at the nearest of some intervals of levels."""
    scale = np.std(levels) or 1.0

    def distance(level: Array) -> Array:
        gaps = np.maximum(np.maximum(starts - level[..., None], level[..., None] - stops), 0)
        return np.minimum(gaps.min(axis=-1) / scale, 1e150) ** 2

    return Destination(distance, Goal([column]))
