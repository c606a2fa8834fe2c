"""Label switching: a mixture's posterior has a copy of each mode for every order of its parts.

Chains seldom visit them all, so one copy is integrated and the result multiplied.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pymc_relbelief.adapter.space import Space
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.core.laws import Array, Density, Draws, PointFunction

MAX_COMPONENTS = 12
PROBES = 12
APART = 3.0  # standard deviations between neighbours in the order; one law's draws are 1.3 apart

type Values = Mapping[str, Array]


@dataclass(frozen=True)
class Labelling:
    """The posterior with its components in order, and the way to and from that order."""

    density: Density
    copies: int = 1
    fold: PointFunction = lambda points: points
    shuffle: Callable[[Array, np.random.Generator], Array] = lambda points, rng: points


def find_labelling(view: ModelView, space: Space, density: Density, draws: Draws) -> Labelling:
    """Look for components whose order changes nothing in the density."""
    if not any(space.shapes.values()):
        return Labelling(density)
    probes = draws.thinned(PROBES)
    values = view.constrain(space, probes)
    heights = density.log(probes)
    sizes = {size for array in values.values() for size in array.shape[1:]}
    for size in sorted(sizes & set(range(2, MAX_COMPONENTS + 1))):
        # A swap and a rotation generate every permutation.
        swap, rotation = np.r_[1, 0, 2:size], np.roll(np.arange(size), 1)
        for axes in _layouts(values, size):
            moved = (
                _relabel(view, space, values, axes, np.tile(order, (len(probes), 1)))
                for order in (swap, rotation)
            )
            if all(_same(density, points, heights) for points in moved):
                return _ordered(view, space, density, draws, axes, size)
    return Labelling(density)


def _layouts(values: Values, size: int) -> Iterator[dict[str, list[int]]]:
    """Guess which axes list the components. No axis means integers that name a component."""
    matching = {
        name: [axis for axis in range(1, array.ndim) if array.shape[axis] == size]
        for name, array in values.items()
        if array.dtype.kind == "f" and size in array.shape[1:]
    }
    labels: dict[str, list[int]] = {
        name: []
        for name, array in values.items()
        if array.dtype.kind != "f" and array.min() >= 0 and array.max() < size
    }
    if matching:
        ambiguous = any(len(axes) > 1 for axes in matching.values())
        for part in (slice(None), slice(1), slice(-1, None))[: 3 if ambiguous else 1]:
            yield {name: axes[part] for name, axes in matching.items()} | labels


def _relabel(
    view: ModelView, space: Space, values: Values, axes: Mapping[str, list[int]], orders: Array
) -> Array:
    """Reorder the components of each draw by its row of `orders`."""
    moved = dict(values)
    for name, along in axes.items():
        array = values[name]
        for axis in along:
            shape = [size if index in (0, axis) else 1 for index, size in enumerate(array.shape)]
            array = np.take_along_axis(array, orders.reshape(shape), axis)
        if not along:
            flat = np.clip(array.reshape(len(array), -1), 0, orders.shape[1] - 1)
            array = np.take_along_axis(np.argsort(orders), flat, 1).reshape(array.shape)
        moved[name] = array
    return space.pack(view.unconstrain(moved))


def _same(density: Density, points: Array, heights: Array) -> bool:
    return bool(np.isfinite(points).all() and np.allclose(density.log(points), heights, 1e-9, 1e-7))


def _ordered(
    view: ModelView,
    space: Space,
    density: Density,
    draws: Draws,
    axes: Mapping[str, list[int]],
    size: int,
) -> Labelling:
    def keys(values: Values) -> Array:
        """Stack every list of one number a component: (lists, draws, size)."""
        arrays = [
            np.moveaxis(values[name], along[0], -1)
            if len(along) == 1
            else np.diagonal(values[name], 0, *along[:2])
            for name, along in axes.items()
            if along
        ]
        return np.concatenate([a.reshape(len(a), -1, size) for a in arrays], 1).swapaxes(0, 1)

    lists = keys(view.constrain(space, draws.points))
    gaps = np.diff(np.sort(lists), axis=2)
    apart = np.mean(gaps.mean(axis=1) / (gaps.std(axis=1) + 1e-300), axis=1)
    key = np.argmax(apart)
    orders = np.argsort(lists[key])
    # Chains that take every order at random, among parts that overlap, are in one mode.
    if apart[key] < APART and np.mean(orders[1:] == orders[:-1]) < 1 / size + 0.3:
        return Labelling(density)

    def log(points: Array) -> Array:
        in_order = np.all(np.diff(keys(view.constrain(space, points))[key]) >= 0, axis=1)
        return np.where(in_order, density.log(points), -np.inf)

    def fold(points: Array) -> Array:
        values = view.constrain(space, points)
        return _relabel(view, space, values, axes, np.argsort(keys(values)[key]))

    def shuffle(points: Array, rng: np.random.Generator) -> Array:
        orders = np.argsort(rng.random((len(points), size)))
        return _relabel(view, space, view.constrain(space, points), axes, orders)

    return Labelling(replace(density, log=log), math.factorial(size), fold, shuffle)
