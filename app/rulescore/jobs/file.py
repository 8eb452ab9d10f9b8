"""Read a job file, and find every error that can be found before anything runs."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from rulescore.errors import UsageError, suggest_name
from rulescore.files.writers import check_format
from rulescore.jobs.document import Document, KeyPath
from rulescore.jobs.timetable import Timetable, find_time_zone
from rulescore.jobs.values import UnsetVariableError, ValueParser
from rulescore.options.base import Listing, Option, Options, format_flag, get_declared_options
from rulescore.options.commands import COMMANDS
from rulescore.options.database import Settings
from rulescore.options.jobs import Timing
from rulescore.options.types import IN_MEMORY
from rulescore.outputs import is_same_file
from rulescore.redaction import redact_values, register_secrets

STEP_COMMANDS = frozendict(
    {verb: COMMANDS[verb] for verb in sorted(COMMANDS.keys() - {"demo", "run", "schedule", "upgrade"})}
)
LISTING_COMMANDS = ("diff", "itemsets", "list", "rules", "runs", "scores")
JOB_OPTIONS = get_declared_options(Settings) | get_declared_options(Timing)
"""The options that a job can set, or the top of the file for all jobs."""


@dataclass(frozen=True)
class Job:
    name: str
    steps: Sequence[Options] = field(repr=False)
    settings: Settings = field(repr=False)
    timing: Timing
    timetable: Timetable | None
    secrets: dict[str, str] = field(repr=False)

    @property
    def intermediate_files(self) -> set[str]:
        """The outputs that only later steps read. Each run of the job replaces them."""
        inputs: set[str] = set()
        outputs: set[str] = set()
        for step in self.steps:
            inputs.update(path for paths in step.list_inputs().values() for path in paths)
            outputs.update(set(step.list_outputs()) - inputs)
        return outputs & inputs

    @property
    def signature(self) -> str:
        with register_secrets(self.secrets):
            steps = [[step.verb, redact_values(step.get_given_values())] for step in self.steps]
        return hashlib.sha256(json.dumps(steps).encode()).hexdigest()


def read_jobs(file: str, job_names: Sequence[str], settings: Settings) -> list[Job]:
    """Check the whole file, and return the jobs in `job_names`, or all. `settings` override the file's."""
    document = Document(file)
    defaults = _index_entries(document, (), document.values, [*JOB_OPTIONS, "jobs"], "The file")
    jobs = document.values.get("jobs")
    with document.locate_errors(*defaults.keys() & {"jobs"}):
        if not jobs or not isinstance(jobs, dict):
            raise UsageError("There is no job. Start one with [jobs.NAME], and each step with [[jobs.NAME.steps]].")
    for name in job_names:
        if name not in jobs:
            raise UsageError(f'{file} has no job "{name}".{suggest_name(name, jobs)}\nIts jobs are: {", ".join(jobs)}')
    selected = dict.fromkeys(job_names or jobs)
    for name in jobs.keys() - selected:
        with suppress(UnsetVariableError):  # A job that will not run needs no environment.
            _JobParser(document).parse_job(name, defaults, settings)
    return [_JobParser(document).parse_job(name, defaults, settings) for name in selected]


@dataclass(frozen=True)
class _Entry:
    key_path: KeyPath
    value: object


