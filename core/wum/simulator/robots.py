"""All other clients: crawlers, scrapers, scanners, feed readers and the site's editors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Literal

import numpy as np
import polars as pl
from polars import col

from wum.jit.types import Int64Array
from wum.simulator.browser import SHARED_ASSETS, STYLESHEET
from wum.simulator.log import make_requests
from wum.simulator.site import Site
from wum.simulator.visitors import BROWSERS, assign_clients

# A route maps each request's zero-based visit index and step index to a row of ROUTE_COLUMNS.
Route = Callable[[Site, Int64Array, Int64Array, np.random.Generator], pl.DataFrame]
ROUTE_COLUMNS = ["method", "url", "status", "bytes", "kind"]


def _make_page_rows(site: Site, page_ids: Int64Array) -> pl.DataFrame:
    return site.catalogue[page_ids].select(
        method=pl.lit("GET"), url="path", status=200, bytes="size", kind=pl.lit("page")
    )


def request_random_pages(
    site: Site, visit_index: Int64Array, step_index: Int64Array, rng: np.random.Generator
) -> pl.DataFrame:
    return _make_page_rows(site, rng.integers(len(site.pages), size=len(step_index)))


def request_documents(
    site: Site, visit_index: Int64Array, step_index: Int64Array, rng: np.random.Generator
) -> pl.DataFrame:
    document_ids = site.catalogue.filter(section="files")["number"].to_numpy()
    return _make_page_rows(site, rng.choice(document_ids, len(step_index)))


def request_robots_txt_first(
    site: Site, visit_index: Int64Array, step_index: Int64Array, rng: np.random.Generator
) -> pl.DataFrame:
    robots_txt = ROBOTS_TXT_ROUTE(site, visit_index, step_index, rng)
    pages = request_random_pages(site, visit_index, step_index, rng)
    is_first = pl.Series(step_index == 0)
    return pl.DataFrame([column.zip_with(is_first, pages[column.name]) for column in robots_txt])


def follow_links(
    site: Site, visit_index: Int64Array, step_index: Int64Array, rng: np.random.Generator
) -> pl.DataFrame:
    start_pages = np.zeros(visit_index.max() + 1, np.int64)
    walks = site.graph.sample_walks(start_pages, step_index.max(), rng)
    return _make_page_rows(site, walks[visit_index, step_index])


def follow_fixed_route(
    site: Site, visit_index: Int64Array, step_index: Int64Array, rng: np.random.Generator
) -> pl.DataFrame:
    return follow_links(site, np.zeros_like(visit_index), step_index, np.random.default_rng(0))


def make_scripted_route(*requests: tuple[str, str, int, int, str]) -> Route:
    table = pl.DataFrame(requests, schema=ROUTE_COLUMNS, orient="row")
    return lambda site, visit_index, step_index, rng: table[step_index % len(table)]


@dataclass(frozen=True)
class Robot:
    actor: str
    agents: Sequence[str]
    route: Route
    share: float  # The ratio of this robot's visits to human visits.
    request_count_range: tuple[int, int]  # The minimum and the maximum per visit.
    mean_interval_seconds: float
    address_count: int = 2**32
    referrer: Literal["previous", "self"] | None = None
    """The URL that it sends as the referrer: the previous page's, or the requested one."""

    loads_assets: bool = False
    interval_shape: float = 4
    """The shape of the gamma distribution of intervals. A higher value makes them more even."""


