"""Count the pairs of frequent items: in a matrix, or in one hash table per partition of their first items."""

from collections.abc import Iterator

from rulescore.db.engine import Row, active_settings
from rulescore.db.runner import IdRange, Relation, WorkTable
from rulescore.mining.baskets import Baskets

MIN_PARTITION_PAIRS = 500_000
MIN_PAIRS_PER_LINE = 1.5
"""A partition has at least this many pairs, in total and per line, because each partition reads every line."""
INITIAL_PARTITION_COUNT = 6
"""The size of the first batch of partitions. It is small in order to fail early if nearly every pair is frequent."""
MAX_PARTITION_PAIRS = 16_000_000
MIN_MATRIX_PAIRS = 1_000_000
LONG_BASKET_SIZE = 2_000
MAX_LONG_BASKETS = 16
"""Up to this many baskets with more than LONG_BASKET_SIZE items are excluded from self-joins."""


def select_long_basket_items(baskets: Baskets, basket_items: Relation, max_weight: int) -> WorkTable | None:
    """Return the rows of `basket_items` in the longest baskets, whose total weight is under `max_weight`."""
    if baskets.totals.max_basket_size <= LONG_BASKET_SIZE:
        return None
    long_basket_items = baskets.db.materialize_step(
        "mining/pairs:select_long_basket_items",
        basket_items=basket_items,
        is_weighted=baskets.is_weighted,
        min_size=LONG_BASKET_SIZE,
        max_count=MAX_LONG_BASKETS,
        max_weight=max_weight,
    )
    return long_basket_items if long_basket_items.row_count else None


class PairCounter:
    def __init__(self, baskets: Baskets, basket_items: Relation, min_weight: int) -> None:
        db = self.db = baskets.db
        self.long_basket_items = select_long_basket_items(baskets, basket_items, min_weight)
        values = {"is_weighted": baskets.is_weighted, "long_basket_items": self.long_basket_items}
        if self.long_basket_items:
            min_weight -= db.fetch_scalar("mining/pairs:get_long_basket_weight", **values)
        self.basket_arrays = db.materialize_step(
            "mining/pairs:build_basket_arrays", basket_items=basket_items, min_size=2, **values
        )
        self._values = values | {"basket_arrays": self.basket_arrays, "min_pair_weight": min_weight}

    def count_pairs(self, frequent_items: WorkTable, item_totals: Row) -> Iterator[tuple[WorkTable, bool]]:
        """Yield batches of pairs that include every frequent one, each with whether it is the last."""
        db, item_count = self.db, frequent_items.row_count
        db.report_progress("Counting pairs")
        sizes = db.fetch_row("mining/pairs:measure_baskets", **self._values)
        values = self._values | {"item_count": item_count, "digit_count": len(str(item_totals.max_support_count))}
        if item_totals.max_first_rank == item_count and self._prefers_matrix(sizes, item_totals, values):
            yield self._add_long_baskets(self._count_in_matrix(values)), True
            return
        costs = db.render_subquery(
            "mining/pairs:estimate_pair_counts", frequent_items=frequent_items, max_basket_size=sizes.max_size, **values
        )
        budget = min(max(MIN_PARTITION_PAIRS, MIN_PAIRS_PER_LINE * item_totals.line_count), MAX_PARTITION_PAIRS)
        partitions, start = db.split_into_ranges(costs, budget), 0
        while start < len(partitions):
            db.report_progress("Counting pairs", start / len(partitions))
            batch = partitions[start : start + min(INITIAL_PARTITION_COUNT + start, int(MAX_PARTITION_PAIRS // budget))]
            start += len(batch)
            pairs = db.materialize_partitions("mining/pairs:count_pairs", batch, **values)
            yield self._add_long_baskets(pairs), start == len(partitions)

    def _prefers_matrix(self, sizes: Row, item_totals: Row, values: dict[str, object]) -> bool:
        memory = active_settings.get().memory
        is_faster: bool = sizes.pair_count >= MIN_MATRIX_PAIRS and self.db.fetch_scalar(
            "mining/pairs:choose_matrix",
            pair_count=int(sizes.pair_count),
            line_count=item_totals.line_count,
            worker_count=self.db.engine.worker_count,
            memory_bytes=memory and memory.byte_count,
            **values,
        )
        return is_faster

    def _count_in_matrix(self, values: dict[str, object]) -> WorkTable:
        db = self.db
        partition_count = 2 * db.engine.worker_count if db.engine.is_row_store else 1
        partitions = [IdRange(index, index) for index in range(partition_count)]
        with db.engine.allow_dense_grouping():
            matrix = db.materialize_partitions(
                "mining/pairs:fill_matrix", partitions, partition_count=partition_count, **values
            )
        return db.materialize_step("mining/pairs:read_matrix", matrix=matrix, **values)

    def _add_long_baskets(self, pairs: WorkTable) -> WorkTable:
        if not self.long_basket_items:
            return pairs
        totals = self.db.materialize_step("mining/pairs:add_long_basket_counts", pairs=pairs, **self._values)
        self.db.drop_tables(pairs)
        return totals
