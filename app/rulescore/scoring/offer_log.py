"""Record which offers were sent, in batches."""

import json
from collections.abc import Sequence
from datetime import datetime

from rulescore.db.runner import CatalogRunner, Relation
from rulescore.db.tables.scorings import LoggedOffer, StoredScoring
from rulescore.errors import RulescoreError
from rulescore.options.scoring import Score


def choose_batch_id(db: CatalogRunner, options: Score) -> str | None:
    """Return the batch that this run writes. By default it is new, unless the last one was never sent."""
    if not options.keep or options.batch_id:
        return options.batch_id
    name = options.scoring_name
    option = json.dumps({"scoring": name}, ensure_ascii=False).strip("{}")
    unsent = db.fetch_rows("scoring/offer_log:find_undelivered_batch", scoring=name, option=option)
    return (unsent and unsent[0].batch_id) or str(db.context.run_id)


def log_batch(db: CatalogRunner, scoring: str, batch_id: str, dataset: str, offered_at: datetime) -> None:
    """Replace a batch with the scoring's current offers."""
    values = {"scoring": scoring, "batch_id": batch_id}
    db.execute("scoring/offer_log:delete_offers", **values)
    db.insert_step(
        LoggedOffer,
        "scoring/offer_log:select_batch",
        run_id=db.context.run_id,
        dataset=dataset,
        offered_at=offered_at,
        **values,
    )


def record_delivery(
    db: CatalogRunner, scoring: StoredScoring, customers: Relation, top: int, items: Sequence[str]
) -> None:
    """Mark the logged offers that an append wrote, in both arms: ranks up to `top`, or else `items`.

    `customers` is a relation on `db` whose column `customer` has the scored keys that the customer record matched.
    """
    values = {"scoring": scoring.name, "batch_id": scoring.batch_id, "top": top, "items": items}
    db.execute("scoring/offer_log:mark_delivered", customers=customers, **values)


def drop_history(db: CatalogRunner, name: str, batch_id: str | None = None) -> None:
    db.lock("scoring", name)
    if not db.execute("scoring/offer_log:delete_offers", scoring=name, batch_id=batch_id):
        batch = f' in a batch "{batch_id}"' if batch_id else ""
        raise RulescoreError(f'No offers were kept for a scoring "{name}"{batch}. offer_history lists those that were.')
