"""How probable were the data under this model?"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_relbelief.adapter import evidence
from pymc_relbelief.adapter.fit import Fit, load_fit
from pymc_relbelief.adapter.program import compiling
from pymc_relbelief.adapter.relabelling import find_labelling
from pymc_relbelief.adapter.safety import verified
from pymc_relbelief.adapter.view import ModelView, find_model, view_model
from pymc_relbelief.api.arguments import as_positive
from pymc_relbelief.api.progress import progress_bar
from pymc_relbelief.core.approximations import laplace, schwarz
from pymc_relbelief.core.marginal import Mass, log_mass
from pymc_relbelief.results import marginal
from pymc_relbelief.results.containers import Container, fit_groups, set_group

METHODS = ("bridge", "laplace", "bic")
MAX_DIMENSION = 5000
MAX_EFFORT = 100
LONG_WORK = 1e5  # array operations per point from which a run takes seconds
UNIT_MASS = Mass(0.0, 0.0)


def marginal_likelihood(
    idata: Container | None = None,
    *,
    model: Any = None,
    method: str = "bridge",
    effort: float = 1.0,
    n_obs: int | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, Any] | None = None,
    extend_inferencedata: bool = True,
) -> Container | xr.Dataset:
    """Estimate the log marginal likelihood from the posterior draws.

    Where the prior does not integrate to 1, as with ``ordered`` or a Potential, the result is
    divided by its mass. An improper prior is refused.

    Parameters
    ----------
    idata : InferenceData or DataTree
        The result of ``pm.sample``. Leave it out for a model that has no parameters.
    model : pymc.Model or bambi.Model, optional
        The model that was fitted. The default is the one in context.
    method : {"bridge", "laplace", "bic"}
        Bridge sampling has a Monte Carlo error. Laplace's method and Schwarz's criterion,
        ``-BIC / 2``, have none and get the status ``approximation``.
    effort : float, default 1
        Scales the number of proposals, and so the time. At most 100.
    n_obs : int, optional
        The sample size for ``method="bic"``. The default is the number of observed values, so
        give the number of trials for binomial counts.
    potentials : mapping of str to {"prior", "likelihood"}, optional
        The role of each ``pm.Potential``.
    random_seed : int or Generator, optional
        The same seed gives the same result.
    progressbar : bool, default True
        Show the progress for a large model.
    compile_kwargs : dict, optional
        Passed to PyTensor for a model with a ``scan``. Other models are not compiled.
    extend_inferencedata : bool, default True
        Add the group ``marginal_likelihood`` and return `idata`, or else return the group.

    Returns
    -------
    InferenceData, DataTree or Dataset
        The group holds ``log_ml``, ``log_ml_mcse`` and a ``status``. Any status but ``ok`` and
        ``approximation`` raises a warning with its cure. A withheld value is NaN.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_relbelief as rb
    >>> data = [0.9, 1.6, 0.2, 1.3]
    >>> with pm.Model() as null:
    ...     y = pm.Normal("y", 0, 1, observed=data)
    ...     fit0 = rb.marginal_likelihood()  # a model with no parameters needs no draws
    >>> with pm.Model() as full:
    ...     y = pm.Normal("y", pm.Normal("effect", 0, 1), 1, observed=data)
    ...     fit1 = rb.marginal_likelihood(pm.sample(random_seed=1, progressbar=False))
    >>> round(float(fit1.marginal_likelihood["log_ml"]), 1)
    -5.4
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}.")
    if (effort := as_positive(effort, "effort")) > MAX_EFFORT:
        raise ValueError(f"effort can be at most {MAX_EFFORT}, not {effort:g}.")
    if n_obs is not None and method != "bic":
        raise ValueError("n_obs is used only by method='bic'.")
    if evidence.has_no_parameters(fixed := find_model(model)):
        exact = Mass(evidence.fixed_log_likelihood(fixed.root), 0.0)
        group = marginal.build(exact, UNIT_MASS, "exact", [], data_attrs(fixed.root, False))
    else:
        view, rng = view_model(model, potentials), np.random.default_rng(random_seed)
        if not view.likelihood_factors:
            raise ValueError("The model has no data: no observed variable or likelihood Potential.")
        with np.errstate(all="ignore"), compiling(compile_kwargs):
            arguments = view, fit_groups(idata), method, effort, n_obs, rng, progressbar
            group = verified(lambda: _estimate(*arguments))
    if (status := marginal.text(group, "status")) not in ("ok", "approximation"):
        warnings.warn(f"Marginal likelihood: {status}. {marginal.explain(status)}", stacklevel=2)
    if idata is None or not extend_inferencedata:
        return group
    set_group(idata, marginal.GROUP, group)
    return idata


