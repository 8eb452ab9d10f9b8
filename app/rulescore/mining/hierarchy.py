"""Map purchased items to what is mined, under --level and --exclude, and expand group names in options."""

from collections.abc import Sequence
from dataclasses import dataclass

from rulescore.datasets.key_matching import find_items
from rulescore.datasets.relations import Dataset
from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.tables.datasets import DatasetGroup, StoredDataset
from rulescore.errors import RulescoreError, suggest_name
from rulescore.options.base import format_flag
from rulescore.options.mining import Mining


@dataclass(frozen=True)
class ItemMapping:
    """A node is an item, with the dataset's id, or a group, with a negative id."""

    memberships: WorkTable
    """The rows of mining/hierarchy:list_memberships."""
    members: WorkTable
    """The memberships of the nodes that are mined."""
    items: WorkTable
    """item_id, item, label, attribute, level: the nodes that are mined, whether purchased or not."""
    has_groups: bool
    related_items: WorkTable | None
    """item_id, other_id: one contains the other. None if one level is mined."""
    ungrouped_count: int
    """The number of purchased items that have no node at a mined level."""


def build_item_mapping(db: CatalogRunner, model_db: Runner, dataset: Dataset, options: Mining) -> ItemMapping:
    """Return the mapping for --level and --exclude, with its tables on `model_db`."""
    population = dataset.sample and db.catalog.find_one(StoredDataset, name=dataset.sample.population)
    groups: Relation = db.select_stored_rows(DatasetGroup, dataset_id=(population or dataset).dataset_id)
    levels = _resolve_levels(db, groups, dataset.name, options.level)
    groups, items = model_db.transfer_relation(db, groups), model_db.copy_relation(dataset.db, dataset.items)
    memberships = model_db.materialize_step("mining/hierarchy:list_memberships", groups=groups, items=items)
    nodes = model_db.render_subquery("mining/hierarchy:list_nodes", memberships=memberships)
    for row in model_db.fetch_rows("mining/hierarchy:find_duplicate_key", nodes=nodes):
        raise RulescoreError(f'"{row.item}" is the key of a group and of another group or item. Rename the group.')
    excluded_ids = find_items(model_db, nodes, options.exclude, "--exclude", f'dataset "{dataset.name}"')
    members = model_db.materialize_step(
        "mining/hierarchy:select_mined_memberships", memberships=memberships, levels=levels, excluded_ids=excluded_ids
    )
    related_items = None
    if len(levels) > 1:
        related_items = model_db.materialize_step("mining/hierarchy:list_related_items", members=members)
    return ItemMapping(
        memberships,
        members,
        model_db.materialize_step("mining/hierarchy:list_nodes", memberships=members),
        levels != [0],
        related_items,
        model_db.fetch_scalar("mining/hierarchy:count_ungrouped_items", memberships=memberships, levels=levels),
    )


def expand_items(
    db: Runner, mined_items: Relation, memberships: Relation, typed: Sequence[str], option: str, scope: str
) -> list[str]:
    """Return the keys of the `mined_items` that `typed` selects. A group that is not mined selects its members.

    `option` is the name of the option that has the value `typed`, and `scope` describes `mined_items` in errors.
    """
    if not typed:
        return []
    selectable = db.render_subquery(
        "mining/hierarchy:list_selectable_nodes", mined_items=mined_items, memberships=memberships
    )
    keys = db.render_subquery("mining/hierarchy:list_selectable_keys", selectable=selectable)
    item_ids = find_items(db, keys, typed, format_flag(option), scope)
    rows = db.fetch_rows("mining/hierarchy:list_selected_items", selectable=selectable, item_ids=item_ids)
    if option == "rhs" and (attribute_item := next((row.item for row in rows if row.attribute), None)):
        raise RulescoreError(
            f'--rhs: "{attribute_item}" is a customer attribute, which can only be on a left side. Use --lhs-contains.',
            option="--rhs",
            value=attribute_item,
        )
    return [row.item for row in rows]


def _resolve_levels(db: CatalogRunner, groups: Relation, dataset_name: str, typed: Sequence[str]) -> list[int]:
    """Return the numbers of the levels in --level. Level 0 is the items."""
    levels = {row.level_name: row.level for row in db.fetch_rows("mining/hierarchy:list_levels", groups=groups)}
    if typed and not levels:
        raise RulescoreError(
            f'--level needs a hierarchy, and dataset "{dataset_name}" has none. Load it with --hierarchy.'
        )
    all_levels = [0, *levels.values()]
    choices = {"item": [0], "all": all_levels} | {str(level): [level] for level in all_levels}
    choices |= {name.casefold(): [level] for name, level in levels.items()}
    for name in typed:
        if name.casefold() not in choices:
            suggestion = suggest_name(name, [*levels, "item", "all"])
            raise RulescoreError(
                f'--level: dataset "{dataset_name}" has no level "{name}".{suggestion}\n'
                f"Its levels are: item, {', '.join(levels)}. To mine across them, use --level all.",
                option="--level",
                value=name,
            )
    return sorted({level for name in typed for level in choices[name.casefold()]}) or [0]
