"""`wum filter` prints the original lines of people."""

import gzip
import io
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import polars as pl
import pytest

import wum
from support import BROWSER, make_line, make_visit, require_program, run_wum, to_stream
from wum.config import memory
from wum.ingest import blocks
from wum.simulator import Site, format_log, simulate

BOT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
PEOPLE = "".join(make_visit(visitor, "/", "/a", start=visitor) for visitor in range(100, 106))


def filter_logs(*logs, views=False, invert=False, **settings):
    with wum.Workspace(**settings) as workspace:
        return b"".join(workspace.filter(*logs, views=views, invert=invert))


def assert_partition(labelled_texts, **settings):
    """Assert that the texts labelled True are printed, and that `invert` prints the others."""
    texts = [
        (flag, text if isinstance(text, bytes) else text.encode()) for flag, text in labelled_texts
    ]
    log = b"".join(text for _, text in texts)
    for invert in (False, True):
        expected = b"".join(text for flag, text in texts if flag != invert)
        actual = filter_logs(to_stream(log), invert=invert, **settings)
        assert actual.splitlines(keepends=True) == expected.splitlines(keepends=True)


def test_all_requests_of_a_person_are_printed_and_none_of_a_bot():
    def make_requests(visitor, **fields):
        return (
            make_line(30, "/old", visitor, status=301, **fields)
            + make_line(31, "/missing.png", visitor, "/a", status=404, **fields)
            + make_line(32, "/gone", visitor, "/a", status=404, **fields)
            + make_line(33, "/contact", visitor, "/a", method="POST", status=302, **fields)
            + make_line(34, "/api/cart", visitor, "/a", **fields)
        )

    fast_visit = make_visit(4, *(f"/p{index}" for index in range(20)), interval=0)
    assert_partition(
        [
            (True, PEOPLE),
            (True, make_visit(1, "/", "/a", "/a", "/login", start=40) + make_requests(1)),
            (False, make_line(0, "/", 2, agent=BOT) + make_requests(2, agent=BOT)),
            (False, make_visit(3, "/", assets=False) + make_requests(3)),
            (False, fast_visit + make_requests(4)),
            (True, make_visit(4, "/", "/a", start=9000)),
            (False, make_visit(5, "/wp-admin/", "/a")),
            (False, make_line(0, "/a", 6)),  # Undecided.
            (False, make_line(0, "/.env", 7, status=404)),
            (False, make_line(0, "/logo.png", 8, "https://other.example/")),
            (True, make_line(0, "/gone", 9, status=404) + make_line(1, "/logo.png", 9, "/gone")),
            (True, make_line(5000, "/contact", 100, "/a", method="POST")),
        ]
    )


class PrivateFilter(wum.ValueFilter):
    name = "private"

    def keep_value(self, value):
        return not value.startswith("/private/")


class StaffFilter(wum.ViewFilter):
    name = "staff"

    def keep(self, views):
        return ~(pl.col("path") == "/staff").any().over("session")


@pytest.mark.parametrize("partition_hits", [1000, 45], ids=["memory", "spilled"])
def test_configured_filters_remove_what_they_drop_even_if_it_was_dropped_before(partition_hits):
    assert_partition(
        [
            (True, PEOPLE + make_visit(1, "/")),
            (False, make_line(20, "/private/a", 1, "/") + make_line(20, "/private/a.png", 1)),
            (True, make_line(21, "/style.css", 1, "/private/a")),
            (False, make_line(40, "/draft", 1, "/") + make_line(60, "/draft", 1, "/")),
            (False, make_visit(2, "/", "/staff") + make_line(50, "/gone", 2, status=404)),
            (False, make_visit(3, "/private/a", "/private/b")),
            (False, make_visit("203.0.113.9", "/", "/a")),
            (False, make_visit(1, "/", "/a", start=86400)),
        ],
        extra_plugins=[PrivateFilter, StaffFilter],
        add_filter=["private", "staff"],
        plugins={"paths": {"exclude": ["/draft"]}},
        exclude_addresses="203.0.113.0/24",
        until="2024-03-05",
        partition_hits=partition_hits,
    )


def test_a_view_filter_can_read_session_attributes():
    class MobileFilter(wum.ViewFilter):
        name = "no-mobile"

        def keep(self, views):
            return pl.col("device") != "mobile"

    phone = "Mozilla/5.0 (Android 14; Mobile; rv:128.0) Gecko/128.0 Firefox/128.0"
    phone_visit = make_visit(1, "/", "/a").replace(BROWSER, phone)
    settings = {"extra_plugins": [MobileFilter], "add_filter": "no-mobile"}
    assert_partition([(False, phone_visit), (True, PEOPLE)], **settings)


