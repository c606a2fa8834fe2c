"""Tables that compare models, and the words for a Bayes factor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from pymc_relbelief.results.digits import Digits
from pymc_relbelief.results.marginal import explain
from pymc_relbelief.results.tables import Block, Printout, Table

# Kass and Raftery (1995): each wording holds from its Bayes factor up.
GRADES = {1: "bare mention", 3: "positive", 20: "strong", 150: "very strong"}
GRADE_NOTE = (
    "evidence: Kass and Raftery's scale. A factor of 1 to 3 is not worth more than a bare "
    "mention, 3 to 20 is positive, 20 to 150 strong, and above 150 very strong."
)
# What a table of more than six columns prints in a block of its own.
PROBABILITY_COLUMNS = ("prior_prob", "posterior_prob", "posterior_prob_mcse", "rb")
FIT_COLUMNS = ("log_ml", "log_ml_mcse", "method")


def grade(log_bf: float, mcse: float, above: str, below: str) -> str:
    """Word a Bayes factor of `above` over `below`. Within 2 MCSE of 1 it has no direction."""
    if np.isnan(log_bf):
        return ""
    if abs(log_bf) <= max(2 * np.nan_to_num(mcse), 1e-12):
        return "no direction"
    words = [text for factor, text in GRADES.items() if abs(log_bf) >= np.log(factor)][-1]
    return f"{words} for {above if log_bf > 0 else below}"


def ratio_columns(name: str, log: float, mcse: float) -> dict[str, float]:
    """Return a ratio, its log and the log's error, under the usual column names."""
    with np.errstate(over="ignore"):
        return {name: float(np.exp(log)), f"log_{name}": log, f"log_{name}_mcse": mcse}


@dataclass(frozen=True)
class Writer:
    """Prints the `shown` columns, each to the digits that its error supports."""

    caption: str
    shown: Sequence[str]
    notes: Sequence[str]
    digits: Digits

    def __call__(self, frame: pd.DataFrame) -> Printout:
        """Write any selection of the rows."""
        statuses = frame["status"].tolist()
        apart = PROBABILITY_COLUMNS if "prior_prob" in self.shown else FIT_COLUMNS
        second = [name for name in self.shown if name in apart and len(self.shown) > 6]
        first = [name for name in self.shown if name not in second]
        if set(statuses) != {"ok"}:
            first.append("status")
        blocks = [
            Block(frame, partial(self._cells, first), self.caption),
            Block(frame, partial(self._cells, second)),
        ]
        causes = [f"{each}: {explain(each)}" for each in dict.fromkeys(statuses) if each != "ok"]
        return Printout(blocks, [*self.notes, *causes])

    def _cells(self, names: Sequence[str], row: Mapping) -> dict[str, str]:
        return {name: self._cell(row, name) for name in names}

    def _cell(self, row: Mapping, name: str) -> str:
        value = row[name]
        if isinstance(value, str):
            return value
        if name.endswith("_mcse"):
            return self.digits.column_error(value)
        if f"log_{name}" in row:
            return self.digits.column_ratio(row, name)
        mcse = row.get(f"{name}_mcse", 0.0)
        if name.startswith("log_"):
            return self.digits.log(value, mcse)
        return self.digits.number(value, np.nan_to_num(mcse))

    def table(self, rows: Sequence[Mapping], index: pd.Index, **attrs: object) -> Table:
        """Return the rows as a DataFrame that prints this way."""
        table = Table.of(self.digits.rounded(pd.DataFrame(list(rows), index)), self)
        table.attrs = {str(name): value for name, value in attrs.items()}
        return table
