"""Parse the test logs of Elastic Filebeat and of Matomo's importer."""

import json
import re
from datetime import datetime

import pytest

import wum
from support import SHARED, ingest_hits, require_shared_data
from wum.net.hashing import TOKEN_PATTERN

FILEBEAT_LOGS = sorted(
    str(path.relative_to(SHARED)) for path in SHARED.glob("formats/beats/**/*.log")
)
MATOMO_FORMATS = {
    "custom_regex_custom_date.log": '%h %l %u [%{%B - %d, %Y:%H:%M:%S}t] "%r" %>s %b',
    "gandi.log": '%v %h %l %u %t (%T s) "%r" %>s %b "%{Referer}i" "%{User-Agent}i"',
}


def convert_event(event):
    """Return the Filebeat `event` with wum's column names."""

    def get_value(*keys):
        return next((event[key] for key in keys if event.get(key) not in (None, "", "-")), None)

    method, url = (
        get_value("http.request.method"),
        get_value("url.original", "url.path", "haproxy.http.request.raw_request_line"),
    )
    referrer, agent = (
        get_value("http.request.referrer", "aws.s3access.referrer"),
        get_value("user_agent.original"),
    )
    if any(key.startswith("aws.elb") for key in event):  # Filebeat stores the URL as the referrer.
        url, referrer = referrer, None
    if request := get_value("aws.s3access.request_uri", "haproxy.http.request.raw_request_line"):
        method, url, _ = request.split()
    path, _, query = ((url and (re.sub(r"^\w+://[^/]*", "", url) or "/")) or "").partition("?")
    time = get_value("@timestamp")  # Absent if it depends on the local time zone.
    return ({"time": datetime.fromisoformat(time)} if time else {}) | {
        "method": method,
        "path": path if method and path else None,
        "query": query or get_value("url.query"),
        "status": get_value("http.response.status_code", "aws.s3access.http_status"),
        "bytes": get_value(
            "http.response.body.bytes", "http.response.bytes", "aws.s3access.bytes_sent"
        ),
        "referrer": referrer,
        "agent": agent.replace("+", " ") if agent and event["event.module"] == "iis" else agent,
    }


def apply_hashes(stored_url, logged_url):
    """Return `stored_url` if it equals `logged_url` outside its hashes, and else `logged_url`."""
    pattern = ".+".join(map(re.escape, re.split(TOKEN_PATTERN, stored_url or "")))
    return stored_url if logged_url and re.fullmatch(pattern, logged_url) else logged_url


@pytest.mark.parametrize("log_name", FILEBEAT_LOGS)
def test_fields_agree_with_filebeat(log_name):
    events = json.loads(require_shared_data(f"{log_name}-expected.json").read_text())
    hits = ingest_hits(require_shared_data(log_name)).to_dicts()
    for hit, event in zip(hits, events, strict=True):
        expected = convert_event(event)
        hit["time"] = hit["time"].replace(microsecond=hit["time"].microsecond // 1000 * 1000)
        for field in ("path", "query", "referrer"):
            expected[field] = apply_hashes(hit[field], expected[field])
        assert {field: hit[field] for field in expected} == expected
        if "aws.s3access.total_time" in event:  # Its `event.duration` is not in nanoseconds.
            assert hit["duration_ms"] == event["aws.s3access.total_time"]
        elif "event.duration" in event:
            assert hit["duration_ms"] == round(event["event.duration"] / 1e6)


@pytest.mark.parametrize("log_name", sorted(path.name for path in SHARED.glob("formats/matomo/*")))
def test_matomo_log_parses_without_errors(log_name):
    with wum.Workspace(db=":memory:", format=MATOMO_FORMATS.get(log_name)) as workspace:
        (diagnosis,) = workspace.check(require_shared_data(f"formats/matomo/{log_name}"))
    assert diagnosis.formats.total() > 0
    assert diagnosis.faults == []
