"""Set up or upgrade a workspace's schema, and tell an older one from a newer one.

Tables are versioned by the Alembic migrations. Public views and functions are versioned by a digest of their source.
"""

import hashlib
import re
import threading
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
lazy from importlib import metadata

lazy from alembic import command
lazy from alembic.config import Config

from rulescore.db.runner import CatalogRunner
from rulescore.db.steps import list_steps, read_sources
from rulescore.db.tables.runs import InstalledViews
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, StatementError, UsageError
from rulescore.measures import load_measures

MIGRATIONS = Path(str(files("rulescore.migrations")))
VIEW_STAGES = ("views/datasets", "views/models", "views/scorings", "views/runs")
DEFINITION = re.compile(r"^create or replace (view|function) \w+\.(\w+)", re.MULTILINE)

# Alembic keeps the running migration in globals.
_migration_lock = threading.Lock()
HANDOVER_STEPS = {
    "view": "schema:list_view_handover_statements",
    "function": "schema:list_function_handover_statements",
}


@dataclass(frozen=True)
class PublicObject:
    """A view or function on PostgreSQL."""

    oid: int
    kind: Sql
    name: Sql
    arguments: Sql


def list_revisions() -> list[str]:
    """Return the storage formats of this release, oldest first. Each is the prefix of its migration's file name."""
    return sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/*.py"))


def read_revision(db: CatalogRunner) -> str | None:
    """Return the storage format, or None if the schema is not set up."""
    if not {"alembic_version", "stored_runs"} <= {row.table_name for row in db.fetch_rows("schema:list_tables")}:
        return None
    return str(db.fetch_scalar("schema:get_storage_format"))


def check_version(db: CatalogRunner, revision: str) -> None:
    """Raise unless both the tables and the views are those of this release."""
    _refuse_newer_release(db, revision)
    if revision < list_revisions()[-1]:
        raise RulescoreError(
            f"An older rulescore wrote this database (storage format {revision}). Run: rulescore upgrade"
        )
    if not db.catalog.find_one(InstalledViews, digest=compute_view_digest()):
        raise RulescoreError("An older rulescore installed the views of this database. Run: rulescore upgrade")


def upgrade_schema(db: CatalogRunner) -> str:
    """Run the migrations and install the views, in one transaction. Return the storage format."""
    with db.transaction():
        if db.engine.is_multi_user:
            db.execute("schema:lock_schema")
        if revision := read_revision(db):
            _refuse_newer_release(db, revision)
        else:
            _create_schema(db)
        steps = [step for stage in VIEW_STAGES for step in list_steps(stage)]
        if db.engine.is_multi_user:
            _upgrade_shared_schema(db, revision, steps)
        else:
            _run_migrations(db, "head")
            for step in steps:
                db.execute(step)
        db.catalog.delete(InstalledViews)
        db.catalog.insert(InstalledViews(release=metadata.version("rulescore"), digest=compute_view_digest()))
    return list_revisions()[-1]


@cache
def compute_view_digest() -> str:
    steps = [step for stage in VIEW_STAGES for step in list_steps(stage)]
    return hashlib.sha256(repr((read_sources(steps), load_measures())).encode()).hexdigest()


def _refuse_newer_release(db: CatalogRunner, revision: str) -> None:
    revisions = list_revisions()
    if revision > revisions[-1]:
        raise RulescoreError(
            f"A newer rulescore wrote this database (storage format {revision}; this release knows up to "
            f"{revisions[-1]}). Install that release or a later one."
        )
    if revision not in revisions:
        raise RulescoreError(f"No release of rulescore has storage format {revision}, so it cannot be upgraded.")
    installed = db.catalog.find_one(InstalledViews) if revision == revisions[-1] else None
    if installed and installed.digest != compute_view_digest():
        theirs, ours = (
            list(map(int, re.findall(r"\d+", release)))
            for release in (installed.release, metadata.version("rulescore"))
        )
        if theirs > ours:
            raise RulescoreError(
                f"A newer rulescore installed the views of this database. Install {installed.release} or later."
            )


def _create_schema(db: CatalogRunner) -> None:
    schema, found = db.engine.schema, db.fetch_row("schema:inspect_schema_name")
    if found.is_keyword:
        raise UsageError(f'--schema "{schema}" is an SQL keyword. Choose another name.', option="schema", value=schema)
    if tables := db.fetch_rows("schema:list_tables"):
        raise RulescoreError(
            f'Schema "{schema}" has tables that rulescore did not create, such as "{tables[0].table_name}". '
            "Give --schema the name of a new or empty schema."
        )
    if not found.is_present:  # CREATE SCHEMA IF NOT EXISTS needs the CREATE privilege even if the schema exists.
        db.execute("schema:create_schema")


def _run_migrations(db: CatalogRunner, revision: str) -> None:
    config = Config(attributes={"connection": db.engine.connection, "schema": db.engine.schema})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _migration_lock:
        command.upgrade(config, revision)


def _upgrade_shared_schema(db: CatalogRunner, revision: str | None, steps: list[str]) -> None:
    """Migrate and execute the view `steps`, preserving grants and the users' views that depend on the public ones."""
    definitions = {step: DEFINITION.findall(db.render(step)) for step in steps}
    names = [name for objects in definitions.values() for _, name in objects]
    existing_oids = [row.oid for row in db.fetch_rows("schema:list_oids")]
    _execute_statements(db, "schema:list_stub_statements", names=names)
    _execute_statements(db, "schema:list_invoker_grant_statements", names=names)
    _execute_statements(db, "schema:list_replica_identity_statements")
    for later in (each for each in list_revisions() if each > (revision or "")):
        _run_migrations(db, later)
        _execute_statements(db, "schema:list_replica_identity_statements")
    renamed = [old for step, objects in definitions.items() for old in _install_objects(db, step, objects)]
    _execute_statements(db, "schema:list_revoke_statements", existing_oids=existing_oids)
    for old in reversed(renamed):
        _execute_statements(db, HANDOVER_STEPS[old.kind], old=old)
        db.execute("schema:drop_renamed_object", old=old)
    db.execute("schema:share_versions")


def _install_objects(db: CatalogRunner, step: str, objects: list[tuple[str, str]]) -> list[PublicObject]:
    """Execute a step that defines `objects`, pairs of kind and name. Return the old ones that had to be renamed."""
    names, renamed = [name for _, name in objects], []
    if not _replace_in_place(db, step, names):
        renamed = _list_objects(db, names)
        for old in renamed:
            db.execute("schema:rename_object", old=old)
        db.execute(step)
    for kind, name in objects:
        if kind == "function":
            db.execute("schema:secure_function", name=Sql(name))
    return renamed


def _replace_in_place(db: CatalogRunner, step: str, names: list[str]) -> bool:
    """Execute `step` unless it changes a view's columns or a function's signature. Return whether it was executed."""
    with db.engine.connection.begin_nested() as savepoint:
        try:
            db.execute(step)
            if len(_list_objects(db, names)) == len(names):
                return True
        except StatementError:
            pass  # Any other cause raises again when the step is repeated.
        savepoint.rollback()
    return False


def _list_objects(db: CatalogRunner, names: list[str]) -> list[PublicObject]:
    rows = db.fetch_rows("schema:list_objects", names=names) if names else []
    return [PublicObject(row.oid, Sql(row.kind), Sql(row.name), Sql(row.arguments)) for row in rows]


def _execute_statements(db: CatalogRunner, step: str, /, **values: object) -> None:
    for row in db.fetch_rows(step, **values):
        db.engine.execute(row.statement)
