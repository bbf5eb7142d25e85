import io
import json
import random
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

import wum
from samples import COMBINED, COMMON, EXPECTED, FORMAT_STRINGS, HAPROXY, SAMPLES
from support import ingest_hits, make_line, to_stream
from wum.ingest import blocks
from wum_plugins.parsers.engine.timestamps import parse_times

TIMESTAMP = datetime(2024, 3, 4, 12, 0, 5, tzinfo=UTC)


def select_fields(hits):
    return hits.with_columns(pl.col("time").dt.to_string("%F %T")).select(*EXPECTED).to_dicts()


def make_expected_row(missing_fields):
    return EXPECTED | dict.fromkeys(missing_fields.split())


def check_log(text, **settings):
    with wum.Workspace(db=":memory:", **settings) as workspace:
        return next(workspace.check(to_stream(text)))


@pytest.mark.parametrize(
    ("format_name", "text", "missing_fields"),
    SAMPLES,
    ids=[format_name for format_name, *_ in SAMPLES],
)
def test_format_parses_when_detected_and_when_selected(format_name, text, missing_fields):
    diagnosis = check_log(text + "\n")
    assert (diagnosis.formats, diagnosis.unreadable_count) == ({format_name: 1}, 0)
    assert (
        select_fields(ingest_hits(text + "\n"))
        == select_fields(ingest_hits(text, format=format_name))
        == [make_expected_row(missing_fields)]
    )


@pytest.mark.parametrize("seed", range(3))
def test_formats_may_change_at_any_line(seed, monkeypatch):
    """The previous block's parser runs first, and must reject lines in other formats."""
    monkeypatch.setattr(blocks, "MAX_BLOCK_LINES", 1 + seed)
    samples = [sample for sample in SAMPLES if sample[0] != "csv"] * 3
    random.Random(seed).shuffle(samples)
    hits = ingest_hits("".join(f"{text}\n" for _, text, _ in samples))
    assert select_fields(hits) == [
        make_expected_row(missing_fields) for *_, missing_fields in samples
    ]


@pytest.mark.parametrize(("format_string", "text", "missing_fields"), FORMAT_STRINGS)
def test_format_strings_are_accepted_verbatim(format_string, text, missing_fields):
    assert select_fields(ingest_hits(text + "\n", format=format_string)) == [
        make_expected_row(missing_fields)
    ]


@pytest.mark.parametrize(
    ("format_string", "expected_message", "expected_column"),
    [
        ("%h %t %Z %r", "expected .* an Apache format specifier", 7),
        ("%h %t %{Referer", "expected", 7),
        ("$remote_addr ${time_local $request", "expected a closing brace", 25),
        (
            "$remote_addr$status $time_local $request",
            "expected a delimiter between two variables",
            12,
        ),
        ("%h %d %t %^ %Y", "a GoAccess format specifier", 13),
    ],
)
def test_invalid_format_string_reports_error_position(
    format_string, expected_message, expected_column
):
    with pytest.raises(wum.SettingsError, match=expected_message) as error_info:
        ingest_hits("", format=format_string)
    assert error_info.value.args[1:] == (f"  {format_string}", f"  {' ' * expected_column}^")


@pytest.mark.parametrize(
    ("format_string", "text"),
    [
        (
            None,
            HAPROXY.replace("192.0.2.1:3886", "{}:{}").partition(" {a")[0]
            + ' 0/0 "GET / HTTP/1.1"',
        ),
        ("$remote_addr:$remote_port $msec $uri", "{}:{} 1709553605 /"),
        ("%{c}a %a %{msec}t %U", "10.0.0.1 {} 1709553605000 /"),
    ],
)
def test_visitor_ignores_port_and_proxy_address(format_string, text):
    clients = [("2001:db8::1", 5000), ("2001:db8::1", 5001), ("2001:db9::2", 5000)]
    log = "".join(text.format(*client) + "\n" for client in clients)
    first_client, same_client, other_client = ingest_hits(log, format=format_string)["visitor"]
    assert first_client == same_client != other_client


def test_visitor_cookie_selects_among_cookie_variables():
    log = "".join(f"1709553605 / en {uid}\n" for uid in "aab")
    hits = ingest_hits(log, format="$msec $uri $cookie_lang $cookie_uid", visitor_cookie="uid")
    assert hits["visitor"].n_unique() == 2


