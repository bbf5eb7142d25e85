"""The core's contract with plugins: no component depends on the name of another."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import wum
from support import (
    analyse_text,
    get_ledger,
    get_session_paths,
    make_line,
    make_visit,
    run_wum,
    to_stream,
)
from wum import testing
from wum.config import defaults
from wum.config.settings import Settings
from wum.pipeline import fitting
from wum.plugin.registry import Registry
from wum.simulator import Site, format_log, simulate

LOG = "".join(make_visit(visitor, "/a", "/b", "/c") for visitor in range(6))
BUILT_IN_COMPONENTS = {
    name: registration.component
    for name, registration in Registry(Settings()).registrations.items()
}
NAME_PREFIX = "renamed-"
IIS_LOG = (
    "#Fields: date time c-ip cs-uri-stem sc-status sc-substatus\n"
    "2024-03-04 12:00:05 192.0.2.1 /About 200 0\n"
    "2024-03-04 12:00:06 192.0.2.2 /about 200 0\n"
)


def rename_component(component):
    attributes = {"name": NAME_PREFIX + component.name, "__doc__": component.__doc__}
    return type(component.__name__, (component,), attributes | {"__module__": __name__})


def select_renamed_components():
    """Return the settings that replace every default component by a renamed subclass."""
    list_settings = {
        key: getattr(Settings(), key) for key in ("formats", "filters", "scorers", "analyses")
    }
    scalar_keys = ["sessionizer", "grammar", "miner", "predictor"]
    return (
        {key: [NAME_PREFIX + name for name in value] for key, value in list_settings.items()}
        | {key: NAME_PREFIX + getattr(Settings(), key) for key in scalar_keys}
        | {"reporter": NAME_PREFIX + defaults.REPORTER}
        | {"extra_plugins": list(map(rename_component, BUILT_IN_COMPONENTS.values()))}
    )


def remove_prefix(table):
    """Strip NAME_PREFIX from values and column names, merging duplicates such as `confidence`."""
    table = table.with_columns(pl.col(pl.String).str.replace_all(NAME_PREFIX, ""))
    return pl.DataFrame({column.name.removeprefix(NAME_PREFIX): column for column in table})


def make_simulated_log():
    broken_links = [
        make_visit(visitor, "/") + make_line(20, "/missing", visitor, "/", status=404)
        for visitor in range(9)
    ]
    detours = [make_visit(100 + n, "/", "/trade/", "/prices/", interval=5) for n in range(20)]
    simulated_log = b"".join(map(format_log, simulate(Site.generate(), visits=3000)))
    return simulated_log + "".join(broken_links + detours).replace("Mar/2024", "Mar/2025").encode()


def run_all_stages(directory, log, **settings):
    """Return every table, a prediction and the report's first section."""
    directory.mkdir()
    (directory / "wum.db.key").write_text("0" * 64)
    report_path = directory / "report.html"
    with wum.Workspace(db=directory / "wum.db", output=report_path, **settings) as workspace:
        workspace.run(to_stream(log))
        tables = dict(workspace.latest()) | {"next": workspace.model().predict([["/"]])}
    return tables, re.search(r"(?s)<main.*?</section>", report_path.read_text())[0]


@pytest.mark.parametrize("make_log", [make_simulated_log, lambda: IIS_LOG], ids=["site", "iis"])
def test_renamed_subclasses_change_only_labels(tmp_cwd, make_log):
    log = make_log()
    expected, expected_summary = run_all_stages(tmp_cwd / "built-in", log)
    actual, summary = run_all_stages(tmp_cwd / "renamed", log, **select_renamed_components())
    assert list(actual) == list(expected)
    for name, table in expected.items():
        assert_frame_equal(remove_prefix(actual[name]), table, check_row_order=name != "ledger")
    assert summary.replace(NAME_PREFIX, "") == expected_summary
    if log == IIS_LOG:
        assert len(expected["pages"]) == 1
    else:
        for name in ("broken_links", "findings", "links"):
            assert len(expected[name]) > 0, name
        assert {"assetless", "noise", "reloads", "scanners"} <= set(expected["ledger"]["reason"])


