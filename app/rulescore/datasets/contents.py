"""What a command reads of a dataset, and the reader of stored datasets."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Self

from rulescore.datasets.attributes import add_attribute_items
from rulescore.datasets.keys import has_rows, read_aliases, read_identity_links
from rulescore.db.runner import CatalogRunner, Relation, Runner
from rulescore.db.runs import get_utc_time
from rulescore.db.tables.datasets import (
    DatasetAlias,
    DatasetAttribute,
    DatasetCustomer,
    DatasetIdentity,
    DatasetItem,
    DatasetLabel,
    DatasetLine,
    DatasetReturn,
    DatasetWeight,
    StoredDataset,
)
from rulescore.db.tables.record import Record
from rulescore.db.templates import Sql
from rulescore.options.datasets import Load

LOCAL_TIME_AHEAD = timedelta(hours=14)
"""A purchase stamped in local time can be this far ahead of UTC without being in the future."""


@dataclass(frozen=True)
class Projection:
    """The parts of a dataset that a command uses. A reader may leave out the others."""

    customers: bool = True
    """If false, customer_id only tells a known customer from none."""
    customer_keys: bool = True
    """If false, `customers` may be empty, ids may be the source's own integers, and lines may be unsorted."""
    baskets: bool = True
    """If false, basket_id may be the customer's id."""
    times: bool = True
    values: bool = True
    """The value and the weight of each line."""
    labels: bool = True
    returns: bool = True
    collapsed_weights: bool = False
    """Weigh baskets as --collapse did. That is right only where whole baskets are counted, whoever bought them."""


@dataclass(frozen=True)
class DatasetStatistics:
    """The columns of stored_datasets that describe the data."""

    has_customers: bool
    has_times: bool
    has_weights: bool
    basket_repeats: bool
    customer_repeats: bool
    n_lines: int
    n_baskets: int
    n_customers: int
    n_items: int

    @classmethod
    def from_record(cls, record: StoredDataset) -> Self:
        return cls(*(getattr(record, field.name) for field in fields(cls)))

    @property
    def figures(self) -> dict[str, int]:
        """The counts that guards compare."""
        return {"lines": self.n_lines, "baskets": self.n_baskets, "customers": self.n_customers}


@dataclass(frozen=True)
class Contents:
    """Relations of one state of a dataset. The fields of Dataset describe them."""

    lines: Relation
    items: Relation
    customers: Relation
    statistics: DatasetStatistics
    returns: Relation | None
    attribute_history: Relation | None


class Reader(ABC):
    """Reads one dataset for one run, onto the engine `db`."""

    def __init__(self, catalog_db: CatalogRunner, db: Runner, options: Load, projection: Projection) -> None:
        self.catalog_db, self.db, self.options, self.projection = catalog_db, db, options, projection
        self._table_scope = catalog_db.context.table_scope

    @abstractmethod
    def read(
        self, projection: Projection, customer: str | None = None, model_items: Relation | None = None
    ) -> Contents:
        """Read the dataset. With `customer`, the other customers may be left out.

        The spellings of a live source can change, so its items take those of `model_items`, which has the column item.
        """

    @abstractmethod
    def find_newest(self, until: datetime | None) -> datetime | None:
        """Return the time of the newest purchase before `until` that is not in the future."""

    @abstractmethod
    def get_figures(self) -> dict[str, int]:
        """Return the size of the input, by unit."""

    @abstractmethod
    def list_attribute_names(self) -> Sequence[str]: ...

    @cached_property
    def contents(self) -> Contents:
        with self.keep_tables():
            return self.read(self.projection)

    @property
    def has_contents(self) -> bool:
        return "contents" in vars(self)

    @cached_property
    def identities(self) -> Relation | None:
        with self.keep_tables():
            return None if self.options.identities is None else self._read_identities()

    @cached_property
    def aliases(self) -> Relation | None:
        with self.keep_tables():
            return None if self.options.item_aliases is None else self._read_aliases()

    @contextmanager
    def keep_tables(self) -> Iterator[None]:
        """Create work tables in the scope that opened the dataset, since they are cached for as long as it is."""
        context = self.catalog_db.context
        current_scope, context.table_scope = context.table_scope, self._table_scope
        try:
            yield
        finally:
            context.table_scope = current_scope

    def _read_identities(self) -> Relation:
        return read_identity_links(self.catalog_db, self.catalog_db, self.options)

    def _read_aliases(self) -> Relation:
        return self.catalog_db.transfer_table(read_aliases(self.catalog_db, self.options))


