"""Options of core and colossal."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from rulescore.errors import UsageError
from rulescore.options.base import Help, Listing
from rulescore.options.mining import Mining
from rulescore.options.shared import DatasetName, Guard, ModelName, Seed, Version
from rulescore.options.types import TimeBound

MAX_CORE_ITEMS = 16
"""core counts every subset, and 16 items have 65,535."""

Tau = Annotated[
    float, Help("The minimum share of a core pattern's baskets that contain the whole itemset.", "F", maximum=1)
]


def _check_tau(tau: float) -> None:
    if tau <= 0:
        raise UsageError(f"--tau must be above 0 and at most 1, not {tau:g}. The usual value is 0.5.")


@dataclass(frozen=True)
class Core(Listing):
    """List an itemset's core patterns and its robustness.

    A subset is a core pattern when at least --tau of its baskets contain the whole itemset.
    """

    verb = "core"
    model: ModelName
    items: Annotated[Sequence[str], Help(f"The itemset's items, {MAX_CORE_ITEMS} at most.", "ITEM")]
    _: KW_ONLY
    tau: Tau = 0.5
    version: Version = None

    def validate(self) -> None:
        _check_tau(self.tau)
        size = len(set(self.items))
        if not size:
            raise UsageError("Name the itemset's items after the model: rulescore core MODEL ITEM...")
        if size > MAX_CORE_ITEMS:
            raise UsageError(
                f"core counts every subset of the itemset, so it takes {MAX_CORE_ITEMS} items at most, "
                f"not {size}. Name fewer."
            )


@dataclass(frozen=True)
class Colossal(Listing):
    """Find very long patterns by Pattern-Fusion, and store them as a model's itemsets.

    The search is a seeded random sample and can miss patterns. Each reported pattern is closed and has an exact count.
    """

    verb = "colossal"
    dataset: DatasetName
    _: KW_ONLY
    model: Annotated[str, Help("The model's name. Searching again makes a new version.", "MODEL")]
    min_count: Annotated[int | None, Help("The minimum number of baskets that contain a pattern.", "N", minimum=1)] = (
        None
    )
    min_support: Annotated[
        float | None, Help("The minimum share of baskets that contain a pattern.", "F", maximum=1)
    ] = None
    top: Annotated[int, Help("Keep this many patterns, longest first.", "N", minimum=1)] = 1000
    tau: Tau = 0.5
    draws: Annotated[int, Help("How many small patterns each round starts from.", "N", minimum=1, maximum=10_000)] = 100
    rounds: Annotated[int, Help("Stop after this many rounds.", "N", minimum=1, maximum=1000)] = 10
    start_len: Annotated[int, Help("The maximum number of items in a small pattern.", "N", minimum=2)] = 2
    seed: Seed = 0
    by: Annotated[Literal["basket", "customer"], Help("Count baskets, or customers' whole histories.")] = "basket"
    since: Annotated[TimeBound | None, Help("Search purchases from this date or span on.", "T")] = None
    until: Annotated[TimeBound | None, Help("Search purchases before this date or span.", "T")] = None
    include_anonymous: Annotated[bool, Help("Also search baskets that have no customer.")] = False
    max_itemsets: Annotated[int, Help("Stop if there are more small patterns than this.", "N", minimum=1)] = 2_000_000
    guard: Guard = None

    def validate(self) -> None:
        _check_tau(self.tau)
        if self.mining.min_count is None and self.mining.min_support is None:
            raise UsageError("Say how many baskets a pattern needs, with --min-count N or --min-support F.")

    @property
    def mining(self) -> Mining:
        """The options that mean what they do to mine."""
        shared_options = ("min_count", "min_support", "by", "since", "include_anonymous")
        return Mining(**{name: getattr(self, name) for name in shared_options}, max_customer_share=1)
