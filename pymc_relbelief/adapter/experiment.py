"""A model as an experiment: simulate its data, and evaluate its likelihood on any data."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import cloudpickle
import numpy as np
from pymc.backends.arviz import find_observations
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logcdf, _logprob
from pymc.logprob.basic import transformed_conditional_logp
from pymc.model import Model
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.shape import Shape, Shape_i

from pymc_relbelief.adapter.ancestral import count_tested
from pymc_relbelief.adapter.graphs import BatchedGraph
from pymc_relbelief.adapter.non_centring import non_centred
from pymc_relbelief.adapter.prior import draw_prior
from pymc_relbelief.adapter.quantities import QuantityFunction
from pymc_relbelief.adapter.safety import SafeProgram
from pymc_relbelief.adapter.simulation import Simulator, lacks_sampler, random_ancestors
from pymc_relbelief.adapter.space import Space, flatten
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.core.balance import in_balance
from pymc_relbelief.core.laws import Array, Density, Draws, ScalarLaw
from pymc_relbelief.core.simulation.experiment import Experiment, simulate_or_nan

CANNOT = "The observations cannot be simulated:"
MAX_FAILED = 0.01  # of the data sets


class Design:
    """A model with one scalar quantity, or none. It pickles as the model and is rebuilt once."""

    def __init__(self, view: ModelView, expression: Variable | None) -> None:
        """Check that the data can be simulated. `expression` may have any shape until `choose`."""
        _check_simulable(view, expression)
        self._fitted_view = view
        if expression is not None:
            # If the quantity is a scale, it must be able to shrink while the rest stays put.
            direct = set(ancestors([expression], blockers=view.model.free_RVs))
            view = non_centred(view, [n for n, rv in view.free.items() if rv in direct]) or view
        self._view, self._expression, self._element = view, expression, 0
        self._function = None if expression is None else QuantityFunction(view, expression)
        # Variables that cannot be drawn given their parents are drawn together with the quantity.
        tied = [
            variable
            for name, variable in view.factors.items()
            if view.is_prior_potential(name)
            or (name in view.free and (view.restricts(name) or lacks_sampler(variable)))
        ]
        self._names = (
            list(view.free) if expression is None else view.free_ancestors([expression, *tied])
        )
        rng = np.random.default_rng(0)
        self._marginal = draw_prior(view, self._names, 1024, rng)
        given = {name: view.free[name] for name in self._marginal.space.names}
        self._rest = [name for name in view.free if name not in given]
        self._draw_rest = (
            Simulator([view.free[n] for n in self._rest], given) if self._rest else None
        )
        arrays = self._completed(self._marginal.draws.points[:2], rng)
        self._space = Space.of({name: arrays[name] for name in view.free})
        self._sample = self._space.pack(arrays)
        self._experiment: Experiment | None = None
        self._pickled: bytes | None = None

    def __reduce__(self) -> tuple[Callable, tuple]:
        if self._pickled is None:
            view = self._view
            self._pickled = cloudpickle.dumps(
                (view.model, view.potentials, self._expression, _custom_methods(view.model))
            )
        return _Remote, (self._pickled, self._element)

    @property
    def is_event(self) -> bool:
        """Whether the quantity is true or false."""
        return self._expression is not None and self._expression.dtype == "bool"

    def shape(self) -> tuple[int, ...]:
        """Return the shape of the expression."""
        return () if self._function is None else self._function.shape(self._space, self._sample)

    def choose(self, element: int) -> Design:
        """Make one flat element of the expression the quantity."""
        self._element, self._experiment = element, None
        return self

    def pack(self, space: Space, points: Array) -> Array:
        """Convert the points of a fit to the experiment's coordinates."""
        return self._space.pack(self._view.unconstrain(self._fitted_view.constrain(space, points)))

    def observed_data(self) -> Array:
        """Return the model's own data as one row."""
        return flatten([array[None] for array in _observations(self._view.model).values()])[0]

    def experiment(self) -> Experiment:
        """Return the functions that the simulations need."""
        if self._experiment is None:
            self._experiment = self._build()
        return self._experiment

    def _build(self) -> Experiment:
        view, space = self._view, self._space
        prior = view.density(space, view.prior_factors)
        likelihood = _Likelihood(view, space)
        draw_data = Simulator(view.model.observed_RVs, view.free)
        law = self._law(space, prior, Draws(self._sample))

        def marginal(count: int, rng: np.random.Generator) -> ScalarLaw:
            draws = draw_prior(view, self._names, count, rng).draws
            return self._law(self._marginal.space, self._marginal.density, draws)

        def simulate(points: Array, rng: np.random.Generator) -> Array:
            return flatten(draw_data(view.constrain(space, points), len(points), rng))

        try:
            self._check_data(prior, likelihood, simulate)
        except NotImplementedError as error:
            raise ValueError(
                f"{CANNOT} one of {', '.join(likelihood.layout.names)} has a density but no way "
                "to draw from it. Give it dist= or random=."
            ) from error

        def log_joint_and_gradient(points: Array, data: Array) -> tuple[Array, Array]:
            (first, slope), (second, more) = (
                prior.log_and_gradient(points),
                likelihood.with_gradient(points, data),
            )
            return first + second, slope + more

        return Experiment(
            marginal,
            lambda points, rng: space.pack(self._completed(points, rng)),
            simulate,
            likelihood,
            lambda points, data: prior.log(points) + likelihood(points, data),
            log_joint_and_gradient,
            law.quantity,
            law.quantity_gradient,
            space.continuous,
            len(likelihood.layout.continuous),
            not likelihood.layout.continuous.any(),
            prior.cost + likelihood.cost(self._sample, self.observed_data()[None]),
        )

    def _check_data(self, prior: Density, likelihood: _Likelihood, simulate: Callable) -> None:
        """Refuse data whose sampler and logp are of two different distributions.

        If they are of one, the parameters that made a data set follow its posterior.
        """
        rng, space, width = np.random.default_rng(0), self._space, len(likelihood.layout.continuous)
        marginal = draw_prior(self._view, self._names, count_tested(width), rng, exact_count=True)
        points = space.pack(self._completed(marginal.draws.points, rng))
        data = simulate_or_nan(simulate, points, width, rng)
        usable = np.isfinite(data).all(axis=1) & np.isfinite(points).all(axis=1)
        # Leaving out many data sets would upset the balance. The simulation reports those itself.
        if usable.mean() < 1 - MAX_FAILED:
            return
        points, data = points[usable], data[usable]
        joint = replace(prior, log=lambda moved: prior.log(moved) + likelihood(moved, data))
        for name in self._view.free_ancestors(self._view.model.observed_RVs):
            if not in_balance(joint, points, space.columns[name], rng):
                raise ValueError(
                    f"{CANNOT} PyMC's draws of {', '.join(likelihood.layout.names)} do not follow "
                    f"the logp, in how they depend on {name}. Write the distribution as "
                    "pm.CustomDist with dist=, which derives the one from the other."
                )

    def _law(self, space: Space, density: Density, draws: Draws) -> ScalarLaw:
        if self._function is not None:
            return self._function.law(space, density, draws, [self._element]).element(0)

        def zero(points: Array) -> Array:
            return np.zeros(len(points))

        return ScalarLaw(density, draws, zero, lambda p: (zero(p), 0 * p), zero(draws.points))

    def _completed(self, points: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Add draws of the variables on which the quantity does not depend."""
        space = self._marginal.space
        if self._draw_rest is None:
            return space.unpack(points)
        values = self._view.constrain(space, points)
        values.update(zip(self._rest, self._draw_rest(values, len(points), rng), strict=True))
        return {**self._view.unconstrain(values), **space.unpack(points)}


class _Remote:
    """A design that has arrived in a worker."""

    def __init__(self, pickled: bytes, element: int) -> None:
        self._pickled, self._element = pickled, element

    def experiment(self) -> Experiment:
        return _rebuild(self._pickled, self._element)


@lru_cache(maxsize=1)
def _rebuild(pickled: bytes, element: int) -> Experiment:
    model, potentials, expression, methods = cloudpickle.loads(pickled)
    for dispatcher, kind, method in methods:
        dispatcher.register(kind, method)
    return Design(ModelView(model, potentials), expression).choose(element).experiment()


def _custom_methods(model: Model) -> list[tuple[Any, type, Callable]]:
    """List what a `CustomDist` registers with PyMC, since that does not pickle with the model."""
    kinds = {type(v.owner.op) for v in ancestors(list(model.named_vars.values())) if v.owner}
    return [
        (dispatcher, kind, dispatcher.registry[kind])
        for kind in kinds
        if not hasattr(sys.modules.get(kind.__module__), kind.__name__)
        for dispatcher in (_logprob, _logcdf, _support_point)
        if kind in dispatcher.registry
    ]


class _Likelihood:
    """The log likelihood with the data as a second input."""

    def __init__(self, view: ModelView, space: Space) -> None:
        model = view.model
        observed = _observations(model)
        self.layout = Space.of({name: array[None] for name, array in observed.items()})
        data = {rv: rv.type() for rv in model.observed_RVs}
        logps = transformed_conditional_logp(
            model.observed_RVs,
            rvs_to_values={**model.rvs_to_values, **data},
            rvs_to_transforms=view.transforms,
        )
        inputs = {**view.value_vars, **{rv.name: variable for rv, variable in data.items()}}
        graph = BatchedGraph([sum(logp.sum() for logp in logps)], inputs)
        self._program, self._unpack = graph.program(verify=True), view.safe_unpack(space)
        self._gradient: Callable[[], SafeProgram] = cache(
            lambda: graph.gradient(graph.outputs[0], space.names, simplify=True)
        )

    def __call__(self, points: Array, data: Array) -> Array:
        return self._program(self._arrays(points, data))[0]

    def with_gradient(self, points: Array, data: Array) -> tuple[Array, Array]:
        value, *gradients = self._gradient()(self._arrays(points, data))
        return value, flatten(gradients)

    def cost(self, points: Array, data: Array) -> float:
        return self._program.cost(self._arrays(points, data))

    def _arrays(self, points: Array, data: Array) -> dict[str, Array]:
        return {**self._unpack(points), **self.layout.unpack(data)}


def _observations(model: Model) -> Mapping[str, Array]:
    found = find_observations(model)
    return {
        rv.name: np.asarray(found[rv.name], float if rv.dtype.startswith("float") else np.int64)
        for rv in model.observed_RVs
    }


def _check_simulable(view: ModelView, expression: Variable | None) -> None:
    model = view.model
    if terms := [name for name, role in view.potentials.items() if role == "likelihood"]:
        raise ValueError(
            f"{CANNOT} the Potential {terms[0]} has no way to draw data. Write it as a "
            "distribution, such as pm.CustomDist with dist= or random=."
        )
    if not any(array.size for array in _observations(model).values()):
        raise ValueError(
            f"{CANNOT} the model has none. Before there are data, pass placeholders of the "
            "planned shape, such as observed=np.zeros(n)."
        )
    for rv in model.observed_RVs:
        kind = type(rv.owner.op).__name__
        if (
            "Minibatch" in kind
            or "Simulator" in kind
            or rv.owner in [v.owner for v in model.free_RVs]
        ):
            raise ValueError(
                f"{CANNOT} {rv.name} has no exact likelihood of its own, as with total_size, "
                "pm.Simulator, or missing entries of a multivariate variable."
            )
        for source in graph_inputs([model.rvs_to_values[rv]]):
            if isinstance(source, SharedVariable) and _reads_values(model.basic_RVs, source):
                raise ValueError(
                    f"{CANNOT} the data {source.name} are both observed and a predictor. Write "
                    "the dependence as a distribution, such as pm.AR."
                )
    if view.depends_on_data(view.free):
        raise ValueError(f"{CANNOT} a free variable depends on an observed one.")
    if expression is not None:
        if random_ancestors([expression], model.free_RVs):
            raise ValueError("The quantity must be a function of the free variables alone.")
        shaping = view.prior_closure(view.free_ancestors([expression]))
        if not set(shaping) & set(view.free_ancestors(model.observed_RVs)):
            raise ValueError("The data do not depend on the quantity, so its RB is always 1.")


def _reads_values(graphs: list[Variable], source: Variable) -> bool:
    """Whether the graphs read more of `source` than its shape."""
    shapes = [v for v in ancestors(graphs) if v.owner and isinstance(v.owner.op, Shape | Shape_i)]
    return source in set(ancestors(graphs, blockers=shapes))
