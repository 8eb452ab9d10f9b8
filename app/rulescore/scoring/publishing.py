"""Check a new result against recent ones, and point the scoring's name at it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from rulescore.db.engine import Row
from rulescore.db.guards import check_guard
from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.runs import get_utc_time
from rulescore.db.tables.scorings import (
    OfferSource,
    ScoredCustomer,
    ScoringFilter,
    ScoringPolicy,
    StoredOffer,
    StoredScoring,
)
from rulescore.errors import format_count
from rulescore.options.scoring import KEPT_FILTERS, Score, Scores
from rulescore.results import Result
from rulescore.scoring.customer_filters import check_lists, fingerprint_filters
from rulescore.scoring.offer_log import log_batch
from rulescore.scoring.scorings import list_offers
from rulescore.scoring.task import ScoringTask

RESULT_TABLES = (StoredOffer, ScoredCustomer, OfferSource, ScoringFilter, StoredScoring)
UNGUARDED_OPTIONS = ("batch_id", "incremental", "keep", "max_age", "output", "offerable", "suppress")
"""Runs that differ only in these count as repeats. A list's file name often carries a date."""
RECENT_SALES = timedelta(days=28)
EXCLUSION_CAUSES = frozendict(suppress="--suppress", offerable="--offerable", max_contacts="--max-contacts")


@dataclass(frozen=True)
class Totals:
    customer_count: int
    rescored_count: int
    served_count: int
    offer_count: int
    most_offered: Sequence[Row]


