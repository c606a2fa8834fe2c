"""A DataFrame that keeps its values numeric and prints them for a reader."""

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import ClassVar

import pandas as pd


@dataclass(frozen=True)
class Block:
    """Some rows of a table, with columns that belong together and are few enough for a terminal."""

    rows: pd.DataFrame
    cells: Callable[[dict], dict[str, str]]  # writes one row
    caption: str = ""

    def render(self, method: Callable[..., str], **options: object) -> tuple[str, str]:
        """Return what a DataFrame's `method` makes of the cells, and a remark if rows are cut."""
        rows, limit, remark = self.rows, pd.get_option("display.max_rows"), ""
        if limit and len(rows) > limit:
            limit = min(pd.get_option("display.min_rows") or limit, limit)
            remark = f"[{len(rows)} rows]"
            # Only the ends are written, with the spare row that makes pandas mark the cut.
            rows = pd.concat([rows.head(limit // 2 + 1), rows.tail(limit - limit // 2)])
        table = pd.DataFrame(map(self.cells, rows.to_dict("records")), rows.index)
        table = table.loc[:, (table != "").any()]
        if table.index.nlevels == 1:
            # As the name of the columns, it shares their line.
            table = table.rename_axis(index=None, columns=table.index.name)
        with pd.option_context("display.max_colwidth", None):
            return ("" if table.empty else method(table, max_rows=limit, **options)), remark


@dataclass(frozen=True)
class Printout:
    """A table as text. Nothing in it is markup."""

    blocks: Sequence[Block]
    notes: Sequence[str]

    def text(self) -> str:
        """Write it for a terminal."""
        width, parts = pd.get_option("display.width") or 80, []
        for block in self.blocks:
            body, remark = block.render(pd.DataFrame.to_string, line_width=width)
            if body:
                # Every part of a wrapped block has the labels, so it needs no continuation mark.
                body = re.sub(r"( {2}\\| +)$", "", body, flags=re.MULTILINE)
                parts += [textwrap.fill(block.caption, width), body, remark]
        notes = [textwrap.fill(note, width, subsequent_indent="  ") for note in self.notes]
        return "\n\n".join(filter(None, [*parts, "\n".join(notes)]))

    def html(self) -> str:
        """Write it for a notebook."""
        parts = []
        for block in self.blocks:
            body, remark = block.render(pd.DataFrame.to_html, border=0)
            if body:
                parts += [f"<p>{escape(block.caption)}</p>", body, remark and f"<p>{remark}</p>"]
        parts += [f"<p><small>{escape(note)}</small></p>" for note in self.notes]
        # Jupyter typesets the text between two dollar signs, unless an element parts them.
        content = "".join(parts).replace("$", "<span>$</span>")
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


class Table(pd.DataFrame):
    """A DataFrame that prints with a caption, supported digits and notes.

    Sorting or selecting rows keeps the printout. With other columns it prints as pandas does.
    """

    _metadata: ClassVar[list[str]] = ["_write", "_written_dtypes"]
    _write: Callable[[pd.DataFrame], Printout] | None = None
    _written_dtypes: dict | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, write: Callable[[pd.DataFrame], Printout]) -> Table:
        """Wrap `frame`. `write` turns any selection of its rows into text, and must pickle."""
        table = cls(frame)
        table._write, table._written_dtypes = write, frame.dtypes.to_dict()
        return table

    @property
    def _constructor(self) -> type[Table]:
        return Table

    def _printout(self) -> Printout | None:
        if self._write is None or self.empty or self.dtypes.to_dict() != self._written_dtypes:
            return None
        return self._write(pd.DataFrame(self))

    def __repr__(self) -> str:
        printout = self._printout()
        return super().__repr__() if printout is None else printout.text()

    def _repr_html_(self) -> str | None:
        printout = self._printout()
        return super()._repr_html_() if printout is None else printout.html()
