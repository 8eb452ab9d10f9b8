"""Spark SQL, for the steps that read purchases. It stores no catalog."""

import os
import re
import uuid
from collections import namedtuple
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
lazy from py4j.protocol import Py4JError
lazy from pyspark.errors import PySparkException
lazy from pyspark.sql import DataFrame, SparkSession

from rulescore.db.cancellation import get_cancellation_token
from rulescore.db.engine import ColumnKind, Engine, Row
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, StatementError, UsageError
from rulescore.options.types import SparkTarget

KINDS: dict[str, ColumnKind] = {
    "string|(var)?char.*": "text",
    "(tiny|small|big)?int": "integer",
    "float|double": "float",
    "decimal.*": "decimal",
    "date|timestamp.*": "time",
    "boolean": "boolean",
}
RUN_SETTINGS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.variable.substitute": "false",  # Or ${…} in a user's text would be replaced.
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "false",
}
"""Set for the length of a run; a user's own session gets its values back."""
OWNER_MARKER = "_rulescore"
"""A file of this name, or a table property, says that rulescore wrote a directory or table and may replace it."""


class Spark(Engine):
    """A work table is a Parquet directory, which cuts the lineage and outlives a lost worker.

    One that is read by a key is cached in partitions of that key instead, and rebuilt from those directories if lost.
    """

    name = "spark"
    is_distributed = True
    float_type = "double"
    block_bit_range = range(64, 65)

    def __init__(self, master: SparkTarget | None) -> None:
        self.session = _open_session(master)
        # A caller who passes a session can use its tables for as long as it lives.
        self._has_temporary_catalog = (
            isinstance(master, str) and self.session.conf.get("spark.sql.catalogImplementation") == "in-memory"
        )
        self._settings = {name: self.session.conf.get(name) for name in RUN_SETTINGS}
        for name, value in RUN_SETTINGS.items():
            self.session.conf.set(name, value)
        self._id = f"rulescore_{uuid.uuid4().hex[:12]}"
        self.warehouse = self.session.conf.get("spark.sql.warehouse.dir")
        self._views: list[str] = []
        self.session.sparkContext.addJobTag(self._id)
        get_cancellation_token().register_engine(self)

    @staticmethod
    def quote_text(text: str) -> str:
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"

    @staticmethod
    def quote_name(name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def quote_parquet_path(self, path: str) -> Sql:
        return Sql(f"parquet.{self.quote_name(make_absolute(path))}")

    def quote_source(self, name: str) -> Sql:
        """A Parquet file or directory, or a catalog table as a user typed it."""
        if is_path(name):
            return self.quote_parquet_path(name)
        parts = re.findall(r"`((?:[^`]|``)+)`|\"([^\"]+)\"|([^.]+)", name)
        return Sql(".".join(self.quote_name(tick.replace("``", "`") or quoted or bare) for tick, quoted, bare in parts))

    def execute(self, sql: str) -> int:
        with self._translate_errors():
            self.session.sql(sql)
        return 0

    def fetch(self, sql: str) -> Sequence[Row]:
        with self.stream(sql) as reader:
            row = namedtuple("row", reader.schema.names, rename=True)  # type: ignore[misc]
            return [cast(Row, row(*values.values())) for values in reader.read_all().to_pylist()]

    @contextmanager
    def stream(self, sql: str) -> Iterator[pa.RecordBatchReader]:
        with self._translate_errors():
            table = self.session.sql(sql).toArrow()
        naive = [
            each.with_type(pa.timestamp("us")) if pa.types.is_timestamp(each.type) else each for each in table.schema
        ]
        yield table.cast(pa.schema(naive)).to_reader()

    def describe(self, sql: str) -> dict[str, ColumnKind]:
        with self._translate_errors():
            return {
                name: next((kind for types, kind in KINDS.items() if re.fullmatch(types, type)), "other")
                for name, type in self.session.sql(sql).dtypes
            }

    def get_work_table_name(self, run_id: int, name: str) -> str:
        return f"{self._id}_{name}"

    def create(self, table: str, sql: str, sorted_by: str | None = None) -> int:
        self._views.append(table)
        with self._translate_errors():
            rows = self.session.sql(sql)
            if sorted_by:
                rows = rows.repartition(sorted_by).persist()
                count: int = rows.count()
            else:
                directory = f"{self.warehouse}/{self._id}/{table}"
                count = self._write_parquet(rows, directory)
                rows = self.session.read.schema(rows.schema).parquet(directory)
            rows.createTempView(table)
        return count

    def ingest(self, table: str, rows: pa.RecordBatchReader) -> int:
        data = rows.read_all()
        self._views.append(table)
        with self._translate_errors():
            self.session.createDataFrame(data).createTempView(table)
        return len(data)

    def drop(self, table: str) -> None:
        """Directories stay until the run ends, since a cached table may have to be rebuilt from them."""

    @contextmanager
    def force_join_order(self) -> Iterator[None]:
        yield

    @contextmanager
    def publishing(self, sql: str, table: str | None, directory: str | None) -> Iterator[tuple[Sql, str]]:
        """Write a query's rows next to a table or Parquet directory, and swap them in if the body succeeds.

        Yields the SQL that reads the new rows now, and the directory where they will be.
        """
        directory = directory and make_absolute(directory)
        draft = f"{directory}.{self._id}" if directory else f"{self.warehouse}/{self._id}_published"
        with self._translate_errors():
            old = self._find_owned_directory(directory) if directory else self._find_owned_table(table or "")
            try:
                self._write_parquet(self.session.sql(sql), draft)
                self._get_file_system(draft).createNewFile(self._build_path(f"{draft}/{OWNER_MARKER}"))
                yield self.quote_parquet_path(draft), directory or draft
                old = (
                    self._swap_directory(draft, directory, old)
                    if directory
                    else self._swap_table(draft, table or "", old)
                )
            except BaseException:
                self._delete_directory(draft)
                raise
            if old:
                self._delete_directory(old)

    def cancel(self) -> None:
        self.session.sparkContext.cancelJobsWithTag(self._id)

    def close(self) -> None:
        with suppress(RulescoreError), self._translate_errors():
            self.cancel()
            self.session.sparkContext.removeJobTag(self._id)
            for name, value in self._settings.items():
                self.session.conf.set(name, value)
            for view in reversed(self._views):
                self.session.catalog.dropTempView(view)
            self._delete_directory(f"{self.warehouse}/{self._id}")

    def _write_parquet(self, rows: DataFrame, directory: str) -> int:
        rows.write.parquet(directory)
        count: int = self.session.read.schema(rows.schema).parquet(directory).count()
        return count

    def _find_owned_directory(self, directory: str) -> str | None:
        files = self._get_file_system(directory)
        if not files.exists(self._build_path(directory)):
            return None
        if not files.exists(self._build_path(f"{directory}/{OWNER_MARKER}")):
            raise RulescoreError(f"{directory} exists, and rulescore did not write it. Remove it, or choose another.")
        return directory

    def _find_owned_table(self, table: str) -> str | None:
        """Return the directory of a table that rulescore wrote."""
        if self._has_temporary_catalog:
            raise UsageError(
                f"Spark's catalog is in memory, so the table {table} would be lost when this process ends. "
                "Use --output, or set spark.sql.catalogImplementation to hive in spark-defaults.conf.",
                option="into",
                value=table,
            )
        name = self.quote_source(table)
        if not self.session.catalog.tableExists(name):
            return None
        described = {row.col_name: row.data_type for row in self.fetch(f"describe table extended {name}")}
        if OWNER_MARKER not in described.get("Table Properties", ""):
            raise RulescoreError(f"{table} exists, and rulescore did not write it. Drop it, or choose another.")
        return str(described["Location"])

    def _swap_directory(self, draft: str, directory: str, old: str | None) -> str | None:
        """Hadoop reports a failed rename by returning False."""
        files, backup = self._get_file_system(directory), f"{draft}.old"
        if old and not files.rename(self._build_path(old), self._build_path(backup)):
            raise RulescoreError(f"Cannot replace {directory}. Check its permissions.")
        try:
            if not files.rename(self._build_path(draft), self._build_path(directory)):
                raise RulescoreError(f"Cannot move the new offers to {directory}. Check its permissions.")
        except BaseException:
            if old and not files.rename(self._build_path(backup), self._build_path(old)):
                raise RulescoreError(f"Cannot replace {directory}. Its old offers are now in {backup}.") from None
            raise
        return backup if old else None

    def _swap_table(self, draft: str, table: str, old: str | None) -> str | None:
        name, location = self.quote_source(table), self.quote_text(draft)
        if old and self.session.table(name).dtypes == self.session.read.parquet(draft).dtypes:
            self.execute(f"alter table {name} set location {location}")
        else:
            self.execute(f"drop table if exists {name}")
            self.execute(
                f"create table {name} using parquet location {location} tblproperties ('{OWNER_MARKER}' = 'true')"
            )
        self.session.catalog.refreshTable(name)
        return old

    def _build_path(self, path: str) -> Any:
        return self.session._jvm.org.apache.hadoop.fs.Path(path)

    def _get_file_system(self, path: str) -> Any:
        return self._build_path(path).getFileSystem(self.session._jsc.hadoopConfiguration())

    def _delete_directory(self, path: str) -> None:
        self._get_file_system(path).delete(self._build_path(path), True)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (PySparkException, Py4JError) as error:
            message = re.split(r"\n\tat |\nJVM stacktrace|;\n|; line \d", str(error))[0]
            raise StatementError(f"Spark failed: {message.strip()}") from None


def is_path(name: str) -> bool:
    return "/" in name or name.lower().endswith(".parquet") or Path(name).is_dir()


def make_absolute(path: str) -> str:
    """Workers have other working directories than the driver."""
    return path.rstrip("/") if re.match(r"\w+:/", path) else str(Path(path).resolve())


def _open_session(master: SparkTarget | None) -> SparkSession:
    if master is None:
        raise UsageError("This needs the Spark cluster that holds the data. Give --spark MASTER_URL.")
    if not find_spec("pyspark"):
        raise RulescoreError(
            "Spark needs pyspark. Install rulescore with its spark extra; in the checkout: pip install '.[spark]'"
        )
    is_url = isinstance(master, str)
    is_remote = (
        master.startswith("sc://") or "SPARK_REMOTE" in os.environ if is_url else ".connect." in type(master).__module__
    )
    if is_remote:
        raise UsageError(
            "Spark Connect is not supported, because rulescore manages its work directories through the driver's "
            "JVM. Give --spark the URL of a master, such as spark://host:7077, and unset SPARK_REMOTE.",
            option="spark",
        )
    if isinstance(master, SparkSession):
        return master
    if not is_url:
        raise UsageError(f"spark takes a master's URL or a SparkSession, not {type(master).__name__}.", option="spark")
    builder = SparkSession.builder.master(master).appName("rulescore").config("spark.log.level", "ERROR")
    builder = builder.config("spark.ui.showConsoleProgress", "false")
    try:
        return builder.getOrCreate()
    except Exception as error:
        java = "" if os.environ.get("JAVA_HOME") else " Spark also needs Java 17 or later."
        reason = str(error).partition("\n\tat ")[0].strip()
        raise RulescoreError(f"Cannot start Spark on {master}. Check the URL.{java}\n{reason}") from None
