"""Choose the sources that may make offers, and put them in their one total order."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rulescore.datasets.relations import Dataset
from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.tables.models import StoredVersion
from rulescore.errors import RulescoreError, UsageError
from rulescore.measures import Measure, get_measure
from rulescore.mining.models import Model
from rulescore.mining.precedence import get_score_scale
from rulescore.options.scoring import ScoringOptions
from rulescore.scoring.offer_filters import (
    ItemNames,
    LevelLimit,
    OfferFilters,
    apply_listed_values,
    filter_items,
    resolve_group_limits,
)

STORED_OPTIONS = ("rank_by", "combine", "fallback", "since")
"""The scoring options that a model can carry."""


@dataclass(frozen=True)
class Fit:
    """The coefficients of a tuned model's probability."""

    intercept: float | None
    score_coefficient: float | None
    history_coefficient: float | None
    score_scale: float | None


@dataclass(frozen=True)
class Ranking:
    model: Model = field(repr=False)
    measure: Measure
    items: WorkTable
    """The model's items, with the columns of scoring/offer_filters:explain_item_filters."""
    sources: WorkTable
    """The columns of scoring/ranking:rank_rules."""
    itemset_items: Relation
    """itemset_id, item_id: the left sides."""
    purchase_keys: WorkTable
    """model_item_id, item: the purchased items that scoring needs."""
    rule_count: int
    best_seller_count: int
    """Best sellers follow the rules in precedence, and repeat purchases follow those."""
    veto_count: int
    max_lhs_size: int
    group_limits: Sequence[LevelLimit]
    has_groups: bool
    is_summed: bool
    score_scale: float | None
    fit: Fit
    is_tuned: bool
    """Whether an offer's score is its probability."""
    is_valued: bool
    """Whether it is the probability times the item's value."""
    has_repeats: bool

    def transfer_to(self, db: Runner) -> Ranking:
        return replace(
            self,
            items=db.transfer_table(self.items),
            sources=db.transfer_table(self.sources),
            itemset_items=db.transfer_relation(self.sources.db, self.itemset_items),
            purchase_keys=db.transfer_table(self.purchase_keys),
        )


def apply_model_defaults[T: ScoringOptions](options: T, model: Model) -> T:
    """Fill the options that the user left unset from those that the model carries."""
    stored = {name: getattr(model.metadata, name) for name in STORED_OPTIONS if getattr(options, name) is None}
    if options.all or options.rhs:
        stored.pop("fallback", None)  # It would offer the chosen items to everyone.
    return replace(options, **stored)


def get_ranking_measure(options: ScoringOptions) -> Measure:
    measure = get_measure(options.rank_by or "confidence")
    if options.combine == "sum" and measure.lower_is_better:
        raise UsageError(f"--combine sum cannot add up {measure.name}, where lower is better. Use --combine best.")
    return measure


def predicts_probability(metadata: StoredVersion, options: ScoringOptions) -> bool:
    """A tuned model's probability holds only for the sum of its own weights."""
    return (
        metadata.intercept is not None
        and options.combine == "sum"
        and get_ranking_measure(options).name in ("rule_weight", "expected_value")
    )


def ranks_repeats(metadata: StoredVersion, options: ScoringOptions) -> bool:
    """Whether the customer's own items are ranked by the model's second regression."""
    allows_owned = options.include_owned or bool(options.owned_within and options.owned_within.value is not None)
    return allows_owned and bool(metadata.repeat_coefficients) and predicts_probability(metadata, options)


