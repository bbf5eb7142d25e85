"""Reducing each partition's marked views to one table of pages and one of sessions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from wum.columnar.arrays import count_rows_and_groups, resolve_id_lists, run_starts
from wum.columnar.dictionary_encoding import Coded
from wum.columnar.frames import rows_where
from wum.columnar.threads import threaded
from wum.disclosure.evidence import summarise_urls
from wum.jit.types import IntArray
from wum.partitions.partition import Partition
from wum.paths.steps import find_submissions, merge_gaps
from wum.pipeline.proxy_detection import ClientSummary
from wum.pipeline.span import compute_span, summarise_times
from wum.plugin.notes import Reason
from wum.plugin.schemas import IDS, IS_TRAFFIC, KEPT
from wum.plugin.stages import ViewFilter

_IS_UNMINED_STEP = pl.col("is_traffic") & pl.col("leaves_gap")
_IS_STEP = KEPT | _IS_UNMINED_STEP


@dataclass(frozen=True)
class Traffic:
    """The sessions and counts of one partition or, once merged, of all partitions."""

    pages: pl.DataFrame
    sessions: pl.DataFrame
    """Its `pages` column holds row indices into `pages`."""

    line_counts: Counter[str]
    visitor_counts: Counter[str]
    """`line_counts` and `visitor_counts` are keyed by ledger reason."""

    span: pl.DataFrame
    """The result of `summarise_times` or, once merged, of `compute_span`."""

    clients: ClientSummary

    url_summaries: list[pl.DataFrame]
    """The result of `summarise_urls` for each partition."""


def summarise_traffic(
    partition: Partition,
    filters: Sequence[ViewFilter],
    visitor_setting: str,
    attributes: Sequence[str],
) -> Traffic:
    """Summarise one `partition`. `visitor_setting` is `Settings.visitor`.

    `attributes` are the columns of the views that are copied to the sessions.
    """
    coded_pages = Coded.from_series(partition.views["page"])
    views = partition.views.select(
        *("visitor", "session", "time", "dropped", "role", "gap", "inferred"),
        row=pl.row_index(),
        page=coded_pages.codes,
        is_traffic=IS_TRAFFIC,
        leaves_gap=_is_dropped_by([component.name for component in filters if component.leave_gap]),
    )
    is_logged = ~views["inferred"]
    logged_views = rows_where(views.select("visitor", "dropped", "role"), is_logged)
    traffic_views = rows_where(
        views.select("visitor", "session", "page", "time"), is_logged & views["is_traffic"]
    )
    line_counts, visitor_counts = _count_by_reason(partition.hits, logged_views)
    hit_time = pl.col("time")
    if Reason.OUTSIDE_PERIOD in line_counts:
        hit_time = hit_time.filter(~_is_dropped_by([Reason.OUTSIDE_PERIOD]))
    visitors = traffic_views["visitor"].filter(run_starts(traffic_views["visitor"].to_numpy()))
    submissions = find_submissions(partition.hits, partition.views)
    sessions = _build_sessions(views)
    for columns in (
        _list_steps(views, coded_pages.values, submissions),
        _select_attributes(partition.views, attributes),
    ):
        sessions = sessions.join(columns, "session", "left", maintain_order="left")
    return Traffic(
        pages=_count_page_traffic(traffic_views, coded_pages.values),
        line_counts=line_counts,
        visitor_counts=visitor_counts,
        span=summarise_times(traffic_views["time"], partition.hits.select(hit_time).to_series()),
        clients=ClientSummary.from_partition(partition),
        url_summaries=[summarise_urls(partition.hits, visitors, visitor_setting)],
        sessions=sessions.drop("session"),
    )


def _select_attributes(views: pl.DataFrame, attributes: Sequence[str]) -> pl.DataFrame:
    """Return `session` and the columns `attributes`, with one row per session of `views`."""
    return views.select("session", *attributes)[_find_session_starts(views["session"])]


def merge_traffic(parts: Sequence[Traffic]) -> Traffic:
    """Merge `parts` into a result that does not depend on the partitioning."""
    page_totals = pl.concat(part.pages for part in parts).group_by("page").sum()
    mined_pages = pl.concat(
        part.pages["page"].gather(part.sessions["pages"].explode().drop_nulls().unique())
        for part in parts
    )
    pages = page_totals.filter((pl.col("views") > 0) | pl.col("page").is_in(mined_pages.implode()))
    pages = pages.sort("views", "page", descending=[True, False])
    page_ids = pages.select("page").with_row_index("id")

    def renumber_pages(part: Traffic) -> pl.DataFrame:
        new_ids = part.pages.join(page_ids, "page", "left", maintain_order="left")["id"]
        sessions = part.sessions.with_columns(resolve_id_lists(part.sessions["pages"], new_ids))
        has_time = pl.col("start").is_not_null()
        return sessions.with_columns(path_hash=pl.when(has_time).then(pl.col("pages").hash()))

    # `visitor` depends on the store's key, so it is only the last tie-breaker.
    sessions = pl.concat(threaded(renumber_pages, parts))
    sessions = sessions.sort("start", "end", "path_hash", "visitor").drop("path_hash")
    sessions = sessions.cast({pl.Categorical: pl.String})
    return Traffic(
        pages=pages,
        sessions=sessions,
        line_counts=sum((part.line_counts for part in parts), Counter[str]()),
        visitor_counts=sum((part.visitor_counts for part in parts), Counter[str]()),
        span=compute_span([part.span for part in parts]),
        clients=ClientSummary.merge([part.clients for part in parts]),
        url_summaries=[summary for part in parts for summary in part.url_summaries],
    )


def _is_dropped_by(reasons: list[str]) -> pl.Expr:
    labels = pl.Series(reasons, dtype=pl.Categorical)
    return pl.col("dropped").is_in(labels.implode()).fill_null(False)


def _find_session_starts(sessions: pl.Series) -> IntArray:
    return np.flatnonzero(run_starts(sessions.to_numpy()))


def _count_by_reason(hits: pl.DataFrame, views: pl.DataFrame) -> tuple[Counter[str], Counter[str]]:
    """Return the line counts and visitor counts. A kept hit is counted through its view."""
    line_counts, visitor_counts = Counter[str](), Counter[str]()
    for rows, default_reason in [(hits, None), (views, Reason.MINED)]:
        undecided_label = pl.Series([str(Reason.UNDECIDED)], dtype=pl.Categorical)
        is_undecided = rows["role"].eq_missing("undecided")
        reasons = Coded.from_series(undecided_label.zip_with(is_undecided, rows["dropped"]))
        visitors = rows["visitor"].to_numpy()
        counts = count_rows_and_groups(visitors, reasons.codes, len(reasons.values))
        for reason, line_count, visitor_count in zip(reasons.values, *counts, strict=True):
            if reason := reason or default_reason:
                line_counts[reason] += int(line_count)
                visitor_counts[reason] += int(visitor_count)
    return line_counts, visitor_counts


def _count_page_traffic(views: pl.DataFrame, page_names: pl.Series) -> pl.DataFrame:
    page_ids, starts = views["page"].to_numpy(), _find_session_starts(views["session"])
    counts = [
        *count_rows_and_groups(views["visitor"].to_numpy(), page_ids, len(page_names)),
        *(np.bincount(page_ids[rows], minlength=len(page_names)) for rows in (starts, starts - 1)),
    ]
    schema = dict.fromkeys(["views", "visitors", "entries", "exits"], pl.UInt32)
    return page_names.to_frame().hstack(pl.DataFrame(counts, schema))


def _build_sessions(views: pl.DataFrame) -> pl.DataFrame:
    """Return one row per session. A null in `pages` is a gap, which no sequence may span."""
    is_countable = _IS_STEP & ~pl.col("inferred")
    session_ids = views["session"].to_numpy()
    if not (is_counted := views.select(is_countable).to_series()).all():
        has_counted_view = np.zeros(session_ids.max(initial=0) + 1, bool)
        has_counted_view[views["session"].filter(is_counted).to_numpy()] = True
        views = views.filter(Coded(pl.Series(has_counted_view), session_ids).decode_rows())

    clicks, starts = _list_clicks(views, KEPT), _find_session_starts(views["session"])
    return pl.DataFrame(
        {
            "session": views["session"][starts],
            "visitor": views["visitor"][starts],
            "start": views["time"][starts],
            "end": views["time"][np.append(starts, len(views))[1:] - 1],
            "pages": clicks.group_by("session", maintain_order=True).agg("page")["page"],
            "inferred": _list_flagged_offsets(clicks["inferred"], clicks["session"]),
        }
    )


def _list_steps(
    views: pl.DataFrame, page_names: pl.Series, submissions: pl.DataFrame
) -> pl.DataFrame:
    """Return the `steps` of each `session` that has a submission or a view that is not mined."""
    session_ids = pl.concat(
        [
            views["session"].filter(views.select(_IS_UNMINED_STEP).to_series()),
            submissions["session"],
        ]
    )
    views = views.filter(pl.col("session").is_in(session_ids.implode()))
    clicks = _list_clicks(views, _IS_STEP)
    clicks = clicks.with_columns(page=page_names.cast(pl.String)[clicks["page"]])
    steps = pl.concat([clicks.cast({"row": pl.Int64}), submissions.with_columns(inferred=False)])
    steps = steps.sort("row", maintain_order=True)
    return steps.group_by("session").agg(steps=pl.struct("page", "inferred"))


def _list_clicks(views: pl.DataFrame, is_listed: pl.Expr) -> pl.DataFrame:
    """Return a row for each view that `is_listed`, and one with a null `page` for each gap."""
    # View i has two optional output slots: 2i for a gap, and 2i + 1 for its page.
    is_gap = pl.col("gap") | (pl.col("leaves_gap") & ~is_listed)
    slot_flags = views.select(gap=is_gap, page=is_listed)
    slots = np.flatnonzero(slot_flags.to_numpy(order="c")).astype(np.uint32)
    is_page = pl.Series((slots & 1).astype(bool))
    clicks = views.select("session", "row", "page", "inferred")[slots >> 1].select(
        pl.col("session").set_sorted(),
        "row",
        page=pl.when(is_page).then(pl.col("page")),
        inferred=is_page & pl.col("inferred"),
    )
    return merge_gaps(clicks)


def _list_flagged_offsets(flags: pl.Series, sessions: pl.Series) -> pl.Series:
    """Return, for each session, the offsets within it of the rows where `flags` is True."""
    starts, rows = _find_session_starts(sessions), flags.arg_true().to_numpy()
    session_indices = starts.searchsorted(rows, "right") - 1
    offsets = (rows - starts[session_indices]).astype(np.uint32)
    flagged_rows = pl.DataFrame({"session": session_indices, "offset": offsets})
    session = pl.col("session").set_sorted()
    offset_lists = flagged_rows.group_by(session, maintain_order=True).agg("offset")
    list_indices = np.zeros(len(starts), np.uint32)  # Index 0 is the empty list.
    list_indices[offset_lists["session"].to_numpy()] = np.arange(len(offset_lists)) + 1
    lists = pl.concat([pl.Series("offset", [[]], IDS), offset_lists["offset"]], rechunk=True)
    return lists[list_indices]
