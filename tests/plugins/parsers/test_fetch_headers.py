"""The columns `purpose` and `destination`, from the same requests in every format family."""

import json

import pytest

from support import ingest_hits

# A request's headers, and its expected purpose and destination.
REQUESTS = [
    ({}, (None, None)),
    ({"Sec-Purpose": "prefetch;prerender", "Purpose": "prefetch"}, ("prefetch;prerender", None)),
    ({"X-Sec-Purpose": "prefetch", "Sec-Fetch-Dest": "empty"}, ("prefetch", "empty")),
    ({"Purpose": "prefetch", "X-Purpose": "preview"}, ("prefetch", None)),
    ({"X-Purpose": "preview", "Next-Router-Prefetch": "1"}, ("preview", None)),
    ({"X-Moz": "prefetch"}, ("prefetch", None)),
    ({"Next-Router-Prefetch": "2"}, ("prefetch", None)),
    ({"Next-Router-Segment-Prefetch": "/_tree"}, ("prefetch", None)),
    ({"HX-Request": "true"}, (None, "empty")),
    ({"HX-Request": "true", "Sec-Fetch-Dest": "document"}, (None, "document")),
]
HEADERS = sorted({name for headers, _ in REQUESTS for name in headers})
NGINX_VARIABLES = [f"$http_{name.lower().replace('-', '_')}" for name in HEADERS]
TIME = "2024-03-04T12:00:05Z"


def format_text_log(template, separator, unset_value="-"):
    """Return a line per request, with the values of HEADERS inserted into `template`."""
    rows = ([headers.get(name, unset_value) for name in HEADERS] for headers, _ in REQUESTS)
    return "".join(template.format(separator.join(row)) + "\n" for row in rows)


def format_json_log(make_record):
    return "".join(json.dumps(make_record(headers)) + "\n" for headers, _ in REQUESTS)


def make_flat_record(headers, keys=HEADERS):
    values = {key: headers.get(name, "") for key, name in zip(keys, HEADERS, strict=True)}
    return {"time": TIME, "ip": "192.0.2.1", "url": "/a"} | values


SHORT_KEYS = [f"h{index}" for index in range(len(HEADERS))]
JSON_TEMPLATE = {"time": "$time_iso8601", "ip": "$remote_addr", "url": "$uri"}
JSON_TEMPLATE |= zip(SHORT_KEYS, NGINX_VARIABLES, strict=True)
CLOUDFLARE_RECORD = {"EdgeStartTimestamp": TIME, "ClientIP": "192.0.2.1", "ClientRequestURI": "/a"}
CADDY_REQUEST = {"client_ip": "192.0.2.1", "uri": "/a"}

# Each log's `format` setting and text.
LOGS = {
    "nginx": (
        '$remote_addr $time_iso8601 $uri "' + '" "'.join(NGINX_VARIABLES) + '"',
        format_text_log(f'192.0.2.1 {TIME} /a "{{}}"', '" "'),
    ),
    "apache": (
        "%h %t %U " + " ".join(f"%{{{name}}}i" for name in HEADERS),
        format_text_log("192.0.2.1 [04/Mar/2024:12:00:05 +0000] /a {}", " "),
    ),
    "json-template": (
        json.dumps(JSON_TEMPLATE),
        format_json_log(lambda headers: make_flat_record(headers, SHORT_KEYS)),
    ),
    "json": ("json", format_json_log(make_flat_record)),
    "cloudflare": (
        "cloudflare",
        format_json_log(lambda headers: CLOUDFLARE_RECORD | {"RequestHeaders": headers}),
    ),
    "caddy": (
        "caddy",
        format_json_log(
            lambda headers: {
                "ts": TIME,
                "request": CADDY_REQUEST | {"headers": {k: [v] for k, v in headers.items()}},
            }
        ),
    ),
    "csv": (
        "csv",
        f"time,ip,url,{','.join(HEADERS)}\n"
        + format_text_log(f"{TIME},192.0.2.1,/a,{{}}", ",", ""),
    ),
    "w3c": (
        "w3c",
        f"#Fields: date time c-ip cs-uri-stem cs({') cs('.join(HEADERS)})\n"
        + format_text_log("2024-03-04 12:00:05 192.0.2.1 /a {}", " "),
    ),
    "iis-custom-fields": (
        "iis",
        f"#Fields: date time c-ip cs-uri-stem {' '.join(HEADERS)}\n"
        + format_text_log("2024-03-04 12:00:05 192.0.2.1 /a {}", " "),
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_first_set_header_is_stored(name):
    log_format, log = LOGS[name]
    hits = ingest_hits(log, format=log_format)
    assert hits["purpose", "destination"].rows() == [expected for _, expected in REQUESTS]


def test_concatenated_unset_headers_do_not_mask_another_header():
    log_format = "$remote_addr $time_iso8601 $uri $http_sec_purpose$http_x_sec_purpose $http_x_moz"
    values = ["-- -", "-prefetch -", "prefetch- -", "-- prefetch"]
    hits = ingest_hits([f"192.0.2.1 {TIME} /a {value}\n" for value in values], format=log_format)
    assert hits["purpose"].to_list() == [None, "prefetch", "prefetch", "prefetch"]
