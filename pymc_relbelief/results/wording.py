"""Stored hypotheses, directions and regions in words, for tables and plots alike."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from pymc_relbelief.core.laws import Array
from pymc_relbelief.results.digits import Digits

COUNTABLE = ("discrete", "boolean")


def directions(group: xr.Dataset) -> Array:
    """Say which way each row's evidence points: nowhere, if 1 is within 2 MCSE of RB."""
    log_rb = group["log_rb"].values
    margin = np.maximum(2 * np.nan_to_num(group["log_rb_mcse"].values), 1e-12)
    cases = {
        "in favor": (log_rb > margin) | (group["log_rb_lower"].values > 0),
        "against": (log_rb < -margin) | (group["log_rb_upper"].values < 0),
        "none": ~np.isnan(log_rb),
    }
    return np.select(list(cases.values()), list(cases), "")


def write_hypothesis(low: float, high: float, delta: float, kind: str) -> str:
    """Write a hypothesis as it would follow the quantity's name."""
    if math.isnan(low):
        return ""
    if kind == "boolean" and low == high:
        return f"is {bool(low)}"
    if low == high:
        return f"= {low:z.10g}" + ("" if math.isnan(delta) else f" ± {delta:.10g}")
    if math.isinf(low) != math.isinf(high):
        return f"≤ {high:z.10g}" if math.isinf(low) else f"≥ {low:z.10g}"
    return f"in [{low:z.10g}, {high:z.10g}]"


def write_member(value: float, kind: str) -> str:
    """Write one value of a discrete or boolean quantity."""
    if math.isnan(value):
        return "?"
    return str(bool(value)) if kind == "boolean" else f"{value:z.10g}"


def write_region(pieces: Sequence[tuple[float, float]], kind: str, digits: Digits) -> str:
    """Write a union of intervals. An end that the draws do not resolve is a question mark."""
    if not pieces:
        return ""
    if kind in COUNTABLE:
        between = ", " if kind == "boolean" else ".."
        runs = (dict.fromkeys(write_member(end, kind) for end in piece) for piece in pieces)
        return "{" + ", ".join(between.join(run) for run in runs) + "}"
    texts = []
    for low, high in pieces:
        if low == high:
            texts.append(f"{{{write_member(low, kind)}}}")
            continue
        # Enough digits to show the width, and the size of an end that is near zero.
        errors = [min((high - low) / 50, abs(end) / 10) for end in (low, high)]
        ends = [digits.number(*pair) or "?" for pair in zip((low, high), errors, strict=True)]
        texts.append(f"[{ends[0]}, {ends[1]}]")
    return " or ".join(texts)
