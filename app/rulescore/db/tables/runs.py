"""The tables that record runs and jobs."""

from datetime import datetime

from rulescore.db.tables.record import BigInt, Key, Record


class Counter(Record, table="counters"):
    """Ids are reserved here in ranges, and never reused."""

    name: str
    last_id: BigInt


class InstalledViews(Record, table="installed_views"):
    """The version of the public views and functions. There is one row."""

    release: str
    digest: str


class StoredRun(Record, table="stored_runs", primary_key="run_id"):
    """A dataset, a model version and a scoring's result each take the id of the run that created them."""

    run_id: int
    command: str
    job: str | None
    options: str
    status: str
    started_at: datetime
    finished_at: datetime | None = None
    error: str | None = None


class StoredRunStep(Record, table="stored_run_steps"):
    run_id: int
    position: int
    step: str
    statements: int
    rows: BigInt
    seconds: float


class RunFigure(Record, table="run_figures"):
    """One size of a run's input or output, which guards compare with those of later runs."""

    run_id: int
    subject: str
    signature: str
    """A hash of the run's options."""
    unit: str
    figure: BigInt
    is_baseline: bool
    """Whether the run was accepted with --guard 0, so that earlier runs no longer count."""


class PendingBatch(Record, table="pending_batches", primary_key="job"):
    """The batch id of a job that logs offers, from its start until its last step succeeds."""

    job: Key
    batch_id: str
    delivered_at: datetime | None = None


class StoredCheckpoint(Record, table="job_checkpoints", primary_key="job"):
    """The progress of a scheduled job at its newest scheduled time. Only the holder of the job's lock writes it."""

    job: Key
    scheduled_at: datetime
    signature: str
    """A hash of the steps. A job that has changed starts from its first step."""
    steps_done: int
    crash_count: int
    is_finished: bool
