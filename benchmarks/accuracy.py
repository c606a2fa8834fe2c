"""Error of log RB against exact answers, beside the peers on the same draws.

python -m benchmarks.accuracy [--repeats 20] [--no-peers] [CASE or KIND ...]
"""

import argparse
import logging
import sys
import warnings

import numpy as np
import pandas as pd
import pymc as pm
from arviz_base import from_dict

import benchmarks.more_cases  # noqa: F401
import pymc_relbelief as rb
from benchmarks.cases import CASES
from benchmarks.exact_curves import exact_curve
from benchmarks.peers import best_rmse, coverage, peer_log_rbs, rmse
from pymc_relbelief.adapter.simulation import Simulator

PRIOR_DRAWS = 40_000
OPTIONS = {"progressbar": False, "extend_inferencedata": False, "ci_prob": 0.95}


def fits(model, repeats):
    """Return independent fits of 4 × 1,000 draws, from one compilation of the model."""
    idata = pm.sample(
        model=model,
        chains=4 * repeats,
        random_seed=2027,
        quiet=True,
        compute_convergence_checks=False,
    )
    return [idata.isel(chain=slice(4 * r, 4 * r + 4)) for r in range(repeats)]


def score(rows, exact):
    errors = np.array([row["log_rb"].item() for row in rows]) - exact
    mcse = np.array([row["log_rb_mcse"].item() for row in rows])
    return {
        "rmse": rmse(errors),
        "mcse": rmse(mcse),
        "cover": coverage(errors, mcse),
        "withheld": np.isnan(errors).sum(),
    }


def content_errors(rows, name, case):
    """Return the largest error of the strength and of a region's content, where they are known."""
    if (curve := exact_curve(name)) is None:
        return {}
    values, log_rb, mass = curve
    strength, contents = [], []
    for row in rows:
        strength.append(row["strength"].item() - mass[log_rb <= case.log_rb].sum())
        contents.append(row["plausible_prob"].item() - mass[log_rb > 0].sum())
        pieces = np.nan_to_num(row["region"].values.reshape(-1, 2), nan=np.inf)
        contents.append(sum(mass[(values >= a) & (values <= b)].sum() for a, b in pieces) - 0.95)
    return {"strength": np.abs(strength).max(), "content": np.abs(contents).max()}


def measure(name, repeats, peers):
    case, runs = CASES[name](), []
    idatas = fits(case.model, repeats)
    function, hypothesis = rb.relative_belief, {"ref_vals": case.ref_val}
    if case.kind == "concentration":
        function, hypothesis = rb.concentration, {}
    rows = [
        function(i, "lam", model=case.model, random_seed=s, **hypothesis, **OPTIONS)
        for s, i in enumerate(idatas)
    ]
    result = {"kind": case.kind, "exact": case.log_rb, **score(rows, case.log_rb)}
    result |= content_errors(rows, name, case)
    if not peers or case.kind in ("concentration", "tail"):
        return result

    for seed, idata in enumerate(idatas):
        prior = prior_draws(case.model, seed)
        runs.append((idata["posterior"]["lam"].values, prior))
    bound = case.ref_val if case.kind == "boundary" else None
    result["peer"] = best_rmse(peer_log_rbs(runs, case.ref_val, bound), case.log_rb)
    stored = [
        from_dict({"posterior": {"lam": after}, "prior": {"lam": before[None]}})
        for after, before in runs
    ]
    alone = [
        function(i, "lam", random_seed=s, **hypothesis, **OPTIONS) for s, i in enumerate(stored)
    ]
    result |= {
        f"alone_{key}": value for key, value in score(alone, case.log_rb).items() if key != "mcse"
    }
    return result


def prior_draws(model, seed):
    """Draw the quantity from the prior. PyMC's own loop would take most of the benchmark's time."""
    return Simulator([model["lam"]], {})({}, PRIOR_DRAWS, np.random.default_rng([1, seed]))[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    names = [n for n in CASES if not arguments.cases or {n, CASES[n]().kind} & set(arguments.cases)]
    results = {}
    for name in names:
        results[name] = measure(name, arguments.repeats, not arguments.no_peers)
        print(name, results[name], file=sys.stderr, flush=True)
    table = pd.DataFrame.from_dict(results, orient="index")
    print(
        table.sort_values("kind", kind="stable").to_string(float_format="{:.4f}".format, na_rep="")
    )
    print("\nCoverage of ± 2 MCSE:", table.groupby("kind")["cover"].mean().round(3).to_dict())
    if "alone_rmse" in table:
        bulk = table[table["kind"] == "bulk"]
        ratios = bulk["rmse"] / bulk["peer"]
        print(f"Bulk, over the best peer: median {ratios.median():.3f}, worst {ratios.max():.3f}")
        ratios = (table["alone_rmse"] / table["peer"]).dropna()
        print(
            f"Draws alone, over the best peer: geometric mean {np.exp(np.log(ratios).mean()):.2f}, "
            f"worst {ratios.max():.2f}, coverage {table['alone_cover'].mean():.3f}"
        )


if __name__ == "__main__":
    main()
