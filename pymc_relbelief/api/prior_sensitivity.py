"""How the evidence moves when the prior does."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_relbelief.adapter.evidence import observations
from pymc_relbelief.adapter.fit import Fit, load_fit
from pymc_relbelief.adapter.quantities import Quantity
from pymc_relbelief.adapter.reweighting import Transfer, as_container
from pymc_relbelief.adapter.variants import Variant, make_variant
from pymc_relbelief.adapter.view import ModelView, view_model
from pymc_relbelief.api.arguments import as_hypothesis
from pymc_relbelief.api.marginal_likelihood import data_attrs, posterior_mass, prior_mass
from pymc_relbelief.api.model_set import require_same_data
from pymc_relbelief.api.one_hypothesis import one_quantity, one_row
from pymc_relbelief.api.progress import progress_bar
from pymc_relbelief.api.relative_belief import relative_belief
from pymc_relbelief.core.marginal import Mass
from pymc_relbelief.core.reweighting import mean_weight
from pymc_relbelief.results import marginal
from pymc_relbelief.results.comparison import Writer, ratio_columns
from pymc_relbelief.results.containers import Container, fit_groups
from pymc_relbelief.results.digits import Digits
from pymc_relbelief.results.wording import write_hypothesis

MAX_PRIORS = 200
NO_BELIEF: Mapping[str, Any] = dict.fromkeys(
    ("log_rb", "log_rb_mcse", "log_bf", "log_bf_mcse"), np.nan
) | {"status": "ok"}


def prior_sensitivity(
    idata: Container,
    priors: Mapping[Hashable, Any],
    var_name: str | Mapping[str, Any] | None = None,
    *,
    ref_val: Any = None,
    delta: float | None = None,
    null: Container | None = None,
    refit: bool = True,
    model: Any = None,
    potentials: Mapping[str, str] | None = None,
    check_data: bool = True,
    random_seed: Any = None,
    progressbar: bool = True,
    round_to: int | str | None = "auto",
) -> pd.DataFrame:
    """Recompute RB, the Bayes factor and the marginal likelihood under other priors.

    The draws are reweighted where that is reliable. Elsewhere they start a short new run.

    Parameters
    ----------
    idata : InferenceData or DataTree
        The result of ``pm.sample``. It is not changed, nor is the model.
    priors : dict
        A label for each alternative, such as a hyperparameter's value, and either a model with the
        same free variables or a dict of changes by name: a ``.dist()`` for a free variable, or a
        value for ``pm.Data``. An empty dict is the fitted prior. At most 200.
    var_name : str or dict of str to PyTensor expression, optional
        One scalar quantity. Without it there is no RB.
    ref_val : float or (low, high), optional
        The hypothesis about it. A boolean quantity needs none.
    delta : float, optional
        As in :func:`relative_belief`.
    null : InferenceData, DataTree or Dataset, optional
        Another model after :func:`marginal_likelihood`. With it, ``bf`` is that model, with its
        prior unchanged, over this one. Without it, ``bf`` is that of the hypothesis.
    refit : bool, default True
        If False, withhold the rows that reweighting cannot give.
    model, potentials, random_seed, progressbar
        As in :func:`marginal_likelihood`.
    check_data, round_to
        As in :func:`compare`.

    Returns
    -------
    DataFrame
        One row a prior: ``rb``, ``bf`` and ``log_ml`` with their errors, the ``pareto_k`` of the
        weights, the ``method`` (``reweighted`` or ``refitted``) and the ``status``.

    Examples
    --------
    Continuing the example of :func:`marginal_likelihood`:

    >>> priors = {sd: {"effect": pm.Normal.dist(0, sd)} for sd in (0.5, 1, 10)}
    >>> table = rb.prior_sensitivity(fit1, priors, "effect", ref_val=0, model=full, random_seed=1)
    >>> (table["rb"] > 1).tolist()  # a vague prior turns the evidence in favor of 0
    [False, False, True]
    """
    digits, hypothesis = Digits.parse(round_to), as_hypothesis(ref_val)
    if not isinstance(priors, Mapping) or not 0 < len(priors) <= MAX_PRIORS:
        raise ValueError(
            f"priors must be a dict of 1 to {MAX_PRIORS} alternatives, such as "
            "{'wide': {'effect': pm.Normal.dist(0, 10)}}."
        )
    view, rng = view_model(model, potentials), np.random.default_rng(random_seed)
    quantity = None if var_name is None else one_quantity(view, var_name)
    if (hypothesis is None) != (quantity is None or quantity.kind == "boolean"):
        raise ValueError("Give var_name and ref_val together. A boolean takes no ref_val.")
    rival = None if null is None else marginal.read(null, "null")
    if rival is not None and check_data:
        require_same_data("null", rival.attrs, "idata", data_attrs(view.model, False))
    assess = partial(
        relative_belief, ref_vals=ref_val, delta=delta, potentials=potentials, random_seed=rng,
        progressbar=False, extend_inferencedata=False,
    )  # fmt: skip
    point = (
        hypothesis.low if hypothesis and hypothesis.low == hypothesis.high and not delta else None
    )

    rows = []
    with np.errstate(all="ignore"), progress_bar(progressbar) as bar:
        fit = load_fit(view, fit_groups(idata), rng)
        belief = NO_BELIEF
        if quantity is not None:
            belief = one_row(assess(idata, {quantity.name: quantity.expression}, model=model))
        mass = posterior_mass(view, fit, rng)
        study = _Study(view, fit, mass, prior_mass(view, rng), belief, quantity, point, assess, rng)
        for label, change in bar.track(list(priors.items()), description="Priors"):
            try:
                row = study.under(make_variant(view, fit, change), refit)
            except ValueError as error:
                raise ValueError(
                    f"Cannot use priors[{label!r}]: {str(error).rstrip('.')}."
                ) from error
            if rival is not None:
                log = float(rival["log_ml"]) - row["log_ml"]
                row |= ratio_columns(
                    "bf", log, np.hypot(float(rival["log_ml_mcse"]), row["log_ml_mcse"])
                )
                row["status"] = marginal.first_problem(
                    row["status"], marginal.text(rival, "status")
                )
            rows.append(row)

    claim = ""
    if quantity is not None:
        ends = belief["ref_low"], belief["ref_high"], belief["delta"]
        claim = f"{quantity.name} {write_hypothesis(*ends, belief['kind'])}"
    favored = {"rb": claim, "bf": claim if rival is None else "the null model"}
    if rival is None and all(row["log_bf"] == row["log_rb"] for row in rows):
        favored["bf"] = ""  # at a continuous point it repeats RB
    favored = {name: text for name, text in favored.items() if text}
    caption = " ".join(f"{name} above 1 favors {text}." for name, text in favored.items())
    shown = [column for name in favored for column in (name, f"log_{name}_mcse")]
    writer = Writer(caption, [*shown, "log_ml", "log_ml_mcse", "method"], [], digits)
    return writer.table(rows, pd.Index(list(priors), name="prior", tupleize_cols=False), **favored)


@dataclass(frozen=True)
class _Study:
    """The results under the fitted prior, from which each alternative starts."""

    view: ModelView
    fit: Fit
    mass: Mass
    prior: Mass
    belief: Mapping[str, Any]
    quantity: Quantity | None
    point: float | None
    assess: Any
    rng: np.random.Generator

    def under(self, variant: Variant, refit: bool) -> dict[str, Any]:
        other = variant.view
        if observations(other.model) != observations(self.view.model):
            raise ValueError("it changes the observed data")
        transfer = Transfer(self.view, self.fit, other, self.rng)
        prior = prior_mass(other, self.rng)
        # Weights cannot tell how a new prior shares the mass among modes that chains stay in.
        weights = transfer.log_weights() if self.mass.modes == 1 else None
        weight = Mass(np.nan, np.nan, status="reweighting")
        if weights is not None:
            mean = mean_weight(weights, self.fit.draws.chains)
            weight = weight if mean.status == "ok" and transfer.hides_mass(weights) else mean
        if weight.status == "ok" and (belief := self._reweighted(transfer, weight, prior)):
            errors = np.hypot(self.mass.mcse, weight.mcse)
            mass = replace(self.mass, log=self.mass.log + weight.log, mcse=errors)
            return _row(mass, prior, belief, weight.pareto_k, "reweighted")
        if not refit:
            return _row(
                replace(weight, status="reweighting"), prior, NO_BELIEF, weight.pareto_k, ""
            )
        fit, belief = transfer.refit(self.rng), NO_BELIEF
        if fit.status != "ok":
            return _row(Mass(np.nan, np.nan, status="refit"), prior, belief, weight.pareto_k, "")
        if self.quantity is not None:
            expressions = {self.quantity.name: variant.expression(self.quantity)}
            belief = one_row(self.assess(as_container(other, fit), expressions, model=other.model))
        return _row(
            posterior_mass(other, fit, self.rng), prior, belief, weight.pareto_k, "refitted"
        )

    def _reweighted(
        self, transfer: Transfer, weight: Mass, prior: Mass
    ) -> Mapping[str, Any] | None:
        """Use RB = m(x | λ0) / m(x), if the new prior leaves the numerator as it was."""
        if self.quantity is None:
            return self.belief
        if (
            self.point is None
            or self.quantity.kind != "continuous"
            or np.isnan(self.belief["log_rb"])
        ):
            return None
        if not transfer.changes_only_prior_of(self.quantity.expression, self.point):
            return None
        log = self.belief["log_rb"] - weight.log + prior.log - self.prior.log
        mcse = np.linalg.norm(
            [self.belief["log_rb_mcse"], weight.mcse, prior.mcse, self.prior.mcse]
        )
        return {**self.belief, **ratio_columns("rb", log, mcse), **ratio_columns("bf", log, mcse)}


def _row(mass: Mass, prior: Mass, belief: Mapping, pareto_k: float, method: str) -> dict[str, Any]:
    log, mcse, status = marginal.normalised(mass, prior)
    return (
        ratio_columns("rb", belief["log_rb"], belief["log_rb_mcse"])
        | ratio_columns("bf", belief["log_bf"], belief["log_bf_mcse"])
        | {"log_ml": log, "log_ml_mcse": mcse, "pareto_k": pareto_k, "method": method}
        | {"status": marginal.first_problem(status, belief["status"])}
    )
