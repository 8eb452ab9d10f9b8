"""Rescore the customers whose purchases or filters changed, and write only the offers that differ."""

from rulescore.db.runner import CatalogRunner
from rulescore.db.tables.scorings import (
    OfferSource,
    ScoredCustomer,
    ScoringFilter,
    ScoringPolicy,
    StoredOffer,
    StoredScoring,
)
from rulescore.results import Result
from rulescore.scoring.customer_filters import fingerprint_filters, match_customer_filters
from rulescore.scoring.offers import build_plan
from rulescore.scoring.publishing import Publication, get_customer_values
from rulescore.scoring.task import ScoringInputs, read_customers


def score_changes(db: CatalogRunner, inputs: ScoringInputs, publication: Publication, old: StoredScoring) -> Result:
    result_id, items = old.result_id, inputs.ranking.items
    previous = db.select_stored_rows(ScoredCustomer, result_id=result_id)
    reusable = None
    if filters := fingerprint_filters(
        match_customer_filters(db, previous, items, inputs.filters, inputs.contacts), items
    ):
        reusable = db.materialize_step(
            "scoring/incremental:select_reusable_customers", previous=previous, filter_fingerprints=filters
        )
    task = read_customers(inputs, reusable or previous)
    histories, compute = task.histories, task.histories.db
    customers = histories.customers
    if inputs.filters.lists:
        known = compute.transfer_relation(db, previous)
        customers = compute.render_subquery(
            "scoring/incremental:list_known_customers", previous=known, customers=customers
        )
    publication.check_inputs(task, customers)
    assert histories.stale_customers
    stale = db.materialize_step(
        "scoring/incremental:list_stale_customers",
        previous=previous,
        stale=db.transfer_relation(compute, histories.stale_customers),
        reusable=reusable,
    )
    rescored = compute.materialize_step(
        "scoring/publishing:describe_customers", batch=None, **get_customer_values(task, result_id)
    )
    if rescored.row_count:
        offers = build_plan(task).materialize_offers()
    else:
        offers = db.materialize_step("scoring/offers:create_offer_table")
    rescored = db.materialize_step(
        "scoring/incremental:assign_stored_ids", rescored=db.transfer_table(rescored), stale=stale, previous=previous
    )
    stored_offers = db.select_stored_rows(StoredOffer, result_id=result_id)
    changes = db.materialize_step(
        "scoring/incremental:compare_offers",
        offers=db.transfer_table(offers),
        rescored=rescored,
        stored_offers=stored_offers,
        stale=stale,
    )
    counts = db.select_stored_rows(OfferSource, result_id=result_id)
    if db.fetch_scalar("scoring/incremental:sum_counts", counts=counts) != old.n_offers:  # forget has removed offers.
        counts = db.render_subquery("scoring/publishing:count_offers", offers=stored_offers)
    counts = db.render_subquery("scoring/incremental:update_counts", counts=counts, changes=changes)
    sources = publication.describe_sources(task, result_id, counts)
    customer_count = old.n_customers - stale.row_count + rescored.row_count
    totals = publication.check_outputs(db, task, sources, customer_count, rescored.row_count)
    with db.transaction():
        db.execute("scoring/incremental:delete_offers", result_id=result_id, changes=changes)
        db.insert_step(StoredOffer, "scoring/incremental:select_new_offers", result_id=result_id, changes=changes)
        db.execute("scoring/incremental:delete_customers", result_id=result_id, stale=stale)
        db.insert_step(ScoredCustomer, "scoring/incremental:select_customers", rescored=rescored)
        for record_type in (OfferSource, ScoringFilter, ScoringPolicy):
            db.catalog.delete(record_type, result_id=result_id)
        return publication.publish(task, result_id, sources, totals)
