"""DuckDB. A run's work tables live in an in-memory database of its own, so a crash leaves none."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Self

import duckdb
import sqlalchemy as sa
lazy import pyarrow

from rulescore.db.cancellation import get_cancellation_token, run_interruptibly
from rulescore.db.duckdb_dialect import DriverConnection
from rulescore.db.duckdb_instance import detect_full_disk, open_file_instance, open_memory_instance, override_settings
from rulescore.db.engine import BATCH_ROWS, Access, ColumnKind, Database, Row, active_settings
from rulescore.db.streaming import open_reader
from rulescore.errors import BusyError, RulescoreError, StatementError
from rulescore.options.database import Settings
from rulescore.options.types import IN_MEMORY, DatabaseTarget, Size

KINDS: dict[str, ColumnKind] = {
    "VARCHAR|ENUM.*": "text",
    "U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER": "integer",
    "FLOAT|DOUBLE": "float",
    "DECIMAL.*": "decimal",
    "DATE|TIMESTAMP.*": "time",
    "BOOLEAN": "boolean",
}
# The first three would reorder the joins or aggregates. The others cost more on small batches than they save.
REORDERING = (
    "join_order,build_side_probe_side,partial_aggregate_pushdown,"
    "join_filter_pushdown,compressed_materialization,common_subplan"
)
PERFECT_HASH_BITS = 17
"""A batch's customers are a range of ids, which a perfect hash table groups fastest."""
DENSE_GROUPING_BITS = 22
CONNECTION_SETTINGS = f"""
    set session enable_progress_bar = false;
    set session TimeZone = 'UTC';
    set session integer_division = false;
    set session ieee_floating_point_ops = true;
    set session perfect_ht_threshold = {PERFECT_HASH_BITS}
"""
AUXILIARY_MEMORY_SHARE = 0.25
MIN_AUXILIARY_MEGABYTES = 128


