"""Ingesting the log of an nginx process on loopback while logrotate rotates it."""

import http.client
import socket
import subprocess
from pathlib import Path

import pytest

import wum
from support import BROWSER, get_session_paths, require_program, wait_until

NGINX_CONFIG = """
daemon off; master_process off; pid {directory}/nginx.pid;
error_log {directory}/logs/error.log info;
events {{}}
http {{
    client_body_temp_path {directory}; proxy_temp_path {directory}; fastcgi_temp_path {directory};
    uwsgi_temp_path {directory}; scgi_temp_path {directory};
    log_format json escape=json '{{"time":"$time_iso8601","remote_addr":"$remote_addr",'
        '"request":"$request","status":$status,"referer":"$http_referer","agent":"$http_user_agent"}}';
    server {{
        listen 127.0.0.1:{port};
        access_log {directory}/logs/access.log {format};
        location / {{ return 200 "ok"; }}
    }}
}}
"""
ROTATION_DIRECTIVES = {
    "combined": "delaycompress\npostrotate\nkill -USR1 $(cat {directory}/nginx.pid)\nendscript",
    "json": "copytruncate",
}


@pytest.fixture(params=ROTATION_DIRECTIVES)
def port(request, tmp_cwd):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port_number = listener.getsockname()[1]
    Path("logs").mkdir()
    Path("nginx.conf").write_text(
        NGINX_CONFIG.format(directory=tmp_cwd, port=port_number, format=request.param)
    )
    rotation = ROTATION_DIRECTIVES[request.param].format(directory=tmp_cwd)
    Path("logrotate.conf").write_text(
        f"{tmp_cwd}/logs/access.log {{\nrotate 9\ncompress\n{rotation}\n}}\n"
    )
    with subprocess.Popen(
        [require_program("nginx"), "-e", "stderr", "-c", tmp_cwd / "nginx.conf"]
    ) as server:
        try:
            wait_until(Path("nginx.pid").exists)
            yield port_number
        finally:
            server.terminate()


def fetch_url(port, visitor, url, referrer):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    headers = {"User-Agent": f'{BROWSER} "{visitor}"'}
    connection.request(
        "GET",
        url,
        headers=headers | ({"Referer": f"http://site.test{referrer}"} if referrer else {}),
    )
    assert connection.getresponse().read() == b"ok"
    connection.close()


def rotate_logs():
    subprocess.run(
        [require_program("logrotate"), "--force", "--state", "state", "logrotate.conf"], check=True
    )
    wait_until(Path("logs/access.log").exists)


def test_sessions_equal_the_requested_visits_across_rotations(port):
    visits = [
        ["/", "/a", "/b", "/a", "/c"],
        ["/b", "/", "/c", "/d", "/e"],
        ["/", "/a", "/b", "/a", "/c"],
    ]
    with wum.Workspace(skip_filter="noise") as workspace:
        for step in range(5):
            for visitor, pages in enumerate(visits):
                fetch_url(port, visitor, pages[step], step and pages[step - 1])
                fetch_url(port, visitor, "/logo.png", pages[step])
                if visitor == 1 and step != 2:
                    workspace.ingest("logs")
            wait_until(lambda: Path("logs/access.log").read_text().count("\n") == 6)
            rotate_logs()
        workspace.ingest("logs")
        run = workspace.mine()
    assert len(list(Path("logs").glob("*.gz"))) >= 4
    assert sorted(get_session_paths(run)) == sorted(visits)
    assert run["ledger"]["lines"].sum() == 30
