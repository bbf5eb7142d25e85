"""`extra_fields` stores other logged fields as columns."""

import json
import logging
from datetime import timedelta

import polars as pl
import pytest
import zstandard

import wum
from manual import parse_code_blocks, read_page, save_block
from support import (
    START,
    ingest_hits,
    make_line,
    make_visit,
    read_hits,
    to_stream,
)
from wum.pipeline.pruning import prune_store

COMBINED = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent'
    ' "$http_referer" "$http_user_agent"'
)
APACHE_COMBINED = '%h %l %u %t "%r" %>s %b "%{Referer}i" "%{User-Agent}i"'
TENANT_FORMAT = f'{COMBINED} "$http_x_tenant" $upstream_cache_status'
TIME = "2024-03-04T12:00:05Z"


def append_fields(text, suffix):
    return text.replace("\n", f" {suffix}\n")


def make_tenant_log(visitor_count=12, start=0):
    """Return visits in TENANT_FORMAT. Every third visitor has no tenant."""
    return "".join(
        append_fields(
            make_visit(visitor, "/", "/a", start=start + visitor),
            f'"{["acme", "globex", "-"][visitor % 3]}" HIT',
        )
        for visitor in range(visitor_count)
    )


def make_json_line(**fields):
    return json.dumps({"time": TIME, "ip": "192.0.2.1", "url": "/a"} | fields) + "\n"


def check_text(text, **settings):
    with wum.Workspace(db=":memory:", **settings) as workspace:
        (diagnosis,) = workspace.check(to_stream(text))
    return diagnosis


FORMAT_CASES = {
    "nginx": (
        append_fields(make_line(0, "/a"), r'"a \x22b\x22" HIT'),
        TENANT_FORMAT,
        {"http_x_tenant": 'a "b"', "X-Tenant": 'a "b"', "upstream_cache_status": "HIT"},
        ["http_x_tenant", "upstream_cache_status"],
    ),
    "apache": (
        append_fields(make_line(0, "/a"), '"acme" DE 81'),
        APACHE_COMBINED + ' "%{X-Tenant}i" %{GEO_REGION}e %I',
        {"X-Tenant": "acme", "GEO_REGION": "DE", "request_length": "81"},
        ["http_x-tenant", "GEO_REGION", "request_length"],
    ),
    "json": (
        make_json_line(geo={"país": "España"}, plan=3, beta=True),
        None,
        {"geo.país": "España", "plan": "3", "beta": "true"},
        ["geo.país", "plan", "beta"],
    ),
    "caddy": (
        '{"ts": 1709553605.0, "request": {"client_ip": "192.0.2.1", "uri": "/a",'
        ' "headers": {"X-Tenant": ["acme"]}}}\n',
        None,
        {"X-Tenant": "acme"},
        ["request.headers.X-Tenant"],
    ),
    "envelope": (
        json.dumps({"log": make_json_line(tenant="acme"), "stream": "stdout"}) + "\n",
        None,
        {"tenant": "acme"},
        ["tenant"],
    ),
    "w3c": (
        "#Fields: date time c-ip cs-uri-stem s-sitename cs(X-Tenant)\n"
        "2024-03-04 12:00:05 192.0.2.1 /a W3SVC1 acme\n",
        None,
        {"s-sitename": "W3SVC1", "X-Tenant": "acme"},
        ["s-sitename", "cs(X-Tenant)"],
    ),
    "csv": (
        f'time;ip;url;Price plan;country\n{TIME};192.0.2.1;/a;"pro; ""max""";DE\n',
        None,
        {"Price plan": 'pro; "max"', "country": "DE"},
        ["Price plan"],
    ),
}


@pytest.mark.parametrize("case", FORMAT_CASES)
def test_a_named_field_becomes_a_column_and_check_lists_it_otherwise(case):
    text, log_format, expected, discarded_names = FORMAT_CASES[case]
    settings = {"format": log_format, "extra_fields": list(expected)}
    hits = ingest_hits(text, **settings)
    assert hits.select("path", *expected).to_dicts() == [{"path": "/a"} | expected]
    assert hits.drop(*expected, "visitor").equals(
        ingest_hits(text, format=log_format).drop("visitor")
    )
    assert check_text(text, format=log_format).discarded_fields == discarded_names
    diagnosis = check_text(text, **settings)
    assert diagnosis.discarded_fields == []
    assert diagnosis.samples[0].items() >= expected.items()


