"""A proposal for the coordinates that hold integers."""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.laws import Array

MAX_BINS = 128


@dataclass(frozen=True)
class Histograms:
    """Independent laws, one a coordinate, each uniform on the integers within a bin."""

    edges: list[Array]
    cumulative: list[Array]

    @classmethod
    def fit(cls, values: Array) -> "Histograms":
        """Cover the range that was seen. Values beyond it might not be valid indices."""
        edges, cumulative = [], []
        for column in values.T:
            ends = np.arange(column.min(), min(column.max(), column.min() + MAX_BINS) + 1)
            if len(ends) > MAX_BINS:
                ends = np.unique(np.quantile(column, np.linspace(0, 1, 33)[:-1], method="lower"))
            edges.append(np.append(ends, column.max() + 1))
            counts = np.histogram(column, edges[-1])[0] + 0.5
            cumulative.append(np.append(0, np.cumsum(counts)) / counts.sum())
        return cls(edges, cumulative)

    def draw(self, uniforms: Array) -> Array:
        """Invert each coordinate's distribution function."""
        values = np.empty_like(uniforms)
        for index, (edges, cumulative) in enumerate(zip(self.edges, self.cumulative, strict=True)):
            values[:, index] = np.floor(np.interp(uniforms[:, index], cumulative, edges))
        return values

    def log(self, values: Array) -> Array:
        """Return the log probability of each row."""
        total = np.zeros(len(values))
        for column, edges, cumulative in zip(values.T, self.edges, self.cumulative, strict=True):
            logs = np.log(np.diff(cumulative) / np.diff(edges))
            total += np.r_[-np.inf, logs, -np.inf][np.searchsorted(edges, column, side="right")]
        return total
