"""Option values that are parsed once, when the options are built. Each keeps the text that the user typed."""

import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import Protocol

lazy from pyspark.sql import SparkSession

from rulescore.errors import UsageError

IN_MEMORY = ":memory:"
CONNECTION_STRING = re.compile(
    r"://|^\s*postgres(ql)?:|\b(password|pwd|host|dbname)\s*=|^..+:.*@|^.:[^\\/].*@", re.IGNORECASE | re.DOTALL
)
DURATION_UNITS = frozendict(h=timedelta(hours=1), d=timedelta(days=1), w=timedelta(weeks=1))


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


type InputSource = str | ArrowStream
"""A file's path, a table's name or, in Python, a data frame."""


type SparkTarget = str | SparkSession
"""A master's URL or, in Python, a session."""


class ParsedText(str):
    """The constructor of a subclass raises ValueError for text that is not of the form `expected_form`."""

    expected_form = "text"


class OutputPath(ParsedText):
    """The path of a file that a command writes."""


class Secret(ParsedText):
    """Text that may contain credentials. A job redacts the environment variables that it substitutes here."""


class SqlText(Secret):
    """A user's SQL statement or expression."""


class DatabaseTarget(Secret):
    """The path of a DuckDB file, ":memory:", or a PostgreSQL URL."""

    @property
    def is_postgres(self) -> bool:
        return bool(re.match(r"postgres(ql)?(\+\w+)?://", self, re.IGNORECASE))

    @property
    def path(self) -> Path | None:
        """The DuckDB file. Any other connection string may contain a password, so it is refused without showing it."""
        if self.is_postgres or self == IN_MEMORY:
            return None
        if CONNECTION_STRING.search(self):
            raise UsageError("--db takes the path of a DuckDB file, or a URL that starts with postgresql://")
        return Path(self).expanduser() if self.startswith("~/") else Path(self)


class Size(ParsedText):
    expected_form = "a size such as 4GB or 500MB"

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([MGT])(I?)B", text.upper())
        if not match:
            raise ValueError(text)
        self.byte_count = int(float(match[1]) * (1024 if match[3] else 1000) ** ("MGT".index(match[2]) + 2))


class Duration(ParsedText):
    expected_form = "a span such as 30d, 4w or 36h"

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"([0-9]{1,5})([hdw])", text.lower())
        if not match:
            raise ValueError(text)
        self.length = int(match[1]) * DURATION_UNITS[match[2]]


class TimeBound(ParsedText):
    """A timestamp, a duration that counts back from a reference time, or "ever", which sets no bound."""

    expected_form = "a date such as 2026-03-31, or a span such as 90d, 12w or 36h"

    def __init__(self, text: str) -> None:
        self.value: datetime | timedelta | None = None
        if text != "ever":
            try:
                self.value = Duration(text).length
            except ValueError:
                timestamp = datetime.fromisoformat(text)
                self.value = timestamp.replace(tzinfo=None) - (timestamp.utcoffset() or timedelta())

    def resolve(self, reference: datetime) -> datetime | None:
        """Return the bound in UTC."""
        if isinstance(self.value, timedelta):
            return reference - min(self.value, reference - datetime.min)
        return self.value
