"""Escaping and formatting of log text for HTML and Markdown."""

import re

from markupsafe import Markup, escape

from wum_reports.formatting import escape_control_characters, format_page_name, format_title

_PATH_SEGMENT = re.compile(r"/?[^/]+/?|/")
_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufeff]")


def format_html_page(page: str, page_id: int | None, title: str, is_title_unique: bool) -> Markup:
    """Return `page` and its `title`, as a link to the explorer if it has a `page_id`.

    The styles hide the URL of a link with the class `brief`, since the explorer shows it.
    """
    name = format_page_name(page)
    *directories, basename = map(_isolate_segment, _PATH_SEGMENT.findall(name) or [""])
    directory_html = "<wbr>".join(directories)
    if title:
        title_html = f'<b dir="auto">{escape(format_title(title))}</b>'
        name_html = f"{title_html}<small> {directory_html}{basename}</small>"
    else:
        name_html = f"<span>{directory_html}</span><wbr>" * bool(directories) + f"<b>{basename}</b>"
    if page_id is None:
        return Markup(f'<span class="page">{name_html}</span>')
    is_brief = title and is_title_unique
    attributes = f'class="page brief" title="{escape(name)}"' if is_brief else 'class="page"'
    return Markup(f'<a {attributes} href="#pages" data-page="{page_id}">{name_html}</a>')


def _isolate_segment(segment: str) -> str:
    """Escape `segment`. Wrap right-to-left text in <bdi>, or adjacent segments would swap."""
    text = str(escape(segment))
    return re.sub("[^/]+", r"<bdi>\g<0></bdi>", text) if _RIGHT_TO_LEFT.search(text) else text


def format_html_note(note: str) -> Markup:
    """Escape `note`, which may contain log text, and convert its backtick spans to <code>."""
    note_html = str(escape(escape_control_characters(note)))
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", note_html))


def format_markdown_page(page: str, title: str) -> str:
    """Return `page` as a code span. `|` is percent-encoded, because it would end a table cell."""
    code_span = f"`{format_page_name(page).replace('`', '%60').replace('|', '%7C')}`"
    return f"“{format_markdown_note(format_title(title))}” ({code_span})" if title else code_span


def format_markdown_note(note: str) -> str:
    text = escape_control_characters(note)
    return re.sub(r"[\\`*_\[\]<>|~&@]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
