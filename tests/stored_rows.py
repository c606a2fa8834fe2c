"""Rows of every shape that the stored group must hold, from closed forms."""

from dataclasses import replace

import numpy as np
from scipy import special, stats

from pymc_relbelief.core.belief import (
    Belief,
    Curve,
    Evidence,
    Hypothesis,
    Inferences,
    Question,
    Region,
)
from pymc_relbelief.results.belief import Row

HOSTILE = ["cost $a$ or $5", "<b>x</b> & <y", "a/b", "θ[Zürich, 北京]", r"$$\frac$$", "~_^{%}\\"]


def question(ref=0.0, ci_probs=(0.95,)):
    hypothesis = None if ref is None else Hypothesis(*np.broadcast_to(ref, 2).tolist())
    return Question(hypothesis, None, ci_probs, 0.01)


def normal_row(label="mu", mean=0.2, se=0.2, ref=0.0, ci_probs=(0.95,), mcse=0.02, points=120):
    """A normal mean with a standard normal prior."""
    posterior = stats.norm(mean / (1 + se**2), se / np.hypot(1, se))

    def log_rb(x):
        return posterior.logpdf(x) - stats.norm.logpdf(x)

    def content(radius):
        return posterior.cdf(mean + radius) - posterior.cdf(mean - radius)

    def region(radius):
        return Region(np.array([[mean - radius, mean + radius]]), content(radius))

    grid = posterior.mean() + posterior.std() * np.linspace(-4, 4, points)
    evidence, strength = Evidence(), np.nan
    if ref is not None:
        grid = np.union1d(grid, [ref])
        evidence = Evidence(log_rb(ref), mcse, log_rb(ref), mcse)
        strength = posterior.cdf(mean - abs(mean - ref)) + posterior.sf(mean + abs(mean - ref))
    errors = mcse * np.exp(np.minimum(((grid - mean) / se) ** 2 / 5, 3))
    densities = stats.norm.pdf(grid), posterior.pdf(grid)
    curve = Curve(grid, log_rb(grid), errors, *densities, np.zeros(len(grid), bool))
    radii = np.linspace(0, 8 * se, 2000)
    regions = tuple(region(np.interp(prob, content(radii), radii)) for prob in ci_probs)
    plausible = region(se * np.sqrt(2 * log_rb(mean)))
    inferences = Inferences(
        strength, strength * mcse, mean, se / 50, log_rb(mean), mcse, plausible.content, 0.003
    )
    belief = Belief(evidence, inferences, curve, regions, plausible, "exact", "ok", "ok")
    return Row(label, belief, question(ref, ci_probs), "continuous")


def changed(row, **fields):
    return replace(row, belief=replace(row.belief, **fields))


def tabulated_row(label, kind, grid, prior, likelihood, discrete, ref):
    """A row whose regions are runs of grid points."""
    width = np.where(discrete, 1, np.diff(grid).max())
    rb = likelihood / np.sum(width * prior * likelihood)
    mass = width * prior * rb

    def region(inside):
        flips = np.flatnonzero(np.diff(np.r_[0, inside, 0])).reshape(-1, 2)
        return Region(grid[flips - [0, 1]], mass[inside].sum())

    order = np.argsort(-rb)
    regions = (region(rb >= rb[order][np.searchsorted(mass[order].cumsum(), 0.95)]),)
    at, plausible = np.argmin(np.abs(grid - ref)), region(rb > 1)
    evidence = Evidence(np.log(rb[at]), 0.01, np.log(rb[at]), 0.01)
    if discrete[at]:
        evidence = replace(
            evidence,
            log_bf=special.logit(mass[at]) - special.logit(prior[at]),
            log_prior_prob=np.log(prior[at]),
            log_prior_prob_mcse=0.0,
            log_posterior_prob=np.log(mass[at]),
            log_posterior_prob_mcse=0.01,
        )
    best = grid[order[0]], 0.01, np.log(rb.max()), 0.01
    inferences = Inferences(mass[rb <= rb[at]].sum(), 0.004, *best, plausible.content, 0.004)
    curve = Curve(grid, np.log(rb), np.full(len(grid), 0.03), prior, prior * rb, discrete)
    belief = Belief(evidence, inferences, curve, regions, plausible, "exact", "ok", "ok")
    return Row(label, belief, question(ref), kind)


def every_shape():
    x, k = np.linspace(-2.5, 2.5, 151), np.arange(12.0)
    smooth, countable = np.zeros(151, bool), np.ones(12, bool)
    squared = stats.norm.pdf(1.8, x**2, 0.5)
    slab = np.where(np.arange(151) == 75, 0.5, 0.5 * stats.norm.pdf(x))
    counts = stats.poisson.pmf(k, 3), stats.poisson.pmf(6, k + 0.5)
    event = k[:2], np.array([0.5, 0.5]), np.array([0.2, 0.8]), countable[:2]
    gappy = normal_row("gappy", 0.8)
    curve = gappy.belief.curve
    missing = (np.abs(curve.grid - 0.6) < 0.05) | (curve.grid > 1.1) | (curve.grid < 0.2)
    flat = normal_row("flat", ref=0.1)
    level = replace(flat.belief.curve, log_rb=0 * flat.belief.curve.log_rb)
    nothing = Curve(*np.zeros((5, 0)), np.zeros(0, bool))
    return [
        normal_row(ci_probs=(0.5, 0.95)),
        normal_row("far", 0.43, 0.01),
        tabulated_row("bimodal", "continuous", x, stats.norm.pdf(x), squared, smooth, 0),
        tabulated_row("count", "discrete", k, *counts, countable, 2),
        tabulated_row("a > b", "boolean", *event, 1),
        tabulated_row("spike", "continuous", x, slab, stats.norm.pdf(x, 0.6, 0.4), slab == 0.5, 0),
        changed(
            replace(gappy, note="Only the draws were used.", predictive=True),
            evidence=Evidence(log_rb_upper=-4.27),
            inferences=Inferences(),
            curve=replace(curve, log_rb=np.where(missing, np.nan, curve.log_rb)),
            regions=(Region(np.array([[0.4, np.nan]]), 0.95),),
            plausible=Region(np.array([[0.45, np.inf]]), 0.9),
            status="bound",
            lrse_status="beyond",
        ),
        changed(
            flat,
            evidence=Evidence(0.0, 0.0, 0.0, 0.0),
            inferences=Inferences(),
            curve=level,
            regions=(Region(),),
            plausible=Region(),
            status="uninformed",
            lrse_status="flat",
        ),
        replace(normal_row("interval"), question=question((0.0, np.inf))),
        normal_row("no hypothesis", ref=None),
        Row(
            "withheld",
            Belief(
                Evidence(), Inferences(), nothing, (), Region(), "draws", "few_prior_draws", "ok"
            ),
            question(),
            "continuous",
        ),
    ]
