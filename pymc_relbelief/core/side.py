"""Estimate one law of a quantity on a grid, by the cheapest route that can be trusted."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from pymc_relbelief.core.aiming import Target, aim
from pymc_relbelief.core.conditioning import (
    Goal,
    OnPaths,
    Pilot,
    Source,
    best_pilot,
    count,
    over_integers,
    refine,
    side_of,
)
from pymc_relbelief.core.effort import Effort
from pymc_relbelief.core.estimates import Estimate
from pymc_relbelief.core.families import Families
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, PointFunction, ScalarLaw
from pymc_relbelief.core.layout import Layout
from pymc_relbelief.core.scouts import find_rivals
from pymc_relbelief.core.terrain import Terrain
from pymc_relbelief.core.umbrella import Destination, pull

POINT_WEIGHT = 0.02  # in the choice of paths for the curve, since a point then gets its own
FAR = 2.0  # standard deviations
MAX_AIMED_VARIANCE = 0.7  # beyond this, the terms may be missing where the mass lies
NOISY_DIMENSION = 100  # coordinates times slack, from which a regression on the draws is noisy


class Side:
    """The work on one law: the posterior or the prior."""

    def __init__(
        self,
        law: ScalarLaw,
        bound_law: ScalarLaw,
        terrain: Terrain,
        grid: Grid,
        layout: Layout,
        effort: Effort,
        rng: np.random.Generator,
        prior: "Side | None" = None,
    ) -> None:
        self.law, self.terrain, self.grid, self.layout = law, terrain, grid, layout
        self.effort, self.rng, self.is_prior = effort, rng, prior is None
        self.methods: list[str] = []
        self._point_pilot: Pilot | None = None
        noisy = law.density.continuous.sum() * effort.slack >= NOISY_DIMENSION
        # The posterior must take the prior's route to a bound.
        by_rays = prior is not None and prior.families.by_rays
        self.families: Families = Families(
            law, bound_law, terrain, grid, rng, noisy and not self.is_prior, by_rays
        )

    @property
    def _poor_mcse(self) -> float:
        """The error above which draws are pulled. Their bridges are less exact in a wide model."""
        return self.effort.poor_mcse * float(np.clip(len(self.law.draws.scale) / 50, 1, 1.6))

    @property
    def _hopeless(self) -> float:
        """The error at which paths are given up, since a dearer method will follow."""
        return 1.2 * self._poor_mcse

    @property
    def _aimed_mcse(self) -> float:
        """The error above which paths are aimed. Far lines have skewed terms, which mislead."""
        return 0.4 * self.effort.poor_mcse

    def _target(self, level: float) -> Target | None:
        """Return the level as a target, if it is far and paths can be aimed at it."""
        if self.layout.atoms.size or not self.law.density.continuous.all():
            return None
        target = Target(self.law, self.grid.support, level)
        return target if abs(target.distance) > FAR else None

    def _is_good(self, estimate: Estimate, column: int) -> bool:
        return bool(estimate.trusted[column] and estimate.mcse[column] < self._poor_mcse)

    def estimate(self) -> Estimate:
        """Estimate every column from the draws where they are."""
        law, grid = self.law, self.grid
        goal = Goal([] if grid.bound_side else grid.null_columns, grid.bulk_columns)
        estimate = count(law.values, law.draws.chains, grid)
        if self.layout.has_masses and (source := over_integers(law, grid)):
            found = self._refine(self._pilot([source], goal, "enumeration"))
            estimate = found.improved_by(estimate)
        if grid.bound_side:
            found = self._to_bound()
            if np.median(found.mcse[grid.bulk_columns]) < 1.5 * self.effort.poor_mcse:
                return found
            estimate = found
        if self.layout.smooth:
            if goal.key and grid.null_cells is None:
                found = self._curve_then_point(goal)
            else:
                found = self._refine(self._pilot(self.families.inside(law), goal))
            found = found.trusted_only(~_unseen_atoms(law, grid, self.layout.atoms))
            estimate = found.improved_by(estimate) if grid.bound_side else _prefer(found, estimate)
        self.methods = self.methods or ["counts"]
        return estimate

    def _curve_then_point(self, goal: Goal) -> Estimate:
        """Give the hypothesis paths of its own: they cost less, and others may suit it better."""
        pilot = self._pilot(self.families.inside(self.law), replace(goal, key_weight=POINT_WEIGHT))
        estimate = self._refine(pilot, share=0.5)
        assert isinstance(pilot.source, OnPaths)
        (column,), proven = goal.key, pilot.source.paths
        if estimate.trusted[column] and estimate.mcse[column] < 1.5 * self.effort.target_mcse:
            self.terrain.favourite = self.terrain.favourite or proven.kind
            return estimate
        grid = self.grid.on_nodes(np.zeros(0), self.grid.bulk)
        settled = self.terrain.favourite == proven.kind and self.effort.slack > 2
        others = (
            ()
            if settled
            else (each for each in self.families.lines(self.law) if each is not proven)
        )
        sources = (OnPaths(self.law, paths, grid) for paths in chain([proven], others))
        pilot = self._pilot(sources, Goal(grid.null_columns))
        assert isinstance(pilot.source, OnPaths)
        self.terrain.favourite = self.terrain.favourite or pilot.source.paths.kind
        self._point_pilot = pilot
        far = self._target(self.grid.focus[0]) is not None
        return self._with_point(estimate, self._aimed_mcse if far else None)

    def _with_point(self, estimate: Estimate, give_up: float | None = None) -> Estimate:
        if (pilot := self._point_pilot) is None:
            return estimate
        found = self._refine(pilot, give_up=give_up)[list(pilot.goal.key)]
        return estimate.corrected_by(self.grid.null_columns[0], found)

    def _pilot(self, sources: Iterable[Source], goal: Goal, method: str = "lines") -> Pilot:
        pilot = best_pilot(self.law, sources, goal, self.effort.slack)
        assert pilot is not None
        self.methods.append(method)
        return pilot

    def _refine(self, pilot: Pilot, share: float = 1.0, give_up: float | None = None) -> Estimate:
        # Amid the prior's draws, only many terms can tell an infinite density from a finite one.
        amid = self.is_prior and _amid(self.grid, self.law.values)
        effort = replace(self.effort, work=share * self.effort.work)
        return refine(self.law, pilot, effort, np.inf if amid else give_up or self._hopeless)

    def _to_bound(self) -> Estimate:
        """Follow paths that tend to the bound.

        A quantity can reach its bound in two ways: as a scale vanishes, or in a valley. Each
        family of paths sees one of them. The one that dominates the prior has the steadier terms.
        """
        families, goal = self.families, Goal(self.grid.null_columns)
        law = families.bound_law
        pilot = best_pilot(law, families.to_bound(law), goal)
        if self.is_prior and (pilot is None or pilot.variance > 1) and families.valley:
            families.by_rays = True
            other = best_pilot(law, families.to_bound(law), goal)
            families.by_rays = pilot is None or bool(other and other.variance < pilot.variance)
            pilot = other if families.by_rays else pilot
        if pilot is None:
            return count(law.values, law.draws.chains, self.grid)
        self.methods.append("rays" if self.families.by_rays else "lines")
        pilot = replace(pilot, goal=replace(goal, curve=self.grid.bulk_columns))
        return refine(law, pilot, self.effort, self._hopeless)

    def _levels(self) -> Array:
        return self.grid.support.level(self.law.values)

    def with_null(self, estimate: Estimate) -> Estimate:
        """Move draws to the hypothesis, or out of it, if too few of them are there."""
        grid = self.grid
        if not grid.null_columns or (
            self.is_prior and is_singular(grid, estimate, self.law.values)
        ):
            return estimate
        column = min(grid.null_columns, key=lambda each: estimate.log[each])
        if grid.bound_side:
            if self._is_good(estimate, column):
                return estimate
            families = self.families
            power = 2 / families.valley.degree if families.by_rays and families.valley else 1.0
            start = np.median(self._levels())
            destination = Destination(
                lambda level: np.exp(np.minimum(-grid.bound_side * power * (level - start), 600)),
                Goal([column]),
            )
            return self._pull(families.bound_law, estimate, destination, families.to_bound)
        starts = stops = grid.focus[:1]
        if grid.null_cells is not None:
            cells = grid.null_cells if column == grid.null_columns[0] else ~grid.null_cells
            lower, upper = np.r_[-np.inf, grid.edges][cells], np.r_[grid.edges, np.inf][cells]
            starts, stops = np.setdiff1d(lower, upper), np.setdiff1d(upper, lower)
        return self._reach(estimate, starts, stops, column)

    def _reach(self, estimate: Estimate, starts: Array, stops: Array, column: int) -> Estimate:
        """Aim paths at the nearest of some intervals of levels. Failing that, pull draws there."""
        law, levels = self.law, self._levels()
        nearest = np.clip(middle := np.median(levels), starts, stops)
        if target := self._target(nearest[np.argmin(np.abs(nearest - middle))]):
            estimate = self._aim(estimate, target, column)
        if self._is_good(estimate, column):
            return estimate
        destination = _towards(starts, stops, column, levels)
        return self._pull(law, estimate, destination, self._pulled_sources)

    def _aim(self, estimate: Estimate, target: Target, column: int) -> Estimate:
        paths, pilot, slack = None, None, self.effort.slack
        if not (estimate.trusted[column] and estimate.mcse[column] < self._aimed_mcse):
            behind = target.middle - np.sign(target.distance) * target.deviation
            within = side_of(behind, target.distance)
            for aimed in aim(target, self.terrain):
                source = OnPaths(self.law, aimed, self.grid, within=within)
                trial = best_pilot(self.law, [source], Goal([column]), slack)
                if trial and trial.variance < MAX_AIMED_VARIANCE * slack**0.5:
                    paths, pilot = aimed, trial
                    break
        landed = target.landing(paths or next(self.families.lines(self.law)))
        if landed is not None and len(find_rivals(self.law, landed, self.rng, slack)):
            doubtful = self.grid.columns_beyond(self._levels())
            doubtful[column] = True
            return estimate.trusted_only(~doubtful)
        if pilot is None:
            # The lines were cut short in the hope of better paths.
            return estimate if self._is_good(estimate, column) else self._with_point(estimate)
        self.methods.append("aimed")
        return estimate.improved_by(refine(self.law, pilot, self.effort, self._hopeless))

    def with_curve(self, estimate: Estimate) -> Estimate:
        """Move prior draws under the posterior, if the two are far apart."""
        columns = self.grid.bulk_columns
        middle = np.array([np.mean(self.grid.bulk)])
        bulk = estimate[columns]
        if not len(self.grid.node_levels) and not self.grid.item_half_width:
            return estimate
        if np.mean(bulk.trusted & (bulk.mcse < 3 * self.effort.poor_mcse)) > 0.8:
            return estimate
        destination = _towards(middle, middle, columns[len(columns) // 2], self._levels())
        return self._pull(self.law, estimate, destination, self._pulled_sources)

    def _pulled_sources(self, law: ScalarLaw, tilt: PointFunction) -> Iterator[Source]:
        if self.layout.has_masses and (source := over_integers(law, self.grid, tilt)):
            yield source
            if _unseen_atoms(law, self.grid, self.layout.atoms)[self.grid.null_columns].any():
                return
        if self.layout.smooth:
            yield from self.families.inside(law, tilt)

    def _pull(
        self, law: ScalarLaw, estimate: Estimate, destination: Destination, sources: Callable
    ) -> Estimate:
        affordable = self.effort.affords_sampling(len(law.density.continuous))
        if not affordable or not any(True for _ in sources(law, np.zeros_like)):
            return estimate
        terrain = self.terrain if law is self.law else Terrain(law.density, law.draws, self.rng)
        pulled = pull(law, terrain, self.grid.support, destination, sources, self.effort, self.rng)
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


def is_singular(grid: Grid, prior: Estimate, values: Array) -> bool:
    """Whether the prior density fails at a point amid its draws, as where it is infinite."""
    return not prior.trusted[grid.null_columns].all() and _amid(grid, values)


def _amid(grid: Grid, values: Array) -> bool:
    """Whether the hypothesis is a point with plenty of these draws on both sides."""
    if grid.bound_side or not len(grid.limit_columns):
        return False
    return bool(0.02 < np.mean(grid.support.level(values) < grid.focus[0]) < 0.98)
