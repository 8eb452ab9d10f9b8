"""Format the results of evaluate and tune."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

lazy import pyarrow

from rulescore.errors import format_count
from rulescore.listing import deliver_rows
from rulescore.options.base import Listing, format_flag
from rulescore.results import Result

type ResultRow = Mapping[str, object]


def build_result(
    rows: Sequence[ResultRow], options: Listing, summary: ResultRow, notes: Sequence[str], brief: Sequence[str] = ()
) -> Result:
    """The first of `rows` names the columns."""
    result = deliver_rows(pyarrow.Table.from_pylist(rows).to_reader(), options)
    return replace(result, summary={**summary, **result.summary}, notes=[*notes, *result.notes], brief=tuple(brief))


def format_time(time: datetime) -> str:
    return time.isoformat(" ", "seconds").removesuffix(" 00:00:00")


def format_duration(duration: timedelta) -> str:
    days = duration / timedelta(days=1)
    return format_count(int(days), "day") if days.is_integer() else f"{days:.3g} days"


def format_options(options: Mapping[str, object]) -> str:
    """Return `options` as command-line arguments."""
    arguments = [
        argument
        for name, values in options.items()
        for value in (values if isinstance(values, list) else [values])
        for argument in ([format_flag(name)] if value is True else [format_flag(name), str(value)])
    ]
    return shlex.join(arguments) or "the defaults"
