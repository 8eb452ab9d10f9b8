"""Compare offers with what the test customers went on to buy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby

from rulescore.datasets.key_matching import find_items, match_items
from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.errors import RulescoreError, format_count
from rulescore.evaluation.backtest import CalibrationDecile
from rulescore.evaluation.formatting import ResultRow
from rulescore.evaluation.intervals import DIGITS, Estimate, compute_mean_interval, compute_wilson_interval
from rulescore.evaluation.splits import TestSet
from rulescore.mining.models import Model
from rulescore.options.scoring import DEFAULT_TOP, ScoringOptions
from rulescore.scoring.ranking import apply_model_defaults, get_ranking_measure
from rulescore.scoring.score import compute_offers

BRIEF_COLUMNS = (
    "method",
    "hit_rate",
    "hit_rate_low",
    "hit_rate_high",
    "precision",
    "recall",
    "ndcg",
    "coverage",
    "served",
)


@dataclass(frozen=True)
class MethodMetrics:
    """How one method did on one test set."""

    method: str
    offers: Relation
    customers: WorkTable
    """The columns of evaluation/metrics:compute_customer_metrics."""
    estimates: Mapping[str, Estimate]
    """hit_rate, precision, recall and ndcg"""
    offered_item_count: int
    served_count: int

    def to_row(self, item_count: int) -> ResultRow:
        """`item_count` is the number of items that were sold before the cutoff."""
        customer_count = self.customers.row_count
        return {
            "method": self.method,
            "customers": customer_count,
            **{**estimate.to_columns(name) for name, estimate in self.estimates.items()},
            "coverage": round(self.offered_item_count / max(item_count, 1), DIGITS),
            "served": round(self.served_count / customer_count, DIGITS),
        }


def score_test_set(db: CatalogRunner, model: Model, test_set: TestSet, options: ScoringOptions) -> WorkTable:
    # An item that was not yet sold in the training period is no customer's reason.
    item_ids = match_items(db, model.items, options.never_because)
    known = [item for item, item_id in zip(options.never_because, item_ids, strict=True) if item_id is not None]
    options = test_set.resolve_spans(apply_model_defaults(replace(options, never_because=known), model))
    with db.open_table_scope() as scope:
        offers = compute_offers(db, model, test_set.dataset, options)
        return scope.keep(test_set.dataset.db.materialize_step("catalog:select_all", relation=offers))


def count_buyers(test_set: TestSet, options: ScoringOptions) -> int:
    """Return how many test customers have a relevant item."""
    relevant = test_set.select_relevant(options)
    return int(test_set.dataset.db.fetch_scalar("evaluation/metrics:count_buyers", relevant=relevant))


def measure_offers(method: str, offers: Relation, test_set: TestSet, options: ScoringOptions) -> MethodMetrics:
    """`offers` has customer_id, rank and item. At least one test customer must have a relevant item."""
    db = test_set.dataset.db
    customers = db.materialize_step(
        "evaluation/metrics:compute_customer_metrics",
        offers=offers,
        relevant=test_set.select_relevant(options),
        top=options.top or DEFAULT_TOP,
    )
    sums, count = db.fetch_row("evaluation/metrics:sum_metrics", metrics=customers, offers=offers), customers.row_count
    estimates = {"hit_rate": compute_wilson_interval(sums.hit_count, count)}
    for name in ("precision", "recall", "ndcg"):
        estimate = compute_mean_interval(getattr(sums, f"{name}_sum"), getattr(sums, f"{name}_squares"), count)
        estimates[name] = estimate.clamp_interval(0.0, 1.0)
    return MethodMetrics(method, offers, customers, estimates, sums.offered_item_count, sums.served_count)


def compare_methods(rules: MethodMetrics, baselines: Sequence[MethodMetrics]) -> tuple[ResultRow, str]:
    """Compare hit rates with the best of `baselines`, as figures for a summary and as a sentence.

    The comparison is paired by customer, which gives a much narrower interval than comparing two intervals.
    """
    baseline = max(baselines, key=lambda each: each.estimates["hit_rate"].value)
    sums = rules.customers.db.fetch_row(
        "evaluation/metrics:sum_gains", method=rules.customers, baseline=baseline.customers
    )
    gain = compute_mean_interval(sums.total, sums.squares, rules.customers.row_count).clamp_interval(-1.0, 1.0)
    verb = "beat" if gain.low > 0 else "lost to" if gain.high < 0 else "cannot be told apart from"
    hit_rate, baseline_hit_rate = (round(each.estimates["hit_rate"].value, DIGITS) for each in (rules, baseline))
    return (
        {"hit_rate": hit_rate, "baseline_hit_rate": baseline_hit_rate, **gain.to_columns("gain")},
        f"The rules {verb} {baseline.method}: a hit rate of {hit_rate:.3f} against {baseline_hit_rate:.3f}, "
        f"{gain.format_points()}.",
    )


def measure_calibration(
    offers: Relation, test_set: TestSet, options: ScoringOptions, horizon_end: datetime | None
) -> tuple[CalibrationDecile, ...]:
    """Return no deciles if the offers have no probability. Without `horizon_end`, every relevant item counts."""
    rows = test_set.dataset.db.fetch_rows(
        "evaluation/metrics:count_calibration_deciles",
        offers=offers,
        customers=test_set.dataset.customers,
        relevant=test_set.select_relevant(options),
        horizon_end=horizon_end,
    )
    return tuple(
        CalibrationDecile(
            row.decile,
            row.offer_count,
            row.purchase_count,
            predicted=round(float(row.expected_count) / row.offer_count, DIGITS),
            observed=round(row.purchase_count / row.offer_count, DIGITS),
        )
        for row in rows
    )


def list_item_deciles(
    db: CatalogRunner, model: Model, test_set: TestSet, options: ScoringOptions, seed: int
) -> tuple[list[ResultRow], list[str]]:
    """Return one row per item of --rhs and decile of score, and a sentence per item."""
    find_items(db, model.items, options.rhs, "--rhs", "the purchases that were mined")
    # With the fallback, every customer who could be offered an item has a row for it, whether or not a rule matches.
    offers = score_test_set(db, model, test_set, replace(options, top=len(options.rhs), fallback="popular"))
    counts = offers.db.fetch_rows(
        "evaluation/metrics:count_item_deciles",
        offers=offers,
        customers=test_set.dataset.customers,
        relevant=test_set.select_relevant(options),
        lower_is_better=get_ranking_measure(options).lower_is_better,
        seed=seed,
    )
    if not counts:
        raise RulescoreError(
            "No customer could be offered --rhs: they own it, or a limit bars it. "
            "Use --include-owned or --owned-within, or lift the limit."
        )
    rows: list[ResultRow] = []
    notes = []
    for item, group in groupby(counts, lambda row: row.item):
        deciles = list(group)
        customer_count = sum(decile.customer_count for decile in deciles)
        base_rate = sum(decile.buyer_count for decile in deciles) / customer_count
        for decile in deciles:
            rate = compute_wilson_interval(decile.buyer_count, decile.customer_count)
            rows.append(
                {
                    "item": item,
                    "decile": decile.decile,
                    "customers": decile.customer_count,
                    "score": None if decile.score is None else float(f"{decile.score:.{DIGITS}g}"),
                    "buyers": decile.buyer_count,
                    **rate.to_columns("rate"),
                    "base_rate": round(base_rate, DIGITS),
                    "lift": round(rate.value / base_rate, DIGITS) if base_rate else None,
                }
            )
        first = deciles[0]
        finding = (
            f"the top decile, with a mean score of {first.score or 0:.3g}, "
            f"bought at {first.buyer_count / first.customer_count:.3f}"
        )
        notes.append(
            f"{item}: the base rate is {base_rate:.3f} among {format_count(customer_count, 'customer')} who could be "
            f"offered it; {finding if first.decile else 'no rule matches any of them'}."
        )
    return rows, notes
