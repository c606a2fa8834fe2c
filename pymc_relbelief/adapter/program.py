"""Run a vectorised PyTensor graph with NumPy, in chunks that fit the cache.

Compiling takes longer than most of our jobs, and PyTensor's own Python backend loops over the
elements of several operations that nearly every log density holds.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable

from pymc_relbelief.adapter.kernels import LOOP_COST, Unbatchable, kernel_for, node_cost, own_kernel
from pymc_relbelief.core.laws import Array

CHUNK_ELEMENTS = 2**16

COMPILE_KWARGS: ContextVar[Mapping[str, Any]] = ContextVar("compile_kwargs")


@contextmanager
def compiling(compile_kwargs: Mapping[str, Any] | None) -> Iterator[None]:
    """Pass these arguments to PyTensor for whatever is compiled inside the block."""
    token = COMPILE_KWARGS.set(compile_kwargs or {})
    try:
        yield
    finally:
        COMPILE_KWARGS.reset(token)


class Program:
    """Named batches of inputs in, a list of batched outputs out. Floats are always doubles."""

    def __init__(
        self, inputs: Mapping[str, Variable], outputs: Sequence[Variable], ranks: Sequence[int]
    ) -> None:
        used = set(ancestors(outputs))
        self._inputs = {name: variable for name, variable in inputs.items() if variable in used}
        self._outputs, self._ranks = list(outputs), list(ranks)
        self._known: dict[Variable, Any] = {
            variable: _promote(variable.data) for variable in used if isinstance(variable, Constant)
        }
        # Random states are supplied with each call.
        self._known |= {v: None for v in used if isinstance(v, SharedVariable)}
        self._steps: list[tuple[Apply, Callable, list[Variable]]] = []
        for node in toposort(outputs):
            kernel = kernel_for(node)
            if isinstance(node.op, RandomVariable) or not self._known.keys() >= set(node.inputs):
                self._steps.append((node, kernel, []))
            else:
                with np.errstate(all="ignore"):
                    _store(self._known, node, kernel(*(self._known[v] for v in node.inputs)))
        last_use = {v: spent for node, _, spent in self._steps for v in node.inputs}
        for variable, spent in last_use.items():
            if variable not in self._outputs:
                spent.append(variable)
        self._chunk = 0
        self._cost = 0.0

    def cost(self, arrays: Mapping[str, Array]) -> float:
        """Count the array operations that one point takes."""
        if not self._chunk:
            sizes: list[tuple[int, float]] = []
            first = {name: array[:1] for name, array in arrays.items()}
            self._run(first, np.random.default_rng(0), sizes)
            self._chunk = max(CHUNK_ELEMENTS // max([1, *(size for size, _ in sizes)]), 4)
            self._cost = 1.0 + sum(cost for _, cost in sizes)
        return self._cost

    def __call__(
        self,
        arrays: Mapping[str, Array],
        rng: np.random.Generator | None = None,
        reducer: Callable[[list[Array]], list[Array]] = list,
    ) -> list[Array]:
        """Evaluate the outputs. `reducer` shrinks each chunk's outputs before they are joined."""
        self.cost(arrays)
        count = len(next(iter(arrays.values())))
        parts = [
            reducer(self._run({k: a[i : i + self._chunk] for k, a in arrays.items()}, rng))
            for i in range(0, count, self._chunk)
        ]
        if len(parts) == 1:
            return parts[0]
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    def _run(
        self,
        arrays: Mapping[str, Array],
        rng: np.random.Generator | None,
        sizes: list[tuple[int, float]] | None = None,
    ) -> list[Array]:
        count = len(next(iter(arrays.values())))
        values = dict(self._known)
        for name, variable in self._inputs.items():
            array = arrays[name]
            # NumPy is fast when the longest axis is the contiguous one.
            tall = count**2 >= array.size
            ready = array.strides[0 if tall else -1] == array.itemsize
            values[variable] = array if ready else np.asarray(array, order="F" if tall else "C")
        with np.errstate(all="ignore"):
            for node, kernel, spent in self._steps:
                if random := isinstance(node.op, RandomVariable):
                    values[node.inputs[0]] = rng
                try:
                    _store(values, node, kernel(*[values[variable] for variable in node.inputs]))
                except Exception as error:
                    if random:  # a sampler that rejects its parameters does so in a loop too
                        raise
                    raise Unbatchable(f"{node.op} failed on a batch") from error
                if sizes is not None and not getattr(node.op, "view_map", None):
                    size = np.size(values[node.outputs[-1]])
                    sizes.append((size, node_cost(node, size, [values[v] for v in node.inputs])))
                for variable in spent:
                    del values[variable]
        results = []
        for output, rank in zip(self._outputs, self._ranks, strict=True):
            value = np.asarray(values[output])
            shape = (count, *value.shape[value.ndim - rank :])
            results.append(value if value.shape == shape else np.broadcast_to(value, shape))
        return results


