"""Open and configure a DuckDB instance: a file under its lock, or an in-memory database."""

import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb

from rulescore.db.engine import Access
from rulescore.db.spill import delete_default_spill_files, open_spill_directory, protect_default_spill_directory
from rulescore.errors import BusyError, RulescoreError, TransientError, UsageError
from rulescore.options.database import Settings
from rulescore.options.types import Size

STORAGE_VERSION = "v1.4.0"
"""The oldest DuckDB that can open a new file. Analysts' tools embed DuckDB 1.x."""
DISK_FULL = re.compile("No space left on device|Disk quota exceeded|File too large|not enough space on the disk")
RESERVED_BYTES = 250_000_000
STREAMING_BYTES = 100_000_000
"""Also reserved beside PostgreSQL, for its driver and the rows in transit."""
MAX_RESERVED_SHARE = 0.4
SEMANTIC_SETTINGS = frozendict(
    autoinstall_known_extensions="false",
    default_collation="",
    default_null_order="NULLS_LAST",
    default_order="ASCENDING",
    preserve_insertion_order="true",
)
"""Global settings that the steps rely on, and that the calling program may have changed on its own instance."""

type Config = dict[str, str | bool | int | float | list[str]]


@dataclass(frozen=True)
class Instance:
    root: duckdb.DuckDBPyConnection
    """The connection that keeps the instance open. Its cursors are further connections."""
    is_read_only: bool


# Some settings apply to a whole instance, so one thread at a time uses a file. A job's steps share the job's instance.
_file_locks: defaultdict[Path, threading.RLock] = defaultdict(threading.RLock)
_open_instances: dict[Path, Instance] = {}


@contextmanager
def open_memory_instance(settings: Settings) -> Iterator[Instance]:
    with open_spill_directory(None) as spill, duckdb.connect(config=_build_config(settings, spill)) as root:
        yield Instance(root, is_read_only=False)


@contextmanager
def open_file_instance(path: Path, settings: Settings, access: Access) -> Iterator[Instance]:
    """Wait for the file for up to `settings.wait` seconds, and create it if it is missing."""
    if path.name.split(".")[0].lower() == settings.schema:
        raise UsageError(
            f'A DuckDB file named "{path.name}" makes the schema name "{settings.schema}" ambiguous in every client. '
            f"Choose another name, such as {path.with_name('rules.duckdb')}"
        )
    deadline, key = time.monotonic() + settings.wait, path.resolve()
    with ExitStack() as stack:
        if not _file_locks[key].acquire(timeout=min(settings.wait, threading.TIMEOUT_MAX)):
            raise BusyError(f"{path} is in use by another thread of this process. Try again, or raise --wait.")
        stack.callback(_file_locks[key].release)
        while key not in _open_instances:
            try:
                if access is Access.PREFER_WRITE:
                    with suppress(duckdb.Error):
                        _open_instances[key] = stack.enter_context(_connect(path, settings, read_only=False))
                if key not in _open_instances:
                    _open_instances[key] = stack.enter_context(_connect(path, settings, access is not Access.WRITE))
                stack.callback(_open_instances.pop, key)
            except (duckdb.Error, OSError) as error:
                failure = _translate_open_error(path, str(error))
                if not isinstance(failure, BusyError) or time.monotonic() >= deadline:
                    raise failure from None
                time.sleep(0.1)
        yield _open_instances[key]


@contextmanager
def override_settings(connection: duckdb.DuckDBPyConnection, values: Mapping[str, object]) -> Iterator[None]:
    """Change global settings for the duration of the block."""

    def get_value(name: str) -> str:
        return str(connection.execute(f"select cast(current_setting('{name}') as text)").fetchall()[0][0])

    def restore_value(name: str, value: str) -> None:
        connection.execute(f"reset global {name}")
        if get_value(name) != value:
            # A size is shown rounded down to one decimal, and would shrink each time without the extra digit.
            connection.execute(f"set global {name} = ?", [re.sub(r"(\.\d) (?=.iB$)", r"\g<1>5 ", value)])

    with ExitStack() as stack:
        for name, value in values.items():
            if (previous := get_value(name)) != str(value):
                connection.execute(f"set global {name} = ?", [value])
                stack.callback(restore_value, name, previous)
        yield