def rank_sources(
    db: CatalogRunner,
    item_names: ItemNames,
    options: ScoringOptions,
    filters: OfferFilters,
    rules: Relation | None = None,
) -> Ranking:
    """`rules` restricts the model to some of its stored rules."""
    model, metadata = item_names.model, item_names.model.metadata
    is_tuned, is_summed = predicts_probability(metadata, options), options.combine == "sum"
    measure = get_measure("rule_weight") if is_tuned else get_ranking_measure(options)
    model = apply_listed_values(db, model, filters)
    group_limits = resolve_group_limits(db, item_names, options)
    items = filter_items(db, item_names, model.items, options, filters, group_limits)
    offerable = db.render_subquery("scoring/offer_filters:select_offerable_items", items=items)
    score_scale = None
    if is_summed:
        is_stored = measure.name == (metadata.rank_by or "confidence") and not options.ranks_by_value
        score_scale = (metadata.score_scale if is_stored else None) or get_score_scale(db, model, measure)
    sources = db.materialize_step(
        "scoring/ranking:rank_rules",
        rules=replace(model, rules=rules or model.rules).select_measured_rules(db),
        model=model,
        items=items,
        offerable=offerable,
        measure=measure,
        score_scale=score_scale,
        veto=options.veto,
        not_left=options.not_left,
        has_filters=bool(filters.rows),
        min_score=None if is_summed else options.min_score,
    )
    rule_count = sources.row_count
    rules_found = db.fetch_row("scoring/ranking:describe_ranked_rules", sources=sources, model=model)
    lacks_scores = options.rank_by and rule_count > rules_found.veto_count and not rules_found.scored_count
    if lacks_scores or (is_tuned and options.ranks_by_value and not rules_found.value_count):
        raise _build_measure_error(get_ranking_measure(options))
    if options.fallback == "popular" and (is_tuned or options.min_score is None):
        values = {"model": model, "offerable": offerable, "is_tuned": is_tuned, "offset": rule_count}
        db.insert_step(sources, "scoring/ranking:rank_best_sellers", **values)
    best_seller_count = sources.row_count - rule_count
    has_repeats = ranks_repeats(metadata, options)
    if has_repeats:
        db.insert_step(sources, "scoring/ranking:rank_repeats", offerable=offerable, offset=sources.row_count)
    return Ranking(
        model=model,
        measure=measure,
        items=items,
        sources=sources,
        itemset_items=model.itemset_items,
        # A tuned model's probability depends on the size of the whole history.
        purchase_keys=db.materialize_step(
            "scoring/ranking:list_purchase_keys", model=model, sources=None if is_tuned else sources
        ),
        rule_count=rule_count,
        best_seller_count=best_seller_count,
        veto_count=rules_found.veto_count,
        max_lhs_size=rules_found.max_lhs_size,
        group_limits=group_limits,
        has_groups=rules_found.has_groups,
        is_summed=is_summed,
        score_scale=score_scale,
        fit=Fit(metadata.intercept, metadata.score_coefficient, metadata.history_coefficient, score_scale),
        is_tuned=is_tuned,
        is_valued=is_tuned and options.ranks_by_value,
        has_repeats=has_repeats,
    )


def add_best_sellers(db: CatalogRunner, model: Model, dataset: Dataset, options: ScoringOptions) -> Model:
    """Give a model without counts the sales of `dataset`, if --fallback needs them."""
    is_imported = model.metadata.command == "import"
    if (
        options.fallback != "popular"
        or not is_imported
        or db.fetch_scalar("scoring/ranking:count_sold_items", model=model)
    ):
        return model
    sales = dataset.db.materialize_step("scoring/ranking:count_sales", lines=dataset.lines, items=dataset.items)
    items = db.materialize_step(
        "scoring/ranking:add_sales", model=model, version_id=model.metadata.version_id, sales=db.transfer_table(sales)
    )
    return replace(model, items=items)


def _build_measure_error(measure: Measure) -> RulescoreError:
    fixes = {
        "expected_value": "Load the dataset with --value, give --offerable a column value",
        "rule_weight": "Create the model with tune",
    }
    fix = fixes.get(measure.name, "Import it with --recount")
    return RulescoreError(f"No rule of this model has a value for {measure.name}. {fix}, or rank by another measure.")
