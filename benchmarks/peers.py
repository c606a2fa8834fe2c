"""What other packages make of the same draws: each divides two density estimates."""

import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import from_dict
from arviz_stats import bayes_factor
from scipy import stats

PRIOR_SIZES = (4_000, 40_000)
Run = tuple[np.ndarray, np.ndarray]  # posterior draws (chains, draws) and prior draws (m,)


def arviz_log_rb(posterior: np.ndarray, prior: np.ndarray, ref_val: float) -> float:
    idata = from_dict({"posterior": {"x": posterior}, "prior": {"x": prior[None]}})
    result = bayes_factor(idata, "x", ref_vals=float(ref_val))["x"]
    # ArviZ 1 returns a Dataset where earlier releases return a dict.
    return np.log(float(result.loc["BF01"] if isinstance(result, xr.DataArray) else result["BF01"]))


def scipy_log_rb(posterior: np.ndarray, prior: np.ndarray, ref_val: float) -> float:
    logs = [stats.gaussian_kde(draws.ravel()).logpdf(ref_val)[0] for draws in (posterior, prior)]
    return logs[0] - logs[1]


def peer_log_rbs(
    runs: Sequence[Run], ref_val: float, bound: float | tuple[float, float] | None = None
) -> dict[str, np.ndarray]:
    """Return each peer's log RB for each run, NaN where it fails.

    `bound` is told to logspline: the quantity's bound, or its (low, high) bounds. Each peer runs
    with the first 4,000 and the first 40,000 prior draws, or with all if there are fewer.
    """
    sizes = sorted({min(size, *(len(prior) for _, prior in runs)) for size in PRIOR_SIZES})
    results = {}
    for name, peer in (("az.bayes_factor", arviz_log_rb), ("gaussian_kde", scipy_log_rb)):
        for size in sizes:
            logs = [_or_nan(peer, posterior, prior[:size], ref_val) for posterior, prior in runs]
            results[f"{name} ({size})"] = np.array(logs)
    if shutil.which("Rscript"):
        results |= _r_log_rbs(runs, ref_val, _both_bounds(bound, runs[0][0]), sizes)
    return {name: np.where(np.isfinite(logs), logs, np.nan) for name, logs in results.items()}


def rmse(errors: np.ndarray) -> float:
    """Return the root mean square of the errors of the runs that gave an answer."""
    return float(np.sqrt(np.nanmean(np.square(errors)))) if np.isfinite(errors).any() else np.nan


def best_rmse(by_peer: dict[str, np.ndarray], exact: float) -> float:
    """Return the least RMSE among the peers that answer in at least half of the runs."""
    return min(rmse(logs - exact) for logs in by_peer.values() if np.isfinite(logs).mean() >= 0.5)


def coverage(errors: np.ndarray, mcse: np.ndarray) -> float:
    """Return the share of the given answers that lie within 2 MCSE of the exact one."""
    given = np.isfinite(errors)
    return float(np.mean(np.abs(errors[given]) <= 2 * mcse[given])) if given.any() else np.nan


def _or_nan(peer, *arguments) -> float:
    with warnings.catch_warnings(action="ignore"):
        try:
            return peer(*arguments)
        except ValueError, OverflowError, MemoryError:
            return np.nan


def _both_bounds(bound, draws: np.ndarray) -> tuple[float, float]:
    if bound is None:
        return -np.inf, np.inf
    if np.ndim(bound):
        return tuple(bound)
    return (bound, np.inf) if bound <= draws.min() else (-np.inf, bound)


def _r_log_rbs(
    runs: Sequence[Run], ref_val: float, bounds: tuple[float, float], sizes: list[int]
) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        for index, (posterior, prior) in enumerate(runs, 1):
            posterior.astype("<f8").tofile(Path(folder, f"posterior{index}"))
            prior[: max(sizes)].astype("<f8").tofile(Path(folder, f"prior{index}"))
        numbers = [str(float(number)) for number in (len(runs), ref_val, *bounds, *sizes)]
        command = ["Rscript", Path(__file__).with_suffix(".R"), folder, *numbers]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        table = pd.read_csv(Path(folder, "log_rb.csv"), index_col="run")
    return {name: column.to_numpy(float) for name, column in table.items()}
