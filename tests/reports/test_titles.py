"""Page titles, international host names, and the links between the reports of a series."""

import re

import polars as pl
import pytest

import wum
from support import make_visit, to_stream
from wum_plugins.reporters.titles import ListedTitles, SiteTitles
from wum_plugins.reporters.titles_file import read_titles_file
from wum_reports.formatting import format_page_name

DAY_SECONDS = 86_400
ROWS = [("/a", "Menü, Preise"), ("/b?x=1;2", "Über uns")]


def make_daily_visits(day, *pages):
    return [
        make_visit(100 * day + visitor, *pages, start=day * DAY_SECONDS + 60 * visitor)
        for visitor in range(40)
    ]


def run_workspace(log=(), **settings):
    with wum.Workspace(analyses=["traffic"], **settings) as workspace:
        workspace.run(to_stream(log))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('/a,"Menü, Preise"\n/b?x=1;2,Über uns', "utf-8"),
        ("/a, Menü, Preise\n\n/b?x=1;2, Über uns\n", "utf-8"),
        ('url;title\r\n/a;Menü, Preise\r\n"/b?x=1;2";Über uns\r\n;\r\n', "utf-8-sig"),
        ("Our pages\r\nURL\tName\r\n/a\tMenü, Preise\r\n/b?x=1;2\tÜber uns\r\n", "utf-16"),
        ("Menü, Preise\t/a\rÜber uns\t/b?x=1;2\r", "utf-8"),
        ('sep=,\n,Seite,Titel,Hits\n,/a,"Menü, Preise",7\n,/b?x=1;2,Über uns,5\n', "utf-8"),
        ("Address\tStatus\tTitle 1\n/a\tOK\tMenü, Preise\n/b?x=1;2\tOK\tÜber uns\n", "utf-8"),
    ],
)
def test_titles_file_is_read_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "titles").write_bytes(text.encode(encoding))
    assert read_titles_file(tmp_path / "titles") == ROWS


@pytest.mark.parametrize("line", ["/a,About | Acme", "/a,About; us", "/a;About, us", "/a\tA, b; c"])
def test_delimiter_in_every_title_is_not_taken_for_the_files_delimiter(tmp_path, line):
    (tmp_path / "titles").write_text(line)
    assert read_titles_file(tmp_path / "titles") == [("/a", line[3:])]


def test_unbalanced_quote_affects_only_its_row(tmp_path):
    (tmp_path / "titles").write_text('/a,"Open\n/b,"Next"\n/c,Last\n')
    assert read_titles_file(tmp_path / "titles") == [("/a", "Open"), ("/b", "Next"), ("/c", "Last")]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "no row with a URL and a title"),
        (b"/a\n/b\n", "no row with a URL and a title"),
        (b"PK\x03\x04" + bytes(range(256)), "no row with a URL and a title"),
        (b"/a,Draft,About\n/b,Live,Blog\n", "2 columns of text"),
    ],
)
def test_invalid_titles_file_is_rejected_before_ingest(tmp_cwd, content, expected_message):
    (tmp_cwd / "titles.csv").write_bytes(content)
    with pytest.raises(wum.SettingsError, match=expected_message):
        run_workspace(make_visit(1, "/"), titles="titles.csv")
    assert not (tmp_cwd / "wum.db").exists()


def test_listed_urls_match_page_names():
    rows = [
        ("https://blog.example.com/", "Blog"),
        ("https://other.example/about", "Another site"),
        ("https://www.example.com/", "Home"),
        ("https://www.example.com/About/#team", "About"),
        ("example.com/café.html", "Café"),
        ("index.php?id=1&option=content&Itemid=9", "First"),
        ("/index.php?option=content&id=2&Itemid=1", "Second"),
        ("/index.php?option=content&id=2&Itemid=2", "Conflict"),
        ("/view?token=1", "Invoice of Ann Lee"),
        ("/twice", "Earlier"),
        ("/twice", "Later"),
        ("/files", "Index of /files/ann.lee"),
    ]
    expected_titles = {
        "/": "Home",
        "blog.example.com/": "Blog",
        "/about": "About",
        "/caf%C3%A9": "Café",
        "/index.php?option=content&id=1": "First",
        "/index.php?option=content&id=2": "",
        "/index.php?option=content": "",
        "/view": "",
        "/twice": "Earlier",
        "/files": "",
    }
    titles = ListedTitles(rows, pl.Series(list(expected_titles)), "example.com")
    assert {page: titles.get_title(page) for page in expected_titles} == expected_titles


