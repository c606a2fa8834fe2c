"""Carry a fit over to a model with another prior: by weights, or as starts for new chains."""

import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_relbelief.adapter.fit import Fit
from pymc_relbelief.adapter.missed import repair
from pymc_relbelief.adapter.prior import Prior, draw_prior
from pymc_relbelief.adapter.space import Space
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.core.laws import Array, Draws
from pymc_relbelief.core.sampler import sample

PRIOR_PROBES = 2000
REFIT_DRAWS = 4096


class Transfer:
    """The draws of `fit` as points of the model `other`."""

    def __init__(
        self, view: ModelView, fit: Fit, other: ModelView, rng: np.random.Generator
    ) -> None:
        self.view, self.fit, self.other = view, fit, other
        self.prior: Prior = draw_prior(other, list(other.free), PRIOR_PROBES, rng)
        self.space = self.prior.space
        values = view.constrain(fit.space, fit.draws.points)
        drawn = other.constrain(self.space, self.prior.draws.points[:1])
        for name, array in values.items():
            if array.shape[1:] != drawn[name].shape[1:]:
                raise ValueError(f"{name} has shape {drawn[name].shape[1:]}, not {array.shape[1:]}")
        self.points = self.space.pack(other.unconstrain(values))
        self.density = other.density(self.space)

    def log_weights(self) -> Array | None:
        """Return the log ratio of the two posteriors, or None if the new one has more support."""
        if self._in_old_order(self.points).shape != self.fit.draws.points.shape:
            return None
        if not np.allclose(self._in_old_order(self.points), self.fit.draws.points, 1e-7, 1e-9):
            return None
        probes = self._in_old_order(self.prior.draws.points)
        old_prior = self.view.density(self.fit.space, self.view.prior_factors)
        # Far out a density can underflow with no wall there, and no weight is hidden by that.
        centre, width = self.fit.draws.points.mean(axis=0), self.fit.draws.points.std(axis=0)
        near = np.where(
            self.space.continuous.all(),
            np.clip(probes, centre - 30 * width, centre + 30 * width),
            probes,
        )
        if not np.isfinite(old_prior.log(near)).all():
            return None
        return self.density.log(self.points) - self.fit.density.log(self.fit.draws.points)

    def hides_mass(self, log_weights: Array) -> bool:
        """Whether the new posterior has mass away from the draws, which no weight can show."""
        weights = np.exp(log_weights - log_weights.max())
        rows = (weights.cumsum() / weights.sum()).searchsorted(
            (np.arange(len(weights)) + 0.5) / len(weights)
        )
        resampled = Draws(self.points[rows], self.fit.draws.chains)
        found = repair(self.other, self.space, self.density, resampled)
        return found.failed or bool(found.remarks)

    def changes_only_prior_of(self, expression: Variable, value: float) -> bool:
        """Whether the model given that this free scalar equals `value` is what it was."""
        names = [name for name, rv in self.view.free.items() if rv is expression]
        if not names or expression.ndim or self.view.free_ancestors([expression]) != names:
            return False
        if self.other.free_ancestors([self.other.free[names[0]]]) != names:
            return False
        rows = self.fit.draws.spread_order[:64]
        sides = (
            (self.view, self.fit.space, self.fit.draws.points),
            (self.other, self.space, self.points),
        )
        rests = []
        for view, space, points in sides:
            at = points[:1].copy()
            at[:, space.columns[names[0]]] = view.unconstrain({names[0]: np.array([value])})[
                names[0]
            ]
            if not np.isfinite(view.density(space, names).log(at)).all():
                return False
            rests.append(view.density(space, set(view.factors) - set(names)).log(points[rows]))
        return bool(np.allclose(rests[0], rests[1], 1e-10, 1e-9))

    def refit(self, rng: np.random.Generator) -> Fit:
        """Sample the new posterior, starting from the old draws that it allows."""
        starts = self.points[np.isfinite(self.points).all(axis=1)]
        if len(starts) < 16 or not np.isfinite(self.density.log(starts)).any():
            starts = self.prior.draws.points
        draws, converged = sample(self.density, starts, REFIT_DRAWS, rng)
        if not converged:
            return Fit(self.space, self.density, draws, "r_hat")
        found = repair(self.other, self.space, self.density, draws)  # a new prior may add a mode
        status = "disagreement" if found.failed else "ok"
        return Fit(self.space, self.density, found.draws or draws, status)

    def _in_old_order(self, points: Array) -> Array:
        old: Space = self.fit.space
        return old.pack(self.space.unpack(points))


def as_container(view: ModelView, fit: Fit) -> xr.DataTree:
    """Store a fit as a sampler would."""

    def by_chain(name: str, array: Array) -> tuple[list[str], Array]:
        dims = ["chain", "draw", *(f"{name}_dim_{axis}" for axis in range(array.ndim - 1))]
        return dims, array.reshape(fit.draws.chains, -1, *array.shape[1:])

    values = view.constrain(fit.space, fit.draws.points)
    tree = xr.DataTree()
    tree["posterior"] = xr.Dataset({name: by_chain(name, array) for name, array in values.items()})
    tree["sample_stats"] = xr.Dataset({"lp": by_chain("lp", fit.density.log(fit.draws.points))})
    return tree
