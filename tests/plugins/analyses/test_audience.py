"""Segments, contrasts, and the `segment` setting."""

import random
import sqlite3
from contextlib import closing
from dataclasses import replace

import polars as pl
import pytest

import wum
from benchmarks import audience as benchmark
from support import BROWSER, analyse_text, get_ledger, make_line, to_stream
from wum.simulator import Site

PHONE = "Mozilla/5.0 (Android 14; Mobile; rv:128.0) Gecko/128.0 Firefox/128.0"
FUNNEL = ["/", "/product", "/cart", "/checkout", "/thanks"]
SETTINGS = {"analyses": ["goals", "traffic", "audience"], "skip_filter": ["crawls"]}


def make_session(visitor, urls, agent=BROWSER, referrer="-", start=0):
    lines = []
    for index, url in enumerate(urls):
        second = start + 200 * visitor + 23 * index
        lines += [make_line(second, url, visitor, referrer, agent=agent)]
        lines += [make_line(second, "/logo.png", visitor, url, agent=agent)]
        referrer = url
    return "".join(lines)


def make_shop_log(phone_exit_rates, visitor_count=1500):
    """Every third visitor has a phone. Others leave each page of FUNNEL at a rate of 15%."""
    rng, log = random.Random(0), []
    for visitor in range(visitor_count):
        is_phone, length = visitor % 3 == 0, 1
        rates = phone_exit_rates if is_phone else [0.15] * 4
        while length < len(FUNNEL) and rng.random() >= rates[length - 1]:
            length += 1
        log.append(make_session(visitor, FUNNEL[:length], PHONE if is_phone else BROWSER))
    return log


@pytest.mark.parametrize("pattern", ["/thanks", "/cart ... /checkout /thanks"])
def test_phones_that_leave_at_checkout(pattern, tmp_path):
    settings = SETTINGS | {"goals": {"buy": pattern}, "output": tmp_path / "report.html"}
    with wum.Workspace(db=":memory:", **settings) as workspace:
        workspace.run(to_stream(make_shop_log([0.15, 0.15, 0.15, 0.6])))
        contrasts, segments, sessions = map(workspace.table, ["contrasts", "segments", "sessions"])
    assert contrasts.select("attribute", "value", "kind", "goal").rows() == [
        ("device", "mobile", "exit", None),
        ("device", "mobile", "funnel", "buy"),
    ]
    assert all(pages[0].endswith("/checkout") for pages in contrasts["pages"])
    assert contrasts["rate"].to_list() == pytest.approx([0.6] * 2, abs=0.06)
    assert contrasts["other_rate"].to_list() == pytest.approx([0.15] * 2, abs=0.04)
    phone_row = segments.filter(value="mobile").row(0, named=True)
    expected_rate = sessions.filter(device="mobile")["goals"].list.len().mean()
    assert phone_row["goal_buy_rate"] == pytest.approx(expected_rate)
    first_screen = settings["output"].read_text().partition('id="summary"')[2]
    assert "device=mobile leave at" in first_screen.partition("</section>")[0]


def test_phones_that_leave_after_submitting_a_form():
    rng, log = random.Random(0), []
    for visitor in range(900):
        is_phone = visitor % 3 == 0
        agent, start = PHONE if is_phone else BROWSER, 200 * visitor
        log.append(make_session(visitor, ["/", "/cart"], agent))
        if rng.random() < 0.8:
            log.append(
                make_line(start + 50, "/cart", visitor, "/cart", 302, method="POST", agent=agent)
            )
            if rng.random() < (0.4 if is_phone else 0.8):
                log.append(make_line(start + 70, "/paid", visitor, "/cart", agent=agent))
    run = analyse_text(log, goals={"buy": "/cart POST:/cart /paid"}, **SETTINGS)
    (row,) = run["contrasts"].filter(kind="funnel").to_dicts()
    assert (row["value"], row["pages"]) == ("mobile", ["POST:/cart", "/paid"])
    assert (row["rate"], row["other_rate"]) == pytest.approx((0.6, 0.2), abs=0.06)


@pytest.mark.parametrize("path", [["/hub"], ["/a", "/hub"], ["/c", "/a", "/hub"]])
def test_the_shortest_path_that_explains_a_difference_is_listed(path, tmp_path):
    """Phones go to /x more often after `path`, and less often after any other way to /hub."""
    rng, log = random.Random(0), []
    for visitor in range(1500):
        is_phone = visitor % 3 == 0
        pages = ["/", rng.choice(["/c", "/d"]), rng.choice(["/a", "/b"]), "/hub"]
        rate = (0.9 if pages[-len(path) :] == path else 0.4) if is_phone else 0.45
        pages.append("/x" if rng.random() < rate else rng.choice(["/y", "/z"]))
        log.append(make_session(visitor, pages, PHONE if is_phone else BROWSER))
    with wum.Workspace(db=":memory:", output=tmp_path / "report.html", **SETTINGS) as workspace:
        workspace.run(to_stream(log))
        (row,) = workspace.table("contrasts").to_dicts()
    assert (row["value"], row["pages"]) == ("mobile", [*path, "/x"])
    assert (row["rate"], row["other_rate"]) == pytest.approx((0.9, 0.45), abs=0.08)
    assert ("go on to" in (tmp_path / "report.html").read_text()) == (len(path) > 1)


