"""RB = m(x | λ) / m(x), with one set of prior draws for all the data sets.

It assumes nothing about the posterior's shape, but needs data that are weak next to the prior.
"""

import numpy as np

from pymc_relbelief.core.laws import Array, Draws
from pymc_relbelief.core.simulation.experiment import DataSets, pick
from pymc_relbelief.core.simulation.likelihood_table import LikelihoodTable
from pymc_relbelief.core.simulation.weighing import Numerators, Posteriors, Targets, Weights

MIN_TERMS = 24
MANY, FEW_DRAWS = 32, 4096


class SharedDraws:
    """Average the likelihood over draws of the prior and of the conditional prior."""

    efforts: tuple[int, ...] = (512, 2048, 16384, 32768)
    precision = 0.1
    own_points = False

    def __init__(self, datasets: DataSets, prior: Draws, rng: np.random.Generator) -> None:
        self._datasets, self._experiment, self._rng = datasets, datasets.experiment, rng
        self._prior = prior
        self._points = self._draw(self.efforts[0])
        self._table = LikelihoodTable(datasets, self._points)

    def posteriors(self, rows: Array, count: int) -> Posteriors:
        """Weight the prior draws by each data set's likelihood."""
        if len(self._points) != count:
            self._points = self._draw(count)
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
        count, repeats = log.shape[1], np.ones(len(rows), int)
        for index in np.unique(targets.index):
            asked = targets.index == index
            # Draws that few data sets share are dear.
            size = count if asked.sum() >= MANY else min(count, FEW_DRAWS)
            drawn = self._experiment.complete(
                targets.conditions[index].draw(size, self._rng), self._rng
            )
            log[asked] = np.tile(self._table(rows[asked], drawn), count // size)
            repeats[asked] = count // size
        # The draws repeat a finite set of points, whose own error remains.
        spread = np.maximum(count / np.maximum(Weights(log, count).effective, 1) - 1, 0)
        points = targets.each(lambda condition: condition.effective_points)
        mcse = np.sqrt(spread * (1 / points + (repeats - 1) / count))
        return Numerators(log, mcse, 5 * repeats / posteriors.effective, repeats)

    def _draw(self, count: int) -> Array:
        return self._experiment.complete(pick(self._prior, count, self._rng), self._rng)
