"""How many observations keep the evidence from misleading?"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_relbelief.api.arguments import as_number
from pymc_relbelief.api.bias import bias
from pymc_relbelief.results.calibration import size_dataset

RESOLUTION = 0.02  # the search stops at sizes this close, relatively
RANGE_RESOLUTION = 0.15
SURE = 2.5  # standard errors


def sample_size(
    make_model: Callable[[int], Any],
    var_name: str,
    *,
    n: Iterable[int],
    ref_val: float | tuple[float, float] | None = None,
    delta: float | None = None,
    max_against: float | None = None,
    max_in_favor: float | None = None,
    estimation: bool = False,
    random_seed: int | np.random.Generator | None = None,
    **bias_kwargs: Any,
) -> xr.Dataset:
    """Compute both biases against the sample size, and the smallest size that meets limits.

    Parameters
    ----------
    make_model : callable
        Takes a sample size and returns a PyMC or Bambi model with placeholder data of that size.
    var_name : str
        One scalar of those models.
    n : iterable of int
        The sizes to try. With a limit, the search then bisects below the first of them that
        meets it, so `make_model` must accept the sizes in between.
    ref_val, delta
        As in :func:`bias`.
    max_against, max_in_favor : float, optional
        The largest acceptable biases. With no hypothesis, they limit the biases for estimation.
    estimation : bool, default False
        Compute the biases for estimation even where there is a hypothesis.
    random_seed : int or Generator, optional
        Makes the result repeatable.
    **bias_kwargs
        Passed to :func:`bias`, such as ``n_jobs``, ``n_sims`` and ``progressbar``.

    Returns
    -------
    xarray.Dataset
        The variables of :func:`bias` along ``n``. With a limit, also ``smallest_n``, and
        ``smallest_n_low`` and ``smallest_n_high``, between which it lies once the biases move by
        2.5 Monte Carlo errors. Each is NaN where the sizes tried do not reach it.

    See Also
    --------
    plot_bias : Draws the result.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_relbelief as rb
    >>> def make_model(n):
    ...     with pm.Model() as model:
    ...         pm.Normal("mean", pm.Normal("mu"), n**-0.5, observed=0.0)
    ...     return model
    >>> plan = rb.sample_size(
    ...     make_model, "mu", n=[10, 100], ref_val=0, delta=0.5, max_in_favor=0.1, random_seed=1
    ... )
    >>> round(int(plan["smallest_n"]), -1)
    40
    """
    if not callable(make_model):
        raise TypeError("make_model must be a function from a sample size to a model.")
    given = [as_number(size, "Each size in n") for size in (n if np.iterable(n) else [n])]
    if not given or not all(size >= 1 and size.is_integer() for size in given):
        raise ValueError(f"n must hold positive whole numbers, not {n!r}.")
    limits = {
        name: as_number(limit, f"max_{name}")
        for name, limit in (("against", max_against), ("in_favor", max_in_favor))
        if limit is not None
    }
    if not all(0 < limit < 1 for limit in limits.values()):
        raise ValueError("max_against and max_in_favor must lie strictly between 0 and 1.")
    seed = int(np.random.default_rng(random_seed).integers(2**63))

    def assess(size: int) -> xr.Dataset:
        if (model := make_model(size)) is None:
            raise TypeError("make_model returned None; it must return the model.")
        return bias(
            var_name,
            ref_val=ref_val,
            delta=delta,
            model=model,
            estimation=estimation or ref_val is None,
            random_seed=np.random.default_rng([seed, size]),
            **bias_kwargs,
        )

    results = {size: assess(size) for size in sorted({int(size) for size in given})}
    if "against" not in results[min(results)]:
        limits = {f"estimation_{name}": limit for name, limit in limits.items()}
    return size_dataset(results, limits, _search(assess, results, limits) if limits else {})


def _search(
    assess: Callable[[int], xr.Dataset], results: dict[int, xr.Dataset], limits: Mapping[str, float]
) -> dict[str, float]:
    """Bisect for the smallest size that meets the limits, adding to `results` on the way."""

    def bisect(errors: float, resolution: float) -> tuple[float, float]:
        """Return the first size that meets the limits with a margin, and the size before it."""
        while True:
            meeting = [
                size
                for size, at in results.items()
                if all(at[k] + errors * at[f"{k}_mcse"] <= limit for k, limit in limits.items())
            ]
            first = min(meeting, default=np.nan)
            below = max((size for size in results if size < first), default=np.nan)
            if not first - below > max(1, resolution * first):
                return below, first
            middle = int(np.clip(round(np.sqrt(below * first)), below + 1, first - 1))
            results[middle] = assess(middle)

    low, high = bisect(-SURE, RANGE_RESOLUTION)[0] + 1, bisect(SURE, RANGE_RESOLUTION)[1]
    below, first = bisect(0, RESOLUTION)
    if np.isnan(first):
        warnings.warn(f"No size up to {max(results)} meets the limits. Try larger n.", stacklevel=3)
    elif np.isnan(below) and first > 1:
        warnings.warn(
            f"The least size tried, {first}, meets the limits. Try smaller n.", stacklevel=3
        )
    found = {"smallest_n": first, "smallest_n_low": low, "smallest_n_high": high}
    return {name: float(size) for name, size in found.items()}
