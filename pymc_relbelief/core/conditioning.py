"""Estimate a quantity's law by averaging its conditional laws, one for each draw.

A draw's conditional law is exact on a path through it, or over the values of its integer
coordinates. The average has the right mean for any such choice, and far less variance than a
histogram of the draws.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_relbelief.core.crossings import conditional_terms, level_points
from pymc_relbelief.core.effort import Effort
from pymc_relbelief.core.estimates import (
    REPLICATES,
    Estimate,
    Terms,
    average,
)
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, Density, Draws, PointFunction, ScalarLaw
from pymc_relbelief.core.levels import resolve_levels
from pymc_relbelief.core.panels import MASS_TOLERANCE, Panels, Reach, fit_panels
from pymc_relbelief.core.paths import Bundle, Paths

# rows of the draws -> their terms, and the number of density evaluations that took
type Source = Callable[[Array], tuple[Terms, float]]

PILOT_DRAWS = 64
BATCH_EVALUATIONS = 40_000
GOOD_VARIANCE = 0.04  # relative variance of the terms at which no other source is tried
FAIR_VARIANCE = 0.5  # and at which the draws give an error of about 0.01
POOR_VARIANCE = 2.0  # and at which they do not serve, however much larger it is
PILOT_WORK = 1e6  # array operations above which a pilot counts as dear
CURVE_WEIGHT = 1 / 8  # a point of the curve needs less precision than the evidence
OVERHEAD = 300  # array operations that the quadrature takes for each evaluation
COLUMN_COST = 100  # and for each column of a draw's terms
COORDINATE_COST = 4  # and for each coordinate of a point,
SHORT_ROW = 64  # of which the first so many cost four times that, as measured
DRAW_EVALUATIONS = 4e5  # about what a call affords; it matters only if the draws can take them
PLAIN_EVALUATIONS = 60  # on a path along which all is smooth
FLAT_DRAWS = 2000  # which miss a share of 0.003 once in 400 runs
RARE_TERMS = 1.0  # the error in their number: five would all be missed once in 150 runs
NARROW_COST = 0.7  # the share of a curve's evaluations that one level takes
MAX_OVERRUN = 2.5
MAX_COMBINATIONS = 1024


@dataclass(frozen=True)
class OnPaths:
    """The source that conditions on paths. They are followed only to the edges `within`."""

    law: ScalarLaw
    paths: Paths
    grid: Grid
    tilt: PointFunction | None = None
    within: tuple[float, float] = (-np.inf, np.inf)
    patience: float = 0.0  # see `Reach`

    def __call__(self, rows: Array) -> tuple[Terms, float]:
        """Return the terms of these draws, and the number of evaluations."""
        grid, (low, high) = self.grid, self.within
        reached = (grid.edges > low) & (grid.edges < high)
        focus = grid.focus[(grid.focus > low) & (grid.focus < high)]
        bundle = self.paths.through(self.law, rows, grid.support)
        panels = self._panels(bundle, grid.edges[reached], focus, grid.null_cells is not None)
        shares = bundle.shares if self.paths.is_frame else None
        (terms,) = conditional_terms(panels, len(rows), [grid.edges], self.paths.per_draw, shares)
        terms = terms.with_sums(grid.null_groups)
        bounded = np.append(reached, reached[-1]) & np.append(reached[0], reached)
        terms.values[:, np.flatnonzero(~np.append(bounded, reached))] = 0
        law = self.law
        glance = law.cost + _layout_cost(law.density) + 0.6 * OVERHEAD
        return terms, bundle.evaluations + bundle.glances * glance / (
            point_cost(law.density) + OVERHEAD
        )

    def landings(
        self, rows: Array, level: float, points: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Return where the paths meet a level: whose they are, the points, and their log terms."""
        bundle = self.paths.through(self.law, rows, self.grid.support, points)
        levels, per_draw = np.array([level]), self.paths.per_draw
        panels = self._panels(bundle, levels, levels)
        found = level_points(
            panels, len(bundle.origins), levels, 1 if self.paths.is_frame else per_draw
        )
        logs = found.log_density
        if self.paths.is_frame:
            logs = logs + np.log(bundle.shares(found.path, found.position))
        return found.path // per_draw, bundle.points(found.path, found.position), logs

    def _panels(self, bundle: Bundle, edges: Array, focus: Array, tails: bool = False) -> Panels:
        turns = not self.paths.monotone
        # With one coordinate there are few paths, and no error but that of their quadrature.
        tolerance = MASS_TOLERANCE / (10 if self.law.density.is_univariate else 1)
        reach = Reach(
            edges[0], edges[-1], focus[:, None], tails, edges, turns, self.grid.support,
            self.patience, self.law.corners, tolerance,
        )  # fmt: skip
        panels = fit_panels(bundle, len(bundle.origins), reach, self.tilt, bundle.landmarks())
        return resolve_levels(panels, bundle.levels, reach, self.law.guards and bundle.guards)


