"""Suggest missing links, and list existing links that are never clicked."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import polars as pl
from pydantic import DirectoryPath, Field

import wum
from wum_plugins.analyses.links import known_links, ranking
from wum_plugins.analyses.links.detours import (
    ENDPOINTS,
    MAX_LISTED_DETOURS,
    count_routes,
    describe_detours,
    find_detours,
)
from wum_plugins.analyses.links.endpoints import classify_pages
from wum_plugins.analyses.links.intent import classify_views
from wum_plugins.analyses.links.page_series import assign_series_positions
from wum_plugins.analyses.links.page_views import PageViews
from wum_plugins.analyses.links.supporting_rules import add_default_rules, add_unexpected_findings
from wum_plugins.common.advice_notes import AdviceNotes


class LinksAnalysis(wum.Analysis):
    """Links to add: people get from one page to the other, but only by a detour."""

    name = "links"
    uses = ("internal",)

    site: Annotated[DirectoryPath | None, wum.Setting("site")] = Field(
        None, description="Directory of the site's HTML files, to check which links exist."
    )
    limit: int = Field(100, ge=1, description="Maximum number of suggested links.")
    per_page: int = Field(5, ge=1, description="Maximum suggested links per source page.")
    min_visitors: int = Field(5, ge=1, description="Minimum distinct visitors who take a detour.")
    max_candidates: int = Field(20_000, ge=1, description="Maximum number of page pairs to score.")

    def summarise(self, hits: pl.DataFrame, views: pl.DataFrame) -> PageViews:
        return PageViews.from_partition(hits, views)

    def collect_facts(self, hits: pl.DataFrame, views: pl.DataFrame) -> pl.DataFrame:
        return known_links.collect_clicks(views)

    def analyse(self, run: wum.Run, summaries: list[PageViews]) -> dict[str, pl.DataFrame]:
        notes, pages = AdviceNotes("links", self.name), run.tables["pages"]
        page_views = PageViews.merge_partitions(summaries, pages)
        clicks = known_links.resolve_clicks(run.history, pages, page_views.urls)
        if not run.about.has_reliable_journeys:
            page_views = replace(page_views, rows=page_views.rows.clear())
            notes.explain_if_empty(page_views.rows, "the log does not show each visitor's clicks")
        notes.explain_if_empty(clicks, "nobody clicked from one page to another")

        menu_pages = known_links.find_menu_pages(clicks, pages, self.min_visitors)
        page_types = classify_pages(pages, page_views, menu_pages)
        views = classify_views(page_views.rows.hstack(page_types[page_views.rows["page"]]))
        detours = find_detours(views, assign_series_positions(pages, self.min_visitors))
        candidates = self._select_candidates(detours.join(clicks, ENDPOINTS, "anti"), notes)

        tables = {}
        if self.site:
            from wum_plugins.analyses.links.site_links import SiteLinks

            site_links = SiteLinks(self.site, pages, notes)
            candidates = site_links.drop_existing_links(candidates)
            notes.explain_if_empty(candidates, "the site has every link that the detours suggest")
            unused_links = site_links.find_unused_links(clicks)
            tables["unused_links"] = unused_links.filter(run.about.has_reliable_journeys)
            tables["public_urls"] = unused_links.select(url="target").unique()

        detours = describe_detours(detours.join(candidates, ENDPOINTS, "semi"), views)
        links = self._select_links(detours, views, run, notes)
        links = links.join(candidates, ENDPOINTS, maintain_order="left")
        links = add_default_rules(add_unexpected_findings(links, run), run)
        return {"links": _name_pages(links, run)} | tables | notes.to_tables()

    def list_highlights(self, run: wum.Run) -> Iterator[wum.Highlight]:
        for source, target, visitors in run["links"].select(*ENDPOINTS, "visitors").rows():
            yield wum.Highlight(
                kind="missing link", pages=(source, target), visitors=visitors, table="links"
            )

    def _select_candidates(self, detours: pl.DataFrame, notes: AdviceNotes) -> pl.DataFrame:
        """Return the page pairs of `detours` on whose target `min_visitors` stopped."""
        pairs = (
            detours.filter("is_stop")
            .group_by(ENDPOINTS)
            .agg(pl.n_unique("visitor"))
            .filter(pl.col("visitor") >= self.min_visitors)
            .sort("visitor", *ENDPOINTS, descending=[True, False, False])
        )
        notes.explain_if_empty(
            pairs,
            f"no detour was taken by {wum.format_count(self.min_visitors, 'visitor')} or more"
            " between pages that lack a link",
        )
        pairs = notes.limit_rows(pairs, self.max_candidates, "pairs of pages", "max-candidates")
        return pairs.select(*ENDPOINTS, evidence=pl.lit("no direct click seen"))

    def _select_links(
        self, detours: pl.DataFrame, views: pl.DataFrame, run: wum.Run, notes: AdviceNotes
    ) -> pl.DataFrame:
        """Return the links that `detours` justify, best first, each with its commonest routes."""
        pairs = ranking.select_sources(detours, self.min_visitors)
        notes.explain_if_empty(pairs, "the detours that people took cannot be told from browsing")
        detours = detours.filter(ranking.IS_SEEKING).join(pairs, ENDPOINTS, "semi")
        links = ranking.promote_goal_links(ranking.fold_links(pairs, detours), run)
        links = self._limit_links(links, notes)
        routes = count_routes(
            detours.join(links, ENDPOINTS, "semi"), views["page"], run.tables["pages"]["page"]
        )
        if (routes["detour_count"] > MAX_LISTED_DETOURS).any():
            notes.add(f"A link lists its {MAX_LISTED_DETOURS} commonest detours.")
        return links.join(routes, ENDPOINTS, maintain_order="left")

    def _limit_links(self, ranked_links: pl.DataFrame, notes: AdviceNotes) -> pl.DataFrame:
        links = ranked_links.filter(pl.int_range(pl.len()).over("source") < self.per_page)
        if omitted_count := len(ranked_links) - len(links):
            notes.add_limit_note(
                f"Left out {wum.format_count(omitted_count, 'weaker link')} from pages that"
                f" already have {self.per_page}.",
                "per-page",
            )
        return notes.limit_rows(links, self.limit, "links", "limit")


def _name_pages(links: pl.DataFrame, run: wum.Run) -> pl.DataFrame:
    """Return the table `links`, with page names in place of ids."""
    other_sources = run.resolve_ids("sequences", links.select(pages="other_sources"))["pages"]
    return links.select(
        *(run.tables["pages"]["page"].gather(links[name]).alias(name) for name in ENDPOINTS),
        *("score", "unexpected", "sessions", "visitors", "clicks_saved"),
        *("detours", "detour_count", "left", "right", "confidence", "evidence"),
        other_sources.alias("other_sources"),
        "menu",
        "goal",
    )
