"""NumPy kernels for the operations that PyTensor's Python backend runs slowly on batches."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from itertools import compress
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.utils import import_func_from_string
from scipy import special

from pymc_relbelief.core.laws import Array

LOOP_COST = 8000  # array operations that take as long as one pass of a Python loop
SHORT_AXIS = 8
# Relative to an addition, for each element.
COSTS = {"GammaLn": 25, "Psi": 25, "Erf": 20, "Erfc": 20, "Erfcx": 20, "GammaInc": 150}
COSTS |= {"GammaIncC": 150, "BetaInc": 200, "Softplus": 10, "Sigmoid": 5, "Log1mexp": 12}
COSTS |= {"Exp": 2, "Log": 2, "Log1p": 4, "Pow": 4, "Sin": 15, "Cos": 15}
COSTS |= {"I0e": 40, "I1e": 40, "I0": 40, "I1": 40, "Ive": 200, "Hyp2F1": 400}


class Unbatchable(Exception):
    """The graph must be evaluated point by point."""


def _fold(ufunc: np.ufunc) -> Callable[..., Array]:
    # Small operands first, so that only the last steps touch large arrays.
    return lambda *operands: reduce(_laid_out(ufunc), sorted(operands, key=np.size))


def _laid_out(ufunc: np.ufunc) -> Callable[..., Array]:
    # Broadcasting would make a short last axis, such as a mixture's components, the inner loop.
    def run(left: Array, right: Array) -> Array:
        shapes = np.shape(left), np.shape(right)
        short = len(shapes[0]) > 2 and max(shapes[0][-1], shapes[1][-1]) <= SHORT_AXIS
        return ufunc(left, right, order="F" if short else "K")

    return run


def _broadcast(*arrays: Array) -> list[Array]:
    # NumPy's own asks for writable views, and PyTensor may freeze a constant after it is viewed.
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return [np.broadcast_to(array, shape) for array in arrays]


def _switch(condition: Array, if_true: Array, if_false: Array) -> Array:
    # Parameter checks nearly always pass, and then nothing needs copying.
    for chosen, taken in ((if_true, np.all), (if_false, lambda c: not np.any(c))):
        if np.shape(chosen) == np.broadcast(condition, if_true, if_false).shape and taken(
            condition
        ):
            return chosen
    return np.where(condition, if_true, if_false)


def _power(base: Array, exponent: Array) -> Array:
    if np.size(exponent) > 1:
        return base**exponent
    # NumPy has fast paths for a few scalar exponents, and is very slow on negative bases.
    power = np.asarray(exponent).item()
    if power in range(3, 13):
        half = _power(base, np.asarray(power // 2)) ** 2
        return half * base if power % 2 else half
    return 1 / _power(base, -exponent) if power in range(-12, -1) else np.asarray(base) ** power


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": _fold(np.add),
    "Mul": _fold(np.multiply),
    "Sub": _laid_out(np.subtract),
    "TrueDiv": _laid_out(np.divide),
    "Switch": _switch,
    "Pow": _power,
    "Cast": np.asarray,
    "Identity": np.asarray,
    "Second": lambda shape, value: _broadcast(shape, value)[1],
    "Clip": np.clip,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "Log1mexp": lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "Reciprocal": np.reciprocal,
    "Psi": special.psi,
    "TriGamma": partial(special.polygamma, 1),
}


REDUCTIONS = {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}


def _reduce(ufunc: np.ufunc, axis: tuple[int, ...] | None, array: Array) -> Array:
    array = np.asarray(array)
    # NumPy would run a loop of its own for each of the short rows.
    if axis == (array.ndim - 1,) and 1 < array.shape[-1] <= SHORT_AXIS and array.dtype.kind == "f":
        return reduce(ufunc, np.moveaxis(array, -1, 0))
    return ufunc.reduce(array, axis)


def kernel_for(node: Apply) -> Callable[..., Any]:
    """Return a function from the node's input values to its output, or tuple of outputs."""
    op = node.op
    if isinstance(op, Elemwise):
        function = ELEMENTWISE.get(type(op.scalar_op).__name__)
        spec = getattr(op.scalar_op, "nfunc_spec", None)
        if function is None and spec and spec[1] == len(node.inputs):
            function = import_func_from_string(spec[0])
        if function is not None:
            return _with_output_type(function, node)
    if isinstance(op, DimShuffle):
        order = [*op.shuffle, *op.drop]
        index = (
            *(None if axis == "x" else slice(None) for axis in op.new_order),
            *[0] * len(op.drop),
        )
        return lambda x: np.asarray(x).transpose(order)[index]
    if isinstance(op, RandomVariable):
        return partial(_draw, node)
    if isinstance(op, Blockwise) and (function := _batched_kernel(node)):
        return function
    if isinstance(op, Blockwise) and "linalg" in type(op.core_op).__module__:
        return _forgiving(own_kernel(node))
    if isinstance(op, Blockwise):
        return _by_rows(node)
    if ufunc := REDUCTIONS.get(type(op).__name__):
        return partial(_reduce, ufunc, op.axis)
    return own_kernel(node)


