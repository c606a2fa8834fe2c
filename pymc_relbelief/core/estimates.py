"""Monte Carlo means on the log scale, with their errors and whether to trust them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from arviz_stats.base import array_stats

from pymc_relbelief.core.laws import Array

REPLICATES = 32
MIN_EFFECTIVE_TERMS = 20
MAX_PARETO_K = 0.7
MAX_QUADRATURE_ERROR = 0.1  # a larger one comes from unresolved panels, and is only a guess
BATCH_CHANCE = 1.3  # by which the error from batches is too large once in a hundred times
FEW_CHAINS = 16  # with more chains than this, their spread alone gives the error


def finite(values: Array) -> Array:
    """Return the values with 0 in place of any that is infinite or NaN."""
    return np.where(np.isfinite(values), values, 0)


def mean_square(noise: Array) -> Array:
    """Return the variance that replicates, one a row, stand for."""
    return np.vecdot(noise.T, noise.T).T / len(noise)


@dataclass(frozen=True, slots=True)
class Estimate:
    """A vector of logs. `noise` holds replicates of their joint error, one a row."""

    log: Array
    mcse: Array
    noise: Array
    trusted: Array

    def __getitem__(self, index: Array | slice | list[int]) -> Estimate:
        return Estimate(
            self.log[index], self.mcse[index], self.noise[:, index], self.trusted[index]
        )

    @property
    def random_error(self) -> Array:
        """The part of the errors that the replicates carry."""
        return np.sqrt(mean_square(self.noise))

    @property
    def bias(self) -> Array:
        """The part of the errors that the replicates do not carry. It need not cancel in a sum."""
        return np.sqrt(np.fmax(np.fmin(self.mcse, 1) ** 2 - mean_square(self.noise), 0))

    def over(self, other: Estimate) -> Estimate:
        """Divide by an independent estimate."""
        return Estimate(
            self.log - other.log,
            np.hypot(self.mcse, other.mcse),
            self.noise - other.noise,
            self.trusted & other.trusted,
        )

    def times(self, other: Estimate) -> Estimate:
        """Multiply by an independent estimate."""
        return self.over(replace(other, log=-other.log, noise=-other.noise))

    def plus(self, other: Estimate) -> Estimate:
        """Add an independent estimate. An untrusted part does no harm if it is tiny."""
        log = np.logaddexp(self.log, other.log)
        parts = [(each, np.nan_to_num(np.exp(each.log - log))) for each in (self, other)]
        mcse = np.hypot(*(np.where(share > 0, share * each.mcse, 0) for each, share in parts))
        noise = np.add(*(share * each.noise for each, share in parts))
        doubtful = sum(share * ~each.trusted for each, share in parts)
        return Estimate(log, np.hypot(mcse, doubtful), noise, np.isfinite(log) & (doubtful < 0.05))

    @classmethod
    def join(cls, parts: Sequence[Estimate]) -> Estimate:
        """Put estimates end to end."""
        columns = zip(*((p.log, p.mcse, p.noise, p.trusted) for p in parts), strict=True)
        return cls(*(np.concatenate(column, axis=-1) for column in columns))

    def sums(self, groups: Array) -> Estimate:
        """Add up the entries in each row of the mask `groups`."""
        if not len(groups):
            return self[:0]
        logs = np.where(groups & ~np.isnan(self.log), self.log, -np.inf)
        total = np.logaddexp.reduce(logs, axis=1)
        shares = finite(np.exp(logs - total[:, None]))
        noise = finite(self.noise) @ shares.T
        mcse = np.hypot(np.sqrt(mean_square(noise)), shares @ self.bias)
        return Estimate(total, mcse, noise, shares @ self.trusted > 0.8)

    def interpolate(self, places: Array) -> Estimate:
        """Read the entries at fractional indices."""
        index = np.minimum(places.astype(int), len(self.log) - 2)
        left, right, share = self[index], index + 1, places - index
        return Estimate(
            left.log + share * (self.log[right] - left.log),
            np.maximum(left.mcse, self.mcse[right]),
            left.noise,
            left.trusted & self.trusted[right],
        )

    def corrected_by(self, column: int, better: Estimate) -> Estimate:
        """Replace one entry, and move the others as far as their errors go with its error."""
        own, place = self.noise[:, column], np.arange(len(self.log)) == column
        # A poor entry, old or new, says nothing of the others' errors.
        # Nor does one whose error is mostly from quadrature, which its replicates do not carry.
        variance = max(own @ own, len(own) * self.mcse[column] ** 2 / 4)
        gains = self.trusted[column] and better.is_within(0, 1.5 * self.mcse[column])
        slopes = finite(own @ self.noise / variance) * gains
        noise = self.noise + finite((better.noise[:, 0] - own)[:, None] * slopes)
        left = mean_square(noise)
        # So few replicates overstate the gain, most of all where one of them dominates.
        mcse = np.sqrt(np.maximum(self.mcse**2 - 0.85 * (mean_square(self.noise) - left), left))
        log = self.log + finite((better.log[0] - self.log[column]) * slopes)
        return better.where(place, Estimate(log, mcse, noise, self.trusted))

    def where(self, chosen: Array, other: Estimate) -> Estimate:
        """Take the `chosen` entries from this estimate, and the rest from the other."""
        return Estimate(
            np.where(chosen, self.log, other.log),
            np.where(chosen, self.mcse, other.mcse),
            np.where(chosen, self.noise, other.noise),
            np.where(chosen, self.trusted, other.trusted),
        )

    def is_within(self, column: int, mcse: float) -> bool:
        """Whether an entry is trusted, with an error below `mcse`."""
        return bool(self.trusted[column] and self.mcse[column] < mcse)

    def trusted_only(self, where: Array) -> Estimate:
        """Withdraw trust outside `where`."""
        return Estimate(self.log, self.mcse, self.noise, self.trusted & where)

    def improved_by(self, other: Estimate) -> Estimate:
        """Take each entry from the estimate that is trusted and has the smaller error."""
        better = other.trusted & (~self.trusted | (other.mcse < self.mcse))
        better |= ~self.trusted & np.isneginf(self.log)
        return other.where(better, self)


@dataclass(frozen=True)
class Terms:
    """The summands of several means, `values * exp(shift)`, one row a draw."""

    values: Array
    shift: Array
    quadrature_error: Array  # of each column's log mean

    @classmethod
    def stack(cls, parts: Sequence[Terms]) -> Terms:
        """Join the rows of several sets of terms."""
        shift = np.max([part.shift for part in parts], axis=0)
        values = np.concatenate([part.values * np.exp(part.shift - shift) for part in parts])
        return cls(values, shift, np.mean([part.quadrature_error for part in parts], axis=0))

    @classmethod
    def accumulate(cls, rows: Array, columns: Array, logs: Array, shape: tuple) -> Terms:
        """Add `exp(logs)` into the given entries, without underflow in any column."""
        shift = np.full(shape[1], -1e300)
        np.maximum.at(shift, columns, logs)
        weights = np.exp(logs - shift[columns])
        flat = np.bincount(columns * shape[0] + rows, weights, shape[0] * shape[1])
        return cls(flat.reshape(shape[::-1]).T, shift, np.zeros(shape[1]))

    def sums(self, groups: Array) -> Terms:
        """Return one column for each row of the mask `groups`: the sum of those columns."""
        shifts = np.where(groups, self.shift, -np.inf)
        top = np.maximum(shifts.max(axis=1), -1e300)
        weights = np.exp(shifts - top[:, None])
        shares = weights * self.values.sum(axis=0)
        error = shares @ self.quadrature_error / np.maximum(shares.sum(axis=1), 1e-300)
        return Terms(self.values @ weights.T, top, error)

    def with_sums(self, groups: Array) -> Terms:
        """Append those sums."""
        if not len(groups):
            return self
        sums = self.sums(groups)
        return Terms(
            np.concatenate([self.values, sums.values], axis=1),
            np.concatenate([self.shift, sums.shift]),
            np.concatenate([self.quadrature_error, sums.quadrature_error]),
        )

    def relative_variance(self) -> Array:
        """Return the variance of each column over its squared mean."""
        total = self.values.sum(axis=0)
        squares = np.einsum("ij,ij->j", self.values, self.values)
        return np.where(total > 0, np.maximum(len(self.values) * squares / total**2 - 1, 0), np.inf)


def average(terms: Terms, rows: Array, chains: int, key_columns: Sequence[int] = ()) -> Estimate:
    """Average the terms of the draws `rows`.

    Batch means give every column's error. The `key_columns` get the sharper error from their
    effective sample size, and a check that a heavy tail does not hide most of their mean.
    """
    values = terms.values[np.argsort(rows)] if chains else terms.values
    mean = values.sum(axis=0) / len(values)
    noise = batch_noise(values) / mean
    noise[:, mean == 0] = 0
    mcse = np.sqrt(mean_square(noise))
    spread = terms.relative_variance()
    trusted = len(values) / (1 + spread) >= min(MIN_EFFECTIVE_TERMS, len(values) / 2)
    trusted &= terms.quadrature_error < MAX_QUADRATURE_ERROR
    for column in key_columns:
        if trusted[column] and spread[column] > 1e-12:
            if chains <= FEW_CHAINS and len(values) > 4 * REPLICATES:
                mcse[column] = sharper_error(values[:, column], chains, mcse[column])
            trusted[column] = spread[column] < 1 or pareto_k(values[:, column]) < MAX_PARETO_K
    # The log of a rough mean is skewed too.
    factor = _skew_factor(values, mean, spread) * (1 + 3 * np.fmin(mcse, 0.3))
    # The replicates keep their proportions, which carry one column's correction to the others.
    noise *= np.sort(factor[trusted])[trusted.sum() // 2] if trusted.any() else 1
    mcse = np.where(mean > 0, np.hypot(factor * mcse, terms.quadrature_error), np.inf)
    return Estimate(np.log(mean) + terms.shift, mcse, noise, trusted)


def _skew_factor(values: Array, mean: Array, spread: Array) -> Array:
    """Return how much to widen the errors of means whose variance rests on a few odd terms.

    A sample that happens to lack such terms, large or small, has a wrong mean and a low variance.
    """
    count = len(values)
    furthest = np.maximum(values.max(axis=0) / mean - 1, 1 - values.min(axis=0) / mean)
    share = finite(furthest**2 / (count * spread))
    # The largest of normal terms has this share of the squares.
    return 1 + np.minimum(np.maximum(5 * (share - 2 * np.log(count) / count), 0), 1)


def with_control(
    estimate: Estimate, column: int, terms: Terms, rows: Array, covariates: Array
) -> Estimate:
    """Sharpen a column's mean by a log-linear fit to `covariates`, which every draw has."""
    order = np.argsort(rows)
    values, known = terms.values[order, column], covariates[rows[order]]
    if not (values.all() and estimate.trusted[column]):
        return estimate
    slopes = np.linalg.lstsq(known, np.log(values))[0]
    control = np.exp(covariates[:, 1:] @ slopes[1:])
    control /= control.mean()
    sampled = control[rows[order]]
    residuals = values / values.mean() - sampled / sampled.mean()
    # The fit uses up some of the residuals' freedom, and adds the noise of its slopes.
    inflation = len(rows) / (len(rows) - 1.5 * len(slopes))
    noise = inflation * batch_noise(residuals) + batch_noise(control)
    mcse = np.hypot(np.sqrt(mean_square(noise)), terms.quadrature_error[column])
    # A covariate with a long tail can make the control far noisier than the terms.
    if not mcse < estimate.mcse[column]:
        return estimate
    log = estimate.log[[column]] - np.log(sampled.mean())
    better = Estimate(log, np.array([mcse]), noise[:, None], estimate.trusted[[column]])
    return estimate.corrected_by(column, better)


