"""Pattern counts within one period.

All counts are of visitors, not sessions, so that one very active visitor cannot cause a change.
"""

from dataclasses import dataclass
from datetime import UTC, date
from functools import cached_property

import polars as pl

import wum
from wum_plugins.common.coverage import Span
from wum_plugins.common.itemset_search import ItemsetSearch
from wum_plugins.common.periods import get_local_date
from wum_plugins.common.session_arrays import SessionArrays

_SESSION, _PAGE = pl.col("session"), pl.col("page")
_VISITOR_COUNT = pl.col("visitor").n_unique().cast(pl.Int64)


def _get_page_names(run: wum.Run) -> pl.Series:
    return run["pages"]["page"].cast(pl.Categorical)


@dataclass(frozen=True)
class PeriodCounts:
    """Counts over the sessions of `run` that start in `time_range`, and on `dates` if given."""

    run: wum.Run
    time_range: Span
    dates: list[date] | None = None

    @property
    def timezone(self) -> str:
        return str(self.run.about.settings["timezone"])

    @cached_property
    def sessions(self) -> pl.DataFrame:
        since, until = (bound.astimezone(UTC) for bound in self.time_range)
        is_selected = pl.col("start").is_between(since, until, closed="left")
        if self.dates is not None:
            is_selected &= get_local_date("start", self.run).is_in(self._date_column.implode())
        return self.run.tables["sessions"].filter(is_selected)

    @property
    def _date_column(self) -> pl.Series:
        return pl.Series("date", self.dates, pl.Date)

    @property
    def is_pruned(self) -> bool:
        """Whether sessions were deleted, so that only the totals of the whole run are known."""
        return len(self.run.tables["sessions"]) < self.run.about.sessions

    @property
    def session_count(self) -> int:
        return self.run.about.sessions if self.is_pruned else len(self.sessions)

    @cached_property
    def visitor_count(self) -> int:
        return self.run.about.visitors if self.is_pruned else self.sessions["visitor"].n_unique()

    @cached_property
    def daily_counts(self) -> pl.DataFrame:
        """The `sessions` and `visitors` of each of `dates`, in order."""
        dates = self._date_column.to_frame()
        return dates.join(self.run["days"], "date", "left", maintain_order="left").fill_null(0)

    @property
    def sources(self) -> pl.DataFrame:
        """The `sessions` that each external `host` referred on `dates`."""
        sources = self.run["daily_sources"].join(self._date_column.to_frame(), "date", "semi")
        return sources.group_by("host").agg(pl.sum("sessions"))

    @property
    def entries(self) -> pl.DataFrame:
        """The `sessions` that start on each `page`."""
        entries = self.clicks.filter(~pl.col("inferred")).filter(_SESSION.is_first_distinct())
        counts = wum.count_by(entries.select("page").drop_nulls(), "sessions")
        return counts.cast({"sessions": pl.Int64})

    @cached_property
    def clicks(self) -> pl.DataFrame:
        """One row per click, with page names because ids differ between runs. Null is a gap."""
        clicks = wum.flatten_sessions(self.sessions)
        return clicks.with_columns(
            page=self.run.shared(_get_page_names).gather(clicks["page"]),
            visitor=self.sessions["visitor"].gather(clicks["session"]),
        )

    @cached_property
    def pages(self) -> pl.DataFrame:
        """The `visitors` of each `page`.

        Sessions omit noise pages, so a periodic run supplies those from its whole period.
        """
        run_pages = self.run["pages"].select("page", pl.col("visitors").cast(pl.Int64), "noise")
        if self.is_pruned:
            return run_pages.drop("noise")
        views = self.clicks.filter(~pl.col("inferred")).drop_nulls("page")
        pages = views.group_by("page").agg(visitors=_VISITOR_COUNT).cast({"page": pl.String})
        noise_pages = run_pages.filter(pl.col("noise") & bool(self.run.about.period)).drop("noise")
        return pl.concat([pages, noise_pages.join(pages, "page", "anti")])

    @cached_property
    def steps(self) -> pl.DataFrame:
        """The `visitors` who clicked from `source` to `target`, excluding inferred views."""
        is_click = (_SESSION.shift() == _SESSION) & ~pl.col("inferred")
        steps = self.clicks.select(
            "visitor", source=_PAGE.shift(), target=pl.when(is_click).then(_PAGE)
        )
        counts = steps.drop_nulls().group_by("source", "target").agg(visitors=_VISITOR_COUNT)
        return counts.cast({pl.Categorical: pl.String}).filter(pl.col("source") != pl.col("target"))

    def count_detour_visitors(self, links: pl.DataFrame) -> pl.DataFrame:
        """Count the `visitors` who reached each link's `target` from its `source` indirectly."""
        clicks = self.clicks.with_row_index("row").with_columns(
            previous=pl.when(_SESSION.shift() == _SESSION).then(_PAGE.shift())
        )
        links = links.select(pl.col("source", "target").cast(pl.Categorical))
        first_source_views = clicks.group_by("session", source="page").agg(first=pl.min("row"))
        arrivals = clicks.filter(~pl.col("inferred")).join(links, left_on="page", right_on="target")
        detours = arrivals.join(first_source_views, ["session", "source"]).filter(
            pl.col("first") < pl.col("row"), pl.col("previous").ne_missing(pl.col("source"))
        )
        counts = detours.group_by("source", target="page").agg(visitors=_VISITOR_COUNT)
        return counts.cast({pl.Categorical: pl.String})


def count_rule_visitors(run: wum.Run, sessions: pl.DataFrame, rules: pl.DataFrame) -> pl.DataFrame:
    """Count the `visitors` with each rule's sides in one session, and its `left_visitors`."""
    page_names = run["pages"]["page"]
    sides = rules.select(pl.concat([pl.col("left"), pl.concat_list("left", "right")]))
    members = sides.with_row_index("itemset").explode("left").with_row_index("sequence")
    itemsets = members.group_by("itemset", maintain_order=True).agg("sequence")["sequence"]
    # A page that is absent from this run gets an unused id.
    page_id = pl.element().replace_strict(
        page_names, range(len(page_names)), default=len(page_names)
    )
    search = ItemsetSearch(itemsets, members["left"].list.eval(page_id), len(page_names) + 1)
    support = search.count_support(SessionArrays.from_sessions(sessions))
    left_visitors, visitors = support.visitor_counts.reshape(2, -1)
    return pl.DataFrame({"visitors": visitors, "left_visitors": left_visitors})
