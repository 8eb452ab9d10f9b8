"""Write a model's rules to a file, in the format of its suffix."""

import json
from dataclasses import replace

from rulescore.db.engine import Row
from rulescore.db.runner import CatalogRunner, WorkTable
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, StatementError, format_count
from rulescore.exchange.pmml_writer import write_pmml
from rulescore.exchange.query_export import write_query
from rulescore.exchange.settings import VERSION_SETTINGS, ModelSettings
from rulescore.files.writers import write_rows
from rulescore.files.xlsx import MAX_ROW_COUNT
from rulescore.mining.models import Model, open_model
from rulescore.options.exchange import Export
from rulescore.options.scoring import ScoringOptions
from rulescore.results import Result
from rulescore.scoring.ranking import STORED_OPTIONS, apply_model_defaults, get_ranking_measure


def export(db: CatalogRunner, options: Export) -> Result:
    model = open_model(db, options.model, options.version)
    db.lock("model version", str(model.metadata.version_id), shared=True)
    scoring_options = apply_model_defaults(options.build_scoring_options(), model)
    db.report_progress(f"Writing {options.output}")
    rules = _select_rules(db, model, scoring_options, options)
    rule_count, notes = rules.row_count, []
    if options.suffix == ".sql":
        rule_count = write_query(db, model, rules, scoring_options, options)
        if unused_count := rules.row_count - rule_count:
            notes = [f"Omitted {format_count(unused_count, 'rule')} that score would not use with these options."]
    else:
        statistics = db.fetch_row(
            "exchange/rule_export:measure_rules",
            model=model,
            rules=rules,
            target_id=model.metadata.target_id,
            measure=get_ranking_measure(scoring_options),
        )
        if options.rank_by and rule_count and not statistics.ranked_count:
            raise RulescoreError(
                f"No rule has a value for {options.rank_by}. Rank by another measure.", option="rank_by"
            )
        values = {
            name: getattr(scoring_options if name in STORED_OPTIONS else model.metadata, name)
            for name in VERSION_SETTINGS
        }
        settings = ModelSettings(target=statistics.target, rest_weight=model.metadata.rest_weight, **values)
        if options.suffix in (".pmml", ".xml"):
            notes = write_pmml(db, model, rules, statistics, settings, options.output)
        else:
            notes = _write_table(db, model, rules, statistics, settings, options)
    summary = {"model": options.model, "version": model.metadata.version, "rules": rule_count, "output": options.output}
    return Result(summary=summary, notes=[f"Wrote {format_count(rule_count, 'rule')} to {options.output}.", *notes])


def _select_rules(db: CatalogRunner, model: Model, scoring_options: ScoringOptions, options: Export) -> WorkTable:
    values = {
        "rules": model.select_measured_rules(db),
        "measure": get_ranking_measure(scoring_options),
        "limit": options.limit,
    }
    try:
        return db.materialize_step(
            "exchange/rule_export:select_rules", where=options.where and Sql(options.where), **values
        )
    except StatementError as error:
        if not options.where:
            raise
        raise RulescoreError(
            f"--where is a condition on the columns that `rules` lists. {error}", option="where"
        ) from None


def _write_table(
    db: CatalogRunner, model: Model, rules: WorkTable, statistics: Row, settings: ModelSettings, options: Export
) -> list[str]:
    """Write one row per rule, and return notes on what a table cannot represent."""
    if options.suffix == ".xlsx" and rules.row_count > MAX_ROW_COUNT:
        raise RulescoreError(f"A sheet holds {MAX_ROW_COUNT:,} rows at most. Use --limit, or write .csv or .parquet.")
    attribute_names = [row.attribute for row in db.fetch_rows("exchange/rule_export:list_attributes", model=model)]
    attributes = json.dumps(attribute_names, ensure_ascii=False) if attribute_names else None
    with db.stream(
        "exchange/rule_export:format_table",
        model=model,
        rules=rules,
        settings=replace(settings.remove_fit(), attributes=attributes).list_values(),
        has_values=statistics.has_values,
        has_weights=statistics.has_weights,
        has_unrounded=options.suffix == ".xlsx"
        and bool(statistics.stated_count or statistics.has_values or statistics.has_weights),
    ) as rows:
        write_rows(rows, options.output, raw=options.raw, is_reversible=True)
    losses = []
    if statistics.member_count:
        losses.append("the members of each group, so rules about groups will not match once imported")
    if settings.intercept is not None:
        losses.append("a tuned model's base weights and coefficients, so it will rank differently once imported")
    elif settings.fallback == "popular":
        losses.append("the model's best sellers")
    return [f"A table lacks {loss}. Export to .pmml to keep them." for loss in losses]
