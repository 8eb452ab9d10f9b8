"""Summarize what a scoring sends. No customer key leaves the database."""

from dataclasses import dataclass, field

from rulescore.db.runner import CatalogRunner
from rulescore.db.tables.scorings import StoredScoring

MAX_OFFERED_ITEMS = 10


@dataclass(frozen=True)
class OfferedItem:
    item: str
    name: str
    offer_count: int
    first_offer_count: int


@dataclass(frozen=True)
class OfferSummary:
    """The control arm is counted in `control_count` only."""

    recipient_count: int
    offer_count: int
    control_count: int = 0
    item_count: int = 0
    source_counts: dict[str, int] = field(default_factory=dict)
    most_offered: tuple[OfferedItem, ...] = ()


def summarize_offers(db: CatalogRunner, scoring: StoredScoring) -> OfferSummary:
    if scoring.output_location:  # Only the totals of a Spark scoring are stored here. It has no control arm.
        return OfferSummary(recipient_count=scoring.n_served, offer_count=scoring.n_offers)
    offer_counts = db.materialize_step("report:count_offers", scoring=scoring.name)
    sources = db.fetch_rows("report:sum_offer_sources", offer_counts=offer_counts)
    items = db.fetch_rows("report:list_most_offered", offer_counts=offer_counts, limit=MAX_OFFERED_ITEMS)
    return OfferSummary(
        **db.fetch_row("report:sum_offers", offer_counts=offer_counts)._asdict(),
        source_counts={row.source: row.offer_count for row in sources},
        most_offered=tuple(OfferedItem(**row._asdict()) for row in items),
    )
