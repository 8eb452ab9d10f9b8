"""Options of the verbs that create and list models."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from rulescore.errors import UsageError
from rulescore.options.base import Help, Listing, Options
from rulescore.options.datasets import MaxAge
from rulescore.options.shared import DatasetName, Guard, ModelName, Version
from rulescore.options.types import Duration, SqlText, TimeBound

Where = Annotated[SqlText | None, Help("Keep the rows for which this SQL condition on their columns holds.", "SQL")]
LhsContains = Annotated[
    Sequence[str], Help("Only rules whose left side contains this item or group. Repeat it for any of several.", "ITEM")
]
NonRedundant = Annotated[bool, Help("Leave out a rule if one with a subset of its left side is at least as confident.")]


@dataclass(frozen=True, kw_only=True)
class Mining(Options):
    """How rules are found, for every verb that mines."""

    min_support: Annotated[
        float | None, Help("The minimum share of baskets that contain a whole rule.", "F", maximum=1)
    ] = None
    min_count: Annotated[
        int | None, Help("The minimum number of baskets that contain a whole rule.", "N", minimum=1)
    ] = None
    min_confidence: Annotated[float, Help("The minimum confidence of a rule.", "F", minimum=0, maximum=1)] = 0.1
    min_lift: Annotated[float | None, Help("The minimum lift of a rule.", "F", minimum=0, maximum=10**12)] = None
    max_len: Annotated[int, Help("The maximum number of items in a rule, on both sides.", "N", minimum=1)] = 4
    by: Annotated[Literal["basket", "customer"], Help("Count baskets, or customers' whole histories.")] = "basket"
    since: Annotated[TimeBound | None, Help("Mine purchases from this date or span on.", "T")] = None
    where: Annotated[
        SqlText | None, Help("Mine the segment that meets this SQL condition on attributes or a live source.", "SQL")
    ] = None
    sequence_window: Annotated[
        Duration | None, Help("Mine what customers buy on a later day within this span, such as 30d.", "SPAN")
    ] = None
    max_customer_share: Annotated[
        float,
        Help("Drop a rule if one customer has more than this share of its baskets; 1 keeps all.", "F", 0, maximum=1),
    ] = 0.5
    include_anonymous: Annotated[bool, Help("Also mine baskets that have no customer.")] = False
    max_itemsets: Annotated[int, Help("Stop if there are more itemsets than this.", "N", minimum=1)] = 2_000_000
    rhs: Annotated[
        Sequence[str], Help("Only rules with this right side, an item or a group. Repeat it for several.", "ITEM")
    ] = ()
    lhs_only: Annotated[Sequence[str], Help("Build left sides only from this item. Repeat it.", "ITEM")] = ()
    lhs_contains: LhsContains = ()
    exclude: Annotated[Sequence[str], Help("Leave out this item or group. Repeat it for several.", "ITEM")] = ()
    level: Annotated[
        Sequence[str], Help("Mine at this level of the hierarchy. Repeat it, or say all, to cross levels.", "LEVEL")
    ] = ()
    top_k: Annotated[int | None, Help("Keep the N most frequent rules, with no support to guess.", "N", minimum=1)] = (
        None
    )
    non_redundant: NonRedundant = False
    max_p: Annotated[
        float | None,
        Help("Keep rules whose sides are associated at this significance level.", "F", minimum=0, maximum=1),
    ] = None
    correct: Annotated[Literal["holm", "bh", "none"], Help("The correction for multiple tests.")] = "holm"
    negative: Annotated[bool, Help('Add the significant "not right", "not left" and "not both" rules.')] = False
    select: Annotated[
        Literal["chi-square"] | None, Help("Keep one rule per itemset: its strongest split, in its best form.")
    ] = None

    def validate(self) -> None:
        self.check_exclusive("min_support", "min_count")
        self.check_exclusive("top_k", "negative", "select")
        self.check_exclusive("top_k", "max_p")
        if self.sequence_window:
            self.check_exclusive("sequence_window", "include_anonymous")
            if self.by == "customer":
                raise UsageError("--sequence-window counts baskets, so it cannot be combined with --by customer.")
            if not self.sequence_window.length:
                raise UsageError("--sequence-window must be longer than 0, such as --sequence-window 30d")
        if self.max_p == 0:
            raise UsageError("--max-p must be above 0. The usual level is --max-p 0.05")
        if not self.negative:
            self.check_dependency("correct", "max_p")
        for item in sorted({*self.rhs, *self.lhs_only, *self.lhs_contains} & {*self.exclude}):
            raise UsageError(f'--exclude leaves out "{item}", which another option asks for. Name it only once.')
        if self.min_support is not None and self.min_support <= 0:
            raise UsageError(
                "--min-support must be above 0. Type --min-support 0.01 for 1% of baskets, "
                "or --min-count 1 for everything that was ever bought together."
            )


@dataclass(frozen=True)
class Mine(Mining):
    """Find a dataset's frequent itemsets and rules, and store them as a model."""

    verb = "mine"
    dataset: DatasetName
    _: KW_ONLY
    model: Annotated[str, Help("The model's name. Mining again makes a new version.", "MODEL")]
    until: Annotated[TimeBound | None, Help("Mine purchases before this date or span.", "T")] = None
    guard: Guard = None
    max_age: MaxAge = None