def side_of(level: float, side: float) -> tuple[float, float]:
    """Return the range above a level for a positive `side`, and else the range below it."""
    return (level, np.inf) if side > 0 else (-np.inf, level)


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

    def source(rows: Array) -> tuple[Terms, float]:
        points = np.repeat(law.draws.points[rows], len(combinations), axis=0)
        points[:, list(choices)] = np.tile(combinations, (len(rows), 1))
        log_density = law.density.log(points)
        allowed = np.flatnonzero(np.isfinite(log_density))
        levels = grid.support.level(law.quantity(points[allowed]))
        drawn = log_density.copy()
        drawn[allowed] += 0 if tilt is None else tilt(levels)
        row = allowed // len(combinations)
        logs = log_density[allowed] - np.logaddexp.reduce(drawn.reshape(len(rows), -1), 1)[row]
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
class Goal:
    """The columns to get right: `key` ones, which the evidence rests on, and those of a curve."""

    key: Sequence[int]
    curve: Sequence[int] | Array = ()
    key_weight: float = 1.0

    def variances(self, terms: Terms) -> tuple[float, float]:
        """Return the weighted relative variances of the key columns' terms and of the curve's."""
        variance = np.minimum(terms.relative_variance(), len(terms.values))
        along = np.sort(variance[list(self.curve)])
        return (
            self.key_weight * variance[list(self.key)].max(initial=0),
            CURVE_WEIGHT * along[int(0.8 * len(along))] if len(along) else 0.0,
        )


@dataclass(frozen=True)
class Pilot:
    """A source, tried on the first few draws."""

    source: Source
    goal: Goal
    terms: Terms
    evaluations: float

    @property
    def variance(self) -> float:
        """The relative variance of the terms that the goal names."""
        return sum(self.goal.variances(self.terms))

    @property
    def key_variance(self) -> float:
        """The relative variance of the terms that the evidence rests on."""
        return self.goal.variances(self.terms)[0] / self.goal.key_weight

    @property
    def draws(self) -> int:
        """How many draws it has the terms of."""
        return len(self.terms.values)

    @property
    def evaluations_per_draw(self) -> float:
        """What the source takes for each draw."""
        return self.evaluations / self.draws

    def log_mean(self, column: int) -> float:
        """Return the log of a column's mean without its largest term, which may be luck."""
        values = np.sort(self.terms.values[:, column])[:-1]
        return float(np.log(values.mean()) + self.terms.shift[column])

    def mean(self, law: ScalarLaw) -> Estimate:
        """Average the terms."""
        rows = law.order()[: self.draws]
        found = average(self.terms, rows, law.draws.chains, self.goal.key)
        if not _may_differ_rarely(law):
            return found
        return replace(found, mcse=np.hypot(found.mcse, RARE_TERMS / self.draws))

    def narrowed(self, grid: Grid, goal: Goal) -> Pilot:
        """Return the same paths and terms for a grid with only a few of the edges."""
        assert isinstance(self.source, OnPaths)
        terms = self.terms.sums(self.source.grid.groups_of(grid))
        return Pilot(replace(self.source, grid=grid), goal, terms, NARROW_COST * self.evaluations)

    def effort(self, draws: int) -> float:
        """Return the variance times the evaluations for a draw. Few draws make the first dearer."""
        if self.variance >= self.draws / 2:  # too few terms to tell
            return np.inf
        key, curve = self.goal.variances(self.terms)
        if self.goal.key_weight < 1:  # a point that these serve badly gets paths of its own
            key = min(key, self.goal.key_weight * POOR_VARIANCE)
        return (key + curve) * (self.evaluations_per_draw + DRAW_EVALUATIONS / draws)


def _may_differ_rarely(law: ScalarLaw) -> bool:
    """Whether terms may be all alike, but for the few draws that lie past a corner."""
    return law.corners and law.relevant_coordinates.sum() > 1


def whole_rounds(draws: Draws, count: float) -> int:
    """Round a number of draws up so that each chain gives as many."""
    chains = max(draws.chains, 1)
    return min(int(np.ceil(count / chains)) * chains, len(draws.points))


def point_cost(density: Density) -> float:
    """Return the array operations that it takes to lay out one point and evaluate it."""
    return density.cost + _layout_cost(density)


def _layout_cost(density: Density) -> float:
    dimension = len(density.continuous)
    return COORDINATE_COST * (dimension + 3 * min(dimension, SHORT_ROW))


def _thrifty_pilot(source: OnPaths, goal: Goal, rows: Array) -> Pilot:
    """Try paths whose cost may be anything on a few of the rows, then on as many as it allows."""
    first = whole_rounds(source.law.draws, REPLICATES)
    terms, evaluations = source(rows[:first])
    total = min(whole_rounds(source.law.draws, first * BATCH_EVALUATIONS / evaluations), len(rows))
    if total < 2 * first:
        return Pilot(source, goal, terms, evaluations)
    more, spent = source(rows[first:total])
    return Pilot(source, goal, Terms.stack([terms, more]), evaluations + spent)


