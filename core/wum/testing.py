"""For the tests of plugins: small frames, and a check of each stage's contract."""

import io
import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import combinations
from typing import Any

import polars as pl
from polars.testing import assert_frame_equal

from wum.api import Workspace, analyse
from wum.columnar.lines import Lines
from wum.config.settings import Settings
from wum.ingest.dispatch import ParserDispatcher
from wum.pipeline.marking import evaluate_column
from wum.plugin import stages
from wum.plugin.schemas import HITS, PARSED, VIEWS, conform_frame
from wum.prediction.model import Model
from wum.prediction.trails import build_trails
from wum.simulator import Site, format_log, simulate
from wum.store.database import IN_MEMORY_PATH

_START_TIME = datetime(2024, 1, 1, tzinfo=UTC)
_SCRIPT_MARKUP = "<script>alert(1)</script>"


def hits(*rows: str | Mapping[str, Any]) -> pl.DataFrame:
    """Return HITS of one visitor, ten seconds apart, from paths or from dicts of columns."""
    return _make_frame([{"path": row} if isinstance(row, str) else row for row in rows], HITS)


def views(*sessions: list[str]) -> pl.DataFrame:
    """Return VIEWS from lists of pages. Each list is the session of a different visitor."""
    rows = [
        {
            "path": page,
            "visitor": session_index,
            "session": session_index,
            "gap": False,
            "inferred": False,
        }
        for session_index, pages in enumerate(sessions)
        for page in pages
    ]
    return _make_frame(rows, VIEWS)


def _make_frame(rows: list[Any], schema: pl.Schema) -> pl.DataFrame:
    if not rows:
        return schema.to_frame()
    default_values = {
        "visitor": 0,
        "ignores_case": False,
        "method": "GET",
        "status": 200,
        "bytes": 1000,
    }
    complete_rows = []
    for index, row in enumerate(rows):
        time = _START_TIME + timedelta(seconds=10 * index)
        row_defaults = {"hit": index, "time": time, "page": row.get("path")}
        complete_rows.append(default_values | row_defaults | dict(row))
    return conform_frame(pl.DataFrame(complete_rows, infer_schema_length=None), schema)


