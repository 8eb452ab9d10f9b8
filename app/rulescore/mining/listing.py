"""List a model's rules and itemsets, and show one rule's contingency table."""

import re
from collections.abc import Sequence
from dataclasses import replace

from rulescore.db.engine import Row
from rulescore.db.runner import CatalogRunner
from rulescore.db.tables.datasets import DatasetGroup, StoredDataset
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, StatementError, format_count
from rulescore.listing import list_rows
from rulescore.measures import get_measure, load_measures
from rulescore.mining.hierarchy import expand_items
from rulescore.mining.models import Model, open_model
from rulescore.mining.significance import MIN_EXPECTED_COUNT
from rulescore.options.mining import Itemsets, Rules
from rulescore.results import Result
lazy from rulescore.mining.itemset_flags import fill_flags

BRIEF_COLUMNS = ("rule_id", "lhs", "rhs", "n_both", "support", "confidence", "lift")


def list_rules(db: CatalogRunner, options: Rules) -> Result:
    model = open_model(db, options.model, options.version)
    if options.rule:
        return _show_rule(db, model, options)
    measure = get_measure(options.sort or ("rule_weight" if model.metadata.rank_by == "rule_weight" else "confidence"))
    rules = model.select_measured_rules(db)
    properties = db.fetch_row("mining/listing:describe_rules", model=model)
    redundant_rules = None
    if options.non_redundant and properties.has_unflagged:
        redundant_rules = db.render_subquery("mining/listing:find_redundant_rules", model=model, rules=rules)
    result = _list_filtered_rows(
        db,
        "mining/listing:list_rules",
        options,
        model=model,
        rules=rules,
        measure=measure,
        rhs=_expand_option(db, model, options.rhs, "rhs"),
        lhs_contains=_expand_option(db, model, options.lhs_contains, "lhs_contains"),
        form=options.form and options.form.replace("-", " "),
        non_redundant=options.non_redundant,
        redundant_rules=redundant_rules,
        unique_pairs=options.unique_pairs,
    )
    brief = [*BRIEF_COLUMNS, measure.name, *re.findall(r"\w+", (options.where or "").lower())]
    brief += ["form"] if properties.has_negated else []
    brief += ["lhs_label", "label"] if _has_labels(db, model) else []
    return replace(result, brief=tuple(name for name in brief if name in _get_column_names(result)))


def list_itemsets(db: CatalogRunner, options: Itemsets) -> Result:
    model = open_model(db, options.model, options.version)
    contains = _expand_option(db, model, options.contains, "contains")
    flags, notes = [Sql(name) for name in options.flags], []
    if flags and db.fetch_rows("mining/itemset_flags:find_unflagged_itemset", model=model, flags=flags):
        flagged_count = fill_flags(db, model)
        notes.append(f"Counted again to flag {format_count(flagged_count, 'itemset')}. The flags are now stored.")
    result = _list_filtered_rows(
        db,
        "mining/listing:list_itemsets",
        options,
        model=model,
        itemsets=db.render_subquery("mining/models:measure_itemsets", model=model),
        contains=contains,
        flags=flags,
        sort=Sql(options.sort),
    )
    hidden_columns = {"model"} if _has_labels(db, model) else {"model", "labels"}
    brief = tuple(name for name in _get_column_names(result) if name not in hidden_columns)
    return replace(result, brief=brief, notes=notes + result.notes)


def _expand_option(db: CatalogRunner, model: Model, typed: Sequence[str], option: str) -> list[str]:
    """Return the keys of the model's items that `typed` names, directly or as a group of its dataset."""
    if not typed:
        return []
    dataset = db.catalog.find_one(StoredDataset, name=model.metadata.dataset)
    memberships = db.render_subquery(
        "mining/hierarchy:list_memberships",
        groups=db.select_stored_rows(DatasetGroup, dataset_id=dataset.dataset_id if dataset else 0),
        items=db.render_subquery("mining/hierarchy:select_leaf_items", items=model.items),
    )
    return expand_items(db, model.items, memberships, typed, option, "the model")


