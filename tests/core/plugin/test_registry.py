"""Third-party plugins: replacing stages, and attributing errors."""

import sqlite3
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import wum
from support import analyse_text, get_ledger, get_session_paths, make_plugin, make_visit, to_stream
from wum import testing
from wum.config.settings import Settings
from wum.plugin.registry import Registry
from wum_plugins.grammars.contiguous import ContiguousGrammar
from wum_plugins.miners.projection import ProjectionMiner

LOG = "".join(make_visit(visitor, "/a", "/b", "/c") for visitor in range(6))
BUILT_IN_COMPONENTS = [
    registration.component for registration in Registry(Settings()).registrations.values()
]


class CommaParser(wum.Parser):
    name = "commas"

    def parse(self, lines):
        cells = (
            lines.texts().str.split_exact(",", 2).struct.rename_fields(["time", "address", "path"])
        )
        return (
            cells.struct.unnest()
            .with_columns(pl.col("time").str.to_datetime(time_zone="UTC"))
            .with_row_index("line")
        )


class PageBFilter(wum.ValueFilter):
    name = "no-b"

    def keep_value(self, value):
        return value != "/b"


class ReverseSessionizer(wum.Sessionizer):
    name = "backwards"

    def sessionize(self, hits):
        return hits.filter(wum.KEPT, pl.col("path") != "/c").select("hit", session=0).reverse()


class SinglePageGrammar(ContiguousGrammar):
    name = "single-pages"

    def sequences(self, clicks, pages, min_support, max_length):
        return super().sequences(clicks, pages, min_support, 1)


class FirstPairMiner(ProjectionMiner):
    name = "first-pair"

    def mine(self, task):
        return super().mine(task).head(1)


class ConstantScorer(wum.Scorer):
    name = "seven"

    def score(self, rules, sessions):
        return pl.lit(7)


def analyse_with_plugin(hook, component, log=LOG, **settings):
    return analyse_text(log, extra_plugins=[make_plugin(hook, component)], **settings)


def test_a_plugin_can_replace_each_stage():
    parser_run = analyse_with_plugin(
        "wum_parsers", CommaParser, "2024-01-01 10:00:00,ann,/x\n", format="commas"
    )
    assert get_session_paths(parser_run) == [["/x"]]
    assert (
        get_ledger(analyse_with_plugin("wum_filters", PageBFilter, add_filter="no-b"))["no-b"] == 6
    )
    sessionizer_run = analyse_with_plugin(
        "wum_sessionizers", ReverseSessionizer, sessionizer="backwards"
    )
    assert (get_session_paths(sessionizer_run)[0], get_ledger(sessionizer_run)["backwards"]) == (
        ["/b", "/a"],
        6,
    )
    assert (
        len(
            analyse_with_plugin("wum_grammars", SinglePageGrammar, grammar="single-pages")[
                "sequences"
            ]
        )
        == 3
    )
    assert len(analyse_with_plugin("wum_miners", FirstPairMiner, miner="first-pair")["rules"]) == 2
    scored_rules = analyse_with_plugin("wum_scorers", ConstantScorer, scorers=["seven"])["rules"]
    assert (scored_rules.columns[-2:], scored_rules["seven"][0]) == (["right_support", "seven"], 7)


def test_registering_a_component_changes_nothing_until_it_is_selected():
    assert get_session_paths(analyse_with_plugin("wum_filters", PageBFilter)) == get_session_paths(
        analyse_text(LOG)
    )


@pytest.mark.parametrize("component", BUILT_IN_COMPONENTS, ids=lambda component: component.name)
def test_every_built_in_satisfies_its_contract(component):
    options = {"custom": {"format": '%h %l %u %t "%r" %>s %b "%{Referer}i" "%{User-Agent}i"'}}
    testing.check(component, **options.get(component.name, {}))


def test_the_contract_check_catches_a_filter_that_depends_on_the_partition():
    class FirstRowsFilter(wum.HitFilter):
        """Keeps the rows with a `hit` index below 500."""

        name = "first-rows"

        def keep(self, hits):
            return pl.col("hit") < 500

    with pytest.raises(AssertionError, match="DataFrames are different"):
        testing.check(FirstRowsFilter)


def test_the_contract_check_catches_a_miner_that_omits_itemsets():
    FirstPairMiner.__doc__ = "Returns only the first itemset."
    with pytest.raises(AssertionError):
        testing.check(FirstPairMiner)


