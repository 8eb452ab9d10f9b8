"""Fit a tuned model: learn on earlier periods, backtest on the last one, then refit on both and count everything."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import pairwise

from rulescore.datasets.relations import Dataset
from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.evaluation.backtest import BEST_SELLERS, PERSONAL_FREQUENCY, RULES, Backtest, Comparison, MethodResult
from rulescore.evaluation.baselines import has_repeat_purchases, measure_baselines
from rulescore.evaluation.metrics import (
    MethodMetrics,
    count_buyers,
    measure_calibration,
    measure_offers,
    score_test_set,
)
from rulescore.evaluation.pair_rules import PairCounting, build_item_model, build_pair_model
from rulescore.evaluation.popularity import (
    ItemLevel,
    Popularity,
    choose_buyer_feature,
    measure_popularity,
    resolve_item_level,
)
from rulescore.evaluation.splits import (
    FOLD_COUNT,
    SampleLimits,
    Split,
    TestSet,
    allows_repeats,
    draw_test_set,
    find_period,
    split_by_items,
    split_by_time,
)
from rulescore.evaluation.training import (
    EXAMPLES_PER_CUSTOMER,
    RANKING_PRIOR,
    Examples,
    Ranking,
    RepeatRanking,
    apply_rankings,
    build_frequency_ranking,
    build_ranking,
    collect_examples,
    fit_best_seller_ranking,
    fit_ranking,
    fit_repeat_ranking,
)
from rulescore.mining.models import Model
from rulescore.options.evaluation import Tune
from rulescore.options.mining import Mining
from rulescore.options.scoring import DEFAULT_TOP, ScoringOptions
from rulescore.scoring.offer_filters import list_offerable_items

CUSTOMERS_PER_SAMPLED_BUYER = 3
COST_PER_SAMPLED_BUYER = 50
"""With --sample, these bound the work of scoring a period, however few customers buy and however long histories are."""
MIN_BOUNDED_SAMPLE = 1_000
EARLIER_PERIOD_SHARE = 0.5
"""A period before the holdout serves only to fit a few coefficients, so it gets this share of the work."""


@dataclass(frozen=True)
class Period:
    """What was known at a split's cutoff, and what followed."""

    index: int
    """0 for the holdout period, and higher for earlier ones."""
    split: Split
    test_set: TestSet
    popularity: Popularity
    model: Model
    """The result of build_pair_model."""


@dataclass(frozen=True)
class Trial:
    """A comparison, with the full metrics of its methods. RULES comes first."""

    comparison: Comparison
    metrics: Sequence[MethodMetrics]


@dataclass(frozen=True)
class FittedModel:
    model: Model
    backtest: Backtest | None
    trials: Sequence[Trial]
    buyer_feature: str
    """The feature that ranks best sellers."""
    product_count: int
    """How many items were sold before the holdout period."""


def find_offerable_items(
    db: CatalogRunner, dataset: Dataset, level: ItemLevel, options: ScoringOptions
) -> Relation | None:
    """Return the items that the lists allow, on the dataset's engine, or None if `options` filter nothing.

    Raise for a misspelt --never-because, which a backtest would take for an item that was not yet sold.
    """
    if options.offerable is None and not options.suppress and not options.never_because:
        return None
    model = build_item_model(db, measure_popularity(dataset, level, None, Mining(include_anonymous=True)))
    return dataset.db.transfer_table(list_offerable_items(db, model, dataset, replace(options, rhs=())))


