"""Turn the graph of one point into programs that evaluate batches of points."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node, clone_replace, vectorize_graph
from pytensor.graph.rewriting.basic import MergeOptimizer, in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.rewriting import blockwise, subtensor
from pytensor.tensor.shape import Shape, Shape_i

from pymc_relbelief.adapter.program import LoopedProgram, Program


@node_rewriter([OpFromGraph])
def _inline(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    outer = dict(zip(node.op.inner_inputs, node.inputs, strict=True))
    for inner in toposort(node.op.inner_outputs):
        inputs = [outer.get(variable, variable) for variable in inner.inputs]
        copy = Apply(inner.op, inputs, [output.type() for output in inner.outputs])
        outer.update(zip(inner.outputs, copy.outputs, strict=True))
    return [outer.get(output, output) for output in node.op.inner_outputs]


@node_rewriter([CheckAndRaise])
def _drop_check(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    return [node.inputs[0]]


class _CoreShape(Op):
    """The shape of one point's array. PyTensor would repeat it for each point, and then loop."""

    __props__ = ()

    def make_node(self, array: Variable) -> Apply:
        return Apply(self, [array], [pt.tensor(dtype="int64", shape=(array.ndim,))])

    def perform(self, *_: object) -> None:
        raise NotImplementedError


@_vectorize_node.register(_CoreShape)
def _vectorize_core_shape(op: _CoreShape, node: Apply, batch: Variable) -> Apply:
    return pt.specify_shape(
        batch.shape[batch.ndim - node.inputs[0].ndim :], node.inputs[0].ndim
    ).owner


@node_rewriter([Shape, Shape_i])
def _use_core_shape(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    (array,) = node.inputs
    known = None not in array.type.shape
    shape = pt.constant(np.array(array.type.shape, "int64")) if known else _CoreShape()(array)
    return [shape[node.op.i] if isinstance(node.op, Shape_i) else shape]


# The parameter checks go first: in a batch, one invalid row would fail them for every row.
_OPEN = (in2out(_inline), in2out(local_check_parameter_to_ninf_switch), in2out(_drop_check))
_PREPARE = in2out(_inline, _use_core_shape)
_UNLOOP = in2out(
    blockwise.local_useless_unbatched_blockwise,
    blockwise.local_blockwise_reshape,
    subtensor.local_blockwise_of_subtensor,
    subtensor.local_blockwise_inc_subtensor,
)


def is_labelled(variable: Variable) -> bool:
    """Whether the variable comes from `pymc.dims`."""
    return hasattr(variable.type, "dims")


def as_tensor(variable: Variable) -> Variable:
    """Drop the dimension labels of a `pymc.dims` variable."""
    return variable.values if is_labelled(variable) else pt.as_tensor_variable(variable)


def detach(
    outputs: Sequence[Variable], inputs: Mapping[str, Variable]
) -> tuple[list[Variable], dict[str, Variable]]:
    """Copy a graph as plain tensor operations, cut at `inputs`, with its data as constants."""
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
    return _apply(outputs, _OPEN), fresh


def _apply(outputs: Sequence[Variable], rewrites: Sequence) -> list[Variable]:
    graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
    for rewrite in rewrites:
        rewrite.rewrite(graph)
    return graph.outputs


def inlined(outputs: Sequence[Variable]) -> list[Variable]:
    """Replace the operations that wrap a graph by that graph."""
    return _apply(outputs, _OPEN[:1])


def has_scan(outputs: Sequence[Variable]) -> bool:
    """Whether the graph holds a loop, which does not vectorise."""
    return any(v.owner and isinstance(v.owner.op, Scan) for v in ancestors(outputs))


def vectorize(
    outputs: Sequence[Variable], inputs: Mapping[str, Variable]
) -> tuple[list[Variable], dict[str, Variable]]:
    """Add a leading batch axis to the inputs of a detached graph."""
    batches = {
        name: pt.tensor(dtype=variable.dtype, shape=(None, *variable.type.shape))
        for name, variable in inputs.items()
    }
    batched = vectorize_graph(
        _apply(outputs, [_PREPARE]), {inputs[name]: batches[name] for name in inputs}
    )
    return _apply(batched, [_UNLOOP]), batches


class BatchedGraph:
    """Outputs as functions of named inputs, simplified once and shared by their programs."""

    def __init__(
        self, outputs: Sequence[Variable], inputs: Mapping[str, Variable], simplify: bool = True
    ) -> None:
        # Folding constants must not start the C compiler.
        with pytensor.config.change_flags(cxx=""):
            detached, self.inputs = detach(outputs, inputs)
            if simplify:
                self.outputs = rewrite_graph(detached, include=("canonicalize", "stabilize"))
            else:
                self.outputs = _apply(detached, [MergeOptimizer()])

    @cached_property
    def _vectorized(self) -> tuple[list[Variable], dict[str, Variable]]:
        return vectorize(self.outputs, self.inputs)

    def program(self, indices: Sequence[int] | None = None) -> Program:
        """Return the program for some of the outputs, by default all."""
        indices = range(len(self.outputs)) if indices is None else indices
        single = [self.outputs[i] for i in indices]
        if has_scan(single):
            return LoopedProgram(self.inputs, single)
        batched, inputs = self._vectorized
        return Program(inputs, [batched[i] for i in indices], [output.ndim for output in single])

    def gradient(
        self, scalar: Variable, names: Sequence[str], simplify: bool = False, **extra: Variable
    ) -> Program:
        """Return a program for `scalar`, built on the outputs, and its gradients.

        A gradient that does not exist is zero. Gradients only steer the samplers and the choice
        of paths, so that costs efficiency and not correctness. To `simplify` it again takes as
        long as all the rest, and pays only over thousands of calls.
        """
        wanted = [self.inputs[name] for name in names]
        smooth = [variable for variable in wanted if variable.dtype.startswith("float")]
        try:
            found = pt.grad(scalar, smooth, disconnected_inputs="ignore")
        except (NullTypeGradError, NotImplementedError):
            found = [pt.zeros_like(variable) for variable in smooth]
        by_input = dict(zip(smooth, found, strict=True))
        gradients = [by_input.get(v, pt.zeros_like(v, dtype="float64")) for v in wanted]
        return BatchedGraph([scalar, *gradients], {**self.inputs, **extra}, simplify).program()
