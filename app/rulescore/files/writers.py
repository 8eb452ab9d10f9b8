"""Write rows to CSV, Parquet or xlsx. A file is replaced atomically."""

import glob
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

lazy import pyarrow as pa

from rulescore.db.duckdb import DuckDB
from rulescore.db.engine import ColumnKind
from rulescore.db.runner import RunContext, Runner
from rulescore.errors import RulescoreError, UsageError
from rulescore.files.header import make_unique_names
from rulescore.files.source import CsvDialect
lazy from rulescore.files.frames import register_arrow
lazy from rulescore.files.xlsx import write_xlsx

FORMATS = (".csv", ".tsv", ".parquet", ".xlsx")
STALE_AFTER_SECONDS = 12 * 3600


@dataclass(frozen=True)
class OutputColumn:
    name: str
    kind: ColumnKind


def check_format(path: str) -> str:
    """Return the file's suffix. Call it before long work, since it also checks that the directory exists."""
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise UsageError(f"Cannot tell the format of {path}. End its name with {', '.join(FORMATS)}.", value=path)
    _resolve_target(path)
    return suffix


@contextmanager
def replace_file(path: str, max_mode: int = 0o777) -> Iterator[Path]:
    """Yield a temporary file beside `path`, which replaces it, with the same permissions, if the block succeeds.

    A new file gets at most the permissions in `max_mode`.
    """
    target = _resolve_target(path)
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
    _remove_stale_files(temporary)
    try:
        # The permissions are copied last, since those of a read-only target would forbid writing.
        temporary.touch(mode=0o600 if target.exists() else 0o666 & max_mode | 0o600, exist_ok=False)
        try:
            yield temporary
            with temporary.open("ab") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            with suppress(OSError):  # On Windows, an open file cannot be removed.
                temporary.unlink()
    except BrokenPipeError:
        raise
    except OSError as error:
        # Windows cannot replace a file that is read-only or that another program has open.
        is_locked = isinstance(error, PermissionError) and error.filename2
        advice = " Close any program that has it open, and check that it is writable." if is_locked else ""
        raise RulescoreError(f"Cannot write {path}: {error.strerror or error}.{advice}") from None


def write_rows(
    rows: pa.RecordBatchReader,
    path: str,
    raw: bool = False,
    dialect: CsvDialect | None = None,
    is_reversible: bool = False,
    max_mode: int = 0o777,
) -> int:
    """Write `rows` and return their count.

    In CSV, text that a spreadsheet would evaluate as a formula gets a leading apostrophe, unless `raw`.
    With `is_reversible`, so does such text that has apostrophes already, and a reader can always remove one.
    """
    suffix = check_format(path)
    with replace_file(path, max_mode) as temporary:
        if suffix == ".xlsx":
            return write_xlsx(rows, temporary)
        guard = None if raw or suffix == ".parquet" else "reversible" if is_reversible else "idempotent"
        if suffix == ".tsv" and not (dialect and dialect.separator == "\t"):
            dialect = CsvDialect("\t")
        return _copy_rows(rows, temporary, None if suffix == ".parquet" else dialect or CsvDialect(), guard)


def _copy_rows(rows: pa.RecordBatchReader, path: Path, dialect: CsvDialect | None, guard: str | None) -> int:
    """Write CSV, or Parquet if `dialect` is None."""
    names = make_unique_names(
        f"'{name}" if guard and re.match(r"\s*[=+@-]", name) else name for name in rows.schema.names
    )
    if dialect and dialect.has_byte_order_mark and not re.search(f'["#\r\n{re.escape(dialect.separator)}]', names[0]):
        names[0] = f"\ufeff{names[0]}"  # COPY has no option for the mark, which must not end up inside quotes.
    with closing(DuckDB.open_auxiliary()) as engine:
        db = Runner(engine, RunContext())
        relation = register_arrow(db, rows)
        columns = list(map(OutputColumn, names, db.describe_columns(relation).values(), strict=True))
        values = {"rows": relation, "columns": columns, "dialect": dialect, "guard": guard}
        return db.execute("files/writers:write_rows", path=str(path), **values)


def _remove_stale_files(temporary: Path) -> None:
    """A killed process leaves its temporary file for the same target, which contains customers' data."""
    stem = glob.escape(temporary.name.rsplit(".", 2)[0])
    with suppress(OSError):
        for other in temporary.parent.glob(f"{stem}.{'[0-9a-f]' * 8}.part"):
            if time.time() - other.stat().st_mtime > STALE_AFTER_SECONDS:
                other.unlink()


def _resolve_target(path: str) -> Path:
    """Return the file that `path` names, after any symbolic links."""
    try:
        target = Path(path).expanduser().resolve()
        if not target.parent.is_dir():
            raise RulescoreError(f"Cannot write {path}: there is no directory {Path(path).parent}. Create it first.")
        if target.exists() and not target.is_file():
            raise RulescoreError(f"Cannot write {path}: it is a directory or a device. Name a file.")
    except (OSError, RuntimeError, ValueError) as error:
        raise RulescoreError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from None
    return target
