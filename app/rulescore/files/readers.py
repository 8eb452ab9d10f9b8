"""Open a file or a data frame as a table. A file's format is detected from its content, not its name."""

import shutil
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

lazy from pyarrow import parquet

from rulescore.db.runner import CatalogRunner, Runner, WorkTable
from rulescore.errors import RulescoreError, suggest_name
from rulescore.files.arff import Arff, is_arff
from rulescore.files.basket_lines import BasketLines
from rulescore.files.delimited import Delimited
from rulescore.files.json_lines import JsonLines, is_json
from rulescore.files.source import Source
from rulescore.files.text import TextFile, create_scratch_path, detect_compression, escape_glob, open_decompressed
from rulescore.options.files import FileOptions
from rulescore.options.types import InputSource
lazy from rulescore.files.frames import open_frame
lazy from rulescore.files.sheets import Sheet

FILE_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".dat", ".parquet", ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".arff"),
    *(".gz", ".zip", ".bz2", ".xz", ".zst"),
)
PARQUET, ZIP, XLS, SEVEN_ZIP = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"7z\xbc\xaf"
MAX_LISTED_COLUMNS = 50


def read_table(
    db: CatalogRunner, source: InputSource, sheet: str | None = None, expect: Sequence[str] = ()
) -> WorkTable:
    """Read a file or data frame into a work table of `db.local`, in its row order and without empty rows.

    Cells of a text file stay text. `expect` names columns that the header should have.
    """
    return open_source(db.local, source, FileOptions(sheet=sheet), expect).copy_rows()


def open_source(
    db: Runner,
    source: InputSource | Path,
    options: FileOptions,
    expect: Sequence[str] = (),
    baskets: bool = False,
    name: str = "",
) -> Source:
    """Open a file or data frame on DuckDB. With `baskets`, a file has no header and a basket on each line."""
    if not isinstance(source, str | Path):
        return open_frame(db, source)
    name = name or str(source)
    try:
        path = extract_file(db, resolve_file(db, str(source)), name)
        signature = _read_signature(path, name)
        if signature in (ZIP, XLS):
            return Sheet(db, path, name, options, expect, has_header=not (baskets or options.no_header))
        if signature == PARQUET:
            return _open_parquet(db, path, name)
        text = TextFile(db, path, name, options.encoding)
        if is_json(text.head):
            return JsonLines(db, text)
        if is_arff(text.head):
            return Arff(db, text)
        return BasketLines(db, text, options) if baskets else Delimited(db, text, options, expect)
    except OSError as error:
        raise RulescoreError(f"Cannot read {name}: {error.strerror or error}.") from None


def resolve_file(db: Runner, name: str) -> Path:
    """Return the path of a file. A pipe is copied, since it can be read only once."""
    try:
        path = Path(name).expanduser()
        if not path.exists():
            siblings = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
            raise RulescoreError(f"There is no file {name}.{suggest_name(path.name, siblings)}")
        if path.is_dir():
            raise RulescoreError(f"{name} is a directory. Name the files in it, as in {path / '*.csv'}")
        with path.open("rb") as stream:
            return path if path.is_file() else _copy_stream(db, stream)
    except (OSError, RuntimeError) as error:
        raise RulescoreError(f"Cannot read {name}: {getattr(error, 'strerror', error)}.") from None


def extract_file(db: Runner, path: Path, name: str) -> Path:
    """Return the content of a compressed file or of a zip archive of one file. Gzipped text needs no extraction."""
    signature, compression = _read_signature(path, name), detect_compression(path)
    if signature == SEVEN_ZIP:
        raise RulescoreError(f"{name} is a 7z archive. Extract it, or use gzip or zip.")
    if compression and (compression != "gzip" or signature in (PARQUET, ZIP, XLS)):
        with open_decompressed(path, name) as stream:
            return _copy_stream(db, stream)
    if signature != ZIP:
        return path
    try:
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.namelist() if not each.endswith("/") and Path(each).name[:1] != "."]
            if "[Content_Types].xml" in members or "content.xml" in members:  # A workbook.
                return path
            if len(members) != 1:
                raise RulescoreError(
                    f"{name} contains {len(members)} files, not one: {', '.join(members[:10])}. Extract and name them."
                )
            with archive.open(members[0]) as member:
                return _copy_stream(db, member)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise RulescoreError(f"Cannot extract {name}: {error}.") from None


def is_file(source: object) -> bool:
    """Return whether `source` is a file or a data frame, and not a table's name."""
    if not isinstance(source, str):
        return True
    is_path = "/" in source or source.lower().endswith(FILE_SUFFIXES) or Path(source).is_file()
    return is_path and not source.endswith('"')


def make_file_absolute[T](source: T) -> T | str:
    """Return a file's absolute path, for a later run in another directory. Any other source is unchanged."""
    return str(Path(source).expanduser().absolute()) if isinstance(source, str) and is_file(source) else source


def find_column(name: str, columns: Iterable[str], source: str) -> str:
    """Return the column that has this name in any letter case, or raise an error that lists the columns."""
    columns = list(columns)
    matches = [column for column in columns if column.strip().casefold() == name.strip().casefold()]
    if name in matches or len(matches) == 1:
        return name if name in matches else matches[0]
    raise RulescoreError(
        f'{source} has no column "{name}".{suggest_name(name, columns)}\n{list_columns(columns)}', value=name
    )


def list_columns(columns: Iterable[str]) -> str:
    names = [name[:100] for name in columns]
    return f"Its columns are: {', '.join(names[:MAX_LISTED_COLUMNS])}{', …' * (len(names) > MAX_LISTED_COLUMNS)}"


def _open_parquet(db: Runner, path: Path, name: str) -> Source:
    pattern = escape_glob(path)
    source = Source(db, name, db.render_subquery("files/readers:read_parquet", path=pattern))
    # DuckDB reads a decimal of over 38 digits as a float, and Arrow reads it exactly.
    if "float" in source.columns.values() and db.fetch_scalar("files/readers:has_long_decimals", path=pattern):
        return open_frame(db, parquet.read_table(path), name)
    return source


def _read_signature(path: Path, name: str) -> bytes:
    with open_decompressed(path, name) as stream:
        return stream.read(4)


def _copy_stream(db: Runner, stream: IO[bytes]) -> Path:
    copy = create_scratch_path(db)
    with copy.open("wb") as target:
        shutil.copyfileobj(stream, target)
    return copy
