"""The draws-alone estimator against the peers, on priors and likelihoods of awkward shapes.

Run ``python -m benchmarks.draws_alone [CASE ...]``. Each case has 20 runs of 4 × 1,000
autocorrelated posterior draws and 40,000 prior draws.
"""

import sys

import numpy as np

import pymc_relbelief as rb
from benchmarks.drawn_cases import BOUNDARY, BULK, as_fit
from benchmarks.peers import best_rmse, coverage, peer_log_rbs, rmse

RUNS = 20


def main(names: list[str]) -> None:
    cases, ratios, covered = BULK | BOUNDARY, [], []
    print("| case | RMSE | best peer | ratio | coverage | withheld |\n|---|---|---|---|---|---|")
    for name in names or cases:
        case = cases[name]
        posterior, prior = case.draw(np.random.default_rng(2025), RUNS)
        options = {"random_seed": 0, "progressbar": False, "extend_inferencedata": False}
        rows = rb.relative_belief(as_fit(posterior, prior), "x", ref_vals=case.ref_val, **options)
        errors = rows["log_rb"].values - case.log_rb()
        bounds = case.support.low, case.support.high
        peers = peer_log_rbs(list(zip(posterior, prior, strict=True)), case.ref_val, bounds)
        best = best_rmse(peers, case.log_rb())
        ratios.append(rmse(errors) / best)
        covered.append(coverage(errors, rows["log_rb_mcse"].values))
        figures = f"{rmse(errors):.3f} | {best:.3f} | {ratios[-1]:.2f} | {covered[-1]:.2f}"
        print(f"| {name} | {figures} | {np.isnan(errors).sum()} |", flush=True)
    print(f"\ngeometric mean {np.exp(np.log(ratios).mean()):.2f}, coverage {np.mean(covered):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
