"""Each customer's purchase history, which is all that scoring needs, and the steps that build it."""

from dataclasses import dataclass, field
from datetime import datetime

from rulescore.datasets.contents import get_latest_time
from rulescore.db.runner import Relation, Runner, WorkTable
from rulescore.db.templates import Sql


@dataclass(frozen=True)
class HistoryRequest:
    items: Relation | None
    """On dataset.db, column `item`: the only item keys that matter, products and attributes alike. None means all."""
    trigger_since: datetime | None = None
    """Purchases from then on trigger rules."""
    owned_since: datetime | None = None
    """Purchases from then on block their item as an offer, unless `include_owned` is set."""
    include_owned: bool = False
    with_purchases: bool = False
    """Also return the dated lines."""
    customer: str | None = None
    """Read only this customer. The key is matched exactly, or else by canonicalize_key."""


@dataclass(frozen=True)
class Histories:
    """Relations on `db`, with integer ids that are dense enough for range batches."""

    db: Runner = field(repr=False)
    lines: Relation
    """customer_id, item_id, and if `has_flags` also triggers and blocks. One row per pair."""
    customers: Relation
    """customer_id, customer, fingerprint: every customer, also those without a requested item."""
    customer_keys: Relation
    """The same customers, for readers that need no fingerprint, since computing it may scan the lines."""
    items: Relation
    """item_id, item, label, attribute. A live source's labels are read only for a single customer."""
    line_count: int
    has_flags: bool
    """If false, every line triggers, and blocks unless `include_owned` is set."""
    purchases: Relation | None
    """customer_id, item_id, bought_at: one row per basket and item."""
    stale_customers: Relation | None
    """Column `customer`: the keys of `previous` whose fingerprint differs, or that are gone."""
    last_sales: Relation | None = None
    """item, last_bought_at, over all customers. None without times, or if a single customer was requested."""


def needs_flags(request: HistoryRequest, returned_items: Relation | None) -> bool:
    return bool(request.trigger_since or request.owned_since or returned_items)


def select_last_sales(db: Runner, sales: Relation, items: Relation, hashes: Relation) -> Sql:
    values = {"sales": sales, "items": items, "hashes": hashes, "now": get_latest_time()}
    return db.render_subquery("datasets/histories:select_last_sales", **values)


def list_pairs(db: Runner, pairs: Relation | None, hashes: Relation, customers: Relation) -> WorkTable | None:
    if not pairs:
        return None
    table = db.materialize_step(
        "datasets/histories:select_requested_pairs", pairs=pairs, hashes=hashes, customers=customers
    )
    return table if table.row_count else None


def list_purchases(db: Runner, lines: Relation, hashes: Relation, returned_items: Relation | None) -> WorkTable:
    values = {"lines": lines, "hashes": hashes, "returned_items": returned_items}
    return db.materialize_step("datasets/histories:list_purchases", "customer_id", **values)


def group_lines(
    db: Runner,
    lines: Relation,
    hashes: Relation,
    attributes: Relation | None,
    returned_items: Relation | None,
    request: HistoryRequest,
    is_sorted: bool,
) -> WorkTable:
    return db.materialize_step(
        "datasets/histories:group_lines",
        "customer_id" if is_sorted else None,
        lines=lines,
        hashes=hashes,
        attributes=attributes,
        returned_items=returned_items,
        request=request,
        has_flags=needs_flags(request, returned_items),
        is_sorted=is_sorted,
    )


def find_changes(db: Runner, customers: Relation, previous: Relation) -> tuple[WorkTable, WorkTable]:
    """Return the new and changed customers, and the keys whose previous offers are stale."""
    changes = db.materialize_step("datasets/histories:compare_fingerprints", customers=customers, previous=previous)
    return (
        db.materialize_step("datasets/histories:list_changed_customers", changes=changes),
        db.materialize_step("datasets/histories:list_stale_customers", changes=changes),
    )


def sort_rows(db: Runner, rows: Relation) -> WorkTable:
    return db.materialize_step("datasets/histories:select_sorted_rows", "customer_id", rows=rows)
