"""Parts of a page that a script loads later, such as comments that appear on scrolling.

They are grouped by name, the last segment of the path, because each page may have its own.
"""

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import is_referrer, make_row_mask, select_kept_hits
from wum_plugins.common.url_types import is_document
from wum_plugins.common.wording import format_list

_MIN_VISITORS = 5
_MAX_REFERRING_SHARE, _MAX_UNLINKED_SHARE = 0.01, 0.05
_MIN_STAY_SHARE = 0.4
_MIN_SITE_REFERRING_SHARE = 0.6


class FragmentFilter(wum.Learner, wum.HitFilter):
    """Parts of pages that scripts load, which no request ever names as its referrer."""

    name = "fragments"
    role = "asset"
    uses = ("internal", "parent")
    lasting = True
    names: wum.Learned[list[str]] = Field(
        None, description="Last path segments to drop, with * for each number. Default: learn."
    )

    def keep(self, hits: pl.DataFrame) -> wum.Column:
        if not (names := self.names):
            return pl.lit(True)
        pages = select_kept_hits(hits, "path", "parent")
        has_name = wum.per_value(lambda paths: _extract_names(paths).is_in(names), pages["path"])
        is_fragment = has_name & pages["parent"].is_not_null() & ~is_referrer(hits, pages)
        return ~make_row_mask(hits, pages["hit"].filter(is_fragment))

    def summarise(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Count each name's hits. One `stays` if a later page has the same parent."""
        pages = select_kept_hits(rows, "visitor", "path", "parent").drop_nulls()
        reversed_parents = pages["parent"].to_numpy()[::-1]
        last_rows = wum.firsts(np.zeros(len(pages), np.int64), reversed_parents)
        linked_counts = (
            pages.with_columns(
                name=wum.per_value(_extract_names, pages["path"]),
                referring=is_referrer(rows, pages),
                stays=(last_rows != np.arange(len(pages)))[::-1],
            )
            .group_by("name")
            .agg(pl.sum("referring", "stays"), linked=pl.len(), visitors=pl.n_unique("visitor"))
            .cast({"name": pl.String})
        )
        # Search engines and bookmarks lead to a real page, so the requests of bots count too.
        is_unlinked = ~rows["internal"].fill_null(False) & rows["role"].ne_missing("error")
        paths = wum.count_by(wum.rows_where(rows.select("path"), is_unlinked), "unlinked")
        unlinked_counts = paths.select("unlinked", name=_extract_names(paths["path"]))
        return pl.concat([linked_counts, unlinked_counts], how="diagonal")

    def decide(self, summaries: list[pl.DataFrame]) -> wum.Decision:
        totals = pl.concat(summaries).drop_nulls("name").group_by("name").sum()
        linked, referring = pl.col("linked"), pl.col("referring")
        is_never_referrer = referring <= _MAX_REFERRING_SHARE * linked
        # If few pages load an asset, a real page is often never a referrer either.
        site_share = referring.sum() / linked.filter(~is_never_referrer).sum()
        fragments = totals.filter(
            is_never_referrer,
            site_share.fill_nan(0) >= _MIN_SITE_REFERRING_SHARE,
            pl.col("visitors") >= _MIN_VISITORS,
            pl.col("unlinked") <= _MAX_UNLINKED_SHARE * linked,
            pl.col("stays") >= _MIN_STAY_SHARE * linked,
        )
        names = fragments.sort("linked", "name", descending=[True, False])["name"].to_list()
        note = f"Took paths that end in {format_list(names)} for parts of other pages."
        return wum.Decision({"names": names}, note if names else "")


def _extract_names(paths: pl.Series) -> pl.Series:
    """Return the end of each path, from its last segment with a letter. Documents get null."""
    names = paths.str.extract(r"(/[^/]*[^/\d][^/]*[/\d]*|/[/\d]*)$").str.replace_all(r"\d+", "*")
    return names.set(is_document(paths), None)
