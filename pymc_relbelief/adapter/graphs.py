"""Turn the graph of one point into programs that evaluate batches of points."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property

import pytensor
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.scan.op import Scan

from pymc_relbelief.adapter.kernels import Unbatchable
from pymc_relbelief.adapter.program import Program
from pymc_relbelief.adapter.rewrites import (
    OPEN,
    PREPARE,
    UNLOOP,
    difference_shapes,
    rewritten,
    simplified,
)
from pymc_relbelief.adapter.safety import SafeProgram, Trust
from pymc_relbelief.adapter.summing import summed


def building() -> AbstractContextManager:
    """Build graphs quickly: folding constants starts no C compiler, and nodes keep no traces."""
    return pytensor.config.change_flags(cxx="", traceback__limit=0)


def is_labelled(variable: Variable) -> bool:
    """Whether the variable comes from `pymc.dims`."""
    return hasattr(variable.type, "dims")


def as_tensor(variable: Variable) -> Variable:
    """Drop the dimension labels of a `pymc.dims` variable."""
    return variable.values if is_labelled(variable) else pt.as_tensor_variable(variable)


def detach(
    outputs: Sequence[Variable], inputs: Mapping[str, Variable], opened: bool = True
) -> tuple[list[Variable], dict[str, Variable]]:
    """Copy a graph as plain tensor operations, cut at `inputs`, with its data as constants.

    If `opened`, wrapped graphs are inlined, and invalid parameters give no mass, not an error.
    """
    fresh = {name: as_tensor(variable).type(name=name) for name, variable in inputs.items()}
    replacements = {
        variable: variable.type.filter_variable(fresh[name]) for name, variable in inputs.items()
    }
    for variable in graph_inputs(outputs, blockers=list(replacements)):
        data = isinstance(variable, SharedVariable) and hasattr(variable.type, "dtype")
        if data and variable not in replacements:
            replacements[variable] = variable.type.make_constant(variable.get_value(borrow=True))
    outputs = clone_replace([as_tensor(output) for output in outputs], replacements)
    if any(map(is_labelled, ancestors(outputs))):
        outputs = rewrite_graph(outputs, include=("lower_xtensor",))
    return rewritten(outputs, OPEN if opened else (), copy=False), fresh


def refuse_scans(outputs: Sequence[Variable]) -> None:
    """Stop at a graph that holds a loop, which does not vectorise."""
    if any(v.owner and isinstance(v.owner.op, Scan) for v in ancestors(outputs)):
        raise Unbatchable("the graph holds a loop")


def vectorize(
    outputs: Sequence[Variable], inputs: Mapping[str, Variable]
) -> tuple[list[Variable], dict[str, Variable]]:
    """Add a leading batch axis to the inputs of a detached graph."""
    batches = {
        name: pt.tensor(dtype=variable.dtype, shape=(None, *variable.type.shape))
        for name, variable in inputs.items()
    }
    batched = vectorize_graph(
        rewritten(outputs, PREPARE), {inputs[name]: batches[name] for name in inputs}
    )
    return rewritten(batched, [UNLOOP], copy=False), batches


class BatchedGraph:
    """Outputs as functions of named inputs, simplified once and shared by their programs."""

    def __init__(
        self, outputs: Sequence[Variable], inputs: Mapping[str, Variable], simplify: bool = True
    ) -> None:
        with building():
            detached, self.inputs = detach(outputs, inputs)
            if simplify:
                self.outputs = simplified(detached)
            else:
                self.outputs = rewritten(detached, [MergeOptimizer()], copy=False)
        self._trust = Trust()

    @cached_property
    def _vectorized(self) -> tuple[list[Variable], dict[str, Variable]]:
        with building():
            return vectorize(self.outputs, self.inputs)

    def program(
        self, indices: Sequence[int] | None = None, verify: bool = False, sums: bool = False
    ) -> SafeProgram:
        """Return the program for some of the outputs, by default all.

        If asked to `verify` itself, it sends all this graph's programs to the loop when it fails.
        With `sums`, only the sum of each output's elements is of use.
        """
        chosen = range(len(self.outputs)) if indices is None else indices
        single = [self.outputs[i] for i in chosen]

        def batched() -> Program:
            refuse_scans(single)
            outputs, inputs = self._vectorized
            outputs = [summed(outputs[i]) if sums else outputs[i] for i in chosen]
            return Program(inputs, outputs, [v.ndim for v in single])

        return SafeProgram(self.inputs, single, batched, self._trust, verify)

    def gradient(
        self, scalar: Variable, names: Sequence[str], simplify: bool = False, **extra: Variable
    ) -> SafeProgram:
        """Return a program for `scalar`, built on the outputs, and its gradients.

        A gradient that does not exist is zero. Gradients only steer the samplers and the choice
        of paths, so that costs efficiency and not correctness. To `simplify` it again takes as
        long as all the rest, and pays only over thousands of calls.
        """
        wanted = [self.inputs[name] for name in names]
        smooth = [variable for variable in wanted if variable.dtype.startswith("float")]
        try:
            with building():
                linearised, fixed = difference_shapes(scalar)
                found = pt.grad(linearised, smooth, fixed, disconnected_inputs="ignore")
        except NullTypeGradError, NotImplementedError:
            found = [pt.zeros_like(variable) for variable in smooth]
        by_input = dict(zip(smooth, found, strict=True))
        gradients = [by_input.get(v, pt.zeros_like(v, dtype="float64")) for v in wanted]
        graph = BatchedGraph([scalar, *gradients], {**self.inputs, **extra}, simplify)
        graph._trust = self._trust
        return graph.program()
