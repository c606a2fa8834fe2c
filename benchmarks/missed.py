"""Generated posteriors whose draws lack a mode, and the same posteriors with sound draws.

python -m benchmarks.missed --seed 1 --count 100

Each has a core with several modes, and Gaussian coordinates that follow the core, up to 30 in
all. The marginal likelihood and RB are exact: by formula for a mixture, and otherwise on a grid.
"""

import argparse
import logging
import time
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import ndimage, special, stats

import pymc_relbelief as rb

DRAWS = 4000
LEAST_MISSED = 0.05
OPTIONS = {"random_seed": 0, "progressbar": False, "extend_inferencedata": False}


@dataclass
class Core:
    """A posterior with several modes, whose variables are in the model in context."""

    first: object  # the quantity
    draws: dict  # of the whole posterior, many more than are needed
    modes: np.ndarray  # of each draw
    log_ml: float
    log_rb: object  # as a function of the quantity's value
    values: np.ndarray  # the quantity's, at the draws


def mixture(rng):
    """A likelihood that is a mixture of Gaussians, of unlike shapes and sizes."""
    size, count, prior_sd = rng.integers(1, 31), rng.integers(2, 5), 10 ** rng.uniform(0, 1.5)
    x = pm.Normal("x", 0, prior_sd, shape=int(size))
    shares = rng.dirichlet(np.full(count, 2.0))
    width = prior_sd * 10 ** rng.uniform(-2, -0.5) / (4 if size < 4 else 1)
    terms, laws = [], []
    for share in shares:
        turn = np.linalg.qr(rng.normal(size=(size, size)))[0]
        widths = width * np.exp(rng.normal(rng.normal(0, 0.3), 0.4, size))
        cov, centre = turn * widths**2 @ turn.T, rng.normal(0, prior_sd, size)
        evidence = stats.multivariate_normal(centre, cov + prior_sd**2 * np.eye(size))
        height = np.log(share) - evidence.logpdf(np.zeros(size))
        standard = pt.dot(x - centre, turn / widths)
        terms.append(height - (standard**2).sum() / 2 - np.log(widths * (2 * np.pi) ** 0.5).sum())
        narrowed = np.linalg.inv(np.linalg.inv(cov) + np.eye(size) / prior_sd**2)
        laws.append((narrowed @ np.linalg.solve(cov, centre), narrowed))
    pm.Potential("data", pt.logsumexp(pt.stack(terms)))
    modes = rng.choice(count, 25 * DRAWS, p=shares)
    draws = np.empty((len(modes), size))
    for index, law in enumerate(laws):
        draws[modes == index] = rng.multivariate_normal(*law, np.sum(modes == index))

    def log_rb(value):
        parts = [stats.norm.logpdf(value, mean[0], cov[0, 0] ** 0.5) for mean, cov in laws]
        return special.logsumexp(parts, b=shares) - stats.norm.logpdf(value, 0, prior_sd)

    return Core(x[0], {"x": draws}, modes, 0.0, log_rb, draws[:, 0])


def on_grid(rng, log_likelihood, means, sds):
    """Two scalars with normal priors, and a likelihood written for NumPy and PyTensor alike."""
    a, b = (pm.Normal(name, *law) for name, *law in zip("ab", means, sds, strict=True))
    pm.Potential("data", log_likelihood(a, b, pt))
    axes = [np.linspace(m - 4.5 * s, m + 4.5 * s, 1201) for m, s in zip(means, sds, strict=True)]
    steps = [axis[1] - axis[0] for axis in axes]
    first, second = (stats.norm.logpdf(*each) for each in zip(axes, means, sds, strict=True))
    joint = log_likelihood(axes[0][:, None], axes[1], np) + first[:, None] + second
    log_ml = special.logsumexp(joint) + np.log(np.prod(steps))
    # Modes are parted by valleys so deep that no sampler would cross them.
    labels = ndimage.label(joint > joint.max() - 14)[0]
    cells = rng.choice(joint.size, 25 * DRAWS, p=special.softmax(joint).ravel())
    places = zip(axes, np.unravel_index(cells, joint.shape), steps, strict=True)
    draws = [axis[at] + step * rng.uniform(-0.5, 0.5, len(at)) for axis, at, step in places]

    def log_rb(value):
        given = special.logsumexp(log_likelihood(value, axes[1], np) + second) + np.log(steps[1])
        return given - log_ml

    draws = dict(zip("ab", draws, strict=True))
    return Core(a, draws, labels.ravel()[cells], log_ml, log_rb, draws["a"])


def sign_flip(rng):
    """Only a product and a square are seen."""
    seen, noise = rng.uniform(0.7, 2, 2), rng.uniform(0.08, 0.2)

    def log_likelihood(a, b, _):
        return -((a * b - seen[0]) ** 2 + (a**2 - seen[1]) ** 2) / (2 * noise**2)

    return on_grid(rng, log_likelihood, rng.normal(0, 0.4, 2), rng.uniform(1, 2, 2))


