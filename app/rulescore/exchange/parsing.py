"""Parse a file's cells into validated rules with one item on the right."""

from collections.abc import Iterable
from dataclasses import dataclass

from rulescore.db.engine import Row
from rulescore.db.runner import Relation, Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, format_count
from rulescore.exchange.settings import SETTINGS, ModelSettings
from rulescore.exchange.tables import COUNTS, NUMBER_ROLES, STATED_MEASURES, TEXT_SETTINGS, RuleTable, find_columns
from rulescore.options.exchange import Import

MAX_RULE_SIZE = 100
SPLIT_INVARIANTS = ("confidence", "support", "coverage", "n_lhs", "n_lhs_target")
"""The figures that still hold, or are a lower bound, when a right side is split."""
TEXT_KINDS = ("text", "decimal", "time", "boolean")
"""The kinds of column whose numbers are parsed from their text."""
SHARE_PROBLEM = (
    "its {problem} is {value:g}, and a share lies between 0 and 1. If that is a percentage, write it as {value:g}%."
)
PROBLEMS = {
    "side": "cannot read {cell} as {syntax}.",
    "number": "its {column} is {cell}, which is not a number.",
    "no_right": "it has no right side. Give it one, or delete it.",
    "long": f"it has more than {MAX_RULE_SIZE} items, which is the limit.",
    "nul": "it contains a NUL character. Remove that.",
    "size": "its lhs_size differs from the number of items in its lhs. "
    "The lhs that `rules` lists is for reading only: write the file with `rulescore export`.",
    "form": 'its form is "{form}". The forms are: positive, not right, not left, not both',
    "negative": 'a "{form}" rule needs a left side and exactly one item on the right.',
    "confidence": SHARE_PROBLEM,
    "support": SHARE_PROBLEM,
    "coverage": SHARE_PROBLEM,
    "rule_weight": "its rule_weight is {value:g}, and a weight is a finite number above 0.",
    "counts": "its counts are not whole numbers that fit each other. Correct them, or delete their columns.",
    "no_confidence": "it has no confidence. Give it one, or count the rules in a dataset with --recount.",
    "edited": "its confidence is {confidence:g}, but n_both / n_lhs is {n_both:g} / {n_lhs:g}. "
    "To set confidences by hand, delete the columns of counts.",
}
SYNTAX_EXAMPLES = {
    "braced": "a rule of arules, such as {a,b} => {c}",
    "python": "a set of mlxtend, such as frozenset({'a', 'b'})",
}


@dataclass(frozen=True)
class ChangeCounts:
    """How many rules were split, were duplicates, or had their right side on the left."""

    split: int
    repeated: int
    circular: int


@dataclass(frozen=True)
class ParsedRules:
    rules: WorkTable
    """The rows of exchange/parsing:split_rules."""
    settings: ModelSettings
    changes: ChangeCounts
    notes: list[str]


def parse_rules(db: Runner, source: RuleTable, options: Import) -> ParsedRules:
    """The names in `source.items` decide whether a comma is part of a name."""
    if source.table.row_count > options.max_rules:
        raise build_rule_limit_error(source.name, options.max_rules)
    columns = find_columns(source)
    kinds = {str(role): column.kind for role, column in columns.items() if column}
    list_sides = _mark_as_sql(side for side in ("lhs", "rhs") if kinds.get(side) == "other")
    with db.open_table_scope() as scope:
        cells = db.materialize_step(
            "exchange/parsing:pick_cells", table=source.table, columns=columns, has_guards=source.has_formula_guards
        )
        values: dict[str, object] = {"cells": cells, "known_items": source.items}
        values |= {"has_arrows": "rule" in kinds, "list_sides": list_sides}
        syntax, has_decimal_comma = db.fetch_row("exchange/parsing:detect_syntax", **values)
        may_use_commas = syntax == "plain" and not list_sides and "lhs_size" not in kinds
        if may_use_commas and db.fetch_scalar("exchange/parsing:has_comma_lists", **values):
            syntax = "commas"
        comma_names = []
        if syntax in ("braced", "commas"):
            comma_names = [
                row.name for row in db.fetch_rows("exchange/parsing:find_comma_names", syntax=syntax, **values)
            ]
        parsed = db.materialize_step(
            "exchange/parsing:parse_rules",
            syntax=syntax,
            comma_names=comma_names,
            has_decimal_comma=has_decimal_comma,
            numbers=_mark_as_sql(NUMBER_ROLES),
            text_numbers=_mark_as_sql(role for role in NUMBER_ROLES if kinds.get(role) in TEXT_KINDS),
            settings=_mark_as_sql(TEXT_SETTINGS),
            has_unrounded="unrounded" in kinds,
            **values,
        )
        _validate_rules(parsed, source.name, syntax, options)
        settings = _read_settings(db, source.settings or parsed, source.name)
        figures = [name for name in (*COUNTS, *STATED_MEASURES) if name not in (*SPLIT_INVARIANTS, *SETTINGS)]
        rules = db.materialize_step(
            "exchange/parsing:split_rules",
            parsed=parsed,
            whole_rule_columns=_mark_as_sql([*figures, "label", "redundant", "rhs_value", "rule_weight"]),
        )
        totals = db.fetch_row("exchange/parsing:count_changes", parsed=parsed, rules=scope.keep(rules))
    db.drop_tables(source.table)
    if rules.row_count > options.max_rules:
        raise build_rule_limit_error(source.name, options.max_rules)
    changes = ChangeCounts(int(totals.split), int(totals.repeated), int(totals.circular))
    is_ambiguous = not source.items and (may_use_commas or syntax == "braced")
    comma_notes = _describe_commas(totals, syntax) if is_ambiguous else []
    return ParsedRules(rules, settings, changes, [*_describe_changes(changes), *comma_notes])


