"""Coordinates in which a scale can go to zero while the other coordinates stay where they are."""

from collections.abc import Collection

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from pymc_relbelief.adapter.space import Space
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.core.completion import Unweighable
from pymc_relbelief.core.diagnostics import stops_short
from pymc_relbelief.core.laws import Draws
from pymc_relbelief.core.sampler import sample

# Random variables whose last two parameters are a location and a scale.
LOCATION_SCALE = ("normal", "studentt", "t", "laplace", "cauchy", "logistic", "gumbel")
WIDE_SCALE = 0.3  # a posterior deviation of a log scale below which there is no funnel
MIN_GROUPS = 2
MAX_RESAMPLED = 2000  # coordinates; beyond, sampling again takes minutes


class Standardise(Transform):
    """Measure a variable from its location, in units of its scale."""

    name = "standardised"

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        """Map the variable to its standard form."""
        return (value - inputs[-2]) / inputs[-1]

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        """Map the standard form to the variable."""
        return inputs[-2] + inputs[-1] * value

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        """Return the log derivative of `backward`."""
        return pt.log(inputs[-1]) + pt.zeros_like(value)


STANDARDISE = Standardise()


def _centred(view: ModelView, scales: Collection[str]) -> list[Variable]:
    """Return the variables whose scale depends on any of `scales`."""
    return [
        rv
        for rv in view.free.values()
        if view.transforms[rv] is None
        and getattr(rv.owner.op, "name", None) in LOCATION_SCALE
        and not set(view.free_ancestors([rv.owner.inputs[-1]])).isdisjoint(scales)
    ]


def non_centred(view: ModelView, scales: Collection[str]) -> ModelView | None:
    """Standardise the variables whose scale depends on any of `scales`; None if there are none."""
    centred = _centred(view, scales)
    return view.with_transform(tuple(centred), STANDARDISE) if centred else None


def convert(
    draws: Draws, space: Space, source: ModelView, target: ModelView
) -> tuple[Draws, Space]:
    """Write the same draws in the coordinates of another view of the model."""
    arrays = target.unconstrain(source.constrain(space, draws.points))
    space = Space.of(arrays)
    return Draws(space.pack(arrays), draws.chains), space


def fill_necks(view: ModelView, space: Space, draws: Draws, rng: np.random.Generator) -> Draws:
    """Carry the draws on in non-centred form if they stop short of a funnel's neck.

    Samplers miss the small values of a centred scale, often without a single divergence.
    """
    wide = [
        name
        for name, rv in view.free.items()
        if space.continuous[space.columns[name]].all()
        and (view.transforms[rv] is None or draws.scale[space.columns[name]].max() > WIDE_SCALE)
        and sum(np.prod(space.shapes[each.name]) for each in _centred(view, [name])) >= MIN_GROUPS
    ]
    if (standard := non_centred(view, wide)) is None:
        return draws
    moved, space = convert(draws, space, view, standard)
    density = standard.density(space)
    axes = np.concatenate([np.arange(len(space.continuous))[space.columns[name]] for name in wide])
    # The neck lies at the high end of a precision.
    if not any(stops_short(density, moved, axis, side) for axis in axes for side in (-1, 1)):
        return draws
    if len(space.continuous) <= MAX_RESAMPLED:
        moved, converged = sample(density, moved.thinned(128), len(draws.points), rng)
        if converged:
            return convert(moved, space, standard, view)[0]
    raise Unweighable
