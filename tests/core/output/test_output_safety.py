import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import wum
from support import make_visit, to_stream
from wum.cli import app
from wum.errors import SettingsError
from wum.ingest.log_detection import refuse_log_as_output
from wum.output import provenance
from wum.store.database import Store

LOG = "".join(make_visit(visitor, "/a", "/b", "/c", start=visitor) for visitor in range(6))
JSON_LOG = json.dumps({"time": "2024-03-04T12:00:00Z", "ip": "192.0.2.1", "url": "/a"}) + "\n"
UNRELATED_PAGE = (
    "<!doctype html>\n<title>Docs · wum</title>\n<p>Made by wum from access logs.</p>\n"
)


class PageListReporter(wum.Reporter):
    name = "page-list"
    suffix = ".json"

    def render(self, run):
        return json.dumps([run.about.sessions, sorted(run["pages"]["page"])])

    def render_index(self, runs):
        return json.dumps([run.about.period for run in runs])


def run_report(log=LOG, **settings):
    with wum.Workspace(extra_plugins=[PageListReporter], **settings) as workspace:
        workspace.run(to_stream(log))


def run_command(arguments):
    app.app(arguments.split(), standalone_mode=False)


def delete_store():
    for path in Path().glob("wum.db*"):
        path.unlink()


@pytest.fixture
def without_attributes(monkeypatch):
    monkeypatch.setattr(provenance, "set_hash_attribute", lambda path: None)


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("report.html", UNRELATED_PAGE, {}),
        ("site/index.html", UNRELATED_PAGE, {"output": "site", "every": "week"}),
        ("site/2024-W10.html", UNRELATED_PAGE, {"output": "site", "every": "week"}),
        ("README.md", "# wum: a miner\n\nText.\n", {"output": "README.md"}),
        ("access_log", LOG, {"output": "access_log"}),
        ("a.log", LOG, {"output": "a.log", "reporter": "markdown"}),
        ("a.json", JSON_LOG, {"output": "a.json"}),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("has_store", [False, True])
def test_a_report_never_replaces_an_unrelated_file(tmp_cwd, name, text, settings, has_store):
    if has_store:
        run_report(**settings)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    with pytest.raises(SettingsError, match="not recognised as a report"):
        run_report(**settings)
    assert (Path(name).read_text(), Path("wum.db").exists()) == (text, has_store)


@pytest.mark.parametrize("reporter", ["html", "markdown"])
@pytest.mark.parametrize("every", [None, "week"])
@pytest.mark.parametrize("is_custom", [False, True])
def test_a_signed_report_is_replaced_without_its_store(
    tmp_cwd, without_attributes, reporter, every, is_custom
):
    Path("templates").mkdir()
    for name in ["report.html", "index.html", "report.md", "index.md"] * is_custom:
        Path("templates", name).write_text("Custom")
    settings = {"output": "out", "reporter": reporter, "every": every, "templates": "templates"}
    run_report(**settings)
    delete_store()
    report_path = Path(
        "out/2024-W10" + {"html": ".html", "markdown": ".md"}[reporter] if every else "out"
    )
    inode = report_path.stat().st_ino
    run_report(**settings)
    assert report_path.stat().st_ino != inode


@pytest.mark.parametrize(
    "text",
    [
        "# example.com: 4 Mar 2024\n\n40 sessions by 40 visitors, with 1,200 page views.\n",
        "# Your site: No requests\n\n**Nothing to report.** There are no requests.\n",
        "# Your site: 4 Mar 2024\n\n**Little human traffic.** 9 lines gave no sessions.\n",
        "# All periods\n\n| Period | Sessions | A day | Trend |\n",
        '<!doctype html>\n<html lang="en">\n<head>\n<meta name="robots" content="noindex">\n'
        "<title>example.com, 4 Mar 2024 · wum</title>\n",
    ],
)
def test_reports_of_the_first_release_are_recognised(tmp_cwd, text):
    Path("out").write_text(text)
    assert provenance.has_signature(Path("out"))


@pytest.mark.parametrize("every", [None, "week"])
def test_a_plugin_report_is_recognised_by_the_stored_hash(tmp_cwd, without_attributes, every):
    settings = {"output": "out", "reporter": "page-list", "every": every}
    run_report(**settings)
    with wum.Workspace(extra_plugins=[PageListReporter], **settings) as workspace:
        workspace.ingest(to_stream(make_visit(7, "/a", "/new", start=99)))
        workspace.mine()
        workspace.report()
    assert "/new" in Path("out/2024-W10.json" if every else "out").read_text()


def test_a_plugin_report_is_recognised_by_its_attribute(tmp_cwd):
    try:
        os.setxattr(tmp_cwd, "user.test", b"")
    except (AttributeError, OSError):
        pytest.skip("needs extended attributes")
    run_report(output="out.json")
    delete_store()
    run_report(make_visit(7, "/new"), output="out.json")
    assert "/new" in Path("out.json").read_text()


