"""Predictions against known probabilities, and scores against a naive implementation."""

import random
from collections import Counter, defaultdict
from itertools import groupby, pairwise

import polars as pl
import pytest

import wum
from support import make_line, make_visit, require_shared_data, to_stream
from wum import testing
from wum_plugins.predictors import COMPONENTS


def mine_workspace(data, **settings):
    if not isinstance(data, str):
        data, settings["format"] = "".join(" ".join(pages) + "\n" for pages in data), "sessions"
    workspace = wum.Workspace(db=":memory:", analyses=[], max_length=1, **settings)
    workspace.ingest(to_stream(data))
    workspace.mine()
    return workspace


def predict_probabilities(model, *pages):
    [(predictions, exit_probability)] = model.predict([pages], 50).rows()
    return {prediction["page"]: prediction["probability"] for prediction in predictions} | {
        None: exit_probability
    }


@pytest.fixture(scope="module")
def hub_model():
    """A model of sessions in which /a /hub mostly leads to /x, and /b /hub to /y."""
    rng, suffixes = random.Random(0), [["/x"], ["/y"], []]
    weights = {"/a": [7, 1, 2], "/b": [1, 5, 4]}
    entry_pages = rng.choices(list(weights), k=4000)
    sessions = [[start, "/hub", *rng.choices(suffixes, weights[start])[0]] for start in entry_pages]
    with mine_workspace(sessions) as workspace:
        yield workspace.model()


@pytest.mark.parametrize("predictor", COMPONENTS)
def test_built_in_predictors_satisfy_the_contract(predictor):
    testing.check(predictor)


@pytest.mark.parametrize(
    ("entry_page", "expected"), [("/a", [0.7, 0.1, 0.2]), ("/b", [0.1, 0.5, 0.4])]
)
def test_probabilities_match_the_generating_distribution(hub_model, entry_page, expected):
    probabilities = predict_probabilities(hub_model, entry_page, "/hub")
    assert [probabilities["/x"], probabilities["/y"], probabilities[None]] == pytest.approx(
        expected, abs=0.03
    )
    assert 0.99 < sum(probabilities.values()) <= 1


def test_unknown_pages_back_off_and_reloads_are_ignored(hub_model):
    for prefix in (["/new"], []):
        probabilities = predict_probabilities(hub_model, *prefix, "/hub")
        assert probabilities["/x"] > probabilities["/y"] > 0.1
    assert (
        predict_probabilities(hub_model, "/new")
        == predict_probabilities(hub_model)
        == predict_probabilities(hub_model, "/other")
    )
    assert predict_probabilities(hub_model, "/a", "/a", "/hub", "/hub") == predict_probabilities(
        hub_model, "/a", "/hub"
    )


def test_batch_predictions_equal_single_predictions(hub_model):
    queries = [["/a"], [], ["/b", "/hub"], ["/a", None], ["/a", "/hub", "/x"]]
    assert (
        hub_model.predict(queries * 100).rows()
        == [hub_model.predict([pages]).row(0) for pages in queries] * 100
    )
    assert hub_model.predict([]).is_empty()
    assert hub_model.predict(queries, 0)["next"].to_list() == [[]] * 5
    with pytest.raises(TypeError, match="list of pages"):
        hub_model.predict(["/a", "/hub"])


@pytest.mark.parametrize("has_revisits", [True, False])
def test_model_learns_whether_pages_are_revisited(has_revisits):
    rng, pages = random.Random(0), [f"/{index}" for index in range(25)]
    walks = [rng.sample(pages, 6) for _ in range(600)]
    with mine_workspace(
        [walk + rng.sample(walk[:4], 3) * has_revisits for walk in walks]
    ) as workspace:
        probabilities = predict_probabilities(workspace.model(), *pages[:6])
    visited_probability, unvisited_probability = (
        sum(probabilities.get(page, 0) for page in subset) for subset in (pages[:4], pages[6:10])
    )
    assert (
        visited_probability > 3 * unvisited_probability
        if has_revisits
        else visited_probability < unvisited_probability / 3
    )


def test_scores_match_a_naive_implementation():
    rng = random.Random(1)
    sessions = [rng.choices("abcdefg", range(1, 8), k=rng.randint(1, 8)) for _ in range(300)]
    sessions.append(["a", "only-later", "b"])
    walks = [[page for page, _ in groupby(pages)] for pages in sessions]
    transitions, target_counts = defaultdict(Counter), Counter()
    for source, target in (step for walk in walks[:240] for step in pairwise(walk)):
        transitions[source][target] += 1
        target_counts[target] += 1
    with mine_workspace(sessions) as workspace:
        scores = workspace.evaluate().scores
    assert scores["predictor"].to_list() == ["blend", "markov", "popularity"]
    for name, counts in [("markov", transitions), ("popularity", defaultdict(Counter))]:
        ranks = []
        for source, target in (step for walk in walks[240:] for step in pairwise(walk)):
            ranked_candidates = sorted(
                (-counts[source][page], -target_counts[page], page)
                for page in target_counts
                if page != source
            )
            ranks.append(
                next(
                    (index for index, key in enumerate(ranked_candidates, 1) if key[2] == target),
                    1e99,
                )
            )
        metric_sums = [
            ranks.count(1),
            sum(rank <= 3 for rank in ranks),
            sum(1 / rank for rank in ranks),
        ]
        expected = [len(ranks), *(total / len(ranks) for total in metric_sums)]
        assert scores.filter(predictor=name).row(0)[1:5] == pytest.approx(expected)


