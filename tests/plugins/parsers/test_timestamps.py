"""Local times, compared with those that `zoneinfo` writes."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import wum
from support import ingest_hits

CLOCK_CHANGE = datetime(2025, 10, 26, 1, tzinfo=UTC)


def make_table(times, zone, time_format="%F %T"):
    texts = (time.astimezone(ZoneInfo(zone)).strftime(time_format) for time in times)
    return ["time,ip,url\n", *(f"{text},::1,/\n" for text in texts)]


@pytest.mark.parametrize(
    "minutes",
    [
        range(-90, 90, 7),
        range(90, -90, -7),
        [-10, 5],
        [-70, -20, -55, -19, -1, 1, 30, 70],  # A slow request is logged late.
        [-70, -20, -55, -19],
    ],
)
def test_repeated_hour_follows_the_log_order(minutes):
    times = [CLOCK_CHANGE + timedelta(minutes=minute) for minute in minutes]
    hits = ingest_hits(make_table(times, "Europe/Paris"), log_timezone="Europe/Paris")
    assert hits["time"].to_list() == times


@pytest.mark.parametrize("time_format", ["%F %T %Z", "%a %b %e %T %Z %Y"])
@pytest.mark.parametrize("zone", ["Europe/Paris", "America/New_York", "Australia/Sydney", "UTC"])
def test_zone_abbreviation_is_honoured(zone, time_format):
    times = [CLOCK_CHANGE + timedelta(minutes=minutes) for minutes in (-30, 30, 100_000)]
    assert ingest_hits(make_table(times, zone, time_format))["time"].to_list() == times


def test_ambiguous_abbreviation_needs_the_log_timezone():
    table = make_table([CLOCK_CHANGE], "Asia/Kolkata", "%F %T %Z")
    options = {"plugins": {"csv": {"time-format": "%F %T %Z"}}}
    assert ingest_hits(table, log_timezone="Asia/Kolkata", **options)["time"][0] == CLOCK_CHANGE
    with pytest.raises(wum.WumError, match="time zone 'IST' is ambiguous"):
        ingest_hits(table, format="csv", **options)
