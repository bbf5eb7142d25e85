"""Inputs are assigned to sites, and a new site is stored only on request."""

import gzip
import itertools
import logging
import zlib
from pathlib import Path

import pytest

import wum
from support import LOGS, make_line, make_visit, read_hits, require_shared_data, to_stream
from wum.pipeline import fitting
from wum.store.sites import MAX_PROFILE_ENTRIES, SiteTable

SECONDS_PER_DAY = 86_400
GENERIC_PATHS = ["/robots.txt", "/favicon.ico", "/post-sitemap.xml", "/wp-includes/js/jquery.js"]


def get_size(site, url):
    return zlib.crc32(f"{site}{url}".encode()) % 50_000 + 1


def make_log(topic, host=None, *, day=0, visitor_count=20, is_host_logged=False):
    """Return visits to two generic and two `topic` pages. Without `host`, there is no referrer.

    The response sizes depend on `topic`.
    """
    lines = []
    for visitor in range(visitor_count):
        start, referrer = day * SECONDS_PER_DAY + visitor * 600, "-"
        for index, path in enumerate(["/", "/about", f"/{topic}-list", f"/{topic}-detail"]):
            second, size = start + 20 * index, get_size(topic, path)
            lines.append(make_line(second, path, visitor, referrer, size=size))
            referrer = f"https://{host}{path}" if host else "-"
            lines.append(
                make_line(second, "/logo.png", visitor, referrer, size=get_size(topic, ""))
            )
        lines += [make_line(start + 90, path, visitor + 1000) for path in GENERIC_PATHS]
        lines.append(make_line(start + 95, "/phpmyadmin/setup", visitor + 2000, status=404))
    return "".join(f"{host}:443 {text}" if is_host_logged else text for text in lines)


def ingest_files(files, **settings):
    for name, text in files.items():
        Path(name).write_text(text)
    with wum.Workspace(**settings) as workspace:
        return workspace.ingest(*files)


def mine_sessions(**settings):
    """Return the distinct sessions, as tuples of pages."""
    with wum.Workspace(analyses=[], skip_filter=["noise", "clockwork"], **settings) as workspace:
        sessions = workspace.mine()["sessions"]["pages"].to_list()
    return {tuple(filter(None, pages)) for pages in sessions}


def mine_pages(**settings):
    return set(itertools.chain(*mine_sessions(**settings)))


def get_pages(topic, prefix=""):
    return {prefix + path for path in ["/", "/about", f"/{topic}-list", f"/{topic}-detail"]}


def load_sites():
    with wum.Workspace() as workspace:
        return SiteTable(workspace.store.db).load_sites()


@pytest.mark.parametrize("visitor_count", [1, 20])
@pytest.mark.parametrize(
    ("hosts", "is_host_logged"),
    [
        (("a.example", "b.example"), True),
        (("a.example", "b.example"), False),
        (("a.example", None), False),
        ((None, None), False),
    ],
)
def test_second_site_is_refused_before_storing(workspace, hosts, is_host_logged, visitor_count):
    first_stats = ingest_files({"a.log": make_log("tea", hosts[0], is_host_logged=is_host_logged)})
    files = {
        "b.log": make_log(
            "car", hosts[1], day=0.001, visitor_count=visitor_count, is_host_logged=is_host_logged
        ),
        "c.log": make_line(SECONDS_PER_DAY, "/"),
    }
    with pytest.raises(wum.WumError, match=r"b\.log.*--db.*--add-site.*--same-site") as error:
        ingest_files(files)
    assert all(host in str(error.value) for host in filter(None, hosts))
    assert len(read_hits(workspace)) == first_stats.new_count
    assert ingest_files(files, add_site=True).new_count == "".join(files.values()).count("\n")


