"""Read the source of a dataset as lines whose columns are named by their roles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rulescore.db.engine import ColumnKind
from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.db.user_tables import get_existing_table
from rulescore.errors import UsageError
from rulescore.files.readers import find_column, is_file, list_columns, read_table
from rulescore.files.type_inference import Rows, format_cell, parse_numbers, parse_times, resolve_numbers, resolve_times
from rulescore.options.datasets import Load
from rulescore.options.types import InputSource

type SourceKind = ColumnKind | Literal["uuid"]

KEY_ROLES = ("item", "basket", "customer")
NUMBER_ROLES = ("quantity", "value", "weight")
NUMERIC_KINDS = frozenset({"integer", "float", "decimal"})
LIMITS = frozendict(key_length=500, weight=10**12, value=10**13)
"""At four bytes per character, a key of this length still fits PostgreSQL's index."""


@dataclass(frozen=True)
class Lines:
    """A source's lines, with parsed times and numbers, and with keys as the source spells them."""

    db: Runner
    table: Relation
    columns: Mapping[str, SourceKind]
    """One per role, where the time is bought_at and the Nth --attribute is attribute_N. It may include rowid."""
    locate: Callable[[int], str] | None = None
    """Returns the file and line of a rowid."""
    date_order: str | None = None
    """day-first or month-first, if the times showed it."""
    file_starts: Sequence[int] = ()
    """The first rowid of each file, where a later file's line must replace an earlier one's."""
    is_clean: bool = False
    """Whether every line is known to be a purchase that has a value in each key column."""

    @property
    def customer_column(self) -> str:
        """Without a customer column, each basket is a customer."""
        return "customer" if "customer" in self.columns else "basket"

    def select_columns(self) -> Sql:
        columns = [Sql(column) for column in self.columns]
        return self.db.render_subquery("datasets/sources:select_columns", rows=self.table, columns=columns)


@dataclass(frozen=True)
class Pick:
    """A column to copy: its name in the source and in the copy, its kind, and the kind to convert it to."""

    name: str
    alias: str
    kind: ColumnKind
    to: ColumnKind | None = None


def require_roles(options: Load, columns: Mapping[str, ColumnKind], source_name: str) -> None:
    if not options.item or not (options.basket or options.customer):
        other_layouts = " For a basket on each line, or a column per item, give --layout." * bool(options.files)
        raise UsageError(
            f"{source_name} needs --item, and --basket or --customer, to name its columns.{other_layouts}\n"
            + list_columns(columns)
        )


def get_column_names(options: Load) -> dict[str, str]:
    """Map each column of `Lines` to the name that the user gave for it."""
    roles = {"bought_at" if role == "time" else role: name for role, name in options.columns.items()}
    return roles | {f"attribute_{index}": name for index, name in enumerate(options.attribute)}


def pick_roles(options: Load, sources: Sequence[tuple[str, Mapping[str, ColumnKind]]]) -> list[list[Pick]]:
    """Find each role's column in each source, and a kind that suits all sources."""
    picks: list[list[Pick]] = [[] for _ in sources]
    for alias, typed_name in get_column_names(options).items():
        is_optional = alias.startswith("attribute_") and options.attributes is not None
        if is_optional and not all(find_optional_column(kinds, typed_name) for _, kinds in sources):
            continue
        names = [find_column(typed_name, kinds, source_name) for source_name, kinds in sources]
        source_kinds = [kinds[name] for name, (_, kinds) in zip(names, sources, strict=True)]
        target_kind: ColumnKind | None = "text"
        if alias == "bought_at" and set(source_kinds) == {"time"}:
            target_kind = "time"
        elif alias in NUMBER_ROLES and set(source_kinds) <= NUMERIC_KINDS:
            target_kind = "float"
        elif alias in KEY_ROLES and len(sources) == 1 and source_kinds[0] in NUMERIC_KINDS:
            target_kind = None
        for columns, name, kind in zip(picks, names, source_kinds, strict=True):
            columns.append(Pick(name, alias, kind, target_kind))
    return picks


