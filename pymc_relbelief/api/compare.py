"""Bayes factors and posterior probabilities of models."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_relbelief.api.model_set import ModelSet, model_set
from pymc_relbelief.results.comparison import GRADE_NOTE, Writer, grade, ratio_columns
from pymc_relbelief.results.containers import Container
from pymc_relbelief.results.digits import Digits


def compare(
    fits: Mapping[Any, Container],
    *,
    prior_probs: Mapping[Any, float] | Sequence[float] | None = None,
    reference: Hashable | None = None,
    pairwise: bool = False,
    check_data: bool = True,
    round_to: int | str | None = "auto",
) -> pd.DataFrame:
    """Compare models of the same data by their marginal likelihoods.

    Parameters
    ----------
    fits : dict of str to InferenceData, DataTree or Dataset
        Each model's fit after :func:`marginal_likelihood`, or the group that it returns.
    prior_probs : dict or sequence of float, optional
        Positive prior weights, which are scaled to sum to 1. The default is equal weights.
    reference : str, optional
        The denominator of the Bayes factors. The default is the most probable model.
    pairwise : bool, default False
        Give one row for every ordered pair of models instead.
    check_data : bool, default True
        Refuse models whose observed values differ.
    round_to : int or str, default "auto"
        As in ArviZ. By default the values are kept whole and printed as far as their errors allow.

    Returns
    -------
    DataFrame
        One row a model, the most probable first: ``log_ml``; ``bf``, the row's model over the
        reference; ``prior_prob`` and ``posterior_prob``; ``rb``, the ratio of those two;
        ``evidence`` in words; and ``status``. Ratios come with ``log_`` and ``log_*_mcse``
        columns, and the other values with ``_mcse``.

    Examples
    --------
    Continuing the example of :func:`marginal_likelihood`:

    >>> table = rb.compare({"null": fit0, "full": fit1}, reference="null")
    >>> round(float(table.loc["full", "bf"]), 1), table.loc["full", "evidence"]
    (2.2, 'bare mention for full')
    """
    digits = Digits.parse(round_to)
    models = model_set(fits, prior_probs, check_data)
    odds, names = models.odds, models.names
    order = np.argsort(-(odds.log_ml + np.log(odds.prior)), kind="stable").tolist()
    notes = [GRADE_NOTE, *models.notes]
    with np.errstate(all="ignore"):
        if pairwise:
            if reference is not None:
                raise ValueError(
                    "pairwise=True takes every model as the reference: drop one of them."
                )
            pairs = list(itertools.permutations(order, 2))
            labels = [(names[above], names[below]) for above, below in pairs]
            caption = "bf is the model over the reference: above 1 favors the model."
            writer = Writer(caption, ["bf", "log_bf", "log_bf_mcse", "evidence"], notes, digits)
            index = pd.MultiIndex.from_tuples(labels, names=["model", "reference"])
            return writer.table([_factor(models, *pair) for pair in pairs], index)
        base = order[0] if reference is None else int(models.mask([reference]).argmax())
        rows = _rows(models, base)
    caption = (
        f"bf is each model over {names[base]}: above 1 favors the row's model. "
        "rb is posterior_prob over prior_prob."
    )
    shown = ["log_ml", "log_ml_mcse", "bf", "log_bf_mcse", "prior_prob", "posterior_prob"]
    writer = Writer(caption, [*shown, "posterior_prob_mcse", "rb", "evidence"], notes, digits)
    index = pd.Index([names[i] for i in order], name="model", tupleize_cols=False)
    return writer.table([rows[i] for i in order], index, reference=str(names[base]))


def _factor(models: ModelSet, above: int, below: int) -> dict[str, Any]:
    first, second = np.eye(len(models.names))[[above, below]]
    log, mcse = models.odds.log_ratio(first, second)
    words = (
        "reference"
        if above == below
        else grade(log, mcse, models.names[above], models.names[below])
    )
    status = models.status(first + second > 0)
    return ratio_columns("bf", log, mcse) | {"evidence": words, "status": status}


def _rows(models: ModelSet, base: int) -> list[dict[str, Any]]:
    odds, rows = models.odds, []
    beliefs, probabilities = np.transpose(odds.log_beliefs()), np.transpose(odds.probabilities())
    for index, status in enumerate(models.statuses):
        factor = _factor(models, index, base)
        incomplete = status == "ok" and np.isnan(odds.log_ml).any()
        rows.append(
            {"log_ml": odds.log_ml[index], "log_ml_mcse": odds.mcse[index]}
            | {name: value for name, value in factor.items() if "bf" in name}
            | {"prior_prob": odds.prior[index]}
            | dict(
                zip(("posterior_prob", "posterior_prob_mcse"), probabilities[index], strict=True)
            )
            | ratio_columns("rb", *beliefs[index])
            | {"evidence": factor["evidence"], "status": "incomplete" if incomplete else status}
        )
    return rows
