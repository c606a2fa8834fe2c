"""Time of every public function on a small and a large model, beside the sampling of that model.

python -m benchmarks.functions

The model is a Poisson regression with group effects. Every call is warm and gets a new model.
"""

import logging
import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import pymc_relbelief as rb
from benchmarks.speed import sample, timed

SIZES = {"small": (60, 3, 4), "large": (3000, 20, 40)}  # rows, predictors, groups
QUIET = {"random_seed": 1, "progressbar": False}


def counts(rows, predictors, groups, null=False):
    rng = np.random.default_rng(4)
    x, group = rng.normal(size=(rows, predictors)), rng.integers(groups, size=rows)
    truth = rng.normal(0, 2 / rows**0.5, predictors)
    y = rng.poisson(np.exp(x @ truth + rng.normal(0.5, 0.3, groups)[group]))
    with pm.Model() as model:
        slope = 0 if null else pm.Normal("slope", 0, 0.3)
        others = pm.math.dot(x[:, 1:], pm.Normal("others", 0, 0.3, shape=predictors - 1))
        level = pm.Normal("level", 0.5, 0.4, shape=groups)
        pm.Poisson("y", pm.math.exp(slope * x[:, 0] + others + level[group]), observed=y)
    return model


def measure(size):
    build, seconds = partial(counts, *size), {}

    def run(label, function, *args, **kwargs):
        result, seconds[label] = timed(function, *args, **kwargs)
        print(f"{label}: {seconds[label]:.2f} s", flush=True)
        return result

    def fit(label, function, *args, **kwargs):
        return run(label, function, *args, model=build(), **QUIET, **kwargs)

    null = sample(build(null=True))
    rb.marginal_likelihood(null, model=build(null=True), **QUIET)
    sample(build(), 10)
    idata = run("pm.sample", sample, build())
    fit("relative_belief, one slope", rb.relative_belief, idata, "slope", ref_vals=0)
    fit("relative_belief, the other slopes", rb.relative_belief, idata, "others", ref_vals=0)
    fit("concentration", rb.concentration, idata, "others", extend_inferencedata=False)
    run("summary", lambda: str(rb.summary(idata)))
    fit("marginal_likelihood", rb.marginal_likelihood, idata)
    fits = {"null": null, "full": idata}
    comparison = run("compare", rb.compare, fits)
    run("inclusion", rb.inclusion, fits)
    run("average", rb.average, fits, absent={"slope": 0})
    fit("nested_null", rb.nested_null, idata, null, "slope")
    priors = {sd: {"slope": pm.Normal.dist(0, sd)} for sd in (0.1, 0.2, 0.5, 1)}
    sensitivity = fit("prior_sensitivity", rb.prior_sensitivity, idata, priors, "slope", ref_val=0)
    question = {"ref_val": 0, "delta": 3 / size[0] ** 0.5}
    fit("bias", rb.bias, "slope", estimation=False, **question)
    sizes = [size[0] // 2, size[0]]
    plan = partial(rb.sample_size, lambda rows: counts(rows, *size[1:]), "slope", n=sizes)
    biases = run("sample_size, two sizes", plan, **question, **QUIET)
    fit("prior_conflict", rb.prior_conflict, idata)
    plots = {rb.plot_rb: idata, rb.plot_rb_forest: idata, rb.plot_prior_conflict: idata}
    plots |= {rb.plot_compare: comparison, rb.plot_bias: biases}
    for plot, result in (plots | {rb.plot_prior_sensitivity: sensitivity}).items():
        plot(result)
        run(plot.__name__, plot, result)
        plt.close("all")
    return seconds


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    table = pd.DataFrame({name: measure(size) for name, size in SIZES.items()})
    print(table.to_string(float_format="{:.2f}".format))
