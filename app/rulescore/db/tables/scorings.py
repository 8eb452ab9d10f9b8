"""The tables that store scorings and the offer log."""

from datetime import datetime

from rulescore.db.tables.record import BigInt, Key, Record
from rulescore.options.scoring import Score


class StoredScoring(Record, table="stored_scorings"):
    """Rows of the other tables are invisible until a scoring points to their result_id."""

    name: Key
    result_id: int
    version_id: int
    dataset: Key
    options: str
    filters: str | None
    """JSON of the options that limit offers, for the view scorings."""
    signature: str
    """A hash of everything but the purchases that decides the offers. While it holds, scoring can be incremental."""
    output_location: str | None
    """Where the offers are, when they are on Spark."""
    batch_id: str | None = None
    """The batch of the offer log that holds these offers, under --keep."""
    n_customers: BigInt
    n_served: BigInt
    n_offers: BigInt
    newest_purchase: datetime | None
    scored_at: datetime

    @property
    def score_options(self) -> Score:
        return Score.deserialize(self.options)


class OfferSource(Record, table="offer_sources"):
    """A rule, repeat purchase or best seller behind some of a scoring's offers."""

    result_id: int
    precedence: int
    item: Key
    label: str | None
    score: float | None
    source: str | None
    rule_id: BigInt | None
    lhs: Key | None
    lhs_label: str | None
    reason: str | None
    confidence: float | None
    lift: float | None
    offer_count: BigInt | None
    """How often it was offered when the scoring was stored, and how often as a first offer."""
    first_offer_count: BigInt | None


class ScoredCustomer(Record, table="scored_customers"):
    result_id: int
    customer_id: int
    customer: Key
    fingerprint: BigInt
    """A hash of the purchases that decided the offers."""
    filter_fingerprint: BigInt | None
    """A hash of the items that lists and the cooldown blocked for this customer."""
    control: bool | None
    """Null when the scoring has no control arm."""


class StoredOffer(Record, table="stored_offers"):
    result_id: int
    customer_id: int
    rank: int
    precedence: int
    total: float | None
    """The score, where it is not that of the offer's source."""
    probability: float | None
    purchase_count: int | None
    """Set for a repeat purchase, as is days_since_purchase."""
    days_since_purchase: int | None


class ScoringFilter(Record, table="scoring_filters"):
    """A row of a scoring's lists or --never-because, resolved. A null customer_digest or item stands for all."""

    result_id: int
    kind: str
    """suppress, offerable or never_because."""
    customer_digest: str | None
    item: Key | None
    """The model's key in an offerable row, and the folded key in the others."""
    max_offers: BigInt | None
    value: float | None


class ScoringPolicy(Record, table="scoring_policies"):
    """What recommend needs besides scoring_filters to apply a scoring's policy. A scoring of format 0001 has none."""

    result_id: int
    has_allowlist: bool
    ignores_case: bool
    seed: str
    control_threshold: str | None
    cooldown_start: datetime | None
    """Set for a cooldown that is a date; cooldown_seconds is set for one that is a span."""
    cooldown_seconds: float | None
    max_contacts: int | None
    contact_seconds: float | None
    as_of: datetime | None
    """The time that --until resolved to."""


class LoggedOffer(Record, table="offer_log"):
    scoring: Key
    run_id: int
    batch_id: str | None
    offered_at: datetime
    dataset: Key | None
    model: Key | None
    version: int | None
    customer: Key
    rank: int
    item: Key
    rule_id: BigInt | None
    score: float | None
    probability: float | None
    source: str | None
    reason: str | None
    control: bool | None
    is_delivered: bool | None
    """Null until an append writes the batch. Offers can also be sent straight from the view scores, so null counts."""
