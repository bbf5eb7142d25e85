"""The `report` object of templates. It exposes aggregates only, never sessions."""

import json
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
import polars.selectors as cs

import wum
from wum_plugins.common.coverage import GAPS
from wum_plugins.common.periods import compute_span, count_covered_days
from wum_plugins.common.rule_measures import CONFIDENCE, compute_emi

Row = dict[str, Any]

_MIN_SESSIONS = 30
_MIN_VISITORS_FOR_ALL_CLEAR = 100
_MAX_HIGHLIGHTS_PER_LIST = 6
_LEADING_ATTRIBUTES = ("channel", "device")
_OUT_OF_PERIOD_REASONS = [wum.Reason.OUTSIDE_PERIOD.value, wum.Reason.PRUNED.value]
_HAS_PRIVATE_PAGE = (
    pl.col("pages").list.eval(pl.element().str.ends_with(wum.PRIVATE_SUFFIX)).list.any()
)

# Every other table that an analysis adds gets a section of its own.
_BUILT_IN_TABLES = {
    *("totals", "timeline", "steps", "journeys", "flows", "landings", "sources", "dead_ends"),
    *("dead_entries", "broken_links", "server_errors", "missing_assets", "gaps"),
    *("daily_failures", "daily_goals"),
    *("comparison", "trend", "changes", "adopted_links", "hours", "days", "daily_sources"),
    *("findings", "links", "unused_links", "advice_notes", "goal_suggestions"),
}
# A section's tables are built-in only if all exist. Alone, a table such as `bots` is a plugin's.
_TABLES_BY_SECTION = {
    "goals": {
        *("goals", "goal_funnels", "goal_pages", "goal_paths", "goal_timeline", "goal_channels"),
        "goal_drivers",
    },
    "audience": {"segments", "contrasts"},
    "requests": {
        *("bots", "bot_referrals", "statuses", "bandwidth"),
        *("response_times", "sign_in_floods", "search_terms"),
    },
}


class Rows(list[Row]):
    """The first rows of a table, and its `total` row count."""

    def __init__(self, rows: Iterable[Row], total: int) -> None:
        super().__init__(rows)
        self.total = total


