"""The log likelihood of many data sets at many points.

In an exponential family this table has a low rank: each data set's row is a combination of a few
others. That is detected numerically, so that the model is evaluated on those few alone.
"""

import numpy as np
from scipy import linalg

from pymc_relbelief.core.laws import Array
from pymc_relbelief.core.simulation.experiment import DataSets

PROBES = 64
SPARE_PROBES = 16  # beyond the rank, as proof that it is exact
RANK_TOLERANCE = 1e-11
CHECK_TOLERANCE = 1e-4
ENTRY_COST = 20  # array operations to form an entry and to weight by it


class LikelihoodTable:
    """Tabulates the log likelihood of the data sets, one a row."""

    def __init__(self, datasets: DataSets, probes: Array) -> None:
        self._datasets = datasets
        self._anchors, self._coefficients = np.zeros(0, int), np.zeros((0, 0))
        block = self._datasets.tabulate(np.arange(len(datasets)), probes[:PROBES])
        block = block[:, np.isfinite(block).all(axis=0)]
        if block.shape[1] <= SPARE_PROBES:
            return
        sizes = np.linalg.norm(block, axis=1, keepdims=True) + 1e-300
        block = block / sizes
        block /= np.linalg.norm(block, axis=0) + 1e-300
        triangle, order = linalg.qr(block.T, mode="r", pivoting=True)
        rank = np.sum(np.abs(triangle.diagonal()) > RANK_TOLERANCE * abs(triangle[0, 0]))
        if 0 < rank <= min(block.shape) - SPARE_PROBES:
            self._anchors = order[:rank]
            solved = linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank])
            self._coefficients = solved.T[np.argsort(order)] * sizes / sizes[self._anchors].T

    def __call__(self, rows: Array, points: Array) -> Array:
        """Return the table for some of the data sets."""
        if not 0 < len(self._anchors) < len(rows):
            return self._datasets.tabulate(rows, points)
        basis = self._datasets.tabulate(self._anchors, points)
        irregular = ~np.isfinite(basis).all(axis=0)
        table = self._coefficients[rows] @ np.where(irregular, 0, basis)
        self._datasets.meter.work += ENTRY_COST * table.size
        if irregular.any():
            table[:, irregular] = self._datasets.tabulate(rows, points[irregular])
        # Each row is checked where it matters most, and at one point besides.
        every = np.arange(len(rows))
        wrong = np.zeros(len(rows), bool)
        for columns in (table.argmax(axis=1), every % len(points)):
            exact = self._datasets.log_likelihood(rows, points[columns])
            wrong |= ~np.isclose(table[every, columns], exact, 1e-7, CHECK_TOLERANCE)
        if wrong.any():
            table[wrong] = self._datasets.tabulate(rows[wrong], points)
        return np.asarray(table)
