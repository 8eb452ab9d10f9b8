"""Resolve typed and listed keys to stored ones. sql/datasets/key_matching.sql defines when two keys match."""

from collections.abc import Sequence

from rulescore.db.runner import Relation, Runner
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, suggest_name


def select_typed_keys(db: Runner, keys: Sequence[str]) -> Sql:
    """Return a relation of position, typed and key, the normalized form."""
    return db.render_subquery("datasets/key_matching:select_typed_keys", keys=keys)


def match_keys(db: Runner, keys: Relation, stored: Relation, column: str) -> Sql:
    """Return `keys`, a relation with a normalized `key`, with stored_key: its match in `stored`.`column`, or null."""
    return db.render_subquery("datasets/key_matching:match_keys", keys=keys, stored=stored, column=Sql(column))


def find_key(db: Runner, typed: str, stored: Relation, column: str) -> str | None:
    """Return the value of `stored`.`column` that a typed key matches."""
    matches = match_keys(db, select_typed_keys(db, [typed]), stored, column)
    stored_key: str | None = db.fetch_row("catalog:select_all", relation=matches).stored_key
    return stored_key


def match_items(db: Runner, items: Relation, typed: Sequence[str]) -> list[int | None]:
    """Return the item_id of each typed key in a relation of item_id and item, or None where there is none."""
    if not typed:
        return []
    matches = match_keys(db, select_typed_keys(db, typed), items, "item")
    return [row.item_id for row in db.fetch_rows("datasets/key_matching:match_items", matches=matches, items=items)]


def find_items(db: Runner, items: Relation, typed: Sequence[str], option: str, scope: str) -> list[int]:
    """As `match_items`, but raise for an unknown item. `scope` names `items` in the message, such as "the model"."""
    item_ids = []
    for key, item_id in zip(typed, match_items(db, items, typed), strict=True):
        if item_id is None:
            message = f'{option}: there is no item "{key}" in {scope}.{suggest_item(db, items, key)}'
            raise RulescoreError(message, option=option, value=key)
        item_ids.append(item_id)
    return item_ids


def suggest_item(db: Runner, items: Relation, typed: str) -> str:
    """Return a hint that names the item with this label, or else the nearest key, in a relation of item and label."""
    known = db.fetch_rows("datasets/key_matching:list_item_names", items=items)
    for row in known:
        if (row.label or "").casefold() == typed.casefold():
            return f' That is the label of "{row.item}".'
    return suggest_name(typed, (row.item for row in known))