def test_a_role_makes_a_custom_filter_count_like_a_built_in():
    class MapTileFilter(wum.ValueFilter):
        name = "map-tiles"
        role = "asset"

        def keep_value(self, value):
            return value != "/tile"

    log = LOG + make_visit(7, "/a", "/b").replace("/logo.png", "/tile")
    run = analyse_text(log, extra_plugins=[MapTileFilter], add_filter="map-tiles")
    assert len(get_session_paths(run)) == 6
    filters = [*defaults.FILTERS[:4], "map-tiles", *defaults.FILTERS[4:]]
    run = analyse_text(log, extra_plugins=[MapTileFilter], filters=filters)
    assert len(get_session_paths(run)) == 7


class SectionLabeller(wum.Labeller):
    name = "section"
    provides = ("section",)

    def label(self, hits):
        return hits.select(section=pl.col("path").cast(pl.String).str.slice(1, 1))


class SectionBFilter(wum.HitFilter):
    name = "no-section-b"
    requires = ("section",)

    def keep(self, hits):
        return pl.col("section") != "b"


class SectionCFilter(wum.ViewFilter):
    name = "no-section-c"
    requires = ("section",)

    def keep(self, views):
        return pl.col("section") != "c"


SECTION_PLUGINS = [SectionLabeller, SectionBFilter, SectionCFilter]


@pytest.mark.parametrize("partition_hits", [1000, 10])
def test_a_labeller_provides_a_column_to_later_filters(partition_hits):
    component_names = [component.name for component in SECTION_PLUGINS]
    filters = ["static", "section", "referrers", *component_names[1:], "noise"]
    run = analyse_text(
        LOG, extra_plugins=SECTION_PLUGINS, filters=filters, partition_hits=partition_hits
    )
    assert (get_ledger(run)["no-section-b"], get_ledger(run)["no-section-c"]) == (6, 6)


@pytest.mark.parametrize(
    ("filter_names", "expected_message"),
    [
        (["no-section-b"], "no selected filter provides"),
        (["no-section-b", "section"], "section provides only after it"),
    ],
)
def test_a_missing_column_is_refused_before_data_is_read(tmp_cwd, filter_names, expected_message):
    with pytest.raises(wum.SettingsError, match=expected_message):
        wum.Workspace(extra_plugins=SECTION_PLUGINS, add_filter=filter_names)


def test_an_optional_column_that_comes_too_late_causes_a_warning(tmp_cwd, caplog):
    wum.Workspace(skip_filter="referrers")
    assert not caplog.records
    wum.Workspace(filters=["assetless", "referrers"])
    assert "assetless reads the column 'parent', which referrers provides only" in caplog.text


def test_a_setting_reaches_only_the_options_that_ask_for_it(tmp_cwd):
    class ProbeFilter(wum.HitFilter):
        name = "probe"
        pattern: str = "default"
        site: str = "default"
        templates: str = "default"
        zone: Annotated[str, wum.Setting("timezone")] = "default"

        def keep(self, hits):
            return pl.lit(True)

    settings = {"pattern": "/a", "site": tmp_cwd, "templates": tmp_cwd, "timezone": "Asia/Tokyo"}
    plan = wum.Workspace(extra_plugins=[ProbeFilter], filters=["probe"], **settings).plan
    assert list(dict(plan.hit_filters[0]).values()) == [
        "default",
        "default",
        "default",
        "Asia/Tokyo",
    ]


FILTER_SOURCE = """
import polars as pl
import wum

class Custom(wum.HitFilter):
    name = "custom-filter"

    def keep(self, hits):
        BODY

@wum.hookimpl
def wum_filters():
    yield Custom
"""


def write_plugin(body):
    Path("plugins").mkdir(exist_ok=True)
    Path("plugins/custom.py").write_text(FILTER_SOURCE.replace("BODY", body))
    return {"plugins_dir": "plugins", "add_filter": "custom-filter"}


@pytest.mark.skipif(not find_spec("pandas"), reason="needs pandas")
def test_a_plugin_can_use_pandas_under_the_command(tmp_cwd):
    write_plugin('import pandas; return pl.from_pandas(pandas.Series(hits["hit"].to_list()) > 0)')
    Path("log").write_text(LOG)
    result = run_wum("run", "log", "--plugins-dir", "plugins", "--add-filter", "custom-filter")
    assert result.returncode == 0, result.stderr


