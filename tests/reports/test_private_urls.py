import json
import tomllib
from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import wum
from support import BROWSER, make_line, make_visit, to_stream
from wum_plugins.analyses.changes.analysis import ChangesAnalysis
from wum_plugins.reporters.html import HtmlReporter
from wum_plugins.reporters.markdown import MarkdownReporter

DAY_SECONDS = 86_400
GOOGLEBOT_AGENT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
SECRETS = ["jane", "john", "jill", "frank", "intranet", "ivy-sample", "Grace", "henry"]


class RawUrlAnalysis(wum.Analysis):
    """URLs in every type of column."""

    name = "raw-urls"

    def summarise(self, hits, views):
        return hits.select("path", "referrer", "status")

    def analyse(self, run, summaries):
        path = pl.col("path").cast(pl.String)
        rows = pl.concat(summaries).unique().sort(pl.all().cast(pl.String), descending=True)
        rows = rows.with_columns(
            referrer_copy="referrer",
            remark="Someone opened " + path + ", twice.",
            nested=pl.concat_list(pl.struct(where=pl.concat_list(path), code="status")),
        )
        return {"raw_urls": rows, "pivot": pl.DataFrame({"/users/jane/profile": [1], "/": [2]})}


def build_log():
    log = [make_visit(visitor, "/", "/docs/start", start=600 * visitor) for visitor in range(40)]
    for visitor, name in enumerate(["jane", "john", "jill"], 50):
        pages = [f"/users/{name}/profile", f"/users/{name}/orders", "/"]
        log += [make_visit(visitor, "/", *pages, start=start) for start in (0, 4000, 9000, 15_000)]
    log += [make_visit(60, "/invoice/frank", "/", "/invoice/frank/")]
    log += [
        make_visit(61, "/", "/docs/rare"),
        make_line(40, "/patients/Grace", 61, "/", status=404),
    ]
    referrers = ["http://mail.intranet.example/inbox", "https://ivy-sample.example.net/"]
    referrers += [f"https://forum.example/{name}" for name in ("henry", "a", "b", "c", "d")]
    for visitor, referrer in enumerate(referrers, 70):
        log += [make_line(0, "/", visitor, referrer), make_line(0, "/logo.png", visitor, "/")]
        log += [make_line(60, "/gone", visitor, referrer, status=404)]
    return log


@pytest.fixture(scope="module")
def run(analyses):
    settings = {
        "extra_plugins": [RawUrlAnalysis],
        "analyses": [*analyses, "raw-urls"],
        "min_support": 3,
    }
    return wum.analyse(to_stream(build_log()), **settings)


def find_secrets(text):
    return [secret for secret in SECRETS if secret in text]


def dump_run(run):
    return json.dumps(
        [run.about.model_dump(), *(run[name].to_dicts() for name in run)], default=str
    )


def get_public_pages(log, **settings):
    return set(wum.generalise_urls(wum.analyse(to_stream(log), **settings))["pages"]["page"])


@pytest.mark.parametrize("reporter", [HtmlReporter(), MarkdownReporter()])
def test_report_contains_no_private_url(run, reporter):
    assert find_secrets(dump_run(run)) == SECRETS
    report = reporter.render(run)
    assert find_secrets(report) == []
    assert "start" in report


def test_a_custom_template_gets_no_private_url(run, tmp_path):
    (tmp_path / "report.md").write_text(
        "{{ report.table('pages')['page'].to_list() }} {{ report.rows('raw_urls') }}"
    )
    report = MarkdownReporter(templates=tmp_path).render(run)
    assert "Someone opened /users/…, twice." in report
    assert "https://www.example.com/docs/start" in report
    assert find_secrets(report) == []


def test_private_urls_are_counted_under_a_shared_directory(run):
    public_run = wum.generalise_urls(run)
    pages = {row["page"]: row for row in public_run["pages"].to_dicts()}
    assert set(pages) == {"/", "/docs/start", "/docs/…", "/users/…", "/…"}
    assert (pages["/users/…"]["views"], pages["/users/…"]["visitors"]) == (24, None)
    assert set(public_run["sources"]["host"]) == {None, "forum.example", "…"}
    assert set(
        public_run["broken_links"].select("source", "target", "clicks", "visitors").rows()
    ) == {
        ("/", "/…", 1, 1),
        ("…", "/gone", 2, None),
        ("forum.example/…", "/gone", 5, None),
    }
    for name, column in [("steps", "clicks"), ("landings", "entries"), ("flows", "sessions")]:
        assert public_run[name][column].sum() == run[name][column].sum()
    assert public_run["steps"].select("source", "target").is_unique().all()


def test_ids_refer_to_the_merged_tables():
    run = wum.analyse(to_stream(build_log()), skip_filter="noise", min_support=3)
    public_run = wum.generalise_urls(run)
    assert ["/", "/users/…", "/users/…", "/"] in public_run["sessions"]["pages"].to_list()
    expected = [row for row in run["rules"].rows() if not find_secrets(str(row))]
    assert public_run["rules"].rows() == expected
    assert 0 < len(expected) < len(run["rules"])


def test_a_config_without_its_private_urls_is_valid_toml(run):
    configs = dict(wum.generalise_urls(run)["decisions"].select("component", "config").rows())
    assert tomllib.loads(configs["twins"]) == {"plugins": {"twins": {"same": {}}}}
    assert 'own-hosts = ["example.com"]' in configs["referrers"]


