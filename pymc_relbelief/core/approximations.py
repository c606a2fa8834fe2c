"""Large-sample approximations to the log marginal likelihood."""

import numpy as np
from scipy import optimize

from pymc_relbelief.core.gaussian import Gaussian, fit_gaussian
from pymc_relbelief.core.laws import Array, Density, Draws


def laplace(posterior: Density, draws: Draws) -> float:
    """Integrate the Gaussian that matches the log density at its mode."""
    mode, height, frame = _maximise(posterior, posterior, draws)
    steps = frame.spread(1e-4 * np.eye(len(mode)))
    above, below = (posterior.log_and_gradient(mode + sign * steps)[1] for sign in (1, -1))
    curvature = frame.whiten_scores(below - above) / 2e-4
    values = np.linalg.eigvalsh((curvature + curvature.T) / 2)
    if not values[0] > 1e-6:
        raise ValueError("The posterior has no smooth peak for method='laplace'. Use 'bridge'.")
    return float(height + frame.log_determinant + np.log(2 * np.pi / values).sum() / 2)


def schwarz(likelihood: Density, posterior: Density, draws: Draws, observations: float) -> float:
    """Return minus half of the BIC."""
    mode, height, _ = _maximise(likelihood, posterior, draws)
    return float(height - len(mode) * np.log(observations) / 2)


def _maximise(target: Density, posterior: Density, draws: Draws) -> tuple[Array, float, Gaussian]:
    """Climb from the best draw, in coordinates where the posterior is round."""
    if not posterior.continuous.all():
        raise ValueError("The approximations need continuous parameters. Use method='bridge'.")
    points = draws.thinned(2000)
    frame = fit_gaussian(points, posterior.log_and_gradient(points)[1])
    heights = target.log(points)
    start, base = points[heights.argmax()], heights.max()

    def objective(move: Array) -> tuple[float, Array]:
        value, gradient = target.log_and_gradient(start + frame.spread(move[None]))
        if not np.isfinite(value + gradient).all():
            return 1e10, np.zeros_like(move)
        return base - value[0], -frame.whiten_scores(gradient)[0]

    options = {"ftol": 1e-13, "gtol": 1e-7, "maxiter": 2000}
    found = optimize.minimize(objective, 0 * start, jac=True, method="L-BFGS-B", options=options)
    if np.abs(found.jac).max() > 1e-2:
        raise ValueError(
            "The approximation needs a smooth maximum, and none was found. Use method='bridge'."
        )
    return start + frame.spread(found.x[None])[0], float(base - found.fun), frame
