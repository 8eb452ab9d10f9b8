"""Options of the verbs that make and use scorings."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from rulescore.errors import UsageError
from rulescore.options.base import Help, Listing, Options
from rulescore.options.datasets import MaxAge
from rulescore.options.shared import Guard, ModelName, ScoringName, Seed, Version
from rulescore.options.types import Duration, InputSource, OutputPath, ParsedText, TimeBound
lazy from rulescore.measures import get_measure

DEFAULT_TOP = 5
KEPT_FILTERS = ("offerable", "suppress", "never_because", "max_per_group", "cooldown", "max_contacts")
"""The filters that a scoring keeps from one run to the next."""
NO_FILTER = "none"
"""Given as a filter's value, it removes the filter that the scoring would otherwise keep."""


class Cooldown(TimeBound):
    def __init__(self, text: str) -> None:
        super().__init__("ever" if text == NO_FILTER else text)


class ContactLimit(ParsedText):
    expected_form = "a count and a span, such as 2/28d"

    def __init__(self, text: str) -> None:
        if text != NO_FILTER:
            count, _, span = text.partition("/")
            self.max_count, self.window = _parse_count(count), Duration(span.strip())


class GroupLimit(ParsedText):
    expected_form = "a level of the hierarchy and a count, such as category=2"

    def __init__(self, text: str) -> None:
        if text != NO_FILTER:
            level, count = text.rsplit("=", 1)
            self.level, self.max_count = level.strip(), _parse_count(count)


def _parse_count(text: str) -> int:
    if not 0 < int(text) < 2**31:
        raise ValueError(text)
    return int(text)


@dataclass(frozen=True, kw_only=True)
class ScoringOptions(Options):
    """How offers are chosen, for every verb that scores. A model's stored options fill those left unset."""

    top: Annotated[int | None, Help("Offers per customer. Default: 5.", "N", minimum=1, maximum=100_000)] = None
    all: Annotated[bool, Help("Keep the best rule for every right side.")] = False
    rhs: Annotated[Sequence[str], Help("Offer only this item or group. Repeat it for several.", "ITEM")] = ()
    rank_by: Annotated[str | None, Help("The measure that ranks rules. Default: confidence.", "MEASURE")] = None
    combine: Annotated[
        Literal["best", "sum"] | None, Help("Rank an item by its best rule (default), or all matching rules.")
    ] = None
    fallback: Annotated[Literal["popular", "none"] | None, Help("Fill short lists with best sellers.")] = None
    since: Annotated[TimeBound | None, Help("Match only purchases from this date or span on, or ever.", "T")] = None
    include_owned: Annotated[bool, Help("Offer items that the customer has already bought.")] = False
    owned_within: Annotated[
        TimeBound | None, Help("Offer an item again if it was last bought before this span.", "T")
    ] = None
    veto: Annotated[bool, Help('Let a matching "not right" rule remove its item.')] = False
    not_left: Annotated[bool, Help('Also use "not left" rules.')] = False
    offerable: Annotated[
        InputSource | None,
        Help("A table or file of the items, or pairs of customer and item, that may be offered.", "TABLE_OR_FILE"),
    ] = None
    suppress: Annotated[
        Sequence[InputSource],
        Help("A table or file of customers, items or pairs of both that get no offer.", "TABLE_OR_FILE"),
    ] = ()
    never_because: Annotated[
        Sequence[str], Help("An item, group or attribute that never triggers an offer or shows as its reason.", "ITEM")
    ] = ()
    min_match: Annotated[
        float | None,
        Help("Fail if under this share of a list's rows match. Default: one row must.", "F", minimum=0, maximum=1),
    ] = None
    max_per_group: Annotated[
        Sequence[GroupLimit], Help("At most N offers from one group in a customer's list.", "LEVEL=N")
    ] = ()
    min_score: Annotated[float | None, Help("No offer with a worse score: a tuned model's probability.", "X")] = None

    def validate(self) -> None:
        self.check_exclusive("top", "all")
        self.check_exclusive("include_owned", "owned_within")
        if self.all and self.fallback == "popular":
            raise UsageError("--fallback fills a list of --top N. With --all there is nothing to fill.")
        if self.rank_by:
            get_measure(self.rank_by)

    @property
    def ranks_by_value(self) -> bool:
        return bool(self.rank_by) and get_measure(self.rank_by or "").name == "expected_value"

    @property
    def offer_count(self) -> int | None:
        """How many offers fill a customer's list; None for no limit."""
        return None if self.all else self.top or DEFAULT_TOP


@dataclass(frozen=True)
class Score(ScoringOptions):
    """Give every customer their best rules, and store them as a scoring.

    A scoring keeps its lists, --never-because, --max-per-group, --cooldown and --max-contacts
    until they are given again, or given as none.
    """

    verb = "score"
    model: ModelName
    _: KW_ONLY
    name: Annotated[str | None, Help("The scoring's name. Default: the model's.", "SCORING")] = None
    customers: Annotated[str | None, Help("The dataset to score. Default: the model's.", "DATASET")] = None
    version: Version = None
    audience: Annotated[int | None, Help("Keep only the best N customers.", "N", minimum=1)] = None
    control: Annotated[float | None, Help("Hold out this share of customers.", "F", minimum=0, maximum=1)] = None
    seed: Seed = 0
    keep: Annotated[bool, Help("Record the offers in offer_history.")] = False
    batch_id: Annotated[
        str | None, Help("With --keep: a second run with this id replaces the batch. Default: the run's id.", "ID")
    ] = None
    cooldown: Annotated[
        Cooldown | None, Help("Do not repeat an offer that any scoring kept within this span.", "T")
    ] = None
    max_contacts: Annotated[
        ContactLimit | None, Help("Leave out customers who are in N kept batches within the span.", "N/SPAN")
    ] = None
    until: Annotated[TimeBound | None, Help("Score as of this date or span, from the purchases before it.", "T")] = None
    max_age: MaxAge = None
    incremental: Annotated[bool, Help("Rescore only the customers whose purchases changed.")] = False
    guard: Guard = None
    into: Annotated[str | None, Help("On Spark: write the offers to this table.", "TABLE")] = None
    output: Annotated[
        OutputPath | None, Help("Also write a .csv, .parquet or .xlsx file; on Spark, a directory.", "FILE")
    ] = None

    def validate(self) -> None:
        super().validate()
        self.check_exclusive("into", "output")
        self.check_dependency("batch_id", "keep")

    @property
    def scoring_name(self) -> str:
        return self.name or self.model

    @property
    def control_threshold(self) -> str | None:
        """The 15 hexadecimal digits under which a customer's hash puts them in the control arm."""
        if self.control is None:
            return None
        return f"{math.ceil(self.control * 2**60):015x}" if self.control < 1 else "g"


@dataclass(frozen=True)
class Scores(Listing):
    """List a scoring's offers, by customer and rank."""

    verb = "scores"
    scoring: ScoringName
    _: KW_ONLY
    customer: Annotated[str | None, Help("Only this customer's offers.", "CUSTOMER")] = None
    item: Annotated[str | None, Help("Only offers of this item.", "ITEM")] = None


@dataclass(frozen=True)
class Explain(Options):
    """Say in plain words why a customer got their offers."""

    verb = "explain"
    private_options = ("customer",)
    scoring: ScoringName
    customer: Annotated[str, Help("The customer's key.", "CUSTOMER")]
    _: KW_ONLY
    item: Annotated[str | None, Help("Say why this item was, or was not, offered.", "ITEM")] = None
