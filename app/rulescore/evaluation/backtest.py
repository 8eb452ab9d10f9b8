"""The holdout backtest that `tune` stores with a model, as JSON in stored_versions.backtest."""

import dataclasses
import json
from dataclasses import dataclass
from datetime import datetime

from rulescore.evaluation.intervals import Estimate
from rulescore.mining.models import Model

RULES = "rules"
BEST_SELLERS = "best sellers"
PERSONAL_FREQUENCY = "personal frequency"


@dataclass(frozen=True)
class MethodResult:
    method: str
    """RULES, BEST_SELLERS or PERSONAL_FREQUENCY."""
    hit_rate: Estimate
    ndcg: Estimate


@dataclass(frozen=True)
class CalibrationDecile:
    """A tenth of the offers. Decile 1 has the highest probabilities."""

    decile: int
    offer_count: int
    purchase_count: int
    predicted: float
    observed: float


@dataclass(frozen=True)
class Comparison:
    """The fitted ranking and its baselines, on the same customers."""

    includes_repeats: bool
    customer_count: int
    methods: tuple[MethodResult, ...]
    """RULES comes first."""
    chosen_method: str
    """The method whose offers the stored model makes."""
    calibration: tuple[CalibrationDecile, ...]
    """Of the offers of RULES. Empty for a dataset without times."""


@dataclass(frozen=True)
class Backtest:
    cutoff: datetime | None
    """The start of the holdout period. None, like `horizon_days`, if items were held out instead."""
    horizon_days: float | None
    customer_count: int
    top: int
    comparisons: tuple[Comparison, ...]
    """One for new items and one with repeats. Either is absent if no customer had a relevant purchase."""

    def serialize(self) -> str:
        return json.dumps(dataclasses.asdict(self), default=datetime.isoformat)


def get_backtest(model: Model) -> Backtest | None:
    """Return None for a model that was not tuned, or whose dataset was too small for a holdout."""
    if model.metadata.backtest is None:
        return None
    stored = json.loads(model.metadata.backtest)
    comparisons = tuple(
        Comparison(
            each["includes_repeats"],
            each["customer_count"],
            tuple(
                MethodResult(result["method"], Estimate(**result["hit_rate"]), Estimate(**result["ndcg"]))
                for result in each["methods"]
            ),
            each["chosen_method"],
            tuple(CalibrationDecile(**decile) for decile in each["calibration"]),
        )
        for each in stored["comparisons"]
    )
    cutoff = stored["cutoff"] and datetime.fromisoformat(stored["cutoff"])
    return Backtest(cutoff, stored["horizon_days"], stored["customer_count"], stored["top"], comparisons)
