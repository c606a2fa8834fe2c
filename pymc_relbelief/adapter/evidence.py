"""What a marginal likelihood needs besides the posterior: the prior's mass, and the data."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.backends.arviz import find_observations
from pymc.model import Model
from pytensor.graph.basic import Variable

from pymc_relbelief.adapter.prior import Prior, draw_prior, misdrawn
from pymc_relbelief.adapter.simulation import lacks_sampler, random_ancestors
from pymc_relbelief.adapter.view import ModelView

PRIOR_DRAWS = 8000
# The logp of these is not normalised in every supported PyMC, or is the user's own.
DOUBTFUL_FAMILIES = ("lkj", "icar", "wishart", "customdist", "customsymbolicdist", "interpolated")


@dataclass(frozen=True)
class Observations:
    """Digests of the observed values, whatever their variables are called."""

    count: int
    layout: str  # the sizes of the observed variables
    ordered: str
    unordered: str
    discrete: int  # how many of the values have a probability, not a density


def check_likelihood(view: ModelView) -> None:
    """Refuse a likelihood that is raised to a power: its mass is no probability of the data."""
    for rv in view.model.observed_RVs:
        if "Minibatch" in type(rv.owner.op).__name__:
            raise ValueError(
                f"{rv.name} is scaled by total_size, so the model has no marginal likelihood. "
                "Fit it to all the data, without total_size."
            )


def doubtful_prior(view: ModelView, rng: np.random.Generator) -> Prior | None:
    """Draw the part of the prior whose mass may not be 1. This refuses an improper prior."""
    names = [name for name in view.free if view.restricts(name) or _doubtful(view, name)]
    # A density that its own sampler does not follow may not be normalised either.
    if plain := [n for n in view.free if n not in names and not view.depends_on_data([n])]:
        names += misdrawn(view, plain)
    potentials = [view.factors[name] for name in view.prior_factors if name not in view.free]
    names += view.free_ancestors(potentials)
    if not names:
        return None
    if view.depends_on_data(names):
        raise ValueError(
            f"The prior of {', '.join(names)} needs normalising, but depends on an observed "
            "variable. Use the data's values in that prior, not the observed variable."
        )
    return draw_prior(view, names, PRIOR_DRAWS, rng)


def log_constant_potentials(view: ModelView) -> float:
    """Sum the Potentials of the prior that no variable enters: they only scale its mass."""
    potentials = [view.factors[name] for name in view.prior_factors if name not in view.free]
    fixed = [v for v in potentials if not random_ancestors([v])]
    return sum(float(np.sum(v.eval())) for v in fixed)


def _doubtful(view: ModelView, name: str) -> bool:
    rv = view.free[name]
    # Components of a mixture and steps of a random walk are random variables too.
    parts = random_ancestors([rv], [v for v in view.factors.values() if v is not rv])
    return any(map(lacks_sampler, parts)) or any(map(_doubtful_family, parts))


def _doubtful_family(variable: Variable) -> bool:
    op = variable.owner.op
    kinds = type(getattr(op, "core_op", op)).__mro__
    return any(family in kind.__name__.lower() for kind in kinds for family in DOUBTFUL_FAMILIES)


def observations(model: Model) -> Observations:
    """Summarise the model's data, so that fits to different data can be told apart."""
    values, discrete = [], 0
    for name, array in find_observations(model).items():
        flat = np.ma.compressed(np.ma.masked_invalid(np.asarray(array, float)))
        # Single precision, so that the same data under either floatX agree. Adding 0 clears -0.
        values.append(flat.astype("<f4") + np.float32(0))
        discrete += len(flat) * ("int" in model[name].dtype)
    every = np.concatenate([np.zeros(0, "<f4"), *values])
    return Observations(
        len(every),
        ",".join(map(str, sorted(map(len, values)))),
        _digest("".join(sorted(_digest(array.tobytes()) for array in values)).encode()),
        _digest(np.sort(every).tobytes()),
        discrete,
    )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def has_no_parameters(model: Any) -> bool:
    """Whether this is a PyMC model with data but nothing to sample."""
    return isinstance(model, Model) and not model.root.free_RVs and bool(model.root.observed_RVs)


def fixed_log_likelihood(model: Model) -> float:
    """Evaluate a model that has no parameters."""
    return float(model.compile_logp(mode="FAST_COMPILE")({}))


def term_names(view: ModelView) -> list[str]:
    """Name what the model estimates. Bambi's group effects go by their formula's names."""
    if view.bambi is None:
        return list(view.free)
    names = (n.removesuffix("_offset").removesuffix("_sigma") if "|" in n else n for n in view.free)
    return list(dict.fromkeys(names))
