"""Inferring formats, compared with the requests from which each log was written."""

import json
import random
import re
import shlex
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from string import Template

import pytest

import wum
from support import ingest_hits, read_hits, run_wum, to_stream

HOST = "www.shop.example"
PAGES = ["/", "/teas/", "/teas/green", "/about", "/cart", "/blog/", "/blog/first"]
ASSETS = ["/site.css", "/app.js", "/logo.png"]
AGENTS = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:139.0) Gecko/20100101 Firefox/139.0",
    "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/139.0.0.0"
    " Mobile Safari/537.36",
    "Mozilla/5.0 (compatible; Examplebot/2.1; +http://bot.example/about)",
    "curl/8.5.0",
    "Uptime Monitor",
]
CHECKED_FIELDS = ["method", "host", "status", "bytes", "referrer", "agent", "duration_ms"]
COMMON = '$client - - [$clf_time] "$method $url HTTP/1.1" $status $bytes'
COMBINED = f'{COMMON} "$referrer" "$agent"'
BARS = "HIT|$epoch_ms|$status|$bytes|$client|$referrer|https://$host$url|$agent|$id"


def make_requests(visitor_count=30, seed=0):
    """Return the variables of each request, in time order."""
    generator, requests = random.Random(seed), []
    sizes = {path: generator.randrange(600, 60_000) for path in PAGES + ASSETS}
    time = datetime(2025, 3, 4, 9, tzinfo=timezone(timedelta(hours=2)))
    for index in range(1, visitor_count + 1):
        client = f"203.0.113.{index}" if index % 5 else f"2001:db8:{index}::1"
        agent, referrer = AGENTS[index % 7 % 5], generator.choice([None, "https://search.example/"])
        for path in [generator.choice(PAGES), *ASSETS[: index % 4], *generator.sample(PAGES, 2)]:
            time += timedelta(seconds=generator.randrange(1, 9))
            query = generator.choice([None, None, "sort=price", "page=2&n=5"])
            url, duration_ms = f"{path}?{query}" if query else path, generator.randrange(1, 3000)
            requests.append(
                {"time": time, "client": client, "agent": agent, "referrer": referrer}
                | {"method": generator.choice(["GET"] * 9 + ["POST"]), "host": HOST, "url": url}
                | {"path": path, "query": query, "bytes": sizes[path], "duration_ms": duration_ms}
                | {
                    "status": generator.choice([200] * 9 + [404]),
                    "seconds": f"{duration_ms / 1e3:.3f}",
                }
                | {"clf_time": f"{time:%d/%b/%Y:%T %z}", "iso_time": time.isoformat()}
                | {"words_time": f"{time:%F %T %z}", "epoch_ms": int(time.timestamp()) * 1000}
                | {
                    "utc_date": f"{time.astimezone(UTC):%F}",
                    "utc_time": f"{time.astimezone(UTC):%T}",
                }
                | {
                    "id": f"{generator.getrandbits(64):016x}",
                    "proxy": f"10.0.0.{len(requests) % 3}",
                }
                | {"padded_client": client.rjust(15)}
                | {"csv_agent": f'"{agent}"' if "," in agent else agent}
                | {"hops": client + generator.choice(["", ", 10.0.1.9"])}
                | {"count": generator.randrange(600, 90_000), "plus_agent": agent.replace(" ", "+")}
            )
            referrer = f"https://{HOST}{url}" if path in PAGES else referrer
    return requests


def format_lines(layout, requests):
    return [
        Template(layout).substitute({name: value or "-" for name, value in request.items()}) + "\n"
        for request in requests
    ]


def check_log(lines, **settings):
    with wum.Workspace(db=":memory:", **settings) as workspace:
        return next(workspace.check(to_stream(lines)))


def assert_hits_match(hits, layout, requests):
    """Assert that `hits` have each field that `layout` logs, and no other."""
    variables = set(re.findall(r"\$(?:csv_)?(\w+)", layout.replace("$seconds", "$duration_ms")))
    assert hits.select("time", "path", "query", *CHECKED_FIELDS).to_dicts() == [
        {name: request[name] for name in ("time", "path", "query")}
        | {name: request[name] if name in variables else None for name in CHECKED_FIELDS}
        for request in requests
    ]
    clients = [request["client"] for request in requests]
    pair_count = len(set(zip(hits["visitor"], clients, strict=True)))
    assert pair_count == hits["visitor"].n_unique() == len(set(clients))


