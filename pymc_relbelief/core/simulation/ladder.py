"""Spend on each data set only what it takes to tell its side of the threshold."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.simulation.experiment import DataSets
from pymc_relbelief.core.simulation.statistics import CLEAR, Readings
from pymc_relbelief.core.simulation.weighing import (
    MIN_EFFECTIVE_DRAWS,
    Estimator,
    Posteriors,
    Targets,
)

BLOCK_ELEMENTS = 2**21
EXACT = 1e-9

type Statistic = Callable[[Estimator, Array, Posteriors, Targets], Readings]


@dataclass(frozen=True)
class Cases:
    """Data sets, each with its question. A NaN threshold asks for the best value."""

    datasets: DataSets
    targets: Targets
    thresholds: Array
    weighty: Array  # it holds enough probability that a tie would matter

    def __len__(self) -> int:
        return len(self.thresholds)

    def __getitem__(self, rows: Array) -> Cases:
        return Cases(
            self.datasets[rows], self.targets[rows], self.thresholds[rows], self.weighty[rows]
        )


def read(build: Callable[[Cases], Estimator], statistic: Statistic, cases: Cases) -> Readings:
    """Read the statistic of each case, in blocks that bound the memory."""
    readings = Readings.unknown(len(cases))
    dimension = cases.datasets.origins.shape[1]
    for rows in _blocks(np.arange(len(cases)), 4 * dimension**2 + 128 * dimension):
        readings[rows] = _refine(build(cases[rows]), statistic, cases[rows])
    return readings


def _refine(estimator: Estimator, statistic: Statistic, cases: Cases) -> Readings:
    readings = Readings.unknown(len(cases))
    effective, enough = np.zeros((2, len(cases)))
    pending, (*_, usual, finest) = np.arange(len(cases)), estimator.efforts
    width = cases.datasets.origins.shape[1] * estimator.own_points
    for count in estimator.efforts:
        if count == finest:
            pending = pending[cases.weighty[pending] & readings.trusted[pending]]
        # Data sets with the same target share the draws of its conditional prior.
        pending = pending[np.argsort(cases.targets.index[pending], kind="stable")]
        for rows in _blocks(pending, count * (2 + width)):
            posteriors = estimator.posteriors(rows, count)
            readings[rows] = statistic(estimator, rows, posteriors, cases.targets[rows])
            effective[rows] = posteriors.effective
        if count == estimator.efforts[0] and readings.trusted.sum() > 16:
            # Noise that is small next to the statistic's spread moves no probability.
            spread = np.ptp(np.quantile(readings.value[readings.trusted], [0.5, 0.9]))
            enough[~cases.weighty] = estimator.precision * min(spread, 1)
        below = readings.ceiling < cases.thresholds
        above = readings.value - CLEAR * readings.mcse > cases.thresholds
        finished = readings.mcse <= np.maximum(1.1 * readings.fixed_mcse + EXACT, enough)
        # Equal draws give at least 1, so an estimate of 1 promises nothing.
        hopeless = (effective - 1) * usual / count < MIN_EFFECTIVE_DRAWS / 2
        hopeless = effective == 0 if estimator.own_points else hopeless
        pending = pending[~(below | readings.trusted & (above | finished) | hopeless)[pending]]
    rough = below & ~readings.trusted
    return replace(
        readings,
        value=np.where(rough, -np.inf, readings.value),
        mcse=np.where(rough, 0.0, readings.mcse),
        trusted=readings.trusted | below,
    )


def _blocks(rows: Array, elements_each: int) -> list[Array]:
    return (
        np.array_split(rows, -(-len(rows) // max(BLOCK_ELEMENTS // elements_each, 1)))
        if len(rows)
        else []
    )
