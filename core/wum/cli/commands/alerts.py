import io
import subprocess
import sys
from typing import TYPE_CHECKING, Annotated

import typer

import wum
from wum.cli.flags import HOST_FLAGS, add_flags
from wum.errors import WumError, make_unknown_name_error

if TYPE_CHECKING:
    import polars as pl

ALERTS_EXIT_CODE = 3

_FORMATS = ("text", "json", "jsonl", "csv")
_FORMAT_OPTION = typer.Option(
    "--as", metavar="NAME", help="The output format: text, json, jsonl or csv. Default: text."
)
_SEND_OPTION = typer.Option(
    "--send",
    metavar="COMMAND",
    help="Pipe any alerts to this shell command. If it fails, they stay new.",
)
_DRY_RUN_OPTION = typer.Option("--dry-run", help="Do not record the alerts as reported.")


@add_flags(*HOST_FLAGS, "segment", "max_log_gap")
def print_alerts(
    workspace: "wum.Workspace",
    output_format: Annotated[str, _FORMAT_OPTION] = "text",
    command: Annotated[str | None, _SEND_OPTION] = None,
    dry_run: Annotated[bool, _DRY_RUN_OPTION] = False,
) -> None:
    """Print the faults that are new since the last call. Exit with 3 if there are any."""
    if output_format not in _FORMATS:
        raise make_unknown_name_error("alert format", output_format, _FORMATS)

    def send_alerts(alerts: "pl.DataFrame") -> None:
        content = _encode_alerts(alerts, output_format)
        if command:
            _run_command(command, content)
        else:
            _write_output(content)

    alerts = workspace.alerts(send_alerts, dry_run)
    if len(alerts):
        raise typer.Exit(ALERTS_EXIT_CODE)
    if not command:  # A parser of JSON or CSV expects a document.
        _write_output(_encode_alerts(alerts, output_format))


def _encode_alerts(alerts: "pl.DataFrame", output_format: str) -> bytes:
    from wum.output.formats import WRITERS

    if output_format == "text":
        return "".join(f"{message}\n" for message in alerts["message"]).encode()
    buffer = io.BytesIO()
    WRITERS[output_format]([alerts], buffer)
    return buffer.getvalue()


def _write_output(content: bytes) -> None:
    try:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    except OSError as error:  # Includes a closed pipe, which other commands take for success.
        sys.stdout = io.StringIO()  # Otherwise Python would flush again, and exit with 120.
        raise WumError(f"cannot print the alerts, so they stay new: {error.strerror}") from None


def _run_command(command: str, content: bytes) -> None:
    if exit_code := subprocess.run(command, shell=True, input=content, check=False).returncode:
        raise WumError(f"the --send command exited with {exit_code}, so the alerts stay new")