def generate_layout(generator):
    """Return the fields of an access log and some others, in a random order and notation."""
    choose = generator.choice
    groups = [
        [choose(["$clf_time", "$iso_time", "$words_time", "$epoch_ms"])],
        choose([["$client"], ["$proxy", "$hops"], ["$hops"]]),
        choose([["$method $url HTTP/1.1"], ["$method", "$url"], ["$method", "$path", "$query"]]),
        ["$status"],
        ["$agent"],
        *generator.sample([["$bytes"], ["$referrer"], ["$host"], ["$seconds"]], choose([2, 3, 4])),
        *generator.sample([["$id"], ["TLSv1.3"], ["10.0.2.7:8080"], ["-"], ["MISS"], ["443"]], 3),
    ]
    generator.shuffle(groups)
    values = [value for group in groups for value in group]
    style = choose([" ", " ", "\t", "|", "=", "json"])
    if style == "json":
        items = [(f"k{index}", value) for index, value in enumerate(values)]
        return json.dumps({**dict(items[:4]), "nested": dict(items[4:])})
    if style in " =":
        needs_quotes = re.compile(r"agent|referrer|HTTP")
        values = [
            f'"{value}"'
            if needs_quotes.search(value)
            else choose(["{}", "{}", '"{}"', "[{}]"]).format(value)
            for value in values
        ]
    if style == "=":
        return " ".join(f"k{index}={value}" for index, value in enumerate(values))
    return style.join(values)


@pytest.mark.parametrize("seed", range(18))
def test_generated_layout_is_read_correctly(seed):
    layout, requests = generate_layout(random.Random(seed)), make_requests(seed=seed)
    assert_hits_match(ingest_hits(format_lines(layout, requests)), layout, requests)


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(BARS, id="absolute-url"),
        pytest.param(f"{COMBINED} - $host:443", id="host-after-agent"),
        pytest.param(f'{COMMON} $host "$referrer" "$agent"', id="host-after-size"),
        pytest.param(COMBINED.replace("- -", "$id -"), id="id-in-place-of-host"),
        pytest.param(COMBINED.replace("- -", "- $host"), id="host-in-place-of-user"),
        pytest.param(f'{COMMON} "$agent" "$referrer"', id="swapped-headers"),
        pytest.param(f'{COMMON} $count "$seconds" "$referrer" "$agent"', id="quoted-duration"),
        pytest.param(f'{COMBINED}rt=$seconds uct="0.000"', id="adjacent-key"),
        pytest.param(f'{COMBINED}$seconds "$host"', id="adjacent-number"),
        pytest.param(f'{COMBINED}"$id"', id="adjacent-quotes"),
        pytest.param(f'{COMBINED}\t"$id"', id="adjacent-tab"),
        pytest.param(f'{COMMON} "$referrer""$agent"', id="adjacent-headers"),
        pytest.param(f'{COMMON}"$referrer" "$agent"', id="adjacent-size"),
        pytest.param(f'"{COMBINED}"', id="quoted-line"),
        pytest.param(COMBINED.replace("$client", '"$hops"'), id="quoted-list"),
        pytest.param(f"198.51.100.1 {COMBINED}".replace("- - ", ""), id="server-address"),
        pytest.param(
            '[$clf_time] $client $host - "$method $url" $status $bytes', id="like-ssl-log"
        ),
        pytest.param('$client $iso_time $method $url (HTTP/1.1 $status) $agent ""', id="compound"),
        pytest.param('$utc_date|$client|$utc_time|$status|"$url"|$agent', id="separate-date"),
        pytest.param("t:$clf_time\thost:$client\treq:$method $url\tcode:$status", id="ltsv"),
        pytest.param('[$clf_time] $client: "$method $url" $status request_time=$count', id="colon"),
        pytest.param('[GIN] $iso_time | $status | $padded_client | $method  "$url"', id="padded"),
        pytest.param("$client,$iso_time,$url,$status,$csv_agent,$referrer", id="headerless-csv"),
        pytest.param(
            '{"time": "$iso_time", "path": "/var/log/a.log", "ip": "$client", "request": "$url",'
            ' "verb": "$method", "response": $status}',
            id="log-file-as-path",
        ),
        pytest.param(f"Mar  4 12:00:06 web nginx: {BARS}", id="in-envelope"),
        pytest.param(
            '$words_time\tinfo\thandled request\t{"r": {"a": "$client", "m": "$method",'
            ' "u": "$url", "h": {"ua": ["$agent"]}}, "s": $status}',
            id="json-after-prefix",
        ),
        pytest.param(
            '{"time": "$iso_time", "ip": "$client", "url": "$url", "host": "web-1",'
            ' "site": "$host", "from": "$referrer", "browser": "$agent"}',
            id="partly-known-keys",
        ),
    ],
)
def test_layout_is_read_the_same_with_the_reported_format(layout):
    requests = make_requests()
    lines = format_lines(layout, requests)
    diagnosis = check_log(lines)
    assert diagnosis.unreadable_count == 0
    assert_hits_match(ingest_hits(lines), layout, requests)
    (format_string,) = diagnosis.inferred_formats
    assert_hits_match(ingest_hits(lines, format=format_string), layout, requests)


def test_host_that_no_referrer_names_is_not_read():
    lines = format_lines(f"{COMBINED} $seconds web1.cluster.example", make_requests())
    assert "field 11 has host names that no referrer has" in check_log(lines).warnings[0]
    assert ingest_hits(lines)["host"].count() == 0


