"""Options of evaluate and tune."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, ClassVar, Literal

from rulescore.errors import UsageError
from rulescore.options.base import Help, Listing, format_flag, get_declared_options
from rulescore.options.datasets import MaxAge
from rulescore.options.mining import Mining
from rulescore.options.scoring import ScoringOptions
from rulescore.options.shared import DatasetName, Guard, Seed
from rulescore.options.types import Duration, InputSource, TimeBound

CAMPAIGN_OPTIONS = ("scoring", "run", "batch_id", "horizon")
CAMPAIGN_SHARED_OPTIONS = ("dataset", "cutoff", "until", "group_by", *get_declared_options(Listing))


@dataclass(frozen=True, kw_only=True)
class Backtesting(Mining, ScoringOptions, Listing):
    """The options of mine and of score together. `since` is that of mine, and `history` that of score."""

    # These have no default here, so that a model or tune can supply its own.
    by: Annotated[Literal["basket", "customer"] | None, Help("Count baskets, or customers' whole histories.")] = None  # type: ignore[assignment]
    max_len: Annotated[int | None, Help("The most items in a rule.", "N", minimum=1)] = None  # type: ignore[assignment]
    min_confidence: Annotated[float | None, Help("The least confidence of a rule.", "F", minimum=0, maximum=1)] = None  # type: ignore[assignment]
    # A backtest compares lists of --top items.
    all: ClassVar[bool] = False  # type: ignore[misc]

    history: Annotated[
        TimeBound | None, Help("Match only purchases from this date or span on: score's --since.", "T")
    ] = None
    sample: Annotated[int, Help("Test at most this many customers.", "N", minimum=1)] = 100_000
    seed: Seed = 0

    def validate(self) -> None:
        self.build_mining_options()
        self.build_scoring_options()

    def build_mining_options(self, defaults: Mapping[str, object] = frozendict()) -> Mining:
        given = self.select_given(*get_declared_options(Mining).keys() - {"rhs"})
        if given.keys() & {"min_support", "min_count"}:
            given = {"min_support": None, "min_count": None} | given
        return Mining.from_values(**{**defaults, **given})

    def build_scoring_options(self) -> ScoringOptions:
        return ScoringOptions.from_values(
            **self.select_given(*get_declared_options(ScoringOptions)) | {"since": self.history}
        )

    def select_given(self, *names: str) -> dict[str, object]:
        """Return those of `names` that differ from their defaults, with their values as they were passed."""
        return {name: getattr(self, name) for name in self.get_given_values() if name in names}


@dataclass(frozen=True)
class Evaluate(Backtesting):
    """Backtest offers against what customers went on to buy, or read out a campaign.

    Mines and scores on the purchases before --cutoff, with the options of mine and score, and stores nothing.
    A dataset without times has items held out instead.
    """

    verb = "evaluate"
    dataset: Annotated[str | None, Help("The dataset. Default: that of --model or --scoring.", "DATASET")] = None
    _: KW_ONLY
    cutoff: Annotated[TimeBound | None, Help("Test on the purchases from this date or span on.", "T")] = None
    until: Annotated[TimeBound | None, Help("Test on the purchases before this date or span.", "T")] = None
    model: Annotated[str | None, Help("Mine or tune as this model was. Other options override.", "MODEL")] = None
    offers: Annotated[
        Sequence[InputSource], Help("Also test these offers: customer, item, and rank or score.", "TABLE_OR_FILE")
    ] = ()
    rhs: Annotated[Sequence[str], Help("Show who bought this item, by decile of score. Repeatable.", "ITEM")] = ()
    scoring: Annotated[str | None, Help("Compare the purchases of this scoring's arms.", "SCORING")] = None
    batch_id: Annotated[
        Sequence[str], Help("With --scoring, use this batch of offer_history. Repeat it, or say all.", "ID")
    ] = ()
    run: Annotated[
        Sequence[int], Help("With --scoring, use the batch that this run kept.", "N", minimum=1, maximum=2**31 - 1)
    ] = ()
    horizon: Annotated[
        Duration | None, Help("With --scoring, count purchases for this span. Default: until the next batch.", "T")
    ] = None
    group_by: Annotated[
        Literal["item", "rank", "source", "batch", "decile"] | None,
        Help("Break down a read-out; or, with decile, list a tuned model's calibration."),
    ] = None

    def validate(self) -> None:
        super().validate()
        for name in CAMPAIGN_OPTIONS:
            self.check_dependency(name, "scoring")
        if not (self.dataset or self.model or self.scoring):
            raise UsageError("Name a dataset or a --model to backtest, or a --scoring to read out.")
        if self.scoring and (
            others := sorted(self.get_given_values().keys() - {*CAMPAIGN_OPTIONS, *CAMPAIGN_SHARED_OPTIONS})
        ):
            raise UsageError(
                f"--scoring reads out offers that are already made, so it takes no {format_flag(others[0])}."
            )
        if self.group_by == "decile" and not self.model:
            raise UsageError("--group-by decile needs a --model that tune created.")
        if self.group_by not in (None, "decile"):
            self.check_dependency("group_by", "scoring")
        for name in ("top", "fallback", "offers", "group_by"):
            self.check_exclusive("rhs", name)
        if self.cutoff and self.cutoff.value is None:
            raise UsageError("--cutoff takes a date such as 2026-03-31, or a span such as 30d.")
        _check_horizon(self.horizon)


@dataclass(frozen=True)
class Tune(Backtesting):
    """Fit a model that gives each offer a probability, and backtest it against best sellers.

    An option of mine or score that is given holds; the fit chooses the rest.
    """

    verb = "tune"
    dataset: DatasetName
    _: KW_ONLY
    model: Annotated[str, Help("The model's name. Tuning again makes a new version.", "MODEL")]
    until: Annotated[TimeBound | None, Help("Tune only on purchases before this date or span.", "T")] = None
    horizon: Annotated[
        Duration | None, Help("The span that probabilities cover. Default: an eighth of the data's, at most 8w.", "T")
    ] = None
    folds: Annotated[int, Help("Fit on this many periods before the holdout period.", "N", minimum=1, maximum=12)] = 1
    metric: Annotated[
        Literal["ndcg", "hit_rate", "precision", "recall"], Help("What decides between the rules and a baseline.")
    ] = "ndcg"
    sample: Annotated[int, Help("Use at most this many buyers of each period.", "N", minimum=1)] = 4_000
    guard: Guard = None
    max_age: MaxAge = None
    rhs: ClassVar[Sequence[str]] = ()  # type: ignore[misc]

    def validate(self) -> None:
        super().validate()
        _check_horizon(self.horizon)


def _check_horizon(horizon: Duration | None) -> None:
    if horizon and not horizon.length:
        raise UsageError(f'--horizon takes a span such as 30d or 4w, not "{horizon}".')
