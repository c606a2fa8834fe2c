"""Check the truth from draws against the truth from laws, on problems that have both.

python -m benchmarks.generated.validate [SEED] [COUNT]
"""

import sys
from collections import defaultdict

import numpy as np

from benchmarks.generated import problem, truth
from benchmarks.generated.truth import log_rb


@np.errstate(all="ignore")
def differences(case):
    """Yield each output's name, the draws' miss and its stated error."""
    (exact,), (drawn,) = truth(case), truth(case, use_laws=False)
    for name, (value, error) in drawn.numbers.items():
        right, own = exact.numbers.get(name, (np.nan, 0))
        if np.isfinite(value - right) and error > 0:
            yield name, value - right, np.hypot(error, own)
    if drawn.table and not case.delta:
        x = (0.8 * drawn.table.low + 0.2 * drawn.table.high)[::3]
        value, error = drawn.table.at(x)
        miss = value - log_rb(case.quantity.laws, x)
        for i in np.flatnonzero(np.isfinite(miss)):
            yield "curve_log_rb", miss[i], error[i]


def main(seed=1, count=100):
    found = defaultdict(list)
    for index in range(count):
        case = problem(seed, index)
        if case.quantity.laws:
            for name, miss, error in differences(case):
                found[name].append((abs(miss) / error, error))
                if abs(miss) > 4.5 * error:
                    print(f"{case.describe()} | {name} is off by {miss:.3g} ± {error:.2g}")
    for name, pairs in found.items():
        z, error = np.transpose(pairs)
        print(
            f"{name:20} {len(z):5} numbers, {np.mean(z < 2):.3f} within 2 errors, "
            f"largest z {z.max():.1f}, median error {np.median(error):.2g}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
