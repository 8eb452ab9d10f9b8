"""Apply the lists and the contact policy to customers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.runs import get_utc_time
from rulescore.options.scoring import Score
from rulescore.scoring.lists import check_other_columns, count_matches
from rulescore.scoring.offer_filters import OfferFilters


@dataclass(frozen=True)
class ContactPolicy:
    """--cooldown and --max-contacts, as the times after which logged offers count."""

    scoring: str
    batch_id: str | None
    """The batch that this run replaces, which does not count."""
    until: datetime | None
    cooldown_since: datetime | None
    contact_since: datetime | None
    max_contacts: int | None


@dataclass(frozen=True)
class CustomerFilters:
    """The filters that concern some customers, on the engine that holds those."""

    rows: WorkTable | None = None
    """customer_id, item_id, cause. A null item_id excludes the customer."""
    excluded_counts: dict[str, int] = field(default_factory=dict)
    """By cause."""
    blocks_pairs: bool = False
    allows_pairs: bool = False


def resolve_contact_policy(
    options: Score, batch_id: str | None, until: datetime | None, now: datetime | None = None
) -> ContactPolicy | None:
    """Spans count back from `until`, or else from `now`, which defaults to the clock."""
    cooldown, limit = options.cooldown, options.max_contacts
    if not (cooldown or limit):
        return None
    reference = until or now or get_utc_time()
    cooldown_since = None
    if cooldown:
        cooldown_since = cooldown.resolve(reference) or datetime.min
        if isinstance(cooldown.value, datetime) and cooldown_since > datetime.min:
            cooldown_since -= timedelta(microseconds=1)  # A date includes its first moment.
    return ContactPolicy(
        options.scoring_name,
        batch_id,
        until or now,
        cooldown_since,
        reference - limit.window.length if limit else None,
        limit.max_count if limit else None,
    )


def list_recent_contacts(
    db: CatalogRunner,
    policy: ContactPolicy | None,
    items: Relation,
    aliases: Relation | None,
    customer: str | None = None,
) -> WorkTable | None:
    if not policy:
        return None
    return db.materialize_step(
        "scoring/customer_filters:list_recent_contacts", policy=policy, items=items, aliases=aliases, customer=customer
    )


def match_customer_filters(
    db: Runner, customers: Relation, items: WorkTable, filters: OfferFilters, contacts: WorkTable | None
) -> CustomerFilters:
    """Match the filters to a relation of customer_id and customer on `db`."""
    has_rows = filters.denies_customers or filters.allows_pairs
    if not (has_rows or contacts):
        return CustomerFilters()
    rows = db.materialize_step(
        "scoring/customer_filters:match_customer_filters",
        "customer_id",
        customers=customers,
        items=db.transfer_table(items),
        filters=filters,
        rows=db.transfer_relation(items.db, filters.rows) if has_rows and filters.rows else None,
        contacts=contacts and db.transfer_table(contacts),
    )
    counts = db.fetch_rows("scoring/customer_filters:count_exclusions", customer_filters=rows)
    return CustomerFilters(
        rows,
        {row.cause: row.customer_count for row in counts if row.customer_count},
        any(row.pair_count and row.cause != "offerable" for row in counts),
        filters.allows_pairs,
    )


def fingerprint_filters(customer_filters: CustomerFilters, items: WorkTable) -> WorkTable | None:
    """Return customer_id and filter_fingerprint for the customers that have filters."""
    if not (rows := customer_filters.rows):
        return None
    return rows.db.materialize_step(
        "scoring/customer_filters:fingerprint_filters", customer_filters=rows, items=rows.db.transfer_table(items)
    )


def check_lists(
    db: Runner, customers: Relation, items: WorkTable, filters: OfferFilters, min_match: float | None
) -> tuple[dict[str, int], Sequence[str]]:
    """Compare each list with the customers on `db`. Return the matched rows by option, and a note per list."""
    match_counts: dict[str, int] = {}
    notes = []
    for key_list, resolved in filters.lists:
        digests = None
        if "customer" in key_list.roles:
            digests = db.render_subquery(
                "scoring/customer_filters:digest_customers",
                customers=customers,
                is_allowlist=key_list.option == "--offerable",
                ignores_case=filters.ignores_case,
            )
        else:
            check_other_columns(db, key_list, customers, "customer")
        matches = db.materialize_step(
            "scoring/lists:match_list_rows", resolved=db.transfer_table(resolved), digests=digests
        )
        known = {"customer": (db, customers), "item": (items.db, items)}
        match_count, note = count_matches(db, key_list, matches, known, min_match)
        unit = f"matched rows of {key_list.option}"
        match_counts[unit] = match_counts.get(unit, 0) + match_count
        notes.append(note)
    return match_counts, notes
