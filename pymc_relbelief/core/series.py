"""Smooth a histogram's log density by averaging polynomial series on several scales.

About a pilot fit, the Poisson likelihood is Gaussian. In polynomials that are orthonormal under
its weights, every scale, offset and degree of shrinkage then has a marginal likelihood in closed
form. Axes are quantities, scales, offsets, degrees and points: first the bins, then other levels.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from pymc_relbelief.core.histograms import FLOAT, Histogram
from pymc_relbelief.core.landmarks import dips
from pymc_relbelief.core.laws import Array

# Sizes of coefficients are in standard errors.
WIDE = 100.0  # of one that goes unshrunk
SIZES = (1.0, 3.0, 10.0, 30.0)  # of the first that is shrunk
EXACT = 0.3  # the chance that the unshrunk degrees are all there is
# Each local repair: its width in bins, and the deviance above which a misfit is not noise.
REPAIRS = ((5.0, 5.6), (1.5, 5.6), (0.01, 2.8))
SPARSE = 30.0  # over the root of the count, it raises that deviance
BEND_FILLED = 0.7  # an unfinished series lifts a trough by this share of its bend across a bin
DEPTH_DOUBT = 0.045  # the error that any series has there, as a share of the trough's depth


@dataclass(frozen=True)
class Series:
    """What is believed of a series before the counts are seen."""

    terms: int
    free_degrees: tuple[float, float, float]  # the chances that 0, 1 or 2 degrees go unshrunk
    decays: tuple[float, ...]  # of the coefficients' size from one degree to the next
    temper: float = 1.0  # the power of the marginal likelihood in a candidate's weight
    kept_scales: int = 4  # the best of the first passes
    pilots: int = 1  # the number of those passes


@dataclass(frozen=True)
class Candidates:
    """Ways to write a log density: an offset plus a polynomial in a scale."""

    scales: Array  # (quantities, scales, points)
    offsets: Array  # (quantities, scales, offsets, points)
    log_prior: Array  # broadcasts to (quantities, scales, offsets)
    series: Series
    rivals: int = 0  # this many scales at the end are weighed against the others, but not used


@dataclass(frozen=True)
class Smooth:
    """A log density at the points, in counts per unit of level."""

    log: Array
    bias: Array  # the variance that shrinkage and the choice of candidate add
    local_bias: Array  # the variance that a local repair of the series adds
    unfinished: Array  # how far the series needed its last terms, from 0 to 1
    expected: Array  # counts
    weights: Array  # of each (scale, offset)
    rival_weight: Array  # the share of the evidence that the rivals have
    basis: Array  # (quantities, scales × degrees, points)
    shrinkage: Array  # (quantities, scales × degrees)

    def respond(self, count_noise: Array) -> Array:
        """Return the changes in the log density that these changes in the counts cause."""
        coefficients = count_noise @ self.basis[:, :, : count_noise.shape[2]].mT
        return (coefficients * self.shrinkage[:, None]) @ self.basis


@dataclass(frozen=True)
class _Regression:
    """Every candidate's fit to one linearisation of the likelihood."""

    basis: Array
    evidence: Array
    shrinkage: Array
    doubt: Array
    fits: Array


