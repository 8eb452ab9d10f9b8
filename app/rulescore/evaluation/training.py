"""Fit a tuned model's coefficients on past periods, and apply them to its items and rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.evaluation.metrics import score_test_set
from rulescore.evaluation.popularity import BUYER_HALF_LIVES, DEFAULT_BUYER_FEATURE, Popularity, count_customer_items
from rulescore.evaluation.regression import Regression, fit_regression
from rulescore.evaluation.splits import TestSet
from rulescore.mining.models import Model
from rulescore.options.scoring import ScoringOptions
from rulescore.scoring.ranking import apply_model_defaults
from rulescore.scoring.repeats import RepeatCoefficients

RANKING_PRIOR = frozendict(rule_term=0.6, new_buyers=0.35, buyers_medium=0.7, buyers_all=-0.35)
"""The coefficients that a store with no examples gets, and toward which a small store's are shrunk."""
REPEAT_ITEM_PRIOR = frozendict(repeat_share=0.3, buyers_shortest=0.4, buyers_medium=0.0, purchases=-0.2)
REPEAT_CUSTOMER_PRIOR = frozendict(
    log_purchase_count=1.0, log_recent_count=0.2, log_history_size=0.0, log_recent_activity=0.0
)
FREQUENCY_COEFFICIENTS = frozendict(log_purchase_count=1.0, log_recent_count=1e-3)
"""Personal frequency, with ties broken by recency."""
PENALTY = 10.0
CALIBRATION_PENALTY = 1.0
MIN_COEFFICIENT = 0.2
"""Of the rules' term and of ln(score). Item weights are divided by the first; the second must keep the order."""
STRENGTH_SCALE = 2.5
"""A rule of mean strength adds this many times its right side's base_weight."""
EXAMPLES_PER_CUSTOMER = 50
MAX_REPEAT_EXAMPLES = 100_000
MIN_CALIBRATED_RANKS = 10
UNCALIBRATED = Regression(-30.0, frozendict(log_score=1.0, log_history_size=0.0))
"""Keeps probabilities far below 1, where they are proportional to the score and below any repeat purchase's."""
DEFAULT_HALF_LIFE = timedelta(weeks=4)
"""Stored for a dataset without times, in case the model scores one that has them."""


@dataclass(frozen=True)
class Ranking:
    """How new items are ranked: ln(base_weight) is linear in the item's features."""

    item_coefficients: Mapping[str, float]
    calibration: Regression = UNCALIBRATED


@dataclass(frozen=True)
class RepeatRanking:
    """How a customer's own items are ranked: repeat_logit is linear in the item's features."""

    item_coefficients: Mapping[str, float]
    coefficients: RepeatCoefficients


@dataclass(frozen=True)
class Examples:
    """The training examples of one period, on the dataset's engine."""

    scored: WorkTable
    """The offers that the examples of new items were made from."""
    offers: WorkTable
    repeats: WorkTable | None


def build_ranking(coefficients: Mapping[str, float]) -> Ranking:
    """Dividing by the coefficient of rule_term makes the logit a multiple of ln(base_weight + rule weights)."""
    by_item = {name: value / coefficients["rule_term"] for name, value in coefficients.items() if name != "rule_term"}
    return Ranking(by_item)


def collect_examples(
    db: CatalogRunner,
    model: Model,
    popularity: Popularity,
    test_set: TestSet,
    options: ScoringOptions,
    horizon: timedelta | None,
    period_index: int,
) -> Examples:
    """`model` is a result of apply_rankings for `popularity`, and `options` allow no owned item."""
    # These limits choose among ranked offers, and would bias the examples.
    options = replace(options, top=EXAMPLES_PER_CUSTOMER, min_score=None, max_per_group=())
    options = replace(options, rank_by="rule_weight", combine="sum", fallback="popular")
    scored = score_test_set(db, model, test_set, options)
    dataset, engine, level = test_set.dataset, test_set.dataset.db, popularity.level
    since = test_set.train.resolve_time(apply_model_defaults(options, model).since, "--history")
    offers = engine.materialize_step(
        "evaluation/training:collect_offer_examples",
        offers=scored,
        weights=engine.transfer_table(db.materialize_step("catalog:select_all", relation=model.items)),
        version=model.metadata,
        items=popularity.items,
        relevant=test_set.select_relevant(options),
        customer_items=count_customer_items(dataset, level, None, since),
        returned_items=dataset.returned_items,
        features=[Sql(feature) for feature in ("new_buyers", *BUYER_HALF_LIVES)],
        period_index=period_index,
    )
    if not (horizon and dataset.statistics.has_customers):
        return Examples(scored, offers, None)  # A held-out item is never a repeat purchase.
    own_items = engine.render_subquery(
        "scoring/repeats:compute_features",
        lines=level.roll_up_lines(dataset.lines),
        items=engine.render_subquery("evaluation/training:select_repeat_items", items=popularity.items),
        as_of=test_set.train.newest or Sql("null"),
        half_life_days=_get_half_life_days(horizon),
    )
    repeats = engine.materialize_step(
        "evaluation/training:collect_repeat_examples",
        own_items=own_items,
        items=popularity.items,
        outcomes=test_set.outcomes,
        customers=dataset.customers,
        stride=1 + dataset.statistics.n_lines // MAX_REPEAT_EXAMPLES,
        features=[Sql(feature) for feature in REPEAT_ITEM_PRIOR],
    )
    return Examples(scored, offers, repeats)


