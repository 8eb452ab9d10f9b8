"""Match the keys of a customer table or file to a scoring, and build the rows of offers. See sql/scoring/append.sql."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

lazy import pyarrow as pa

from rulescore.datasets.key_matching import match_keys
from rulescore.db.engine import ColumnKind
from rulescore.db.runner import IdRange, Relation, Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.scoring.offer_columns import CUSTOMER_FIELDS, Layout

PARTITION_CUSTOMER_COUNT = 50_000
BATCH_CELL_COUNT = 400_000
"""Rows that leave DuckDB are joined and sorted in batches of this many cells, which bounds the memory."""
MIN_BATCH_ROW_COUNT = 1024
INDEX_COLUMN = "rulescore row index"


@dataclass(frozen=True)
class ScoringTables:
    """A scoring's rows of stored_offers, scored_customers and offer_sources, on `db`."""

    db: Runner
    offers: Relation
    customers: Relation
    sources: Relation
    ignores_case: bool


@dataclass(frozen=True)
class Target:
    """The customer rows that get offers."""

    rows: Relation
    key: str
    key_kind: ColumnKind


@dataclass(frozen=True)
class OfferJoin:
    db: Runner
    target: Target
    layout: Layout
    lookup: WorkTable
    indexed_offers: Relation
    matches: WorkTable
    """One row per distinct value of the key column: raw_key, has_key, customer_id, control, has_offers."""
    is_hashed: bool
    """Whether `matches` also has is_changed."""

    def select_rows(self, copied_columns: Sequence[str]) -> Sql:
        """Return a subquery of the target's `copied_columns` and offers."""
        key_offers = self._pivot_offers(self.matches)
        return self._join_offers(self.target.rows, self.target.key, key_offers, copied_columns)

    def read_batches(self, copied_columns: Sequence[str]) -> Iterator[pa.Table]:
        """Return the rows of `select_rows` in order, for a target that is a work table on DuckDB.

        The work tables are created before this returns, so the iterator can be read in a transaction.
        """
        db, table = self.db, self.target.rows
        assert isinstance(table, WorkTable)
        columns = list(db.describe_columns(table))
        values = {"target": table, "columns": columns}
        key_offers = db.materialize_step(
            "scoring/append:sort_row_offers",
            key_offers=self._pivot_offers(self.matches),
            key_position=columns.index(self.target.key) + 1,
            **values,
        )
        batch_size = max(MIN_BATCH_ROW_COUNT, BATCH_CELL_COUNT // (len(copied_columns) + len(self.layout.columns)))

        def read_batch(first_row: int) -> pa.Table:
            batch = IdRange(first_row, first_row + batch_size - 1)
            rows = self._join_offers(
                db.render_subquery(
                    "scoring/append:select_batch_rows", batch=batch, index_column=INDEX_COLUMN, **values
                ),
                INDEX_COLUMN,
                db.render_subquery("scoring/append:select_batch_offers", batch=batch, key_offers=key_offers),
                copied_columns,
                is_ordered=True,
            )
            with db.stream("catalog:select_all", relation=rows) as stream:
                return stream.read_all()

        return map(read_batch, range(0, table.row_count or 1, batch_size))

    def materialize_changes(self) -> WorkTable:
        """Return `raw_key` and the offers for each key whose rows have to be updated."""
        changed = self.matches
        if self.is_hashed:
            changed = self.db.materialize_step("scoring/append:select_changed_matches", matches=changed)
        rows = self._join_offers(changed, "raw_key", self._pivot_offers(changed), ["raw_key"])
        return self.db.materialize_step("catalog:select_all", relation=rows)

    def _pivot_offers(self, matches: WorkTable) -> Sql:
        db, step = self.db, "scoring/append:pivot_offers"
        values = {"indexed_offers": self.indexed_offers, "matches": matches, "layout": self.layout}
        if db.engine.is_distributed or matches.row_count <= PARTITION_CUSTOMER_COUNT:
            pivoted = db.materialize_step(step, partition=None, **values)
        else:
            first, last = db.fetch_row("scoring/append:find_customer_range", matches=matches)
            width = (last - first) * PARTITION_CUSTOMER_COUNT // matches.row_count + 1
            partitions = [IdRange(start, start + width - 1) for start in range(first, last + 1, width)]
            pivoted = db.materialize_partitions(step, partitions, **values)
        return db.render_subquery("scoring/append:select_key_offers", matches=matches, pivoted=pivoted)

    def _join_offers(
        self, rows: Relation, key: str, key_offers: Relation, copied_columns: Sequence[str], is_ordered: bool = False
    ) -> Sql:
        return self.db.render_subquery(
            "scoring/append:join_offers",
            target=rows,
            key=key,
            key_offers=key_offers,
            lookup=self.lookup,
            layout=self.layout,
            copied_columns=copied_columns,
            is_ordered=is_ordered,
        )


def match_target(
    tables: ScoringTables, target: Target, layout: Layout, stale_columns: Sequence[str] | None = None
) -> OfferJoin:
    """Match the keys of `target`.

    Give `stale_columns` if `target` has every column of `layout`. The same scan then finds the rows that change.
    """
    db, is_hashed = tables.db, stale_columns is not None
    sources = summarized_sources = db.materialize_step(
        "scoring/append:number_sources", sources=tables.sources, layout=layout
    )
    hashed_rows = None
    if is_hashed:
        # A repeat purchase, which only a tuned model offers, has a reason of its own.
        fields = _list_fields(layout, excluded=("reason", "probability") if layout.is_tuned else ())
        hashing = {"layout": layout, "source_fields": fields}
        summarized_sources = db.materialize_step("scoring/append:hash_sources", sources=sources, **hashing)
        hashed_rows = db.render_subquery(
            "scoring/append:hash_target_rows",
            target=target.rows,
            key=target.key,
            stale_columns=stale_columns,
            **hashing,
        )
    keys = db.render_subquery(
        "scoring/append:select_target_keys",
        target=target.rows,
        key=target.key,
        kind=target.key_kind,
        hashed_rows=hashed_rows,
        ignores_case=tables.ignores_case,
    )
    customers = db.render_subquery(
        "scoring/append:select_comparable_customers", customers=tables.customers, ignores_case=tables.ignores_case
    )
    values = {"layout": layout, "is_hashed": is_hashed}
    served = db.render_subquery(
        "scoring/append:summarize_offers", offers=tables.offers, sources=summarized_sources, **values
    )
    matches = db.materialize_step(
        "scoring/append:match_customers",
        keys=match_keys(db, keys, customers, "comparable_key"),
        customers=customers,
        served=served,
        **values,
    )
    indexed_offers = db.render_subquery(
        "scoring/append:select_indexed_offers", offers=tables.offers, sources=sources, layout=layout
    )
    fields = _list_fields(layout, excluded=("probability",))
    lookup = db.materialize_step("scoring/append:build_source_lookup", sources=sources, fields=fields)
    return OfferJoin(db, target, layout, lookup, indexed_offers, matches, is_hashed)


def _list_fields(layout: Layout, excluded: Sequence[str]) -> list[Sql]:
    """Return the fields of one offer, in the order of their columns."""
    fields = dict.fromkeys(column.field for column in layout.columns)
    return [field for field in fields if field not in (*CUSTOMER_FIELDS, *excluded)]
