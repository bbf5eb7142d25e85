"""The table of new alerts, with a one-line message for each."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

import polars as pl

from wum.disclosure.evidence import get_public_urls
from wum.disclosure.masking import UrlMasker
from wum.output.console import escape_control_characters, format_count
from wum.plugin.alerts import Alert
from wum.plugin.highlights import Highlight
from wum.plugin.run import Run
from wum.plugin.schemas import TIME

ALERTS = pl.Schema(
    dict.fromkeys(["key", "host", "kind", "subject"], pl.String())
    | {"pages": pl.List(pl.String), "visitors": pl.Int64(), "first": TIME, "last": TIME}
    | {"message": pl.String()}
)

_MAX_WORD_BYTES = 200
"""A receiver may refuse a message that one URL has made too long, and with it every alert."""


def build_alert_table(alerts: Sequence[Highlight], runs: Sequence[Run]) -> pl.DataFrame:
    """Return rows of ALERTS, which name only the URLs that a report of one of `runs` would."""
    masker = UrlMasker(lambda: pl.concat(get_public_urls(run)["url"] for run in runs), ())
    host, zone = runs[-1].about.host, ZoneInfo(runs[-1].about.settings["timezone"])
    rows = []
    for alert in sorted(alerts, key=lambda alert: -alert.visitors):
        alert = _mask_urls(alert, masker)
        message = _format_message(alert, host, zone)
        values = {"key": alert.key, "host": host, "pages": list(alert.pages), "message": message}
        rows.append(dict(alert) | values)
    return pl.DataFrame(rows, ALERTS)


def _mask_urls(alert: Highlight, masker: UrlMasker) -> Highlight:
    pages = masker.mask_urls(pl.Series(alert.pages, dtype=pl.String))
    (text,) = masker.mask_texts([alert.text])
    return alert.model_copy(update={"pages": tuple(pages), "text": text})


def _format_message(alert: Highlight, host: str | None, zone: ZoneInfo) -> str:
    """Return one line, which begins with `kind` so that no text from a log starts it."""
    names, times = list(alert.pages), ""
    if isinstance(alert, Alert):
        names += filter(None, [alert.subject])
        first, last = (time.astimezone(zone) for time in (alert.first, alert.last))
        times = f"From {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M %Z}."
    title = alert.kind[:1].upper() + alert.kind[1:] + (f" on {host}" if host else "")
    text = alert.text or f"{format_count(alert.visitors, 'visitor')} affected."
    words = " ".join([f"{title}:", *names, *["-"][: len(names)], text, times]).strip().split(" ")
    return " ".join(_shorten_word(escape_control_characters(word)) for word in words)


def _shorten_word(word: str) -> str:
    encoded = word.encode()
    if len(encoded) <= _MAX_WORD_BYTES:
        return word
    return encoded[:_MAX_WORD_BYTES].decode(errors="ignore") + "…"
