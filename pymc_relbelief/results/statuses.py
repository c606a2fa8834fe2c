"""The glossary: what each status means, and what to do about it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Status(NamedTuple):
    """Why a row is not `ok`, and the remedy."""

    cause: str
    cure: str


STATUSES = {
    "uninformed": Status(
        "The data do not inform this quantity: RB is 1 everywhere, so there is no estimate.",
        "Ask about a quantity that the likelihood depends on.",
    ),
    "bound": Status(
        "The hypothesis lies beyond what could be resolved, so RB is withheld. "
        "log_rb_lower and log_rb_upper hold what is known.",
        "Report the bound, if there is one. For a value, pass the model, take more draws, or widen "
        "the hypothesis with delta.",
    ),
    "singular": Status(
        "The prior density is infinite at the reference value, as far as its draws show, so RB at "
        "the point is withheld.",
        "Pass delta, the smallest difference that matters.",
    ),
    "constant": Status(
        "This element has one value under the prior and the posterior, so there is no evidence.",
        "Leave it out with coords.",
    ),
    "disagreement": Status(
        "The model's density has mass where the chains never went, so every number is withheld.",
        "Sample again with more chains from dispersed starting points, or constrain the model "
        "to one of its modes.",
    ),
    "second_mode": Status(
        "The hypothesis also holds in a region far from the one that the draws lead to, and the "
        "two could not be weighed, so RB is withheld.",
        "Fit the model with the hypothesis imposed, and pass both fits to compare.",
    ),
    "few_prior_draws": Status(
        "Too few prior draws fall where the posterior lies.",
        "Pass the model, or store more prior draws.",
    ),
    "unresolved": Status(
        "RB at the hypothesis holds, but the curve does not cover the posterior, so the "
        "strength and the regions are withheld.",
        "Take more draws, or pass delta.",
    ),
    "r_hat": Status(
        "The chains disagree, so the draws may not be from the posterior.",
        "Sample for longer or reparameterise the model, then repeat the call.",
    ),
    "low_ess": Status(
        "The effective sample size is too small for the stated errors to hold.",
        "Take more draws, then repeat the call.",
    ),
    "divergences": Status(
        "The sampler diverged, so it may have missed part of the posterior.",
        "Raise target_accept or reparameterise the model, then repeat the call.",
    ),
}

REMARKS = {
    "rerouted": "The first estimate failed its audit, so another route was taken.",
    "from_draws": "No route through the model served, so this row rests on counts of draws alone.",
    "unvisited": "The chains missed part of the posterior. This row comes from the density itself.",
    "corrected": "The draws were approximate, and were replaced by MCMC that started from them.",
    "neck": "The chains missed the neck of a funnel, so it was sampled in non-centred form.",
    "modes": "The chains missed one or more modes, which were sampled and added to the draws.",
    "relabelled": "The components can be reordered, so the draws were given every order.",
}

LRSE_STATUSES = {
    "edge": "RB is largest at a bound of the quantity's range.",
    "beyond": "RB may be largest beyond the range that the draws resolve.",
    "flat": "RB has no single largest value.",
}


def explain(status: str, known: Mapping[str, Status] = STATUSES) -> str:
    """Return the cause and the cure of a status."""
    return " ".join(known.get(status, ("This release does not know the status.",)))


def write_note(remarks: Iterable[str]) -> str:
    """Spell out a row's remarks, which may be further statuses."""
    return " ".join(REMARKS.get(each) or f"Also {each}: {explain(each)}" for each in remarks)
