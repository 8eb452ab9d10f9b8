"""The interface that every kind of file, and a data frame, has once it is open."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import cast

from rulescore.db.engine import ColumnKind, Database
from rulescore.db.runner import Relation, Runner, WorkTable
from rulescore.errors import RulescoreError, StatementError
from rulescore.files.text import TextFile

COLUMNS_PER_MEGABYTE = 1
"""DuckDB allocates buffers per column, however few rows a table has. Writing the table back as CSV needs the most."""


@dataclass(frozen=True)
class CsvDialect:
    """The conventions of a text file, which a rewritten copy keeps."""

    separator: str = ","
    has_decimal_comma: bool = False
    has_byte_order_mark: bool = False
    """Without one, Excel does not read a file as UTF-8."""


class Source:
    """Rows that DuckDB can scan in their order, and has not copied yet."""

    dialect: CsvDialect | None = None
    sheet_name: str | None = None
    header_row: int | None = None
    """In a sheet that has a header, its row number, counted from 1."""
    nominal_columns: frozenset[str] = frozenset()
    """The columns that the file declares as categories."""

    def __init__(self, db: Runner, name: str, relation: Relation, first_row_number: int = 1) -> None:
        self.db, self.name, self.relation = db, name, relation
        self.notes: list[str] = []
        """What the user should know about how the file was read."""
        self._first_row_number = first_row_number

    @cached_property
    def columns(self) -> dict[str, ColumnKind]:
        try:
            return self.db.describe_columns(self.relation)
        except StatementError as error:
            raise self._build_read_error(error) from None

    def copy_rows(self) -> WorkTable:
        """Copy every column of the rows that are not empty into a work table."""
        memory = cast("Database", self.db.engine).settings.memory
        if memory and len(self.columns) > (limit := COLUMNS_PER_MEGABYTE * memory.byte_count // 10**6):
            raise RulescoreError(
                f"{self.name} has {len(self.columns):,} columns, and the limit under --memory {memory} is {limit:,} "
                f"({COLUMNS_PER_MEGABYTE} per MB). Raise --memory, or remove columns.",
                option="memory",
            )
        return self.copy_step("files/readers:copy_rows", columns=list(self.columns))

    def copy_step(self, step: str, target: WorkTable | None = None, /, **values: object) -> WorkTable:
        """Execute a step that reads this as `source`. Append its rows to `target`, or to a new work table."""
        try:
            if target:
                self.db.insert_step(target, step, source=self.relation, **values)
            else:
                target = self.db.materialize_step(step, source=self.relation, **values)
        except StatementError as error:
            raise self._build_read_error(error) from None
        return target

    def locate_row(self, row_index: int) -> str:
        """Return a row's location as the user sees it. `row_index` counts from 0."""
        return f"{self.name}, row {row_index + self._first_row_number:,}"

    def _build_read_error(self, error: StatementError) -> RulescoreError:
        return RulescoreError(f"Cannot read {self.name}: {error.message.splitlines()[0]}")


class TextSource(Source):
    def __init__(self, db: Runner, text: TextFile, relation: Relation) -> None:
        super().__init__(db, text.name, relation)
        self.text = text
        if text.is_guessed:
            self.notes.append(f"Read {text.name} as Windows-1252. If its letters are wrong, give --encoding.")


class LineSource(TextSource):
    """The rows that a step parses from whole lines, which it reads as the relation `lines`."""

    def __init__(
        self, db: Runner, text: TextFile, step: str, skip: int, /, ignored_line: str = r"^\s*$", **values: object
    ) -> None:
        """Each line after the first `skip` is one row, unless it matches `ignored_line`."""
        self._skip, self._ignored_line = skip, ignored_line
        lines = db.render_subquery("files/readers:read_lines", skip=skip, ignored_line=ignored_line, **text.scan_values)
        super().__init__(db, text, db.render_subquery(step, lines=lines, **values))

    def locate_row(self, row_index: int) -> str:
        with self.text.open_lines() as lines:
            numbered = islice(enumerate(lines, 1), self._skip, None)
            numbers = (number for number, line in numbered if not re.match(self._ignored_line, line.rstrip("\n")))
            return f"{self.name}, line {next(islice(numbers, row_index, None), row_index):,}"