def best_pilot(
    law: ScalarLaw,
    sources: Iterable[Source | Pilot | None],
    goal: Goal,
    slack: float = 1.0,
    enough: float = 0.0,
    tried: list[Pilot] | None = None,
) -> Pilot | None:
    """Try sources in turn until one is good, and return the best for its cost.

    Those after a None are dear, and are tried only if none so far is fair. A pilot stands for a
    source that was tried before. All the pilots are added to `tried`.
    """
    size = max(PILOT_DRAWS * (4 if law.density.cost < OVERHEAD else 1) / slack, REPLICATES)
    # With one coordinate, all the paths are the same.
    size = REPLICATES if law.density.is_univariate else size
    order, best = law.order(), None
    for source in sources:
        if source is None:
            if best and best.variance < FAIR_VARIANCE * slack**0.5:
                break
            continue
        rows = order[: whole_rounds(law.draws, size)]
        if isinstance(source, Pilot):
            pilot = source
        elif isinstance(source, OnPaths) and (
            source.paths.per_draw > 1 or not source.paths.monotone
        ):
            pilot = _thrifty_pilot(source, goal, rows)
        else:
            pilot = Pilot(source, goal, *source(rows))
        if tried is not None:
            tried.append(pilot)
        if best is None or pilot.effort(len(order)) < best.effort(len(order)):
            best = pilot
        # The dearer a pilot is, the more reason another one needs.
        dearness = min(pilot.evaluations, 40 * len(rows)) * point_cost(law.density) / PILOT_WORK
        good, each = GOOD_VARIANCE * np.clip(dearness, slack, 40), best.evaluations_per_draw
        # Paths that take many evaluations get few draws, and so need a smaller variance.
        if best.variance < max(good * min(4 * PLAIN_EVALUATIONS / each, 1), enough):
            break
    return best


def refine(law: ScalarLaw, pilot: Pilot, effort: Effort, give_up: float = np.inf) -> Pilot:
    """Add draws to a pilot until the error or the budget says to stop.

    No work goes to key columns whose error would stay above `give_up`.
    """
    order, goal = law.order(), pilot.goal
    evaluations, columns = pilot.evaluations_per_draw, pilot.terms.values.shape[1]
    per_draw = evaluations * (point_cost(law.density) + OVERHEAD) + columns * COLUMN_COST
    # A sheet is already an average over many lines.
    pooled = isinstance(pilot.source, OnPaths) and pilot.source.paths.lattice
    fewest = REPLICATES if pooled or law.density.is_univariate else effort.min_draws
    fewest = min(fewest, max(6 * BATCH_EVALUATIONS / evaluations, PILOT_DRAWS))
    # A line that is flat in places leaves an event's other conditions to the draws.
    flat = isinstance(pilot.source, OnPaths) and pilot.source.paths.is_partly_flat
    fewest = min(FLAT_DRAWS, len(order)) if flat and not law.density.is_univariate else fewest
    affordable = max(effort.work / per_draw, fewest)
    utmost = usual = min(3 * max(affordable, fewest * effort.slack**0.5), len(order))
    if evaluations > 2 * PLAIN_EVALUATIONS or effort.turns:
        # Turns and spikes make paths dear, but no dearer than they make any other route.
        utmost = min(utmost * MAX_OVERRUN, len(order))
    while sum(variances := goal.variances(pilot.terms)) > 1e-6 or flat or _may_differ_rarely(law):
        hopeless = variances[0] > goal.key_weight * give_up**2 * utmost
        variance = variances[1] if hopeless else sum(variances)
        wanted = min(variance / effort.target_mcse**2, affordable)
        # Beyond the usual limit, only the evidence is worth more work.
        wanted = max(wanted, min(variance / effort.rough_mcse**2, usual), fewest)
        if not hopeless:
            wanted = max(wanted, min(variances[0] / effort.rough_mcse**2, utmost))
        # Skewed terms show their variance late, so look again before spending it all.
        total = whole_rounds(law.draws, min(wanted, 6 * pilot.draws))
        if total <= 1.2 * pilot.draws:
            break
        pilot = extend(law, pilot, total)
    return pilot


def extend(law: ScalarLaw, pilot: Pilot, total: int) -> Pilot:
    """Add the terms of further draws, up to this many in all."""
    order, each = law.order()[:total], pilot.evaluations_per_draw
    batch = BATCH_EVALUATIONS / min(each, PLAIN_EVALUATIONS + each / 5)
    batch = int(np.clip(batch, PILOT_DRAWS, 4096))
    parts = [pilot.source(order[i : i + batch])[0] for i in range(pilot.draws, total, batch)]
    terms = Terms.stack([pilot.terms, *parts])
    return replace(pilot, terms=terms, evaluations=each * len(terms.values))
