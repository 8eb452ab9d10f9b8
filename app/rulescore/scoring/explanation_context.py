"""Gather the facts behind one customer's offers, by the definition of scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from rulescore.datasets.history_reading import read_histories
from rulescore.datasets.key_matching import find_key
from rulescore.datasets.relations import Dataset, open_dataset
from rulescore.db.engine import Row
from rulescore.db.runner import CatalogRunner, Relation
from rulescore.db.tables.scorings import ScoredCustomer, ScoringFilter, ScoringPolicy, StoredScoring
from rulescore.errors import RulescoreError
from rulescore.mining.models import Model
from rulescore.options.scoring import Score
from rulescore.scoring.customer_filters import (
    ContactPolicy,
    list_recent_contacts,
    match_customer_filters,
    resolve_contact_policy,
)
from rulescore.scoring.offer_filters import ItemNames, OfferFilters, describe_filters
from rulescore.scoring.ranking import Ranking, rank_sources, ranks_repeats
from rulescore.scoring.task import build_request

EXTRA_CANDIDATES = 10
"""How many candidates beyond a customer's offers are fetched."""


@dataclass(frozen=True)
class ExplanationContext:
    """What is known about one customer of one scoring."""

    options: Score
    dataset: Dataset
    ranking: Ranking
    policy: ContactPolicy | None
    customer: str
    scored: ScoredCustomer | None
    history: Sequence[Row]
    customer_items: Relation
    filter_causes: Sequence[Row]
    """item_id and cause of each filter that concerns this customer."""
    allows_pairs: bool
    offers: list[list[Row]]
    """For each stored offer, a row per left-side item."""
    rules: Sequence[Row]
    """The two best matched rules of each right side, and its vetoes, best first."""
    candidates: Sequence[Row]


def gather_context(
    db: CatalogRunner, scoring: StoredScoring, model: Model, typed_customer: str, item_id: int | None
) -> ExplanationContext:
    """`item_id` is the item in question, if there is one."""
    options, stored_policy = scoring.score_options, db.catalog.find_one(ScoringPolicy, result_id=scoring.result_id)
    as_of = stored_policy.as_of if stored_policy else None
    dataset = open_dataset(db, scoring.dataset)
    stored_key = find_key(
        db, typed_customer, db.select_stored_rows(ScoredCustomer, result_id=scoring.result_id), "customer"
    )
    # Spans count back from the newest purchase that the scoring saw.
    windows = {
        name: bound and str(bound.resolve(scoring.newest_purchase or scoring.scored_at) or "ever")
        for name, bound in (("since", options.since), ("owned_within", options.owned_within))
    }
    request = build_request(dataset, replace(options, **windows), None, ranks_repeats(model.metadata, options))  # type: ignore[arg-type]
    request = replace(request, customer=stored_key or typed_customer, with_purchases=True)
    histories = read_histories(dataset.cut_before(as_of) if as_of else dataset, request)
    compute = histories.db
    found = compute.fetch_rows("catalog:select_all", relation=histories.customers)
    if not stored_key and len(found) != 1:
        raise RulescoreError(f'Dataset "{scoring.dataset}" has no such customer. Keys match exactly: 007 is not 7.')
    customer = stored_key or found[0].customer
    customers = db.transfer_relation(compute, histories.customers)
    customer_items = db.transfer_table(
        compute.materialize_step(
            "scoring/offers:select_customer_items",
            histories=histories,
            purchase_keys=compute.transfer_relation(
                db, db.render_subquery("scoring/ranking:list_purchase_keys", model=model, sources=None)
            ),
            blocks_owned=not request.include_owned,
        )
    )
    filters = _load_filters(db, stored_policy)
    relevant = db.render_subquery(
        "scoring/explain:select_relevant_rules", model=model, customer_items=customer_items, item_id=item_id
    )
    ranking = rank_sources(db, ItemNames(db, model, dataset), replace(options, min_score=None), filters, relevant)
    policy = resolve_contact_policy(options, scoring.batch_id, as_of, scoring.scored_at)
    contacts = list_recent_contacts(db, policy, ranking.items, dataset.aliases, customer)
    customer_filters = match_customer_filters(db, customers, ranking.items, filters, contacts)
    filtered_items: Relation = customer_items
    filter_causes: Sequence[Row] = []
    if customer_filters.rows:
        filter_causes = db.fetch_rows("catalog:select_all", relation=customer_filters.rows)
        filtered_items = db.materialize_step(
            "scoring/explain:add_filtered_items",
            customer_items=customer_items,
            customer_filters=customer_filters.rows,
            allows_pairs=filters.allows_pairs,
            customers=customers,
            items=ranking.items,
        )
    matches = db.materialize_step(
        "scoring/offers:match_sources",
        customers=customers,
        customer_items=customer_items,
        sources=ranking.sources,
        itemset_items=ranking.itemset_items,
    )
    offers = db.fetch_rows("scoring/explain:describe_offers", model=model, scoring=scoring.name, customer=customer)
    defined = db.render_subquery(
        "scoring/offers:define_offers",
        matches=matches,
        customer_items=filtered_items,
        items=ranking.items,
        ranking=ranking,
        top=None,
        group_limits=(),
    )
    return ExplanationContext(
        options=options,
        dataset=dataset,
        ranking=ranking,
        policy=policy,
        customer=customer,
        scored=db.catalog.find_one(ScoredCustomer, result_id=scoring.result_id, customer=customer),
        history=compute.fetch_rows("scoring/explain:list_history", histories=histories),
        customer_items=customer_items,
        filter_causes=filter_causes,
        allows_pairs=filters.allows_pairs,
        offers=[list(rows) for _, rows in groupby(offers, lambda row: row.rank)],
        rules=db.fetch_rows("scoring/explain:list_matched_rules", matches=matches, model=model),
        candidates=db.fetch_rows(
            "scoring/explain:list_candidates",
            offers=defined,
            sources=ranking.sources,
            items=ranking.items,
            limit=len(offers) + EXTRA_CANDIDATES,
            item_id=item_id,
        ),
    )


def _load_filters(db: CatalogRunner, policy: ScoringPolicy | None) -> OfferFilters:
    """Return the filters that were stored with a scoring."""
    if not policy:
        return OfferFilters()
    rows = db.select_stored_rows(ScoringFilter, result_id=policy.result_id)
    return describe_filters(db, rows, policy.has_allowlist, policy.ignores_case)