def build_rule_limit_error(source_name: str, limit: int) -> RulescoreError:
    return RulescoreError(
        f"{source_name} has more than {format_count(limit, 'rule')}. Keep fewer, or raise --max-rules.",
        option="max_rules",
    )


def _mark_as_sql(columns: Iterable[str]) -> list[Relation]:
    return [Sql(name) for name in columns]


def _validate_rules(parsed: WorkTable, source_name: str, syntax: str, options: Import) -> None:
    values = {"counts": _mark_as_sql(COUNTS), "max_rule_size": MAX_RULE_SIZE, "recount": bool(options.recount)}
    for rule in parsed.db.fetch_rows("exchange/parsing:find_invalid_rule", parsed=parsed, **values):
        column, cell = rule.unparsed or ("", "")
        fields = rule._asdict()
        message = PROBLEMS[rule.problem].format(
            **fields,
            value=fields.get(rule.problem),
            column=column,
            cell=repr((cell or "")[:80]),
            syntax=SYNTAX_EXAMPLES.get(syntax),
        )
        raise RulescoreError(message, location=f"{source_name}, rule {rule.rule_number:,}")


def _read_settings(db: Runner, rows: Relation, source_name: str) -> ModelSettings:
    row = db.fetch_row("exchange/parsing:list_settings", rows=rows, settings=_mark_as_sql(SETTINGS))
    for name, values in row._asdict().items():
        if len(values) > 1:
            raise RulescoreError(
                f"{source_name} mixes rules of several models: {name} is both {values[0]} and {values[1]}. "
                "Import them separately, or delete that column."
            )
    return ModelSettings.parse({name: next(iter(values), None) for name, values in row._asdict().items()}, source_name)


def _describe_changes(changes: ChangeCounts) -> list[str]:
    notes = []
    if changes.split:
        notes.append(
            f"Split {format_count(changes.split, 'rule')} with several items on the right into one rule per item. "
            "Where the file has that rule itself, its own figures are used; otherwise the confidence is a lower bound."
        )
    if changes.repeated:
        notes.append(f"Skipped {format_count(changes.repeated, 'repeated rule')}, and kept the most confident of each.")
    if changes.circular:
        notes.append(f"Skipped {format_count(changes.circular, 'rule')} whose right side is also on the left.")
    return notes


def _describe_commas(totals: Row, syntax: str) -> list[str]:
    """Return a note where a comma could have been read another way."""
    kept = (
        f"Read {format_count(totals.comma_name_count, 'name')} with a comma, such as "
        f'"{totals.comma_example}", as one item each. '
    ) * bool(totals.comma_name_count)
    if syntax == "commas":
        return ["Split the sides at their commas, since the parts also occur alone. Quote a name to keep it whole."]
    if syntax == "plain" and kept and totals.max_lhs_size < 2:
        return [f"{kept}If they are several items, put semicolons between them."]
    if syntax == "braced" and (kept or totals.never_alone_count):
        return [
            f"{kept}arules does not quote names, so one that contains a comma may have been read as two. "
            "If yours can, add --recount to resolve it, or import PMML."
        ]
    return []
