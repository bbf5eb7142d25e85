"""Format strings whose values are composed, decoded or in another server's notation."""

import json
from datetime import UTC, datetime

import pytest

import wum
from support import ingest_hits

TIME = datetime(2024, 3, 4, 12, 0, 5, 250_000, tzinfo=UTC)
ENVOY_DEFAULT_FORMAT = r"""[%START_TIME%]
"%REQ(:METHOD)% %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%"
%RESPONSE_CODE% %RESPONSE_FLAGS% %BYTES_RECEIVED% %BYTES_SENT% %DURATION%
%RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% "%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%"
"%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%"\n"""


def get_fields(format_string, line, *names, **settings):
    return ingest_hits(line + "\n", format=format_string, **settings).select(names).row(0)


@pytest.mark.parametrize(
    ("format_string", "line"),
    [
        (
            ENVOY_DEFAULT_FORMAT,
            '[2024-03-04T12:00:05.250Z] "GET /a?x=1 HTTP/2" 200 - 0 512 14 12 "192.0.2.1"'
            ' "curl/8 (x)" "5b1e" "example.com" "10.0.0.2:80"',
        ),
        (
            r'inline_string: "%START_TIME(%Y/%m/%d %H:%M:%S.%3f)% %DOWNSTREAM_REMOTE_ADDRESS%'
            r" %REQUEST_HEADER(:AUTHORITY)%%PATH(WQ:ORIG_OR_PATH)% %CEL(has(a.b))% %RESPONSE_CODE%"
            r' 100%% %BYTES_SENT% %DURATION%ms \"%REQ(USER-AGENT):80%\"\n"',
            "2024/03/04 12:00:05.250 [2001:db8::1]:4711 example.com/a?x=1 - 200"
            ' 100% 512 14ms "curl/8 (x)"',
        ),
        (
            '{"t":"%START_TIME(%s%3f)%","c":"%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%",'
            '"u":"%REQ(:SCHEME)%://%REQ(:AUTHORITY)%%REQ(:PATH)%","s":"%RESPONSE_CODE%",'
            '"b":"%BYTES_SENT%","d":"%DURATION%","a":"%REQ(USER-AGENT)%"}',
            '{"a":"curl/8 (x)","b":512,"c":"::1","d":14,"s":200,"t":"1709553605250",'
            '"u":"https://example.com/a?x=1"}',
        ),
    ],
)
def test_envoy_format_is_read_in_utc(format_string, line):
    names = "time", "host", "path", "query", "status", "bytes", "duration_ms", "agent"
    expected = TIME, "example.com", "/a", "x=1", 200, 512, 14, "curl/8 (x)"
    assert get_fields(format_string, line, *names, log_timezone="Asia/Tokyo") == expected


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("$scheme://$host$request_uri", "http://example.com/a?x=1", (None, "example.com", "/a")),
        ("https://$host$uri$is_args$args", "https://example.com/a-", (None, "example.com", "/a-")),
        ("$request_method $uri $server_protocol", "GET /a HTTP/1.1", ("GET", None, "/a")),
        ("$host: $request", "example.com: GET /a HTTP/1.1", ("GET", "example.com", "/a")),
    ],
)
def test_json_value_may_join_variables(template, value, expected):
    format_string = f'{{"t":$msec,"r":{{"v":"{template}"}},"ip":"$remote_addr"}}'
    line = json.dumps({"t": 1709553605, "r": {"v": value}, "ip": "::1"})
    assert get_fields(format_string, line, "method", "host", "path") == expected


def test_json_value_that_does_not_fit_is_unreadable():
    with pytest.raises(wum.WumError, match="does not fit the format string"):
        ingest_hits(
            '{"t":1709553605,"u":"/a","ip":"::1","s":200}\n',
            format='{"t":$msec,"u":"$scheme://$host$uri","ip":"$remote_addr","s":$status}',
        )


@pytest.mark.parametrize(
    ("format_string", "line"),
    [
        (
            '%h %{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t "%r"',
            '::1 04/Mar/2024 13:00:05.250 +0100 "GET / HTTP/1.1"',
        ),
        (
            '{"t":"%{%Y-%m-%dT%T}t.%{msec_frac}tZ","ip":"%a","u":"%U"}',
            '{"t":"2024-03-04T12:00:05.250Z","ip":"::1","u":"/"}',
        ),
        ("%h [%{%F %T}t.%{msec_frac}t %{%Z}t] %U", "::1 [2024-03-04 13:00:05.250 CET] /"),
    ],
)
def test_apache_time_may_have_several_parts(format_string, line):
    assert get_fields(format_string, line, "time") == (TIME,)


@pytest.mark.parametrize("path", ["/a", "/my Home page.html", "/top 200 list"])
@pytest.mark.parametrize(
    ("format_string", "template", "query"),
    [
        ("%h %{sec}t %U %q %>s %b", "::1 1709553605 {} ?x=1 200 5", "x=1"),
        ("%h %{sec}t %U %q %>s %b", "::1 1709553605 {}  200 5", None),
        ("%h %{sec}t %U%q %>s %b", "::1 1709553605 {}?x=1 200 5", "x=1"),
        (
            '$remote_addr $msec "$request_method $uri $server_protocol" $status $bytes_sent',
            '::1 1709553605 "GET {} HTTP/1.1" 200 5',
            None,
        ),
    ],
)
def test_decoded_path_may_contain_spaces(format_string, template, query, path):
    fields = get_fields(format_string, template.format(path), "path", "query", "status", "bytes")
    assert fields == (path, query, 200, 5)


@pytest.mark.parametrize(
    ("escape", "urls"),
    [("", ["/-", "/a--", "/a-?x=-"]), ("escape=none", ["/", "/a-", "/a-?x=-"])],
)
def test_dash_of_unset_args_is_not_part_of_the_path(escape, urls):
    format_string = f"log_format a {escape} '$remote_addr $msec \"$uri$is_args$args\"';"
    hits = ingest_hits([f'::1 1709553605 "{url}"\n' for url in urls], format=format_string)
    assert hits.select("path", "query").rows() == [("/", None), ("/a-", None), ("/a-", "x=-")]