def test_editing_a_plugin_mines_a_series_again(tmp_cwd):
    for page in ("/b", "/c"):
        settings = write_plugin(f'return pl.col("path") != "{page}"')
        with wum.Workspace(every="day", **settings) as workspace:
            workspace.run(to_stream(LOG))
            assert set(workspace.latest()["pages"]["page"]) == {"/a", "/b", "/c"} - {page}


class PageCountFilter(wum.Learner, wum.HitFilter):
    name = "page-counter"
    lasting = True
    page_count: int | None = None
    comment: str | None = None

    def summarise(self, rows):
        return set(rows.filter(wum.KEPT)["path"])

    def decide(self, summaries):
        page_count = len(set().union(*summaries))
        return wum.Decision({"page_count": page_count}, f"{page_count} pages")

    def keep(self, hits):
        return pl.lit(self.page_count > 0)


def test_a_lasting_decision_depends_on_the_filters_before_it(tmp_cwd, monkeypatch):
    monkeypatch.setattr(fitting, "MIN_ROWS_TO_PERSIST", 1)

    def get_decision_note(filters, log=""):
        with wum.Workspace(extra_plugins=[PageCountFilter], filters=filters) as workspace:
            workspace.ingest(to_stream(log))
            decisions = workspace.mine()["decisions"]
        return decisions.filter(component="page-counter")["note"].item()

    assert get_decision_note(["static", "page-counter"], LOG) == "3 pages"
    assert get_decision_note(["page-counter"]) == "4 pages"
    assert (
        get_decision_note(["static", "page-counter", "reloads"], make_visit(1, "/d", start=999))
        == "3 pages"
    )


def test_an_optional_field_does_not_make_a_learner_decide():
    settings = {"extra_plugins": [PageCountFilter], "filters": ["page-counter"]}
    run = analyse_text(LOG, plugins={"page-counter": {"page_count": 0}}, **settings)
    assert get_ledger(run) == {"page-counter": 36}
    assert "page-counter" not in run["decisions"]["component"]


def test_runs_may_differ_in_the_type_of_a_column(tmp_cwd):
    columns = [[1, 2], ["007", "1.50"], [0.5, 2.0], [[1], [2, 3]], [3, 4]]

    class TypedAnalysis(wum.Analysis):
        name = "typed"
        index: int

        def analyse(self, run, summaries):
            return {"typed": pl.DataFrame({"value": columns[self.index]})}

    runs = []
    for index in range(len(columns)):
        settings = {"analyses": ["typed"], "plugins": {"typed": {"index": index}}}
        workspace = wum.Workspace(extra_plugins=[TypedAnalysis], **settings)
        workspace.ingest(to_stream(LOG))
        workspace.mine()
        runs.append(workspace.latest())
    assert [run["typed"]["value"].to_list() for run in runs] == columns


def test_preview_counts_the_rows_that_a_null_keeps(tmp_cwd):
    settings = write_plugin('return pl.col("referrer") == "https://www.example.com/a"')
    with wum.Workspace(**settings) as workspace:
        workspace.ingest(to_stream(LOG))
    result = run_wum("preview", "custom-filter", "--plugins-dir", "plugins")
    assert "would drop 6 requests" in result.stderr
    assert "returned null for 6 requests" in result.stderr


@pytest.mark.parametrize("result", [pl.DataFrame(), wum.PARSED.to_frame(), None])
def test_the_contract_check_catches_a_parser_that_returns_nothing(result):
    class EmptyParser(wum.Parser):
        """Lines such as `a b c`."""

        name = "empty"

        def parse(self, lines):
            return result

    with pytest.raises((AssertionError, wum.PluginError), match=r"read no line|returned NoneType"):
        testing.check(EmptyParser)


def test_none_in_a_list_of_pages_is_a_gap():
    sessions = [["/a", None, "/b"], [None, "/a", "/b", None]]
    run = wum.analyse(sessions * 3, min_support=1)
    assert get_session_paths(run) == sessions * 3
    assert set(run["pages"]["page"]) == {"/a", "/b"}
    assert run["sequences"].filter(pl.col("pages").list.len() == 2)["support"].to_list() == [3]


