"""Formatting of numbers, dates and page names."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

_MAX_TEXT_LENGTH = 200
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069]")
_PUNYCODE_HOST = re.compile(r"(?:\w+://)?((?:[\w-]+\.)*xn--[\w.-]+)")
_MICROSECOND = timedelta(microseconds=1)


def format_number(value: float | None) -> str:
    """Format an integer in full, and a float to about three significant digits."""
    if value is None:
        return "–"
    if isinstance(value, int) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}" if abs(value) >= 0.0001 or not value else f"{value:.1e}"


def format_approximate(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def format_percent(numerator: float, denominator: float = 1) -> str:
    """Format a ratio as a percentage, without rounding it to 0% or 100%."""
    if not denominator:
        return "–"
    percentage = 100 * numerator / denominator
    if 0 < percentage < 0.1:
        return "<0.1%"
    if 99.9 < percentage < 100:
        return ">99.9%"
    if percentage < 10 or 99 < percentage < 100:
        return f"{percentage:.1f}%".replace(".0%", "%")
    return f"{percentage:,.0f}%"


def format_size(byte_count: int) -> str:
    """Format a size in decimal units, to about three significant digits."""
    units = ["bytes", "kB", "MB", "GB", "TB"]
    exponent = min((len(str(abs(byte_count))) - 1) // 3, len(units) - 1)
    return f"{format_number(byte_count / 1000**exponent)} {units[exponent]}"


def format_duration(milliseconds: int) -> str:
    return f"{milliseconds} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"


def format_status(status: int | None) -> str:
    """Format an HTTP status code, with its reason phrase if it is a standard one."""
    if status is None:
        return "Not logged"
    return f"{status} {HTTPStatus(status).phrase}" if status in list(HTTPStatus) else str(status)


def format_date(timestamp: datetime) -> str:
    return f"{timestamp.day} {timestamp:%b %Y}"


def format_date_range(first: datetime, last: datetime) -> str:
    """Format a date range without repeating a common month or year."""
    if first.date() == last.date():
        return format_date(first)
    if first.year != last.year:
        return f"{format_date(first)} – {format_date(last)}"
    if first.month != last.month:
        return f"{first.day} {first:%b} – {format_date(last)}"
    is_whole_month = first.day == (last + timedelta(days=1)).day == 1
    return f"{first:%b %Y}" if is_whole_month else f"{first.day}–{format_date(last)}"


def format_period(since: datetime, unit: str) -> str:
    """Format the minute, hour, day, week, month or year that starts at `since`."""
    if unit == "week":
        return format_date_range(since, since + timedelta(weeks=1) - _MICROSECOND)
    formats = {"minute": "%H:%M", "hour": f"{since.day} %b, %H:%M", "month": "%b %Y", "year": "%Y"}
    return since.strftime(formats[unit]) if unit in formats else format_date(since)


def escape_control_characters(text: str) -> str:
    """Escape control characters, line separators and bidirectional formatting characters."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_page_name(page: str) -> str:
    """Decode the host and the non-ASCII percent escapes in `page`, and truncate it.

    The ASCII form of a decoded host is appended, since its letters may imitate another host's.
    """
    if page == "/":
        return "/ (home)"
    decoded = re.sub(r"(?:%[89A-Fa-f][0-9A-Fa-f])+", _decode_escapes, page)
    suffix = ""
    if (match := _PUNYCODE_HOST.match(page)) and (host := decode_host(match[1])) != match[1]:
        decoded, suffix = decoded.replace(match[1], host, 1), f" ({match[1]})"
    return _truncate_middle(escape_control_characters(decoded)) + suffix


def decode_host(host: str) -> str:
    """Convert the Punycode labels of `host` to Unicode, unless it is invalid under IDNA 2008."""
    if "xn--" not in host:
        return host
    import idna

    try:
        return idna.decode(host)
    except UnicodeError:
        return host


def format_title(title: str) -> str:
    return _truncate_middle(escape_control_characters(title))


def format_titled_page_name(page: str, title: str) -> str:
    """Return `page` as plain text, after its `title` if it has one."""
    name = format_page_name(page)
    return f"{format_title(title)} · {name}" if title else name


def _truncate_middle(text: str) -> str:
    half_length = _MAX_TEXT_LENGTH // 2
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:half_length]}…{text[-half_length:]}"


def _decode_escapes(escapes: re.Match[str]) -> str:
    try:
        return unquote(escapes[0], errors="strict")
    except UnicodeError:
        return escapes[0]


def format_cell(value: object) -> str:
    """Format a value of any type from a plugin's table."""
    match value:
        case bool():
            return "yes" if value else "no"
        case int() | float() | None:
            return format_number(value)
        case datetime():
            return f"{format_date(value)}, {value:%H:%M %Z}".strip()
        case list():
            return _truncate_middle(", ".join(map(format_cell, value)))
        case dict():
            entries = (f"{key}: {format_cell(item)}" for key, item in value.items())
            return _truncate_middle(", ".join(entries))
    return _truncate_middle(escape_control_characters(str(value)))


FILTERS: dict[str, Callable[..., Any]] = {
    "number": format_number,
    "rough": format_approximate,
    "percent": format_percent,
    "size": format_size,
    "duration": format_duration,
    "status": format_status,
    "day": format_date,
    "days": format_date_range,
    "period": format_period,
    "visible": escape_control_characters,
    "page_name": format_page_name,
    "cell": format_cell,
}