def test_host_selects_the_lines_of_one_site():
    shop_lines, blog_lines = (
        "".join(f"{host} {line}" for line in PEOPLE.splitlines(keepends=True))
        for host in ("shop.example", "blog.example")
    )
    assert_partition([(False, shop_lines), (True, blog_lines)], host="blog.example")
    with pytest.raises(wum.SettingsError, match="unknown host"):
        filter_logs(to_stream(shop_lines), host="blog.example")


@pytest.mark.parametrize("block_bytes", [700, 1 << 20])
def test_lines_are_printed_byte_for_byte(block_bytes, monkeypatch):
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(memory, "_MAX_BLOCK_BYTES", block_bytes)
    invalid_line = make_line(9, "/caf_", 100).encode().replace(b"_ ", b"\xe9 ")
    assert_partition(
        [
            (True, "\ufeff" + PEOPLE.replace("\n", "\r\n")),
            (False, b"\n\r\n  \nnot a request \xff\n"),
            (True, invalid_line),
            (False, make_line(0, "/", 2, agent=BOT).replace("\n", "\r\n")),
            (True, "\0" * 2000 + " " + make_line(50, "/b", 101).replace("\n", "  \n")),
            (False, "x" * (3 << 20 if block_bytes > 1000 else 3000) + "\n"),
            (True, make_line(60, "/b", 102).rstrip()),
        ]
    )


def test_lines_that_end_in_a_carriage_return_are_printed():
    bot_line = make_line(0, "/", 2, agent=BOT)
    assert_partition([(False, bot_line.replace("\n", "\r")), (True, PEOPLE.replace("\n", "\r"))])


def test_inputs_of_every_kind_are_printed_in_order(tmp_cwd):
    texts = [make_visit(v, "/", "/a", start=100 * v).encode() for v in range(5)]
    bot_line = make_line(0, "/", 9, agent=BOT).encode()
    Path("a.log").write_bytes(bot_line + texts[0].rstrip())
    Path("b.gz").write_bytes(gzip.compress(texts[1]))
    with zipfile.ZipFile("c.zip", "w") as archive:
        archive.writestr("error.log", "# not a log\nat all\n")
        archive.writestr("access.log", texts[2])
    Path("d.log").write_bytes(texts[3])
    Path("copy.log").write_bytes(texts[3])
    logs = ["a.log", "b.gz", "c.zip", "d.log", "copy.log"]
    assert filter_logs(*logs, io.BytesIO(gzip.compress(texts[4]))) == b"".join(texts)
    assert filter_logs(*logs, invert=True) == bot_line + texts[3]


@pytest.mark.parametrize(
    ("header", "template"),
    [
        (
            "#Version: 1.0\r\n#Fields: date time c-ip cs-uri-stem cs(User-Agent)\r\n",
            "2024-03-04 12:00:{:02} 192.0.2.1 /a {}\r\n",
        ),
        ("time,ip,url,note,agent\n", '2024-03-04 12:00:{:02},192.0.2.1,/a,"two\n\nlines",{}\n'),
    ],
    ids=["w3c", "csv"],
)
def test_both_outputs_have_the_header(header, template):
    agents = ["Firefox", "Googlebot", "Firefox"]
    first, bot, second = (template.format(20 * i, agent) for i, agent in enumerate(agents))
    log = header + first + bot + second
    assert filter_logs(to_stream(log)).decode() == header + first + second
    assert filter_logs(to_stream(log), invert=True).decode() == header + bot


@pytest.mark.parametrize("indent", [None, 2])
def test_the_items_of_a_json_array_are_printed_as_lines(indent):
    items = [
        {"time": f"2024-03-04T12:00:{index}0Z", "ip": "192.0.2.1", "url": "/a", "agent": agent}
        for index, agent in enumerate(["Firefox", BOT, "Firefox"])
    ]
    for invert, expected in [(False, items[::2]), (True, items[1:2])]:
        output = filter_logs(to_stream(json.dumps(items, indent=indent)), invert=invert)
        assert list(map(json.loads, output.splitlines())) == expected


def test_an_empty_log_gives_no_lines_and_another_file_is_an_error():
    assert filter_logs(to_stream("")) == b""
    with pytest.raises(wum.WumError, match="no line of it is a request"):
        filter_logs(to_stream("one\ntwo\nthree\n"))


