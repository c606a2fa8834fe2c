"""Realistic models with no exact answer, each checked against a fit of its null model.

python -m benchmarks.gallery [NAME ...]

In every model `lam` is independent of the other parameters a priori, so RB at the reference
value equals the Bayes factor of the model with `lam` fixed there. That factor comes from bridge
sampling on the two fits, which shares no estimate with `relative_belief`. The data are simulated.
"""

import logging
import sys
import warnings

import numpy as np
import pymc as pm
from pymc.distributions.transforms import ordered
from scipy import special

import pymc_relbelief as rb
from benchmarks.speed import assess, report, sample, timed


def varying_slopes(rng, tested):
    """Correlated intercepts and slopes in 20 groups. Is the mean slope 0?"""
    group, x = np.repeat(np.arange(20), 12), rng.normal(size=240)
    y = rng.normal(1, 0.6, 20)[group] + rng.normal(0.25, 0.4, 20)[group] * x + rng.normal(size=240)
    chol, *_ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
    effects = pm.math.dot(chol, pm.Normal("z", shape=(2, 20)))
    slope = tested(pm.Normal, 0, 1, at=0) + effects[1, group]
    mean = pm.Normal("a", 0, 2) + effects[0, group] + slope * x
    pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=y)


def binomial_heterogeneity(rng, tested):
    """Do 30 clinics differ at all?"""
    y = rng.binomial(40, special.expit(rng.normal(-1, 0.3, 30)))
    logit = pm.Normal("mu", 0, 1.5) + tested(pm.HalfNormal, 1, at=0) * pm.Normal("z", shape=30)
    pm.Binomial("y", 40, logit_p=logit, observed=y)


def ordinal(rng, tested):
    x = rng.normal(size=(200, 2))
    y = np.digitize(x @ [0.45, -0.5] + rng.logistic(size=200), [-1.5, -0.3, 0.6, 1.8])
    cuts = pm.Normal("cuts", [-1.5, -0.5, 0.5, 1.5], 1.5, transform=ordered, initval=[-1, 0, 1, 2])
    eta = tested(pm.Normal, 0, 1, at=0) * x[:, 0] + pm.Normal("b") * x[:, 1]
    pm.OrderedLogistic("y", eta, cuts, observed=y, compute_p=False)


def censored_survival(rng, tested):
    arm = np.arange(160) % 2
    y = np.minimum(np.exp(0.5 + 0.6 * arm) * rng.weibull(1.4, 160), 3)
    scale = pm.math.exp(pm.Normal("a", 0, 2) + tested(pm.Normal, 0, 1, at=0) * arm)
    pm.Censored("y", pm.Weibull.dist(pm.Gamma("shape", 2, 1), scale), upper=3, observed=y)


def autoregression(rng, tested):
    """Is a second lag needed?"""
    y = np.zeros(200)
    for t in range(2, 200):
        y[t] = 0.5 * y[t - 1] + 0.15 * y[t - 2] + rng.normal()
    rho = pm.math.stack([pm.Normal("first", 0, 0.5), tested(pm.Normal, 0, 0.5, at=0)])
    pm.AR("y", rho, pm.HalfNormal("sigma", 2), init_dist=pm.Normal.dist(0, 2, shape=2), observed=y)


def latent_random_walk(rng, tested):
    """Do the counts drift?"""
    y = rng.poisson(np.exp(2 + np.cumsum(rng.normal(0.02, 0.1, 40))))
    steps = tested(pm.Normal, 0, 0.1, at=0) + pm.HalfNormal("sd", 0.2) * pm.Normal("z", shape=40)
    pm.Poisson("y", pm.math.exp(pm.Normal("start", 2, 1) + steps.cumsum()), observed=y)


def mixture(rng, tested):
    """Are two components equally common?"""
    y = rng.normal(np.where(rng.random(150) < 0.4, -1.5, 1.5), 0.9)
    share = tested(pm.Beta, 2, 2, at=0.5)
    means = pm.Normal("means", 0, 3, shape=2, transform=ordered, initval=[-1, 1])
    pm.NormalMixture(
        "y", pm.math.stack([share, 1 - share]), means, pm.HalfNormal("sd", 2), observed=y
    )


def item_response(rng, tested):
    """Does the first of 10 items work differently in half of 80 people?"""
    shifted = np.outer(np.arange(80) % 2, np.arange(10) == 0)
    y = rng.random((80, 10)) < special.expit(
        rng.normal(size=(80, 1)) - rng.normal(size=10) + 0.8 * shifted
    )
    gap = pm.Normal("ability", shape=(80, 1)) - pm.Normal("difficulty", 0, 1.5, shape=10)
    logit = pm.LogNormal("slope", 0, 0.3, shape=10) * gap + tested(pm.Normal, 0, 1, at=0) * shifted
    pm.Bernoulli("y", logit_p=logit, observed=y)


def zero_inflation(rng, tested):
    """Are there no extra zeros?"""
    y = rng.negative_binomial(3, 0.5, 150) * (rng.random(150) < 0.92)
    psi, mean = tested(pm.Beta, 3, 1, at=1), pm.LogNormal("mu", 1, 1)
    pm.ZeroInflatedNegativeBinomial("y", psi, mean, pm.Gamma("alpha", 2, 0.5), observed=y)


MODELS = [
    varying_slopes, binomial_heterogeneity, ordinal, censored_survival, autoregression,
    latent_random_walk, mixture, item_response, zero_inflation,
]  # fmt: skip


def build(write, null):
    reference = []

    def tested(family, *parameters, at):
        reference.append(float(at))
        return pm.math.constant(float(at), dtype="float64") if null else family("lam", *parameters)

    with pm.Model() as model:
        write(np.random.default_rng(1), tested)
    return model, reference[0]


def compare(write):
    options = {"random_seed": 1, "progressbar": False, "extend_inferencedata": False}
    totals = []
    for null in (True, False):
        model, ref_val = build(write, null)
        idata = sample(model)
        totals.append(rb.marginal_likelihood(idata, model=model, **options))
    times = []
    for _ in range(3):
        model = build(write, False)[0]
        idata, sampling = timed(sample, model)
        row, ours = timed(assess, idata, model, ref_val)
        times.append((ours, sampling))
    ours, sampling = np.median(times, axis=0)
    factor = float(totals[0]["log_ml"] - totals[1]["log_ml"])
    error = np.hypot(*(float(total["log_ml_mcse"]) for total in totals))
    found = f"{row['log_rb'].item():.3f} ± {row['log_rb_mcse'].item():.3f} ({row['status'].item()})"
    report(
        write.__name__, ours, sampling, f"log RB {found}, by two fits {factor:.3f} ± {error:.3f}"
    )


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    for write in MODELS:
        if write.__name__ in sys.argv[1:] or not sys.argv[1:]:
            compare(write)
