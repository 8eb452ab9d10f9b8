"""Read the histories of a live source, without normalizing its lines."""

from dataclasses import replace
from datetime import datetime

from rulescore.datasets.attributes import add_attribute_items, collect_attributes, select_attributes
from rulescore.datasets.contents import get_latest_time, select_customer_rows
from rulescore.datasets.histories import (
    Histories,
    HistoryRequest,
    find_changes,
    group_lines,
    list_pairs,
    list_purchases,
    needs_flags,
    select_last_sales,
)
from rulescore.datasets.live import LiveReader, Scan
from rulescore.datasets.normalization import NumberedLines
from rulescore.datasets.relations import select_before
from rulescore.db.runner import Relation, WorkTable
from rulescore.db.templates import Sql


class LiveHistoryReader:
    """Fingerprints the customers of a live source where it is, and then groups only the selected customers' lines."""

    def __init__(self, reader: LiveReader, scan: Scan, request: HistoryRequest, until: datetime | None) -> None:
        self._reader, self._scan, self._request, self._until = reader, scan, request, until
        self._db = reader.db
        self._source, self._mapper, self._column = scan.lines, reader.mapper, scan.lines.customer_column
        self._mappings = {"item": reader.map_items(scan, request.items)}
        self._item_keys = self._mapper.list_keys(self._mappings["item"])
        self._attributes: Relation | None = None
        self._returned_items: Relation | None = None
        self._numbered: NumberedLines | None = None
        # Of a clean source, the item counts already have the newest purchase.
        self._has_times = "bought_at" in scan.lines.columns and not scan.lines.is_clean
        self._summary_values = {"request": request, "has_times": self._has_times, "now": get_latest_time()}

    def read(self, previous: Relation | None) -> Histories:
        db, request, totals, options = self._db, self._request, self._scan.totals, self._reader.options
        has_details = options.has_attributes or request.with_purchases or "label" in self._source.columns
        if totals.incomplete_count or totals.nonpositive_count or options.guests or has_details:
            customers, stale_customers = self._select_customers(self._summarize_customers(), previous)
        else:
            customers, stale_customers = self._select_spelled_customers(previous)
        attributes = list_pairs(db, self._attributes, self._hashes, customers)
        returned_items = list_pairs(db, self._returned_items, self._hashes, customers)
        purchases = self._select_purchases(customers if previous or request.customer is not None else None)
        lines = group_lines(db, purchases, self._hashes, attributes, returned_items, request, is_sorted=True)
        dated_lines = list_purchases(db, purchases, self._hashes, returned_items) if request.with_purchases else None
        db.drop_tables(self._source.table)
        last_sales = None
        if options.time and request.customer is None:
            sales = db.render_subquery(
                "datasets/live_histories:select_newest_sales",
                counts=self._scan.item_counts,
                mapping=self._mappings["item"],
            )
            last_sales = select_last_sales(db, sales, self._items, self._hashes)
        has_flags = needs_flags(request, returned_items)
        return Histories(
            db,
            lines,
            customers,
            customers,
            self._items,
            lines.row_count,
            has_flags,
            dated_lines,
            stale_customers,
            last_sales,
        )

    def _select_spelled_customers(self, previous: Relation | None) -> tuple[Relation, Relation | None]:
        """Where every line is a complete purchase, one scan both lists the customers and fingerprints them."""
        db, source = self._db, self._source
        self._hash_items(None, None)
        hashes = db.materialize_step(
            "datasets/live_histories:hash_spellings", mapping=self._mappings["item"], hashes=self._hashes
        )
        spellings = db.materialize_step(
            "datasets/live_histories:summarize_spellings",
            lines=self._cut_lines(source.table),
            hashes=hashes,
            customer_column=Sql(self._column),
            **self._summary_values,
        )
        if not previous or source.columns[self._column] not in ("integer", "uuid") or self._mapper.identity_links:
            return self._select_customers(self._merge_spellings(spellings), previous)
        changed, stale_customers = find_changes(
            db, db.render_subquery("datasets/live_histories:select_unnumbered_customers", summary=spellings), previous
        )
        summary = self._merge_spellings(
            db.render_subquery("datasets/live_histories:select_changed_spellings", summary=spellings, customers=changed)
        )
        mapping = self._mappings[self._column]
        self._record_figures(
            db.render_subquery("datasets/live_histories:select_counted_spellings", summary=spellings, mapping=mapping)
        )
        return db.render_subquery("datasets/live_histories:select_fingerprints", summary=summary), stale_customers

    def _merge_spellings(self, spellings: Relation) -> WorkTable:
        mapping = self._mapper.map_keys(self._column, spellings, self._source.columns[self._column])
        self._mappings[self._column] = mapping
        return self._db.materialize_step(
            "datasets/live_histories:merge_spellings", "customer_id", summary=spellings, mapping=mapping
        )

    def _summarize_customers(self) -> WorkTable:
        db, source, mapper = self._db, self._source, self._mapper
        self._mappings |= mapper.map_customers(source)
        numbered = self._numbered = NumberedLines(source, mapper, self._mappings)
        purchases = self._cut_lines(numbered.select_lines())
        keys: dict[str, Relation] = {
            "item": self._item_keys,
            self._column: mapper.list_keys(self._mappings[self._column]),
        }
        attributes = collect_attributes(
            source, purchases, mapper, self._reader.attribute_table, keys, with_history=False
        )
        self._hash_items(numbered.count_labels(), attributes)
        if "quantity" in source.columns:
            returns = self._cut_lines(numbered.merge_lines(is_return=True))
            self._returned_items = db.materialize_step(
                "datasets/relations:select_returned_items", lines=purchases, returns=returns
            )
        return db.materialize_step(
            "datasets/live_histories:summarize_customers",
            "customer_id",
            purchases=purchases,
            attributes=self._attributes,
            returned_items=self._returned_items,
            hashes=self._hashes,
            customers=keys[self._column],
            **self._summary_values,
        )

    def _hash_items(self, labels: Relation | None, attributes: Relation | None) -> None:
        db = self._db
        products = db.materialize_step(
            "datasets/keys:list_used_keys", role=Sql("item"), keys=self._item_keys, users=None, stored_keys=None
        )
        self._items, history = add_attribute_items(
            db, db.render_subquery("datasets/relations:select_items", items=products, labels=labels), attributes
        )
        self._attributes = select_attributes(db, history)
        self._hashes = db.materialize_step(
            "datasets/histories:hash_items", items=self._items, requested=self._request.items
        )

    def _select_customers(self, summary: WorkTable, previous: Relation | None) -> tuple[Relation, Relation | None]:
        db, key = self._db, self._request.customer
        customers: Relation = db.render_subquery("datasets/live_histories:select_fingerprints", summary=summary)
        if key is None:
            self._record_figures(summary)
        else:
            customers = db.materialize_step("datasets/relations:find_customer", customers=customers, key=key)
        return find_changes(db, customers, previous) if previous else (customers, None)

    def _record_figures(self, summary: Relation) -> None:
        size = self._db.fetch_row("datasets/live_histories:measure_summary", summary=summary)
        self._reader.figures = {"lines": size.line_count, "customers": size.customer_count}
        self._reader.newest_times[self._until] = size.newest if self._has_times else self._scan.totals.newest

    def _select_purchases(self, customers: Relation | None) -> Relation:
        """Return the purchases of `customers`, or of all. An index finds them, unless lines inherit values."""
        db, source, mappings = self._db, self._source, self._mappings
        if self._numbered and self._numbered.defaults:
            purchases = self._cut_lines(self._numbered.select_lines())
            return select_customer_rows(db, purchases, customers) if customers else purchases
        if customers:
            mapping = db.materialize_step(
                "datasets/live_histories:list_customer_spellings", mapping=mappings[self._column], customers=customers
            )
            lines = db.render_subquery(
                "datasets/live_histories:select_spelled_lines",
                lines=source.table,
                mapping=mapping,
                customer_column=Sql(self._column),
            )
            source, mappings = replace(source, table=lines), mappings | {self._column: mapping}
        return self._cut_lines(NumberedLines(replace(source, is_clean=True), self._mapper, mappings).select_lines())

    def _cut_lines(self, lines: Relation) -> Relation:
        return select_before(self._db, lines, "bought_at", self._until) if self._until else lines
