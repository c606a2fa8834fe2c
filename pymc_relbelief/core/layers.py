"""Invertible steps that each bring draws closer to a standard normal.

A step is fitted to draws and, where they are known, their scores. Since the score of a standard
normal is minus the point, the regressions here lose their noise as the fit becomes exact.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import integrate, special

from pymc_relbelief.core.gaussian import Gaussian
from pymc_relbelief.core.laws import Array

KNOTS = np.linspace(-5.0, 5.0, 161)
SIGNIFICANCE = 4.0  # a coefficient survives when its square is this many times its variance


class Layer(Protocol):
    """Both directions also return the log volume by which `outward` expands."""

    def inward(self, values: Array, features: Array) -> tuple[Array, Array | float]:
        """Step towards the standard normal."""

    def outward(self, values: Array, features: Array) -> tuple[Array, Array | float]:
        """Step towards the draws."""

    def carry(self, scores: Array, before: Array, after: Array, features: Array) -> Array:
        """Turn the scores at `before` into those at its inward image `after`."""


@dataclass(frozen=True)
class Linear:
    """Removes a mean and a covariance."""

    gaussian: Gaussian

    def inward(self, values: Array, features: Array) -> tuple[Array, float]:
        """Whiten."""
        return self.gaussian.whiten(values), self.gaussian.log_determinant

    def outward(self, values: Array, features: Array) -> tuple[Array, float]:
        """Colour."""
        return self.gaussian.mean + self.gaussian.spread(values), self.gaussian.log_determinant

    def carry(self, scores: Array, before: Array, after: Array, features: Array) -> Array:
        """Whiten the scores."""
        return self.gaussian.whiten_scores(scores)


@dataclass(frozen=True)
class Conditional:
    """Removes a location and a log scale that are linear in orthonormal features."""

    location: Array
    log_scale: Array

    @classmethod
    def fit(cls, values: Array, scores: Array | None, features: Array) -> Conditional:
        """Alternate damped steps on the location and on the scale."""
        location = regress(features, values if scores is None else values + scores)
        log_scale = np.zeros_like(location)
        for _ in range(4):
            scale = np.exp(features @ log_scale)
            standard = (values - features @ location) / scale
            if scores is None:
                excess = np.minimum(np.abs(standard) / np.sqrt(2 / np.pi) - 1, 3)
            else:
                excess = 0.42 * np.log((standard**2 + 0.2) / ((scores * scale) ** 2 + 0.2))
            log_scale = regress(features, excess, log_scale)
            scale = np.exp(features @ log_scale)
            standard = (values - features @ location) / scale
            pull = standard if scores is None else standard + scores * scale
            # Where the scale is small a shift matters most. The cap keeps the step stable.
            pull = np.clip(pull, -4, 4) * np.minimum(scale, np.median(scale[::8], axis=0))
            location = regress(features, pull, location)
        return cls(location, log_scale)

    def inward(self, values: Array, features: Array) -> tuple[Array, Array]:
        """Standardise."""
        log_scale = features @ self.log_scale
        return (values - features @ self.location) * np.exp(-log_scale), log_scale.sum(axis=1)

    def outward(self, values: Array, features: Array) -> tuple[Array, Array]:
        """Restore the location and scale."""
        log_scale = features @ self.log_scale
        return values * np.exp(log_scale) + features @ self.location, log_scale.sum(axis=1)

    def carry(self, scores: Array, before: Array, after: Array, features: Array) -> Array:
        """Rescale the scores."""
        return scores * np.exp(features @ self.log_scale)


def regress(features: Array, targets: Array, start: Array | float = 0.0) -> Array:
    """Add least-squares steps to `start`, and shrink away the coefficients that are noise."""
    count = len(features)
    step = features.T @ targets / count
    variance = np.maximum(np.mean(targets**2, axis=0) - np.sum(step**2, axis=0), 0) / count
    total = start + step
    return total * np.maximum(1 - (SIGNIFICANCE * variance / (total**2 + 1e-300)) ** 2, 0)


@dataclass(frozen=True)
class Arcsinh:
    """Shortens the tails of some `columns`: a power law becomes exponential."""

    columns: Array
    centre: Array
    width: Array

    @classmethod
    def fit(cls, values: Array, scores: Array | None = None) -> Arcsinh:
        """Choose the columns with many far outliers, which their scores barely pull back."""
        low, middle, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
        far = np.abs(values - middle) > 2.5 * (high - low)
        heavy = (far.mean(axis=0) > 0.015) & (high > low)
        if scores is not None:
            heavy &= np.sum(far * scores * (middle - values), axis=0) < 4 * far.sum(axis=0)
        return cls(np.flatnonzero(heavy), middle[heavy], 0.7 * (high - low)[heavy])

    def inward(self, values: Array, features: Array | None = None) -> tuple[Array, Array]:
        """Shorten the tails."""
        result = values.copy()
        result[:, self.columns] = np.arcsinh((values[:, self.columns] - self.centre) / self.width)
        return result, np.log(self._slope(result)).sum(axis=1)

    def outward(self, values: Array, features: Array | None = None) -> tuple[Array, Array]:
        """Restore the tails."""
        result = values.copy()
        result[:, self.columns] = self.centre + self.width * np.sinh(values[:, self.columns])
        return result, np.log(self._slope(values)).sum(axis=1)

    def carry(
        self, scores: Array, before: Array, after: Array, features: Array | None = None
    ) -> Array:
        """Apply the chain rule, and add the gradient of the log volume."""
        result = scores.copy()
        result[:, self.columns] *= self._slope(after)
        result[:, self.columns] += np.tanh(after[:, self.columns])
        return result

    def _slope(self, tamed: Array) -> Array:
        return self.width * np.cosh(tamed[:, self.columns])


@dataclass(frozen=True)
class Marginal:
    """Removes the skew and tails of some `columns`, by tables of their quantiles at KNOTS."""

    columns: Array
    quantiles: Array  # (columns, knots)
    weights: Array  # of each column's score on `_shapes`

    @classmethod
    def fit(cls, values: Array, scores: Array | None) -> Marginal:
        """Regress each column's score on its value, and integrate that to a distribution."""
        rows, count = values.T, len(values)
        shapes = _shapes(rows)
        if scores is None:
            # Stein's identity gives the same moments without the scores.
            slopes = (_shapes(rows + 1e-5) - shapes) / 1e-5
            moments = np.mean(shapes * rows[:, None] - slopes, axis=2)
        else:
            excess = scores.T + rows
            moments = (shapes @ excess[:, :, None])[:, :, 0] / count
        gram = shapes @ shapes.transpose(0, 2, 1) / count
        identity = np.eye(gram.shape[1])
        gram += identity * (1e-13 * gram + (1 / count if scores is None else 1e-7))
        weights = np.linalg.solve(gram, moments[:, :, None])[:, :, 0]
        gain = np.sum(weights * moments, axis=1)
        left = 3.0 if scores is None else np.abs(np.mean(excess**2, axis=1) - gain)
        noise = len(identity) * left / count
        columns = np.flatnonzero((gain > 2 * noise) & (gain > 1e-5))
        weights = (weights * (1 - noise / gain)[:, None] ** (gain < 8 * noise)[:, None])[columns]
        return cls(columns, _quantiles(weights, values[:, columns]), weights)

    def inward(self, values: Array, features: Array) -> tuple[Array, Array]:
        """Look up each value's normal score."""
        result, volume = values.copy(), np.zeros(len(values))
        for column, table in zip(self.columns, self.quantiles, strict=True):
            cell = np.searchsorted(table[1:-1], values[:, column])
            slope = (np.diff(table) / np.diff(KNOTS))[cell]
            result[:, column] = KNOTS[cell] + (values[:, column] - table[cell]) / slope
            volume += np.log(slope)
        return result, volume

    def outward(self, values: Array, features: Array) -> tuple[Array, Array]:
        """Look up each normal score's value."""
        result = values.copy()
        cell, slope = self._cells(values[:, self.columns])
        start = self.quantiles[:, :-1] - slope * KNOTS[:-1]
        result[:, self.columns] = start.take(cell) + slope.take(cell) * values[:, self.columns]
        return result, np.log(slope).take(cell).sum(axis=1)

    def carry(self, scores: Array, before: Array, after: Array, features: Array) -> Array:
        """Keep what the fitted score leaves unexplained."""
        result = scores.copy()
        cell, slope = self._cells(after[:, self.columns])
        left = scores[:, self.columns] - _score(self.weights, before[:, self.columns].T).T
        result[:, self.columns] = slope.take(cell) * left - after[:, self.columns]
        return result

    def _cells(self, normals: Array) -> tuple[Array, Array]:
        spacing, cells = KNOTS[1] - KNOTS[0], len(KNOTS) - 1
        cell = np.clip((normals - KNOTS[0]) / spacing, 0, cells - 1).astype(int)
        return cell + cells * np.arange(len(self.columns)), np.diff(self.quantiles) / spacing


