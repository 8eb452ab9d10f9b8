"""Private directories for the data that DuckDB spills, which includes customers' keys."""

import glob
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
lazy import fcntl

LOCK_GRACE_SECONDS = 60
"""An empty directory this new may be about to be locked by its creator."""
ABANDONED_SECONDS = 24 * 3600
"""Windows cannot lock a directory, so there one is abandoned when it has not changed for this long."""


@contextmanager
def open_spill_directory(database: Path | None) -> Iterator[str]:
    """Yield a new directory of mode 0700, and delete those that killed processes left.

    It is beside the `database` file if possible, and otherwise in the system's temporary directory.
    """
    locations = [(Path(tempfile.gettempdir()), "rulescore-spill-")]
    if database and os.access(database.parent, os.W_OK):
        locations.append((database.parent, f"{database.name}.spill-"))
    for parent, prefix in locations:
        for directory in parent.glob(f"{glob.escape(prefix)}*"):
            with suppress(OSError):  # It is in use, or belongs to another user.
                _delete_if_abandoned(directory)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as name, ExitStack() as stack:
        with suppress(OSError):  # Without locks on this file system, nobody can lock it to delete it either.
            stack.enter_context(_lock_directory(Path(name)))
        yield name


@contextmanager
def protect_default_spill_directory(database: Path) -> Iterator[None]:
    """Create DuckDB's default directory with mode 0700, for an instance that the calling program configured."""
    directory = database.with_name(f"{database.name}.tmp")
    with suppress(OSError):
        directory.mkdir(0o700)
    try:
        yield
    finally:
        with suppress(OSError):  # DuckDB is still using it.
            directory.rmdir()


def delete_default_spill_files(database: Path) -> None:
    """Delete what a killed process left in DuckDB's default directory. The caller holds the file's write lock."""
    directory = database.with_name(f"{database.name}.tmp")
    with suppress(OSError):
        for file in directory.glob("duckdb_temp_*"):
            file.unlink()
        directory.rmdir()


def _delete_if_abandoned(directory: Path) -> None:
    age = time.time() - directory.stat().st_mtime
    is_old = (
        age > ABANDONED_SECONDS if sys.platform == "win32" else age > LOCK_GRACE_SECONDS or any(directory.iterdir())
    )
    if is_old:
        with _lock_directory(directory):
            shutil.rmtree(directory)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Raise OSError if it is locked. The operating system releases the lock when the process dies."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
