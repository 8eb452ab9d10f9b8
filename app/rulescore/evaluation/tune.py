"""Fit a model, store it with its backtest, and report both."""

from dataclasses import replace
from datetime import timedelta

from rulescore.datasets.relations import Dataset
from rulescore.db.runner import CatalogRunner
from rulescore.errors import RulescoreError, format_count
from rulescore.evaluation.backtest import RULES
from rulescore.evaluation.baselines import describe_best_sellers
from rulescore.evaluation.fitting import FittedModel, ModelFitter, Trial
from rulescore.evaluation.formatting import ResultRow, build_result, format_duration, format_options, format_time
from rulescore.evaluation.metrics import BRIEF_COLUMNS, compare_methods
from rulescore.evaluation.splits import allows_repeats, choose_horizon, cut_dataset, find_period, open_population
from rulescore.files.writers import check_format
from rulescore.mining.versions import publish_model
from rulescore.options.evaluation import Tune
from rulescore.results import Result
from rulescore.scoring.ranking import STORED_OPTIONS

MIN_RELIABLE_CUSTOMERS = 200
NO_BACKTEST_ROW: ResultRow = frozendict(method=RULES, repeats=False, chosen=True, customers=0)


def tune(db: CatalogRunner, options: Tune) -> Result:
    if options.output:
        check_format(options.output)
    db.lock("model", options.model)
    dataset = open_population(db, options.dataset, options.where)
    dataset.check_age(options.max_age)
    dataset = cut_dataset(dataset, options.until)
    fitter = ModelFitter(db, dataset, options, _resolve_horizon(dataset, options))
    fitted = fitter.fit_model()
    metadata, mining = fitted.model.metadata, fitter.mining

    rows = [
        {"method": each.method, "repeats": trial.comparison.includes_repeats}
        | {"chosen": each.method == trial.comparison.chosen_method, **each.to_row(fitted.product_count)}
        for trial in fitted.trials
        for each in trial.metrics
    ]
    summary: dict[str, object] = {
        "model": options.model,
        "rules": metadata.n_rules,
        "horizon_days": metadata.horizon_days,
    }
    summary |= {name: getattr(mining, name) for name in ("by", "since", "min_support", "min_confidence", "max_len")}
    summary |= {"history" if name == "since" else name: getattr(metadata, name) for name in STORED_OPTIONS}
    notes = _describe_backtest(fitted, fitter.horizon)
    for trial in fitted.trials:
        figures, finding = compare_methods(trial.metrics[0], trial.metrics[1:])
        notes.append(_describe_trial(trial, finding, options.metric))
        if trial.comparison.includes_repeats == allows_repeats(fitter.scoring):
            summary |= {"method": trial.comparison.chosen_method, **figures}
    # The table is written first, so that an unwritable --output leaves the old model in place.
    brief = ("method", "repeats", "chosen", *BRIEF_COLUMNS[1:]) if rows else ()
    result = build_result(rows or [NO_BACKTEST_ROW], options, summary, notes, brief)

    figures = {
        "purchased items": fitter.popularity.customer_items.row_count,
        "customers": fitter.popularity.customer_count,
    }
    version = publish_model(db, replace(fitted.model, input_figures=dataset.figures | figures), options.model, options)
    result.summary["version"] = version
    result.notes += fitted.model.notes
    covered = f" A probability covers {format_duration(fitter.horizon)}." if fitter.horizon else ""
    result.notes.append(
        f'Model "{options.model}", version {version}: {format_count(metadata.n_rules, "rule")}.{covered}'
    )
    if unstored := {
        name: value for name, value in fitter.scoring.get_given_values().items() if name not in STORED_OPTIONS
    }:
        result.notes.append(f"The model does not store {format_options(unstored)}: give that to score too.")
    return result


def _resolve_horizon(dataset: Dataset, options: Tune) -> timedelta | None:
    if not dataset.statistics.has_times:
        if options.horizon:
            raise RulescoreError(f'--horizon needs times, and dataset "{dataset.name}" has none. Load it with --time.')
        return None
    start, end = find_period(dataset)
    return options.horizon.length if options.horizon else choose_horizon(end - start)


def _describe_backtest(fitted: FittedModel, horizon: timedelta | None) -> list[str]:
    backtest = fitted.backtest
    if not backtest:
        return [
            "No customer has both earlier purchases and one to predict, so the model has default coefficients, "
            "uncalibrated probabilities and no backtest. Tune again when there is more data."
        ]
    customers = format_count(backtest.customer_count, "customer")
    if backtest.cutoff and horizon:
        period = f"from {format_time(backtest.cutoff)} to {format_time(backtest.cutoff + horizon)}"
        notes = [f"Backtested on {customers} {period}, with a fit on earlier purchases only."]
    else:
        notes = [
            f"The dataset has no times, so the backtest held out one item from each of {customers}. "
            "A probability is that of being the held-out item; load with --time for one of a future purchase."
        ]
    notes.append(describe_best_sellers(fitted.buyer_feature, horizon))
    if backtest.customer_count < MIN_RELIABLE_CUSTOMERS:
        notes.append("With so few customers, the coefficients stay near their defaults, and the backtest is rough.")
    return notes


def _describe_trial(trial: Trial, finding: str, metric: str) -> str:
    comparison = trial.comparison
    note = f"{'With repeats' if comparison.includes_repeats else 'New items'}: {finding[0].lower()}{finding[1:]}"
    if comparison.chosen_method == RULES:
        return note
    values = {each.method: each.estimates[metric].value for each in trial.metrics}
    chosen, rules = values[comparison.chosen_method], values[RULES]
    reason = f"whose {metric} is {chosen:.4f} against {rules:.4f}" if chosen > rules else "which win with repeats"
    return f"{note} The model offers {comparison.chosen_method} instead, {reason}."
