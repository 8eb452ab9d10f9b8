"""Turn a source's lines into purchases, returns and attributes with integer ids."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from rulescore.datasets.attributes import AttributeTable, collect_attributes
from rulescore.datasets.contents import DatasetStatistics
from rulescore.datasets.keys import KeyMapper
from rulescore.datasets.revisions import Revision, StoredRows
from rulescore.datasets.sources import NUMBER_ROLES, Lines, SourceKind
from rulescore.db.engine import Row
from rulescore.db.runner import IdRange, Relation, Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError

MAXIMUM_BASKET_SIZE = 100_000
MIN_PARTITION_LINES = 500_000
MAX_PARTITION_COUNT = 16
RETURN_CAUSE = "a return"


class NumberedLines:
    """A source's lines with ids for keys, and with the customers and times that they inherit from their baskets."""

    def __init__(
        self,
        source: Lines,
        mapper: KeyMapper,
        mappings: Mapping[str, WorkTable],
        stored: StoredRows | None = None,
        materialize: bool = False,
    ) -> None:
        db = self.db = source.db
        self._source, self._mappings, self._is_append = source, mappings, stored is not None
        self._values = {"columns": source.columns, "has_forgotten": bool(mapper.forgotten)}
        self.table: Relation = (db.materialize_step if materialize else db.render_subquery)(
            "datasets/normalization:number_lines",
            lines=source.table,
            mappings=mappings,
            file_starts=source.file_starts,
            **self._values,
        )
        self.defaults: WorkTable | None = None
        if "basket" in source.columns and source.columns.keys() & {"customer", "bought_at"} and not source.is_clean:
            defaults = db.materialize_step(
                "datasets/normalization:find_basket_defaults",
                numbered_lines=self.table,
                stored_lines=stored and stored.lines,
                **self._values,
            )
            self.defaults = defaults if defaults.row_count else None
        self._lines = db.render_subquery(
            "datasets/normalization:complete_lines",
            numbered_lines=self.table,
            numbered_columns=[Sql(column) for column in db.describe_columns(self.table)],
            defaults=self.defaults,
            **self._values,
        )

    def count_causes(self) -> dict[str | None, int]:
        """Count the lines by the cause for which they are not purchases. The key None counts the purchases."""
        rows = self.db.fetch_rows("datasets/normalization:count_causes", lines=self._lines, **self._values)
        return {row.cause: row.line_count for row in rows}

    def select_lines(self, is_return: bool = False, with_cancellations: bool = False) -> Sql:
        return self.db.render_subquery(
            "datasets/normalization:select_lines",
            lines=self._lines,
            is_return=is_return,
            with_cancellations=with_cancellations,
            **self._values,
        )

    def merge_lines(self, is_return: bool = False, is_sorted: bool = False) -> Sql:
        """Return one row per line, with the columns of dataset_lines."""
        db, has_files = self.db, bool(self._source.file_starts)
        lines: Relation = self.select_lines(is_return, with_cancellations=self._is_append or has_files)
        if db.engine.is_row_store and not (is_sorted or self._is_append or self._source.columns.keys() & NUMBER_ROLES):
            arrays = db.materialize_step("datasets/normalization:merge_item_arrays", lines=lines, **self._values)
            lines = db.render_subquery("datasets/normalization:unnest_item_arrays", item_arrays=arrays)
        else:
            step = "datasets/normalization:merge_lines"
            values = self._values | {
                "lines": lines,
                "is_return": is_return,
                "has_files": has_files,
                "is_sorted": is_sorted,
                "with_cancellations": self._is_append,
            }
            if is_sorted and len(partitions := self._split_customers()) > 2:
                lines = db.materialize_partitions(step, partitions, **values)
            else:
                lines = db.materialize_step(step, "customer_id" if is_sorted else None, partition=None, **values)
        return db.render_subquery("datasets/normalization:pad_lines", lines=lines, **self._values)

    def count_labels(self) -> WorkTable | None:
        if "label" not in self._source.columns:
            return None
        return self.db.materialize_step("datasets/normalization:count_labels", purchases=self.select_lines())

    def refuse_weight_conflict(self, stored: StoredRows | None) -> None:
        for line in self.db.fetch_rows(
            "datasets/normalization:find_weight_conflict",
            purchases=self.select_lines(),
            stored_lines=stored and stored.lines,
        ):
            raise RulescoreError(
                f"The weight of {self.describe_basket(line)} is {line.weight:,} on one line and {line.first_weight:,} "
                "on another. A weight counts whole baskets, so give all its lines the same one. "
                "For the number of pieces, use --quantity.",
                location=self._source.locate(line.row_index) if self._source.locate else None,
            )

    def describe_basket(self, line: Row) -> str:
        role, key = ("basket", line.basket_id) if "basket" in self._source.columns else ("customer", line.customer_id)
        if role in self._mappings:
            key = self.db.fetch_scalar("datasets/keys:find_key", mapping=self._mappings[role], id=key)
        return f'basket "{key}"' if role == "basket" else f'a basket of customer "{key}"'

    def _split_customers(self) -> list[IdRange]:
        """DuckDB can run out of memory when one statement both groups and sorts many lines."""
        copy = self._source.table  # Other connections cannot share the snapshot of a source that is not copied.
        if not (self.db.engine.is_vectorized and isinstance(copy, WorkTable)):
            return []
        count = min(copy.row_count // MIN_PARTITION_LINES, MAX_PARTITION_COUNT)
        if not count:
            return []
        last_id = self.db.fetch_scalar("datasets/normalization:get_last_customer_id", lines=self.table)
        size = last_id // count + 1
        return [IdRange(first, first + size - 1) for first in range(0, last_id + 1, size)]


@dataclass(frozen=True)
class Normalized:
    """The result of `normalize`. Its relations are on `db`, with the columns of the dataset_ tables."""

    db: Runner
    columns: Mapping[str, SourceKind]
    is_append: bool
    revision: Revision
    keys: Mapping[str, Relation]
    """By mapped role: the id and key of the whole dataset's keys, and of those on lines that were set aside."""
    labels: WorkTable | None
    returns: WorkTable | None
    returned_lines: Relation | None
    """The source's own returns, with ids."""
    attributes: WorkTable | None
    statistics: DatasetStatistics
    """Of the whole dataset. Repeats are assumed where they are possible, and items and customers are not counted."""
    causes: Mapping[str | None, int]
    """Empty if the source is clean."""
    anonymous_count: int
    shared_count: int
    """Baskets with several customers."""

    def list_keys(self, role: str, stored_as: str, stored_keys: Relation | None = None) -> WorkTable:
        """Return the rows of dataset_items, dataset_customers or dataset_baskets that are not among `stored_keys`."""
        revision = self.revision
        other_users = {"item": self.returned_lines, "customer": self.attributes}.get(stored_as)
        users = [revision.lines if stored_keys else revision.all_lines, *filter(None, [other_users])]
        return self.db.materialize_step(
            "datasets/keys:list_used_keys",
            f"{stored_as}_id",
            role=Sql(stored_as),
            keys=self.keys[role],
            stored_keys=stored_keys,
            users=users if self.is_append or self.causes.keys() - {None} else None,
        )


def normalize(
    source: Lines,
    mapper: KeyMapper,
    mappings: Mapping[str, WorkTable],
    attribute_table: AttributeTable | None,
    stored: StoredRows | None = None,
    is_sorted: bool = True,
    with_returns: bool = True,
) -> Normalized:
    """Normalize `source`, and drop its work table. With `stored`, reconcile it with the rows that a dataset has."""
    db, options = source.db, mapper.options
    numbered = NumberedLines(source, mapper, mappings, stored, materialize=not source.is_clean)
    causes: dict[str | None, int] = {}
    if not source.is_clean:
        db.drop_tables(source.table)
        causes = numbered.count_causes()
    if "weight" in source.columns:
        numbered.refuse_weight_conflict(stored)
    lines = numbered.merge_lines(is_sorted=is_sorted and not stored)
    revision = stored.revise_lines(lines, numbered.defaults) if stored else None
    keys: dict[str, Relation] = {
        role: mapper.list_keys(mapping, stored.keys[role] if stored else None) for role, mapping in mappings.items()
    }
    attributes = collect_attributes(
        source, numbered.select_lines(), mapper, attribute_table, keys, stored.attributes if stored else None
    )
    returns = returned_lines = None
    if with_returns and "quantity" in source.columns and (stored or RETURN_CAUSE in causes):
        returned_lines = numbered.merge_lines(is_return=True)
        returns = db.materialize_step(
            "datasets/normalization:name_returns",
            returns=returned_lines,
            items=mappings["item"],
            customers=mappings[mapper.customer_role],
            baskets=mappings.get("basket") if options.customer else None,
        )
        returns = stored.revise_returns(returns, keys) if stored else returns
    labels = numbered.count_labels()
    db.drop_tables(source.table, numbered.table)
    size = db.fetch_row("datasets/normalization:measure_lines", lines=revision.all_lines if revision else lines)
    revision = revision or Revision(lines, lines, False, None, size.n_lines, 0, 0)
    if size.maximum_length > MAXIMUM_BASKET_SIZE:
        largest = db.fetch_row("datasets/normalization:find_largest_basket", lines=revision.all_lines)
        if largest.item_count > MAXIMUM_BASKET_SIZE:
            raise RulescoreError(
                f"There are {largest.item_count:,} items in {numbered.describe_basket(largest)}, and the limit is "
                f"{MAXIMUM_BASKET_SIZE:,}. Check --basket and --item, or leave it out with --where."
            )
    statistics = DatasetStatistics(
        has_customers=bool(options.customer),
        has_times=bool(options.time),
        has_weights=bool(options.weight),
        basket_repeats=bool(size.shared_count or size.several_times_count),
        customer_repeats=True,
        n_lines=size.n_lines,
        n_baskets=size.n_baskets,
        n_customers=0,
        n_items=0,
    )
    return Normalized(
        db=db,
        columns=source.columns,
        is_append=stored is not None,
        revision=revision,
        keys=keys,
        labels=labels,
        returns=returns,
        returned_lines=returned_lines,
        attributes=attributes,
        statistics=statistics,
        causes=causes,
        anonymous_count=size.anonymous_count,
        shared_count=size.shared_count,
    )


def detect_repeats(normalized: Normalized, statistics: DatasetStatistics) -> DatasetStatistics:
    """Prove that nothing repeats where that is so, since mining and scoring then each skip a pass."""

    def has_repeats(owner: str) -> bool:
        # Where there are repeats, the first customers nearly always have one.
        return any(
            normalized.db.fetch_scalar(
                "datasets/normalization:has_repeats",
                lines=normalized.revision.all_lines,
                owner=Sql(owner),
                last_id=last_id,
            )
            for last_id in (1000, None)
        )

    basket_repeats = statistics.basket_repeats and has_repeats("basket_id")
    # Scoring's pass also removes the lines without a customer.
    may_be_anonymous = bool(normalized.anonymous_count or normalized.shared_count)
    customer_repeats = basket_repeats or may_be_anonymous or (statistics.has_customers and has_repeats("customer_id"))
    return replace(statistics, basket_repeats=basket_repeats, customer_repeats=customer_repeats)
