"""Record each run, and clean up after it however it ends."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

from rulescore.db.runner import CatalogRunner, RunContext
from rulescore.db.tables.runs import StoredRun, StoredRunStep
from rulescore.db.tables.scorings import ScoredCustomer, StoredOffer, StoredScoring
from rulescore.errors import BusyError, RulescoreError
from rulescore.options.base import Options
from rulescore.redaction import redact_text, redact_values

KEPT_RUNS = 10_000
KEPT_STEPS = 200
"""How many of the newest runs keep their steps, which take far more storage than the runs do."""
KEPT_FIGURE_RUNS = 1_000_000


@contextmanager
def record_run(db: CatalogRunner, options: Options) -> Iterator[None]:
    """Give the block a run id, work tables and a row in `runs`."""
    run_id = db.context.run_id = db.catalog.reserve_ids("run")
    db.context.command = options.verb
    try:
        db.engine.start_run(run_id)
        db.catalog.insert(
            StoredRun(
                run_id=run_id,
                command=options.verb,
                job=db.context.job,
                options=_escape_text(json.dumps(redact_values(options.get_given_values()), ensure_ascii=False)),
                status="running",
                started_at=get_utc_time(),
            )
        )
        _clean_up_earlier_runs(CatalogRunner(db.engine, RunContext()), run_id)
        yield
    except KeyboardInterrupt:
        _finish_on_new_connection(db, "cancelled", None)
        raise
    except BaseException as error:
        _finish_on_new_connection(db, "failed", _escape_text(redact_text(str(error) or type(error).__name__)))
        raise
    try:
        _finish_run(db, "done", None)
    except RulescoreError:
        _finish_on_new_connection(db, "done", None)  # The result is published, so the run has succeeded.
    except KeyboardInterrupt:
        _finish_on_new_connection(db, "done", None)
        raise


@contextmanager
def open_unrecorded_run(db: CatalogRunner, options: Options) -> Iterator[None]:
    """Give the block work tables, but no row in `runs`. Only tables on a server need a unique run id."""
    is_shared = db.engine.is_multi_user and not db.engine.is_read_only
    run_id = db.context.run_id = db.catalog.reserve_ids("run") if is_shared else 0
    db.context.command = options.verb
    db.engine.start_run(run_id)
    try:
        yield
    finally:
        with suppress(RulescoreError):  # The next recorded run drops what is left.
            db.engine.clear_run(run_id)


def get_utc_time() -> datetime:
    """Return the current time as a naive UTC timestamp, like every stored one."""
    return datetime.now(UTC).replace(tzinfo=None)


def _clean_up_earlier_runs(db: CatalogRunner, run_id: int) -> None:
    """Clean up after runs that died, and delete the oldest runs. Locked tables are left for the next run."""
    with suppress(BusyError):
        for dead in db.fetch_rows("catalog:find_dead_runs"):
            _clean_up_run(db, dead.run_id)
            db.catalog.update(StoredRun, {"run_id": dead.run_id, "status": "running"}, status="died")
        if run_id > KEPT_STEPS:
            db.execute("catalog:delete_old_steps", last=run_id - KEPT_STEPS)
        if run_id > KEPT_RUNS:
            db.execute("catalog:delete_old_runs", last=run_id - KEPT_RUNS, last_figure=run_id - KEPT_FIGURE_RUNS)


def _finish_on_new_connection(db: CatalogRunner, status: str, error: str | None) -> None:
    """The run's own connection may be broken. If the database is too, the next run cleans up."""
    with suppress(RulescoreError), closing(db.engine.open_connection()) as engine:
        _finish_run(CatalogRunner(engine, db.context), status, error)


def _finish_run(db: CatalogRunner, status: str, error: str | None) -> None:
    run_id = db.context.run_id
    steps = [
        StoredRunStep(run_id=run_id, position=position, step=step, **vars(total))
        for position, (step, total) in enumerate(db.context.steps.items(), 1)
    ]
    with suppress(BusyError):  # A backup holds every table that it saw. A later run drops them.
        _clean_up_run(db, run_id)
    with db.transaction():
        db.catalog.delete(StoredRunStep, run_id=run_id)
        db.catalog.insert(*steps)
        db.catalog.update(StoredRun, {"run_id": run_id}, status=status, error=error, finished_at=get_utc_time())


def _clean_up_run(db: CatalogRunner, run_id: int) -> None:
    """Drop a run's work tables, and any offers that it wrote but did not publish."""
    db.engine.clear_run(run_id)
    if not db.catalog.find_one(StoredScoring, result_id=run_id):
        for table in (StoredOffer, ScoredCustomer):
            db.catalog.delete(table, result_id=run_id)


def _escape_text(text: str) -> str:
    """Escape NUL and surrogates, which a file's name can contain and no database stores as text."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\u0000")