def test_a_plugin_report_of_a_read_only_store_is_replaced(tmp_cwd, without_attributes, monkeypatch):
    def fail_to_write(self):
        raise PermissionError

    run_report()
    monkeypatch.setattr(Store, "write_transaction", fail_to_write)
    with wum.Workspace(extra_plugins=[PageListReporter], output="out.json") as workspace:
        workspace.report()
        Path("out.json").write_text(Path("out.json").read_text().replace("6", "5"))
        workspace.report()
    assert json.loads(Path("out.json").read_text())[0] == 6


def test_a_suffix_without_a_reporter_lists_the_choices(tmp_cwd):
    with pytest.raises(SettingsError, match=r"Choices: \.html \(html\), .*\.md \(markdown\)"):
        run_command("run absent.log -o r.pdf")


@pytest.mark.parametrize(
    ("output", "every"), [("r.htm", None), ("r", None), ("empty.html", None), ("a.com", "week")]
)
def test_html_is_the_default_reporter(tmp_cwd, output, every):
    Path("empty.html").touch()
    run_report(output=output, every=every)
    assert "<!doctype html>" in Path(output, "index.html" if every else "").read_text()


@pytest.mark.parametrize("command", ["export hits", "paths /a", "report --reporter html"])
@pytest.mark.parametrize(
    "name",
    [
        *("access.log", "log.json", "log.csv", "log.gz", "custom.log", "index.html"),
        *("wum.db.key", "wum.db-wal", "wum.db.lock", "wum.toml"),
    ],
)
def test_no_command_replaces_a_log_a_page_the_store_or_the_config(tmp_cwd, command, name):
    run_report()
    file_contents = {
        "access.log": LOG.encode(),
        "log.json": JSON_LOG.encode(),
        "log.csv": b"time,ip,url\n2024-03-04T12:00:00Z,192.0.2.1,/a\n",
        "log.gz": gzip.compress(LOG.encode()),
        "custom.log": b"2024-03-04T13:00:00Z|10.0.0.1|/a\n",
        "index.html": UNRELATED_PAGE.encode(),
        "wum.toml": b"",
    }
    for path, content in file_contents.items():
        Path(path).write_bytes(content)
    expected = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(SettingsError, match=r"would overwrite|not recognised"):
        run_command(f"{command} -o {name}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == expected


@pytest.mark.parametrize("export_as", ["table", "csv", "json", "jsonl", "parquet"])
def test_every_export_can_be_repeated(tmp_cwd, export_as):
    run_report()
    with wum.Workspace(export_as=export_as, export_to="out") as workspace:
        for table in ["hits", "events", "speculation-rules", *workspace.latest()]:
            workspace.export(table)
            refuse_log_as_output(Path("out"), workspace.settings, workspace.registry)
        workspace.export("hits")
    run_command(f"paths /a --as {export_as} -o out")
    shutil.copy("out", "previous")
    run_command(f"export pages --as {export_as} -o out")
    assert Path("out").read_bytes() != Path("previous").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_error"),
    [
        ("ingest access.log <&- >&- 2>&-", 0, ""),
        ("export hits >&-", 1, "wum: standard output: it is closed\n"),
        ("--version >&-", 1, "wum: standard output: it is closed\n"),
        ("ingest - <&-", 1, "wum: cannot read standard input: it is closed\n"),
    ],
)
def test_a_closed_standard_stream_gives_no_traceback(
    workspace, arguments, expected_status, expected_error
):
    Path("access.log").write_text(LOG)
    workspace.ingest("access.log")
    result = subprocess.run(
        f"{sys.executable} -m wum {arguments}", shell=True, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (expected_status, expected_error)


@pytest.mark.parametrize("content", ['{"time":"yesterday","who":"a","what":"/"}\n', "TODO\n"])
@pytest.mark.parametrize("table", ["hits", "pages"])
def test_an_export_does_not_replace_a_file_that_no_parser_recognises(tmp_cwd, content, table):
    run_report()
    Path("custom.log").write_text(content)
    with (
        wum.Workspace(export_to="custom.log") as workspace,
        pytest.raises(wum.SettingsError, match="not recognised as an export"),
    ):
        workspace.export(table)
    assert Path("custom.log").read_text() == content


@pytest.mark.parametrize("export_as", ["table", "csv", "json", "jsonl", "parquet"])
def test_a_copy_of_an_export_is_recognised_by_its_columns(tmp_cwd, export_as):
    run_report()
    with wum.Workspace(export_as=export_as, export_to="out") as workspace:
        workspace.export("pages")
        expected = Path("out").read_bytes()
        Path("out").unlink()
        Path("out").write_bytes(expected + b"\n")
        workspace.export("pages")
    assert Path("out").read_bytes() == expected