class Report:
    """A run's tables and aggregates. User templates depend on the public member names."""

    def __init__(
        self, run: wum.Run, row_scale: float = 1, public_run: wum.Run | None = None
    ) -> None:
        """`row_scale` multiplies the `limit` of `rows`, down to a minimum of 5 rows.

        `public_run` is `wum.generalise_urls(run)`, if the caller already has it.
        """
        self._original_run, self._row_scale = run, row_scale
        self._run = wum.generalise_urls(run) if public_run is None else public_run
        self.about = self._run.about
        self.zone: str = run.about.settings["timezone"]

    def __contains__(self, name: str) -> bool:
        return name != "sessions" and name in self._run

    def table(self, name: str) -> pl.DataFrame:
        """Return a table without private URLs. It is empty if its analysis is disabled."""
        return self._run.tables[name] if name in self else pl.DataFrame()

    def rows(self, name: str, limit: int | None = None, table: pl.DataFrame | None = None) -> Rows:
        """Return up to `limit` rows of table `name`, or of its subset `table`, in local time."""
        table = self.table(name) if table is None else table
        head = table[: limit and max(min(limit, 5), int(limit * self._row_scale))]
        head = self._run.resolve_ids(name, head) if len(head) else head
        head = head.with_columns(cs.datetime(time_zone="*").dt.convert_time_zone(self.zone))
        return Rows(head.to_dicts(), len(table))

    @cached_property
    def noise_measures(self) -> pl.DataFrame:
        """The measures of every page, without its name. Empty if pruning has merged pages."""
        pages = self._original_run.tables["pages"]
        measures = pages.select("importance_gap", "interest", "noise").drop_nulls()
        return measures.clear() if pages["visitors"].has_nulls() else measures

    @property
    def named_noise_pages(self) -> pl.DataFrame:
        is_label = pl.col("page").str.ends_with(wum.PRIVATE_SUFFIX)
        return self.table("pages").filter("noise", ~is_label).drop_nulls("interest")

    @cached_property
    def has_private_pages(self) -> bool:
        return self.table("pages")["page"].str.ends_with(wum.PRIVATE_SUFFIX).any()

    def first(self, name: str) -> Row | None:
        return next(iter(self.rows(name, 1)), None)

    def find_row(self, name: str, **values: object) -> Row | None:
        """Return the first row of table `name` that has the given column `values`."""
        return next(iter(self.rows(name, 1, self.table(name).filter(**values))), None)

    def list_highlights(self, *levels: str) -> list[Row]:
        """Return the top highlight of each kind at `levels`, with the `count` of that kind."""
        if "highlights" not in self:
            return []
        highlights = self.table("highlights").filter(pl.col("level").is_in(levels))
        highlights = highlights.with_columns(count=pl.len().over("kind")).filter(~_HAS_PRIVATE_PAGE)
        top_highlights = highlights.filter(pl.col("kind").is_first_distinct())
        return top_highlights.head(_MAX_HIGHLIGHTS_PER_LIST).to_dicts()

    @property
    def public_highlights(self) -> pl.DataFrame:
        """The highlights without a private page, whose `key` would confirm a guess at its URL."""
        return self.table("highlights").filter(~_HAS_PRIVATE_PAGE)

    def select_goal_rows(self, name: str, goal: str) -> list[Row]:
        """Return the rows of table `name` for `goal`, except paths through private pages."""
        rows = self.rows(name, table=self.table(name).filter(goal=goal))
        return [
            row
            for row in rows
            if not any(page.endswith(wum.PRIVATE_SUFFIX) for page in row.get("pages", []))
        ]

    @cached_property
    def goal_suggestions(self) -> list[Row]:
        """The likely goals whose page is public, each with its `config` line for `[goals]`."""
        rows, name_counts = [], Counter[str]()
        for row in self.rows("goal_suggestions"):
            if not row["page"].endswith(wum.PRIVATE_SUFFIX):
                name_counts[kind := row["kind"]] += 1
                name = f"{kind}-{name_counts[kind]}" if name_counts[kind] > 1 else kind
                prefix = wum.SUBMISSION_PREFIX if kind == "form" else ""
                pattern = prefix + wum.PathPattern.quote_page(row["page"])
                rows.append(row | {"config": f"{name} = {json.dumps(pattern, ensure_ascii=False)}"})
        return rows

    def notes(self, topic: str) -> list[str]:
        return [row["note"] for row in self.rows("advice_notes") if row["topic"] == topic]

    @cached_property
    def span(self) -> tuple[datetime, datetime] | None:
        """The first and last timestamp of the run's period, or else of its traffic."""
        about = self.about
        first, last = about.first, about.last
        if about.period and about.since and about.until:
            first, last = about.since, about.until - timedelta(microseconds=1)
        return (self.local(first), self.local(last)) if first and last else None

    def local(self, timestamp: datetime) -> datetime:
        return timestamp.astimezone(ZoneInfo(self.zone))

    @cached_property
    def totals(self) -> Row:
        """Without the traffic analysis, only `sessions` and `views` are known."""
        if totals := self.first("totals"):
            return totals
        sums = self.table("pages").select(sessions=pl.sum("entries"), views=pl.sum("views"))
        unknown_columns = ["bounces", "document_entries", "document_onward", "referrers", "origin"]
        return sums.row(0, named=True) | dict.fromkeys(unknown_columns)

    @property
    def site(self) -> str | None:
        """The site's host name, in its own script if it is an international one."""
        from wum_reports.formatting import decode_host

        origin: str = self.totals["origin"] or ""
        host = self.about.host or origin.partition("//")[2].removeprefix("www.")
        return decode_host(host) or None

    @property
    def host_label(self) -> str | None:
        """The run's host, followed by its ASCII form if it is an international one."""
        host = self.about.host
        return host if self.site == host or not host else f"{self.site} ({host})"

    @property
    def problem_count(self) -> int | None:
        """The number of highlights that call for a fix, or None if the run has no highlights."""
        if "highlights" not in self:
            return None
        return len(self.table("highlights").filter(pl.col("level") != "fact"))

    @property
    def is_thin(self) -> bool:
        """Whether there are too few human sessions to show patterns without a significance test."""
        return self.about.sessions < _MIN_SESSIONS or self.about.lacks_people

    @property
    def can_rule_out_problems(self) -> bool:
        """Whether there are enough visitors for the absence of a problem to be informative."""
        return self.about.visitors >= _MIN_VISITORS_FOR_ALL_CLEAR

    @cached_property
    def can_rule_out_detours(self) -> bool:
        """Like `can_rule_out_problems`, for problems that only sessions with steps can show."""
        session_count = self.totals["sessions"] - (self.totals["bounces"] or 0)
        return self.can_rule_out_problems and session_count >= _MIN_VISITORS_FOR_ALL_CLEAR

    @cached_property
    def subset(self) -> Row:
        """The settings that limit the run to a part of the log, by name."""
        about, settings = self.about, self.about.settings
        values: Row = {"pattern": settings["pattern"], "filters": settings["add_filter"]}
        values["segment"] = settings.get("segment")
        if not about.period:
            values |= {"since": about.since and self.local(about.since)}
            values |= {"until": about.until and self.local(about.until)}
        for name in ("include", "exclude"):
            options = settings["plugins"].values()
            values[name] = [value for option in options for value in _to_list(option.get(name))]
        values["addresses"] = len(settings["exclude_addresses"])
        return {name: value for name, value in values.items() if value}

    @cached_property
    def segments(self) -> list[tuple[str, Rows]]:
        """The largest segments of each attribute that divides the sessions, leading ones first."""
        if not self.has_tables("audience"):
            return []
        tables = self.table("segments").filter(pl.col("share") < 1).partition_by("attribute")
        tables.sort(key=lambda table: table["attribute"][0] not in _LEADING_ATTRIBUTES)
        return [(table["attribute"][0], self.rows("segments", 10, table)) for table in tables]

    @cached_property
    def ledger(self) -> Rows:
        """The ledger rows for the lines within the run's period."""
        ledger = self.table("ledger").filter(~pl.col("reason").is_in(_OUT_OF_PERIOD_REASONS))
        return self.rows("ledger", table=ledger)

    @property
    def dropped_lines(self) -> list[Row]:
        return [row for row in self.ledger if row["reason"] != wum.Reason.MINED]

    @property
    def sessions_a_day(self) -> float | None:
        """Sessions per covered day, or None for a partial period of less than one day."""
        day_count = self.totals.get("days")
        if day_count is None:
            day_count = count_covered_days(compute_span(self.about), GAPS.to_frame())
        is_short = self.about.partial and day_count < 1
        return self.about.sessions / day_count if day_count and not is_short else None

    @cached_property
    def trend(self) -> Row | None:
        """The compared periods `before` and `now`, the `paired` days' row, and its `change`."""
        if not (periods := self.rows("comparison")):
            return None
        paired = self.first("trend")
        change = paired["change"] if paired else None
        return {"before": periods[0], "now": periods[1], "paired": paired, "change": change}

    @cached_property
    def rules(self) -> pl.DataFrame:
        """Every rule, with a confidence even if that scorer is disabled."""
        return self.table("rules").with_columns(confidence=CONFIDENCE)

    def strongest_rules(self, limit: int) -> Rows:
        """Return the top `limit` rules: positively associated first, then by descending EMI."""
        support, left_support, right_support = (
            pl.col(f"{prefix}support").cast(pl.Int64) for prefix in ("", "left_", "right_")
        )
        emi = compute_emi(self.about.sessions)
        is_positive = support * self.about.sessions > left_support * right_support
        sort_keys = [is_positive, emi, pl.row_index()]
        top_indices = pl.row_index().top_k_by(sort_keys, limit, reverse=[False, False, True])
        top_rules = self.rules[self.rules.select(top_indices).to_series().sort()]
        top_rules = top_rules.sort(is_positive, emi, descending=True, maintain_order=True)
        return Rows(self.rows("rules", limit, top_rules), len(self.rules))

    def commonest_paths(self, limit: int) -> Rows:
        """Return the top `limit` sequences, except those of one step if `steps` counts them."""
        min_length = 3 if "steps" in self else 2
        paths = self.table("sequences").filter(pl.col("pages").list.len() >= min_length)
        paths = paths.sort("support", descending=True, maintain_order=True)
        return self.rows("sequences", limit, paths)

    def has_tables(self, section: str) -> bool:
        """Return whether the run has all the tables of "goals", "audience" or "requests"."""
        return self.about.descriptions.keys() >= _TABLES_BY_SECTION[section]

    @property
    def plugin_tables(self) -> dict[str, str]:
        """The tables that other analyses added, each with its analysis's summary."""
        descriptions = self.about.descriptions.items()
        sections = filter(self.has_tables, _TABLES_BY_SECTION)
        built_in_names = _BUILT_IN_TABLES.union(*(_TABLES_BY_SECTION[name] for name in sections))
        return {name: summary for name, summary in descriptions if name not in built_in_names}

    @property
    def settings(self) -> dict[str, str]:
        """The settings that have a value, in the syntax of wum.toml."""
        settings = dict(self.about.settings)
        for component, options in settings.pop("plugins").items():
            settings |= {f"plugins.{component}.{key}": value for key, value in options.items()}
        return {
            key.replace("_", "-"): json.dumps(value, ensure_ascii=False)
            for key, value in settings.items()
            if value is not None and (value not in ([], {}) or "." in key)
        }


def _to_list(option: object) -> list[str]:
    return [option] if isinstance(option, str) else option if isinstance(option, list) else []
