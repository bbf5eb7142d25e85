"""Speculation Rules: the URLs that browsers should prefetch on each page.

A page's rules cannot depend on a visitor's history, so they use the first-order probability: the
share of the page's loads that led to each click. No higher-order model can improve on that.
"""

import polars as pl

from wum.config.settings import Settings
from wum.output.console import format_count, log
from wum.plugin.run import Run
from wum.prediction.safety import select_safe_steps
from wum.prediction.trails import MIN_VISITORS, build_trails, split_train_test

_MIN_STEP_VISITORS = 3
_PSEUDOCOUNT = 3  # Added to each page's loads, to shrink the probabilities of small samples.


def build_speculation_rules(run: Run, settings: Settings) -> pl.DataFrame:
    """Return each `page`'s `rules`, and its expected shares of `useful` and `wasted` prefetches."""
    page_loads = build_trails(run).filter(~pl.col("inferred")).drop_nulls("page")
    prefetches = _select_prefetches(page_loads, settings)
    log.info("%s", _format_summary(prefetches, page_loads, settings))
    pages = prefetches.group_by("page", maintain_order=True).agg(
        pl.first("views"), urls="url", useful=pl.mean("probability")
    )
    rule = pl.struct("urls", eagerness=pl.lit("immediate"))
    rules = pl.struct(prefetch=pl.concat_list(rule))
    return pages.select("page", "views", "useful", wasted=1 - pl.col("useful"), rules=rules)


def _select_prefetches(page_loads: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    page_visitors = page_loads.group_by("page").agg(page_visitors=pl.n_unique("visitor"))
    steps = page_loads.group_by("page", "clicked").agg(
        clicks=pl.len(), visitors=pl.n_unique("visitor")
    )
    # The share of visitors is an upper limit, so that one regular cannot make a step probable.
    probability = pl.min_horizontal(
        pl.col("clicks") / (pl.col("views") + _PSEUDOCOUNT),
        pl.col("visitors") / (pl.col("page_visitors") + _PSEUDOCOUNT),
    )
    probable_steps = (
        steps.with_columns(views=pl.sum("clicks").over("page"))
        .join(page_visitors, "page")
        .with_columns(probability=probability)
        .drop_nulls("clicked")
        .filter(pl.col("probability") >= settings.min_probability)
        .filter(pl.col("visitors") >= _MIN_STEP_VISITORS, pl.col("page_visitors") >= MIN_VISITORS)
    )
    is_multi_site = 2 * page_loads["page"].str.starts_with("/").sum() < len(page_loads)
    return select_safe_steps(probable_steps, settings.never_prefetch, is_multi_site).sort(
        "views", "page", "clicks", "clicked", descending=[True, False, True, False]
    )


def _format_summary(prefetches: pl.DataFrame, page_loads: pl.DataFrame, settings: Settings) -> str:
    if not page_loads.group_by("page").agg(pl.n_unique("visitor") >= MIN_VISITORS)["visitor"].any():
        return f"Too few visits to tell: no page has {MIN_VISITORS} visitors."
    if prefetches.is_empty():
        return (
            f"No safe URL follows a page with {MIN_VISITORS} visitors or more"
            f" {settings.min_probability:.0%} of the time."
        )
    useful_share = prefetches.select(pl.col("probability").dot("views") / pl.sum("views")).item()
    summary = (
        f"Rules for {format_count(prefetches['page'].n_unique(), 'page')}: expect"
        f" {useful_share:.0%} of prefetches to be useful and {1 - useful_share:.0%} wasted."
    )
    training_loads, test_loads = split_train_test(page_loads)
    training_prefetches = _select_prefetches(training_loads, settings)
    if prefetch_count := len(test_loads.join(training_prefetches, "page")):
        useful_count = len(test_loads.join(training_prefetches, ["page", "clicked"]))
        summary += (
            f" In a trial on the latest fifth of sessions, {useful_count:,} of"
            f" {prefetch_count:,} were useful ({useful_count / prefetch_count:.0%})."
        )
    return summary