def _store(values: dict[Variable, Any], node: Apply, result: Any) -> None:
    if len(node.outputs) == 1:
        values[node.outputs[0]] = result
    else:
        values.update(zip(node.outputs, result, strict=True))


def _promote(data: Any) -> Any:
    return data.astype(np.float64) if getattr(data, "dtype", None) == np.float32 else data


class LoopedProgram(Program):
    """A compiled function called point by point, for graphs that do not run on batches."""

    def __init__(self, inputs: Mapping[str, Variable], outputs: Sequence[Variable]) -> None:
        used = set(ancestors(outputs))
        self._inputs = {name: variable for name, variable in inputs.items() if variable in used}
        self._function = pytensor.function(
            list(self._inputs.values()), outputs, trust_input=True, **COMPILE_KWARGS.get({})
        )
        self._chunk, self._cost = 256, 4.0 * LOOP_COST

    def _run(self, arrays: Mapping[str, Array], *_: Any) -> list[Array]:  # type: ignore[override]
        columns = [(arrays[name], variable.dtype) for name, variable in self._inputs.items()]
        try:
            rows = [
                self._function(*(np.array(column[row], dtype) for column, dtype in columns))
                for row in range(len(next(iter(arrays.values()))))
            ]
        except IndexError as error:
            raise ValueError(
                f"An index is out of range at values that the prior of {', '.join(self._inputs)} "
                f"allows ({str(error).splitlines()[0]}). Bound that prior, or clip the index."
            ) from error
        return stacked(rows)


def stacked(rows: Sequence[Sequence[Array]]) -> list[Array]:
    """Turn the outputs of each point into batches."""
    outputs = list(zip(*rows, strict=True))
    if any(len({np.shape(each) for each in output}) > 1 for output in outputs):
        raise ValueError(
            "The shape of a quantity or a variable depends on the value of a parameter. "
            "Reduce it to a fixed shape, as with a sum or a mask."
        )
    return [_promote(np.stack(output)) for output in outputs]


class Witness:
    """One point's graph, run by PyTensor's own operations, with none of the batched kernels."""

    def __init__(self, inputs: Mapping[str, Variable], outputs: Sequence[Variable]) -> None:
        used = set(ancestors(outputs))
        self._inputs = {name: variable for name, variable in inputs.items() if variable in used}
        self._constants = {v: v.data for v in used if isinstance(v, Constant)}
        self._steps = [(node, own_kernel(node)) for node in toposort(outputs)]
        self._outputs = outputs
        self.single = any(getattr(v, "dtype", "") == "float32" and v.owner for v in used)

    def __call__(self, point: Mapping[str, Array]) -> list[Array]:
        """Return the outputs at one point, as batches of one."""
        values = self._constants | {v: np.array(point[n], v.dtype) for n, v in self._inputs.items()}
        with np.errstate(all="ignore"):
            for node, kernel in self._steps:
                _store(values, node, kernel(*[values[variable] for variable in node.inputs]))
        return [_promote(np.asarray(values[output]))[None] for output in self._outputs]