CRAWLER = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
QUIET_LOGS = {
    "crawlers": "".join(
        make_line(SECONDS_PER_DAY + n, f"/archive/post-{n}", n % 9, agent=CRAWLER)
        for n in range(500)
    ),
    "script": make_line(SECONDS_PER_DAY, "/export-list", agent="curl/8.5.0"),
    "revalidations": "".join(
        make_line(SECONDS_PER_DAY, url, status=304, size=0) for url in ["/", "/about"]
    ),
    "errors": "".join(
        make_line(SECONDS_PER_DAY + n, f"/probe-{n % 5}", n, status=404) for n in range(500)
    ),
    "scanners with a forged host": "".join(
        f"forged.example:80 {make_line(SECONDS_PER_DAY + n, url, n)}"
        for n in range(20)
        for url in ["/", "/?debug=1", "/favicon.ico"]
    ),
}
SAME_SITE_LOGS = QUIET_LOGS | {
    "next day": make_log("tea", "a.example", day=1),
    "new posts": make_log("coffee", "a.example", day=30),
    "www": make_log("coffee", "www.a.example", day=1),
    "no referrers": make_log("tea", day=1),
    "host now logged": make_log("tea", "a.example", day=1, is_host_logged=True),
    "one visitor": make_log("tea", day=1, visitor_count=1),
    "one edited page": make_line(SECONDS_PER_DAY, "/tea-list", size=77),
}


@pytest.mark.parametrize("name", SAME_SITE_LOGS)
def test_piped_log_of_same_site_is_accepted(workspace, name):
    ingest_files({"a.log": make_log("tea", "a.example")})
    assert workspace.ingest(to_stream(SAME_SITE_LOGS[name])).new_count
    assert len(load_sites()) == 1


def test_empty_rotated_file_is_accepted(tmp_cwd):
    ingest_files({"a.log": make_log("tea")})
    assert ingest_files({"a.log": ""}).new_count == 0


def test_store_without_visitors_accepts_its_first_visitors(workspace):
    workspace.ingest(to_stream(QUIET_LOGS["crawlers"]))
    for day in (2, 3):
        assert workspace.ingest(to_stream(make_log("tea", day=day))).new_count
    with pytest.raises(wum.WumError, match="--add-site"):
        workspace.ingest(to_stream(make_log("car", day=4)))


def make_sized_log(site, urls, day=0, host=None):
    """Return 20 visits to `urls`. A response's size depends on its URL and on `site`."""
    return "".join(
        (f"{host}:443 " if host else "")
        + make_line(
            day * SECONDS_PER_DAY + visitor * 600 + index,
            url,
            visitor,
            size=get_size(site, url),
        )
        for visitor in range(20)
        for index, url in enumerate(["/", "/about", "/main.css", *urls])
    )


TEA_URLS, CAR_URLS = ["/tea-list", "/tea-detail"], ["/car-list", "/car-detail"]
COMMON_URLS = ["/img/header.jpg", "/img/facebook.svg", "/our-story"]


@pytest.mark.parametrize("hosts", [(None, None), ("a.example", "b.example")])
@pytest.mark.parametrize(
    ("first_urls", "second_urls"),
    [
        (TEA_URLS + COMMON_URLS, CAR_URLS + COMMON_URLS),
        (["/index.php?page=tea", "/?p=1"], ["/index.php?page=car", "/?p=2"]),
    ],
)
def test_common_paths_do_not_merge_sites(tmp_cwd, hosts, first_urls, second_urls):
    ingest_files({"a.log": make_sized_log("a", first_urls, 0, hosts[0])})
    with pytest.raises(wum.WumError, match="--add-site"):
        ingest_files({"b.log": make_sized_log("b", second_urls, 1, hosts[1])})


def test_one_visitor_of_another_host_with_equal_content_is_refused(workspace):
    workspace.ingest(to_stream(make_log("tea", "a.example")))
    with pytest.raises(wum.WumError, match="--add-site"):
        workspace.ingest(to_stream(make_log("tea", "b.example", day=1, visitor_count=1)))


def test_generic_pages_match_only_with_equal_sizes(workspace):
    for day in (0, 1):
        workspace.ingest(to_stream(make_sized_log("a", ["/contact"], day)))
    with pytest.raises(wum.WumError, match="--add-site"):
        workspace.ingest(to_stream(make_sized_log("b", ["/contact"], 2)))


def test_generic_pages_match_by_name_if_sizes_are_not_logged(workspace):
    def make_table(day, *paths):
        rows = (f"2024-03-0{day}T12:00:00Z,100.64.0.1,{path}\n" for path in paths)
        return to_stream(["time,ip,path\n", *rows])

    for day in (1, 2):
        assert workspace.ingest(make_table(day, "/", "/about", "/contact")).new_count
    with pytest.raises(wum.WumError, match="--add-site"):
        workspace.ingest(make_table(3, "/", "/blog", "/pricing"))


