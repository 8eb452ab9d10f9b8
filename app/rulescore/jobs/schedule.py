"""Run jobs on their schedules until stopped, each in a thread of its own."""

import logging
import signal
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from rulescore.db.cancellation import CancellationToken
from rulescore.db.runner import CatalogRunner
from rulescore.errors import BusyError, RulescoreError, TransientError, UsageError, format_count
from rulescore.jobs.attempt import Attempt, JobLockedError, PerformStep, acquire_job_lock, log_failure
from rulescore.jobs.checkpoints import JobCheckpoint
from rulescore.jobs.file import Job, read_jobs
from rulescore.jobs.log import configure_logging, log_event
from rulescore.jobs.timetable import Timetable
from rulescore.options.base import Options
from rulescore.options.database import Settings
from rulescore.options.jobs import Schedule
from rulescore.redaction import register_secrets
from rulescore.results import Result

MAX_RETRY_WAIT = 3600
MAX_SLEEP = 5
"""Seconds between reads of the system clock, which can jump when it is set or the machine resumes."""


def schedule(options: Schedule, settings: Settings, perform_step: PerformStep) -> Result:
    """Return after SIGTERM or Ctrl-C, when the running steps are cancelled and cleaned up."""
    jobs = read_jobs(options.file, options.job, settings)
    unscheduled = [job.name for job in jobs if not job.timetable]
    if unscheduled and (options.job or len(unscheduled) == len(jobs)):
        raise UsageError(
            f'Job "{unscheduled[0]}" has no schedule. Give it one, such as schedule = "30 2 * * *", '
            f"or run it once: rulescore run {options.file}"
        )
    token = CancellationToken()
    database_locks: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)
    workers = [
        JobWorker(job, job.timetable, options, perform_step, token, database_locks[_get_lock_key(job)])
        for job in jobs
        if job.timetable
    ]
    threads = [threading.Thread(target=worker.run_forever, name=worker.job.name, daemon=True) for worker in workers]
    with configure_logging(), _collect_signals() as signals:
        log_event("scheduler", f"started with {format_count(len(workers), 'job')} of {options.file}")
        for name in unscheduled:
            log_event(name, "has no schedule, and is skipped")
        for thread in threads:
            thread.start()
        while not signals and all(thread.is_alive() for thread in threads):
            time.sleep(0.2)
        log_event("scheduler", "stopping")
        for thread in threads:
            while thread.is_alive() and len(signals) < 2:  # A second signal leaves the cleanup to the next run.
                token.cancel()
                thread.join(0.2)
        log_event("scheduler", "stopped")
    outcomes = sum((worker.outcomes for worker in workers), Counter[str]())
    error = None if signals else RulescoreError("The scheduler stopped on an internal error. See the log above.")
    return Result(summary={"done": outcomes["done"], "failed": outcomes["failed"]}, error=error)


