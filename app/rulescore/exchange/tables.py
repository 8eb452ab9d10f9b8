"""Read a table of rules, whichever tool wrote it, and find the role of each column."""

import re
from dataclasses import dataclass
from pathlib import Path

from rulescore.db.engine import ColumnKind
from rulescore.db.runner import Relation, Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError
from rulescore.exchange.settings import NUMBER_SETTINGS, SETTINGS
from rulescore.files.delimited import Delimited
from rulescore.files.readers import list_columns, open_source
from rulescore.files.source import LineSource
from rulescore.measures import load_measures
from rulescore.options.exchange import Import
from rulescore.options.files import FileOptions
from rulescore.options.types import InputSource

COUNTS = tuple(f"n_{side}{stratum}" for stratum in ("", "_target") for side in ("both", "lhs", "rhs", "baskets"))
STATED_MEASURES = tuple(name for name, measure in load_measures().items() if measure.stated)
NUMBER_ROLES = tuple(
    dict.fromkeys((*COUNTS, *STATED_MEASURES, "lhs_size", "rhs_value", "rule_weight", *NUMBER_SETTINGS))
)
TEXT_SETTINGS = tuple(name for name in SETTINGS if name not in NUMBER_SETTINGS)
ROLES = ("rule", "lhs", "rhs", "form", "label", "redundant", "unrounded", *TEXT_SETTINGS, *NUMBER_ROLES)
ROLE_SYNONYMS = frozendict(
    rules="rule",
    antecedents="lhs",
    antecedent="lhs",
    consequents="rhs",
    consequent="rhs",
    count="n_both",
    antecedent_support="coverage",
    zhangs_metric="zhang",
)
EXPECTED_COLUMNS = ("rules", "lhs", "rhs", "antecedents", "consequents", "confidence")
ARULES_HEADER = re.compile(r'(?:""[ ,;\t])?("?)rules\1([ ,;\t])([^\n]+?)\r?\n(?:\1[0-9]+\1\2)?\1[{]')
"""The quote, the separator and the other columns of R's write.table, whose output is seldom valid CSV."""
SPMF_RULE = re.compile(r"^[^\n]* ==> [^\n]*#(SUP|CONF):", re.MULTILINE)


@dataclass(frozen=True)
class RuleTable:
    """Rules as a file has them. Every relation is on the DuckDB that reads files."""

    name: str
    table: WorkTable
    has_formula_guards: bool = False
    """Whether an apostrophe before a formula was added by export."""
    items: Relation | None = None
    """item, label, attribute, level, n, n_target, value, base_weight, repeat_logit"""
    members: Relation | None = None
    """item, member"""
    settings: Relation | None = None
    """One row with a column per field of ModelSettings, if they are not columns of `table`."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: ColumnKind
    is_number: bool


def read_rule_table(db: Runner, file: InputSource | Path, name: str, options: Import) -> RuleTable:
    """Read a file or data frame, up to one row more than --max-rules."""
    source = open_source(db, file, FileOptions(sheet=options.sheet), EXPECTED_COLUMNS, name=name)
    if isinstance(source, Delimited):
        text = source.text
        header = ARULES_HEADER.match(text.head)
        if header and (header[1] or '"{' not in text.head):  # A spreadsheet quotes only some cells, as valid CSV.
            columns = header[3].replace('"', "").split(header[2])
            source = LineSource(db, text, "exchange/parsing:read_arules", 1, separator=header[2], columns=columns)
        elif SPMF_RULE.search(text.head[:100_000]):
            source = LineSource(db, text, "exchange/parsing:read_spmf", 0)
    table = source.copy_step("exchange/parsing:copy_rules", limit=options.max_rules + 1)
    return RuleTable(name, table, has_formula_guards=isinstance(source, Delimited) and not options.raw)


def find_columns(source: RuleTable) -> dict[Sql, Column | None]:
    """Map each role to its column."""
    kinds = source.table.db.describe_columns(source.table)
    columns: dict[str, Column] = {}
    for name, kind in kinds.items():
        normalized = re.sub(r"[\s-]+", "_", name.strip().lower())
        role = ROLE_SYNONYMS.get(normalized, normalized)
        if role in ROLES and (role not in columns or role == normalized):
            columns[role] = Column(name, kind, role in NUMBER_ROLES)
    if "lhs" in columns and "rhs" in columns:
        columns.pop("rule", None)
    elif "rule" not in columns:
        raise RulescoreError(
            f"{source.name} has no rules that can be read. It needs the columns lhs, rhs and confidence, "
            f"or mlxtend's antecedents and consequents, or arules' rules.\n{list_columns(kinds)}"
        )
    return {Sql(role): columns.get(role) for role in ROLES}