@pytest.mark.parametrize("topic", ["tea", "car"])
def test_same_site_merges_a_domain_move_once(tmp_cwd, topic):
    # The new host has under 2% of the site's clients.
    ingest_files({"a.log": make_log("tea", "old.example", visitor_count=200)})
    files = {"a.log": make_log(topic, "new.example", day=2, visitor_count=3)}
    with pytest.raises(wum.WumError, match="--same-site"):
        ingest_files(files)
    assert ingest_files(files, same_site=True).new_count
    assert ingest_files({"b.log": make_log("jam", "new.example", day=3)}).new_count
    assert len(load_sites()) == 1


def test_same_site_selects_the_site_with_common_pages(workspace):
    ingest_files(
        {"a.log": make_log("tea", "a.example"), "b.log": make_log("car", "b.example", day=0.5)}
    )
    ingest_files({"c.log": make_log("car", "new.example", day=1)}, same_site=True)
    hosts = [set(site.profile.referrer_hosts) for site in load_sites()]
    assert hosts == [{"a.example"}, {"b.example", "new.example"}]


def test_same_site_keeps_the_logs_of_a_first_command_together(tmp_cwd):
    ingest_files({"a.log": make_log("tea"), "b.log": make_log("car", day=1)}, same_site=True)
    assert len(load_sites()) == 1


def test_both_flags_are_an_error(tmp_cwd):
    with pytest.raises(wum.WumError, match="only one"):
        ingest_files({"a.log": make_log("tea")}, add_site=True, same_site=True)


def test_equal_sizes_identify_a_site_with_new_pages(tmp_cwd):
    ingest_files({"monday.log": make_sized_log("a", TEA_URLS)})
    ingest_files({"tuesday.log": make_sized_log("a", CAR_URLS, 1)})
    assert len(load_sites()) == 1


@pytest.mark.parametrize(
    "names",
    [
        ("access.log", "access.log"),
        ("access.log.1", "access.log"),
        ("web1.log-20240304", "web1.log"),
        ("access-2024-03-04.log", "access-2024-03-05.log"),
        ("u_ex240304.log", "u_ex240305.log"),
    ],
)
def test_known_path_is_accepted_without_contrary_evidence(tmp_cwd, names):
    ingest_files({names[0]: make_log("tea")})
    with pytest.raises(wum.WumError, match="--add-site"):
        ingest_files({names[1]: make_log("car", day=1)})
    ingest_files({names[1]: make_log("jam", day=1, visitor_count=2)})
    assert len(load_sites()) == 1


def test_rotated_files_in_one_command_are_one_site(tmp_cwd):
    files = {"a.log.2": make_log("tea"), "a.log.1": make_log("car", day=1)}
    ingest_files(files)
    ingest_files(files | {"a.log": make_log("jam", day=2)})
    assert len(load_sites()) == 1


def test_stored_lines_identify_a_site_with_new_pages(workspace):
    stored_text = make_log("tea", "a.example", visitor_count=3)
    workspace.ingest(to_stream(stored_text))
    workspace.ingest(
        to_stream(stored_text + make_log("car", "b.example", day=1, visitor_count=200))
    )
    assert len(load_sites()) == 1


def test_duplicates_within_a_command_are_not_evidence(tmp_cwd):
    ingest_files({"a.log": make_log("tea")})
    text = make_log("car", day=1)
    with pytest.raises(wum.WumError, match="--add-site"):
        ingest_files({"b.log": text, "copy.log": text, "longer.log": text + make_log("car", day=2)})


def test_add_site_overrides_common_pages_and_logs_each_site(tmp_cwd, caplog):
    caplog.set_level(logging.INFO, "wum")
    ingest_files({"web1.log": make_log("tea")})
    files = {"web1.log.1": make_log("tea", day=1), "web2.log": make_log("tea", day=2)}
    ingest_files(files, add_site=True)
    assert "web1.log.1 belongs to the stored site site-1.invalid" in caplog.text
    assert "Stored web2.log as a new site, named site-2.invalid" in caplog.text
    assert mine_pages() == get_pages("tea") | get_pages("tea", "site-2.invalid")


