"""The JSON report."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, PositiveInt
from pydantic_core import to_json

import wum
from wum_plugins.reporters.report import Report, Row, Rows

# The evidence for generalising URLs, which is no result.
_INTERNAL_TABLES = {"public_urls"}


class JsonReporter(wum.Reporter):
    """The run's description and aggregate tables, for other programs."""

    name = "json-report"  # `json` is a parser.
    suffix = ".json"

    max_rows: PositiveInt = Field(1000, description="Maximum rows of each table.")

    def render(self, run: wum.Run) -> str:
        report = Report(run)
        names = [name for name in run if name in report and name not in _INTERNAL_TABLES]
        tables = {name: self._select_rows(report, name) for name in names}
        document = _describe_run(report) | {
            "tables": tables,
            "row_counts": {name: rows.total for name, rows in tables.items()},
        }
        return _format_json(document)

    def render_index(self, runs: Sequence[wum.Run]) -> str:
        fields = {"period", "partial", "since", "until", "sessions", "visitors"}
        return _format_json([run.about.model_dump(include=fields) for run in runs])

    def _select_rows(self, report: Report, name: str) -> Rows:
        if name == "rules":
            return report.strongest_rules(self.max_rows)
        table = report.public_highlights if name == "highlights" else report.table(name)
        return report.rows(name, self.max_rows, table)


def _describe_run(report: Report) -> Row:
    about = report.about
    flags = {"has_reliable_journeys": about.has_reliable_journeys}
    return {"site": report.site, "about": about.model_dump() | flags}


def _format_json(document: Any) -> str:
    """Return ASCII-only JSON, in which no character is a terminal command. NaN becomes null."""
    encoded = to_json(
        document,
        indent=1,
        ensure_ascii=True,
        inf_nan_mode="null",
        bytes_mode="base64",
        fallback=str,
    )
    return f"{encoded.decode()}\n"
