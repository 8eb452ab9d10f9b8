"""Write columns into one sheet of an xlsx file. Libraries that load and save a workbook drop parts of it, such as
charts and the results of formulas, so this edits the sheet's XML and copies everything else unchanged."""

import posixpath
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from math import isfinite
from pathlib import Path
from typing import IO, override
from xml.sax.handler import ContentHandler
from xml.sax.saxutils import XMLGenerator, escape
from xml.sax.xmlreader import AttributesImpl
from zipfile import ZIP64_LIMIT, ZIP_DEFLATED, ZipFile

from defusedxml import ElementTree, sax
from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from rulescore.errors import RulescoreError
from rulescore.files.xlsx import MAX_COLUMN_COUNT, MAX_TEXT_LENGTH

type Cell = str | float | None

ESCAPED_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
"""Cell text has these as _xHHHH_."""
MAX_CELL_BYTES = 400
"""An estimate of a cell's XML, for deciding whether the sheet needs zip64."""


def replace_sheet_columns(
    source: Path,
    target: Path,
    sheet_name: str,
    header_row: int,
    old_columns: Mapping[str, int],
    names: Sequence[str],
    rows: Iterator[Sequence[Cell]],
) -> int:
    """Copy `source` to `target` with `names` in row `header_row` and `rows` below it. Return the row count.

    The cells of `old_columns`, which maps names to indexes, are replaced or emptied. Other names get new columns.
    """
    with ZipFile(source) as workbook, ZipFile(target, "w", ZIP_DEFLATED) as copy:
        sheet_path = _find_sheet_path(workbook, sheet_name, source)
        extent = _CellCursor()
        with workbook.open(sheet_path) as sheet:
            sax.parse(sheet, extent)
        new_names = [name for name in names if name not in old_columns]
        indexes = {**old_columns, **{name: index for index, name in enumerate(new_names, extent.column_count)}}
        if max(indexes.values()) >= MAX_COLUMN_COUNT:
            raise RulescoreError(
                f"A sheet has at most {MAX_COLUMN_COUNT:,} columns. Lower --top.", location=str(source)
            )
        cleared = dict.fromkeys(old_columns.values())
        header = {index: name for name, index in indexes.items()}
        body = (cleared | dict(zip(map(indexes.__getitem__, names), row, strict=True)) for row in rows)
        row_count = 0
        for member in workbook.infolist():
            is_large = member.file_size + extent.row_number * len(names) * MAX_CELL_BYTES > ZIP64_LIMIT
            with workbook.open(member) as original, copy.open(member.filename, "w", force_zip64=is_large) as written:
                if member.filename == sheet_path:
                    writer = _SheetWriter(written, enumerate(chain([header], body), header_row))
                    sax.parse(original, writer)
                    row_count = writer.last_edited_row - header_row
                else:
                    shutil.copyfileobj(original, written)
    return row_count


def _find_sheet_path(workbook: ZipFile, sheet_name: str, source: Path) -> str:
    if "xl/workbook.xml" not in workbook.namelist():
        raise RulescoreError(f"{source} is not in xlsx format, so it cannot be rewritten. Choose another --output.")
    sheets = ElementTree.fromstring(workbook.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == sheet_name)
    relation_id = next(value for name, value in attributes.items() if name.endswith("}id"))
    relations = ElementTree.fromstring(workbook.read("xl/_rels/workbook.xml.rels"))
    path = next(relation.attrib["Target"] for relation in relations if relation.get("Id") == relation_id)
    return posixpath.normpath(posixpath.join("/xl", path)).lstrip("/")


class _CellCursor(ContentHandler):
    """Tracks the current cell, whose reference is optional, and the number of columns with content."""

    row_number = 0
    column_index = -1
    column_count = 0

    @override
    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        match _get_local_name(name):
            case "row":
                self.row_number, self.column_index = int(attrs.get("r") or self.row_number + 1), -1
            case "c":
                self.column_index = xl_cell_to_rowcol(attrs["r"])[1] if "r" in attrs else self.column_index + 1
            case "v" | "f" | "is":
                self.column_count = max(self.column_count, self.column_index + 1)


class _SheetWriter(XMLGenerator):
    """Copies a sheet, and merges `edits` into it: for each row number in order, the cells by column index."""

    def __init__(self, stream: IO[bytes], edits: Iterator[tuple[int, Mapping[int, Cell]]]) -> None:
        super().__init__(stream, "utf-8", short_empty_elements=True)
        self._edits, self._position = edits, _CellCursor()
        self._pending: list[tuple[int, Cell]] = []
        self._skipped_element: str | None = None
        self.last_edited_row = 0
        self._next_edit = next(edits, None)

    @override
    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        self._position.startElement(name, attrs)
        local_name, attributes = _get_local_name(name), dict(attrs.items())
        if local_name == "row":
            attributes.pop("spans", None)  # Optional, as is dimension, and both would be outdated.
            while self._next_edit and self._next_edit[0] <= self._position.row_number:
                # A row that the sheet omits has no key, and so no offers.
                self.last_edited_row, cells = self._next_edit
                self._pending = sorted(cells.items(), reverse=True)
                self._next_edit = next(self._edits, None)
        elif local_name == "dimension" or (local_name == "c" and self._write_cells(name, self._position.column_index)):
            self._skipped_element = name
        if not self._skipped_element:
            if local_name == "c":
                attributes["r"] = xl_rowcol_to_cell(self._position.row_number - 1, self._position.column_index)
            super().startElement(name, AttributesImpl(attributes))

    @override
    def endElement(self, name: str) -> None:
        if self._skipped_element:
            self._skipped_element = None if name == self._skipped_element else self._skipped_element
            return
        if _get_local_name(name) == "row":
            self._write_cells(name.removesuffix("row") + "c", MAX_COLUMN_COUNT)
        super().endElement(name)

    @override
    def characters(self, content: str) -> None:
        if not self._skipped_element:
            # This method writes unescaped. A parser would read a bare carriage return as a line feed.
            self.ignorableWhitespace(escape(content, {"\r": "&#13;"}))

    def _write_cells(self, element: str, last_index: int) -> bool:
        """Write the row's pending cells up to column `last_index`, and return whether that column is one of them."""
        index, prefix = None, element.removesuffix("c")
        while self._pending and self._pending[-1][0] <= last_index:
            index, cell = self._pending.pop()
            reference = xl_rowcol_to_cell(self._position.row_number - 1, index)
            if isinstance(cell, float) and isfinite(cell):
                self.ignorableWhitespace(f'<{element} r="{reference}"><{prefix}v>{cell!r}</{prefix}v></{element}>')
            elif cell is not None:
                text = ESCAPED_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", str(cell)[:MAX_TEXT_LENGTH])
                content = f'<{prefix}is><{prefix}t xml:space="preserve">{escape(text)}</{prefix}t></{prefix}is>'
                self.ignorableWhitespace(f'<{element} r="{reference}" t="inlineStr">{content}</{element}>')
        return index == last_index


def _get_local_name(name: str) -> str:
    return name.rpartition(":")[2]
