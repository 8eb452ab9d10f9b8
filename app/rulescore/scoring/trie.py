"""Compile ranked sources into the trie that scoring traverses."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from rulescore.datasets.histories import Histories
from rulescore.db.runner import Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.options.scoring import ScoringOptions
from rulescore.scoring.ranking import Ranking

MIN_LINES_PER_RULE_TO_PRUNE = 5
MAX_MASK_BITS = 6
MIN_MASK_ITEM_SHARE = 0.1
"""An item enters the frequent_item_mask if this share of the rules mention it."""
MIN_LINES_PER_LEAF = 10
MAX_LEAVES = 1_000_000


@dataclass(frozen=True)
class TriePartition:
    """The part of the trie that leads to one range of precedences."""

    leaves: WorkTable
    edges: WorkTable | None
    edge_aliases: list[Sql]
    """One per join of the traversal, after the first item."""


@dataclass(frozen=True)
class Trie:
    """`nodes` and `leaves` are on the engine that compiled them, and the other tables on the customers' engine."""

    nodes: WorkTable | None = field(repr=False)
    leaves: WorkTable = field(repr=False)
    indexed_items: WorkTable
    """bit_index, model_item_id, base_points, value, repeat_logit and the item's groups."""
    item_map: WorkTable
    """item_id of the dataset, bit_index, mask_bit"""
    mask_bits: int
    depth: int
    best_seller_depth: int
    """The depth of the vetoes, which also apply to best sellers."""
    rule_count: int
    source_count: int
    bit_count: int
    is_pairwise: bool
    has_not_left: bool
    partitions: Sequence[TriePartition] = ()

    def partition(self, cuts: Sequence[int]) -> Trie:
        """Split the precedences after each of `cuts`."""
        bounds = [0, *(cut for cut in cuts if 0 < cut < self.source_count), self.source_count]
        return replace(self, partitions=[self._select_partition(last + 1, end) for last, end in pairwise(bounds)])

    def _select_partition(self, first: int, last: int) -> TriePartition:
        compiler, db, leaves = self.leaves.db, self.item_map.db, self.leaves
        if (first, last) != (1, self.source_count):
            leaves = compiler.materialize_step("scoring/trie:select_partition", leaves=leaves, first=first, last=last)
        depth = self.depth if first <= self.rule_count else self.best_seller_depth
        if depth < 2:
            return TriePartition(db.transfer_table(leaves), None, [])
        edges = compiler.materialize_step(
            "scoring/trie:list_edges", nodes=self.nodes, leaves=leaves, mask_bits=self.mask_bits, depth=depth
        )
        aliases = [Sql(f"edge_{level}") for level in range(2, depth + 1)]
        return TriePartition(db.transfer_table(leaves), db.transfer_table(edges), aliases)


def build_trie(ranking: Ranking, histories: Histories, options: ScoringOptions, can_truncate: bool) -> Trie:
    """`can_truncate` says that only owned items keep a best seller from a customer's list."""
    compiler, db, sources = ranking.sources.db, histories.db, ranking.sources
    source_count = ranking.rule_count + ranking.best_seller_count
    if ranking.best_seller_count and can_truncate:
        # No list reaches further down the best sellers than the customer's history plus its own length.
        longest = db.fetch_scalar("scoring/trie:get_longest_history", lines=histories.lines)
        source_count = min(source_count, ranking.rule_count + longest + (options.offer_count or 0))
        sources = compiler.materialize_step("scoring/trie:select_reachable_sources", sources=sources, last=source_count)
    is_pairwise = ranking.is_summed and ranking.max_lhs_size <= 1 and not options.not_left
    nodes, mask_bits, depth = None, 0, 1
    if is_pairwise:
        bit_indexes = compiler.materialize_step(
            "scoring/trie:list_pair_bit_indexes", purchase_keys=ranking.purchase_keys
        )
        leaves = compiler.materialize_step(
            "scoring/trie:list_pair_leaves", sources=sources, itemset_items=ranking.itemset_items
        )
    else:
        if not ranking.is_summed and histories.line_count >= MIN_LINES_PER_RULE_TO_PRUNE * sources.row_count:
            sides = compiler.materialize_step(
                "scoring/trie:list_left_sides", itemset_items=ranking.itemset_items, sources=sources
            )
            sources = compiler.materialize_step("scoring/trie:prune_rules", sources=sources, sides=sides)
        values: dict[str, object] = {"sources": sources, "itemset_items": ranking.itemset_items}
        bit_indexes = compiler.materialize_step(
            "scoring/trie:assign_bit_indexes", items=ranking.items, all_items=ranking.is_tuned, **values
        )
        mask_bits = _choose_mask_bits(compiler, bit_indexes, sources.row_count, histories.line_count)
        values |= {"bit_indexes": bit_indexes, "mask_bits": mask_bits}
        paths = compiler.materialize_step("scoring/trie:trace_paths", not_left=options.not_left, **values)
        depth = compiler.fetch_scalar("scoring/trie:get_depth", paths=paths)
        nodes = compiler.materialize_step(
            "scoring/trie:number_nodes", paths=paths, depth=depth, bit_count=bit_indexes.row_count
        )
        leaves = compiler.materialize_step(
            "scoring/trie:attach_rules",
            paths=paths,
            nodes=nodes,
            is_summed=ranking.is_summed,
            triggers_block=not (options.include_owned or options.owned_within),
            **values,
        )
    indexed_items = db.transfer_table(
        compiler.materialize_step(
            "scoring/trie:describe_indexed_items",
            bit_indexes=bit_indexes,
            items=ranking.items,
            ranking=ranking,
            group_limits=ranking.group_limits,
        )
    )
    item_map = db.materialize_step(
        "scoring/trie:map_purchased_items",
        purchased=histories.items,
        purchase_keys=db.transfer_table(ranking.purchase_keys),
        indexed_items=indexed_items,
        mask_bits=mask_bits,
    )
    return Trie(
        nodes=nodes,
        leaves=leaves,
        indexed_items=indexed_items,
        item_map=item_map,
        mask_bits=mask_bits,
        depth=depth,
        best_seller_depth=depth if ranking.veto_count else 1,
        rule_count=ranking.rule_count,
        source_count=source_count,
        bit_count=bit_indexes.row_count,
        is_pairwise=is_pairwise,
        has_not_left=options.not_left,
    )


def _choose_mask_bits(db: Runner, bit_indexes: WorkTable, rule_count: int, line_count: int) -> int:
    """Each item in the mask saves tests for every customer, but nearly doubles the leaves."""
    leaf_count, mask_bits = float(rule_count), 0
    for item in db.fetch_rows("scoring/trie:list_frequent_items", bit_indexes=bit_indexes, count=MAX_MASK_BITS):
        share = item.rule_count / max(rule_count, 1)
        leaf_count *= 2 - share
        if share < MIN_MASK_ITEM_SHARE or leaf_count > min(line_count / MIN_LINES_PER_LEAF, MAX_LEAVES):
            break
        mask_bits += 1
    return mask_bits
