"""Evaluate each distinct row of the data once. Counts and categories repeat a great deal."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.variable import TensorConstant

MIN_ROWS = 16
MAX_DISTINCT_SHARE = 0.7


def merge_repeats(log_density: Variable) -> Variable:
    """Return the terms of the distinct rows, each times its count, if the rows are separate.

    The sum is that of `log_density`, which must be simplified, with its data as constants.
    """
    rows = _rows(log_density)
    if rows is None or rows < MIN_ROWS:
        return log_density
    data = [
        variable
        for variable in graph_inputs([log_density])
        if isinstance(variable, TensorConstant) and _rows(variable) == rows and variable.data.size
    ]
    columns = [constant.data.reshape(rows, -1) for constant in data]
    limit = MAX_DISTINCT_SHARE * rows
    # One continuous column settles it, at far less cost than sorting whole rows.
    if not data or any(len(np.unique(column[:, -1])) > limit for column in columns):
        return log_density
    _, kept, counts = np.unique(np.hstack(columns), axis=0, return_index=True, return_counts=True)
    if len(kept) > limit:
        return log_density

    rebuilt = {constant: pt.constant(constant.data[kept]) for constant in data}
    by_row = set(data)
    for node in toposort([log_density]):
        if not by_row.isdisjoint(node.inputs):
            if _keeps_rows_apart(node, [variable in by_row for variable in node.inputs]):
                by_row.update(node.outputs)
            elif type(node.op).__name__ not in ("All", "Any"):  # repeats change neither
                return log_density
        if not rebuilt.keys().isdisjoint(node.inputs):
            copy = node.op.make_node(*(rebuilt.get(variable, variable) for variable in node.inputs))
            rebuilt.update(zip(node.outputs, copy.outputs, strict=True))
    if log_density not in by_row:
        return log_density
    return rebuilt[log_density] * counts.reshape(-1, *[1] * (log_density.ndim - 1)).astype(float)


def _keeps_rows_apart(node: Apply, by_row: list[bool]) -> bool:
    """Whether each row of the output depends on that row of the marked inputs alone."""
    op, name = node.op, type(node.op).__name__
    others = [variable for variable, own in zip(node.inputs, by_row, strict=True) if not own]
    if isinstance(op, Elemwise):
        return all(variable.type.shape[0] == 1 for variable in others)
    if isinstance(op, DimShuffle):
        return tuple(op.new_order[:1]) == (0,)
    if isinstance(op, CAReduce):
        return op.axis is not None and 0 not in op.axis
    if name == "Join":  # along the first axis, the output would have more rows
        rows = _rows(node.outputs[0])
        return (
            not any(v.ndim for v in others) and rows is not None and rows == _rows(node.inputs[-1])
        )
    if name == "Dot":
        return by_row == [True, False] and node.inputs[0].ndim == 2
    if name in ("AdvancedSubtensor", "AdvancedSubtensor1"):  # such as the effect of a row's group
        indices = node.inputs[1:]
        if by_row[0] or any(isinstance(entry, slice) for entry in getattr(op, "idx_list", ())):
            return False
        if not all("int" in getattr(index, "dtype", "") for index in indices):
            return False
        rank = max(index.ndim for index in indices)
        return all(
            index.ndim == rank if own else set(index.type.shape) <= {1}
            for index, own in zip(indices, by_row[1:], strict=True)
        )
    return False


def _rows(variable: Variable) -> int | None:
    return variable.type.shape[0] if variable.ndim else None
