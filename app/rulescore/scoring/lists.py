"""Read the lists of --offerable and --suppress, and refuse one that is ambiguous or matches nothing."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from rulescore.db import user_tables
from rulescore.db.engine import ColumnKind
from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, format_count
from rulescore.files.readers import is_file, list_columns, read_table
from rulescore.files.type_inference import Rows, parse_numbers, resolve_numbers
from rulescore.options.datasets import Load
from rulescore.options.types import InputSource

KEY_ROLES = ("customer", "item")
NUMBER_ROLES = ("max_offers", "value")
KEY_COLUMN_NAMES = frozendict(
    customer=r"(customer|cust|client|user|member|account|contact|shopper|buyer|subscriber|cookie)(id|key|code|no|nr|number)?",
    item=r"(item|product|sku|article|offer|stock(?=code))(id|key|code|no|nr|number)?",
)
"""Normalized column names that suggest the keys of a role."""
NON_KEY_COLUMN_NAMES = r"stock$|.*(instock|inventory|quantity|qty|units|count$|amount|price|cost|margin|value|priority)"
"""Normalized names of columns whose numbers may equal keys by chance."""
MAX_SAMPLED_COLUMNS = 20


@dataclass(frozen=True)
class ListColumn:
    name: str
    kind: ColumnKind


@dataclass(frozen=True)
class KeyList:
    option: str
    source_name: str
    roles: tuple[str, ...]
    """Those of KEY_ROLES that the list has a column for."""
    rows: WorkTable
    """On the catalog database: customer, item, max_offers, value."""
    other_cells: WorkTable | None
    """column_name, key: a sample of the unidentified columns of a list that lacks a role."""

    @property
    def missing_role(self) -> str:
        return next(role for role in KEY_ROLES if role not in self.roles)

    def build_column_error(self, column: str) -> RulescoreError:
        return RulescoreError(
            f'{self.source_name} has a column "{column}" that seems to hold {self.missing_role}s, so it is unclear '
            f'whether {self.option} should read pairs. Name that column "{self.missing_role}", or remove it.',
            option=self.option,
        )


def read_list(db: CatalogRunner, source: InputSource, option: str, load_options: Load) -> KeyList:
    """Read a file, table or data frame. Its columns are named after their role, or as in the dataset's source."""
    dataset_names = {"customer": load_options.customer or load_options.basket, "item": load_options.item}
    reader, relation, source_name = open_list_source(
        db, source, [*KEY_ROLES, "customer_id", "item_id", *filter(None, dataset_names.values())]
    )
    kinds = reader.describe_columns(relation)
    roles = KEY_ROLES + NUMBER_ROLES if option == "--offerable" else KEY_ROLES
    columns = {
        role: ListColumn(name, kinds[name])
        for role in roles
        if (name := find_role_column(kinds, role, dataset_names.get(role), source_name))
    }
    required = ("item",) if option == "--offerable" else KEY_ROLES
    if not columns.keys() & required:
        expected = " or ".join(f'"{role}"' for role in required)
        raise RulescoreError(
            f"{source_name} has no column that {option} knows. Name it {expected} in the header.\n"
            + list_columns(kinds),
            option=option,
        )
    key_roles = tuple(role for role in KEY_ROLES if role in columns)
    others = [ListColumn(name, kind) for name, kind in kinds.items() if ListColumn(name, kind) not in columns.values()]
    others = others if len(key_roles) == 1 else []
    rows = _select_rows(db, reader, relation, columns, source_name)
    key_list = KeyList(option, source_name, key_roles, rows, _sample_columns(db, reader, relation, others))
    for column in others:
        if re.fullmatch(KEY_COLUMN_NAMES[key_list.missing_role], _normalize_name(column.name)):
            raise key_list.build_column_error(column.name)
    return key_list


def open_list_source(
    db: CatalogRunner, source: InputSource, expected_columns: Sequence[str] = ()
) -> tuple[Runner, Relation, str]:
    """Return the engine that can read a file, table or data frame, its relation, and its name for messages."""
    source_name = source if isinstance(source, str) else "The data frame"
    if is_file(source):
        return db.local, read_table(db, source, expect=expected_columns), source_name
    return db, user_tables.get_existing_table(db, source_name).sql, source_name