def node_cost(node: Apply, size: int, inputs: list[Any]) -> float:
    """Return roughly how many array operations the node takes for an output of this size."""
    op = node.op
    if isinstance(op, Elemwise):
        return size * COSTS.get(type(op.scalar_op).__name__, 1)
    if isinstance(op, RandomVariable):
        return 12 * size + LOOP_COST * _is_foreign(op)
    if not isinstance(op, Blockwise):
        return max(size, np.size(inputs[0]) if type(op).__name__ in ("Sum", "PointMean") else 0)
    looped = op.gufunc_spec is None and _batched_kernel(node) is None
    inner = np.shape(inputs[0])[-1] if np.ndim(inputs[0]) > 2 else 1
    return size * (1 + inner / 8) + LOOP_COST * looped


def _with_output_type(function: Callable[..., Any], node: Apply) -> Callable[..., Any]:
    """Cast inputs where NumPy would pick another type, such as half floats for int8."""
    dtype = node.outputs[0].type.dtype
    dtype = "float64" if dtype.startswith("float") else dtype
    name = type(node.op.scalar_op).__name__
    if name == "Cast":
        return lambda x: np.asarray(x).astype(dtype, copy=False)
    cast = [
        dtype != "bool" and not v.type.dtype.startswith("float") and (name, i) != ("Switch", 0)
        for i, v in enumerate(node.inputs)
    ]
    if not any(cast):
        return function
    return lambda *values: function(
        *[np.asarray(v, dtype) if needed else v for v, needed in zip(values, cast, strict=True)]
    )


def _is_foreign(op: RandomVariable) -> bool:
    """Whether the sampler is the user's own, which may know nothing of batches."""
    library = type(op).__module__.startswith(("pymc.", "pymc_extras.", "pytensor."))
    return not library or "Custom" in type(op).__name__


def _draw(node: Apply, rng: np.random.Generator, _: None, *parameters: Array) -> tuple:
    op = node.op
    ranks = [np.ndim(each) - core for each, core in zip(parameters, op.ndims_params, strict=True)]
    size = np.broadcast_shapes(*(np.shape(p)[:r] for p, r in zip(parameters, ranks, strict=True)))
    # Repeats of a parameter are dropped, since some samplers take only one value of it.
    parameters = tuple(
        each[tuple(slice(None if step else 1) for step in each.strides[:rank])]
        for each, rank in zip(map(np.asarray, parameters), ranks, strict=True)
    )
    if _is_foreign(op):
        rows = ([each[row % len(each), ...] for each in parameters] for row in range(size[0]))
        draws = np.array([op.rng_fn(rng, *row, size[1:] or None) for row in rows])
    else:
        draws = np.asarray(op.rng_fn(rng, *parameters, size))
    return rng, draws.astype(float if op.dtype.startswith("float") else op.dtype)


def _by_rows(node: Apply) -> Callable[..., Any]:
    """Let PyTensor loop over the points, which it does as if all gave arrays of one shape."""
    rank, kernel = node.op.batch_ndim(node), own_kernel(node)
    loose = any(None in output.type.shape[rank:] for output in node.outputs)
    # An array of integers is an index. A single integer may be a size, and booleans a mask.
    steering = [v.dtype == "bool" or ("int" in v.dtype and v.ndim == rank) for v in node.inputs]

    def run(*values: Array) -> Any:
        for value in compress(values, steering) if loose else ():
            _common(value, rank)
        # An operation that hands its input to C may assume that it is contiguous.
        return kernel(*(np.asarray(value, order="C") for value in values))

    return run


def own_kernel(node: Apply) -> Callable[..., Any]:
    """Use the operation's own Python implementation."""
    inputs, outputs = [[None] for _ in node.inputs], [[None] for _ in node.outputs]
    # A copy with distinct inputs, so that one variable given twice keeps two cells.
    node = Apply(node.op, [v.type() for v in node.inputs], [v.type() for v in node.outputs])
    storage = dict(zip([*node.inputs, *node.outputs], [*inputs, *outputs], strict=True))
    thunk = node.op.make_thunk(node, storage, {v: [True] for v in storage}, [], impl="py")

    def run(*values: Any) -> Any:
        for cell, value in zip(inputs, values, strict=True):
            cell[0] = value
        thunk()
        results = [cell[0] for cell in outputs]
        for cell in (*inputs, *outputs):
            cell[0] = None
        return results[0] if len(results) == 1 else results

    return run


