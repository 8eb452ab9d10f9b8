"""Read out a campaign: compare what a scoring's arms bought, net of returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby

from rulescore.datasets.relations import Dataset, open_dataset
from rulescore.db.engine import Row
from rulescore.db.runner import CatalogRunner
from rulescore.db.tables.datasets import StoredDataset
from rulescore.db.tables.scorings import StoredScoring
from rulescore.errors import RulescoreError, format_count
from rulescore.evaluation.formatting import ResultRow, build_result, format_time
from rulescore.evaluation.intervals import DIGITS, Estimate, compute_normal_interval, compute_wilson_interval
from rulescore.evaluation.splits import MICROSECOND, cut_dataset, find_period, open_population
from rulescore.options.evaluation import Evaluate
from rulescore.results import Result

SHARE_OUTCOMES = frozendict(bought_offer="bought an offered item", bought_any="bought anything")
VALUE_OUTCOMES = frozendict(offer_value="value of offered items", all_value="value of all items")
COMPARISON_COLUMNS = ("control", "difference", "difference_low", "difference_high")
ALL_BATCHES = "all"
LISTED_BATCH_COUNT = 10
MIN_VARIANCE = 1e-15
"""A smaller variance of a share is a rounding error."""


@dataclass(frozen=True)
class Batch:
    """One mailing, and the period whose purchases are attributed to it."""

    run_id: int | None
    """None for current offers that were not logged."""
    batch_id: str | None
    start: datetime | None
    end: datetime = datetime.max


@dataclass(frozen=True)
class Arm:
    customer_count: int
    outcomes: Mapping[str, Estimate]


@dataclass(frozen=True)
class Group:
    """The arms for one value of --group-by."""

    key: str | int | None
    treatment: Arm
    control: Arm | None


@dataclass(frozen=True)
class ArmComparison:
    treatment: Estimate
    control: Estimate
    difference: Estimate


@dataclass(frozen=True)
class CampaignResult:
    start: datetime
    end: datetime
    treatment_count: int
    control_count: int
    outcomes: dict[str, ArmComparison]


def get_campaign_result(db: CatalogRunner, scoring_name: str) -> CampaignResult | None:
    """Return None if the scoring has no control arm, or no dated purchases follow it."""
    dataset_name = db.catalog.get_by_name(StoredScoring, scoring_name).dataset
    record = db.catalog.find_one(StoredDataset, name=dataset_name)
    if not record or not record.has_times or record.storage_type == "spark":
        return None
    batch, dataset = _get_current_batch(db, scoring_name), open_dataset(db, dataset_name)
    if dataset.sample or not batch.start or not dataset.newest or dataset.newest < batch.start:
        return None
    end = dataset.newest + MICROSECOND
    for group in _compare_arms(db, dataset, scoring_name, [replace(batch, end=end)], None):
        if control := group.control:
            outcomes = {
                name: ArmComparison(estimate, control.outcomes[name], estimate - control.outcomes[name])
                for name, estimate in group.treatment.outcomes.items()
            }
            return CampaignResult(batch.start, end, group.treatment.customer_count, control.customer_count, outcomes)
    return None


def read_out_campaign(db: CatalogRunner, options: Evaluate, name: str) -> Result:
    db.lock("scoring", name, shared=True)
    # Logged offers outlive their scoring, and then only the dataset has to be named.
    dataset = open_population(db, options.dataset or db.catalog.get_by_name(StoredScoring, name).dataset)
    is_current = not (options.run or options.batch_id or options.group_by == "batch")
    selected = [_get_current_batch(db, name)] if is_current else _select_logged_batches(db, name, options)
    batches = _assign_periods(selected, dataset, options)
    dataset = cut_dataset(dataset, options.until)
    groups = _compare_arms(db, dataset, name, batches, None)
    if not groups:
        raise RulescoreError(f'Scoring "{name}" gave no customer an offer, so there is nothing to read out.')
    total, start, end = groups[0], batches[0].start, max(batch.end for batch in batches)
    assert start
    notes = [
        f"Compared {format_count(total.treatment.customer_count, 'customer')} with offers and "
        f"{total.control.customer_count if total.control else 0:,} held out"
        f"{f' in {len(batches)} batches' if len(batches) > 1 else ''}, "
        f"by their purchases from {format_time(start)} to {format_time(end)}.",
        _describe_effect(total),
    ]
    if is_current and (scored_until := selected[0].start) and start < scored_until:
        notes.append(
            f"The scoring saw the purchases up to {format_time(scored_until)}, so those cannot show its effect."
        )
    if len(batches) < len(selected):
        notes.append(f"Left out the last {len(selected) - len(batches):,}, which no purchases follow yet.")
    rows = _build_rows(total)
    summary, brief = {"scoring": name, **rows[0]}, ["outcome", "treatment", *COMPARISON_COLUMNS]
    if column := options.group_by:
        labels = {index: batch.batch_id or str(batch.run_id) for index, batch in enumerate(batches)}
        rows = [
            {column: labels[int(group.key or 0)] if column == "batch" else group.key, **row}
            for group in _compare_arms(db, dataset, name, batches, column)
            for row in _build_rows(group)
        ]
        brief.insert(0, column)
    return build_result(rows, options, summary, notes, brief)


def _get_current_batch(db: CatalogRunner, name: str) -> Batch:
    """If the current offers were logged, the log is read, since it tells which of them were delivered."""
    scoring = db.catalog.get_by_name(StoredScoring, name)
    logged = _list_batches(db, name) if scoring.batch_id else []
    run_id = next((batch.run_id for batch in logged if batch.batch_id == scoring.batch_id), None)
    return Batch(run_id, scoring.batch_id, scoring.newest_purchase and scoring.newest_purchase + MICROSECOND)


def _list_batches(db: CatalogRunner, name: str) -> list[Batch]:
    return [Batch(*row) for row in db.fetch_rows("evaluation/campaign:list_batches", scoring=name)]


def _select_logged_batches(db: CatalogRunner, name: str, options: Evaluate) -> list[Batch]:
    logged = _list_batches(db, name)
    run_ids, batch_ids = [batch.run_id for batch in logged], [batch.batch_id for batch in logged if batch.batch_id]

    def list_latest(ids: Sequence[object]) -> str:
        return ", ".join(map(str, ids[::-1][:LISTED_BATCH_COUNT]))

    if not logged:
        raise RulescoreError(f'Scoring "{name}" has no offers in offer_history. Use score --keep.')
    for run_id in options.run:
        if run_id not in run_ids:
            raise RulescoreError(
                f'Run {run_id} kept no offers for scoring "{name}". The latest that did: {list_latest(run_ids)}'
            )
    for batch_id in options.batch_id:
        if batch_id not in (*batch_ids, ALL_BATCHES):
            raise RulescoreError(
                f'Scoring "{name}" has no batch "{batch_id}". The latest are: {list_latest(batch_ids)}'
            )
    if ALL_BATCHES in options.batch_id or not (options.run or options.batch_id):
        return logged
    return [batch for batch in logged if batch.run_id in options.run or batch.batch_id in options.batch_id]


def _assign_periods(batches: Sequence[Batch], dataset: Dataset, options: Evaluate) -> list[Batch]:
    """A period lasts for --horizon, or else until the next batch. Batches after the last purchase are dropped."""
    cutoff = dataset.resolve_time(options.cutoff, "--cutoff")
    if cutoff and len(batches) > 1:
        raise RulescoreError("--cutoff sets the start of one batch. Several batches each start at their offered_at.")
    starts = [start for batch in batches if (start := cutoff or batch.start)]
    if not starts or not dataset.statistics.has_times:
        raise RulescoreError(
            "A read-out has to tell the purchases after the offers from those before. "
            "Load the dataset with --time, and give the campaign's start as --cutoff."
        )
    _, end = find_period(cut_dataset(dataset, options.until))
    if end <= starts[0]:
        raise RulescoreError(
            f'Dataset "{dataset.name}" has no purchases after {format_time(starts[0])}, when the campaign starts. '
            "Add newer ones with load --append, or give the start as --cutoff. For offers that have since been "
            "replaced, give their batch_id in offer_history as --batch-id."
        )

    def find_end(start: datetime) -> datetime:
        if options.horizon:
            return start + min(options.horizon.length, end - start)
        return min([end, *(other for other in starts if other > start)])

    return [
        replace(batch, start=start, end=find_end(start))
        for batch, start in zip(batches, starts, strict=True)
        if start < end
    ]


def _compare_arms(
    db: CatalogRunner, dataset: Dataset, name: str, batches: Sequence[Batch], group_by: str | None
) -> list[Group]:
    offers = db.materialize_step("evaluation/campaign:select_offers", scoring=name, batches=batches, group_by=group_by)
    purchases = dataset.db.materialize_step(
        "evaluation/campaign:net_purchases",
        batches=batches,
        lines=dataset.lines,
        returns=dataset.returns,
        customers=dataset.customers,
        items=dataset.items,
    )
    rows = dataset.db.fetch_rows(
        "evaluation/campaign:sum_arms", offers=dataset.db.transfer_table(offers), purchases=purchases
    )
    outcomes = [*SHARE_OUTCOMES, *(VALUE_OUTCOMES if any(row.has_values for row in rows) else ())]
    groups = []
    for key, group_rows in groupby(rows, lambda row: row.group_key):
        arms = {
            row.arm: Arm(row.customer_count, {outcome: _estimate_outcome(outcome, row) for outcome in outcomes})
            for row in group_rows
        }
        groups.append(Group(key, arms["treatment"], arms.get("control")))
    return groups


def _estimate_outcome(outcome: str, sums: Row) -> Estimate:
    """Estimate a mean over units, with a variance that is clustered by customer.

    A share gets Wilson's interval at the effective sample size (Kish 1965), which is the number of customers if each
    is in one batch.
    """
    total, squares, products = (getattr(sums, f"{outcome}_{suffix}") for suffix in ("sum", "squares", "products"))
    mean = total / sums.weight_sum
    variance = (squares - 2 * mean * products + mean**2 * sums.weight_squares) / sums.weight_sum**2
    if outcome in VALUE_OUTCOMES:
        return compute_normal_interval(mean, variance, sums.customer_count)
    size = sums.weight_sum**2 / sums.weight_squares
    if variance > MIN_VARIANCE:
        size = min(mean * (1 - mean) / variance, sums.unit_count)
    return compute_wilson_interval(mean * size, size)


def _build_rows(group: Group) -> list[ResultRow]:
    rows: list[ResultRow] = []
    for outcome, treatment in group.treatment.outcomes.items():
        comparison: ResultRow = dict.fromkeys(COMPARISON_COLUMNS)
        if group.control:
            control = group.control.outcomes[outcome]
            comparison = {"control": round(control.value, DIGITS), **(treatment - control).to_columns("difference")}
        rows.append(
            {
                "outcome": (SHARE_OUTCOMES | VALUE_OUTCOMES)[outcome],
                "treatment_customers": group.treatment.customer_count,
                "control_customers": group.control.customer_count if group.control else 0,
                "treatment": round(treatment.value, DIGITS),
                **comparison,
            }
        )
    return rows


def _describe_effect(group: Group) -> str:
    if not group.control:
        return "With no control arm, nothing shows what they would have bought anyway. Score with --control 0.1."
    effect = group.treatment.outcomes["bought_offer"] - group.control.outcomes["bought_offer"]
    verb = "raised" if effect.low > 0 else "lowered" if effect.high < 0 else "had no clear effect on"
    return f"The offers {verb} the share who bought an offered item: {effect.format_points()}."
