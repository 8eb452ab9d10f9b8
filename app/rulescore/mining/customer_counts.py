"""Count itemsets per customer, and drop the rules that one customer dominates."""

import math

from rulescore.db.runner import Relation, WorkTable
from rulescore.mining.baskets import Baskets
from rulescore.mining.lattice import Lattice


class CustomerCounts:
    """The counts of frequent items for each customer with at least two baskets, where they reach `min_count`."""

    def __init__(self, baskets: Baskets, min_weight: int, min_count: int) -> None:
        db = self.db = baskets.db
        self.repeat_baskets = db.materialize_step(
            "mining/customer_counts:number_repeat_baskets", baskets=baskets, min_count=max(min_count, 2)
        )
        self.repeat_lines = db.render_subquery(
            "mining/customer_counts:select_repeat_lines",
            baskets=baskets,
            repeat_baskets=self.repeat_baskets,
            items=db.transfer_table(baskets.items),
            min_weight=min_weight,
        )
        self.customer_items = db.materialize_step(
            "mining/customer_counts:count_customer_items", repeat_lines=self.repeat_lines, min_count=min_count
        )
        self.item_summaries = baskets.items.db.transfer_table(
            db.materialize_step("mining/customer_counts:summarize_customer_items", customer_items=self.customer_items)
        )

    def intersect_bitmaps(self, members: WorkTable, items: Relation) -> tuple[Relation, WorkTable]:
        """Return the per-customer bitmaps of the itemsets in `members`, and those of `items`, which include theirs.

        `members` has itemset_id, item_id, size, customer_count and min_count. A customer who has fewer than
        min_count baskets of an itemset may be missing from its bitmaps.
        """
        db = self.db
        candidates = db.materialize_step(
            "mining/customer_counts:find_candidate_customers", members=members, customer_items=self.customer_items
        )
        bitmaps = db.materialize_step(
            "mining/customer_counts:build_customer_bitmaps",
            repeat_lines=self.repeat_lines,
            candidates=candidates,
            items=items,
            block_bits=db.engine.block_bit_range[0],
        )
        intersections = db.render_subquery(
            "mining/customer_counts:intersect_customer_bitmaps", candidates=candidates, members=members, bitmaps=bitmaps
        )
        return intersections, bitmaps


def drop_dominated_rules(baskets: Baskets, lattice: Lattice, rules: WorkTable, max_share: float) -> WorkTable:
    """Drop each positive rule of whose baskets one customer has at least two, and more than `max_share`."""
    # A sample has fewer baskets of a rule than the minimum count, which applies to the population.
    min_count = 2 if baskets.strata else max(2, math.floor(max_share * lattice.min_weight))
    if max_share == 1 or baskets.totals.max_customer_baskets < min_count or not rules.row_count:
        return rules
    db, model_db = baskets.db, rules.db
    db.report_progress("Counting baskets per customer")
    with db.open_table_scope() as scope:
        counts = CustomerCounts(baskets, lattice.min_weight, min_count)
        members = model_db.materialize_step(
            "mining/customer_counts:list_suspect_members",
            subset_edges=lattice.subset_edges,
            item_summaries=counts.item_summaries,
            rules=rules,
            strata=baskets.strata,
            max_share=max_share,
        )
        if not members.row_count:
            return rules
        members = db.transfer_table(members)
        intersections, _ = counts.intersect_bitmaps(members, members)
        dominated = db.materialize_step(
            "mining/customer_counts:find_dominated_itemsets",
            intersections=intersections,
            members=members,
            max_share=max_share,
        )
        return scope.keep(
            model_db.materialize_step(
                "mining/customer_counts:drop_dominated_rules", rules=rules, dominated=model_db.transfer_table(dominated)
            )
        )
