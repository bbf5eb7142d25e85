import re
from dataclasses import replace

import polars as pl
import pytest

import wum
from support import SITE, make_line, make_visit, to_stream
from wum.plugin.notes import NoteCode
from wum_plugins.reporters.html import HtmlReporter
from wum_plugins.reporters.markdown import MarkdownReporter

DAY_SECONDS = 86_400
BACKGROUND = [
    make_visit(visitor, "/", "/a", "/b", "/c", f"/end-{visitor % 40}") for visitor in range(120)
]
VISITORS = range(200, 240)


def analyse_traffic(*logs, **settings):
    log = BACKGROUND + [lines for log in logs for lines in log]
    return wum.analyse(to_stream(log), **{"analyses": ["traffic"]} | settings)


def select_actions(run):
    actions = run["highlights"].filter(pl.col("level") != "fact")
    return [
        (kind, *pages, count) for kind, pages, count in actions["kind", "pages", "visitors"].rows()
    ]


def fail_after_visit(url, status, visitors=VISITORS, referrer="/form", second=60, **options):
    return [
        make_visit(visitor, "/", "/form")
        + make_line(second, url, visitor, referrer, status, **options)
        for visitor in visitors
    ]


def extract_sections(run):
    """Return the HTML of the summary, and the text that follows each id in the report."""
    report = re.sub(r"<(script|style).*?</\1>", "", HtmlReporter().render(run), flags=re.S)
    texts = {
        match[1]: " ".join(re.sub(r"<[^>]*>", " ", match[2]).split())
        for match in re.finditer(
            r' id="([\w-]+)"[^>]*>(?=(.*?)(?:<h3 id=|</section>))', report, re.S
        )
    }
    return report.partition("</section>")[0], texts


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_page_whose_next_step_fails_is_not_a_dead_end(method):
    run = analyse_traffic(fail_after_visit("/checkout", 500, method=method))
    assert select_actions(run) == [("server error", "/checkout", 40)]
    assert run["server_errors"].row(0)[:5] == ("/checkout", "/form", 500, 40, 40)
    assert "/form" not in run["dead_ends"]["page"]


@pytest.mark.parametrize(
    ("referrer", "is_dead_end"), [("/", True), ("https://search.example/", False), ("-", False)]
)
def test_a_return_from_another_site_is_no_arrival_at_a_dead_end(referrer, is_dead_end):
    run = analyse_traffic(
        make_visit(visitor, "/") + make_line(60, "/offer", visitor, referrer)
        for visitor in VISITORS
    )
    assert ("/offer" in run["dead_ends"]["page"]) == is_dead_end


def test_closing_line_gives_a_lower_bound_for_a_long_table(write_report, caplog):
    log = [
        lines
        for index in range(21)
        for lines in fail_after_visit(f"/gone-{index}", 404, range(index * 3, index * 3 + 3))
    ]
    with caplog.at_level("INFO", "wum"):
        write_report(log, analyses=["traffic"])
    assert "To fix: over 20 broken links." in caplog.messages[-1]


def test_a_failed_background_request_is_not_a_click():
    run = analyse_traffic(fail_after_visit("/widget", 500, second=20))
    assert select_actions(run) == [("dead end", "/form", 40)]


def test_an_outage_counts_the_visitors_who_saw_no_page():
    def request_page(url, visitors, **options):
        return [make_line(500, url, visitor, status=503, **options) for visitor in visitors]

    run = analyse_traffic(
        request_page("/a", range(200, 205), referrer="https://search.example/"),
        request_page("/a", range(205, 210), referrer="https://search.example/", agent="bingbot"),
        request_page("/a", range(210, 215)),
        request_page("/shell.php", range(215, 220), referrer="https://search.example/"),
    )
    assert select_actions(run) == [("server error", "/a", 5)]


def test_a_failure_that_stopped_long_ago_is_only_listed():
    later_visits = [make_visit(300, "/", start=30 * DAY_SECONDS)]
    run = analyse_traffic(fail_after_visit("/checkout", 500), later_visits)
    assert run["server_errors"].select("target", "ongoing").rows() == [("/checkout", False)]
    assert select_actions(run) == []


def test_missing_assets_are_those_that_the_sites_pages_still_lack():
    lines = [
        make_line(1, url, visitor, referrer, 404)
        for visitor in range(10)
        for url, referrer in [
            ("/site.css", "/"),
            ("/restored.js", "/"),
            ("/favicon.ico", "/"),
            ("/android-chrome-192x192.png", "/"),
            ("/site.js.map", "/"),
            ("/hotlinked.png", "https://other.example/post"),
        ]
    ]
    lines += [make_line(2, "/restored.js", 20, "/"), make_line(2, "/bot.png", 999, "/", 404)]
    run = analyse_traffic(lines)
    assert run["missing_assets"].select("target", "source", "visitors").rows() == [
        ("/site.css", "/", 10)
    ]


