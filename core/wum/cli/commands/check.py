import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

import wum
from wum.cli.flags import READING_FLAGS, LogsArgument, add_flags
from wum.output.console import escape_control_characters, format_count

if TYPE_CHECKING:
    from wum.ingest.check import Diagnosis


@add_flags(*READING_FLAGS)
def check_logs(workspace: "wum.Workspace", logs: LogsArgument) -> None:
    """Show how logs would be read, and warn of missing fields and proxies. Stores nothing."""
    has_failed = False
    for diagnosis in workspace.check(*logs):
        typer.echo("\n".join(map(escape_control_characters, _format_diagnosis(diagnosis))))
        has_failed |= diagnosis.has_failed and diagnosis.source in (*logs, "standard input")
    raise typer.Exit(int(has_failed))


def _format_diagnosis(diagnosis: "Diagnosis") -> Iterator[str]:
    format_counts = [f"{count:,} {name}" for name, count in diagnosis.formats.most_common()]
    formatted_counts = ", ".join([*format_counts, f"{diagnosis.unreadable_count:,} unreadable"])
    yield f"{diagnosis.source}: {format_count(diagnosis.line_count, 'line')}: {formatted_counts}"
    for format_string in diagnosis.inferred_formats:
        yield f"Inferred: --format {shlex.quote(format_string)}"
    for sample in diagnosis.samples:
        yield ""
        yield from (f"  {name:8} {value}" for name, value in sample.items() if value is not None)
    for line_number, cause, text in diagnosis.faults:
        yield from ("", f"{diagnosis.source}:{line_number}: {cause}", f"  {text}")
    if (omitted_count := diagnosis.unreadable_count - len(diagnosis.faults)) > 0:
        yield from ("", f"… and {omitted_count:,} more unreadable.")
    yield ""
    if diagnosis.discarded_fields:
        from wum.ingest.extra_fields import format_names

        names_text = format_names(diagnosis.discarded_fields)
        yield f"Fields that are discarded unless --extra-field names them: {names_text}"
    yield from (f"Warning: {warning}" for warning in diagnosis.warnings)
