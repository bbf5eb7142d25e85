from datetime import timedelta
from typing import ClassVar

import pytest

import wum
from support import START, make_visit, to_stream
from wum.pipeline.pruning import prune_store

SECONDS_PER_DAY = 86_400


class SeenPages(wum.Analysis):
    """The pages that were ever viewed. It records the pages that each call is given."""

    name = "seen-pages"
    collected_pages: ClassVar[list[str]] = []

    def collect_facts(self, hits, views):
        self.collected_pages.extend(views["page"].unique())
        return views.select("time", "page")

    def analyse(self, run, summaries):
        return {"seen_pages": run.history.sort("page")}


def open_workspace(**settings):
    SeenPages.collected_pages.clear()
    settings = {"analyses": ["seen-pages"], "filters": ["static"]} | settings
    return wum.Workspace(extra_plugins=[SeenPages], **settings)


def make_visits(page, day, visitor_count=3):
    return [make_visit(n, page, start=day * SECONDS_PER_DAY) for n in range(visitor_count)]


def mine_history(log=(), **settings):
    """Return the history of a run, and the pages that it collected."""
    with open_workspace(**settings) as workspace:
        workspace.ingest(to_stream(log))
        return workspace.mine()["seen_pages"]["page"].to_list(), sorted(SeenPages.collected_pages)


@pytest.fixture
def log(tmp_cwd):
    """Visits to /a, /b, /c and /d, at noon from 4 to 7 March."""
    return [visit for day, name in enumerate("abcd") for visit in make_visits(f"/{name}", day)]


def test_history_covers_earlier_hits_once_and_no_later_ones(log):
    period = {"since": "2024-03-06", "until": "2024-03-07"}
    assert mine_history(log, **period) == (["/a", "/b", "/c"], ["/a", "/b", "/c"])
    assert mine_history(**period) == (["/a", "/b", "/c"], ["/c"])
    assert mine_history(until="2024-03-05") == (["/a"], ["/a"])
    assert mine_history(since="2024-03-07") == (["/a", "/b", "/c", "/d"], ["/d"])


def test_late_lines_are_added(log):
    mine_history(log)
    history, collected_pages = mine_history(make_visits("/late", 1), since="2024-03-07")
    assert "/late" in history
    assert "/a" not in collected_pages


def test_each_filter_setting_has_its_own_history(log):
    mine_history(log)
    settings = {"filters": ["static", "paths"], "plugins": {"paths": {"exclude": ["/a"]}}}
    assert mine_history(since="2024-03-07", **settings)[1] == ["/a", "/b", "/c", "/d"]
    assert mine_history(since="2024-03-07")[1] == ["/d"]


@pytest.mark.parametrize("timezone", ["UTC", "Asia/Kolkata"])
def test_a_series_reads_each_hit_once(log, timezone):
    with open_workspace(every="day", timezone=timezone) as workspace:
        workspace.run(to_stream(log))
    with wum.Workspace(period="2024-03-07") as workspace:
        assert workspace.latest()["seen_pages"]["page"].to_list() == ["/a", "/b", "/c", "/d"]
    assert SeenPages.collected_pages == ["/a", "/b", "/c", "/d"]


@pytest.mark.parametrize("filters", [["static"], ["static", "method"]])
def test_pruning_keeps_the_facts_without_private_urls(log, filters):
    mine_history([*make_visits("/private", 0, visitor_count=1), *log])
    for days in (0.5, 1.5):
        with open_workspace() as workspace:
            prune_store(workspace.store, START + timedelta(days=days))
        assert mine_history(filters=filters)[0] == ["/a", "/b", "/c", "/d"]
