"""Pass Arrow batches between engines without losing the producer's errors."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

lazy import pyarrow


@contextmanager
def open_reader(schema: pyarrow.Schema, batches: Iterable[pyarrow.RecordBatch]) -> Iterator[pyarrow.RecordBatchReader]:
    """Yield a reader of `batches`. If they raise, the block raises that error, however its consumer wrapped it."""
    failures: list[BaseException] = []

    def record_failure() -> Iterator[pyarrow.RecordBatch]:
        try:
            yield from batches
        except (Exception, KeyboardInterrupt) as error:
            failures.append(error)
            raise

    try:
        yield pyarrow.RecordBatchReader.from_batches(schema, record_failure())
    except Exception:
        if failures:
            raise failures[0] from None
        raise
