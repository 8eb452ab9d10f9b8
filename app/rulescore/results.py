"""What every verb returns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
lazy from html import escape

lazy import pandas
lazy import polars
lazy import pyarrow

from rulescore.errors import RulescoreError

NOTEBOOK_ROWS = 20

type ArrowTable = pyarrow.Table
"""An alias is evaluated lazily. A field's annotation is not, and would import pyarrow at start-up."""


@dataclass(repr=False)
class Result:
    """Rows, figures about the work, and notes for people. Iterating gives one dict per row."""

    table: ArrowTable | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    brief: tuple[str, ...] = ()
    """The columns that the terminal's table shows, where all of them would not fit."""
    error: RulescoreError | None = None
    """Set when a verb that reports on several pieces of work, as `run` does, saw some fail. Python raises it."""
    text: str | None = None
    """An answer in plain words, which the terminal shows in place of the rows."""

    def to_arrow(self) -> pyarrow.Table:
        """Return the rows, or the summary as one row when the verb lists nothing."""
        if self.table is not None:
            return self.table
        return pyarrow.Table.from_pylist([self.summary] if self.summary else [])

    def to_pandas(self) -> pandas.DataFrame:
        return self.to_arrow().to_pandas()

    def to_polars(self) -> polars.DataFrame:
        return polars.from_arrow(self.to_arrow())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.to_arrow().to_batches(max_chunksize=10_000):
            columns = map(convert_column, batch.columns, batch.schema.names, strict=True)
            yield from (dict(zip(batch.schema.names, row, strict=True)) for row in zip(*columns, strict=True))

    def __len__(self) -> int:
        return len(self.to_arrow())

    def _repr_html_(self) -> str:
        """Return what a notebook shows: the text or the first rows, and the notes."""
        fragments = [f"<pre>{escape(self.text)}</pre>"] if self.text else []
        notes = list(self.notes)
        if self.table is not None and not self.text:
            head = self.table.slice(0, NOTEBOOK_ROWS)
            rows = zip(*map(convert_column, head.columns, head.column_names, strict=True), strict=True)
            cells = ("".join(f"<td>{escape(format_cell(value))}</td>" for value in row) for row in rows)
            header = "".join(f"<th>{escape(name)}</th>" for name in head.column_names)
            body = "".join(f"<tr>{row}</tr>" for row in cells)
            fragments.append(f"<table><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>")
            if len(head) < len(self):
                notes.append(f"The first {len(head)} of {len(self):,} rows. to_pandas() and to_polars() have them all.")
        return "".join([*fragments, *(f"<p>{escape(note)}</p>" for note in notes)])

    def __repr__(self) -> str:
        if self.text or self.table is None:
            return self.text or "\n".join(self.notes)
        return f"<Result: {len(self):,} rows of {', '.join(self.table.column_names)}>"


def convert_column(values: pyarrow.Array | pyarrow.ChunkedArray, name: str) -> list[object]:
    try:
        return list(values.to_pylist())
    except OverflowError, ValueError:
        raise RulescoreError(
            f'Column "{name}" has a value that Python cannot represent, such as an infinite time. Cast it to text.'
        ) from None


def format_cell(value: object) -> str:
    """Format a value for a table that people read."""
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    return "" if value is None else " ".join(str(value).splitlines())
