"""The views of one partition, reduced to what detours are found from."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl

import wum
from wum_plugins.common.hit_queries import is_redirect
from wum_plugins.common.session_arrays import compute_offsets

NO_CLICK = 255
"""The `lookback` of a view that no link is known to have led to."""

# Between a form's submission or a redirect, and the request that it causes.
_MAX_RESPONSE_DELAY = timedelta(seconds=2)
_BEACON_STATUSES = [202, 204]
_OPTIONAL_SUFFIX = r"(?:/(?:index|default)\.\w+|/|\.\w{3,5})$"

_SESSION, _PAGE = pl.col("session"), pl.col("page")


def select_steps(views: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """Return `columns` of the logged and inferred views that count as traffic, without reloads.

    `source` is the page on which the view's link was clicked, or null if that is unknown.
    """
    is_traffic = wum.KEPT | pl.col("role").eq_missing("noise")
    is_reload = _PAGE.eq_missing(_PAGE.shift())
    is_start = _SESSION.ne_missing(_SESSION.shift()) | pl.col("gap") | ~(is_traffic | is_reload)
    follows_previous = pl.col("segment").eq_missing(pl.col("segment").shift())
    return (
        views.lazy()
        .with_columns(segment=is_start.cum_sum())
        .filter(is_traffic)
        .select(*columns, "page", "inferred", source=pl.when(follows_previous).then(_PAGE.shift()))
        .collect(engine="in-memory")
    )


@dataclass(frozen=True)
class PageViews:
    """The logged views of the sessions that have several, in click order.

    The columns of `rows` are:

    - `visitor`, and `url`, which is an index into `urls`.
    - `dwell`: the seconds until the session's next view, or null.
    - `lookback`: how many rows earlier the page with the clicked link is. If this page was viewed
      before that one, the distance to that view. It is NO_CLICK at the start of a session.
    - `is_first_view`: whether the session had not viewed the page before.
    - `is_response`: whether a form or a redirect led to the view.
    """

    rows: pl.DataFrame
    urls: pl.DataFrame
    """The distinct combinations of `page`, `path` and `query`."""

    @classmethod
    def from_partition(cls, hits: pl.DataFrame, views: pl.DataFrame) -> Self:
        steps = select_steps(views, "hit", "visitor", "session", "time", "path", "query")
        steps = steps.filter(_SESSION.eq(_SESSION.shift()) | _SESSION.eq(_SESSION.shift(-1)))
        steps = steps.hstack(_compute_lookbacks(steps)).filter(~pl.col("inferred"))
        url_codes, urls = wum.distinct(steps["page"], steps["path"], steps["query"])
        duration = pl.col("time").diff().shift(-1).dt.total_milliseconds() / 1000
        rows = steps.select(
            *("visitor", "lookback", "is_first_view"),
            url=pl.Series(url_codes, dtype=pl.UInt32),
            dwell=pl.when(_SESSION.eq(_SESSION.shift(-1))).then(duration.cast(pl.Float32)),
            is_response=_find_responses(hits, steps),
        )
        return cls(rows, urls)

    @classmethod
    def merge_partitions(cls, parts: Sequence[Self], pages: pl.DataFrame) -> Self:
        """Concatenate `parts`, and add `page` to `rows`. Every `page` becomes an id in `pages`."""
        all_urls = pl.concat(part.urls for part in parts)
        url_codes, urls = wum.distinct(*all_urls)
        page_ids = pages.select("page").with_row_index()
        urls = urls.join(page_ids, "page", "left", maintain_order="left")
        urls = urls.select("path", "query", page="index")
        offsets = compute_offsets(np.array([len(part.urls) for part in parts]))
        rows = pl.concat(
            part.rows.with_columns(url=url_codes[offset + part.rows["url"].to_numpy()])
            for part, offset in zip(parts, offsets[:-1], strict=True)
        )
        return cls(rows.with_columns(urls["page"].gather(rows["url"])), urls)


def _compute_lookbacks(steps: pl.DataFrame) -> pl.DataFrame:
    """Return `lookback` and `is_first_view` for each of `steps`."""
    is_inferred, page_codes = steps["inferred"].to_numpy(), wum.Coded.from_series(steps["page"])
    first_rows = wum.firsts(steps["session"].to_numpy(), page_codes.codes)
    indices = np.cumsum(~is_inferred) - 1
    # A page that was only inferred was viewed before the session.
    first_indices = np.where(is_inferred[first_rows], -NO_CLICK, indices[first_rows])
    source_indices = np.roll(np.where(is_inferred, first_indices, indices), 1)
    lookbacks = np.minimum(indices - np.minimum(source_indices, first_indices), NO_CLICK)
    lookbacks[steps["source"].is_null().to_numpy()] = NO_CLICK
    is_first_view = first_rows == np.arange(len(steps))
    return pl.DataFrame({"lookback": lookbacks.astype(np.uint8), "is_first_view": is_first_view})


def _find_responses(hits: pl.DataFrame, steps: pl.DataFrame) -> pl.Series:
    """Return whether each of `steps` follows a form's submission, or a redirect from another page.

    A form posts to its own page or just before the view. A redirect that only corrects a URL's
    scheme, case or suffix leads to the page that the link names.
    """
    is_post = hits["method"].eq_missing("POST") & ~hits["status"].is_in(_BEACON_STATUSES)
    is_cause = is_post.fill_null(False) | is_redirect(hits["status"])
    causes = hits.select("hit", "visitor", "time", "path", is_post=is_post).filter(is_cause)
    next_rows = steps["hit"].cum_max().search_sorted(causes["hit"])
    causes = causes.with_columns(row=next_rows).filter(pl.col("row").is_between(1, len(steps) - 1))
    next_views = steps.select("visitor", "time", "path")[causes["row"]]
    cause_paths, next_paths, previous_paths = (
        wum.per_value(_normalize_paths, paths)
        for paths in (causes["path"], next_views["path"], steps["path"][causes["row"] - 1])
    )
    is_immediate = next_views["time"] - causes["time"] <= _MAX_RESPONSE_DELAY
    is_submission = causes["is_post"] & (is_immediate | (cause_paths == previous_paths))
    is_match = is_submission | (is_immediate & (cause_paths != next_paths))
    rows = causes["row"].filter(is_match & (causes["visitor"] == next_views["visitor"]))
    return pl.repeat(False, len(steps), eager=True).scatter(rows, True)


def _normalize_paths(paths: pl.Series) -> pl.Series:
    return paths.str.to_lowercase().str.replace(_OPTIONAL_SUFFIX, "")