INVALID_CALLS = """
wum.group(np.array([0, -1]), 2)
wum.group(np.array([0, 2]), 2)
wum.group(np.array([2**32]), 2)
wum.group(np.array([0]), -5)
wum.group(np.array([np.nan]), 2)
wum.group(masked, 2)
wum.firsts(np.array([0, 0]), np.array([0, -1]))
wum.firsts(np.array([0]), np.arange(10**6))
wum.factorize(np.zeros((2, 2), np.uint32))
wum.Lines(data, np.array([0]), np.array([10**9])).texts()
wum.Lines(data, np.array([50, 0]), np.array([0, 90])).texts()
wum.Lines(data, np.array([0, 1]), np.array([2])).texts()
wum.Lines.of(texts).take(np.array([10**9]))
wum.Lines.of(pl.Series([1]))
wum.Coded(texts[:1], indices).compact()
wum.Coded(texts, indices).decode_rows()
wum.Coded(texts, indices.repeat(10**5)).decode_rows()
wum.Coded(texts.is_null(), indices).decode_rows()
wum.Coded(pl.Series([1, 2]), indices).decode_rows()
wum.Coded(texts, indices).is_null()
wum.Coded(texts, np.array([0, -5])).decode_rows()
wum.Coded.from_series(texts)[indices]
wum.CodedFrame(2, {"path": texts})[indices]
wum.CodedFrame(2, {"path": wum.Coded(texts, indices)}).to_frame(wum.PARSED)
wum.CodedFrame(5, {"path": texts}).to_frame(wum.PARSED)
wum.CodedFrame.concat([wum.CodedFrame(10**6, {"path": wum.Coded(texts, indices)})] * 2)
wum.per_value(lambda values: values.head(1), texts)
wum.per_value(lambda left, right: left, texts, pl.Series(range(10**6)))
wum.distinct(texts, pl.Series(range(10**6)))
wum.distinct(texts[:1], pl.Series(range(10**6)))
wum.count_by(pl.DataFrame(), "count")
wum.count_by(pl.DataFrame({"lists": [[1], [2]]}), "count")
wum.rows_where(texts.to_frame(), pl.Series([True] * 3))
wum.byte_at(data, 10**9)
wum.word_at(data, 10**9)
wum.word_at(data, -(10**9))
wum.find_byte(data, 1, 0, 10**9)
wum.hash_bytes(data, 0, 10**9, np.uint64(0))
"""
CALL_RUNNER = """
import sys
import numpy as np, polars as pl, wum

data, texts = np.zeros(100, np.uint8), pl.Series(["a", "b"])
indices = np.array([0, 10**9], np.uint32)
masked = np.ma.masked_greater(indices, 0)
assert wum.factorize(masked)[0].tolist() == [0, 1]
for call in sys.stdin.read().strip().splitlines():
    code = compile(call, call, "eval")  # The fault handler prints this file name on a crash.
    try:
        eval(code)
        print("accepted:", call)
    except (NameError, AttributeError):
        raise
    except Exception:
        pass
"""


def test_public_functions_reject_invalid_input_without_bounds_checks():
    cache_directory = str(Path(os.environ["NUMBA_CACHE_DIR"], "unchecked"))
    result = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", CALL_RUNNER],
        input=INVALID_CALLS,
        env=os.environ | {"NUMBA_BOUNDSCHECK": "0", "NUMBA_CACHE_DIR": cache_directory},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def test_run_ends_with_visitors_bots_and_things_to_fix(tmp_cwd):
    visits = [
        make_visit(visitor, "/") + make_line(20, "/gone", visitor, "/", status=404)
        for visitor in range(10)
    ]
    visits += [make_line(40, "/followed-once", 0, "/", status=404)]
    Path("log").write_text("".join(visits) + make_line(30, "/", 99, agent="Googlebot/2.1") * 10)
    assert run_wum("run", "log").stderr.splitlines()[-1] == (
        "10 visitors in 10 sessions. Detected bots made 24% of the requests. To fix: 1 broken link."
    )
