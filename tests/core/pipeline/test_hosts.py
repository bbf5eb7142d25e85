"""`host` and `per-host`. The expected results are those of each host's lines in their own store."""

import json
import re
from datetime import timedelta
from pathlib import Path

import pytest

import wum
from support import SITE, START, get_ledger, make_line, make_visit, read_hits, run_wum, to_stream
from wum.config.host_names import parse_host_name
from wum.ingest.sites.file_names import find_directory_host, find_file_host
from wum.pipeline.pruning import prune_store
from wum.simulator import Site, format_log, simulate

SECONDS_PER_DAY = 86_400
HOSTS = ["blog.example", "shop.example"]


def add_host(text, host):
    """Return combined lines as `vhost_combined` lines, with `host` in their internal referrers."""
    lines = "".join(text).replace(SITE, f"https://{host}").splitlines(keepends=True)
    return [f"{host}:443 {line}" for line in lines]


def make_host_lines(host, days, visitor_count=3):
    """Return visits to pages that are named after `host`, by addresses that all hosts share."""
    pages = ["/", f"/{host[:4]}-first", f"/{host[:4]}-second"]
    visits = (
        make_visit(visitor, *pages, start=day * SECONDS_PER_DAY + visitor)
        for day in days
        for visitor in range(visitor_count)
    )
    return add_host(visits, host)


def merge_lines(*logs):
    lines = (line for log in logs for line in log)
    return sorted(lines, key=lambda line: re.search(r"\[(.*?)]", line)[1])


def read_files(directory):
    return {path.name: path.read_text() for path in Path(directory).iterdir()}


@pytest.fixture(scope="module")
def simulated_logs():
    logs = {}
    for seed, host in enumerate(HOSTS):
        text = b"".join(map(format_log, simulate(Site.generate(seed), 300, seed))).decode()
        logs[host] = re.sub(r'"https://www\.example\.com', f'"https://{host}', text)
        assert logs[host] != text
    return logs


@pytest.mark.parametrize("host_source", ["line", "file name", "referrers"])
def test_each_report_equals_that_of_the_hosts_lines_alone(tmp_cwd, simulated_logs, host_source):
    texts = dict(simulated_logs)
    settings = (
        {}
        if host_source == "line"
        else {"filters": ["static", "referrers"], "analyses": ["traffic"]}
    )
    if host_source == "line":
        texts = {host: "".join(add_host(text, host)) for host, text in texts.items()}
        files = {"access.log": "".join(texts.values())}
    elif host_source == "file name":
        files = {f"{host}.access.log": text for host, text in texts.items()}
    else:
        files = {f"{host[:4]}.log": text for host, text in texts.items()}
    for name, text in files.items():
        Path(name).write_text(text)
    with wum.Workspace(per_host=True, **settings) as workspace:
        workspace.run(*files)
    assert {path.name for path in Path("reports").iterdir()} == {*HOSTS, "index.html"}
    for host, text in texts.items():
        with wum.Workspace(db=":memory:", **settings) as alone, wum.Workspace(host=host) as shared:
            alone.run(to_stream(text))
            assert get_ledger(shared.latest()) == get_ledger(alone.latest())
            assert read_hits(shared).drop("visitor").equals(read_hits(alone).drop("visitor"))
        assert Path(f"reports/{host}/index.html").read_text() == Path("report.html").read_text()


def test_series_equal_those_of_each_host_alone_after_pruning(tmp_cwd):
    series_settings = {"every": "week", "reporter": "markdown", "analyses": ["traffic", "changes"]}
    series_settings["filters"] = ["static", "referrers", "hosts"]

    def run_prune_and_run(log, **settings):
        with wum.Workspace(**series_settings | settings) as workspace:
            workspace.run(to_stream(log))
            prune_store(workspace.store, START + timedelta(days=9))
        for path in Path(settings["output"]).rglob("*.md"):
            path.unlink()
        with wum.Workspace(**series_settings | settings) as workspace:
            workspace.report()

    logs = {
        HOSTS[0]: make_host_lines(HOSTS[0], range(16)),
        HOSTS[1]: make_host_lines(HOSTS[1], range(3, 16), 4),
    }
    run_prune_and_run(merge_lines(*logs.values()), per_host=True, output="all")
    for host, log in logs.items():
        run_prune_and_run(log, db=f"{host}.db", output=host)
        assert read_files(f"all/{host}") == read_files(host)
        with (
            wum.Workspace(host=host, **series_settings) as shared,
            wum.Workspace(db=f"{host}.db", **series_settings) as alone,
        ):
            expected_ledger = get_ledger(alone.mine())
            assert expected_ledger["pruned"] > 0
            assert get_ledger(shared.mine()) == expected_ledger