FILTER_SOURCE = """\
import polars as pl
import wum

class Mine(wum.HitFilter):
    name = "mine"
    size: int = 1

    def keep(self, hits):
        return BODY

@wum.hookimpl
def wum_filters():
    yield Mine
"""


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        (
            FILTER_SOURCE.replace("BODY", "1 / 0"),
            r"plugin mine \(.*mine\.py, line 9\): ZeroDivisionError",
        ),
        (
            FILTER_SOURCE.replace("BODY", "pl.col('nope')"),
            r"plugin mine \(.*mine\.py, line 4\).*nope",
        ),
        (FILTER_SOURCE.replace("BODY", "hits"), "returned DataFrame.*Series"),
        (FILTER_SOURCE.replace("BODY", "pl.col('status')"), "returned UInt16"),
        (FILTER_SOURCE.replace("BODY", "pl.Series([True])"), "returned 1 values for 36 rows"),
        (
            FILTER_SOURCE.replace("@wum.hookimpl\n", ""),
            r"mine\.py, line 11: wum_filters lacks the @wum.hookimpl",
        ),
        (FILTER_SOURCE.replace("wum_filters", "wum_filter"), "Did you mean 'wum_filters'"),
        (
            FILTER_SOURCE.replace("HitF", "ValueF")
            .replace("keep", "keep_value")
            .replace("BODY", ""),
            "must return True or False, not None",
        ),
        (FILTER_SOURCE.replace("def keep", "def kep"), "Mine lacks keep"),
        (
            FILTER_SOURCE.replace("yield Mine", "yield Mine()"),
            "must yield subclasses of wum.HitFilter",
        ),
        (
            FILTER_SOURCE.replace('"mine"', '"contiguous"'),
            r"mine\.py and wum \S+ both register 'contiguous'",
        ),
        (
            FILTER_SOURCE.replace("import wum", "import wum, absent"),
            r"mine\.py \(line 2\): ModuleNotFoundError",
        ),
        (FILTER_SOURCE.replace("BODY", "(("), r"mine\.py.*SyntaxError.*line 9"),
    ],
)
def test_a_faulty_plugin_is_named_and_leaves_the_store_unchanged(
    workspace, source, expected_message
):
    workspace.ingest(to_stream(LOG))
    workspace.mine()
    original_dump = list(sqlite3.connect("wum.db").iterdump())
    Path("plugins").mkdir()
    Path("plugins/mine.py").write_text(source)
    with (
        pytest.raises(wum.PluginError, match=expected_message),
        wum.Workspace(plugins_dir="plugins", add_filter="mine") as faulty_workspace,
    ):
        faulty_workspace.mine()
    assert list(sqlite3.connect("wum.db").iterdump()) == original_dump


def test_wrong_columns_are_named():
    class WrongColumnSessionizer(wum.Sessionizer):
        name = "wrong"

        def sessionize(self, hits):
            return hits.select("hit", visit=0)

    with pytest.raises(wum.PluginError, match=r"plugin wrong .*returned the columns \['visit'\]"):
        analyse_text(LOG, extra_plugins=[WrongColumnSessionizer], sessionizer="wrong")


def test_a_failure_while_storing_leaves_the_last_run(workspace):
    class ReservedTableAnalysis(wum.Analysis):
        name = "clash"

        def analyse(self, run, summaries):
            return {"batches": pl.DataFrame({"x": [1]})}

    workspace.ingest(to_stream(LOG))
    original_about = workspace.mine().about
    with (
        pytest.raises(wum.PluginError, match="the store's own"),
        wum.Workspace(
            extra_plugins=[ReservedTableAnalysis], analyses=["clash"]
        ) as faulty_workspace,
    ):
        faulty_workspace.mine()
    assert workspace.latest().about == original_about


def test_the_working_directory_is_never_scanned(tmp_cwd):
    Path("plugin.py").write_text("raise SystemExit")
    registrations = wum.Workspace().registry.registrations.values()
    assert {registration.origin.split()[0] for registration in registrations} == {"wum"}


def test_a_preview_counts_the_dropped_rows_and_stores_nothing(tmp_cwd):
    with wum.Workspace(extra_plugins=[PageBFilter]) as workspace:
        workspace.ingest(to_stream(LOG))
        preview = workspace.preview("no-b")
        assert (preview.row_count, preview.visitor_count, preview.pages["page"].to_list()) == (
            6,
            6,
            ["/b"],
        )
        assert "no-b" not in get_ledger(workspace.mine())


@pytest.mark.parametrize("codes", [[1], [0, 1, 1], [0, 2], [0, -1]])
def test_a_parser_with_invalid_codes_is_named_and_nothing_is_stored(tmp_cwd, codes):
    class InvalidCodesParser(wum.Parser):
        """Returns two requests, whatever the input."""

        name = "invalid-codes"

        def parse(self, lines):
            columns = {
                "line": pl.Series([0, 1]),
                "time": pl.Series([1_700_000_000_000_000] * 2),
                "path": wum.Coded(pl.Series(["/a", "/b"]), np.array(codes)),
            }
            return wum.CodedFrame(2, columns)

    Path("log").write_text("one\ntwo\n")
    workspace = wum.Workspace(extra_plugins=[InvalidCodesParser], format="invalid-codes")
    with workspace, pytest.raises(wum.PluginError, match=r"invalid-codes.*'path'"):
        workspace.ingest("log")
    assert not Path("wum.db").exists()


def test_a_plugin_keeps_a_name_that_a_built_in_also_has(tmp_cwd, caplog):
    class FormFilter(wum.HitFilter):
        """Drops the form."""

        name = "forms"

        def keep(self, hits):
            return hits["path"] != "/form"

    class OwnTables(wum.Analysis):
        """Has the names of built-in tables."""

        name = "requests"

        def analyse(self, run, summaries):
            return {name: pl.DataFrame({"own": [1]}) for name in ("bots", "goals", "segments")}

    log = "".join(make_visit(visitor, "/", "/form", start=visitor) for visitor in range(40))
    plugins = {"extra_plugins": [FormFilter, OwnTables]}
    run = wum.analyse(to_stream(log), **plugins)
    assert run["pages"]["page"].to_list() == ["/", "/form"]
    assert "bots" not in run
    assert "disables the built-in filter" in caplog.text

    settings = plugins | {"add_filter": ["forms"], "analyses": ["traffic", "requests"]}
    for output in ("report.md", "report.prom", "report.html"):
        with wum.Workspace(output=output, **settings) as workspace:
            workspace.run(to_stream(log))
            assert workspace.table("pages")["page"].to_list() == ["/"]
            assert workspace.table("goals").columns == ["own"]
    assert (tmp_cwd / "report.html").read_text().count('class="plugin"') == 3
    testing.check(FormFilter)
