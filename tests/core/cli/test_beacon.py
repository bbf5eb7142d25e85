"""The output of `wum beacon`, run by nginx, Apache and Chromium on loopback."""

import http.client
import json
import random
import re
import socket
import subprocess
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from itertools import chain, pairwise
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import wum
from support import BROWSER, START, analyse_text, require_program, run_wum, wait_until

# The site has a cache lifetime, a regex location and security headers that must not affect beacons.
NGINX_CONFIG = """
daemon off; master_process off; pid {directory}/server.pid;
events {{}}
http {{
    client_body_temp_path {directory}; proxy_temp_path {directory}; fastcgi_temp_path {directory};
    uwsgi_temp_path {directory}; scgi_temp_path {directory};
    types {{ text/html html; text/javascript js; application/json json; }}
    log_format main '$remote_addr - - [$time_local] "$request" $status $body_bytes_sent'
        ' "$http_referer" "$http_user_agent" "$http_cookie"';
    server {{
        listen 127.0.0.1:{port};
        root {directory};
        access_log {directory}/access.log main;
        expires 1h;
        add_header Content-Security-Policy "default-src 'self'";
        location / {{ try_files $uri /index.html; }}
        location ~ \\.php$ {{ return 502; }}
        {beacon}
    }}
}}
"""
APACHE_MODULE_DIRECTORY = "/usr/lib/apache2/modules"
APACHE_MODULES = ["mpm_prefork", "authz_core", "headers", "rewrite", "proxy", "proxy_http"]
APACHE_CONFIG = """
ServerName localhost
Listen 127.0.0.1:{port}
PidFile {directory}/server.pid
ErrorLog {directory}/error.log
CustomLog {directory}/access.log "%h %l %u %t \\"%r\\" %>s %b"
<VirtualHost *>
ProxyPass / unix:{directory}/absent.socket|http://localhost/
{beacon}
</VirtualHost>
""" + "".join(
    f"LoadModule {name}_module {APACHE_MODULE_DIRECTORY}/mod_{name}.so\n" for name in APACHE_MODULES
)
BEACON_TAG = '<script src="/wum-beacon.js" defer></script>'
SERVERS = {
    "nginx": (NGINX_CONFIG, "nginx", ["-e", "stderr", "-c"]),
    "apache": (APACHE_CONFIG, "apache2", ["-X", "-f"]),
}


@cache
def get_beacon_output(*flags):
    return run_wum("beacon", *flags).stdout


@contextmanager
def run_server(name):
    """Serve the working directory with the printed script and server lines, and yield the port."""
    template, program, flags = SERVERS[name]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    config = template.format(directory=Path.cwd(), port=port, beacon=get_beacon_output(f"--{name}"))
    Path("server.conf").write_text(config)
    Path("wum-beacon.js").write_text(get_beacon_output("--script"))
    command = [require_program(program), *flags, Path("server.conf").resolve()]
    with subprocess.Popen(command, start_new_session=True) as server:
        try:
            wait_until(Path("server.pid").exists)
            yield port
        finally:
            server.kill()