class DuckDB(Database):
    name = "duckdb"
    reads_files = True
    has_top_n_aggregate = True
    is_vectorized = True
    allows_nul_in_text = True
    block_bit_range = range(64, 8193)

    def __init__(self, sqlalchemy_engine: sa.Engine, settings: Settings) -> None:
        super().__init__(sqlalchemy_engine, settings)
        self._resources = ExitStack()
        self.native: duckdb.DuckDBPyConnection = self.driver.native
        get_cancellation_token().register_engine(self)

    @classmethod
    def open(cls, target: str, settings: Settings, access: Access = Access.WRITE) -> Self:
        with ExitStack() as resources:
            path = DatabaseTarget(target).path
            opening = open_file_instance(path, settings, access) if path else open_memory_instance(settings)
            instance = resources.enter_context(opening)

            def connect() -> DriverConnection:
                return DriverConnection(instance.root.cursor().execute(CONNECTION_SETTINGS))

            engine = cls(sa.create_engine("duckdb+rulescore://", creator=connect, poolclass=sa.NullPool), settings)
            engine.is_read_only = instance.is_read_only
            engine.worker_count = engine.fetch("select current_setting('threads')")[0][0]
            engine._resources = resources.pop_all()
        return engine

    @classmethod
    def open_auxiliary(cls) -> Self:
        """Open an in-memory database that runs beside the current command's, within a share of its --memory."""
        settings = active_settings.get(Settings())
        if settings.memory:
            megabytes = max(MIN_AUXILIARY_MEGABYTES, int(settings.memory.byte_count * AUXILIARY_MEMORY_SHARE / 1e6))
            settings = replace(settings, db=DatabaseTarget(IN_MEMORY), memory=Size(f"{megabytes}MB"))
        return cls.open(IN_MEMORY, settings)

    def open_connection(self) -> Self:
        sibling = type(self)(self.sqlalchemy_engine, self.settings)
        sibling.worker_count, sibling.is_read_only = self.worker_count, self.is_read_only
        return sibling

    def close(self) -> None:
        with self._resources:
            super().close()

    def execute(self, sql: str) -> int:
        return run_interruptibly(partial(super().execute, sql))

    def fetch(self, sql: str) -> Sequence[Row]:
        return run_interruptibly(partial(super().fetch, sql))

    def translate_error(self, error: BaseException) -> BaseException:
        # DuckDB converts KeyboardInterrupt into this RuntimeError.
        interrupted = isinstance(error, RuntimeError) and str(error) == "Query interrupted"
        if interrupted or isinstance(error, duckdb.InterruptException):
            return KeyboardInterrupt()
        if isinstance(error, duckdb.OutOfMemoryException):
            return RulescoreError("DuckDB ran out of memory. Raise --memory, or lower --threads.")
        if not isinstance(error, duckdb.Error):
            return error
        message = re.split(r"\n+LINE \d+:", str(error))[0].strip()
        if "attached in read-only mode" in message:
            return BusyError(f"This command has to write to {self.settings.target}, which is open read-only.")
        return detect_full_disk(message) or StatementError(message)

    @contextmanager
    def stream(self, sql: str) -> Iterator[pyarrow.RecordBatchReader]:
        with self.transaction(), _read_relation(self.native.sql(sql)) as rows:
            yield rows

    @contextmanager
    def run_user_sql(self, sql: str) -> Iterator[pyarrow.RecordBatchReader | None]:
        with self.translated():
            self.native.execute(f"set search_path = 'main,{self.schema}'")
            relation = run_interruptibly(lambda: self.native.sql(sql))
            with nullcontext() if relation is None else _read_relation(relation) as rows:
                try:
                    yield rows
                finally:
                    self.cancel()  # Otherwise closing the reader waits for the unread rows.

    def describe(self, sql: str) -> dict[str, ColumnKind]:
        return {
            column.column_name: next(
                (kind for types, kind in KINDS.items() if re.fullmatch(types, column.column_type)), "other"
            )
            for column in self.fetch(f"describe {sql}")
        }

    def start_run(self, run_id: int) -> None:
        self.execute(f"attach '{IN_MEMORY}' as {self.schema}_work_{run_id} (read_write)")

    def clear_run(self, run_id: int) -> None:
        self.execute(f"detach database if exists {self.schema}_work_{run_id}")

    def get_work_table_name(self, run_id: int, name: str) -> str:
        return f"{self.schema}_work_{run_id}.{name}"

    def create(self, table: str, sql: str, sorted_by: str | None = None) -> int:
        return self.execute(f"create table {table} as\n{sql}")

    def append(self, table: str, sql: str) -> int:
        return self.execute(f"insert into {table} by name\n{sql}")

    def ingest(self, table: str, rows: pyarrow.RecordBatchReader) -> int:
        with self._register_rows(rows) as query:
            return self.create(table, query)

    def insert_rows(self, table: str, rows: pyarrow.RecordBatchReader) -> int:
        with self._register_rows(rows) as query:
            return self.append(table, query)

    def lock(self, resource: str, shared: bool = False) -> None:
        """The lock on the file already keeps every other run out."""

    def vacuum_tables(self, tables: Sequence[str]) -> None:
        """The checkpoint at closing does this."""

    def cancel(self) -> None:
        with suppress(duckdb.ConnectionException):
            self.native.interrupt()

    @contextmanager
    def force_join_order(self) -> Iterator[None]:
        with self._override_setting("disabled_optimizers", REORDERING):
            yield

    @contextmanager
    def allow_dense_grouping(self) -> Iterator[None]:
        self.execute(f"set session perfect_ht_threshold = {DENSE_GROUPING_BITS}")
        yield  # After a failure, the connection is closed with its settings.
        self.execute(f"set session perfect_ht_threshold = {PERFECT_HASH_BITS}")

    @contextmanager
    def limit_statement_threads(self) -> Iterator[None]:
        with self._override_setting("threads", "1"):
            yield

    @contextmanager
    def _register_rows(self, rows: pyarrow.RecordBatchReader) -> Iterator[str]:
        with self.translated():
            self.native.register("arriving_rows", rows)
        try:
            yield "from arriving_rows"
        finally:
            with suppress(duckdb.Error):  # The transaction may have failed.
                self.native.unregister("arriving_rows")

    @contextmanager
    def _override_setting(self, name: str, value: str) -> Iterator[None]:
        # On a separate connection, because this one may be left in a failed transaction.
        with self.native.cursor() as other, override_settings(other, {name: value}):
            yield


@contextmanager
def _read_relation(relation: duckdb.DuckDBPyRelation) -> Iterator[pyarrow.RecordBatchReader]:
    """DuckDB's own reader ignores Ctrl-C, and turns an error after the first batch into an OSError."""

    def read_batches() -> Iterator[pyarrow.RecordBatch]:
        try:
            while (batch := run_interruptibly(lambda: next(rows, None))) is not None:
                yield batch
        except (OSError, pyarrow.ArrowException) as error:
            raise (duckdb.InterruptException if "INTERRUPT" in str(error) else duckdb.Error)(str(error)) from None

    # An unfetched result blocks its connection until the reader is closed.
    with (
        run_interruptibly(lambda: relation.to_arrow_reader(BATCH_ROWS)) as rows,
        open_reader(rows.schema, read_batches()) as reader,
    ):
        yield reader
