"""Reduce sequential rules to ordinary ones. sql/mining/sequences.sql defines anchors and followers."""

import math
from dataclasses import dataclass, replace
from datetime import timedelta

from rulescore.datasets.relations import Dataset
from rulescore.db.runner import WorkTable
from rulescore.errors import RulescoreError
from rulescore.mining.baskets import Baskets, recount_items, restrict_baskets
from rulescore.mining.lattice import Lattice
from rulescore.options.types import Duration, TimeBound

MAX_CUSTOMER_ROWS = 200_000_000
"""The cost of one customer's followers is quadratic in their baskets per window, so it has a limit."""


@dataclass(frozen=True)
class Sequences:
    baskets: Baskets
    headers: WorkTable
    """The rows of mining/sequences:number_days for `baskets`."""
    anchors: Baskets
    window_hours: int


def select_anchors(dataset: Dataset, baskets: Baskets, window: Duration, until: TimeBound | None) -> Sequences:
    """Select the baskets that are followed by a full `window` of data."""
    if dataset.sample:
        raise RulescoreError(
            f'"{dataset.name}" is a sample of baskets, so it cannot be mined with --sequence-window. '
            f'Mine "{dataset.sample.population}".'
        )
    if not (dataset.statistics.has_customers and dataset.statistics.has_times):
        raise RulescoreError(
            f'--sequence-window needs customers and times. Load dataset "{dataset.name}" with --customer and --time.'
        )
    db, window_hours = baskets.db, window.length // timedelta(hours=1)
    headers = db.materialize_step(
        "mining/sequences:number_days", baskets=baskets, period_days=math.ceil(window_hours / 24)
    )
    end = min(filter(None, (dataset.newest, dataset.resolve_time(until, "--until"))), default=None)
    anchors = db.materialize_step(
        "mining/sequences:select_anchors", headers=headers, window_hours=window_hours, end=end
    )
    if not anchors.row_count:
        raise RulescoreError(
            f"No basket is followed by a full --sequence-window of {window}, because the selected purchases of "
            f'dataset "{dataset.name}" span less than that. Use a shorter window.',
            option="--sequence-window",
            value=window,
        )
    largest = db.fetch_row("mining/sequences:find_largest_customer", headers=headers)
    if largest.row_count > MAX_CUSTOMER_ROWS:
        key = db.fetch_scalar(
            "mining/sequences:find_customer_key", customers=dataset.customers, customer_id=largest.customer_id
        )
        raise RulescoreError(
            f'Customer "{key}" has so many baskets per --sequence-window that they form about '
            f"{largest.row_count:,.0f} pairs of a basket and a later line, and the limit is {MAX_CUSTOMER_ROWS:,}. "
            "If many people share this key, load with --guest KEY. Otherwise use a shorter window."
        )
    return Sequences(baskets, headers, restrict_baskets(baskets, anchors), window_hours)


def add_followers(sequences: Sequences) -> Baskets:
    """Return the anchors extended by their followers. `items` has the additional column is_follower."""
    baskets, anchors = sequences.baskets, sequences.anchors
    db, model_db = baskets.db, baskets.items.db
    item_offset, source_offset = model_db.fetch_row("mining/sequences:get_id_offsets", baskets=baskets)
    db.report_progress("Finding later purchases")
    follower_lines = db.materialize_step(
        "mining/sequences:list_follower_lines",
        baskets=baskets,
        headers=sequences.headers,
        anchors=anchors.headers,
        items=db.transfer_table(baskets.items),
        window_hours=sequences.window_hours,
        source_offset=source_offset,
    )
    items = model_db.materialize_step(
        "mining/sequences:add_follower_items",
        items=anchors.items,
        counts=recount_items(anchors, follower_lines),
        item_offset=item_offset,
        source_offset=source_offset,
    )
    return replace(
        anchors,
        lines=db.render_subquery("catalog:union_all", relations=[anchors.lines, follower_lines]),
        items=items,
        followers_per_line=follower_lines.row_count / anchors.totals.line_count,
    )


def remove_followers(anchors: Baskets, lattice: Lattice, rules: WorkTable) -> tuple[Lattice, WorkTable]:
    """Return the lattice without the itemsets that have a follower, and the rules with items as right sides."""
    db = anchors.items.db
    values = {"lattice": lattice, "item_offset": anchors.items.row_count}
    itemsets = db.materialize_step("mining/sequences:select_anchor_itemsets", **values)
    subset_edges = db.materialize_step("mining/sequences:select_anchor_edges", itemsets=itemsets, **values)
    rules = db.materialize_step("mining/sequences:restore_rhs_ids", rules=rules, **values)
    return replace(lattice, itemsets=itemsets, subset_edges=subset_edges), rules
