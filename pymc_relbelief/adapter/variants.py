"""Copies of a model with some priors or hyperparameters changed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import ChainedTransform
from pymc.model import Model
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RNGConsumerOp

from pymc_relbelief.adapter.fit import Fit
from pymc_relbelief.adapter.graphs import is_labelled
from pymc_relbelief.adapter.quantities import Quantity, named_quantity
from pymc_relbelief.adapter.view import ModelView, view_model


@dataclass(frozen=True)
class Variant:
    """Another model with the same free variables, and a way to find a quantity in it."""

    view: ModelView
    expression: Callable[[Quantity], Variable]


def make_variant(view: ModelView, fit: Fit, change: Any) -> Variant:
    """Take a whole model, or a dict of new distributions and new values of `pm.Data`."""
    if not isinstance(change, Mapping):
        return _whole_model(view, change)
    old = view.model
    copies: dict[Variable, Variable] = {}
    known = [*view.free, *(variable.name for variable in old.data_vars)]
    if unknown := [name for name in change if name not in known]:
        raise ValueError(
            f"{unknown[0]!r} is neither a free variable nor pm.Data: choose from {known}"
        )
    if labelled := [name for name in change if is_labelled(old[name])]:
        raise ValueError(
            f"{labelled[0]} comes from pymc.dims and cannot be replaced. Pass a whole model"
        )
    values = view.constrain(fit.space, fit.draws.points[:1])

    def translate(variable: Variable) -> Variable:
        for node in toposort([variable], blockers=list(copies)):
            inputs = [copies.get(each, each) for each in node.inputs]
            if inputs != node.inputs:
                outputs = node.clone_with_new_inputs(inputs, strict=False).outputs
                copies.update(zip(node.outputs, outputs, strict=True))
        return copies.get(variable, variable)

    # Model.copy refuses a model with initial values, so the variables are registered one by one.
    new = Model(model=None)
    for dim, labels in old.coords.items():
        new.add_coord(dim, labels, length=old.dim_lengths[dim] if labels is None else None)
    for name, variable in old.named_vars.items():
        if name in change and name in view.free:
            later = [rv for each, rv in view.factors.items() if each not in new.named_vars]
            copies[variable] = translate(_resized(name, change[name], values[name][0], later))
        elif name in change:
            copies[variable] = _constant(variable, change[name])
        copy = translate(variable)
        copy.name = name
        _register(view, new, variable, copy, name in change, translate)
    return Variant(ModelView(new, view.potentials), lambda quantity: translate(quantity.expression))


def _whole_model(view: ModelView, model: Any) -> Variant:
    if model is None:
        raise TypeError("Each of priors must be a dict of changes or a model, not None.")
    other = view_model(model, view.potentials)
    if set(other.free) != set(view.free):
        raise ValueError(
            f"its free variables are {list(other.free)}, not {list(view.free)}. Sample it, and "
            "use compare"
        )

    def expression(quantity: Quantity) -> Variable:
        if quantity.name not in other.reported:
            raise ValueError(f"it has no variable {quantity.name!r}; add a Deterministic")
        return named_quantity(other, quantity.name).expression

    return Variant(other, expression)


def _resized(name: str, dist: Any, value: np.ndarray, later: list[Variable]) -> Variable:
    op = getattr(getattr(dist, "owner", None), "op", None)
    if not isinstance(op, RNGConsumerOp):
        raise TypeError(
            f"The new prior of {name} must be a distribution such as pm.Normal.dist(0, 2), not "
            f"{type(dist).__name__}."
        )
    if not set(later).isdisjoint(ancestors([dist])):
        raise ValueError(f"the new prior of {name} may use only variables defined before {name}")
    if dist.dtype.startswith("float") != (value.dtype.kind == "f"):
        raise ValueError(f"the prior of {name} cannot change between discrete and continuous")
    return change_dist_size(dist, value.shape[: value.ndim - op.ndim_supp])


def _constant(data: Variable, value: Any) -> Variable:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or np.isnan(array).any():
        raise ValueError(f"the new value of {data.name} must be a number, not {value!r}")
    array = np.broadcast_to(array, np.shape(data.get_value()))
    # A hyperparameter first written as 1 may take the value 0.5.
    exact = np.array_equal(array.astype(data.dtype), array)
    return pt.constant(array.astype(data.dtype if exact else float))


def _register(
    view: ModelView,
    new: Model,
    variable: Variable,
    copy: Variable,
    replaced: bool,
    translate: Callable,
) -> None:
    old, name = view.model, variable.name
    if name in view.free:
        transform = old.rvs_to_transforms[variable]
        options = {"transform": transform, "default_transform": None}
        if replaced:
            # The new distribution brings its own transform; an ordering or a bound stays.
            extra = (
                transform.transform_list[-1]
                if isinstance(transform, ChainedTransform)
                else transform
            )
            options = {"transform": extra} if view.restricts(name) else {}
        new.register_rv(copy, name, dims=old.named_vars_to_dims.get(name), **options)
        return
    if variable in old.observed_RVs:
        new.observed_RVs.append(copy)
        value = translate(old.rvs_to_values[variable])
        new.create_value_var(copy, transform=None, default_transform=None, value_var=value)
    for kind in ("potentials", "deterministics"):
        if variable in getattr(old, kind):
            getattr(new, kind).append(copy)
    new.add_named_variable(copy, dims=old.named_vars_to_dims.get(name))
