"""Open the database that the settings name."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from rulescore.db import schema
from rulescore.db.cancellation import get_cancellation_token
from rulescore.db.engine import Access, Database, active_settings
from rulescore.db.runner import CatalogRunner, RunContext
from rulescore.options.database import Settings
lazy from rulescore.db.duckdb import DuckDB
lazy from rulescore.db.postgres import Postgres
lazy from rulescore.db.postgres_read_only import ReadOnlyPostgres
lazy from rulescore.db.postgres_server import Server


def open_database(settings: Settings, access: Access = Access.WRITE) -> Database:
    target = settings.target
    if target.is_postgres:
        server = Server(target)
        engine = Postgres(server, settings)
        if access is Access.WRITE or engine.can_write():
            return engine
        engine.close()
        # The client has to hold every work table, so the purchases are better processed there too.
        return ReadOnlyPostgres(server, replace(settings, compute_engine="duckdb"))
    return DuckDB.open(target, settings, access)


@contextmanager
def open_runner(
    settings: Settings, context: RunContext, access: Access = Access.WRITE, in_memory: Database | None = None
) -> Iterator[CatalogRunner]:
    """Yield a runner on a database of the current storage format, which is set up if it is empty.

    `in_memory` is the connection that keeps an in-memory database open between commands.
    """
    engine = in_memory.open_connection() if in_memory else open_database(settings, access)
    with closing(engine), context.resources, active_settings.set(settings):
        untimed = CatalogRunner(engine, RunContext())
        revision = schema.read_revision(untimed)
        if revision or access is Access.WRITE or not engine.is_read_only:
            schema.check_version(untimed, revision or schema.upgrade_schema(untimed))
            context.cancellation_token = get_cancellation_token()
            yield CatalogRunner(engine, context)
            return
    with open_runner(settings, context) as db:
        yield db


def upgrade_database(settings: Settings) -> str:
    """Bring a database to the current storage format, and return that."""
    with closing(open_database(settings)) as engine:
        return schema.upgrade_schema(CatalogRunner(engine, RunContext()))
