"""RB = m(x | λ) / m(x), with one set of prior draws for all the data sets.

It assumes nothing about the posterior's shape, but needs data that are weak next to the prior.
"""

import numpy as np

from pymc_relbelief.core.laws import Array, Draws
from pymc_relbelief.core.simulation.experiment import DataSets, pick
from pymc_relbelief.core.simulation.weighing import Numerators, Posteriors, Targets, Weights

MIN_TERMS = 24


class SharedDraws:
    """Average the likelihood over draws of the prior and of the conditional prior."""

    efforts = (512, 2048, 8192, 16384)
    precision = 0.04
    adapts = False

    def __init__(self, datasets: DataSets, prior: Draws, rng: np.random.Generator) -> None:
        self._datasets, self._experiment, self._rng = datasets, datasets.experiment, rng
        self._prior = prior
        self._points = np.zeros((0, 0))

    def posteriors(self, rows: Array, count: int) -> Posteriors:
        """Weight the prior draws by each data set's likelihood."""
        if len(self._points) != count:
            drawn = pick(self._prior, count, self._rng)
            self._points = self._experiment.complete(drawn, self._rng)
        points = self._points
        weights = Weights(self._table(rows, points), count)
        at_origin = self._datasets.log_likelihood(rows, self._datasets.origins[rows])
        return Posteriors(
            weights,
            weights.effective,
            # The point that made the data must not outweigh a large share of the draws.
            (at_origin < weights.log_mean + np.log(count / 4)) & (weights.effective >= MIN_TERMS),
            lambda: np.broadcast_to(self._experiment.quantity(points), weights.log.shape),
            lambda: weights.log,
            lambda: (weights.log_mean, np.zeros(len(rows))),
        )

    def numerators(self, rows: Array, posteriors: Posteriors, targets: Targets) -> Numerators:
        """Return the likelihood at draws of each target's conditional prior."""
        log = np.empty_like(posteriors.weights.log)
        count = log.shape[1]
        for index in np.unique(targets.index):
            drawn = targets.conditions[index].draw(count, self._rng)
            asked = targets.index == index
            log[asked] = self._table(rows[asked], self._experiment.complete(drawn, self._rng))
        # The draws repeat a finite set of points, whose own error remains.
        spread = count / np.maximum(Weights(log, count).effective, 1) - 1
        points = targets.each(lambda condition: condition.effective_points)
        return Numerators(log, np.sqrt(np.maximum(spread, 0) / points), 5 / posteriors.effective)

    def _table(self, rows: Array, points: Array) -> Array:
        pairs = np.repeat(rows, len(points)), np.tile(points, (len(rows), 1))
        return self._datasets.log_likelihood(*pairs).reshape(len(rows), -1)
