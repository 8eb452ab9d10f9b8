"""Backtest one way of mining or tuning against the baselines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from rulescore.datasets.key_matching import find_items
from rulescore.datasets.relations import Dataset
from rulescore.db.runner import CatalogRunner, Relation
from rulescore.errors import RulescoreError, UsageError, format_count
from rulescore.evaluation.backtest import RULES, CalibrationDecile
from rulescore.evaluation.baselines import describe_best_sellers, measure_baselines
from rulescore.evaluation.campaign import read_out_campaign
from rulescore.evaluation.external_offers import read_external_offers
from rulescore.evaluation.fitting import ModelFitter, find_offerable_items
from rulescore.evaluation.formatting import build_result, format_duration, format_options, format_time
from rulescore.evaluation.metrics import (
    BRIEF_COLUMNS,
    MethodMetrics,
    compare_methods,
    count_buyers,
    list_item_deciles,
    measure_calibration,
    measure_offers,
    score_test_set,
)
from rulescore.evaluation.popularity import ItemLevel, choose_buyer_feature, measure_popularity, resolve_item_level
from rulescore.evaluation.splits import (
    SampleLimits,
    Split,
    TestSet,
    choose_horizon,
    cut_dataset,
    draw_test_set,
    find_period,
    open_population,
    split_by_items,
    split_by_time,
)
from rulescore.files.writers import check_format
from rulescore.mining.mine import build_model
from rulescore.mining.models import Model, open_model
from rulescore.options.base import get_declared_options
from rulescore.options.evaluation import Evaluate, Tune
from rulescore.options.mining import Mining
from rulescore.options.scoring import DEFAULT_TOP, ScoringOptions
from rulescore.results import Result
from rulescore.scoring.ranking import apply_model_defaults


@dataclass(frozen=True)
class Recipe:
    """How to build the model that is backtested."""

    dataset: str
    mining: Mining
    scoring: ScoringOptions
    tuning: Tune | None = None
    horizon: timedelta | None = None
    """That of a tuned model."""
    fixed_model: Model | None = None
    """Rules that cannot be mined again, and are tested as they are."""


def evaluate(db: CatalogRunner, options: Evaluate) -> Result:
    if options.output:
        check_format(options.output)
    if options.scoring:
        return read_out_campaign(db, options, options.scoring)
    recipe = _resolve_recipe(db, options)
    dataset, scoring = open_population(db, recipe.dataset, recipe.mining.where), recipe.scoring
    level = resolve_item_level(db, dataset, recipe.mining)
    find_items(dataset.db, level.items, scoring.rhs, "--rhs", f'dataset "{dataset.name}"')
    split, end = _split_dataset(dataset, level, options, recipe.horizon)
    offerable = find_offerable_items(db, dataset, level, scoring)
    limits = SampleLimits(customers=options.sample) if options.rhs else SampleLimits(buyers=options.sample)
    test_set = draw_test_set(split, level, offerable, scoring, limits, options.seed, bool(options.rhs or recipe.tuning))
    customer_count = test_set.dataset.statistics.n_customers if options.rhs else count_buyers(test_set, scoring)
    notes = [_describe_split(split, end, customer_count, options)]
    horizon = None
    if split.cutoff and end and recipe.tuning:
        test_period = timedelta(days=math.ceil((end - split.cutoff) / timedelta(days=1)))
        horizon = min(recipe.horizon or test_period, test_period)
    model, description = _build_model(db, recipe, split.train, horizon)
    notes.append(description)
    summary = {"dataset": dataset.name, "customers": customer_count, "rules": model.metadata.n_rules}
    scoring = apply_model_defaults(scoring, model)
    if options.rhs:
        rows, findings = list_item_deciles(db, model, test_set, scoring, options.seed)
        return build_result(rows, options, summary, notes + findings)

    offers = score_test_set(db, model, test_set, scoring)
    rules = measure_offers(RULES, offers, test_set, scoring)
    baselines, product_count, description = _measure_baselines(db, split, level, offerable, test_set, recipe, options)
    figures, finding = compare_methods(rules, baselines)
    notes += [description, finding]
    external = []
    for source in options.offers:
        listed = read_external_offers(db, source, dataset, level, test_set, scoring.top or DEFAULT_TOP)
        external.append(measure_offers(listed.name, listed.offers, test_set, scoring))
        notes += [listed.note, compare_methods(rules, external[-1:])[1]]
    deciles: Sequence[CalibrationDecile] = ()
    if recipe.tuning:
        deciles = measure_calibration(
            offers, test_set, scoring, split.cutoff + horizon if split.cutoff and horizon else None
        )
    if options.group_by == "decile":
        if not deciles:
            raise RulescoreError("--group-by decile needs offers with a probability, from a --model that tune created.")
        return build_result([_describe_decile(decile) for decile in deciles], options, {**summary, **figures}, notes)
    rows = [each.to_row(product_count) for each in (rules, *baselines, *external)]
    return build_result(
        rows, options, {**summary, **figures}, notes + _format_calibration(deciles, horizon), BRIEF_COLUMNS
    )


def _resolve_recipe(db: CatalogRunner, options: Evaluate) -> Recipe:
    scoring = options.build_scoring_options()
    if not options.model:
        return Recipe(str(options.dataset), options.build_mining_options({"rhs": options.rhs}), scoring)
    model = open_model(db, options.model)
    metadata = model.metadata
    db.lock("model version", str(metadata.version_id), shared=True)
    dataset = options.dataset or metadata.dataset
    if not dataset:
        raise UsageError(f'Model "{options.model}" has no dataset of its own. Name one: evaluate DATASET --model …')
    if metadata.command not in ("mine", "tune") or not metadata.resolved_options:
        if given := options.build_mining_options().get_given_values():
            raise UsageError(f'Model "{options.model}" was not made by mine, so {format_options(given)} cannot apply.')
        return Recipe(dataset, Mining(), scoring, fixed_model=model)
    if metadata.intercept is None:
        stored = Mining.deserialize(metadata.resolved_options)
        return Recipe(
            dataset, options.build_mining_options(stored.get_given_values()), apply_model_defaults(scoring, model)
        )
    stored = Tune.deserialize(metadata.resolved_options)
    inherited = {*get_declared_options(Mining), "rank_by", "combine", "fallback", "history"}
    overrides = options.select_given(*inherited - {"rhs"}, *get_declared_options(ScoringOptions).keys() - {"rhs"})
    if overrides.keys() & {"min_support", "min_count"}:
        inherited -= {"min_support", "min_count"}
    values = stored.select_given(*inherited, "folds", "metric", "sample", "seed") | overrides
    tuning = Tune.from_values(dataset, model=options.model, **values)
    horizon = timedelta(days=metadata.horizon_days) if metadata.horizon_days else None
    return Recipe(dataset, tuning.build_mining_options(), scoring, tuning, horizon)


def _split_dataset(
    dataset: Dataset, level: ItemLevel, options: Evaluate, horizon: timedelta | None
) -> tuple[Split, datetime | None]:
    """Return the split, and the end of its test period."""
    cutoff, known = dataset.resolve_time(options.cutoff, "--cutoff"), cut_dataset(dataset, options.until)
    if not dataset.statistics.has_times:
        return split_by_items(dataset, level, 0, options), None
    start, end = find_period(known)
    cutoff = cutoff or end - (horizon if horizon and horizon < end - start else choose_horizon(end - start))
    if not start < cutoff < end:
        raise RulescoreError(
            f"There are no purchases {'before' if cutoff <= start else 'after'} the cutoff, {format_time(cutoff)}. "
            f"Choose a --cutoff between {format_time(start)} and {format_time(end)}."
        )
    return split_by_time(dataset, level, cutoff, end, options), end


def _describe_split(split: Split, end: datetime | None, customer_count: int, options: Evaluate) -> str:
    """Raise if the split has no test customers."""
    dataset = split.train
    noun = "customer" if dataset.statistics.has_customers else "basket"
    customers = "a sample of " * (customer_count == options.sample) + format_count(customer_count, noun)
    held_out = f"on {'the items' if options.rhs else 'one item'} held out from each"
    offerable = "an offerable item" if options.offerable is not None or options.suppress else "an item"
    if not (split.cutoff and end):
        if not customer_count:
            raise RulescoreError(
                f'Dataset "{dataset.name}" has too few customers with two items to hold out {offerable}.'
            )
        return f"The dataset has no times, so it tested {customers} {held_out}."
    if not customer_count:
        raise RulescoreError(
            f"No known customer bought {offerable} new to them from {format_time(split.cutoff)} on, so there is "
            "nothing to test on. Move --cutoff, or count repeat purchases with --include-owned."
        )
    basis = "on what they bought" if dataset.statistics.has_customers else held_out
    return f"Tested {customers} {basis} from {format_time(split.cutoff)} to {format_time(end)}."


def _build_model(db: CatalogRunner, recipe: Recipe, train: Dataset, horizon: timedelta | None) -> tuple[Model, str]:
    """Return the model, and a sentence on how it was built."""
    scored = f"and scored with {format_options(recipe.scoring.get_given_values())}"
    if model := recipe.fixed_model:
        caveat = "If they were made from the test period's purchases, these figures are too good."
        return model, f"Took {format_count(model.metadata.n_rules, 'rule')} as they are, {scored}. {caveat}"
    if recipe.tuning:
        fitted = ModelFitter(db, train, recipe.tuning, horizon).fit_model()
        baselines = {trial.comparison.chosen_method for trial in fitted.trials} - {RULES}
        fallback = f" In its own backtest, tune fell back to {' and '.join(sorted(baselines))}." if baselines else ""
        rules = format_count(fitted.model.metadata.n_rules, "rule")
        return fitted.model, f"Tuned {rules} on the training data alone, {scored}.{fallback}"
    model, given = build_model(db, train, recipe.mining), recipe.mining.get_given_values()
    support = {} if "min_support" in given else {"min_count": model.metadata.min_count}
    return (
        model,
        f"Mined {format_count(model.metadata.n_rules, 'rule')} with {format_options(support | given)}, {scored}.",
    )


def _measure_baselines(
    db: CatalogRunner,
    split: Split,
    level: ItemLevel,
    offerable: Relation | None,
    test_set: TestSet,
    recipe: Recipe,
    options: Evaluate,
) -> tuple[list[MethodMetrics], int, str]:
    """Return the baselines, the number of items sold in training, and a sentence on the best sellers' half-life."""
    counting = Mining(include_anonymous=recipe.mining.include_anonymous)
    horizon, buyer_feature = None, "buyers_all"
    if split.cutoff:
        horizon = choose_horizon(split.cutoff - find_period(split.train)[0])
        with db.open_table_scope():
            earlier = split_by_time(split.train, level, split.cutoff - horizon, split.cutoff, options)
            outcomes = draw_test_set(
                earlier, level, offerable, recipe.scoring, SampleLimits(options.sample), options.seed, False
            )
            buyer_feature = choose_buyer_feature(
                measure_popularity(earlier.train, level, horizon, counting),
                outcomes.select_relevant(recipe.scoring),
                recipe.scoring.top or DEFAULT_TOP,
            )
    popularity = measure_popularity(split.train, level, horizon, counting)
    baselines = measure_baselines(db, popularity, buyer_feature, test_set, recipe.scoring, horizon)
    return baselines, popularity.product_count, describe_best_sellers(buyer_feature, horizon)


def _describe_decile(decile: CalibrationDecile) -> dict[str, object]:
    counts = {"decile": decile.decile, "offers": decile.offer_count, "purchases": decile.purchase_count}
    return counts | {"predicted": decile.predicted, "observed": decile.observed}


def _format_calibration(deciles: Sequence[CalibrationDecile], horizon: timedelta | None) -> list[str]:
    if not deciles:
        return []
    window = f", within {format_duration(horizon)}" if horizon else ""
    lines = [f"Calibration by decile of probability{window}:", "decile   offers  purchases  predicted  observed"]
    lines += [
        f"{each.decile:6} {each.offer_count:8,} {each.purchase_count:10,} {each.predicted:10.4f} {each.observed:9.4f}"
        for each in deciles
    ]
    return ["\n".join(lines)]
