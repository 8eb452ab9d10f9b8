"""Read files and data frames, in any layout, as the lines of a dataset."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched, pairwise
from typing import Self

from rulescore.datasets.row_filters import filter_rows, pick_referenced_columns
from rulescore.datasets.sources import (
    Lines,
    Pick,
    find_optional_column,
    parse_lines,
    pick_roles,
    require_roles,
)
from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.errors import RulescoreError, suggest_name
from rulescore.files.basket_lines import BasketLines
from rulescore.files.header import get_placeholder_name
from rulescore.files.json_lines import JsonLines
from rulescore.files.readers import list_columns
from rulescore.files.source import Source
from rulescore.files.type_inference import Rows, format_cell
from rulescore.options.datasets import Load

ROW_LABEL_COLUMNS = (get_placeholder_name(1), "Unnamed: 0", "__index_level_0__")
"""The names under which pandas and R save a table's index."""
SAMPLE_ROW_COUNT = 20_000
ONEHOT_BATCH_SIZE = 500
"""Columns per scan. DuckDB's memory use grows with the number of columns in a statement."""


@dataclass(frozen=True)
class Concatenation:
    """The rows of several sources in one table, in their order."""

    sources: Sequence[Source]
    table: WorkTable
    offsets: Sequence[int]
    """The first rowid of each source, followed by the row count."""

    @classmethod
    def copy(cls, sources: Sequence[Source], step: str, values: Sequence[Mapping[str, object]]) -> Self:
        table, offsets = None, [0]
        for source, source_values in zip(sources, values, strict=True):
            table = source.copy_step(step, table, **source_values)
            offsets.append(table.row_count)
        assert table
        return cls(sources, table, offsets)

    def wrap_rows(self, relation: Relation) -> Rows:
        """Return `relation`, whose rowid refers to `table`, with the locations of its rows."""
        first, *others = self.sources
        return Rows(first.db, relation, first.name + " and the other files" * bool(others), self.locate_row)

    def locate_row(self, rowid: int) -> str:
        index = bisect_right(self.offsets, rowid) - 1
        return self.sources[index].locate_row(rowid - self.offsets[index])


def read_file_lines(
    db: CatalogRunner, sources: Sequence[Source], options: Load, first_number: int = 1
) -> tuple[Lines, list[int]]:
    """Return the lines, on the DuckDB that read them, and each source's row count."""
    prefers_decimal_point = all(not source.dialect or source.dialect.separator != ";" for source in sources)
    if options.layout == "baskets":
        copied, rows, options = _read_baskets(sources, options, first_number)
    elif options.layout == "onehot":
        copied, rows = _read_onehot(sources, options, first_number)
    else:
        copied, rows = _read_order_lines(db, sources, options, prefers_decimal_point)
    lines = parse_lines(db, rows, options, prefers_decimal_point)
    if lines.table is not copied.table:
        db.local.drop_tables(copied.table)
    return lines, [end - start for start, end in pairwise(copied.offsets)]


def _read_order_lines(
    db: CatalogRunner, sources: Sequence[Source], options: Load, prefers_decimal_point: bool
) -> tuple[Concatenation, Rows]:
    require_roles(options, sources[0].columns, sources[0].name)
    picks = _pick_roles(sources, options)
    has_lists = any(pick.alias == "item" and pick.kind == "other" for columns in picks for pick in columns)
    if options.where:
        picks = pick_referenced_columns(db.local, options.where, picks, sources)
    copied = Concatenation.copy(sources, "datasets/layouts:pick_order_lines", [{"columns": each} for each in picks])
    rows = copied.wrap_rows(copied.table)
    needs_parsing = any(pick.to == "text" and pick.alias in ("bought_at", "quantity", "value") for pick in picks[0])
    if options.where or options.weight or needs_parsing:
        rows = copied.wrap_rows(db.local.render_subquery("datasets/sources:select_numbered", rows=copied.table))
    if options.where:
        rows = filter_rows(db, rows, options, prefers_decimal_point)
    split_rows = _split_item_cells(rows, options, has_lists)
    if options.where and isinstance(split_rows.relation, WorkTable) and isinstance(rows.relation, WorkTable):
        # The caller subtracts the line count from the row count to report what --where left out.
        *starts, row_count = copied.offsets
        copied = replace(copied, offsets=[*starts, row_count + split_rows.relation.row_count - rows.relation.row_count])
    return copied, split_rows


def _pick_roles(sources: Sequence[Source], options: Load) -> list[list[Pick]]:
    for source in sources:
        may_lack_header = (source.dialect or source.sheet_name) and options.columns and not options.no_header
        if may_lack_header and not find_optional_column(source.columns, *options.columns.values()):
            name = next(iter(options.columns.values()))
            raise RulescoreError(
                f'{source.name} has no column "{name}".{suggest_name(name, source.columns)}\n'
                f"{list_columns(source.columns)}\n"
                "If it has no header, give --no-header and name the columns by number, as in --item 2.",
                option="no_header",
            )
    return pick_roles(options, [(source.name, source.columns) for source in sources])


