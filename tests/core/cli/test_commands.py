import csv
import io
import json
import logging
import os
import pty
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest
import typer

from support import make_line, make_visit, require_program, run_wum
from wum.cli import app
from wum.config.options import to_config_key
from wum.config.settings import IngestSettings, MiningSettings, Settings
from wum.output.console import log

LOG = "".join(make_visit(visitor, "/a", "/b", "/c", start=visitor) for visitor in range(6))


@pytest.fixture
def wum(tmp_cwd, monkeypatch, capfdbinary):
    """Run the command in this process, which is ten times faster than in a subprocess."""
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    Path("access.log").write_text(LOG)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["wum", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            app.run_app()
        stdout, stderr = capfdbinary.readouterr()
        notes = [note for note in stderr.decode().splitlines() if not note.startswith("Compiling")]
        return exit_info.value.code or 0, stdout.decode(errors="surrogateescape"), notes

    yield run_command
    log.setLevel(logging.NOTSET)


def test_run_needs_no_option(wum):
    status, stdout, notes = wum("run", "access.log")
    assert (status, stdout) == (0, "")
    assert notes == [
        "Read 36 new lines (combined).",
        "Wrote report.html",
        "6 visitors in 6 sessions. To fix: 1 missing link.",
    ]
    assert wum("run", "access.log", "--quiet") == (0, "", [])


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_message"),
    [
        ("run access.log absent.log", 1, "no such file: absent.log"),
        ("run access.log notes.txt", 1, "cannot read notes.txt: no line of it is a request"),
        (
            "run access.log --min-support lots",
            2,
            "min-support = 'lots': write a number of sessions",
        ),
        ("run access.log --min-confidence 120%", 2, "min-confidence"),
        ("run access.log --since yesterday", 2, "since = 'yesterday'"),
        ("run access.log --since 2024-02-01 --until 2024-01-01", 2, "since must be before until"),
        ("run access.log --miner aprori-hybrid", 2, "Did you mean 'apriori-hybrid'?"),
        ("run access.log --format combind", 2, "Did you mean 'combined'?"),
        ("run access.log --skip-filter nois", 2, "Did you mean 'noise'?"),
        ("run access.log --min-suport 3", 2, "--min-suport"),
        ("run access.log --timezone Mars", 2, "write a time zone"),
        ("run access.log --config absent.toml", 2, "absent.toml: No such file"),
        ("run access.log --config typo.toml", 2, "Did you mean 'plugins.noise.min-idle'?"),
        ("run access.log --config notes.txt", 2, "notes.txt: Expected"),
        ("run access.log -o wum.db", 2, "would overwrite the store"),
        ("run access.log -o notes.txt", 2, "no reporter writes .txt files"),
        ("run access.log -o .", 2, "must be a file"),
        ("ingest access.log --db notes.txt", 1, "cannot open the store notes.txt"),
        ("report --min-support 3", 2, "--min-support applies only to `report --every`"),
        ("export hits --since 2024-01-01", 2, "--since applies only to `export events`"),
        ("export pages --visitor user", 2, "--visitor applies only to `export hits`"),
        ("prune --older-than 99999999d", 2, "older-than"),
        ("prune", 2, "--older-than"),
    ],
)
@pytest.mark.parametrize("has_store", [False, True])
def test_invalid_usage_prints_one_line_and_changes_no_file(
    wum, arguments, expected_status, expected_message, has_store
):
    Path("notes.txt").write_text("Buy milk.\n")
    Path("typo.toml").write_text("[plugins.noise]\nmin-idel = '5m'\n")
    if has_store:
        Path("old.log").write_text(make_visit(9, "/old"))
        wum("ingest", "old.log")

    def read_files():
        return {path: path.read_bytes() for path in Path().iterdir() if path.suffix != ".lock"}

    original_files = read_files()
    actual_status, stdout, (note,) = wum(*arguments.split())
    assert (actual_status, stdout) == (expected_status, "")
    assert expected_message in note
    assert read_files() == original_files


@pytest.mark.parametrize("arguments", ["mine", "report", "export hits"])
def test_a_missing_store_is_an_error(wum, arguments):
    assert wum(*arguments.split())[::2] == (
        1,
        ["wum: there is no store at wum.db. Start with: wum ingest LOG"],
    )


def test_empty_input_succeeds_with_a_note(wum):
    Path("logs").mkdir()
    Path("logs/access.log").touch()
    Path("logs/error.log").write_text("2024/03/04 12:00:00 [error] 7#7: *1 open() failed\n")
    status, _, notes = wum("run", "logs")
    assert status == 0
    assert [note.split(":")[0] for note in notes] == [
        "Skipped logs/error.log",
        "Nothing new to read.",
        "Wrote report.html",
        "Nothing to mine",
    ]
    Path("logs/access.log").write_text(make_visit(1, "/a"))
    assert wum("run", "logs/*.log")[0] == 0
    assert "Too little to mine" in wum("mine")[2][0]


