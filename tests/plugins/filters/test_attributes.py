"""Session attributes: channels, devices, returning visitors, countries and plugins' own."""

import json
import sqlite3
from contextlib import closing

import polars as pl
import pytest
from mmdb_writer import MMDBWriter
from netaddr import IPSet

import wum
from support import SITE, analyse_text, make_line, make_visit, to_stream

DAY = 24 * 3600
GOOGLE = "https://www.google.com/"

ARRIVALS = [
    ("-", "", "direct", None, None),
    (GOOGLE, "", "search", "google", None),
    ("https://www.google.co.uk/search?q=private", "", "search", "google", None),
    ("http://images.google.com.br/imgres", "", "search", "google", None),
    ("android-app://com.google.android.googlequicksearchbox/", "", "search", "google", None),
    ("https://mail.google.com/", "", "email", "gmail", None),
    ("https://gemini.google.com/", "", "ai", "gemini", None),
    ("https://docs.google.com/", "", "referral", "google", None),
    ("https://google.github.io/", "", "referral", "google.github.io", None),
    ("https://google.other.de/", "", "referral", "other.de", None),
    ("https://uk.search.yahoo.com/", "", "search", "yahoo", None),
    ("https://search.provider.net/", "", "search", "provider.net", None),
    ("https://www.perplexity.ai/", "", "ai", "perplexity", None),
    ("https://t.co/abc", "", "social", "x", None),
    ("https://webmail.provider.net/", "", "email", "provider.net", None),
    ("https://news.other.co.uk/story", "", "referral", "other.co.uk", None),
    ("http://intranet/", "", "referral", None, None),
    (f"{SITE}/cached", "", "direct", None, None),
    (f"{SITE}/cached", "utm_source=banner", "direct", None, None),
    ("https://shop.example.com/", "", "direct", None, None),
    ("-", "utm_source=www.example.com", "direct", None, None),
    ("-", "utm_source=chatgpt.com", "ai", "chatgpt", None),
    (GOOGLE, "utm_source=ChatGPT.com&utm_medium=referral", "ai", "chatgpt", None),
    (GOOGLE, "utm_source=weekly&utm_medium=email&utm_campaign=No+5", "email", "weekly", "No 5"),
    (GOOGLE, "utm_source=partner&utm_campaign=%C3%A9t%C3%A9", "referral", "partner", "été"),
    ("-", "utm_source=fb&utm_medium=paid_social", "paid", "facebook", None),
    ("-", "utm_medium=email&utm_source=ann%40other.org", "email", None, None),
    (GOOGLE, "gclid=Cj0KCQjw3ZC2BhCxARIsAGp5Xv8_k2Lw9qT4", "paid", "google", None),
    ("https://www.bing.com/", "id=1&msclkid=0f3a9c27d1e84b56", "paid", "bing", None),
    ("-", "fbclid=IwAR2x7Kq9", "social", "facebook", None),
    ("https://l.instagram.com/", "fbclid=PAZXh0bgNh", "social", "instagram", None),
    (GOOGLE, "not_utm_source=x&gclid=", "search", "google", None),
]

WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"
APPLE = "like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko)"
IOS_SUFFIX = "Mobile/15E148 Safari/604.1"
AGENTS = [
    (f"Windows NT 10.0) {WEBKIT} Chrome/126.0.0.0 Safari/537.36 Edg/126.0.0.0", "desktop", "edge"),
    ("X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0", "desktop", "firefox"),
    ("Windows NT 6.1; Trident/7.0; Tablet PC 2.0; rv:11.0) like Gecko", "desktop", "ie"),
    (f"Linux; Android 10; K) {WEBKIT} Chrome/126.0.0.0 Mobile Safari/537.36", "mobile", "chrome"),
    (f"Linux; Android 10; K) {WEBKIT} Chrome/126.0.0.0 Safari/537.36", "tablet", "chrome"),
    ("Android 14; Tablet; rv:128.0) Gecko/128.0 Firefox/128.0", "tablet", "firefox"),
    (f"iPhone; CPU iPhone OS 17_5 {APPLE} Version/17.5 {IOS_SUFFIX}", "mobile", "safari"),
    (f"iPad; CPU OS 17_5 {APPLE} CriOS/126.0.6478.54 {IOS_SUFFIX}", "tablet", "chrome"),
    (f"X11; Linux armv7l) {WEBKIT} Chrome/88.0.4324.152 Safari/537.36 CrKey/1.54", None, "chrome"),
]  # fmt: skip


def make_arrival(visitor, url, second=0, **fields):
    """Return the lines of a page view with an image, and of a click to another page."""
    agent = {"agent": fields["agent"]} if "agent" in fields else {}
    return (
        make_line(second, url, visitor, **fields)
        + make_line(second, "/logo.png", visitor, url, **agent)
        + make_line(second + 20, "/next", visitor, url, **agent)
    )


def test_channel_source_and_campaign():
    log = [
        make_arrival(index, f"/a?{query}".rstrip("?"), 100 * index, referrer=referrer)
        for index, (referrer, query, *_) in enumerate(ARRIVALS)
    ]
    actual = analyse_text(log)["sessions"].select("channel", "source", "campaign").rows()
    assert [(*case[:2], *row) for case, row in zip(ARRIVALS, actual, strict=True)] == ARRIVALS


