"""A TOML file that can tell the line of each of its values."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from operator import getitem
from pathlib import Path

from rulescore.errors import UsageError

MAX_BYTES = 100_000

type KeyPath = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""


class Document:
    def __init__(self, file: str) -> None:
        self.file = file
        self.directory = Path(file).absolute().parent
        try:
            with Path(file).open("rb") as stream:
                content = stream.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise UsageError(f"{self.file} is over {MAX_BYTES:,} bytes, which is too large for a job file.")
            self._text = content.decode("utf-8-sig") + "\n"  # So that an error in the last line has a line number.
            self.values = tomllib.loads(self._text)
        except OSError as error:
            raise UsageError(f"Cannot read the job file {self.file}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise UsageError(f"{self.file} is not UTF-8, as TOML has to be. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            hint = " Put a path with backslashes in 'single quotes'." if re.search("scape|hex", str(error)) else ""
            raise UsageError(f"{self.file} is not valid TOML: {error}.{hint}") from None

    @contextmanager
    def locate_errors(self, *key_path: str | int) -> Iterator[None]:
        """Add the location of `key_path` to any UsageError of the block."""
        try:
            yield
        except UsageError as error:
            raise error.add_location(self._format_location(key_path), in_job_file=True) from None

    def _format_location(self, key_path: KeyPath) -> str:
        segments = [self.file]
        if line := self._find_line(key_path):
            segments.append(f"line {line}")
        match key_path:
            case ("jobs", job, "steps", int(index), *_):
                segments.append(f'job "{job}", step {index + 1}')
            case ("jobs", job, *_):
                segments.append(f'job "{job}"')
        return ", ".join(segments)

    def _find_line(self, key_path: KeyPath) -> int | None:
        """tomllib keeps no positions, so find the shortest prefix of the file that has the value."""
        if not key_path:
            return None
        lines = self._text.split("\n")
        markers = (key_path[-1],) if isinstance(key_path[-1], str) else ("steps", "{")
        for number, line in enumerate(lines, 1):
            if any(marker in line for marker in markers):
                for closing in ("", "]", '"""', "'''"):
                    with suppress(ValueError, LookupError, TypeError):
                        reduce(getitem, key_path, tomllib.loads("\n".join([*lines[:number], closing])))  # type: ignore[arg-type]
                        return number
        return None
