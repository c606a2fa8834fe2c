"""Histograms of many quantities at once, on bins that follow the posterior. One quantity a row."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_relbelief.core.estimates import FEW_CHAINS, REPLICATES
from pymc_relbelief.core.laws import Array

OUTER_BINS = 14  # on each side of the posterior, for the prior alone
REACH = 1.5  # the prior's bins reach REACH * draws ** 0.8 draws past the posterior's
KNOTS = 25  # quantiles between which the bins are even
NEIGHBOURS = 8  # on each side of a bin, for its rough count
FLOAT = np.float32  # ample for logs whose errors exceed 0.001, and twice as fast


@dataclass(frozen=True)
class Sample:
    """Sorted draws that remember which of the consecutive batches each came from."""

    levels: Array
    batches: Array

    @classmethod
    def sort(cls, draws: Array) -> Sample:
        """Sort each row. The batch rides in the last five bits, which spares an argsort."""
        bits = np.ascontiguousarray(draws, dtype=float).view(np.int64) & -REPLICATES
        bits |= np.arange(draws.shape[1]) * REPLICATES // draws.shape[1]
        bits.view(float).sort(axis=1)
        batches = bits.astype(np.uint8) & np.uint8(REPLICATES - 1)
        bits &= -REPLICATES
        return cls(bits.view(float), batches)

    @property
    def size(self) -> int:
        """The number of draws of each quantity."""
        return self.levels.shape[1]

    def at(self, ranks: Array) -> Array:
        """Return the order statistics, the extremes for ranks out of range."""
        ranks = np.clip(ranks, 0, self.size - 1).astype(int)
        return self.levels[np.arange(len(self.levels))[:, None], ranks]

    def quantiles(self, *probs: float) -> Array:
        """Return a column vector for each probability."""
        return self.at(np.array(probs) * self.size).T[:, :, None]

    def ranks(self, levels: Array) -> Array:
        """Return how many draws lie below each level."""
        pairs = zip(self.levels, levels, strict=True)
        return np.array([draws.searchsorted(row) for draws, row in pairs])


@dataclass(frozen=True)
class Histogram:
    """Counts between `bounds`, with replicates of their error from the batches."""

    bounds: Array
    ranks: Array  # of the bounds
    counts: Array
    noise: Array  # (quantities, replicates, bins)
    rough: Array  # positive counts from nearest neighbours, to start a fit from
    inflation: Array  # the variance of the counts over their mean

    @classmethod
    def of(cls, sample: Sample, bounds: Array, chains: int) -> Histogram:
        """Count the draws, in all and batch by batch."""
        ranks, bins = sample.ranks(bounds), bounds.shape[1] - 1
        counts, starts = np.diff(ranks), np.arange(bins) * REPLICATES
        by_batch = [
            np.bincount(starts.repeat(row) + batches[low:high], minlength=bins * REPLICATES)
            for batches, row, low, high in zip(
                sample.batches, counts, ranks[:, 0], ranks[:, -1], strict=True
            )
        ]
        shares = np.bincount(np.arange(sample.size) * REPLICATES // sample.size, None, REPLICATES)
        noise = np.reshape(by_batch, (-1, bins, REPLICATES)).mT.astype(FLOAT)
        noise -= (shares / sample.size).astype(FLOAT)[:, None] * counts[:, None].astype(FLOAT)
        noise *= FLOAT(REPLICATES / np.sqrt(REPLICATES - 1))

        first = np.maximum(ranks[:, :-1] - NEIGHBOURS, 0)
        last = np.minimum(ranks[:, 1:] + NEIGHBOURS, sample.size) - 1
        span = np.maximum(sample.at(last), bounds[:, 1:]) - np.minimum(
            sample.at(first), bounds[:, :-1]
        )
        rough = (last - first) * np.diff(bounds) / span

        errors = noise @ _waves(rough.astype(FLOAT))
        inflation = np.mean(errors**2, axis=(1, 2), dtype=float) + 1e-30
        if 0 < chains <= FEW_CHAINS:
            # Batches resemble their neighbours when chains mix slowly or disagree.
            likeness = np.mean(errors[:, 1:] * errors[:, :-1], axis=(1, 2)) / inflation
            likeness = np.clip(1.2 * (likeness - 0.1), 0, 0.9)
            factor = (1 + likeness) / (1 - likeness)
            noise *= np.sqrt(factor).astype(FLOAT)[:, None, None]
            inflation *= factor
        return cls(bounds, ranks, counts, noise, rough, np.maximum(inflation, 0.7))

    def rise(self, at_bins: Array) -> Array:
        """Return how much a smooth function rises across each bin."""
        middles = self.bounds[:, 1:] + self.bounds[:, :-1]
        index = np.arange(at_bins.shape[1])
        left, right = np.maximum(index - 1, 0), np.minimum(index + 1, index[-1])
        slopes = 2 * (at_bins[:, right] - at_bins[:, left]) / (middles[:, right] - middles[:, left])
        return slopes * np.diff(self.bounds)

    def has_draws_near(self, edges: Array) -> Array:
        """Tell whether each edge is among the bins, with a draw in its own or a neighbour."""
        place = np.sum(edges[:, :, None] >= self.bounds[:, None], axis=2)
        last, rows = self.counts.shape[1], np.arange(len(edges))[:, None]
        near = (
            self.ranks[rows, np.minimum(place + 1, last)]
            - self.ranks[rows, np.maximum(place - 2, 0)]
        )
        return (place > 0) & (place <= last) & (near > 0)

    def overlaps(self, log_density: Array, edges: Array) -> Array:
        """Return the share of each bin's mass that lies in each cell between the `edges`."""
        position = (edges[:, :, None] - self.bounds[:, None, :-1]) / np.diff(self.bounds)[:, None]
        below = np.clip(position, 0, 1).astype(FLOAT)
        tilt = np.clip(self.rise(log_density), -1.5, 1.5).astype(FLOAT)
        below += tilt[:, None] / 2 * below * (below - 1)
        return np.diff(below, axis=1, prepend=FLOAT(0), append=FLOAT(1))