def test_shorter_sessions_alone_are_no_contrast():
    run = analyse_text(make_shop_log([0.4] * 4), goals={"buy": "/thanks"}, **SETTINGS)
    assert run["contrasts"].is_empty()


def test_another_entry_page_alone_is_no_contrast():
    """The entry page decides the click after /hub, and phones mostly enter on /a."""
    rng, log = random.Random(0), []
    for visitor in range(600):
        is_phone = visitor % 2
        entry = "/a" if rng.random() < (0.8 if is_phone else 0.2) else "/b"
        target = "/x" if rng.random() < (0.8 if entry == "/a" else 0.2) else "/y"
        log.append(make_session(visitor, [entry, "/hub", target], PHONE if is_phone else BROWSER))
    assert analyse_text(log, **SETTINGS)["contrasts"].is_empty()


def test_one_regular_visitor_is_no_contrast():
    log = [
        make_session(
            visitor, ["/", "/a" if visitor % 5 else "/b"], PHONE if visitor % 2 else BROWSER
        )
        for visitor in range(200)
    ]
    log += [
        make_session(201, ["/", "/b"], PHONE, start=day**2 * 999 + day * 7200) for day in range(150)
    ]
    run = analyse_text(log, **SETTINGS)
    assert run.about.sessions == 350
    assert run["contrasts"].is_empty()


def test_simulated_labels_and_planted_differences():
    site = Site.generate(0, pages=40, habits=0)
    differences = benchmark.choose_differences(site, 0, probability=0.6)
    site = replace(site, differences=benchmark.CONFOUNDERS + differences)
    requests, run = benchmark.analyse_site(site, 0, 6000)
    counts = benchmark.count_wrong_labels(requests, run)
    assert counts["matched"] > 5500
    assert counts["wrong channel"] == counts["wrong device"] == 0
    assert benchmark.get_contrasts(run) == set(map(benchmark.to_contrast, differences))


def test_report_names_only_shared_sources_and_campaigns(tmp_path):
    log = [
        make_session(index, ["/", "/a"], referrer="https://en.shared.org/") for index in range(40)
    ]
    log += [make_session(50, ["/?utm_source=alice&utm_campaign=divorce"])]
    log += [make_session(51, ["/"], referrer="https://private.net/?q=secret-term")]
    log += [make_session(52, ["/?utm_campaign=<i>sale"], start=0)]
    log += [make_session(index, ["/?utm_campaign=<i>sale"]) for index in (53, 54)]
    with wum.Workspace(db=":memory:", output=tmp_path / "report.html") as workspace:
        workspace.run(to_stream(log))
        segments = workspace.table("segments").filter(attribute="source")
    assert segments.select("value", "sessions", "share", "bounce_rate", "depth").rows() == [
        ("shared.org", 40, pytest.approx(40 / 45), 0, 2),
        (None, 3, pytest.approx(3 / 45), 1, 1),
        ("(other)", 2, pytest.approx(2 / 45), 1, 1),
    ]
    report = (tmp_path / "report.html").read_text()
    assert "<td>shared.org</td>" in report
    assert "&lt;i&gt;sale" in report
    assert [
        word for word in ("alice", "divorce", "private.net", "secret-term") if word in report
    ] == []


def test_segment_is_a_subset_of_the_whole_run(tmp_path):
    log = [*make_shop_log([0.3] * 4, 120), make_line(9, "/gone", 1, "/", status=404)]
    settings = {"db": tmp_path / "wum.db", "output": tmp_path / "report.html"}
    with wum.Workspace(**settings) as workspace:
        workspace.ingest(to_stream(log))
        whole_run = workspace.mine()
    expected = whole_run["sessions"].filter(device="mobile")
    with wum.Workspace(segment=["device=Mobile", "device=tablet"], **settings) as workspace:
        assert workspace.paths("*").funnel["sessions"].to_list() == [len(expected)]
        run = workspace.mine()
        workspace.report()
    assert run["sessions"].equals(expected)
    assert sum(get_ledger(run).values()) == sum(get_ledger(whole_run).values())
    assert "status" in get_ledger(whole_run).keys() - get_ledger(run).keys()
    assert "(device=Mobile, device=tablet)</h1>" in settings["output"].read_text()
    assert "are those of the whole site" in settings["output"].read_text()
    with closing(sqlite3.connect(settings["db"])) as connection:
        assert connection.execute("SELECT sessions FROM runs ORDER BY id").fetchall() == [
            (120,),
            (40,),
        ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"segment": "mobile"}, "an attribute and a value"),
        ({"segment": "devise=mobile"}, "device"),
        ({"segment": "devise=mobile", "every": "day"}, "device"),
    ],
)
def test_invalid_segment(settings, message, tmp_path):
    with pytest.raises(wum.SettingsError, match=message):
        wum.Workspace(db=":memory:", output=tmp_path / "report.html", **settings).run(to_stream(""))


def test_empty_segment_says_so():
    run = analyse_text(make_session(1, ["/"]), segment="device=phone", analyses=["audience"])
    assert run.about.notes == ["Nothing to mine: there is no session with device=phone."]
    assert run["segments"].schema["sessions"] == pl.Int64