def labelling(rng):
    """The means of two components, whose priors and weights are not quite alike."""
    gap, share = rng.uniform(1.8, 3), rng.uniform(0.45, 0.55)
    data = rng.normal(rng.choice([-gap, gap], 24))

    def log_likelihood(a, b, xp):
        parts = [(share * xp.exp(-((y - a) ** 2) / 2), xp.exp(-((y - b) ** 2) / 2)) for y in data]
        return sum(xp.log(first + (1 - share) * second + 1e-300) for first, second in parts)

    return on_grid(rng, log_likelihood, rng.normal(0, 1, 2), rng.uniform(2, 4, 2))


def aliasing(rng):
    """A frequency and an amplitude, seen at times that are almost evenly spaced."""
    times = np.arange(1, 7) * rng.uniform(1, 2) + rng.normal(0, 0.01, 6)
    data = 1.5 * np.cos(rng.uniform(0.5, 1.2) * times) + rng.normal(0, 0.3, 6)

    def log_likelihood(a, b, xp):
        return -sum((y - b * xp.cos(a * t)) ** 2 for t, y in zip(times, data, strict=True)) / 0.18

    return on_grid(rng, log_likelihood, [rng.normal(0, 0.5), 1], [rng.uniform(1, 2), 1])


def switch(rng):
    """An integer shifts the mean of precise data, so that it cannot change by itself."""
    count, noise = rng.integers(2, 6), 10 ** rng.uniform(-2, -1.3)
    shifts, seen = rng.permutation(count) * rng.uniform(0.5, 1), rng.normal(1)
    x, z = pm.Normal("x"), pm.DiscreteUniform("z", 0, count - 1)
    pm.Potential("data", pm.logp(pm.Normal.dist(x + pt.constant(shifts)[z], noise), seen))
    masses = stats.norm.pdf(seen, shifts, np.hypot(1, noise)) / count
    modes, variance = rng.choice(count, 25 * DRAWS, p=masses / masses.sum()), 1 / (1 + noise**-2)
    draws = rng.normal((seen - shifts[modes]) * variance / noise**2, variance**0.5)

    def log_rb(value):
        return np.log(stats.norm.pdf(seen, value + shifts, noise).mean() / masses.sum())

    return Core(x, {"x": draws, "z": modes}, modes, np.log(masses.sum()), log_rb, draws)


FAMILIES = mixture, mixture, sign_flip, labelling, aliasing, switch


def problem(seed, index):
    """Return a model, its core, and the fits with and without one mode or more."""
    family = FAMILIES[index % len(FAMILIES)]
    rng = np.random.default_rng([seed, index])
    while True:
        with pm.Model() as model:
            core = family(rng)
            size = rng.integers(0, 29) * (family is not mixture)
            slopes, sd = rng.normal(size=size), 10 ** rng.uniform(-0.7, 0)
            if size:
                pm.Normal("rest", slopes * core.first, sd)
        found, counts = np.unique_counts(core.modes)
        heavy = found[counts > LEAST_MISSED * len(core.modes)]
        if len(heavy) > 1:
            break
    lost = rng.permutation(heavy)[: rng.integers(1, len(heavy))]
    fits = []
    for rows in np.flatnonzero(~np.isin(core.modes, lost))[:DRAWS], np.arange(DRAWS):
        draws = {name: values[rows] for name, values in core.draws.items()}
        if size:
            draws["rest"] = rng.normal(core.values[rows, None] * slopes, sd)
        fits.append(container(draws))
    return model, core, fits, f"{family.__name__}, {len(heavy)} modes"


def container(draws):
    """Store flat draws as four chains."""
    variables = {
        name: (("chain", "draw", f"{name}_dim")[: a.ndim + 1], a.reshape(4, -1, *a.shape[1:]))
        for name, a in draws.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def judge(model, core, fit):
    """Return "right", "wrong" or "withheld", and whether the draws were replaced."""
    options = {"model": model, "potentials": {"data": "likelihood"}, **OPTIONS}
    ref = core.values[-1]
    with warnings.catch_warnings(action="ignore"):
        mass = rb.marginal_likelihood(fit, **options)
        row = rb.relative_belief(fit, {"q": core.first}, ref_vals=ref, **options).isel(quantity=0)
    outcomes = set()
    for result, name, exact in (mass, "log_ml", core.log_ml), (row, "log_rb", core.log_rb(ref)):
        close = abs(result[name] - exact) <= 5 * result[f"{name}_mcse"] + 0.003
        outcomes.add("withheld" if result["status"] != "ok" else "right" if close else "wrong")
    outcome = next(each for each in ("wrong", "withheld", "right") if each in outcomes)
    return outcome, "chains missed" in row["note"].item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=100)
    arguments = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    tallies = {"lacking": Counter(), "sound": Counter()}
    for index in range(arguments.count):
        model, core, fits, name = problem(arguments.seed, index)
        for (kind, tally), fit in zip(tallies.items(), fits, strict=True):
            start = time.perf_counter()
            outcome, repaired = judge(model, core, fit)
            tally[outcome + ", repaired" * repaired] += 1
            if outcome != "right" or repaired != (kind == "lacking"):
                took = time.perf_counter() - start
                print(f"{index} {name}, {kind}: {outcome}, {repaired=}, {took:.1f} s", flush=True)
    for kind, tally in tallies.items():
        print(kind, dict(tally))


if __name__ == "__main__":
    main()
