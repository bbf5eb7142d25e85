"""Alerts on a log that has no request for an unusually long time."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise

from wum.output.console import format_count
from wum.plugin.alerts import Alert

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_MIN_GAP = timedelta(hours=36)
"""Longer than a day, because many servers hand over their log at its daily rotation."""
_REFERENCE_DURATION = timedelta(weeks=8)
_MIN_REFERENCE_HOURS = 12
_GAP_FACTOR = 3
_FIRST_WEEK_GAP_FACTOR = 5
"""Until a weekend has been seen, it must pass on a site that is idle at night."""
_REFERENCE_DURATION_PER_OUTLIER = timedelta(weeks=3)


def list_gap_alerts(
    hours: list[datetime], now: datetime, max_gap: timedelta | None
) -> Iterator[Alert]:
    """Yield an alert for each long gap in or after the sorted `hours` that have requests.

    Without `max_gap`, the limit is learned from the hours before each gap.
    """
    for index, (hour, end) in enumerate(pairwise([*hours, now])):
        gap = end - (start := hour + _HOUR)
        if gap > (max_gap or _MIN_GAP) and (max_gap or _is_unusual(gap, hours[: index + 1])):
            count, unit = (gap // _DAY, "day") if gap >= 3 * _DAY else (gap // _HOUR, "hour")
            ending = "" if index + 1 == len(hours) else " It has resumed."
            yield Alert(
                kind="stopped log",
                visitors=0,
                table="ledger",
                text=f"No request was stored for {format_count(count, unit)}.{ending}",
                first=start,
                last=end,
            )


def _is_unusual(gap: timedelta, earlier_hours: list[datetime]) -> bool:
    """Compare `gap` with the longest recent one, ignoring a few that may have been faults too."""
    hours = [hour for hour in earlier_hours if hour > earlier_hours[-1] - _REFERENCE_DURATION]
    if len(hours) < _MIN_REFERENCE_HOURS:
        return False
    gaps = sorted((end - start - _HOUR for start, end in pairwise(hours)), reverse=True)
    duration = hours[-1] - hours[0]
    factor = _GAP_FACTOR if duration >= 7 * _DAY else _FIRST_WEEK_GAP_FACTOR
    return gap > factor * gaps[duration // _REFERENCE_DURATION_PER_OUTLIER]
