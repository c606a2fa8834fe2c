"""What the core knows of a model: densities, draws and quantities on a flat space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
PointFunction = Callable[[Array], Array]


@dataclass(frozen=True)
class Density:
    """An unnormalised log density. Every callable takes points of shape (n, dimension)."""

    log: PointFunction
    log_and_gradient: Callable[[Array], tuple[Array, Array]]
    continuous: Array  # False for the coordinates that hold integers
    cost: float  # array operations per point: budgets use this, never a clock
    factors: PointFunction | None = None  # the summands of `log`, one a column


@dataclass(frozen=True)
class Draws:
    """Points from a density, stored chain after chain."""

    points: Array
    chains: int = 0  # 0 for independent draws

    def spread_order(self) -> Array:
        """Order the rows so that each leading part is an even thinning of every chain."""
        total = len(self.points)
        if not self.chains:
            return np.arange(total)
        length = total // self.chains
        positions = np.argsort(np.arange(length) * (np.sqrt(5) - 1) / 2 % 1)
        return (positions[:, None] + length * np.arange(self.chains)).ravel()

    def thinned(self, count: int) -> Array:
        """Return at most `count` points, spread over all the chains."""
        return self.points[self.spread_order()[:count]]


@dataclass(frozen=True)
class Law:
    """The prior or the posterior, with the elements of one quantity as functions on it."""

    density: Density
    draws: Draws
    quantity: PointFunction  # (n, dimension) -> (n, elements)
    quantity_gradient: Callable[[Array, int], tuple[Array, Array]]  # of one element
    values: Array  # the quantity at the draws
    blocks: Sequence[slice] = ()  # the coordinates of each variable

    def element(self, index: int) -> "ScalarLaw":
        """Restrict the quantity to one element."""
        return ScalarLaw(
            self.density,
            self.draws,
            lambda points: self.quantity(points)[:, index],
            lambda points: self.quantity_gradient(points, index),
            self.values[:, index],
        )


@dataclass(frozen=True)
class ScalarLaw:
    """The prior or the posterior, with one scalar quantity."""

    density: Density
    draws: Draws
    quantity: PointFunction
    quantity_gradient: Callable[[Array], tuple[Array, Array]]
    values: Array

    def relevant_coordinates(self) -> Array:
        """Mark the coordinates that the quantity depends on."""
        points = self.draws.thinned(16)
        gradient = self.quantity_gradient(points)[1]
        return np.any(np.nan_to_num(gradient) != 0, axis=0) & self.density.continuous
