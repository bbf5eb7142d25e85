"""The notes of a run: a summary of its result, and warnings about its input."""

from collections.abc import Iterator

from wum.config.settings import Settings
from wum.output.console import format_count
from wum.pipeline.itemsets import SIZE_ADVICE, MiningResult
from wum.pipeline.proxy_detection import detect_proxy
from wum.pipeline.sessions import Traffic
from wum.plugin.notes import Note, NoteCode, Reason

_MIN_SAMPLE_SIZE = 50
_MIN_VIEWS_PER_HIT = 0.02


def generate_notes(
    traffic: Traffic, mining_result: MiningResult, rule_count: int, settings: Settings
) -> Iterator[Note]:
    session_count = len(traffic.sessions)
    support_text = format_count(mining_result.min_support, "session")
    hit_count = traffic.line_counts.total() - traffic.line_counts[Reason.OUTSIDE_PERIOD]
    segment_clause = f" with {', '.join(settings.segment)}" if settings.segment else ""
    if not session_count:
        cause = "no page view was left after cleaning" if hit_count else "there are no requests"
        if traffic.line_counts[Reason.OUTSIDE_SEGMENT]:
            cause = f"there is no session{segment_clause}"
        text = f"Nothing to mine: {cause}{' in this period' if any(settings.time_range) else ''}."
        yield Note(code=NoteCode.NO_SESSIONS, text=text)
        return
    suffix = "" if settings.min_support else ", chosen to suit the data"
    result_text = f"{format_count(rule_count, 'rule')} at a support of {support_text}{suffix}"
    text = f"Mined {format_count(session_count, 'session')}{segment_clause}: {result_text}."
    yield Note(code=NoteCode.SUMMARY, text=text)
    view_count = int(traffic.pages["views"].sum())
    is_little = session_count < _MIN_SAMPLE_SIZE and view_count < _MIN_VIEWS_PER_HIT * hit_count
    if is_little and not settings.segment:
        views_text = format_count(view_count, "page view")
        text = f"Little human traffic is left: {views_text} in {hit_count:,} requests."
        yield Note(code=NoteCode.LITTLE_TRAFFIC, text=text)
    if mining_result.exceeds_limits:
        text = f"Too much to mine: the paths that {support_text} share give too many rules."
        yield Note(code=NoteCode.NO_RULES, text=f"{text} {SIZE_ADVICE}")
    elif mining_result.itemsets.is_empty():
        pattern_clause = f" that the pattern {settings.pattern} admits" if settings.pattern else ""
        text = f"Too little to mine: no two pages or paths{pattern_clause} share {support_text}."
        yield Note(code=NoteCode.NO_RULES, text=text)
    elif not rule_count:
        text = f"No rule reaches a confidence of {settings.min_confidence:.1%}."
        yield Note(code=NoteCode.NO_RULES, text=text)
    if "address" in settings.visitor:
        yield from detect_proxy(traffic.clients, view_count)
