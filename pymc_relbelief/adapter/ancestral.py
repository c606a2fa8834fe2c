"""Simulated draws of a prior as points, and the test that they follow its density."""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.adapter.space import Space, flatten
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.core.balance import in_balance
from pymc_relbelief.core.laws import Array, Density
from pymc_relbelief.core.overflow import redraw_tails

TESTED_DRAWS = 4000  # which show a scale that is wrong by a sixth
TESTED_VALUES = 2e5  # a large prior is tested on fewer draws, down to a quarter of those
MAX_LOST = 0.002  # of the prior's mass; leaving it out changes RB by less than any stated error
MAX_OUTSIDE = 0.01  # of the draws, at which a density may underflow to 0
MOVES_SEED = 2**61 - 1  # one that no user picks: moves from the draws' own stream are biased
ROUNDED = 30.0  # a logit, or a log density, at which neighbouring values round to one


@dataclass(frozen=True)
class Simulated:
    """The usable draws of some free variables."""

    space: Space
    points: Array
    overflow: tuple[str, float] | None  # a variable too extreme to compute with, and how often
    piled: list[str]  # the variables that have an atom on a bound
    zeros: bool  # whether part of a simplex has rounded to 0


class Ancestral:
    """Draws free variables, each given its parents, which must be among them."""

    def __init__(self, view: ModelView, names: list[str]) -> None:
        self._view, self._names = view, names
        self.simulator = view.simulator(tuple(names))
        self._restricted = [name for name in names if view.restricts(name)]
        self._has_density = not view.depends_on_data(names)

    def draw(self, count: int, rng: np.random.Generator) -> Simulated:
        """Simulate `count` draws, and keep those that the transforms allow."""
        view = self._view
        values = dict(zip(self._names, self.simulator({}, count, rng), strict=True))
        unconstrained = view.unconstrain(values, clamp=not self._has_density)
        space = Space.of(unconstrained)
        points = space.pack(unconstrained)
        valid, overflow = np.isfinite(points).all(axis=1), None
        piled: list[str] = []
        if not valid.all() and self._has_density:
            points, valid, overflow, piled = self._with_tails(space, points, values, rng)
        if self._restricted:
            # A transform conditions the joint prior, so whole draws are rejected.
            drawn, kept = (
                flatten([arrays[name] for name in self._restricted])
                for arrays in (values, view.constrain(space, points))
            )
            valid &= np.isclose(drawn, kept, rtol=1e-4).all(axis=1)
        zeros = any(a.shape != unconstrained[n].shape and a.min() == 0 for n, a in values.items())
        return Simulated(space, points if valid.all() else points[valid], overflow, piled, zeros)

    def _with_tails(
        self, space: Space, points: Array, values: dict[str, Array], rng: np.random.Generator
    ) -> tuple[Array, Array, tuple[str, float] | None, list[str]]:
        """Give the draws that rounded onto a bound their places, and tell why some have none."""
        view, overflow, piled = self._view, None, []
        valid, extreme = np.ones(len(points), bool), np.zeros(len(points), bool)
        for name, columns in space.columns.items():
            log = view.density(space, view.joint_with(name)).log
            rounded = np.isinf(points[:, columns]).any(axis=1)
            if rounded.any() and view.transforms[view.free[name]] is not None:
                points = redraw_tails(points, columns, log, rng)
            lost = ~np.isfinite(points[:, columns]).all(axis=1)
            if (rows := (extreme | rounded) & ~lost).any():
                lost[rows], extreme[rows] = ~np.isfinite(log(points[rows])), True
            extreme |= ~np.isfinite(flatten([values[name]])).all(axis=1)
            if (share := np.mean(lost & valid & extreme)) > MAX_LOST:
                overflow = overflow or (name, float(share))
            elif np.mean(lost & valid & rounded) > MAX_LOST:
                piled.append(name)
            valid, extreme = valid & ~lost, extreme | rounded
        return points, valid, overflow, piled

    def misdrawn(self, drawn: Simulated) -> list[str]:
        """Name the variables whose draws do not follow their densities."""
        if drawn.piled or drawn.overflow or not self._has_density:
            return drawn.piled
        space, view, found, rng = drawn.space, self._view, [], np.random.default_rng(MOVES_SEED)
        points = drawn.points[: count_tested(len(space.continuous))]
        for name, columns in space.columns.items():
            # Rejecting whole draws ties a variable to its children too.
            ties = [*view.joint_with(name), *(space.names if self._restricted else ())]
            if not _follow(view.density(space, ties), points, columns, rng):
                found.append(name)
        return found


def count_tested(size: int) -> int:
    """Return on how many draws, of `size` values each, a sampler is tested."""
    return int(np.clip(TESTED_VALUES // size, TESTED_DRAWS // 4, TESTED_DRAWS))


def _follow(density: Density, points: Array, columns: slice, rng: np.random.Generator) -> bool:
    """Whether the draws lie in the density's support, have no atom, and are in balance."""
    if np.mean(density.log(points) == -np.inf) > MAX_OUTSIDE:
        return False
    if density.continuous[columns].all() and len(rows := _at_atoms(points[:, columns])):
        assert density.factors is not None
        if density.factors(points[rows]).max() < ROUNDED:
            return False
    return in_balance(density, points, columns, rng)


def _at_atoms(draws: Array) -> Array:
    """Return the rows that hold a value which keeps coming up."""
    run, ordered = max(int(MAX_LOST * len(draws)), 4), np.sort(draws, axis=0)
    tied = (ordered[run:] == ordered[:-run]) & (np.abs(ordered[run:]) < ROUNDED)
    atoms = np.where(tied, ordered[run:], -np.inf).max(axis=0, initial=-np.inf)
    return np.flatnonzero((draws == atoms).any(axis=1))
