"""Options of run and schedule, and of a job in their file."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from rulescore.options.base import Help, Options

JobFile = Annotated[str, Help("The job file.", "JOBS.toml")]


@dataclass(frozen=True)
class Run(Options):
    """Run a file's jobs once.

    Exits with 0 if all are done, 1 if one failed, 2 if the file is wrong, and 75 if the database was busy.
    """

    verb = "run"
    file: JobFile
    job: Annotated[Sequence[str], Help("The jobs to run. Default: all, in the file's order.", "JOB")] = ()
    _: KW_ONLY
    dry_run: Annotated[bool, Help("Check the file and show its steps and next times, without running anything.")] = (
        False
    )


@dataclass(frozen=True)
class Schedule(Options):
    """Run a file's jobs on their schedules, until stopped."""

    verb = "schedule"
    file: JobFile
    job: Annotated[Sequence[str], Help("The jobs to run. Default: all that have a schedule.", "JOB")] = ()


@dataclass(frozen=True, kw_only=True)
class Timing(Options):
    """When the scheduler runs a job."""

    schedule: Annotated[str | None, Help("A cron expression.", "CRON")] = None
    timezone: Annotated[str, Help("The time zone of the schedule.", "ZONE")] = "UTC"
    retries: Annotated[int, Help("How often to retry after a transient failure.", "N", minimum=0, maximum=1000)] = 8
    retry_wait: Annotated[
        float, Help("The wait before the first retry. It doubles each time.", "SECONDS", minimum=0, maximum=3600)
    ] = 10