def smooth(histogram: Histogram, candidates: Candidates, edges: Array) -> Smooth:
    """Fit the log density at the bins and at the `edges`."""
    counts, log_widths = histogram.counts, np.log(np.diff(histogram.bounds))
    bins, rough = counts.shape[1], np.log(histogram.rough)
    inflation, series = histogram.inflation, candidates.series

    # The first passes give the pilot, and tell which scales deserve the last.
    at_bins = candidates.scales[..., :bins], candidates.offsets[..., :bins]
    pilot, lowest = rough, rough - np.where(counts > 0, 1.5, 15)
    for _ in range(series.pilots):
        first = _regress(counts, pilot, log_widths, *at_bins, inflation, series)
        weights = _normalised(first.evidence + candidates.log_prior)
        pilot = np.clip(_average(weights, first.fits) + log_widths, lowest, rough + 1.5)
    log_prior = np.broadcast_to(candidates.log_prior, weights.shape)
    usable = weights.shape[1] - candidates.rivals
    ranking = -(first.evidence + log_prior)[:, :usable].max(axis=2)
    kept = np.argsort(ranking, axis=1)[:, : series.kept_scales]
    rival_weight = weights[:, usable:].sum(axis=(1, 2))

    # A bin holds more than its width times the density at its middle, where that is steep.
    exposure = log_widths + np.minimum(histogram.rise(pilot - log_widths) ** 2, 4) / 24
    exposure -= np.average(exposure - log_widths, axis=1, weights=counts + 1e-9, keepdims=True)
    rows = np.arange(len(kept))[:, None]
    chosen = candidates.scales[rows, kept], candidates.offsets[rows, kept]
    second = _regress(counts, pilot, exposure, *chosen, inflation, series)
    weights = _normalised(series.temper * second.evidence + log_prior[rows, kept])
    log = _average(weights, second.fits)
    between = _average(weights, (second.fits - log[:, None, None]) ** 2)
    doubt, shrinkage = (
        np.einsum("qso,qsok->qsk", weights, part).astype(FLOAT)
        for part in (second.doubt, second.shrinkage)
    )
    # Where the series needs its last terms, more may be missing. Only a limit is spared that
    # doubt, since the spread of its scales covers it.
    unfinished = shrinkage[..., -2:].sum(axis=1).mean(axis=1) * (not candidates.rivals)
    basis = second.basis.reshape(len(log), -1, log.shape[1])
    within = (doubt.reshape(len(log), 1, -1) @ basis**2)[:, 0] * inflation[:, None]

    repair, local_bias = _repair(counts, np.exp(log[:, :bins] + exposure), inflation, unfinished)
    filling, doubt = _trough(histogram, log[:, :bins] + repair, unfinished)
    repair, local_bias = repair - filling, local_bias + doubt
    repair, local_bias = extend(np.stack([repair, local_bias]), histogram.bounds, edges)
    log = log + repair
    return Smooth(
        log,
        within + between,
        local_bias,
        unfinished,
        np.exp(log[:, :bins] + exposure),
        weights,
        rival_weight,
        basis,
        shrinkage.reshape(len(log), -1),
    )


def _regress(
    counts: Array,
    pilot: Array,
    exposure: Array,
    scales: Array,
    offsets: Array,
    inflation: Array,
    series: Series,
) -> _Regression:
    """Take one Newton step from the log counts `pilot`, for every candidate."""
    bins, means = counts.shape[1], np.maximum(np.exp(pilot), 1e-12)
    targets = (pilot - exposure + (counts - means) / means)[:, None, None] - offsets[..., :bins]
    # Centring keeps single precision enough, whatever the quantity's units.
    centre = targets @ (means / means.sum(axis=1, keepdims=True))[:, None, :, None]
    targets, means = (targets - centre).astype(FLOAT), means.astype(FLOAT)
    basis = _orthonormal(scales.astype(FLOAT), means, series.terms)
    coefficients = (targets * means[:, None, None]) @ basis[..., :bins].mT
    residuals = targets - coefficients @ basis[..., :bins]
    misfit = (residuals**2 @ means[:, None, :, None])[..., 0] / inflation[:, None, None]
    evidence, shrinkage, doubt = _shrink(
        coefficients**2 / inflation[:, None, None, None].astype(FLOAT), series
    )
    fits = (coefficients * shrinkage) @ basis + centre + offsets
    return _Regression(basis, evidence - misfit / 2, shrinkage, doubt, fits)


def _average(weights: Array, fits: Array) -> Array:
    return (weights.reshape(len(fits), 1, -1) @ fits.reshape(len(fits), -1, fits.shape[-1]))[:, 0]


def _normalised(logs: Array) -> Array:
    logs = np.nan_to_num(logs, nan=-1e30, neginf=-1e35)
    weights = np.exp(logs - logs.max(axis=(1, 2), keepdims=True))
    return weights / weights.sum(axis=(1, 2), keepdims=True)


def _orthonormal(scales: Array, means: Array, terms: int) -> Array:
    """Return polynomials in each scale that are orthonormal over the bins.

    Each is cleared of all the earlier ones (Arnoldi): a three-term recurrence drifts when a
    few bins lie far out on the scale.
    """
    bins = means.shape[1]
    basis = np.empty((*scales.shape[:2], terms, scales.shape[2]), FLOAT)
    basis[:, :, 0] = means.sum(axis=1)[:, None, None] ** -0.5
    for degree in range(1, terms):
        following, earlier = scales * basis[:, :, degree - 1], basis[:, :, :degree]
        shares = earlier[..., :bins] @ (following[..., :bins] * means[:, None])[..., None]
        following -= (shares.mT @ earlier)[:, :, 0]
        norm = np.sqrt(following[..., :bins] ** 2 @ means[:, :, None])
        # Past this point a new polynomial is only rounding error.
        np.divide(following, np.where(norm > 1e-7, norm, np.inf), out=basis[:, :, degree])
    return basis


