"""The layout of the results of `bias`, `sample_size` and `prior_conflict`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.simulation.bias import Biases
from pymc_relbelief.core.simulation.conflict import Conflict
from pymc_relbelief.core.simulation.tally import Fate, Probability
from pymc_relbelief.results.containers import Container, get_group, require_version
from pymc_relbelief.results.statuses import Status, explain

FORMAT_VERSION = 1
CONFLICT_GROUP = "prior_conflict"
BIASES = ("against", "in_favor", "estimation_against", "estimation_in_favor")
BOUNDED = {"smaller_rb": 1, "larger_rb_elsewhere": -1}  # each is at most RB to this power

STATUSES = {
    "simulations_failed": Status(
        "Over a tenth of the data sets could not be simulated, or their likelihood overflowed.",
        "Narrow the priors that reach absurd values; a prior predictive check shows them.",
    ),
    "fits_failed": Status(
        "For over a tenth of the data sets, or for the real one, no method resolved the posterior.",
        "Reparameterise the model: use non-centred effects, and order a mixture's components.",
    ),
    "rare_value": Status(
        "The prior gives a value so little weight that it could not be conditioned on it.",
        "Widen ref_val to an interval, lower delta, or make the quantity a free variable.",
    ),
    "indistinct": Status(
        "Many data sets lie within their Monte Carlo error of the threshold, so the data hardly "
        "inform the quantity.",
        "Plan for more data, or ask about a quantity that the likelihood depends on.",
    ),
}


def bias_dataset(biases: Biases, label: str, delta: float | None) -> xr.Dataset:
    """Lay out one model's biases."""
    found = biases.probabilities
    variables = _with_errors({name: found[name] for name in (*BIASES, *BOUNDED) if name in found})
    coords: dict[str, Any] = {"quantity": label, "status": _status(found.values())}
    attrs: dict[str, Any] = {"format_version": FORMAT_VERSION}
    if delta is not None:
        attrs["delta"] = delta
    if "estimation_against" in found:
        variables["coverage"] = 1 - variables["estimation_against"]
        variables["coverage_mcse"] = variables["estimation_against_mcse"]
    if biases.hypothesis is not None:
        attrs |= {"ref_low": biases.hypothesis.low, "ref_high": biases.hypothesis.high}
        variables["in_favor_at"] = biases.worst_alternative
    if "smaller_rb" in found:
        variables["log_rb"], variables["log_rb_mcse"] = biases.observed
        for name, power in BOUNDED.items():
            variables[f"{name}_bound"] = np.exp(np.minimum(power * biases.observed[0], 0))
    return xr.Dataset(variables | _counts(biases.fates), coords, attrs)


def size_dataset(
    results: Mapping[int, xr.Dataset], limits: Mapping[str, float], found: Mapping[str, float]
) -> xr.Dataset:
    """Stack the biases along `n`, with the limits on them and the sizes `found` to meet those."""
    sizes = sorted(results)
    parts = [results[n] for n in sizes]
    stacked = xr.concat(parts, "n", "all", ["status"], compat="override", join="exact")
    stacked.attrs |= {f"max_{name}": limit for name, limit in limits.items()}
    return stacked.assign_coords(n=sizes).assign(found)


def conflict_dataset(conflict: Conflict, label: str) -> xr.Dataset:
    """Lay out the check of prior-data conflict."""
    variables = _with_errors({"p_value": conflict.p_value}) | {
        "divergence": conflict.divergence,
        "divergence_mcse": conflict.divergence_mcse,
        "simulated_divergence": ("simulation", conflict.simulated),
    }
    coords = {"quantity": label, "status": conflict.p_value.status}
    attrs = {"format_version": FORMAT_VERSION}
    return xr.Dataset(variables | _counts(conflict.p_value.fates), coords, attrs)


def read_conflict(idata: Container | xr.Dataset) -> xr.Dataset:
    """Return the stored check."""
    if not isinstance(idata, xr.Dataset):
        idata = get_group(idata, CONFLICT_GROUP, "Call prior_conflict first.")
    return checked(idata, ["simulated_divergence"], "prior_conflict")


def checked(result: Any, any_of: Iterable[str], source: str) -> xr.Dataset:
    """Check that a Dataset comes from the function `source`, in a format that can be read."""
    if not isinstance(result, xr.Dataset) or not any(name in result for name in any_of):
        raise ValueError(f"Expected the result of {source}.")
    require_version(result, FORMAT_VERSION, f"This result of {source}")
    return result


def caveat(result: xr.Dataset) -> str | None:
    """Say why numbers are withheld, or how many data sets failed."""
    statuses = sorted(set(np.ravel(result["status"].values).tolist()) - {"ok"})
    if statuses:
        causes = " ".join(explain(status, STATUSES) for status in statuses)
        return f"Some probabilities are withheld. {causes}"
    if failed := int(result["n_failed"].sum()):
        return (
            f"{failed} of {int(result['n_sims'].sum())} data sets could not be simulated. Each "
            "counts as half, and the errors include that."
        )
    return None


def _with_errors(probabilities: Mapping[str, Probability]) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for name, probability in probabilities.items():
        variables |= {name: probability.value, f"{name}_mcse": probability.mcse}
    return variables


def _status(probabilities: Iterable[Probability]) -> str:
    return next((each.status for each in probabilities if each.status != "ok"), "ok")


def _counts(fates: Array) -> dict[str, int]:
    return {
        "n_sims": fates.sum() - fates[Fate.IMPOSSIBLE],
        "n_refits": fates[Fate.REFIT],
        "n_unresolved": fates[Fate.UNRESOLVED] + fates[Fate.RARE],
        "n_failed": fates[Fate.FAILED],
    }
