"""Describe each item by who bought it and how recently."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from rulescore.datasets.relations import Dataset
from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.mining.hierarchy import build_item_mapping
from rulescore.options.mining import Mining

BUYER_HALF_LIVES: frozendict[str, float | None] = frozendict(
    buyers_medium=1.0, buyers_short=0.5, buyers_shortest=0.25, buyers_long=4.0, buyers_all=None
)
"""The features that count an item's buyers, with their half-lives in horizons. The first is the default."""
DEFAULT_BUYER_FEATURE = next(iter(BUYER_HALF_LIVES))
NEW_BUYER_HALF_LIFE = 0.25


@dataclass(frozen=True)
class ItemLevel:
    """What counts as an item under --level and --exclude. The relations are on the dataset's engine."""

    db: Runner = field(repr=False)
    items: WorkTable
    """item_id, item, label, level, attribute. A group's id is negative."""
    members: WorkTable | None = None
    """item_id, member_id, member, level"""
    related_items: WorkTable | None = None
    """item_id, other_id: one contains the other."""

    def roll_up_lines(self, lines: Relation) -> Relation:
        if not self.members:
            return lines
        return self.db.render_subquery("evaluation/popularity:roll_up_lines", lines=lines, members=self.members)


@dataclass(frozen=True)
class Popularity:
    """The items of `dataset`, as of its newest purchase. The relations are on its engine."""

    dataset: Dataset = field(repr=False)
    level: ItemLevel
    customer_items: WorkTable
    """The columns of evaluation/popularity:count_customer_items."""
    items: WorkTable
    """The columns of evaluation/popularity:describe_items."""
    customer_count: int
    product_count: int
    """How many of `items` are not attributes."""


def resolve_item_level(db: CatalogRunner, dataset: Dataset, options: Mining) -> ItemLevel:
    engine = dataset.db
    if not (options.level or options.exclude):
        return ItemLevel(engine, engine.materialize_step("evaluation/popularity:list_items", items=dataset.items))
    mapping = build_item_mapping(db, engine, dataset, options)
    return ItemLevel(engine, mapping.items, mapping.members if mapping.has_groups else None, mapping.related_items)


def count_customer_items(
    dataset: Dataset,
    level: ItemLevel,
    horizon: timedelta | None,
    since: datetime | None,
    include_anonymous: bool = False,
) -> WorkTable:
    return dataset.db.materialize_step(
        "evaluation/popularity:count_customer_items",
        lines=level.roll_up_lines(dataset.lines),
        attributes=dataset.attributes,
        has_customers=dataset.statistics.has_customers,
        include_anonymous=include_anonymous,
        since=since,
        newest=horizon and dataset.newest,
        horizon_seconds=horizon and horizon.total_seconds(),
    )


def measure_popularity(dataset: Dataset, level: ItemLevel, horizon: timedelta | None, options: Mining) -> Popularity:
    """Of `options`, --since and --include-anonymous apply."""
    db, since = dataset.db, dataset.resolve_time(options.since, "--since")
    customer_items = count_customer_items(dataset, level, horizon, since, options.include_anonymous)
    items = db.materialize_step(
        "evaluation/popularity:describe_items",
        customer_items=customer_items,
        items=level.items,
        has_weights=dataset.statistics.has_weights,
        half_lives=BUYER_HALF_LIVES,
        new_buyer_half_life=NEW_BUYER_HALF_LIFE,
        ranked_by=Sql(DEFAULT_BUYER_FEATURE),
    )
    totals = db.fetch_row("evaluation/popularity:count_totals", customer_items=customer_items, items=items)
    return Popularity(dataset, level, customer_items, items, totals.customer_count, totals.product_count)


def choose_buyer_feature(popularity: Popularity, relevant: Relation, top: int) -> str:
    """Return the key of BUYER_HALF_LIVES whose best sellers best predict `relevant`, the next period's purchases."""
    features = [Sql(feature) for feature in BUYER_HALF_LIVES]
    values = {"items": popularity.items, "relevant": relevant, "features": features, "top": top}
    rows = popularity.dataset.db.fetch_rows("evaluation/popularity:choose_half_life", **values)
    return str(features[rows[0].feature_index]) if rows else DEFAULT_BUYER_FEATURE