def _list_filtered_rows(db: CatalogRunner, step: str, options: Rules | Itemsets, /, **values: object) -> Result:
    """List the rows of `step` that satisfy --where. If the condition is invalid, the error lists the columns."""
    if not options.where:
        return list_rows(db, step, options, where=None, **values)
    columns = db.describe_columns(db.render_subquery(step, where=None, **values))
    try:
        return list_rows(db, step, options, where=Sql(options.where), **values)
    except StatementError as error:
        cause = str(error).partition("\n")[0]
        raise RulescoreError(
            f"--where cannot be applied: {cause}\nThe columns are: {', '.join(columns)}",
            option="--where",
            value=options.where,
        ) from None


def _get_column_names(result: Result) -> list[str]:
    return [] if result.table is None else list(result.table.column_names)


def _has_labels(db: CatalogRunner, model: Model) -> bool:
    return bool(db.fetch_scalar("mining/models:count_labels", items=model.items))


def _show_rule(db: CatalogRunner, model: Model, options: Rules) -> Result:
    """Return the four cells as rows, the measures as the summary, and both as text."""
    rules = db.fetch_rows("mining/listing:find_rule", rules=model.select_measured_rules(db), rule_id=options.rule)
    if not rules:
        raise RulescoreError(
            f'Model "{options.model}", version {model.metadata.version}, has no rule {options.rule}. '
            f"Each version has ids of its own. List them with: rulescore rules {options.model}",
            option="--rule",
            value=options.rule,
        )
    rule = rules[0]
    if rule.a is None or rule.d is None:
        raise RulescoreError(f"Rule {options.rule} was imported without its counts. Import it with --recount.")
    table = db.render_subquery("mining/listing:select_contingency_table", rule=rule._asdict())
    result = list_rows(db, "mining/listing:list_cells", options, contingency_table=table)
    if options.output:
        return result
    summary = {name: getattr(rule, name) for name in ("rule_id", "lhs", "rhs", "form", *load_measures())}
    exact_tests = db.fetch_rows("mining/significance:run_exact_tests", tables=table) if rule.sa is not None else []
    summary["fisher_p"] = exact_tests[0].p if exact_tests else None
    cells = db.fetch_rows("mining/listing:list_cells", contingency_table=table)
    return replace(result, summary=summary, text=_format_rule(model, rule, cells, summary))


def _format_rule(model: Model, rule: Row, cells: Sequence[Row], summary: dict[str, object]) -> str:
    lhs = f"not all of {rule.lhs}" if rule.not_left and rule.lhs_size > 1 else "not " * rule.not_left + rule.lhs
    window = f", on a later day within {model.metadata.sequence_window}" if model.metadata.sequence_window else ""
    lines = [f"Rule {rule.rule_id}: {lhs} → {'not ' * rule.not_right}{rule.rhs}{window}", ""]
    grid = [["Observed (expected)", "right side true", "right side false"]]
    for heading, row_cells in (("left side true", cells[:2]), ("left side false", cells[2:])):
        grid.append([heading, *(f"{cell.observed:,.0f} ({cell.expected or 0:,.2f})" for cell in row_cells)])
    width = max(len(text) for row in grid for text in row)
    lines += [f"{row[0]:<{width}}  {row[1]:>{width}}  {row[2]:>{width}}" for row in grid]
    lines.append("")
    lines += [f"{name:<18}{summary[name]:.6g}" for name in (*load_measures(), "fisher_p") if summary[name] is not None]
    if rule.n_baskets_target is not None:
        lines += ["", "The model was mined on a sample, so the table estimates the population's counts."]
    elif min(cell.expected or 0 for cell in cells) < MIN_EXPECTED_COUNT:
        lines += ["", f"An expected count is under {MIN_EXPECTED_COUNT}, so trust fisher_p rather than p_value."]
    return "\n".join(lines)
