"""What the runner needs from an engine. Differences in SQL are macros, in sql/engines/."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, ClassVar, Literal, Protocol, Self

import sqlalchemy as sa
lazy import pyarrow

from rulescore.errors import RulescoreError
from rulescore.options.database import DEFAULT_SCHEMA, Settings

BATCH_ROWS = 16_384

active_settings: ContextVar[Settings] = ContextVar("active_settings")
"""The settings of the command that is running."""

ColumnKind = Literal["text", "integer", "float", "decimal", "time", "boolean", "other"]
"""A column's type, as far as the steps tell types apart."""


class Access(Enum):
    READ = auto()
    """The command writes only work tables, and shares a DuckDB file with other readers."""
    PREFER_WRITE = auto()
    """The command changes no result, but records its run if the database can be written."""
    WRITE = auto()


class Row(Protocol):
    """A row of a query's result, whose columns are attributes."""

    def __getattr__(self, column: str) -> Any: ...
    def __getitem__(self, index: int | slice) -> Any: ...
    def __iter__(self) -> Iterator[Any]: ...


class Engine(ABC):
    """One connection that runs SQL text."""

    name: ClassVar[str]
    """Selects the engine's macros and step overrides. Code checks the capability flags instead."""
    schema = DEFAULT_SCHEMA
    reads_files: ClassVar[bool] = False
    is_distributed: ClassVar[bool] = False
    is_multi_user: ClassVar[bool] = False
    """Whether it has roles, grants and concurrent writers."""
    has_top_n_aggregate: ClassVar[bool] = False
    """Whether max(value, n) returns the n largest values."""
    is_vectorized: ClassVar[bool] = False
    """Whether it unnests arrays faster than it joins, and aggregates much faster within the processor's cache."""
    is_row_store: ClassVar[bool] = False
    """Whether each row that it writes or groups is costly, whatever its width."""
    indexes_bulk_tables: ClassVar[bool] = False
    lowercases_unicode: ClassVar[bool] = True
    allows_nul_in_text: ClassVar[bool] = False
    float_type: ClassVar[str] = "float8"
    is_read_only = False
    """Whether stored tables cannot be written. Work tables still can."""
    worker_count: int = 1
    """How many connections execute batches in parallel."""
    unprojected_bits_per_line: ClassVar[int] = 0
    """How many bits of bitmaps it intersects in the time that projecting one line takes, where that can pay."""
    block_bit_range: ClassVar[range]
    """The allowed widths of a bitmap of baskets, in bits."""

    @staticmethod
    def quote_text(text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    @staticmethod
    def quote_name(name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    @abstractmethod
    def execute(self, sql: str) -> int:
        """Run a statement, and return how many rows it wrote."""

    @abstractmethod
    def fetch(self, sql: str) -> Sequence[Row]:
        """Return a small result, as rows whose columns are attributes."""

    @abstractmethod
    def stream(self, sql: str) -> AbstractContextManager[pyarrow.RecordBatchReader]:
        """Read a result of any size. The connection can execute nothing else until the block ends."""

    @abstractmethod
    def describe(self, sql: str) -> dict[str, ColumnKind]:
        """Return a query's columns without running it."""

    @abstractmethod
    def get_work_table_name(self, run_id: int, name: str) -> str:
        """Return the full name for one of a run's work tables."""

    @abstractmethod
    def create(self, table: str, sql: str, sorted_by: str | None = None) -> int:
        """Store a query's rows as a work table, and return the row count."""

    @abstractmethod
    def ingest(self, table: str, rows: pyarrow.RecordBatchReader) -> int:
        """Store Arrow rows as a work table, and return the row count."""

    @abstractmethod
    def force_join_order(self) -> AbstractContextManager[None]:
        """Join in the order that a step is written in, with the right side as the hash table."""

    @abstractmethod
    def cancel(self) -> None:
        """Stop the running statement, from another thread."""

    @abstractmethod
    def close(self) -> None: ...

    def allow_dense_grouping(self) -> AbstractContextManager[None]:
        """Group by keys of known ranges in an array, even one of millions of cells."""
        return nullcontext()

    def drop(self, table: str) -> None:
        self.execute(f"drop table if exists {table}")

    def append(self, table: str, sql: str) -> int:
        """Insert a query's rows into the table's columns of the same names."""
        columns = ", ".join(map(self.quote_name, self.describe(sql)))
        return self.execute(f"insert into {table} ({columns})\n{sql}")


class Database(Engine):
    """An engine that also stores the catalog: DuckDB or PostgreSQL, through SQLAlchemy."""

    def __init__(self, sqlalchemy_engine: sa.Engine, settings: Settings) -> None:
        self.sqlalchemy_engine = sqlalchemy_engine
        self.settings = settings
        self.schema = settings.schema
        with self.translated():
            self.connection = sqlalchemy_engine.connect().execution_options(schema_translate_map={None: self.schema})

    @abstractmethod
    def translate_error(self, error: BaseException) -> BaseException:
        """Turn the driver's error into the user's; return any other error as it is."""

    @abstractmethod
    def insert_rows(self, table: str, rows: pyarrow.RecordBatchReader) -> int:
        """Insert Arrow rows into the table's columns of the same names, and return the row count."""

    @abstractmethod
    def open_connection(self) -> Self:
        """Open another connection to the same database."""

    @abstractmethod
    def limit_statement_threads(self) -> AbstractContextManager[None]:
        """Execute each statement on one thread, so that parallel batches get a core each."""

    @abstractmethod
    def start_run(self, run_id: int) -> None:
        """Mark the run as alive until this process ends, and prepare for its work tables."""

    @abstractmethod
    def clear_run(self, run_id: int) -> None:
        """Drop every work table of a run."""

    @abstractmethod
    def lock(self, resource: str, shared: bool = False) -> None:
        """Lock `resource` against other runs until this connection closes, or raise BusyError."""

    @abstractmethod
    def vacuum_tables(self, tables: Sequence[str]) -> None:
        """After a large change to stored tables, refresh their statistics and reuse their dead space."""

    @abstractmethod
    def run_user_sql(self, sql: str) -> AbstractContextManager[pyarrow.RecordBatchReader | None]:
        """Run any statement, with the views on the search path. Yield None for a statement without rows."""

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except RulescoreError:
            raise
        except Exception as error:
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) and error.orig else error
            raise self.translate_error(cause) from None

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Commit everything inside at once. A nested block joins the enclosing transaction."""
        with self.translated():
            if self.connection.in_transaction():
                yield self.connection
            else:
                with self.connection.begin():
                    yield self.connection

    @property
    def driver(self) -> Any:
        return self.connection.connection.driver_connection

    def execute(self, sql: str) -> int:
        with self.transaction() as connection:
            result = connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
            # DuckDB reports the count as a row of its own.
            count = result.scalar() if result.returns_rows else result.rowcount
            return max(count, 0) if isinstance(count, int) else 0

    def fetch(self, sql: str) -> Sequence[Row]:
        with self.transaction() as connection:
            return connection.exec_driver_sql(sql, execution_options={"no_parameters": True}).all()

    def close(self) -> None:
        self.connection.close()