class _JobParser:
    """Parses one job."""

    def __init__(self, document: Document) -> None:
        self._document, self._values = document, ValueParser(document.directory)

    def parse_job(self, name: str, defaults: dict[str, _Entry], overriding: Settings) -> Job:
        key_path, table = ("jobs", name), self._document.values["jobs"][name]
        with self._document.locate_errors(*key_path):
            if not name.strip() or not name.isprintable():
                raise UsageError("A job's name is printable text.")
            if not isinstance(table, dict):
                raise UsageError(f"A job is a table. Start it with [jobs.{name}].")
        entries = defaults | _index_entries(self._document, key_path, table, [*JOB_OPTIONS, "steps"], "A job")
        given = {key: getattr(overriding, key) for key in overriding.get_given_values()}
        with register_secrets(self._values.secrets):
            shared = {
                key: self._parse_entry(JOB_OPTIONS[key], entries[key])
                for key in JOB_OPTIONS.keys() & entries.keys() - given.keys()
            }
            timing = Timing.from_values(**{key: shared.pop(key, None) for key in get_declared_options(Timing)})
            with self._document.locate_errors(*key_path):
                settings = Settings.from_values(**shared | given)
                if settings.target == IN_MEMORY:
                    raise UsageError(
                        'db = ":memory:" is not persistent. Set db to a DuckDB file path or a postgresql:// URL.'
                    )
                steps = table.get("steps")
                if not steps or not isinstance(steps, list):
                    raise UsageError(f"It has no list of steps. Start each with [[jobs.{name}.steps]].")
            options = [
                self._parse_step((*key_path, "steps", index), step, bool(settings.spark))
                for index, step in enumerate(steps)
            ]
            return Job(name, options, settings, timing, self._parse_timetable(timing, entries), self._values.secrets)

    def _parse_timetable(self, timing: Timing, entries: dict[str, _Entry]) -> Timetable | None:
        with self._document.locate_errors(*entries["timezone"].key_path if "timezone" in entries else ()):
            zone = find_time_zone(timing.timezone)
        if not timing.schedule:
            return None
        with self._document.locate_errors(*entries["schedule"].key_path):
            return Timetable.parse_schedule(timing.schedule, zone)

    def _parse_step(self, key_path: KeyPath, table: object, has_spark: bool) -> Options:
        verbs = STEP_COMMANDS
        with self._document.locate_errors(*key_path):
            if not isinstance(table, dict) or "command" not in table:
                raise UsageError('A step names its command, such as: command = "mine"')
        with self._document.locate_errors(*key_path, "command"):
            if (verb := str(table["command"])) not in verbs:
                raise UsageError(f'"{verb}" is no step.{suggest_name(verb, verbs)}\nThe steps are: {", ".join(verbs)}')
        options = get_declared_options(verbs[verb])
        entries = _index_entries(self._document, key_path, table, ["command", *options], verb)
        values = {key: self._parse_entry(options[key], entry) for key, entry in entries.items() if key != "command"}
        with self._document.locate_errors(*key_path):
            for option in options.values():
                if option.required and option.name not in values:
                    raise UsageError(f'{verb} needs "{_format_key(option.name)}". {option.help.text}')
            step = verbs[verb].from_values(**values)
            if verb in LISTING_COMMANDS and "output" not in values:
                raise UsageError(f'{verb} only lists rows, so in a job it needs "output".')
            for output in step.list_outputs():
                if is_same_file(output, self._document.file):
                    raise UsageError(f"output {output} would replace the job file. Choose another name.")
                if isinstance(step, Listing) or (verb in ("score", "append") and not has_spark):
                    check_format(output)
        return step

    def _parse_entry(self, option: Option, entry: _Entry) -> object:
        with self._document.locate_errors(*entry.key_path):
            return self._values.parse_value(option, entry.value)


def _index_entries(
    document: Document, key_path: KeyPath, table: dict[str, object], valid_names: list[str], subject: str
) -> dict[str, _Entry]:
    """Return a table's values by their options' names, which it may spell with hyphens."""
    entries: dict[str, _Entry] = {}
    for key, value in table.items():
        name = f"{key}_" if f"{key}_" in valid_names else key.replace("-", "_")
        with document.locate_errors(*key_path, key):
            if name in entries:
                raise UsageError(f'"{key}" is given twice, with hyphens and with underscores.')
            if name not in valid_names:
                valid_keys = [each if "_" in key else _format_key(each) for each in valid_names]
                misplaced = " It belongs to the job, above its first step." if name in JOB_OPTIONS else ""
                raise UsageError(
                    f'{subject} has no option "{key}".{misplaced or suggest_name(key, valid_keys)}\n'
                    f"Its options are: {', '.join(valid_keys)}"
                )
        entries[name] = _Entry((*key_path, key), value)
    return entries


def _format_key(name: str) -> str:
    return format_flag(name).removeprefix("--")