@pytest.mark.parametrize("referrer", [SITE, "www.google.com", "/probe"])
def test_a_probe_with_a_forged_referrer_is_not_a_broken_link(referrer):
    def request_probe(visitors, referrer):
        return [make_line(200, "/probe", visitor, referrer, 404) for visitor in visitors]

    run = analyse_traffic(request_probe(range(10), referrer), request_probe(range(10, 14), "/"))
    assert run["broken_links"].is_empty()


@pytest.mark.parametrize("status", [404, 500])
@pytest.mark.parametrize("is_reused", [False, True])
def test_a_referrer_that_is_sent_for_every_page_is_forged(status, is_reused):
    referrer = "https://search.example/url?id=1"
    log = [
        make_line(0, "/about", visitor, referrer if is_reused else "-")
        + make_line(0, "/logo.png", visitor, "/about")
        + make_line(1, "/probe", visitor, referrer, status)
        for visitor in range(200, 205)
    ]
    assert len(select_actions(analyse_traffic(log))) == (not is_reused)


def test_clients_that_load_no_assets_do_not_make_a_broken_link():
    referrer = "https://search.example/"
    probes = [
        make_line(0, "/", visitor, referrer) + make_line(30, "/probe", visitor, referrer, 404)
        for visitor in range(200, 205)
    ]
    assets = [make_line(1, "/site.css", visitor, "/") for visitor in range(120)]
    run = analyse_traffic(probes, assets, skip_filter=["assetless", "scanners"])
    assert run.about.visitors == 125
    assert run["broken_links"].is_empty()


@pytest.mark.parametrize(
    ("url", "is_dead_end"),
    [
        ("/offer", True),
        ("/offer?ref=menu", True),
        ("/search", False),
        ("/list?q=tea", False),
        ("/find?what=term+{}", False),
    ],
)
def test_a_search_result_is_not_a_dead_end(url, is_dead_end):
    run = analyse_traffic([make_visit(visitor, "/", url.format(visitor)) for visitor in VISITORS])
    assert len(run["dead_ends"]) == is_dead_end


def test_a_page_that_many_go_on_from_is_not_a_dead_end():
    bounces = [make_visit(visitor, "/a") for visitor in range(300, 360)]
    returns = [make_visit(visitor, "/b", "/") for visitor in range(400, 440)]
    exits = [make_visit(visitor, "/b", "/c") for visitor in range(500, 650)]
    run = analyse_traffic(bounces, returns, exits)
    assert select_actions(run) == []


def test_the_response_to_a_form_is_not_a_dead_end():
    responses = [make_line(61, "/receipt", visitor, "/form") for visitor in VISITORS]
    run = analyse_traffic(fail_after_visit("/order", 303, method="POST"), responses)
    assert run["pages"].filter(page="/receipt")["exits"].item() == 40
    assert run["dead_ends"].is_empty()


@pytest.mark.parametrize("pages", [["/list"], ["/", "/list"], ["/list.pdf"]])
@pytest.mark.parametrize("visitor_count", [1, 70])
def test_advice_rests_on_distinct_visitors(pages, visitor_count):
    visits = [
        make_visit(200 + index % visitor_count, *pages, start=index * 5000 + index**2 * 37 % 2500)
        for index in range(70)
    ]
    run = analyse_traffic(visits)
    assert run.about.sessions == 190
    assert [action[-1] for action in select_actions(run)] == [70] * (visitor_count > 1)


class SlowPageAnalysis(wum.Analysis):
    """Pages that load slowly."""

    name = "slow"
    table: str = "slow_pages"

    def analyse(self, run, summaries):
        return {"slow_pages": pl.DataFrame({"page": ["/b"]})}

    def list_highlights(self, run):
        text = "It takes <9> seconds."
        yield wum.Highlight(
            kind="slow page", pages=["/b"], visitors=20, table=self.table, text=text
        )
        yield wum.Highlight(kind="secret", pages=["/private"], visitors=99, table=self.table)


def test_highlights_of_all_analyses_share_one_ranking(write_report, caplog):
    log = (
        BACKGROUND + fail_after_visit("/gone", 404) + fail_after_visit("/pay", 502, range(300, 304))
    )
    log += [make_visit(visitor, "/", "/offer") for visitor in range(400, 430)]
    settings = {"extra_plugins": [SlowPageAnalysis], "analyses": ["slow", "traffic"]}
    with caplog.at_level("INFO", "wum"):
        report = write_report(log, **settings).read_text()
    topics = re.findall(r'class="topic" href="#([\w-]+)"', report)
    assert topics[:4] == ["server-errors", "broken", "dead-ends", "table-slow_pages"]
    assert "It takes &lt;9&gt; seconds." in report
    assert "/private" not in report
    expected = "To fix: 1 server error, 1 secret, 1 broken link, 1 dead end, 1 slow page."
    assert expected in caplog.messages[-1]