def test_values_stay_with_their_lines_among_unreadable_lines_and_changing_columns():
    text = (
        "#Fields: date time c-ip cs-uri-stem tenant\n2024-03-04 12:00:05 192.0.2.1 /a one\nnoise\n"
        "#Fields: date time c-ip cs-uri-stem\n2024-03-04 12:00:06 192.0.2.1 /b\n"
        "#Fields: tenant date time c-ip cs-uri-stem\ntwo 2024-03-04 12:00:07 192.0.2.1 /c\n"
    )
    text += make_json_line(url="/d", tenant="three") + make_json_line(url="/e", tenant=None)
    assert dict(ingest_hits(text, extra_fields="tenant").select("path", "tenant").rows()) == {
        "/a": "one",
        "/b": None,
        "/c": "two",
        "/d": "three",
        "/e": None,
    }


SECRET_VALUES = {
    "http_authorization": "Bearer abc&def",
    "Proxy-Authorization": "Basic YWJj",
    "X-Api-Key": "abc",
    "http_cookie": "a=1",
    "cookie_staff": "1",
    "sent_http_set_cookie": "sid=abc; Path=/",
    "sessionId": "abc",
    "remote_user": "ann",
    "userId": "17",
    "c-dns": "ann.example.net",
    "peer": "203.0.113.9:4711",
    "peer6": "2001:db8::1",
    "origin_name": "203-0-113-9.dsl.example.net",
    "hops": "unknown, 203.0.113.9",
    "owner": "Ann <ann@example.org>",
    "sent_http_location": "https://example.com/cb?a=1&code=abc",
    "body": "code=abc",
    "next": "/reset/Zx81Kq0PaB3dE5",
    "listed": "abc",
}
READABLE_VALUES = {
    "tenant": "acme",
    "geoip2_data_country_code": "DE",
    "ClientASN": "3320",
    "user_tier": "gold",
    "http_accept_language": "de-DE,de;q=0.9",
    "ssl_protocol": "TLSv1.3",
    "cookie_variant": "b",
}


def test_secrets_and_client_identifiers_are_hashed():
    values = SECRET_VALUES | READABLE_VALUES | {"contact": "ann@example.org"}
    settings = {"extra_fields": list(values), "secret_parameters": "listed"}
    settings["public_parameters"] = ["cookie_variant", "contact"]
    text = make_json_line(**values)
    stored_row = ingest_hits(text, **settings).select(*values).row(0, named=True)
    for row in (stored_row, check_text(text, **settings).samples[0]):
        assert {n: row[n] for n in values if not row[n].startswith("hash~")} == READABLE_VALUES


@pytest.mark.parametrize(
    ("variable", "cookies"),
    [
        ('"$http_cookie"', ['"sid=1; Staff=yes; a=b"', '"nostaff=yes"', '"staff=yes"']),
        ("$cookie_staff", ["yes", "-", "yes"]),
    ],
)
def test_a_cookie_is_read_from_its_variable_or_from_the_header(variable, cookies):
    text = "".join(append_fields(make_line(i, "/a"), cookie) for i, cookie in enumerate(cookies))
    settings = {"format": f"{COMBINED} {variable}", "extra_fields": "cookie_staff"}
    first, second, third = ingest_hits(text, **settings)["cookie_staff"]
    assert (first[:5], second, third) == ("hash~", None, first)
    hits = ingest_hits(text, **settings, public_parameters="cookie_staff")
    assert hits["cookie_staff"].to_list() == ["yes", None, "yes"]


@pytest.mark.parametrize(
    ("text", "log_format", "message"),
    [
        (make_tenant_log(), TENANT_FORMAT, "Did you mean 'http_x_tenant'.*upstream_cache_status"),
        (make_tenant_log(), None, "give the server's format string with --format"),
    ],
    ids=["named", "unnamed"],
)
def test_a_name_that_the_log_lacks_stores_nothing(text, log_format, message, tmp_cwd):
    settings = {"format": log_format, "extra_fields": "http_x_tennant"}
    with wum.Workspace(**settings) as workspace, pytest.raises(wum.SettingsError, match=message):
        workspace.ingest(to_stream(text))
    assert not (tmp_cwd / "wum.db").exists()
    assert "has no field 'http_x_tennant'" in check_text(text, **settings).warnings[0]


def test_a_field_without_values_is_no_error(tmp_cwd, caplog):
    unset_line = append_fields(make_line(0, "/a"), '"-" -')
    hits = ingest_hits(unset_line, format=TENANT_FORMAT, extra_fields="http_x_tenant")
    assert hits["http_x_tenant"].to_list() == [None]
    with wum.Workspace(extra_fields="staff") as workspace:
        workspace.ingest(to_stream(make_json_line(staff=True)))
        workspace.ingest(to_stream(make_json_line(staff=True) + make_json_line(url="/b")))
        workspace.ingest(to_stream(make_json_line(url="/b") + make_json_line(url="/c")))
        assert read_hits(workspace)["staff"].to_list() == ["true", None, None]
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize("name", ["status", "page", "forwarded", "_line_id", "^a.*$", ""])
def test_a_reserved_or_malformed_name_is_refused(name):
    with pytest.raises(wum.SettingsError, match="extra-fields"):
        wum.Workspace(extra_fields=[name])


