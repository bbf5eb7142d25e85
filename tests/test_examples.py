"""Runs the manual's examples, extracted from the text of its pages."""

import gzip
import json
import logging
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

import wum
from manual import PAGE_PATHS, TUTORIAL, parse_code_blocks, read_page, read_section, save_block
from support import BROWSER, START, get_ledger, make_line, make_visit, read_hits, to_stream
from wum import testing
from wum.cli.app import app
from wum.simulator import Site, format_log, simulate

PLUGIN_EXAMPLES = [
    pytest.param(block.code, id=f"{path.stem}-{index}")
    for path in PAGE_PATHS
    for index, block in enumerate(parse_code_blocks(path.read_text(encoding="utf-8"), "python"))
    # test_extra_fields.py runs that page's example, on a log with the fields that it requires.
    if "@wum.hookimpl" in block.code and path.name != "extra-fields.md"
]

# For each section of docs/how-to.md, a regular expression that its commands' output must match.
HOW_TO_OUTPUT_PATTERNS = {
    "Get a report": r"visitors in \d+ sessions",
    "Get a report for each week": r"\d{4}-W\d\d: \d+ visitors",
    "Report on a range of dates": r"(?s)Mined \d+ sessions.*march\.html",
    "Check that wum can read my log": r"combined, 0 unreadable",
    "Find out why the numbers are lower than I expect": r"assetless would drop [1-9]",
    "See which links to add or repair": r"clicks_saved",
    "See where people go next, or where they came from": r"(?s)Matched [1-9].*Matched [1-9]",
    "Measure a funnel": r"drop_off",
    "Leave out my own visits": r"Mined \d+ sessions",
    "Leave out a part of the site": r"(?m)^paths +[1-9]",
    "Count many URLs as one page": r"(?m)^/products/\* +[1-9]",
    "Get more rules, or fewer": r"(?s)left_support.*/signup/",
    "Get the data into a spreadsheet or another tool": r"",
    "Predict a visitor's next page": r"probability",
    "Keep two sites apart": r"shop\.html",
    "Delete old data": r"(?is)would remove.*removed",
    "Use less memory": r"Mined \d+ sessions",
    "See every setting and component": r"(?s)min-support.*known-bots",
}