def posterior_bounds(posterior: Sample) -> Array:
    """Place bins between the extreme draws: fine in the bulk, and not too coarse in a gap."""
    size = posterior.size
    probs = special.ndtr(np.linspace(-1, 1, KNOTS) * -special.ndtri(0.5 / size))
    knots = posterior.at(probs * size)
    parts = np.sqrt(np.diff(knots) * np.diff(probs)), np.diff(knots) > 0
    shares = sum(np.nan_to_num(part / part.sum(axis=1, keepdims=True)) for part in parts)
    reached = np.cumulative_sum(shares, axis=1, include_initial=True)
    steps = np.linspace(0, 2, int(np.clip(4 * size ** (1 / 3), 24, 256)) + 1)
    bounds = np.array([np.interp(steps, *pair) for pair in zip(reached, knots, strict=True)])
    # The extremes only mark the window: to count them would bias its sparse ends upwards.
    bounds[:, 0] = np.nextafter(bounds[:, 0], np.inf)
    return _increasing(bounds)


def prior_bounds(prior: Sample, inner: Array) -> Array:
    """Widen the posterior's bins until they hold enough prior draws to smooth the prior."""
    size = prior.size
    ends = (prior.ranks(inner[:, [0, -1]]) + 0.5) / (size + 1)
    reach = REACH * size**-0.2
    goals = np.stack([np.maximum(ends[:, 0] - reach, 0.02), np.minimum(ends[:, 1] + reach, 0.98)])
    steps = (np.arange(1, OUTER_BINS + 1) / OUTER_BINS) ** 1.3
    sides = []
    for side, end, goal, edge in zip((-1, 1), ends.T, goals, inner.T[[0, -1]], strict=True):
        start = special.ndtri(end)[:, None]
        probs = special.ndtr(start + steps * (special.ndtri(goal)[:, None] - start))
        # Where there is nowhere to go, the bins have no width and so no weight.
        gap = np.maximum(side * (prior.at(probs * size) - edge[:, None]), 0)
        gap *= (side * (goal - end) > 0)[:, None]
        least = (
            1e-4 * (inner[:, -1:] - inner[:, :1]) / inner.shape[1] * np.arange(1, OUTER_BINS + 1)
        )
        sides.append((edge[:, None] + side * (gap + least))[:, ::side])
    return _increasing(np.concatenate([sides[0], inner, sides[1]], axis=1))


def _waves(means: Array) -> Array:
    """Return broad contrasts of the bins, each of unit variance under independent draws."""
    ranks = np.cumsum(means, axis=1) - means / 2
    waves = np.cos(np.arange(1, 6, dtype=FLOAT) * (np.pi * ranks / ranks[:, -1:])[..., None])
    waves -= means[:, None] @ waves / means.sum(axis=1)[:, None, None]
    return waves / np.sqrt(means[:, None] @ waves**2)


def _increasing(bounds: Array) -> Array:
    """Part the bounds that tied draws or rounding made equal."""
    if np.all(np.diff(bounds) > 0):
        return bounds
    least = 1e-14 * np.maximum(np.abs(bounds[:, 1:]), 1e-100)
    lacking = np.maximum(least - np.diff(bounds), 0)
    return bounds + np.cumulative_sum(lacking, axis=1, include_initial=True)
