"""Batched forward draws from any part of a model."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_random
from pymc.pytensorf import reseed_rngs
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp
from pytensor.tensor.random.type import RandomType

from pymc_relbelief.adapter.graphs import detach, has_scan, vectorize
from pymc_relbelief.adapter.kernels import LOOP_COST
from pymc_relbelief.adapter.program import COMPILE_KWARGS, Program
from pymc_relbelief.core.laws import Array

BATCH = "__batch__"


def random_ancestors(outputs: Sequence[Variable], given: Sequence[Variable] = ()) -> list[Variable]:
    """Return the random variables that must be drawn to compute `outputs` from `given`."""
    return [
        variable
        for variable in ancestors(outputs, blockers=given)
        if variable.owner
        and isinstance(variable.owner.op, RNGConsumerOp)
        and not isinstance(variable.type, RandomType)
        and variable not in given
    ]


def lacks_sampler(variable: Variable) -> bool:
    """Whether a random variable has a density but no way to draw from it."""
    # A CustomDist keeps its sampler on its class, as a closure that raises if none was given.
    method = inspect.getattr_static(variable.owner.op, "_random_fn", None)
    return is_flat(variable) or "default_not_implemented" in getattr(method, "__qualname__", "")


def is_flat(variable: Variable) -> bool:
    """Whether a random variable is `Flat` or `HalfFlat`, with dims or without."""
    source = variable.owner.op
    return getattr(getattr(source, "core_op", source), "name", "") in ("flat", "half_flat")


class _Parameterless(RandomVariable):
    """A random variable with no parameters, given one that it ignores."""

    def __init__(self, original: RandomVariable) -> None:
        super().__init__(original.name, signature="()" + original.signature, dtype=original.dtype)
        self._original = original

    def rng_fn(self, rng: np.random.Generator, zeros: Array, size: tuple | None) -> Array:
        return self._original.rng_fn(rng, zeros.shape if size is None else size)


class Simulator:
    """Draws `outputs`, which may be any expressions, given batches of the named variables."""

    def __init__(self, outputs: Sequence[Variable], given: Mapping[str, Variable]) -> None:
        with pytensor.config.change_flags(cxx=""):
            self._outputs, self._given = detach(outputs, given)
            self._program = None if has_scan(self._outputs) else self._vectorize()
        self._function: Any = None

    def _vectorize(self) -> Program:
        # Vectorising reaches only what depends on an input, so tie each draw to a dummy one.
        zero = pt.scalar(dtype="int8")
        graph = FunctionGraph(outputs=self._outputs, clone=True, copy_inputs=False)
        for node in graph.toposort():
            if not isinstance(node.op, RandomVariable):
                continue
            if len(node.inputs) > 2:
                graph.change_node_input(node, 2, node.inputs[2] + zero, import_missing=True)
            else:
                tied = _Parameterless(node.op).make_node(*node.inputs, zero)
                graph.replace(node.outputs[1], tied.outputs[1], import_missing=True)
        outputs, inputs = vectorize(graph.outputs, {**self._given, BATCH: zero})
        return Program(inputs, outputs, [output.ndim for output in self._outputs])

    def cost(self, values: Mapping[str, Array]) -> float:
        """Count the array operations that one draw takes."""
        if self._program is None:
            return 4.0 * LOOP_COST
        return self._program.cost({**values, BATCH: np.zeros(1, np.int8)})

    def __call__(
        self,
        values: Mapping[str, Array],
        count: int,
        rng: np.random.Generator,
        elements: Sequence[int] | None = None,
    ) -> list[Array]:
        """Return `count` draws of each output, or of its flat `elements`, one a row of `values`."""

        def select(outputs: list[Array]) -> list[Array]:
            if elements is None:
                return outputs
            return [output.reshape(len(output), -1)[:, list(elements)] for output in outputs]

        if self._program is not None:
            return self._program({**values, BATCH: np.zeros(count, np.int8)}, rng, select)
        used = set(ancestors(self._outputs))
        given = {name: variable for name, variable in self._given.items() if variable in used}
        if self._function is None:
            # Copies, so that drawing leaves the random state of the user's model alone.
            graph = FunctionGraph(outputs=self._outputs, clone=True, copy_inputs=False)
            states = [v for v in graph_inputs(graph.outputs) if isinstance(v, SharedVariable)]
            self._states = [pytensor.shared(np.random.default_rng(0)) for _ in states]
            graph.replace_all(list(zip(states, self._states, strict=True)), import_missing=True)
            self._function = compile_random(
                list(given.values()), graph.outputs, **COMPILE_KWARGS.get({})
            )
        reseed_rngs(self._states, int(rng.integers(2**32)))
        rows = [
            self._function(*(np.asarray(values[n][row], v.dtype) for n, v in given.items()))
            for row in range(count)
        ]
        return select([np.stack(column) for column in zip(*rows, strict=True)])
