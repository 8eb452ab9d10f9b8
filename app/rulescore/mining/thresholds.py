"""Choose the minimum count: as given, for --top-k, or automatically."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from rulescore.db.runner import Relation, Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError
from rulescore.mining.apriori import FrequentItemsets, ItemsetLimitError, ItemsetSearch
from rulescore.mining.constraints import ItemConstraints
from rulescore.mining.lattice import Lattice, build_lattice
from rulescore.mining.rules import RuleGenerator
from rulescore.options.mining import Mining

TARGET_ITEMSET_COUNT = range(1_000, 100_001)
"""The automatic minimum count aims at this many itemsets beyond single items."""


@dataclass(frozen=True)
class ThresholdSearch:
    found: FrequentItemsets
    overflow_count: int | None = None
    """The highest automatic minimum count that yielded too many itemsets."""


def find_frequent_itemsets(constraints: ItemConstraints, options: Mining) -> ThresholdSearch:
    min_weight = constraints.baskets.get_min_weight(options)
    if options.top_k:
        min_weight = _find_top_k_weight(constraints, options, options.top_k, lower_bound=min_weight or 1)
    if not min_weight:
        return _search_automatically(constraints, options)
    try:
        return ThresholdSearch(_search(constraints, options, min_weight, options.max_itemsets))
    except ItemsetLimitError as error:
        raise RulescoreError(
            f"There are more than {options.max_itemsets:,} frequent itemsets: at this support, too many items are "
            f"bought together.\nUse {suggest_settings(error.search, '--max-len')}. "
            "If you do want them all, raise --max-itemsets."
        ) from None


def select_top_rules(constraints: ItemConstraints, lattice: Lattice, rules: WorkTable, k: int) -> WorkTable:
    return rules.db.materialize_step(
        "mining/thresholds:select_top_rules",
        rules=rules,
        subset_edges=lattice.subset_edges,
        strata=constraints.baskets.strata,
        k=k,
    )


def suggest_settings(search: ItemsetSearch, length_flag: str) -> str:
    """Return alternative options, each of which makes a search that exceeded its limit fit."""
    db = search.db
    itemsets = db.render_subquery("mining/apriori:concatenate_levels", levels=search.levels)
    counts = dict(map(tuple, db.fetch_rows("mining/thresholds:count_itemsets_by_size", itemsets=itemsets)))
    max_len = search.complete_size
    # By the Kruskal-Katona theorem, C(x, k) itemsets of size k extend to at most C(x, j) itemsets of size j.
    size = max(max_len, 1) if search.is_downward_closed else 1
    shorter_count = sum(counts.get(shorter, 0) for shorter in range(1, size))
    x = size - 1
    while shorter_count + sum(_bound_level_sizes(x + 1, size, search.max_len)) <= search.limit:
        x += 1
    level = db.render_subquery("mining/thresholds:select_level", itemsets=itemsets, size=size)
    excluded_weight = _find_nth_count(db, level, "support_count", skip=math.comb(x, size)) or search.min_weight
    suggestion = f"--min-count {search.baskets.convert_to_count(excluded_weight + 1)}"
    return f"{length_flag} {max_len}, or {suggestion}" if max_len > 1 else suggestion


def _bound_level_sizes(x: int, min_size: int, max_size: int) -> Iterator[int]:
    return (math.comb(x, size) for size in range(min_size, min(max_size, x) + 1))


def _search(constraints: ItemConstraints, options: Mining, min_weight: int, limit: int) -> FrequentItemsets:
    search = ItemsetSearch(constraints.searched_baskets, min_weight, options.max_len, limit, has_tiers=True)
    return search.find_itemsets()


def _search_automatically(constraints: ItemConstraints, options: Mining) -> ThresholdSearch:
    """Start at 0.1% of the baskets. Double the count while there are too many itemsets, or lower it while few."""
    baskets = constraints.baskets
    start_count = math.ceil(baskets.population / 1000 * max(1, baskets.followers_per_line))
    min_count = max(2, min(5, baskets.basket_count // 100), start_count)
    limit = min(options.max_itemsets, TARGET_ITEMSET_COUNT[-1] + baskets.items.row_count)
    overflow_count = None
    while True:
        try:
            found = _search(constraints, options, min_count * baskets.unit_weight, limit)
        except ItemsetLimitError:
            overflow_count, min_count = min_count, min_count * 2
            continue
        itemset_count = found.itemsets.row_count - found.frequent_items.row_count
        if overflow_count or min_count <= 10 or itemset_count >= TARGET_ITEMSET_COUNT[0]:
            return ThresholdSearch(found, overflow_count)
        min_count = max(10, min_count // 4)


def _find_top_k_weight(constraints: ItemConstraints, options: Mining, k: int, lower_bound: int) -> int:
    """Lower the support until `k` rules reach it. Return that of the k-th rule, rounded down to whole baskets."""
    baskets, items = constraints.baskets, constraints.searched_baskets.items
    db, unit_weight, population = items.db, baskets.unit_weight, math.ceil(baskets.population)
    lower_bound = max(lower_bound, unit_weight)
    # No rule is more frequent than the second most frequent item.
    min_count = too_high_count = (_find_nth_count(db, items, "n", skip=1) or 0) // unit_weight
    too_low_count, rule_count = None, 0
    while True:
        min_weight = max(min_count * unit_weight, lower_bound)
        with db.open_table_scope():
            try:
                found = _search(constraints, options, min_weight, options.max_itemsets)
            except ItemsetLimitError:
                too_low_count = min_count
            else:
                rules = RuleGenerator(constraints, build_lattice(constraints, found), options).generate_rules()
                kth_weight = _find_nth_count(db, rules, "n_both", skip=k - 1) if rules.row_count >= k else 0
                if kth_weight or min_weight == lower_bound:
                    return max((kth_weight or 0) // unit_weight * unit_weight, lower_bound)
                too_high_count, rule_count = min_count, rules.row_count
        if too_low_count is None:
            # On dense data the itemsets multiply long before the count halves, so the first steps are short.
            max_step = max(population - min_count, population // 100, 1)
            min_count = max(min_count // (4 if rule_count * 20 < k else 2), min_count - max_step)
        elif too_high_count - too_low_count > max(1, too_high_count // 50):
            min_count = (too_high_count + too_low_count) // 2
        else:
            raise RulescoreError(
                f"--top-k {k} needs a support at which there are more than {options.max_itemsets:,} frequent "
                "itemsets.\nLower --top-k, --min-confidence or --max-len, or raise --max-itemsets.",
                option="--top-k",
                value=k,
            )


def _find_nth_count(db: Runner, relation: Relation, column: str, skip: int) -> int | None:
    rows = db.fetch_rows("mining/thresholds:find_nth_count", relation=relation, column=Sql(column), skip=skip)
    return int(rows[0][0]) if rows else None
