"""The times at which a cron expression fires, in UTC."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from cronsim.cronsim import RANGES, Field, is_imaginary

from rulescore.errors import UsageError, suggest_name

SCHEDULE_ALIASES = frozendict(
    {
        "@hourly": "0 * * * *",
        "@daily": "0 0 * * *",
        "@midnight": "0 0 * * *",
        "@weekly": "0 0 * * 0",
        "@monthly": "0 0 1 * *",
        "@yearly": "0 0 1 1 *",
        "@annually": "0 0 1 1 *",
    }
)


@dataclass(frozen=True)
class Timetable:
    """A schedule for every hour follows elapsed time. Any other fires once per matching wall-clock time."""

    cron: str
    """Six fields, with the seconds first."""
    zone: ZoneInfo
    is_hourly: bool

    @classmethod
    def parse_schedule(cls, schedule: str, zone: ZoneInfo) -> Self:
        try:
            cron = _normalize_fields(SCHEDULE_ALIASES.get(schedule.strip().lower(), schedule).upper().split())
            timetable = cls(cron, zone, is_hourly=len(CronSim(cron, datetime.now(UTC)).hours) == 24)
            timetable.find_next(datetime.now(UTC))
        except (CronSimError, StopIteration) as error:
            raise UsageError(
                f'"{schedule}" is no cron schedule: {str(error).lower() or "it never fires"}. '
                'Give minute, hour, day, month and weekday, such as "30 2 * * *" for 02:30 each night.',
                option="schedule",
            ) from None
        return timetable

    def find_next(self, moment: datetime) -> datetime:
        # In the hour that repeats, the next wall-clock time may have passed already.
        return next(time for time in self._iterate_times(moment) if time > moment)

    def find_latest(self, moment: datetime) -> datetime:
        """Return the last scheduled time that is not after `moment`."""
        earlier = self._iterate_times(moment.replace(microsecond=1), reverse=True)
        latest = next(time for time in earlier if time <= moment)
        while (next_time := self.find_next(latest)) <= moment:  # Again, the hour that repeats.
            latest = next_time
        return latest

    def format_time(self, time: datetime) -> str:
        return time.astimezone(self.zone).isoformat(" ", "seconds")

    def _iterate_times(self, start: datetime, reverse: bool = False) -> Iterator[datetime]:
        """With six fields, cronsim makes no adjustment of its own for daylight saving time."""
        local = start.astimezone(self.zone)
        for time in CronSim(self.cron, local if self.is_hourly else local.replace(tzinfo=None, fold=0), reverse):
            time = time.replace(tzinfo=self.zone)
            while is_imaginary(time) and not self.is_hourly:  # A skipped time fires when the clocks change.
                time = time.replace(second=0) + timedelta(minutes=1)
            yield time.astimezone(UTC)


def find_time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        hint = suggest_name(name, available_timezones()) or ' Name one like "Europe/London".'
        raise UsageError(f'There is no time zone "{name}".{hint}', option="timezone") from None


def _normalize_fields(fields: list[str]) -> str:
    """Add the seconds, expand weekday ranges that wrap, and refuse a step that cronsim would ignore."""
    if len(fields) not in (5, 6):
        raise CronSimError("wrong number of fields")
    fields = ["0", *fields][-6:]
    for field, text in zip(Field, fields, strict=True):
        for step in re.findall(r"/([0-9]+)", text):
            if int(step) > len(RANGES[field]):
                raise CronSimError(f"the step {step} exceeds the range of its field, which restarts the count")

    def expand_range(match: re.Match[str]) -> str:
        first, last = Field.DOW.int(match[1]), Field.DOW.int(match[2])
        days = range(first, last + 8, int(match[3] or 1) or 7)
        return ",".join(str(day % 7) for day in days) if last < first else match[0]

    fields[-1] = re.sub(r"(\w+)-(\w+)(?:/([0-9]+))?", expand_range, fields[-1])
    return " ".join(fields)
