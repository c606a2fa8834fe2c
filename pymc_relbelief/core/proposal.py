"""A map from the standard normal to a density, fitted to its draws and scores."""

from dataclasses import dataclass

import numpy as np

from pymc_relbelief.core.gaussian import Gaussian, fit_gaussian
from pymc_relbelief.core.laws import Array


@dataclass(frozen=True)
class Transport:
    """Both directions also return the log volume of the map from normals to points."""

    gaussian: Gaussian

    def to_normals(self, points: Array) -> tuple[Array, Array]:
        """Map points to what should be standard normals."""
        return self.gaussian.whiten(points), np.full(len(points), self.gaussian.log_determinant)

    def to_points(self, normals: Array) -> tuple[Array, Array]:
        """Invert `to_normals`."""
        points = self.gaussian.mean + self.gaussian.spread(normals)
        return points, np.full(len(points), self.gaussian.log_determinant)


def fit_transport(points: Array, scores: Array, log: Array, thorough: bool) -> Transport:
    """Fit the map."""
    return Transport(fit_gaussian(points, scores))
