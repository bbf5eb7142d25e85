from typing import Annotated

import typer

import wum
from wum.cli.flags import EXPORT_FLAGS, FILTERING_FLAGS, add_flags
from wum.output.console import format_count, log

_DEFAULT_ROW_LIMIT = 20


@add_flags(*EXPORT_FLAGS, "limit", "host", "period", *FILTERING_FLAGS)
def preview_filter(
    workspace: "wum.Workspace", name: Annotated[str, typer.Argument(help="A filter's name.")]
) -> None:
    """Show what a filter would drop from the stored hits, before you enable it."""
    from wum.output.exporter import Exporter

    exporter, preview = Exporter(workspace.settings), workspace.preview(name)
    requests_text = format_count(preview.row_count, "request")
    pages_text = format_count(len(preview.pages), "page")
    visitors_text = format_count(preview.visitor_count, "visitor")
    rows_text = f"{requests_text} for {pages_text}, from {visitors_text}"
    log.info("%s would %s %s.", name, preview.verb, rows_text)
    if preview.null_count:
        log.warning(
            "%s returned null for %s, which wum keeps. To drop them, add .fill_null(False).",
            name,
            format_count(preview.null_count, "request"),
        )
    exporter.write([preview.pages.head(workspace.settings.limit or _DEFAULT_ROW_LIMIT)])