def test_options_have_private_pages_generalised_and_patterns_unchanged():
    plugins = {"paths": {"exclude": ["/tmp/*"]}, "noise": {"pages": ["/users/jane/profile"]}}
    public_run = wum.generalise_urls(wum.analyse(to_stream(build_log()), plugins=plugins))
    assert public_run.about.settings["plugins"] == plugins | {"noise": {"pages": ["/users/…"]}}


@pytest.mark.parametrize("has_evidence", [True, False])
@pytest.mark.parametrize("session_count", [0, 20, None])
def test_generalisation_is_complete_and_idempotent(run, has_evidence, session_count):
    tables = {**run.tables, "sessions": run.tables["sessions"][:session_count]}
    if not has_evidence:
        del tables["public_urls"]
    generalised_run = wum.generalise_urls(replace(run, tables=tables))
    regeneralised_run = wum.generalise_urls(generalised_run)
    assert find_secrets(dump_run(generalised_run)) == []
    assert "/docs/start" in generalised_run["pages"]["page"]
    assert generalised_run["totals"]["origin"].item() == "https://www.example.com"
    assert regeneralised_run.about == generalised_run.about
    for name in run:
        assert_frame_equal(regeneralised_run.tables[name], generalised_run.tables[name])
        assert name == "pivot" or generalised_run.tables[name].schema == run.tables[name].schema


def test_keep_parameter_applies_to_one_call_only(run):
    partial_run = wum.generalise_urls(run, keep=["/users/jane/profile"])
    assert find_secrets(dump_run(partial_run)) == ["jane"]
    assert_frame_equal(wum.generalise_urls(partial_run)["pages"], wum.generalise_urls(run)["pages"])


@pytest.mark.parametrize(
    ("agent", "status", "is_public"),
    [
        (GOOGLEBOT_AGENT, 200, True),
        ("Mozilla/5.0 (compatible; AhrefsBot/7.0; +http://ahrefs.com/robot/)", 304, True),
        (GOOGLEBOT_AGENT, 302, False),
        (GOOGLEBOT_AGENT, 403, False),
        ("Slackbot-LinkExpanding 1.0 (+https://api.slack.com/robots)", 200, False),
        ("Mozilla/5.0 (compatible; ChatGPT-User/1.0; +https://openai.com/bot)", 200, False),
        ("AdsBot-Google (+http://www.google.com/adsbot.html)", 200, False),
        ("curl/8.5.0", 200, False),
        (BROWSER, 200, False),
    ],
)
def test_only_an_indexing_crawler_marks_a_page_as_public(agent, status, is_public):
    bot_lines = [
        make_line(0, "/docs/rare", visitor, agent=agent, status=status) for visitor in range(90, 95)
    ]
    assert ("/docs/rare" in get_public_pages(build_log() + bot_lines)) == is_public
    assert "/docs/rare" not in get_public_pages(
        build_log() + bot_lines, skip_filter="crawled-pages"
    )


def test_a_file_in_the_site_directory_is_public(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/rare.html").write_text("<p>Rare")
    pages = get_public_pages(build_log(), site=tmp_path)
    assert {"/docs/rare", "/users/…"} <= pages


@pytest.mark.parametrize(
    ("addresses", "is_public"),
    [([1, 2, 3], True), ([1, 1, 1, 2, 2], False), ([1] * 20, True)],
)
@pytest.mark.parametrize("partition_hits", [10, 1000])
def test_a_few_agents_at_one_address_count_once(addresses, is_public, partition_hits):
    log = [
        make_line(0, "/a", visitor, agent=f"{BROWSER}.{n}") for n, visitor in enumerate(addresses)
    ]
    assert ("/a" in get_public_pages(log, partition_hits=partition_hits)) == is_public


def test_index_reads_only_summary_tables(run):
    accessed_tables = set()

    class RecordingTables(dict):
        def __getitem__(self, name):
            accessed_tables.add(name)
            return super().__getitem__(name)

    about = run.about.model_copy(update={"period": "2024-03"})
    HtmlReporter().render_index([wum.Run(about, RecordingTables(run.tables))])
    assert accessed_tables == {"totals", "comparison", "changes", "public_urls"}


def test_a_page_that_was_shared_in_the_previous_period_keeps_its_name(write_report):
    log = [
        make_visit(100 * day + visitor, "/", page, start=DAY_SECONDS * day + 60 * visitor)
        for day, page in enumerate(["/spring-sale", "/other"])
        for visitor in range(60)
    ]
    log += [make_visit(300, "/", start=day * DAY_SECONDS) for day in (-1, 2)]
    assert "spring-sale" in (write_report(log, "site", every="day") / "2024-03-05.html").read_text()


def test_generalising_the_previous_period_causes_no_change(mine_series):
    def visit_common_pages(start):
        return [
            make_visit(visitor, "/", "/docs/a", "/blog/a", start=start) for visitor in range(60)
        ]

    rare_visits = [make_visit(100 + visitor, f"/docs/{visitor}") for visitor in range(40)]
    popular_visits = [
        make_visit(100 + visitor, "/docs/1", "/blog/b", start=DAY_SECONDS) for visitor in range(40)
    ]
    log = visit_common_pages(0) + rare_visits + visit_common_pages(DAY_SECONDS) + popular_visits
    log += [make_visit(200, "/", start=day * DAY_SECONDS) for day in (-1, 2)]
    _, previous_run, current_run, _ = mine_series(log, "day", analyses=["changes"])
    current_run = replace(current_run, previous=wum.generalise_urls(previous_run))
    changes = ChangesAnalysis().compare_periods(current_run)["changes"]
    assert changes.select("right", "change").rows() == [([["/blog/b"]], "new")]
