"""Accuracy and cost of `bias`.

python -m benchmarks.calibration accuracy [CASE ...]   errors at the default settings
python -m benchmarks.calibration cost [CASE ...]       2,000 data sets against NUTS refits
python -m benchmarks.calibration workers               two workers against one, on refits
"""

import argparse
import logging
import time

import numpy as np
import pymc as pm

import pymc_relbelief as rb
from benchmarks.calibration_cases import CASES

DATA_SETS = 2000


def timed_bias(case, model, **options):
    start = time.perf_counter()
    result = rb.bias(
        case.var_name,
        ref_val=case.ref_val,
        delta=case.delta,
        model=model,
        progressbar=False,
        **options,
    )
    return result, time.perf_counter() - start


def accuracy(names):
    print(
        "| case | largest error | its MCSE | largest error / MCSE | data sets | refits | seconds |"
    )
    print("|---|---|---|---|---|---|---|")
    for name in names:
        case = CASES[name]
        result, seconds = timed_bias(case, case.build(), random_seed=0)
        errors, mcses = np.array(
            [
                (abs(result[key] - exact), result[f"{key}_mcse"])
                for key, exact in case.exact().items()
            ]
        ).T
        print(
            f"| {name} | {errors.max():.4f} | {mcses[errors.argmax()]:.4f} "
            f"| {np.max(errors / mcses):.1f} | {result['n_sims'].item():,} "
            f"| {result['n_refits'].item():,} | {seconds:.1f} |",
            flush=True,
        )


def warm_refits(model):
    """Time pm.sample's default four chains of 1,000 + 1,000, on one core, once compiled."""
    import nutpie

    data = pm.draw(model["y"], random_seed=1)
    model = pm.observe(model, {"y": data})
    compiled, times = nutpie.compile_pymc_model(model), []
    for seed in range(4):
        start = time.perf_counter()
        nutpie.sample(
            compiled, draws=1000, tune=1000, chains=4, cores=1, seed=seed, progress_bar=False
        )
        times.append(time.perf_counter() - start)
    return np.median(times[1:])


def cost(names):
    print("| case | data sets | seconds | seconds a warm refit | cost against refits |")
    print("|---|---|---|---|---|")
    for name in names:
        case = CASES[name]
        # This many for each probability make about DATA_SETS in all, with the set-up included.
        options = {"n_sims": DATA_SETS * 4 // 15, "estimation": False}
        runs = [timed_bias(case, case.build(), random_seed=seed, **options) for seed in range(3)]
        result, seconds = sorted(runs, key=lambda run: run[1] / run[0]["n_sims"].item())[1]
        count, refit = result["n_sims"].item(), warm_refits(case.build())
        print(
            f"| {name} | {count:,} | {seconds:.2f} | {refit:.3f} "
            f"| 1/{count * refit / seconds:.0f} |",
            flush=True,
        )


def workers(names):
    case = CASES[names[0]]
    model, options = case.build(), {"method": "refit", "estimation": False, "random_seed": 0}
    start_up = timed_bias(CASES["normal_5"], CASES["normal_5"].build(), n_jobs=2, n_sims=64)[1]
    (one, slow), (two, fast) = (
        timed_bias(case, model, n_jobs=n_jobs, n_sims=1000, **options) for n_jobs in (1, 2)
    )
    print(
        f"{one['n_refits'].item():,} refits: {slow:.1f} s on one worker, {fast:.1f} s on two "
        f"({slow / fast:.2f} times as fast), after {start_up:.1f} s to start the workers once. "
        f"Identical results: {one.identical(two)}."
    )


if __name__ == "__main__":
    commands = {
        "accuracy": (accuracy, list(CASES)),
        "cost": (
            cost,
            [
                "normal_100",
                "two_binomials",
                "unknown_variance",
                "regression_10",
                "hierarchy_weak",
                "hierarchy_strong",
            ],
        ),
        "workers": (workers, ["hierarchy_strong"]),
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    arguments = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    command, default_cases = commands[arguments.command]
    command(arguments.cases or default_cases)
