"""Select the baskets to mine, and count their items."""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction

from rulescore.datasets.contents import Projection
from rulescore.datasets.relations import Dataset, open_dataset
from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.tables.datasets import StoredDataset
from rulescore.errors import RulescoreError
from rulescore.mining.hierarchy import ItemMapping, build_item_mapping
from rulescore.options.mining import Mining
from rulescore.options.types import TimeBound


@dataclass(frozen=True)
class Strata:
    """The weighting of a sample, which has `kept` of every `total` baskets without the target.

    sql/mining/_macros.sql describes the encoding.
    """

    target: str
    kept: int
    total: int
    scale: int
    n_target: int


@dataclass(frozen=True)
class BasketTotals:
    """The row of mining/baskets:count_totals. Baskets count with their loaded weights."""

    basket_count: int
    target_count: int
    line_count: int
    customer_count: int
    max_basket_size: int
    max_customer_baskets: int
    """The most baskets of one customer, or 0 if baskets have no customers, are customers, or no option needs it."""


@dataclass(frozen=True)
class Baskets:
    db: Runner = field(repr=False)
    """The engine that holds `lines` and `headers`."""
    lines: Relation
    """basket_id, item_id (the source_id of `items`), weight: one row per basket and item."""
    headers: Relation
    """basket_id, customer_id, bought_at, weight (as loaded), line_count, has_target: one row per basket."""
    items: WorkTable
    """item_id, source_id, item, label, attribute, level, n, n_lines, value.

    The steps that read no lines run on its engine: `db`, or the catalog database if `db` is distributed.
    """
    is_weighted: bool
    totals: BasketTotals
    strata: Strata | None = None
    mapping: ItemMapping | None = field(default=None, repr=False)
    """Set if --level or --exclude changed what counts as an item."""
    followers_per_line: float = 0
    """For sequential rules, the ratio of follower lines to purchase lines."""

    @property
    def basket_count(self) -> int:
        """The number of observed baskets."""
        return self.totals.basket_count

    @property
    def weight(self) -> int:
        """The weight of all baskets."""
        return int(self.population * self.unit_weight) + (self.strata.n_target if self.strata else 0)

    @property
    def population(self) -> Fraction:
        """The number of baskets that these represent."""
        if not self.strata:
            return Fraction(self.basket_count)
        return self.strata.n_target + (self.basket_count - self.strata.n_target) * Fraction(
            self.strata.total, self.strata.kept
        )

    @property
    def unit_weight(self) -> int:
        """The weight of one basket of the population."""
        return self.strata.kept * self.strata.scale if self.strata else 1

    @property
    def related_items(self) -> WorkTable | None:
        return self.mapping.related_items if self.mapping else None

    @property
    def input_figures(self) -> dict[str, int]:
        """The counts that publish_model guards."""
        customers = {"customers": self.totals.customer_count} if self.totals.customer_count else {}
        return {"lines": self.totals.line_count, "baskets": self.basket_count, **customers}

    def get_min_weight(self, options: Mining) -> int | None:
        """Return the minimum weight of a frequent itemset, if --min-count or --min-support is given."""
        if not options.min_support:
            return options.min_count * self.unit_weight if options.min_count else None
        step = self.strata.scale if self.strata else 1
        step_count = int(self.population * self.unit_weight / step)
        min_steps = math.ceil(Fraction(str(options.min_support)) * step_count)  # In floats, 0.14 * 50 exceeds 7.
        if min_steps > 1 and (min_steps - 1) / step_count >= options.min_support:
            min_steps -= 1  # A computed share such as 5 / 6 can round up.
        return max(min_steps, 1) * step

    def convert_to_count(self, weight: int) -> int:
        """Return the number of baskets of the population that reaches `weight`."""
        return -(-weight // self.unit_weight)


def open_mined_dataset(db: CatalogRunner, name: str, options: Mining, until: TimeBound | None) -> Dataset:
    """Open the segment that --where selects, with only the columns that `options` need."""
    record = db.catalog.get_by_name(StoredDataset, name)
    load_options, by_customer = record.load_options, options.by == "customer"
    counts_customers = by_customer or _counts_per_customer(options)
    joins_customers = options.sequence_window or load_options.has_attributes or load_options.quantity
    projection = Projection(
        customers=counts_customers,
        customer_keys=by_customer or bool(options.sequence_window or options.where),
        baskets=not by_customer or options.include_anonymous or bool(load_options.value),
        times=bool(options.since or until or options.sequence_window),
        returns=bool(load_options.value),
        collapsed_weights=not (record.has_customers and (counts_customers or joins_customers)),
    )
    return open_dataset(db, name, projection, options.where)


def select_baskets(db: CatalogRunner, dataset: Dataset, options: Mining, until: TimeBound | None = None) -> Baskets:
    lines_db, statistics = dataset.db, dataset.statistics
    model_db: Runner = db if lines_db.engine.is_distributed else lines_db
    by_customer = options.by == "customer" and statistics.has_customers
    if by_customer and dataset.sample:
        raise RulescoreError(f'"{dataset.name}" is a sample of baskets, so it cannot be mined --by customer.')
    purchases, net_purchases = _select_purchases(dataset, options, until, by_customer)
    target_id = _find_target_id(dataset)
    is_weighted = statistics.has_weights
    headers = lines_db.render_subquery(
        "mining/baskets:select_headers", purchases=purchases, is_weighted=is_weighted, target_id=target_id
    )
    totals = _count_totals(
        lines_db, headers, statistics.has_customers and not by_customer and _counts_per_customer(options)
    )
    mapping = build_item_mapping(db, model_db, dataset, options) if options.level or options.exclude else None
    members = mapping and lines_db.transfer_table(mapping.members)
    attribute_lines = dataset.attributes and lines_db.materialize_step(
        "mining/baskets:list_attribute_lines", headers=headers, attributes=dataset.attributes
    )

    def select_mined_lines(lines: Relation) -> Relation:
        if attribute_lines:
            lines = lines_db.render_subquery("catalog:union_all", relations=[lines, attribute_lines])
        return (
            lines_db.render_subquery("mining/hierarchy:map_lines", lines=lines, members=members) if members else lines
        )

    # Only item values need the join with refunds, which DuckDB would otherwise repeat in each pass.
    lines, net_lines = select_mined_lines(purchases), select_mined_lines(net_purchases)
    has_groups = bool(mapping and mapping.has_groups)
    has_basket_repeats = statistics.basket_repeats or has_groups
    has_history_repeats = by_customer and (statistics.customer_repeats or has_groups)
    if has_basket_repeats or has_history_repeats:
        lines = net_lines = lines_db.materialize_step(
            "mining/baskets:merge_lines",
            lines=net_lines,
            has_basket_repeats=has_basket_repeats,
            has_history_repeats=has_history_repeats,
        )
    strata = None
    if sample := dataset.sample:
        # A small denominator keeps sums of weights within 64 bits, with an error under one in a million.
        rate = Fraction(sample.rest_total, max(sample.rest_kept, 1)).limit_denominator(1000) or Fraction(1)
        strata = Strata(sample.target, rate.denominator, rate.numerator, totals.target_count + 1, totals.target_count)
        is_weighted = True
        lines = net_lines = lines_db.materialize_step(
            "mining/baskets:weight_strata", lines=net_lines, purchases=purchases, target_id=target_id, strata=strata
        )
    counts = lines_db.materialize_step(
        "mining/baskets:count_items",
        lines=net_lines,
        items=lines_db.transfer_table(mapping.items) if mapping else dataset.items,
        is_weighted=is_weighted,
        has_levels=bool(mapping),
    )
    items = model_db.materialize_step("mining/baskets:number_items", counts=model_db.transfer_table(counts))
    return Baskets(lines_db, lines, headers, items, is_weighted, totals, strata, mapping)


def restrict_baskets(baskets: Baskets, headers: WorkTable) -> Baskets:
    """Return the baskets in `headers`, a subset of the rows of `baskets.headers`. Items keep their ids and values."""
    lines = baskets.db.materialize_step("mining/baskets:restrict_lines", lines=baskets.lines, headers=headers)
    totals = _count_totals(baskets.db, headers, baskets.totals.max_customer_baskets > 0)
    model_db = baskets.items.db
    items = model_db.materialize_step(
        "mining/baskets:replace_item_counts", items=baskets.items, counts=recount_items(baskets, lines)
    )
    strata = baskets.strata and replace(baskets.strata, n_target=totals.target_count)
    return replace(baskets, lines=lines, headers=headers, items=items, totals=totals, strata=strata)


def recount_items(baskets: Baskets, lines: Relation) -> WorkTable:
    """Return source_id, n and n_lines for other `lines`, on the engine of `baskets.items`."""
    counts = baskets.db.materialize_step("mining/baskets:recount_items", lines=lines, is_weighted=baskets.is_weighted)
    return baskets.items.db.transfer_table(counts)


def _counts_per_customer(options: Mining) -> bool:
    return bool(options.max_customer_share < 1 or options.max_p or options.negative)


def _select_purchases(
    dataset: Dataset, options: Mining, until: TimeBound | None, by_customer: bool
) -> tuple[Relation, Relation]:
    """Return the selected lines twice: with their loaded values, and with values net of refunds."""
    db, statistics = dataset.db, dataset.statistics
    values = {
        "lines": dataset.lines,
        "since": dataset.resolve_time(options.since, "--since"),
        "until": dataset.resolve_time(until, "--until"),
        "by_customer": by_customer,
        "skip_collapsed": statistics.has_weights and not by_customer,
        "skip_anonymous": statistics.has_customers and not options.include_anonymous,
    }
    purchases = db.render_subquery("mining/baskets:select_purchases", refunds=None, **values)
    if not dataset.returns:
        return purchases, purchases
    refunds = db.materialize_step("mining/baskets:compute_refund_shares", returns=dataset.returns, **values)
    return purchases, db.render_subquery("mining/baskets:select_purchases", refunds=refunds, **values)


def _find_target_id(dataset: Dataset) -> int:
    """Return the id of a sample's target, or 0."""
    if not dataset.sample:
        return 0
    rows = dataset.db.fetch_rows("mining/baskets:find_item", items=dataset.items, item=dataset.sample.target)
    return rows[0].item_id if rows else 0


def _count_totals(db: Runner, headers: Relation, has_customers: bool) -> BasketTotals:
    return BasketTotals(*db.fetch_row("mining/baskets:count_totals", headers=headers, has_customers=has_customers))
