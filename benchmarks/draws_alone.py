"""The draws-alone estimator against the peers, on priors and likelihoods of awkward shapes.

Run ``python -m benchmarks.draws_alone [CASE ...]``. Each case has 20 runs of 4 × 1,000
autocorrelated posterior draws and 40,000 prior draws.
"""

import sys

import numpy as np

import pymc_relbelief as rb
from benchmarks.drawn_cases import BOUNDARY, BULK, as_fit
from benchmarks.peers import peer_log_rbs

RUNS = 20


def main(names: list[str]) -> None:
    cases, ratios, coverage = BULK | BOUNDARY, [], []
    print("| case | RMSE | best peer | ratio | coverage | withheld |\n|---|---|---|---|---|---|")
    for name in names or cases:
        case = cases[name]
        posterior, prior = case.draw(np.random.default_rng(2025), RUNS)
        options = {"random_seed": 0, "progressbar": False, "extend_inferencedata": False}
        rows = rb.relative_belief(as_fit(posterior, prior), "x", ref_vals=case.ref_val, **options)
        errors = rows["log_rb"].values - case.log_rb()
        bounds = case.support.low, case.support.high
        peers = peer_log_rbs(list(zip(posterior, prior, strict=True)), case.ref_val, bounds)
        best = min(rmse(logs - case.log_rb()) for logs in peers.values() if np.isfinite(logs).any())
        ratios.append(rmse(errors) / best)
        coverage.append(np.mean(np.abs(errors) <= 2 * rows["log_rb_mcse"].values))
        figures = f"{rmse(errors):.3f} | {best:.3f} | {ratios[-1]:.2f} | {coverage[-1]:.2f}"
        print(f"| {name} | {figures} | {np.isnan(errors).sum()} |", flush=True)
    print(f"\ngeometric mean {np.exp(np.log(ratios).mean()):.2f}, coverage {np.mean(coverage):.2f}")


def rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean(errors**2)))


if __name__ == "__main__":
    main(sys.argv[1:])
