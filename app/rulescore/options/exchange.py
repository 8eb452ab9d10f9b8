"""Options of import and export."""

from dataclasses import KW_ONLY, dataclass
from pathlib import PurePath
from typing import Annotated, Literal

from rulescore.errors import UsageError
from rulescore.options.base import Help, Options, format_flag
from rulescore.options.scoring import ScoringOptions
from rulescore.options.shared import Guard, ModelName, Version
from rulescore.options.types import InputSource, OutputPath, SqlText, TimeBound

SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".pmml", ".xml", ".sql")
DEFAULT_TABLE = SqlText("customer_items")
SCORING_OPTIONS = ("top", "all", "rank_by", "combine", "fallback", "since", "include_owned", "owned_within", "veto")
"""The options of score that a .sql file can follow."""


@dataclass(frozen=True)
class Import(Options):
    """Store rules that another tool mined as a model."""

    verb = "import"
    file: Annotated[
        InputSource,
        Help("PMML, or a table from arules, mlxtend, SPMF, export or by hand; in Python, also a data frame.", "FILE"),
    ]
    _: KW_ONLY
    model: Annotated[str, Help("The model's name. Importing again makes a new version.", "MODEL")]
    recount: Annotated[str | None, Help("Count the rules in this dataset, for every measure.", "DATASET")] = None
    by: Annotated[Literal["basket", "customer"], Help("Recount baskets, or customers' whole histories.")] = "basket"
    include_anonymous: Annotated[bool, Help("Also recount baskets that have no customer.")] = False
    sheet: Annotated[str | None, Help("The sheet to read, in a workbook that has several.", "NAME")] = None
    raw: Annotated[bool, Help("In CSV, keep an apostrophe that stands before a formula.")] = False
    max_rules: Annotated[int, Help("Stop if the file has more rules than this.", "N", minimum=1)] = 5_000_000
    guard: Guard = None

    def validate(self) -> None:
        self.check_dependency("by", "recount")
        self.check_dependency("include_anonymous", "recount")


@dataclass(frozen=True)
class Export(Options):
    """Write a model's rules as CSV, Parquet, xlsx, PMML, or one SELECT that scores customers."""

    verb = "export"
    model: ModelName
    _: KW_ONLY
    output: Annotated[OutputPath, Help("The file to write: .csv, .parquet, .xlsx, .pmml or .sql.", "FILE")]
    version: Version = None
    where: Annotated[SqlText | None, Help('Only rules that pass this condition, such as "lift > 2".', "SQL")] = None
    limit: Annotated[int | None, Help("Only the best N rules.", "N", minimum=1)] = None
    rank_by: Annotated[str | None, Help("The measure that ranks rules. Default: the model's.", "MEASURE")] = None
    raw: Annotated[bool, Help("In CSV, leave text that a spreadsheet would run as a formula as it is.")] = False
    table: Annotated[
        SqlText, Help("For .sql: the table of purchases, written as it is. By default, the model's dataset.", "SQL")
    ] = DEFAULT_TABLE
    customer: Annotated[str, Help("For .sql: that table's customer column.", "COL")] = "customer"
    item: Annotated[str, Help("For .sql: its item column.", "COL")] = "item"
    time: Annotated[str | None, Help("For .sql: its time column, for --since and --owned-within.", "COL")] = None
    scoring: Annotated[
        str | None, Help("For .sql: apply this scoring's filters, or none. Default: all of the model's.", "SCORING")
    ] = None
    top: Annotated[int | None, Help("For .sql: offers per customer. Default: 5.", "N", minimum=1, maximum=100_000)] = (
        None
    )
    all: Annotated[bool, Help("For .sql: keep the best rule for every right side.")] = False
    combine: Annotated[Literal["best", "sum"] | None, Help("For .sql: rank by the best rule, or by all.")] = None
    fallback: Annotated[Literal["popular", "none"] | None, Help("For .sql: fill lists with best sellers.")] = None
    since: Annotated[TimeBound | None, Help("For .sql: match only purchases from this date or span on.", "T")] = None
    include_owned: Annotated[bool, Help("For .sql: offer items that the customer has already bought.")] = False
    owned_within: Annotated[
        TimeBound | None, Help("For .sql: offer an item again if bought before this span.", "T")
    ] = None
    veto: Annotated[bool, Help('For .sql: let a matching "not right" rule remove its item.')] = False

    def validate(self) -> None:
        if self.suffix not in SUFFIXES:
            raise UsageError(f"Cannot tell the format of {self.output}. End its name with {', '.join(SUFFIXES)}.")
        for name in ("table", "customer", "item", "time", "scoring", *SCORING_OPTIONS):
            if name in self.get_given_values() and name != "rank_by" and self.suffix != ".sql":
                raise UsageError(f"{format_flag(name)} applies only to a .sql file.")
        self.build_scoring_options()

    @property
    def suffix(self) -> str:
        return PurePath(self.output).suffix.lower()

    def build_scoring_options(self) -> ScoringOptions:
        return ScoringOptions(**{name: getattr(self, name) for name in SCORING_OPTIONS})