def test_forged_hosts_get_no_directory_and_are_in_no_report(tmp_cwd):
    names = ["../../escape", "..", "10.0.0.1", "localhost", "_", "index.html", "www.baidu.example"]
    names += [f"probe{number}.example" for number in range(50)]
    probes = [
        f"{name}:80 {make_line(visitor, path, 1000 + visitor)}"
        for name in names
        for visitor in range(5)
        for path in ("/", "/phpinfo.php")
    ]
    # A single person is enough for a host whose pages they browse.
    logs = make_host_lines(HOSTS[0], [0]), make_host_lines(HOSTS[1], [0], 1)
    logs += (make_host_lines("index.html", [0]),)
    with wum.Workspace(per_host=True, output="output/sites", analyses=[]) as workspace:
        workspace.run(to_stream(merge_lines(probes, *logs)))
        assert workspace.select_host(HOSTS[0]).latest()["ledger"]["lines"].sum() == len(logs[0])
    assert set(map(str, Path("output").rglob("*.html"))) == {
        *(f"output/sites/{host}/index.html" for host in HOSTS),
        "output/sites/index.html",
    }


def test_a_log_without_referrers_has_the_hosts_of_three_visitors(workspace):
    lines = [
        f"{host}:80 {make_line(second, f'/page-{second}', visitor)}"
        for host, visitor_count in zip(HOSTS, (3, 2), strict=True)
        for visitor in range(visitor_count)
        for second in range(2)
    ]
    workspace.ingest(to_stream(lines))
    assert workspace.list_hosts() == HOSTS[:1]


def test_files_with_equal_content_and_a_later_host_stay_apart(tmp_cwd):
    for index, host in enumerate(HOSTS):
        lines = (make_line(index + n, f"/theme-{n % 3}", 10 * index + n % 5) for n in range(15))
        Path(f"{host}.log").write_text("".join(lines))
    Path("third.example.log").write_text("".join(make_line(n, f"/own-{n}", n) for n in range(7)))
    with wum.Workspace(per_host=True) as workspace:
        for host in [*HOSTS, "third.example"]:
            workspace.ingest(f"{host}.log")
        hit_counts = [len(read_hits(workspace.select_host(h))) for h in workspace.list_hosts()]
    assert hit_counts == [15, 15, 7]


def test_a_default_hosts_file_of_scanners_belongs_to_no_host(workspace):
    lines = [line.partition(" ")[2] for line in make_host_lines(HOSTS[0], [0])]
    Path("blog.log").write_text("".join(lines))
    Path("default.log").write_text("".join(make_line(n, "/.env", n, status=404) for n in range(9)))
    workspace.ingest("blog.log", "default.log")
    assert workspace.list_hosts() == HOSTS[:1]
    assert len(read_hits(workspace.select_host(HOSTS[0]))) == len(lines)


@pytest.mark.parametrize("name_length", [4, None])
def test_a_proxy_probe_belongs_to_the_host_of_its_file(tmp_cwd, name_length):
    for index, host in enumerate(HOSTS):
        lines = [line.partition(" ")[2] for line in make_host_lines(host, [index], 9)]
        lines.append(make_line(index, "http://victim.example/", 99))
        lines.append(make_line(index, f"http://{HOSTS[0]}/", 99, status=404))
        Path(f"{host[:name_length]}.log").write_text("".join(lines))
    with wum.Workspace(per_host=True, analyses=[], filters=["static"]) as workspace:
        workspace.ingest("*.log")
        assert workspace.list_hosts() == HOSTS
        for host_workspace in map(workspace.select_host, HOSTS):
            assert len(read_hits(host_workspace)) == len(lines)
            assert host_workspace.mine()["ledger"]["lines"].sum() == len(lines)


