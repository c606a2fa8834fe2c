"""A DataFrame that keeps its values numeric and prints them for a reader."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, ClassVar

import pandas as pd


@dataclass(frozen=True)
class Printout:
    """A table as text. Nothing in it is markup."""

    cells: pd.DataFrame
    caption: str
    notes: Sequence[str] = ()


class Table(pd.DataFrame):
    """A DataFrame that prints with a caption, supported digits and notes.

    Sorting or selecting rows keeps the printout. With other columns it prints as pandas does.
    """

    _metadata: ClassVar[list[str]] = ["_write", "_written_dtypes"]
    _write: Callable[[pd.DataFrame], Printout] | None = None
    _written_dtypes: dict | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, write: Callable[[pd.DataFrame], Printout]) -> "Table":
        """Wrap `frame`. `write` turns any selection of its rows into text, and must pickle."""
        table = cls(frame)
        table._write, table._written_dtypes = write, frame.dtypes.to_dict()
        return table

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def _printout(self) -> Printout | None:
        if self._write is None or self.empty or self.dtypes.to_dict() != self._written_dtypes:
            return None
        return self._write(pd.DataFrame(self))

    def _row_limits(self) -> dict[str, Any]:
        limit = pd.get_option("display.max_rows")
        return {"max_rows": limit, "show_dimensions": "truncate"}

    def __repr__(self) -> str:
        if (printout := self._printout()) is None:
            return super().__repr__()
        width = pd.get_option("display.width") or 80
        body = printout.cells.to_string(line_width=width, **self._row_limits())
        notes = [textwrap.fill(note, width, subsequent_indent="  ") for note in printout.notes]
        parts = [textwrap.fill(printout.caption, width), body, "\n".join(notes)]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str | None:
        if (printout := self._printout()) is None:
            return super()._repr_html_()
        with pd.option_context("display.max_colwidth", None):
            body = printout.cells.to_html(border=0, **self._row_limits())
        notes = "".join(f"<p><small>{escape(note)}</small></p>" for note in printout.notes)
        # Jupyter typesets the text between two dollar signs, unless an element parts them.
        content = f"<p>{escape(printout.caption)}</p>{body}{notes}".replace("$", "<span>$</span>")
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'
