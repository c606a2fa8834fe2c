"""A proposal for the coordinates that hold integers."""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.laws import Array

MAX_BINS = 128
UNSEEN_SHARE = 0.1  # of the proposals, for values outside the range that was seen


@dataclass(frozen=True)
class Histograms:
    """Independent laws, one a coordinate, each uniform on the integers within a bin."""

    edges: list[Array]
    cumulative: list[Array]

    @classmethod
    def fit(cls, values: Array) -> Histograms:
        """Cover the range that was seen, and thinly the values around it.

        Chains can miss a small, distant mode, as of a change point.
        """
        edges, cumulative = [], []
        for column in values.T:
            low, high = column.min(), column.max()
            ends = np.arange(low, min(high, low + MAX_BINS) + 1)
            if len(ends) > MAX_BINS:
                ends = np.unique(np.quantile(column, np.linspace(0, 1, 33)[:-1], method="lower"))
            seen = np.append(ends, high + 1)
            counts = np.histogram(column, seen)[0] + 0.5
            margin = np.full(2, UNSEEN_SHARE * len(column) / values.shape[1] / 2)
            reach = min(8 * (high - low), MAX_BINS + high - low) if high > low + 1 else 1
            edges.append(np.concatenate([[low - reach], seen, [high + 1 + reach]]))
            counts = np.concatenate([margin[:1], counts, margin[1:]])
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
