"""How often will the evidence mislead?"""

import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import xarray as xr

from pymc_relbelief.adapter.view import view_model
from pymc_relbelief.api.arguments import as_hypothesis, as_positive
from pymc_relbelief.api.simulations import (
    read_observed,
    scalar_design,
    warn_if_prior_follows_data,
    workers,
)
from pymc_relbelief.core.belief import Hypothesis
from pymc_relbelief.core.simulation.bias import assess_bias
from pymc_relbelief.results.calibration import bias_dataset, caveat
from pymc_relbelief.results.containers import Container


def bias(
    var_name: str | Mapping[str, Any],
    *,
    ref_val: float | tuple[float, float] | None = None,
    delta: float | None = None,
    model: Any = None,
    idata: Container | None = None,
    coords: Mapping[str, Any] | None = None,
    estimation: bool = True,
    n_sims: int | None = None,
    method: Literal["auto", "refit"] = "auto",
    n_jobs: int | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Compute the prior probabilities that the evidence about a quantity will mislead.

    Parameters are drawn from the prior given the quantity's value, and data from the model.
    No fit is needed, and only the shape of the model's observed data matters.

    Parameters
    ----------
    var_name : str or dict
        One scalar: a name, an element such as ``"beta[age]"``, or ``{label: expression}``.
    ref_val : float or (low, high), optional
        The hypothesis. A boolean quantity is the event that it is true. With None on any other
        quantity, only the biases for estimation are computed.
    delta : float, optional
        The smallest difference from `ref_val` that matters. A continuous quantity needs it; for
        a discrete one, the default is any difference.
    model : pymc.Model or bambi.Model, optional
        By default the model in context.
    idata : InferenceData or DataTree, optional
        A fit of the model. It adds the a priori probabilities at the observed RB.
    coords : dict, optional
        Selects one element of `var_name`.
    estimation : bool, default True
        Also compute the biases for estimation, which take about half of the time.
    n_sims : int, optional
        Data sets for each probability. The default aims at an MCSE of 0.004, and stops short
        of that on a costly model.
    method : {"auto", "refit"}
        "refit" runs MCMC on every data set, as a slow cross-check.
    n_jobs : int, optional
        Workers, as in joblib. The result for a seed does not depend on them.
    potentials : dict, optional
        Marks each ``pm.Potential`` as ``"prior"``. One in the likelihood cannot be simulated.
    random_seed : int or Generator, optional
        Makes the result repeatable.
    progressbar : bool, default True
        Show the progress.

    Returns
    -------
    xarray.Dataset
        Each probability has an ``_mcse``. One that is withheld is NaN, and ``status`` says why.

        - ``against``: of RB ≤ 1 when the hypothesis is true.
        - ``in_favor``: of RB ≥ 1 when it is false by at least `delta`, at the worst such value,
          ``in_favor_at``.
        - ``estimation_against``, ``estimation_in_favor``: their means over the prior of
          `ref_val`. ``coverage``, that of the plausible region, is 1 minus the first.
        - With `idata`, and given the hypothesis: ``smaller_rb``, of an RB at most the observed
          one, and ``larger_rb_elsewhere``, of one at least as large at a value drawn from the
          prior. Each has a ``_bound``.
        - ``n_sims``, ``n_refits``, ``n_unresolved``, ``n_failed``: counts of data sets.

    See Also
    --------
    sample_size : The biases against the number of observations.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_relbelief as rb
    >>> with pm.Model():
    ...     y = pm.Normal("y", pm.Normal("mu"), 1, observed=[0.0] * 20)
    ...     result = rb.bias("mu", ref_val=0, delta=0.5, random_seed=1)
    >>> round(float(result["against"]), 1), round(float(result["in_favor"]), 1)
    (0.1, 0.3)
    """
    view, hypothesis = view_model(model, potentials), as_hypothesis(ref_val)
    delta = None if delta is None else as_positive(delta, "delta")
    rng = np.random.default_rng(random_seed)
    design, label = scalar_design(view, var_name, coords)
    if hypothesis is None and design.is_event:
        hypothesis = Hypothesis(1.0, 1.0)
    if hypothesis is None and (idata is not None or not estimation):
        raise ValueError("With idata or estimation=False, ref_val must state the hypothesis.")
    warn_if_prior_follows_data(view)
    with workers(design, n_sims, method, n_jobs, progressbar, "Bias") as settings:
        observed = None if idata is None else read_observed(view, design, idata, rng)
        biases = assess_bias(
            design.experiment(), hypothesis, delta, estimation, observed, settings, rng
        )
    result = bias_dataset(biases, label, delta)
    if message := caveat(result):
        warnings.warn(message, stacklevel=2)
    return result
