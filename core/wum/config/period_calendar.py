"""Calendar arithmetic for days, weeks and months. A period is identified by its first day."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Self
from zoneinfo import ZoneInfo

Interval = tuple[datetime, datetime]

PERIOD_PATTERNS = {"day": r"\d{4}-\d\d-\d\d", "week": r"\d{4}-W\d\d", "month": r"\d{4}-\d\d"}
"""The regular expression for the names of each unit's periods."""

_RELATIVE_PERIOD_UNITS = {"yesterday": "day", "last-week": "week", "last-month": "month"}
_FIRST_DAY_SUFFIXES = {"day": "", "week": "-1", "month": "-01"}
_NAME_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
_MAX_DAYS = {"day": 1, "week": 7, "month": 31}


@dataclass(frozen=True)
class PeriodCalendar:
    unit: str
    """One of `day`, `week` and `month`."""

    timezone: ZoneInfo

    def format_name(self, start: date) -> str:
        return start.strftime(_NAME_FORMATS[self.unit])

    def get_start(self, day: date) -> date:
        return day - timedelta({"day": 0, "week": day.weekday(), "month": day.day - 1}[self.unit])

    def get_next_start(self, start: date) -> date:
        return self.get_start(start + timedelta(_MAX_DAYS[self.unit]))

    def get_bounds(self, start: date) -> Interval:
        """Return the half-open interval of the period that begins on `start`."""
        return (
            datetime.combine(start, time(), self.timezone),
            datetime.combine(self.get_next_start(start), time(), self.timezone),
        )

    def list_starts(self, span: Interval, timestamps: Iterable[datetime]) -> list[date]:
        """Return, in order, the periods of both ends of `span` and of the `timestamps` in it."""
        times = [*span, *(value for value in timestamps if span[0] <= value <= span[1])]
        return sorted({self.get_start(value.astimezone(self.timezone).date()) for value in times})


def get_period_unit(name: str) -> str | None:
    """Return the unit of the period `name`, or None if it is not a period's name."""
    return next((u for u, pattern in PERIOD_PATTERNS.items() if re.fullmatch(pattern, name)), None)


@dataclass(frozen=True)
class CalendarPeriod:
    calendar: PeriodCalendar
    start: date

    @classmethod
    def from_text(cls, text: str, timezone: ZoneInfo) -> Self:
        """Parse a period's name, `yesterday`, `last-week` or `last-month`, or raise ValueError."""
        if unit := _RELATIVE_PERIOD_UNITS.get(text):
            calendar = PeriodCalendar(unit, timezone)
            return cls(calendar, calendar.get_start(datetime.now(timezone).date())).previous
        if not (unit := get_period_unit(text)):
            raise ValueError(f"{text!r} is not the name of a period")
        start = date.fromisoformat(text + _FIRST_DAY_SUFFIXES[unit])
        return cls(PeriodCalendar(unit, timezone), start)

    @property
    def name(self) -> str:
        return self.calendar.format_name(self.start)

    @property
    def bounds(self) -> Interval:
        return self.calendar.get_bounds(self.start)

    @property
    def previous(self) -> Self:
        return type(self)(self.calendar, self.calendar.get_start(self.start - timedelta(1)))
