"""Hamiltonian Monte Carlo on many posteriors at once, each with its own metric and step."""

import numpy as np

from pymc_relbelief.core.gaussian import fit_gaussian
from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.simulation.experiment import DataSets

CHAINS = 4
WINDOWS = (6, 8, 12, 20, 34)  # iterations between fits of the metric
TARGET_ACCEPTANCE = 0.85
DURATION = 2.0  # of a trajectory, in standard deviations
LEAPS = 10
DIVERGENCE = 1000.0
MAX_HOPS = 16


class Chains:
    """CHAINS chains for each data set. Arrays have the axes data set, chain, coordinate."""

    def __init__(self, datasets: DataSets, prior: Array, rng: np.random.Generator) -> None:
        self._datasets, self._rng, self._prior = datasets, rng, prior
        self._free = datasets.experiment.continuous
        every = np.arange(len(datasets))
        # The point that made the data needs no burn-in, unless it was pushed towards a bound.
        usual = np.clip(datasets.origins, prior.min(axis=0), prior.max(axis=0))
        gain = datasets.log_joint(every, usual) - datasets.log_joint(every, datasets.origins)
        starts = np.where((gain > 0)[:, None], usual, datasets.origins)
        self._points = np.repeat(starts[:, None], CHAINS, axis=1)
        self._log, self._gradient = self._evaluate(every, self._points)
        widths = 1 / np.maximum(np.abs(self._gradient[:, 0]), 1 / prior.std(axis=0)[self._free])
        self._root = np.minimum(widths, 1)[:, :, None] * np.eye(self._free.sum())
        self._step = np.full(len(every), DURATION / LEAPS)
        self.divergences = np.zeros(len(every))
        for window in WINDOWS:
            self._fit_metrics(*self._run(every, window, adapt=True))
        self._run(every, 10, adapt=True)
        self.divergences[:] = 0

    def draw(self, rows: Array, length: int) -> Array:
        """Continue the chains of some data sets; the axes are data set, chain, draw, coordinate."""
        return self._run(rows, length, adapt=False)[0]

    def _run(self, rows: Array, length: int, adapt: bool) -> tuple[Array, Array]:
        points, gradients = [], []
        for iteration in range(length):
            if self._free.any():
                self._glide(rows, 2 / np.sqrt(1 + iteration) if adapt else 0.0)
            if not self._free.all():
                self._hop(rows)
            points.append(self._points[rows])
            gradients.append(self._gradient[rows] if adapt else np.zeros((0, 0)))
        return np.stack(points, axis=2), np.stack(gradients, axis=2)

    def _evaluate(self, rows: Array, points: Array) -> tuple[Array, Array]:
        pairs = np.repeat(rows, CHAINS), points.reshape(-1, points.shape[2])
        if not self._free.any():
            return self._datasets.log_joint(*pairs).reshape(-1, CHAINS), points[..., :0]
        log, gradient = self._datasets.log_joint_and_gradient(*pairs)
        return log.reshape(-1, CHAINS), gradient.reshape(points.shape)[..., self._free]

    def _glide(self, rows: Array, rate: float) -> None:
        root, points = self._root[rows], self._points[rows]
        across = np.ascontiguousarray(root.transpose(0, 2, 1))
        step = self._step[rows, None, None] * self._rng.uniform(0.5, 1.3, (len(rows), CHAINS, 1))
        momentum = self._rng.standard_normal(self._gradient[rows].shape)
        energy = np.sum(momentum**2, axis=2) / 2 - self._log[rows]
        momentum += step / 2 * (self._gradient[rows] @ root)
        for leap in range(LEAPS, 0, -1):
            points[..., self._free] += step * (momentum @ across)
            log, gradient = self._evaluate(rows, np.nan_to_num(points, copy=False))
            momentum += step * (0.5 if leap == 1 else 1.0) * (gradient @ root)
        gain = np.nan_to_num(energy - np.sum(momentum**2, axis=2) / 2 + log, nan=-np.inf)
        self.divergences[rows] += np.sum(gain < -DIVERGENCE, axis=1)
        miss = np.exp(np.minimum(gain, 0)).mean(axis=1) - TARGET_ACCEPTANCE
        self._step[rows] = np.minimum(self._step[rows] * np.exp(rate * miss), DURATION / LEAPS)
        moved = self._accept(rows, points, log, gain)
        self._gradient[rows] = np.where(moved[..., None], gradient, self._gradient[rows])

    def _hop(self, rows: Array) -> None:
        """Move integers by one, or by the difference of two prior draws. Both are symmetric."""
        integers, shape = np.flatnonzero(~self._free), (len(rows), CHAINS)
        dataset, chain = np.indices(shape)
        for _ in range(min(4 * len(integers), MAX_HOPS)):
            which = self._rng.choice(integers, shape)
            ends = self._prior[self._rng.integers(len(self._prior), size=(2, *shape)), which]
            far = np.round((ends[0] - ends[1]) * self._rng.random(shape) ** 2)
            points = self._points[rows]
            reached = points[dataset, chain, which] + np.where(
                far == 0, self._rng.choice([-1, 1], shape), far
            )
            points[dataset, chain, which] = reached
            pairs = np.repeat(rows, CHAINS), points.reshape(-1, points.shape[2])
            log = self._datasets.log_joint(*pairs).reshape(shape)
            self._accept(rows, points, log, log - self._log[rows])
        self._gradient[rows] = self._evaluate(rows, self._points[rows])[1]

    def _accept(self, rows: Array, points: Array, log: Array, gain: Array) -> Array:
        moved = -self._rng.standard_exponential(gain.shape) < gain
        self._points[rows] = np.where(moved[..., None], points, self._points[rows])
        self._log[rows] = np.where(moved, log, self._log[rows])
        return np.asarray(moved)

    def _fit_metrics(self, points: Array, gradients: Array) -> None:
        dimension = self._free.sum()
        for row in range(len(points) if dimension else 0):
            drawn = points[row][..., self._free].reshape(-1, dimension)
            if len(np.unique(drawn[:, 0])) > 2 * CHAINS:
                fit = fit_gaussian(drawn, gradients[row].reshape(-1, dimension), reach=4.0)
                self._root[row] = fit.spread(np.eye(dimension)).T
                self._step[row] = max(self._step[row], 0.1 * DURATION / LEAPS)