def test_check_prints_a_format_for_the_shell(tmp_cwd):
    lines = format_lines("'$client'\t$iso_time\t$method $url\t$status", make_requests(3))
    Path("log").write_text("".join(lines))
    (arguments,) = re.findall("(?m)^Inferred: (.*)", run_wum("check", "log").stdout)
    assert check_log(lines, format=shlex.split(arguments)[1]).formats == {"custom": len(lines)}


def test_optional_quotes_and_encoded_spaces_are_removed():
    requests = make_requests()
    layout = "at=$iso_time ip=$client path=$url status=$status ua=$plus_agent"
    lines = [
        re.sub(r"path=(\S+\?\S+)", r'path="\1"', line) for line in format_lines(layout, requests)
    ]
    hits = ingest_hits(lines)
    assert hits.select("path", "query").rows() == [(r["path"], r["query"]) for r in requests]
    assert set(AGENTS[:2]) <= set(hits["agent"])


@pytest.mark.parametrize("layout", [BARS, f"{COMBINED} $host", COMBINED.replace("- -", "$id -")])
def test_appended_lines_are_read_like_the_whole_file(workspace, layout):
    requests = make_requests(120)
    lines = format_lines(layout, requests)
    for end in (4, 5, 30, len(lines) - 1, len(lines)):
        Path("log").write_text("".join(lines[:end]))
        workspace.ingest("log")
    assert_hits_match(read_hits(workspace), layout, requests)


def test_fields_that_are_empty_in_the_head_are_read():
    requests = make_requests(200)
    requests[:600] = [
        request | {"referrer": None, "agent": None, "client": "192.0.2.1"}
        for request in requests[:600]
    ]
    layout = "$agent|$iso_time|$client|$referrer|$method|$url|$status"
    assert_hits_match(ingest_hits(format_lines(layout, requests)), layout, requests)


def test_layout_may_change_within_a_file():
    requests = make_requests(120)
    lines = format_lines(COMBINED, requests[:400]) + format_lines(BARS, requests[400:])
    hits = ingest_hits(lines)
    assert_hits_match(hits[:400], COMBINED, requests[:400])
    assert_hits_match(hits[400:], BARS, requests[400:])


def test_small_files_keep_their_own_layouts(tmp_cwd):
    requests = make_requests(120)
    for index in range(40):
        lines = format_lines(COMBINED + " $host" * (index == 7), requests[index * 4 :][:4])
        Path(f"{index:02}.log").write_text("".join(lines))
    assert ingest_hits(tmp_cwd)["host"].drop_nulls().to_list() == [HOST] * 4


def test_ambiguous_size_is_named_and_left_out():
    lines = format_lines('$count $client $iso_time $bytes "$method $url" $status', make_requests(1))
    assert "the size may be field 1 or field 4" in check_log(lines).warnings[0]
    assert ingest_hits(lines)["bytes"].count() == 0


@pytest.mark.parametrize(
    ("layout", "expected_cause"),
    [
        ("$iso_time $client $method $url", "no field holds a status"),
        (
            "$iso_time|198.51.100.$n|$client|$method|$url|$status",
            "address may be field 2 or field 3",
        ),
        ("04/03/2025 $utc_time $client $method $url $status", "date in field 1 is ambiguous"),
        ("$utc_date $utc_time|+0200|$client|$method|$url|$status", "UTC offset in field 2"),
        ("$iso_time $client $url $agent $status $bytes", "needs quotes"),
        ("$iso_time $method $url $status", "no field holds the client's address"),
        (
            "$words_time [error] 7#7: *$count ModSecurity: Access denied with code 403, client:"
            ' $client, request: "$method $url HTTP/1.1", referrer: "$referrer"',
            "level of an error message",
        ),
        (
            "[$words_time] [core:info] [client $client] AH00128: Not found: /var/www$path",
            "no field",
        ),
        ("$iso_time web sshd[$count]: Accepted key /etc/key from $client port 200", "no field"),
    ],
)
def test_ambiguous_and_other_logs_are_refused_with_the_cause(layout, expected_cause):
    requests = [r | {"n": 99 - int(re.findall(r"\d+", r["client"])[-1])} for r in make_requests()]
    diagnosis = check_log(format_lines(layout, requests))
    assert diagnosis.has_failed
    assert expected_cause in diagnosis.faults[0][1]


def test_address_under_the_key_host_is_the_client():
    hosts = ["192.0.2.1", "fd00::5", "1shop.example"]
    records = [{"host": host, "user": "ann", "time": 1709553605, "path": "/"} for host in hosts]
    hits = ingest_hits([f"{json.dumps(record)}\n" for record in records], visitor="address")
    assert hits["host"].to_list() == [None, None, "1shop.example"]
    assert hits["visitor"].n_unique() == 3
