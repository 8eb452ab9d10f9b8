"""Render, execute, time and cancel the steps of sql/."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any

lazy import pyarrow

from rulescore.db.cancellation import SIGNAL_POLL, CancellationToken
from rulescore.db.catalog import Catalog
from rulescore.db.engine import ColumnKind, Database, Engine, Row
from rulescore.db.tables.record import Record
from rulescore.db.templates import Sql, render
from rulescore.options.types import IN_MEMORY
lazy from rulescore.db.duckdb import DuckDB
lazy from rulescore.db.spark import Spark


@dataclass(eq=False)
class WorkTable:
    """A table that lasts until its scope or its run ends. In a step, it renders as its name."""

    name: Sql
    db: Runner
    row_count: int = 0

    def __sql__(self) -> Sql:
        return self.name


type Relation = Sql | WorkTable
"""Whatever can follow FROM: a table's name, a subquery in parentheses, or a work table."""


@dataclass(frozen=True)
class IdRange:
    """Consecutive ids, including both ends."""

    first: int
    last: int


@dataclass
class StepTotal:
    statements: int = 0
    rows: int = 0
    seconds: float = 0


@dataclass
class TableScope:
    """The work tables that are dropped when a block of `Runner.open_table_scope` ends."""

    tables: list[WorkTable] = field(default_factory=list)
    kept: list[WorkTable] = field(default_factory=list)

    def keep(self, table: WorkTable) -> WorkTable:
        """Pass `table` to the enclosing scope, and return it."""
        self.kept.append(table)
        return table


@dataclass
class RunContext:
    """What the connections of one run share: its id, its timings and its callbacks."""

    on_sql: Callable[[str], None] = lambda sql: None
    on_progress: Callable[[str, float | None], None] = lambda activity, share: None
    cancellation_token: CancellationToken = field(default_factory=CancellationToken)
    run_id: int = 0
    command: str = ""
    job: str | None = None
    steps: dict[str, StepTotal] = field(default_factory=dict)
    table_numbers: Iterator[int] = field(default_factory=lambda: count(1))
    table_scope: TableScope = field(default_factory=TableScope)
    resources: ExitStack = field(default_factory=ExitStack)


