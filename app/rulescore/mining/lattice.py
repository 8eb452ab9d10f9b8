"""Link each frequent itemset to its subsets that lack one item."""

from dataclasses import dataclass

from rulescore.db.runner import Relation, WorkTable
from rulescore.mining.apriori import FrequentItemsets
from rulescore.mining.constraints import ItemConstraints
from rulescore.mining.support_counting import count_itemsets


@dataclass(frozen=True)
class Lattice:
    min_weight: int
    itemsets: WorkTable
    """itemset_id, size, support_count"""
    subset_edges: Relation
    """itemset_id, item_id, subset_id, size, support_count, subset_count: one row per itemset and item."""
    rule_candidates: Relation
    """The edges whose subset and item may be the two sides of a rule."""
    max_size: int
    is_truncated: bool
    is_complete: bool
    """Whether it has every frequent itemset up to --max-len."""


def build_lattice(constraints: ItemConstraints, found: FrequentItemsets) -> Lattice:
    link = _link_constrained_subsets if constraints.is_constrained else _link_subsets
    itemsets, subset_edges = link(constraints, found)
    rule_candidates = itemsets.db.render_subquery(
        "mining/lattice:select_rule_candidates", subset_edges=subset_edges, constraints=constraints
    )
    return Lattice(
        found.min_weight,
        itemsets,
        subset_edges,
        rule_candidates,
        found.max_size,
        found.is_truncated,
        is_complete=not constraints.is_constrained,
    )


def _link_subsets(constraints: ItemConstraints, found: FrequentItemsets) -> tuple[WorkTable, Relation]:
    db = found.itemsets.db
    levels: list[WorkTable] = []
    with db.engine.force_join_order():
        for size in range(1, max(found.max_size, 1) + 1):
            edges = db.materialize_step(
                "mining/lattice:link_subsets",
                itemsets=found.itemsets,
                size=size,
                previous_edges=levels[-1] if levels else None,
                total_weight=constraints.baskets.weight,
            )
            levels.append(edges)
    return found.itemsets, db.render_subquery(
        "mining/lattice:concatenate_edges", levels=levels, frequent_items=found.frequent_items
    )


def _link_constrained_subsets(constraints: ItemConstraints, found: FrequentItemsets) -> tuple[WorkTable, Relation]:
    """A constrained search reads only the matching baskets, so left sides are recounted in all baskets."""
    db, baskets, roles = found.itemsets.db, constraints.baskets, constraints.roles
    db.report_progress("Counting left sides")
    with db.open_table_scope() as scope:
        levels: list[WorkTable] = []
        for size in range(1, max(found.max_size, 1) + 1):
            prefixes = levels[-1] if levels else None
            levels.append(
                db.materialize_step("mining/lattice:build_item_arrays", found=found, size=size, prefixes=prefixes)
            )
        item_arrays = db.render_subquery("catalog:union_all", relations=levels)
        splits = db.materialize_step("mining/lattice:list_allowed_splits", item_arrays=item_arrays, roles=roles)
        itemsets = db.materialize_step(
            "mining/lattice:list_constrained_itemsets", splits=splits, roles=roles, min_weight=found.min_weight
        )
        uncounted = db.render_subquery("mining/lattice:list_uncounted_members", itemsets=itemsets)
        itemsets = db.materialize_step(
            "mining/lattice:fill_support_counts", itemsets=itemsets, counts=count_itemsets(db, baskets, uncounted)
        )
        subset_edges = db.materialize_step(
            "mining/lattice:link_constrained_subsets", itemsets=itemsets, splits=splits, total_weight=baskets.weight
        )
        return scope.keep(itemsets), scope.keep(subset_edges)