def test_a_filter_can_read_an_extra_field_that_the_log_may_lack(caplog):
    class InternalFilter(wum.HitFilter):
        name = "internal-network"
        requires = ("vpn",)

        def keep(self, hits):
            return pl.col("vpn").is_null()

    settings = {"extra_plugins": [InternalFilter], "add_filter": "internal-network"}
    line = '{"time": "2024-03-04T12:00:00Z", "ip": "192.0.2.1", "url": "/a"}\n'
    vpn_line = line.replace('.1"', '.2", "vpn": true')
    assert_partition([(False, vpn_line), (True, line)], extra_fields="vpn", **settings)
    assert filter_logs(to_stream(line), extra_fields="vpn", **settings) == line.encode()
    assert "the log has no field 'vpn'" in caplog.text


@pytest.fixture(scope="module")
def simulated_requests():
    return pl.concat(simulate(Site.generate(1), 1500, 1))


def test_the_printed_lines_are_those_of_simulated_people(simulated_requests):
    log = format_log(simulated_requests)
    printed_lines = set(filter_logs(to_stream(log)).splitlines())
    is_printed = pl.Series([line in printed_lines for line in log.splitlines()])
    shares = dict(
        simulated_requests.with_columns(share=is_printed)
        .group_by("actor")
        .agg(pl.mean("share"))
        .rows()
    )
    assert shares.pop("person") > 0.99
    del shares["browser-bot"]  # A log cannot always tell those from people.
    assert max(shares.values()) < 0.02


def test_goaccess_counts_the_views_and_visitors_that_wum_counts(simulated_requests, tmp_cwd):
    Path("access.log").write_bytes(format_log(simulated_requests))
    with wum.Workspace(db=":memory:") as workspace:
        workspace.ingest("access.log")
        events = workspace.table("events")
    daily_visitors = events.select("user_id", pl.col("timestamp").dt.date()).unique()
    output = run_wum("filter", "access.log", "--views", text=False).stdout
    command = [require_program("goaccess"), "-", "--log-format=COMBINED", "--no-global-config"]
    subprocess.run([*command, "-o", "counts.json"], input=output, check=True, capture_output=True)
    counts = json.loads(Path("counts.json").read_text())["general"]
    assert (counts["valid_requests"], counts["failed_requests"]) == (len(events), 0)
    assert counts["unique_visitors"] == len(daily_visitors)


@pytest.mark.parametrize(("stop_signal", "exit_code"), [(None, 0), (signal.SIGTERM, 143)])
def test_no_file_is_left_after_a_closed_pipe_or_a_signal(stop_signal, exit_code, tmp_cwd):
    log = "".join(make_visit(visitor, "/", "/a", start=visitor) for visitor in range(1000))
    with subprocess.Popen(
        [sys.executable, "-m", "wum", "filter", "-", "--quiet"],
        **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        env=os.environ | {"TMPDIR": str(tmp_cwd)},
    ) as process:
        process.stdin.write(log.encode())
        process.stdin.close()
        assert log.startswith(process.stdout.readline().decode() or "no output")
        assert list(tmp_cwd.iterdir()) == []  # wum is blocked on the full pipe.
        if stop_signal:
            process.send_signal(stop_signal)
            process.stdout.read()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", exit_code)
    assert list(tmp_cwd.iterdir()) == []


def test_control_characters_are_escaped_on_a_terminal():
    controller, terminal = pty.openpty()
    log = make_line(0, "/a", agent="curl/8 \x1b[2J")
    run_wum("filter", "-", "--invert", input=log, capture_output=False, stdout=terminal)
    os.close(terminal)
    assert os.read(controller, 4096).decode().rstrip() == log.rstrip().replace("\x1b", r"\x1b")
    os.close(controller)


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_members_of_an_archive_are_printed_oldest_first(tmp_path, archive_format):
    (directory := tmp_path / "logs").mkdir()
    texts = [make_visit(100 + index, "/", "/a", start=100 * index) for index in range(3)]
    for index, name in enumerate(["access.log.2", "access.log", "access.log.1"]):
        (directory / name).write_text(texts[index])
        os.utime(directory / name, (1e9 + 100 * index,) * 2)
    archive = shutil.make_archive(str(tmp_path / "archive"), archive_format, directory)
    assert filter_logs(archive) == filter_logs(directory) == "".join(texts).encode()
