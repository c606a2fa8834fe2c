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
from pymc_relbelief.results.tables import Printout, Table

CAPTION = (
    "rb is posterior over prior belief in the hypothesis: above 1 is evidence in favor, below 1 "
    "is evidence against. strength is the posterior probability of an RB no larger."
)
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
        pieces. The printout shows the columns that apply, and explains each status.

    Examples
    --------
    >>> rb.relative_belief(idata, "diff", ref_vals=0, model=model)  # doctest: +SKIP
    >>> rb.summary(idata).loc["diff", "evidence"]  # doctest: +SKIP
    'in favor'
    """
    digits = Digits.parse(round_to)
    group = select(belief.read(idata), var_names, filter_vars)
    return Table.of(digits.rounded(_frame(group)), partial(_write, digits=digits))


def _frame(group: xr.Dataset) -> pd.DataFrame:
    hypotheses = (group[name].values for name in ("ref_low", "ref_high", "delta", "kind"))
    columns: dict[Any, Any] = {
        "hypothesis": list(map(wording.write_hypothesis, *hypotheses)),
        "evidence": wording.directions(group).tolist(),
    }
    for name, variable in group.data_vars.items():
        if variable.dims == ("quantity",) and name != "plausible_pieces":
            columns[name] = variable.values
    for prob in group["ci_prob"].values:
        at = group.sel(ci_prob=prob)
        if at["region_pieces"].any():
            regions = map(belief.pieces, at["region"].values, at["region_pieces"].values)
            columns[f"region_{100 * prob:g}%"] = list(regions)
    plausible = group["plausible_region"].values, group["plausible_pieces"].values
    columns["plausible_region"] = list(map(belief.pieces, *plausible))
    for name in ("kind", "method", "lrse_status", "status", "note"):
        columns[name] = group[name].values.tolist()
    return pd.DataFrame(columns, pd.Index(group["quantity"].values.tolist(), name="quantity"))


def _write(frame: pd.DataFrame, digits: Digits) -> Printout:
    rows = frame.to_dict("records")
    cells = [_evidence_cells(row, digits) | _inference_cells(row, digits) for row in rows]
    table = pd.DataFrame(cells, frame.index.rename(None))
    if table["bf"].equals(table["rb"]):
        del table["bf"]
    caption = f"{CAPTION} {ESTIMATE_CAPTION}" if any(frame["hypothesis"]) else ESTIMATE_CAPTION
    notes = _notes(frame.index, rows)
    if any("?" in text for text in table.filter(like="region").values.flat):
        notes.append("?: the region ends beyond the range that the draws resolve.")
    return Printout(table.loc[:, (table != "").any()], caption, notes)


def _evidence_cells(row: dict, digits: Digits) -> dict[str, str]:
    def ratio(name: str) -> str:
        return digits.ratio(row[f"log_{name}"], row[f"log_{name}_mcse"])

    bounds = row["log_rb_lower"], row["log_rb_upper"]
    rb = ratio("rb") or digits.bounds(*bounds, as_ratio=True)
    strength = digits.number(row["strength"], row["strength_mcse"])
    ceiling = row["log_rb_upper"] if math.isnan(row["log_rb"]) else row["log_rb"]
    if not row["strength"] > 0 and ceiling < 0 and row["status"] in ("ok", "bound"):
        # The strength never exceeds RB, which says more than a blank or an underflow.
        strength = digits.bounds(math.nan, ceiling, as_ratio=True) or strength
    return {
        "hypothesis": row["hypothesis"],
        "rb": rb,
        "bf": ratio("bf") or ("" if math.isfinite(row["log_prior_prob"]) else rb),
        "log_rb": digits.number(row["log_rb"], row["log_rb_mcse"]) or digits.bounds(*bounds),
        "log_rb_mcse": digits.error(row["log_rb_mcse"]),
        "evidence": row["evidence"],
        "strength": strength,
        "status": row["status"],
        "prior_prob": ratio("prior_prob"),
        "posterior_prob": ratio("posterior_prob"),
    }


def _inference_cells(row: dict, digits: Digits) -> dict[str, str]:
    lrse = digits.number(row["lrse"], row["lrse_mcse"])
    if lrse and row["kind"] in wording.COUNTABLE:
        lrse = wording.write_member(row["lrse"], row["kind"])
    if row["lrse_status"] != "ok" and row["status"] != "uninformed":
        lrse = f"{lrse} ({row['lrse_status']})".strip()
    regions = [name for name in row if name.startswith("region_")] + ["plausible_region"]
    return {
        "lrse": lrse,
        "rb_max": digits.ratio(row["log_rb_max"], row["log_rb_max_mcse"]),
        **{name: wording.write_region(row[name], row["kind"], digits) for name in regions},
        "plausible_prob": digits.number(row["plausible_prob"], row["plausible_prob_mcse"]),
        "predictive": "yes" if row["predictive"] else "",
    }


def _notes(labels: Iterable[str], rows: list[dict]) -> list[str]:
    """Give each explanation once, after the rows that it applies to."""
    applies_to = defaultdict(list)
    for label, row in zip(labels, rows, strict=True):
        if row["status"] != "ok":
            applies_to[f"status {row['status']}. {explain(row['status'])}"].append(label)
        if row["lrse_status"] in LRSE_STATUSES and row["status"] != "uninformed":
            meaning = LRSE_STATUSES[row["lrse_status"]]
            applies_to[f"lrse ({row['lrse_status']}). {meaning}"].append(label)
        if row["note"]:
            applies_to[row["note"]].append(label)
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
