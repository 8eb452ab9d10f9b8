"""PostgreSQL. Work tables are unlogged, since temporary ones are never scanned in parallel."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Self

import psycopg
lazy import pyarrow

from rulescore.db.cancellation import get_cancellation_token
from rulescore.db.engine import ColumnKind, Database, Row
from rulescore.db.postgres_server import Server
from rulescore.db.streaming import open_reader
from rulescore.db.templates import render
from rulescore.errors import BusyError, RulescoreError, StatementError
from rulescore.options.database import Settings
lazy from rulescore.db import postgres_arrow

KINDS: dict[str, ColumnKind] = {
    **dict.fromkeys(["text", "varchar", "bpchar", "name"], "text"),
    **dict.fromkeys(["int2", "int4", "int8"], "integer"),
    **dict.fromkeys(["float4", "float8"], "float"),
    **dict.fromkeys(["date", "timestamp", "timestamptz"], "time"),
    "numeric": "decimal",
    "bool": "boolean",
}
SESSION_SETTINGS = frozendict(
    # Speed.
    work_mem="128MB",
    jit="off",
    default_statistics_target="20",
    client_min_messages="warning",
    # The meaning of statements and the format of values.
    timezone="UTC",
    datestyle="ISO, MDY",
    intervalstyle="postgres",
    extra_float_digits="1",
    bytea_output="hex",
    array_nulls="on",
    quote_all_identifiers="off",
    standard_conforming_strings="on",
    transform_null_equals="off",
    default_transaction_isolation="read committed",
    # A statement fails where a row-level security policy would hide rows from it.
    row_security="off",
    # A live run keeps its locks, and a vanished machine loses them.
    idle_session_timeout="0",
    idle_in_transaction_session_timeout="0",
    tcp_keepalives_idle="60",
    tcp_keepalives_interval="10",
    tcp_keepalives_count="6",
)
MIN_LOCK_TIMEOUT = 5
"""Seconds. Runs block each other briefly, as when they reserve ids, even with --wait 0."""
MAX_TIMEOUT_MILLISECONDS = 2**31 - 1
JOIN_ORDER_SETTINGS = frozendict(
    join_collapse_limit="1", enable_nestloop="off", enable_mergejoin="off", enable_sort="off"
)
"""The planner expects few rows from these steps, and would sort millions to group them."""


class Postgres(Database):
    name = "postgres"
    is_multi_user = True
    is_row_store = True
    indexes_bulk_tables = True
    lowercases_unicode = False
    unprojected_bits_per_line = 1000
    block_bit_range = range(64, 2049)

    def __init__(self, server: Server, settings: Settings) -> None:
        self._server, self._is_cancelled = server, False
        super().__init__(server.sqlalchemy_engine, settings)
        self._session: psycopg.Connection[tuple[object, ...]] = self.driver
        self.worker_count = settings.threads or min(4, os.cpu_count() or 1)
        try:
            with self.translated():
                self._configure_session()
        except BaseException:
            self.close()
            raise
        get_cancellation_token().register_engine(self)

    def open_connection(self) -> Self:
        return type(self)(self._server, self.settings)

    def close(self) -> None:
        # A pooler keeps the session, and even a direct session outlives its connection briefly.
        try:
            with suppress(psycopg.Error):
                self._session.rollback()
                self._session.autocommit = True
                self._session.execute("select pg_advisory_unlock_all(); reset all")
        finally:
            self.connection.invalidate()
            super().close()

    def translate_error(self, error: BaseException) -> BaseException:
        if self._is_cancelled and isinstance(error, psycopg.errors.QueryCanceled):
            return KeyboardInterrupt()
        return self._server.translate_error(error, self.schema) if isinstance(error, psycopg.Error) else error

    def can_write(self) -> bool:
        """Whether this session may write to the workspace's schema."""
        return bool(self.fetch(render(self, "catalog:check_write_access", {}))[0][0])

    def fetch(self, sql: str) -> Sequence[Row]:
        return super().fetch(self._bind_tables(sql))

    @contextmanager
    def stream(self, sql: str) -> Iterator[pyarrow.RecordBatchReader]:
        with self.transaction(), self._session.cursor() as cursor:
            columns = self._describe_query(sql)
            with (
                cursor.copy(f"copy (\n{self._bind_tables(sql)}\n) to stdout (format csv)"),
                closing(postgres_arrow.read_copy(self._session, columns)) as batches,
            ):
                rows = postgres_arrow.convert_batches(batches, columns)
                with open_reader(rows.schema, rows) as reader:
                    yield reader
                    deque(batches, maxlen=0)  # The connection is busy until the last row has been read.

    @contextmanager
    def run_user_sql(self, sql: str) -> Iterator[pyarrow.RecordBatchReader | None]:
        self.execute(render(self, "catalog:prepare_user_session", {}))
        with self._autocommit() as connection, connection.cursor() as cursor:
            cursor.execute(sql).set_result(-1)
            if not cursor.description or not cursor.pgresult:
                yield None
                return
            rows = postgres_arrow.convert_batches(postgres_arrow.read_result(cursor.pgresult), cursor.description)
            with open_reader(rows.schema, rows) as reader:
                yield reader

    def describe(self, sql: str) -> dict[str, ColumnKind]:
        return {each.name: KINDS.get(each.type_display.split("(")[0], "other") for each in self._describe_query(sql)}

    def start_run(self, run_id: int) -> None:
        self.execute(f"select pg_advisory_lock(cast(cast('{self.schema}' as regnamespace) as integer), {run_id})")

    def clear_run(self, run_id: int) -> None:
        # In one order, since two runs may clean up after a third.
        if tables := [row.name for row in self.fetch(render(self, "catalog:list_work_tables", {"run_id": run_id}))]:
            self.drop(", ".join(sorted(tables)))

    def get_work_table_name(self, run_id: int, name: str) -> str:
        return f"{self.schema}.work_{run_id}_{name}"

    def create(self, table: str, sql: str, sorted_by: str | None = None) -> int:
        with self.transaction():
            row_count = self.execute(f"create unlogged table {table} with (autovacuum_enabled = off) as\n{sql}")
            self._revoke_default_grants(table)
        if sorted_by:
            self.execute(f"create index on {table} using brin ({sorted_by}) with (pages_per_range = 16)")
        self.execute(f"analyze {table}")
        return row_count

    def ingest(self, table: str, rows: pyarrow.RecordBatchReader) -> int:
        columns = [
            f"{self.quote_name(field.name)} {postgres_arrow.get_postgres_type(field.type, field.name)}"
            for field in rows.schema
        ]
        with self.transaction():
            self.execute(f"create unlogged table {table} ({', '.join(columns)}) with (autovacuum_enabled = off)")
            self._revoke_default_grants(table)
            row_count = self.insert_rows(table, rows, freeze=True)
        self.execute(f"analyze {table}")
        return row_count

    def insert_rows(self, table: str, rows: pyarrow.RecordBatchReader, freeze: bool = False) -> int:
        columns = ", ".join(map(self.quote_name, rows.schema.names))
        with self.transaction(), self._session.cursor() as cursor:
            with cursor.copy(f"copy {table} ({columns}) from stdin (format csv, freeze {freeze})") as copy:
                for chunk in postgres_arrow.encode_csv(rows):
                    copy.write(chunk)
            return cursor.rowcount

    def lock(self, resource: str, shared: bool = False) -> None:
        function = "pg_advisory_lock_shared" if shared else "pg_advisory_lock"
        try:
            with self.transaction():
                self.execute(f"set local lock_timeout = {_convert_timeout(self.settings.wait)}")
                self.execute(f"select {function}(hashtextextended({self.quote_text(f'{self.schema} {resource}')}, 0))")
        except BusyError:
            raise BusyError(f"Another run is using {resource}. Try again later, or raise --wait.") from None

    def vacuum_tables(self, tables: Sequence[str]) -> None:
        # Truncating would lock readers out for a moment, and the next run refills the space anyway.
        # The result is published by now, so a failure here is not the run's.
        with suppress(RulescoreError), self._autocommit() as connection:
            names = ", ".join(f"{self.schema}.{table}" for table in tables)
            connection.execute(f"vacuum (analyze, skip_locked, truncate false) {names}")

    def cancel(self) -> None:
        self._is_cancelled = True
        with suppress(psycopg.Error):
            self._session.cancel_safe(timeout=5)

    @contextmanager
    def force_join_order(self) -> Iterator[None]:
        self.execute("; ".join(f"set {name} = {value}" for name, value in JOIN_ORDER_SETTINGS.items()))
        yield  # After a failure, the connection is closed with its settings.
        self.execute("; ".join(f"reset {name}" for name in JOIN_ORDER_SETTINGS))

    @contextmanager
    def limit_statement_threads(self) -> Iterator[None]:
        yield

    def _configure_session(self) -> None:
        # Without a timeout, a statement that waits for a table would queue every later reader behind it.
        values = SESSION_SETTINGS | {"lock_timeout": _convert_timeout(max(self.settings.wait, MIN_LOCK_TIMEOUT))}
        self.execute("; ".join(f"set {name} = '{value}'" for name, value in values.items()))
        self.execute(render(self, "catalog:prefer_system_catalog", {}))
        with suppress(StatementError):  # A server on Windows cannot notice that a client has died.
            self.execute("set client_connection_check_interval = '500ms'")

    @cached_property
    def _default_grantees(self) -> str:
        return ", ".join(row.grantee for row in self.fetch(render(self, "catalog:list_default_grantees", {})))

    def _revoke_default_grants(self, table: str) -> None:
        """Keep a new table private, whatever ALTER DEFAULT PRIVILEGES grants. Call it in the creating transaction."""
        if self._default_grantees:
            self.execute(f"revoke all on {table} from {self._default_grantees}")

    def _bind_tables(self, sql: str, with_rows: bool = True) -> str:
        """Return a query that can be executed by itself. Work tables on the server need no binding."""
        return sql

    def _describe_query(self, sql: str) -> list[psycopg.Column]:
        query = f"select * from (\n{self._bind_tables(sql, with_rows=False)}\n) as described limit 0"
        with self.transaction():
            return self._session.execute(query).description or []

    @contextmanager
    def _autocommit(self) -> Iterator[psycopg.Connection[tuple[object, ...]]]:
        with self.translated():
            self._session.autocommit = True
            try:
                yield self._session
            finally:
                with suppress(psycopg.Error):
                    self._session.autocommit = False


def _convert_timeout(seconds: float) -> int:
    """Return the value of a timeout setting, in which 0 would mean no timeout."""
    return int(min(max(1, seconds * 1000), MAX_TIMEOUT_MILLISECONDS))
