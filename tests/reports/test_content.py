import html
import random
import re
from dataclasses import replace

import polars as pl
import pytest

import wum
from support import analyse_text, make_line, make_plugin, make_visit, require_shared_data, to_stream
from wum_plugins.reporters.html import HtmlReporter
from wum_plugins.reporters.markdown import MarkdownReporter
from wum_reports import formatting


def extract_text(report):
    """Return the visible text of a report, given as HTML or as a path."""
    report = report if isinstance(report, str) else report.read_text("utf-8")
    report = re.sub(
        r"<(script|style).*?</\1>|</?(?:a|b|bdi|span|wbr)\b[^>]*>", "", report, flags=re.S
    )
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", report)).split())


class NameLengthAnalysis(wum.Analysis):
    """The pages with the longest names."""

    name = "longest"

    def analyse(self, run, summaries):
        pages = run["pages"].select("page", letters=pl.col("page").str.len_chars())
        return {"long_names": pages.sort("letters", "page", descending=True)}


PLUGIN_SETTINGS = {
    "extra_plugins": [make_plugin("wum_analyses", NameLengthAnalysis)],
    "analyses": ["longest"],
}


def test_summary_covers_navigation_problems_links_and_trend(shop_report, shop_log):
    summary = extract_text(shop_report.read_text("utf-8").partition("</section>")[0])
    document_count = shop_log.count("GET /manual.pdf")
    assert "example.com 4–17 Mar 2024" in summary
    assert f"none of those go on to a page (0 of {document_count})" in summary
    assert "Fix the link from /about to /team" in summary
    assert re.search(r"Link /\S+.* to /\S+ \d+ visitors went the long way round", summary)
    assert "visitors entered the site on / (home)" in summary
    rates = "11–17 Mar 2024 had 100 sessions a day, and 4–10 Mar 2024 had 100"
    assert f"No clear change in traffic: {rates}" in extract_text(shop_report)
    assert rates not in summary


def test_periodic_reports_mark_partial_periods_and_adopted_links(weekly_reports):
    first_week_text, second_week_text, third_week_text = (
        extract_text(weekly_reports / f"2024-W{n}.html") for n in (10, 11, 12)
    )
    assert "There is no data for the period before" in first_week_text
    assert "The suggested link / (home) → /prices is now in use" in second_week_text
    assert "The share who took a detour went from" in second_week_text
    assert [
        "Partial period" in page for page in (first_week_text, second_week_text, third_week_text)
    ] == [False, False, True]


def test_report_is_independent_of_the_sessions_table(shop_run):
    tables = {name: table for name, table in shop_run.tables.items() if name != "sessions"}
    assert HtmlReporter().render(replace(shop_run, tables=tables)) == HtmlReporter().render(
        shop_run
    )


@pytest.mark.parametrize("reporter", [HtmlReporter(), MarkdownReporter()])
def test_simulated_data_is_labelled(shop_run, reporter):
    about = shop_run.about.model_copy(update={"simulated": True, "period": "2024-03"})
    simulated_run = replace(shop_run, about=about)
    assert "Simulated data" not in reporter.render(shop_run)
    assert "Simulated data" in reporter.render(simulated_run)
    assert "Simulated data" in reporter.render_index([simulated_run])
    assert reporter.render_index([])


@pytest.mark.parametrize(
    "settings",
    [
        {"analyses": [], "scorers": [], "filters": []},
        {"analyses": ["findings"], "scorers": ["lift"]},
        {"analyses": ["links", "changes"], "scorers": []},
        {"preset": "paper", "max_items": 3},
    ],
)
def test_report_renders_with_components_disabled(shop_log, analyses, settings):
    run = analyse_text(shop_log, **{"analyses": analyses} | settings)
    assert re.search(
        r"Of sessions with /.* \d+% also have /", extract_text(HtmlReporter().render(run))
    )
    assert " sessions by " in MarkdownReporter().render(run)


