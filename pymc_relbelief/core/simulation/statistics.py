"""The statistics of a data set: a relative belief ratio, or a divergence from the prior."""

from dataclasses import dataclass, fields

import numpy as np
from scipy import special, stats

from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.simulation.conditioning import Scale
from pymc_relbelief.core.simulation.weighing import Numerators, Posteriors, Weights

CLEAR = 5.0  # standard errors that settle on which side of a threshold a statistic lies
MIN_NUMERATOR_TERMS = 6
BINS = 24


@dataclass(frozen=True)
class Readings:
    """A statistic of each data set."""

    value: Array
    mcse: Array
    fixed_mcse: Array  # the part that more draws do not reduce
    ceiling: Array  # the statistic is surely below this, even where its value is not trusted
    trusted: Array

    @classmethod
    def unknown(cls, count: int) -> "Readings":
        """Return readings of which nothing is known."""
        unbounded = np.full((2, count), np.inf)
        return cls(
            np.full(count, np.nan),
            unbounded[0],
            np.zeros(count),
            unbounded[1],
            np.zeros(count, bool),
        )

    def __getitem__(self, rows: Array) -> "Readings":
        return Readings(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: Array, other: "Readings") -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)


@dataclass(frozen=True)
class PriorTable:
    """The prior of the quantity: the masses of its atoms, and the density of its level."""

    scale: Scale
    atoms: Array
    log_masses: Array
    log_unseen: float  # the mass given to a discrete value that no prior draw took
    levels: Array
    log_densities: Array


def log_ratio(posteriors: Posteriors, numerators: Numerators) -> Readings:
    """Return log RB."""
    below, above = posteriors.weights, Weights(numerators.log, posteriors.weights.groups)
    value = above.log_mean - below.log_mean
    mcse = np.hypot(below.error(above.relative - below.relative), numerators.mcse)
    enough = above.effective >= MIN_NUMERATOR_TERMS * numerators.repeats
    ceiling = value + np.minimum(CLEAR * mcse, 1 + np.log1p(CLEAR * mcse))
    ceiling = np.where(enough, ceiling, np.logaddexp(ceiling, np.log(numerators.unseen)))
    ceiling = np.where(posteriors.trusted & ~np.isnan(ceiling), ceiling, np.inf)
    return Readings(value, mcse, numerators.mcse, ceiling, posteriors.trusted & enough)


def divergence(posteriors: Posteriors) -> Readings:
    """Return the Kullback-Leibler divergence of the whole posterior from the prior."""
    weights = posteriors.weights
    log_marginal, error = posteriors.log_marginal()
    terms = np.where(weights.relative > 0, posteriors.log_likelihood() - log_marginal[:, None], 0)
    value = np.mean(weights.relative * terms, axis=1)
    influence = weights.relative * (terms - value[:, None] - 1)
    return _readings(posteriors, value, np.hypot(weights.error(influence), error))


def quantity_divergence(posteriors: Posteriors, prior: PriorTable) -> Readings:
    """Return the divergence of the quantity's marginal posterior from its marginal prior.

    The posterior density is a normal curve, corrected by a histogram on that curve's quantiles.
    """
    weights, values = posteriors.weights, posteriors.values()
    shares = np.where(np.isfinite(values), weights.relative / values.shape[1], 0)
    cell, log_base = np.zeros(values.shape, int), np.zeros(values.shape)
    on_atom = np.zeros(values.shape, bool)
    if len(prior.atoms):
        place = np.searchsorted(prior.atoms, values).clip(max=len(prior.atoms) - 1)
        known = prior.atoms[place] == values
        on_atom = known | prior.scale.discrete
        cell, log_base = BINS + place, -np.where(known, prior.log_masses[place], prior.log_unseen)
    if not prior.scale.discrete:
        level = np.nan_to_num(prior.scale.level(values))
        smooth = np.where(on_atom, 0, shares)
        smooth /= np.maximum(smooth.sum(axis=1, keepdims=True), 1e-300)
        centred = level - np.sum(smooth * level, axis=1, keepdims=True)
        width = np.sqrt(np.sum(smooth * centred**2, axis=1, keepdims=True)) + 1e-300
        scores = np.clip(centred / width, -40, 40)
        log_ratios = stats.norm.logpdf(scores) + np.log(BINS / width)
        log_ratios -= np.interp(level, prior.levels, prior.log_densities)
        bins = np.minimum(BINS * special.ndtr(scores), BINS - 1).astype(int)
        cell, log_base = np.where(on_atom, cell, bins), np.where(on_atom, log_base, log_ratios)
    cells = BINS + len(prior.atoms)
    cell = cell + cells * np.arange(len(values))[:, None]
    masses = np.bincount(cell.ravel(), shares.ravel(), cells * len(values))
    terms = np.where(shares > 0, np.log(masses[cell]) + log_base, 0)
    value = np.sum(shares * terms, axis=1)
    # Noise in the masses adds to a divergence, by half their chi-square.
    groups = min(weights.groups, 8)
    run = np.arange(values.shape[1]) * groups // values.shape[1]
    by_run = np.bincount((cell * groups + run).ravel(), shares.ravel(), len(masses) * groups)
    noise = by_run.reshape(-1, groups).var(axis=1, ddof=1) * groups / np.maximum(masses, 1e-300)
    excess = noise.reshape(len(values), -1).sum(axis=1) / 2
    error = weights.error(weights.relative * (terms - value[:, None]))
    return _readings(posteriors, value - excess, np.hypot(error, excess / 2))


def _readings(posteriors: Posteriors, value: Array, mcse: Array) -> Readings:
    trusted = posteriors.trusted & np.isfinite(value + mcse)
    ceiling = np.where(trusted, value + CLEAR * mcse, np.inf)
    return Readings(value, mcse, np.zeros(len(value)), ceiling, trusted)
