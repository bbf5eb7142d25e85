"""The `wum` command. Polars and Numba are imported only when a command runs."""

import logging
import sqlite3
import sys
from importlib import metadata
from typing import Annotated, NoReturn

import typer

from wum.cli.commands.alerts import print_alerts
from wum.cli.commands.beacon import print_beacon
from wum.cli.commands.check import check_logs
from wum.cli.commands.compare import compare_periods
from wum.cli.commands.config import print_config
from wum.cli.commands.demo import run_demo
from wum.cli.commands.evaluate import evaluate_predictors
from wum.cli.commands.export import export_table
from wum.cli.commands.filter import filter_logs
from wum.cli.commands.grammar import print_grammar
from wum.cli.commands.ingest import ingest_logs
from wum.cli.commands.mine import mine_hits
from wum.cli.commands.next import predict_next_pages
from wum.cli.commands.paths import count_paths
from wum.cli.commands.plugins import list_components
from wum.cli.commands.preview import preview_filter
from wum.cli.commands.prune import prune_store
from wum.cli.commands.report import write_report
from wum.cli.commands.run import run_all_stages
from wum.errors import SettingsError, WumError
from wum.output.console import escape_control_characters, log

COMMANDS = {
    "run": run_all_stages,
    "ingest": ingest_logs,
    "mine": mine_hits,
    "report": write_report,
    "alerts": print_alerts,
    "export": export_table,
    "paths": count_paths,
    "compare": compare_periods,
    "next": predict_next_pages,
    "evaluate": evaluate_predictors,
    "check": check_logs,
    "filter": filter_logs,
    "preview": preview_filter,
    "grammar": print_grammar,
    "plugins": list_components,
    "config": print_config,
    "beacon": print_beacon,
    "prune": prune_store,
    "demo": run_demo,
}

app = typer.Typer(
    pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for name, command in COMMANDS.items():
    app.command(name)(command)


@app.callback(invoke_without_command=True)
def _print_version_or_help(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """How people really move through your site, and which links to add, from its access logs."""
    if version or context.invoked_subcommand is None:
        typer.echo(f"wum {metadata.version('wum')}" if version else context.get_help())
        raise typer.Exit


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # `sys.stderr` is looked up on each call, since a progress bar replaces it while shown.
        sys.stderr.write(f"{escape_control_characters(record.getMessage())}\n")


def run_app() -> NoReturn:
    log.handlers, log.propagate = [_StderrHandler()], False
    log.setLevel(logging.INFO)
    try:
        exit_code = app(standalone_mode=False)
    except typer.TyperException as error:
        exit_code = _log_failure(2, getattr(error, "format_message", error.__str__)())
    except WumError as error:
        exit_code = _log_failure(2 if isinstance(error, SettingsError) else 1, *error.args)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        exit_code = _log_failure(1, message)
    except sqlite3.DatabaseError as error:
        exit_code = _log_failure(1, f"SQLite failed: {error}")
    sys.exit(exit_code)


def _log_failure(exit_code: int, message: str, *details: str) -> int:
    for line in (f"wum: {message}", *details):
        log.error("%s", line)
    return exit_code
