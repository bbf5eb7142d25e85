"""A real Dask cluster of worker processes, on loopback."""

import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import wum
from support import make_visit, to_stream
from wum.partitions import cluster as cluster_module
from wum.simulator import Site, format_log, simulate

LOOPBACK_OPTIONS = {
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
}

FAULTY_PLUGIN = """
import os, sqlite3
import wum

connection = sqlite3.connect(":memory:")

class FaultyFilter(wum.HitFilter):
    name = "faulty"

    def keep(self, hits):
        return {}

@wum.hookimpl
def wum_filters():
    yield FaultyFilter
"""

CRASHING_PLUGIN = """
import os, pathlib, signal
import wum

class DocsFilter(wum.HitFilter):
    name = "no-docs"
    crash_marker: pathlib.Path

    def keep(self, hits):
        self.crash_marker.with_name(f"ran-in-{os.getpid()}").touch()
        try:
            self.crash_marker.unlink()
        except FileNotFoundError:
            return ~hits["path"].cat.starts_with("/docs")
        os.kill(os.getpid(), signal.SIGKILL)

@wum.hookimpl
def wum_filters():
    yield DocsFilter
"""


def test_workers_receive_extra_fields_and_line_ids():
    class TenantFilter(wum.HitFilter):
        name = "one-tenant"

        def keep(self, hits):
            return hits["tenant"].eq_missing("acme")

    lines = [
        f"2024-03-04 12:00:00,192.0.2.{index},/a,{tenant}\n"
        for index, tenant in enumerate(["acme", "globex", "", "acme"])
    ]
    header = "time,ip,url,tenant\n"
    settings = {"extra_plugins": [TenantFilter], "filters": "one-tenant", "extra_fields": "tenant"}
    with (
        LocalCluster(n_workers=1, **LOOPBACK_OPTIONS) as cluster,
        wum.Workspace(cluster=cluster.scheduler_address, **settings) as workspace,
    ):
        output = b"".join(workspace.filter(to_stream([header, *lines])))
    assert output.decode() == header + lines[0] + lines[3]


def test_workers_give_the_same_results_even_if_one_is_killed(tmp_cwd):
    Path("plugins").mkdir()
    Path("plugins/no_docs.py").write_text(CRASHING_PLUGIN)
    crash_marker = tmp_cwd / "crash_marker"
    settings = {
        "plugins_dir": "plugins",
        "add_filter": "no-docs",
        "plugins": {"no-docs": {"crash_marker": crash_marker}},
    }
    with wum.Workspace(**settings) as workspace:
        workspace.ingest(to_stream(b"".join(map(format_log, simulate(Site.generate(), 2000)))))
        expected = workspace.mine()

    crash_marker.touch()
    with (
        LocalCluster(n_workers=2, **LOOPBACK_OPTIONS) as cluster,
        wum.Workspace(cluster=cluster.scheduler_address, **settings) as workspace,
    ):
        actual = workspace.mine()
    assert not crash_marker.exists()
    assert len(list(tmp_cwd.glob("ran-in-*"))) >= 3
    for table in expected:
        assert_frame_equal(expected[table], actual[table])


@pytest.mark.parametrize(
    ("return_expression", "expected_message"),
    [
        ("1 / 0", r"plugin faulty \(.*faulty.py, line 11\): ZeroDivisionError"),
        ("connection", "cannot pickle 'sqlite3.Connection'.*\nWorkers need wum"),
        ("os._exit(1)", "the cluster has lost all its workers"),
    ],
)
def test_a_failure_on_the_cluster_raises_a_descriptive_error(
    workspace, monkeypatch, return_expression, expected_message
):
    monkeypatch.setattr(cluster_module, "WORKER_TIMEOUT_SECONDS", 1)
    workspace.ingest(to_stream(make_visit(1, "/a", "/b")))
    Path("plugins").mkdir()
    Path("plugins/faulty.py").write_text(FAULTY_PLUGIN.format(return_expression))
    with LocalCluster(n_workers=0, **LOOPBACK_OPTIONS) as cluster, Client(cluster) as client:
        address = cluster.scheduler_address
        worker_command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            address,
            "--no-nanny",
        ]
        worker_command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        with subprocess.Popen(worker_command, stderr=subprocess.DEVNULL) as process:
            try:
                client.wait_for_workers(1, 120)
                with (
                    wum.Workspace(
                        cluster=address, plugins_dir="plugins", add_filter="faulty"
                    ) as cluster_workspace,
                    pytest.raises(wum.WumError, match=expected_message),
                ):
                    cluster_workspace.mine()
            finally:
                process.kill()


def test_an_invalid_cluster_address_raises_a_wum_error(workspace):
    workspace.ingest()
    with (
        pytest.raises(wum.WumError, match="cannot reach the cluster"),
        wum.Workspace(cluster="no://where") as cluster_workspace,
    ):
        cluster_workspace.mine()