def parse_lines(catalog_db: CatalogRunner, rows: Rows, options: Load, prefers_decimal_point: bool = True) -> Lines:
    """Parse and check the rows of files, and return them as a work table."""
    db = rows.db
    parsed_rows, date_order = parse_columns(catalog_db, rows, options, prefers_decimal_point)
    known_columns = (*KEY_ROLES, *NUMBER_ROLES, "label", *get_column_names(options))
    columns: dict[str, SourceKind] = {
        name: kind for name, kind in db.describe_columns(parsed_rows.relation).items() if name in known_columns
    }
    refuse_invalid_line(parsed_rows, columns, options)
    if rows.locate and columns.keys() & NUMBER_ROLES:
        columns["rowid"] = "integer"
    lines = Lines(db, parsed_rows.relation, columns, rows.locate, date_order)
    if isinstance(lines.table, WorkTable):
        return lines
    table = db.materialize_step("catalog:select_all", relation=lines.select_columns())
    db.drop_tables(rows.relation)
    return replace(lines, table=table)


def parse_columns(
    catalog_db: CatalogRunner, rows: Rows, options: Load, prefers_decimal_point: bool = True
) -> tuple[Rows, str | None]:
    """Parse the times and numbers that are text. Also return the order of day and month, if the times show one."""
    kinds, names = rows.db.describe_columns(rows.relation), get_column_names(options)
    parsed_values, date_order = {}, None
    if kinds.get("bought_at") == "text":
        times = parse_times(catalog_db, rows, "bought_at", options.date_format)
        parsed_values["bought_at"], date_order = resolve_times(times, names["bought_at"], options.date_format)
    for role in NUMBER_ROLES:
        if kinds.get(role) == "text":
            numbers = parse_numbers(catalog_db, rows, role)
            # Quantities are only compared with zero and with each other.
            decimal = options.decimal or ("point" if role == "quantity" and numbers.is_ambiguous else None)
            parsed_values[role] = resolve_numbers(numbers, names.get(role, role), decimal, prefers_decimal_point)
    return replace(rows, relation=rows.replace_values(parsed_values)) if parsed_values else rows, date_order


def refuse_invalid_line(rows: Rows, columns: Mapping[str, SourceKind], options: Load) -> None:
    """Raise for the first line with a value that its role cannot take."""
    problems = {
        "weight": f"is not a weight. A weight is a whole number from 1 to {LIMITS['weight']:,}.",
        "value": f"is beyond the limit of {LIMITS['value']:,}.",
        "bought_at": "is outside the years 1 to 9999.",
    }
    for line in rows.db.fetch_rows(
        "datasets/sources:find_invalid_line",
        rows=rows.relation,
        columns=columns,
        has_rowid=bool(rows.locate),
        limits=LIMITS,
    ):
        cell = line.cell or ""
        problem = problems.get(line.invalid_column) or (
            "contains a NUL byte. Remove it."
            if "\0" in cell
            else f"is longer than the limit of {LIMITS['key_length']} characters. Check the column and its quotes."
        )
        value = format_cell(cell.removesuffix(".0")) if cell else "a blank"
        name = get_column_names(options).get(line.invalid_column, line.invalid_column)
        raise rows.build_error(line.row_index, f'{value} in column "{name}" {problem}')


def open_list(db: CatalogRunner, source: InputSource, expect: Sequence[str | None]) -> tuple[Runner, Relation, str]:
    """Open a side file or table. Return the engine that has it, its relation and its name."""
    if isinstance(source, str) and not is_file(source):
        return db, get_existing_table(db, source).sql, source
    table = read_table(db, source, expect=[name for name in expect if name])
    return db.local, table, source if isinstance(source, str) else "The data frame"


def find_optional_column(columns: Mapping[str, ColumnKind], *names: str | None) -> str | None:
    """Return the column with the first of `names` that occurs, in any letter case."""
    folded = {column.casefold(): column for column in columns}
    return next((folded[name.casefold()] for name in names if name and name.casefold() in folded), None)


def select_as_text(db: Runner, source: Relation, columns: Mapping[str, str]) -> Sql:
    """Return a subquery with the columns of `source` that are the values of `columns`, as text and renamed."""
    kinds = db.describe_columns(source)
    picks = [Pick(name, alias, kinds[name], "text") for alias, name in columns.items()]
    return db.render_subquery("datasets/sources:pick_columns", source=source, columns=picks, where=None)
