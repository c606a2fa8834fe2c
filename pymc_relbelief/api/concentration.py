"""Is a whole vector zero?"""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from pymc_relbelief.api.assessment import assess_and_store
from pymc_relbelief.api.request import Request
from pymc_relbelief.results.containers import Container


def concentration(
    idata: Container,
    var_names: str | Sequence[str] | Mapping[str, Any],
    *,
    delta: float | Mapping[str, float] | None = None,
    ci_prob: float | Sequence[float] | None = None,
    model: Any = None,
    potentials: Mapping[str, str] | None = None,
    filter_vars: str | None = None,
    target_mcse: float | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, Any] | None = None,
    extend_inferencedata: bool = True,
) -> Container | xr.Dataset:
    """Weigh the hypothesis that a vector is zero, by the method of concentration.

    The quantity is the vector's Euclidean length. RB(0) above 1 says that the posterior is more
    concentrated about the hypothesis than the prior was. Each vector gives one row of the
    ``relative_belief`` group, with a curve over the distance.

    Parameters
    ----------
    idata : InferenceData or DataTree
        The result of ``pm.sample``.
    var_names : str, list of str, or dict of str to PyTensor expression
        The vectors, of at most 200 elements, such as a factor's effects or ``mu - mu.mean()``.
        Their elements need not be linearly independent.
    delta : float or dict of float by name, optional
        The smallest distance that matters. The hypothesis becomes ``distance <= delta``.
    ci_prob, model, potentials, filter_vars, target_mcse, random_seed
        As in :func:`relative_belief`.
    progressbar, compile_kwargs, extend_inferencedata
        As in :func:`relative_belief`.

    Returns
    -------
    InferenceData, DataTree or xarray.Dataset
        `idata`, or the new rows if `extend_inferencedata` is False.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_relbelief as rb
    >>> with pm.Model():
    ...     mu = pm.Normal("mu", 0, 1, shape=3)
    ...     y = pm.Normal("y", mu, 0.25, observed=[0.3, -0.2, 0.1])
    ...     idata = pm.sample(random_seed=1, progressbar=False)
    ...     idata = rb.concentration(idata, {"equal": mu - mu.mean()})
    >>> round(float(rb.summary(idata).loc["equal", "log_rb"]), 1)
    1.9
    """
    request = Request(0, delta, ci_prob, None, target_mcse, distance=True)
    return assess_and_store(
        idata, var_names, request, model, potentials, filter_vars, random_seed, progressbar,
        compile_kwargs, extend_inferencedata,
    )  # fmt: skip
