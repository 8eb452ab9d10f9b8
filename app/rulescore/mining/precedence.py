"""Store a model's rules in the order of its own ranking, and choose the fixed-point scale of summed scores."""

import math

from rulescore.db.runner import CatalogRunner
from rulescore.db.tables.models import RulePrecedence
from rulescore.measures import Measure, get_measure
from rulescore.mining.models import Model

DECIMALS = 9
MAX_DIGITS = 18
"""Of a sum in a signed 64-bit integer."""


def get_score_scale(db: CatalogRunner, model: Model, measure: Measure) -> float:
    """Return the power of ten that turns scores into integers, which add up to the same sum in any order.

    It keeps nine decimals, or fewer where a sum could overflow. A tuned model's weights get every digit that fits.
    """
    largest_sum = db.fetch_scalar(
        "mining/precedence:get_largest_sum", model=model, rules=model.select_measured_rules(db), measure=measure
    )
    decimals = math.floor(MAX_DIGITS - math.log10(largest_sum or 1))
    return 10.0 ** (decimals if measure.name == "rule_weight" else min(decimals, DECIMALS))


def store_rule_precedences(db: CatalogRunner, model: Model) -> float | None:
    """Store the rules' order where it is not that of their ids. Return the score_scale, if the model sums."""
    metadata = model.metadata
    if not (metadata.rank_by or metadata.combine or metadata.target_id is not None):
        return None
    measure = get_measure(metadata.rank_by or "confidence")
    score_scale = get_score_scale(db, model, measure) if metadata.combine == "sum" else None
    db.insert_step(
        RulePrecedence,
        "mining/precedence:list_rule_precedences",
        rules=model.select_measured_rules(db),
        measure=measure,
        score_scale=score_scale,
    )
    return score_scale
