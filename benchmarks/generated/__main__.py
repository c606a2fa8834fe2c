"""Judge the library on generated problems: python -m benchmarks.generated --seed 1 --count 100"""

import argparse
import logging
from dataclasses import replace

from joblib import Parallel, delayed

from benchmarks.generated import assess, problem, truth
from benchmarks.generated.problems import family
from benchmarks.generated.quantities import FAMILIES
from benchmarks.generated.report import line, summary


def work(index, options):
    logging.getLogger("pymc").setLevel(logging.ERROR)
    case = replace(problem(options.seed, index), alone=options.alone)
    if options.truth_only:
        truth(case, options.cache)
        return case.describe(), [], 0.0
    return case.describe(), *assess(case, options.cache)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", help="these indices, in place of a range")
    parser.add_argument("--family", nargs="+", choices=FAMILIES, help="skip the other families")
    parser.add_argument("--alone", action="store_true", help="give stored draws, and no model")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--cache", help="a directory that keeps the truth between runs")
    parser.add_argument("--truth-only", action="store_true", help="only fill the cache")
    parser.add_argument("--verbose", action="store_true", help="a line for every problem")
    options = parser.parse_args()
    if options.truth_only and not options.cache:
        parser.error("--truth-only needs --cache")
    indices = options.only or range(options.start, options.start + options.count)
    indices = [i for i in indices if family(options.seed, i) in (options.family or FAMILIES)]
    run = Parallel(options.workers, return_as="generator_unordered")
    verdicts, times = [], []
    for description, found, seconds in run(delayed(work)(i, options) for i in indices):
        if options.verbose or any(v.faults or v.withheld for v in found):
            print(line(description, found, seconds) if found else description, flush=True)
        verdicts += found
        times.append(seconds)
    if verdicts:
        print(f"\n{summary(verdicts, times)}")
    return int(any(v.faults for v in verdicts))


if __name__ == "__main__":
    raise SystemExit(main())
