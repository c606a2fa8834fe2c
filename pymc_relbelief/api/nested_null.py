"""A point null that has a prior of its own, beside the relative belief ratio at that point."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pymc_relbelief.adapter.fitted import FittedModel
from pymc_relbelief.adapter.view import view_model
from pymc_relbelief.api.arguments import as_number
from pymc_relbelief.api.concentration import concentration
from pymc_relbelief.api.marginal_likelihood import marginal_likelihood
from pymc_relbelief.api.model_set import model_set
from pymc_relbelief.api.one_hypothesis import one_quantity, one_row
from pymc_relbelief.api.relative_belief import relative_belief
from pymc_relbelief.results.comparison import Writer, ratio_columns
from pymc_relbelief.results.containers import Container, fit_groups
from pymc_relbelief.results.digits import Digits
from pymc_relbelief.results.marginal import first_problem, read

DISAGREEMENT = 3  # Monte Carlo errors


def nested_null(
    idata: Container,
    null: Container,
    var_name: str | Mapping[str, Any],
    *,
    ref_val: float = 0.0,
    prior_prob: float = 0.5,
    model: Any = None,
    potentials: Mapping[str, str] | None = None,
    check_data: bool = True,
    random_seed: Any = None,
    progressbar: bool = True,
    round_to: int | str | None = "auto",
) -> pd.DataFrame:
    """Show whether a null model's prior is the full model's prior given the null.

    If it is, the Bayes factor between the two models equals RB at `ref_val`. If not, they differ
    by the Verdinelli-Wasserman factor, and may point in opposite directions.

    Parameters
    ----------
    idata : InferenceData or DataTree
        The fit of the full model. It is not changed.
    null : InferenceData, DataTree or Dataset
        The fit of the null model, after :func:`marginal_likelihood`.
    var_name : str or dict of str to PyTensor expression
        The continuous quantity that the null fixes. For a vector, it fixes every element.
    ref_val : float, default 0
        Its value under the null.
    prior_prob : float, default 0.5
        The prior mass γ of the null model.
    model : pymc.Model or bambi.Model, optional
        The full model. The default is the one in context.
    potentials, random_seed, progressbar
        As in :func:`marginal_likelihood`.
    check_data, round_to
        As in :func:`compare`.

    Returns
    -------
    DataFrame
        The rows ``jeffreys_bf``, ``rb``, ``verdinelli_wasserman`` (the first over the second) and
        ``rb_h0`` (the null's posterior probability over γ), with the columns ``ratio``,
        ``log_ratio``, ``log_ratio_mcse``, ``direction`` and ``status``.

    Examples
    --------
    Continuing the example of :func:`marginal_likelihood`:

    >>> table = rb.nested_null(fit1, fit0, "effect", model=full, random_seed=1)
    >>> table.loc[["jeffreys_bf", "rb"], "ratio"].round(2).tolist()
    [0.45, 0.45]
    """
    digits, value = Digits.parse(round_to), as_number(ref_val, "ref_val")
    if not 0 < (mass := as_number(prior_prob, "prior_prob")) < 1:
        raise ValueError(f"prior_prob must lie strictly between 0 and 1, not {prior_prob!r}.")
    view, rng = view_model(model, potentials), np.random.default_rng(random_seed)
    quantity, null = one_quantity(view, var_name), read(null, "null")
    if quantity.kind != "continuous":
        raise ValueError(f"{quantity.name} is discrete, so relative_belief gives its Bayes factor.")
    options: dict[str, Any] = {"model": model, "potentials": potentials, "random_seed": rng}
    options |= {"progressbar": progressbar, "extend_inferencedata": False}
    fits = {"null": null, "full": marginal_likelihood(idata, **options)}
    models = model_set(fits, [mass, 1 - mass], check_data)
    if np.prod(FittedModel(view, fit_groups(idata), rng).shape(quantity)) > 1:
        group = concentration(idata, {quantity.name: quantity.expression - value}, **options)
    else:
        group = relative_belief(
            idata, {quantity.name: quantity.expression}, ref_vals=value, **options
        )
    belief, status = one_row(group), models.status(np.ones(2, bool))
    with np.errstate(all="ignore"):
        jeffreys = models.odds.log_ratio(*np.eye(2))
        spike = models.odds.log_ratio(np.eye(2)[0], models.odds.prior)
    limit = belief["log_rb"], belief["log_rb_mcse"]
    factor = jeffreys[0] - limit[0], float(np.hypot(jeffreys[1], limit[1]))
    sides = "for the null", "against the null"
    rows = {
        "jeffreys_bf": _row(*jeffreys, sides, status),
        "rb": _row(*limit, sides, belief["status"]),
        "verdinelli_wasserman": _row(
            *factor, ("priors differ",) * 2, first_problem(status, belief["status"]), DISAGREEMENT
        ),
        "rb_h0": _row(*spike, sides, status),
    }
    caption = f"Evidence about the null {quantity.name} = {value:g}: above 1 favors it."
    notes = [
        "jeffreys_bf: null model over full model. rb: within the full model. verdinelli_wasserman: "
        f"the first over the second. rb_h0: for the null model with prior mass {mass:g}.",
        *_verdict(*factor),
        *models.notes,
    ]
    writer = Writer(caption, ["ratio", "log_ratio", "log_ratio_mcse", "direction"], notes, digits)
    return writer.table(list(rows.values()), pd.Index(list(rows)))


def _row(log: float, mcse: float, sides: tuple, status: str, errors: float = 2) -> dict[str, Any]:
    direction = sides[int(log < 0)] if abs(log) > errors * mcse else "none"
    known = not np.isnan(log + mcse)
    return ratio_columns("ratio", log, mcse) | {"direction": direction * known, "status": status}


def _verdict(log: float, mcse: float) -> list[str]:
    if np.isnan(log + mcse):
        return []
    if abs(log) <= DISAGREEMENT * mcse:
        return ["The two agree, as they do when the null's prior is the conditional prior."]
    return [
        "The two differ, so the null model is not the full model conditioned on the null. "
        "jeffreys_bf also weighs the change in the other parameters' prior."
    ]
