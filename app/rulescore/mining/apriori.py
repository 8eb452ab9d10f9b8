"""Level-wise Apriori: choose the plan, and run the steps of sql/mining/apriori.sql per level and partition."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from rulescore.db.runner import Relation, Runner, WorkTable
from rulescore.mining.baskets import Baskets
from rulescore.mining.pairs import PairCounter

MIN_DENSITY = 0.45
"""The dense plan runs if more than this share of the combinations of a basket and a frequent item are present."""
MAX_PARTITION_CANDIDATES = 3_000_000
MAX_PARTITION_OCCURRENCES = 16_000_000
MAX_PARTITION_BYTES = 512 * 2**20
"""A level that exceeds these limits is searched depth first, one partition at a time, which bounds memory."""
MAX_PROBE_CANDIDATES = 20_000
"""Up to this many candidates are counted beyond max_len, to determine whether it truncated the search."""

type BitmapBuilder = Callable[[Relation, int], WorkTable]
"""Builds the bitmaps of a subset of a level's itemsets, which are the parents of so many candidates."""


@dataclass(frozen=True)
class FrequentItemsets:
    """The result of a search, on the engine of `Baskets.items`."""

    itemsets: WorkTable
    """itemset_id, prefix_id, item_rank, size, support_count"""
    frequent_items: WorkTable
    """The rows of mining/apriori:rank_frequent_items."""
    min_weight: int
    max_size: int
    is_truncated: bool
    """Whether frequent itemsets longer than max_len may exist."""


class ItemsetLimitError(Exception):
    """`search` found more itemsets than its limit."""

    def __init__(self, search: ItemsetSearch) -> None:
        self.search = search


def choose_block_bits(db: Runner, basket_count: int) -> int:
    """Return the block size, in bits, that holds `basket_count` baskets in few blocks with little padding."""
    sizes = db.engine.block_bit_range
    block_count = math.ceil(basket_count / sizes[-1])
    return max(sizes[0], min(sizes[-1], math.ceil(basket_count / block_count / 64) * 64))