@dataclass(frozen=True, kw_only=True)
class StoredMining(Mining):
    """The stored options that select a model's baskets, whichever command created it."""

    dataset: Annotated[str | None, Help("The dataset.")] = None
    until: Annotated[TimeBound | None, Help("The end of the mined period.")] = None


@dataclass(frozen=True)
class Rules(Listing):
    """List a model's rules, best first."""

    verb = "rules"
    model: ModelName
    _: KW_ONLY
    version: Version = None
    where: Where = None
    sort: Annotated[
        str | None, Help("The measure that orders the rules. Default: confidence, or rule_weight if tuned.", "MEASURE")
    ] = None
    rhs: Annotated[
        Sequence[str], Help("Only rules with this right side, an item or a group. Repeat it for several.", "ITEM")
    ] = ()
    lhs_contains: LhsContains = ()
    form: Annotated[
        Literal["positive", "not-right", "not-left", "not-both"] | None, Help("Only rules of this form.")
    ] = None
    non_redundant: NonRedundant = False
    unique_pairs: Annotated[bool, Help("Of a → b and b → a, list only the one that sorts first.")] = False
    rule: Annotated[
        int | None, Help("Show this rule's observed and expected counts.", "ID", minimum=1, maximum=2**63 - 1)
    ] = None

    def validate(self) -> None:
        for other in ("where", "sort", "rhs", "lhs_contains", "form", "non_redundant", "unique_pairs"):
            self.check_exclusive("rule", other)


@dataclass(frozen=True)
class Itemsets(Listing):
    """List a model's itemsets, most frequent first."""

    verb = "itemsets"
    model: ModelName
    _: KW_ONLY
    version: Version = None
    where: Where = None
    sort: Annotated[Literal["support", "lift", "size"], Help("The column that orders the itemsets.")] = "support"
    contains: Annotated[
        Sequence[str], Help("Only itemsets that contain this item or group. Repeat it for any of several.", "ITEM")
    ] = ()
    closed: Annotated[bool, Help("Only itemsets that every added item makes rarer.")] = False
    maximal: Annotated[bool, Help("Only itemsets that every added item makes infrequent.")] = False
    generator: Annotated[bool, Help("Only itemsets that every removed item makes more frequent.")] = False

    @property
    def flags(self) -> list[str]:
        return [name for name in ("closed", "maximal", "generator") if getattr(self, name)]

    @property
    def needs_work_tables(self) -> bool:
        return bool(self.flags)