def test_formats_are_loaded_from_goaccess_conf(tmp_cwd):
    Path("goaccess.conf").write_text(
        "#log-format COMBINED\ntime-format %T\ndate-format %m/%d/%Y\nlog-format %h|%d|%U|%t\n"
    )
    hits = ingest_hits("192.0.2.1|03/04/2024|/a|12:00:05\n", format="goaccess.conf")
    assert hits["time"].to_list() == [TIMESTAMP]


def test_format_string_without_time_is_rejected():
    with pytest.raises(wum.SettingsError, match="no variable for the time"):
        ingest_hits("", format="%h %r")


@pytest.mark.parametrize(
    ("request_line", "method", "host", "path"),
    [
        ("-", None, None, None),
        ("", None, None, None),
        (r"\x16\x03\x01", None, None, None),
        ("GET /a b.html  HTTP/1.0", "GET", None, "/a b.html"),
        ("GET /old", "GET", None, "/old"),
        ("GET HTTP://Example.com:8080 HTTP/1.1", "GET", "example.com", "/"),
        (r"GET /say\"hi\"\\ HTTP/1.1", "GET", None, '/say"hi"\\'),
        ('GET /old" server HTTP/1.0', "GET", None, '/old" server'),
        (r"GET /caf\xc3\xA9\x22 HTTP/1.1", "GET", None, '/café"'),
        (r"GET /caf\xe9\x00 HTTP/1.1", "GET", None, r"/caf\xe9\x00"),
    ],
)
def test_malformed_request_lines_are_parsed(request_line, method, host, path):
    text = COMBINED.replace("GET /a%20b?x=1 HTTP/1.1", request_line)
    assert ingest_hits(text).select("method", "host", "path", "status").rows() == [
        (method, host, path, 200)
    ]


def test_invalid_utf8_paths_remain_distinct():
    log = make_line(0, "/caf@").encode().replace(b"@", b"\xe9")
    log += make_line(0, "/caf@", "2001:db8::1").encode().replace(b"@", b"\xe8")
    assert ingest_hits(log)["path"].to_list() == [r"/caf\xe9", r"/caf\xe8"]


@pytest.mark.parametrize(
    "encode_text",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", " \n\n").encode("utf-8-sig") + bytes(100),
        lambda text: text.encode("utf-16"),
    ],
)
def test_line_endings_and_encodings_parse_identically(encode_text):
    text = make_line(0, "/é") + make_line(1, "/b")
    assert select_fields(ingest_hits(encode_text(text))) == select_fields(ingest_hits(text))


def test_invalid_line_is_reported_and_adjacent_lines_are_parsed():
    valid_line = make_line(0, "/ok")
    invalid_lines = [
        valid_line[:60],
        valid_line[:-20],
        valid_line.replace("Mar", "Mär"),
        valid_line.replace(" 200 ", " OK "),
        "?",
    ]
    diagnosis = check_log(
        valid_line + "".join(f"{text.strip()}\n{valid_line}" for text in invalid_lines)
    )
    assert diagnosis.formats == {"combined": 6}
    assert [line_number for line_number, *_ in diagnosis.faults] == [2, 4, 6, 8, 10]
    causes = [cause for _, cause, _ in diagnosis.faults]
    assert ["request" in causes[0], "agent" in causes[1], "time" in causes[2]] == [True] * 3


def test_w3c_columns_follow_the_latest_header_across_runs(workspace):
    first_section = (
        "#Fields: date time c-ip cs-uri-stem\n" + "2024-03-04 12:00:00 10.0.0.1 /a\n" * 200
    )
    second_section = "#Fields: cs-uri-stem c-ip time date\n/b 10.0.0.1 12:00:01 2024-03-04\n"
    for text in (
        first_section,
        first_section + second_section,
        first_section + second_section + "/c 10.0.0.1 12:00:02 2024-03-04\n",
    ):
        Path("log").write_text(text)
        workspace.ingest("log")
    assert pl.concat(workspace.hits())["path"][-3:].to_list() == ["/a", "/b", "/c"]


def test_log_timezone_applies_only_to_timestamps_without_offset():
    hits = ingest_hits(f"{HAPROXY}\n{COMMON}\n", log_timezone="Asia/Kolkata")
    assert hits["time"].dt.to_string("%R").to_list() == ["06:30", "12:00"]