def test_a_link_from_another_host_is_an_outside_link(tmp_cwd):
    blog, shop = HOSTS
    links = [
        make_line(100 + visitor, "/gone", visitor, f"https://{blog}/post?draft=7", 404)
        for visitor in range(3)
    ]
    shop_lines = merge_lines(make_host_lines(shop, [0]), add_host(links, shop))
    with (
        wum.Workspace(host=shop, analyses=["traffic"]) as shared,
        wum.Workspace(db=":memory:", analyses=["traffic"]) as alone,
    ):
        shared.ingest(to_stream(make_host_lines(blog, [0])))
        shared.ingest(to_stream(shop_lines))
        alone.ingest(to_stream(shop_lines))
        expected = alone.mine()["broken_links"]
        assert len(expected) == 1
        assert shared.mine()["broken_links"].equals(expected)


def test_lasting_decisions_belong_to_one_host(tmp_cwd, monkeypatch):
    monkeypatch.setattr("wum.pipeline.fitting.MIN_ROWS_TO_PERSIST", 1)
    query = "SELECT host, options FROM lasting_decisions WHERE component = 'hosts' ORDER BY host"
    with wum.Workspace(per_host=True, analyses=[]) as workspace:
        workspace.ingest(to_stream(merge_lines(*(make_host_lines(h, [0]) for h in HOSTS))))
        workspace.mine()
    with wum.Workspace(host=HOSTS[0], relearn=True, analyses=[]) as workspace:
        workspace.mine()
        rows = workspace.store.db.execute(query).fetchall()
    assert [(host, json.loads(options)["main"]) for host, options in rows] == [
        (h, h) for h in HOSTS
    ]


def test_commands_select_a_host(tmp_cwd):
    Path("log").write_text("".join(merge_lines(*(make_host_lines(h, [0]) for h in HOSTS))))
    result = run_wum("run", "log", "--per-host", "--reporter", "markdown")
    assert "shop.example: 3 visitors in 3 sessions." in result.stderr
    assert "(shop.example/index.md)" in Path("reports/index.md").read_text()
    output = run_wum("export", "pages", "--host", "WWW.Blog.example").stdout
    assert ("/blog-first" in output, "shop" in output) == (True, False)
    with wum.Workspace() as workspace:
        with pytest.raises(wum.WumError, match=r"--host blog\.example; --host shop\.example"):
            workspace.latest()
        with pytest.raises(wum.SettingsError, match=r"Did you mean 'shop\.example'"):
            workspace.select_host("shp.example").mine()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("WWW.Example.COM.:8080", "example.com"),
        ("пример.example", "xn--e1afmkfd.example"),
        ("intranet", "intranet"),
        *((text, None) for text in ["", "..", "a/b", "a\\b", ".a", "-a", "a\n", "a..b", "_"]),
        *((text, None) for text in ["localhost", "192.0.2.1", "[::1]", "a." * 130 + "example"]),
    ],
)
def test_host_names_are_normalized_or_rejected(text, expected):
    assert parse_host_name(text) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/var/log/nginx/shop.example.com.access.log.2.gz", "shop.example.com"),
        ("/var/log/apache2/www.example.org-access.log-20240131", "example.org"),
        ("/var/log/nginx/access.example.co.uk.log", "example.co.uk"),
        ("/var/log/nginx/ssl_access_my-shop.de.log", "my-shop.de"),
        ("/var/log/nginx/example.com_access.log", "example.com"),
        ("/home/ann/logs/example.com-ssl_log-Jan-2024.gz", "example.com"),
        ("/var/www/vhosts/example.com/logs/access_ssl_log.processed", "example.com"),
        ("/var/log/nginx/app.example.com.log", "app.example.com"),
        ("/var/log/nginx/logo.example.log", "logo.example"),
        ("/var/log/nginx/access.log.1.gz", None),
        ("/var/log/remote/web1.example.com/access.log", None),
        ("/home/ann.lee/nginx.prod.log", None),
        ("/var/log/apache2/other_vhosts_access.log", None),
    ],
)
def test_the_host_is_read_from_a_path(path, expected):
    assert (find_file_host(Path(path)) or find_directory_host(Path(path))) == expected


def test_empty_export_of_a_stored_host_names_the_period(caplog):
    with wum.Workspace(db=":memory:", host=HOSTS[0], period="2001-01") as workspace:
        workspace.ingest(to_stream(make_host_lines(HOSTS[0], [0])))
        assert workspace.table("hits").is_empty()
    assert f"No row in 2001-01 has the host {HOSTS[0]}." in caplog.messages
