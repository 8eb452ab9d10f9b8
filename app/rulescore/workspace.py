"""The public verbs. Their implementations are imported lazily, which keeps start-up fast."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, Concatenate, Self, cast

from rulescore.options.base import Options, build_signature
from rulescore.options.database import Demo, Drop, List, Query, Runs, Settings, Upgrade
from rulescore.options.datasets import Load
from rulescore.options.delivery import Append, Forget
from rulescore.options.evaluation import Evaluate, Tune
from rulescore.options.exchange import Export, Import
from rulescore.options.jobs import Run, Schedule
from rulescore.options.mining import Itemsets, Mine, Rules
from rulescore.options.patterns import Colossal, Core
from rulescore.options.population import Sample, Visitors
from rulescore.options.report import Report
from rulescore.options.scoring import Explain, Score, Scores
from rulescore.options.types import IN_MEMORY
from rulescore.options.versions import Diff, Rollback
from rulescore.redaction import redact_text
from rulescore.results import Result
lazy from rulescore.datasets.load import load
lazy from rulescore.datasets.sampling import sample
lazy from rulescore.datasets.visitors import visitors
lazy from rulescore.db.connecting import open_database, open_runner, upgrade_database
lazy from rulescore.db.engine import Access, Database
lazy from rulescore.db.runner import CatalogRunner, RunContext
lazy from rulescore.db.runs import open_unrecorded_run, record_run
lazy from rulescore.demo.tour import run_demo
lazy from rulescore.evaluation.evaluate import evaluate
lazy from rulescore.evaluation.tune import tune
lazy from rulescore.exchange.rule_export import export
lazy from rulescore.exchange.rule_import import import_rules
lazy from rulescore.inventory import drop, list_contents, list_runs, run_query
lazy from rulescore.jobs.file import Job
lazy from rulescore.jobs.run import run_jobs
lazy from rulescore.jobs.schedule import schedule
lazy from rulescore.mining.colossal_patterns import colossal
lazy from rulescore.mining.core_patterns import list_core_patterns
lazy from rulescore.mining.diff import diff
lazy from rulescore.mining.listing import list_itemsets, list_rules
lazy from rulescore.mining.mine import mine
lazy from rulescore.mining.versions import rollback
lazy from rulescore.outputs import check_outputs
lazy from rulescore.report.report import report
lazy from rulescore.scoring.append import append
lazy from rulescore.scoring.explain import explain
lazy from rulescore.scoring.forget import forget
lazy from rulescore.scoring.score import score
lazy from rulescore.scoring.scorings import list_offers

type Command[T] = Callable[[CatalogRunner, T], Result]
type Method[T] = Callable[[Workspace, T], Result]

VERBS: dict[type[Options], Method[Any]] = {}
"""The method that performs each command, by its options class."""


def verb[**P, T: Options](
    options: Callable[P, T],
) -> Callable[[Method[T]], Callable[Concatenate[Workspace, P], Result]]:
    """Make a method that takes an options object callable with the fields of those options."""
    options_type = cast(type[T], options)

    def register_method(method: Method[T]) -> Callable[Concatenate[Workspace, P], Result]:
        @wraps(method)
        def call_method(self: Workspace, /, *arguments: P.args, **named: P.kwargs) -> Result:
            result = method(self, options_type.from_values(*arguments, **named))
            if result.error:
                raise result.error
            return result

        call_method.__doc__ = options_type.__doc__
        call_method.__signature__ = build_signature(options_type)  # type: ignore[attr-defined]
        VERBS[options_type] = method
        return call_method

    return register_method


class Workspace:
    """One database's datasets, models and scorings. The database is open only while a verb works."""

    def __init__(
        self,
        settings: Settings,
        job: Job | None = None,
        on_progress: Callable[[str, float | None], None] = lambda activity, share: None,
    ) -> None:
        self._settings, self._job, self._on_progress = settings, job, on_progress
        self._in_memory: Database | None = None
        self._in_memory_lock = threading.RLock()  # A run changes settings of the whole DuckDB instance.

    @verb(Demo)
    def demo(self, options: Demo) -> Result:
        return run_demo(self.perform)

    @verb(Load)
    def load(self, options: Load) -> Result:
        return self._write(load, options)

    @verb(Mine)
    def mine(self, options: Mine) -> Result:
        return self._write(mine, options)

    @verb(Score)
    def score(self, options: Score) -> Result:
        return self._write(score, options)

    @verb(Append)
    def append(self, options: Append) -> Result:
        return self._write(append, options) if options.into or options.in_place else self._analyze(append, options)

    @verb(Rules)
    def rules(self, options: Rules) -> Result:
        return self._list(list_rules, options)

    @verb(Itemsets)
    def itemsets(self, options: Itemsets) -> Result:
        return self._list(list_itemsets, options)

    @verb(Scores)
    def scores(self, options: Scores) -> Result:
        return self._list(list_offers, options)

    @verb(Explain)
    def explain(self, options: Explain) -> Result:
        with self._open(options, Access.READ) as db, open_unrecorded_run(db, options):
            return explain(db, options)

    @verb(Evaluate)
    def evaluate(self, options: Evaluate) -> Result:
        return self._analyze(evaluate, options)

    @verb(Tune)
    def tune(self, options: Tune) -> Result:
        return self._write(tune, options)

    @verb(Core)
    def core(self, options: Core) -> Result:
        return self._analyze(list_core_patterns, options)

    @verb(Colossal)
    def colossal(self, options: Colossal) -> Result:
        return self._write(colossal, options)

    @verb(Sample)
    def sample(self, options: Sample) -> Result:
        return self._write(sample, options)

    @verb(Visitors)
    def visitors(self, options: Visitors) -> Result:
        return self._analyze(visitors, options)

    @verb(Forget)
    def forget(self, options: Forget) -> Result:
        return self._write(forget, options)

    @verb(Import)
    def import_(self, options: Import) -> Result:
        return self._write(import_rules, options)

    @verb(Export)
    def export(self, options: Export) -> Result:
        return self._analyze(export, options)

    @verb(Report)
    def report(self, options: Report) -> Result:
        return self._analyze(report, options)

    @verb(Diff)
    def diff(self, options: Diff) -> Result:
        return self._list(diff, options)

    @verb(Rollback)
    def rollback(self, options: Rollback) -> Result:
        return self._write(rollback, options)

    @verb(Run)
    def run(self, options: Run) -> Result:
        return run_jobs(options, self._settings, self._perform_step)

    @verb(Schedule)
    def schedule(self, options: Schedule) -> Result:
        return schedule(options, self._settings, self._perform_step)

    @verb(Query)
    def sql(self, options: Query) -> Result:
        with self._open(options, Access.READ if options.only_reads else Access.WRITE) as db:
            return run_query(db, options)

    @verb(List)
    def list(self, options: List) -> Result:
        return self._list(list_contents, options)

    @verb(Runs)
    def runs(self, options: Runs) -> Result:
        return self._list(list_runs, options)

    @verb(Drop)
    def drop(self, options: Drop) -> Result:
        return self._write(drop, options)

    @verb(Upgrade)
    def upgrade(self, options: Upgrade) -> Result:
        revision = upgrade_database(self._settings)
        return Result(summary={"format": revision}, notes=[f"The database has storage format {revision}."])

    def perform(self, options: Options) -> Result:
        """Run the verb that these options belong to."""
        return VERBS[type(options)](self, options)

    def close(self) -> None:
        """Discard an in-memory database. No other kind is held between verbs."""
        with self._in_memory_lock:
            if self._in_memory:
                self._in_memory.close()
                self._in_memory = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _perform_step(self, job: Job, options: Options) -> Result:
        return Workspace(job.settings, job, self._on_progress).perform(options)

    def _list[T: Options](self, command: Command[T], options: T) -> Result:
        """Run a command that only reads, unless `options.needs_work_tables`."""
        if options.needs_work_tables:
            return self._analyze(command, options)
        with self._open(options, Access.READ) as db:
            return command(db, options)

    def _analyze[T: Options](self, command: Command[T], options: T) -> Result:
        """Run a command that needs work tables but changes no result, so that a read-only database is enough."""
        with self._open(options, Access.PREFER_WRITE) as db:
            open_run = open_unrecorded_run if db.engine.is_read_only else record_run
            with open_run(db, options):
                return command(db, options)

    def _write[T: Options](self, command: Command[T], options: T) -> Result:
        with self._open(options, Access.WRITE) as db, record_run(db, options):
            return command(db, options)

    @contextmanager
    def _open(self, options: Options, access: Access) -> Iterator[CatalogRunner]:
        context = RunContext(on_progress=self._on_progress, job=self._job.name if self._job else None)
        if self._settings.show_sql:
            context.on_sql = lambda sql: print(f"{redact_text(sql)};\n", file=sys.stderr)
        with ExitStack() as stack:
            if self._settings.target == IN_MEMORY:
                stack.enter_context(self._in_memory_lock)
                self._in_memory = self._in_memory or open_database(self._settings)
            db = stack.enter_context(open_runner(self._settings, context, access, self._in_memory))
            check_outputs(db, options, self._job.intermediate_files if self._job else ())
            yield db


def connect(db: str | os.PathLike[str] | None = None, **settings: object) -> Workspace:
    """Name a DuckDB file or a postgresql:// URL. The first verb sets it up if it is empty.

    The settings are those of the command line: schema, compute_engine, spark, threads, memory, wait and show_sql.
    """
    return Workspace(Settings.from_values(db=db, **settings))
