"""Measure `marginal_likelihood` beside R's bridgesampling, on the same 4 × 1,000 NUTS draws.

``python -m benchmarks.marginal accuracy [CASE ...]`` gives errors and coverage, and
``python -m benchmarks.marginal time [CASE ...]`` warm times.
"""

import argparse
import io
import logging
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pymc as pm
import xarray as xr

from benchmarks.marginal_cases import CASES, Case
from pymc_relbelief.api.marginal_likelihood import marginal_likelihood


def estimate(case: Case, idata, seed: int) -> xr.Dataset:
    options = {"random_seed": seed, "progressbar": False, "extend_inferencedata": False}
    return marginal_likelihood(idata, model=case.model, **options)


def sample(case: Case, chains: int):
    return pm.sample(model=case.model, chains=chains, random_seed=1, progressbar=False)


def bridgesampling(case: Case, runs: list[xr.DataTree]) -> np.ndarray:
    """Return R's estimates by its methods "normal" and "warp3", one row a run."""
    if not shutil.which("Rscript"):
        return np.full((len(runs), 2), np.nan)
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "data"), case.data)
        for index, run in enumerate(runs, 1):
            parts = [
                run["posterior"][rv.name].values.reshape(4000, -1) for rv in case.model.free_RVs
            ]
            np.hstack(parts).astype("<f8").tofile(Path(folder, str(index)))
        command = ["Rscript", Path(__file__).with_suffix(".R"), folder, case.family, str(len(runs))]
        return np.loadtxt(io.BytesIO(subprocess.check_output(command)), ndmin=2)


def accuracy(case: Case, repeats: int) -> str:
    idata = sample(case, 4 * repeats)
    runs = [
        xr.DataTree.from_dict(
            {g: idata[g].isel(chain=slice(at, at + 4)) for g in ("posterior", "sample_stats")}
        )
        for at in range(0, 4 * repeats, 4)
    ]
    groups = xr.concat([estimate(case, run, seed) for seed, run in enumerate(runs)], "run")
    errors, mcse = groups["log_ml"].values - case.log_ml, groups["log_ml_mcse"].values
    peers = np.sqrt(np.mean((bridgesampling(case, runs) - case.log_ml) ** 2, axis=0))
    return (
        f"RMSE {np.sqrt(np.mean(errors**2)):.2g}, mean MCSE {mcse.mean():.2g}, "
        f"covered {np.sum(np.abs(errors) < 2 * mcse)}/{repeats}; "
        f"R normal {peers[0]:.2g}, warp3 {peers[1]:.2g}"
    )


def warm_time(case: Case) -> str:
    for _ in range(2):
        start = time.perf_counter()
        idata = sample(case, 4)
        sampled = time.perf_counter()
        estimate(case, idata, 0)
        ours, theirs = time.perf_counter() - sampled, sampled - start
    return f"{ours:.2f} s, pm.sample {theirs:.2f} s, ratio {ours / theirs:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "time"])
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--runs", type=int, default=10)
    given = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    for name in given.cases:
        case = CASES[name]()
        result = accuracy(case, given.runs) if given.measure == "accuracy" else warm_time(case)
        print(f"{name:18}{result}", flush=True)
