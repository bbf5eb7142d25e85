"""Sessionization that verifies each step against the referrer."""

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import extract_referrer_paths, is_redirect
from wum_plugins.common.url_types import is_document
from wum_plugins.sessionizers.window import WindowSessionizer

_MIN_PARENT_SHARE = 0.01
_STRICT_NOTE = "Followed referrers, so that going Back or using tabs adds no false step."
_LOG_ORDER_NOTE = "Referrers do not show the clicks on this site, so log order stands in for them."
_INSTANT_NOTE = (
    "A script makes most pages their own referrer, so log order stands in for those clicks."
)


class ReferrerSessionizer(wum.Learner, WindowSessionizer):
    """Counts only the steps that referrers bear out.

    After the Back button or a tab switch, it inserts the referring page as an inferred view
    (Cooley's path completion). It marks an unknown step as a gap.
    """

    name = "referrer"
    uses = ("internal", "parent", "evidence")
    strict: wum.Learned[bool] = Field(
        None, description="Treat a missing referrer as a gap. Default: if the log has referrers."
    )
    instant: wum.Learned[bool] = Field(
        None, description="Treat a page that is its own referrer as a click. Default: if most are."
    )

    def sessionize(self, hits: pl.DataFrame) -> pl.DataFrame:
        views = super().sessionize(hits)
        views = views.with_columns(
            hits.select("page", "parent", "internal", "agent", "evidence")[views["hit"]]
        )
        source_rows = views["parent"]
        # Some browsers send a redirecting URL as the referrer. Use the redirect's parent instead.
        is_redirected = is_redirect(hits["status"][source_rows])
        source_rows = hits["parent"][source_rows].zip_with(is_redirected, source_rows)
        source_rows = _replace_dropped_sources(hits, views, source_rows)
        views = views.with_columns(
            source=source_rows,
            source_page=hits["page"][source_rows],
            source_kept=hits["dropped"][source_rows].is_null() & source_rows.is_not_null(),
            previous=pl.when(pl.col("session").diff() == 0).then(pl.col("page").shift()),
        )
        page, previous_page, source_page = pl.col("page"), pl.col("previous"), pl.col("source_page")
        follows_source = (previous_page == source_page).fill_null(False)
        # A second click on the same link looks like a reload, except to a beacon.
        is_reload = previous_page.eq_missing(page) & pl.col("evidence").is_null()
        is_verified = is_reload | follows_source
        if self.instant:
            is_verified |= pl.col("hit").is_in(_find_self_referred_hits(hits).implode())
        # A format without an agent field has no referrer field either.
        logs_referrer = pl.col("agent").is_not_null() | pl.col("internal").is_not_null()
        has_other_source = source_page.is_not_null() | pl.col("internal").eq_missing(False)
        is_gap = ~is_verified & (has_other_source | (logs_referrer & bool(self.strict)))
        views = views.with_columns(
            gap=previous_page.is_not_null() & is_gap,
            insert_source=~is_verified & pl.col("source_kept") & (source_page != page),
        ).with_row_index()
        inferred_views = views.filter("insert_source").with_columns(hit="source", inferred=True)
        logged_views = views.with_columns(
            gap=pl.col("gap") & ~pl.col("insert_source"), inferred=False
        )
        steps = pl.concat(
            part.select("index", *wum.STEPS) for part in (inferred_views, logged_views)
        )
        return steps.sort("index", maintain_order=True).drop("index")

    def summarise(self, rows: pl.DataFrame) -> tuple[int, ...]:
        is_kept = rows["dropped"].is_null()
        counts = is_kept.sum(), rows["parent"].count(), (is_kept & rows["internal"]).sum()
        return *map(int, counts), len(_find_self_referred_hits(rows))

    def decide(self, summaries: list[tuple[int, ...]]) -> wum.Decision:
        totals = map(sum, zip(*summaries, strict=True))
        view_count, parent_count, internal_count, self_referred_count = totals
        strict = parent_count > _MIN_PARENT_SHARE * view_count
        instant = self_referred_count > internal_count / 2
        note = _INSTANT_NOTE if instant else _STRICT_NOTE if strict else _LOG_ORDER_NOTE
        return wum.Decision({"strict": strict, "instant": instant}, note if view_count else "")


def _replace_dropped_sources(
    hits: pl.DataFrame, views: pl.DataFrame, source_rows: pl.Series
) -> pl.Series:
    """Replace each dropped source, such as a prefetch, by the page's last view before it."""
    indices = hits["dropped"][source_rows].is_not_null().arg_true()
    sources = hits.select("hit", "visitor", "page")[source_rows[indices]].with_columns(
        index=indices
    )
    earlier_views = hits.select("hit", "visitor", "page", view="hit")[views["hit"]]
    matches = sources.sort("hit").join_asof(
        earlier_views.filter(pl.col("visitor").is_in(sources["visitor"].implode())),
        on="hit",
        by=["visitor", "page"],
        check_sortedness=False,
    )
    matches = matches.drop_nulls("view")
    return source_rows.clone().scatter(matches["index"], matches["view"])


def _find_self_referred_hits(hits: pl.DataFrame) -> pl.Series:
    """Return the kept hits that are their own referrer.

    Documents are excluded, because PDF viewers send a document's own URL as the referrer.
    """
    is_orphan = hits["internal"] & hits["parent"].is_null() & hits["dropped"].is_null()
    orphan_hits = hits.select("hit", "path", "referrer").filter(is_orphan)
    is_self_referred = extract_referrer_paths(orphan_hits) == orphan_hits["path"]
    is_document_path = wum.per_value(is_document, orphan_hits["path"])
    return orphan_hits["hit"].filter(is_self_referred & ~is_document_path)
