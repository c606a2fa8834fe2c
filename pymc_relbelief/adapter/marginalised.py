"""The prior of a model from which pymc-extras has marginalised some variables.

That leaves one operation for a variable and all its children, data included, with one joint
density. Opened again, the prior has a density of its own.
"""

from pymc.model import Model
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.type import RandomType

from pymc_relbelief.adapter.rewrites import inline, rewritten
from pymc_relbelief.adapter.view import ModelView


def is_marginal(node: Apply) -> bool:
    """Whether the node draws a marginalised variable together with its children."""
    return any(kind.__name__ == "MarginalRV" for kind in type(node.op).__mro__)


@node_rewriter([OpFromGraph])
def _open(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    return inline(node) if is_marginal(node) else None


def restored_prior(view: ModelView) -> ModelView | None:
    """Return a model of the prior alone, if marginalising tied it to the data."""
    joined = [name for name, rv in view.free.items() if is_marginal(rv.owner)]
    if not view.depends_on_data(joined):
        return None
    variables = dict(view.factors)
    while nodes := list(filter(is_marginal, toposort(variables.values()))):
        for output in (each for node in nodes for each in node.outputs):
            if output not in variables.values() and not isinstance(output.type, RandomType):
                variables[f"marginalised variable {len(variables)}"] = output
        opened = rewritten([*variables.values()], [in2out(_open, ignore_newtrees=True)])
        variables = dict(zip(variables, opened, strict=True))

    needed = set(ancestors([variables[name] for name in view.prior_factors]))
    if any(variables[name] in needed for name in view.likelihood_factors):
        return None
    model, order = Model(model=None), toposort(variables.values())
    for node in order:
        for name, variable in variables.items():
            if variable.owner is not node or variable not in needed:
                continue
            if name in view.potentials:
                variable.name = name
                model.potentials.append(variable)
            elif name in view.free:
                transform = view.transforms[view.free[name]]
                model.register_rv(variable, name, default_transform=transform)
            else:
                model.register_rv(variable, name)
    return ModelView(model, view.potentials)
