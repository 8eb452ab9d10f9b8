"""Options of append and forget."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from rulescore.errors import UsageError
from rulescore.options.base import Help, Options
from rulescore.options.shared import Guard, ScoringName
from rulescore.options.types import InputSource, OutputPath

MAX_OFFER_COUNT = 200
"""The most ranks, or items under --per-item, that append writes."""


@dataclass(frozen=True)
class Append(Options):
    """Add a scoring's offers to a customer table or file."""

    verb = "append"
    scoring: ScoringName
    _: KW_ONLY
    to: Annotated[InputSource, Help("The customers: a table or file; in Python, also a data frame.", "TABLE_OR_FILE")]
    key: Annotated[str, Help("Its column of customer keys.", "COL")]
    sheet: Annotated[str | None, Help("The sheet to read, in a workbook that has several.", "NAME")] = None
    into: Annotated[str | None, Help("Write a new table, or refill one that append wrote.", "TABLE")] = None
    in_place: Annotated[bool, Help("Add the columns to the customer table itself.")] = False
    output: Annotated[OutputPath | None, Help("Write a .csv, .parquet or .xlsx file.", "FILE")] = None
    columns: Annotated[
        Sequence[str], Help("Copy only the key and these customer columns. Repeat it, or use commas.", "COL")
    ] = ()
    top: Annotated[
        int | None, Help("Offers per customer. Default: the scoring's, or 5.", "N", minimum=1, maximum=MAX_OFFER_COUNT)
    ] = None
    per_item: Annotated[bool, Help("Write one column per item, with its confidence or tuned probability.")] = False
    rhs: Annotated[Sequence[str], Help("With --per-item, only this item. Repeat it for several.", "ITEM")] = ()
    with_arm: Annotated[bool, Help("Also write each scored customer's arm and the batch id.")] = False
    prefix: Annotated[str, Help("What the new columns' names start with.", "TEXT")] = "offer"
    min_match: Annotated[
        float, Help("Fail if fewer keys match than this share of the smaller side.", "F", minimum=0, maximum=1)
    ] = 0.5
    guard: Guard = None
    raw: Annotated[bool, Help("In CSV, leave text that a spreadsheet would run as a formula as it is.")] = False

    def validate(self) -> None:
        self.check_exclusive("into", "in_place", "output")
        self.check_exclusive("top", "per_item")
        self.check_exclusive("columns", "in_place")
        self.check_dependency("rhs", "per_item")
        if isinstance(self.to, str) and not (self.into or self.in_place or self.output):
            raise UsageError("Give a destination: --into TABLE, --in-place or --output FILE.")

    @property
    def source_name(self) -> str:
        """The name of --to in messages."""
        return self.to if isinstance(self.to, str) else "the data frame"


@dataclass(frozen=True)
class Forget(Options):
    """Remove customers, and keep them out of every later run.

    This cannot be undone. It ends by listing the copies that it cannot delete.
    """

    verb = "forget"
    private_options = ("customer",)
    customer: Annotated[Sequence[str], Help("The customers' keys.", "CUSTOMER")] = ()
    _: KW_ONLY
    from_: Annotated[
        InputSource | None, Help("Read the keys from a file or table; in Python, also a data frame.", "FILE_OR_TABLE")
    ] = None
    key: Annotated[str | None, Help("Its column of keys. Default: customer, or as in a dataset.", "COL")] = None
    allow_unknown: Annotated[bool, Help("Accept keys that are not stored, and keep them out of later runs.")] = False

    def validate(self) -> None:
        self.check_dependency("key", "from_")
        if not self.customer and self.from_ is None:
            raise UsageError("Give the customers' keys, or --from FILE_OR_TABLE.")
