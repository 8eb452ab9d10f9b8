"""Data frames, which reach DuckDB as Arrow tables."""

import hashlib
from typing import Any, cast

import pyarrow as pa

from rulescore.db.duckdb import DuckDB
from rulescore.db.runner import Runner
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, UsageError
from rulescore.files.header import make_unique_names
from rulescore.files.source import Source

FRAME_NAME = "The data frame"


def open_frame(db: Runner, frame: object, name: str = FRAME_NAME) -> Source:
    table = convert_to_arrow(frame)
    if not table.num_columns:
        raise RulescoreError(f"{name} is empty.")
    return Source(db, name, register_arrow(db, table))


def register_arrow(db: Runner, rows: pa.Table | pa.RecordBatchReader) -> Sql:
    """Expose Arrow data to DuckDB. Decimals of over 38 digits, for which it has no type, become text."""
    if any(map(pa.types.is_decimal256, rows.schema.types)):
        fields = [
            field.with_type(pa.string()) if pa.types.is_decimal256(field.type) else field for field in rows.schema
        ]
        rows = rows.cast(pa.schema(fields))
    if isinstance(rows, pa.Table):
        rows = rows.rename_columns(make_unique_names(rows.column_names))
    name = f"frame_{next(db.context.table_numbers)}"
    engine = cast("DuckDB", db.engine)
    with engine.translated():
        engine.native.register(name, rows)
    return Sql(name)


def convert_to_arrow(frame: Any) -> pa.Table:
    library = type(frame).__module__.partition(".")[0]
    try:
        if library == "pandas" and frame.ndim == 2:
            return _convert_pandas(frame)
        return pa.table(frame.collect() if library == "polars" and hasattr(frame, "collect") else frame)
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        raise UsageError(
            f"Cannot read a {type(frame).__name__} as a table ({error}). "
            "Give a file's name, or a pandas, Polars or Arrow table."
        ) from None


def compute_digest(table: pa.Table) -> str:
    """Equal tables have the same digest, at least where they were built in the same way."""
    digest = hashlib.sha256(repr(table.column_names).encode())
    for batch in table.to_batches(max_chunksize=1_000_000):
        digest.update(batch.serialize())
    for column in table.columns:
        for chunk in column.chunks if pa.types.is_dictionary(column.type) else ():
            digest.update(pa.record_batch([chunk.dictionary], names=[""]).serialize())
    return digest.hexdigest()


def _convert_pandas(frame: Any) -> pa.Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    columns = []
    for _, series in frame.items():
        dense = series.sparse.to_dense() if hasattr(series, "sparse") else series
        if len(dense) and isinstance(dense.iloc[0], frozenset | set | tuple):  # As in mlxtend's rules.
            dense = dense.map(lambda items: [*map(str, items)], na_action="ignore")
        try:
            columns.append(pa.array(dense, from_pandas=True))
        except pa.ArrowException, OverflowError:
            columns.append(pa.array(dense.astype("string")))  # Numbers mixed with text, or ids beyond 64 bits.
    # A pivot table names each column by a tuple that ends in the item.
    return pa.table(columns, names=[str(name[-1] if isinstance(name, tuple) else name) for name in frame.columns])
