"""Read and drop stored scorings."""

from rulescore.datasets.key_matching import find_key
from rulescore.db.runner import CatalogRunner, Relation, Runner
from rulescore.db.tables.scorings import (
    OfferSource,
    ScoredCustomer,
    ScoringFilter,
    ScoringPolicy,
    StoredOffer,
    StoredScoring,
)
from rulescore.db.templates import Sql
from rulescore.listing import list_rows
from rulescore.options.scoring import Scores
from rulescore.results import Result

BRIEF_COLUMNS = ("customer", "rank", "item", "label", "score", "source", "reason", "arm")


def list_offers(db: CatalogRunner, options: Scores) -> Result:
    scoring = db.catalog.get_by_name(StoredScoring, options.scoring)
    runner: Runner = db
    offers: Relation = Sql(f"{db.engine.schema}.scores")
    if scoring.output_location:
        runner, offers = db.spark, db.spark.engine.quote_parquet_path(scoring.output_location)
    customers = db.select_stored_rows(ScoredCustomer, result_id=scoring.result_id)
    customer = options.customer and (find_key(db, options.customer, customers, "customer") or options.customer)
    values = {"offers": offers, "scoring": scoring.name, "customer": customer, "item": options.item}
    result = list_rows(runner, "scoring/publishing:list_offers", options, **values)
    result.brief = BRIEF_COLUMNS
    return result


def drop_scoring(db: CatalogRunner, name: str) -> None:
    db.lock("scoring", name)
    scoring = db.catalog.get_by_name(StoredScoring, name)
    with db.transaction():
        db.catalog.delete(StoredScoring, name=name)
        delete_result(db, scoring.result_id)


def delete_result(db: CatalogRunner, result_id: int) -> None:
    for record_type in (StoredOffer, ScoredCustomer, OfferSource, ScoringFilter, ScoringPolicy):
        db.catalog.delete(record_type, result_id=result_id)