def _shapes(rows: Array) -> Array:
    """Return scores of Gaussian, exponential and power tails, on either side: (rows, 7, points)."""
    rows = np.ascontiguousarray(rows)
    root = np.sqrt(1 + rows**2 / 3)
    bump = 1 / root
    sign = rows * bump
    return np.stack([np.ones_like(rows), rows, root, sign, bump, sign * bump, bump**2], axis=1)


def _score(weights: Array, rows: Array) -> Array:
    return (weights[:, None] @ _shapes(rows))[:, 0] - rows


def _quantiles(weights: Array, values: Array) -> Array:
    low, high = np.arcsinh(values.min(axis=0))[:, None], np.arcsinh(values.max(axis=0))[:, None]
    grid = low - 1.5 + (high - low + 3) * np.linspace(0, 1, 400)
    # Beyond the draws the regression says nothing, so the tail decays as it did at their edge.
    edge = np.clip(grid, low, high)
    slope = _score(weights, np.sinh(edge)) * np.cosh(edge) + np.tanh(edge)
    slope = np.where(grid < low, np.maximum(slope, 1), slope)
    slope = np.where(grid > high, np.minimum(slope, -1), slope)
    log = integrate.cumulative_trapezoid(slope, grid, initial=0)
    density = np.exp(log - log.max(axis=1, keepdims=True)) + 1e-14
    below = integrate.cumulative_trapezoid(density, initial=0) + density[:, :1] / 2
    normals = special.ndtri(below / (below[:, -1:] + density[:, -1:]))
    tables = [np.interp(KNOTS, *pair) for pair in zip(normals, grid, strict=True)]
    return np.sinh(np.reshape(tables, (-1, len(KNOTS))) + 1e-7 * KNOTS)
