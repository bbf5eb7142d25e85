from datetime import timedelta

import pytest

import wum
from support import START, make_line, make_visit, to_stream

HOUR_SECONDS, DAY_SECONDS = 3600, 86_400
BOT_AGENT = "Googlebot/2.1"


def build_office_traffic(days):
    """Return visits from 09:00 to 16:00 on each of `days`. Day 0 is a Monday."""
    return [
        make_visit(
            100 * day + hour, "/", "/a", start=day * DAY_SECONDS + (hour - 12) * HOUR_SECONDS
        )
        for day in days
        for hour in range(9, 17)
    ]


def build_bot_traffic(day_count):
    """Return a request at half past each hour."""
    return [
        make_line((hour - 11.5) * HOUR_SECONDS, "/", 9999, agent=BOT_AGENT)
        for hour in range(24 * day_count)
    ]


@pytest.mark.parametrize("offset_years", [13, -29])
def test_outlier_bot_timestamp_does_not_change_the_span(offset_years):
    log = build_office_traffic(range(17)) + build_bot_traffic(17)
    expected = wum.analyse(to_stream(log))
    run = wum.analyse(
        to_stream([*log, make_line(offset_years * 365 * DAY_SECONDS, "/", 9998, agent=BOT_AGENT)])
    )
    assert run.about.first == START - timedelta(hours=3)
    assert run.about.last == START + timedelta(days=16, hours=4, seconds=20)
    assert run["timeline"].equals(expected["timeline"])
    assert run["comparison"].equals(expected["comparison"])
    assert run["comparison"]["sessions"].to_list() == [56, 56]


@pytest.mark.parametrize(
    ("days", "day_count", "expected_unit"),
    [([0, 1], 2, "day"), ([*range(5), *range(7, 12)], 14, "week")],
)
def test_idle_nights_and_weekends_do_not_make_periods_partial(days, day_count, expected_unit):
    run = wum.analyse(to_stream(build_office_traffic(days) + build_bot_traffic(day_count)))
    assert run["comparison"]["unit"].to_list() == [expected_unit, expected_unit]
    assert not run["timeline"]["partial"].any()


@pytest.mark.parametrize("partition_hits", [20, 1000])
def test_span_without_page_views_excludes_outlier_requests(partition_hits):
    outlier_lines = [
        make_line(offset_years * 365 * DAY_SECONDS, "/", 9998, agent=BOT_AGENT)
        for offset_years in (-29, 13)
    ]
    run = wum.analyse(
        to_stream(build_bot_traffic(2) + outlier_lines), partition_hits=partition_hits
    )
    assert run.about.first == START - timedelta(hours=11.5)
    assert run.about.last == START + timedelta(hours=35.5)
