"""Smooth a histogram's log density by averaging polynomial series on several scales.

About a pilot fit, the Poisson likelihood is Gaussian. In polynomials that are orthonormal under
its weights, every scale, offset and degree of shrinkage then has a marginal likelihood in closed
form. Axes are quantities, scales, offsets, degrees and points: first the bins, then other levels.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from pymc_relbelief.core.histograms import Histogram
from pymc_relbelief.core.laws import Array

DEGREES = 10
FLOAT = np.float32  # ample for logs whose errors exceed 0.001, and twice as fast
SIZES = (1.0, 3.0, 10.0, 30.0)  # of the first shrunken coefficient, in standard errors
DECAYS = (0.3, 0.55, 0.8)
MISFIT = 2.8  # a local mean of squared residuals above this is not noise


@dataclass(frozen=True)
class Candidates:
    """Ways to write a log density: an offset plus a polynomial in a scale."""

    scales: Array  # (quantities, scales, points)
    offsets: Array  # (quantities, scales, offsets, points)
    log_prior: Array  # of each (scale, offset)
    free_degrees: tuple[float, float, float]  # prior chances that 0, 1 or 2 degrees go unshrunk


@dataclass(frozen=True)
class Smooth:
    """A log density at the points, in counts per unit of level."""

    log: Array
    bias: Array  # the variance that shrinkage and the choice of candidate add
    local_bias: Array  # the variance that a local repair of the series adds
    expected: Array  # counts
    weights: Array  # of each (scale, offset)
    fits: Array  # the log density under each (scale, offset)
    basis: Array  # (quantities, scales × degrees, points)
    shrinkage: Array  # (quantities, scales × degrees)
    inflation: Array  # the variance of counts over their mean

    def respond(self, count_noise: Array) -> Array:
        """Return the changes in the log density that these changes in the counts cause."""
        coefficients = count_noise @ self.basis[:, :, : count_noise.shape[2]].mT
        return (coefficients * self.shrinkage[:, None]) @ self.basis


def smooth(
    histogram: Histogram, candidates: Candidates, edges: Array, chains: int, averaged: Array
) -> Smooth:
    """Fit the log density at the bins and the `edges`, from the `averaged` scales alone."""
    bins, log_widths = histogram.counts.shape[1], np.log(np.diff(histogram.bounds))
    counts, rough = histogram.counts.astype(FLOAT), np.log(histogram.rough)
    scales, offsets = candidates.scales.astype(FLOAT), candidates.offsets
    pilot, inflation = rough, None
    for points in (bins, scales.shape[2]):
        means = np.maximum(np.exp(pilot), 1e-12).astype(FLOAT)
        basis = _orthonormal(scales[:, :, :points], means)
        if inflation is None:
            inflation = _inflation(histogram.noise, basis[:, 0], means, chains)
        working = pilot - log_widths + (counts - means) / means
        # Centring keeps single precision enough, whatever the quantity's units.
        targets = working[:, None, None] - offsets[..., :bins]
        centre = targets @ (means / means.sum(axis=1, keepdims=True))[:, None, :, None]
        targets = (targets - centre).astype(FLOAT)
        weighted = targets * means[:, None, None]
        coefficients = weighted @ basis[..., :bins].mT
        residuals = targets - coefficients @ basis[..., :bins]
        misfit = (residuals**2 @ means[:, None, :, None])[..., 0] / inflation[:, None, None]
        scores = coefficients**2 / inflation[:, None, None, None]
        evidence, shrinkage, doubt = _shrink(scores, candidates.free_degrees, int(counts.sum(1).mean()))
        evidence = evidence - misfit / 2 + candidates.log_prior
        weights = _normalised(evidence)
        used = weights if points == bins else _normalised(np.where(averaged[:, None], evidence, -np.inf))
        fits = (coefficients * shrinkage) @ basis + centre + offsets[..., :points]
        log = np.einsum("qso,qsop->qp", used, fits)
        pilot = np.clip(log[:, :bins] + log_widths, rough - 1.5, rough + 1.5)

    between = np.einsum("qso,qsop->qp", used, (fits - log[:, None, None]) ** 2)
    basis = basis.reshape(len(log), -1, points)
    doubt, shrinkage = (
        np.einsum("qso,qsok->qsk", used, part).reshape(len(log), -1).astype(FLOAT)
        for part in (doubt, shrinkage)
    )
    within = (doubt[:, None] @ basis**2)[:, 0] * inflation[:, None]
    repair, variance = _repair(counts, np.exp(log[:, :bins] + log_widths), inflation)
    repair, variance = _extend(np.stack([repair, variance]), histogram.bounds, edges)
    log = log + repair
    expected = np.exp(log[:, :bins] + log_widths)
    return Smooth(
        log, within + between, variance, expected, weights, fits, basis, shrinkage, inflation
    )


def _normalised(logs: Array) -> Array:
    logs = np.nan_to_num(logs, nan=-1e30, neginf=-1e35)
    weights = np.exp(logs - logs.max(axis=(1, 2), keepdims=True))
    return weights / weights.sum(axis=(1, 2), keepdims=True)


def _orthonormal(scales: Array, means: Array) -> Array:
    """Return polynomials in each scale that are orthonormal over the bins (Stieltjes)."""
    bins, weights = means.shape[1], means[:, :, None]
    basis = np.empty((DEGREES, *scales.shape), FLOAT)
    basis[0] = means.sum(axis=1)[:, None, None] ** -0.5
    norm = None
    for degree in range(1, DEGREES):
        last = basis[degree - 1]
        following = scales * last
        following -= (following[..., :bins] * last[..., :bins]) @ weights * last
        if norm is not None:
            following -= norm * basis[degree - 2]
        norm = np.sqrt(following[..., :bins] ** 2 @ weights) + FLOAT(1e-20)
        np.divide(following, norm, out=basis[degree])
    return np.ascontiguousarray(basis.transpose(1, 2, 0, 3))


def _inflation(noise: Array, basis: Array, means: Array, chains: int) -> Array:
    """Return how much autocorrelation inflates the variance of the low coefficients."""
    errors = noise @ basis[:, 1:6].mT
    return np.maximum(np.mean(errors**2, axis=(1, 2)), 0.7)


@cache
def _hyperprior(free_degrees: tuple[float, float, float], size: int) -> tuple[Array, Array]:
    """Return each hyperparameter's shrinkage of the coefficients, and its log weight."""
    degrees, wide = np.arange(DEGREES), np.sqrt(2.0**size)
    spreads, chances = [], []
    for free, chance in enumerate(free_degrees):
        shapes = [(first, decay) for first in SIZES for decay in DECAYS]
        for first, decay in [(0.0, 1.0), *shapes] if chance else []:
            first *= max(1, wide / 64) ** (first > 3)
            spreads.append(np.where(degrees <= free, wide, first * decay ** (degrees - free - 1.0)))
            chances.append(chance * (0.7 / len(shapes) if first else 0.3))
    variances = np.square(spreads)
    log_weights = np.log(chances) - np.log1p(variances[:, 1:]).sum(axis=1) / 2
    shrinkage = np.where(degrees == 0, 1, variances / (1 + variances))
    return shrinkage.astype(FLOAT), log_weights.astype(FLOAT)


