"""A model with its fit: the prior and the posterior of any quantity."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace

from pymc_relbelief.adapter.fit import Fit, Groups, changed_data, check_whole, free_draws, load_fit
from pymc_relbelief.adapter.marginalised import is_marginal, restored_prior
from pymc_relbelief.adapter.non_centring import STANDARDISE, convert, non_centred
from pymc_relbelief.adapter.prior import Prior, draw_prior
from pymc_relbelief.adapter.quantities import Quantity, QuantityFunction, depends_on, is_predictive
from pymc_relbelief.adapter.simulation import Simulator, lacks_sampler, random_ancestors
from pymc_relbelief.adapter.space import Space
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.core.landmarks import find_landmarks
from pymc_relbelief.core.laws import Array, Density, Draws, Law, Samples

SIMULATION_WORK = 3e8  # array operations for each of the two predictive distributions
MAX_SIMULATED_VALUES = 2e7


class FittedModel:
    """Builds the laws of quantities, and keeps what they share."""

    def __init__(self, view: ModelView, groups: Groups, rng: np.random.Generator) -> None:
        self._groups, self._rng = groups, rng
        stored = set(groups["posterior"].data_vars)
        # A variable added after sampling, on which no data depend, is a future observation.
        informed = view.free_ancestors(view.factors[name] for name in view.likelihood_factors)
        future = [name for name in view.free if name not in stored and name not in informed]
        self.view = view.without(future) if future and len(future) < len(view.free) else view
        self._changed = changed_data(view, groups)
        self._prior = cache(self._draw_prior)
        self._function = cache(QuantityFunction)
        self._prior_function = cache(self._build_prior_function)

    @cached_property
    def fit(self) -> Fit:
        """The checked fit."""
        return load_fit(self.view, self._groups, self._rng)

    @property
    def fit_in_use(self) -> Fit | None:
        """The checked fit, unless the data have changed and only predictions can be made."""
        return None if self._changed else self.fit

    @cached_property
    def _density(self) -> Density:
        return _marked(self.fit.density, self.fit.draws)

    @cached_property
    def _restored(self) -> ModelView | None:
        return restored_prior(self.view)

    @cached_property
    def _prior_view(self) -> ModelView:
        return self._restored or (self.view.prior_only() if self._changed else self.view)

    def _build_prior_function(self, expression: Variable) -> QuantityFunction:
        if self._restored is None:
            return self._function(self.view, expression)
        own = {rv: self._restored.free[name] for name, rv in self.view.free.items()}
        return QuantityFunction(self._restored, graph_replace(expression, own, strict=False))

    def _prior_law(self, expression: Variable, elements: Sequence[int], prior: Prior) -> Law:
        function = self._prior_function(expression)
        return function.law(prior.space, prior.density, prior.draws, elements)

    def _draw_prior(self, names: tuple[str, ...], count: int, seed: int | None = None) -> Prior:
        fewest = int(np.clip(count / 16, 2000, 4000))
        rng = self._rng if seed is None else np.random.default_rng(seed)
        prior = draw_prior(self._prior_view, names, count, rng, fewest=fewest)
        return replace(prior, density=_marked(prior.density, prior.draws))

    def is_predictive(self, quantity: Quantity) -> bool:
        """Whether the quantity involves an observed variable or a future observation."""
        return is_predictive(self.view, quantity, list(self.view.free))

    def needs_simulation(self, quantity: Quantity) -> bool:
        """Whether the quantity's prior has no density on the free variables alone."""
        names = self.view.free_ancestors([quantity.expression])
        return self.is_predictive(quantity) or self._prior_view.depends_on_data(names)

    def shape(self, quantity: Quantity) -> tuple[int, ...]:
        """Return the quantity's shape."""
        if self.needs_simulation(quantity):
            values, _ = self._posterior_values(quantity)
            first = {name: array[:1] for name, array in values.items()}
            return self._simulator(quantity)(first, 1, self._rng)[0].shape[1:]
        if not self.view.free_ancestors([quantity.expression]):
            raise ValueError(f"{quantity.name} is constant: it depends on no random variable.")
        return self._function(self.view, quantity.expression).shape(
            self.fit.space, self.fit.draws.points
        )

    def values(self, quantity: Quantity) -> Array:
        """Return a quantity of the free variables at the posterior draws, one element a column."""
        function, fit = self._function(self.view, quantity.expression), self.fit
        elements = range(int(np.prod(self.shape(quantity))))
        return function.law(fit.space, self._density, fit.draws, elements).values

    def laws(self, expression: Variable, elements: Sequence[int], count: int) -> tuple[Law, Law]:
        """Return the posterior and the prior of some flat elements of an expression."""
        function = self._function(self.view, expression)
        prior = self._prior(tuple(self.view.free_ancestors([expression])), count)
        density = _with_landmarks_of(prior, self._density, self.fit.space)
        return (
            function.law(self.fit.space, density, self.fit.draws, elements),
            self._prior_law(expression, elements, prior),
        )

    def redrawn_prior(
        self, expression: Variable, elements: Sequence[int], seed: int, count: int
    ) -> Law:
        """Return the prior of those elements, with draws that depend on `seed` alone."""
        prior = self._draw_prior(tuple(self.view.free_ancestors([expression])), count, seed)
        return self._prior_law(expression, elements, prior)

    def non_centred_law(
        self, expression: Variable, elements: Sequence[int], count: int, which: int
    ) -> Law | None:
        """Return one of those laws with any variables that the expression scales standardised."""
        names = self.view.free_ancestors([expression])
        view = non_centred(self.view, names)
        if view is None:
            return None
        standardised = {n for n, rv in view.free.items() if view.transforms[rv] is STANDARDISE}
        if which and (self._restored or standardised.isdisjoint(view.prior_closure(names))):
            return None
        source = self._prior(tuple(names), count) if which else self.fit
        draws, space = convert(source.draws, source.space, self.view, view)
        density = view.density(space, view.prior_closure(names) if which else None)
        return self._function(view, expression).law(space, _marked(density, draws), draws, elements)

    def _simulator(self, quantity: Quantity) -> Simulator:
        given = list(self.view.free.values())
        drawn = random_ancestors([quantity.expression], given)
        if joined := [v for v in drawn if is_marginal(v.owner) and {*v.owner.outputs} & {*given}]:
            raise ValueError(
                f"{quantity.name} depends on {joined[0]}, which shares a marginalised parent with "
                "a parameter. Recover that parent's draws, and pass the model that has it."
            )
        if stuck := [v for v in drawn if lacks_sampler(v)]:
            raise ValueError(
                f"{quantity.name} depends on {stuck[0]}, which cannot be simulated. "
                "Give its distribution a random method."
            )
        return Simulator([quantity.expression], self.view.free)

    def _posterior_values(self, quantity: Quantity) -> tuple[dict[str, Array], int]:
        names = self.view.free_ancestors([quantity.expression])
        changed = self._changed
        if changed and self.is_predictive(quantity) and not depends_on(self.view, names, changed):
            # New predictor values, which the parameters do not depend on.
            check_whole(self.view, self._groups["posterior"], names)
            return free_draws(self.view, self._groups, names)
        return self.view.constrain(self.fit.space, self.fit.draws.points), self.fit.draws.chains

    def simulate(
        self, quantity: Quantity, elements: Sequence[int], count: int
    ) -> tuple[Samples, Samples]:
        """Push the posterior and the prior predictive through the quantity."""
        names = self.view.free_ancestors([quantity.expression])
        if not names:
            raise ValueError(f"{quantity.name} does not depend on the model's parameters.")
        simulator = self._simulator(quantity)
        values, chains = self._posterior_values(quantity)
        cost = simulator.cost(values)
        count = int(min(count, SIMULATION_WORK / cost, MAX_SIMULATED_VALUES / len(elements)))
        prior = self._prior(tuple(names), max(count, 4000))

        def push(values: dict[str, Array], chains: int) -> Samples:
            # Several predictions from each draw, kept together so that their errors are too.
            size = len(values[names[0]])
            repeats = max(count // size, 1) if self.is_predictive(quantity) else 1
            parts = [simulator(values, size, self._rng, elements)[0] for _ in range(repeats)]
            simulated = np.stack(parts, axis=1).reshape(size * repeats, -1)
            return Samples(np.ascontiguousarray(simulated.T, float), chains or int(repeats > 1))

        prior_values = self._prior_view.constrain(prior.space, prior.draws.points)
        return push(values, chains), push(prior_values, prior.draws.chains)


def _marked(density: Density, draws: Draws) -> Density:
    return replace(density, landmarks=find_landmarks(draws, density.continuous))


def _with_landmarks_of(prior: Prior, density: Density, space: Space) -> Density:
    """Add the prior's landmarks: its spike may hold too few of the posterior's draws to show."""
    places = np.full(len(prior.space.continuous), -1)  # for a marginalised variable
    for name in set(prior.space.names) & set(space.names):
        places[prior.space.columns[name]] = np.arange(len(space.continuous))[space.columns[name]]
    own, (theirs, values) = density.landmarks, prior.density.landmarks
    theirs, values = (each[places[theirs] >= 0] for each in (theirs, values))
    return replace(
        density, landmarks=(np.append(own[0], places[theirs]), np.append(own[1], values))
    )
