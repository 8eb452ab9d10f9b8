"""Options of the connection, and of the verbs that concern the database as a whole."""

import os
import re
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from rulescore.errors import UsageError
from rulescore.options.base import Help, Listing, Options
from rulescore.options.types import DatabaseTarget, Size, SparkTarget, SqlText

DEFAULT_SCHEMA = "rulescore"
SCHEMA_NAME = re.compile(r"(?!pg_|(main|public|temp|system|memory|information_schema)$)[a-z][a-z0-9_]{0,39}")


@dataclass(frozen=True)
class Settings(Options):
    """Mine association rules and score every customer, inside DuckDB or PostgreSQL."""

    verb = "connect"
    _: KW_ONLY
    db: Annotated[
        DatabaseTarget | None,
        Help("A DuckDB file or a postgresql:// URL. Default: $RULESCORE_DB, else rules.duckdb.", "PATH_OR_URL"),
    ] = None
    schema: Annotated[
        str, Help("The schema of the workspace. Workspaces in different schemas are isolated.", "NAME")
    ] = DEFAULT_SCHEMA
    compute_engine: Annotated[
        Literal["duckdb"] | None,
        Help("With PostgreSQL, stream the purchases into an embedded DuckDB and mine, score and evaluate there."),
    ] = None
    spark: Annotated[
        SparkTarget | None, Help("Mine and score on this Spark master; in Python, also a SparkSession.", "MASTER_URL")
    ] = None
    threads: Annotated[
        int | None, Help("Cores to use. Default: all on DuckDB; 4 connections at most on PostgreSQL.", "N", 1)
    ] = None
    memory: Annotated[Size | None, Help("The memory limit of DuckDB and Python together, such as 4GB.", "SIZE")] = None
    wait: Annotated[float, Help("Seconds to wait for a busy database.", "SECONDS", minimum=0)] = 10
    show_sql: Annotated[bool, Help("Print each statement as it runs.")] = False

    def validate(self) -> None:
        if not SCHEMA_NAME.fullmatch(self.schema):
            raise UsageError(
                "--schema takes the name of a dedicated schema, in up to 40 lower-case letters, digits and "
                f'underscores, not "{self.schema}".'
            )

    @property
    def target(self) -> DatabaseTarget:
        return self.db or DatabaseTarget(os.environ.get("RULESCORE_DB") or "rules.duckdb")


@dataclass(frozen=True)
class Demo(Options):
    """Generate a shop's purchases, write its files here, and run the whole job on it."""

    verb = "demo"


@dataclass(frozen=True)
class Runs(Listing):
    """List the recorded runs, newest first."""

    verb = "runs"
    _: KW_ONLY
    run: Annotated[int | None, Help("List this run's steps, with rows and seconds.", "ID")] = None


@dataclass(frozen=True)
class List(Listing):
    """List the datasets, models and scorings."""

    verb = "list"


@dataclass(frozen=True)
class Drop(Options):
    """Delete a dataset, a model with all its versions, a scoring, or a scoring's offer history."""

    verb = "drop"
    kind: Annotated[Literal["dataset", "model", "scoring", "history"], Help("What to delete.", "KIND")]
    name: Annotated[str, Help("Its name.", "NAME")]
    _: KW_ONLY
    batch_id: Annotated[str | None, Help("With history, delete only this batch.", "ID")] = None

    def validate(self) -> None:
        if self.batch_id and self.kind != "history":
            raise UsageError("--batch-id is only for: drop history SCORING", option="batch_id")


@dataclass(frozen=True)
class Query(Listing):
    """Run SQL. The views are found with or without the schema's name."""

    verb = "sql"
    query: Annotated[SqlText | str, Help("The statement.", "QUERY")]

    @property
    def only_reads(self) -> bool:
        """Whether it is plainly one query, which need not lock other readers out of a DuckDB file."""
        return bool(re.fullmatch(r"\s*(select|from)\b[^;]*;?\s*", self.query, re.IGNORECASE))


@dataclass(frozen=True)
class Upgrade(Options):
    """Bring a database that an older release set up to this release's storage format."""

    verb = "upgrade"