def _split_item_cells(rows: Rows, options: Load, has_lists: bool) -> Rows:
    """Return one row per item where a cell has several, or raise if that is likely and --item-separator is missing."""
    db, kinds = rows.db, rows.db.describe_columns(rows.relation)
    if options.item_separator == "none" or kinds["item"] != "text":
        return rows
    values: dict[str, object] = {"rows": rows.relation, "has_rowid": "rowid" in kinds}
    survey = db.fetch_row(
        "datasets/layouts:survey_item_cells",
        keys=[role for role in ("basket", "customer", "bought_at") if role in kinds],
        sample_size=SAMPLE_ROW_COUNT,
        **values,
    )
    column = f'column "{options.item}"'
    if survey.object_cell:
        raise rows.build_error(
            None,
            f"{format_cell(survey.object_cell)} in {column} contains JSON objects, not item names. "
            "Export a row per item, or give --item-separator none if it is a name.",
            option="item_separator",
        )
    is_list = survey.are_bracketed and (has_lists or survey.has_list_syntax)
    if not is_list and not options.item_separator:
        if survey.joined_cell:
            raise rows.build_error(
                None,
                f"{format_cell(survey.joined_cell)} in {column} looks like several items. Give --item-separator "
                f'"{survey.separator}" to split such cells, or --item-separator none if each is one name.',
                option="item_separator",
            )
        return rows
    for role in kinds.keys() & {"value", "label"}:
        raise rows.build_error(
            None, f"{column} has several items in a cell, so --{role} fits none. Leave it out.", role
        )
    separator = None if is_list else options.item_separator_character
    table = db.materialize_step(
        "datasets/layouts:split_item_cells", separator=separator, has_quantities=survey.have_quantities, **values
    )
    return replace(rows, relation=table)


def _read_baskets(sources: Sequence[Source], options: Load, first_number: int) -> tuple[Concatenation, Rows, Load]:
    """Also return options that name the label and value columns, which an SPMF file may add."""
    db = sources[0].db
    basket_files = [source for source in sources if isinstance(source, BasketLines)]
    has_values = sum(source.has_values for source in basket_files) == len(sources)
    labels = [source.labels for source in basket_files if source.labels]
    values = [
        {
            "lists": [name for name, kind in each.columns.items() if kind == "other" or isinstance(each, JsonLines)],
            "cells": [Pick(name, name, kind, "text") for name, kind in each.columns.items()],
            "has_values": has_values,
        }
        for each in sources
    ]
    copied = Concatenation.copy(sources, "datasets/layouts:pick_baskets", values)
    ranges = list(pairwise(copied.offsets))
    surveys = db.fetch_rows(
        "datasets/layouts:survey_baskets",
        rows=copied.table,
        ranges=ranges,
        has_values=has_values,
        sample_size=SAMPLE_ROW_COUNT,
    )
    for survey in surveys:
        source = sources[survey.source_index]
        if survey.invalid_row is not None and isinstance(source, BasketLines):
            problem = 'a quote is not closed. Inside a quoted item, write a quote as "", or give --quote none.'
            raise RulescoreError(
                "the items and their values differ in number." if has_values else problem,
                location=copied.locate_row(survey.invalid_row),
            )
        if survey.prefix:
            source.notes.append(f"Skipped the first field of each basket in {source.name}: it is {survey.prefix}.")
        if survey.padding:
            source.notes.append(f'Skipped "{survey.padding}" at the end of baskets in {source.name}: it is padding.')
    relation = db.render_subquery(
        "datasets/layouts:unnest_baskets",
        rows=copied.table,
        first_number=first_number,
        prefixed_ranges=[ranges[survey.source_index] for survey in surveys if survey.prefix],
        padded_ranges=[(*ranges[survey.source_index], survey.padding) for survey in surveys if survey.padding],
        has_values=has_values,
        labels=labels,
    )
    if labels or has_values:
        options = replace(options, layout="lines", skip=None, label="label", value="value")
    return copied, copied.wrap_rows(relation), options


def _read_onehot(sources: Sequence[Source], options: Load, first_number: int) -> tuple[Concatenation, Rows]:
    db, picks = sources[0].db, _pick_roles(sources, options)
    with db.open_table_scope() as scope:
        collected = [_collect_cells(source, columns) for source, columns in zip(sources, picks, strict=True)]
        copied = Concatenation.copy(collected, "files/readers:copy_rows", [{"columns": []}] * len(sources))
        table = scope.keep(copied.table)
    copied = replace(copied, sources=sources)
    values = {"rows": table, "nominal_names": sorted(set[str]().union(*(each.nominal_columns for each in sources)))}
    basket_number = None if options.basket else first_number
    rows = copied.wrap_rows(db.render_subquery("datasets/layouts:unnest_onehot", first_number=basket_number, **values))
    first_item = None if options.basket or options.customer else _list_item_columns(sources[0], picks[0])[0]
    advice = "If it is the basket, customer, time or weight, name it, as in --basket."
    for invalid in db.fetch_rows(
        "datasets/layouts:find_invalid_cell", row_count=table.row_count, first_item=first_item, **values
    ):
        problem = (
            f'{format_cell(invalid.cell)} in column "{invalid.item}" is neither yes nor no, such as 1 or 0.'
            if invalid.cell
            else f'column "{invalid.item}" has a different number in every row, so it is probably no item.'
        )
        raise rows.build_error(invalid.row_index, f"{problem} {advice}")
    for total in db.fetch_rows("datasets/layouts:find_total_row", rows=table):
        raise rows.build_error(total.row_index, "this row holds the totals of the others, and is no basket. Delete it.")
    return copied, rows


def _list_item_columns(source: Source, picks: Sequence[Pick]) -> list[str]:
    excluded = {*ROW_LABEL_COLUMNS, *(pick.name for pick in picks)}
    names = [name for name in source.columns if name not in excluded]
    if not names:
        raise RulescoreError(f"{source.name} has no columns of items.")
    return names


def _collect_cells(source: Source, picks: Sequence[Pick]) -> Source:
    """Copy a one-hot source as its role columns and a list of the cells that are not zero."""
    table = None
    for items in batched(_list_item_columns(source, picks), ONEHOT_BATCH_SIZE, strict=False):
        previous = table
        table = source.copy_step("datasets/layouts:pick_onehot", columns=picks, items=items, previous=previous)
        source.db.drop_tables(*filter(None, [previous]))
    assert table
    return Source(source.db, source.name, table)
