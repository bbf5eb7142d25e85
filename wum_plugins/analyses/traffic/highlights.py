"""The rows of the result tables that belong on the report's first screen."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import polars as pl

import wum

MIN_FAILURE_VISITORS = 3
_MIN_FACT_VISITORS = 10
_MIN_DOCUMENT_VISITORS = 30
_MIN_DOCUMENT_SHARE = 0.1
_MAX_DOCUMENT_ONWARD_SHARE = 0.25
MIN_ERROR_SHARE = 0.01
"""A page that fails for a smaller share of its visitors is only listed in `server_errors`."""
MIN_ASSET_FAILURE_SHARE = 0.01
"""An asset that a smaller share of all visitors miss is ranked with the advice."""
# Visitors have finished a task on these pages, so stopping there needs no fix.
_FINAL_PAGE_REGEX = (
    r"(?i)[/=_-](?:thank|success|confirm|complete|done\b|contact|log-?(?:in|out)|sign-?(?:in|out)"
    r"|download|unsubscribe)"
)

_IS_CURRENT = pl.col("ongoing") & (pl.col("visitors") >= MIN_FAILURE_VISITORS)


def list_failures(run: wum.Run) -> Iterator[wum.Highlight]:
    page_visitors = run["pages"].select(target="page", served="visitors")
    errors = run["server_errors"].join(page_visitors, "target", "left", maintain_order="left")
    is_frequent = pl.col("visitors") >= MIN_ERROR_SHARE * pl.col("served").fill_null(0)
    for target, visitors in errors.filter(_IS_CURRENT, is_frequent)["target", "visitors"].rows():
        yield wum.Highlight(
            kind="server error",
            pages=(target,),
            visitors=visitors,
            table="server_errors",
            level="failure",
        )
    for target, visitors in run["missing_assets"].filter(_IS_CURRENT)["target", "visitors"].rows():
        is_widespread = visitors >= MIN_ASSET_FAILURE_SHARE * run.about.visitors
        yield wum.Highlight(
            kind="missing asset",
            pages=(target,),
            visitors=visitors,
            table="missing_assets",
            level="failure" if is_widespread else "advice",
        )
    for target, visitors in run["broken_links"].filter(_IS_CURRENT)["target", "visitors"].rows():
        yield wum.Highlight(
            kind="broken link", pages=(target,), visitors=visitors, table="broken_links"
        )


def list_dead_ends(run: wum.Run) -> Iterator[wum.Highlight]:
    for table in ("dead_ends", "dead_entries"):
        pages = run[table].filter(~pl.col("page").str.contains(_FINAL_PAGE_REGEX))
        for page, stop_count in pages["page", "stops"].rows():
            yield wum.Highlight(kind="dead end", pages=(page,), visitors=stop_count, table=table)
    totals = run["totals"].row(0, named=True)
    visitor_count = totals["document_visitors"] or 0
    if (
        visitor_count >= max(_MIN_DOCUMENT_VISITORS, _MIN_DOCUMENT_SHARE * run.about.visitors)
        and totals["document_onward"] <= _MAX_DOCUMENT_ONWARD_SHARE * totals["document_entries"]
    ):
        yield wum.Highlight(kind="document exit problem", visitors=visitor_count, table="landings")


def list_facts(run: wum.Run) -> Iterator[wum.Highlight]:
    """Yield the entry page and the step that have the most visitors."""
    make_fact = partial(wum.Highlight, level="fact")
    if entry := _find_top_row(run["landings"]):
        pages = (entry["page"],)
        yield make_fact(
            kind="entry page", pages=pages, visitors=entry["visitors"], table="landings"
        )
    if run.about.has_reliable_journeys and (step := _find_top_row(run["steps"])):
        link = step["source"], step["target"]
        yield make_fact(kind="common step", pages=link, visitors=step["visitors"], table="steps")


def _find_top_row(table: pl.DataFrame) -> dict[str, Any] | None:
    index = table["visitors"].arg_max()
    row = None if index is None else table.row(index, named=True)
    return row if row and row["visitors"] >= _MIN_FACT_VISITORS else None
