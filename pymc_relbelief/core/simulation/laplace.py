"""Importance sampling from a Student t fitted to each data set's own posterior.

Its cost does not grow with the information in the data, but it needs one smooth mode.
"""

from collections.abc import Callable

import numpy as np
from scipy import special
from scipy.stats import qmc

from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.simulation.charts import Chart, Slider
from pymc_relbelief.core.simulation.experiment import DataSets
from pymc_relbelief.core.simulation.modes import Ellipsoids, find_modes
from pymc_relbelief.core.simulation.weighing import (
    GROUPS,
    Numerators,
    Posteriors,
    Targets,
    Weights,
    count_inside,
    either,
)

QUASI_FROM = 512  # with fewer draws, the spread of a few groups is too noisy an error
MIN_EFFICIENCY = 0.3  # a poorer proposal tends to miss mass that its weights do not reveal
FAR = 6.0  # nats below the threshold at which a rough numerator decides


class Laplace:
    """Estimate m(x) on the whole space, and m(x | λ) on the level set."""

    efforts: tuple[int, ...] = (32, 128, 512, 2048, 16384)
    precision = 0.04
    own_points = True

    def __init__(
        self, datasets: DataSets, slider: Slider | None, spread: Array, rng: np.random.Generator
    ) -> None:
        self._datasets, self._slider, self._spread, self._rng = datasets, slider, spread, rng
        self._fit = find_modes(datasets.log_joint_and_gradient, datasets.origins, spread)
        self._levels = np.full(len(datasets), np.nan)
        self._chart: Chart | None = None
        self._standard: dict[tuple[int, int], Array] = {}

    def aim(self, targets: Targets) -> Laplace:
        """Fit a proposal on each data set's level set."""
        self._levels = targets.each(lambda condition: condition.level)
        if self._slider is None or np.isnan(self._levels).all():
            return self
        fit, every = self._fit, np.arange(len(self._datasets))
        level, gradient = self._slider.level_and_gradient(fit.centre)
        levels = np.where(np.isnan(self._levels), level, self._levels)
        # Start from the Gaussian's conditional mean, unless the level is too far for that.
        normal = np.einsum("mij,mi->mj", fit.root, gradient)
        size = np.linalg.norm(normal, axis=1)
        distance = np.nan_to_num((levels - level) / size**2).clip(-4 / size, 4 / size)
        near = fit.centre + np.nan_to_num(np.einsum("mij,mj,m->mi", fit.root, normal, distance))
        self._chart = chart = Chart(self._datasets, self._slider, near, levels)
        starts = np.zeros((len(every), chart.kept.sum()))
        self._chart_fit = find_modes(chart.log_and_gradient, starts, self._spread[chart.kept])
        return self

    def posteriors(self, rows: Array, count: int) -> Posteriors:
        """Draw from each proposal, then improve it for the next effort."""
        datasets = self._datasets
        points, weights, sound = self._weigh(
            datasets.log_joint, self._fit, rows, count, datasets.origins[rows]
        )
        flat, shape = points.reshape(-1, points.shape[2]), weights.log.shape
        return Posteriors(
            weights,
            weights.effective * self._fit.found[rows],
            sound,
            lambda: datasets.experiment.quantity(flat).reshape(shape),
            lambda: datasets.log_likelihood(np.repeat(rows, count), flat).reshape(shape),
            lambda: (weights.log_mean - datasets.experiment.log_prior_mass, np.zeros(len(rows))),
        )

    def numerators(self, rows: Array, posteriors: Posteriors, targets: Targets) -> Numerators:
        """Integrate over each level set, or count the draws in a set that has mass."""
        if self._chart is None:
            return count_inside(posteriors, targets)
        origins = self._chart.coordinates(rows, self._datasets.origins[rows])
        count = posteriors.weights.log.shape[1]
        _, weights, sound = self._weigh(self._chart.log, self._chart_fit, rows, count, origins)
        log_prior = targets.each(lambda condition: condition.log_prior)
        log_ratio = weights.log_mean - log_prior - posteriors.weights.log_mean
        found = self._chart_fit.found[rows]
        on_level = Numerators(
            np.where((found & sound)[:, None], weights.log - log_prior[:, None], -np.inf),
            targets.each(lambda condition: condition.mcse),
            np.where(found, np.exp(log_ratio + FAR), np.inf),
        )
        has_mass = np.isnan(self._levels[rows])
        if not has_mass.any():
            return on_level
        return either(has_mass, count_inside(posteriors, targets), on_level)

    def _weigh(
        self,
        log_density: Callable[[Array, Array], Array],
        fit: Ellipsoids,
        rows: Array,
        count: int,
        origins: Array,
    ) -> tuple[Array, Weights, Array]:
        dimension = origins.shape[1]
        groups = GROUPS if count >= QUASI_FROM else count
        at_origin = log_density(rows, origins)
        if not dimension:
            return (
                origins,
                Weights(np.repeat(at_origin[:, None], count, 1), groups),
                fit.found[rows],
            )
        if (count, dimension) not in self._standard:
            self._standard[count, dimension] = _student_points(count, dimension, self._rng)
        standard = self._standard[count, dimension]
        # Mirroring at random keeps the data sets from sharing the errors of the same points.
        fit.root[rows] *= self._rng.choice([-1, 1], (len(rows), 1, dimension))
        points = fit.centre[rows, None] + standard @ fit.root[rows].transpose(0, 2, 1)
        log = log_density(np.repeat(rows, count), points.reshape(-1, dimension))
        volume = fit.log_volume(rows)
        weights = Weights(log.reshape(-1, count) + volume[:, None] - _log_student(standard), groups)
        # The point that made the data lies where the posterior has mass. If it would outweigh
        # many draws, then the proposal misses that part.
        at_origin = at_origin + volume - _log_student(fit.whiten(rows, origins))
        sound = at_origin < weights.log_mean + np.log(count / 4)
        sound &= weights.effective >= MIN_EFFICIENCY * count
        _match_moments(fit, rows, standard, weights)
        return points, weights, sound


