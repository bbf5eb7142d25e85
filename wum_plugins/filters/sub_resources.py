"""Embedded resources without a static extension, classified per URL shape.

A shape is a path in which `*` replaces each token that contains a digit. One script, such
as `/index.php`, may serve both pages and images, so its shapes include the query.
"""

from datetime import timedelta

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum.jit.types import IntArray
from wum_plugins.common.hit_queries import (
    compute_delays,
    is_asset,
    is_redirect,
    is_referrer,
    make_row_mask,
    match_values,
    match_visitors,
    select_kept_hits,
)
from wum_plugins.common.url_types import is_document
from wum_plugins.common.wording import format_list

_MAX_IMMEDIATE_DELAY = timedelta(seconds=2)
_MIN_CLICK_DELAY = timedelta(seconds=5)

_MIN_LINKED_HITS, _MIN_LINKED_VISITORS = 5, 3
_MIN_IMMEDIATE_SHARE, _MAX_CLICKED_SHARE, _MAX_EXTERNAL_SHARE = 0.6, 0.05, 0.05
_MAX_REFERRING_SHARE, _MIN_BACKGROUND_SHARE, _MIN_BACKGROUND_HITS = 0.01, 0.5, 20
_MIN_BURST_SHARE, _MIN_BURST_HITS = 0.9, 20
_MIN_IMMEDIATE_PDF_SHARE = 0.3  # Pages that embed a PDF often link to it too.

_PAGE_COLUMNS = ("visitor", "time", "path", "query", "status", "routed", "internal", "parent")
_FRONT_CONTROLLER_REGEX = r"(?i)^/$|/(?:index|default)\.(?:php|aspx?|jsp|cfm|cgi)$"
_PDF_REGEX = r"(?i)\.pdf$"
# A path segment or a parameter that suggests a generated image, and a parameter that names one.
_IMAGE_NAME_REGEX = (
    r"(?i)(?:^|[/=&])(?:\w*(?:[ck]aptcha|securimage|(?:check|verify|valid(?:ate)?|qr|bar)_?code)\w*"
    r"|(?:get|show|view|php|tim)?_?(?:image|img|thumb(?:nail)?|avatar)s?|resize)(?:[/.=&]|$)"
    r"|=[^&]*\.(?:png|jpe?g|gif|webp|avif|svg)(?:&|$)"
)


