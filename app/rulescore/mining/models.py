"""A model as a set of relations, whether it is stored or still in work tables."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.db.runs import get_utc_time
from rulescore.db.tables.models import (
    StatedMeasure,
    StoredItem,
    StoredItemset,
    StoredItemsetItem,
    StoredMember,
    StoredModel,
    StoredRule,
    StoredVersion,
)
from rulescore.db.tables.record import Record
from rulescore.errors import RulescoreError
from rulescore.mining.baskets import Strata

BYTES_PER_MEMBER = 1_000
"""The share of --memory that mining/models:collect_items gets per itemset and item, including a safety margin."""
RECORD_TYPES: frozendict[str, type[Record]] = frozendict(
    items=StoredItem,
    members=StoredMember,
    itemsets=StoredItemset,
    itemset_items=StoredItemsetItem,
    rules=StoredRule,
    stated=StatedMeasure,
)


@dataclass(frozen=True)
class Model:
    """Each relation has the columns of its table in RECORD_TYPES."""

    metadata: StoredVersion = field(repr=False)
    version: Relation
    items: Relation
    members: Relation
    itemsets: Relation
    itemset_items: Relation
    rules: Relation
    stated: Relation
    notes: tuple[str, ...] = field(default=(), repr=False)
    """Messages about the run that created it."""
    input_figures: Mapping[str, int] = field(default=frozendict(), repr=False)
    """The counts of lines, baskets and customers that it was created from, which publish_model guards."""
    single_customer_rule_count: int = field(default=0, repr=False)
    """The number of rules that --max-customer-share dropped from it."""

    def select_measured_rules(self, db: CatalogRunner) -> Relation:
        """Return the rows of mining/models:measure_rules."""
        return db.render_subquery("mining/models:measure_rules", model=self)


@dataclass(frozen=True)
class Draft:
    """The input of finish_model, on the catalog database. Itemset ids are any unique numbers; counts may be null."""

    items: Relation
    """item_id (in byte order), item, label, level, n, value; optionally attribute, base_weight, repeat_logit"""
    itemsets: WorkTable
    """itemset_id, n, closed, maximal, generator. Every left side is among them."""
    itemset_items: Relation
    """itemset_id, item_id"""
    rules: WorkTable
    """lhs_id, rhs_id, not_left, not_right, redundant, n_both, n_lhs, n_rhs, confidence; optionally rule_weight"""
    members: Relation | None = None
    """item_id of a group, member"""
    stated: Relation | None = None
    """lhs_id, rhs_id, not_left, not_right, and every measure that is `stated`"""


def finish_model(db: CatalogRunner, draft: Draft, strata: Strata | None = None, **fields: Any) -> Model:
    """Give `draft` its final ids and display text. `fields` sets columns of stored_versions."""
    version_id = db.context.run_id
    values: dict[str, object] = {"draft": draft, "strata": strata, "version_id": version_id}
    first_itemset_id = db.catalog.reserve_ids("itemset", draft.itemsets.row_count)
    first_rule_id = db.catalog.reserve_ids("rule", draft.rules.row_count)
    with db.engine.force_join_order():
        itemsets = values["numbered_itemsets"] = db.materialize_step(
            "mining/models:number_itemsets", first_id=first_itemset_id, item_lists=_collect_items(db, draft), **values
        )
    values["columns"] = {
        "items": list(db.describe_columns(draft.items)),
        "rules": list(db.describe_columns(draft.rules)),
    }
    rules = db.render_subquery("mining/models:finish_rules", first_id=first_rule_id, **values)
    if strata:
        target = db.fetch_rows("mining/baskets:find_item", items=draft.items, item=strata.target)
        fields |= {
            "target_id": target[0].item_id if target else 0,
            "n_baskets_target": strata.n_target,
            "rest_weight": strata.total / strata.kept,
        }
    metadata = StoredVersion(
        version_id=version_id,
        n_itemsets=itemsets.row_count,
        n_rules=draft.rules.row_count,
        created_at=get_utc_time(),
        **fields,
    )
    return Model(
        metadata,
        version=db.render_subquery("mining/models:select_version", version=metadata),
        items=db.render_subquery("mining/models:finish_items", **values),
        members=db.render_subquery("mining/models:finish_members", **values)
        if draft.members
        else _select_stored(db, "members", 0),
        itemsets=db.render_subquery("mining/models:finish_itemsets", **values),
        itemset_items=db.render_subquery("mining/models:finish_itemset_items", **values),
        rules=rules,
        stated=db.render_subquery("mining/models:finish_stated_measures", rules=rules, **values)
        if draft.stated
        else _select_stored(db, "stated", 0),
    )


def open_model(db: CatalogRunner, name: str, version: int | None = None) -> Model:
    """Return the current version of a model, or the kept `version`."""
    current_id = db.catalog.get_by_name(StoredModel, name).version_id
    kept = db.catalog.find_all(StoredVersion, model=name)
    for row in kept:
        if row.version == version or (version is None and row.version_id == current_id):
            return open_version(db, row.version_id)
    numbers = ", ".join(str(number) for number in sorted(row.version for row in kept))
    raise RulescoreError(f'Model "{name}" has no version {version}. The kept versions are: {numbers}')


def open_version(db: CatalogRunner, version_id: int) -> Model:
    metadata = db.catalog.find_all(StoredVersion, version_id=version_id)[0]
    relations = {relation_name: _select_stored(db, relation_name, version_id) for relation_name in RECORD_TYPES}
    return Model(metadata, db.render_subquery("mining/models:select_version", version=metadata), **relations)  # type: ignore[arg-type]


def _collect_items(db: CatalogRunner, draft: Draft) -> Relation:
    """DuckDB cannot spill list aggregates to disk, so they run in as many partitions as --memory requires."""
    partition_count = 1
    if memory := db.engine.settings.memory:
        member_count = db.fetch_scalar("mining/models:count_members", draft=draft)
        partition_count = math.ceil(member_count * BYTES_PER_MEMBER / memory.byte_count)
    has_labels = db.fetch_scalar("mining/models:count_labels", items=draft.items) > 0
    values = {"draft": draft, "has_labels": has_labels, "partition_count": partition_count}
    if partition_count <= 1:
        return db.render_subquery("mining/models:collect_items", **values)
    partitions = [
        db.materialize_step("mining/models:collect_items", partition_index=index, **values)
        for index in range(partition_count)
    ]
    return db.render_subquery("catalog:union_all", relations=partitions)


def _select_stored(db: CatalogRunner, relation_name: str, version_id: int) -> Relation:
    return db.select_stored_rows(RECORD_TYPES[relation_name], version_id=version_id)
