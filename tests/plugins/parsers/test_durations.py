"""The column `duration_ms`, from a request that took 1.25 seconds in every format."""

import json

import pytest

from support import ingest_hits

TIME = "2024-03-04T12:00:05Z"
COMMON = '192.0.2.1 - - [04/Mar/2024:12:00:05 +0000] "GET /a HTTP/1.1" 200 512'
COMBINED = f'{COMMON} "-" "Mozilla/5.0"'
APACHE = '%h %l %u %t "%r" %>s %b'
NGINX = '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent'
GOACCESS = '%h %^ %e [%d:%t %^] "%r" %s %b'
ELB = (
    f"{TIME} lb 192.0.2.1:2817 10.0.0.1:80 0.001 {{}} 0.002 200 200 0 512"
    ' "GET https://example.com:443/a HTTP/1.1" "Mozilla/5.0" - -'
)
W3C = "#Fields: date time c-ip cs-uri-stem {} time-taken\n2024-03-04 12:00:05 192.0.2.1 /a 0 {}"
CADDY = {"ts": 1709553605.0, "request": {"client_ip": "192.0.2.1", "uri": "/a"}}
TRAEFIK = {"StartUTC": TIME, "ClientHost": "::1", "RequestPath": "/a", "Duration": 1_250_000_123}


def format_record(**values):
    return json.dumps({"time": TIME, "ip": "192.0.2.1", "url": "/a"} | values)


# Each log's `format` setting and text.
LOGS = {
    "nginx": (f"{NGINX} $upstream_response_time $request_time", f"{COMMON} 0.5, 0.7 1.250"),
    "nginx-upstream": (f"{NGINX} $upstream_response_time", f"{COMMON} 1.250"),
    "apache-microseconds": (f"{APACHE} %T/%D", f"{COMMON} 1/1250000"),
    "apache-milliseconds": (APACHE + " %{ms}T", f"{COMMON} 1250"),
    "apache-named-microseconds": (APACHE + " %{us}T", f"{COMMON} 1250000"),
    "goaccess-seconds": (f"{GOACCESS} %T", f"{COMMON} 1.25"),
    "goaccess-milliseconds": (f"{GOACCESS} %L", f"{COMMON} 1250"),
    "traefik": (None, f'{COMBINED} 7 "web@docker" "http://10.0.0.2:80" 1250ms'),
    "ingress-nginx": (None, f"{COMBINED} 450 1.250 [web-80] [] 10.0.0.2:80 512 1.249 200 ab12"),
    "iis": (None, W3C.format("sc-substatus", 1250)),
    "iis-without-header": (None, "2024-03-04 12:00:05 ::1 GET /a - 80 - ::1 M/5 - 200 0 0 1250"),
    "cloudfront": (None, W3C.format("x-edge-location", 1.25)),
    "elb": (None, ELB.format(1.25)),
    "alb": (None, "h2 " + ELB.format(1.25)),
    "haproxy": (
        None,
        "192.0.2.1:3886 [04/Mar/2024:12:00:05.000] in~ app/one 0/0/1/9/+1250 200 512 - - ----"
        ' 6/6/0/0/0 0/0 "GET /a HTTP/1.1"',
    ),
    "s3": (
        None,
        "79a5 example.com [04/Mar/2024:12:00:05 +0000] 192.0.2.1 - 3E57 WEBSITE.GET.OBJECT a"
        ' "GET /a HTTP/1.1" 200 - 512 512 1250 6 "-" "Mozilla/5.0"',
    ),
    "caddy": (None, json.dumps(CADDY | {"duration": 1.25})),
    "caddy-with-suffix": (None, json.dumps(CADDY | {"duration": "1.25s"})),
    "traefik-json": (None, json.dumps(TRAEFIK)),
    "nginx-json": (None, format_record(request_time="1.250")),
    "named-unit": (None, format_record(durationMs=1250.2)),
    "suffix": (None, format_record(latency="1250000µs")),
    "ecs": (None, format_record(event={"duration": 1.25e9})),
    "csv": (None, f"time,ip,url,duration_ms\n{TIME},192.0.2.1,/a,1250"),
}
LOGS_WITHOUT_KNOWN_DURATION = {
    "unnamed-field": (None, f"{COMBINED} 1250"),
    "two-unnamed-fields": (None, f"{COMBINED} 450 1.25"),
    "unknown-unit": (None, format_record(duration=1250)),
    "traefik-as-generic-json": ("json", json.dumps(TRAEFIK)),
    "unknown-w3c-server": (None, W3C.format("sc-bytes", 1250)),
    "timestamp": (None, format_record(request_time=1709553605)),
    "no-response": (None, ELB.format(-1)),
}


@pytest.mark.parametrize("name", LOGS | LOGS_WITHOUT_KNOWN_DURATION)
def test_duration_is_stored_only_if_its_unit_is_known(name):
    log_format, log = (LOGS | LOGS_WITHOUT_KNOWN_DURATION)[name]
    hits = ingest_hits(log + "\n", format=log_format)
    assert hits["path", "duration_ms"].rows() == [("/a", 1250 if name in LOGS else None)]


@pytest.mark.parametrize(
    ("parser", "log"),
    [("json", format_record(duration=1250)), ("caddy", json.dumps(CADDY | {"duration": 1250}))],
)
def test_columns_option_sets_the_unit(parser, log):
    hits = ingest_hits(log + "\n", plugins={parser: {"columns": {"duration_ms": "duration"}}})
    assert hits["duration_ms"].to_list() == [1250]


def test_spreadsheet_cells_are_normalized():
    cells = ["1200,4", "0,900", "1,200.4", "1.200,4", "1 200", "1,200"]
    rows = [f"1709553605;::1;/;{cell};get\n" for cell in cells]
    hits = ingest_hits(["time;ip;url;duration_ms;method\n", *rows])
    assert hits["duration_ms"].to_list() == [1200, 1, 1200, 1200, 1200, None]
    assert set(hits["method"]) == {"GET"}
