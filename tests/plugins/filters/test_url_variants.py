"""Merging of a page's URL variants, within a run and across periods."""

import pytest

import wum
from support import analyse_text, make_visit, to_stream

WEEK_SECONDS = 7 * 86_400


class PageListReporter(wum.Reporter):
    """Writes the names of a run's pages."""

    name = "page-list"
    suffix = ".txt"

    def render(self, run):
        return " ".join(run["pages"]["page"])


@pytest.mark.parametrize(
    ("urls", "expected_pages"),
    [
        (["/a", "/a", "/a.php"], {"/a"}),
        (["/a", "/a.html", "/a.html", "/a/"], {"/a.html"}),
        (["/a/", "/a.html"], {"/a/", "/a.html"}),
        (["/a", "/a.html", "/a.php"], {"/a", "/a.html", "/a.php"}),
        (["/", "/", "/index", "/index.html"], {"/", "/index"}),
    ],
)
def test_extension_is_merged_only_with_its_extensionless_url(urls, expected_pages):
    run = analyse_text(make_visit(visitor, url) for visitor, url in enumerate(urls))
    assert set(run["pages"]["page"]) == expected_pages


@pytest.mark.parametrize("weeks_per_command", [1, 4])
def test_page_keeps_its_first_name_in_later_periods(tmp_cwd, weeks_per_command):
    urls_by_week = [["/a/"], ["/a/", "/a/index.html", "/a/index.html"], ["/other"], ["/a"]]
    settings = {"extra_plugins": [PageListReporter], "reporter": "page-list", "analyses": []}
    with wum.Workspace(every="week", **settings) as workspace:
        for week, urls in enumerate(urls_by_week):
            log = (make_visit(*visit, start=week * WEEK_SECONDS) for visit in enumerate(urls))
            if (week + 1) % weeks_per_command:
                workspace.ingest(to_stream(log))
            else:
                workspace.run(to_stream(log))
    reports = [path.read_text() for path in sorted((tmp_cwd / "reports").glob("2024*.txt"))]
    assert reports == ["/a/", "/a/", "/other", "/a/"]
