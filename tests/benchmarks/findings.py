"""Measure findings: recall of planted rules, false positives, and significance on held-out data.

Run as `python -m benchmarks.findings`, with tests/ on the Python path.
"""

import gzip
import io
import random
from collections import Counter
from itertools import pairwise, product

import polars as pl

import wum
from support import SHARED
from wum.simulator import Site, format_log, simulate
from wum.simulator.habits import Habit
from wum_plugins.analyses.findings import screening
from wum_plugins.analyses.findings.markov_baseline import MarkovBaseline
from wum_plugins.common.itemset_search import ItemsetSearch
from wum_plugins.common.session_arrays import SessionArrays
from wum_plugins.common.statistics import get_critical_value

ADVICE = ["findings", "links"]
SEEDS = range(10, 15)  # Seeds 0 to 3 were used to choose the constants.
TOP_COUNT = 20


def simulate_site(seed, habits, visits=20_000):
    """Return a site, with its log and its true page views as sessions without referrers."""
    site = Site.generate(seed, habits=habits)
    requests = pl.concat(simulate(site, visits, seed))
    views = requests.filter(actor="person").drop_nulls("page")
    sessions = views.group_by("visit", maintain_order=True).agg("page")["page"].to_list()
    return site, {"referrers": io.BytesIO(format_log(requests)), "no referrers": sessions}


def simulate_first_order_walks(seed, habit_count, is_adjacent, session_count=20_000):
    """Return habits, and sessions of a first-order Markov chain on 100 pages, without Back.

    After `A B`, 40% of walks jump to `C D`: at once if `is_adjacent`, or else before they end.
    """
    rng, pages = random.Random(seed), [f"/{index}" for index in range(100)]
    popularity = [1 / (index + 3) for index in range(len(pages))]
    links = {
        page: [
            target
            for target in dict.fromkeys(rng.choices(pages, popularity, k=8))
            if target != page
        ]
        for page in pages
    }

    def extend_walk(walk):
        while rng.random() < 0.8:
            walk.append(rng.choice(links[walk[-1]]))
        return walk

    walks = [extend_walk(rng.choices(pages, popularity)) for _ in range(session_count)]
    step_counts = Counter(step for walk in walks for step in set(pairwise(walk)))
    steps = sorted(step for step, count in step_counts.items() if 60 <= count <= 400)
    habits, used_pages = {}, set()
    for left, right in (rng.sample(steps, 2) for _ in range(1000)):
        is_usable = len({*left, *right} - used_pages) == 4 and right[0] not in links[left[1]]
        if is_usable and len(habits) < habit_count:
            habits[left] = Habit(left, right, ())
            used_pages |= {*left, *right}
    assert len(habits) == habit_count
    for walk in walks:
        for end, step in enumerate(pairwise(walk), 2):
            if step in habits and rng.random() < 0.4:
                start = end if is_adjacent else rng.randint(end, len(walk))
                walk[start:] = extend_walk([*habits[step].right])
                break
    return list(habits.values()), walks


def count_recovered_habits(habits, findings):
    """Count the habits `A B → C D` among the top unexpected findings."""
    unexpected_rules = findings.filter("unexpected").select("left", "right").rows()
    top_rules = unexpected_rules[:TOP_COUNT]
    return {
        "exactly": sum(([list(habit.left)], [list(habit.right)]) in top_rules for habit in habits),
        "a page of each side": sum(
            any(
                {*habit.left} & {*left} and {*habit.right} & {*right}
                for [left], [right] in top_rules
            )
            for habit in habits
        ),
        "unexpected": len(unexpected_rules),
    }


def generate_inputs(seed, habit_count):
    """Yield the name, the habits and the data of each type of simulated input."""
    site, logs = simulate_site(seed, habit_count)
    yield from ((name, site.habits, log) for name, log in logs.items())
    yield "walks, later jump", *simulate_first_order_walks(seed, habit_count, is_adjacent=False)
    if habit_count:
        yield "walks, direct jump", *simulate_first_order_walks(seed, habit_count, is_adjacent=True)