class Runner:
    """Executes steps on one connection. `values` are the variables of the step's template."""

    def __init__(self, engine: Engine, context: RunContext) -> None:
        self.engine = engine
        self.context = context

    def render(self, step: str, /, **values: object) -> Sql:
        return render(self.engine, step, values)

    def render_subquery(self, step: str, /, **values: object) -> Sql:
        return Sql(f"(\n{self.render(step, **values)}\n)")

    def select_stored_rows(self, record_type: type[Record], /, **where: object) -> Sql:
        """Return a subquery of the rows of a stored table whose columns equal `where`."""
        return self.render_subquery("catalog:select_stored_rows", table=Sql(record_type.table.name), where=where)

    def execute(self, step: str, /, **values: object) -> int:
        return self._write_step(step, values, self.engine.execute)

    def insert_step(self, target: Relation | type[Record], step: str, /, **values: object) -> int:
        """Insert a step's rows into a table, matching columns by name. Return the row count."""
        match target:
            case WorkTable():
                name = target.name
            case Sql():
                name = target
            case _:
                name = Sql(f"{self.engine.schema}.{target.table.name}")
        row_count = self._write_step(step, values, lambda sql: self.engine.append(name, sql), f"insert into {name}")
        if isinstance(target, WorkTable):
            target.row_count += row_count
        return row_count

    def materialize_step(self, step: str, sorted_by: str | None = None, /, **values: object) -> WorkTable:
        """Store a step's rows in a work table. `sorted_by` names a column that is later read in ranges."""
        table = self._allocate_table(step)
        table.row_count = self._write_step(
            step, values, lambda sql: self.engine.create(table.name, sql, sorted_by), f"create table {table.name} as"
        )
        return table

    def materialize_partitions(self, step: str, partitions: Sequence[IdRange], /, **values: object) -> WorkTable:
        """Execute `step` once per partition, in parallel. Small hash tables need no merging."""
        if len(partitions) <= 2 or self.engine.is_distributed:  # Two partitions would not balance the load.
            return self.materialize_step(step, partition=IdRange(partitions[0].first, partitions[-1].last), **values)
        query = self.render(step, partition=partitions[0], **values)
        table = self.materialize_step("catalog:limit_rows", query=query, limit=0)
        table.row_count = self.execute_batches(
            None, partitions, lambda worker, each: worker.insert_step(table.name, step, partition=each, **values)
        )
        return table

    def split_into_ranges(self, costs: Relation, budget: float) -> list[IdRange]:
        """Split a relation of key and cost into consecutive ranges that each cost about `budget`."""
        rows = self.fetch_rows("catalog:split_into_ranges", costs=costs, budget=budget)
        return [IdRange(row.first, row.last) for row in rows]

    def fetch_rows(self, step: str, /, **values: object) -> Sequence[Row]:
        """Return a small result."""
        sql = self.render(step, **values)
        with self._time_step(step, sql) as total:
            rows = self.engine.fetch(sql)
            total.rows += len(rows)
        return rows

    def fetch_row(self, step: str, /, **values: object) -> Row:
        return self.fetch_rows(step, **values)[0]

    def fetch_scalar(self, step: str, /, **values: object) -> Any:
        return self.fetch_row(step, **values)[0]

    @contextmanager
    def stream(self, step: str, /, **values: object) -> Iterator[pyarrow.RecordBatchReader]:
        sql = self.render(step, **values)
        with self._time_step(step, sql), self.engine.stream(sql) as rows:
            yield rows

    def describe_columns(self, relation: Relation) -> dict[str, ColumnKind]:
        return self.engine.describe(self.render("catalog:select_all", relation=relation))

    def ingest(self, rows: pyarrow.RecordBatchReader, name: str = "rows") -> WorkTable:
        table = self._allocate_table(name)
        with self._time_step(f"copy {name}", f"-- Copy rows into {table.name}") as total:
            table.row_count = self.engine.ingest(table.name, rows)
            total.rows += table.row_count
        return table

    def transfer_table(self, table: WorkTable) -> WorkTable:
        """Return `table` if it is on this engine, and otherwise a copy that is."""
        return table if self.can_read(table.db) else self.copy_relation(table.db, table)

    def transfer_relation(self, source: Runner, relation: Relation) -> Relation:
        """Return a relation of `source` as one that this engine can read."""
        return relation if self.can_read(source) else self.copy_relation(source, relation)

    def copy_relation(self, source: Runner, relation: Relation) -> WorkTable:
        return self.copy_step(source, "catalog:select_all", relation=relation)

    def copy_step(self, source: Runner, step: str, /, **values: object) -> WorkTable:
        """Execute a step on `source`, into a work table of this engine. Another engine is only read."""
        if self.can_read(source):
            return self.materialize_step(step, **values)
        with source.stream(step, **values) as rows:
            return self.ingest(rows)

    def can_read(self, source: Runner) -> bool:
        """Whether both runners are connected to one database. A run has at most one of each engine."""
        return type(source.engine) is type(self.engine)

    @contextmanager
    def open_table_scope(self) -> Iterator[TableScope]:
        """Drop the work tables that the block creates on any engine, except those passed to `keep`."""
        outer = self.context.table_scope
        scope = self.context.table_scope = TableScope()
        try:
            yield scope
        finally:
            self.context.table_scope = outer
        outer.tables += scope.kept
        self.drop_tables(*(table for table in scope.tables if table not in scope.kept))

    def drop_tables(self, *relations: Relation) -> None:
        """Drop work tables before their scope ends. Other relations are ignored."""
        for relation in relations:
            if isinstance(relation, WorkTable):
                relation.db.engine.drop(relation.name)

    def announce_statement(self, sql: str) -> None:
        """Show a statement that is about to be executed, unless the run has been cancelled."""
        self.context.cancellation_token.raise_if_cancelled()
        self.context.on_sql(sql)

    def report_progress(self, activity: str, share: float | None = None) -> None:
        self.context.on_progress(activity, share)

    def execute_batches[T](self, activity: str | None, batches: Sequence[T], work: Callable[[Runner, T], int]) -> int:
        """Call `work` for each batch, on one connection per core, and return the sum of its results."""
        database = self.engine
        assert isinstance(database, Database), "A distributed engine partitions its statements itself."
        queue: SimpleQueue[T] = SimpleQueue()
        for batch in batches:
            queue.put(batch)
        is_stopped = False

        def drain_queue(engine: Database) -> int:
            total = 0
            with engine.transaction():
                while not is_stopped:
                    try:
                        batch = queue.get_nowait()
                    except Empty:
                        break
                    if activity:
                        self.report_progress(activity, 1 - (queue.qsize() + 1) / len(batches))
                    total += work(Runner(engine, self.context), batch)
            return total

        with ExitStack() as stack:
            worker_count = max(1, min(database.worker_count, len(batches)))
            engines = [stack.enter_context(closing(database.open_connection())) for _ in range(worker_count)]
            for engine in engines:
                stack.enter_context(engine.force_join_order())
            if worker_count > 1:
                stack.enter_context(database.limit_statement_threads())
            pool = stack.enter_context(ThreadPoolExecutor(worker_count))
            futures = [pool.submit(copy_context().run, drain_queue, engine) for engine in engines]
            try:
                total, running = 0, set(futures)
                while running:
                    finished, running = wait(running, SIGNAL_POLL, FIRST_EXCEPTION)
                    total += sum(future.result() for future in finished)
                return total
            finally:
                is_stopped = True
                # A statement that is just starting misses a cancellation.
                while busy := [engine for engine, future in zip(engines, futures, strict=True) if not future.done()]:
                    for engine in busy:
                        engine.cancel()
                    wait(futures, SIGNAL_POLL)

    def _allocate_table(self, step: str) -> WorkTable:
        name = f"{step.rpartition(':')[2]}_{next(self.context.table_numbers)}"
        table = WorkTable(Sql(self.engine.get_work_table_name(self.context.run_id, name)), self)
        self.context.table_scope.tables.append(table)
        return table

    def _write_step(self, step: str, values: dict[str, object], send: Callable[[str], int], heading: str = "") -> int:
        sql = self.render(step, **values)
        with self._time_step(step, f"{heading}\n{sql}".strip()) as total:
            row_count = send(sql)
            total.rows += row_count
        return row_count

    @contextmanager
    def _time_step(self, step: str, sql: str) -> Iterator[StepTotal]:
        self.announce_statement(f"-- {step}\n{sql}")
        total = self.context.steps.setdefault(step, StepTotal())
        started = time.perf_counter()
        try:
            yield total
        finally:
            total.statements += 1
            total.seconds += time.perf_counter() - started


