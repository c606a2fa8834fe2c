"""Time of the public calls, as ratios to `pm.sample` of 4 × 1,000 draws in the same run.

python -m benchmarks.speed [warm] [search] [cold] [large] [scaling] [alone]

Every timed call gets a newly built model, so that nothing but the compiler's cache is warm.
"""

import gc
import logging
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from unittest import mock

import numpy as np
import pymc as pm
from arviz_base import from_dict
from arviz_stats import bayes_factor

import benchmarks.more_cases  # noqa: F401
import pymc_relbelief as rb
from benchmarks.cases import CASES
from pymc_relbelief.adapter import fit

WARM_CASES = [
    "normal", "two_binomials", "sleep", "regression_50", "school_effect", "eight_schools",
    "squared_distance", "anova_distance", "t_test_strong", "regression_50_tail",
    "slope_unknown_noise", "slope_40_sd", "anova_2_dims", "anova_20_dims",
]  # fmt: skip
SEARCH_CASES = "two_binomials", "sleep", "regression_50", "eight_schools", "anova_20_dims"


def timed(function, *args, **kwargs):
    gc.collect()  # else the garbage of one call is charged to the next
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def sample(model, draws=1000):
    return pm.sample(draws, model=model, chains=4, random_seed=1, quiet=True)


def assess(idata, model, ref_val=0.0, kind=""):
    options = {
        "model": model,
        "random_seed": 1,
        "progressbar": False,
        "extend_inferencedata": False,
    }
    if kind == "concentration":
        return rb.concentration(idata, "lam", **options)
    return rb.relative_belief(idata, "lam", ref_vals=ref_val, **options)


def peak_megabytes(function, *args):
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def report(label, ours, theirs, extra=""):
    print(f"{label:34} {ours:7.2f} s / {theirs:7.2f} s = {ours / theirs:5.2f}  {extra}", flush=True)


def time_case(name, repeats):
    times = []
    for _ in range(repeats):
        case = CASES[name]()
        idata, sampling = timed(sample, case.model)
        times.append([timed(assess, idata, case.model, case.ref_val, case.kind)[1], sampling])
    return case.kind, times


def warm():
    for name in WARM_CASES:
        kind, times = time_case(name, 4)
        report(f"{name} ({kind})", *np.median(times[1:], axis=0))


def search():
    """Time the part of a call that looks for missed mass, with the gradient that it builds."""
    spent, original = [], fit.repair

    def repair(*args):
        result, seconds = timed(original, *args)
        spent.append(seconds)
        return result

    with mock.patch.object(fit, "repair", repair):
        for name in SEARCH_CASES:
            spent.clear()
            sampling = np.median([pair[1] for pair in time_case(name, 3)[1][1:]])
            report(f"{name}, search", np.median(spent[1:]), sampling)


def cold():
    """Run in a new process with empty compiler caches."""
    for name in ("two_binomials", "eight_schools", "regression_50"):
        with tempfile.TemporaryDirectory() as folder:
            caches = {"PYTENSOR_FLAGS": f"base_compiledir={folder}", "NUMBA_CACHE_DIR": folder}
            subprocess.run(
                [sys.executable, "-m", __spec__.name, "--once", name],
                env=os.environ | caches,
                check=True,
            )


def hierarchical(groups):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(groups), 5)
    y = rng.normal(0.3, 0.6, groups)[group] + rng.normal(size=len(group))
    with pm.Model() as model:
        effect = pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", shape=groups)
        pm.Normal("y", pm.Deterministic("lam", effect)[group], pm.HalfNormal("sigma"), observed=y)
    return model


def centred(groups):
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(groups), rng.integers(3, 12, groups))
    y = rng.normal(0.3, 0.8, groups)[group] + rng.normal(size=len(group))
    with pm.Model() as model:
        effect = pm.Normal("lam", pm.Normal("mu"), pm.HalfNormal("tau"), shape=groups)
        pm.Normal("y", effect[group], pm.HalfNormal("sigma"), observed=y)
    return model


def coefficients(predictors):
    rng = np.random.default_rng(0)
    x = 0.5 * rng.normal(size=(500, 1)) + rng.normal(size=(500, predictors))
    y = x @ rng.normal(0, 0.1, predictors) + rng.normal(size=500)
    with pm.Model() as model:
        mean = pm.math.dot(x, pm.Normal("lam", shape=predictors))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    return model


def regression(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 10))
    y = x @ np.r_[2 / rows**0.5, rng.normal(size=9)] + rng.normal(size=rows)
    with pm.Model() as model:
        b = pm.Normal("b", shape=10)
        pm.Deterministic("lam", b[0])
        pm.Normal("y", pm.math.dot(x, b), pm.HalfNormal("sigma"), observed=y)
    return model


def time_model(label, build, size, draws=1000, repeats=3):
    assess(sample(build(20), 100), build(20))
    pm.sample(10, tune=10, model=build(size), quiet=True)
    times = []
    for _ in range(repeats):
        idata, sampling = timed(sample, build(size), draws)
        rows, ours = timed(assess, idata, build(size))
        times.append((ours, sampling))
    ours, sampling = np.median(times, axis=0)
    memory = peak_megabytes(assess, idata, build(size))
    mcse, ok = np.nanmedian(rows["log_rb_mcse"]), np.isfinite(rows["log_rb"]).mean()
    report(label, ours, sampling, f"{memory:.0f} MB, median MCSE {mcse:.3f}, {ok:.1%} given")


def large():
    time_model("1,000 group effects", hierarchical, 1000)
    time_model("1,000 centred group effects", centred, 1000)
    time_model("50 coefficients", coefficients, 50)
    time_model("100,000 rows", regression, 100_000, repeats=1)


def scaling():
    for size in (1000, 10_000):
        time_model(f"{size:,} rows", regression, size)
    time_model("1,000 rows, 40,000 draws", regression, 1000, 10_000)
    for size in (300, 3000):
        time_model(f"{size:,} group effects", hierarchical, size)


def alone():
    rng = np.random.default_rng(0)
    posterior = rng.normal(rng.normal(0, 0.3, 1000), 0.3, (4, 1000, 1000))
    idata = from_dict(
        {"posterior": {"lam": posterior}, "prior": {"lam": rng.normal(size=(1, 4000, 1000))}}
    )
    times = [
        [timed(assess, idata, None)[1], timed(bayes_factor, idata, "lam", ref_vals=0)[1]]
        for _ in range(3)
    ]
    report("draws alone, over az.bayes_factor", *np.median(times, axis=0))


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--once"]:
        report(f"{sys.argv[2]}, cold", *time_case(sys.argv[2], 1)[1][0])
    else:
        jobs = {job.__name__: job for job in (warm, search, cold, large, scaling, alone)}
        for name in sys.argv[1:] or jobs:
            jobs[name]()
