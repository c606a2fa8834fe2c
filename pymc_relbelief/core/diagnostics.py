"""Checks of the draws that every estimate rests on."""

import numpy as np
from arviz_stats.base import array_stats

from pymc_relbelief.core.estimates import FEW_CHAINS, batch_noise, mean_square
from pymc_relbelief.core.laws import Array, Density, Draws

MAX_R_HAT = 1.05
MIN_ESS = 100
TAIL_SHARES = 0.005, 0.03  # of the draws; one chain that sticks in a neck may fill the first
MAX_CONFIRMED = 6  # coordinates


def convergence(values: Array, chains: int) -> str:
    """Return "r_hat", "low_ess" or "ok" for one series, stored chain after chain."""
    if not chains or len(values) < 16 * chains:
        return "ok" if len(values) >= MIN_ESS else "low_ess"
    # Either trouble shows in the batch means of clipped scores, which cost little to check.
    low, middle, high = np.sort(values[::16])[np.array([1, 4, 7]) * len(values) // 128]
    scores = values.clip(low, high) - float(middle)
    scores /= high - low
    square = scores @ scores / len(scores)
    if all(
        6 * MIN_ESS * mean_square(batch_noise(each)) < square - (each.sum() / len(each)) ** 2
        for each in (scores, np.abs(scores))
    ):
        return "ok"
    if values.min() == values.max():
        return "ok"
    by_chain = values.astype(float).reshape(chains, -1)
    if 1 < chains <= FEW_CHAINS and array_stats.rhat(by_chain, method="rank") >= MAX_R_HAT:
        return "r_hat"
    return "ok" if array_stats.ess(by_chain, method="bulk") >= MIN_ESS else "low_ess"


def stops_short(density: Density, draws: Draws, axis: int, side: int) -> bool:
    """Whether one tail of a coordinate holds far more mass than draws, as those beside it tell."""
    values, step = -side * draws.points[:, axis], draws.scale[axis]
    # A chain may dip far down now and then, and still spend too little time there.
    for share, floor in zip(TAIL_SHARES, np.quantile(values, TAIL_SHARES), strict=True):
        near = draws.points[(values >= floor) & (values < floor + step)]
        some = near[:: 1 + len(near) // 128]
        further = some + side * step * (np.arange(near.shape[1]) == axis)
        ratios = np.exp(np.minimum(density.log(further) - density.log(some), 0)) if len(near) else 0
        if np.mean(ratios) * len(near) / len(values) > 2 * share:
            return True
    return False


def follows_density(
    density: Density, draws: Draws, smooth: Array, rng: np.random.Generator
) -> bool:
    """Test Stein's identities on the `smooth` coordinates.

    Under the density, the gradient of its log has mean 0 and covariance -I with the point.
    """
    points = draws.points[:: max(len(draws.points) // 2000, 1)]
    columns = rng.permutation(np.flatnonzero(smooth))[:40]
    if not len(columns):
        return True
    scores = density.log_and_gradient(points)[1][:, columns]
    usable = np.isfinite(scores).all(axis=0) & scores.any(axis=0)
    columns, scores = columns[usable], scores[:, usable]
    scale = points[:, columns].std(axis=0)
    standard = (points[:, columns] - points[:, columns].mean(axis=0)) / scale
    standard = np.column_stack([standard, np.ones(len(points))])
    products = standard[:, :, None] * (scores * scale)[:, None, :]
    excess = _excess(products + np.eye(*products.shape[1:]), 0.05).max(axis=0, initial=0)

    # A wall or a jump breaks those identities too, but not the balance of Metropolis moves.
    for place in np.argsort(-excess)[: min(np.sum(excess > 0), MAX_CONFIRMED)]:
        step = min(1 / (scores[:, place].std() * scale[place] + 1e-300), 1)
        move = step * scale[place] * (np.arange(points.shape[1]) == columns[place])
        midway = step / 2 * (np.arange(standard.shape[1]) == place)
        log = density.log(points)
        up, down = (
            np.exp(np.fmin(density.log(points + sign * move) - log, 0))[:, None]
            * (standard + sign * midway)
            for sign in (1, -1)
        )
        if np.any(_excess((up - down) / step, 0.02) > 0):
            return False
    return True


def _excess(residuals: Array, slack: float) -> Array:
    """Return how far the means of the residuals lie beyond what chance explains."""
    noise = batch_noise(residuals.reshape(len(residuals), -1))
    error = np.sqrt(np.mean(noise**2, axis=0)).reshape(residuals.shape[1:])
    return np.abs(residuals.mean(axis=0)) - 6 * error - slack
