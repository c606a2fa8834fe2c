"""RB of continuous quantities from their prior and posterior draws alone.

The prior is smoothed first, on its own scale. The posterior's log density is then a smooth
series, or the prior's plus one: RB is an integrated likelihood, so it is often smooth where both
densities have a kink, a pole or a zero. At a bound only the second form has a limit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.estimates import REPLICATES, Estimate
from pymc_relbelief.core.histograms import (
    OUTER_BINS,
    Histogram,
    Sample,
    posterior_bounds,
    prior_bounds,
)
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.series import FLOAT, Candidates, Smooth, smooth
from pymc_relbelief.core.support import Support

CHUNK_DRAWS = 400_000  # quantities are fitted together, as many as stay in the cache
LIMIT_DEPTH = 10.0  # an edge this many levels from the median asks for the limit at the bound
LARGEST_MCSE = 0.7
LARGEST_LEAP = 2.0  # in log RB, from the last draws to the bound
FEWEST_BEYOND = 10  # prior draws on each side of the posterior median
FEWEST_IN_CELL = 5
# The scales on which RB has a limit at a bound are log(1 + (gap / c) ** power), where c is the
# median gap times exp(shift / power). Each is (power, shift, prior weight).
LIMIT_SCALES = ((0.5, 2.0, 0.5), (1, 0.0, 1), (1, 4.0, 1), (2, 0.5, 1), (2, 5.0, 1))


@dataclass(frozen=True)
class RatioFit:
    """One quantity's fit, at its edges and over the cells that they part."""

    log_rb: Estimate
    posterior_density: Estimate  # per unit of level
    posterior_cells: Estimate
    prior_cells: Estimate
    prior_draws_needed: int  # 0 if there are enough


