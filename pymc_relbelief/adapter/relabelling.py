"""Label switching: a mixture's posterior has a copy of each mode for every order of its parts.

Chains seldom visit them all, so one copy is integrated and the result multiplied.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from pymc_relbelief.adapter.fit import Fit
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.core.laws import Array, Density, Draws

MAX_COMPONENTS = 12
PROBES = 12

type Values = Mapping[str, Array]


def one_labelling(view: ModelView, fit: Fit) -> tuple[Density, Draws, int]:
    """Return the posterior with its components in order, and the number of such orders."""
    probes = fit.draws.thinned(PROBES)
    values = view.constrain(fit.space, probes)
    heights = fit.density.log(probes)
    sizes = {size for array in values.values() for size in array.shape[1:]}
    for size in sorted(sizes & set(range(2, MAX_COMPONENTS + 1))):
        # A swap and a rotation generate every permutation.
        swap, rotation = np.r_[1, 0, 2:size], np.roll(np.arange(size), 1)
        for axes in _layouts(values, size):
            moved = (
                _relabel(view, fit, values, axes, np.tile(order, (len(probes), 1)))
                for order in (swap, rotation)
            )
            if all(_same(fit.density, points, heights) for points in moved):
                return _ordered(view, fit, axes, size)
    return fit.density, fit.draws, 1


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
    view: ModelView, fit: Fit, values: Values, axes: Mapping[str, list[int]], orders: Array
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
    return fit.space.pack(view.unconstrain(moved))


def _same(density: Density, points: Array, heights: Array) -> bool:
    return bool(np.isfinite(points).all() and np.allclose(density.log(points), heights, 1e-9, 1e-7))


def _ordered(
    view: ModelView, fit: Fit, axes: Mapping[str, list[int]], size: int
) -> tuple[Density, Draws, int]:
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

    values = view.constrain(fit.space, fit.draws.points)
    lists = keys(values)
    gaps = np.diff(np.sort(lists), axis=2)
    key = np.argmax(np.mean(gaps.mean(axis=1) / (gaps.std(axis=1) + 1e-300), axis=1))
    orders = np.argsort(lists[key])
    # Chains that already take every order at random leave no copy unvisited.
    if np.mean(orders[1:] == orders[:-1]) < 1 / size + 0.3:
        return fit.density, fit.draws, 1

    def log(points: Array) -> Array:
        in_order = np.all(np.diff(keys(view.constrain(fit.space, points))[key]) >= 0, axis=1)
        return np.where(in_order, fit.density.log(points), -np.inf)

    draws = Draws(_relabel(view, fit, values, axes, orders), fit.draws.chains)
    return replace(fit.density, log=log), draws, math.factorial(size)
