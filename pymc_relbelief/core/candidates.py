"""The scales on which a log density may be a short series. One quantity a row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from pymc_relbelief.core.histograms import Sample
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.series import Candidates, Series
from pymc_relbelief.core.support import Support

type Extremes = tuple[Array, Array]  # over the draws of both groups
# RB has a limit at a bound on the scales log(1 + (gap / median gap) ** power / exp(shift)).
# Each is (power, shift).
LIMIT_SCALES = ((0.5, 3), (1, 0), (1, 1.2), (1, 3), (2, 0), (2, 1), (2, 3))
ROOT_WEIGHTS = (3.0, 0.05)  # of the first, with and without a pole in the prior
# Their rivals make RB a power of the gap, so that it ends at zero or at infinity.
RIVAL_POWERS = (-0.6, -0.4, -0.2, 0.25, 0.5, 1, 1.5, 2, 3)
RIVAL_WEIGHT = 0.1
SYMMETRIC_WEIGHTS = (1.5, 0.1, 1.0)  # of a kink, a pole and heavy tails; a general scale has 1
BOUNDED_RATIO_WEIGHT = 0.05
PRIOR = Series(10, (0.2, 0.3, 0.5), (0.3, 0.55, 0.8))
POSTERIOR = Series(13, (0.03, 0.07, 0.9), (0.25, 0.45, 0.7, 0.95), temper=0.7)
# The bulk's best scale need not be the best at the bound, so all are kept, with closer weights.
LIMIT = Series(9, (0.05, 0.5, 0.45), (0.3, 0.6, 0.9), 0.6, len(LIMIT_SCALES), pilots=3)
# Towards a bound most of the prior's bins may be empty, which takes more steps to fit.
PRIOR_AT_LIMIT = replace(PRIOR, pilots=4)


def for_prior(
    prior: Sample,
    bounds: Array,
    edges: Array,
    extremes: Extremes,
    supports: Sequence[Support],
    side: int,
) -> Candidates:
    """Offer the general scales, and the shapes that priors have at a bound or at their centre."""
    general = _general(prior, bounds, edges, extremes, supports)
    shapes = _power_laws(prior, bounds, edges, side) if side else _symmetric(prior, bounds, edges)
    scales, offsets = (np.concatenate(pair, axis=1) for pair in zip(general, shapes, strict=True))
    weights = np.r_[np.ones(general[0].shape[1]), (1, 1, 1) if side else SYMMETRIC_WEIGHTS]
    series = PRIOR_AT_LIMIT if side else PRIOR
    return Candidates(scales, offsets[:, :, None], np.log(weights)[:, None], series)


def tail_power(prior: Sample, side: int) -> Array:
    """Return the power of the gap that the prior mass near the bound grows as (Hill)."""
    tail = prior.levels[:, ::-side][:, : max(prior.size // 20, 5)]
    power = 1 / np.abs(tail - tail[:, -1:]).mean(axis=1)
    # Hill's estimate runs low where the tail is short.
    return np.minimum(power * (1 + np.maximum(power - 1, 0) / (power + 4)), 100)


def _power_laws(prior: Sample, bounds: Array, edges: Array, side: int) -> tuple[Array, Array]:
    """Return the gap as scale, with offsets for the likeliest half-integer powers of it."""
    bins = bounds.shape[1] - 1
    power = tail_power(prior, side)
    powers = (np.maximum(np.round(2 * power), 2)[:, None, None] + [[-1], [0], [1]]) / 2
    log_gap = -side * (np.concatenate([bounds, edges], axis=1) - prior.quantiles(0.5)[0]) - 1
    log_gap = np.maximum(log_gap, -600)
    gap = np.logaddexp(0, log_gap)
    logs = powers * np.log(gap)[:, None]
    left, right = logs[..., :bins], logs[..., 1 : bins + 1]
    masses = np.maximum(left, right) + np.log(-np.expm1(-np.abs(right - left) - 1e-300))
    tangents = logs + np.log(powers) + (special.log_expit(log_gap) - np.log(gap))[:, None]
    offsets = [masses - np.log(np.diff(bounds))[:, None], tangents[..., bins + 1 :]]
    gap = np.concatenate([(gap[:, :bins] + gap[:, 1 : bins + 1]) / 2, gap[:, bins + 1 :]], axis=1)
    return _spanning(gap[:, None], bounds).repeat(3, axis=1), np.concatenate(offsets, axis=2)


def _symmetric(prior: Sample, bounds: Array, edges: Array) -> tuple[Array, Array]:
    """Return scales for a symmetric law with a kink, a pole or heavy tails, and no offsets."""
    first, below, median, above, third = prior.quantiles(
        0.25, 0.5 - 2 / prior.size**0.5, 0.5, 0.5 + 2 / prior.size**0.5, 0.75
    )
    # A prior that may be centred on 0 most likely is.
    centre = np.where((below <= 0) & (above >= 0), 0, median)
    width = _width(first, third, bounds) / 2
    ends, at = (bounds - centre) / width, (edges - centre) / width
    middles = np.concatenate([(ends[:, 1:] + ends[:, :-1]) / 2, at], axis=1)
    spans = np.pad(np.diff(ends), ((0, 0), (0, edges.shape[1])), constant_values=1e-3)
    # The bin that holds the centre takes its mean distance from it.
    distance = np.where(
        np.abs(middles) < spans / 2, middles**2 / spans + spans / 4, np.abs(middles)
    )
    # A pole is rounded off where the draws are too few to show its shape.
    core = np.maximum(2 * (above - below) / width, 1e-12)
    scales = np.stack([distance, np.log(distance + core), np.log1p(middles**2)], axis=1)
    return _spanning(scales, bounds), np.zeros_like(scales)


def for_posterior(
    posterior: Sample,
    bounds: Array,
    edges: Array,
    extremes: Extremes,
    supports: Sequence[Support],
    log_prior: Array,
) -> Candidates:
    """Offer a series for log RB (the first offset) or for the posterior, on each general scale."""
    scales, slopes = _general(posterior, bounds, edges, extremes, supports)
    offsets = np.stack(np.broadcast_arrays(log_prior[:, None], slopes), axis=2)
    # Between two bounds, a kink in the prior is mostly that of a difference of bounded
    # parameters, which the posterior does not share.
    log_weights = np.zeros(offsets.shape[:3])
    log_weights[_between_bounds(supports), :, 0] = np.log(BOUNDED_RATIO_WEIGHT)
    return Candidates(scales, offsets, log_weights, POSTERIOR)


def for_limit(
    posterior: Sample,
    prior: Sample,
    bounds: Array,
    edges: Array,
    supports: Sequence[Support],
    log_prior: Array,
    side: int,
) -> Candidates:
    """Offer log RB as a series on scales that end at the bound, and rivals with no limit."""
    levels = np.concatenate([(bounds[:, 1:] + bounds[:, :-1]) / 2, edges], axis=1)
    log_gap = -side * np.concatenate([levels, posterior.quantiles(0.5)[0]], axis=1)
    rows = _between_bounds(supports)
    log_gap[rows] = special.log_expit(log_gap[rows])
    log_gap = log_gap[:, :-1] - log_gap[:, -1:]
    log_gap = np.minimum(log_gap, log_gap[:, : bounds.shape[1] - 1].max(axis=1, keepdims=True))
    scales = [np.logaddexp(0, power * log_gap - shift) for power, shift in LIMIT_SCALES]
    # Between two bounds, the last gives way to the scale on which a binomial likelihood is linear.
    scales[-1][rows] = np.logaddexp(0, np.minimum(-side * levels[rows], 40))
    gap = np.logaddexp(0, np.maximum(log_gap, -600) - 2)
    scales += [gap] * len(RIVAL_POWERS)
    powers = np.r_[np.zeros(len(LIMIT_SCALES)), RIVAL_POWERS][:, None]
    offsets = (log_prior[:, None] + powers * np.log(gap)[:, None])[:, :, None]
    weights = np.ones(offsets.shape[:3])
    weights[:, len(LIMIT_SCALES) :] = RIVAL_WEIGHT
    # A root of the gap is natural for a square, whose prior has a pole.
    weights[:, 0, 0] = np.where(tail_power(prior, side) < 0.75, *ROOT_WEIGHTS)
    spanning = _spanning(np.stack(scales, axis=1), bounds)
    return Candidates(spanning, offsets, np.log(weights), LIMIT, len(RIVAL_POWERS))


def _between_bounds(supports: Sequence[Support]) -> Array:
    return np.flatnonzero(np.isfinite([support.high - support.low for support in supports]))


def _width(first: Array, third: Array, bounds: Array) -> Array:
    return np.maximum(third - first, 1e-9 * (bounds[:, -1:] - bounds[:, :1]))


def _spanning(scales: Array, bounds: Array) -> Array:
    """Give each scale a range of 1 over the bins."""
    at_bins = scales[..., : bounds.shape[1] - 1]
    middle = at_bins[..., at_bins.shape[2] // 2, None]
    return (scales - middle) / np.maximum(np.ptp(at_bins, axis=2, keepdims=True), 1e-300)


def _general(
    sample: Sample, bounds: Array, edges: Array, extremes: Extremes, supports: Sequence[Support]
) -> tuple[Array, Array]:
    """Return scales for a plain law, two heavy-tailed and two skewed ones, and their log slopes."""
    levels, bins = np.concatenate([bounds, edges], axis=1), bounds.shape[1] - 1
    first, median, third = sample.quantiles(0.25, 0.5, 0.75)
    width = _width(first, third, bounds)
    lowest, highest = (
        np.minimum(extremes[0], bounds[:, :1]),
        np.maximum(extremes[1], bounds[:, -1:]),
    )
    # Draws that keep just to one side of 0 or 1 probably have their bound there.
    floor = np.where((lowest > 0) & (lowest < 5 * width), 0, lowest - width / 50)
    ceiling = np.where((highest < 1) & (highest > 1 - 5 * width), 1, highest + width / 50)
    standard = (levels - median) / width
    above, below = np.log((levels - floor) / width), np.log((ceiling - levels) / width)
    scales = np.stack([standard, np.arcsinh(standard), above, -below, np.arctan(standard)], axis=1)
    tails = np.log1p(standard**2)
    slopes = np.stack([0 * standard, -tails / 2, -above, -below, -tails], axis=1)
    slopes -= np.log(width)[:, None]
    # Near a declared bound the level is a log already, so the other choice is to undo that.
    for place, side in ((2, -1), (3, 1)):
        rows = np.flatnonzero(np.isfinite([support.bound(side) for support in supports]))
        log_gap = -side * (levels[rows] - median[rows]) - 2
        scales[rows, place] = -side * np.logaddexp(0, log_gap)
        slopes[rows, place] = special.log_expit(log_gap)
    # Between two bounds, the value itself takes the place of the second of those.
    rows = _between_bounds(supports)
    scales[rows, 3] = special.expit(levels[rows])
    slopes[rows, 3] = special.log_expit(levels[rows]) + special.log_expit(-levels[rows])
    rises = np.diff(scales[..., : bins + 1])
    # A bin too narrow for its secant to be computed takes the tangent.
    secants = np.where(rises > 1e-9, np.log(rises / np.diff(bounds)[:, None]), slopes[..., :bins])
    scales = np.concatenate([scales[..., :bins] + rises / 2, scales[..., bins + 1 :]], axis=2)
    return _spanning(scales, bounds), np.concatenate([secants, slopes[..., bins + 1 :]], axis=2)
