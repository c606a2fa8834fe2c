"""The prior given the quantity's value: equation (6) of Baskurt and Evans.

A path through a prior draw crosses the level set at a few points. Weighted by the conditional
density of the level along that path, which holds the Jacobian, they follow the conditional prior.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pymc_relbelief.core.belief import Hypothesis
from pymc_relbelief.core.crossings import LevelPoints, level_points
from pymc_relbelief.core.laws import Array, Law, ScalarLaw
from pymc_relbelief.core.levels import resolve_levels
from pymc_relbelief.core.panels import PathFunction, Reach, fit_panels
from pymc_relbelief.core.paths import Paths, axis_lines, lines_to_bound, rays, regression_lines
from pymc_relbelief.core.support import Support, find_supports
from pymc_relbelief.core.valley import find_valleys

MIN_EFFECTIVE_POINTS = 20
ROUNDING = 1e-14
TRIAL_PATHS = 96
GAUSS_NODES, GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(12)
BOUND_GAP = 1e-6  # a bound is approached to this share of the quantity's scale
MIN_ATOM = 2e-3  # the least mass of a single value of an otherwise continuous quantity


@dataclass(frozen=True)
class Scale:
    """What kind of values the quantity takes under the prior."""

    support: Support
    atoms: Array  # the values that have mass
    discrete: bool  # whether there are no others
    gap: float  # how near to a bound its limit is taken

    @classmethod
    def of(cls, law: ScalarLaw, resolution: float, rng: np.random.Generator) -> Scale:
        """Read the scale off prior draws. `resolution` is the least difference that matters."""
        values, counts = np.unique(law.values, return_counts=True)
        gradient = np.nan_to_num(law.quantity_gradient(law.draws.thinned(256))[1])
        # A gradient may be missing, so values that rarely repeat are continuous all the same.
        if not np.any(gradient * law.density.continuous) and len(values) < len(law.values) / 2:
            return cls(Support(), values, True, 0.0)
        vector = Law(
            law.density,
            law.draws,
            lambda points: law.quantity(points)[:, None],
            lambda points, _: law.quantity_gradient(points),
            law.values[:, None],
        )
        atoms = counts >= MIN_ATOM * len(law.values)
        rest = law.values[~np.isin(law.values, values[atoms])]
        spread = float(np.ptp(np.quantile(rest, [0.25, 0.75]))) if len(rest) else np.inf
        support = find_supports(vector, rng)[0]
        return cls(support, values[atoms], False, BOUND_GAP * min(spread, resolution))

    def atom_at(self, value: float) -> float | None:
        """Return the atom that equals `value` up to rounding."""
        near = np.isclose(self.atoms, value, rtol=ROUNDING, atol=ROUNDING)
        return float(self.atoms[near][0]) if near.any() else None

    def level(self, value: Array | float) -> Array:
        """Map values to the unbounded scale, on which a bound lies just inside itself."""
        inside = np.clip(value, self.support.low + self.gap, self.support.high - self.gap)
        return self.support.level(np.where(self.at_bound(value), inside, value))

    def at_bound(self, value: Array | float) -> Array:
        """Whether each value is a bound, up to rounding."""
        return np.asarray((value <= self.support.low) | (value >= self.support.high))

    def shifted(self, value: float, offset: float) -> float | None:
        """Return the nearest possible value that lies at least `offset` away, on its side."""
        if self.discrete:
            distance = (self.atoms - value) * np.sign(offset)
            far = np.flatnonzero(distance >= abs(offset) * (1 - 1e-9))
            return float(self.atoms[far[np.argmin(distance[far])]]) if len(far) else None
        moved, slack = value + offset, 1e-9 * abs(offset)
        if not self.support.low - slack <= moved <= self.support.high + slack:
            return None
        return float(np.clip(moved, self.support.low, self.support.high))


@dataclass(frozen=True)
class Condition:
    """The prior within a set that has mass, or else on a level set."""

    hypothesis: Hypothesis
    has_mass: bool
    level: float
    log_prior: float  # the mass, or the density of the level
    mcse: float
    weights: Array
    locate: Callable[[Array], Array]  # indices of the weights -> points of the marginal law

    @property
    def effective_points(self) -> float:
        """How many independent draws the weighted points are worth."""
        return float(1 / np.sum(self.weights**2)) if len(self.weights) else 0.0

    @property
    def usable(self) -> bool:
        """Whether the points can stand for the conditional prior."""
        return self.effective_points >= MIN_EFFECTIVE_POINTS

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Resample the points systematically."""
        spokes = (rng.permutation(count) + rng.random()) / count
        picks = np.searchsorted(np.cumsum(self.weights), spokes)
        return self.locate(np.minimum(picks, len(self.weights) - 1))


