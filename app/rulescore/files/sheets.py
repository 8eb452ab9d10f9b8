"""Read one sheet of an xlsx, xls or ods workbook. A column keeps its type if all its cells have the same one."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from types import NoneType

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from rulescore.db.runner import Runner
from rulescore.errors import RulescoreError, UsageError, suggest_name
from rulescore.files.frames import register_arrow
from rulescore.files.header import SEARCHED_ROW_COUNT, Header, find_header, make_unique_names, number_columns
from rulescore.files.source import Source
from rulescore.options.files import FileOptions

DECIMAL_COMMA_NUMBER = re.compile(r"\D{0,4}[\d. ]+(,(\d\d?|\d{4,})|\.\d{3}[.,]\d+)\D{0,4}")
"""Text that is a number only with a decimal comma."""


class Sheet(Source):
    def __init__(
        self, db: Runner, path: Path, name: str, options: FileOptions, expected_names: Sequence[str], has_header: bool
    ) -> None:
        try:
            with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
                sheet_names = _list_sheet_names(workbook, name, options.sheet)
                sheets = (_load_sheet(workbook, each) for each in sheet_names)
                sheet, header = _choose_sheet(sheets, name, options.skip or 0, expected_names, has_header)
                rows = _read_rows(sheet)[header.index + 1 :]
        except CalamineError as error:
            raise RulescoreError(f"Cannot read {name} as a spreadsheet: {str(error).splitlines()[0]}") from None
        self.sheet_name = sheet.name
        self.header_row = header.index + 1 if has_header else None
        columns = [_convert_column(cells, options) for cells in zip(*rows, strict=True)]
        while len(columns) > len(header.names) and columns[-1].null_count == len(rows):
            columns.pop()
        names = make_unique_names(header.names + [""] * (len(columns) - len(header.names)))
        table = pa.table(columns or [pa.array([], pa.string())] * len(names), names=names)
        super().__init__(db, name, register_arrow(db, table), first_row_number=header.index + 2)


def _list_sheet_names(workbook: CalamineWorkbook, name: str, sheet_name: str | None) -> list[str]:
    """Return the worksheet that `sheet_name` names in any letter case, or without it, the visible ones."""
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if not sheet_name:
        return [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in worksheets if sheet.name.casefold() == sheet_name.casefold()]
    if not names:
        raise RulescoreError(
            f'{name} has no sheet "{sheet_name}".{suggest_name(sheet_name, workbook.sheet_names)}\n'
            f"Its sheets are: {', '.join(workbook.sheet_names)}",
            option="sheet",
        )
    return names


def _load_sheet(workbook: CalamineWorkbook, sheet_name: str) -> CalamineSheet:
    with suppress(MergedCellsNotSupported):  # As in ods.
        return workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
    return workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)


def _choose_sheet(
    sheets: Iterable[CalamineSheet], name: str, skip: int, expected_names: Sequence[str], has_header: bool
) -> tuple[CalamineSheet, Header]:
    """Return the one sheet whose header has the most expected names."""
    candidates = []
    for sheet in sheets:
        head = sheet.to_python(skip_empty_area=False, nrows=SEARCHED_ROW_COUNT + skip)
        rows = [[_format_cell(cell) or "" for cell in row] for row in head]
        if header := find_header(rows, expected_names) if has_header else number_columns(rows, skip):
            candidates.append((sheet, header))
    if not candidates:
        raise RulescoreError(f"{name} is empty.")
    match_count = max(header.match_count for _, header in candidates)
    best = [(sheet, header) for sheet, header in candidates if header.match_count == match_count]
    if len(best) > 1 and (match_count or not has_header):
        raise UsageError(
            f"{name} has several sheets that fit: {', '.join(sheet.name for sheet, _ in best)}. "
            "Choose one with --sheet, or save it as a file of its own.",
            option="sheet",
        )
    return best[0]


def _read_rows(sheet: CalamineSheet) -> list[list[object]]:
    """Return the cells from A1 on. A cell that is merged over several rows has its value in each of them."""
    rows: list[list[object]] = sheet.to_python(skip_empty_area=False, empty_as_none=True)  # type: ignore[assignment]
    with suppress(MergedCellsNotSupported):
        for (first_row, column), (last_row, _) in sheet.merged_cell_ranges or ():
            for row in rows[first_row + 1 : last_row + 1]:
                row[column : column + 1] = rows[first_row][column : column + 1]
    return rows


def _convert_column(cells: Sequence[object], options: FileOptions) -> pa.Array:
    if "" in cells:
        cells = [None if cell == "" else cell for cell in cells]
    types = set(map(type, cells)) - {NoneType}
    if types <= {str}:
        return pa.array(cells, pa.string())
    if types <= {int, float}:
        is_whole = all(cell is None or (cell % 1 == 0 and abs(cell) < 2**53) for cell in cells)  # type: ignore[operator, arg-type]
        return pa.array(cells, pa.float64()).cast(pa.int64() if is_whole else pa.float64())
    if types in ({bool}, {date}, {datetime}):
        return pa.array(cells)
    if types == {date, datetime}:  # A time at midnight is read as a date.
        return pa.array([_format_cell(cell) for cell in cells]).cast(pa.timestamp("us"))
    # Numeric cells among text are parsed with it, so they get the same decimal mark.
    has_decimal_comma = options.decimal == "comma" or (
        not options.decimal and any(isinstance(cell, str) and DECIMAL_COMMA_NUMBER.fullmatch(cell) for cell in cells)
    )
    return pa.array([_format_cell(cell, "," if has_decimal_comma else ".") for cell in cells], pa.string())


def _format_cell(cell: object, decimal_mark: str = ".") -> str | None:
    match cell:
        case None:
            return None
        case bool():
            return str(cell).lower()
        case float():
            return str(int(cell)) if cell.is_integer() else repr(cell).replace(".", decimal_mark)
    return str(cell)
