"""Compares channels, devices and contrasts with the simulator's ground truth."""

import io
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

import wum
from wum.simulator import Checkout, Site, format_log, simulate
from wum.simulator.segments import SegmentDifference

VISIT_COUNT = 20_000
SEEDS = range(200, 210)
FUNNEL = ["/checkout/", "POST:/checkout/", "/checkout/thanks/"]

# These change a segment's entry pages and session length, and must give no contrast.
CONFOUNDERS = (
    SegmentDifference("device", "mobile", "*", None, 0.15),
    SegmentDifference("channel", "search", None, "/blog/", 0.4),
)


def choose_differences(site, seed, probability=0.3):
    """Return an exit for phones and a click for search visits, on two of the menu's pages."""
    rng = np.random.default_rng(seed)
    exit_page, source = rng.choice(["/", "/products/", "/docs/", "/pricing/"], 2, replace=False)
    targets = sorted(target for page, target in site.links if page == source != target)
    return (
        SegmentDifference("device", "mobile", str(exit_page), None, probability),
        SegmentDifference("channel", "search", str(source), str(rng.choice(targets)), probability),
    )


def choose_path_difference(site, seed, other_differences, probability=0.6):
    """Return a click for phones after the commonest link that is not the main way to its page."""
    requests = pl.concat(simulate(site, 2000, seed)).filter(actor="person", kind="page")
    links = requests.drop_nulls("clicked_from").group_by("clicked_from", "page").len()
    links = links.filter(2 * pl.col("len") < pl.sum("len").over("page"))
    sources = {item.source for item in other_differences}
    for previous, source, _ in links.sort("len", "clicked_from", "page", descending=True).rows():
        targets = sorted({target for page, target in site.links if page == source} - {source})
        if targets and source not in sources:
            target = str(np.random.default_rng(seed).choice(targets))
            return SegmentDifference("device", "mobile", source, target, probability, previous)
    raise ValueError("every link leads to a page that has another difference")


def analyse_site(site, seed, visit_count=VISIT_COUNT):
    """Return the simulated requests of `site`, and their run."""
    requests = pl.concat(simulate(site, visit_count, seed))
    settings = {"analyses": ["audience"], "max_length": 1, "min_support": "50%"}
    if site.checkout:
        settings |= {"analyses": ["goals", "audience"], "goals": {"order": " ".join(FUNNEL)}}
    return requests, wum.analyse(io.BytesIO(format_log(requests)), **settings)


def count_wrong_labels(requests, run):
    """Return the sessions that start a person's visit, and those with a wrong channel or device."""
    entries = requests.filter(pl.col("clicked_from").is_null(), actor="person", kind="page")
    entries = entries.with_columns(start=pl.col("time").dt.truncate("1s").dt.cast_time_unit("us"))
    # The store hashes addresses, so sessions are matched by a start time that is unique in both.
    is_unique = pl.col("start").is_unique()
    matches = run["sessions"].filter(is_unique).join(entries.filter(is_unique), "start")
    wrong_counts = {
        f"wrong {name}": matches[name].ne_missing(matches[f"{name}_right"]).sum()
        for name in ("channel", "device")
    }
    return Counter({"matched": len(matches)} | wrong_counts)


def get_contrasts(run):
    rows = run["contrasts"].select("attribute", "value", "kind", "pages", pl.col("z") > 0).rows()
    return {(*row[:3], tuple(row[3]), row[4]) for row in rows}


def to_contrast(item):
    kind = "path" if item.previous else "step" if item.target else "exit"
    pages = tuple(filter(None, [item.previous, item.source, item.target]))
    return item.attribute, item.value, kind, pages, True


def print_results(seeds=SEEDS):
    totals, max_false_alarms = Counter(), 0
    for seed in seeds:
        # Long sessions convert more, so phones convert less without differing at the checkout.
        checkout = Checkout(0.04, length_exponent=1)
        site = replace(Site.generate(seed), differences=CONFOUNDERS)
        requests, run = analyse_site(site.add_checkout(checkout), seed)
        counts = count_wrong_labels(requests, run)
        counts["false alarms"] = len(false_alarms := get_contrasts(run))
        max_false_alarms = max(max_false_alarms, len(false_alarms))

        differences = choose_differences(site, seed)
        differences += (choose_path_difference(site, seed, differences),)
        site = replace(site, differences=CONFOUNDERS + differences)
        checkout = replace(checkout, mobile_completion_factor=0.5)
        contrasts = get_contrasts(analyse_site(site.add_checkout(checkout), seed)[1])
        expected = {*map(to_contrast, differences)}
        expected.add(("device", "mobile", "funnel", tuple(FUNNEL[:2]), True))
        counts.update(f"{kind} found" for _, _, kind, *_ in contrasts & expected)
        # Not completing the form is also an exit from its page.
        others = contrasts - expected - {("device", "mobile", "exit", (FUNNEL[0],), True)}
        counts["others listed"] = len(others)
        print(f"seed {seed}:", dict(counts), flush=True)
        print("  missed:", expected - contrasts, "extra:", others | false_alarms)
        totals.update(counts)
    print("total:", dict(totals), "most false alarms on a site:", max_false_alarms)


if __name__ == "__main__":
    print_results()
