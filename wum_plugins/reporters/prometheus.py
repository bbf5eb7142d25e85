"""Metrics in Prometheus's text exposition format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
from pydantic import Field, NonNegativeInt

import wum
from wum_plugins.reporters.report import Report

_MAX_LABEL_LENGTH = 200
_UNPRINTABLE_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class _Gauge:
    name: str
    description: str
    samples: pl.DataFrame
    """A row per time series. The last column is its value, and the others are its labels."""


class PrometheusReporter(wum.Reporter):
    """Gauges for Prometheus, as node_exporter's textfile collector reads them."""

    name = "prometheus"
    suffix = ".prom"

    max_pages: NonNegativeInt = Field(
        20, description="Maximum time series of each metric that has a `page` label."
    )

    def render(self, run: wum.Run) -> str:
        report = Report(run)
        gauges = [
            *_list_totals(report),
            *_list_breakdowns(report),
            *_list_page_gauges(report, self.max_pages),
        ]
        # Not the site's name that is inferred from referrers, which may differ between runs.
        host = run.about.host
        common_labels = {"host": host} if host else {}
        return "".join(line for gauge in gauges for line in _format_gauge(gauge, common_labels))


def _list_totals(report: Report) -> Iterator[_Gauge]:
    about, totals = report.about, report.totals
    first_time, last_time = (time and time.timestamp() for time in (about.first, about.last))
    for name, description, value in [
        ("sessions", "Sessions in the run.", about.sessions),
        ("visitors", "Visitors with a session.", about.visitors),
        ("views", "Page views.", totals["views"]),
        ("bounces", "Sessions of one page.", totals["bounces"]),
        ("warnings", "Warnings that put the run's results in doubt.", len(about.warnings)),
        ("first_view_timestamp_seconds", "Time of the first page view.", first_time),
        ("last_view_timestamp_seconds", "Time of the last page view.", last_time),
    ]:
        yield _Gauge(name, description, pl.DataFrame({"value": [value]}))


def _list_breakdowns(report: Report) -> Iterator[_Gauge]:
    """Yield the gauges whose label values come from the config or from a fixed list."""
    lines = pl.DataFrame(report.ledger, {"reason": pl.String, "lines": pl.Int64})
    yield _Gauge("log_lines", "Log lines by their reason in the ledger.", lines)
    if report.has_tables("requests"):
        status = pl.col("status")
        status_class = pl.when(status.is_between(100, 599)).then(pl.format("{}xx", status // 100))
        requests = report.table("statuses").select(
            status_class.fill_null("unknown").alias("status"), "requests"
        )
        yield _Gauge("requests", "Requests by status class, including bots'.", requests)
        bot_requests = report.table("bots").select("category", "requests")
        yield _Gauge("bot_requests", "Requests of bots by category.", bot_requests)
    if report.has_tables("goals"):
        goal_sessions = report.table("goals").select("goal", "sessions")
        yield _Gauge("goal_sessions", "Sessions that reached the goal.", goal_sessions)
    if "highlights" in report:
        highlights = report.table("highlights").filter(pl.col("level") != "fact")
        counts = highlights.select("level", "kind", count=1)
        yield _Gauge("problems", "Highlights that call for a fix.", counts)


def _list_page_gauges(report: Report, max_pages: int) -> Iterator[_Gauge]:
    views = report.table("pages").sort("views", descending=True, maintain_order=True)
    samples = views.select("page", "views").head(max_pages)
    yield _Gauge("page_views", "Views of the most viewed pages.", samples)
    if "highlights" in report:
        problems = report.public_highlights.filter(
            pl.col("level") != "fact", pl.col("pages").list.len() == 1
        )
        samples = problems.select("kind", pl.col("pages").list.first().alias("page"), "visitors")
        description = "Visitors affected by the highest-ranked problems that concern one page."
        yield _Gauge("problem_visitors", description, samples.head(max_pages))


def _format_gauge(gauge: _Gauge, common_labels: dict[str, str]) -> Iterator[str]:
    """Yield the lines of `gauge`. Rows with equal labels are summed, and nulls are omitted."""
    *label_names, value_column = gauge.samples.columns
    values: dict[str, float] = {}
    for *label_values, value in gauge.samples.drop_nulls(value_column).rows():
        labels = _format_labels(common_labels | dict(zip(label_names, label_values, strict=True)))
        values[labels] = values.get(labels, 0) + value
    if values:
        yield f"# HELP wum_{gauge.name} {gauge.description}\n# TYPE wum_{gauge.name} gauge\n"
        yield from (f"wum_{gauge.name}{labels} {value}\n" for labels, value in values.items())


def _format_labels(labels: dict[str, Any]) -> str:
    pairs = [f'{name}="{_escape_label(str(value))}"' for name, value in labels.items()]
    return f"{{{','.join(pairs)}}}" if pairs else ""


def _escape_label(value: str) -> str:
    if len(value) > _MAX_LABEL_LENGTH:
        value = value[: _MAX_LABEL_LENGTH - 1] + "…"
    value = _UNPRINTABLE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], value)
    return value.replace("\\", r"\\").replace('"', r"\"")