def run_shell(script, directory):
    """Run `script` in `directory`, which replaces the root of /var and /etc. Return its output."""
    script = relocate_system_paths(script, directory).replace("/usr/local/bin/wum", "wum")
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    result = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=directory,
        env=os.environ | {"PATH": search_path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def run_in_process(command):
    """Run a `wum` command line without starting a subprocess, and return its output."""
    program, *arguments = shlex.split(command)
    assert program == "wum"
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout + result.stderr


def relocate_system_paths(text, root_directory):
    return re.sub(r"/(var|etc)/", lambda match: f"{root_directory}{match[0]}", text)


def read_recipe_command(heading):
    """Return the line that runs wum in the shell block under `heading`."""
    (block,) = parse_code_blocks(read_section("recipes.md", heading), "sh")
    (command,) = (line for line in block.code.splitlines() if "wum " in line)
    return command


def write_file(path, text):
    """Write `text` to `path`, compressed if `path` ends in .gz."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(gzip.compress(text.encode()) if path.endswith(".gz") else text.encode())


def read_stored_paths(db="wum.db"):
    with wum.Workspace(db=db) as workspace:
        return read_hits(workspace).sort("time")["path"].to_list()


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    """A directory with a short simulated log, and a store that is mined from it."""
    directory = tmp_path_factory.mktemp("demo")
    log_path = directory / "access.log"
    log_path.write_bytes(b"".join(map(format_log, simulate(Site.generate(), visits=500))))
    # `wum prune` refuses to delete every hit, so the store needs a recent one.
    offset_seconds = (datetime.now(UTC) - START).total_seconds()
    recent_line = make_line(offset_seconds, "/robots.txt", agent="Googlebot/2.1")
    with wum.Workspace(db=directory / "wum.db") as workspace:
        workspace.ingest(log_path, to_stream(recent_line))
        workspace.mine()
    return directory


@pytest.fixture(scope="module")
def tables(demo_directory):
    with wum.Workspace(db=demo_directory / "wum.db") as workspace:
        return dict(workspace.latest())


@pytest.mark.parametrize("heading", re.findall(r"(?m)^## (.*)", read_page("how-to.md")))
def test_how_to_commands_succeed(heading, demo_directory, tmp_cwd, caplog):
    shutil.copytree(demo_directory, tmp_cwd, dirs_exist_ok=True)
    caplog.set_level(logging.INFO, "wum")
    output = ""
    for block in parse_code_blocks(read_section("how-to.md", heading)):
        if "--max-memory" in block.code:  # The limit would apply to the whole test process.
            output += run_shell(block.code, tmp_cwd)
        elif block.language == "sh":
            output += "".join(map(run_in_process, block.code.splitlines()))
        else:
            save_block(block, tmp_cwd)
    assert re.search(HOW_TO_OUTPUT_PATTERNS[heading], output + caplog.text)


def test_tutorial_runs_in_an_empty_directory(tmp_cwd):
    pages = ["/", "/print/a", "/blog/a", "/blog/b"]
    write_file(
        "access.log", "".join(make_visit(index, *pages, start=index * 60) for index in range(7))
    )
    output = ""
    for block in TUTORIAL + parse_code_blocks(read_section("plugins.md", "Testing a plugin")):
        if block.language == "sh":
            output += run_shell(block.code, tmp_cwd)
        else:
            save_block(block, tmp_cwd)
    assert "no-print would drop 7 requests" in output
    assert re.search(r"^no-print +14 +7 +Printer-friendly copies", output, re.MULTILINE)
    assert run_shell(f"'{sys.executable}' test_no_print.py", tmp_cwd) == ""


@pytest.mark.parametrize("code", PLUGIN_EXAMPLES)
def test_example_plugins_pass_the_contract_check(code):
    namespace = {"__name__": "example"}
    exec(code, namespace)
    hooks = [value for name, value in namespace.items() if name.startswith("wum_")]
    components = [component for hook in hooks for component in hook()]
    assert len(components) == len(re.findall(r"^class \w+\(wum\.", code, re.MULTILINE)) > 0
    for component in components:
        if component.requires:  # `check` cannot add the labeller that provides those columns.
            component_names = [example.name for example in components]
            log = to_stream(make_visit(1, "/", "/archive/a"))
            run = wum.analyse(
                log, extra_plugins=components, add_filter=component_names, analyses=[]
            )
            assert get_ledger(run)[component.name] == 1
        else:
            testing.check(component)


def test_python_examples_run(demo_directory, tmp_cwd, capsys):
    shutil.copy(demo_directory / "access.log", tmp_cwd)
    namespace = {}
    for block in parse_code_blocks(read_page("python.md"), "python"):
        exec(block.code, namespace)
    assert "lift" in capsys.readouterr().out
    assert namespace["pages"].equals(namespace["run"]["pages"])
    assert namespace["funnel"]["sessions"][0] > 0
    assert "/signup/" in Path("site.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("heading", "setup_command"),
    [
        ("cron", "cd /var/lib/wum"),
        ("A systemd timer", "cd /var/lib/wum; set -f"),
        ("logrotate", ""),
    ],
)
def test_scheduled_jobs_report_on_rotated_logs_without_output(heading, setup_command, tmp_cwd):
    (config,) = parse_code_blocks(read_section("recipes.md", "On a schedule"), "toml")
    save_block(config._replace(code=relocate_system_paths(config.code, tmp_cwd)), tmp_cwd)
    write_file("var/log/nginx/access.log.2.gz", make_visit(1, "/a", assets=False))
    write_file("var/log/nginx/access.log", make_visit(2, "/b", start=60, assets=False))
    job_command = re.search(r"/usr/local/bin/wum .*", read_section("recipes.md", heading))[0]
    assert run_shell(f"{setup_command}\n{job_command}", tmp_cwd) == ""
    assert read_stored_paths("var/lib/wum/wum.db") == ["/a", "/b"]
    page_names = {path.stem for path in tmp_cwd.glob("var/www/wum/*.html")}
    assert page_names == {"index", "latest", "2024-W10"}


def test_zcat_recipe_stores_each_line_once_across_a_rotation(tmp_cwd):
    lines = [make_line(second, f"/{second}") for second in range(30)]
    write_file("var/log/nginx/access.log", "".join(lines[:15]))
    run_shell(read_recipe_command("zcat"), tmp_cwd)
    write_file("var/log/nginx/access.log.1.gz", "".join(lines[:20]))
    write_file("var/log/nginx/access.log", "".join(lines[20:]))
    run_shell(read_recipe_command("zcat"), tmp_cwd)
    assert read_stored_paths() == [f"/{second}" for second in range(30)]


def test_goaccess_recipe_reads_the_configured_format(tmp_cwd):
    config = "time-format %H:%M:%S\ndate-format %Y%m%d\nlog-format %d|%t|%h|%U|%s\nno-color true\n"
    write_file("etc/goaccess/goaccess.conf", config)
    write_file("var/log/nginx/access.log", "20240304|12:00:00|192.0.2.1|/a|200\n")
    run_shell(read_recipe_command("GoAccess"), tmp_cwd)
    assert read_stored_paths() == ["/a"]


@pytest.mark.parametrize(
    "event",
    [
        {"message": make_line(0, "/a").strip(), "host": "web", "source_type": "file"},
        {"client": "192.0.2.1", "request": "GET /a HTTP/1.1", "status": 200, "agent": BROWSER},
    ],
    ids=["raw", "parse_nginx_log"],
)
def test_vector_recipe_reads_raw_and_parsed_events(event, tmp_cwd):
    text = json.dumps(event | {"timestamp": f"{START:%Y-%m-%dT%H:%M:%SZ}"})
    write_file("var/log/vector/access-2024-03-04.json", f"{text}\n")
    run_shell(read_recipe_command("Vector"), tmp_cwd)
    assert read_stored_paths() == ["/a"]


def test_sql_recipes_match_the_run_tables(demo_directory, tables):
    queries = parse_code_blocks(read_page("recipes.md"), "sql")
    with closing(sqlite3.connect(demo_directory / "wum.db")) as db:
        rules, paths, sessions, steps = (pl.read_database(query.code, db) for query in queries)
    max_lift = tables["rules"].filter(pl.col("support") >= 10)["lift"].max()
    assert rules["lift"][0] == pytest.approx(max_lift, abs=0.05)
    long_sequences = tables["sequences"].filter(pl.col("pages").list.len() >= 3)
    assert paths["support"][0] == long_sequences["support"].max()
    latest_start = (
        tables["sessions"].filter(pl.col("pages").list.contains("/signup/"))["start"].max()
    )
    assert sessions["start"][0] == f"{latest_start:%Y-%m-%d %H:%M:%S}"
    assert steps["clicks"][0] == tables["steps"].filter(source="/")["clicks"].max()


def test_graphviz_recipe_exports_the_most_common_steps(demo_directory, tables):
    run_shell(read_recipe_command("Graphviz"), demo_directory)
    clicks = re.findall(r"label=(\d+)", (demo_directory / "site.dot").read_text())
    assert sorted(map(int, clicks)) == tables["steps"]["clicks"].top_k(40).sort().to_list()


def test_spmf_recipe_exports_every_session(demo_directory, tables):
    run_shell(read_recipe_command("SPMF"), demo_directory)
    text = (demo_directory / "sessions.spmf").read_text()
    page_names = dict(re.findall(r"^@ITEM=(\d+)=(.*)", text, re.MULTILINE))
    sequences = re.findall(r"^(\d.*) -1 -2$", text, re.MULTILINE)
    sessions = tables["sessions"]["pages"].list.drop_nulls().to_list()
    exported_sessions = [
        [page_names[item] for item in sequence.split(" -1 ")] for sequence in sequences
    ]
    assert exported_sessions == [pages for pages in sessions if pages]


def test_events_recipe_exports_every_session(demo_directory, tables):
    run_shell(read_recipe_command("Retentioneering, or a warehouse"), demo_directory)
    events = pl.read_csv(demo_directory / "events.csv")
    assert events.columns[:4] == ["user_id", "session_id", "event", "timestamp"]
    assert events["session_id"].n_unique() == len(tables["sessions"])
