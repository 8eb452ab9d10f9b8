"""Run a file's jobs once."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

lazy import pyarrow

from rulescore.errors import BusyError, RulescoreError, UsageError
from rulescore.jobs.attempt import Attempt, PerformStep, StepReport, acquire_job_lock, get_status, log_failure
from rulescore.jobs.file import Job, read_jobs
from rulescore.jobs.log import configure_logging, log_event
from rulescore.options.database import Settings
from rulescore.options.jobs import Run
from rulescore.redaction import redact_values, register_secrets
from rulescore.results import Result


@dataclass(repr=False)
class JobsResult(Result):
    """The summary nests steps in jobs. As rows, there is one per step."""

    def to_arrow(self) -> pyarrow.Table:
        columns = ("step", "command", "status", "seconds", "error")
        return pyarrow.Table.from_pylist(
            [
                {"job": job["job"], **{column: step[column] for column in columns}}
                for job in self.summary["jobs"]
                for step in job["steps"]
            ]
        )


@dataclass
class JobReport:
    job: str
    status: str
    exit_code: int
    error: str | None
    steps: list[StepReport]


def run_jobs(options: Run, settings: Settings, perform_step: PerformStep) -> Result:
    """A job that fails does not keep the later ones from running."""
    jobs = read_jobs(options.file, options.job, settings)
    if options.dry_run:
        return _describe_jobs(jobs, options.file)
    with configure_logging():
        reports = [_run_job(job, options, perform_step) for job in jobs]
    failed = [report for report in reports if report.exit_code]
    error = _combine_errors(failed) if failed else None
    summary = {
        "status": get_status(error) if error else "done",
        "exit_code": error.exit_code if error else 0,
        "jobs": list(map(asdict, reports)),
    }
    note = ", ".join(f"{report.job}: {report.status}" for report in reports)
    return JobsResult(summary=summary, notes=[note], error=error)


def _run_job(job: Job, options: Run, perform_step: PerformStep) -> JobReport:
    attempt = Attempt(job, perform_step)
    with register_secrets(job.secrets):
        try:
            with acquire_job_lock(job.name, job.settings) as db:
                log_event(job.name, "started")
                attempt.run_steps(db, options)
        except RulescoreError as error:
            log_failure(job, error)
            return JobReport(job.name, get_status(error), error.exit_code, str(error), attempt.reports)
    return JobReport(job.name, "done", 0, None, attempt.reports)


def _combine_errors(failed: list[JobReport]) -> RulescoreError:
    """Return a BusyError or a UsageError only if every failure is one."""
    codes = {report.exit_code for report in failed}
    error_type = next((each for each in (BusyError, UsageError) if codes == {each.exit_code}), RulescoreError)
    return error_type("\n".join(f'Job "{report.job}": {report.error}' for report in failed))


def _describe_jobs(jobs: Sequence[Job], file: str) -> Result:
    rows, notes = [], [f"{file} is valid. Nothing was run."]
    for job in jobs:
        with register_secrets(job.secrets):
            for number, step in enumerate(job.steps, 1):
                given = json.dumps(redact_values(step.get_given_values()), ensure_ascii=False)
                rows.append({"job": job.name, "step": number, "command": step.verb, "options": given})
        if timetable := job.timetable:
            notes.append(f"{job.name} is next due at {timetable.format_time(timetable.find_next(datetime.now(UTC)))}.")
    return Result(pyarrow.Table.from_pylist(rows), notes=notes)
