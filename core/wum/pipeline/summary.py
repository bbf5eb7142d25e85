"""The final message of `wum run`, which summarises a run for the site's owner."""

import polars as pl

from wum.output.console import format_count
from wum.pipeline.plan import Plan
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.highlights import HIGHLIGHTS
from wum.plugin.notes import NoteCode, Reason
from wum.plugin.run import Run

_MAX_EXACT_COUNT = 20
"""An analysis may truncate a long table, so a larger count of its rows is only a lower bound."""


def format_summary(run: Run, plan: Plan) -> str:
    """Return the visitor count, the analyses' sentences, the things to fix and warnings."""
    about = run.about
    label = ", ".join(filter(None, [about.host, about.period]))
    sentences = [f"{label}:"] if label else []
    if about.sessions:
        visitors_text = format_count(about.visitors, "visitor")
        segment = about.settings.get("segment")
        segment_clause = f" with {', '.join(segment)}" if segment else ""
        sessions_text = format_count(about.sessions, "session")
        sentences += [f"{visitors_text} in {sessions_text}{segment_clause}."]
    for analysis in plan.analyses:
        with attribute_errors(analysis):
            sentences += analysis.describe_run(run)
    ledger = run.tables["ledger"]
    if undecided_count := int(ledger.filter(reason=str(Reason.UNDECIDED))["lines"].sum()):
        requests_text = format_count(undecided_count, "request")
        sentences += [f"Undecided between person and bot: {requests_text}."]
    if actions := _list_actions(run):
        sentences += [f"To fix: {', '.join(actions)}."]
    mining_codes = (NoteCode.SUMMARY, NoteCode.NO_RULES)
    sentences += [str(note) for note in about.note_records if note.code not in mining_codes]
    return " ".join(sentences)


def _list_actions(run: Run) -> list[str]:
    """Count the highlights to act on by kind, in rank order. A run of wum 0.1.0 has none."""
    if HIGHLIGHTS not in run:
        return []
    actions = run.tables[HIGHLIGHTS].filter(pl.col("level") != "fact")
    counts = actions.group_by("kind", maintain_order=True).len()
    return [
        "over " * (count > _MAX_EXACT_COUNT) + format_count(min(count, _MAX_EXACT_COUNT), kind)
        for kind, count in counts.rows()
    ]