def _shrink(
    scores: Array, free_degrees: tuple[float, float, float], count: int
) -> tuple[Array, Array, Array]:
    """Average over the hyperprior, given the squared coefficients in units of their variance.

    Return the log evidence, the shrinkage, and the posterior variance beyond that of sampling.
    """
    options, log_weights = _hyperprior(free_degrees, 12)
    flat = scores.reshape(-1, DEGREES)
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
def _kernel(bins: int, width: float) -> Array:
    return np.exp(-0.5 * np.minimum(np.subtract.outer(*2 * [np.arange(bins)]) / width, 12) ** 2)


def _repair(counts: Array, expected: Array, inflation: Array) -> tuple[Array, Array]:
    """Move towards the counts where no series fits, as at a kink, a step or a spike."""
    bins, inflation = counts.shape[1], inflation[:, None]
    start = expected = np.clip(expected, 1e-12, 1e12)
    variance = np.zeros_like(expected)
    for width in (5.0, 1.5, 0.01):
        near = _kernel(bins, width)
        seen, due = counts @ near, expected @ near
        effective = due**2 / (expected @ near**2) / inflation
        ratio = seen / due
        deviance = 2 * effective * (ratio * np.log(np.maximum(ratio, 1e-9)) - ratio + 1)
        around = _kernel(bins, max(width, 1.0))
        misfit = deviance @ (around / around.sum(axis=0))
        gain = np.maximum(1 - (MISFIT if width < 1 else 2 * MISFIT) / np.maximum(misfit, 1e-9), 0)
        factor = 1 + gain * (ratio - 1)
        expected = expected * factor
        variance += np.sqrt(gain) / np.maximum(effective * factor, 1)
    return np.log(expected / start), variance


def _extend(at_bins: Array, bounds: Array, edges: Array) -> Array:
    """Append values at the edges to a stack of values at the bins."""
    middles = (bounds[:, 1:] + bounds[:, :-1]) / 2
    index = np.arange(middles.shape[1], dtype=float)
    places = np.array([np.interp(*pair, index) for pair in zip(edges, middles, strict=True)])
    left, rows = np.minimum(places.astype(int), len(index) - 2), np.arange(len(edges))[:, None]
    low, high = at_bins[:, rows, left], at_bins[:, rows, left + 1]
    return np.concatenate([at_bins, low + (places - left) * (high - low)], axis=2)
