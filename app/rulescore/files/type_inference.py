"""Read a column of text as times or numbers, in the one variant that fits the whole column.

Only the distinct values are parsed, and always by DuckDB, so every engine reads them alike.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime

from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, StatementError, UsageError

DATE_ORDERS = ("day-first", "month-first")
DECIMAL_MARKS = ("point", "comma")
VARIANTS = (Sql("first"), Sql("second"))
EPOCH_FORMATS = {
    "excel": {"start": datetime(1899, 12, 30), "milliseconds": 86_400_000},
    "unix": {"start": datetime(1970, 1, 1), "milliseconds": 1000},
    "unix-ms": {"start": datetime(1970, 1, 1), "milliseconds": 1},
}
ZONE_ADVICE = (
    "Its zone abbreviation names several zones: write an offset such as +05:30, "
    "or spell the abbreviation out in the pattern to keep the times as written."
)


@dataclass(frozen=True)
class Rows:
    """A relation, with the name of its source and the location of each row, for errors."""

    db: Runner
    relation: Relation
    source_name: str
    locate: Callable[[int], str] | None = None
    """Maps a rowid to its location. It is None if the relation has no rowid."""

    def build_error(self, row_index: int | None, problem: str, option: str | None = None) -> RulescoreError:
        location = self.locate(row_index) if self.locate and row_index is not None else self.source_name
        return RulescoreError(problem, option=option, location=location)

    def replace_values(self, mappings: Mapping[str, Relation]) -> Relation:
        columns = list(self.db.describe_columns(self.relation))
        return self.db.render_subquery(
            "files/type_inference:replace_values", rows=self.relation, columns=columns, mappings=mappings
        )


@dataclass(frozen=True)
class ParsedColumn:
    """A column's distinct values, each parsed in two variants."""

    rows: Rows
    column: str
    table: WorkTable
    failure_counts: tuple[int, int]
    ambiguous_cell: str | None
    variants_differ: bool

    @property
    def fits(self) -> bool:
        return self.table.row_count > 0 and 0 in self.failure_counts

    @property
    def is_ambiguous(self) -> bool:
        return self.failure_counts == (0, 0) and self.ambiguous_cell is not None

    @property
    def best_variant(self) -> int:
        return int(self.failure_counts[1] < self.failure_counts[0])

    def build_mapping(self, variant: int, problem: str) -> WorkTable:
        """Map each raw value to its parsed value, on the engine of the rows. Raise if one cannot be parsed."""
        db = self.rows.db
        chosen = self.table.db.materialize_step(
            "files/type_inference:choose_variant",
            parsed=self.table,
            variant=VARIANTS[variant],
            select_failures=self.failure_counts[variant] > 0,
        )
        if not self.failure_counts[variant]:
            return db.transfer_table(chosen)
        invalid = db.fetch_row(
            "files/type_inference:find_value",
            rows=self.rows.relation,
            column=self.column,
            values=db.transfer_table(chosen),
            has_rowid=bool(self.rows.locate),
        )
        raise self.rows.build_error(invalid.row_index, f"{format_cell(invalid.cell)} {problem}")


def convert_times(
    db: CatalogRunner, table: WorkTable, column: str, source_name: str, date_format: str | None = None
) -> WorkTable:
    """Return a work table in which a column holds times. `source_name` names the table's source in errors."""
    if table.db.describe_columns(table)[column] == "time":
        return table
    rows = Rows(table.db, table, source_name)
    mapping, _ = resolve_times(parse_times(db, rows, column, date_format), column, date_format)
    return table.db.materialize_step("catalog:select_all", relation=rows.replace_values({column: mapping}))


def parse_times(db: CatalogRunner, rows: Rows, column: str, date_format: str | None) -> ParsedColumn:
    pattern = date_format if date_format not in (*DATE_ORDERS, *EPOCH_FORMATS) else None
    advice = (
        f"--date-format is one of {', '.join((*DATE_ORDERS, *EPOCH_FORMATS))}, "
        f'or a pattern such as "%d/%m/%Y %H:%M", not "{date_format}".'
    )
    if pattern and "%" not in pattern:
        raise UsageError(advice)
    try:
        return _parse_column(
            db,
            rows,
            column,
            "files/type_inference:parse_times",
            pattern=pattern,
            unit=EPOCH_FORMATS.get(date_format or ""),
        )
    except StatementError as error:
        raise (UsageError(advice) if "format specifier" in str(error) else error) from None


def resolve_times(parsed: ParsedColumn, name: str, date_format: str | None) -> tuple[WorkTable, str | None]:
    """Return the mapping to times, and the order of day and month if the column shows one."""
    if parsed.is_ambiguous and not date_format:
        raise parsed.rows.build_error(
            None,
            f'every date in column "{name}", such as {format_cell(parsed.ambiguous_cell)}, can be read '
            f"day first or month first. "
            "Say which with --date-format day-first or --date-format month-first.",
            option="date_format",
        )
    variant = DATE_ORDERS.index(date_format) if date_format in DATE_ORDERS else parsed.best_variant
    order = DATE_ORDERS[variant] if parsed.variants_differ else None
    qualifier = f" written as {date_format or order}" if date_format or order else ""
    has_zone = parsed.failure_counts[variant] and parsed.table.db.fetch_scalar(
        "files/type_inference:has_ambiguous_zone", parsed=parsed.table
    )
    problem = (
        f'in column "{name}" is not a time{qualifier}. '
        'Correct it, or give --date-format: a pattern such as "%d/%m/%Y %H:%M", or excel, unix or unix-ms.'
    )
    return parsed.build_mapping(variant, f"{problem} {ZONE_ADVICE}" if has_zone else problem), order


def parse_numbers(db: CatalogRunner, rows: Rows, column: str) -> ParsedColumn:
    return _parse_column(db, rows, column, "files/type_inference:parse_numbers")


def resolve_numbers(parsed: ParsedColumn, name: str, decimal: str | None, prefers_decimal_point: bool) -> WorkTable:
    """1.234 has a decimal point wherever that is usual. 1,234 is never guessed."""
    if parsed.is_ambiguous and not decimal and ("," in str(parsed.ambiguous_cell) or not prefers_decimal_point):
        raise parsed.rows.build_error(
            None,
            f'{format_cell(parsed.ambiguous_cell)} in column "{name}" can have decimals or thousands. '
            "Say which mark is the decimal one with --decimal point or --decimal comma.",
            option="decimal",
        )
    variant = DECIMAL_MARKS.index(decimal) if decimal else parsed.best_variant
    qualifier = f" with a decimal {DECIMAL_MARKS[variant]}" if parsed.variants_differ else ""
    return parsed.build_mapping(
        variant, f'in column "{name}" is not a number{qualifier}. Correct it, or leave it out with --where.'
    )


def format_cell(cell: object) -> str:
    """Return a cell in quotes, truncated and printable."""
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(cell)[:61])
    return f'"{text}"' if len(text) <= 60 else f'"{text[:60]}…"'


def _parse_column(db: CatalogRunner, rows: Rows, column: str, step: str, **options: object) -> ParsedColumn:
    distinct = rows.db.materialize_step("files/type_inference:list_distinct_values", rows=rows.relation, column=column)
    table = db.local.materialize_step(step, values=db.local.transfer_table(distinct), **options)
    rows.db.drop_tables(distinct)
    totals = db.local.fetch_row("files/type_inference:compare_variants", parsed=table)
    return ParsedColumn(
        rows,
        column,
        table,
        (totals.first_failure_count, totals.second_failure_count),
        totals.ambiguous_cell,
        totals.variants_differ,
    )
