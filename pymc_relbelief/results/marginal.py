"""The `marginal_likelihood` group, and what its statuses mean."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_relbelief.core.marginal import Mass
from pymc_relbelief.results import statuses
from pymc_relbelief.results.containers import Container, find_group, require_version
from pymc_relbelief.results.statuses import Status

GROUP = "marginal_likelihood"
FORMAT_VERSION = 1
WITHHELD = ("disagreement", "overlap", "r_hat", "prior_mass", "reweighting", "refit")

MODEL_STATUSES = {
    "overlap": Status(
        "The draws or the proposal cover too little of the posterior, so the value is withheld.",
        "Take more draws, raise effort, or reparameterise towards a Gaussian posterior, for "
        "example by non-centring or by summing out discrete variables.",
    ),
    "prior_mass": Status(
        "The prior is not normalised and its mass could not be estimated, so the value is "
        "withheld.",
        "Raise effort, or write the prior with normalised distributions.",
    ),
    "approximation": Status(
        "This is a large-sample approximation, whose error is unknown.",
        "Use method='bridge' for a value with an error.",
    ),
    "incomplete": Status(
        "This depends on another value that is withheld.",
        "Cure the status of that value, or leave its model out.",
    ),
    "refit": Status(
        "The short run under this prior did not converge, so the row is withheld.",
        "Sample with this prior.",
    ),
    "reweighting": Status(
        "Reweighting the draws cannot give this row reliably, so it is withheld.",
        "Pass refit=True, or sample with this prior.",
    ),
}


def explain(status: str) -> str:
    """Return the cause and the cure of a status, which may be that of a relative belief."""
    return statuses.explain(status, statuses.STATUSES | MODEL_STATUSES)


def first_problem(*found: str) -> str:
    """Return the status that matters most, preferring one that withholds."""
    problems = sorted((s for s in found if s != "ok"), key=lambda s: s not in WITHHELD)
    return problems[0] if problems else "ok"


def normalised(mass: Mass, prior: Mass) -> tuple[float, float, str]:
    """Divide the mass of prior times likelihood by that of the prior: log, error and status."""
    status = first_problem(mass.status, "ok" if prior.status == "ok" else "prior_mass")
    if status in WITHHELD:
        return np.nan, np.nan, status
    return mass.log - prior.log, float(np.hypot(mass.mcse, prior.mcse)), status


def build(
    mass: Mass, prior: Mass, method: str, terms: Sequence[str], attrs: Mapping[str, Any]
) -> xr.Dataset:
    """Lay out the group."""
    log, mcse, status = normalised(mass, prior)
    values = {
        "log_ml": log,
        "log_ml_mcse": mcse,
        "log_prior_mass": prior.log,
        "log_prior_mass_mcse": prior.mcse,
        "pareto_k": mass.pareto_k,
        "modes": mass.modes,
    }
    coords = {"status": status, "method": method, "term": np.array(terms, dtype=str)}
    return xr.Dataset(values, coords, {"format_version": FORMAT_VERSION, **attrs})


def read(source: Container | xr.Dataset, name: str) -> xr.Dataset:
    """Return the group of the model `name`, from a container or from the group itself."""
    if isinstance(source, xr.DataTree) and "log_ml" in source.data_vars:
        source = source.to_dataset()
    group = source if isinstance(source, xr.Dataset) else find_group(source, GROUP)
    if group is None or "log_ml" not in group:
        raise ValueError(
            f"{name!r} has no marginal likelihood. Call marginal_likelihood(idata, model=model) "
            "on it first."
        )
    require_version(group, FORMAT_VERSION, f"The marginal likelihood of {name!r}")
    return group.compute()


def text(group: xr.Dataset, name: str) -> str:
    """Return a scalar string coordinate."""
    return str(group[name].values.item())
