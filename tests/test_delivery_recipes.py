"""Runs the recipes that deliver results, against real programs and loopback servers."""

import email
import email.policy
import json
import re
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.request import ProxyHandler, build_opener

import pytest
from aiosmtpd.controller import Controller
from typer.testing import CliRunner

import wum
from manual import parse_code_blocks, read_section, save_block
from support import START, make_line, make_visit, require_program, to_stream, wait_until
from wum.cli.app import app

FAILING_PAGE = "/café/<!channel>$(id)"


@pytest.fixture(scope="module")
def store_directory(tmp_path_factory):
    """A store of 40 visits at noon yesterday. Half of them go on to /pricing/ and get an error."""
    yesterday = datetime.now(UTC).replace(hour=12, minute=0) - timedelta(days=1)
    lines = []
    for visitor in range(40):
        start = (yesterday - START).total_seconds() + visitor * 60
        pages = ["/", "/pricing/", "/signup/"] if visitor % 2 else ["/", "/logout", "/docs/"]
        lines.append(make_visit(visitor, *pages, start=start))
        if visitor % 2:
            lines.append(make_line(start + 50, FAILING_PAGE, visitor, "/signup/", status=500))
    directory = tmp_path_factory.mktemp("store")
    with wum.Workspace(db=directory / "wum.db", analyses=["traffic"]) as workspace:
        workspace.ingest(to_stream(lines))
        workspace.mine()
    return directory


@pytest.fixture
def home(store_directory, tmp_path, monkeypatch):
    """The job's working directory, with a copy of the store."""
    directory = shutil.copytree(store_directory, tmp_path / "var/lib/wum")
    (directory / "wum.toml").write_text('max-log-gap = "7d"')
    monkeypatch.chdir(directory)
    monkeypatch.setenv("no_proxy", "*")
    return directory


def load_recipe(heading, root_directory, replacements):
    """Save the files of the recipe `heading`, and return a function that runs its command."""
    text = read_section("recipes.md", heading)
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    *files, command = parse_code_blocks(text, "sh")
    for block in files:
        save_block(block, root_directory)
    return lambda: CliRunner().invoke(app, command.code.removeprefix("wum ")).exit_code


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Mailbox:
    """An SMTP handler that refuses the first message."""

    def __init__(self):
        self.envelopes = []

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.envelopes.append(envelope)
        return "250 OK" if len(self.envelopes) > 1 else "451 Try again later"


def test_mail_is_sent_until_the_server_accepts_it(home, tmp_path):
    mailbox, port = Mailbox(), find_free_port()
    sendmail = f"{require_program('msmtp')} --host=127.0.0.1 --port={port} --from=wum@example.com"
    run_recipe = load_recipe("Mail", tmp_path, {"/usr/sbin/sendmail": sendmail})
    server = Controller(mailbox, "127.0.0.1", port, server_hostname="localhost", ready_timeout=60)
    server.start()
    try:
        assert [run_recipe() for _ in range(3)] == [1, 3, 0]
    finally:
        server.stop()
    _, envelope = mailbox.envelopes
    message = email.message_from_bytes(envelope.content, policy=email.policy.default)
    assert envelope.rcpt_tos == ["owner@example.com"]
    assert message.get_content().startswith(f"Server error: {FAILING_PAGE} - 20 requests")


def post_to_webhook(heading, root_directory):
    """Run the recipe `heading` against a server that refuses the first post. Return the second."""
    require_program("curl")
    documents = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            documents.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204 if len(documents) > 1 else 503)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        origin = f"http://127.0.0.1:{server.server_port}"
        run_recipe = load_recipe(heading, root_directory, {"https://hooks.example.com": origin})
        Thread(target=server.serve_forever).start()
        try:
            assert [run_recipe() for _ in range(3)] == [1, 3, 0]
        finally:
            server.shutdown()
    _, document = documents
    return document


def test_a_webhook_receives_the_alerts(home, tmp_path):
    (alert,) = post_to_webhook("A webhook", tmp_path)
    assert (alert["kind"], alert["pages"]) == ("server error", [FAILING_PAGE])


def test_a_chat_webhook_receives_escaped_text(home, tmp_path):
    require_program("jq")
    text = post_to_webhook("A chat webhook", tmp_path)["text"]
    assert text.startswith("Server error: /café/&lt;!channel&gt;$(id) - 20 requests")


def test_node_exporter_serves_the_metrics(home, tmp_path):
    program, address = require_program("prometheus-node-exporter"), f"127.0.0.1:{find_free_port()}"
    run_recipe = load_recipe("node_exporter", tmp_path, {"/var/": f"{tmp_path}/var/"})
    assert [run_recipe(), run_recipe()] == [0, 0]  # The second call replaces the file.
    command = [program, f"--web.listen-address={address}", "--collector.disable-defaults"]
    directory = tmp_path / "var/lib/prometheus/node-exporter"
    command += ["--collector.textfile", f"--collector.textfile.directory={directory}"]
    lines = []

    def scrape_metrics():
        opener = build_opener(ProxyHandler({}))
        with suppress(OSError), opener.open(f"http://{address}/metrics") as response:
            lines.extend(response.read().decode().splitlines())
        return lines

    with subprocess.Popen(command, stderr=sys.stderr) as process:
        try:
            wait_until(scrape_metrics)
        finally:
            process.terminate()
    assert "node_textfile_scrape_error 0" in lines
    assert "wum_visitors 40" in lines
    assert f'wum_problem_visitors{{kind="server error",page="{FAILING_PAGE}"}} 20' in lines


def test_the_flask_view_suggests_pages_that_have_a_title(home, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET_KEY", "test")
    text = read_section("recipes.md", "Next-page suggestions in Flask")
    (block,) = parse_code_blocks(text.replace("/var/", f"{tmp_path}/var/"), "python")
    namespace = {"__name__": "__main__"}
    exec(block.code, namespace)
    client = namespace["app"].test_client()

    def get_links(page):
        return re.findall(r'href="(.*?)"', client.get(page).text)

    (home / "wum.db").rename(home / "moved.db")
    assert "<h1>Home</h1>" in client.get("/").text
    (home / "moved.db").rename(home / "wum.db")
    home_links = get_links("/")
    assert home_links[0] == "/pricing/"
    assert "/logout" not in home_links
    assert get_links("/pricing/")[0] == "/signup/"
