"""The suite runs every kernel with the bounds checks that conftest.py enables."""

import json
import pkgutil
from importlib import import_module

import numpy as np
import pytest
from numba.extending import is_jitted

import wum
import wum_plugins
from support import BROWSER, make_line, make_visit, to_stream
from wum.simulator import Site, format_log, simulate


@wum.kernel
def get_element(array, index):
    return array[index]


def find_kernels():
    module_names = [
        module.name
        for package in (wum, wum_plugins)
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        if not module.name.endswith("__main__")
    ]
    return {
        member
        for name in module_names
        for member in vars(import_module(name)).values()
        if is_jitted(member)
    }


def find_called_kernels(kernel):
    """Yield the transitive callees of `kernel`, which Numba does not compile on a cache hit."""
    function = kernel.py_func
    for callee in filter(is_jitted, map(function.__globals__.get, function.__code__.co_names)):
        yield from (callee, *find_called_kernels(callee))


def make_irregular_logs():
    """Return a log for each input that the simulator does not produce."""
    out_of_order_log = make_line(60, "/b") + make_line(0, "/a")
    escaped_log = make_line(70, "/caf\\xc3\\xa9")
    forwarded_log = make_line(80, "/a", "10.0.0.1").rstrip() + ' "198.51.100.7, 10.0.0.2"\n'
    record = {"time": "2024-03-04T12:02:00Z", "ip": "192.0.2.1", "url": "/a", "agent": BROWSER}
    virtual_host_log = [
        f"{host}:443 {line}"
        for host in ("www.example.com", "shop.example.org")
        for line in make_visit(2, "/a", "/b", start=200).splitlines(keepends=True)
    ]
    envelope_log = json.dumps({"log": make_line(300, "/a")}) + "\n"
    return [
        out_of_order_log + escaped_log,
        forwarded_log,
        json.dumps(record) + "\n",
        virtual_host_log,
        envelope_log,
    ]


def test_a_kernel_raises_for_an_index_out_of_bounds():
    with pytest.raises(IndexError):
        get_element(np.zeros(3), 3)


def test_every_kernel_runs_with_bounds_checks(tmp_cwd):
    simulated_log = b"".join(map(format_log, simulate(Site.generate(), 3000)))
    with wum.Workspace() as workspace:
        workspace.ingest(to_stream(simulated_log[: simulated_log.index(b"\n", 10_000) + 1]))
        workspace.run(to_stream(simulated_log))
        workspace.paths("/ ... *")
        workspace.model().predict([["/"]])
    with wum.Workspace(pattern="* *", max_items=3, analyses=[]) as workspace:
        workspace.mine()
    with wum.Workspace(sessionizer="window", analyses=["findings"]) as workspace:
        workspace.mine()
    with wum.Workspace(db="irregular.db", add_site=True) as workspace:
        workspace.ingest(*map(to_stream, make_irregular_logs()))
        workspace.mine()

    kernels = find_kernels()
    compiled_kernels = {kernel for kernel in kernels if kernel.signatures}
    compiled_kernels |= {
        callee for kernel in compiled_kernels for callee in find_called_kernels(kernel)
    }
    assert kernels
    assert [
        f"{uncompiled_kernel.py_func.__module__}.{uncompiled_kernel.__name__}"
        for uncompiled_kernel in kernels - compiled_kernels
    ] == []
