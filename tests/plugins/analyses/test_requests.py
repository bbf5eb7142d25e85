"""The tables of the `requests` analysis, on logs whose contents are known."""

import gzip
import json
import subprocess

import polars as pl
import pytest
from crawleruseragents import CRAWLER_USER_AGENTS_DATA

import wum
from support import (
    BROWSER,
    LOGS,
    analyse_text,
    make_line,
    make_visit,
    require_program,
    require_shared_data,
    to_stream,
)
from wum_plugins.analyses.requests.bot_names import identify_bots
from wum_plugins.common.bot_list import load_bot_tags

GPTBOT = "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; GPTBot/1.2; +https://openai.com/gptbot)"
GOOGLEBOT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
NGINX_FORMAT = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent'
    ' "$http_referer" "$http_user_agent" $request_time'
)


def analyse_requests(log, **settings):
    return analyse_text(log, analyses=["requests"], **settings)


def render_report(log, tmp_path, **settings):
    with wum.Workspace(db=":memory:", output=tmp_path / "report.html", **settings) as workspace:
        workspace.run(to_stream(log))
        return dict(workspace.latest()), (tmp_path / "report.html").read_text()


def make_people(count=40, *urls):
    return [make_visit(index, "/", *urls or ["/a"], start=600 * index) for index in range(count)]


def make_mixed_log():
    """Return people, two declared bots, and a scanner with a browser's agent."""
    log = make_people()
    for index, referrer in enumerate(["https://chatgpt.com/"] * 2 + ["https://www.bing.com/"]):
        log += [make_line(0, "/a", 50 + index, referrer), make_line(1, "/x.css", 50 + index, "/a")]
    for index, url in enumerate(["/robots.txt"] * 4 + ["/b"] * 3 + ["/a"] * 2):
        log.append(make_line(index, url, 100 + index % 2, size=500, agent=GPTBOT))
    log.append(make_line(0, "/gone", 100, status=404, size=7, agent=GPTBOT))
    log.append(make_line(0, "/a", 102, size=30, agent=GOOGLEBOT))
    log += [make_line(index, f"/{index}.php", 103, status=404, size=1) for index in range(5)]
    return [*log, make_line(9, "/", 103, size=10)]


def test_bots_are_counted_beside_their_referrals():
    run = analyse_requests(make_mixed_log())
    assert run["bots"].rows() == [
        ("GPTBot", "ai", 10, 4507, "chatgpt", ["/b", "/a"]),
        ("undeclared", "undeclared", 6, 15, None, ["/"]),
        ("Googlebot", "search", 1, 30, "google", ["/a"]),
    ]
    assert run["bot_referrals"].rows() == [
        ("chatgpt", "ai", 10, 4507, 2),
        ("google", "search", 1, 30, 0),
        ("bing", "search", 0, 0, 1),
    ]
    assert run["statuses"].rows() == [(200, 177, 170_540, 11, 4540), (404, 6, 12, 6, 12)]
    assert run["bandwidth"].row(0) == ("/logo.png", 80_000, 80, 0, False)


@pytest.mark.parametrize(("referrer", "expected"), [("/", [("chatgpt", 0)]), ("-", [])])
def test_zero_referrals_are_stated_only_if_referrers_are_logged(referrer, expected):
    log = [
        make_line(0, "/"),
        make_line(1, "/a.css", 1, referrer),
        make_line(0, "/", 2, agent=GPTBOT),
    ]
    assert analyse_requests(log)["bot_referrals"]["source", "sessions"].rows() == expected


def test_tables_do_not_depend_on_partitioning():
    whole_run = analyse_requests(make_mixed_log())
    split_run = analyse_requests(make_mixed_log(), partition_hits=40)
    for name in whole_run.about.descriptions:
        assert split_run[name].equals(whole_run[name]), name


def test_requests_outside_the_period_are_not_counted():
    log = [make_line(hour * 3600, "/", 1, agent=GPTBOT) for hour in range(4)]
    run = analyse_requests(log, since="2024-03-04T13:00", until="2024-03-04T15:00")
    assert run["bots"]["requests"].to_list() == run["statuses"]["requests"].to_list() == [2]


def test_every_example_of_the_list_gets_a_listed_name():
    entries = [entry for entry in CRAWLER_USER_AGENTS_DATA if entry["pattern"] in load_bot_tags()]
    bots = identify_bots(pl.Series([agent for entry in entries for agent in entry["instances"]]))
    assert len(bots) > 1000
    assert not bots["category"].is_in(["unlisted", "undeclared"]).any()


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ("Googlebot-Image/1.0", ("Googlebot-Image", "search")),
        ("Mozilla/5.0 (compatible; ClaudeBot/1.0; +claudebot@anthropic.com)", ("ClaudeBot", "ai")),
        (
            "Mozilla/5.0 (compatible; YandexBot/3.0; +http://yandex.com/bots)",
            ("YandexBot", "search"),
        ),
        ("curl/8.5.0", ("curl", "script")),
        ("Mozilla/5.0 (compatible; Zyxwv/1.0; jo@example.com)", ("Zyxwv", "unlisted")),
        ("jo.robot@example.com", ("undeclared", "undeclared")),
        ("Mozilla/4.0 (compatible; MSIE 6.0; Windows NT 5.1)", ("undeclared", "undeclared")),
        (BROWSER, ("undeclared", "undeclared")),
        (None, ("undeclared", "undeclared")),
    ],
)
def test_bot_name_and_category(agent, expected):
    assert identify_bots(pl.Series([agent], dtype=pl.String))["name", "category"].row(0) == expected


def test_rare_unlisted_names_share_one_row():
    log = [make_line(index, "/", index, agent=f"Zyx{index}Bot/1.0") for index in range(30)]
    assert analyse_requests(log)["bots"]["name", "requests"].rows() == [("other names", 30)]