def condition(
    law: ScalarLaw,
    scale: Scale,
    hypotheses: Sequence[Hypothesis],
    paths: int,
    rng: np.random.Generator,
) -> dict[Hypothesis, Condition]:
    """Condition the prior on each hypothesis, using at most `paths` paths."""
    found, points = {}, []
    for hypothesis in dict.fromkeys(hypotheses):
        if not hypothesis.is_point or scale.discrete or scale.atom_at(hypothesis.low) is not None:
            found[hypothesis] = _restrict(law, hypothesis)
        else:
            points.append(hypothesis)
    if not points:
        return found
    points.sort(key=lambda hypothesis: hypothesis.low)
    values = np.array([hypothesis.low for hypothesis in points])
    levels = scale.level(values)
    families = [regression_lines(law), *other_paths(law, scale, values, rng)]
    order = law.draws.spread_order
    trial, rows = order[-TRIAL_PATHS:], order[:paths]
    spreads = [
        path_spread(
            cross(family.through(law, trial, scale.support), len(trial), levels).by_path(
                len(trial), len(levels)
            )
        )
        for family in families
    ]
    overall = int(np.argmin(np.mean(spreads, axis=1)))
    # Another family costs another pass, so a level gets its own only for a clear gain.
    gain = spreads[overall] - np.min(spreads, axis=0)
    chosen = np.where(gain > 1, np.argmin(spreads, axis=0), overall)
    for index in np.unique(chosen):
        family, group = families[index], np.flatnonzero(chosen == index)
        evaluate = family.through(law, rows, scale.support)
        crossings = cross(evaluate, len(rows), levels[group], sharp=True)
        for edge, member in enumerate(group):
            found[points[member]] = _on_level(
                law, family, rows, crossings, edge, points[member], levels[member]
            )
    return found


def other_paths(
    law: ScalarLaw, scale: Scale, values: Array, rng: np.random.Generator
) -> list[Paths]:
    """Return the families of paths, besides regression lines, that may reach `values` well."""
    if law.density.continuous.sum() == 1 and not scale.at_bound(values).any():
        return []
    families = list(axis_lines(law))
    for side in (-1, 1):
        bound = scale.support.bound(side)
        if np.any(side * values >= side * bound):
            lines = lines_to_bound(law, bound)
            valleys = [] if lines else find_valleys(law, bound, side, rng)
            families += [rays(law, valleys[:1])] if valleys else lines
    return families


def path_spread(log_densities: Array) -> Array:
    """Score each row of densities by the log of its relative variance: lower is better."""
    count = log_densities.shape[1]
    squares = np.sum(special.softmax(log_densities, axis=1) ** 2, axis=1)
    return np.log(np.nan_to_num(count * squares - 1, nan=4 * count) + 0.05)


def cross(evaluate: PathFunction, count: int, levels: Array, sharp: bool = False) -> LevelPoints:
    """Find every crossing of the ascending `levels` on `count` paths.

    With `sharp`, densities are evaluated afresh and not interpolated, so that ties can be told.
    """
    focus = levels[:, None] if len(levels) < 4 else np.zeros((0, 1))
    reach = Reach(levels[0], levels[-1], focus, edges=levels, turns=False)
    panels = fit_panels(evaluate, count, reach)
    panels = resolve_levels(panels, lambda path, positions: evaluate(path, positions)[1], reach)
    if sharp:
        at_nodes, _ = evaluate(
            panels.path, panels.middle + panels.half_width * GAUSS_NODES[:, None]
        )
        log_mass = special.logsumexp(at_nodes, 0, GAUSS_WEIGHTS[:, None] * panels.half_width)
        panels = replace(panels, log_mass=log_mass)
    found = level_points(panels, count, levels)
    if not sharp or not len(found.path):
        return found
    joint = evaluate(found.path, found.position[None])[0][0]
    return replace(found, log_density=found.log_density + joint - found.log_joint, log_joint=joint)


def contains(hypothesis_low: Array | float, hypothesis_high: Array | float, values: Array) -> Array:
    """Mark the values in a closed set, up to rounding."""
    slack = ROUNDING * (np.abs(values) + (hypothesis_low == hypothesis_high))
    return np.asarray((values + slack >= hypothesis_low) & (values - slack <= hypothesis_high))


def _restrict(law: ScalarLaw, hypothesis: Hypothesis) -> Condition:
    rows = np.flatnonzero(contains(hypothesis.low, hypothesis.high, law.values))
    share = len(rows) / len(law.values)
    return Condition(
        hypothesis,
        True,
        np.nan,
        float(np.log(share)),
        float(np.sqrt((1 - share) / max(len(rows), 1))),
        np.full(len(rows), 1 / max(len(rows), 1)),
        lambda picks: law.draws.points[rows[picks]],
    )


def _on_level(
    law: ScalarLaw,
    family: Paths,
    rows: Array,
    crossings: LevelPoints,
    edge: int,
    hypothesis: Hypothesis,
    level: float,
) -> Condition:
    mine = crossings.edge == edge
    path, position = crossings.path[mine], crossings.position[mine]
    log_total = np.logaddexp.reduce(crossings.log_density[mine])
    weights = np.exp(crossings.log_density[mine] - log_total)
    variance = np.sum(np.bincount(path, weights) ** 2) - 1 / len(rows)

    def locate(picks: Array) -> Array:
        bundle = family.through(law, rows[path[picks]], Support())
        return bundle.points(np.arange(len(picks)), position[picks])

    log_prior = float(log_total - np.log(len(rows)))
    mcse = float(np.sqrt(max(variance, 0)))
    return Condition(hypothesis, False, float(level), log_prior, mcse, weights, locate)
