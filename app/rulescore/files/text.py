"""A text file as DuckDB can read it: UTF-8, with one kind of line end."""

import codecs
import glob
import io
import math
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, TextIO
lazy import bz2
lazy import gzip
lazy import lzma
lazy from compression import zstd

lazy from charset_normalizer import from_bytes

from rulescore.db.engine import Row
from rulescore.db.runner import Runner
from rulescore.errors import RulescoreError, StatementError

MAX_LINE_BYTES = 2_000_000
BLOCK = 1 << 20
DETECTED_ENCODINGS = ["utf_16", "cp1252"]
"""Besides UTF-8. Other single-byte encodings cannot be told apart on a few names."""
NOISE = '(?m)^\ufeff|\x1a$|(^|[,;\t|]) {2,}("[^",;\t|\r\n])'
"""A concatenated file's byte-order mark, the DOS end-of-file mark, and padding that hides a quote from DuckDB."""
COMPRESSED_SIGNATURE = re.compile(rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh\d1AY)|(?P<xz>\xfd7zX)|(?P<zstd>\x28\xb5\x2f\xfd)")


def create_scratch_path(db: Runner) -> Path:
    """Return a path that is removed when the run ends."""
    return Path(db.context.resources.enter_context(TemporaryDirectory(prefix="rulescore-")), "copy")


def escape_glob(path: Path) -> str:
    """DuckDB reads every path as a pattern."""
    return glob.escape(str(path.absolute()))


def detect_compression(path: Path) -> str | None:
    with path.open("rb") as stream:
        signature = COMPRESSED_SIGNATURE.match(stream.read(10))
    return signature.lastgroup if signature else None


@contextmanager
def open_decompressed(path: Path, name: str) -> Iterator[BinaryIO]:
    """Open a file, and decompress it if its signature is that of gzip, bzip2, xz or zstd."""
    compression = detect_compression(path)
    module = {"gzip": gzip, "bz2": bz2, "xz": lzma, "zstd": zstd}[compression] if compression else io
    try:
        with module.open(path, "rb") as stream:
            yield stream
    except EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zstd.ZstdError:
        raise RulescoreError(f"{name} is truncated or corrupt. Fetch it again.") from None


class TextFile:
    """Clean UTF-8, plain or gzipped, is read in place. Other text is first copied, with the same line numbers."""

    def __init__(self, db: Runner, path: Path, name: str, encoding: str | None = None) -> None:
        self.path, self.name = path, name
        start = next(self._read_blocks(), b"")
        survey = None if encoding or re.search(b"\r[^\n]", start) else self._survey_lines(db)
        self.encoding = encoding or ("utf-8-sig" if survey else self._detect_encoding())
        self.is_guessed = not encoding and self.encoding == "cp1252"
        self.is_plain_utf8 = self.encoding == "utf-8-sig" and not start.startswith(codecs.BOM_UTF8)
        if not survey or survey.has_noise:
            self.path = self._write_clean_copy(create_scratch_path(db))
            start, survey = next(self._read_blocks(), b""), self._survey_lines(db)
        elif detect_compression(path):
            deque(self._read_blocks(), maxlen=0)  # Verify the checksum, which DuckDB ignores.
        self.may_have_multiline_fields = not survey or survey.has_unbalanced_quotes
        self.head = start.decode("utf-8-sig", errors="ignore")
        """The first lines."""
        if "\0" in self.head[:4]:
            raise self._build_encoding_error("is not text, or is UTF-16 without a byte-order mark")

    @property
    def scan_values(self) -> dict[str, object]:
        """The template variables of a step that reads the file."""
        compression = detect_compression(self.path) or "uncompressed"
        return {"path": escape_glob(self.path), "compression": compression, "max_line_bytes": MAX_LINE_BYTES}

    @contextmanager
    def open_lines(self) -> Iterator[TextIO]:
        with open_decompressed(self.path, self.name) as stream, io.TextIOWrapper(stream, "utf-8-sig") as lines:
            yield lines

    def find_line_number(self, byte_offset: int) -> int:
        """Return the number of the first line that is not empty from `byte_offset` on."""
        line_number = 1
        with open_decompressed(self.path, self.name) as lines:
            for line in lines:
                if line[byte_offset:].strip(b"\r\n"):
                    break
                line_number, byte_offset = line_number + 1, max(byte_offset - len(line), 0)
        return line_number

    def build_line_error(self, line_number: int, problem: str, option: str | None = None) -> RulescoreError:
        return RulescoreError(f"{self.name}, line {line_number:,} {problem}", option=option)

    def _read_blocks(self) -> Iterator[bytes]:
        """Yield blocks of whole lines, except where a line exceeds MAX_LINE_BYTES."""
        with open_decompressed(self.path, self.name) as stream:
            while block := stream.read(BLOCK):
                yield block + stream.readline(MAX_LINE_BYTES)

    def _survey_lines(self, db: Runner) -> Row | None:
        """Return None if DuckDB cannot split the file into lines: for its encoding, line ends or line length."""
        lines = db.render_subquery("files/readers:read_lines", skip=0, ignored_line=None, **self.scan_values)
        with suppress(StatementError):
            return db.fetch_row("files/readers:survey_lines", lines=lines, noise=NOISE)
        return None

    def _detect_encoding(self) -> str:
        sample = next((block for block in self._read_blocks() if not block.isascii()), b"")
        with suppress(UnicodeError):  # The library often takes a short sample of valid UTF-8 for Windows-1252.
            codecs.utf_8_decode(sample, "strict", len(sample) < BLOCK)
            return "utf-8-sig"
        # Codes and prices look like noise to the library, so it has no threshold for that.
        whole_units = sample[: len(sample) & ~1] if b"\0" in sample else sample
        match = from_bytes(whole_units, cp_isolation=DETECTED_ENCODINGS, threshold=math.inf).best()
        if not match:
            raise self._build_encoding_error("is not text in UTF-8, UTF-16 or Windows-1252")
        return match.encoding

    def _write_clean_copy(self, copy: Path) -> Path:
        line_number = 1
        with (
            open_decompressed(self.path, self.name) as stream,
            io.TextIOWrapper(stream, self.encoding) as text,
            copy.open("wb") as target,
        ):
            try:
                while block := text.read(BLOCK):
                    line_number += block.count("\n")
                    last_line = block.rpartition("\n")[2] + (rest := text.readline(MAX_LINE_BYTES))
                    if len(last_line.encode()) >= MAX_LINE_BYTES:
                        raise self.build_line_error(
                            line_number, f"is longer than the limit of {MAX_LINE_BYTES:,} bytes."
                        )
                    target.write(_remove_noise(block + rest).encode())
                    line_number += 1
            except UnicodeError:
                raise self._build_encoding_error(f"is not {self.encoding.removesuffix('-sig')} throughout") from None
        return copy

    def _build_encoding_error(self, problem: str) -> RulescoreError:
        return RulescoreError(
            f"{self.name} {problem}. Save it as UTF-8, or give load its --encoding.", option="encoding"
        )


def _remove_noise(text: str) -> str:
    """Substring searches are much faster than NOISE, which most text does not match."""
    return re.sub(NOISE, r"\1\2", text) if "\ufeff" in text or "\x1a" in text or '  "' in text else text