@cache
def _hyperprior(series: Series) -> tuple[Array, Array]:
    """Return each hyperparameter's shrinkage of the coefficients, and its log weight."""
    degrees = np.arange(series.terms)
    spreads, chances = [], []
    for free, chance in enumerate(series.free_degrees):
        shapes = [(first, decay) for first in SIZES for decay in series.decays]
        for first, decay in [(0.0, 1.0), *shapes] if chance else []:
            spreads.append(np.where(degrees <= free, WIDE, first * decay ** (degrees - free - 1.0)))
            chances.append(chance * ((1 - EXACT) / len(shapes) if first else EXACT))
    variances = np.square(spreads)
    log_weights = np.log(chances) - np.log1p(variances[:, 1:]).sum(axis=1) / 2
    shrinkage = np.where(degrees == 0, 1, variances / (1 + variances))
    return shrinkage.astype(FLOAT), log_weights.astype(FLOAT)


def _shrink(scores: Array, series: Series) -> tuple[Array, Array, Array]:
    """Average over the hyperprior, given the squared coefficients in units of their variance.

    Return the log evidence, the shrinkage, and the posterior variance beyond that of sampling.
    """
    options, log_weights = _hyperprior(series)
    flat = scores.reshape(-1, series.terms)
    logs = log_weights[:, None] - (1 - options) @ flat.T / 2
    top = logs.max(axis=0)
    weights = np.exp(np.maximum(logs - top, -60))
    total = weights.sum(axis=0)
    weights = (weights / total).T
    mean, square = weights @ options, weights @ options**2
    doubt = np.maximum(mean - mean**2 + (square - mean**2) * np.minimum(flat, 1e3), 0)
    evidence = (top + np.log(total)).reshape(scores.shape[:-1])
    return evidence, mean.reshape(scores.shape), doubt.reshape(scores.shape)


@cache
def kernel(bins: int, width: float) -> Array:
    """Return the weights of the bins in a normal window about each one."""
    return np.exp(-0.5 * np.minimum(np.subtract.outer(*2 * [np.arange(bins)]) / width, 12) ** 2)


def _repair(
    counts: Array, expected: Array, inflation: Array, unfinished: Array
) -> tuple[Array, Array]:
    """Move towards the counts where no series fits, as at a kink, a step or a spike."""
    bins, inflation = counts.shape[1], inflation[:, None]
    start = expected = np.clip(expected, 1e-12, 1e12)
    variance = np.zeros_like(expected)
    for width, noise_level in REPAIRS:
        near = kernel(bins, width)
        seen, due = counts @ near, expected @ near
        effective = due**2 / (expected @ near**2) / inflation
        ratio = seen / due
        deviance = 2 * effective * (ratio * np.log(np.maximum(ratio, 1e-9)) - ratio + 1)
        around = kernel(bins, max(width, 1.0))
        misfit = deviance @ (around / around.sum(axis=0))
        # A false repair costs most where counts are few, and is least likely where the series
        # needed its last terms.
        threshold = noise_level + SPARSE / np.sqrt(effective)
        doubt = unfinished[:, None] * (1 < width < 5)
        gain = np.maximum(1 - threshold * (1 - 0.95 * doubt) / np.maximum(misfit, 1e-9), 0)
        factor = 1 + gain * (ratio - 1)
        expected = expected * factor
        variance += np.maximum(np.sqrt(gain), doubt) / np.maximum(effective * factor, 1)
    return np.log(expected / start), variance


def _trough(histogram: Histogram, log: Array, unfinished: Array) -> tuple[Array, Array]:
    """Return how far a series fills in the troughs between modes, and the variance of that."""
    depth, widths = dips(log), np.diff(histogram.bounds)
    bend = np.clip(histogram.rise(histogram.rise(log) / widths) * widths, 0, 2)
    filling = BEND_FILLED * unfinished[:, None] * bend * np.minimum(depth, 1)
    return filling, filling**2 + (DEPTH_DOUBT * depth) ** 2


def extend(at_bins: Array, bounds: Array, edges: Array) -> Array:
    """Append values at the edges to a stack of values at the bins."""
    middles = (bounds[:, 1:] + bounds[:, :-1]) / 2
    index = np.arange(middles.shape[1], dtype=float)
    places = np.array([np.interp(*pair, index) for pair in zip(edges, middles, strict=True)])
    left, rows = np.minimum(places.astype(int), len(index) - 2), np.arange(len(edges))[:, None]
    low, high = at_bins[:, rows, left], at_bins[:, rows, left + 1]
    return np.concatenate([at_bins, low + (places - left) * (high - low)], axis=2)
