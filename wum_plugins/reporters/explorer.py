"""The JSON data of the page explorer. Its figures are those of the tables `pages` and `steps`."""

from typing import Any

import polars as pl

import wum
from wum_plugins.reporters.base import TitleGetter
from wum_plugins.reporters.report import Report

Columns = dict[str, list[Any]]

_MAX_NEIGHBOURS = 7
_MAX_REFERRER_HOSTS = 4
_MAX_PREDICTIONS = 3
_MIN_PREDICTION_SAMPLE = 20
"""A prediction needs this many visitors to the page, and this many clicks from it."""
_MIN_STEP_VISITORS = 5


def build_explorer_data(
    report: Report, max_pages: int, get_title: TitleGetter
) -> tuple[list[str], Columns]:
    """Return the pages in the explorer, and the explorer's columns, which have a row for each."""
    from wum_reports.formatting import format_page_name, format_percent, format_title

    if "steps" not in report:
        return [], {}
    pages = report.table("pages").filter(pl.col("views") > 0).head(max_pages)
    pages = pages.select("page", "views", "visitors", "entries", "exits", "noise")
    pages = _join_neighbours(pages, report.table("steps"))
    top_sources = pl.col("host", "sessions").head(_MAX_REFERRER_HOSTS).name.prefix("source_")
    is_named_host = pl.col("host").ne_missing(wum.PRIVATE_SUFFIX)
    sources = report.table("sources").filter(is_named_host).group_by("page").agg(top_sources)
    pages = pages.join(sources, "page", "left", maintain_order="left")

    columns = pages.drop("to_visitors").cast({"noise": pl.UInt8}).to_dict(as_series=False)
    page_names = columns["page"]
    columns["page"] = [format_page_name(page) for page in page_names]
    columns["title"] = [format_title(get_title(page)) for page in page_names]
    columns["source_host"] = [
        hosts and [host and format_page_name(host) for host in hosts]
        for hosts in columns["source_host"]
    ]
    if not report.about.has_reliable_journeys:
        del columns["exits"]
        return page_names, columns

    # Percentages are formatted here, so that they are rounded as in the other sections.
    columns["exit_share"] = list(map(format_percent, columns["exits"], columns["views"]))
    columns["next_shares"] = [
        clicks and [format_percent(count, total) for count in clicks]
        for clicks, total in pages.select(_select_predicted_clicks(), "to_total").iter_rows()
    ]
    return page_names, columns


def _select_predicted_clicks() -> pl.Expr:
    """Return the first `to_clicks`, up to a step with too few visitors. Null for a small sample."""
    sample_size = pl.min_horizontal(pl.col("visitors", "to_total").fill_null(0))
    is_shared = pl.element().cum_min() >= _MIN_STEP_VISITORS
    step_count = pl.col("to_visitors").list.head(_MAX_PREDICTIONS).list.eval(is_shared).list.sum()
    predicted_clicks = pl.col("to_clicks").list.head(step_count)
    return pl.when(sample_size >= _MIN_PREDICTION_SAMPLE).then(predicted_clicks)


def _join_neighbours(pages: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Add the ids and counts of the top neighbours among `pages`, and the total of all clicks."""
    # Merged steps, and those of wum 0.1.0, have no visitor count.
    steps = steps.with_columns(visitors=pl.coalesce(pl.col("^visitors$"), "clicks"))
    neighbour_ids = pages.select(other="page", other_id=pl.row_index())
    for direction, page_column, neighbour_column in (
        ("from", "target", "source"),
        ("to", "source", "target"),
    ):
        edges = steps.rename({page_column: "page", neighbour_column: "other"})
        edges = edges.join(neighbour_ids, "other", "left", maintain_order="left")
        edges = edges.sort("clicks", descending=True, maintain_order=True)
        listed_edges = pl.col("other_id", "clicks", "visitors").filter(
            pl.col("other_id").is_not_null()
        )
        neighbours = edges.group_by("page").agg(
            listed_edges.head(_MAX_NEIGHBOURS).name.prefix(f"{direction}_"),
            pl.sum("clicks").alias(f"{direction}_total"),
        )
        pages = pages.join(neighbours, "page", "left", maintain_order="left")
    return pages.drop("from_visitors")