def test_a_highlight_must_name_a_table():
    with pytest.raises(wum.PluginError, match=r"slow.*unknown table 'other'"):
        analyse_traffic(
            extra_plugins=[SlowPageAnalysis],
            analyses=["slow"],
            plugins={"slow": {"table": "other"}},
        )


def test_a_key_depends_only_on_the_kind_and_the_pages():
    def get_key(url, visitor_count):
        run = analyse_traffic(fail_after_visit(url, 404, range(200, 200 + visitor_count)))
        return run["highlights"].filter(kind="broken link")["key"].item()

    assert get_key("/gone", 5) == get_key("/gone", 9) != get_key("/moved", 5)


def test_each_figure_of_the_summary_is_in_the_section_that_it_links_to(shop_log):
    failures = fail_after_visit("/pay", 500, range(2000, 2040), second=13 * DAY_SECONDS)
    failures += [make_line(13 * DAY_SECONDS, "/a.css", n, "/", 404) for n in range(2000, 2030)]
    run = wum.analyse(to_stream([shop_log, *failures]))
    summary, texts = extract_sections(run)
    items = re.findall(r'<li><a class="topic" href="#([\w-]+)">.*?</a>(.*?)</li>', summary)
    expected_anchors = {"server-errors", "missing-assets", "broken", "landings", "steps", "changes"}
    assert {anchor for anchor, _ in items} >= expected_anchors
    for anchor, item in items:
        figure_pattern = r"\d+(?:[,.]\d+)*%?"
        figures = set(re.findall(figure_pattern, re.sub(r"<[^>]*>", " ", item)))
        assert figures <= set(re.findall(figure_pattern, texts[anchor])), item


def test_a_step_has_one_count_although_visitors_go_back():
    log = [
        make_visit(visitor, "/", "/a") + make_line(60, "/b", visitor, "/") for visitor in range(40)
    ]
    log += [make_visit(visitor, "/a", "/") for visitor in range(40, 90)]
    summary, texts = extract_sections(wum.analyse(to_stream(log)))
    assert "It was clicked 50 times" in summary
    assert set(re.findall(r"(?<!→) /a → / \(home\) (\d+)", texts["steps"])) == {"50"}


@pytest.mark.parametrize(("visitor_count", "is_all_clear"), [(40, False), (120, True)])
def test_too_few_visitors_give_no_all_clear(visitor_count, is_all_clear):
    run = wum.analyse(to_stream(BACKGROUND[:visitor_count]), analyses=["traffic"])
    for report in (HtmlReporter().render(run), MarkdownReporter().render(run)):
        assert ("Found no dead end and no broken link" in report) == is_all_clear
        assert ("Too few visits to tell" in report) != is_all_clear


def test_unreliable_journeys_withhold_exits_and_links_but_not_failures(shop_log, monkeypatch):
    note = wum.Note(level="warning", code=NoteCode.HIDDEN_CLICKS, text="Clicks are hidden.")
    monkeypatch.setattr("wum.pipeline.run.generate_notes", lambda *_: [note])
    run = wum.analyse(to_stream(shop_log))
    assert [action[0] for action in select_actions(run)] == ["broken link"]
    assert run["totals"].select("bounces", "document_onward").row(0) == (None, None)
    assert wum.generalise_urls(run)["landings"]["bounces"].is_null().all()
    assert run["dead_ends"].is_empty()
    assert set(run["changes"]["kind"]) == {"page"}
    periodic_run = replace(run, about=run.about.model_copy(update={"period": "2024-03"}))
    for reporter in (HtmlReporter(), MarkdownReporter()):
        report = reporter.render(run) + reporter.render_index([periodic_run] * 2)
        assert "Clicks are hidden." in report
        assert not re.search(
            "See one page only|Pages a session|[Dd]ead end|o on to a page|Link to add", report
        )
        assert not re.search("[Ee]nded here|From entry to exit", report)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, None),
        ({"since": "2024-03-04 10:30"}, "sessions from 4 Mar 2024, 10:30"),
        ({"until": "2024-03-06"}, "sessions before 6 Mar 2024"),
        ({"pattern": "/a /b"}, "rules for paths that match /a /b"),
        ({"plugins": {"paths": {"include": ["/a", "/b"]}}}, "pages that match /a, /b"),
        ({"add_filter": "speed"}, "filtered by speed"),
        ({"exclude_addresses": ["192.0.2.0/24"]}, "without 1 address range"),
    ],
)
def test_a_report_on_a_subset_says_so_in_its_heading(settings, expected):
    run = analyse_traffic(**settings)
    heading = MarkdownReporter().render(run).partition("\n")[0]
    summary, _ = extract_sections(run)
    assert heading.endswith(f"(subset: {expected})" if expected else "4 Mar 2024")
    assert ("(subset)</h1>" in summary and f"Limited to: {expected}" in summary) == bool(expected)
