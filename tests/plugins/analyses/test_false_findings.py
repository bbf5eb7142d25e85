"""Behaviour that a site's links explain, although a first-order model alone does not."""

import random

import pytest

import wum
from benchmarks.findings import simulate_first_order_walks
from support import analyse_text, make_line, make_visit
from wum.plugin.notes import NoteCode
from wum_plugins.analyses.findings import analysis

ARTICLES = [f"/article-{index}" for index in range(30)]
MENU = [f"/menu-{index}" for index in range(8)]


def generate_background_sessions(rng, session_count=3000):
    return [["/", *rng.sample(ARTICLES, rng.randint(1, 4))] for _ in range(session_count)]


def generate_menu_readers(rng):
    """Most visitors open one or two entries of a site-wide menu. Some read them in turn."""
    for _ in range(3000):
        if rng.random() < 0.03:
            yield ["/", *(page for page in MENU if rng.random() < 0.85)]
        else:
            yield ["/", *rng.sample(MENU + ARTICLES[:8], rng.randint(1, 4))]


def generate_series_readers(rng):
    """Most visitors leave a series after a part or two. Some follow "next" to its end."""
    for _ in range(3000):
        start = rng.randrange(4)
        if rng.random() < 0.04:
            yield [f"/part-{index}" for index in range(start, 12)]
        else:
            yield [f"/part-{rng.randrange(12)}", *rng.sample(ARTICLES, rng.randint(1, 9))]


def generate_list_readers(rng):
    """Some visitors open every item of a list and its attachment, and go Back each time."""
    yield from generate_background_sessions(rng)
    for _ in range(1500):
        items = rng.sample(range(15), 12 if rng.random() < 0.04 else 1)
        yield [page for item in items for page in ("/list", f"/item-{item}", f"/file-{item}")]


def generate_news_readers(rng):
    """The home page lists other stories in each tenth of the period."""
    for index in range(4000):
        stories = [f"/story-{index // 400}-{number}" for number in range(5)]
        first, second = rng.sample(stories, 2)
        yield ["/", first, rng.choice(MENU), "/latest", second]


def make_visits(sessions):
    """Return a visit per session, each by its own visitor, from 50 /16 networks."""
    return [
        make_visit(index % 50 << 16 | index, *pages, start=index * 600, assets=False)
        for index, pages in enumerate(sessions)
    ]


def compute_findings(visits):
    return analyse_text(visits, analyses=["findings"], filters=["referrers"])["findings"]


@pytest.mark.parametrize(
    "generate_sessions",
    [generate_menu_readers, generate_series_readers, generate_list_readers, generate_news_readers],
)
def test_confounded_rules_are_not_unexpected(generate_sessions, monkeypatch):
    visits = make_visits(generate_sessions(random.Random(0)))
    assert not compute_findings(visits)["unexpected"].any()
    monkeypatch.setattr(analysis, "correct_expected_support", lambda rules, *_: rules)
    assert compute_findings(visits)["unexpected"].any()


def test_link_that_sends_no_referrer_is_not_unexpected():
    rng = random.Random(0)
    visits = make_visits(generate_background_sessions(rng))
    for visitor in range(5000, 5200):
        start = rng.randrange(3000 * 600)
        visits.append(make_line(start, f"/paper-{visitor % 5}", visitor))
        visits.append(make_line(start + 20, f"/download-{visitor % 5}", visitor))
    findings = compute_findings(visits)
    assert [["/download-0"]] in findings["right"].to_list()
    assert not findings["unexpected"].any()


@pytest.mark.parametrize("visitor_count", [1, 200])
def test_one_regular_visitor_does_not_make_a_finding(visitor_count):
    rng = random.Random(0)
    sessions = [*generate_background_sessions(rng), *[["/", "/x"], ["/", "/y"]] * 150]
    sessions += [["/x", "/", "/y"]] * 6
    rng.shuffle(sessions)
    regular_visits = [
        make_visit(9000 + index % visitor_count, "/x", "/", "/y", start=index * 9000, assets=False)
        for index in range(200)
    ]
    findings = compute_findings(make_visits(sessions) + regular_visits)
    assert (206 in findings["support"]) == (visitor_count > 1)


def test_nothing_is_unexpected_if_the_log_misses_clicks():
    _, sessions = simulate_first_order_walks(0, 2, is_adjacent=False, session_count=4000)
    run = wum.analyse(sessions, analyses=[])
    warning = wum.Note(level="warning", code=NoteCode.HIDDEN_CLICKS, text="")
    unreliable_run = wum.Run(run.about.model_copy(update={"note_records": [warning]}), run.tables)
    findings, unreliable_findings = (
        analysis.FindingsAnalysis().analyse(each, [])["findings"] for each in (run, unreliable_run)
    )
    assert findings["unexpected"].any()
    assert not unreliable_findings["unexpected"].any()
    assert unreliable_findings["expected"].null_count() == len(unreliable_findings) > 0
