"""Programs that drive a real browser at a person's pace, detected by how they navigate."""

from datetime import timedelta

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import (
    MIN_READING_TIME,
    compute_interval_quartiles,
    find_first_rows,
    is_asset,
    make_row_mask,
    match_visitors,
    select_kept_hits,
)

_VISIT_TIMEOUT = timedelta(minutes=30)
_MAX_ROBOTS_TXT_DELAY = timedelta(minutes=1)
_MIN_UNLINKED_SHARE = 0.9
# The maximum interquartile range of the intervals: in seconds, or relative to the upper quartile.
_MAX_JITTER_SECONDS, _MAX_JITTER_SHARE = 1.0, 0.1
# A fleet is an agent whose visitors open a second page far less often than the site's others.
_MIN_EXPECTED_CLICKERS, _MAX_CLICK_RATE_RATIO = 15, 0.1
# People who tap an advertisement in an app rarely open a second page either.
_MOBILE_REGEX = "Mobile|Android|iPhone|iPad"


class AutomatedBrowserFilter(wum.Learner, wum.HitFilter):
    """Visits that begin with robots.txt, or open many pages without links or at a fixed pace."""

    name = "automation"
    role = "bot"
    uses = ("parent",)
    pages: int = Field(10, ge=5, description="Minimum number of distinct pages in such a visit.")
    people_click: wum.Learned[bool] = Field(
        None, description="Drop visits without referrers. Default: if most steps have one."
    )
    people_pause: wum.Learned[bool] = Field(
        None, description="Drop visits at a fixed pace. Default: if most visits vary in pace."
    )

    fleet_agents: wum.Learned[list[str]] = Field(
        None, description="Agents whose one-page visitors are undecided. Default: learn."
    )

    def keep(self, hits: pl.DataFrame) -> wum.Column:
        pages = _select_pages(hits)
        long_visits = self._select_long_visits(pages)
        bot_visits = [_find_visits_after_robots_txt(hits, pages)]
        if self.people_click:
            bot_visits.append(_find_unlinked_visits(hits, long_visits))
        if self.people_pause:
            bot_visits.append(_find_evenly_paced_visits(long_visits))
        is_automated = pages["visit"].is_in(pl.concat(bot_visits).implode())
        is_kept = ~make_row_mask(hits, pages["hit"].filter(is_automated))
        return is_kept & ~self.match_undecided(hits) if self.fleet_agents else is_kept

    def match_undecided(self, rows: pl.DataFrame) -> pl.Series:
        """Match the one-page visitors of `fleet_agents`, a few of whom may be people."""
        if not self.fleet_agents:
            return pl.repeat(False, len(rows), eager=True)
        agents = pl.Series(self.fleet_agents, dtype=pl.Categorical)
        is_fleet = pl.col("agent").is_in(agents.implode()) & ~pl.col("clicked")
        return match_visitors(rows, _list_visitors(_select_pages(rows)).filter(is_fleet)["visitor"])

    def summarise(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Count the visits by referrer and pace of their first steps, and the visitors by agent."""
        pages = _select_pages(rows)
        visit, interval = pl.col("visit"), pl.col("time").diff().dt.total_seconds()
        is_second_page = (visit == visit.shift()) & visit.ne_missing(visit.shift(2))
        is_third_page = (visit == visit.shift(2)) & visit.ne_missing(visit.shift(3))
        is_linked = pl.col("referrer").is_not_null()
        is_varied = interval.diff().abs() > _MAX_JITTER_SECONDS
        visit_counts = pages.select(
            linked=(is_second_page & is_linked).sum(),
            unlinked=(is_second_page & ~is_linked).sum(),
            varied=(is_third_page & is_varied).sum(),
            even=(is_third_page & ~is_varied).sum(),
        )
        visitors = _list_visitors(pages)
        agent_counts = visitors.group_by("agent").agg(visitors=pl.len(), clickers=pl.sum("clicked"))
        return visit_counts, agent_counts.cast({"agent": pl.String})

    def decide(self, summaries: list[tuple[pl.DataFrame, pl.DataFrame]]) -> wum.Decision:
        """Disable a signal that most visits have, as under a Referrer-Policy or in a slide show."""
        visit_counts, agent_counts = map(pl.concat, zip(*summaries, strict=True))
        linked_count, unlinked_count, varied_count, even_count = visit_counts.sum().row(0)
        fleet_agents = _find_fleet_agents(agent_counts)
        options = {
            "people_click": linked_count > unlinked_count,
            "people_pause": varied_count > even_count,
            "fleet_agents": fleet_agents,
        }
        agents_text = wum.format_count(len(fleet_agents), "desktop agent")
        note = f"Left the visitors of {agents_text} undecided, as almost none opens a second page."
        return wum.Decision(options, note if fleet_agents else "")

    def _select_long_visits(self, pages: pl.DataFrame) -> pl.DataFrame:
        """Return the `pages` of the visits with at least `self.pages` distinct paths.

        Repeats of the previous path are omitted: a PDF viewer's range requests are not steps.
        """
        first_rows = find_first_rows(pages["visit"], pages["path"])
        visit_ids, is_first = pages["visit"].to_numpy(), first_rows == np.arange(len(pages))
        is_long = np.bincount(visit_ids, is_first)[visit_ids] >= self.pages
        is_step = is_first | wum.run_starts(pages["path"].to_physical().to_numpy())
        return wum.rows_where(pages, pl.Series(is_long & is_step))


def _select_pages(hits: pl.DataFrame) -> pl.DataFrame:
    """Return the kept hits, each with the index of its `visit`."""
    pages = select_kept_hits(hits, "visitor", "time", "path", "referrer", "agent")
    is_new_visitor = pl.col("visitor").ne_missing(pl.col("visitor").shift())
    is_start = is_new_visitor | (pl.col("time").diff() > _VISIT_TIMEOUT).fill_null(False)
    return pages.with_columns(visit=is_start.cum_sum())


def _list_visitors(pages: pl.DataFrame) -> pl.DataFrame:
    """Return each visitor's first `agent`, and whether it `clicked` through to a second path."""
    is_start = wum.run_starts(pages["visitor"].to_numpy())
    is_new_path = ~is_start & wum.run_starts(pages["path"].to_physical().to_numpy())
    clicked = np.bincount(is_start.cumsum() - 1, is_new_path) > 0
    visitors = wum.rows_where(pages.select("visitor", "agent"), pl.Series(is_start))
    return visitors.with_columns(clicked=clicked)


def _find_fleet_agents(agent_counts: pl.DataFrame) -> list[str]:
    visitor_count, clicker_count = pl.col("visitors"), pl.col("clickers")
    other_count = (visitor_count.sum() - visitor_count).clip(1)
    expected_count = visitor_count * ((clicker_count.sum() - clicker_count) / other_count)
    fleets = (
        agent_counts.group_by("agent")
        .sum()
        .filter(
            expected_count >= _MIN_EXPECTED_CLICKERS,
            clicker_count <= _MAX_CLICK_RATE_RATIO * expected_count,
            # A small sample of other visitors gives no reliable rate.
            other_count >= visitor_count,
        )
    )
    return fleets.filter(~pl.col("agent").str.contains(_MOBILE_REGEX))["agent"].sort().to_list()


def _find_visits_after_robots_txt(hits: pl.DataFrame, pages: pl.DataFrame) -> pl.Series:
    """Return the visits that it precedes. A person or a browser extension opens it afterwards."""
    is_robots_txt = (hits["path"] == "/robots.txt") & hits["referrer"].is_null()
    requests = wum.rows_where(hits.select("hit", "visitor", "time"), is_robots_txt)
    first_pages = wum.rows_where(pages, pl.Series(wum.run_starts(pages["visit"].to_numpy())))
    return first_pages.join_asof(requests, on="hit").filter(
        pl.col("visitor") == pl.col("visitor_right"),
        pl.col("time") - pl.col("time_right") <= _MAX_ROBOTS_TXT_DELAY,
    )["visit"]


def _find_unlinked_visits(hits: pl.DataFrame, pages: pl.DataFrame) -> pl.Series:
    """Return the visits whose pages have no referrer, although their browser does send them.

    A program opens each URL from a list. A person who suppresses referrers does so for assets too.
    """
    is_rendered = make_row_mask(hits, hits["parent"].filter(is_asset(hits)))[pages["hit"]]
    visits = (
        pages.with_columns(is_rendered=is_rendered)
        .group_by("visit")
        .agg(pl.any("is_rendered"), unlinked_share=pl.col("referrer").is_null().mean())
    )
    return visits.filter("is_rendered", pl.col("unlinked_share") >= _MIN_UNLINKED_SHARE)["visit"]


def _find_evenly_paced_visits(pages: pl.DataFrame) -> pl.Series:
    lower_quartile, upper_quartile = compute_interval_quartiles(pages, "visit")
    max_jitter = (_MAX_JITTER_SHARE * upper_quartile).clip(_MAX_JITTER_SECONDS)
    # In whole seconds, a person who skims pages has even intervals too.
    is_slow = lower_quartile > 2 * MIN_READING_TIME.total_seconds()
    is_even = is_slow & (upper_quartile - lower_quartile <= max_jitter)
    return pages["visit"].unique(maintain_order=True).filter(is_even)
