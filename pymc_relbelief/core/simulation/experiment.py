"""A model whose data are not yet seen, and batches of data sets simulated from it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pymc_relbelief.core.laws import Array, Draws, PointFunction, ScalarLaw

type PairFunction = Callable[[Array, Array], Array]  # points and data sets, paired row by row
GATHER_ELEMENTS = 2**18
COORDINATE_COST = 25  # of proposing one coordinate of a point
CALL_COST = 50_000
GRADIENT_COST = 3  # in evaluations


@dataclass(frozen=True)
class Experiment:
    """A prior, a likelihood and one scalar quantity. A data set is a flat row of floats."""

    marginal: Callable[[int, np.random.Generator], ScalarLaw]  # of what the quantity depends on
    complete: Callable[[Array, np.random.Generator], Array]  # draws the other parameters
    simulate: Callable[[Array, np.random.Generator], Array]
    log_likelihood: PairFunction
    log_joint: PairFunction
    log_joint_and_gradient: Callable[[Array, Array], tuple[Array, Array]]
    quantity: PointFunction
    quantity_gradient: Callable[[Array], tuple[Array, Array]]
    continuous: Array
    width: int  # of a data set
    discrete_data: bool
    cost: float  # array operations for one log joint density
    log_prior_mass: float = 0.0  # of the prior in `log_joint`; ratios do not need it


@dataclass
class Meter:
    """Counts array operations, from which the budgets follow."""

    work: float = 0.0


@dataclass(frozen=True)
class DataSets:
    """Data sets, each with the point that produced it."""

    experiment: Experiment
    data: Array
    origins: Array
    meter: Meter = field(default_factory=Meter)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, rows: Array | slice) -> DataSets:
        return replace(self, data=self.data[rows], origins=self.origins[rows])

    def log_likelihood(self, rows: Array, points: Array) -> Array:
        """Evaluate each point on the data set in `rows`."""
        return _finite(np.concatenate(self._chunks(self.experiment.log_likelihood, rows, points)))

    def tabulate(self, rows: Array, points: Array) -> Array:
        """Evaluate every point on each of the data sets `rows`."""
        step = max(GATHER_ELEMENTS // points.size, 1)
        parts = [
            self.log_likelihood(np.repeat(some, len(points)), np.tile(points, (len(some), 1)))
            for some in np.split(rows, np.arange(step, len(rows), step))
        ]
        return np.concatenate(parts).reshape(len(rows), -1)

    def log_joint(self, rows: Array, points: Array) -> Array:
        """Add the log prior."""
        return _finite(np.concatenate(self._chunks(self.experiment.log_joint, rows, points)))

    def log_joint_and_gradient(self, rows: Array, points: Array) -> tuple[Array, Array]:
        """Return the gradient too. It is zero wherever it is of no use."""
        parts = self._chunks(self.experiment.log_joint_and_gradient, rows, points, GRADIENT_COST)
        log, gradient = (np.concatenate(column) for column in zip(*parts, strict=True))
        usable = np.isfinite(log)[:, None] & np.isfinite(gradient) & self.experiment.continuous
        return _finite(log), np.where(usable, gradient, 0.0)

    def fingerprints(self, probes: Array) -> Array:
        """Return a number that is equal for data sets with proportional likelihoods."""
        raw = self.data @ np.sqrt(np.pi + np.arange(self.experiment.width))
        _, first, copies = np.unique(raw, return_index=True, return_inverse=True)
        logs = self.tabulate(first, probes)
        ratios = np.arcsinh(np.maximum(logs - logs.max(axis=1, keepdims=True), -1e300))
        marks = np.round(ratios @ np.sqrt(np.pi + np.arange(len(probes))), 7)
        # Where few probes could have made the data, only identical data sets count as equal.
        return np.where(np.isfinite(logs).mean(axis=1) < 0.5, raw[first], marks)[copies]

    def _chunks(self, function: Callable, rows: Array, points: Array, passes: int = 1) -> list[Any]:
        experiment = self.experiment
        each = experiment.cost + COORDINATE_COST * points.shape[1]
        self.meter.work += passes * (len(rows) * each + CALL_COST)
        size = max(GATHER_ELEMENTS // experiment.width, 4)
        return [
            function(points[i : i + size], self.data[rows[i : i + size]])
            for i in range(0, len(rows), size)
        ]


def pick(draws: Draws, count: int, rng: np.random.Generator) -> Array:
    """Choose `count` of the draws at random, repeating none until all are used."""
    return np.asarray(draws.points[np.resize(rng.permutation(len(draws.points)), count)])


def simulate(
    experiment: Experiment, origins: Array, rng: np.random.Generator, meter: Meter
) -> tuple[DataSets, Array]:
    """Simulate one data set from each point, and mark those that succeeded."""
    data = simulate_or_nan(experiment.simulate, origins, experiment.width, rng)
    succeeded = np.isfinite(data).all(axis=1) & np.isfinite(origins).all(axis=1)
    datasets = DataSets(experiment, data, origins, meter)
    rows = np.flatnonzero(succeeded)
    if len(rows):
        succeeded[rows] = np.isfinite(datasets.log_likelihood(rows, origins[rows]))
    return datasets, succeeded


def simulate_or_nan(
    simulate: Callable[[Array, np.random.Generator], Array],
    points: Array,
    width: int,
    rng: np.random.Generator,
) -> Array:
    """NumPy refuses a whole batch for one invalid parameter, so halve it until that is found."""
    try:
        return simulate(points, rng)
    except ValueError, OverflowError:
        if len(points) == 1:
            return np.full((1, width), np.nan)
        halves = np.array_split(points, 2)
        return np.concatenate([simulate_or_nan(simulate, half, width, rng) for half in halves])


def _finite(log: Array) -> Array:
    return np.where(np.isfinite(log), log, -np.inf)
