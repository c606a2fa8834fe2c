"""Give a fit the mass that its chains missed: a funnel's neck, other modes, other labellings."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from pymc.model import Model

from pymc_relbelief.adapter.non_centring import fill_necks
from pymc_relbelief.adapter.prior import rough_draws
from pymc_relbelief.adapter.relabelling import find_labelling
from pymc_relbelief.adapter.space import Space
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.core.completion import Unweighable, complete
from pymc_relbelief.core.laws import Array, Density, Draws
from pymc_relbelief.core.search import find_missed


@dataclass(frozen=True)
class Repair:
    """What the search made of a fit."""

    draws: Draws | None = None  # those that replace the fit's
    remarks: tuple[str, ...] = ()  # why they do
    failed: bool = False  # whether mass was found that could not be added


# The last fit of each model, by its digest.
_REPAIRS: WeakKeyDictionary[Model, tuple[bytes, Repair]] = WeakKeyDictionary()


def repair(view: ModelView, space: Space, density: Density, draws: Draws) -> Repair:
    """Search once for a fit. The seed comes from the draws, so a repeat would find the same."""
    content = np.append(draws.thinned(64), [len(draws.points), *density.log(draws.thinned(4))])
    digest = hashlib.sha256(content.tobytes() + draws.points[:, 0].tobytes()).digest()
    if _REPAIRS.get(view.model, (b"",))[0] != digest:
        seed = hashlib.sha256(draws.thinned(64).astype("<f4").tobytes()).digest()
        try:
            found = _repair(view, space, density, draws, np.random.default_rng([*seed]))
        except Unweighable:
            found = Repair(failed=True)
        _REPAIRS[view.model] = digest, found
    return _REPAIRS[view.model][1]


def _repair(
    view: ModelView, space: Space, density: Density, given: Draws, rng: np.random.Generator
) -> Repair:
    filled = fill_necks(view, space, given, rng)
    remarks = ["neck"] * (filled is not given)
    labelling = find_labelling(view, space, density, filled)
    ordered = replace(filled, points=labelling.fold(filled.points))

    def search(draws: Draws) -> list[Array]:
        prior, blocks = partial(rough_draws, view, space, rng=rng), [*space.columns.values()]
        return find_missed(labelling.density, draws, prior, blocks, labelling.fold, rng)

    whole = complete(labelling.density, ordered, search, labelling.fold, rng)
    remarks += ["modes"] * (whole is not ordered) + ["relabelled"] * (labelling.copies > 1)
    if not remarks:
        return Repair()
    return Repair(Draws(labelling.shuffle(whole.points, rng), whole.chains), tuple(remarks))