CRAWLER_AGENTS = (
    "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
    "Mozilla/5.0 (compatible; bingbot/2.0; +http://www.bing.com/bingbot.htm)",
    "Mozilla/5.0 (compatible; AhrefsBot/7.0; +http://ahrefs.com/robot/)",
    "Mozilla/5.0 (compatible; GPTBot/1.2; +https://openai.com/gptbot)",
)
BROWSER_AGENT_SUFFIXES = ("(compatible; Google-Agent)", "; Manus-User/1.0", "DatadogSynthetics")
SCANNER_AGENTS = (*BROWSERS[:3], "python-requests/2.32.3", "Go-http-client/1.1")
FEED_READER_AGENTS = (
    "Feedly/1.0 (+http://www.feedly.com/fetcher.html)",
    "NetNewsWire (RSS Reader)",
)
PROBED_PATHS = ("/.env", "/wp-login.php", "/.git/config", "/xmlrpc.php", "/phpmyadmin/", "/db.zip")
SCANNER_ROUTE = make_scripted_route(
    ("GET", "/", 200, 24_310, "probe"),
    *(("GET", url, 404, 1_830, "probe") for url in PROBED_PATHS),
    ("POST", "/login", 401, 2_904, "probe"),
)
ROBOTS_TXT_ROUTE = make_scripted_route(("GET", "/robots.txt", 200, 112, "robots-txt"))
FEED_ROUTE = make_scripted_route(("GET", "/blog/feed/", 200, 41_377, "feed"))
EDITOR_ROUTE = make_scripted_route(
    ("GET", "/login", 200, 2_871, "admin"),
    ("POST", "/login", 302, 0, "admin"),
    ("GET", "/admin/", 200, 14_530, "admin"),
    ("GET", "/static/admin.css", 200, 19_002, "asset"),
    ("GET", "/admin/posts/", 200, 22_118, "admin"),
    ("GET", "/admin/posts/edit?id=7", 200, 35_764, "admin"),
    ("POST", "/admin/posts/edit?id=7", 302, 0, "admin"),
    ("GET", "/admin/posts/", 200, 22_118, "admin"),
)
ROBOTS = (
    Robot(
        "declared-bot",
        CRAWLER_AGENTS,
        request_robots_txt_first,
        0.14,
        (2, 30),
        mean_interval_seconds=40,
        address_count=60,
    ),
    Robot(
        "disguised-bot", BROWSERS, request_random_pages, 0.012, (20, 80), mean_interval_seconds=0.4
    ),
    Robot("disguised-bot", BROWSERS, request_random_pages, 0.08, (1, 8), mean_interval_seconds=90),
    Robot(
        "disguised-bot",
        BROWSERS,
        follow_links,
        0.04,
        (3, 20),
        mean_interval_seconds=15,
        referrer="previous",
    ),
    Robot(
        "disguised-bot",
        BROWSERS,
        follow_fixed_route,
        0.012,
        (30, 30),
        mean_interval_seconds=5,
        referrer="previous",
    ),
    Robot("disguised-bot", BROWSERS, request_documents, 0.02, (1, 2), 5, referrer="self"),
    Robot("scanner", SCANNER_AGENTS, SCANNER_ROUTE, 0.07, (3, 8), mean_interval_seconds=0.5),
    Robot(
        "feed-reader",
        FEED_READER_AGENTS,
        FEED_ROUTE,
        0.25,
        (1, 1),
        mean_interval_seconds=0,
        address_count=12,
    ),
    Robot(
        "editor",
        BROWSERS,
        EDITOR_ROUTE,
        0.004,
        (5, 8),
        mean_interval_seconds=20,
        address_count=2,
        referrer="previous",
    ),
)
make_browser_robot = partial(Robot, "browser-bot", BROWSERS, loads_assets=True)
# These drive a real browser. Nothing in a log distinguishes the last one from a person.
BROWSER_ROBOTS = (
    Robot(
        "declared-bot",
        [f"{BROWSERS[0]} {suffix}" for suffix in BROWSER_AGENT_SUFFIXES],
        follow_links,
        0.005,
        (1, 5),
        mean_interval_seconds=10,
        referrer="previous",
        loads_assets=True,
    ),
    make_browser_robot(follow_links, 0.001, (10, 14), 0.8, referrer="previous"),
    make_browser_robot(follow_links, 0.001, (20, 30), 20, referrer="previous", interval_shape=4000),
    make_browser_robot(request_random_pages, 0.001, (12, 30), 30),
    make_browser_robot(request_robots_txt_first, 0.002, (2, 8), 10),
    make_browser_robot(follow_links, 0.001, (2, 5), 30, referrer="previous"),
)


def simulate_robots(
    site: Site,
    human_visit_count: int,
    period: tuple[float, float],
    window: tuple[float, float],
    rng: np.random.Generator,
) -> Iterator[pl.DataFrame]:
    """Yield the requests of the visits in `window`, a range of `period` in epoch seconds.

    Each robot spreads its visits evenly over `period`. Their visit and visitor ids start at
    `human_visit_count`.
    """
    first_id = human_visit_count
    for robot in (*ROBOTS, *BROWSER_ROBOTS):
        visit_count = ceil(robot.share * human_visit_count)
        interval = (period[1] - period[0]) / visit_count
        visit_indices = np.arange(
            *(min(ceil((bound - period[0]) / interval), visit_count) for bound in window)
        )
        if len(visit_indices):
            clients = assign_clients(first_id + visit_indices % robot.address_count, robot.agents)
            visits = clients.with_columns(
                visit=first_id + visit_indices,
                start=period[0] + (visit_indices + rng.random(len(visit_indices))) * interval,
            )
            yield from _make_robot_requests(site, robot, visits, rng)
        first_id += visit_count


def _make_robot_requests(
    site: Site, robot: Robot, visits: pl.DataFrame, rng: np.random.Generator
) -> Iterator[pl.DataFrame]:
    request_counts = rng.integers(*robot.request_count_range, size=len(visits), endpoint=True)
    visit_index = np.arange(len(visits)).repeat(request_counts)
    first_rows = (request_counts.cumsum() - request_counts)[visit_index]
    step_index = np.arange(len(visit_index)) - first_rows
    shape = robot.interval_shape
    elapsed_seconds = rng.gamma(
        shape, robot.mean_interval_seconds / shape, len(step_index)
    ).cumsum()
    rows = visits[visit_index].hstack(robot.route(site, visit_index, step_index, rng))
    displayed_url = pl.when(col("kind") != "asset", status=200).then(site.origin + col("url"))
    referrers = {
        None: None,
        "previous": pl.when(pl.Series(step_index > 0)).then(displayed_url.forward_fill().shift()),
        "self": displayed_url,
    }
    rows = rows.with_columns(
        seconds=col("start") + (elapsed_seconds - elapsed_seconds[first_rows]),
        actor=pl.lit(robot.actor),
        clicked_from=None,
    )
    page = pl.when(kind="page").then("url")
    yield make_requests(rows, referrer=referrers[robot.referrer], page=page)
    if robot.loads_assets:
        html_pages = rows.filter(~col("url").str.ends_with(".pdf"), kind="page")
        yield make_requests(
            html_pages.with_columns(col("seconds") + 0.1, referrer=displayed_url),
            url=STYLESHEET,
            bytes=SHARED_ASSETS[STYLESHEET],
            kind="asset",
            page=None,
        )