class ItemsetSearch:
    """Finds the itemsets of up to `max_len` items that reach `min_weight`, or raises ItemsetLimitError past `limit`.

    If `baskets.items` has the column tier, an itemset starts with an item of tier 0, and only its last item may be of
    tier 2. No itemset contains both an item and one of its groups.
    """

    def __init__(self, baskets: Baskets, min_weight: int, max_len: int, limit: float, has_tiers: bool = False) -> None:
        self.db, self.model_db, self.baskets = baskets.db, baskets.items.db, baskets
        self.min_weight, self.max_len, self.limit = min_weight, max_len, limit
        self.frequent_items = self.model_db.materialize_step(
            "mining/apriori:rank_frequent_items", items=baskets.items, min_weight=min_weight, has_tiers=has_tiers
        )
        self.item_totals = self.model_db.fetch_row(
            "mining/apriori:measure_frequent_items", frequent_items=self.frequent_items
        )
        self.related_pairs = baskets.related_items and self.db.transfer_table(
            self.model_db.materialize_step(
                "mining/apriori:rank_related_items",
                related_items=baskets.related_items,
                frequent_items=self.frequent_items,
            )
        )
        self.levels: list[WorkTable] = []
        self.frequent_pairs: Relation | None = None
        self.max_size = 0
        self.complete_size = 0
        """All itemsets up to this size have been found."""
        self.is_truncated = False
        self.block_bits = 0

    @property
    def itemset_count(self) -> int:
        return sum(level.row_count for level in self.levels)

    @property
    def is_downward_closed(self) -> bool:
        """Whether the search finds every subset of the itemsets that it finds."""
        return bool(self.item_totals.max_first_rank == self.item_totals.max_prefix_rank)

    def find_itemsets(self) -> FrequentItemsets:
        with self.db.engine.force_join_order():
            frequent_items = self.db.transfer_table(self.frequent_items)
            single_items = self._materialize_step("mining/apriori:list_single_items", frequent_items=frequent_items)
            self._add_level(single_items, 1, is_complete=True)
            if single_items.row_count > 1 and self.item_totals.max_first_rank:
                self._search_levels(single_items, frequent_items)
            itemsets = self._materialize_step("mining/apriori:concatenate_levels", levels=self.levels)
        self.db.drop_tables(*self.levels)
        return FrequentItemsets(
            self.model_db.transfer_table(itemsets),
            self.frequent_items,
            self.min_weight,
            self.max_size,
            self.is_truncated,
        )

    def _search_levels(self, single_items: WorkTable, frequent_items: WorkTable) -> None:
        db, is_weighted, line_count = self.db, self.baskets.is_weighted, self.item_totals.line_count
        basket_items = db.render_subquery(
            "mining/apriori:select_basket_items",
            lines=self.baskets.lines,
            frequent_items=frequent_items,
            is_weighted=is_weighted,
        )
        basket_count = min(self.baskets.basket_count, line_count)
        # The dense plan numbers all baskets in one window, which a cluster would compute on one worker.
        if not db.engine.is_distributed and line_count > MIN_DENSITY * basket_count * single_items.row_count:
            self.block_bits = choose_block_bits(db, basket_count)
            arrays = self._materialize_step(
                "mining/pairs:build_basket_arrays", basket_items=basket_items, long_basket_items=None, min_size=2
            )
            self._extend_level(single_items, 1, lambda *_: self._build_item_bitmaps(arrays), basket_count / 8)
            db.drop_tables(arrays)
        else:
            self._search_sparse_levels(basket_items, frequent_items)

    def _search_sparse_levels(self, basket_items: Relation, frequent_items: WorkTable) -> None:
        db, line_count = self.db, self.item_totals.line_count
        counter = PairCounter(self.baskets, basket_items, self.min_weight)
        arrays, long_basket_items = counter.basket_arrays, counter.long_basket_items
        for pairs, is_last in counter.count_pairs(frequent_items, self.item_totals):
            level = self._materialize_step("mining/apriori:number_frequent_pairs", pairs=pairs)
            db.drop_tables(pairs)
            if self.max_len == 1:
                self.is_truncated |= level.row_count > 0
            else:
                self._add_level(level, 2, is_complete=is_last)
        projected_bits = choose_block_bits(db, 4 * self.item_totals.min_line_count)

        def build_pair_bitmaps(parents: Relation, candidate_count: int) -> WorkTable:
            nonlocal basket_items
            with db.open_table_scope() as scope:
                pairs = db.copy_relation(db, parents)
                max_bits = db.engine.unprojected_bits_per_line * line_count
                if candidate_count * arrays.row_count < max_bits and not long_basket_items:
                    self.block_bits = choose_block_bits(db, arrays.row_count)
                    itemsets = db.render_subquery("mining/apriori:select_pair_parents", pairs=pairs)
                    return scope.keep(self._intersect_bitmaps(itemsets, self._build_item_bitmaps(arrays, pairs)))
                self.block_bits = projected_bits
                if not isinstance(basket_items, WorkTable):
                    basket_items = scope.keep(db.copy_relation(db, basket_items))
                values = {"basket_items": basket_items, "long_basket_items": long_basket_items}
                return scope.keep(self._materialize_step("mining/apriori:build_pair_bitmaps", pairs=pairs, **values))

        if self.max_len > 1:
            pairs = self.frequent_pairs = self._materialize_step(
                "mining/apriori:concatenate_levels", levels=self.levels[1:]
            )
            bitmap_bits = max(projected_bits, line_count / frequent_items.row_count)
            # DuckDB cannot spill the bitmaps of an aggregate, so it projects a bounded number of baskets at a time.
            share = self.item_totals.lines_per_weight / MAX_PARTITION_OCCURRENCES if db.engine.is_vectorized else 0
            self._extend_level(pairs, 2, build_pair_bitmaps, bitmap_bits / 8, weight_share=share)
        db.drop_tables(arrays, basket_items)

    def _build_item_bitmaps(self, basket_arrays: Relation, pairs: Relation | None = None) -> WorkTable:
        return self._materialize_step("mining/apriori:build_item_bitmaps", basket_arrays=basket_arrays, pairs=pairs)

    def _intersect_bitmaps(self, itemsets: Relation, bitmaps: Relation) -> WorkTable:
        return self._materialize_step("mining/apriori:intersect_bitmaps", itemsets=itemsets, bitmaps=bitmaps)

    def _extend_level(
        self,
        level: WorkTable,
        size: int,
        build_bitmaps: BitmapBuilder,
        bitmap_bytes: float,
        is_complete: bool = True,
        weight_share: float = 0,
    ) -> None:
        """Find every frequent itemset that has a prefix in `level`, whose itemsets have `size` items.

        `weight_share` is the share of a partition that each unit of an itemset's support count takes.
        """
        is_probe = size == self.max_len
        if level.row_count < 2 or (is_probe and self.is_truncated):
            return
        self.db.report_progress(f"Counting itemsets of {size + 1} items ({self.itemset_count:,} found)")
        costs = self.db.render_subquery(
            "mining/apriori:estimate_extension_costs",
            level=level,
            partition_candidates=MAX_PROBE_CANDIDATES * 10 if is_probe else MAX_PARTITION_CANDIDATES,
            weight_share=weight_share,
            bitmap_share=bitmap_bytes / MAX_PARTITION_BYTES,
            max_first_rank=self.item_totals.max_first_rank if size == 1 else None,
        )
        partitions = self.db.split_into_ranges(costs, 1)
        for partition in partitions:
            candidates = self._materialize_step(
                "mining/apriori:generate_candidates",
                level=level,
                frequent_pairs=self.frequent_pairs if self.is_downward_closed else None,
                partition=partition,
                max_prefix_rank=self.item_totals.max_prefix_rank,
            )
            if is_probe and (self.is_truncated or candidates.row_count > MAX_PROBE_CANDIDATES):
                self.is_truncated = True
                return
            if candidates.row_count:
                parents = self.db.render_subquery("mining/apriori:select_parents", level=level, candidates=candidates)
                self._count_candidates(
                    candidates,
                    build_bitmaps(parents, candidates.row_count),
                    size + 1,
                    parent_count=level.row_count / len(partitions),
                    is_complete=is_complete and len(partitions) == 1,
                )

    def _count_candidates(
        self, candidates: WorkTable, bitmaps: WorkTable, size: int, parent_count: float, is_complete: bool
    ) -> None:
        level = self._materialize_step(
            "mining/apriori:count_candidates", candidates=candidates, bitmaps=bitmaps, size=size
        )
        self.db.drop_tables(candidates)
        if size > self.max_len:
            self.is_truncated = level.row_count > 0
        else:
            self._add_level(level, size, is_complete)
            if size == 2 and is_complete:
                self.frequent_pairs = level
            bitmap_bytes = bitmaps.row_count / parent_count * self.block_bits / 8
            self._extend_level(
                level, size, lambda parents, _: self._intersect_bitmaps(parents, bitmaps), bitmap_bytes, is_complete
            )
        self.db.drop_tables(bitmaps)

    def _add_level(self, level: WorkTable, size: int, is_complete: bool) -> None:
        """Add itemsets to the result. `is_complete` means that no other itemsets of `size` remain to be found."""
        self.levels.append(level)
        if self.itemset_count > self.limit:
            raise ItemsetLimitError(self)
        self.max_size = max(self.max_size, size if level.row_count else 0)
        self.complete_size = size if is_complete else self.complete_size

    def _materialize_step(self, step: str, **values: object) -> WorkTable:
        return self.db.materialize_step(
            step,
            is_weighted=self.baskets.is_weighted,
            min_weight=self.min_weight,
            block_bits=self.block_bits,
            related_pairs=self.related_pairs,
            last_id=self.itemset_count,
            **values,
        )