def detect_full_disk(message: str) -> TransientError | None:
    if DISK_FULL.search(message):
        return TransientError(f"The disk is full. Free some space and run again. ({message})")
    return None


def _compute_memory_limit(memory: Size, is_beside_postgres: bool) -> str:
    """Return DuckDB's part of --memory. Its limit covers neither Python, nor the libraries, nor Arrow's batches."""
    reserved = min(RESERVED_BYTES, memory.byte_count * MAX_RESERVED_SHARE)
    if is_beside_postgres:
        reserved += min(STREAMING_BYTES, memory.byte_count * MAX_RESERVED_SHARE / 2)
    return f"{int(memory.byte_count - reserved)}B"


def _build_config(settings: Settings, spill_directory: str | None = None) -> Config:
    values = {
        "autoinstall_known_extensions": "false",
        "threads": settings.threads,
        "memory_limit": settings.memory and _compute_memory_limit(settings.memory, settings.target.is_postgres),
        "temp_directory": spill_directory,
    }
    return {name: str(value) for name, value in values.items() if value}


@contextmanager
def _connect(path: Path, settings: Settings, read_only: bool) -> Iterator[Instance]:
    read_only = not _create_file(path) and read_only
    file = path.absolute()
    with ExitStack() as stack:
        config = _build_config(settings, stack.enter_context(open_spill_directory(file)))
        try:
            root = stack.enter_context(duckdb.connect(file, read_only=read_only, config=config))
        except duckdb.ConnectionException as error:
            if "different configuration" not in str(error):
                raise
            root, read_only = _join_instance(file, read_only)
            stack.enter_context(root)
            stack.enter_context(protect_default_spill_directory(file))
            stack.enter_context(override_settings(root, SEMANTIC_SETTINGS | _build_config(settings)))
        else:
            if not read_only:
                delete_default_spill_files(file)
        # DuckDB opens a CSV or Parquet file as a view in memory, where every result would be lost.
        stored = root.execute("select path from duckdb_databases() where database_name = current_database()")
        if not stored.fetchall()[0][0]:
            raise UsageError(f"{path} is a data file, not a DuckDB database. To read it, run: rulescore load {path}")
        yield Instance(root, read_only)


def _join_instance(file: Path, read_only: bool) -> tuple[duckdb.DuckDBPyConnection, bool]:
    """Connect to the instance that the calling program has open. Return the connection and whether it is read-only."""
    if read_only:
        with suppress(duckdb.ConnectionException):
            return duckdb.connect(file, read_only=True), True
    return duckdb.connect(file), False


def _create_file(path: Path) -> bool:
    """Create a missing file atomically, since DuckDB never opens one with a truncated header. Return if it was."""
    if path.is_file() and not path.stat().st_size:
        path.unlink(missing_ok=True)
    if path.exists():
        return False
    if not path.absolute().parent.is_dir():
        raise RulescoreError(f"Cannot create {path}, because there is no directory {path.parent}.")
    draft = path.absolute().with_name(f".{path.name}.{os.getpid()}.part")
    try:
        duckdb.connect(draft, config={"storage_compatibility_version": STORAGE_VERSION}).close()
        try:
            path.hardlink_to(draft)
        except OSError:
            if not path.exists():  # The file system has no hard links.
                draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
    return True


def _translate_open_error(path: Path, message: str) -> RulescoreError:
    if "different configuration" in message:
        holder = "another connection of this process, with other settings"
    elif re.search("Conflicting lock|already open in", message):
        named = re.search(r"(?:held in|open in)\s+(.*?\(PID \d+\)(?: by user [\w-]+)?|PID [1-9]\d*)", message)
        holder = named[1] if named else "a process on another machine or in another container"
    else:
        return detect_full_disk(message) or RulescoreError(f"Cannot open {path} as a DuckDB database: {message}")
    return BusyError(f"{path} is in use by {holder}. Try again later, or raise --wait.")