class TenantLabeller(wum.SessionLabeller):
    name = "tenant"
    requires = provides = ("X-Tenant",)

    def label(self, entries, hits):
        return wum.per_value(lambda texts: texts.str.to_uppercase(), entries["X-Tenant"]).to_frame(
            "X-Tenant"
        )


class GlobexFilter(wum.ValueFilter):
    name = "no-globex"
    column = "X-Tenant"

    def keep_value(self, value):
        return value != "globex"


@pytest.mark.parametrize("partition_hits", [1000, 30], ids=["memory", "spilled"])
def test_later_commands_read_the_column_and_older_hits_have_nulls(partition_hits, tmp_cwd, caplog):
    old_log, new_log = make_tenant_log(), make_tenant_log(start=86400)
    with wum.Workspace(format=TENANT_FORMAT) as workspace:
        workspace.ingest(to_stream(old_log))
    with wum.Workspace(format=TENANT_FORMAT, extra_fields="X-Tenant") as workspace:
        workspace.ingest(to_stream(old_log + new_log))
    assert "X-Tenant will be null for the lines that are already stored" in caplog.text
    with wum.Workspace(
        extra_plugins=[TenantLabeller, GlobexFilter],
        add_filter=["tenant", "no-globex"],
        analyses=[],
        partition_hits=partition_hits,
    ) as workspace:
        tenants = workspace.mine()["sessions"]["X-Tenant"].to_list()
        assert tenants == [None] * 12 + ["ACME", None] * 4
        expected = [None] * 48 + (["acme"] * 4 + ["globex"] * 4 + [None] * 4) * 4
        assert read_hits(workspace)["X-Tenant"].to_list() == expected


def test_a_prune_removes_the_values_of_pruned_hits(tmp_cwd):
    later_time = (START + timedelta(days=9)).isoformat()
    text = make_json_line(tenant="pruned") + make_json_line(tenant="kept", time=later_time)
    with wum.Workspace(extra_fields="tenant") as workspace:
        workspace.ingest(to_stream(text))
        prune_store(workspace.store, START + timedelta(days=5), dry_run=False, force=False)
        assert read_hits(workspace)["tenant"].to_list() == ["kept"]
        ((blob,),) = workspace.store.db.execute("SELECT hits FROM batch_data")
    assert b"kept" in zstandard.decompress(blob)
    assert b"pruned" not in zstandard.decompress(blob)


def test_no_column_name_disturbs_the_built_in_components():
    names = ["row", "index", "source", "country", "size", "len", "visit", "name", "self", "count"]
    text = "".join(
        make_json_line(time=(START + timedelta(seconds=20 * index)).isoformat(), url=url, ip=ip)
        for ip in ("192.0.2.1", "192.0.2.2", "192.0.2.3")
        for index, url in enumerate(["/", "/a", "/b"])
    ).replace("}", "".join(f', "{name}": "x"' for name in names) + "}")
    expected, actual = (wum.analyse(to_stream(text), extra_fields=n) for n in ([], names))
    for table in ("ledger", "pages", "steps", "segments"):
        assert actual[table].equals(expected[table])


def test_a_plugin_parser_returns_extra_fields():
    class PairParser(wum.Parser):
        name = "pairs"

        def parse(self, lines):
            texts = lines.texts()
            columns = {name: texts.str.extract(rf"{name}=(\S+)") for name in lines.extra_fields}
            rows = pl.DataFrame(columns).with_row_index("line")
            return rows.with_columns(time=START, address=pl.lit("192.0.2.1"), path=pl.lit("/"))

    settings = {"format": "pairs", "extra_fields": "tenant", "extra_plugins": [PairParser]}
    assert ingest_hits("tenant=acme\nplan=1\n", **settings)["tenant"].to_list() == ["acme", None]


def test_the_documented_plugins_select_a_market_a_tenant_and_no_staff(tmp_cwd):
    for block in parse_code_blocks(read_page("extra-fields.md")):
        if block.file:
            save_block(block, tmp_cwd)
    suffixes = ['DE "acme" "a=1"', 'US "acme" "-"', 'CH "globex" "-"', 'AT "acme" "-"']
    text = "".join(
        append_fields(make_visit(visitor, f"/{visitor}", "/next"), suffix)
        for visitor, suffix in enumerate(suffixes)
    )
    text += append_fields(make_line(60, "/logo.png", 3), 'AT "acme" "a=1; staff=yes"')
    with wum.Workspace("wum.toml", analyses=[], segment="tenant=acme") as workspace:
        workspace.ingest(to_stream(text))
        assert workspace.mine()["sessions"]["pages"].to_list() == [["/0", "/next"]]