def measure_planted_habits():
    for habit_count, seed in product((10, 0), SEEDS):
        for name, habits, data in generate_inputs(seed, habit_count):
            findings = wum.analyse(data, analyses=["findings"])["findings"]
            yield {"planted": habit_count, "log": name} | count_recovered_habits(habits, findings)


def recount_findings(findings, run):
    """Return `run` with `findings` as its rules, counted by substring search."""
    page_ids = {page: page_id for page_id, page in enumerate(run["pages"]["page"])}
    session_texts = run["sessions"]["pages"].list.eval(pl.element().fill_null("")).list.join("\n")
    session_texts = "\n" + session_texts + "\n"
    rules, sequences = [], []
    for [left], [right] in findings.select("left", "right").rows():
        has_left, has_right = (
            session_texts.str.contains("\n".join(["", *side_pages, ""]), literal=True)
            for side_pages in (left, right)
        )
        rules.append(
            (
                [len(sequences)],
                [len(sequences) + 1],
                (has_left & has_right).sum(),
                has_left.sum(),
                has_right.sum(),
            )
        )
        sequences += [[page_ids.get(page, 0) for page in side] for side in (left, right)]
    columns = ["left", "right", "support", "left_support", "right_support"]
    tables = {
        "rules": pl.DataFrame(rules, columns, orient="row"),
        "sequences": pl.DataFrame({"pages": sequences}, wum.SEQUENCES),
    }
    return wum.Run(run.about, {**run.tables, **tables})


def evaluate_held_out(training_run, held_out_run):
    """Count the top findings of `training_run` that are significant in `held_out_run`.

    The critical value is corrected for `TOP_COUNT` tests.
    """
    top_findings = training_run["findings"].head(TOP_COUNT)
    held_out_run = recount_findings(top_findings, held_out_run)
    rules = screening.add_rule_keys(held_out_run).with_columns(
        itemset=pl.concat_list("left", "right")
    )
    sessions = SessionArrays.from_run(held_out_run)
    counts = ItemsetSearch.from_run(held_out_run, rules["itemset"]).count_support(sessions)
    rules = rules.with_columns(visitors=counts.visitor_counts)
    baseline = MarkovBaseline(sessions, held_out_run)
    rules = baseline.add_expected_support(rules)
    return rules.select(
        findings=pl.len(),
        hold=(
            screening.compute_association_g(held_out_run.about.sessions)
            >= get_critical_value(TOP_COUNT)
        ).sum(),
        unexpected=top_findings["unexpected"].sum(),
        still_unexpected=(
            pl.lit(top_findings["unexpected"])
            & (baseline.compute_excess_g() >= get_critical_value(TOP_COUNT))
        ).sum(),
    ).row(0, named=True)


def analyse_session_halves(name):
    lines = gzip.decompress((SHARED / f"sessions/{name}.txt.gz").read_bytes()).splitlines(True)
    for half in (lines[: len(lines) // 2], lines[len(lines) // 2 :]):
        yield wum.analyse(io.BytesIO(b"".join(half)), format="sessions", analyses=ADVICE)


def analyse_log_halves(name):
    log = SHARED / f"logs/{name}.log.gz"
    median_start = wum.analyse(log, analyses=[])["sessions"]["start"].median()
    return (
        wum.analyse(log, analyses=ADVICE, **{bound: median_start}) for bound in ("until", "since")
    )


if __name__ == "__main__":
    print("nasa-july", evaluate_held_out(*analyse_session_halves("nasa-july")))
    print("journal", evaluate_held_out(*analyse_log_halves("journal-2011")))
    results_by_seed = (
        pl.DataFrame(measure_planted_habits()).group_by("planted", "log", maintain_order=True).all()
    )
    for row in results_by_seed.iter_rows(named=True):
        print(row)
