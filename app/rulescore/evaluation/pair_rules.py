"""Build the rules of a tuned model before the fit: each rule's rule_weight is its strength, whose mean is 1."""

import math
from dataclasses import dataclass, replace

from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.evaluation.popularity import Popularity
from rulescore.mining.mine import build_model
from rulescore.mining.models import Draft, Model, finish_model
from rulescore.options.mining import Mining

DEFAULT_MIN_COUNT = 3
RULES_PER_ITEM = 40
MAX_LHS_COUNT = 10_000
MAX_RHS_COUNT = 2_000
HALF_LIFE = 4.0
"""Of a purchase's weight in a pair, in horizons."""
PAIR_BUDGET = 10_000_000
PAIRS_PER_CUSTOMER_ITEM = 5
"""A large store's budget grows with its size instead."""
HISTORY_LENGTHS = (32, 45, 64, 90, 128, 181, 256, 362, 512, 724, 1024)
"""Histories are cut to the longest of these that meets the budget. If none does, customers are sampled too."""
PAIRS_PER_PARTITION = 2_000_000
BITMAP_WIDTH = 2048
COUNTED_OPTIONS = frozenset(
    {"by", "max_len", "min_count", "min_support", "min_confidence", "since", "level", "exclude", "include_anonymous"}
    | {"where", "max_customer_share"}  # The first has chosen the dataset; the second holds if customers count once.
)
"""With any other option of mine, or with --by basket, the rules come from the miner."""


@dataclass(frozen=True)
class PairCounting:
    offerable: Relation | None
    """The items that may be right sides, or None for all."""
    seed: int
    is_exact: bool
    """If false, n_both may be a lower bound."""
    budget_share: float


def build_pair_model(db: CatalogRunner, popularity: Popularity, options: Mining, counting: PairCounting) -> Model:
    if options.by == "basket" or options.get_given_values().keys() - COUNTED_OPTIONS:
        return _build_mined_model(db, popularity, options)
    min_count = options.min_count or DEFAULT_MIN_COUNT
    if options.min_support:
        min_count = math.ceil(round(options.min_support * popularity.customer_count, 9))
    if min_count > DEFAULT_MIN_COUNT or options.min_confidence > 0:
        counting = replace(counting, is_exact=True)
    pairs = None
    if options.max_len > 1:
        with db.open_table_scope() as scope:
            pairs = _count_pairs(popularity, min_count, options.min_confidence, counting)
            pairs = pairs and scope.keep(pairs)
    return _finish_pair_model(db, popularity, pairs, min_count, options.min_confidence)


def build_item_model(db: CatalogRunner, popularity: Popularity) -> Model:
    """Return a model of the items alone."""
    return _finish_pair_model(db, popularity, None, DEFAULT_MIN_COUNT, 0.0)


def _count_pairs(
    popularity: Popularity, min_count: int, min_confidence: float, counting: PairCounting
) -> WorkTable | None:
    db, related_items = popularity.dataset.db, popularity.level.related_items
    items = db.materialize_step(
        "evaluation/pair_rules:choose_items",
        items=popularity.items,
        offerable=counting.offerable,
        min_count=min_count,
        max_lhs_count=MAX_LHS_COUNT,
        max_rhs_count=MAX_RHS_COUNT,
    )
    histories = db.materialize_step(
        "evaluation/pair_rules:rank_histories", customer_items=popularity.customer_items, items=items
    )
    longest_history, *pair_counts = db.fetch_row(
        "evaluation/pair_rules:estimate_pairs", histories=histories, lengths=HISTORY_LENGTHS
    )
    budget = counting.budget_share * max(PAIR_BUDGET, PAIRS_PER_CUSTOMER_ITEM * histories.row_count)
    affordable = [length for length, count in zip(HISTORY_LENGTHS, pair_counts, strict=True) if count <= budget]
    length, share = (affordable[-1], 1.0) if affordable else (HISTORY_LENGTHS[0], budget / pair_counts[0])
    weighted = db.materialize_step(
        "evaluation/pair_rules:weigh_histories",
        histories=histories,
        customers=popularity.dataset.customers,
        length=length,
        share=math.ceil(share * 1_000_000),
        half_life=HALF_LIFE,
        seed=counting.seed,
    )
    if not weighted.row_count:
        return None
    sums = db.materialize_step("evaluation/pair_rules:sum_items", histories=weighted)
    if related_items:
        related_items = db.materialize_step(
            "evaluation/pair_rules:renumber_related_items", related_items=related_items, items=items
        )
    pairs = db.materialize_partitions(
        "evaluation/pair_rules:count_pairs",
        db.split_into_ranges(sums, PAIRS_PER_PARTITION),
        histories=weighted,
        sums=sums,
        has_weights=popularity.dataset.statistics.has_weights,
        related_items=related_items,
        min_count=max(math.floor(min_count * share), min(min_count, DEFAULT_MIN_COUNT)),
        min_confidence=min_confidence,
        rules_per_item=RULES_PER_ITEM,
    )
    if not counting.is_exact or (share == 1 and length >= longest_history):
        return pairs
    bitmaps = db.materialize_step("evaluation/pair_rules:build_bitmaps", histories=histories, width=BITMAP_WIDTH)
    return db.materialize_step("evaluation/pair_rules:recount_pairs", pairs=pairs, bitmaps=bitmaps)


def _finish_pair_model(
    db: CatalogRunner, popularity: Popularity, pairs: WorkTable | None, min_count: int, min_confidence: float
) -> Model:
    items, members = db.transfer_table(popularity.items), popularity.level.members
    rules = db.materialize_step(
        "evaluation/pair_rules:draft_rules",
        pairs=pairs and db.transfer_table(pairs),
        items=items,
        min_count=max(min_count, 1),
        min_confidence=min_confidence,
    )
    itemsets = db.materialize_step("evaluation/pair_rules:draft_itemsets", items=items, rules=rules)
    draft = Draft(items, itemsets, itemsets, rules)
    if members:
        values = {"members": db.transfer_table(members), "items": items}
        draft = replace(draft, members=db.render_subquery("evaluation/pair_rules:draft_members", **values))
    return finish_model(
        db, draft, dataset=popularity.dataset.name, n_baskets=popularity.customer_count, min_count=min_count
    )


def _build_mined_model(db: CatalogRunner, popularity: Popularity, options: Mining) -> Model:
    model = build_model(db, popularity.dataset, replace(options, max_len=min(options.max_len, 2)))
    rules = db.materialize_step(
        "evaluation/pair_rules:weigh_mined_rules",
        model=model,
        basket_count=max(model.metadata.n_baskets or 0, 1),
        columns=list(db.describe_columns(model.rules)),
        rules_per_item=RULES_PER_ITEM,
    )
    return replace(model, rules=rules, metadata=replace(model.metadata, n_rules=rules.row_count))
