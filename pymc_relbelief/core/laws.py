"""What the core knows of a model: densities, draws and quantities on a flat space."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type PointFunction = Callable[[Array], Array]

MAX_DIFFERENCED = 100
FITTING_DRAWS = 8000
TURN_DRAWS = 100


def robust_scale(points: Array) -> Array:
    """Return a standard deviation of each column that heavy tails do not inflate."""
    ordered = np.sort(points[:: max(len(points) // 500, 1)], axis=0)
    return (ordered[int(0.84 * len(ordered))] - ordered[int(0.16 * len(ordered))]) / 2


def differences(
    function: PointFunction, points: Array, nudges: Array, continuous: Array
) -> tuple[Array, Array]:
    """Return a function's values, and its gradients by forward differences.

    `nudges` holds a step for each coordinate, or for each coordinate of each point.
    """
    count, dimension = points.shape
    moved = np.repeat(points[:, None], dimension + 1, axis=1).astype(float, copy=False)
    axes = np.arange(dimension)
    moved[:, axes, axes] += nudges * continuous
    values = function(moved.reshape(-1, dimension)).reshape(count, -1)
    changes = values[:, :-1] - values[:, -1:]
    return values[:, -1], changes / nudges * (np.abs(changes) > 1e-14 * np.abs(values[:, -1:]))


@dataclass(frozen=True)
class Density:
    """An unnormalised log density. Every callable takes points of shape (n, dimension)."""

    log: PointFunction
    log_and_gradient: Callable[[Array], tuple[Array, Array]]
    continuous: Array  # False for the coordinates that hold integers
    cost: float  # array operations per point: budgets use this, never a clock
    factors: PointFunction | None = None  # the summands of `log`, one a column
    # Coordinates, and for each a value at or beside a spike or a separate mode of the density.
    landmarks: tuple[Array, Array] = field(default_factory=lambda: (np.zeros(0, int), np.zeros(0)))
    walled: bool = False  # whether it falls steeply at corners, which gradients do not foresee

    @property
    def is_univariate(self) -> bool:
        """Whether there is one coordinate, so that every line is the whole space."""
        return len(self.continuous) == 1


@dataclass(frozen=True)
class Draws:
    """Points from a density, stored chain after chain."""

    points: Array
    chains: int = 0  # 0 for independent draws

    @cached_property
    def scale(self) -> Array:
        """The spread of each coordinate."""
        return robust_scale(self.points)

    @cached_property
    def centred(self) -> Array:
        """The draws that directions are fitted to, less their median and with their tails cut."""
        points = self.points if self.chains else self.points[:FITTING_DRAWS]
        centred = points - np.median(points[:: max(len(points) // 200, 1)], axis=0)
        return centred.clip(-5 * self.scale, 5 * self.scale, out=centred)

    @cached_property
    def spread_order(self) -> Array:
        """The rows, ordered so that each leading part is an even thinning of every chain."""
        total = len(self.points)
        if not self.chains:
            return np.arange(total)
        length = total // self.chains
        positions = np.argsort(np.arange(length) * (np.sqrt(5) - 1) / 2 % 1)
        return (positions[:, None] + length * np.arange(self.chains)).ravel()

    def thinned(self, count: int) -> Array:
        """Return at most `count` points, spread over all the chains."""
        return self.points[self.spread_order[:count]]


@dataclass(frozen=True)
class Samples:
    """Draws of a quantity, or of several with one a row, stored chain after chain."""

    values: Array
    chains: int  # 0 for independent draws

    @cached_property
    def ordered(self) -> Array:
        """The values, sorted, with any NaN last."""
        return np.sort(self.values)

    def rows(self) -> Iterator[Samples]:
        """Yield the draws of each quantity by itself."""
        return (Samples(np.ascontiguousarray(row), self.chains) for row in self.values)


type Pair = tuple[Samples, Samples]  # one quantity's draws: of the posterior, then the prior


@dataclass(frozen=True)
class Law:
    """The prior or the posterior, with the elements of one quantity as functions on it."""

    density: Density
    draws: Draws
    quantity: PointFunction  # (n, dimension) -> (n, elements)
    quantity_gradient: Callable[[Array, int], tuple[Array, Array]]  # of one element
    values: Array  # the quantity at the draws
    blocks: Sequence[slice] = ()  # the coordinates of each variable
    # Functions, one a column, at whose zeros the quantity may switch from one formula to another.
    guards: PointFunction | None = None
    cost: float = 0.0  # of the quantity, in array operations per point
    corners: bool = False  # whether its formula has branches, as a maximum's does

    def element(self, index: int) -> ScalarLaw:
        """Restrict the quantity to one element."""
        return ScalarLaw(
            self.density,
            self.draws,
            lambda points: self.quantity(points)[:, index],
            lambda points: self.quantity_gradient(points, index),
            self.values[:, index],
            index,
            self.guards,
            self.cost,
            self.corners,
        )


@dataclass(frozen=True)
class ScalarLaw:
    """The prior or the posterior, with one scalar quantity."""

    density: Density
    draws: Draws
    quantity: PointFunction
    quantity_gradient: Callable[[Array], tuple[Array, Array]]
    values: Array
    turn: int = 0
    guards: PointFunction | None = None
    cost: float = 0.0
    corners: bool = False

    @cached_property
    def middle_values(self) -> Array:
        """The median of the quantity, with the values a standard deviation below and above it."""
        ordered = np.sort(self.values[:: 1 + len(self.values) // 8000])
        return ordered[(np.array([0.16, 0.5, 0.84]) * len(ordered)).astype(int)].astype(float)

    def with_draws(self, draws: Draws) -> ScalarLaw:
        """Return the law with other draws, and the quantity at those."""
        return replace(self, draws=draws, values=self.quantity(draws.points))

    def order(self) -> Array:
        """Return the rows in the order of their use.

        Elements take turns at the first half of the draws, so that their errors do not agree.
        """
        order, chains = self.draws.spread_order, max(self.draws.chains, 1)
        half = len(order) // chains // 2 * chains
        start = chains * (TURN_DRAWS * self.turn // chains) % max(half, 1)
        return np.concatenate([order[start:half], order[:start], order[half:]]) if start else order

    def spot_check(self, points: Array) -> None:
        """Have the model verify its batches here, as it does for any single point."""
        for point in points:
            self.density.log(point[None])
            self.quantity(point[None])

    def slopes(self, points: Array) -> Array:
        """Return the quantity's gradient, roughly. Few differences cost less than its graph."""
        if points.shape[1] > MAX_DIFFERENCED:
            slopes = self.quantity_gradient(points)[1]
        else:
            nudges = 1e-5 * points.std(axis=0) + 1e-11 * np.abs(points).mean(axis=0) + 1e-13
            slopes = differences(self.quantity, points, nudges, self.density.continuous)[1]
        return np.nan_to_num(slopes, posinf=0, neginf=0) * self.density.continuous

    @cached_property
    def relevant_coordinates(self) -> Array:
        """A mask of the continuous coordinates that the quantity depends on."""
        return self.slopes(self.draws.thinned(16)).any(axis=0)
