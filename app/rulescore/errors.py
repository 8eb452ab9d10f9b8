"""The errors that users see, and the wording that they share."""

import re
from collections.abc import Iterable
from typing import Self
lazy from difflib import get_close_matches

from rulescore.redaction import redact_text


class RulescoreError(Exception):
    """The work failed and changed nothing. The message names the cause and the fix, and contains no secret."""

    exit_code = 1

    def __init__(
        self, message: str, *, option: str | None = None, value: object = None, location: str | None = None
    ) -> None:
        """`option` and `value` are the input at fault, and `location` is where it is, such as a file's line."""
        self.message = redact_text(message)
        self.option = option
        self.value = redact_text(value) if isinstance(value, str) else value
        self.location = location and redact_text(location)
        super().__init__(self.message)

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.location, self.message)))

    def add_location(self, location: str, in_job_file: bool = False) -> Self:
        """Return a copy with an enclosing `location`. A job file spells options without their leading dashes."""
        message = re.sub(r"(?<![\w\"'-])--(?=[a-z])", "", self.message) if in_job_file else self.message
        location = ": ".join(filter(None, (location, self.location)))
        return type(self)(message, option=self.option, value=self.value, location=location)


class UsageError(RulescoreError):
    """The options are wrong, whatever the data."""

    exit_code = 2


class TransientError(RulescoreError):
    """A failure that a retry may not repeat, such as a lost connection."""


class BusyError(TransientError):
    """Another process or thread holds a lock that the command needs."""

    exit_code = 75


class StatementError(RulescoreError):
    """The database refused a statement."""


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' for the nearest of `candidates`, or an empty string."""
    folded = {candidate.casefold(): candidate for candidate in candidates}
    nearest = get_close_matches(name.casefold(), folded, n=1)
    return f' Did you mean "{folded[nearest[0]]}"?' if nearest else ""


def format_count(count: int, noun: str) -> str:
    """Return '1 rule' or '1,200 rules'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
