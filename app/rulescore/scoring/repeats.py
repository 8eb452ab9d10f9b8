"""Estimate the probability that a customer buys one of their own items again."""

import dataclasses
import json
from dataclasses import dataclass
from datetime import datetime

from rulescore.db.runner import Relation, Runner
from rulescore.db.templates import Sql
from rulescore.mining.models import Model


@dataclass(frozen=True)
class RepeatCoefficients:
    """The regression's coefficients, named after the columns of scoring/repeats:compute_features."""

    half_life_days: float
    intercept: float = 0.0
    log_purchase_count: float = 0.0
    log_recent_count: float = 0.0
    log_history_size: float = 0.0
    log_recent_activity: float = 0.0

    def serialize(self) -> str:
        return json.dumps(dataclasses.asdict(self))


def get_repeat_coefficients(model: Model) -> RepeatCoefficients | None:
    """Return None if the model ranks a customer's own items like any others."""
    stored = model.metadata.repeat_coefficients
    return RepeatCoefficients(**json.loads(stored)) if stored else None


def score_repeats(
    db: Runner, coefficients: RepeatCoefficients, lines: Relation, items: Relation, as_of: Sql | datetime | None
) -> Relation:
    """Return a subquery of customer_id, item_id, purchase_count, last_bought_at and probability.

    `lines` has customer_id, item_id and bought_at, with one row per basket and item. `items` has item_id and
    repeat_logit for all of the model's items, since those that cannot be offered also describe the customer.
    """
    values = {"coefficients": coefficients, "lines": lines, "items": items, "as_of": as_of or Sql("null")}
    return db.render_subquery("scoring/repeats:score_repeats", **values)
