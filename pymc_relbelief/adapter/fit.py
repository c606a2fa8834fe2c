"""Read a fit's draws as points, and check that they belong to the model."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import CircularTransform

from pymc_relbelief.adapter.missed import repair
from pymc_relbelief.adapter.space import Space
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.core.diagnostics import convergence, follows_density
from pymc_relbelief.core.laws import Array, Density, Draws
from pymc_relbelief.core.overflow import redraw_tails
from pymc_relbelief.core.sampler import sample

MIN_DRAWS = 64
MAX_DIVERGENT_SHARE = 0.005
GIBBS_STATISTICS = {"accept", "accepted", "nstep_in", "p_jump", "scaling"}
REFIT = "Pass the model that was fitted, with its data, or sample again."
UNSLICE = "Pass all of idata, and select the rows with coords=."
MISSED = {"neck": "the neck of a funnel", "modes": "one or more modes of the posterior"}
APPROXIMATIONS = "pathfinder", "optimizer_result", "fit"  # groups that pymc-extras adds to those

type Groups = Mapping[str, xr.Dataset]


@dataclass(frozen=True)
class Fit:
    """The posterior of all the free variables."""

    space: Space
    density: Density
    draws: Draws
    # "ok"; "disagreement" if mass is missing; "divergences"; or "r_hat" or "low_ess" of the density
    status: str
    remarks: tuple[str, ...] = ()  # why the draws are not those that were given


def load_fit(view: ModelView, groups: Groups, rng: np.random.Generator) -> Fit:
    """Check the fit against the model and return it in unconstrained coordinates."""
    check_whole(view, groups["posterior"], list(view.free))
    if changed := changed_data(view, groups):
        raise ValueError(
            f"The data {', '.join(changed)} differ from those that were fitted, as after "
            f"pm.set_data or with a different model. {REFIT}"
        )
    values, chains = free_draws(view, groups, list(view.free))
    unconstrained = view.unconstrain(values)
    if broken := [name for name, array in unconstrained.items() if np.isnan(array).any()]:
        raise ValueError(f"Draws of {broken[0]} lie outside its support in this model. {REFIT}")
    space = Space.of(unconstrained)
    density, points = view.density(space), space.pack(unconstrained)
    exact = space.pack(view.unconstrain(values, clamp=False))
    if (rounded := np.isinf(exact).any(axis=1)).any():
        # Seeded alike in every call, so that the fit is known again and is searched only once.
        redrawn = redraw_tails(exact, slice(None), density.log, np.random.default_rng(0))
        redrawn = np.where(np.isfinite(redrawn), redrawn, points)[rounded]
        usable = np.isfinite(density.log(redrawn))[:, None]
        points[rounded] = np.where(usable, redrawn, points[rounded])
    draws = Draws(points, chains)

    stats = groups.get("sample_stats", xr.Dataset())
    stats = _aligned(stats, groups["posterior"])
    stored = _stored_log_density(stats)
    # A draw that rounded onto a bound is no longer where its density was stored.
    rows, remarks = draws.spread_order[rounded[draws.spread_order].argsort(stable=True)[:16]], []
    computed = density.log(draws.points[rows])
    different = ValueError(f"These draws come from a different model. {REFIT}")
    if not np.isfinite(computed).any():
        raise different
    if stored is None or not _agree(computed, stored[rows], view):
        # In a compound step, the stored density is that of a point partway through the step.
        if stored is not None and space.continuous.all() and not GIBBS_STATISTICS & set(stats):
            raise different
        known = not stats.data_vars and _is_approximate(groups)
        if known or not follows_density(density, draws, _unwalled(view, space), rng):
            if stats.data_vars:
                raise different
            draws, stored, remarks = _correct(density, draws, rng), None, ["corrected"]
    status = "ok" if stored is None else convergence(stored, chains)
    found = repair(view, space, density, draws)
    if missed := [MISSED[each] for each in found.remarks if each in MISSED]:
        warnings.warn(
            f"The chains missed {' and '.join(missed)}. The results include what was missed, and "
            "the draws in idata still lack it.",
            stacklevel=2,
        )
    status = "disagreement" if found.failed else sampler_status(groups, status)
    return Fit(space, density, found.draws or draws, status, (*remarks, *found.remarks))


def _is_approximate(groups: Groups) -> bool:
    """Whether a fit without sampler statistics says that it is variational or the like.

    Such draws can be too close to the posterior for a test, and too far for the stated errors.
    """
    attrs = groups["posterior"].attrs
    untimed = attrs.get("inference_library") == "pymc" and "sampling_time" not in attrs
    return untimed or not groups.keys().isdisjoint(APPROXIMATIONS)


def sampler_status(groups: Groups, otherwise: str = "ok") -> str:
    """Report divergences, where there are enough of them to matter."""
    stats = groups.get("sample_stats", xr.Dataset())
    divergent = "diverging" in stats and float(stats["diverging"].mean()) > MAX_DIVERGENT_SHARE
    return "divergences" if divergent else otherwise


def changed_data(view: ModelView, groups: Groups) -> list[str]:
    """Name the data that the model holds and the fit recorded, where the two differ."""
    current = {**find_constants(view.model), **find_observations(view.model)}
    changed = []
    for group in ("observed_data", "constant_data"):
        for name, recorded in groups.get(group, xr.Dataset()).data_vars.items():
            if name in current and recorded.dtype.kind in "biuf":
                old, new = recorded.values.ravel(), np.ravel(current[str(name)])
                if old.shape != new.shape or not np.allclose(old, new, 1e-6, 0, equal_nan=True):
                    changed.append(str(name))
    return changed


def free_draws(view: ModelView, groups: Groups, names: list[str]) -> tuple[dict[str, Array], int]:
    """Return the draws of the named free variables, chain after chain, and the chain count."""
    posterior = with_sample_dims(groups["posterior"])
    if view.bambi:
        posterior = view.bambi.sampled_variables(posterior)
    elif posterior.attrs.get("modeling_interface") == "bambi":
        raise ValueError("Bambi rewrites the draws it stores: pass the Bambi model as model=.")
    if missing := [name for name in names if name not in posterior]:
        raise ValueError(
            f"The free variables {', '.join(missing)} are missing from the posterior. Pass the "
            "model that was fitted, and sample without var_names so that all of them are kept."
        )
    values = {}
    for name in names:
        rv, stored = view.free[name], posterior[name]
        dims = [dim for dim in view.model.named_vars_to_dims.get(name) or () if dim in stored.dims]
        for dim in dims:
            labels, order = view.model.coords.get(dim), stored.indexes.get(dim)
            if labels is None or order is None or list(order) == list(labels):
                continue
            if order.is_unique and set(order) == set(labels):
                stored = stored.sel({dim: list(labels)})
        array = draw_array(stored.transpose("chain", "draw", *dims, ...), "posterior")
        expected, found = rv.type.shape, array.shape[1:]
        if len(expected) != len(found) or any(
            size not in (None, length) for size, length in zip(expected, found, strict=True)
        ):
            raise ValueError(
                f"{name} has shape {found} in the fit, not {expected}. {REFIT} If idata was "
                f"sliced: {UNSLICE}"
            )
        values[name] = array.astype(float if rv.dtype.startswith("float") else np.int64, copy=False)
    return values, posterior.sizes["chain"]


def check_whole(view: ModelView, posterior: xr.Dataset, names: list[str]) -> None:
    """Refuse a posterior that holds only part of a dimension of these free variables."""
    for name in names:
        for dim in view.model.named_vars_to_dims.get(name) or ():
            if dim not in posterior.coords:
                continue
            labels, kept = view.model.coords.get(dim), posterior[dim]
            size = len(labels) if labels else int(view.model.dim_lengths[dim].eval())
            if kept.size < size or not kept.ndim:
                raise ValueError(
                    f"idata has {kept.size} of the {size} coordinates of {dim}, and the model "
                    f"needs all of {name}. {UNSLICE} If the model has changed: {REFIT}"
                )


def with_sample_dims(group: xr.Dataset) -> xr.Dataset:
    """Restore the chain dimension that selecting a single chain drops."""
    if "draw" not in group.dims:
        raise ValueError("The draws need the dimensions chain and draw; unstack them first.")
    return group if "chain" in group.dims else group.expand_dims("chain")


def draw_array(variable: xr.DataArray, group: str) -> Array:
    """Return a stored variable with its chains joined, checking that its draws are usable."""
    array = variable.transpose("chain", "draw", ...).values
    array = array.reshape(-1, *array.shape[2:])
    if len(array) < MIN_DRAWS:
        raise ValueError(f"The {group} has {len(array)} draws; at least {MIN_DRAWS} are needed.")
    if not np.isfinite(array).all():
        raise ValueError(f"The {group} draws of {variable.name} include NaN or infinite values.")
    return array


def _aligned(stats: xr.Dataset, posterior: xr.Dataset) -> xr.Dataset:
    """Select the statistics of the posterior's draws, which may have been thinned alone."""
    for dim in {"chain", "draw"} & set(stats.indexes) & set(posterior.coords):
        labels = np.atleast_1d(posterior[dim].values)
        if not np.array_equal(labels, stats[dim].values):
            if not np.isin(labels, stats[dim].values).all():
                return stats.drop_vars(["lp", "logp"], errors="ignore")
            stats = stats.sel({dim: labels})
    return stats