@pytest.mark.parametrize(
    ("log", "expected_message"),
    [
        ("", "There are no requests."),
        (make_line(0, "/", agent="Googlebot/2.1"), "1 line gave no sessions"),
        (make_visit(1, "/"), "2 lines gave 1 session, too few"),
        (
            make_visit(1, "/") + make_line(0, "/", 2, agent="Googlebot/2.1") * 500,
            "Little human traffic",
        ),
    ],
    ids=["empty", "a bot", "a visit", "mostly bots"],
)
def test_sparse_log_shows_a_notice_instead_of_advice(log, expected_message, analyses):
    run = analyse_text(log, analyses=analyses)
    for report_text in (extract_text(HtmlReporter().render(run)), MarkdownReporter().render(run)):
        assert expected_message in report_text
        assert "Most worth doing" not in report_text


def test_small_session_list_still_shows_rules(analyses):
    run = wum.analyse([list("abc"), list("dbce"), list("bce"), list("cef")], analyses=analyses)
    report_text = extract_text(HtmlReporter().render(run))
    assert "Of sessions with e 100% also have c" in report_text
    assert "What changed" not in report_text


def test_large_report_is_truncated_to_the_size_limit_with_notes(analyses):
    rng = random.Random(4)
    pages = [f"/{'<长>' * 70}/{n}" for n in range(7000)]
    sessions = [rng.choices(pages[:12], k=4) + rng.choices(pages, k=3) for _ in range(4000)]
    report_html = HtmlReporter().render(
        wum.analyse(sessions * 3, analyses=analyses, min_support=60)
    )
    assert len(report_html.encode()) < 2_000_000
    assert re.search(r"holds the [\d,]+ most viewed of 5,\d+ pages", report_html)
    assert re.search(r"holds \d+ of [\d,]+ rules", report_html)


def test_plugin_table_gets_a_section(write_report, shop_log):
    report_text = extract_text(write_report(shop_log, **PLUGIN_SETTINGS))
    assert (
        "Long names The pages with the longest names. Page Letters /products/14 12" in report_text
    )