def _estimate(
    view: ModelView,
    groups: Mapping[str, xr.Dataset],
    method: str,
    effort: float,
    n_obs: Any,
    rng: np.random.Generator,
    progressbar: bool,
) -> xr.Dataset:
    fit = load_fit(view, groups, rng)
    if (dimension := fit.draws.points.shape[1]) > MAX_DIMENSION:
        raise ValueError(
            f"The model has {dimension} parameters, and the limit is {MAX_DIMENSION}. For a nested "
            "hypothesis, relative_belief needs no marginal likelihood."
        )
    attrs = data_attrs(view.model, "likelihood" in view.potentials.values())
    prior = UNIT_MASS if method == "bic" else prior_mass(view, rng, effort)
    if method == "bridge":
        work = (fit.density.cost + 100 * dimension) * effort
        with progress_bar(progressbar and work > LONG_WORK) as bar:
            task = bar.add_task("Marginal likelihood", total=32)
            mass = posterior_mass(view, fit, rng, effort, lambda done: bar.advance(task, 32 * done))
    elif method == "laplace":
        mass = Mass(laplace(fit.density, fit.draws), np.nan, status="approximation")
    else:
        if n_obs is None and attrs["data_in_potentials"]:
            raise ValueError("A Potential hides the sample size: pass n_obs.")
        size = attrs["data_count"] if n_obs is None else as_positive(n_obs, "n_obs")
        likelihood = view.density(fit.space, view.likelihood_factors)
        log = schwarz(likelihood, fit.density, fit.draws, size)
        mass = Mass(log, np.nan, status="approximation")
    if set(fit.remarks) - {"relabelled"}:
        attrs["draws_replaced"] = 1
    return marginal.build(mass, prior, method, evidence.term_names(view), attrs)


def posterior_mass(
    view: ModelView,
    fit: Fit,
    rng: np.random.Generator,
    effort: float = 1.0,
    advance: Callable[[float], None] = lambda share: None,
) -> Mass:
    """Integrate prior times likelihood."""
    evidence.check_likelihood(view)
    if fit.status == "disagreement":
        return Mass(np.nan, np.nan, status=fit.status)
    labelling = find_labelling(view, fit.space, fit.density, fit.draws)
    draws, copies = replace(fit.draws, points=labelling.fold(fit.draws.points)), labelling.copies
    mass = log_mass(labelling.density, draws, rng, effort, advance)
    diverged = "divergences" if fit.status == "divergences" else "ok"
    status = marginal.first_problem(diverged, mass.status)
    return replace(
        mass, log=mass.log + np.log(float(copies)), modes=mass.modes * copies, status=status
    )


def prior_mass(view: ModelView, rng: np.random.Generator, effort: float = 1.0) -> Mass:
    """Integrate the prior, which most often needs no work."""
    prior = evidence.doubtful_prior(view, rng)
    mass = UNIT_MASS if prior is None else log_mass(prior.density, prior.draws, rng, effort)
    return replace(mass, log=mass.log + evidence.log_constant_potentials(view))


def data_attrs(model: Any, in_potentials: bool) -> dict[str, Any]:
    """Describe the data for the attrs of the group."""
    summary = asdict(evidence.observations(model)) | {"in_potentials": int(in_potentials)}
    return {f"data_{name}": value for name, value in summary.items()}
