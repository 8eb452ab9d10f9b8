"""One attempt at a job: lock it, and run its steps in order until one fails."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rulescore.db.connecting import open_runner
from rulescore.db.runner import CatalogRunner, RunContext
from rulescore.db.runs import record_run
from rulescore.errors import BusyError, RulescoreError
from rulescore.jobs.batches import JobBatch
from rulescore.jobs.file import Job
from rulescore.jobs.log import log_event
from rulescore.jobs.values import expand_file_patterns
from rulescore.options.base import Options
from rulescore.options.database import Settings
from rulescore.redaction import redact_text, redact_values
from rulescore.results import Result

type PerformStep = Callable[[Job, Options], Result]


class JobLockedError(BusyError):
    """Another process is running the job."""


@dataclass
class StepReport:
    step: int
    command: str
    status: str = "skipped"
    seconds: float | None = None
    error: str | None = None
    summary: dict[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@contextmanager
def acquire_job_lock(job: str, settings: Settings) -> Iterator[CatalogRunner]:
    """Keep other processes from running the job: by an advisory lock, or by the lock on the DuckDB file."""
    with open_runner(settings, RunContext(job=job)) as db:
        try:
            db.lock("job", job)
        except BusyError:
            raise JobLockedError(f'Job "{job}" is running elsewhere. Try again later, or raise --wait.') from None
        yield db


class Attempt:
    def __init__(self, job: Job, perform_step: PerformStep) -> None:
        self.job, self._perform_step = job, perform_step
        self.reports = [StepReport(number, step.verb) for number, step in enumerate(job.steps, 1)]

    def run_steps(
        self,
        db: CatalogRunner,
        command: Options,
        steps_done: int = 0,
        on_step: Callable[[int], None] = lambda step_number: None,
    ) -> None:
        """Run the steps after the first `steps_done`, as one run of `command` around a run for each."""
        started = time.monotonic()
        with record_run(db, command):
            batch = JobBatch(db, self.job)
            for step, report in list(zip(batch.steps, self.reports, strict=True))[steps_done:]:
                self._run_step(step, report)
                db.execute("catalog:check_connection")
                batch.record_step(report.step)
                on_step(report.step)
        log_event(self.job.name, f"done in {time.monotonic() - started:.1f} s")

    def _run_step(self, step: Options, report: StepReport) -> None:
        title = f"step {report.step} of {len(self.reports)} ({step.verb})"
        log_event(self.job.name, f"{title} started")
        started = time.monotonic()
        try:
            result = self._perform_step(self.job, expand_file_patterns(step))
        except Exception as error:
            # A bug in rulescore must not stop the other jobs, or show a secret in a traceback.
            failure = error if isinstance(error, RulescoreError) else RulescoreError(f"{type(error).__name__}: {error}")
            report.status, report.error = get_status(failure), str(failure)
            raise failure.add_location(f"Step {report.step} ({step.verb})") from None
        finally:
            report.seconds = round(time.monotonic() - started, 3)
        row_count = {} if result.table is None else {"rows": len(result)}
        report.status = "done"
        report.summary = redact_values(row_count | result.summary)
        report.notes = list(map(redact_text, result.notes))
        log_event(self.job.name, " ".join([f"{title} done in {report.seconds:.1f} s.", *report.notes]))


def get_status(error: Exception) -> str:
    return "busy" if isinstance(error, BusyError) else "failed"


def log_failure(job: Job, error: Exception) -> None:
    log_event(job.name, f"{get_status(error)}. {error}", logging.ERROR)
