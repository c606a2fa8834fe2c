"""What the plots of model comparison tables share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_relbelief.core.laws import Array
from pymc_relbelief.plots.common import padded
from pymc_relbelief.results.digits import LN10, Digits


def axis_limits(positions: Array) -> tuple[float, float]:
    """Hold the positions, and at least the ratios from 1/3 to 3."""
    return padded(np.r_[positions, -0.5, 0.5], 0.08)


def require_columns(table: Any, columns: Sequence[str], source: str) -> None:
    """Refuse anything but a table from the function `source`."""
    if not isinstance(table, pd.DataFrame) or not set(columns) <= set(table.columns):
        raise TypeError(f"This plot takes the table that {source} returns.")
    if table.empty:
        raise ValueError("The table has no rows.")


def position(log_rb: Array) -> Array:
    """Compress the axis, so that one RB of 1e-400 leaves the others readable."""
    return np.arcsinh(log_rb / LN10)


def ticks(limits: tuple[float, float]) -> tuple[list, list]:
    """Return round ratios within the limits: their positions and their labels."""
    exponents = np.outer(10.0 ** np.arange(8), [1, 2, 3]).ravel()
    logs = np.r_[np.log(3), LN10 * exponents]
    kept = [0.0]
    for log in logs:
        if position(log) - position(np.array(kept[-1])) > (limits[1] - limits[0]) / 6.5:
            kept.append(log)
    ticks = np.unique(np.r_[kept, np.negative(kept)])
    ticks = ticks[(position(ticks) >= limits[0]) & (position(ticks) <= limits[1])]
    return position(ticks).tolist(), [Digits().ratio(log + 1e-9, 1.0) for log in ticks]
