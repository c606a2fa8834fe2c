"""Sum a batched log density early, so that its constants and scales are applied once a point."""

from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pymc_relbelief.core.laws import Array


class PointMean(Op):
    """The mean of each point's elements, or of their squares over that of a given scale."""

    __props__ = ()

    def perform(self, _: Apply, inputs: list[Array], outputs: list) -> None:  # type: ignore[override]
        """Compute it in one pass, and keep the axes."""
        array, *scale = inputs
        mean = _mean_product(array, array) if scale else _mean_product(array)
        if scale:
            safe = np.all((mean > 1e-290) & (mean < 1e290))  # else the squares lost their digits
            mean = mean / scale[0] / scale[0] if safe else _mean_product(*[array / scale[0]] * 2)
        outputs[0][0] = mean


def _mean_product(*arrays: Array) -> Array:
    core = arrays[0].shape[1:]
    total = np.einsum(*(x for a in arrays for x in (a, [*range(a.ndim)])), [0], dtype=float)
    return (total / prod(core)).reshape(-1, *[1] * len(core))


def summed(batch: Variable) -> Variable:
    """Return a graph with the same sum for each point, and fewer passes over the elements."""
    sizes = batch.type.shape[1:]
    if not all(sizes) or _is_narrow(batch):  # a size may be unknown
        return batch
    return _narrow(pt.mul, [_mean(batch), _constant(prod(sizes), batch.ndim)])


def _mean(batch: Variable) -> Variable:
    """Move the mean inside whatever is linear. Unlike a sum, it is blind to broadcasting."""
    if _is_narrow(batch):
        return batch
    name, inputs = _operation(batch)
    wide = [not _is_narrow(each) for each in inputs]
    if (
        name in ("Add", "Sub", "Neg")
        or (name == "Mul" and sum(wide) == 1)
        or (name == "TrueDiv" and not wide[1])
        or (name == "Switch" and not wide[0])
    ):
        return _narrow(batch.owner.op, [_mean(each) for each in inputs])
    if name == "Sqr" or (name == "Pow" and not wide[1] and _is_two(inputs[1])):
        name, parts = _operation(inputs[0])
        scaled = name == "TrueDiv" and _is_narrow(parts[1])
        return _narrow(PointMean(), parts if scaled else [inputs[0], _constant(1, batch.ndim)])
    return _narrow(PointMean(), [batch])


def _operation(batch: Variable) -> tuple[str, list[Variable]]:
    """Return the name and the inputs of the arithmetic that makes a variable, if any does."""
    if batch.owner and isinstance(batch.owner.op, Elemwise) and batch.dtype.startswith("float"):
        return type(batch.owner.op.scalar_op).__name__, batch.owner.inputs
    return "", []


def _constant(value: float, rank: int) -> Variable:
    return pt.constant(np.full([1] * rank, value, float))


def _is_narrow(batch: Variable) -> bool:
    return all(size == 1 for size in batch.type.shape[1:])


def _is_two(variable: Variable) -> bool:
    if variable.owner and isinstance(variable.owner.op, DimShuffle):
        return _is_two(variable.owner.inputs[0])
    return isinstance(variable, Constant) and bool(np.all(variable.data == 2))


def _narrow(op: Op, inputs: list[Variable]) -> Variable:
    """Apply an operation that leaves one number a point, without PyTensor's slow inference."""
    kind = pt.TensorType("float64", (None, *[1] * (inputs[0].ndim - 1)))
    return Apply(op, inputs, [kind()]).out