def test_templates_directory_overrides_and_adds_templates(write_report, shop_log, tmp_path):
    for name, template in {
        "sections/journeys.html": "{{ report.about.sessions | number }} <journeys>",
        "tables/long_names.html": "The longest is {{ rows[0].page | page }}",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(template)
    report_path = write_report(shop_log, templates=tmp_path, **PLUGIN_SETTINGS)
    assert "1,400 <journeys>" in report_path.read_text("utf-8")
    assert "The longest is /products/14" in extract_text(report_path)


def test_plugin_template_loads_from_an_entry_point(write_report, shop_log, tmp_path, monkeypatch):
    for name, text in {
        "longest/__init__.py": "",
        "longest/templates/tables/long_names.html": "Brought along: {{ rows.total }}",
        "longest-1.dist-info/METADATA": "Name: longest\nVersion: 1",
        "longest-1.dist-info/entry_points.txt": "[wum.templates]\nlongest = longest",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert "Brought along: 32" in extract_text(write_report(shop_log, **PLUGIN_SETTINGS))


def test_template_syntax_error_names_the_file_and_line(write_report, tmp_path):
    (tmp_path / "report.md").write_text("Hello\n{% if %}")
    with pytest.raises(wum.WumError, match=r"report\.md, line 2"):
        write_report("", "report.md", templates=tmp_path)


def test_markdown_is_short_and_puts_log_text_in_code_spans(shop_run, analyses):
    assert len(MarkdownReporter().render(shop_run).splitlines()) < 35
    page_name = "/`[a](javascript:b)|<i>\x1b[2J"
    markdown = MarkdownReporter().render(wum.analyse([[page_name, "/b"]] * 40, analyses=analyses))
    assert "`/%60[a](javascript:b)%7C<i>\\x1b[2J`" in markdown
    assert not re.search(r"javascript|<i>|\x1b", re.sub(r"`[^`]*`", "", markdown))


@pytest.mark.parametrize(
    ("numerator", "denominator", "expected"),
    [
        *[(0, 9, "0%"), (1, 5000, "<0.1%"), (1, 30, "3.3%"), (1, 3, "33%"), (1, 0, "–")],
        *[(996, 1000, "99.6%"), (9999, 10_000, ">99.9%"), (9, 9, "100%"), (25, 10, "250%")],
    ],
)
def test_format_percent_never_rounds_to_0_or_100(numerator, denominator, expected):
    assert formatting.format_percent(numerator, denominator) == expected


def test_format_page_name_decodes_utf8_and_escapes_control_characters():
    assert formatting.format_page_name("/%E9%95%BF%2F%FF") == "/长%2F%FF"
    assert formatting.format_page_name("/a%E2%80%AEfdp.exe") == "/a\\u202efdp.exe"


def test_journal_report_states_document_entry_rates(write_report):
    report_text = extract_text(write_report(require_shared_data("logs/journal-2011.log.gz")))
    entry_percent, onward_percent = re.search(
        r"(\d+)% of sessions enter on a PDF.*? and ([\d.]+)%", report_text
    ).groups()
    assert int(entry_percent) > 50
    assert float(onward_percent) < 10


@pytest.mark.parametrize("log_name", ["crawled-2025", "proxied-2025"])
def test_bot_dominated_logs_show_no_patterns(write_report, log_name):
    report_text = extract_text(write_report(require_shared_data(f"logs/{log_name}.log.gz")))
    assert "Little human traffic" in report_text
    assert "also have" not in report_text


def test_unused_links_are_listed(write_report, shop_log, tmp_path):
    (tmp_path / "index.html").write_text('<a href="/products"></a><a href="/jobs.html"></a>')
    (tmp_path / "jobs.html").write_text("<p>Jobs")
    report_text = extract_text(write_report(shop_log, site=tmp_path))
    assert re.search(r"Links that nobody used .* / \(home\) /jobs\S* \d+ Journeys", report_text)


def test_period_without_requests_has_a_report(write_report):
    output_directory = write_report(
        [make_visit(1, "/"), make_visit(2, "/", start=3 * 86_400)], "site", every="day"
    )
    assert "There are no requests in this period." in extract_text(
        output_directory / "2024-03-05.html"
    )
    assert "5 Mar 2024 0 0" in extract_text(output_directory / "index.html")


@pytest.mark.parametrize("reporter", [HtmlReporter(), MarkdownReporter()])
@pytest.mark.parametrize(("address", "has_warning"), [("172.68.{}.1", True), ("81.{}.0.1", False)])
def test_summary_warns_of_a_proxy_if_visitors_share_few_networks(reporter, address, has_warning):
    run = wum.analyse(
        to_stream(make_visit(address.format(visitor), "/", "/a") for visitor in range(60))
    )
    summary_text = extract_text(reporter.render(run)).partition("Worth knowing")[0]
    assert ("If those are a proxy or CDN" in summary_text) == has_warning


@pytest.mark.parametrize(("proxy", "has_warning"), [("172.18.0.1", True), (None, False)])
def test_single_private_address_triggers_the_proxy_warning(proxy, has_warning):
    log = [
        make_line(4000 * n + n * n % 600, f"/{n % 7}", proxy or f"81.{n % 8}.0.1")
        for n in range(400)
    ]
    assert bool(wum.analyse(to_stream(log)).about.warnings) == has_warning


@pytest.mark.parametrize(
    ("second_url", "is_reported"), [("/shop", True), ("/shop?colour=red", False)]
)
def test_query_refinement_is_not_reported_as_a_bounce(second_url, is_reported):
    log = [make_visit(visitor, "/shop", second_url) for visitor in range(60)]
    log += [make_visit(visitor, "/", f"/{visitor % 20}") for visitor in range(60, 120)]
    report = MarkdownReporter().render(wum.analyse(to_stream(log)))
    assert ("Of 60 visitors who entered the site there" in report) == is_reported


@pytest.mark.parametrize("shared_visit_count", [0, 10])
def test_summary_does_not_present_a_directory_label_as_a_page(write_report, shared_visit_count):
    starts = [index * 10_000 + index**2 * 700 for index in range(40)]
    private_visits = [make_visit(1, "/one", "/two", start=start) for start in starts]
    shared_visits = [make_visit(2 + index, "/a", "/b") for index in range(shared_visit_count)]
    report = write_report(private_visits + shared_visits, "report.md").read_text()
    assert f"{40 + shared_visit_count} sessions by" in report
    assert "`/…`" not in report
    expected = "10 visitors entered the site on `/a`"
    assert (expected in report) == bool(shared_visit_count)