@pytest.mark.parametrize(
    "text",
    [
        *("04/Mar/2024:15:30:05 +0330", "4/mar/2024:12:00:05", "Mon, 04 Mar 2024 12:00:05 GMT"),
        *(
            "2024-03-04T12:00:05Z",
            "2024-03-04 07:00:05-05",
            "2024-03-04 13:00:05  +0100",
            "2024-03-04 12:00:05.000 UTC",
            "2024/3/4 12:00:05",
        ),
        *(
            "1709553605",
            "1709553605.000",
            "1709553605000",
            "1709553605000000",
            "1709553605000000999",
        ),
        *(
            "04.03.2024 12:00:05",
            "04-Mar-2024 12:00:05",
            "4 Mar 2024 12:00:05",
            "04/Mar/2024 12:00:05",
            "2024/03/04 - 12:00:05",
            "Mon Mar  4 12:00:05 2024",
        ),
    ],
)
def test_timestamp_formats_are_detected(text):
    assert parse_times(pl.Series([text]), "UTC").to_list() == [TIMESTAMP]
    csv_logs = (f"time;ip;url\n{cell};::1;/\n" for cell in (text, f" {text} ", f'" {text} "'))
    for log in (json.dumps({"time": text, "ip": "::1", "url": "/"}), *csv_logs):
        assert ingest_hits(log)["time"].to_list() == [TIMESTAMP]


def test_ambiguous_date_requires_time_format():
    csv_log = "time,ip,page\n04/03/2024 12:00:05,10.0.0.1,/\n"
    with pytest.raises(
        wum.WumError, match=r"04/03/2024.* is ambiguous or unknown: set time-format"
    ):
        ingest_hits(csv_log)
    hits = ingest_hits(csv_log, plugins={"csv": {"time-format": "%d/%m/%Y %T"}})
    assert hits["time"].to_list() == [TIMESTAMP]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *(
            (cell, 1512)
            for cell in ("1512", " 1512 ", '"1,512"', ' "1.512"', "1 512", "1512.0", "1512.000")
        ),
        *((f"1{separator}512", 1512) for separator in ("\u00a0", "\u202f", "’")),
        ('"1,512,000.00"', 1_512_000),
        ("1.5E+03", None),
        ("1.5", None),
        ("-1", None),
        ("9" * 19, None),
        ("n/a", None),
    ],
)
def test_spreadsheet_number_formats_are_parsed(cell, expected):
    hits = ingest_hits(f"time,ip,url,bytes,status\n1709553605,::1,/,{cell},200\n")
    assert hits.select("bytes", "status").row(0) == (expected, 200)


@pytest.mark.parametrize(
    "text",
    [
        '{"timestamp":1709553605,"host":"192.0.2.1","path":"/"}',
        "host,time,url\n192.0.2.1,1709553605,/",
    ],
)
def test_host_field_is_used_as_missing_client_address(text):
    assert ingest_hits(text).select("host", "path").rows() == [(None, "/")]


def test_columns_option_maps_parquet_columns():
    parquet_buffer = io.BytesIO()
    pl.DataFrame({"Seen At": [TIMESTAMP], "Who": ["ann"], "Where": ["/a"]}).write_parquet(
        parquet_buffer
    )
    column_mapping = {"time": "Seen At", "user": "Who", "url": "Where"}
    hits = ingest_hits(parquet_buffer.getvalue(), plugins={"json": {"columns": column_mapping}})
    assert hits.select("time", "path").rows() == [(TIMESTAMP, "/a")]


def test_check_warns_about_missing_fields_and_proxies():
    assert [warning.split(":")[0] for warning in check_log(COMMON).warnings] == [
        "No referrers",
        "No user agents",
    ]
    direct_lines = [
        make_line(n, "/", f"{n}.1.1.1", "/", agent=f"Browser/{n % 40}") for n in range(1, 200)
    ]
    assert check_log(direct_lines).warnings == []
    proxied_lines = [
        make_line(n, "/", f"198.51.100.{n}", "/", agent=f"Browser/{n % 40}") for n in range(1, 200)
    ]
    assert "looks like a proxy" in check_log(proxied_lines).warnings[0]


def test_headerless_iis_line_needs_a_path():
    line = "2024-03-04 12:00:05 10.0.0.1 GET {} - 443 - 192.0.2.1 Mozilla/5.0 - 200 0 0 15\n"
    hits = ingest_hits([line.format("/a"), line.format("36")])
    assert hits["path"].to_list() == ["/a"]
