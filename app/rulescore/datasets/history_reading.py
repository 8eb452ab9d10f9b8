"""Read the histories of any dataset: from its normalized lines, or else from its live source."""

from dataclasses import replace

from rulescore.datasets.attributes import select_attributes
from rulescore.datasets.contents import Contents, Projection, select_customer_rows
from rulescore.datasets.histories import (
    Histories,
    HistoryRequest,
    find_changes,
    group_lines,
    list_pairs,
    list_purchases,
    needs_flags,
    select_last_sales,
    sort_rows,
)
from rulescore.datasets.live import LiveReader
from rulescore.datasets.live_histories import LiveHistoryReader
from rulescore.datasets.relations import Dataset, select_before, select_returned_items
from rulescore.db.runner import Relation


def read_histories(dataset: Dataset, request: HistoryRequest, previous: Relation | None = None) -> Histories:
    """With `previous` (customer, fingerprint; on the catalog database), return only changed and new customers."""
    db, reader, until = dataset.db, dataset.reader, dataset.until
    if previous and reader:
        previous = db.transfer_relation(reader.catalog_db, previous)
    if reader is None or reader.has_contents:
        contents = Contents(dataset.lines, dataset.items, dataset.customers, dataset.statistics, dataset.returns, None)
        return _read_contents(dataset, contents, dataset.attributes, dataset.returned_items, request, previous)
    projection = Projection(
        baskets=request.with_purchases,
        times=bool(request.trigger_since or request.owned_since or request.with_purchases or until),
        values=False,
        labels=request.customer is not None or not isinstance(reader, LiveReader),
        collapsed_weights=True,
    )
    # A fingerprint of dated purchases depends on the baskets, so it needs normalized lines.
    needs_normalization = db.engine.is_distributed or (request.with_purchases and request.customer is None)
    if isinstance(reader, LiveReader) and not needs_normalization:
        with reader.scan(projection, request.customer, until) as scan:
            return LiveHistoryReader(reader, scan, request, until).read(previous)
    # last_sales needs the times.
    contents = reader.read(replace(projection, times=True), request.customer, request.items)
    if until:
        returns = contents.returns and select_before(db, contents.returns, "returned_at", until)
        contents = replace(contents, lines=select_before(db, contents.lines, "bought_at", until), returns=returns)
    attributes = select_attributes(db, contents.attribute_history, until)
    returned_items = select_returned_items(db, contents.lines, contents.returns)
    return _read_contents(dataset, contents, attributes, returned_items, request, previous)


def _read_contents(
    dataset: Dataset,
    contents: Contents,
    attributes: Relation | None,
    returned_items: Relation | None,
    request: HistoryRequest,
    previous: Relation | None,
) -> Histories:
    """Read histories from normalized lines. Those that are already one sorted row per pair are not copied."""
    db, lines, customers = dataset.db, contents.lines, contents.customers
    if request.customer is not None:
        customers = db.materialize_step("datasets/relations:find_customer", customers=customers, key=request.customer)
        lines = select_customer_rows(db, lines, customers)
    if dataset.until:
        customers = db.materialize_step(
            "datasets/histories:select_known_customers",
            customers=customers,
            lines=lines,
            attributes=attributes,
        )
    hashes = db.materialize_step("datasets/histories:hash_items", items=contents.items, requested=request.items)
    last_sales = None
    if dataset.record.has_times and request.customer is None:
        last_sales = select_last_sales(db, lines, contents.items, hashes)
    attributes = list_pairs(db, attributes, hashes, customers)
    returned_items = list_pairs(db, returned_items, hashes, customers)
    purchases = list_purchases(db, lines, hashes, returned_items) if request.with_purchases else None
    has_flags, line_count = needs_flags(request, returned_items), contents.statistics.n_lines
    is_grouped = not contents.statistics.customer_repeats and (dataset.is_sorted_by_customer or previous)
    if has_flags or attributes or request.customer is not None or not is_grouped:
        lines = group_lines(db, lines, hashes, attributes, returned_items, request, is_sorted=not previous)
        line_count = lines.row_count
    fingerprints = db.render_subquery(
        "datasets/histories:compute_fingerprints",
        customers=customers,
        lines=lines,
        hashes=hashes,
        purchases=purchases,
        request=request,
        has_flags=has_flags,
    )
    if not previous:
        return Histories(
            db, lines, fingerprints, customers, contents.items, line_count, has_flags, purchases, None, last_sales
        )
    customers, stale_customers = find_changes(db, fingerprints, previous)
    lines = sort_rows(db, select_customer_rows(db, lines, customers))
    purchases = purchases and sort_rows(db, select_customer_rows(db, purchases, customers))
    return Histories(
        db,
        lines,
        customers,
        customers,
        contents.items,
        lines.row_count,
        has_flags,
        purchases,
        stale_customers,
        last_sales,
    )
