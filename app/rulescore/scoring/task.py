"""Gather everything that one scoring is computed from."""

from dataclasses import dataclass

from rulescore.datasets.histories import Histories, HistoryRequest
from rulescore.datasets.history_reading import read_histories
from rulescore.datasets.relations import Dataset
from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.mining.models import Model
from rulescore.options.scoring import Score, ScoringOptions
from rulescore.scoring.customer_filters import (
    ContactPolicy,
    CustomerFilters,
    list_recent_contacts,
    match_customer_filters,
)
from rulescore.scoring.offer_filters import ItemNames, OfferFilters, read_filters
from rulescore.scoring.ranking import Ranking, add_best_sellers, rank_sources


@dataclass(frozen=True)
class ScoringInputs:
    """What is known before any purchase is read."""

    options: ScoringOptions
    dataset: Dataset
    filters: OfferFilters
    ranking: Ranking
    contacts: WorkTable | None
    request: HistoryRequest

    @property
    def seed(self) -> int:
        return self.options.seed if isinstance(self.options, Score) else 0

    @property
    def control_threshold(self) -> str | None:
        return self.options.control_threshold if isinstance(self.options, Score) else None


@dataclass(frozen=True)
class ScoringTask(ScoringInputs):
    histories: Histories
    customer_filters: CustomerFilters
    customers: Relation
    """Those of `histories` that no filter excludes."""


def gather_inputs(
    db: CatalogRunner, model: Model, dataset: Dataset, options: ScoringOptions, policy: ContactPolicy | None = None
) -> ScoringInputs:
    item_names = ItemNames(db, add_best_sellers(db, model, dataset, options), dataset)
    filters = read_filters(db, item_names, dataset, options)
    ranking = rank_sources(db, item_names, options, filters)
    contacts = list_recent_contacts(db, policy, ranking.items, dataset.aliases)
    request = build_request(dataset, options, dataset.db.transfer_table(ranking.purchase_keys), ranking.has_repeats)
    return ScoringInputs(options, dataset, filters, ranking, contacts, request)


def build_request(
    dataset: Dataset, options: ScoringOptions, items: Relation | None, has_repeats: bool
) -> HistoryRequest:
    """With `has_repeats`, rules offer no owned item, since those are ranked as repeat purchases."""
    owned_since = dataset.resolve_time(options.owned_within, "--owned-within")
    return HistoryRequest(
        items=items,
        trigger_since=dataset.resolve_time(options.since, "--since"),
        owned_since=None if has_repeats else owned_since,
        include_owned=options.include_owned and not has_repeats,
        with_purchases=has_repeats,
    )


def read_customers(inputs: ScoringInputs, previous: Relation | None = None) -> ScoringTask:
    """Read every customer's history, or with `previous` only those that differ from it, and filter the customers."""
    histories = read_histories(inputs.dataset, inputs.request, previous)
    db, customers = histories.db, histories.customers
    customer_filters = match_customer_filters(
        db, histories.customer_keys, inputs.ranking.items, inputs.filters, inputs.contacts
    )
    if customer_filters.excluded_counts:
        customers = db.materialize_step(
            "scoring/customer_filters:select_included_customers",
            "customer_id",
            customers=customers,
            customer_filters=customer_filters.rows,
        )
    return ScoringTask(**vars(inputs), histories=histories, customer_filters=customer_filters, customers=customers)