def count_rival_modes(datasets: DataSets, starts: Array, spread: Array) -> int:
    """Count the data sets for which `starts` lead to a second mode of comparable mass."""
    own, other = (
        find_modes(datasets.log_joint_and_gradient, points, spread)
        for points in (datasets.origins, starts)
    )
    apart = np.linalg.norm(own.whiten(np.arange(len(starts)), other.centre), axis=1) > 3
    lead = own.log + own.log_volume() - other.log - other.log_volume()
    return int(np.sum(own.found & other.found & apart & (lead < 3)))


def _freedom(dimension: int) -> float:
    return 4.0 + dimension


def _student_points(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Return GROUPS independent quasi-random sets, one after another."""
    net = qmc.Sobol(dimension + 1, scramble=False).random(count // GROUPS)
    shifts = rng.integers(2**52, size=(GROUPS, 1, dimension + 1))
    uniforms = (((net * 2**52).astype(np.int64) ^ shifts).reshape(count, -1) + 0.5) / 2**52
    freedom = _freedom(dimension)
    if dimension == 1:
        return np.asarray(special.stdtrit(freedom, uniforms[:, :1]))
    radii = np.sqrt(freedom / special.chdtri(freedom, uniforms[:, :1]))
    return np.asarray(radii * special.ndtri(uniforms[:, 1:]))


def _log_student(points: Array) -> Array:
    dimension = points.shape[1]
    freedom = _freedom(dimension)
    power = (freedom + dimension) / 2
    constant = special.gammaln(power) - special.gammaln(freedom / 2)
    constant -= dimension / 2 * np.log(freedom * np.pi)
    return np.asarray(constant - power * np.log1p(np.sum(points**2, axis=1) / freedom))


def _match_moments(fit: Ellipsoids, rows: Array, standard: Array, weights: Weights) -> None:
    """Move each proposal towards the weighted moments, as far as their precision warrants."""
    count, dimension = standard.shape
    shares, effective = weights.relative / count, weights.effective[:, None]
    mean = shares @ standard
    second = (shares[:, None] * standard.T) @ standard - mean[:, :, None] * mean[:, None]
    pull = (effective / (effective + 10 + dimension**2))[:, :, None]
    factor = np.linalg.cholesky(pull * second + (1 - pull) * np.eye(dimension))
    shift = mean * effective / (effective + dimension)
    fit.centre[rows] += np.einsum("mij,mj->mi", fit.root[rows], shift)
    fit.root[rows] = fit.root[rows] @ factor