def test_site_titles_are_decoded_and_lose_the_site_name(tmp_path):
    files = {
        "index.html": b"<title>Acme</title>",
        "a/index.html": b"<!-- <title>Old</title> --><TITLE>\n Fish &amp; chips | Acme</TITLE>",
        "b.html": "<meta charset=windows-1251><title>Цены | Acme</title>".encode("cp1251"),
        "c.html": b"<script>'<title>x</title>'</script><title>TCP/IP - a guide | Acme</title>",
        "d.html": b"<body><svg><title>Icon</title></svg>",
    }
    (tmp_path / "a").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    titles = SiteTitles(tmp_path)
    pages = ["/", "/a/", "/b", "/c.html", "/d.html", "/?p=1"]
    expected_titles = ["Acme", "Fish & chips", "Цены", "TCP/IP - a guide", "", ""]
    assert list(map(titles.get_title, pages)) == expected_titles


def test_report_has_titles_only_for_public_pages(tmp_cwd):
    (tmp_cwd / "titles.csv").write_text(
        "/users/,[All](x) <users>\n/users/ann,Ann Lee\n/users/…,Ann Lee\n", "utf-8"
    )
    log = [*make_daily_visits(0, "/users/", "/"), make_visit(99, "/users/", "/users/ann")]
    for name in ("report.html", "report.md"):
        run_workspace(log, titles="titles.csv", output=name)
    html, markdown = (
        (tmp_cwd / f"report.{suffix}").read_text("utf-8") for suffix in ("html", "md")
    )
    assert "[All](x) &lt;users&gt;" in html
    assert r"“\[All\](x) \<users\>” (`/users/`)" in markdown
    assert "/users/…" in html
    assert "Titles were found for 1 of 3 pages" in html
    assert "Ann Lee" not in html + markdown


def test_report_of_a_stored_run_uses_the_site_of_that_run(tmp_cwd):
    (tmp_cwd / "site").mkdir()
    (tmp_cwd / "site/a.html").write_text("<title>From the file</title>")
    run_workspace(make_daily_visits(0, "/a", "/b"), site="site", output="first.html")
    with wum.Workspace() as workspace:
        workspace.report()
    assert "From the file" in (tmp_cwd / "report.html").read_text("utf-8")


def test_series_is_rewritten_for_new_titles_and_new_periods(tmp_cwd):
    def write_series(log=()):
        """Return the first period's report, and its links to adjacent periods."""
        run_workspace(log, every="day", titles="titles.csv", site="site")
        report = (tmp_cwd / "reports/2024-03-04.html").read_text("utf-8")
        return report, re.findall(r'<a rel="(\w+)" href="(.+?)"', report)

    (tmp_cwd / "site").mkdir()
    (tmp_cwd / "titles.csv").write_text("/a,First title")
    assert write_series(make_daily_visits(0, "/a", "/b"))[1] == []
    assert write_series(make_daily_visits(3, "/a", "/b"))[1] == [("next", "2024-03-05.html")]
    # The day without hits between them has no report.
    assert 'rel="prev" href="2024-03-05.html"' in (tmp_cwd / "reports/2024-03-07.html").read_text()
    (tmp_cwd / "titles.csv").write_text("/a,Second title")
    assert "Second title" in write_series()[0]
    (tmp_cwd / "site/b.html").write_text("<title>Third title</title>")
    assert "Third title" in write_series()[0]


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [
        ("www.xn--strae-oqa.example", "www.straße.example (www.xn--strae-oqa.example)"),
        ("https://xn--bcher-kva.example/a", "https://bücher.example/a (xn--bcher-kva.example)"),
        ("xn--pple-43d.example", "\u0430pple.example (xn--pple-43d.example)"),
        ("xn--a.example", "xn--a.example"),
        ("/xn--bcher-kva.example", "/xn--bcher-kva.example"),
    ],
)
def test_international_host_is_decoded_and_followed_by_its_ascii_form(name, expected_name):
    assert format_page_name(name) == expected_name


def test_heading_has_the_international_host_in_its_own_script(tmp_cwd):
    log = "".join(make_daily_visits(0, "/a", "/b")).replace("example.com", "xn--bcher-kva.example")
    run_workspace(log, every="day")
    for name in ("index.html", "2024-03-04.html"):
        assert "<h1>bücher.example" in (tmp_cwd / "reports" / name).read_text("utf-8")
