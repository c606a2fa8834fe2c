"""Draws from the prior that was fitted, which is not always the one that PyMC simulates."""

import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from pymc_relbelief.adapter.ancestral import TESTED_DRAWS, Ancestral
from pymc_relbelief.adapter.program import compiling
from pymc_relbelief.adapter.simulation import is_flat, lacks_sampler, random_ancestors
from pymc_relbelief.adapter.space import Space
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.core.laws import Array, Density, Draws
from pymc_relbelief.core.sampler import ImproperDensity, sample

MIN_DRAWS = 4000
WORK_PER_DRAW = 400  # array operations; dearer models get fewer draws than were asked for
SMALL_WORK, SMALL_VALUES = 1.5e8, 4e5  # about a tenth of a second, and 3 MB
REJECTION_WORK = 1e8
CHAINS = 128


@dataclass(frozen=True)
class Prior:
    """The joint prior of some free variables and of all that shapes it."""

    space: Space
    density: Density
    draws: Draws


def draw_prior(
    view: ModelView,
    names: Collection[str],
    count: int,
    rng: np.random.Generator,
    exact_count: bool = False,
    fewest: int = MIN_DRAWS,
) -> Prior:
    """Draw the named free variables from the true prior.

    Unless `exact_count` is set, a large model gets fewer than `count` draws, down to `fewest`.
    A prior that cannot be simulated, or whose simulated draws do not follow its density, is
    sampled by MCMC, and then `draws.chains` is set.
    """
    factors = view.prior_closure(names)
    variables = {name: view.free[name] for name in factors if name in view.free}
    potentials = [name for name in factors if name not in view.free]
    weighted = view.free_ancestors(view.factors[name] for name in potentials)
    if flat := [name for name, rv in variables.items() if is_flat(rv) and name not in weighted]:
        raise _improper(flat)

    if (ancestral := _ancestral(view, list(variables))) is None:
        return _sample_prior(view, factors, None, count, rng)
    cost = ancestral.simulator.cost({})
    if not exact_count:
        # Few variables that are dear to draw, as a mixture's are, still get many draws.
        size = sum(array.size for array in ancestral.simulator({}, 1, rng))
        fewest = max(fewest, int(min(SMALL_WORK / cost, SMALL_VALUES / size)))
        count = min(count, max(int(count * WORK_PER_DRAW / cost), fewest))
    drawn = ancestral.draw(count, rng)
    space, points = drawn.space, drawn.points
    if drawn.overflow:
        raise ValueError(
            "{1:.1%} of the prior draws of {0} overflow or are undefined. Give it, or the scale "
            "that it depends on, a less extreme prior.".format(*drawn.overflow)
        )
    if len(points) < count / 1000 + 2:
        return _sample_prior(view, factors, None, count, rng)
    if wrong := ancestral.misdrawn(drawn):
        if not drawn.zeros:
            warnings.warn(
                f"The two definitions of {', '.join(wrong)} differ: PyMC's draws do not follow the "
                "logp. The logp is what was fitted, so the prior was sampled from that by MCMC.",
                stacklevel=2,
            )
        return _sample_prior(view, factors, points[:CHAINS], count, rng)
    if potentials:
        weight = view.density(space, potentials).log
        log_weights = weight(points)
        allowed = np.isfinite(log_weights)
        if not allowed.any() or np.ptp(log_weights[allowed]) > 0:
            # Only a Potential that is a pure constraint can be met by rejection.
            order = np.argsort(-log_weights - rng.gumbel(size=len(points)))
            starts = points[order[: min(CHAINS, allowed.sum())]]
            return _sample_prior(view, factors, starts if len(starts) else None, count, rng)
        points = points[allowed]
    wanted = count if exact_count else min(count, 4 * MIN_DRAWS)
    if len(points) < wanted and wanted * count / len(points) * cost > REJECTION_WORK:
        return _sample_prior(view, factors, points[:CHAINS], count, rng)
    while len(points) < wanted:
        more = ancestral.draw(count, rng).points
        points = np.concatenate([points, more[np.isfinite(weight(more))] if potentials else more])
    return Prior(space, view.density(space, factors), Draws(points[:count]))


def misdrawn(view: ModelView, names: Collection[str]) -> list[str]:
    """Name those of these variables and their ancestors whose draws deny their density."""
    ancestral = _ancestral(view, [n for n in view.prior_closure(names) if n in view.free])
    if ancestral is None:
        return []
    drawn = ancestral.draw(TESTED_DRAWS, np.random.default_rng(0))
    return ancestral.misdrawn(drawn) if len(drawn.points) >= CHAINS else []


def rough_draws(view: ModelView, space: Space, count: int, rng: np.random.Generator) -> Array:
    """Return points that are spread as the prior is, or widely where it cannot be simulated."""
    wide = 3 * rng.standard_cauchy((count, len(space.continuous)))
    points = space.example + space.continuous * wide
    names = [name for name in space.names if _has_sampler(view, [name])]
    # So few draws are not worth a compiler. NumPy refuses a whole batch for one extreme parameter.
    with compiling({"mode": "FAST_COMPILE"}), suppress(ValueError):
        if names and (ancestral := _ancestral(view, names)):
            values = dict(zip(names, ancestral.simulator({}, count, rng), strict=True))
            drawn = space.pack(space.unpack(points) | view.unconstrain(values))
            points = np.where(np.isfinite(drawn), drawn, points)
    return points


def _has_sampler(view: ModelView, names: list[str]) -> bool:
    return not any(map(lacks_sampler, random_ancestors([view.free[name] for name in names])))


def _ancestral(view: ModelView, names: list[str]) -> Ancestral | None:
    """Return a way to simulate these variables, if PyMC has one."""
    if not _has_sampler(view, names):
        return None
    ancestral = Ancestral(view, names)
    try:
        ancestral.simulator({}, 1, np.random.default_rng(0))
    except NotImplementedError, OverflowError:  # the latter for PyMC 5's one-sided StudentT
        return None
    return ancestral


def _sample_prior(
    view: ModelView, factors: list[str], starts: Array | None, count: int, rng: np.random.Generator
) -> Prior:
    initial = view.model.initial_point(random_seed=int(rng.integers(2**32)))
    arrays = {n: initial[view.value_vars[n].name][None] for n in factors if n in view.free}
    space = Space.of(arrays)
    density = view.density(space, factors)
    if starts is None or len(starts) < CHAINS:
        centres = space.pack(arrays) if starts is None else starts
        centres = np.resize(centres, (CHAINS, centres.shape[1]))
        starts = centres + rng.uniform(-0.5, 0.5, centres.shape) * space.continuous
        starts = np.where(np.isfinite(density.log(starts))[:, None], starts, centres)
    try:
        draws, converged = sample(density, starts, min(count, 4 * MIN_DRAWS), rng)
    except ImproperDensity:
        raise _improper(space.names) from None
    if not converged:
        raise ValueError(
            f"The prior of {', '.join(space.names)} cannot be simulated, and sampling it did not "
            "converge: it may be improper. Write it with distributions that PyMC can draw from."
        )
    return Prior(space, density, draws)


def _improper(names: list[str]) -> ValueError:
    return ValueError(
        f"The prior of {', '.join(names)} is improper, so the evidence is not defined. "
        "Give it a proper prior and sample again."
    )
