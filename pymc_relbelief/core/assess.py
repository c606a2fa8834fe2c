"""Assess one scalar quantity with the model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_relbelief.core.belief import Belief, Question
from pymc_relbelief.core.conclusion import Comparison, conclude
from pymc_relbelief.core.effort import Effort
from pymc_relbelief.core.estimates import effective_size
from pymc_relbelief.core.laws import ScalarLaw
from pymc_relbelief.core.layout import Layout, check_prior_mass
from pymc_relbelief.core.side import Side, is_singular
from pymc_relbelief.core.terrain import Terrain

Laws = tuple[ScalarLaw, ScalarLaw]  # the posterior, then the prior


def assess(
    laws: Laws,
    terrains: tuple[Terrain, Terrain],
    layout: Layout,
    question: Question,
    effort: Effort,
    rng: np.random.Generator,
    non_centred: Callable[[], Laws | None] = lambda: None,
) -> Belief:
    """Compare a quantity's posterior with its prior.

    `non_centred` offers the same laws in coordinates in which a scale can reach zero.
    """
    widen = [1.0, 1.0]
    for _ in range(3):
        grid = layout.grid(question, (widen[0], widen[1]))
        at_bound = (non_centred() or laws) if grid.bound_side else laws
        prior = Side(laws[1], at_bound[1], terrains[1], grid, layout, effort, rng)
        before = prior.estimate()
        posterior = Side(laws[0], at_bound[0], terrains[0], grid, layout, effort, rng, prior)
        after = posterior.estimate()
        before = prior.with_null(before)
        check_prior_mass(grid, before, after)
        singular = is_singular(grid, before, laws[1].values)
        if not singular:
            after = posterior.with_null(after)
        before = prior.with_curve(before)
        sizes = [effective_size(law.values, law.draws.chains) for law in laws]
        method = "+".join(dict.fromkeys(posterior.methods + prior.methods))
        comparison = Comparison(
            grid, after, before, after.over(before), (sizes[0], sizes[1]), method
        )
        belief = conclude(comparison, question)
        if singular:
            return replace(belief, status="singular")
        sides = _open_sides(belief, comparison)
        if not any(sides):
            break
        widen = [width * 5 if side else width for width, side in zip(widen, sides, strict=True)]
    return belief


def _open_sides(belief: Belief, comparison: Comparison) -> list[bool]:
    """Tell on which sides a region runs off a curve that a wider grid could extend."""
    ends = [region.pieces for region in (*belief.regions, belief.plausible)]
    open_ends = np.isnan(np.concatenate(ends)).any(axis=0)
    outermost = comparison.ratio[comparison.grid.node_columns[[0, -1]]] if open_ends.any() else None
    return [] if outermost is None else list(open_ends & outermost.trusted & (outermost.mcse < 0.1))
