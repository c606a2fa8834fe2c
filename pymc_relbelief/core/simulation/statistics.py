"""The statistics of a data set: a relative belief ratio, or a divergence from the prior."""

from dataclasses import dataclass, fields

import numpy as np
from scipy import special

from pymc_relbelief.core.laws import Array, PointFunction
from pymc_relbelief.core.simulation.conditioning import Scale
from pymc_relbelief.core.simulation.weighing import GROUPS, Numerators, Posteriors, Weights

CLEAR = 5.0  # standard errors that settle on which side of a threshold a statistic lies
MIN_NUMERATOR_TERMS = 6
INTERPOLATION_ERROR = 1e-3  # of the log prior density
EDGES = np.sinh(np.linspace(-1, 1, 49) * 2.7) * 2  # standard scores, to ±15


@dataclass(frozen=True)
class Readings:
    """A statistic of each data set."""

    value: Array
    mcse: Array
    fixed_mcse: Array  # the part that more draws do not reduce
    ceiling: Array  # the statistic is surely below this, even where its value is not trusted
    trusted: Array

    @classmethod
    def unknown(cls, count: int) -> Readings:
        """Return readings of which nothing is known."""
        unbounded = np.full((2, count), np.inf)
        return cls(
            np.full(count, np.nan),
            unbounded[0],
            np.zeros(count),
            unbounded[1],
            np.zeros(count, bool),
        )

    def __getitem__(self, rows: Array) -> Readings:
        return Readings(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: Array, other: Readings) -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)


@dataclass(frozen=True)
class PriorTable:
    """The prior of the quantity: the masses of its atoms, and the density of its level."""

    scale: Scale
    atoms: Array
    log_masses: Array
    log_unseen: float  # the mass given to a discrete value that no prior draw took
    log_density: PointFunction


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

    The posterior density is a normal curve, corrected by a histogram of its standard scores.
    """
    weights, values = posteriors.weights, posteriors.values()
    shares = np.where(np.isfinite(values), weights.relative / values.shape[1], 0)
    atom, log_prior = np.full(values.shape, -1), np.zeros(values.shape)
    if len(prior.atoms):
        place = np.searchsorted(prior.atoms, values).clip(max=len(prior.atoms) - 1)
        known = prior.atoms[place] == values
        atom = np.where(known | prior.scale.discrete, place, -1)
        log_prior = np.where(known, prior.log_masses[place], prior.log_unseen)
    scores, log_normal = np.zeros((2, *values.shape))
    if not prior.scale.discrete:
        level = np.nan_to_num(prior.scale.level(values))
        smooth = np.where(atom < 0, shares, 0)
        smooth /= np.maximum(smooth.sum(axis=1, keepdims=True), 1e-300)
        centred = level - np.sum(smooth * level, axis=1, keepdims=True)
        width = np.sqrt(np.sum(smooth * centred**2, axis=1, keepdims=True)) + 1e-300
        scores = np.clip(centred / width, EDGES[0], EDGES[-1])
        log_normal = -(scores**2 + np.log(2 * np.pi)) / 2 - np.log(width)
        log_prior = np.where(atom < 0, prior.log_density(level), log_prior)

    def binned(edges: Array) -> tuple[Array, Array, Array]:
        bins = np.searchsorted(edges[1:-1], scores)
        log_normal_masses = np.log(np.abs(np.diff(special.ndtr(-np.abs(edges)))))
        cell = np.where(atom < 0, bins, len(edges) + atom)
        terms, excess = _log_masses(cell, shares, len(edges) + len(prior.atoms))
        terms += np.where(atom < 0, log_normal - log_normal_masses[bins], 0) - log_prior
        terms = np.where(shares > 0, terms, 0)
        return np.sum(shares * terms, axis=1), excess, terms

    (fine, excess, terms), (coarse, coarse_excess, _) = binned(EDGES), binned(EDGES[::2])
    # What the bins smooth away falls with the square of their width.
    lost = np.maximum(fine - excess - coarse + coarse_excess, 0) / 3
    error = weights.error(weights.relative * (terms - fine[:, None]))
    error = np.sqrt(error**2 + excess**2 / 4 + lost**2)
    return _readings(posteriors, fine - excess + lost, error, INTERPOLATION_ERROR)


def _log_masses(cell: Array, shares: Array, cells: int) -> tuple[Array, Array]:
    """Return the log mass of each draw's cell, and what noise in those adds to a divergence."""
    count, draws = cell.shape
    index = (cell + cells * np.arange(count)[:, None]) * GROUPS + np.arange(draws) * GROUPS // draws
    runs = np.bincount(index.ravel(), shares.ravel(), count * cells * GROUPS).reshape(-1, GROUPS)
    masses = runs.sum(axis=1)
    chi_squares = runs.var(axis=1, ddof=1) * GROUPS / np.maximum(masses, 1e-300)
    return np.log(masses[index // GROUPS]), chi_squares.reshape(count, -1).sum(axis=1) / 2


def _readings(posteriors: Posteriors, value: Array, mcse: Array, fixed: float = 0.0) -> Readings:
    mcse = np.hypot(mcse, fixed)
    trusted = posteriors.trusted & np.isfinite(value + mcse)
    ceiling = np.where(trusted, value + CLEAR * mcse, np.inf)
    return Readings(value, mcse, np.full(len(value), fixed), ceiling, trusted)
