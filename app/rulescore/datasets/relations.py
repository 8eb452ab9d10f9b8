"""A dataset's relations, as mining, scoring and evaluation read them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from rulescore.datasets.attributes import is_attribute_condition, select_attributes, select_segment
from rulescore.datasets.contents import (
    DatasetStatistics,
    Projection,
    Reader,
    StoredReader,
    find_newest,
    select_customer_rows,
)
from rulescore.datasets.live import LiveReader
from rulescore.datasets.on_spark import refuse_other_commands
from rulescore.db.runner import CatalogRunner, Relation, Runner
from rulescore.db.runs import get_utc_time
from rulescore.db.tables.datasets import DatasetSample, StoredDataset
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, UsageError
from rulescore.options.types import Duration, TimeBound

MAXIMUM_SORTED_LOADS = 64
"""Each load is sorted by customer. Up to this many, finding a range of customers in each beats sorting them all."""


class Deferred[T]:
    """A dataclass field whose value can be given as a function, which is called when the field is read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> T:
        if instance is None:
            raise AttributeError(self._name)  # Tells dataclass that the field has no default.
        value: T | Callable[[], T] = vars(instance)[self._name]
        return value() if callable(value) else value

    def __set__(self, instance: object, value: T | Callable[[], T]) -> None:
        vars(instance)[self._name] = value


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A live source is read when one of its relations is first used, and once only."""

    db: Runner
    """The engine that holds the relations, except `identities` and `aliases`."""
    record: StoredDataset
    sample: DatasetSample | None
    lines: Deferred[Relation] = Deferred()
    """customer_id, basket_id, item_id, weight, bought_at, value, quantity"""
    items: Deferred[Relation] = Deferred()
    """item_id, item, label, attribute"""
    customers: Deferred[Relation] = Deferred()
    """customer_id, customer"""
    statistics: Deferred[DatasetStatistics] = Deferred()
    returns: Deferred[Relation | None] = Deferred()
    """customer_id, item_id, returned_at, quantity, value. The last two are positive."""
    returned_items: Deferred[Relation | None] = Deferred()
    """customer_id, item_id: returned in full."""
    attributes: Deferred[Relation | None] = Deferred()
    """customer_id, item_id"""
    attribute_history: Deferred[Relation | None] = Deferred()
    """customer_id, item_id, attribute, observed_at, is_current"""
    identities: Deferred[Relation | None] = Deferred()
    """On the catalog database: cookie, customer. Every link, also those of shared cookies."""
    aliases: Deferred[Relation | None] = Deferred()
    """On the catalog database: item, successor."""
    is_sorted_by_customer: bool = True
    reader: Reader | None = field(default=None, init=False)
    """With `until`, it can read a part of this dataset. `replace` resets both, since it can change the relations."""
    until: datetime | None = field(default=None, init=False)

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def dataset_id(self) -> int:
        return self.record.dataset_id

    @property
    def figures(self) -> dict[str, int]:
        """The size of the input, for check_guard. Of a live source, it is known once anything has been read."""
        return self.reader.get_figures() if self.reader else self.statistics.figures

    @cached_property
    def newest(self) -> datetime | None:
        """The time of the newest purchase that is not in the future."""
        if not self.record.has_times:
            return None
        return self.reader.find_newest(self.until) if self.reader else find_newest(self.db, self.lines)

    def resolve_time(self, time: TimeBound | None, flag: str) -> datetime | None:
        """Resolve the date or span of the option `flag`. A span counts back from the newest purchase."""
        if time is None or time.value is None:
            return None
        if not self.record.has_times:
            raise RulescoreError(f'{flag} needs times, and dataset "{self.name}" has none. Load it with --time.')
        return time.resolve(self.newest or get_utc_time()) if isinstance(time.value, timedelta) else time.value

    def check_age(self, max_age: Duration | None) -> None:
        """Raise if the newest purchase is older than --max-age."""
        if max_age is not None:
            check_age(self.name, self.record.has_times, self.newest, max_age)

    def cut_before(self, time: datetime) -> Dataset:
        """Return the dataset as it was just before `time`."""
        until = min(time, self.until or time)

        def select_lines() -> Relation:
            return select_before(self.db, self.lines, "bought_at", time)

        def select_returns() -> Relation | None:
            return self.returns and select_before(self.db, self.returns, "returned_at", time)

        deferred = vars(self) | {
            "lines": select_lines,
            "returns": select_returns,
            "returned_items": lambda: select_returned_items(self.db, select_lines(), select_returns()),
            "attributes": lambda: self.attributes and select_attributes(self.db, self.attribute_history, until),
            "until": until,
        }
        deferred.pop("newest", None)
        earlier = object.__new__(Dataset)  # Unlike replace, this leaves deferred fields unread.
        vars(earlier).update(deferred)
        return earlier


def open_dataset(
    db: CatalogRunner, name: str, projection: Projection | None = None, where: str | None = None
) -> Dataset:
    """Open a dataset, or the segment that meets `where`: a condition on its attributes or on its live source."""
    db.lock("dataset", name, shared=True)
    record = db.catalog.get_by_name(StoredDataset, name)
    projection = projection or Projection()
    if where:
        projection = replace(projection, times=True, collapsed_weights=False)
    reader = _create_reader(db, record, projection)
    names = reader.list_attribute_names() if where else ()
    if where and isinstance(reader, LiveReader) and not (names and is_attribute_condition(reader.db, names, where)):
        reader, where = LiveReader(db, reader.db, reader.options, projection, where), None
    dataset = Dataset(
        reader.db,
        record,
        db.catalog.find_one(DatasetSample, dataset_id=record.dataset_id),
        lines=lambda: reader.contents.lines,
        items=lambda: reader.contents.items,
        customers=lambda: reader.contents.customers,
        statistics=lambda: reader.contents.statistics,
        returns=lambda: reader.contents.returns,
        returned_items=lambda: select_returned_items(reader.db, reader.contents.lines, reader.contents.returns),
        attributes=lambda: select_attributes(reader.db, reader.contents.attribute_history),
        attribute_history=lambda: reader.contents.attribute_history,
        identities=lambda: reader.identities,
        aliases=lambda: reader.aliases,
        is_sorted_by_customer=record.loads <= MAXIMUM_SORTED_LOADS,
    )
    if not where:
        vars(dataset)["reader"] = reader
        return dataset
    if not names or not dataset.attributes:
        raise UsageError(
            f'--where needs attributes, and dataset "{name}" has none. Load it with --attribute, or with --where.',
            option="where",
        )
    segment = select_segment(dataset.db, names, where, dataset.customers, dataset.items, dataset.attributes)
    relations = {
        relation: select_customer_rows(dataset.db, rows, segment)
        for relation in ("lines", "customers", "attributes", "attribute_history", "returns", "returned_items")
        if (rows := getattr(dataset, relation))
    }
    return replace(dataset, **relations)  # type: ignore[arg-type]


def check_age(name: str, has_times: bool, newest: datetime | None, max_age: Duration) -> None:
    if not has_times:
        raise RulescoreError(f'--max-age needs times, and dataset "{name}" has none. Load it with --time.')
    if newest is None or get_utc_time() - newest > max_age.length:
        found = f"is from {newest:%Y-%m-%d %H:%M}, which is older than" if newest else "is not within"
        raise RulescoreError(
            f'The newest purchase of dataset "{name}" {found} --max-age {max_age}, so nothing was changed. '
            "Check that the source still receives purchases.",
            option="max_age",
            value=max_age,
        )


def select_before(db: Runner, rows: Relation, column: str, time: datetime) -> Sql:
    return db.render_subquery("datasets/relations:select_before", rows=rows, column=Sql(column), time=time)


def select_returned_items(db: Runner, lines: Relation, returns: Relation | None) -> Sql | None:
    if not returns:
        return None
    return db.render_subquery("datasets/relations:select_returned_items", lines=lines, returns=returns)


def _create_reader(catalog_db: CatalogRunner, record: StoredDataset, projection: Projection) -> Reader:
    if record.storage_type == "spark":
        refuse_other_commands(catalog_db.context.command, record.name)
        return LiveReader(catalog_db, catalog_db.spark, record.load_options, projection)
    db = catalog_db.local if catalog_db.engine.settings.compute_engine else catalog_db
    if record.storage_type == "stored":
        return StoredReader(catalog_db, db, record, projection)
    return LiveReader(catalog_db, db, record.load_options, projection)
