"""Estimate one law of a quantity on a grid, by the cheapest route that can be trusted."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from pymc_relbelief.core.aiming import Target, aim
from pymc_relbelief.core.conditioning import (
    CURVE_WEIGHT,
    Goal,
    OnPaths,
    Pilot,
    Source,
    best_pilot,
    extend,
    over_integers,
    refine,
    side_of,
    whole_rounds,
)
from pymc_relbelief.core.counting import count
from pymc_relbelief.core.coverage import covers, overflows
from pymc_relbelief.core.crowd import NULL_MCSE, Crowd
from pymc_relbelief.core.effort import BLIND_MCSE, MAX_SLACK, USABLE_MCSE, Effort
from pymc_relbelief.core.estimates import REPLICATES, Estimate
from pymc_relbelief.core.families import Families
from pymc_relbelief.core.grid import REMOTE, Grid
from pymc_relbelief.core.laws import Array, PointFunction, ScalarLaw
from pymc_relbelief.core.layout import Layout
from pymc_relbelief.core.merging import (
    beside,
    denied_by_counts,
    denies,
    merged,
    outward_errors,
    prefer,
    shadow_errors,
    tail_errors,
    up_to_first_failure,
    widened,
    with_counts,
)
from pymc_relbelief.core.paths import Paths
from pymc_relbelief.core.sampler import multiply
from pymc_relbelief.core.terrain import Terrain
from pymc_relbelief.core.umbrella import Destination, pull

POINT_WEIGHT = 0.02  # in the choice of paths for the curve, since a point then gets its own
FAR = 2.0  # standard deviations
MAX_AIMED_VARIANCE = 0.7  # beyond this, the terms may be missing where the mass lies
NOISY_DIMENSION = 100  # coordinates times slack, from which a regression on the draws is noisy
ROUGH_VARIANCE = 2.0  # of the terms, with which ten thousand paths leave an error of 0.015
DOMINANT = np.log(5.0)  # a way to a bound that finds this much more mass is the only true one
MAX_COPIES = 8  # of each draw, moved on by MCMC; pulling draws costs less than more of them
MAX_PERSISTENCE = 6e6  # evaluations for those paths: two seconds, as pulling draws would take
CHECK_MCSE = 0.1, 0.02  # of counts that only check an estimate: by MCMC, and by cheap new draws
ROUGH_CURVE = 0.1  # the error of a fifth of the curve's bulk, from which more draws are counted
UNCONFIRMED = 0.05  # the least error of blind paths alone, which have missed by three times this
SLIGHT_BRANCH = 0.006  # a third of the share of the mass that the search for branches passes over
UNSEARCHED = 0.025  # the error from modes that pulled draws miss; six times this has been seen
CALM = 0.05  # the variance of terms that owe next to nothing to the draws
FEW = 20  # draws near a hypothesis or beyond it, which cannot show that half is missing
NEARLY = 0.9  # of the way there; so few draws get further if it is 3 deviations away
OVERLAP = 0.25  # of the prior's draws under the posterior, at which moving them gains nothing


class Side:
    """The work on one law: the posterior or the prior."""

    def __init__(
        self,
        law: ScalarLaw,
        terrain: Terrain,
        bound_law: ScalarLaw,
        crowd: Crowd,
        grid: Grid,
        layout: Layout,
        effort: Effort,
        rng: np.random.Generator,
        prior: Side | None = None,
        frames_only: bool = False,
    ) -> None:
        self.law, self.terrain, self.grid, self.layout = law, terrain, grid, layout
        self.effort, self.rng, self.prior, self.crowd = effort, rng, prior, crowd
        self.methods: list[str] = []
        self.covered = True  # until a search finds mass at the hypothesis that no route weighs
        self.has_pulled = False  # or has tried to
        self.way: str | None = None  # to a bound
        self._chosen: dict[str, Source] = {}  # by purpose, so that a finer grid needs no pilots
        self._pilots: dict[str, Pilot | None] = {}  # on the present grid
        self._tried: list[Pilot] = []  # for the curve, on the present grid
        self._refined: dict[int, Pilot] = {}  # with all their terms, by the identity of the source
        self._cut_short = False  # whether the point's lines were, in the hope of aimed paths
        self._doubt = UNCONFIRMED  # of blind paths, until pulled draws check them
        self._unmixed = False  # whether pulled draws have failed in a way that would recur
        self._counted = count(law.values, law.draws.chains, grid)
        self._levels = grid.support.level(law.values)
        distances = [Target(law, grid.support, level).distance for level in grid.focus]
        distance = min(np.nan_to_num(np.abs(distances), posinf=0), default=0.0)
        if prior is None and not grid.is_event:
            under = Target(law, grid.support, np.mean(grid.bulk)).distance
            distance = max(distance, np.nan_to_num(abs(under), posinf=0))
        noisy = int(law.density.continuous.sum()) * effort.slack >= NOISY_DIMENSION
        self.families: Families = Families(
            law, bound_law, terrain, grid, layout.atoms, distance, rng,
            noisy and prior is not None, frames_only,
        )  # fmt: skip

    @property
    def _poor_mcse(self) -> float:
        """The error above which draws are pulled. Their bridges are less exact in a wide model."""
        dimension = len(self.law.density.continuous)
        turns = self.families.survey.turns  # pulled draws may then fall into several modes
        return self.effort.poor_mcse * min(max(dimension / 50, 1.3 if turns else 1), 1.6)

    @property
    def _hopeless(self) -> float:
        """The error at which paths are given up, since a dearer method will follow."""
        return 1.2 * self._poor_mcse

    @property
    def _aimed_mcse(self) -> float:
        """The error above which paths are aimed. Far lines have skewed terms, which mislead."""
        return 0.47 * self.effort.poor_mcse

    @property
    def evaluations(self) -> float:
        """The evaluations of the chosen paths for each draw, as if there were the usual number."""
        pilots = filter(None, self._pilots.values())
        most = max((each.evaluations_per_draw for each in pilots), default=1.0)
        # With one coordinate, all the paths are the same and few are followed.
        return most * REPLICATES / self.effort.min_draws if self.law.density.is_univariate else most

    @property
    def is_rough(self) -> bool:
        """Whether the pilots foretell a large error, at the hypothesis or along the curve."""
        return any(
            max(key / pilot.goal.key_weight, curve / CURVE_WEIGHT) > ROUGH_VARIANCE
            for pilot in filter(None, self._pilots.values())
            for key, curve in [pilot.goal.variances(pilot.terms)]
        )

    @property
    def is_beyond_draws(self) -> bool:
        """Whether the hypothesis, or its complement, lies further out than all the draws."""
        return any(self.grid.is_beyond(self._levels, each) for each in self.grid.null_columns)

    def _target(self, level: float) -> Target | None:
        """Return the level as a target, if it is far and paths can be aimed at it."""
        if self.layout.atoms.size or not self.law.density.continuous.all():
            return None
        target = Target(self.law, self.grid.support, level)
        return target if FAR < abs(target.distance) < np.inf else None

    def _is_good(self, estimate: Estimate, column: int) -> bool:
        return estimate.is_within(column, self._poor_mcse)

    def estimate(self, grid: Grid, rough: bool = False) -> Estimate:
        """Estimate every column from the draws where they are; if `rough`, by the pilots alone."""
        if grid is not self.grid:
            self.grid = self.families.grid = grid
            self._pilots.clear()
            self._tried, self._refined = [], {}
            self._counted = count(self.law.values, self.law.draws.chains, grid)
        law, self.covered = self.law, True
        self._chosen.pop("point", None)
        goal = Goal([] if grid.bound_side else grid.null_columns, grid.bulk_columns)
        estimate = self._counted
        if self.layout.has_masses and (pilot := self._pilot("integers", self._integers(), goal)):
            estimate = self._refine(pilot, rough).improved_by(estimate)
        if grid.bound_side and (pilot := self._to_bound()):
            found = self._refine(replace(pilot, goal=replace(goal, key=grid.null_columns)), rough)
            if self._may_branch:  # the side of the bound gets a search instead
                near = grid.columns_within(*side_of(np.median(self._levels), grid.bound_side))
                found = found.where(near, up_to_first_failure(found, grid, self._levels))
            if np.median(found.mcse[grid.bulk_columns]) < 1.5 * self.effort.poor_mcse or rough:
                return found
            estimate = found
        is_point = bool(goal.key) and grid.null_cells is None
        goal = replace(goal, key_weight=POINT_WEIGHT if is_point else 1.0)
        sources = self.families.inside(law) if self.layout.smooth else ()
        if pilot := self._pilot("curve", sources, goal):
            found = self._refine(pilot, rough, share=0.5 if is_point else 1.0)
            found = found.trusted_only(~_unseen_atoms(law, grid, self.layout.atoms))
            found = self._with_unseen_branches(found, pilot)
            estimate = found.improved_by(estimate) if grid.bound_side else prefer(found, estimate)
        errors = np.where(estimate.trusted, estimate.mcse, 1)[grid.bulk_columns]
        # Draws of a prior that is far from the posterior must be pulled there.
        apart = np.mean((self._levels >= grid.bulk[0]) & (self._levels <= grid.bulk[1])) < REMOTE
        if rough or apart or self.layout.is_event:
            return estimate
        if np.quantile(errors, 0.8) < ROUGH_CURVE and not self._has_spikes:
            return estimate
        return self._with_counts(
            estimate, grid.bulk_columns, self.crowd.curve_mcse * self.effort.slack**0.5
        )

    @property
    def _has_spikes(self) -> bool:
        """Whether the quantity mixes coordinates of which some have spikes or separate modes."""
        marked = self.law.density.landmarks[0]
        if not len(marked):
            return False
        relevant = self.law.relevant_coordinates
        return bool(relevant[marked].any() and relevant.sum() > 1)

    @property
    def _may_branch(self) -> bool:
        return self.families.survey.may_branch or self._has_spikes

    @property
    def _branches_at_corners(self) -> bool:
        return self.law.corners and self._may_branch

    def _with_unseen_branches(self, estimate: Estimate, pilot: Pilot) -> Estimate:
        """Widen the errors of the curve where its paths may lack rare, large terms."""
        assert isinstance(pilot.source, OnPaths)
        grid, paths = self.grid, pilot.source.paths
        if self.law.relevant_coordinates.sum() > 1:
            estimate = up_to_first_failure(estimate, grid, self._levels)
        if paths.valleys or not self._may_branch:
            return estimate
        doubt = shadow_errors(estimate, grid)
        if self.prior:  # the prior's tails matter only where the posterior's draws lie
            doubt = np.maximum(doubt, tail_errors(estimate, grid))
        # If the paths reach a remote hypothesis, a search there vouches for the way to it too,
        # though no better than for the hypothesis itself.
        for column in grid.null_columns:
            doubt[column] = 0
            if estimate.trusted[column] and grid.is_remote(self._levels, column):
                level = grid.nearest(column, self._levels)
                way = grid.columns_towards(self._levels, level, column)
                doubt[way] = np.minimum(doubt[way], estimate.mcse[column])
        return widened(estimate, doubt)

    def _with_counts(self, estimate: Estimate, columns: Array | list[int], aim: float) -> Estimate:
        """Take counts of many draws if they are clearly better in these columns, or deny them."""
        counted = self.crowd.estimate(self.grid, columns, aim)
        # Chance denies a sound estimate now and then, but seldom again with more draws.
        if len(columns) == 1 and denied_by_counts(estimate, counted)[columns[0]]:
            counted = self.crowd.estimate(self.grid, columns, counted.mcse[columns[0]] / 2)
        found = with_counts(estimate, counted)
        if np.all(found.log[columns] == estimate.log[columns]):
            # Counts that only confirm it would make a smooth curve jagged.
            return estimate if len(columns) == 1 and estimate.trusted[columns[0]] else found
        self.methods.append("counts")
        return found

    def _integers(self) -> Iterator[Source]:
        if source := over_integers(self.law, self.grid):
            yield source

    def _pilot(
        self, purpose: str, sources: Iterable[Source | Pilot | None], goal: Goal
    ) -> Pilot | None:
        """Choose among the sources, unless one was chosen for this purpose on a coarser grid."""
        if purpose in self._pilots and purpose != "point":
            return self._pilots[purpose]
        if isinstance(known := self._chosen.get(purpose), OnPaths):
            sources = [replace(known, grid=self.grid)]
        tried = self._tried if purpose == "curve" else None
        pilot = best_pilot(self.law, sources, goal, self.effort.slack, tried=tried)
        return self._adopt(purpose, pilot)

    def _adopt(self, purpose: str, pilot: Pilot | None) -> Pilot | None:
        self._pilots[purpose] = pilot
        if pilot:
            self._chosen[purpose] = pilot.source
            self.methods.append(_method(pilot.source))
        return pilot

    def _refine(
        self, pilot: Pilot, rough: bool = False, share: float = 1.0, give_up: float | None = None
    ) -> Estimate:
        law = pilot.source.law if isinstance(pilot.source, OnPaths) else self.law
        if rough:
            return replace(pilot, goal=Goal([])).mean(law)
        effort = replace(
            self.effort, work=share * self.effort.work, turns=self.families.survey.turns
        )
        refined = refine(law, pilot, effort, give_up or self._hopeless)
        self._refined[id(pilot.source)] = refined
        return refined.mean(law)

    def _to_bound(self) -> Pilot | None:
        """Choose paths that reach the bound, in the way that the prior's do."""
        goal = Goal(self.grid.null_columns)
        self.way = way = self.way or (self.prior.way if self.prior else self._choose_way(goal))
        assert way is not None
        sources = [] if "bound" in self._chosen else self.families.to_bound(way)
        return self._pilot("bound", sources, goal)

    def _choose_way(self, goal: Goal) -> str:
        """Choose how the bound is reached. Each way sees its own part of the mass there only."""
        families, pilots = self.families, {}
        for way in ("vanishing", "rays", "crossing"):
            if way != "vanishing" and families.has_rays != (way == "rays"):
                continue
            if pilot := best_pilot(self.law, families.to_bound(way), goal):
                pilots[way] = pilot
                # One coordinate that takes every draw steadily to the bound leaves no other way.
                assert isinstance(pilot.source, OnPaths)
                if pilot.variance <= 1 and pilot.source.paths.axis is not None:
                    break
        masses = {way: pilot.log_mean(goal.key[0]) for way, pilot in pilots.items()}
        ways = [way for way in pilots if masses[way] >= max(masses.values()) - DOMINANT]
        if not ways:
            return "vanishing"
        way = min(ways, key=lambda way: pilots[way].variance)
        self._adopt("bound", pilots[way])
        return way

    def _with_own_paths(self, estimate: Estimate) -> Estimate:
        """Give a point paths of its own: they cost less, and others may suit it better."""
        (column,), curve = self.grid.null_columns, self._chosen.get("curve")
        if not isinstance(curve, OnPaths):
            return estimate
        proven = curve.paths
        if estimate.is_within(column, 1.5 * self.effort.target_mcse):
            self.terrain.favourite = self.terrain.favourite or proven.kind
            return estimate
        # The strength hinges on the slope of RB at the point, so its neighbours come along.
        levels = self.grid.node_levels[self.grid.node_levels != self.grid.focus[0]]
        place = np.searchsorted(levels, self.grid.focus[0])
        near = levels[max(place - 1, 0) : place + 1] if proven.monotone else levels[:0]
        grid = self.grid.on_nodes(near, self.grid.bulk)
        settled = self.terrain.favourite == proven.kind and self.effort.slack > 2
        others = () if settled else (p for p in self.families.lines(self.law) if p is not proven)
        # What the curve's paths found at the point need not be found again.
        goal = Goal(grid.null_columns)
        tried = {id(p.source.paths): p for p in self._tried if isinstance(p.source, OnPaths)}

        def source(paths: Paths) -> Source | Pilot:
            known = tried.get(id(paths))
            return known.narrowed(grid, goal) if known else replace(curve, paths=paths, grid=grid)

        sources = (source(paths) if paths else None for paths in chain([proven], others))
        pilot = self._pilot("point", sources, goal)
        assert pilot is not None and isinstance(pilot.source, OnPaths)
        if pilot.source.paths is proven:
            self._adopt("point", self._refined[id(curve)].narrowed(grid, goal))
        self.terrain.favourite = self.terrain.favourite or pilot.source.paths.kind
        far = self._target(self.grid.focus[0]) is not None
        self._cut_short = far and pilot.source.paths.monotone
        return self._with_point(estimate, self._aimed_mcse if self._cut_short else None)

    def _with_point(self, estimate: Estimate, give_up: float | None = None) -> Estimate:
        if (pilot := self._pilots.get("point")) is None:
            return estimate
        assert isinstance(pilot.source, OnPaths)
        found, grid, own = self._refine(pilot, give_up=give_up), self.grid, pilot.source.grid
        self._chosen["point"] = pilot.source
        first, second = estimate[grid.null_columns], found[own.null_columns]
        # The failure of other paths says nothing against the curve's.
        curve = self._chosen["curve"]
        others = isinstance(curve, OnPaths) and curve.paths is not pilot.source.paths
        if denies(first, second) or (others and first.trusted[0] > second.trusted[0]):
            return estimate
        estimate = estimate.corrected_by(grid.null_columns[0], second)
        places = np.zeros(len(estimate.log), int)
        places[grid.node_columns[np.isin(grid.node_levels, own.node_levels)]] = own.node_columns
        found = found[places]
        # Paths that were chosen for the point may be far worse beside it.
        useful = (places > 0) & ~(estimate.trusted & (found.mcse > 3 * estimate.mcse))
        return merged(estimate, found.where(useful, estimate), grid.null_columns[0])

    def with_null(self, estimate: Estimate) -> Estimate:
        """Sharpen the estimate at the hypothesis, and move draws there if too few are near it."""
        grid, families = self.grid, self.families
        if not grid.null_columns:
            return estimate
        column = min(grid.null_columns, key=lambda each: estimate.log[each])
        if grid.bound_side:
            assert self.way is not None
            level, law = grid.focus[-1], families.law_for(self.way)
            plain = estimate
            sources: Callable = partial(families.to_bound, self.way)
        else:
            level, law = grid.nearest(column, self._levels), self.law
            sources = self._pulled_sources
            if grid.null_cells is None:
                estimate = self._with_own_paths(estimate)
            plain = estimate
            if target := self._target(level):
                estimate = self._aim(estimate, target, column)
            estimate = self._on_sheets(estimate, column)
        remote = grid.is_remote(self._levels, column)
        if remote:
            estimate = self._searched(estimate, plain, level, column)
        if self.covered:
            first, estimate = estimate, self._with_more_draws(estimate, column)
            if remote and estimate.trusted[column] > first.trusted[column]:
                estimate = self._searched(estimate, first, level, column)
        # New draws of a prior cost less than pulled ones, however many it takes. And so near the
        # draws, the search cannot tell one branch from another.
        countable = bool(self.crowd.redraw) or families.survey.may_branch
        if not remote or (countable and not grid.is_beyond(self._levels, column)):
            always = families.survey.may_branch or "counts" in self.methods
            estimate = self._with_counted_null(estimate, column, always)
        if self._suffices(estimate, column, remote):
            self.covered = True
        else:
            audit = partial(self._covers, level) if remote else None
            pulled = self._pull(law, estimate, self._destination(column), sources, audit)
            estimate = self._checked_pull(pulled, estimate, level, column)
        outward = remote or "aimed" in self.methods
        if outward and self.prior and self._may_branch and not grid.bound_side:
            estimate = widened(estimate, outward_errors(estimate, grid, level))
        if remote and self._branches_at_corners and not grid.bound_side:
            return widened(
                estimate, SLIGHT_BRANCH * grid.columns_towards(self._levels, level, column)
            )
        return estimate

    def _checked_pull(
        self, pulled: Estimate, estimate: Estimate, level: float, column: int
    ) -> Estimate:
        """Check by counts what pulling made of an estimate, or doubt one that it left as it was."""
        grid = self.grid
        unseen = grid.is_beyond(self._levels, column)
        # Pulled draws may all follow one branch. Where the law's own reach, they would tell.
        pulled = self._with_counted_null(pulled, column, always=not unseen)
        # With no draw to vouch for them, noisy terms may lack most of the mass.
        if pulled.log[column] == estimate.log[column]:
            blind = grid.columns_towards(self._levels, level, column)
            pulled = pulled.trusted_only(~(unseen & blind & (pulled.mcse[column] > BLIND_MCSE)))
            if self._is_blind(column):
                pulled = widened(pulled, blind * np.fmax(pulled.mcse[column], self._doubt))
        self.covered |= bool(pulled.trusted[column])
        return pulled

    def _suffices(self, estimate: Estimate, column: int, remote: bool) -> bool:
        """Whether the estimate at the hypothesis is worth no pulling of draws."""
        # Among the draws of a quantity that turns, pulling is slow and gains little.
        if not remote or not self.crowd.is_remote(self.grid, column):
            turns = self.families.survey.turns
            return estimate.is_within(column, max(USABLE_MCSE * turns, self._poor_mcse))
        return estimate.is_within(column, self._poor_mcse) and not self._is_blind(column)

    def _is_blind(self, column: int) -> bool:
        """Whether paths may lack mass at a hypothesis beyond the draws, and show no sign of it."""
        grid, pilot = self.grid, self._refined.get(id(self._null_source))
        if pilot is None or self.law.density.is_univariate:
            return False
        if grid.bound_side and self.way != "crossing":
            return False  # rays and vanishing scales take every draw to the bound
        values, middle = self.crowd.samples.values, self.law.middle_values[1]
        goal = grid.support.value(grid.nearest(column, self._levels))
        beyond = np.sum((values - middle) / (goal - middle) > NEARLY) < FEW
        # Past a corner, the paths may all miss a branch.
        calm = CALM if self._branches_at_corners else MAX_AIMED_VARIANCE
        return bool(beyond and pilot.key_variance > calm)

    def _with_counted_null(self, estimate: Estimate, column: int, always: bool = False) -> Estimate:
        """Count more draws at the hypothesis. A large error may also be an understated one."""
        slack, cheap = self.effort.slack**0.5, bool(self.crowd.redraw)
        enough = (0.4 if cheap and always else 0.7) * self.effort.poor_mcse * slack
        precise = estimate.is_within(column, min(enough, USABLE_MCSE))
        if self.grid.bound_side or (precise and not always):
            return estimate
        aim = (CHECK_MCSE[cheap] if precise else NULL_MCSE) * slack
        return self._with_counts(estimate, [column], aim)

    @property
    def _null_source(self) -> OnPaths | None:
        """The paths that the estimate at the hypothesis rests on."""
        purposes = ["bound"] if self.grid.bound_side else ["point", "curve"]
        found = next(filter(None, map(self._chosen.get, purposes)), None)
        return found if isinstance(found, OnPaths) else None

    def _covers(self, level: float, source: Source, log_scale: float = 0.0) -> bool:
        if not isinstance(source, OnPaths):
            return True  # a sum over integers leaves none out
        extremes = (
            None if self.grid.bound_side or np.isinf(log_scale) else self.families.survey.extremes()
        )
        other = self.families.source(self.law, extremes) if extremes else None
        branches = self._may_branch and not self.grid.bound_side
        return covers(source, level, other, self.rng, log_scale, self.law if branches else None)

    def _searched(self, estimate: Estimate, plain: Estimate, level: float, column: int) -> Estimate:
        """Withdraw what rests on paths that miss some of the mass, and try paths that may not.

        `plain` is the estimate before any paths were aimed.
        """
        source, grid = self._null_source, self.grid
        if source is None:
            return estimate
        if estimate.trusted[column]:
            if self._covers(level, source):
                return estimate
            estimate = plain.trusted_only(~grid.columns_towards(self._levels, level, column))
            self.covered = False
        if grid.bound_side or (extremes := self.families.survey.extremes()) is None:
            return estimate
        source = self.families.source(self.law, extremes)
        pilot = best_pilot(self.law, [source], Goal([column]), MAX_SLACK)
        if pilot is None or pilot.variance > ROUGH_VARIANCE or not self._covers(level, source):
            return estimate
        self._chosen["point"], self.covered = source, True
        return merged(estimate, self._refine(pilot), column)

    def _with_more_draws(self, estimate: Estimate, column: int) -> Estimate:
        """Follow the paths through more draws, where the quantity turns and that clearly helps."""
        source, turns = self._null_source, self.families.survey.turns
        if source is None or (source.paths.monotone and not (turns or source.law.corners)):
            return estimate
        pilot, law = self._refined.get(id(source)), source.law
        if pilot is None or self.effort.slack > 1:
            return estimate
        key = source.grid.null_columns[self.grid.null_columns.index(column)]
        error = np.fmin(pilot.mean(law).mcse[key], 1)
        most = min(MAX_PERSISTENCE / pilot.evaluations_per_draw, MAX_COPIES * len(law.values))
        total = min(pilot.draws * (error / (0.8 * self.effort.rough_mcse)) ** 2, most)
        reached = error * (pilot.draws / total) ** 0.5
        if not reached < min(0.8 * estimate.mcse[column], 1.5 * USABLE_MCSE):
            return estimate
        if (copies := round(total / len(law.values))) > 1:
            law = law.with_draws(multiply(law.density, law.draws, copies, self.rng))
            steps = source.paths.steps
            paths = replace(source.paths, steps=lambda rows, at: steps(rows // copies, at))
            pilot = best_pilot(law, [replace(source, law=law, paths=paths)], pilot.goal)
            assert pilot is not None
        found = extend(law, pilot, whole_rounds(law.draws, total)).mean(law)
        if source.grid is self.grid:
            if not self.grid.bound_side:  # more draws miss the same branches
                found = self._with_unseen_branches(found, pilot)
            return estimate.improved_by(found)
        return estimate.corrected_by(column, found[[key]]) if found.trusted[key] else estimate

    def _on_sheets(self, estimate: Estimate, column: int) -> Estimate:
        """Integrate over two coordinates at once, where lines are poor."""
        if self._is_good(estimate, column) or (paths := self.families.sheets()) is None:
            return estimate
        source = self.families.source(self.law, paths)
        pilot = best_pilot(self.law, [source], Goal([column]), MAX_SLACK)
        if pilot is None or pilot.variance > MAX_AIMED_VARIANCE:
            return estimate
        if overflows(source, self.grid.nearest(column, self._levels)):
            return estimate
        self._chosen["point"] = source
        # The inner lines were chosen for the hypothesis, and may be flat at other levels.
        own = np.isin(np.arange(len(estimate.log)), self.grid.null_columns)
        return merged(estimate, self._refine(pilot).where(own, estimate), column)

    def _destination(self, column: int) -> Destination:
        if not self.grid.bound_side:
            return _towards(*self.grid.intervals(column), column, self._levels)
        law = self.families.bound_law
        valleys = [] if self.way == "vanishing" else self.families.valleys
        power = 2 / valleys[0].degree if valleys else 2.0 if self.way == "crossing" else 1.0
        # Chains must start in every branch, however few draws are near it.
        several = valleys if len(valleys) > 1 and self.way == "rays" else []
        points = law.draws.thinned(4)
        seeds = [points - 0.99 * valley.offsets(law, points) for valley in several]
        start, side = np.median(self._levels), self.grid.bound_side
        return Destination(
            lambda level: np.exp(np.minimum(-side * power * (level - start), 600)),
            Goal([column]),
            seeds=np.concatenate(seeds) if seeds else None,
        )

    def _aim(self, estimate: Estimate, target: Target, column: int) -> Estimate:
        if estimate.is_within(column, self._aimed_mcse):
            return estimate
        slack, survey = self.effort.slack, self.families.survey
        behind = target.middle - np.sign(target.distance) * target.deviation
        for paths in map(survey.checked, aim(target, self.terrain)):
            if not paths.usable:
                continue
            source = self.families.source(self.law, paths)
            source = replace(source, within=side_of(behind, target.distance))
            pilot = best_pilot(self.law, [source], Goal([column]), slack)
            if pilot and pilot.variance < MAX_AIMED_VARIANCE * slack**0.5:
                self.methods.append("aimed")
                self._chosen["point"] = source
                return merged(estimate, self._refine(pilot), column)
        # The lines were cut short in the hope of better paths.
        near = estimate.is_within(column, 1.2 * self.effort.rough_mcse)
        return self._with_point(estimate) if self._cut_short and not near else estimate

    def with_curve(self, estimate: Estimate) -> Estimate:
        """Move prior draws under the posterior, if the two are far apart."""
        columns = self.grid.bulk_columns
        middle = np.array([np.mean(self.grid.bulk)])
        bulk = estimate[columns]
        if not len(self.grid.node_levels) and not self.grid.item_half_width:
            return estimate
        under = np.mean((self._levels > self.grid.bulk[0]) & (self._levels < self.grid.bulk[1]))
        if under > OVERLAP or np.mean(bulk.trusted & (bulk.mcse < 3 * self._poor_mcse)) > 0.8:
            return estimate
        destination = _towards(middle, middle, columns[len(columns) // 2], self._levels)
        return self._pull(self.law, estimate, destination, self._pulled_sources, None)

    def _pulled_sources(self, law: ScalarLaw, tilt: PointFunction) -> Iterator[Source | None]:
        if self.layout.has_masses and (source := over_integers(law, self.grid, tilt)):
            yield source
            if _unseen_atoms(law, self.grid, self.layout.atoms)[self.grid.null_columns].any():
                return
        if self.layout.smooth:
            yield from self.families.inside(law, tilt)

    def _pull(
        self,
        law: ScalarLaw,
        estimate: Estimate,
        destination: Destination,
        sources: Callable,
        audit: Callable[[Source, float], bool] | None,
    ) -> Estimate:
        (column,) = destination.goal.key
        usable = estimate.is_within(column, USABLE_MCSE)
        if usable and not self.effort.affords_sampling(len(law.density.continuous)):
            return estimate
        if self._unmixed or not any(sources(law, np.zeros_like)):
            return estimate
        terrain = self.terrain if law is self.law else Terrain(law.density, law.draws, self.rng)
        grid, self.has_pulled = self.grid, True
        straddled = self._branches_at_corners and not grid.bound_side
        destination = replace(destination, branches=self.families.survey.turns, straddled=straddled)
        pulled = pull(law, terrain, grid, destination, sources, audit, self.effort, self.rng)
        if pulled is None:
            self._unmixed = destination.branches
            return estimate
        self.methods.append("umbrella")
        if column in grid.null_columns and pulled.is_within(column, USABLE_MCSE):
            # A check vouches for no more than it can resolve.
            gap = pulled.log[column] - estimate.log[column]
            self._doubt = float(np.fmin(np.hypot(pulled.mcse[column], gap) / 1.5, UNCONFIRMED))
        if not self.covered:
            pulled = beside(pulled, estimate, [column, *grid.limit_columns])
        # The combinations of several coordinates' modes are too many to search for.
        if self._has_spikes and not (self.covered and estimate.trusted[column]):
            pulled = widened(pulled, np.full(len(pulled.log), UNSEARCHED))
        return merged(estimate, pulled, column)


def _method(source: Source) -> str:
    if not isinstance(source, OnPaths):
        return "enumeration"
    return "rays" if source.paths.kind in ("rays", "dilation") else "lines"


def _unseen_atoms(law: ScalarLaw, grid: Grid, atoms: Array) -> Array:
    """Mark the columns with an atom that no draw is on, if integer coordinates may lead to it.

    Paths keep those coordinates fixed, so they would miss the atom without any sign of it.
    """
    columns = np.zeros(2 * grid.cells - 1, dtype=bool)
    if not law.density.continuous.all():
        unseen = [atom for atom in atoms if np.isclose(law.values, atom, 1e-9, 0).sum() < 5]
        columns[np.searchsorted(grid.edges, unseen, side="right")] = True
    return np.r_[columns, grid.null_groups @ columns]


def _towards(starts: Array, stops: Array, column: int, levels: Array) -> Destination:
    """Aim at the nearest of some intervals of levels."""
    scale = np.std(levels) or 1.0

    def distance(level: Array) -> Array:
        gaps = np.maximum(np.maximum(starts - level[..., None], level[..., None] - stops), 0)
        return np.minimum(gaps.min(axis=-1) / scale, 1e150) ** 2

    return Destination(distance, Goal([column]))
