"""Write a workbook in which text stays text, and no number loses a digit."""

import json
import math
from collections.abc import Iterable
from contextlib import ExitStack, closing
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import xlsxwriter

from rulescore.errors import RulescoreError

MAX_ROW_COUNT = 1_048_575
MAX_COLUMN_COUNT = 16_384
MAX_TEXT_LENGTH = 32_767
TRUNCATION_MARK = "… (cut: a cell holds 32,767 characters)"
EXACT_DIGITS = 15
WORKBOOK_OPTIONS: dict[str, object] = {"constant_memory": True, "remove_timezone": True, "use_zip64": True}
"""With use_zip64, only a part of over 2 GB gets zip64 records. Without it, such a workbook cannot be written."""


def write_xlsx(rows: pa.RecordBatchReader, path: Path) -> int:
    row_count = 0
    # Closing a workbook writes it, so a failed one is left unclosed.
    with TemporaryDirectory(prefix="rulescore-", ignore_cleanup_errors=True) as scratch, ExitStack() as stack:
        workbook = xlsxwriter.Workbook(path, WORKBOOK_OPTIONS | {"tmpdir": scratch})
        sheet = stack.enter_context(closing(SheetWriter(workbook)))
        sheet.write_row(0, rows.schema.names)
        for batch in rows:
            if row_count + len(batch) > MAX_ROW_COUNT or batch.num_columns > MAX_COLUMN_COUNT:
                raise RulescoreError(
                    f"A sheet holds {MAX_ROW_COUNT:,} rows of {MAX_COLUMN_COUNT:,} columns. Write .csv or .parquet."
                )
            for row in zip(*map(_convert_cells, batch.columns), strict=True):
                row_count += 1
                sheet.write_row(row_count, row)
        try:
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
    return row_count


def _convert_cells(column: pa.Array) -> list[object]:
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us"), safe=False)
    try:
        cells: list[object] = column.to_pylist()
    except OverflowError, ValueError:
        cells = column.cast(pa.string()).to_pylist()  # Times beyond Python's, such as infinity.
    return cells


class SheetWriter:
    def __init__(self, workbook: xlsxwriter.Workbook) -> None:
        self._sheet = workbook.add_worksheet()
        self._sheet.freeze_panes(1, 0)
        self._date_format = workbook.add_format({"num_format": "yyyy-mm-dd"})
        self._time_format = workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self._integer_format = workbook.add_format({"num_format": "0"})

    def close(self) -> None:
        """Close the file of buffered rows, which a failed write would leave open."""
        self._sheet.row_data_fh.close()

    def write_row(self, row: int, cells: Iterable[object]) -> None:
        sheet = self._sheet
        for column, cell in enumerate(cells):
            match cell:
                case None:
                    pass
                case str():
                    self._write_text(row, column, cell)
                case bool():
                    sheet.write_boolean(row, column, cell)
                case float() if math.isfinite(cell):
                    sheet.write_number(row, column, cell)
                case int() if abs(cell) < 10**EXACT_DIGITS:
                    # A spreadsheet would show a long id as 1.23E+11.
                    sheet.write_number(row, column, cell, self._integer_format if abs(cell) >= 10**10 else None)
                case Decimal() if (
                    len(f"{cell:f}".replace(".", "").strip("-0")) <= EXACT_DIGITS and abs(cell) < 10**EXACT_DIGITS
                ):
                    sheet.write_number(row, column, float(cell))
                case Decimal():
                    self._write_text(row, column, f"{cell:f}")
                case date() if cell.year > 1900:
                    sheet.write_datetime(
                        row, column, cell, self._time_format if isinstance(cell, datetime) else self._date_format
                    )
                case list() | dict():
                    self._write_text(row, column, json.dumps(cell, ensure_ascii=False, default=str))
                case _:
                    self._write_text(row, column, cell.hex() if isinstance(cell, bytes) else str(cell))

    def _write_text(self, row: int, column: int, text: str) -> None:
        if len(text) > MAX_TEXT_LENGTH:
            text = text[: MAX_TEXT_LENGTH - len(TRUNCATION_MARK)] + TRUNCATION_MARK
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would treat this as its own markup, and write it unescaped.
            self._sheet.write_rich_string(row, column, text[0], text[1], text[2:])
        else:
            self._sheet.write_string(row, column, text)
