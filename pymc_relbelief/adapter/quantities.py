"""Select the user's quantities, label their elements, and evaluate them on points."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.elemwise import Elemwise

from pymc_relbelief.adapter.bambi import is_uncentred
from pymc_relbelief.adapter.graphs import BatchedGraph, as_tensor
from pymc_relbelief.adapter.safety import SafeProgram
from pymc_relbelief.adapter.simulation import random_ancestors
from pymc_relbelief.adapter.space import Space, flatten
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.core.laws import Array, Density, Draws, Law

COMPARISONS = ("GT", "GE", "LT", "LE")
EXTREMES = ("Max", "Min", "Maximum", "Minimum", "ScalarMaximum", "ScalarMinimum", "Clip")
CORNERS = (*COMPARISONS, *EXTREMES, "Abs", "Sign", "SortOp", "ArgSortOp")
STRAIGHT = ("NoneType", "Add", "Sub", "Neg", "Subtensor", "DimShuffle", "Join", "MakeVector")
MAX_GUARDS = 64  # more are comparisons with rows of data, each of which moves the quantity little


@dataclass(frozen=True)
class Quantity:
    """A named expression in the model's variables, with labels for the axes that have them."""

    name: str
    expression: Variable
    dims: Sequence[str | None]
    coords: Mapping[str, Sequence]

    @property
    def kind(self) -> str:
        """What the type alone tells: "boolean", "discrete" or "continuous"."""
        return {"b": "boolean", "f": "continuous"}.get(
            np.dtype(self.expression.dtype).kind, "discrete"
        )


def named_quantity(view: ModelView, name: str) -> Quantity:
    """Return a variable of the model, as the user sees it in the posterior."""
    variable = view.reported[name]
    if view.bambi:
        view.bambi.check_intercepts(name, variable)
    dims = view.model.named_vars_to_dims.get(name) or ()
    return Quantity(name, as_tensor(variable), dims, view.model.coords)


def expression_quantity(view: ModelView, label: str, expression: Any) -> Quantity:
    """Wrap an expression that the user wrote in the model's variables."""
    if not isinstance(expression, Variable):
        raise TypeError(
            f"{label!r} must be a PyTensor expression in the model's variables, such as "
            f"model['a'] - model['b'], not {type(expression).__name__}. Strings are never "
            "evaluated, and equality is written pm.math.eq(a, b)."
        )
    known = set(view.factors.values())
    for variable in random_ancestors([expression], list(known)):
        if variable.name in view.factors:
            raise ValueError(f"{label!r} uses the variable {variable.name} of a different model.")
    if loose := [
        v
        for v in graph_inputs([expression])
        if not (isinstance(v, Constant) or hasattr(v, "container"))
    ]:
        raise ValueError(f"{label!r} depends on {loose[0]}, which is not a variable of the model.")
    if view.bambi:
        view.bambi.check_intercepts(label, expression)
    dims = getattr(expression.type, "dims", None)
    named = view.model.named_vars.get(expression.name) is expression or is_uncentred(expression)
    if dims is None and named:
        dims = view.model.named_vars_to_dims.get(expression.name)
    return Quantity(label, as_tensor(expression), dims or (), view.model.coords)


def distance_from_zero(quantity: Quantity) -> Quantity:
    """Return the Euclidean length of a vector."""
    vector = quantity.expression.astype("float64")
    return Quantity(quantity.name, pt.sqrt(pt.sum(vector**2)), (), {})


def is_predictive(view: ModelView, quantity: Quantity, fitted: Sequence[str]) -> bool:
    """Whether the quantity is still random once the `fitted` free variables are known."""
    return bool(random_ancestors([quantity.expression], [view.free[name] for name in fitted]))


def depends_on(view: ModelView, names: Sequence[str], data: Sequence[str]) -> bool:
    """Whether any of these free variables depends on any of the named data."""
    found = set(ancestors([view.free[name] for name in names]))
    return any(view.model.named_vars.get(name) in found for name in data)


def _operation(variable: Variable) -> str:
    op = getattr(variable.owner, "op", None)
    return type(op.scalar_op if isinstance(op, Elemwise) else op).__name__


def margin(event: Variable) -> Variable | None:
    """Return a continuous expression that is positive just where the event holds, if any."""
    node = event.owner
    if node is None:
        return None
    name = _operation(event)
    if name in COMPARISONS:
        left, right = node.inputs if name[0] == "G" else node.inputs[::-1]
        return left - right if (left - right).dtype.startswith("float") else None
    if name == "EQ" and (winner := _winning_margin(*node.inputs)) is not None:
        return winner
    inner = [margin(variable) for variable in node.inputs if variable.dtype == "bool"]
    if not inner or any(part is None for part in inner):
        return None
    if name in ("AND", "Mul", "OR"):
        return (pt.max if name == "OR" else pt.min)(pt.stack(pt.broadcast_arrays(*inner)), axis=0)
    if name in ("XOR", "NEQ", "EQ") and len(inner) == 2:
        same = pt.maximum(pt.minimum(*inner), -pt.maximum(*inner))
        return same if name == "EQ" else -same
    if name in ("All", "Any"):
        return (pt.min if name == "All" else pt.max)(inner[0], axis=node.op.axis)
    if name == "Invert":
        return pt.neg(inner[0])
    if name == "MakeVector":
        return pt.stack(inner)
    if name in ("Identity", "ViewOp", "DimShuffle", "Subtensor", "Join"):
        parts = iter(inner)
        inputs = [next(parts) if v.dtype == "bool" else v for v in node.inputs]
        return inner[0] if name in ("Identity", "ViewOp") else node.op(*inputs)
    return None