class StoredReader(Reader):
    def __init__(self, catalog_db: CatalogRunner, db: Runner, record: StoredDataset, projection: Projection) -> None:
        super().__init__(catalog_db, db, record.load_options, projection)
        self._record = record

    def read(
        self, projection: Projection, customer: str | None = None, model_items: Relation | None = None
    ) -> Contents:
        catalog_db, db, options = self.catalog_db, self.db, self.options
        statistics = DatasetStatistics.from_record(self._record)
        lines = select_stored_lines(
            catalog_db, self._record.dataset_id, options.collapse and not projection.collapsed_weights
        )
        customers: Relation = self._select(DatasetCustomer)
        if customer is not None:
            customers = catalog_db.render_subquery(
                "datasets/relations:find_customer", customers=customers, key=customer
            )
            lines = select_customer_rows(catalog_db, lines, customers)
        labels = self._select(DatasetLabel) if projection.labels else None
        items, attributes = add_attribute_items(
            catalog_db,
            catalog_db.render_subquery(
                "datasets/relations:select_items", items=self._select(DatasetItem), labels=labels
            ),
            self._select(DatasetAttribute) if options.has_attributes else None,
        )
        returns: Relation | None = None
        if projection.returns and options.quantity and has_rows(catalog_db, self._select(DatasetReturn)):
            returns = catalog_db.render_subquery(
                "datasets/relations:number_returns",
                returns=self._select(DatasetReturn),
                customers=customers,
                items=items,
            )
        if db is catalog_db:
            return Contents(lines, items, customers, statistics, returns, attributes)
        if not projection.baskets:
            statistics = replace(statistics, basket_repeats=statistics.customer_repeats)
        return Contents(
            self._transfer_lines(lines, projection, with_quantity=returns is not None),
            db.transfer_relation(catalog_db, items),
            db.transfer_relation(catalog_db, customers),
            statistics,
            returns and db.transfer_relation(catalog_db, returns),
            attributes and db.transfer_relation(catalog_db, attributes),
        )

    def find_newest(self, until: datetime | None) -> datetime | None:
        return find_newest(self.catalog_db, self._select(DatasetLine), until)

    def get_figures(self) -> dict[str, int]:
        return DatasetStatistics.from_record(self._record).figures

    def list_attribute_names(self) -> Sequence[str]:
        rows = self.catalog_db.fetch_rows("datasets/attributes:list_names", attributes=self._select(DatasetAttribute))
        return [row.attribute for row in rows]

    def _transfer_lines(self, lines: Relation, projection: Projection, with_quantity: bool) -> Relation:
        is_needed = {
            "customer_id": True,
            "basket_id": projection.baskets,
            "item_id": True,
            "weight": projection.values and self._record.has_weights,
            "bought_at": projection.times and self._record.has_times,
            "value": projection.values and bool(self.options.value or self.options.layout == "baskets"),
            "quantity": with_quantity,
        }
        columns = [Sql(column) for column in is_needed if is_needed[column]]
        needed = self.catalog_db.render_subquery("datasets/sources:select_columns", rows=lines, columns=columns)
        return self.db.render_subquery(
            "datasets/normalization:pad_lines",
            lines=self.db.transfer_relation(self.catalog_db, needed),
            columns=columns,
            has_basket_ids=projection.baskets,
        )

    def _read_identities(self) -> Relation:
        links = self._select(DatasetIdentity)
        # Release 0.1.0 stored no links, so its datasets need their source of identities until the next append.
        is_stored = has_rows(self.catalog_db, links) or str(self.options.identities).startswith("<")
        return links if is_stored else super()._read_identities()

    def _read_aliases(self) -> Relation:
        return self._select(DatasetAlias)

    def _select(self, record_type: type[Record]) -> Sql:
        return self.catalog_db.select_stored_rows(record_type, dataset_id=self._record.dataset_id)


def select_stored_lines(db: Runner, dataset_id: int, collapsed: bool) -> Relation:
    """Return a stored dataset's lines. If `collapsed`, restore the weights that they were loaded with."""
    lines, weights = (db.select_stored_rows(table, dataset_id=dataset_id) for table in (DatasetLine, DatasetWeight))
    if collapsed:
        return db.render_subquery("datasets/normalization:restore_weights", lines=lines, weights=weights)
    return lines


def get_latest_time(until: datetime | None = None) -> datetime:
    """Return the latest time that is neither in the future nor at or after `until`."""
    now = get_utc_time() + LOCAL_TIME_AHEAD
    return min(now, until - timedelta.resolution) if until and until > datetime.min else now


def find_newest(db: Runner, lines: Relation, until: datetime | None = None) -> datetime | None:
    newest: datetime | None = db.fetch_scalar("datasets/relations:find_newest", lines=lines, now=get_latest_time(until))
    return newest


def select_customer_rows(db: Runner, rows: Relation, customers: Relation) -> Sql:
    return db.render_subquery("datasets/relations:select_customer_rows", rows=rows, customers=customers)
