"""Detection of sites on which many clicks leave no line in the log."""

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import (
    MIN_CLICK_DELAY,
    compute_delays,
    is_asset,
    make_row_mask,
    match_values,
    select_kept_hits,
)

_MIN_COUNT = 10
_MIN_UNFETCHED_SHARE = 0.25
_MIN_DOUBTFUL_SHARE = 0.2
_MIN_SHELL_ENTRIES, _MIN_SHELL_PAGES, _MIN_SHELL_SHARE = 30, 3, 0.9
_MAX_SHELL_CLICKS_PER_ENTRY = 0.2

_WARNING = (
    "Many clicks on this site make no request, so the log shows only part of each visit."
    " Bounce rates and advice on links are withheld."
    " The command wum beacon prints a small script that logs every page shown."
)


class HiddenClickDetector(wum.Learner, wum.Labeller):
    """Warns if many clicks make no request, which withholds bounce rates and advice on links."""

    name = "hidden-clicks"
    uses = ("parent", "routed", "evidence")
    hidden: wum.Learned[bool] = Field(
        None, description="Whether the log misses many clicks. Default: learn."
    )

    def label(self, hits: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame()

    def get_warning(self) -> wum.Note | None:
        note = wum.Note(level="warning", code=wum.NoteCode.HIDDEN_CLICKS, text=_WARNING)
        return note if self.hidden else None

    def summarise(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return counts of clicks by `path`, and of entries by `path` and response size."""
        pages = select_kept_hits(rows, "path", "bytes", "parent", "evidence")
        assets = wum.rows_where(rows.select("path", "parent"), is_asset(rows))
        script_parents = assets["parent"].filter(match_values(assets["path"], r"\.m?js$"))
        pages = pages.with_columns(
            has_asset=make_row_mask(rows, assets["parent"])[pages["hit"]],
            has_script=make_row_mask(rows, script_parents)[pages["hit"]],
        )
        evidence = pl.col("evidence")
        click_counts = (
            pages.drop_nulls("parent")
            .group_by("path")
            .agg(
                clicks=pl.len(),
                unfetched=evidence.eq_missing("referrer").sum(),
                confirmed=(pl.col("has_asset") | evidence.is_not_null()).sum(),
            )
        )
        is_unlinked = rows["routed"] & rows["parent"].is_null() & rows["role"].ne_missing("bot")
        is_unlinked &= rows["evidence"].ne_missing("beacon")
        unlinked_count = pl.DataFrame({"unlinked": [is_unlinked.sum()]})
        counts = pl.concat(
            [click_counts, _count_dropped_exits(rows), unlinked_count], how="diagonal"
        )
        entries = pages.filter("has_script", pl.col("parent").is_null(), evidence.is_null())
        entry_counts = wum.count_by(entries.select("path", "bytes"), "entries")
        return counts.cast({"path": pl.String}), entry_counts.filter(pl.col("bytes") > 0)

    def decide(self, summaries: list[tuple[pl.DataFrame, pl.DataFrame]]) -> wum.Decision:
        counts, entry_counts = (pl.concat(frames) for frames in zip(*summaries, strict=True))
        clicked_pages = counts.group_by("path").sum().filter(pl.col("clicks") > 0)
        click_count, unfetched_count, confirmed_count, dropped_exit_count = clicked_pages.select(
            pl.sum("clicks", "unfetched", "confirmed", "dropped_exits")
        ).row(0)
        # A referrer shows a click only if the page needs something that is not cached.
        relies_on_referrers = unfetched_count >= max(_MIN_COUNT, _MIN_UNFETCHED_SHARE * click_count)
        # Nothing confirms the click on a prefetched last page that loads no asset.
        doubtful_exit_count = dropped_exit_count * (1 - confirmed_count / max(click_count, 1))
        loses_exits = doubtful_exit_count >= max(_MIN_COUNT, _MIN_DOUBTFUL_SHARE * click_count)
        # Without referrers, nothing shows which of a router's fetches were clicks.
        lacks_referrers = int(counts["unlinked"].sum()) >= max(_MIN_COUNT, click_count)
        is_app = _is_single_page_app(entry_counts, click_count)
        is_hidden = relies_on_referrers or loses_exits or lacks_referrers or is_app
        note = "Withheld bounce rates and advice on links, since many clicks make no request."
        return wum.Decision({"hidden": is_hidden}, note if is_hidden else "")


def _count_dropped_exits(hits: pl.DataFrame) -> pl.DataFrame:
    """Count by `path` the visitors' last requests that were dropped, but may have been clicks."""
    is_candidate = hits["dropped"].is_null() | hits["role"].eq_missing("other")
    requests = hits.select("visitor", "time", "method", "path", "parent", "dropped")
    exits = wum.rows_where(requests, is_candidate).filter(
        pl.col("visitor").ne_missing(pl.col("visitor").shift(-1)),
        pl.col("dropped").is_not_null(),
        method="GET",
    )
    late_exits = exits.filter(compute_delays(hits, exits) > MIN_CLICK_DELAY)
    return late_exits.group_by("path").len("dropped_exits")


def _is_single_page_app(entry_counts: pl.DataFrame, click_count: int) -> bool:
    """Return whether several pages are served one file, which loads a script and has few clicks."""
    entry_count = int(entry_counts["entries"].sum())
    files = entry_counts.group_by("bytes").agg(pl.sum("entries"), pages=pl.n_unique("path"))
    shells = files.filter(
        pl.col("pages") >= _MIN_SHELL_PAGES,
        pl.col("entries") >= max(_MIN_SHELL_ENTRIES, _MIN_SHELL_SHARE * entry_count),
    )
    return len(shells) > 0 and click_count <= _MAX_SHELL_CLICKS_PER_ENTRY * entry_count