def _batched_kernel(node: Apply) -> Callable[..., Array] | None:
    op, rank = node.op.core_op, node.op.batch_ndim(node)
    name = type(op).__name__
    if name == "Alloc":
        return partial(_alloc, rank)
    if name == "MakeVector":
        return lambda *items: np.stack(_broadcast(*items), axis=-1)
    if name == "Join":
        return partial(_join, rank, getattr(op, "axis", None))
    if name == "Split":
        return partial(_split, rank, getattr(op, "axis", None))
    first_axis_only = len(node.inputs) == 2 and not any(
        isinstance(entry, slice) for entry in getattr(op, "idx_list", ())
    )
    if "Subtensor" in name and first_axis_only and rank == 1:
        return _take if getattr(node.inputs[1], "dtype", "").startswith("int") else None
    if name in ("SortOp", "ArgSortOp"):
        return partial(_sort, np.sort if name == "SortOp" else np.argsort, rank, op)
    if name == "Dot":
        return _matmul
    if name == "SplineWrapper":
        return op.spline
    if name == "Cholesky":
        return _forgiving(partial(np.linalg.cholesky, upper=not op.lower))
    if name == "SolveTriangular" and not op.unit_diagonal:
        return partial(_solve_triangular, lower=op.lower, vector=op.b_ndim == 1)
    return None


def _alloc(rank: int, value: Array, *sizes: Array) -> Array:
    batch, core = value.shape[:rank], value.shape[rank:]
    value = value.reshape(*batch, *(1,) * (len(sizes) - len(core)), *core)
    return np.broadcast_to(value, (*batch, *(_common(size, rank).item() for size in sizes)))


def _common(sizes: Array, rank: int) -> Array:
    """Return the sizes that all the points share."""
    first = sizes[(0,) * rank]
    if np.any(sizes != first):
        raise Unbatchable("a shape depends on a parameter")
    return first


def _join(rank: int, axis: int | None, *parts: Array) -> Array:
    if axis is None:  # before PyTensor 3, the axis is the first input
        axis, parts = int(np.ravel(parts[0])[0]), parts[1:]
    batch = np.broadcast_shapes(*(part.shape[:rank] for part in parts))
    full = [np.broadcast_to(part, batch + part.shape[rank:]) for part in parts]
    if full[0].shape[-1] <= SHORT_AXIS:
        full = [np.asfortranarray(part) for part in full]
    return np.concatenate(full, axis=axis + rank if axis >= 0 else axis)


def _split(rank: int, axis: int | None, whole: Array, *others: Array) -> Any:
    axis = int(np.ravel(others[0])[0]) if axis is None else axis
    ends = np.cumsum(_common(others[-1], rank))
    parts = np.split(whole, ends[:-1], axis + rank if axis >= 0 else axis)
    return parts if len(parts) > 1 else whole


def _sort(function: Callable[..., Array], rank: int, op: Any, array: Array, *given: Array) -> Array:
    axis = int(np.ravel(given[0])[0]) if given else op.axis
    return function(array, axis + rank if axis >= 0 else axis)


def _take(arrays: Array, indices: Array) -> Array:
    """Index each point's array with that point's integers."""
    return arrays[np.arange(len(arrays)).reshape(-1, *(1,) * (indices.ndim - 1)), indices]


def _matmul(left: Array, right: Array) -> Array:
    """Turn a fixed matrix times a batch of vectors into one matrix product."""
    if left.ndim == right.ndim == 3:
        if len(left) == 1 and right.shape[2] == 1:
            matrix, vectors = left[0], right[..., 0]
            if len(vectors) > len(matrix):
                return (matrix @ vectors.T).T[..., None]
            return (vectors @ matrix.T)[..., None]
        if len(right) == 1 and left.shape[1] == 1:
            return (left[:, 0] @ right[0])[:, None]
    return np.ascontiguousarray(left) @ np.ascontiguousarray(right)


def _forgiving(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give NaN for the matrices of a batch that a factorisation rejects, as PyMC expects."""

    def run(matrices: Array, *others: Array) -> Any:
        with suppress(np.linalg.LinAlgError):
            return function(matrices, *others)
        failed = np.ones(len(matrices), dtype=bool)
        for row in range(len(matrices)):
            with suppress(np.linalg.LinAlgError):
                function(*(each[min(row, len(each) - 1), None] for each in (matrices, *others)))
                failed[row] = False
        repaired = matrices.copy()
        repaired[failed] = np.eye(matrices.shape[-1])
        results = function(repaired, *others)
        for result in results if isinstance(results, list) else [results]:
            result[np.resize(failed, len(result))] = np.nan
        return results

    return run


def _solve_triangular(matrices: Array, right: Array, lower: bool, vector: bool) -> Array:
    """Substitute row by row, over the whole batch at once."""
    right = right[..., None] if vector else right
    batch = np.broadcast_shapes(matrices.shape[:-2], right.shape[:-2])
    solution = np.empty((*batch, *right.shape[-2:]))
    size = matrices.shape[-1]
    for row in range(size) if lower else reversed(range(size)):
        done = slice(0, row) if lower else slice(row + 1, size)
        known = np.einsum("...j,...jk->...k", matrices[..., row, done], solution[..., done, :])
        solution[..., row, :] = (right[..., row, :] - known) / matrices[..., row, row, None]
    return solution[..., 0] if vector else solution
