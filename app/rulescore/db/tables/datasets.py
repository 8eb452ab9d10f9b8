"""The tables that store datasets."""

from datetime import datetime
from decimal import Decimal

from rulescore.db.tables.record import BigInt, Key, Record
from rulescore.options.datasets import Load


class StoredDataset(Record, table="stored_datasets", primary_key="dataset_id"):
    dataset_id: int
    name: Key
    options: str
    storage_type: str
    """stored, live or spark."""
    has_customers: bool
    has_times: bool
    has_weights: bool
    basket_repeats: bool
    """Whether a basket can have one item on several lines."""
    customer_repeats: bool
    loads: int
    """Each load adds one run of lines, sorted by customer."""
    n_lines: BigInt
    n_baskets: BigInt
    n_customers: BigInt
    n_items: BigInt
    loaded_at: datetime

    @property
    def load_options(self) -> Load:
        return Load.deserialize(self.options)


class DatasetSample(Record, table="dataset_samples", primary_key="dataset_id"):
    """An oversampled dataset has every basket with the target, and rest_kept of the rest_total others."""

    dataset_id: int
    population: Key
    target: Key
    density: float
    rest_total: BigInt
    rest_kept: BigInt


class DatasetFile(Record, table="dataset_files"):
    """A file that a dataset has loaded. Numbered baskets continue from the sum of n_rows."""

    dataset_id: int
    digest: str
    file: str
    n_rows: BigInt


class DatasetWeight(Record, table="dataset_weights"):
    """The weight that a basket was loaded with, where --collapse has changed that of its lines."""

    dataset_id: int
    basket_id: BigInt
    weight: BigInt


class DatasetItem(Record, table="dataset_items"):
    dataset_id: int
    item_id: int
    item: Key


class DatasetLabel(Record, table="dataset_labels"):
    dataset_id: int
    item_id: int
    label: Key
    n_lines: BigInt


class DatasetGroup(Record, table="dataset_groups"):
    """An item and one group above it. Level 1 is the item's own group, and path names a group from the top."""

    dataset_id: int
    item: Key
    level: int
    level_name: str
    path: Key


class DatasetCustomer(Record, table="dataset_customers"):
    dataset_id: int
    customer_id: int
    customer: Key


class DatasetBasket(Record, table="dataset_baskets"):
    """Filled only where baskets have keys of their own, beside the customers'."""

    dataset_id: int
    basket_id: int
    basket: Key


class DatasetLine(Record, table="dataset_lines"):
    """One row per basket, customer, item and time."""

    dataset_id: int
    customer_id: int | None
    basket_id: BigInt
    item_id: int
    weight: BigInt
    """How many baskets this one represents; 0 when an identical basket represents it."""
    bought_at: datetime | None
    value: Decimal | None
    quantity: Decimal | None


class DatasetReturn(Record, table="dataset_returns"):
    """One row per basket, customer, item and time with a negative quantity. Its customer may have no purchase."""

    dataset_id: int
    customer: Key
    item: Key
    basket: Key | None
    returned_at: datetime | None
    quantity: Decimal
    """Positive, as is the value."""
    value: Decimal | None


class DatasetAttribute(Record, table="dataset_attributes"):
    """A fact about a customer, such as the item age=45-54 of the attribute age."""

    dataset_id: int
    customer_id: int
    attribute: str
    item: Key
    observed_at: datetime | None
    """The time of a line that showed it."""
    is_current: bool


class DatasetIdentity(Record, table="dataset_identities"):
    """A cookie that was seen with a user. A shared cookie has several rows."""

    dataset_id: int
    cookie: Key
    customer: Key


class DatasetAlias(Record, table="dataset_aliases"):
    """A replaced item and its final successor."""

    dataset_id: int
    item: Key
    successor: Key


class ForgottenCustomer(Record, table="forgotten_customers", primary_key="digest"):
    """A customer that no run may use, known only by a digest of their key."""

    digest: str
