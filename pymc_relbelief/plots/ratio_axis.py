"""An axis for ratios, logarithmic near 1 and compressed further out."""

import numpy as np

from pymc_relbelief.core.laws import Array
from pymc_relbelief.plots.common import Limits, padded
from pymc_relbelief.results.digits import LN10, Digits


def position(log_ratio: Array) -> Array:
    """Place ratios, so that one of 1e-400 leaves the others readable."""
    return np.arcsinh(log_ratio / LN10)


def limits(positions: Array) -> Limits:
    """Hold the positions, and at least the ratios from 1/3 to 3."""
    return padded(np.r_[positions, -0.5, 0.5], 0.08)


def ticks(ends: Limits) -> tuple[list, list]:
    """Return round ratios between the ends of the axis: their positions and their labels."""
    exponents = np.outer(10.0 ** np.arange(8), [1, 2, 3]).ravel()
    kept = [0.0]
    for log in np.r_[np.log(3), LN10 * exponents]:
        if position(log) - position(np.array(kept[-1])) > (ends[1] - ends[0]) / 6.5:
            kept.append(log)
    logs = np.unique(np.r_[kept, np.negative(kept)])
    logs = logs[(position(logs) >= ends[0]) & (position(logs) <= ends[1])]
    return position(logs).tolist(), [Digits().ratio(log + 1e-9, 1.0) for log in logs]
