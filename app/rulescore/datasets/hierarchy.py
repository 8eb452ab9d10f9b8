"""Read the groups that items belong to, from a column per level or from pairs of child and parent."""

import re

from rulescore.datasets.keys import copy_keys
from rulescore.datasets.sources import find_optional_column, open_list
from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.errors import RulescoreError, UsageError, format_count
from rulescore.files.header import get_placeholder_name
from rulescore.files.readers import find_column, list_columns
from rulescore.options.datasets import Load

MAX_LEVEL_COUNT = 20
COLUMN_ADVICE = "name its columns with --hierarchy-item and --hierarchy-level"


def read_hierarchy(db: CatalogRunner, options: Load) -> WorkTable:
    """Return rows shaped like dataset_groups. The default levels are the other columns, from the item's outwards."""
    assert options.hierarchy is not None
    expected_names = [options.hierarchy_item or options.item, "item", *options.hierarchy_level]
    reader, source, source_name = open_list(db, options.hierarchy, expected_names)
    kinds = reader.describe_columns(source)
    level_names = [find_column(name, kinds, source_name) for name in options.hierarchy_level]
    unassigned = {name: kind for name, kind in kinds.items() if name not in (*level_names, get_placeholder_name(1))}
    if options.hierarchy_item:
        item = find_column(options.hierarchy_item, kinds, source_name)
    else:
        item = find_optional_column(unassigned, options.item, "item", "child") or next(iter(unassigned), "")
    others = [name for name in unassigned if name not in (item, find_optional_column(unassigned, options.label))]
    level_names = level_names or (others[::-1] if item == list(kinds)[-1] else others)
    if not item or not level_names or len({item, *level_names}) <= len(level_names):
        raise UsageError(
            f"{source_name} needs a column of items and one for each level: {COLUMN_ADVICE}.\n{list_columns(kinds)}",
            option="hierarchy",
        )
    if len(level_names) > MAX_LEVEL_COUNT:
        raise RulescoreError(
            f"{source_name} has {len(level_names):,} columns that would be levels, and the limit is {MAX_LEVEL_COUNT}. "
            f"Choose the levels with --hierarchy-level.\n{list_columns(kinds)}",
            option="hierarchy_level",
        )
    columns = {"item": item} | {f"level_{level}": name for level, name in enumerate(level_names, 1)}
    rows = db.transfer_table(copy_keys(reader, source, columns))
    if len(level_names) == 1 and (groups := _read_parent_links(db, rows, level_names[0], source_name)):
        return groups
    return db.materialize_step("datasets/hierarchy:list_paths", rows=rows, level_names=level_names)


def _read_parent_links(db: Runner, rows: WorkTable, column: str, source_name: str) -> WorkTable | None:
    """Return the groups if `column` is each row's parent. Otherwise an item may share its name with a group."""
    links = db.materialize_step("datasets/hierarchy:list_links", rows=rows)
    nested_share = db.fetch_scalar("datasets/hierarchy:measure_nesting", links=links)
    if not nested_share or (nested_share < 0.5 and not re.search("parent", column, re.IGNORECASE)):
        return None
    for conflict in db.fetch_rows("datasets/hierarchy:find_second_parent", links=links):
        raise _build_conflict_error(*conflict)
    ancestors = db.materialize_step("datasets/hierarchy:list_ancestors", links=links, max_distance=MAX_LEVEL_COUNT + 1)
    for chain in db.fetch_rows("datasets/hierarchy:find_cycle", ancestors=ancestors, max_distance=MAX_LEVEL_COUNT):
        problem = "is its own ancestor" if chain.is_cycle else f"has more than the limit of {MAX_LEVEL_COUNT} ancestors"
        raise RulescoreError(f'"{chain.item}" {problem}. Correct column "{column}".', location=source_name)
    return db.materialize_step("datasets/hierarchy:list_ancestor_paths", ancestors=ancestors, column=column)


def fit_groups(
    db: CatalogRunner, groups: Relation, items: Relation, item_count: int, options: Load
) -> tuple[WorkTable, str]:
    """Check groups against the dataset's items. Return them as they are to be stored, and a note."""
    matched = db.materialize_step(
        "datasets/hierarchy:match_items", groups=groups, items=items, ignore_case=options.ignore_case
    )
    for conflict in db.fetch_rows("datasets/hierarchy:find_second_group", groups=matched):
        raise _build_conflict_error(*conflict)
    levels = db.fetch_rows("datasets/hierarchy:measure_levels", groups=matched, items=items)
    if not levels:
        raise RulescoreError(
            f"The hierarchy has none of the dataset's items. Spell them alike, or {COLUMN_ADVICE}.", option="hierarchy"
        )
    note = "".join(f" → {level.level_name} ({format_count(level.group_count, 'group')})" for level in levels)
    ungrouped_count = item_count - levels[0].item_count
    ungrouped_note = f" Without a group: {format_count(ungrouped_count, 'item')}." if ungrouped_count else ""
    return matched, f"Hierarchy: item{note}.{ungrouped_note}"


def _build_conflict_error(item: str, first_group: str, second_group: str) -> RulescoreError:
    return RulescoreError(
        f'The hierarchy puts item "{item}" in both "{first_group}" and "{second_group}". '
        f"Give each item one group at each level, or {COLUMN_ADVICE}.",
        option="hierarchy",
    )