def _stored_log_density(stats: xr.Dataset) -> Array | None:
    for name in ("lp", "logp"):
        if name in stats and set(stats[name].dims) <= {"chain", "draw"}:
            return with_sample_dims(stats)[name].transpose("chain", "draw").values.ravel()
    return None


def _agree(computed: Array, stored: Array, view: ModelView) -> bool:
    single = stored.dtype == np.float32 or any(rv.dtype == "float32" for rv in view.free.values())
    tolerance = (1e-4 if single else 1e-6) * (10 + np.median(np.abs(stored)))
    # JAX samplers store the potential energy, which is the negative.
    return any(np.median(np.abs(computed - sign * stored)) <= tolerance for sign in (1, -1))


def _unwalled(view: ModelView, space: Space) -> Array:
    """Mark the coordinates along which the density falls smoothly to zero."""
    smooth = space.continuous.copy()
    for name, rv in view.free.items():
        transform = view.transforms[rv]
        bounded = transform is None and _default_transform(rv.owner.op, rv) is not None
        if bounded or isinstance(transform, CircularTransform):
            smooth[space.columns[name]] = False
    return smooth


def _correct(density: Density, draws: Draws, rng: np.random.Generator) -> Draws:
    """Move approximate draws to the model's posterior."""
    corrected, converged = sample(density, draws.thinned(128), max(len(draws.points), 4000), rng)
    cause = "The draws do not follow this model's posterior, as after a variational or Laplace fit"
    if not converged:
        raise ValueError(f"{cause}, and correcting them did not converge. Use pm.sample.")
    warnings.warn(f"{cause}. They were used as starting points for MCMC.", stacklevel=2)
    return corrected
