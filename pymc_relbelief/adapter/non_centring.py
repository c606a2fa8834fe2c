"""Coordinates in which a scale can go to zero while the other coordinates stay where they are."""

from collections.abc import Collection

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from pymc_relbelief.adapter.view import ModelView

# Random variables whose last two parameters are a location and a scale.
LOCATION_SCALE = ("normal", "studentt", "t", "laplace", "cauchy", "logistic", "gumbel")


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


def non_centred(view: ModelView, scales: Collection[str]) -> ModelView | None:
    """Standardise the variables whose scale depends on any of `scales`; None if there are none."""
    centred = [
        rv
        for rv in view.free.values()
        if view.transforms[rv] is None
        and getattr(rv.owner.op, "name", None) in LOCATION_SCALE
        and not set(view.free_ancestors([rv.owner.inputs[-1]])).isdisjoint(scales)
    ]
    if not centred:
        return None
    transforms = dict.fromkeys(centred, Standardise())
    return ModelView(view.model, view.potentials, view.bambi, transforms, view.omitted)
