"""The families of paths that may serve one law of a quantity, the likeliest to do well first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_relbelief.core.aiming import gradient_lines
from pymc_relbelief.core.conditioning import OnPaths, side_of
from pymc_relbelief.core.frames import Survey
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import Array, PointFunction, ScalarLaw
from pymc_relbelief.core.paths import (
    Paths,
    axis_lines,
    lines_to_bound,
    rays,
    regression_lines,
    sheets,
)
from pymc_relbelief.core.terrain import Terrain
from pymc_relbelief.core.valley import Valley, find_valleys


@dataclass
class Families:
    """Paths are fitted only when they are asked for. The methods also take pulled draws."""

    law: ScalarLaw
    bound_law: ScalarLaw  # the same, in coordinates in which a scale can reach zero
    terrain: Terrain
    grid: Grid
    atoms: Array
    distance: float  # of the hypothesis or the posterior from the draws, in standard deviations
    rng: np.random.Generator
    by_gradient: bool  # whether the density's gradient should give the first lines
    frames_only: bool  # whether single lines have failed an audit

    @cached_property
    def valleys(self) -> list[Valley]:
        """The branches of the set on which the quantity is at its bound, if it has one."""
        support = self.grid.support
        finite = [side for side in (-1, 1) if np.isfinite(support.bound(side))]
        if not self.grid.bound_side and len(finite) != 1:
            return []
        side = self.grid.bound_side or finite[0]
        return find_valleys(self.bound_law, support.bound(side), side, self.rng)

    @property
    def has_rays(self) -> bool:
        """Whether there is a valley that lines would pass by. They cross one of rank 1."""
        return bool(self.valleys) and len(self.valleys[0].normals) > 1

    @cached_property
    def survey(self) -> Survey:
        """What is known of the quantity's turns around the law's own draws."""
        return Survey(self.law, self.grid, self.atoms, self.distance, self.rng, self.frames_only)

    def _survey(self, law: ScalarLaw) -> Survey:
        if law is self.law:
            return self.survey
        return Survey(law, self.grid, self.atoms, 0.0, self.rng, self.frames_only)

    @cached_property
    def _regression_lines(self) -> Paths:
        return regression_lines(self.law)

    @cached_property
    def _gradient_lines(self) -> Paths:
        return gradient_lines(self.law, self.terrain)

    @cached_property
    def _axis_lines(self) -> list[Paths]:
        return list(axis_lines(self.law))

    def _candidates(self, law: ScalarLaw) -> Iterator[Paths]:
        if law is not self.law:
            yield regression_lines(law)
            yield from axis_lines(law)
            return
        kinds = ["gradient"] * self.by_gradient + ["regression", "axis"]
        for kind in sorted(kinds, key=lambda kind: kind != self.terrain.favourite):
            if kind == "axis":
                yield from self._axis_lines
            else:
                yield self._gradient_lines if kind == "gradient" else self._regression_lines

    def lines(self, law: ScalarLaw) -> Iterator[Paths | None]:
        """Yield the paths that give what the grid asks for: single lines, None, then dear ones."""
        survey = self._survey(law)
        common_event = not len(self.grid.node_levels) and len(self.grid.edges) == 1
        for paths in () if self.frames_only else self._candidates(law):
            checked = survey.checked(paths)
            if checked.usable or common_event:
                yield checked
        if survey.turns or survey.varies:
            yield None
            if not self.frames_only and (spreading := survey.spreading):
                yield spreading
            yield from survey.frames

    def sheets(self) -> Paths | None:
        """Return lines along the best axis, side by side across the next, if both matter."""
        axes = {each.axis: each for each in self._axis_lines if each.axis is not None}
        checked = map(self.survey.checked, axes.values())
        inner = next((each for each in checked if each.monotone), None)
        outer = [axis for axis in axes if inner and axis != inner.axis]
        return sheets(self.law, inner, outer[0]) if inner and outer else None

    def source(self, law: ScalarLaw, paths: Paths, tilt: PointFunction | None = None) -> OnPaths:
        """Follow paths over the whole grid."""
        # A normal law falls by half the squared distance; another branch may be steeper.
        patience = self.distance**2 if tilt is None and self.distance > 2 else 0
        return OnPaths(law, paths, self.grid, tilt, patience=patience)

    def inside(self, law: ScalarLaw, tilt: PointFunction | None = None) -> Iterator[OnPaths | None]:
        """Yield sources that need not tend to a bound, and so stop short of the probes near it."""
        grid = self.grid
        within = side_of(grid.focus[0], -grid.bound_side) if grid.bound_side else (-np.inf, np.inf)
        for paths in self.lines(law):
            yield replace(self.source(law, paths, tilt), within=within) if paths else None
        if law.quantity is self.bound_law.quantity and self.has_rays:
            yield replace(self.to_bound("rays", law, tilt)[0], within=within)

    def law_for(self, way: str) -> ScalarLaw:
        """Return the law in the coordinates that suit a way to the bound."""
        return self.law if way == "crossing" else self.bound_law

    def to_bound(
        self, way: str, law: ScalarLaw | None = None, tilt: PointFunction | None = None
    ) -> list[OnPaths]:
        """Return the sources that reach the hypothesis's bound in one of three ways.

        A scale is "vanishing", "rays" come out of a valley, or lines are "crossing" one.
        """
        law = law or self.law_for(way)
        if way == "rays":
            families = [rays(law, self.valleys)] if self.valleys else []
        elif way == "crossing":
            families = self._survey(law).frames
        else:
            lines = lines_to_bound(law, self.grid.support.bound(self.grid.bound_side))
            families = [each for each in map(self._survey(law).checked, lines) if each.monotone]
        return [self.source(law, paths, tilt) for paths in families]
