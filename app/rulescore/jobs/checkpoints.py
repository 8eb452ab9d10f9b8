"""A job's progress at its newest scheduled time, stored in the database so that every scheduler sees it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime

from rulescore.db.runner import CatalogRunner
from rulescore.db.tables.runs import StoredCheckpoint
from rulescore.errors import RulescoreError, TransientError
from rulescore.jobs.file import Job

MAX_CRASH_COUNT = 3


class JobCheckpoint:
    """Use it only while holding the job's lock."""

    def __init__(self, db: CatalogRunner, job: Job, scheduled_at: datetime) -> None:
        self._db = db
        scheduled_at = scheduled_at.replace(tzinfo=None)
        stored = db.catalog.find_one(StoredCheckpoint, job=job.name)
        self.is_first = stored is None
        self.is_finished = bool(stored and (stored.scheduled_at, stored.is_finished) >= (scheduled_at, True))
        self._record = StoredCheckpoint(
            job=job.name,
            scheduled_at=scheduled_at,
            signature=job.signature,
            steps_done=0,
            crash_count=0,
            is_finished=False,
        )
        if stored and (stored.scheduled_at, stored.signature) == (scheduled_at, job.signature):
            self._record = stored

    @property
    def steps_done(self) -> int:
        return self._record.steps_done

    def record_step(self, step_number: int) -> None:
        self._save_record(replace(self._record, steps_done=step_number))

    def mark_finished(self) -> None:
        self._save_record(replace(self._record, is_finished=True))

    @contextmanager
    def record_attempt(self) -> Iterator[None]:
        """Mark the checkpoint finished unless the block raises TransientError or KeyboardInterrupt."""
        crash_count = self._record.crash_count
        if crash_count >= MAX_CRASH_COUNT:
            self.mark_finished()
            raise RulescoreError(
                f"The process or its connection died in {crash_count} attempts, so this scheduled time is skipped. "
                "If it ran out of memory, set memory or threads."
            )
        self._save_record(replace(self._record, crash_count=crash_count + 1))
        try:
            yield
        except BaseException as error:
            is_finished = not isinstance(error, TransientError | KeyboardInterrupt)
            with suppress(RulescoreError):
                self._save_record(replace(self._record, crash_count=crash_count, is_finished=is_finished))
            raise
        self.mark_finished()

    def _save_record(self, record: StoredCheckpoint) -> None:
        with self._db.transaction():
            self._db.catalog.delete(StoredCheckpoint, job=record.job)
            self._db.catalog.insert(record)
        self._record = record
