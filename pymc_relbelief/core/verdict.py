"""The one place where a row gets its status."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Checks:
    """The outcome of every check of a row. None has a default, so none can be left out."""

    varies: bool  # the quantity is not a constant
    finite_prior: bool  # the prior density at the hypothesis is finite
    agrees: bool  # the estimate passed its audit against the draws
    covered: bool  # no search found mass at the hypothesis that the estimate leaves out
    enough_prior: bool  # prior draws lie where the posterior does
    resolved: bool  # RB at the hypothesis is known, if there is a hypothesis
    informed: bool  # the curve is not known to be flat
    ranked: bool  # the curve is known where the posterior lies
    sampling: tuple[str, ...]  # "r_hat", "low_ess" or "divergences", as found in the draws


def statuses(checks: Checks) -> list[str]:
    """Return every status that applies, the row's own first; ["ok"] if all the checks passed.

    Why RB is missing comes first, then why numbers that are shown cannot be trusted.
    """
    withheld = {
        "constant": checks.varies,
        "singular": checks.finite_prior,
        "disagreement": checks.agrees,
        "second_mode": checks.covered,
        "few_prior_draws": checks.enough_prior,
        "bound": checks.resolved,
    }
    partial = {"uninformed": checks.informed, "unresolved": checks.ranked}
    # One cause explains those after it.
    missing, lacking = (
        [status for status, passed in group.items() if not passed][:1]
        for group in (withheld, partial)
    )
    return [*missing, *dict.fromkeys(checks.sampling), *([] if missing else lacking)] or ["ok"]