def test_tags_survive_a_redirect_but_not_another_visitors():
    log = [
        make_line(0, "/old?utm_source=newsletter", 1, status=301),
        make_line(0, "/a/", 1, status=301),
        make_arrival(1, "/a", 1),
        *(make_line(100, "/x?gclid=1", visitor, status=302) for visitor in range(2, 9)),
        *(make_arrival(visitor, "/a", 100) for visitor in range(9, 16)),
    ]
    assert analyse_text(log)["sessions"]["channel"].to_list() == ["email", *["direct"] * 7]


def test_log_without_referrers_has_no_direct_sessions():
    lines = [make_line(0, "/a", 1), make_line(9, "/a?gclid=1", 2)]
    log = [line.partition(' "-"')[0] + "\n" for line in lines]
    assert analyse_text(log)["sessions"].select("channel", "device").rows() == [
        (None, None),
        ("paid", None),
    ]


def test_device_and_browser():
    log = [
        make_arrival(index, "/a", 100 * index, agent=f"Mozilla/5.0 ({agent}")
        for index, (agent, *_) in enumerate(AGENTS)
    ]
    actual = analyse_text(log)["sessions"].select("device", "browser").rows()
    assert actual == [case[1:] for case in AGENTS]


def test_returning_is_the_same_for_any_period():
    days_by_visitor = {1: [0, 1, 95], 2: [0.9, 1.05, 80, 95], 3: [1], 4: [95, 95.1]}
    log = [make_line(0, "/logo.png", 3), make_line(0, "/missing", 3, status=404)] + [
        make_visit(visitor, "/a", "/b", start=day * DAY + visitor)
        for visitor, days in days_by_visitor.items()
        for day in days
    ]
    whole = analyse_text(log)["sessions"].select("start", "returning")
    assert whole["returning"].to_list() == [0, 0, 1, 0, 1, 1, 0, 1, 0, 1]
    for since in ["2024-03-05T10:00Z", "2024-05-01T00:00Z", "2024-06-07T00:00Z"]:
        part = analyse_text(log, since=since)["sessions"].select("start", "returning")
        assert len(part) >= 4
        assert part.equals(whole.tail(len(part)))


def test_country_from_a_logged_header():
    records = [
        {"ClientIP": f"100.64.0.{index}", "EdgeStartTimestamp": f"2024-03-04T12:00:0{index}Z"}
        | {"ClientRequestURI": "/a", "ClientCountry": code}
        for index, code in enumerate(["de", "xx", "t1", "US"])
    ]
    run = analyse_text([json.dumps(record) + "\n" for record in records])
    assert run["sessions"]["country"].to_list() == ["DE", None, None, "US"]


def test_country_from_a_database(tmp_path):
    database = tmp_path / "countries.mmdb"
    writer = MMDBWriter(ip_version=6, ipv4_compatible=True)
    writer.insert_network(IPSet(["100.64.1.0/24"]), {"country": {"iso_code": "FR"}})
    writer.insert_network(IPSet(["2001:db8:7::/48"]), {"country_code": "JP"})
    writer.to_db_file(str(database))
    addresses = ["100.64.1.9", "100.64.2.9", "2001:db8:7::5", "host.example.net"]
    log = [make_visit(address, "/a", start=index) for index, address in enumerate(addresses)]
    run = analyse_text(log, country_database=database)
    assert run["sessions"]["country"].to_list() == ["FR", None, "JP", None]
    database.write_text("not a database")
    with pytest.raises(wum.SettingsError, match="country-database"):
        analyse_text(log, country_database=database)
    with pytest.raises(wum.SettingsError, match=r"cannot read \S+missing\.mmdb: No such file"):
        analyse_text(log, country_database=tmp_path / "missing.mmdb")


class SectionLabeller(wum.SessionLabeller):
    """The first directory of the entry page."""

    name = "section"
    provides = ("section",)

    def label(self, entries, hits):
        return entries.select(section=pl.col("page").cast(pl.String).str.extract("^/([^/]+)/"))


class NoBlogFilter(wum.ViewFilter):
    """Sessions that start in the blog."""

    name = "no-blog"
    requires = ("section",)

    def keep(self, views):
        return pl.col("section") != "blog"


def test_plugin_attribute_reaches_filters_exports_and_sql(tmp_path):
    log = [make_visit(1, "/blog/a", "/docs/b"), make_visit(2, "/docs/b", "/blog/a")]
    settings = {"extra_plugins": [SectionLabeller, NoBlogFilter], "db": tmp_path / "wum.db"}
    with wum.Workspace(
        add_filter=["no-blog", "section"], partition_hits=4, **settings
    ) as workspace:
        workspace.ingest(to_stream(log))
        workspace.mine()
        assert workspace.table("sessions")["section"].to_list() == ["docs"]
        assert (
            workspace.table("events").select("section", "device").rows()
            == [("docs", "desktop")] * 2
        )
    with closing(sqlite3.connect(settings["db"])) as connection:
        assert connection.execute("SELECT section, channel FROM sessions").fetchall() == [
            ("docs", "direct")
        ]


def test_attribute_cannot_replace_a_core_column():
    class PagesLabeller(SectionLabeller):
        provides = ("pages",)

    with pytest.raises(wum.PluginError, match="cannot set 'pages'"):
        analyse_text("", extra_plugins=[PagesLabeller], add_filter=["section"])
