"""`wum next` and `wum evaluate`, and the model cache."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import wum
from support import make_visit, run_wum, to_stream
from wum_plugins.predictors.baselines import PopularityPredictor

LOG = "".join(
    make_visit(visitor, "/a", "/b", "/c" if visitor % 4 else "/d", start=visitor)
    for visitor in range(80)
)


@pytest.fixture
def mined_workspace(workspace):
    workspace.ingest(to_stream(LOG))
    workspace.mine()
    return workspace


def count_cached_models():
    with closing(sqlite3.connect("wum.db")) as db:
        return db.execute("SELECT count(DISTINCT stamp) FROM model_tables").fetchone()[0]


def test_next_and_evaluate_print_tables(mined_workspace):
    result = run_wum("next", "/a", "/b", "--limit", 2)
    assert result.stdout.split()[::2] == ["page", "/c", "/d", "leave"]
    scores = json.loads(run_wum("evaluate", "--as", "json").stdout)
    assert (scores[0]["predictor"], scores[0]["hit_at_1"]) == ("blend", 28 / 32)


def test_next_streams_a_result_per_input_line(mined_workspace):
    arguments = [sys.executable, "-m", "wum", "next", "-", "--limit", "1"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for line, page in [(b"/a\n", "/b"), (b"/\xff /a /b\r\n", "/c")]:
            process.stdin.write(line)
            process.stdin.flush()
            assert [
                prediction["page"] for prediction in json.loads(process.stdout.readline())["next"]
            ] == [page]
        output, _ = process.communicate(b"\n/a /b /c", timeout=60)
    _, last_result = map(json.loads, output.splitlines())
    assert last_result["leave"] > 0.9


def test_model_is_cached_until_its_run_is_replaced_or_pruned(mined_workspace):
    trained_options = []

    class CountingPredictor(PopularityPredictor):
        name = "counting"
        option: int = 0

        def train(self, trails):
            trained_options.append(self.option)
            return super().train(trails)

    def predict_with_option(option):
        settings = {"predictor": "counting", "plugins": {"counting": {"option": option}}}
        with wum.Workspace(extra_plugins=[CountingPredictor], **settings) as workspace:
            return workspace.model().predict([["/a"]]).rows()

    assert count_cached_models() == 0
    assert predict_with_option(1) == predict_with_option(1) == predict_with_option(2)
    assert (trained_options, count_cached_models()) == ([1, 2], 1)
    mined_workspace.mine()
    assert count_cached_models() == 0
    predict_with_option(2)
    with wum.Workspace(older_than="1d") as workspace:
        workspace.prune(force=True)
    assert (trained_options, count_cached_models()) == ([1, 2, 2], 0)


def test_read_only_store_still_predicts(mined_workspace):
    mined_workspace.store.db.execute("PRAGMA query_only = ON")
    assert mined_workspace.model().predict([["/a"]])["next"][0][0]["page"] == "/b"
    assert count_cached_models() == 0
