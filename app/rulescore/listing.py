"""Turn a query into a result, or into a file."""

lazy import pyarrow as pa

from rulescore.db.runner import Runner
from rulescore.errors import format_count
from rulescore.options.base import Listing
from rulescore.results import Result
lazy from rulescore.files.writers import write_rows


def list_rows(db: Runner, step: str, options: Listing, /, **values: object) -> Result:
    """Run a step as a listing verb's options ask."""
    query = db.render(step, **values)
    with db.stream("catalog:limit_rows", query=query, limit=options.limit) as rows:
        return deliver_rows(rows, options)


def deliver_rows(rows: pa.RecordBatchReader, options: Listing) -> Result:
    """Return the rows, or write them to --output."""
    if options.limit is not None:
        rows = _limit_batches(rows, options.limit)
    if not options.output:
        return Result(rows.read_all())
    count = write_rows(rows, options.output, raw=options.raw)
    note = f"Wrote {format_count(count, 'row')} to {options.output}."
    return Result(summary={"rows": count, "output": options.output}, notes=[note])


def _limit_batches(rows: pa.RecordBatchReader, limit: int) -> pa.RecordBatchReader:
    batches = []
    for batch in rows:
        batches.append(batch.slice(0, limit))
        limit -= len(batch)
        if limit <= 0:
            break
    return pa.RecordBatchReader.from_batches(rows.schema, batches)
