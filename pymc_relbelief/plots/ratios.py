"""What the plots of model comparison tables share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_relbelief.core.laws import Array
from pymc_relbelief.plots.common import padded
from pymc_relbelief.plots.rb_forest import _position as position
from pymc_relbelief.plots.rb_forest import _ticks as ticks

__all__ = ["axis_limits", "position", "require_columns", "ticks"]


def axis_limits(positions: Array) -> tuple[float, float]:
    """Hold the positions, and at least the ratios from 1/3 to 3."""
    return padded(np.r_[positions, -0.5, 0.5], 0.08)


def require_columns(table: Any, columns: Sequence[str], source: str) -> None:
    """Refuse anything but a table from the function `source`."""
    if not isinstance(table, pd.DataFrame) or not set(columns) <= set(table.columns):
        raise TypeError(f"This plot takes the table that {source} returns.")
    if table.empty:
        raise ValueError("The table has no rows.")