def fit_ratios(
    posterior: Array,
    chains: int,
    prior: Array,
    edges: Sequence[Array],
    supports: Sequence[Support],
    rng: np.random.Generator,
) -> list[RatioFit]:
    """Fit each row of the levels `posterior` and `prior`, which hold chain after chain."""
    medians = np.median(posterior[:, :: max(1, posterior.shape[1] // 64)], axis=1)
    sides = np.array(list(map(_limit_side, edges, supports, medians)))
    step = max(1, CHUNK_DRAWS // (posterior.shape[1] + prior.shape[1]))
    fits = {}
    for side in np.unique(sides):
        alike = np.flatnonzero(sides == side)
        for rows in np.split(alike, range(step, len(alike), step)):
            samples = Sample.sort(posterior[rows]), Sample.sort(prior[rows])
            chosen = [edges[row] for row in rows], [supports[row] for row in rows]
            fits |= dict(zip(rows, _fit(*samples, *chosen, side, chains, rng), strict=True))
    return [fits[row] for row in range(len(posterior))]


def _limit_side(edges: Array, support: Support, median: float) -> int:
    if np.isfinite(support.low) and edges[0] < median - LIMIT_DEPTH:
        return -1
    return int(np.isfinite(support.high) and edges[-1] > median + LIMIT_DEPTH)


def _fit(
    posterior: Sample,
    prior: Sample,
    ragged: list[Array],
    supports: list[Support],
    side: int,
    chains: int,
    rng: np.random.Generator,
) -> list[RatioFit]:
    edges = np.empty((len(ragged), max(map(len, ragged))))
    for row, given in zip(edges, ragged, strict=True):
        row[: len(given)], row[len(given) :] = given, given[-1]
    after = Histogram.of(posterior, posterior_bounds(posterior))
    before = Histogram.of(prior, prior_bounds(prior, after.bounds))
    bins = after.counts.shape[1]
    near = np.clip(edges, after.bounds[:, :1], after.bounds[:, -1:])
    inside = edges == near
    extremes = [
        extreme(posterior.levels[:, [end]], prior.levels[:, [end]])
        for extreme, end in ((np.minimum, 0), (np.maximum, -1))
    ]

    scales, slopes = _scales(prior, before.bounds, near, extremes, supports)
    choices = Candidates(scales, slopes[:, :, None], np.zeros((4, 1)), (0.2, 0.3, 0.5))
    prior_fit = smooth(before, choices, near, 0, np.ones(4, bool))
    shared = np.r_[OUTER_BINS : OUTER_BINS + bins, -edges.shape[1] : 0]
    log_prior = prior_fit.log[:, shared]
    prior_noise = prior_fit.respond(before.noise)

    if side:
        choices = _limit_candidates(posterior, after.bounds, edges, near, side, log_prior)
        averaged = np.arange(len(LIMIT_SCALES) + 1) < len(LIMIT_SCALES)
    else:
        scales, slopes = _scales(posterior, after.bounds, near, extremes, supports)
        offsets = np.stack(np.broadcast_arrays(log_prior[:, None], slopes), axis=2)
        choices = Candidates(scales, offsets, np.zeros((4, 2)), (0.03, 0.07, 0.9))
        averaged = np.ones(4, bool)
    fit = smooth(after, choices, near, chains, averaged)

    # The share of the fit that is built on the prior's inherits its noise, and cancels it in RB.
    share = fit.weights[:, :, 0].sum(axis=1)[:, None].astype(FLOAT)
    inherited = share[:, None] * prior_noise[:, :, shared]
    expected = fit.expected.astype(FLOAT)[:, None]
    noise = fit.respond(after.noise - expected * inherited[:, :, :bins]) + inherited
    bias = fit.bias + fit.local_bias
    prior_bias = prior_fit.bias[:, shared] + (1 - share) * prior_fit.local_bias[:, shared]
    log_density = fit.log - np.log(posterior.size)
    log_rb = log_density - log_prior + np.log(prior.size)
    ratio = _estimate(
        log_rb[:, bins:],
        noise[:, :, bins:] - prior_noise[:, :, -edges.shape[1] :],
        (bias + prior_bias)[:, bins:],
    )
    density = _estimate(log_density[:, bins:], noise[:, :, bins:], bias[:, bins:])

    prior_ranks = prior.ranks(np.concatenate([edges, posterior.quantiles(0.5)[0]], axis=1))
    beyond = np.minimum(prior_ranks, prior.size - prior_ranks)
    resolved = inside & (beyond[:, :-1] > 0)
    if side:
        towards = side * (edges - posterior.quantiles(0.5)[0]) > 0
        last = log_rb[:, :bins][:, ::-side][:, bins // 8, None]
        has_limit = fit.weights[:, -1] < 0.5
        resolved |= towards & has_limit & (np.abs(ratio.log - last) < LARGEST_LEAP)
    needed = np.where(
        beyond[:, -1] < FEWEST_BEYOND,
        prior.size * 2 * FEWEST_BEYOND / np.maximum(beyond[:, -1], 0.5),
        0,
    )
    estimates = (
        ratio.trusted_only(resolved),
        density.trusted_only(inside),
        _cells(posterior, after, fit, noise, edges, posterior.ranks(edges), rng),
        _cells(prior, before, prior_fit, prior_noise, edges, prior_ranks[:, :-1], rng),
    )
    return [
        RatioFit(
            *(_row(one, row, len(given) + extra) for one, extra in zip(estimates, (0, 0, 1, 1))),
            int(needed[row]),
        )
        for row, given in enumerate(ragged)
    ]


def _scales(
    sample: Sample, bounds: Array, edges: Array, extremes: list[Array], supports: list[Support]
) -> tuple[Array, Array]:
    """Return scales for a symmetric, a heavy-tailed and two skewed laws, with their log slopes."""
    levels, bins = np.concatenate([bounds, edges], axis=1), bounds.shape[1] - 1
    first, median, third = sample.quantiles(0.25, 0.5, 0.75)
    width = np.maximum(third - first, 1e-9 * (bounds[:, -1:] - bounds[:, :1]))
    lowest, highest = np.minimum(extremes[0], bounds[:, :1]), np.maximum(extremes[1], bounds[:, -1:])
    # Draws that keep to one side of 0 or 1 probably have their bound there.
    margin = 0.02 * width
    floor = np.where((lowest > 0) & (lowest < 5 * width), 0, lowest - margin)
    ceiling = np.where((highest < 1) & (highest > 1 - 5 * width), 1, highest + margin)
    standard = (levels - median) / width
    above, below = np.log((levels - floor) / width), np.log((ceiling - levels) / width)
    scales = np.stack([standard, np.arcsinh(standard), above, -below], axis=1)
    slopes = np.stack([0 * standard, -np.log1p(standard**2) / 2, -above, -below], axis=1)
    slopes -= np.log(width)[:, None]
    for row, support in enumerate(supports):
        if np.isfinite(support.low) or np.isfinite(support.high):
            # The level is a log already, so a skewed law may be simple in the value itself.
            for place, sign in ((2, 1), (3, -1)):
                bounded = np.isfinite(support.bound(-sign))
                if bounded:
                    shifted = sign * (levels[row] - median[row]) - 2
                    scales[row, place] = sign * np.logaddexp(0, shifted)
                    slopes[row, place] = -np.logaddexp(0, -shifted)
    middles = (scales[..., 1 : bins + 1] + scales[..., :bins]) / 2
    secants = np.log(np.diff(scales[..., : bins + 1]) / np.diff(bounds)[:, None])
    # A bin too narrow for its secant to be computed takes the tangent.
    secants = np.where(np.diff(scales[..., : bins + 1]) > 1e-9, secants, slopes[..., :bins])
    scales = np.concatenate([middles, scales[..., bins + 1 :]], axis=2)
    scales -= scales[..., bins // 2, None]
    scales /= scales[..., bins - 1, None] - scales[..., :1]
    return scales, np.concatenate([secants, slopes[..., bins + 1 :]], axis=2)


def _limit_candidates(
    posterior: Sample, bounds: Array, edges: Array, near: Array, side: int, log_prior: Array
) -> Candidates:
    """Return scales that end at the bound, and last the level, on which RB need have no limit."""
    median = posterior.quantiles(0.5)[0]
    edges = np.where(side * (edges - median) > 0, edges, near)
    levels = np.concatenate([(bounds[:, 1:] + bounds[:, :-1]) / 2, edges], axis=1)
    log_gap = -side * (levels - median)
    scales = [
        np.logaddexp(0, power * log_gap - shift) * np.exp(shift) for power, shift, _ in LIMIT_SCALES
    ]
    log_weights = np.log([weight for *_, weight in LIMIT_SCALES] + [0.3])[:, None]
    scales = np.stack([*scales, np.clip(log_gap, -30, 30)], axis=1)
    return Candidates(scales, log_prior[:, None, None], log_weights, (0.05, 0.5, 0.45))


def _estimate(log: Array, noise: Array, bias: Array) -> Estimate:
    """Return the estimates of all the quantities, stacked along a first axis."""
    mcse = np.sqrt(np.einsum("qrp,qrp->qp", noise, noise) / REPLICATES + bias)
    return Estimate(log, mcse, noise.astype(float), mcse < LARGEST_MCSE)


def _row(stacked: Estimate, row: int, size: int) -> Estimate:
    log, mcse, trusted = stacked.log[row, :size], stacked.mcse[row, :size], stacked.trusted[row]
    return Estimate(log, mcse, stacked.noise[row, :, :size], trusted[:size])


def _cells(
    sample: Sample,
    histogram: Histogram,
    fit: Smooth,
    noise: Array,
    edges: Array,
    ranks: Array,
    rng: np.random.Generator,
) -> Estimate:
    """Integrate the fit over each cell, and count the draws that lie outside its bins."""
    bins = histogram.counts.shape[1]
    masses = histogram.overlaps(fit.log[:, :bins], edges) * fit.expected.astype(FLOAT)[:, None]
    first, last = histogram.ranks[:, :1], histogram.ranks[:, -1:]
    ranks = np.pad(ranks, ((0, 0), (1, 1)), constant_values=(0, sample.size))
    counted = np.diff(ranks) - np.diff(np.clip(ranks, first, last))
    smoothed = masses.sum(axis=2, dtype=float)
    total = smoothed + counted
    signs = rng.choice([-1, 1], (REPLICATES, total.shape[1])).astype(FLOAT)
    spread = np.sqrt(counted * fit.inflation[:, None]).astype(FLOAT)
    noise = noise[:, :, :bins] @ masses.mT + signs * spread[:, None]
    noise -= noise.sum(axis=2, keepdims=True) * (total / sample.size).astype(FLOAT)[:, None]
    bias = (masses @ np.sqrt(fit.bias + fit.local_bias).astype(FLOAT)[:, :bins, None])[..., 0]
    bias *= 1 - total / sample.size
    divisor = np.maximum(total, 1e-30)
    log = np.log(total / total.sum(axis=1, keepdims=True))
    cells = _estimate(
        log, noise / divisor[:, None].astype(FLOAT), np.where(total > 0, (bias / divisor) ** 2, np.inf)
    )
    outside = (edges < histogram.bounds[:, :1]) | (edges > histogram.bounds[:, -1:])
    outside = np.pad(outside, ((0, 0), (1, 1)), constant_values=True)
    return cells.trusted_only(~(outside[:, 1:] | outside[:, :-1]) | (total >= FEWEST_IN_CELL))
