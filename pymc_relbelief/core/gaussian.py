"""A Gaussian fitted to points and to the gradient of the log density at them."""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.laws import Array

MAX_SCORE = 1e30  # over the points' spread; up a funnel's wall, squares of scores would overflow
CLIP = 2.5  # in widths of the central 80%: 6.4 standard deviations of a Gaussian


@dataclass(frozen=True)
class Gaussian:
    """A standard normal, stretched along orthonormal `axes`, then scaled and shifted."""

    mean: Array
    scale: Array
    axes: Array  # (dimension, rank)
    stretch: Array

    @property
    def log_determinant(self) -> float:
        """The log volume by which `spread` expands."""
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum())

    def spread(self, normals: Array) -> Array:
        """Give standard normal rows this covariance."""
        return self._stretched(normals, self.stretch) * self.scale

    def whiten(self, points: Array) -> Array:
        """Map this Gaussian to the standard normal."""
        return self._stretched((points - self.mean) / self.scale, 1 / self.stretch)

    def whiten_scores(self, scores: Array) -> Array:
        """Turn gradients into gradients with respect to the whitened points."""
        return self._stretched(scores * self.scale, self.stretch)

    def times_covariance(self, rows: Array) -> Array:
        """Multiply each row by the covariance matrix."""
        return self._stretched(rows * self.scale, self.stretch**2) * self.scale

    def over_covariance(self, rows: Array) -> Array:
        """Multiply each row by the inverse of the covariance matrix."""
        return self._stretched(rows / self.scale, self.stretch**-2) / self.scale

    def leading(self, rank: int) -> Gaussian:
        """Keep only the `rank` most distorted axes."""
        kept = np.argsort(-np.abs(np.log(self.stretch)))[:rank]
        return Gaussian(self.mean, self.scale, self.axes[:, kept], self.stretch[kept])

    def _stretched(self, rows: Array, stretch: Array) -> Array:
        if not len(stretch):
            return rows
        return rows + (rows @ self.axes * (stretch - 1)) @ self.axes.T


def fit_gaussian(
    points: Array, scores: Array, reach: float = 2.0, correlated: bool = True
) -> Gaussian:
    """Minimise the Fisher divergence from the density that has these `scores` at these `points`.

    The covariance is the geometric mean of the points' covariance and the inverse of the
    scores', which is exact for a Gaussian. Walls and flat stretches do not show in the scores,
    so a coordinate whose scores ask for more than `reach` times the spread of its points is
    fitted by its moments.
    """
    usable = np.isfinite(scores).all(axis=1, keepdims=True)
    points = winsorise(points)
    centre = points.mean(axis=0)
    points = points - centre
    width = np.maximum(points.std(axis=0), np.maximum(1e-14 * np.abs(centre), 1e-100))
    steepest = MAX_SCORE / width
    scores = winsorise(np.where(usable, scores, 0.0).clip(-steepest, steepest))
    drift = scores.mean(axis=0)
    scores = scores - drift
    slope = scores.std(axis=0)
    flat = width * slope * reach**2 < 1
    scores = np.where(flat, -points / width**2, scores)
    scale = np.sqrt(width / np.where(flat, 1 / width, slope))
    shape = Gaussian(centre, scale, *_axes(points / scale, scores * scale, correlated))
    shift = shape.times_covariance(np.where(flat, 0.0, drift))
    return Gaussian(centre + shift, scale, shape.axes, shape.stretch)


def winsorise(values: Array) -> Array:
    """Pull in each column's outliers, leaving a Gaussian sample as it is."""
    low, high = central_range(values)
    margin = np.where((high > low) & (len(values) >= 16), CLIP * (high - low), np.inf)
    return np.clip(values, (low + high) / 2 - margin, (low + high) / 2 + margin)


def central_range(values: Array) -> tuple[Array, Array]:
    """Return the ends of each column's central 80%."""
    ordered = np.sort(values[:: 1 + len(values) // 512], axis=0)
    return ordered[len(ordered) // 10], ordered[-1 - len(ordered) // 10]


def _axes(points: Array, scores: Array, correlated: bool) -> tuple[Array, Array]:
    count, dimension = points.shape
    if dimension < 2 or not correlated:
        return np.zeros((dimension, 0)), np.zeros(0)
    if 2 * count < dimension:
        span = np.linalg.qr(np.concatenate([points, scores]).T)[0]
        axes, stretch = _solve(points @ span, scores @ span, dimension)
        return span @ axes, stretch
    return _solve(points, scores, dimension)


def _solve(points: Array, scores: Array, dimension: int) -> tuple[Array, Array]:
    count, rank = points.shape
    # These products are symmetric for a Gaussian, which needs no ridge however few the points.
    products = points[:64] @ scores[:64].T
    np.fill_diagonal(products, 0)
    misfit = np.sum((products - products.T) ** 2) / (np.sum(products**2) + 1e-300)
    crowding = dimension / count
    ridge = 1e-7 + 4 * misfit * crowding * min(crowding, 1)
    values, vectors = np.linalg.eigh(scores.T @ scores / count)
    roots = np.sqrt(np.maximum(values, 0) + ridge)
    turned = points @ vectors
    middle = (turned.T @ turned / count + ridge * np.eye(rank)) * np.outer(roots, roots)
    values, inner = np.linalg.eigh(middle)
    factor = (vectors / roots) @ inner * np.maximum(values, ridge**2) ** 0.25
    values, axes = np.linalg.eigh(factor @ factor.T)
    return axes, np.sqrt(np.maximum(values, 1e-14 * values[-1]))
