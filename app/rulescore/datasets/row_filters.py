"""Apply --where to files. Text has no types, so each column gets the one that fits its values and the condition."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product

from rulescore.datasets.sources import Pick
from rulescore.db.engine import ColumnKind
from rulescore.db.runner import CatalogRunner, Runner
from rulescore.db.templates import Sql
from rulescore.errors import StatementError, UsageError
from rulescore.files.readers import list_columns
from rulescore.files.source import Source
from rulescore.files.type_inference import (
    ParsedColumn,
    Rows,
    parse_numbers,
    parse_times,
    resolve_numbers,
    resolve_times,
)
from rulescore.options.datasets import Load

ROLE_PREFIX = "#"
"""Distinguishes the alias of a role from the columns that the condition refers to."""
MAX_TYPINGS = 200


def pick_referenced_columns(
    db: Runner, where: str, picks: Sequence[Sequence[Pick]], sources: Sequence[Source]
) -> list[list[Pick]]:
    """Add the columns that the condition refers to to those that are copied from each source."""
    tree = json.loads(db.fetch_scalar("datasets/row_filters:parse_condition", where=where))
    if tree["error"]:
        raise UsageError(f"--where is not a SQL condition: {tree['error_message']}", option="where")
    extended = [[replace(pick, alias=ROLE_PREFIX + pick.alias) for pick in columns] for columns in picks]
    names_by_source = [{name.lower(): name for name in source.columns} for source in sources]
    for reference in sorted(set(_list_references(tree)) & set().union(*names_by_source)):
        found: list[tuple[str, ColumnKind]] = []
        for source, names in zip(sources, names_by_source, strict=True):
            if reference not in names:
                raise UsageError(
                    f'{source.name} has no column "{reference}", which --where needs.\n{list_columns(source.columns)}',
                    option="where",
                )
            kind = source.columns[names[reference]]
            # A spreadsheet stores a code such as 536365 as a number, and `like` must still apply to it.
            found.append((names[reference], "text" if source.sheet_name and kind == "integer" else kind))
        target_kind: ColumnKind | None = (
            "text" if any(kind != found[0][1] or kind == "text" for _, kind in found) else None
        )
        for columns, (name, kind) in zip(extended, found, strict=True):
            columns.append(Pick(name, name, kind, target_kind))
    try:
        db.fetch_rows("datasets/row_filters:bind_condition", where=Sql(where), names=list(sources[0].columns))
    except StatementError as error:
        if "Referenced column" in error.message:
            problem = error.message.splitlines()[0].removeprefix("Binder Error: ").removesuffix(" in FROM clause!")
            raise UsageError(
                f"--where: {problem}. Text goes in single quotes.\n{list_columns(sources[0].columns)}", option="where"
            ) from None
    return extended


def filter_rows(catalog_db: CatalogRunner, rows: Rows, options: Load, prefers_decimal_point: bool) -> Rows:
    """Return the rows that meet --where, with only the columns of their roles."""
    db, where = rows.db, Sql(options.where)
    kinds = db.describe_columns(rows.relation)
    roles = [name for name in kinds if name.startswith(ROLE_PREFIX)]
    referenced = [name for name in kinds if name not in (*roles, "rowid")]
    parsed: dict[str, dict[str, ParsedColumn]] = {}
    preferences = {}
    for name in (name for name in referenced if kinds[name] == "text"):
        numbers, times = parse_numbers(catalog_db, rows, name), parse_times(catalog_db, rows, name, options.date_format)
        parsed[name] = {"number": numbers, "time": times}
        is_number = numbers.fits and not db.fetch_scalar("datasets/row_filters:has_codes", parsed=numbers.table)
        is_time = times.fits and (not is_number or name.casefold() == (options.time or "").casefold())
        inferred = "time" if is_time else "number" if is_number else "text"
        preferences[name] = list(dict.fromkeys([inferred, "text", "number", "time"]))
    columns = [Pick(name, name.removeprefix(ROLE_PREFIX), kinds[name]) for name in (*roles, "rowid")]
    typed_names = [name for name in referenced if name not in parsed]
    errors = []
    for typing in _list_typings(preferences):
        try:
            db.fetch_rows(
                "datasets/row_filters:check_typing",
                rows=rows.relation,
                typing=typing,
                typed_names=typed_names,
                where=where,
            )
            mappings = {
                name: resolve_numbers(parsed[name][kind], name, options.decimal, prefers_decimal_point)
                if kind == "number"
                else resolve_times(parsed[name][kind], name, options.date_format)[0]
                for name, kind in typing
                if kind != "text"
            }
            filtered = db.materialize_step(
                "datasets/sources:pick_columns", source=rows.replace_values(mappings), columns=columns, where=where
            )
        except StatementError as error:
            errors.append(error.message.splitlines()[0])
        else:
            return replace(rows, relation=filtered)
    raise UsageError(f"--where fails on {rows.source_name}: {errors[0]}", option="where")


def _list_typings(preferences: Mapping[str, Sequence[str]]) -> list[list[tuple[str, str]]]:
    """Return assignments of a kind to each column, the preferred first: `like` needs text, even on digits."""
    typings = islice(product(*(enumerate(kinds) for kinds in preferences.values())), 3**9)
    ranked = sorted(typings, key=lambda typing: sum(rank for rank, _ in typing))[:MAX_TYPINGS]
    return [[(name, kind) for name, (_, kind) in zip(preferences, typing, strict=True)] for typing in ranked]


def _list_references(node: object) -> Iterator[str]:
    """Yield the column names in a syntax tree, in lower case."""
    if isinstance(node, dict):
        yield from (name.lower() for name in node.get("column_names", ()))
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _list_references(child)
