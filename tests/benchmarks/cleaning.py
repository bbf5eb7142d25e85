"""Measure the precision and recall of the default filters on human clicks.

Run as `python -m benchmarks.cleaning`, with tests/ on the Python path.
"""

import polars as pl

from support import SHARED, capture_marked_rows
from wum.simulator import Site, simulate

BOT_FILTERS = ["scanners", "assetless", "automation", "speed", "crawls"]
SEARCH_ENGINE_PATTERN = r"^https?://[^/]*\b(google|bing|yahoo|ask|aol|baidu|yandex|duckduckgo)\."


def measure_simulated_site(seed, visits=20_000):
    true_requests = pl.concat(simulate(Site.generate(seed), visits, seed)).with_row_index("line")
    # Each line's index is carried in a field that no filter evaluates.
    log = true_requests.select(
        *("address", "method", "url", "status", "bytes", "referrer", "agent"),
        pl.col("time").dt.truncate("1s"),
        content_type=pl.format("text/plain; {}", "line"),
    )
    views = capture_marked_rows(log)[1]
    views = views.select(
        *("session", "gap", "inferred", "dropped"),
        seen="page",
        line=pl.col("content_type").str.extract(r"(\d+)").cast(pl.UInt32),
    ).join(true_requests, "line", maintain_order="left")

    views = views.filter(pl.col("dropped").ne_missing("reloads"))
    is_traffic = pl.col("dropped").is_null() | (pl.col("dropped") == "noise")
    follows_previous_view = (
        (pl.col("session").diff() == 0) & ~pl.col("gap") & is_traffic & is_traffic.shift()
    )
    steps = views.with_columns(source=pl.col("seen").shift()).filter(follows_previous_view)
    true_steps = steps.filter(actor="person", clicked_from=pl.col("source"), page=pl.col("seen"))
    clicks = true_requests.filter(
        pl.col("clicked_from").is_not_null(), pl.col("page").is_not_null(), actor="person"
    )
    bot_views = true_requests.filter(
        ~pl.col("actor").is_in(["person", "editor"]), kind="page", status=200
    )
    kept_views = views.filter(is_traffic, ~pl.col("inferred"))
    is_dropped = ~bot_views["line"].is_in(kept_views["line"].implode())
    is_browser_bot = bot_views["actor"] == "browser-bot"
    return {
        "steps that are real clicks": len(true_steps) / len(steps),
        "the same, without browser bots": len(true_steps) / (steps["actor"] != "browser-bot").sum(),
        "clicks kept": clicks["line"].is_in(true_steps["line"].implode()).mean(),
        "bot views dropped": is_dropped.filter(~is_browser_bot).mean(),
        "browser bot views dropped": is_dropped.filter(is_browser_bot).mean(),
    }


def measure_address_changes(seed, visits=20_000, days=28):
    """Move every tenth visit to a new address after a third of its pages, and score the merges."""
    requests = pl.concat(simulate(Site.generate(seed), visits, seed, days=days))
    is_page = pl.col("kind") == "page"
    is_moved = (
        (pl.col("actor") == "person")
        & (pl.col("visit") % 10 == 0)
        & (is_page.cum_sum() > (is_page.sum() + 2) // 3).over("visit")
    )
    new_address = pl.format("2001:db8:0:{}::{}", pl.col("visit") // 9999, pl.col("visit") % 9999)
    # The visit and whether it has moved are carried in a field that no filter evaluates.
    log = requests.with_columns(is_moved=is_moved).select(
        *("time", "method", "url", "status", "bytes", "referrer", "agent"),
        address=pl.when("is_moved").then(new_address).otherwise("address"),
        content_type=pl.format("text/plain; {} {}", "visit", "is_moved"),
    )
    hits = capture_marked_rows(log)[0].select(
        "visitor",
        visit=pl.col("content_type").str.extract(r"(\d+)"),
        is_moved=pl.col("content_type").str.ends_with("true"),
    )
    first_parts, later_parts = (hits.filter(is_moved=flag).unique() for flag in (False, True))
    merged_count = len(later_parts.join(first_parts, "visitor", "semi"))
    correct_count = len(later_parts.join(first_parts, ["visitor", "visit"], "semi"))
    return {
        "address changes merged": correct_count / len(later_parts),
        "merges that are correct": correct_count / merged_count,
    }


def compute_dropped_search_visitor_share(log):
    """Return the share of visitors from search engines that are classified as disguised bots."""
    hits, views = capture_marked_rows(log)
    undeclared_hits = hits.filter(pl.col("dropped").ne_missing("known-bots"))
    search_visitors = undeclared_hits.filter(
        pl.col("referrer").str.contains(SEARCH_ENGINE_PATTERN)
    )["visitor"].unique()
    drop_reasons = pl.concat(rows.select("visitor", "dropped") for rows in (hits, views))
    bot_visitors = drop_reasons.filter(pl.col("dropped").is_in(BOT_FILTERS))["visitor"]
    return search_visitors.is_in(bot_visitors.implode()).mean()


if __name__ == "__main__":
    for seed in range(20, 25):
        shares = measure_simulated_site(seed) | measure_address_changes(seed)
        print(seed, {name: f"{share:.1%}" for name, share in shares.items()})
    share = compute_dropped_search_visitor_share(SHARED / "logs/journal-2011.log.gz")
    print(f"journal's search visitors dropped as bots: {share:.1%}")
