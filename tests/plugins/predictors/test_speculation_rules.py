"""Speculation Rules and the report's predictions, as exported and in real Chromium."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from urllib.parse import unquote

import pytest

import wum
from support import ROOT, analyse_text, get_session_paths, make_line, make_visit, to_stream

UNSAFE_URLS = [
    *("/logout", "/user/sign_out", "/LogOff.aspx", "/log%6Fut", "/accounts/dologout", "/abmelden"),
    *("/cart", "/shoppingcart", "/addToCart/3", "/checkout/2", "/post/3/delete", "/deletepost"),
    *("/vote/3", "/poll_vote.php", "/likePost", "/unsubscribe"),
    *("/lang/fr", "/setlang", "/fr/start"),
    *("/a?action=drop", "/a?id=3", "/a?p=1&x=2", "/product/*", "/big.zip", "/paper.pdf"),
    *("other.example/a", "//other.example/a", "/\\other.example", "javascript:x", "/metered/3"),
]
SAFE_URLS = ["/", "/blog/", "/blog-info", "/cartoons", "/?p=12", "/a/b.html", "/v1.2"]


def export_rules(sessions, **settings):
    with wum.Workspace(db=":memory:", format="sessions", analyses=[], **settings) as workspace:
        workspace.ingest(to_stream(f"{pages}\n" for pages in sessions))
        workspace.mine()
        return {row["page"]: row for row in workspace.table("speculation-rules").to_dicts()}


def get_prefetch_urls(rows):
    return {page: row["rules"]["prefetch"][0]["urls"] for page, row in rows.items()}


def test_only_likely_pages_are_prefetched():
    sessions = ["/a /b"] * 50 + ["/a /c"] * 30 + ["/a /d"] * 10 + ["/a"] * 7 + ["/rare /b"] * 2
    rows = export_rules(sessions)
    assert get_prefetch_urls(rows) == {"/a": ["/b", "/c"]}
    assert (rows["/a"]["useful"], rows["/a"]["wasted"]) == pytest.approx((0.4, 0.6))
    assert get_prefetch_urls(export_rules(sessions, min_probability="40%")) == {"/a": ["/b"]}


def test_unsafe_urls_are_not_prefetched():
    sessions = [f"/from-{index} {page}" for index, page in enumerate(UNSAFE_URLS + SAFE_URLS)] * 10
    urls_by_page = get_prefetch_urls(export_rules(sessions, never_prefetch="/metered/*"))
    assert sorted(url for urls in urls_by_page.values() for url in urls) == sorted(SAFE_URLS)


def test_prefetches_stay_within_one_host():
    sessions = ["a.org/ a.org/x", "a.org/x b.org/y", "b.org/y /z", "/z /unplaced"] * 10
    assert get_prefetch_urls(export_rules(sessions)) == {"a.org/": ["/x"]}


def test_documented_log_format_drops_unused_prefetches():
    [directive] = re.findall(r"log_format[^;]*;", (ROOT / "docs/prediction.md").read_text("utf-8"))
    requests = [
        (make_line(0, "/"), "-"),
        (make_line(10, "/used", referrer="/"), "prefetch"),
        (make_line(10, "/unused", referrer="/"), "prefetch"),
        (make_line(40, "/logo.png", referrer="/used"), "-"),
    ]
    log = (f'{text.rstrip()} "{purpose}"\n' for text, purpose in requests)
    assert get_session_paths(analyse_text(log, format=directive)) == [["/", "/used"]]


@pytest.mark.parametrize("delivery", ["inline", "header"])
def test_chromium_prefetches_and_the_click_needs_no_request(browser, delivery):
    target, url = "/é'&[|]</script>", "/%C3%A9'&[|]%3C/script%3E"
    rules, requests = json.dumps(export_rules([f"/ {target}"] * 10)["/"]["rules"]), Queue()

    class SiteHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            content_type, body = "text/html", f'<link rel=icon href="data:,"><a href="{url}">On</a>'
            self.send_response(200)
            if self.path == "/rules.json":
                content_type, body = "application/speculationrules+json", rules
            elif self.path != "/":
                body = "<link rel=icon href='data:,'><h1>Arrived</h1>"
                requests.put((self.path, self.headers["Sec-Purpose"]))
            elif delivery == "header":
                self.send_header("Speculation-Rules", '"/rules.json"')
            else:
                body += f'<script type="speculationrules">{rules}</script>'
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), SiteHandler) as server, browser.new_page() as page:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            console_messages = []
            page.on("console", lambda message: console_messages.append(message.text))
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            path, purpose = requests.get(timeout=20)
            assert (unquote(path), purpose) == (target, "prefetch")
            page.get_by_role("link").click()
            assert page.locator("h1").inner_text() == "Arrived"
            assert requests.empty()
            assert console_messages == []
        finally:
            server.shutdown()


def test_explorer_shows_the_likely_next_pages(browser, tmp_cwd):
    suffixes = [["/b"]] * 5 + [["/c"]] * 3 + [[]] * 2
    log = (
        make_visit(visitor, "/a", *suffixes[visitor % 10], start=visitor * 60)
        for visitor in range(100)
    )
    with wum.Workspace(db=":memory:") as workspace:
        workspace.run(to_stream(log))
    with browser.new_page() as page:
        page.goto((tmp_cwd / "report.html").as_uri())
        summary = page.locator("#likely-next")
        assert summary.inner_text() == "Likely next click: /b 62%, /c 38%."
