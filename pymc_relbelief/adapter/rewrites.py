"""Rewrites that let a graph run on batches without a loop over the points."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile import optdb
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import GraphRewriter, PatternNodeRewriter, in2out, node_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.rewriting import blockwise, subtensor
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor
from pytensor.tensor.variable import TensorVariable

from pymc_relbelief.adapter.kernels import own_kernel

SERIES_SLOPES = ("GammaInc", "GammaIncC", "BetaInc", "Hyp2F1")


def inline(node: Apply) -> list[Variable]:
    """Return the outputs of an operation that wraps a graph, as that graph of its inputs."""
    outer = dict(zip(node.op.inner_inputs, node.inputs, strict=True))
    for inner in toposort(node.op.inner_outputs):
        inputs = [outer.get(variable, variable) for variable in inner.inputs]
        copy = Apply(inner.op, inputs, [output.type() for output in inner.outputs])
        outer.update(zip(inner.outputs, copy.outputs, strict=True))
    return [outer.get(output, output) for output in node.op.inner_outputs]


@node_rewriter([OpFromGraph])
def _inline(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    return inline(node)


@node_rewriter([CheckAndRaise])
def _drop_check(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    return [node.inputs[0]]


@node_rewriter(None)
def _eager_branch(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Compute both branches, as a batch must. `pt.median` is written with a lazy one."""
    if type(node.op).__name__ != "IfElse":  # its module differs between the stacks
        return None
    condition, *branches = node.inputs
    chosen = zip(node.outputs, branches, branches[len(node.outputs) :], strict=False)
    return [out.type.filter_variable(pt.switch(condition, a, b)) for out, a, b in chosen]


def _is_minus_one(variable: Variable) -> bool:
    return isinstance(variable, Constant) and variable.data.size == 1 and variable.data.item() == -1


# Canonical form writes -p as -1 * p, which PyTensor 2's own rewrite of log1p(-p) does not match.
# Beyond a logit of 37, 1 - p would round to 0.
_LOG_COMPLEMENT = PatternNodeRewriter(
    (pt.log1p, (pt.mul, {"pattern": "sign", "constraint": _is_minus_one}, (pt.sigmoid, "logit"))),
    (pt.neg, (pt.softplus, "logit")),
    allow_multiple_clients=True,
)


@node_rewriter([pt.eq])
def _exp_is_not_zero(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """PyMC 5 gives no mass where a positive variable underflows, though its log is known."""
    value, other = node.inputs
    zero = isinstance(other, Constant) and other.data.size == 1 and not other.data.any()
    if zero and value.owner and value.owner.op == pt.exp:
        return [node.outputs[0].type.filter_variable(pt.lt(value, other))]
    return None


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


@node_rewriter([AdvancedIncSubtensor])
def _flatten_sliced_update(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Write `x[:, index] += y` on flat arrays, since PyTensor 2 cannot vectorise its slice."""
    array, values, *indices = node.inputs
    if all(isinstance(index, TensorVariable) for index in indices):
        return None
    places = AdvancedSubtensor()(pt.arange(array.size).reshape(array.shape), *indices)
    update = pt.set_subtensor if node.op.set_instead_of_inc else pt.inc_subtensor
    flat = update(array.ravel()[places.ravel()], (values + pt.zeros_like(places, "int8")).ravel())
    return [node.outputs[0].type.filter_variable(flat.reshape(array.shape))]


# The parameter checks go first: in a batch, one invalid row would fail them for every row.
OPEN = (in2out(_inline), in2out(local_check_parameter_to_ninf_switch), in2out(_drop_check))
PREPARE = (
    in2out(_inline, _flatten_sliced_update, _eager_branch),
    in2out(_use_core_shape),
)
UNLOOP = in2out(
    blockwise.local_useless_unbatched_blockwise,
    blockwise.local_blockwise_reshape,
    subtensor.local_blockwise_of_subtensor,
    subtensor.local_blockwise_inc_subtensor,
)


def simplified(outputs: Sequence[Variable]) -> list[Variable]:
    """Simplify and stabilise a graph that nothing else uses.

    Most of a log density's nodes are constant, and one pass folds them faster than PyTensor does.
    """
    known: dict[Variable, Variable] = {}
    for node in toposort(outputs):
        node.inputs[:] = [known.get(variable, variable) for variable in node.inputs]
        constant = all(isinstance(variable, Constant) for variable in node.inputs)
        if constant and isinstance(node.op, Elemwise | DimShuffle) and node.nout == 1:
            with np.errstate(all="ignore"):
                value = own_kernel(node)(*(variable.data for variable in node.inputs))
            known[node.out] = node.out.type.make_constant(value)
    rewrites = [_simplifier(), in2out(_LOG_COMPLEMENT, _exp_is_not_zero)]
    return rewritten([known.get(each, each) for each in outputs], rewrites, copy=False)


@cache
def _simplifier() -> GraphRewriter:
    return optdb.query(RewriteDatabaseQuery(include=("canonicalize", "stabilize")))


def rewritten(outputs: Sequence[Variable], rewrites: Sequence, copy: bool = True) -> list[Variable]:
    """Apply the rewrites in turn to a copy of the graph, or to a graph that nothing else uses."""
    graph = FunctionGraph(outputs=outputs, clone=copy, copy_inputs=False)
    for rewrite in rewrites:
        rewrite.rewrite(graph)
    return graph.outputs


def inlined(outputs: Sequence[Variable]) -> list[Variable]:
    """Replace the operations that wrap a graph by that graph."""
    return rewritten(outputs, OPEN[:1])


def difference_shapes(scalar: Variable) -> tuple[Variable, list[Variable]]:
    """Make special functions linear in their shape parameters, with slopes from differences.

    PyTensor's own slopes are series that NumPy would sum element by element. Return an equal
    graph, and the variables that its gradient must take as constant.
    """
    rebuilt: dict[Variable, Variable] = {}
    fixed = []
    for node in toposort([scalar]):
        inputs = [rebuilt.get(variable, variable) for variable in node.inputs]
        if type(getattr(node.op, "scalar_op", None)).__name__ in SERIES_SLOPES:
            *shapes, x = inputs
            held = [shape if isinstance(shape, Constant) else shape.copy() for shape in shapes]
            total = node.op(*held, x)
            for index, shape in enumerate(shapes):
                if isinstance(shape, Constant):
                    continue
                step = 1e-6 * pt.abs(shape)
                up, down = (
                    node.op(*shapes[:index], shape + change, *shapes[index + 1 :], x)
                    for change in (step, -step)
                )
                fixed += [held[index], slope := (up - down) / (2 * step)]
                total = total + slope * (shape - held[index])
            rebuilt[node.outputs[0]] = total
        elif inputs != node.inputs:
            rebuilt.update(zip(node.outputs, node.op.make_node(*inputs).outputs, strict=True))
    return rebuilt.get(scalar, scalar), fixed