def test_flags_override_the_config_and_its_paths_are_relative_to_it(wum):
    Path("etc").mkdir()
    Path("etc/wum.toml").write_text("\ufeffdb = 'site.db'\nmin-support = 7\nmax_length = 1\n")
    wum("ingest", "access.log", "--config", "etc/wum.toml")
    assert "0 rules at a support of 7" in wum("mine", "--config", "etc/wum.toml")[2][0]
    assert "6 rules" in wum("mine", "--config", "etc/wum.toml", "--min-support", "50%")[2][0]
    assert Path("etc/site.db").exists()


def test_every_setting_has_a_flag_of_the_same_name():
    documented_exceptions = {"export_as": "--as", "export_to": "--output", "goals": "--goal"}
    documented_exceptions["extra_fields"] = "--extra-field"
    commands = typer.main.get_command(app.app).commands.values()
    flags = {(option.name, option.opts[0]) for command in commands for option in command.params}
    expected = {
        (name, documented_exceptions.get(name, f"--{to_config_key(name)}"))
        for name in Settings.model_fields.keys() - {"plugins"}
    }
    assert expected - flags == set()


@pytest.mark.parametrize(
    ("command", "options_class"),
    [
        *((command, IngestSettings) for command in ("run", "ingest", "check")),
        *((command, MiningSettings) for command in ("run", "mine", "report", "demo")),
    ],
)
def test_a_command_has_a_flag_for_each_setting_of_its_stages(command, options_class):
    options = typer.main.get_command(app.app).commands[command].params
    assert options_class.model_fields.keys() - {option.name for option in options} <= {"plugins"}


def test_a_list_flag_can_be_repeated_comma_separated_or_empty(wum):
    wum("run", "access.log", "--scorers", "mi,lift", "--scorers", "emi", "--analyses", "")
    assert wum("export", "rules", "--as", "csv")[1].splitlines()[0].endswith(",mi,lift,emi")
    assert "unknown table 'findings'" in wum("export", "findings")[2][0]


def test_filter_flags_apply_to_events_previews_and_periodic_reports(wum):
    wum("ingest", "access.log")
    assert "/logo.png" not in wum("export", "events")[1]
    assert "/logo.png" in wum("export", "events", "--filters", "method")[1]
    assert "drop 15 requests" in wum("preview", "static", "--exclude-addresses", "100.64.0.0")[2][0]
    assert wum("report", "--every", "day", "--min-support", "7")[0] == 0
    assert json.loads(wum("export", "rules", "--as", "json")[1]) == []


def test_the_printed_config_has_the_default_values(wum):
    printed_config = wum("config")[1]
    uncommented_config = "\n".join(
        text.removeprefix("# ") for text in printed_config.splitlines() if not text.endswith("=")
    )
    Path("wum.toml").write_text(uncommented_config)
    assert set(tomllib.loads(uncommented_config)) > {"min-confidence", "filters", "plugins"}
    assert Settings.load(Path("wum.toml")).model_dump(exclude={"plugins"}) == Settings().model_dump(
        exclude={"plugins"}
    )
    wum("ingest", "access.log")
    assert "12 rules" in wum("mine")[2][0]


@pytest.mark.parametrize(
    ("table", "expected_columns"),
    [
        ("hits", "time visitor method host path query status bytes referrer agent"),
        ("events", "user_id session_id event timestamp"),
        ("ledger", "reason lines"),
        ("pages", "page views visitors entries exits importance_gap interest noise"),
        ("sessions", "visitor start end pages"),
        ("sequences", "pages support"),
        ("rules", "left right support left_support right_support confidence lift mi emi"),
    ],
)
def test_every_export_format_has_the_same_rows(wum, table, expected_columns):
    wum("run", "access.log")
    rows = json.loads(wum("export", table, "--as", "json")[1])
    assert set(rows[0]) >= set(expected_columns.split())
    assert [
        json.loads(row) for row in wum("export", table, "--as", "jsonl")[1].splitlines()
    ] == rows
    parquet = wum("export", table, "--as", "parquet")[1].encode(errors="surrogateescape")
    csv_rows = list(csv.DictReader(io.StringIO(wum("export", table, "--as", "csv")[1])))
    assert (
        len(pl.read_parquet(parquet))
        == len(csv_rows)
        == len(rows)
        == wum("export", table)[1].count("\n") - 1
    )
    assert json.loads(wum("export", table, "--as", "json", "--limit", "1")[1]) == rows[:1]
    assert json.loads(wum("export", table, "--as", "json", "--limit", "0")[1]) == []


def test_the_output_suffix_sets_the_export_format(wum):
    wum("run", "access.log")
    wum("export", "pages", "-o", "pages.csv")
    assert Path("pages.csv").read_text() == wum("export", "pages", "--as", "csv")[1]