def check_other_columns(db: Runner, key_list: KeyList, keys: Relation, column: str) -> None:
    """Raise if an unidentified column holds mostly values of `keys`.`column`, the keys of the role that is missing."""
    if key_list.other_cells:
        cells = db.transfer_table(key_list.other_cells)
        for row in db.fetch_rows("scoring/lists:find_key_column", cells=cells, keys=keys, column=Sql(column)):
            raise key_list.build_column_error(row.column_name)


def count_matches(
    db: Runner,
    key_list: KeyList,
    matches: Relation,
    known: Mapping[str, tuple[Runner, Relation]],
    min_match: float | None,
) -> tuple[int, str]:
    """Return how many of a list's rows match, and a note. Raise if they are fewer than --min-match allows.

    `known` has the keys of each role, for the message.
    """
    row_count, match_count = db.fetch_row("scoring/lists:count_list_matches", matches=matches)
    noun = "pair" if len(key_list.roles) > 1 else key_list.roles[0]
    note = f"{key_list.option} {key_list.source_name}: matched {match_count:,} of {format_count(row_count, noun)}."
    if match_count < (min(row_count, 1) if min_match is None else min_match * row_count):
        unmatched = db.fetch_rows("scoring/lists:sample_unmatched_rows", matches=matches)
        lines = [note, f"Unmatched in the list: {', '.join(row.key for row in unmatched)}"]
        for role in key_list.roles:
            runner, keys = known[role]
            sample = runner.fetch_rows("scoring/lists:sample_keys", keys=keys, column=Sql(role))
            lines.append(f"Known {role}s: {', '.join(row.key for row in sample)}")
        lines.append("Check the list's columns. If so few matches are right, give --min-match 0.")
        raise RulescoreError("\n".join(lines), option=key_list.option)
    return match_count, note


def find_role_column(columns: Iterable[str], role: str, dataset_name: str | None, source_name: str) -> str | None:
    """The dataset's own name for the role wins over the generic ones."""
    for names in ([dataset_name or ""], [role, f"{role}_id"]):
        expected = {_normalize_name(name) for name in names if name}
        match [column for column in columns if _normalize_name(column) in expected]:
            case [column]:
                return column
            case [first, second, *_]:
                raise RulescoreError(
                    f'{source_name} has two columns that could name the {role}: "{first}" and "{second}". '
                    "Remove or rename one of them."
                )
    return None


def _normalize_name(column: str) -> str:
    return re.sub(r"[\W_]", "", column.casefold())


def _select_rows(
    db: CatalogRunner, reader: Runner, relation: Relation, columns: Mapping[str, ListColumn], source_name: str
) -> WorkTable:
    table = reader.materialize_step("scoring/lists:select_list_rows", source=relation, columns=columns)
    rows = Rows(reader, table, source_name)
    numbers = {
        role: resolve_numbers(parse_numbers(db, rows, role), columns[role].name, None, True)
        for role in NUMBER_ROLES
        if role in columns and columns[role].kind == "text"
    }
    if numbers:
        table = reader.materialize_step("catalog:select_all", relation=rows.replace_values(numbers))
    for role, cell in reader.fetch_rows("scoring/lists:find_invalid_cell", rows=table):
        problem = (
            "is a key that a spreadsheet has rounded. Save the list again with its keys formatted as text."
            if role == "key"
            else "is no value for max_offers, which takes a whole number from 0, or a blank for no limit."
        )
        raise RulescoreError(f'"{cell}" {problem}', value=cell, location=source_name)
    return db.transfer_table(table)


def _sample_columns(
    db: CatalogRunner, reader: Runner, relation: Relation, columns: Sequence[ListColumn]
) -> WorkTable | None:
    candidates = [
        column
        for column in columns
        if column.kind not in ("time", "boolean") and not re.match(NON_KEY_COLUMN_NAMES, _normalize_name(column.name))
    ][:MAX_SAMPLED_COLUMNS]
    if not candidates:
        return None
    return db.transfer_table(
        reader.materialize_step("scoring/lists:sample_other_columns", source=relation, columns=candidates)
    )
