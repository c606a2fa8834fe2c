"""The families of paths that may serve one law of a quantity, the likeliest to do well first."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pymc_relbelief.core.aiming import gradient_lines
from pymc_relbelief.core.conditioning import OnPaths, side_of
from pymc_relbelief.core.grid import Grid
from pymc_relbelief.core.laws import PointFunction, ScalarLaw
from pymc_relbelief.core.paths import Paths, axis_lines, lines_to_bound, rays, regression_lines
from pymc_relbelief.core.terrain import Terrain
from pymc_relbelief.core.valley import Valley, find_valley


@dataclass
class Families:
    """Paths are fitted only when they are asked for. The methods also take pulled draws."""

    law: ScalarLaw
    bound_law: ScalarLaw  # the same, in coordinates in which a scale can reach zero
    terrain: Terrain
    grid: Grid
    rng: np.random.Generator
    by_gradient: bool  # whether the density's gradient should give the first lines
    by_rays: bool  # whether the bound lies in a valley, and not where a scale vanishes

    @cached_property
    def valley(self) -> Valley | None:
        """The set on which the quantity is at its bound, if it has one."""
        support = self.grid.support
        finite = [side for side in (-1, 1) if np.isfinite(support.bound(side))]
        if not self.grid.bound_side and len(finite) != 1:
            return None
        side = self.grid.bound_side or finite[0]
        return find_valley(self.bound_law, support.bound(side), side, self.rng)

    @cached_property
    def _regression_lines(self) -> Paths:
        return regression_lines(self.law)

    @cached_property
    def _gradient_lines(self) -> Paths:
        return gradient_lines(self.law, self.terrain)

    def lines(self, law: ScalarLaw) -> Iterator[Paths]:
        """Yield the families of straight lines."""
        kinds = ["regression", "axis"]
        if law is self.law:
            kinds = ["gradient", *kinds] if self.by_gradient else kinds
            kinds.sort(key=lambda kind: kind != self.terrain.favourite)
        for kind in kinds:
            if kind == "axis":
                yield from axis_lines(law)
            elif kind == "gradient":
                yield self._gradient_lines
            else:
                yield self._regression_lines if law is self.law else regression_lines(law)

    def inside(self, law: ScalarLaw, tilt: PointFunction | None = None) -> Iterator[OnPaths]:
        """Yield sources that need not tend to a bound, and so stop short of the probes near it."""
        grid = self.grid
        within = side_of(grid.focus[0], -grid.bound_side) if grid.bound_side else (-np.inf, np.inf)
        source = partial(OnPaths, law, grid=grid, tilt=tilt, within=within)
        yield from map(source, self.lines(law))
        if tilt is None and law is self.bound_law and self.valley:
            yield source(rays(law, self.valley))

    def to_bound(self, law: ScalarLaw, tilt: PointFunction | None = None) -> list[OnPaths]:
        """Return the sources that tend to the hypothesis's bound."""
        if self.by_rays:
            families = [rays(law, self.valley)] if self.valley else []
        else:
            families = lines_to_bound(law, self.grid.support.bound(self.grid.bound_side))
        return [OnPaths(law, paths, self.grid, tilt) for paths in families]
