"""The JSON and Prometheus reporters."""

import json
import re
import subprocess

import pytest

import wum
from support import BROWSER, make_line, make_visit, require_program, to_stream
from wum_plugins.reporters.json_report import JsonReporter
from wum_plugins.reporters.prometheus import PrometheusReporter

LONG_PREFIX = "/" + "long-name/" * 30
UNUSUAL_PAGES = ['/a"b\\', "/a\nwum_visitors 7", "/\x1b[2J\x9b\u202e", "/café"]
UNUSUAL_PAGES += [f"{LONG_PREFIX}a", f"{LONG_PREFIX}b"]


@pytest.fixture(scope="module")
def site_run():
    """60 visitors, of whom 10 sign up and 5 get an error. One person has a private page."""
    lines = []
    for visitor in range(60):
        pages = ["/", "/welcome"] if visitor < 10 else ["/"]
        lines.append(make_visit(visitor, *pages, start=visitor * 600))
        if visitor >= 55:
            lines.append(make_line(visitor * 600 + 30, "/cart", visitor, "/", status=503))
    for version in range(3):  # Three visitors for a highlight, but one address.
        agent = BROWSER.replace("128", f"12{version}")
        start = version * 7200
        lines += [
            make_line(start, "/", 99, agent=agent),
            make_line(start, "/logo.png", 99, "/", agent=agent),
            make_line(start + 30, "/ann-lee", 99, "/", status=500, agent=agent),
        ]
    lines.append(make_line(0, "/", 200, agent="Googlebot/2.1"))
    return wum.analyse(to_stream(lines), goals={"signup": "/welcome"})


@pytest.fixture(scope="module")
def unusual_run():
    clicks = [
        {"time": f"2024-03-04T12:{minute:02}:00Z", "ip": f"192.0.2.{visitor}", "url": page}
        for visitor in range(3)
        for minute, page in enumerate(UNUSUAL_PAGES)
    ]
    return wum.analyse(to_stream(f"{json.dumps(click)}\n" for click in clicks), filters=[])


def parse_samples(text):
    samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(samples)) == len(samples)
    return {series: float(value) for series, value in samples}


def test_metrics_equal_the_counts_in_the_log(site_run):
    samples = parse_samples(PrometheusReporter().render(site_run))
    expected = {
        "wum_visitors": 63,
        "wum_views": 73,
        'wum_requests{status="5xx"}': 8,
        'wum_bot_requests{category="search"}': 1,
        'wum_goal_sessions{goal="signup"}': 10,
        'wum_problems{level="failure",kind="server error"}': 2,
        'wum_problem_visitors{kind="server error",page="/cart"}': 5,
        'wum_page_views{page="/"}': 63,
    }
    assert {series: samples.get(series) for series in expected} == expected


def test_promtool_accepts_the_metrics(site_run, unusual_run):
    promtool = require_program("promtool")
    for run in (site_run, unusual_run, wum.analyse([]), wum.analyse([["/"]], analyses=[])):
        text = PrometheusReporter().render(run)
        result = subprocess.run([promtool, "check", "metrics"], input=text.encode(), check=False)
        assert result.returncode == 0
        assert parse_samples(text)["wum_visitors"] == run.about.visitors


def test_the_number_of_time_series_is_bounded():
    run = wum.analyse([[f"/{index}"] for index in range(100)] * 3, analyses=[])
    assert PrometheusReporter().render(run).count("page=") == 20
    assert "page=" not in PrometheusReporter(max_pages=0).render(run)


def test_json_has_the_aggregate_tables(site_run):
    document = json.loads(JsonReporter(max_rows=1).render(site_run))
    assert (document["site"], document["about"]["visitors"]) == ("example.com", 63)
    assert document["about"]["first"] == "2024-03-04T12:00:00Z"
    assert [(row["page"], row["views"]) for row in document["tables"]["pages"]] == [("/", 63)]
    assert document["row_counts"]["pages"] == 2
    assert "sessions" not in document["tables"]


@pytest.mark.parametrize("reporter", [JsonReporter(), PrometheusReporter()], ids=type)
def test_reports_hold_no_private_url_or_control_character(reporter, site_run, unusual_run):
    highlights = site_run["highlights"].to_dicts()
    (private_key,) = (row["key"] for row in highlights if row["pages"] == ["/ann-lee"])
    assert not re.search(f"ann-lee|{private_key}", reporter.render(site_run))
    assert re.sub("\n", "", reporter.render(unusual_run)).isprintable()


def test_json_preserves_page_names(unusual_run):
    pages = json.loads(JsonReporter().render(unusual_run))["tables"]["pages"]
    assert sorted(row["page"] for row in pages) == sorted(unusual_run["pages"]["page"])
    assert len(pages) == len(UNUSUAL_PAGES)


def test_a_series_has_an_index(write_report, shop_log):
    directory = write_report(shop_log, "series", every="week", reporter="json", analyses=[])
    index = json.loads((directory / "index.json").read_text())
    assert [(row["period"], row["sessions"]) for row in index] == [
        ("2024-W10", 700),
        ("2024-W11", 700),
    ]
    assert json.loads((directory / "2024-W11.json").read_text())["about"]["sessions"] == 700
