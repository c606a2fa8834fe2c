"""The evidence for a term, across the models that have it and those that lack it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_relbelief.api.model_set import ModelSet, model_set
from pymc_relbelief.core.laws import Array
from pymc_relbelief.results.comparison import GRADE_NOTE, Writer, grade, ratio_columns
from pymc_relbelief.results.containers import Container
from pymc_relbelief.results.digits import Digits


def inclusion(
    fits: Mapping[Any, Container],
    terms: Mapping[str, Sequence[Hashable]] | None = None,
    *,
    prior_probs: Mapping[Any, float] | Sequence[float] | None = None,
    matched: bool = False,
    check_data: bool = True,
    round_to: int | str | None = "auto",
) -> pd.DataFrame:
    """Compute inclusion Bayes factors: how the data change the odds that a term is needed.

    Parameters
    ----------
    fits : dict of str to InferenceData, DataTree or Dataset
        As in :func:`compare`.
    terms : dict of str to list of str, optional
        The models that hold each term. By default the terms are the free variables, or Bambi's
        terms, that some models have and others lack.
    prior_probs, check_data, round_to
        As in :func:`compare`.
    matched : bool, default False
        For each term use only the pairs of models that differ in that term alone, so that a main
        effect gets no credit for its interactions.

    Returns
    -------
    DataFrame
        One row a term: the ``prior_prob`` and ``posterior_prob`` of its models, ``rb``, and
        ``bf`` for inclusion over exclusion, each with its error.

    Examples
    --------
    Continuing the example of :func:`marginal_likelihood`:

    >>> table = rb.inclusion({"null": fit0, "full": fit1})
    >>> round(float(table.loc["effect", "posterior_prob"]), 2)
    0.69
    """
    digits = Digits.parse(round_to)
    models = model_set(fits, prior_probs, check_data)
    holders = _holders(models, terms)
    table, rows = np.array(list(holders.values())), []
    for index, (term, inside) in enumerate(holders.items()):
        used = np.ones_like(inside)
        if matched:
            others = np.delete(table, index, axis=0)
            alike = np.all(others[:, :, None] == others[:, None], axis=0)
            used = np.any(alike & (inside[:, None] != inside), axis=1)
            if not used.any():
                raise ValueError(f"No two models differ in {term!r} alone. Pass matched=False.")
        with np.errstate(all="ignore"):
            rows.append(_row(models, inside, used))
    caption = "bf is the models with the term over those without it: above 1 favors inclusion."
    shown = ["prior_prob", "posterior_prob", "posterior_prob_mcse", "rb", "bf", "log_bf_mcse"]
    writer = Writer(caption, [*shown, "evidence"], [GRADE_NOTE, *models.notes], digits)
    return writer.table(rows, pd.Index(list(holders), name="term"))


def _holders(models: ModelSet, terms: Any) -> dict[str, Array]:
    if terms is None:
        stored = [group["term"].values.tolist() for group in models.groups]
        masks = {t: np.array([t in each for each in stored]) for own in stored for t in own}
        if not (holders := {term: mask for term, mask in masks.items() if not mask.all()}):
            raise ValueError("The models have the same variables: say which has what in terms.")
        return holders
    if not isinstance(terms, Mapping) or not terms:
        raise TypeError("terms must map each term to its models, such as {'x': ['x', 'x + z']}.")
    holders = {t: models.mask([n] if isinstance(n, str) else list(n)) for t, n in terms.items()}
    for term, mask in holders.items():
        if mask.all() or not mask.any():
            raise ValueError(f"{term!r} must be in some of the models and absent from others.")
    return holders


def _row(models: ModelSet, inside: Array, used: Array) -> dict[str, Any]:
    weights = models.odds.prior * used
    prior = weights[inside].sum() / weights.sum()
    log_rb, rb_mcse = models.odds.log_ratio(weights * inside, weights)
    log_bf, bf_mcse = models.odds.log_ratio(weights * inside, weights * ~inside)
    posterior = prior * np.exp(log_rb)
    return (
        {
            "prior_prob": prior,
            "posterior_prob": posterior,
            "posterior_prob_mcse": posterior * rb_mcse,
        }
        | ratio_columns("rb", log_rb, rb_mcse)
        | ratio_columns("bf", log_bf, bf_mcse)
        | {
            "evidence": grade(log_bf, bf_mcse, "inclusion", "exclusion"),
            "status": models.status(used),
        }
    )
