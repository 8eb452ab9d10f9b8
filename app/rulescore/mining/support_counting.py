"""Count given itemsets of any size."""

from rulescore.db.runner import Relation, Runner, WorkTable
from rulescore.mining.apriori import MAX_PARTITION_BYTES, choose_block_bits
from rulescore.mining.baskets import Baskets
from rulescore.mining.pairs import select_long_basket_items

PROJECTED_LINE_BYTES = 64
"""Bounds the lines of a partition on DuckDB, which cannot spill the bitmaps of an aggregate."""


def count_itemsets(db: Runner, baskets: Baskets, itemset_items: Relation) -> WorkTable:
    """Return itemset_id and n, a sum of basket weights, for a relation of itemset_id and item_id on `db`.

    An itemset with an unknown or null item has a count of 0.
    """
    with db.open_table_scope() as scope:
        ranked_items = db.materialize_step(
            "mining/apriori:rank_frequent_items", items=db.transfer_table(baskets.items), min_weight=1, has_tiers=False
        )
        members = db.materialize_step(
            "mining/support_counting:rank_members", itemset_items=itemset_items, ranked_items=ranked_items
        )
        values = {"members": members, "ranked_items": ranked_items}
        prefix_pairs = db.materialize_step("mining/support_counting:list_prefix_pairs", **values)
        counts = None
        if prefix_pairs.row_count:
            counts = db.transfer_table(_count_intersections(baskets, prefix_pairs, ranked_items))
        return scope.keep(db.materialize_step("mining/support_counting:collect_counts", counts=counts, **values))


def _count_intersections(baskets: Baskets, prefix_pairs: WorkTable, ranked_items: WorkTable) -> WorkTable:
    db, pairs_db = baskets.db, prefix_pairs.db
    mean_bits = pairs_db.fetch_scalar("mining/support_counting:get_mean_bitmap_bits", prefix_pairs=prefix_pairs)
    block_bits = choose_block_bits(db, int(mean_bits))
    costs = pairs_db.render_subquery(
        "mining/support_counting:estimate_bitmap_bytes",
        prefix_pairs=prefix_pairs,
        block_bits=block_bits,
        line_bytes=PROJECTED_LINE_BYTES if db.engine.is_vectorized else 0,
    )
    partitions = pairs_db.split_into_ranges(costs, MAX_PARTITION_BYTES)
    paired_items = pairs_db.materialize_step(
        "mining/support_counting:select_paired_items", prefix_pairs=prefix_pairs, ranked_items=ranked_items
    )
    values = {
        "is_weighted": baskets.is_weighted,
        "block_bits": block_bits,
        "prefix_pairs": db.transfer_table(prefix_pairs),
    }
    counts = []
    with db.engine.force_join_order():
        basket_items = db.materialize_step(
            "mining/apriori:select_basket_items",
            lines=baskets.lines,
            frequent_items=db.transfer_table(paired_items),
            **values,
        )
        values["long_basket_items"] = select_long_basket_items(baskets, basket_items, baskets.weight + 1)
        for partition in partitions:
            with db.open_table_scope() as scope:
                pairs = db.materialize_step(
                    "mining/support_counting:list_distinct_pairs", partition=partition, **values
                )
                bitmaps = db.materialize_step(
                    "mining/apriori:build_pair_bitmaps", basket_items=basket_items, pairs=pairs, **values
                )
                partition_counts = db.materialize_step(
                    "mining/support_counting:count_intersections", pairs=pairs, bitmaps=bitmaps, **values
                )
                counts.append(scope.keep(partition_counts))
    return db.materialize_step("catalog:union_all", relations=counts)
