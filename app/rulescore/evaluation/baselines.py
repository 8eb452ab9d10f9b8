"""The baselines of a backtest. Each is a model without rules, so ownership and limits bind it as they bind rules."""

from dataclasses import replace
from datetime import timedelta

from rulescore.datasets.relations import Dataset
from rulescore.db.runner import CatalogRunner
from rulescore.evaluation.backtest import BEST_SELLERS, PERSONAL_FREQUENCY
from rulescore.evaluation.formatting import format_duration
from rulescore.evaluation.metrics import MethodMetrics, measure_offers, score_test_set
from rulescore.evaluation.pair_rules import build_item_model
from rulescore.evaluation.popularity import BUYER_HALF_LIVES, Popularity
from rulescore.evaluation.splits import TestSet, allows_repeats
from rulescore.evaluation.training import Ranking, RepeatRanking, apply_rankings, build_frequency_ranking
from rulescore.options.scoring import ScoringOptions


def has_repeat_purchases(dataset: Dataset) -> bool:
    """Whether a backtest can see repeat purchases. A held-out item is never one."""
    return dataset.statistics.has_times and dataset.statistics.has_customers


def measure_baselines(
    db: CatalogRunner,
    popularity: Popularity,
    buyer_feature: str,
    test_set: TestSet,
    options: ScoringOptions,
    horizon: timedelta | None,
) -> list[MethodMetrics]:
    """Measure best sellers by `buyer_feature`, and personal frequency if `options` allow owned items."""
    repeat_rankings: dict[str, RepeatRanking | None] = {BEST_SELLERS: None}
    if allows_repeats(options) and has_repeat_purchases(popularity.dataset):
        repeat_rankings |= {PERSONAL_FREQUENCY: build_frequency_ranking(horizon)}
    rank_by = "expected_value" if options.rank_by == "expected_value" else "rule_weight"
    options = replace(options, rank_by=rank_by, combine="sum", fallback="popular", since=None, min_score=None)
    items, baselines = build_item_model(db, popularity), []
    for method, repeat_ranking in repeat_rankings.items():
        model = apply_rankings(db, items, popularity, Ranking({buyer_feature: 1.0}), repeat_ranking, horizon)
        baselines.append(measure_offers(method, score_test_set(db, model, test_set, options), test_set, options))
    return baselines


def describe_best_sellers(buyer_feature: str, horizon: timedelta | None) -> str:
    half_life = BUYER_HALF_LIVES[buyer_feature]
    if not (horizon and half_life):
        return "Best sellers are ranked by their buyers of all time."
    return f"Best sellers are ranked by their buyers, with a half-life of {format_duration(horizon * half_life)}."