@pytest.mark.parametrize(("address_count", "name"), [(2, "other names"), (3, "Jane Doe Reader")])
def test_unlisted_name_needs_three_addresses(address_count, name):
    log = [
        make_line(index, "/", index % address_count, agent=f"Jane Doe Reader/1.{index % 5}")
        for index in range(300)
    ]
    log += [make_line(0, "/", 9, agent=GPTBOT)]
    bots = analyse_requests(log + make_people(), partition_hits=100)["bots"]
    assert bots["name", "requests"].rows() == [(name, 300), ("GPTBot", 1)]


def test_closing_line_and_report_give_one_share_of_bots(tmp_path, caplog):
    log = [make_visit(1, "/", "/a"), make_line(0, "/", 9, agent=GPTBOT)]
    log += [make_line(1, "/gone", 9, status=404, agent=GPTBOT)]
    log += [make_line(2, "/", 8, agent="Mozilla/5.0", status=404)] * 3
    with caplog.at_level("INFO", "wum"):
        _, report = render_report(log, tmp_path)
    assert "bots made 22% of the requests" in caplog.text
    assert "bots made 22% of them" in report


def test_slow_page_has_exact_quantiles_and_is_highlighted(tmp_path):
    log = []
    for visitor in range(40):
        seconds_by_url = {"/": 0.02, "/slow": 3 + visitor / 10, "/big.pdf": 60}
        for line in make_visit(visitor, *seconds_by_url, start=600 * visitor).splitlines():
            log.append(f"{line} {seconds_by_url.get(line.split()[6], 9):.3f}\n")
    log += [make_line(index, "/", 99, agent=GPTBOT)[:-1] + " 50.000\n" for index in range(99)]
    run, report = render_report(log, tmp_path, format=NGINX_FORMAT)
    assert run["response_times"].rows() == [("/slow", 4900, 6700, 40, 40), ("/", 20, 20, 40, 40)]
    assert "The server took 4.9 s or more for half of its 40 views" in report


@pytest.mark.parametrize(("status", "is_highlighted"), [(200, True), (429, False)])
def test_sign_in_flood_is_highlighted_unless_refused(tmp_path, status, is_highlighted):
    log = make_people()
    for index in range(120):
        # The attacker changes its agent. An office's people share an address and sign in once.
        agent = f"{BROWSER} Build/{index}"
        log.append(make_line(index, "//wp-login.php", 200, "-", status, agent=agent, method="POST"))
        log.append(make_line(index, "/wp-login.php", 201, "/", 302, agent=agent, method="POST"))
        log.append(make_visit(201, "/", start=index).replace(BROWSER, agent))
        log.append(make_line(index, "/api/login", 300 + index, method="POST"))
    run, report = render_report(log, tmp_path)
    floods = run["sign_in_floods"]["url", "requests", "addresses", "peak"]
    assert floods.rows() == [("/wp-login.php", 120, 1, 120)]
    assert ("Limit the rate of requests to" in report) == is_highlighted
    assert "/wp-login.php" in report.partition('id="sign-in-floods"')[2]


def test_search_term_needs_three_visitors_at_three_addresses(tmp_path):
    queries = ["Green+Tea", "green%20tea", "green+tea+", *["%3Cb%3Ecups"] * 3, *["rareterm"] * 2]
    log = make_people()
    log += [make_visit(50 + index, "/", f"/search?q={q}") for index, q in enumerate(queries)]
    for index in range(3):
        own_visit = make_visit(70, "/", "/search?q=ownterm")
        log.append(own_visit.replace("Firefox/128", f"Firefox/12{index}"))
        log.append(make_line(0, "/search?q=botterm", 80 + index, agent=GPTBOT))
    run, report = render_report(log, tmp_path)
    assert run["search_terms"].rows() == [("<b>cups", 3), ("green tea", 3)]
    assert "&lt;b&gt;cups" in report
    texts = [report, *(run[name].write_json() for name in run)]
    assert not any(f"{word}term" in text for text in texts for word in ("rare", "own", "bot"))


def test_report_names_bots_but_no_private_url(tmp_path):
    log = make_mixed_log()
    log.append(make_line(0, "/files/payslip-of-jo.pdf", 110, size=10**9, agent="curl/8.5.0"))
    log.append(make_line(0, "/", 111, agent="Mozilla/5.0 (compatible; archive.org_bot)"))
    run, report = render_report(log, tmp_path)
    assert run["bandwidth"]["url"][0] == "/files/payslip-of-jo.pdf"
    assert "payslip" not in report
    assert all(text in report for text in ("GPTBot", "archive.org_bot", "only a claim", "1 GB"))


@pytest.mark.parametrize("name", LOGS)
def test_requests_bytes_and_statuses_equal_goaccess(name):
    log = gzip.decompress(require_shared_data(f"logs/{name}.log.gz").read_bytes())
    # wum rejects a line that is cut off, and GoAccess one that exceeds its buffer.
    log = b"".join(line + b"\n" for line in log.split(b"\n")[:-1] if len(line) < 4096)
    command = [require_program("goaccess"), "-", "--no-global-config", "--no-ip-validation"]
    command += ["-o", "json", "--log-format", "COMMON" if name == "nasa-1995" else "COMBINED"]
    output = subprocess.run(command, input=log, capture_output=True, check=True).stdout
    expected = {
        int(item["data"][:3]): (item["hits"]["count"], item["bytes"]["count"])
        for group in json.loads(output.decode(errors="replace"))["status_codes"]["data"]
        for item in group["items"]
    }
    statuses = analyse_requests(log)["statuses"]["status", "requests", "bytes"]
    assert {status: tuple(counts) for status, *counts in statuses.rows()} == expected