def fit_ranking(periods: Sequence[Examples], top: int) -> Ranking:
    db, offers = _union_tables([period.offers for period in periods])
    features = [Sql(feature) for feature in RANKING_PRIOR]
    examples = db.materialize_step("evaluation/training:shape_ranking_examples", examples=offers, features=features)
    coefficients = _fit_increasing(db, examples, RANKING_PRIOR, PENALTY).coefficients
    db.drop_tables(examples)
    ranking = build_ranking(coefficients)
    return _calibrate_ranking(ranking, {"rule_term": 1.0}, coefficients["rule_term"], periods, top)


def fit_best_seller_ranking(buyer_feature: str, periods: Sequence[Examples], top: int) -> Ranking:
    """Rank by `buyer_feature` alone, with a probability that is calibrated on `periods`."""
    return _calibrate_ranking(Ranking({buyer_feature: 1.0}), {}, 1.0, periods, top)


def fit_repeat_ranking(periods: Sequence[Examples], horizon: timedelta | None) -> RepeatRanking:
    """Without examples, rank by personal frequency."""
    tables = [period.repeats for period in periods if period.repeats]
    if not tables:
        return build_frequency_ranking(horizon)
    fit = fit_regression(*_union_tables(tables), REPEAT_CUSTOMER_PRIOR | REPEAT_ITEM_PRIOR, PENALTY)
    by_customer = {feature: fit.coefficients[feature] for feature in REPEAT_CUSTOMER_PRIOR}
    return RepeatRanking(
        {feature: fit.coefficients[feature] for feature in REPEAT_ITEM_PRIOR},
        RepeatCoefficients(_get_half_life_days(horizon), fit.intercept, **by_customer),
    )


def build_frequency_ranking(horizon: timedelta | None, periods: Sequence[Examples] = ()) -> RepeatRanking:
    """Rank by personal frequency, with a probability that is calibrated on `periods`."""
    intercept, slope = -2.0, 1.0
    if tables := [period.repeats for period in periods if period.repeats]:
        db, repeats = _union_tables(tables)
        examples = db.render_subquery(
            "evaluation/training:shape_frequency_examples", examples=repeats, coefficients=FREQUENCY_COEFFICIENTS
        )
        fit = _fit_increasing(db, examples, {"frequency": slope}, CALIBRATION_PENALTY)
        intercept, slope = fit.intercept, fit.coefficients["frequency"]
    coefficients = {feature: slope * weight for feature, weight in FREQUENCY_COEFFICIENTS.items()}
    # Popularity breaks the remaining ties.
    by_item = {DEFAULT_BUYER_FEATURE: slope * 1e-7}
    return RepeatRanking(by_item, RepeatCoefficients(_get_half_life_days(horizon), intercept, **coefficients))


def apply_rankings(
    db: CatalogRunner,
    model: Model,
    popularity: Popularity,
    ranking: Ranking,
    repeat_ranking: RepeatRanking | None,
    horizon: timedelta | None,
) -> Model:
    """Return `model`, a result of build_pair_model or build_item_model, with its weights and coefficients."""
    values = {"items": popularity.items, "coefficients": ranking.item_coefficients}
    largest_logit = float(popularity.items.db.fetch_scalar("evaluation/training:find_largest_logit", **values))
    weights = popularity.items.db.materialize_step(
        "evaluation/training:compute_item_weights",
        largest_logit=largest_logit,
        repeat_coefficients=repeat_ranking and repeat_ranking.item_coefficients,
        **values,
    )
    items = db.materialize_step(
        "evaluation/training:weigh_items",
        items=model.items,
        weights=db.transfer_table(weights),
        columns=list(db.describe_columns(model.items)),
    )
    rules = db.materialize_step(
        "evaluation/training:weigh_rules",
        rules=model.rules,
        items=items,
        columns=list(db.describe_columns(model.rules)),
        strength_scale=STRENGTH_SCALE,
    )
    slopes = ranking.calibration.coefficients
    metadata = replace(
        model.metadata,
        rank_by="rule_weight",
        combine="sum",
        fallback="popular",
        horizon_days=horizon / timedelta(days=1) if horizon else None,
        intercept=ranking.calibration.intercept + slopes["log_score"] * largest_logit,
        score_coefficient=slopes["log_score"],
        history_coefficient=slopes["log_history_size"],
        repeat_coefficients=repeat_ranking.coefficients.serialize() if repeat_ranking else None,
        n_rules=rules.row_count,
    )
    return replace(model, items=items, rules=rules, metadata=metadata)


def _calibrate_ranking(
    ranking: Ranking, rule_coefficients: Mapping[str, float], slope: float, periods: Sequence[Examples], top: int
) -> Ranking:
    db, offers = _union_tables([period.offers for period in periods])
    examples = db.materialize_step(
        "evaluation/training:shape_calibration_examples",
        examples=offers,
        coefficients={**rule_coefficients, **ranking.item_coefficients},
        top=max(top, MIN_CALIBRATED_RANKS),
    )
    calibration = _fit_increasing(db, examples, {"log_score": slope, "log_history_size": 0.0}, CALIBRATION_PENALTY)
    db.drop_tables(examples)
    return replace(ranking, calibration=calibration)


def _fit_increasing(db: Runner, examples: Relation, prior: Mapping[str, float], penalty: float) -> Regression:
    """Fit with the coefficient of the first feature held at MIN_COEFFICIENT or above."""
    feature, fit = next(iter(prior)), fit_regression(db, examples, prior, penalty)
    if fit.coefficients[feature] >= MIN_COEFFICIENT:
        return fit
    return fit_regression(db, examples, {**prior, feature: MIN_COEFFICIENT}, penalty, fixed=[feature])


def _union_tables(tables: Sequence[WorkTable]) -> tuple[Runner, Relation]:
    return tables[0].db, tables[0].db.render_subquery("catalog:union_all", relations=tables)


def _get_half_life_days(horizon: timedelta | None) -> float:
    return (horizon or DEFAULT_HALF_LIFE) / timedelta(days=1)