def test_back_navigation_is_not_a_click():
    log = "".join(
        make_visit(visitor, "/a", "/b", start=visitor * 100)
        + make_line(visitor * 100 + 50, "/c.html", visitor, "/a")
        for visitor in range(50)
    )
    with mine_workspace(log) as workspace:
        assert workspace.latest()["sessions"]["pages"][0].to_list() == [
            "/a",
            "/b",
            None,
            "/a",
            "/c.html",
        ]
        assert workspace.evaluate().scores["clicks"].to_list() == [20] * 3
        assert sum(predict_probabilities(workspace.model(), "/a", "/b").values()) < 0.1
        assert workspace.table("speculation-rules")["page"].to_list() == ["/a"]


@pytest.mark.parametrize("preset", [None, "paper"])
@pytest.mark.parametrize(
    "log", ["", make_visit(1, "/a"), make_visit(1, "/a") + make_visit(2, "/a", "/b")]
)
def test_empty_and_tiny_logs_are_handled(log, preset):
    with mine_workspace(log, preset=preset) as workspace:
        assert len(workspace.model().predict([["/a"], []])) == 2
        assert workspace.evaluate().scores["clicks"].max() <= 1
        assert workspace.table("speculation-rules").is_empty()


@pytest.mark.parametrize("predictor", ["blend", "markov"])
def test_no_probability_is_stated_from_too_few_visitors(predictor):
    visits = [
        make_visit(visitor, *pages, start=visitor * 100)
        for visitor, pages in enumerate([("/rare", "/b")] * 9 + [("/common", "/b")] * 10)
    ]
    visits += [make_visit(0, "/rare", "/b", start=day * 90_000) for day in range(1, 30)]
    with mine_workspace("".join(visits), predictor=predictor, filters=["static"]) as workspace:
        rare, unknown, common = (
            workspace.model().predict([["/rare"], ["/new"], ["/common"]], 1).rows()
        )
        assert workspace.model().predict([["/rare"]], 1).row(0) == rare  # From the cache.
        assert workspace.table("speculation-rules")["page"].to_list() == ["/common"]
    assert rare == ([{"page": "/b", "probability": None}], None)
    assert unknown[1] is None
    assert 0.7 < common[0][0]["probability"] < 1


def test_one_regular_visitor_does_not_decide_a_prediction():
    visits = [make_visit(visitor, "/a", "/b" if visitor > 2 else "/c") for visitor in range(20)]
    visits += [make_visit(0, "/a", "/c", start=day * 90_000) for day in range(1, 70)]
    with mine_workspace("".join(visits), filters=["static"]) as workspace:
        assert predict_probabilities(workspace.model(), "/a")["/c"] < 0.25
        rules = workspace.table("speculation-rules")["rules"]
    assert "/c" not in str(rules.to_list())


class LookaheadPredictor(wum.Predictor):
    """Reads the outcome from the next row."""

    name = "lookahead"

    def train(self, trails):
        return {}

    def predict(self, model, clicks, rows, limit):
        next_pages = clicks["page"].shift(-1, fill_value=wum.LEAVE).gather(rows)
        return pl.DataFrame({"row": rows, "page": next_pages, "probability": 1.0})


class UnnormalizedPredictor(LookaheadPredictor):
    """Returns probabilities that sum to 2."""

    def predict(self, model, clicks, rows, limit):
        return pl.concat([super().predict(model, clicks, rows, limit)] * 2)


def test_contract_check_rejects_lookahead_and_invalid_probabilities():
    with pytest.raises(AssertionError):
        testing.check(LookaheadPredictor)
    with pytest.raises(wum.PluginError, match=r"plugin lookahead.*more than 1"):
        testing.check(UnnormalizedPredictor)


@pytest.mark.parametrize("log_name", ["journal-2011", "shop-2019"])
def test_blend_is_no_worse_than_markov_on_real_logs(log_name):
    with wum.Workspace(db=":memory:", analyses=[], max_length=1, baselines="markov") as workspace:
        workspace.ingest(require_shared_data(f"logs/{log_name}.log.gz"))
        workspace.mine()
        blend_mrr, markov_mrr = workspace.evaluate().scores["mrr_at_20"]
    assert blend_mrr >= markov_mrr
