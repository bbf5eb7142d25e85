"""The logs of CDNs and proxies: their layouts, placeholders and internal requests."""

import io
import json
import re

import polars as pl
import pytest

from samples import AGENT, CLOUDFLARE_RECORD, TRAEFIK_RECORD
from support import ingest_hits, to_stream

CLOUDFRONT_RECORD = {
    "c-ip": "192.0.2.1",
    "cs(Host)": "d1.cloudfront.net",
    "cs-uri-stem": "/a%2520b",
    "cs-uri-query": "-",
    "sc-status": "200",
    "cs(User-Agent)": AGENT.replace(" ", "%20"),
    "x-host-header": "example.com",
    "time-taken": "0.012",
}


def format_parquet(record):
    output = io.BytesIO()
    columns = {re.sub(r"\W+", "_", name).strip("_"): [value] for name, value in record.items()}
    pl.DataFrame(columns).write_parquet(output)
    return output.getvalue()


@pytest.mark.parametrize(
    "time_fields",
    [
        {"date": "2024-03-04", "time": "12:00:05"},
        {"timestamp": "1709553605"},
        {"timestamp(ms)": "1709553605000", "date": "2024-03-04", "time": "12:00:05"},
    ],
)
@pytest.mark.parametrize(
    "format_record",
    [
        lambda record: "#Fields: {}\n{}\n".format(" ".join(record), "\t".join(record.values())),
        lambda record: "{}\n{}\n".format("\t".join(record), "\t".join(record.values())),
        json.dumps,
        format_parquet,
    ],
    ids=["w3c", "table", "json", "parquet"],
)
def test_cloudfront_v2_is_decoded_in_each_output_format(format_record, time_fields):
    hits = ingest_hits(format_record(time_fields | CLOUDFRONT_RECORD), log_timezone="Asia/Tokyo")
    time = pl.col("time").dt.to_string("%F %T")
    assert hits.select(time, "host", "path", "query", "agent", "duration_ms").rows() == [
        ("2024-03-04 12:00:05", "example.com", "/a%20b", None, AGENT, 12)
    ]


@pytest.mark.parametrize(
    ("key", "visitor_value", "internal_value"),
    [
        ("ClientRequestSource", "eyeball", "edgeWorkerCacheAPI"),
        ("WorkerSubrequest", False, True),
        ("ParentRayID", "00", "8a1b2c3d4e5f6a7b"),
    ],
)
def test_cloudflare_subrequests_are_no_hits(workspace, key, visitor_value, internal_value):
    changes = [{key: visitor_value}, {key: internal_value}, {key: internal_value, "ClientIP": ""}]
    stats = workspace.ingest(to_stream(json.dumps(CLOUDFLARE_RECORD | c) + "\n" for c in changes))
    assert (stats.format_counts, stats.unreadable_count) == ({"cloudflare": 1}, 0)


@pytest.mark.parametrize(
    "record",
    [
        TRAEFIK_RECORD | dict.fromkeys(["downstream_Content-Type", "request_Referer"], "REDACTED"),
        CLOUDFLARE_RECORD | {"EdgeResponseContentType": "empty", "ClientRequestReferer": ""},
    ],
)
def test_placeholder_is_a_missing_value(record):
    assert ingest_hits(json.dumps(record)).select("content_type", "referrer").row(0) == (None, None)
