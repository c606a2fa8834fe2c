"""What do the data say about a quantity, and about a hypothesised value of it?"""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from pymc_relbelief.api.assessment import assess_and_store
from pymc_relbelief.api.request import Request
from pymc_relbelief.results.containers import Container


def relative_belief(
    idata: Container,
    var_names: str | Sequence[str] | Mapping[str, Any],
    *,
    ref_vals: Any = None,
    delta: float | Mapping[str, float] | None = None,
    ci_prob: float | Sequence[float] | None = None,
    model: Any = None,
    potentials: Mapping[str, str] | None = None,
    coords: Mapping[str, Any] | None = None,
    filter_vars: str | None = None,
    target_mcse: float | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, Any] | None = None,
    extend_inferencedata: bool = True,
) -> Container | xr.Dataset:
    """Compute relative belief ratios: posterior over prior, for each value of a quantity.

    RB above 1 is evidence in favor of a value, and below 1 evidence against it. Each number
    comes with its Monte Carlo error, or is withheld with a status that says why.

    Parameters
    ----------
    idata : InferenceData or DataTree
        The result of ``pm.sample``.
    var_names : str, list of str, or dict of str to PyTensor expression
        The quantities: variables of the model, or expressions written after sampling. One that
        involves an observed variable or a future observation is treated as predictive.
    ref_vals : float, (low, high), Series, DataArray, or dict of these by name, optional
        The hypothesis: a value, or a closed interval whose ends may be infinite. A key may name
        a variable or one row, such as ``"theta[Choate]"``. A Series or DataArray gives each row
        its own value, matched by label. For a boolean quantity the hypothesis is that it is
        true. Without one, only the curve, the estimate and the regions are given.
    delta : float, Series, DataArray, or dict of these by name, optional
        The smallest difference that matters. Values are grouped into cells of width
        ``2 * delta``, one of which is ``ref_val ± delta``.
    ci_prob : float or list of float, optional
        The posterior contents of the relative surprise regions. Defaults to ArviZ's rcParams.
    model : pymc.Model or bambi.Model, optional
        Defaults to the model in context. With none, the ``prior`` group's draws are used.
    potentials : dict of str to {"prior", "likelihood"}, optional
        Where each ``pm.Potential`` belongs. Needed if the model has any.
    coords : dict, optional
        The coordinate labels to keep, by dimension.
    filter_vars : {None, "like", "regex"}, optional
        How to match `var_names`, as in ArviZ.
    target_mcse : float, optional
        Keep working until the error of log RB is this small or the posterior draws are used up.
        By default the work is limited to a fraction of what the sampling took.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same result.
    progressbar : bool, default True
        Whether to show the progress.
    compile_kwargs : dict, optional
        Passed to PyTensor for a model with a ``scan``. Other models are not compiled.
    extend_inferencedata : bool, default True
        Whether to add the rows to the ``relative_belief`` group of `idata`, replacing any with
        the same label, or to return them alone.

    Returns
    -------
    InferenceData, DataTree or xarray.Dataset
        `idata`, or the new rows if `extend_inferencedata` is False.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_relbelief as rb
    >>> with pm.Model() as model:
    ...     rate = pm.Uniform("rate", 0, 1, shape=2)
    ...     y = pm.Binomial("y", [4, 5], rate, observed=[2, 2])
    ...     idata = pm.sample(random_seed=1, progressbar=False)
    ...     idata = rb.relative_belief(idata, {"diff": rate[0] - rate[1]}, ref_vals=0)
    >>> round(float(rb.summary(idata).loc["diff", "rb"]), 1)
    1.4
    """
    request = Request(ref_vals, delta, ci_prob, coords, target_mcse)
    return assess_and_store(
        idata, var_names, request, model, potentials, filter_vars, random_seed, progressbar,
        compile_kwargs, extend_inferencedata,
    )  # fmt: skip
