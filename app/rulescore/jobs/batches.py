"""Give a job's logged offers a batch id, so that rerunning a failed job replaces its batch instead of adding one."""

from dataclasses import replace
from datetime import UTC, timedelta

from rulescore.db.runner import CatalogRunner
from rulescore.db.runs import get_utc_time
from rulescore.db.tables.runs import PendingBatch
from rulescore.jobs.file import Job
from rulescore.options.delivery import Append
from rulescore.options.scoring import Score

RERUN_PERIOD = timedelta(hours=12)
"""For a job without a schedule, how long after a delivery a run still counts as a rerun of the failed one."""


class JobBatch:
    """Use it only while holding the job's lock. `steps` are the job's steps with their batch ids."""

    def __init__(self, db: CatalogRunner, job: Job) -> None:
        self._db, self._job, self.steps = db, job, list(job.steps)
        logging_steps = {
            number: step
            for number, step in enumerate(job.steps, 1)
            if isinstance(step, Score) and step.keep and not step.batch_id
        }
        self._delivery_step = min((self._find_delivery(*each) for each in logging_steps.items()), default=None)
        if logging_steps:
            batch_id = self._reserve_id()
            for position, (number, step) in enumerate(logging_steps.items(), 1):
                self.steps[number - 1] = replace(step, batch_id=batch_id if position == 1 else f"{batch_id}.{position}")

    def record_step(self, step_number: int) -> None:
        if step_number == len(self.steps):
            self._db.catalog.delete(PendingBatch, job=self._job.name)
        elif step_number == self._delivery_step:
            self._db.catalog.update(PendingBatch, {"job": self._job.name}, delivered_at=get_utc_time())

    def _find_delivery(self, score_number: int, score: Score) -> int:
        """Return the number of the step after which the offers may have been sent: their append, or else the score."""
        appends = (
            number
            for number, step in enumerate(self.steps, 1)
            if number > score_number and isinstance(step, Append) and step.scoring == score.scoring_name
        )
        return next(appends, score_number)

    def _reserve_id(self) -> str:
        pending = self._db.catalog.find_one(PendingBatch, job=self._job.name)
        if pending and self._is_rerun(pending):
            return pending.batch_id
        batch_id = f"{self._job.name}-{get_utc_time():%Y%m%d}-{self._db.context.run_id}"
        self._db.catalog.delete(PendingBatch, job=self._job.name)
        self._db.catalog.insert(PendingBatch(job=self._job.name, batch_id=batch_id))
        return batch_id

    def _is_rerun(self, pending: PendingBatch) -> bool:
        """Delivered offers stay in the log once the job's next period has begun, even if a later step failed."""
        if pending.delivered_at is None:
            return True
        delivered_at, timetable = pending.delivered_at.replace(tzinfo=UTC), self._job.timetable
        period_end = timetable.find_next(delivered_at) if timetable else delivered_at + RERUN_PERIOD
        return get_utc_time().replace(tzinfo=UTC) < period_end
