"""The table of stored relative belief results."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from pymc_relbelief.results import belief, wording
from pymc_relbelief.results.containers import Container
from pymc_relbelief.results.digits import Digits
from pymc_relbelief.results.selection import select
from pymc_relbelief.results.statuses import LRSE_STATUSES, explain
from pymc_relbelief.results.tables import Block, Printout, Table

EVIDENCE_CAPTION = (
    "rb is posterior over prior belief in the hypothesis: above 1 is evidence in favor, below 1 "
    "is evidence against. strength is the posterior probability of an RB no larger."
)
ODDS_CAPTION = "bf is posterior over prior odds, for a hypothesis that has prior probability."
ESTIMATE_CAPTION = "lrse is the value with the largest RB; the plausible region has RB above 1."
NAMED_ROWS = 3  # a note names this many of the rows that it applies to


def summary(
    idata: Container | xr.Dataset,
    var_names: str | Iterable[str] | None = None,
    filter_vars: str | None = None,
    round_to: int | str | None = "auto",
) -> pd.DataFrame:
    """Tabulate the evidence, the estimate and the regions of each stored quantity.

    Parameters
    ----------
    idata : InferenceData, DataTree or Dataset
        A fit with a ``relative_belief`` group, or that group. No model is needed.
    var_names : str or list of str, optional
        Variables (``"theta"``) or single rows (``"theta[Choate]"``). A leading ``~`` excludes.
    filter_vars : {None, "like", "regex"}
        Read `var_names` as exact names, as substrings or as regular expressions.
    round_to : int or str, default "auto"
        ``"auto"`` leaves the values whole and prints the digits that their Monte Carlo errors
        support. An integer rounds to that many decimals, ``"2g"`` to two significant digits,
        and ``"none"`` prints every digit.

    Returns
    -------
    pandas.DataFrame
        One row a quantity. It has every scalar of the stored group under its stored name,
        ``hypothesis`` and ``evidence`` in words, and each region as a tuple of ``(low, high)``
        pieces. The printout has a block each for the evidence, the odds and the estimates, and
        explains each status.

    Examples
    --------
    Continuing the example of :func:`relative_belief`:

    >>> table = rb.summary(idata)
    >>> table.loc["diff", "evidence"], table.loc["diff", "status"]
    ('in favor', 'ok')
    """
    digits = Digits.parse(round_to)
    group = select(belief.read(idata), var_names, filter_vars)
    return Table.of(digits.rounded(_frame(group)), partial(_write, digits=digits))


def _frame(group: xr.Dataset) -> pd.DataFrame:
    hypotheses = (group[name].values for name in ("ref_low", "ref_high", "delta", "kind"))
    columns: dict[Any, Any] = {
        "hypothesis": list(map(wording.write_hypothesis, *hypotheses, strict=True)),
        "evidence": wording.directions(group).tolist(),
    }
    for name, variable in group.data_vars.items():
        if variable.dims == ("quantity",) and name != "plausible_pieces":
            columns[name] = variable.values
    for prob in group["ci_prob"].values:
        at = group.sel(ci_prob=prob)
        if at["region_pieces"].any():
            regions = map(
                belief.pieces, at["region"].values, at["region_pieces"].values, strict=True
            )
            columns[f"region_{100 * prob:g}%"] = list(regions)
    plausible = group["plausible_region"].values, group["plausible_pieces"].values
    columns["plausible_region"] = list(map(belief.pieces, *plausible, strict=True))
    for name in ("kind", "method", "lrse_status", "status", "note"):
        columns[name] = group[name].values.tolist()
    return pd.DataFrame(columns, pd.Index(group["quantity"].values.tolist(), name="quantity"))


def _write(frame: pd.DataFrame, digits: Digits) -> Printout:
    tested = frame[frame["hypothesis"] != ""]
    claims = [f"{label} {text}" for label, text in tested["hypothesis"].items()]
    tested = tested.set_axis(pd.Index(claims, name="hypothesis"))
    with_odds = tested[tested["log_prior_prob"].notna()]
    blocks = [
        Block(tested, partial(_evidence_cells, digits=digits), EVIDENCE_CAPTION),
        Block(with_odds, partial(_odds_cells, digits=digits), ODDS_CAPTION),
        Block(frame, partial(_estimate_cells, digits=digits), ESTIMATE_CAPTION),
    ]
    notes = _notes(frame)
    regions = frame.filter(like="region").to_numpy().flat
    if any(math.isnan(low) or math.isnan(high) for pieces in regions for low, high in pieces):
        notes.append("?: the region ends beyond the range that the draws resolve.")
    return Printout(blocks, notes)


def _evidence_cells(row: dict, digits: Digits) -> dict[str, str]:
    bounds = row["log_rb_lower"], row["log_rb_upper"]
    return {
        "rb": digits.column_ratio(row, "rb") or digits.bounds(*bounds, as_ratio=True),
        "log_rb": digits.log(row["log_rb"], row["log_rb_mcse"]) or digits.bounds(*bounds),
        "log_rb_mcse": digits.column_error(row["log_rb_mcse"]),
        "evidence": row["evidence"],
        "strength": _strength(row, digits),
        "status": row["status"],
    }


def _strength(row: dict, digits: Digits) -> str:
    """Write the strength. It never exceeds RB, which says more where it is lost in its error."""
    value, mcse = row["strength"], row["strength_mcse"]
    ceiling = row["log_rb_upper"] if math.isnan(row["log_rb"]) else row["log_rb"]
    if digits == Digits() and ceiling < 0 and row["status"] in ("ok", "bound"):
        lost = value < mcse and math.exp(ceiling) < 10 * mcse
        if (lost or not value > 0) and (bound := digits.bounds(math.nan, ceiling, as_ratio=True)):
            return bound
    return digits.number(value, mcse)


def _odds_cells(row: dict, digits: Digits) -> dict[str, str]:
    return {name: digits.column_ratio(row, name) for name in ("prior_prob", "posterior_prob", "bf")}


def _estimate_cells(row: dict, digits: Digits) -> dict[str, str]:
    lrse = digits.number(row["lrse"], row["lrse_mcse"])
    if lrse and row["kind"] in wording.COUNTABLE:
        lrse = wording.write_member(row["lrse"], row["kind"])
    if row["lrse_status"] != "ok" and row["status"] != "uninformed":
        lrse = f"{lrse} ({row['lrse_status']})".strip()
    regions = [name for name in row if name.startswith("region_")] + ["plausible_region"]
    return {
        "lrse": lrse,
        "rb_max": digits.column_ratio(row, "rb_max"),
        **{name: wording.write_region(row[name], row["kind"], digits) for name in regions},
        "plausible_prob": digits.number(row["plausible_prob"], row["plausible_prob_mcse"]),
        "predictive": "yes" if row["predictive"] else "",
        "status": "" if row["status"] == "ok" or row["hypothesis"] else row["status"],
    }


def _notes(frame: pd.DataFrame) -> list[str]:
    """Give each explanation once, after the rows that it applies to."""
    applies_to = defaultdict(list)
    for label, status, lrse_status, note in frame[["status", "lrse_status", "note"]].itertuples():
        if status != "ok":
            applies_to[f"status {status}. {explain(status)}"].append(label)
        if lrse_status in LRSE_STATUSES and status != "uninformed":
            applies_to[f"lrse ({lrse_status}). {LRSE_STATUSES[lrse_status]}"].append(label)
        if note:
            applies_to[note].append(label)
    notes = []
    for text, named in applies_to.items():
        others = f" and {len(named) - NAMED_ROWS} more" if len(named) > NAMED_ROWS else ""
        notes.append(f"{', '.join(map(str, named[:NAMED_ROWS]))}{others}: {text}")
    # Statuses come first, since a long table may have a different remark on every row.
    notes.sort(key=lambda note: ": status " not in note)
    limit = pd.get_option("display.min_rows") or 10
    if len(notes) > 2 * limit:
        notes[2 * limit :] = ["The column 'note' holds the remaining notes."]
    return notes
