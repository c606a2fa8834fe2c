"""Batched forward draws from any part of a model."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_random
from pymc.pytensorf import reseed_rngs
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type_other import NoneTypeT

from pymc_relbelief.adapter.graphs import as_tensor, building, detach, refuse_scans, vectorize
from pymc_relbelief.adapter.kernels import LOOP_COST, Unbatchable
from pymc_relbelief.adapter.program import COMPILE_KWARGS, Program, stacked
from pymc_relbelief.core.laws import Array

logger = logging.getLogger(__name__)

BATCH = "__batch__"

type _Loop = tuple[Callable, dict[str, Variable], list[SharedVariable]]  # with inputs and states


def random_ancestors(outputs: Sequence[Variable], given: Sequence[Variable] = ()) -> list[Variable]:
    """Return the random variables that must be drawn to compute `outputs` from `given`."""
    return [
        variable
        for variable in ancestors(outputs, blockers=given)
        if variable.owner
        and any(isinstance(each.type, RandomType) for each in variable.owner.inputs)
        and not isinstance(variable.type, RandomType)
        and variable not in given
    ]


def lacks_sampler(variable: Variable) -> bool:
    """Whether a random variable has a density but no way to draw from it."""
    # A CustomDist keeps its sampler on its class, as a closure that raises if none was given.
    method = inspect.getattr_static(variable.owner.op, "_random_fn", None)
    unwritten = "default_not_implemented" in getattr(method, "__qualname__", "")
    return unwritten or is_flat(variable) or _family(variable) == "icar"


def is_flat(variable: Variable) -> bool:
    """Whether a random variable is `Flat` or `HalfFlat`, with dims or without."""
    return _family(variable) in ("flat", "half_flat")


def _family(variable: Variable) -> str:
    source = variable.owner.op
    return getattr(getattr(source, "core_op", source), "name", "")


class _Parameterless(RandomVariable):
    """A random variable with no parameters, given one that it ignores."""

    def __init__(self, original: RandomVariable) -> None:
        super().__init__(original.name, signature="()" + original.signature, dtype=original.dtype)
        self._original = original

    def rng_fn(self, rng: np.random.Generator, zeros: Array, size: tuple) -> Array:
        return self._original.rng_fn(rng, size)


class Simulator:
    """Draws `outputs`, which may be any expressions, given batches of the named variables."""

    def __init__(self, outputs: Sequence[Variable], given: Mapping[str, Variable]) -> None:
        self._outputs, self._given = [as_tensor(output) for output in outputs], given
        self._program: Program | None = None
        self._loops: dict[str, _Loop] = {}  # by the options that they were compiled with
        try:
            with building():
                self._program = _vectorized(*detach(outputs, given))
        except Exception as error:  # an error of the model itself comes again from the loop
            logger.info("Drawing point by point: %r", error)

    def _on_batches[T](self, job: Callable[[Program], T]) -> T | None:
        try:
            return None if self._program is None else job(self._program)
        except Unbatchable as error:
            logger.info("Drawing point by point: %r", error.__cause__ or error)
            self._program = None
            return None

    def cost(self, values: Mapping[str, Array]) -> float:
        """Count the array operations that one draw takes."""
        arrays = {**values, BATCH: np.zeros(1, np.int8)}
        return self._on_batches(lambda program: program.cost(arrays)) or 4.0 * LOOP_COST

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

        arrays = {**values, BATCH: np.zeros(count, np.int8)}
        if draws := self._on_batches(lambda program: program(arrays, rng, select)):
            return draws
        if (options := repr(COMPILE_KWARGS.get({}))) not in self._loops:
            self._loops[options] = self._compile()
        function, given, states = self._loops[options]
        reseed_rngs(states, int(rng.integers(2**32)))
        points = ([np.array(values[n][i], v.dtype) for n, v in given.items()] for i in range(count))
        return select(stacked([function(*point) for point in points]))

    def _compile(self) -> _Loop:
        """Compile the graph as PyMC wrote it: only then does it know how to advance each state."""
        outputs, given = detach(self._outputs, self._given, opened=False)
        used = set(ancestors(outputs))
        given = {name: variable for name, variable in given.items() if variable in used}
        # Copies, so that drawing leaves the random state of the user's model alone.
        states = {v: pytensor.shared(np.random.default_rng(0)) for v in used if _is_state(v)}
        outputs = clone_replace(outputs, states)
        function = compile_random(list(given.values()), outputs, **COMPILE_KWARGS.get({}))
        return function, given, [states[v] for v in graph_inputs(self._outputs) if v in states]


def _is_state(variable: Variable) -> bool:
    return isinstance(variable, SharedVariable) and isinstance(variable.type, RandomType)


def _vectorized(outputs: list[Variable], given: Mapping[str, Variable]) -> Program:
    refuse_scans(outputs)
    # Vectorising reaches only what depends on an input, so tie each draw to a dummy one.
    zero = pt.scalar(dtype="int8")
    graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
    for node in graph.toposort():
        if isinstance(node.op, RandomVariable):
            pairs = zip(node.outputs, _tied(node, zero), strict=True)
            graph.replace_all(list(pairs), import_missing=True)
    batched, inputs = vectorize(graph.outputs, {**given, BATCH: zero})
    return Program(inputs, batched, [output.ndim for output in outputs])


def _tied(node: Apply, zero: Variable) -> list[Variable]:
    """Rewrite a draw so that its first parameter carries both the dummy and the size."""
    op, (state, size, *parameters) = node.op, node.inputs
    zeros = zero if isinstance(size.type, NoneTypeT) else pt.alloc(zero, *size)
    if parameters:
        parameters[0] = pt.second(pt.shape_padright(zeros, op.ndims_params[0]), parameters[0])
    else:
        op, parameters = _Parameterless(op), [zeros]
    state, draws = op.make_node(state, None, *parameters).outputs
    # The copy keeps a rule that returns its input's node from returning the state too.
    return [state, node.outputs[1].type.filter_variable(draws.copy())]