class SparkRunner(Runner):
    engine: Spark

    @contextmanager
    def publishing(self, sql: Sql, table: str | None, directory: str | None) -> Iterator[tuple[Sql, str]]:
        with self._time_step("publish", sql), self.engine.publishing(sql, table, directory) as written:
            yield written


class CatalogRunner(Runner):
    """A runner on the database that stores datasets, models, scorings and runs."""

    engine: Database

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.engine)

    @cached_property
    def local(self) -> Runner:
        """The engine that reads files: this one, or an in-memory DuckDB beside PostgreSQL."""
        if self.engine.reads_files:
            return self
        engine = self.context.resources.enter_context(closing(DuckDB.open(IN_MEMORY, self.engine.settings)))
        engine.start_run(self.context.run_id)
        return Runner(engine, self.context)

    @cached_property
    def spark(self) -> SparkRunner:
        """The cluster that holds the datasets which were loaded with --spark."""
        engine = self.context.resources.enter_context(closing(Spark(self.engine.settings.spark)))
        return SparkRunner(engine, self.context)

    def insert_table(self, record_type: type[Record], table: WorkTable) -> int:
        """Insert a work table of any engine into a stored table, matching columns by name, without a local copy."""
        if self.can_read(table.db):
            return self.insert_step(record_type, "catalog:select_all", relation=table)
        name = f"{self.engine.schema}.{record_type.table.name}"
        with (
            table.db.stream("catalog:select_all", relation=table) as rows,
            self._time_step(f"copy {record_type.table.name}", f"-- Copy rows into {name}") as total,
        ):
            row_count = self.engine.insert_rows(name, rows)
            total.rows += row_count
        return row_count

    def transaction(self) -> AbstractContextManager[object]:
        """Publish everything in the block atomically. On DuckDB, the block cannot create work tables."""
        return self.engine.transaction()

    def lock(self, kind: str, name: str, shared: bool = False) -> None:
        """Lock a dataset, model or scoring against other runs until this run ends."""
        self.engine.lock(f'{kind} "{name}"', shared)
