"""The verbs that concern the database as a whole."""

from rulescore.datasets.load import drop_dataset
from rulescore.db.runner import CatalogRunner
from rulescore.db.runs import KEPT_STEPS
from rulescore.db.tables.runs import StoredRun, StoredRunStep
from rulescore.errors import RulescoreError
from rulescore.listing import deliver_rows, list_rows
from rulescore.mining.versions import drop_model
from rulescore.options.database import Drop, List, Query, Runs
from rulescore.results import Result
from rulescore.scoring.offer_log import drop_history
from rulescore.scoring.scorings import drop_scoring


def list_contents(db: CatalogRunner, options: List) -> Result:
    return list_rows(db, "catalog:list_contents", options)


def list_runs(db: CatalogRunner, options: Runs) -> Result:
    if options.run is None:
        result = list_rows(db, "catalog:list_runs", options)
        result.brief = ("run_id", "command", "job", "status", "started_at", "seconds", "error")
        return result
    if not db.catalog.find_one(StoredRun, run_id=options.run):
        raise RulescoreError(f"There is no run {options.run}. List them with: rulescore runs")
    result = list_rows(db, "catalog:list_run_steps", options, run_id=options.run)
    if not db.catalog.find_one(StoredRunStep, run_id=options.run):
        result.notes.append(f"Steps are written when a run ends, and kept for the last {KEPT_STEPS} runs.")
    return result


def drop(db: CatalogRunner, options: Drop) -> Result:
    if options.kind == "history":
        drop_history(db, options.name, options.batch_id)
    else:
        {"dataset": drop_dataset, "model": drop_model, "scoring": drop_scoring}[options.kind](db, options.name)
    batch = f'batch "{options.batch_id}" of ' if options.batch_id else ""
    return Result(summary={options.kind: options.name}, notes=[f'Dropped {batch}{options.kind} "{options.name}".'])


def run_query(db: CatalogRunner, options: Query) -> Result:
    db.announce_statement(options.query)
    with db.engine.run_user_sql(options.query) as rows:
        return Result(notes=["Done."]) if rows is None else deliver_rows(rows, options)