def test_formulas_and_control_characters_are_escaped(wum):
    Path("access.log").write_text(
        make_line(0, "/\\x1b[2J", agent="=cmd|' /C calc'!A0", referrer="@SUM(1)\u009b")
        + "\x1b]0;x\n"
    )
    wum("run", "access.log", "--skip-filter", "known-bots")
    (row,) = csv.DictReader(io.StringIO(wum("export", "hits", "--as", "csv")[1]))
    assert (row["agent"][:2], row["referrer"][:2], row["time"]) == (
        "'=",
        "'@",
        "2024-03-04T12:00:00Z",
    )
    for arguments in [
        "export hits",
        "export hits --as csv",
        "export hits --as jsonl",
        "export sessions",
        "check access.log",
    ]:
        assert not {"\x1b", "\u009b"} & set(wum(*arguments.split())[1])


def test_exports_for_graphviz_and_spmf(wum):
    Path("access.log").write_text(LOG.replace("/b", '/\\"b\\\\'))
    wum("run", "access.log")
    graph = wum("export", "steps", "--as", "dot")[1]
    layout = subprocess.run(
        [require_program("dot"), "-Tjson"], input=graph, capture_output=True, text=True, check=True
    )
    assert [edge["label"] for edge in json.loads(layout.stdout)["edges"]] == ["6", "6"]
    assert wum("export", "sessions", "--as", "spmf", "--limit", "1")[1].splitlines() == [
        *("@CONVERTED_FROM_TEXT", '@ITEM=1=/"b\\', "@ITEM=2=/a", "@ITEM=3=/c"),
        "2 -1 1 -1 3 -1 -2",
    ]


def test_grammar_prints_productions_and_language(wum):
    productions, language = wum("grammar", "A", "B", "A")[1].split("\n\n")
    assert productions.splitlines()[1:] == [
        "  S → A1 | A2 | A3",
        "  A1 → A | A A2",
        "  A2 → B | B A3",
        "  A3 → A",
    ]
    assert language.splitlines()[1:] == ["  A", "  B", "  A B", "  B A", "  A B A"]


def test_plugins_marks_the_active_components(wum):
    listing = wum("plugins", "--preset", "paper")[1]
    assert "\n* window  (wum " in listing
    assert "\n  referrer  (wum " in listing
    assert "spare-visitors = 0" in listing


def test_the_demo_is_labelled_and_refuses_a_store_of_real_data(wum):
    assert (
        wum("demo", "--visits", "300")[0] == wum("demo", "--visits", "200", "--seed", "1")[0] == 0
    )
    assert "simulated" in Path("wum-demo/report.html").read_text().lower()
    wum("ingest", "access.log")
    assert wum("demo", "--db", "wum.db")[::2] == (
        1,
        ["wum: wum.db contains real data. Choose another --db for the demo."],
    )


def test_help_loads_no_heavy_library():
    import_log = run_wum("run", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "typer" in import_log
    assert not [name for name in ("polars", "numba", "numpy") if name in import_log]
    assert run_wum("--version").stdout.startswith("wum 0.")


def test_a_closed_pipe_is_not_an_error(wum):
    Path("access.log").write_text("".join(make_line(n, f"/{n}") for n in range(5000)))
    wum("ingest", "access.log")
    pipeline = f"set -o pipefail; {sys.executable} -m wum export hits | head -1"
    process = subprocess.run(["bash", "-c", pipeline], capture_output=True, check=True)
    assert (process.stdout.split()[0], process.stderr) == (b"time", b"")


def test_progress_shows_only_on_a_terminal(wum):
    controller, terminal = pty.openpty()
    run_wum(
        "ingest",
        "access.log",
        capture_output=False,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    assert b"Reading" in os.read(controller, 65536)
    assert "Reading" not in run_wum("ingest", "access.log").stderr


@pytest.mark.parametrize("cache_directory", ["writable", "unwritable"])
def test_compiled_code_is_cached_even_where_the_install_is_read_only(tmp_cwd, cache_directory):
    Path("install").mkdir()
    Path("install/__pycache__").touch()  # Prevents creating the directory, even for root.
    Path("install/loop.py").write_text("import wum\n@wum.kernel\ndef get_one():\n    return 1\n")
    Path("unwritable").touch()
    script = (
        "import logging; logging.basicConfig(level='INFO'); import loop; assert loop.get_one() == 1"
    )
    environment = os.environ | {
        "PYTHONPATH": "install",
        "XDG_CACHE_HOME": str(tmp_cwd / cache_directory),
    }
    del environment["NUMBA_CACHE_DIR"]
    outputs = [
        subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, check=True
        ).stderr
        for _ in range(2)
    ]
    assert [b"Compiling" in text for text in outputs] == [True, cache_directory == "unwritable"]