class ModelFitter:
    """`horizon` is None for a dataset without times."""

    def __init__(self, db: CatalogRunner, dataset: Dataset, options: Tune, horizon: timedelta | None) -> None:
        self.db, self.dataset, self.options, self.horizon = db, dataset, options, horizon
        unit = "basket" if options.sequence_window else "customer"
        self.mining = options.build_mining_options({"by": unit, "max_len": 2, "min_confidence": 0})
        self.scoring = options.build_scoring_options()
        self.top = self.scoring.top or DEFAULT_TOP
        self.new_items = replace(self.scoring, include_owned=False, owned_within=None)
        self.with_repeats = (
            self.scoring if allows_repeats(self.scoring) else replace(self.new_items, include_owned=True)
        )
        self.level = resolve_item_level(db, dataset, self.mining)
        self.popularity = measure_popularity(dataset, self.level, horizon, self.mining)
        self.offerable = find_offerable_items(db, dataset, self.level, self.scoring)

    def fit_model(self) -> FittedModel:
        db, horizon = self.db, self.horizon
        holdout, *earlier = (self._prepare_period(*each) for each in enumerate(self._split_dataset()))
        relevant = earlier[0].test_set.select_relevant(self.new_items)
        buyer_feature = choose_buyer_feature(earlier[0].popularity, relevant, self.top)
        examples = [self._collect_examples(period, build_ranking(RANKING_PRIOR), None)[1] for period in earlier]

        db.report_progress("Backtesting")
        rankings = fit_ranking(examples, self.top), fit_repeat_ranking(examples, horizon)
        holdout_model, holdout_examples = self._collect_examples(holdout, *rankings)
        trials = self._run_backtest(holdout, holdout_model, holdout_examples.scored, buyer_feature)
        methods = {trial.comparison.includes_repeats: trial.comparison.chosen_method for trial in trials}

        db.report_progress("Fitting")
        examples.append(holdout_examples)
        has_rules = BEST_SELLERS not in methods.values()
        ranking = (
            fit_ranking(examples, self.top) if has_rules else fit_best_seller_ranking(buyer_feature, examples, self.top)
        )
        repeat_ranking = None
        if methods.get(True) == PERSONAL_FREQUENCY:
            repeat_ranking = build_frequency_ranking(horizon, examples)
        elif methods.get(True) != BEST_SELLERS and self.dataset.statistics.has_customers:
            repeat_ranking = fit_repeat_ranking(examples, horizon)

        db.report_progress("Counting pairs")
        model = self._count_rules(self.popularity, True) if has_rules else build_item_model(db, self.popularity)
        model = apply_rankings(db, model, self.popularity, ranking, repeat_ranking, horizon)
        backtest = None
        if trials:
            comparisons = tuple(trial.comparison for trial in trials)
            customer_count = max(comparison.customer_count for comparison in comparisons)
            backtest = Backtest(
                holdout.split.cutoff, model.metadata.horizon_days, customer_count, self.top, comparisons
            )
        model = self._store_scoring_options(model)
        model = replace(model, metadata=replace(model.metadata, backtest=backtest.serialize() if backtest else None))
        return FittedModel(model, backtest, trials, buyer_feature, holdout.popularity.product_count)

    def _split_dataset(self) -> list[Split]:
        """Return the holdout split, and then up to --folds that lie within its training data."""
        dataset, level, options, horizon = self.dataset, self.level, self.options, self.horizon
        if not horizon:
            holdout = split_by_items(dataset, level, 0, options)
            folds = range(1, min(options.folds + 1, FOLD_COUNT))
            return [holdout, *(split_by_items(holdout.train, level, fold, options) for fold in folds)]
        start, end = find_period(dataset)
        count = max(2, min(options.folds + 1, (end - start) // horizon - 1))
        bounds = [end - min(horizon * index, end - start) for index in range(count + 1)]
        return [split_by_time(dataset, level, cutoff, period_end, options) for period_end, cutoff in pairwise(bounds)]

    def _prepare_period(self, index: int, split: Split) -> Period:
        self.db.report_progress(f"Counting period {index + 1}")
        sample, share = self.options.sample, EARLIER_PERIOD_SHARE if index else 1.0
        work = int(share * max(sample, MIN_BOUNDED_SAMPLE))
        limits = SampleLimits(sample, CUSTOMERS_PER_SAMPLED_BUYER * work, COST_PER_SAMPLED_BUYER * work)
        test_set = draw_test_set(split, self.level, self.offerable, self.with_repeats, limits, self.options.seed, True)
        popularity = measure_popularity(split.train, self.level, self.horizon, self.mining)
        model = self._count_rules(popularity, is_exact=bool(self.scoring.rank_by), budget_share=share)
        return Period(index, split, test_set, popularity, model)

    def _count_rules(self, popularity: Popularity, is_exact: bool, budget_share: float = 1.0) -> Model:
        counting = PairCounting(self.offerable, self.options.seed, is_exact, budget_share)
        return build_pair_model(self.db, popularity, self.mining, counting)

    def _collect_examples(
        self, period: Period, ranking: Ranking, repeat_ranking: RepeatRanking | None
    ) -> tuple[Model, Examples]:
        """Return the period's model under the rankings, and the examples that its offers give."""
        model = apply_rankings(self.db, period.model, period.popularity, ranking, repeat_ranking, self.horizon)
        model = self._store_scoring_options(model)
        values = period.popularity, period.test_set, self.new_items, self.horizon, period.index
        return model, collect_examples(self.db, model, *values)

    def _run_backtest(self, holdout: Period, model: Model, scored: WorkTable, buyer_feature: str) -> list[Trial]:
        """Compare `model` with the baselines, on new items and then with repeats. `scored` is Examples.scored."""
        db, test_set, horizon = self.db, holdout.test_set, self.horizon
        trials: list[Trial] = []
        for options in [self.new_items, self.with_repeats][: 1 + has_repeat_purchases(self.dataset)]:
            if not (customer_count := count_buyers(test_set, options)):
                continue
            offers: Relation
            if options.get_given_values().keys() <= {"top"} and self.top <= EXAMPLES_PER_CUSTOMER:
                offers = scored.db.render_subquery(
                    "evaluation/training:select_first_offers", offers=scored, top=self.top
                )
            else:
                offers = score_test_set(db, model, test_set, options)
            metrics = [
                measure_offers(RULES, offers, test_set, options),
                *measure_baselines(db, holdout.popularity, buyer_feature, test_set, options, horizon),
            ]
            comparison = Comparison(
                allows_repeats(options),
                customer_count,
                tuple(
                    MethodResult(each.method, each.estimates["hit_rate"], each.estimates["ndcg"]) for each in metrics
                ),
                self._choose_method(metrics, trials),
                measure_calibration(offers, test_set, options, None) if horizon else (),
            )
            trials.append(Trial(comparison, metrics))
        if trials and trials[-1].comparison.chosen_method == BEST_SELLERS:  # Then the model has no rules at all.
            return [replace(each, comparison=replace(each.comparison, chosen_method=BEST_SELLERS)) for each in trials]
        return trials

    def _choose_method(self, metrics: Sequence[MethodMetrics], earlier_trials: Sequence[Trial]) -> str:
        """The rules win a tie. Best sellers would replace the rules for new items too.

        So --fallback none rules them out, and so does losing on new items, unless the options allow owned items.
        """
        has_lost = any(trial.comparison.chosen_method == RULES for trial in earlier_trials)
        is_ruled_out = self.scoring.fallback == "none" or (has_lost and not allows_repeats(self.scoring))
        allowed = [each for each in metrics if not (each.method == BEST_SELLERS and is_ruled_out)]
        return max(allowed, key=lambda each: round(each.estimates[self.options.metric].value, 9)).method

    def _store_scoring_options(self, model: Model) -> Model:
        """A model without rules can only be ranked by its weights."""
        scoring, metadata = self.scoring, model.metadata
        metadata = replace(metadata, since=scoring.since or metadata.since, fallback=scoring.fallback or "popular")
        if metadata.n_rules or scoring.rank_by == "expected_value":
            metadata = replace(metadata, rank_by=scoring.rank_by or "rule_weight")
        if metadata.n_rules:
            metadata = replace(metadata, combine=scoring.combine or "sum")
        return replace(model, metadata=metadata)