def test_ready_made_sessions_are_accepted(tmp_cwd):
    for topic in ("tea", "car"):
        text = f"/{topic}-list /{topic}-detail\n" * 50
        assert ingest_files({topic: text}, format="sessions").new_count == 50


def test_resumed_file_keeps_its_site(tmp_cwd):
    text = make_log("tea")
    ingest_files({"a.log": text})
    assert ingest_files({"a.log": text + make_log("car", day=1)}).new_count
    assert len(load_sites()) == 1


def test_quiet_log_does_not_register_its_site(tmp_cwd):
    ingest_files({"a.log": make_log("tea", "a.example")})
    line = make_line(SECONDS_PER_DAY, "/car-list", agent=CRAWLER)
    ingest_files({"b.log": f"b.example:443 {line}"})
    with pytest.raises(wum.WumError, match="--add-site"):
        ingest_files({"b.log": make_log("car", "b.example", day=2)})


def test_file_without_evidence_moves_to_its_own_site_when_it_grows(tmp_cwd):
    files = {"a.log": make_log("tea"), "b.log": make_log("car", day=1, visitor_count=3)}
    ingest_files(files)
    assert len(load_sites()) == 1
    ingest_files(files | {"b.log": files["b.log"] + make_log("car", day=2)})
    assert mine_pages() == get_pages("tea") | get_pages("car", "site-2.invalid")


def test_store_without_site_records_derives_them(workspace):
    ingest_files({"a.log": make_log("tea")})
    with workspace.store.update_transaction():
        workspace.store.db.execute("DELETE FROM site_inputs")
        workspace.store.db.execute("DELETE FROM sites")
    with pytest.raises(wum.WumError, match="--add-site"):
        ingest_files({"b.log": make_log("car", day=1)})
    ingest_files({"b.log": make_log("car", day=1)}, add_site=True)
    assert mine_pages() == get_pages("tea") | get_pages("car", "site-2.invalid")


def test_profile_is_bounded_follows_its_site_and_has_no_paths(tmp_cwd):
    def make_invoice_log(day, visitor_count):
        return "".join(
            make_line(day * SECONDS_PER_DAY + n, f"/invoice/{day}-{n % 500}", n)
            for n in range(visitor_count)
        )

    ingest_files({f"a.log.{day}": make_invoice_log(day, 1500) for day in range(5)})
    # Each new page has fewer clients than any stored page.
    ingest_files({"b.log": make_log("tea", day=6, visitor_count=1)}, same_site=True)
    assert ingest_files({"c.log": make_log("tea", day=7)}).new_count
    (site,) = load_sites()
    assert len(site.profile.features) == MAX_PROFILE_ENTRIES
    assert "invoice" not in site.profile.to_json()


@pytest.mark.parametrize("is_persisted", [False, True])
@pytest.mark.parametrize("first_host", ["a.example", None])
@pytest.mark.parametrize(("host", "name"), [("b.example", "b.example"), (None, "site-2.invalid")])
def test_added_site_has_its_own_pages(tmp_cwd, monkeypatch, is_persisted, first_host, host, name):
    if is_persisted:
        monkeypatch.setattr(fitting, "MIN_ROWS_TO_PERSIST", 1)
    ingest_files({"a.log": make_log("tea", first_host)})
    assert mine_pages() == get_pages("tea")
    # The same visitors use both sites, and the second site has over 90% of them.
    ingest_files({"b.log": make_log("car", host, day=1, visitor_count=250)}, add_site=True)
    expected = get_pages("tea") | get_pages("car", name)
    assert mine_pages() == expected
    assert mine_pages(partition_hits=500) == expected


def test_first_site_with_several_unlogged_hosts_keeps_them_separate(tmp_cwd):
    other_log = make_log("jam", "c.example", day=1).replace("100.64.", "100.65.")
    ingest_files({"a.log": make_log("tea", "a.example") + other_log})
    expected = get_pages("tea", "a.example") | get_pages("jam", "c.example")
    assert mine_pages() == expected
    click = make_line(2 * SECONDS_PER_DAY, "/about", 0, "https://b.example/car-list")
    ingest_files({"b.log": make_log("car", "b.example", day=2), "a.log.1": click}, add_site=True)
    assert mine_pages() == expected | get_pages("car", "b.example")