@dataclass
class JobWorker:
    """Runs one job at each of its scheduled times."""

    job: Job
    timetable: Timetable
    options: Schedule
    perform_step: PerformStep
    token: CancellationToken
    database_lock: threading.Lock
    started_at: datetime = field(default_factory=lambda: _get_time())
    outcomes: Counter[str] = field(default_factory=Counter)

    def run_forever(self) -> None:
        with suppress(KeyboardInterrupt), register_secrets(self.job.secrets):
            scheduled_at = self.timetable.find_latest(self.started_at)
            while True:
                next_time = self.timetable.find_next(scheduled_at)
                self._run_with_retries(scheduled_at, next_time)
                if next_time > _get_time():
                    log_event(self.job.name, f"next due at {self.timetable.format_time(next_time)}")
                self._sleep_until(next_time)
                # However many scheduled times have passed meanwhile, only the newest is run.
                scheduled_at = max(next_time, self.timetable.find_latest(_get_time()))

    def _run_with_retries(self, scheduled_at: datetime, next_time: datetime) -> None:
        """Retry until the checkpoint is finished, the retries are exhausted, or `next_time` arrives."""
        timing, retry_count, is_standby = self.job.timing, 0, False
        while True:
            try:
                with self.database_lock:
                    self._attempt_job(scheduled_at)
                return
            except JobLockedError:
                if not is_standby:
                    log_event(self.job.name, "is running elsewhere; standing by")
                is_standby, delay = True, max(timing.retry_wait, 1)
            except Exception as error:
                if not isinstance(error, TransientError) or retry_count >= timing.retries:
                    log_failure(self.job, error)
                    self.outcomes["failed"] += 1
                    return
                delay = min(timing.retry_wait * 2**retry_count, MAX_RETRY_WAIT)
                retry_count += 1
                log_event(
                    self.job.name, f"retry {retry_count} of {timing.retries} in {delay:g} s. {error}", logging.WARNING
                )
            self._sleep_until(min(_get_time() + timedelta(seconds=delay), next_time))
            if _get_time() >= next_time:
                log_event(
                    self.job.name, f"{self.timetable.format_time(scheduled_at)} is superseded by a later scheduled time"
                )
                return

    def _attempt_job(self, scheduled_at: datetime) -> None:
        name, time_text = self.job.name, self.timetable.format_time(scheduled_at)
        is_missed = scheduled_at <= self.started_at
        with ExitStack() as stack:
            db = self._wait_for_job_lock(stack)
            checkpoint = JobCheckpoint(db, self.job, scheduled_at)
            if checkpoint.is_first and is_missed:
                checkpoint.mark_finished()  # A new job has missed nothing, but from now on it can.
                return
            if checkpoint.is_finished:
                if not is_missed:
                    log_event(name, f"{time_text} has been run elsewhere")
                return
            resumed = f", from step {checkpoint.steps_done + 1}" if checkpoint.steps_done else ""
            log_event(name, f"{'catching up on' if is_missed else 'started for'} {time_text}{resumed}")
            try:
                with checkpoint.record_attempt():
                    Attempt(self.job, self._perform_step).run_steps(
                        db, self.options, checkpoint.steps_done, checkpoint.record_step
                    )
            except KeyboardInterrupt:
                log_event(name, "cancelled; it resumes at the next start", logging.WARNING)
                raise
        self.outcomes["done"] += 1

    def _wait_for_job_lock(self, stack: ExitStack) -> CatalogRunner:
        """Wait for a busy file a second at a time, so that a cancellation takes effect."""
        settings = self.job.settings
        deadline = time.monotonic() + settings.wait
        while True:
            self.token.raise_if_cancelled()
            try:
                return stack.enter_context(
                    acquire_job_lock(self.job.name, replace(settings, wait=min(settings.wait, 1)))
                )
            except BusyError as error:
                if isinstance(error, JobLockedError) or time.monotonic() >= deadline:
                    raise

    def _perform_step(self, job: Job, step: Options) -> Result:
        with self.token.activate():
            return self.perform_step(job, step)

    def _sleep_until(self, deadline: datetime) -> None:
        while (remaining := (deadline - _get_time()).total_seconds()) > 0 and not self.token.requested.is_set():
            self.token.requested.wait(min(remaining, MAX_SLEEP))
        self.token.raise_if_cancelled()


def _get_lock_key(job: Job) -> object:
    """Jobs on one DuckDB file run one at a time. On PostgreSQL, each has a lock of its own."""
    path = job.settings.target.path
    return path.resolve() if path else job.name


@contextmanager
def _collect_signals() -> Iterator[list[int]]:
    """Yield a list to which SIGINT and SIGTERM are appended. Only the main thread receives signals."""
    signals: list[int] = []
    handled = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {each: signal.signal(each, lambda number, frame: signals.append(number)) for each in handled}
    try:
        yield signals
    finally:
        for each, handler in previous_handlers.items():
            signal.signal(each, handler)


def _get_time() -> datetime:
    return datetime.now(UTC)