class SubResourceFilter(wum.Learner, wum.HitFilter):
    """Images, frames and background calls that have no telling extension, judged by URL shape."""

    name = "sub-resources"
    role = "asset"
    uses = ("internal", "parent", "routed", "evidence")
    lasting = True
    shapes: wum.Learned[list[str]] = Field(
        None, description="Paths to drop, with * for each token that has a digit. Default: learn."
    )

    def keep(self, hits: pl.DataFrame) -> wum.Column:
        if not (shapes := self.shapes):
            return pl.lit(True)
        pages = select_kept_hits(hits, *_PAGE_COLUMNS)

        def match_shapes(hit_shapes: pl.Series) -> pl.Series:
            return hit_shapes.is_in(shapes) | _strip_queries(hit_shapes).is_in(shapes)

        matches_shape = wum.per_value(match_shapes, _compute_shapes(pages))
        delays = compute_delays(hits, pages)
        matches = pages.with_columns(delay=delays).filter(matches_shape)
        is_page = make_row_mask(hits, _find_opened_pdfs(matches))
        is_page |= hits["evidence"].is_not_null() | _is_click_source(hits, pages, delays)
        return ~make_row_mask(hits, matches["hit"]) | is_page

    def summarise(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Count each shape's hits by signal. A hit is `linked` if it has a parent."""
        pages = select_kept_hits(rows, "evidence", *_PAGE_COLUMNS)
        pages = wum.rows_where(pages, pages["evidence"].ne_missing("prefetch"))
        hit_shapes = _compute_shapes(pages).alias("shape")
        shapes = wum.Coded.from_series(hit_shapes)
        parent_rows, row_indices = pages["parent"], np.arange(len(pages), dtype=np.uint32)
        is_linked, in_burst = parent_rows.is_not_null(), _is_in_burst(rows, pages)
        delays = compute_delays(rows, pages)
        is_browser = match_visitors(rows, rows["visitor"].filter(is_asset(rows)))[pages["hit"]]
        shape_keys = 2 * shapes.codes + is_linked.to_numpy()
        first_row_by_visitor = wum.firsts(pages["visitor"].to_numpy(), shape_keys)
        url_codes, _ = wum.distinct(pages["path"], hit_shapes)
        first_row_by_parent = wum.firsts(parent_rows.fill_null(0).to_numpy(), url_codes)
        is_polled = is_linked & pl.Series(first_row_by_parent != row_indices)
        signal_masks = {
            "linked": is_linked,
            "linked_visitors": is_linked & pl.Series(first_row_by_visitor == row_indices),
            "linked_burst": is_linked & in_burst,
            "polled": is_polled,
            "immediate": delays <= _MAX_IMMEDIATE_DELAY,
            "first_immediate": (delays <= _MAX_IMMEDIATE_DELAY) & ~is_polled,
            "image_query": match_values(pages["query"], _IMAGE_NAME_REGEX),
            "referring": is_referrer(rows, pages),
            "clicked": _is_click_source(rows, pages, delays)[pages["hit"]],
            "external": ~pages["internal"],
            "browser": is_browser,
            "browser_burst": is_browser & in_burst,
        }
        parent_paths = rows["path"].alias("source")[parent_rows.drop_nulls()]
        _, shape_source_pairs = wum.distinct(
            pl.Series("shape", shapes.codes).filter(is_linked), parent_paths
        )
        source_ranges = shape_source_pairs.group_by("shape").agg(
            min_source=pl.min("source"), max_source=pl.max("source")
        )
        signal_counts = {
            signal: _count_by_value(shapes, mask) for signal, mask in signal_masks.items()
        }
        return (
            pl.DataFrame(signal_counts | {"hits": np.bincount(shapes.codes)})
            .with_row_index("shape")
            .join(source_ranges, "shape", "left", maintain_order="left")
            .with_columns(shape=shapes.values)
        )

    def decide(self, summaries: list[pl.DataFrame]) -> wum.Decision:
        totals = (
            pl.concat(summaries)
            .group_by("shape")
            .agg(
                pl.exclude("min_source", "max_source").sum(),
                has_several_sources=pl.min("min_source") != pl.max("max_source"),
            )
            .drop_nulls("shape")
            .sort("hits", "shape", descending=[True, False])
        )
        shape = pl.col("shape")
        is_download = is_document(totals["shape"])
        is_part = _classify_by_referrers() if totals["linked"].sum() else _classify_by_timing()
        resource_shapes = totals.filter(
            (is_part & ~is_download & ~shape.str.ends_with("/"))
            | (_classify_generated_images() & ~is_download)
            | (_classify_embedded_pdfs() & shape.str.contains(_PDF_REGEX))
        )["shape"]
        # A shape without a query matches every query, so it must not cover a page's shape.
        page_shapes = totals["shape"].filter(~totals["shape"].is_in(resource_shapes.implode()))
        covers_page = resource_shapes.is_in(_strip_queries(page_shapes).implode())
        shapes = resource_shapes.filter(~covers_page).to_list()
        formatted_shapes = format_list(shapes)
        note = (
            f"Took {formatted_shapes} for parts of other pages, which browsers fetch by themselves."
        )
        return wum.Decision({"shapes": shapes}, note if shapes else "")


def _classify_by_referrers() -> pl.Expr:
    """Return whether each shape is embedded in its parent or requested in the background."""
    hit_count, linked_count = pl.col("hits"), pl.col("linked")
    # A prefetched page or a redirect's target is also immediate, but visitors click its links.
    is_embedded = (
        (pl.col("immediate") >= _MIN_IMMEDIATE_SHARE * linked_count)
        & (pl.col("clicked") <= _MAX_CLICKED_SHARE * linked_count)
        & ((pl.col("external") <= _MAX_EXTERNAL_SHARE * hit_count) | pl.col("has_several_sources"))
    )
    # An exit page with cached assets is never a referrer either, but is not in a burst or polled.
    burst_count = pl.col("linked_burst")
    is_background = (linked_count >= _MIN_BACKGROUND_HITS) & _is_mostly_in_background()
    # Fewer hits suffice if nearly all are in a burst, and most hits for pages are not.
    is_page = ~_is_never_referrer()
    is_background |= (burst_count >= _MIN_BURST_SHARE * linked_count) & (
        2 * (burst_count * is_page).sum() < (linked_count * is_page).sum()
    )
    return (is_embedded | (is_background & _is_never_referrer())) & _has_timing_evidence()


def _classify_generated_images() -> pl.Expr:
    """Return whether each shape has both the name and the timing of an image, at any hit count."""
    has_image_name = pl.col("shape").str.contains(_IMAGE_NAME_REGEX) | (
        2 * pl.col("image_query") > pl.col("hits")
    )
    is_in_burst = pl.col("browser_burst") > _MIN_BACKGROUND_SHARE * pl.col("browser")
    return has_image_name & _is_never_referrer() & (is_in_burst | _is_mostly_in_background())


def _classify_embedded_pdfs() -> pl.Expr:
    """Return whether each shape often loads with its parent, ignoring later range requests."""
    load_count, immediate_count = pl.col("linked") - pl.col("polled"), pl.col("first_immediate")
    return (
        (immediate_count >= _MIN_IMMEDIATE_PDF_SHARE * load_count)
        & (immediate_count >= _MIN_LINKED_VISITORS)
        & _has_timing_evidence()
    )


def _is_never_referrer() -> pl.Expr:
    return pl.col("referring") <= _MAX_REFERRING_SHARE * pl.col("hits")


def _is_mostly_in_background() -> pl.Expr:
    background_count = pl.max_horizontal("linked_burst", "polled")
    return (background_count > 0) & (background_count >= _MIN_BACKGROUND_SHARE * pl.col("linked"))


def _has_timing_evidence() -> pl.Expr:
    """Return whether each shape has enough linked hits, in a log where not all are immediate."""
    return (
        (pl.col("linked") >= _MIN_LINKED_HITS)
        & (pl.col("linked_visitors") >= _MIN_LINKED_VISITORS)
        & (pl.sum("immediate") < pl.sum("linked"))
    )


def _classify_by_timing() -> pl.Expr:
    """Return whether each shape's burst share reaches _MIN_BURST_SHARE and the log's does not."""
    burst_count, browser_count = pl.col("browser_burst"), pl.col("browser")
    return (
        (burst_count >= _MIN_BURST_HITS)
        & (burst_count >= _MIN_BURST_SHARE * browser_count)
        & (burst_count.sum() < _MIN_BURST_SHARE * browser_count.sum())
    )


def _compute_shapes(pages: pl.DataFrame) -> pl.Series:
    def mask_tokens(paths: pl.Series, queries: pl.Series) -> pl.Series:
        masked_paths = paths.str.replace_all(r"[^/.-]*\d[^/.-]*(?:-[^/.-]*\d[^/.-]*)*", "*")
        masked_queries = queries.str.replace_all(r"[^&=]*[\d./][^&=]*", "*")
        return masked_paths + ("?" + masked_queries).fill_null("")

    # A router's query selects a representation of the same page.
    is_routed = pages["routed"].fill_null(False)
    has_query_shape = match_values(pages["path"], _FRONT_CONTROLLER_REGEX) & ~is_routed
    queries = pages.select(pl.when(has_query_shape).then("query")).to_series()
    return wum.per_value(mask_tokens, pages["path"], queries)


def _strip_queries(shapes: pl.Series) -> pl.Series:
    return shapes.str.replace(r"\?.*", "")


def _find_opened_pdfs(pages: pl.DataFrame) -> pl.Series:
    """Return the `hit` of each PDF in `pages` that a visitor opened, rather than a page embedded.

    A viewer follows its first request with range requests, which may have no `parent`.
    """
    delay = pl.col("delay")
    was_embedded = (delay <= _MAX_IMMEDIATE_DELAY).any().over("visitor", "path")
    is_click = (delay > _MIN_CLICK_DELAY) & pl.col("status").ne_missing(206)
    is_opened = ~was_embedded | (is_click | ~pl.col("internal")).fill_null(False)
    is_pdf = match_values(pages["path"], _PDF_REGEX)
    return pages.filter(is_pdf).select(pl.col("hit").filter(is_opened)).to_series()


def _is_in_burst(hits: pl.DataFrame, pages: pl.DataFrame) -> pl.Series:
    """Return whether each page follows a non-redirect hit within _MAX_IMMEDIATE_DELAY."""
    previous_rows = pages["hit"].clip(1) - 1
    has_previous = pl.Series(~wum.run_starts(hits["visitor"].to_numpy()))[pages["hit"]]
    is_immediate = pages["time"] - hits["time"][previous_rows] <= _MAX_IMMEDIATE_DELAY
    return is_immediate & has_previous & ~is_redirect(hits["status"][previous_rows])


def _is_click_source(hits: pl.DataFrame, pages: pl.DataFrame, delays: pl.Series) -> pl.Series:
    """Return whether each hit is the parent of a page whose delay exceeds _MIN_CLICK_DELAY."""
    return make_row_mask(hits, pages["parent"].filter(delays > _MIN_CLICK_DELAY))


def _count_by_value(column: wum.Coded, mask: pl.Series) -> IntArray:
    codes = pl.Series(column.codes).filter(mask).to_numpy()
    return np.bincount(codes, minlength=len(column.values))