@pytest.mark.parametrize(("hosts", "topic"), [((None, None), "car"), (("a.ex", "b.ex"), "tea")])
def test_two_sites_in_one_command(tmp_cwd, hosts, topic):
    first_log = make_log("tea", hosts[0], visitor_count=30)
    second_log = make_log(topic, hosts[1]).replace("100.64.", "100.65.")
    ingest_files({"a.access.log": first_log, "b.access.log": second_log})
    name = hosts[1] or "site-2.invalid"
    assert mine_pages() == get_pages("tea") | get_pages(topic, name)
    # A small file has only its name as evidence.
    ingest_files(
        {
            "b.access.log-20240305": make_line(SECONDS_PER_DAY, "/faq", 7)
            + make_line(SECONDS_PER_DAY, "/logo.png", 7)
        }
    )
    with wum.Workspace() as workspace:
        assert set(read_hits(workspace).filter(path="/faq")["host"]) == {name}


def test_add_site_is_idempotent(tmp_cwd):
    ingest_files({"a.log": make_log("tea")})
    for day in range(3):
        ingest_files({f"b.log.{day}": make_log("car", day=day + 1)}, add_site=True)
    ingest_files({"b.log.3": make_line(4 * SECONDS_PER_DAY, "/")}, add_site=True)
    assert len(load_sites()) == 2


SEARCH_URL = "https://search.example/search"


@pytest.mark.parametrize(
    ("earlier_lines", "referrer", "expected"),
    [
        ("", f"{SEARCH_URL}?q=Karl+Sample", SEARCH_URL),
        ("", f"{SEARCH_URL}#q=Karl", SEARCH_URL),
        ("", "search.example/search?q=Karl", "search.example/search"),
        (make_visit(1, "/", "/search?q=tea", "/search"), f"{SEARCH_URL}?q=Karl", SEARCH_URL),
        (
            make_line(0, "/search") + make_line(1, "/faq", 1, SEARCH_URL),
            f"{SEARCH_URL}?q=Karl",
            SEARCH_URL,
        ),
        (make_line(0, "/?p=12", 2), "https://a.example/?p=12#Karl", "https://a.example/?p=12"),
        (make_visit(2, "/"), "https://example.com/?p=12#top", "https://example.com/?p=12#top"),
    ],
)
def test_only_own_referrers_keep_their_query(workspace, earlier_lines, referrer, expected):
    workspace.ingest(to_stream(earlier_lines + make_line(100, "/last", 1, referrer)))
    assert read_hits(workspace)["referrer"][-1] == expected


def test_logged_host_is_own_only_for_its_line(workspace):
    url = "https://www.a.example/?p=12"
    workspace.ingest(to_stream(f"{h}.example:443 {make_line(0, '/', 1, url)}" for h in "ab"))
    assert read_hits(workspace)["referrer"].to_list() == [url, "https://www.a.example/"]


@pytest.mark.parametrize("is_configured", [False, True])
def test_own_host_is_known_from_store_or_config(workspace, is_configured):
    url = "https://a.example/?p=12"
    plugins = {"referrers": {"own-hosts": ["www.A.example"]}} if is_configured else {}
    if not is_configured:
        ingest_files({"a.log": make_log("tea", "a.example")})
    ingest_files({"b.log": make_line(SECONDS_PER_DAY, "/", 1, url)}, plugins=plugins)
    assert read_hits(workspace)["referrer"][-1] == url


def read_shared_lines(name):
    with gzip.open(require_shared_data(f"logs/{name}.log.gz")) as file:
        return list(itertools.islice(file, 10_000))


@pytest.mark.parametrize("name", LOGS)
def test_real_log_accepts_its_own_chunks_and_refuses_other_logs(workspace, name):
    lines = read_shared_lines(name)
    for start, end in itertools.pairwise([0, 1000, 1300, 3000, 3300, len(lines)]):
        workspace.ingest(to_stream(b"".join(lines[start:end])))
    for other_name in sorted(set(LOGS) - {name}):
        with pytest.raises(wum.WumError, match="--add-site"):
            workspace.ingest(to_stream(b"".join(read_shared_lines(other_name))))