def kept(component: stages.HitFilter | stages.ViewFilter, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `rows` that `component` keeps. A Learner is first fitted to `rows`."""
    if isinstance(component, stages.Learner):
        component = component.apply_decision(component.decide([component.summarise(rows)]))
    return rows.filter(evaluate_column(rows, component.keep(rows)).fill_null(True))


def check(
    component: type[stages.Component], *providers: type[stages.Labeller], **options: Any
) -> None:
    """Raise if `component` violates its stage's contract.

    `providers` are the labellers that set the columns which it requires, in execution order.
    """
    assert component.get_summary(), "a component's docstring is its help"
    with Workspace(db=IN_MEMORY_PATH) as workspace:
        registered_classes = [
            entry.component for entry in workspace.registry.registrations.values()
        ]
    extra_plugins = [cls for cls in (*providers, component) if cls not in registered_classes]
    settings: dict[str, Any] = {
        "extra_plugins": extra_plugins,
        "plugins": {component.name: options},
    }
    settings |= _get_selecting_settings(component)
    provider_names = [provider.name for provider in providers]
    settings["add_filter"] = [*provider_names, *settings.get("add_filter", [])]

    if issubclass(component, stages.Parser | stages.Envelope | stages.Inferrer):
        _check_parser(component(**options))
    elif issubclass(component, stages.Reporter):
        _check_reporter(component(**options))
    elif issubclass(component, stages.Predictor):
        _check_predictor(component(**options))
    else:
        _check_in_pipeline(settings)
    if issubclass(component, stages.Grammar | stages.Miner):
        _check_counts(settings, is_exhaustive=issubclass(component, stages.Miner))


def _get_selecting_settings(component: type[stages.Component]) -> dict[str, Any]:
    name, defaults = component.name, Settings()
    settings_by_stage: dict[type[stages.Component], dict[str, Any]] = {
        stages.Filter: {"add_filter": [name]},
        stages.Sessionizer: {"sessionizer": name},
        stages.Grammar: {"grammar": name},
        stages.Miner: {"miner": name},
        stages.Scorer: {"scorers": list(dict.fromkeys([*defaults.scorers, name]))},
        stages.Analysis: {"analyses": list(dict.fromkeys([*defaults.analyses, name]))},
    }
    for stage, stage_settings in settings_by_stage.items():
        if issubclass(component, stage):
            return {"analyses": []} | stage_settings
    return {"analyses": []}


@cache
def _simulate_log() -> bytes:
    return b"".join(map(format_log, simulate(Site.generate(pages=40, habits=0), visits=300)))


def _check_in_pipeline(settings: dict[str, Any]) -> None:
    """Check inputs of zero rows and one row, and independence of the partitioning."""
    log = _simulate_log()
    for text in (b"", log[: log.index(b"\n") + 1]):
        analyse(io.BytesIO(text), **settings)
    with Workspace(db=IN_MEMORY_PATH, **settings) as workspace:
        workspace.ingest(io.BytesIO(log))
        expected_run = workspace.mine()
        workspace.settings = workspace.settings.model_copy(
            update={"partition_hits": log.count(b"\n") // 2}
        )
        partitioned_run = workspace.mine()
    for name in set(expected_run) - {"passes"}:
        assert_frame_equal(expected_run[name], partitioned_run[name])


def _check_counts(settings: dict[str, Any], is_exhaustive: bool) -> None:
    """Check that supports count each session once and, if `is_exhaustive`, match brute force."""
    rng = random.Random(0)
    sessions = [rng.choices("abcde", k=rng.randint(1, 6)) for _ in range(40)]
    run = analyse(sessions, **settings, min_support=3, min_confidence=0, max_length=2, max_items=3)
    assert run["sequences"]["support"].is_between(3, len(sessions)).all()
    if not is_exhaustive:
        return
    expected: Counter[frozenset[str]] = Counter()
    for session in map("".join, sessions):
        sequences = {
            session[start : start + size] for size in (1, 2) for start in range(len(session))
        }
        for size in (2, 3):
            itemsets = combinations(sequences, size)
            expected.update(
                frozenset(itemset)
                for itemset in itemsets
                if not any(a in b or b in a for a, b in combinations(itemset, 2))
            )
    rules = run["rules"].select("left", "right", "support").rows()
    actual = {frozenset(map("".join, left + right)): support for left, right, support in rules}
    assert actual == {itemset: count for itemset, count in expected.items() if count >= 3}


def _check_inferrer(inferrer: stages.Inferrer, invalid_lines: list[str]) -> None:
    def infer_formats(texts: list[str]) -> Mapping[str, Sequence[str]]:
        rows = pl.DataFrame(schema=PARSED).clear(len(texts)).with_columns(is_final=False)
        return inferrer.infer(Lines.of(pl.Series(texts)), lambda: rows).formats

    for line in invalid_lines:
        infer_formats([line])
    assert infer_formats([inferrer.example]), f"{inferrer.name} got no format from its `example`"


def _check_parser(parser: stages.Parser | stages.Envelope | stages.Inferrer) -> None:
    """Check invalid lines, and that its `example` or a line in its docstring is parsed."""
    simulated_lines = _simulate_log().decode().splitlines()[:3]
    invalid_lines = ["#", '"', "[", "{", "{}", "\\", "a b c", "é" * 5000, *simulated_lines]
    if isinstance(parser, stages.Inferrer):
        _check_inferrer(parser, invalid_lines)
        return
    for is_detecting in (True, False):
        dispatcher = ParserDispatcher([parser], "UTC", is_detecting)
        parsed = dispatcher.parse(Lines.of(pl.Series(invalid_lines)))
        assert len(parsed.line_types) == len(invalid_lines)
    docstring_examples = re.findall(r"`([^`]+)`", type(parser).__doc__ or "")
    example = type(parser).example or "\n".join([*docstring_examples, *simulated_lines])
    lines = replace(Lines.of(pl.Series(example.splitlines())), head=example.encode())
    if isinstance(parser, stages.Envelope):
        inner_lines = parser.unwrap(lines)
        is_parsed = bool((inner_lines.starts < inner_lines.ends).any())
    else:
        is_parsed = ParserDispatcher([parser], "UTC", False).parse(lines).requests.height > 0
    assert is_parsed, f"{parser.name} read no line: set its `example` to a line in its format"


def _check_predictor(predictor: stages.Predictor) -> None:
    """Check small inputs, unknown pages, determinism, and that no later click is used."""
    for data in ([["/"]], [["/", "/a"]], io.BytesIO(_simulate_log())):
        trails = build_trails(analyse(data, analyses=[]))
        model, second_model = (Model.train(predictor, trails) for _ in range(2))
        pages = ["/", None, "/never-seen", *trails["page"].drop_nulls().unique().sort().head(5)]
        queries = [pages[:end] for end in range(len(pages) + 1)]
        assert_frame_equal(model.predict(queries), second_model.predict(queries))

        clicks = pl.DataFrame({"session": 0, "page": pages, "is_query": [*map(bool, pages)]})
        expected_predictions = model.predict_rows(clicks, 5)
        for end in range(1, len(pages)):
            expected_prefix = expected_predictions.filter(pl.col("row") < end)
            assert_frame_equal(model.predict_rows(clicks[:end], 5), expected_prefix)


def _check_reporter(reporter: stages.Reporter) -> None:
    """Check an empty run and, for HTML, that markup from a log is escaped."""
    datasets: list[Any] = [[], io.BytesIO(_simulate_log()), [[_SCRIPT_MARKUP, "/"]] * 9]
    reports = [reporter.render(analyse(data)) for data in datasets]
    assert all(isinstance(report, str) for report in reports)
    assert reporter.suffix != ".html" or _SCRIPT_MARKUP not in reports[-1], (
        "markup from a log is not escaped"
    )