@dataclass
class Publication:
    """One run's way from a computed result to a stored scoring."""

    db: CatalogRunner
    options: Score
    old: StoredScoring | None
    signature: str
    batch_id: str | None
    as_of: datetime | None
    figures: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def check_inputs(self, task: ScoringTask, customers: Relation) -> None:
        """Check the dataset's age, and the lists against `customers`, before any offer is computed."""
        task.dataset.check_age(self.options.max_age)
        match_counts, notes = check_lists(
            task.histories.db, customers, task.ranking.items, task.filters, self.options.min_match
        )
        self.figures |= task.dataset.figures | match_counts
        self.notes += notes
        self.notes += [
            f"Left out {format_count(count, 'customer')} because of {EXCLUSION_CAUSES[cause]}."
            for cause, count in task.customer_filters.excluded_counts.items()
        ]

    def describe_sources(self, task: ScoringTask, result_id: int, counts: Relation | None) -> WorkTable:
        model = task.ranking.model
        return self.db.materialize_step(
            "scoring/publishing:describe_sources",
            sources=task.ranking.sources,
            model=model,
            counts=counts,
            result_id=result_id,
            is_sequential=bool(model.metadata.sequence_window),
        )

    def check_outputs(
        self, db: Runner, task: ScoringTask, sources: Relation, customer_count: int, rescored_count: int
    ) -> Totals:
        """Add up a relation of item, label, offer_count and first_offer_count on `db`, and apply the guard."""
        leaders = db.fetch_rows("scoring/publishing:summarize_offers", sources=sources)
        offer_count, served_count = (leaders[0].total_offer_count, leaders[0].served_count) if leaders else (0, 0)
        self._report_unsold_offers(db, task, sources)
        # A contact policy or stock can rightly leave few offers in any one run.
        if not (task.contacts or task.filters.has_stock):
            self.figures["customers with offers"] = served_count
        previous = {"customers with offers": self.old.n_served} if self.old else None
        ignored = [
            name for name in UNGUARDED_OPTIONS if name not in KEPT_FILTERS or name in self.options.get_given_values()
        ]
        subject = f'scoring "{self.options.scoring_name}"'
        check_guard(self.db, subject, self.options, self.figures, previous, ignored)
        return Totals(customer_count, rescored_count, served_count, offer_count, leaders)

    def publish(self, task: ScoringTask, result_id: int, sources: Relation, totals: Totals) -> Result:
        """Make stored offers visible. Call it inside the transaction that removes the old ones."""
        db, options = self.db, self.options
        db.insert_step(OfferSource, "catalog:select_all", relation=sources)
        result = self.record(task, result_id, totals)
        if self.batch_id:
            log_batch(db, options.scoring_name, self.batch_id, task.dataset.name, self.as_of or get_utc_time())
        if options.output:
            # Before the commit, so that a file that cannot be written leaves the old scoring too.
            result.notes += list_offers(db, Scores(options.scoring_name, output=options.output)).notes
        return result

    def record(self, task: ScoringTask, result_id: int, totals: Totals, location: str | None = None) -> Result:
        """Store the scoring's row, filters and policy."""
        db, options, name = self.db, self.options, self.options.scoring_name
        metadata = task.ranking.model.metadata
        limits = (*KEPT_FILTERS, "rhs", "min_score", "audience", "control")
        db.catalog.delete(StoredScoring, name=name)
        db.catalog.insert(
            StoredScoring(
                name=name,
                result_id=result_id,
                version_id=metadata.version_id,
                dataset=task.dataset.name,
                options=options.serialize(),
                filters=json.dumps({key: value for key, value in options.get_given_values().items() if key in limits}),
                signature=self.signature,
                output_location=location,
                batch_id=self.batch_id,
                n_customers=totals.customer_count,
                n_served=totals.served_count,
                n_offers=totals.offer_count,
                newest_purchase=task.dataset.newest,
                scored_at=get_utc_time(),
            )
        )
        db.catalog.insert(self._build_policy(task, result_id))
        if task.filters.rows:
            db.insert_step(
                ScoringFilter, "scoring/publishing:add_result_id", result_id=result_id, rows=task.filters.rows
            )
        served = f"{totals.served_count:,} of {format_count(totals.customer_count, 'customer')}"
        notes = [f'Scoring "{name}": {format_count(totals.offer_count, "offer")} for {served}.']
        if options.incremental:
            notes.append(f"Rescored {format_count(totals.rescored_count, 'customer')}.")
        if totals.most_offered:
            leaders = (f"{row.label or row.item} ({row.offer_count:,})" for row in totals.most_offered)
            notes.append(f"Most offered: {', '.join(leaders)}.")
        summary = {
            "scoring": name,
            "model": options.model,
            "version": metadata.version,
            "customers": totals.customer_count,
            "customers_with_offers": totals.served_count,
            "offers": totals.offer_count,
            "rescored": totals.rescored_count,
            "batch_id": self.batch_id,
        }
        return Result(summary=summary, notes=notes + self.notes)

    def _report_unsold_offers(self, db: Runner, task: ScoringTask, sources: Relation) -> None:
        histories, newest = task.histories, task.dataset.newest
        if not (histories.last_sales and newest):
            return
        for unsold in db.fetch_rows(
            "scoring/publishing:count_unsold_offers",
            sources=sources,
            last_sales=db.transfer_relation(histories.db, histories.last_sales),
            items=db.transfer_table(task.ranking.items),
            since=newest - min(RECENT_SALES, newest - datetime.min),
        ):
            self.notes.append(
                f"For items with no sale in the last {RECENT_SALES.days} days: "
                f"{format_count(unsold.total_offer_count, 'offer')}, such as {unsold.name}."
            )

    def _build_policy(self, task: ScoringTask, result_id: int) -> ScoringPolicy:
        cooldown, limit = self.options.cooldown, self.options.max_contacts
        span = cooldown.value if cooldown and isinstance(cooldown.value, timedelta) else None
        return ScoringPolicy(
            result_id=result_id,
            has_allowlist=task.filters.has_allowlist,
            ignores_case=task.filters.ignores_case,
            seed=str(self.options.seed),
            control_threshold=self.options.control_threshold,
            cooldown_start=(cooldown.resolve(datetime.max) or datetime.min) if cooldown and span is None else None,
            cooldown_seconds=None if span is None else span.total_seconds(),
            max_contacts=limit.max_count if limit else None,
            contact_seconds=limit.window.length.total_seconds() if limit else None,
            as_of=self.as_of,
        )


def get_customer_values(task: ScoringTask, result_id: int) -> dict[str, object]:
    """Return the variables of scoring/publishing:describe_customers, except the batch."""
    return {
        "result_id": result_id,
        "customers": task.customers,
        "filter_fingerprints": fingerprint_filters(task.customer_filters, task.ranking.items),
        "seed": task.seed,
        "control_threshold": task.control_threshold,
    }