def _winning_margin(left: Variable, right: Variable) -> Variable | None:
    """Return by how much element k of a vector leads, if the two sides are its argmax and k."""
    for place, index in ((left, right), (right, left)):
        if _operation(place) == "Argmax" and isinstance(index, Constant) and not place.ndim:
            values = place.owner.inputs[0].ravel()
            others = pt.where(pt.eq(pt.arange(values.size), index), -np.inf, values)
            return values[index.astype("int64")] - others.max()
    return None


def _guards(expression: Variable, variables: list[Variable]) -> list[Variable]:
    """Return expressions that reach 0 where another formula takes over."""
    gaps = []
    for variable in ancestors([expression], blockers=variables):
        name = None if variable in variables else _operation(variable)
        if name in COMPARISONS and (gap := margin(variable)) is not None:
            gaps.append(gap)
        elif name in EXTREMES and variable.dtype.startswith("float"):
            inputs = variable.owner.inputs
            # A straight branch cannot lead between two points at which it trails.
            below = (v for v in ancestors(inputs, blockers=variables) if v not in variables)
            if all(_operation(each) in STRAIGHT for each in below):
                continue
            if name in ("Max", "Min"):
                variable = getattr(pt, name.lower())(inputs[0], variable.owner.op.axis, True)
            gaps += [pt.abs(each - variable) for each in inputs]
    return [as_tensor(gap).ravel() for gap in gaps]


def _looks_up(graph: BatchedGraph) -> bool:
    """Whether an input decides an index or a size, which fails outside the input's support."""
    steering = [
        each
        for variable in ancestors(graph.outputs)
        if "Subtensor" in _operation(variable) or _operation(variable) == "Alloc"
        for each in variable.owner.inputs[1:]
    ]
    return not set(graph.inputs.values()).isdisjoint(ancestors(steering))


class QuantityFunction:
    """An expression as a batched function of unconstrained points."""

    def __init__(self, view: ModelView, expression: Variable) -> None:
        self._graph = BatchedGraph(view.in_values([expression]), view.value_vars)
        self._program = self._graph.program(verify=True)
        self._unpack = view.safe_unpack if _looks_up(self._graph) else lambda space: space.unpack
        variables = list(view.factors.values())
        inner = (each for each in ancestors([expression], variables) if each not in variables)
        self._corners = any(_operation(each) in CORNERS for each in inner)
        gaps = _guards(expression, variables)
        self._guards = (
            BatchedGraph(view.in_values(gaps), view.value_vars).program() if gaps else None
        )
        self._needs = view.free_ancestors([expression])
        self._gradient_program: Callable[[], SafeProgram] = cache(self._build_gradient)

    def _build_gradient(self) -> SafeProgram:
        weights = pt.dvector()
        total = pt.sum(self._graph.outputs[0].ravel() * weights)
        return self._graph.gradient(total, self._needs, __weights__=weights)

    def shape(self, space: Space, points: Array) -> tuple[int, ...]:
        """Return the shape of the expression."""
        return self._program(space.unpack(points[:1]))[0].shape[1:]

    def law(self, space: Space, density: Density, draws: Draws, elements: Sequence[int]) -> Law:
        """Attach the given flat elements of the expression to a prior or a posterior."""
        size = int(np.prod(self.shape(space, draws.points)))
        columns = slice(None) if list(elements) == list(range(size)) else list(elements)

        def select(outputs: list[Array]) -> list[Array]:
            return [outputs[0].reshape(len(outputs[0]), -1)[:, columns].astype(float, copy=False)]

        unpack = self._unpack(space)

        def quantity(points: Array) -> Array:
            return self._program(unpack(points), reducer=select)[0]

        def gradient(points: Array, index: int) -> tuple[Array, Array]:
            weights = np.broadcast_to(np.arange(size) == elements[index], (len(points), size))
            arrays = {**unpack(points), "__weights__": weights.astype(float)}
            value, *parts = self._gradient_program()(arrays)
            result = np.zeros(points.shape)
            for name, part in zip(self._needs, parts, strict=True):
                result[:, space.columns[name]] = flatten([part])
            return value, result

        def guards(points: Array) -> Array:
            assert self._guards is not None
            return flatten(self._guards(unpack(points)))

        guarded = self._guards is not None and guards(draws.points[:1]).size <= MAX_GUARDS
        return Law(
            density, draws, quantity, gradient, quantity(draws.points), [*space.columns.values()],
            guards if guarded else None, self._program.cost(space.unpack(draws.points[:1])),
            self._corners,
        )  # fmt: skip