def batch_noise(values: Array) -> Array:
    """Return replicates of the error of the column means, from consecutive batches."""
    starts, weights = _batches(len(values))
    if len(values) % REPLICATES:
        return weights @ np.add.reduceat(values, starts, axis=0)
    return weights @ values.reshape(REPLICATES, -1, *values.shape[1:]).sum(axis=1)  # far faster


def batch_ends(count: int) -> Array:
    """Return the places that part this many draws into consecutive batches, from 0 on."""
    return np.arange(REPLICATES + 1) * count // REPLICATES


@lru_cache
def _batches(count: int) -> tuple[Array, Array]:
    """Return where the batches start, and the matrix that takes their sums to replicates."""
    ends = batch_ends(count)
    weights = np.diag(1 / np.maximum(np.diff(ends), 1)) - 1 / count
    return ends[:-1], weights / (REPLICATES - 1) ** 0.5


def effective_size(values: Array, chains: int) -> float:
    """Return the effective sample size for the mean of `values`, stored chain after chain."""
    if not chains or len(values) < 8 * chains or np.ptp(values) == 0:
        return float(len(values))
    standard = (values - values.mean()) / values.std()
    return float(array_stats.ess(standard.reshape(chains, -1), method="mean"))


def sharper_error(values: Array, chains: int, by_batches: float) -> float:
    """Return the relative error of a mean from its effective size, unless the batches deny that.

    The sum of autocorrelations stops early, and so misses a faint one that lasts.
    """
    error = float(values.std() / values.mean() / effective_size(values, chains) ** 0.5)
    return by_batches if by_batches > BATCH_CHANCE * error else error


def pareto_k(weights: Array) -> float:
    """Return the shape of the upper tail. Above 0.7, a mean and its error are unreliable."""
    tail = np.sort(weights)[-int(min(len(weights) / 5, 3 * np.sqrt(len(weights)))) - 1 :]
    # A tail that holds little of the total, or that has reached a ceiling, cannot hide mass.
    if len(tail) < 6 or tail[-1] < 4 * tail[0] or len(np.unique(tail)) < len(tail) / 2:
        return 0.0
    return float(array_stats.pareto_khat(weights[None] / tail[-1], r_eff=1.0, tail="right"))


def scalar_estimate(log: float, mcse: float, trusted: bool, rng: np.random.Generator) -> Estimate:
    """Wrap one number so that it combines with vector estimates."""
    noise = rng.permutation(np.resize([mcse, -mcse], REPLICATES))
    return Estimate(np.array([log]), np.array([mcse]), noise[:, None], np.array([trusted]))
