"""A PyMC model as batched densities on unconstrained points."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.transforms import CircularTransform, Transform
from pymc.logprob.utils import replace_rvs_by_values
from pymc.model import Model
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import ancestors

from pymc_relbelief.adapter.bambi import BambiModel, is_bambi
from pymc_relbelief.adapter.graphs import BatchedGraph, as_tensor, building
from pymc_relbelief.adapter.repeats import merge_repeats
from pymc_relbelief.adapter.rewrites import inlined
from pymc_relbelief.adapter.safety import SafeProgram
from pymc_relbelief.adapter.simulation import Simulator, random_ancestors
from pymc_relbelief.adapter.space import Space, flatten
from pymc_relbelief.core.laws import Array, Density, PointFunction

ROLES = ("prior", "likelihood")


def find_model(model: Any) -> Any:
    """Return the given model, else the one in context, else None."""
    return Model.get_context(error_if_none=False) if model is None else model


def view_model(model: Any, potentials: Mapping[str, str] | None = None) -> ModelView:
    """Check a PyMC or Bambi model, by default the one in context, and wrap it."""
    model, bambi = unwrap(model)
    if not model.free_RVs:
        raise ValueError("The model has no free variables.")
    return ModelView(model, _check_potentials(model, potentials or {}), bambi)


def reported_variables(model: Model, bambi: BambiModel | None) -> dict[str, Variable]:
    """Return the variables that a user can select, as the posterior stores them."""
    own = {v.name: v for v in (*model.free_RVs, *model.deterministics, *model.observed_RVs)}
    return own | (bambi.uncentred_intercepts() if bambi else {})


def unwrap(model: Any) -> tuple[Model, BambiModel | None]:
    """Return the PyMC model that is meant, and the Bambi model around it if there is one."""
    model = find_model(model)
    if model is None:
        raise TypeError("This needs the model: pass model=, or call it inside `with model:`.")
    bambi = BambiModel(model) if is_bambi(model) else None
    model = bambi.pymc if bambi else model
    if not hasattr(model, "free_RVs"):
        raise TypeError(f"model must be a PyMC or Bambi model, not {type(model).__name__}.")
    return model.root, bambi


def _check_potentials(model: Model, declared: Mapping[str, str]) -> dict[str, str]:
    names = [potential.name for potential in model.potentials]
    for name, role in declared.items():
        if name not in names:
            raise ValueError(f"potentials names {name!r}, but the model's Potentials are {names}.")
        if role not in ROLES:
            raise ValueError(f"potentials[{name!r}] must be one of {ROLES}, not {role!r}.")
    if missing := [name for name in names if name not in declared]:
        line = {name: declared.get(name, "prior") for name in names}
        raise ValueError(
            f"The evidence depends on whether each Potential ({', '.join(missing)}) belongs to the "
            f"prior or to the likelihood. Add the argument\n    potentials={line!r}\n"
            "and write 'likelihood' for any that involves the data."
        )
    return dict(declared)


class ModelView:
    """A model's log density as named factors: one for each random variable and Potential."""

    def __init__(
        self,
        model: Model,
        potentials: Mapping[str, str],
        bambi: BambiModel | None = None,
        transforms: Mapping[Variable, Transform] | None = None,
        omitted: Collection[str] = (),
    ) -> None:
        self.model, self.potentials, self.bambi = model, potentials, bambi
        self.transforms = {**model.rvs_to_transforms, **(transforms or {})}
        self.omitted = omitted
        self.free = {rv.name: rv for rv in model.free_RVs if rv.name not in omitted}
        self.value_vars = {name: model.rvs_to_values[rv] for name, rv in self.free.items()}
        self.factors = {
            v.name: v for v in (*self.free.values(), *model.observed_RVs, *model.potentials)
        }
        self.prior_factors = [
            n for n in self.factors if n in self.free or self.is_prior_potential(n)
        ]
        self.likelihood_factors = [name for name in self.factors if name not in self.prior_factors]
        self._transform_program = cache(self._build_transform_program)
        self.simulator = cache(lambda names: Simulator([self.free[name] for name in names], {}))
        self.restricts = cache(self._restricts)
        self.with_transform = cache(self._build_with_transform)

    def _build_with_transform(self, rvs: tuple[Variable, ...], transform: Transform) -> ModelView:
        transforms = dict.fromkeys(rvs, transform)
        return ModelView(self.model, self.potentials, self.bambi, transforms, self.omitted)

    def without(self, names: Collection[str]) -> ModelView:
        """Integrate out free variables on which nothing else depends."""
        needed = self.free_ancestors(v for name, v in self.factors.items() if name not in names)
        omitted = [
            name
            for name in names
            if name not in needed and not self.restricts(name) and len(self.joint_with(name)) == 1
        ]
        return ModelView(self.model, self.potentials, self.bambi, omitted=omitted)

    def prior_only(self) -> ModelView:
        """Drop the likelihood, whose graph may be invalid once the predictors have changed."""
        view = ModelView(self.model, self.potentials, self.bambi, omitted=self.omitted)
        view.factors = {name: self.factors[name] for name in self.prior_factors}
        view.likelihood_factors = []
        return view

    @cached_property
    def reported(self) -> dict[str, Variable]:
        """The variables that a user can select."""
        return reported_variables(self.model, self.bambi)

    def is_prior_potential(self, name: str) -> bool:
        """Whether the factor is a Potential that the user assigned to the prior."""
        return self.potentials.get(name) == "prior"

    def _restricts(self, name: str) -> bool:
        """Whether a free variable has a transform that may cut off part of its distribution."""
        rv = self.free[name]
        transform = self.model.rvs_to_transforms[rv]
        default = _default_transform(rv.owner.op, rv)
        if transform is None or transform is default:
            return False
        if type(transform) is not type(default):
            return True
        # Two transforms of one class may still have different ranges.
        value = self.value_vars[name]
        own, usual = (each.backward(value, *rv.owner.inputs) for each in (transform, default))
        return not equal_computations([own], [usual])

    def joint_with(self, name: str) -> list[str]:
        """Name the variables that are drawn in one piece with this one, itself included.

        PyMC may give their joint density to any one of them, as for a partly observed MvNormal.
        """
        node = self.free[name].owner
        return [rv.name for rv in self.model.basic_RVs if rv.owner is node]

    def free_ancestors(self, variables: Iterable[Variable]) -> list[str]:
        """Name the free variables among these variables and their ancestors."""
        found = set(ancestors(list(variables)))
        return [name for name, rv in self.free.items() if rv in found]

    def prior_closure(self, names: Collection[str]) -> list[str]:
        """Name the prior factors that shape the joint prior of the given free variables.

        These are their ancestors, and whatever a restricting transform, a Potential or a joint
        factor ties to them. The other factors integrate to a constant.
        """
        closure = set(self.free_ancestors(self.free[name] for name in names))
        ties = {
            name: set(self.free_ancestors([self.factors[name]]))
            for name in self.prior_factors
            if name not in self.free or self.restricts(name)
        }
        for name in self.free:
            if others := set(self.joint_with(name)) - {name}:
                ties[name] = {name, *others, *ties.get(name, ())}
        while linked := [name for name, tied in ties.items() if tied & closure]:
            for name in linked:
                closure |= {name, *ties.pop(name)}
        return [name for name in self.prior_factors if name in closure]

    def depends_on_data(self, names: Collection[str]) -> bool:
        """Whether their prior has no density: data are their parent, or share their factor."""
        nodes = {v.owner for v in ancestors([self.factors[n] for n in self.prior_closure(names)])}
        return any(rv.owner in nodes for rv in self.model.observed_RVs)

    def in_values(self, graphs: Sequence[Variable]) -> list[Variable]:
        """Rewrite graphs of random variables as graphs of unconstrained values and data."""
        return replace_rvs_by_values(
            list(graphs), rvs_to_values=self.model.rvs_to_values, rvs_to_transforms=self.transforms
        )

    @cached_property
    def _factor_graph(self) -> BatchedGraph:
        rvs = [*self.free.values(), *self.model.observed_RVs]
        with building():
            logps = transformed_conditional_logp(
                rvs, rvs_to_values=self.model.rvs_to_values, rvs_to_transforms=self.transforms
            )
        for index, (name, rv) in enumerate(self.free.items()):
            if isinstance(self.transforms[rv], CircularTransform):
                # The density repeats along the real line. One turn of it is a distribution.
                inside = pt.abs(self.value_vars[name]) <= np.pi
                logps[index] = pt.switch(inside, logps[index], -np.inf)
        if self.model.potentials:
            logps += self.in_values(self.model.potentials)
        names = [v.name for v in (*rvs, *self.model.potentials)]
        by_name = dict(zip(names, logps, strict=True))
        graph = BatchedGraph([by_name[name] for name in self.factors], self.value_vars)
        graph.outputs = [merge_repeats(output) for output in inlined(graph.outputs)]
        return graph

    def density(self, space: Space, factors: Collection[str] | None = None) -> Density:
        """Return the product of the named factors, by default all: the unnormalised posterior."""
        graph = self._factor_graph
        indices = [i for i, name in enumerate(self.factors) if factors is None or name in factors]
        if noisy := [
            n
            for i, n in enumerate(self.factors)
            if i in indices and random_ancestors([graph.outputs[i]])
        ]:
            raise ValueError(
                f"The log density of {noisy[0]} is itself random, as with pm.Minibatch or "
                "pm.Simulator. Pass a model with the whole likelihood, or leave out the model "
                "and add draws from the prior to idata."
            )
        program = graph.program(indices, verify=True, sums=True)
        elementwise = cache(lambda: graph.program(indices, verify=True))

        @cache
        def gradient_program() -> SafeProgram:
            return graph.gradient(sum(graph.outputs[i].sum() for i in indices), space.names)

        screen = self._screen(space)

        def screened(function: Callable[[Array], list[Array]], points: Array) -> list[Array]:
            if screen is None or (allowed := screen(points)).all():
                return function(points)
            results = [np.full(len(points), -np.inf), np.zeros(points.shape)]
            if allowed.any():
                for result, part in zip(results, function(points[allowed]), strict=False):
                    result[allowed] = part
            return results

        def total(points: Array) -> list[Array]:
            return program(space.unpack(points), reducer=_total)

        def total_and_gradient(points: Array) -> list[Array]:
            value, *gradients = gradient_program()(space.unpack(points))
            return [value, flatten(gradients)]

        def log(points: Array) -> Array:
            return _valid(screened(total, points)[0])

        def log_and_gradient(points: Array) -> tuple[Array, Array]:
            value, gradient = screened(total_and_gradient, points)
            return _valid(value), gradient

        def summands(points: Array) -> Array:
            return flatten(elementwise()(space.unpack(points)))

        cost = program.cost(space.unpack(space.example))
        return Density(log, log_and_gradient, space.continuous, cost, summands)

    def safe_unpack(self, space: Space) -> Callable[[Array], dict[str, Array]]:
        """Return `space.unpack`, with a valid point for any whose integers are impossible."""
        if (screen := self._screen(space)) is None:
            return space.unpack
        return lambda points: space.unpack(np.where(screen(points)[:, None], points, space.example))

    def _screen(self, space: Space) -> PointFunction | None:
        """Return a test that a point's integers lie in their supports: others may not index."""
        integers = {n for n in space.names if not space.continuous[space.columns[n]].all()}
        generations: dict[int, list[int]] = {}
        for index, name in enumerate(self.factors):
            if name in integers and len(self.joint_with(name)) == 1:
                depth = len(integers.intersection(self.free_ancestors([self.free[name]])))
                generations.setdefault(depth, []).append(index)
        # One integer may index the parameters of another, so parents are tested first.
        programs = [self._factor_graph.program(generations[depth]) for depth in sorted(generations)]

        def allowed(points: Array) -> Array:
            passed = np.ones(len(points), bool)
            for program in programs:
                if passed.any():
                    passed[passed] = program(space.unpack(points[passed]), _total)[0] > -np.inf
            return passed

        return allowed if programs else None

    def unconstrain(self, values: Mapping[str, Array], clamp: bool = True) -> dict[str, Array]:
        """Map batches of free variables to unconstrained values; NaN where a transform fails.

        A value that has rounded onto its bound is still valid. It maps to infinity, or with
        `clamp` to the last value that does not round.
        """
        transformed = tuple(name for name in values if self.transforms[self.free[name]] is not None)
        result = dict(values)
        if transformed:
            program = self._transform_program(transformed, True)
            arrays = program(values)
            if not all(np.isfinite(array).all() for array in arrays):
                inside = {n: np.where(values[n] == 0, 1e-300, values[n]) for n in transformed}
                arrays = [
                    np.where(np.isinf(near), np.copysign(37, near), near)
                    # A simplex has no coordinate of its own for the part that rounded.
                    if clamp or exact.shape != values[name].shape
                    else np.where(np.isnan(exact), near, exact)
                    for name, exact, near in zip(
                        transformed, arrays, program({**values, **inside}), strict=True
                    )
                ]
            result.update(zip(transformed, arrays, strict=True))
        return result

    def constrain(self, space: Space, points: Array) -> dict[str, Array]:
        """Map points to batches of the free variables."""
        arrays = self._transform_program(tuple(space.names), False)(space.unpack(points))
        return dict(zip(space.names, arrays, strict=True))

    def _build_transform_program(self, names: tuple[str, ...], forward: bool) -> SafeProgram:
        rvs = [self.free[name] for name in names]
        if not forward:
            return BatchedGraph(self.in_values(rvs), self.value_vars).program()
        outputs = [self.transforms[rv].forward(rv, *rv.owner.inputs) for rv in rvs]
        observed = {rv: self.model.rvs_to_values[rv] for rv in self.model.observed_RVs}
        if not observed.keys().isdisjoint(ancestors(outputs)):
            raise ValueError(f"The bounds of one of {names} depend on an observed variable.")
        return BatchedGraph([as_tensor(output) for output in outputs], self.free).program()


def _total(factors: list[Array]) -> list[Array]:
    sums = [factor.sum(axis=tuple(range(1, factor.ndim)), dtype=float) for factor in factors]
    return [sum(sums[1:], sums[0])]


def _valid(log_density: Array) -> Array:
    """Give no mass to points at which the model overflows."""
    return np.where(log_density < np.inf, log_density, -np.inf)