@pytest.fixture(scope="module")
def browser():
    """Chromium with its back/forward cache, which Playwright disables by default."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=require_program("chromium"),
            args=[
                *("--disable-background-networking", "--disable-component-update"),
                f"--user-agent={BROWSER}",
            ],
            ignore_default_args=["--disable-back-forward-cache"],
        )


@pytest.fixture
def origin(tmp_cwd):
    with run_server("nginx") as port:
        yield f"http://127.0.0.1:{port}"


def read_log():
    return Path("access.log").read_text().splitlines()


def read_beacons(origin):
    """Return the URL without its prefix, the referrer and the cookie of each logged beacon."""
    rows = (line.split('"') for line in read_log() if f"GET {wum.BEACON_PREFIX}" in line)
    return [
        (row[1].split()[1].removeprefix(wum.BEACON_PREFIX), row[3].removeprefix(origin), row[7])
        for row in rows
    ]


def assert_beacons(page, origin, steps, cookie="-"):
    """Evaluate each step's script in `page`, and compare the log with the steps' beacons."""
    # Playwright's `evaluate` loses track of a page restored from the back/forward cache.
    session, expected = page.context.new_cdp_session(page), []
    for script, *beacon in steps:
        session.send("Runtime.evaluate", {"expression": script, "userGesture": True})
        if beacon:
            expected.append((*beacon, cookie))
        wait_until(lambda: len(read_beacons(origin)) >= len(expected))
        assert read_beacons(origin) == expected


def test_instructions_include_a_script_under_one_kilobyte():
    assert 0 < len(get_beacon_output("--script").encode()) < 1000
    for flag in ("--script", "--nginx", "--apache"):
        assert get_beacon_output(flag) in get_beacon_output()


@pytest.mark.parametrize("server_name", SERVERS)
def test_server_logs_an_uncached_204(server_name, tmp_cwd):
    urls = [wum.BEACON_PREFIX + suffix for suffix in ("view/", "back/a.php?b=c", "view/caf%C3%A9")]
    with run_server(server_name) as port:
        for url in urls:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
            connection.request("GET", url)
            response = connection.getresponse()
            assert (response.status, response.getheader("Cache-Control")) == (204, "no-store")
            connection.close()
        wait_until(lambda: len(read_log()) == len(urls))
    assert [line.split()[6] for line in read_log()] == urls


@pytest.mark.parametrize("has_navigation_api", [True, False])
def test_script_reports_client_side_routes(browser, origin, has_navigation_api):
    Path("index.html").write_text('<meta name="referrer" content="no-referrer">' + BEACON_TAG * 2)
    steps = [
        ("", "view/a?x=1", "-"),
        ("history.pushState(0, '', '/b?y=2#top')", "view/b?y=2", "/a?x=1"),
        ("history.replaceState(0, '', '/b?y=3')",),
        ("location.hash = 'section'",),
        ("history.pushState(0, '', '/b?y=3')",),
        ("history.pushState(0, '', '/b?y=4')", "view/b?y=4", "/b?y=3"),
        ("history.pushState(0, '', '/old')", "view/old", "/b?y=4"),
        ("history.replaceState(0, '', '/café')", "back/caf%C3%A9", "/old"),
        ("history.back()", "back/b?y=4", "/caf%C3%A9"),
        ("history.forward()", "back/caf%C3%A9", "/b?y=4"),
    ]
    if has_navigation_api:
        script = "navigation.onnavigate = event => event.intercept(); location = '/c'"
        steps.append((script, "view/c", "/caf%C3%A9"))
    with browser.new_page() as page:
        if not has_navigation_api:
            page.add_init_script("window.navigation = undefined")
        page.context.add_cookies([{"name": "session", "value": "1", "url": origin}])
        page.goto(f"{origin}/a?x=1", referer="https://search.example/")
        assert_beacons(page, origin, steps, cookie="session=1")


def test_script_reports_document_navigations(browser, origin):
    Path("index.html").write_text(BEACON_TAG)
    with browser.new_page() as page:
        page.goto(f"{origin}/a")
        steps = [
            ("window.isCached = true", "view/a", "-"),
            ("location = '/b'", "view/b", "/a"),
            ("history.back()", "back/a", "-"),
            ("if (window.isCached) location.reload()", "back/a", "/a"),
            ("history.forward()", "back/b", "/a"),
        ]
        assert_beacons(page, origin, steps)


def test_script_waits_for_the_end_of_prerendering(browser, origin):
    Path("index.html").write_text(BEACON_TAG)
    with browser.new_page() as page:
        # Chromium does not prerender under Playwright, so this sets the document's state.
        page.add_init_script(
            "Object.defineProperty(document, 'prerendering', {value: true, writable: true})"
        )
        page.goto(f"{origin}/a")
        activation = (
            "document.prerendering = false; document.dispatchEvent(new Event('prerenderingchange'))"
        )
        steps = [("history.replaceState(0, '', '/b')",), (activation, "view/b", "-")]
        assert_beacons(page, origin, steps)


SITE_HTML = """<!doctype html><link rel="icon" href="data:,"><main></main>
{beacon_tag}<script src="/router.js" defer></script>"""
# Prefetches the data of every link, so that a click needs no request for its own page.
ROUTER_SCRIPT = """
const cache = {};
const load = path => cache[path] ??= fetch(`/data${path}.json`).then(response => response.json());
async function render() {
  const path = location.pathname, links = await load(path);
  await Promise.all(links.map(load));
  const anchors = links.map(link => `<p><a href="${link}">${link}</a>`).join("");
  document.querySelector("main").innerHTML = `<h1>${path}</h1>${anchors}`;
}
onclick = event => {
  if (!event.target.href || event.ctrlKey) return;
  event.preventDefault();
  history.pushState(null, "", event.target.href);
  render();
};
onpopstate = render;
render();
"""
PAGES = ["/home", "/pricing", "/docs", "/setup", "/faq", "/blog", "/team", "/jobs", "/shop"]


class Visit:
    """One browser context. Its log lines get their own address, and a pause before each view.

    It sets no header or route, since a new tab may send requests before Playwright applies them.
    """

    def __init__(self, context, index, generator):
        self.context, self.generator = context, generator
        self.has_script, self.address = index % 3 > 0, f"198.18.{index}.1"
        self.time, self.clicks, self.lines = START + timedelta(hours=index), [], []
        self.history, self.view_count, self.first_line_index = [], 0, len(read_log())

    def run(self, origin, links, actions):
        beacon_tag = BEACON_TAG if self.has_script else ""
        Path("index.html").write_text(SITE_HTML.format(beacon_tag=beacon_tag))
        page, path = self.context.new_page(), self.generator.choice(PAGES)
        page.goto(origin + path)
        self.record_view(page, path)
        for action in actions:
            if action == "back":
                page.go_back()
                self.history.pop()
                self.record_view(page, self.history.pop())
                continue
            source = self.history[-1]
            path = self.generator.choice(links[source])
            link = page.locator(f'[href="{path}"]')
            if action == "new tab":
                with self.context.expect_page() as new_tab:
                    link.click(modifiers=["Control"])
                page, self.history = new_tab.value, []
            else:
                link.dispatch_event("click")
            self.clicks.append((source, path))
            self.record_view(page, path)

    def record_view(self, page, path):
        def read_own_lines():
            return read_log()[self.first_line_index :]

        page.locator(f'h1:text-is("{path}")').wait_for()
        self.history.append(path)
        self.view_count += 1
        if self.has_script:
            wait_until(
                lambda: "".join(read_own_lines()).count(wum.BEACON_PREFIX) >= self.view_count
            )
        self.time += timedelta(seconds=self.generator.uniform(5, 40))
        prefix = self.time.strftime(f"{self.address} - - [%d/%b/%Y:%H:%M:%S +0000]")
        new_lines = read_own_lines()[len(self.lines) :]
        self.lines += [re.sub(r"^.*?\]", prefix, line) + "\n" for line in new_lines]


def write_site(generator):
    """Write a site's router and data to the working directory, and return each page's links."""
    links = {path: generator.sample(sorted(set(PAGES) - {path}), 4) for path in PAGES}
    Path("router.js").write_text(ROUTER_SCRIPT)
    Path("data").mkdir()
    for path, targets in links.items():
        Path(f"data{path}.json").write_text(json.dumps(targets))
    return links


def count_steps(sessions):
    """Count the pairs of consecutive pages, unless the second is an inferred view."""
    return Counter(
        step
        for pages, inferred_indices in sessions.select("pages", "inferred").rows()
        for index, step in enumerate(pairwise(pages), 1)
        if index not in inferred_indices and None not in step
    )


def test_steps_are_the_clicks_of_visitors_with_the_script(browser, origin):
    generator = random.Random(0)
    links, visits = write_site(generator), []
    action_groups = [["click"], ["click"] * 3, ["click", "back", "click"], ["click"] * 2]
    for index in range(12):
        actions = list(chain(*generator.sample(action_groups, 4)))
        actions += ["new tab", "click"] * (index % 2)
        with browser.new_context() as context:
            visits.append(Visit(context, index, generator))
            visits[-1].run(origin, links, actions)

    # The `noise` filter would remove some of the viewed pages from the mined sessions.
    run = analyse_text(chain(*(visit.lines for visit in visits)), skip_filter="noise")
    sessions = run["sessions"].sort("start")
    assert len(sessions) == len(visits)
    actual = count_steps(sessions.filter([visit.has_script for visit in visits]))
    expected = Counter(click for visit in visits if visit.has_script for click in visit.clicks)
    match_count = (actual & expected).total()
    assert match_count >= 0.99 * actual.total(), actual - expected
    assert match_count >= 0.99 * expected.total(), expected - actual
