"""Read a customer file or data frame, and write it back with offers, in its row order."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

lazy import pyarrow as pa

from rulescore.db.runner import Runner
from rulescore.errors import UsageError
from rulescore.files.readers import open_source
from rulescore.files.source import CsvDialect
from rulescore.files.writers import check_format, replace_file, write_rows
from rulescore.options.delivery import Append
from rulescore.options.files import FileOptions
from rulescore.outputs import is_same_file
from rulescore.scoring.offer_join import OfferJoin, Target
lazy from rulescore.db.streaming import open_reader
lazy from rulescore.files.frames import convert_to_arrow
lazy from rulescore.scoring.customer_workbooks import replace_sheet_columns


def write_batches(
    tables: Iterator[pa.Table], output: str, raw: bool, dialect: CsvDialect | None = None, max_mode: int = 0o777
) -> int:
    """Write at least one table to the file `output`, and return the row count."""
    first = next(tables)
    batches = (batch for table in chain([first], tables) for batch in table.to_batches())
    with open_reader(first.schema, batches) as rows:
        return write_rows(rows, output, raw, dialect=dialect, max_mode=max_mode)


class CustomerFile:
    def __init__(self, db: Runner, options: Append) -> None:
        self._db, self._options = db, options
        self._frame = None if isinstance(options.to, str) else convert_to_arrow(options.to)
        source = options.to if self._frame is None else self._frame
        self.source = open_source(db, source, FileOptions(sheet=options.sheet), [options.key])
        self._is_replaced = bool(
            options.output and isinstance(options.to, str) and is_same_file(options.output, options.to)
        )
        if self._is_replaced and options.columns:
            raise UsageError(
                f"--columns would delete the other columns of {options.to}. Choose another --output.", option="columns"
            )

    def copy_rows(self, key: str, copied_columns: Sequence[str]) -> Target:
        """Copy the rows into a work table. Only the key is needed where the other columns are never rewritten."""
        if self._is_workbook_replaced or (self._frame is not None and not self._options.into):
            rows = self.source.copy_step("scoring/append:select_columns", columns=[key])
        elif self._options.columns:
            rows = self.source.copy_step("scoring/append:select_columns", columns=[*copied_columns])
        else:
            rows = self.source.copy_rows()
        return Target(rows, key, self.source.columns[key])

    def build_table(self, join: OfferJoin, copied_columns: Sequence[str]) -> pa.Table:
        """Return the data frame with its offers. Its columns bypass DuckDB, so they keep their types."""
        assert self._frame is not None
        table = self._frame.select([index for index, name in enumerate(self.source.columns) if name in copied_columns])
        offers = pa.concat_tables(join.read_batches(()))
        names = [*copied_columns, *offers.column_names]
        return pa.table([*table.columns, *offers.columns], names=names)

    def prepare_output(self, output: str, join: OfferJoin, copied_columns: Sequence[str]) -> Callable[[], int]:
        """Return a function that writes `output` and returns its row count. It creates no work table."""
        if self._frame is not None:
            table = self.build_table(join, copied_columns)
            return lambda: write_rows(table.to_reader(), output, self._options.raw)
        if self._is_workbook_replaced:
            batches = join.read_batches(())
            return lambda: self._rewrite_workbook(output, batches, join.layout.names, copied_columns)
        batches = join.read_batches(copied_columns)
        mode = Path(self._options.source_name).expanduser().stat().st_mode
        return lambda: write_batches(batches, output, self._options.raw, self.source.dialect, mode)

    @property
    def _is_workbook_replaced(self) -> bool:
        return self._is_replaced and bool(self.source.sheet_name) and check_format(self._options.source_name) == ".xlsx"

    def _rewrite_workbook(
        self, output: str, tables: Iterator[pa.Table], names: Sequence[str], copied_columns: Sequence[str]
    ) -> int:
        sheet_name, header_row = self.source.sheet_name, self.source.header_row
        assert sheet_name
        assert header_row
        own_columns = {name: index for index, name in enumerate(self.source.columns) if name not in copied_columns}
        rows = (row for table in tables for row in zip(*(column.to_pylist() for column in table.columns), strict=True))
        with replace_file(output) as temporary:
            return replace_sheet_columns(
                Path(output).expanduser(), temporary, sheet_name, header_row, own_columns, names, rows
            )
