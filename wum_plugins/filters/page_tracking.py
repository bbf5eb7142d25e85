"""Tracking of the page on each visitor's screen, from beacons or from the Referer of any request.

A fetch is a request for a page's HTML or data. It is only evidence of a view, since it may be a
prefetch, and a view may have no fetch.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

import wum
from wum.jit.types import BoolArray, ByteArray, Int32Array, Int64Array
from wum_plugins.common.hit_queries import SERVED_STATUSES, match_values, split_referrers
from wum_plugins.common.percent_encoding import normalize_paths
from wum_plugins.common.url_types import STATIC_EXTENSIONS, is_document, make_extension_regex
from wum_plugins.filters.data_urls import DATA_FILE_REGEX, extract_routes

NO_ROW = -1
_OWN_SITE = -2

# Request types. A request that cannot show which page is on screen is IGNORED.
IGNORED, RESOURCE, HTML_FETCH, DATA_FETCH, VIEW_BEACON, BACK_BEACON = range(6)
# Outcomes. A FROM_REFERRER or FROM_BEACON request stands for a view that has no fetch.
UNDECIDED, PREFETCH, CONFIRMED, FROM_REFERRER, CONFIRMED_BY_BEACON, FROM_BEACON = range(6)

SERVER_COMPONENT_REGEX = r"(?:^|&)_rsc="
_BEACON_REGEX = rf"^{wum.BEACON_PREFIX}(view|back)(/.*)$"
_STATIC_REGEX = make_extension_regex(STATIC_EXTENSIONS)

_SECOND = 1_000_000
_VISIT_TIMEOUT = 1800 * _SECOND
_MAX_LOAD_TIME = 3 * _SECOND  # A page's own requests, and late ones of the previous page.
_MAX_IMMEDIATE_DELAY = 1 * _SECOND
_MAX_BEACON_DELAY = 5 * _SECOND
_MAX_HISTORY_LENGTH = 50  # As in browsers.


class Requests(NamedTuple):
    """Arrays with an entry per hit. Pages and sites are integer ids, or NO_ROW."""

    times: Int64Array
    types: ByteArray
    pages: Int32Array
    referring_pages: Int32Array
    referring_sites: Int32Array
    """The id of the referrer's host, or _OWN_SITE if that is known to be the site's."""


class Views(NamedTuple):
    """Arrays with an entry per hit."""

    outcomes: ByteArray
    naming_rows: Int32Array
    """The row whose Referer is the URL of the view, or NO_ROW."""
    source_rows: Int32Array
    """For FROM_REFERRER, the row of the view before it, or NO_ROW."""


@dataclass(frozen=True)
class TrackedHits:
    routes: pl.Series
    """The page that each data request or beacon names, and else null."""
    requests: Requests
    views: Views

    @classmethod
    def from_hits(
        cls,
        hits: pl.DataFrame,
        templates: list[str],
        hosts: list[str],
        follows_referrers: bool,
        reads_beacons: bool,
    ) -> Self:
        """Track every visit if `follows_referrers`, else those with a data request or beacon."""
        routes, requests = _encode_requests(hits, templates, hosts)
        if not reads_beacons:
            requests.types[requests.types >= VIEW_BEACON] = IGNORED
        is_visit_start = wum.run_starts(hits["visitor"].to_numpy())
        is_visit_start[1:] |= np.diff(requests.times) > _VISIT_TIMEOUT
        visit_bounds = np.append(np.flatnonzero(is_visit_start), len(hits))
        views = Views(np.zeros(len(hits), np.uint8), *np.full((2, len(hits)), NO_ROW, np.int32))
        page_count = 1 + max(requests.pages.max(initial=0), requests.referring_pages.max(initial=0))
        _track_visits(requests, views, visit_bounds, int(page_count), follows_referrers)
        return cls(routes, requests, views)


def _encode_requests(
    hits: pl.DataFrame, templates: list[str], hosts: list[str]
) -> tuple[pl.Series, Requests]:
    coded_paths = wum.Coded.from_series(hits["page"])
    paths, path_codes = coded_paths.values, coded_paths.codes
    beacons = paths.str.extract_groups(_BEACON_REGEX).struct
    data_routes = extract_routes(paths, templates)
    routes = beacons[1].fill_null(data_routes)
    path_types = pl.select(
        pl.when(beacons[0] == "view")
        .then(VIEW_BEACON)
        .when(beacons[0] == "back")
        .then(BACK_BEACON)
        .when(data_routes.is_not_null())
        .then(DATA_FETCH)
        .when(paths.str.contains(f"{_STATIC_REGEX}|{DATA_FILE_REGEX}"))
        .then(RESOURCE)
        .when(is_document(paths))
        .then(IGNORED)
        .otherwise(HTML_FETCH)
        .cast(pl.UInt8)
    )
    types = path_types.to_series().to_numpy().take(path_codes)
    # A template may also match a file that is requested directly, such as /robots.txt.
    types[(types == DATA_FETCH) & hits["referrer"].is_null().to_numpy()] = IGNORED
    types[match_values(hits["query"], SERVER_COMPONENT_REGEX).fill_null(False)] = DATA_FETCH
    types[hits["method"].ne_missing("GET").to_numpy() & (types != IGNORED)] = RESOURCE
    is_served = hits["status"].is_in([*SERVED_STATUSES, 204]).fill_null(True).to_numpy()
    # An error page is on screen too, and a beacon needs no particular response.
    is_error = hits["status"].ge(400).fill_null(False).to_numpy()
    is_evidence = is_served | (is_error & ((types == HTML_FETCH) | (types >= VIEW_BEACON)))
    types[~is_evidence | hits["role"].eq_missing("bot").to_numpy()] = IGNORED

    referrer_codes, referrers = split_referrers(hits)
    all_paths = normalize_paths(pl.concat([routes.fill_null(paths), referrers["path"]]))
    page_ids = wum.factorize(all_paths.str.strip_suffix("/").hash().to_numpy())[0].astype(np.int32)
    # Style sheets and scripts are the referrers of what they import.
    is_not_page = referrers["path"].str.contains(_STATIC_REGEX).fill_null(True).to_numpy()
    referring_pages = np.where(is_not_page, np.int32(NO_ROW), page_ids[len(paths) :])
    referring_sites = wum.Coded.from_series(referrers["site"]).codes.astype(np.int32)
    referring_sites[referrers["site"].is_in(hosts).fill_null(False)] = _OWN_SITE
    return coded_paths.decode_rows(routes), Requests(
        times=hits["time"].to_physical().fill_null(0).to_numpy(writable=True),
        types=types,
        pages=page_ids.take(path_codes),
        referring_pages=referring_pages.take(referrer_codes),
        referring_sites=referring_sites.take(referrer_codes),
    )


@wum.kernel
def _track_visits(
    requests: Requests,
    views: Views,
    visit_bounds: Int64Array,
    page_count: int,
    follows_referrers: bool,
) -> None:
    latest_fetches = np.full(page_count, NO_ROW, np.int32)
    has_beacon = np.zeros(page_count, np.bool_)
    history = np.empty((_MAX_HISTORY_LENGTH, 2), np.int32)
    for index in range(len(visit_bounds) - 1):
        start, end = visit_bounds[index], visit_bounds[index + 1]
        max_type, is_tracked = IGNORED, follows_referrers
        for row in range(start, end):
            max_type = max(max_type, requests.types[row])
            is_tracked |= requests.referring_sites[row] == _OWN_SITE
        if max_type >= VIEW_BEACON:
            _follow_beacons(requests, views, start, end, latest_fetches, has_beacon)
        elif is_tracked or max_type == DATA_FETCH:
            _follow_referrers(requests, views, start, end, latest_fetches, history)


@wum.inlined
def _follow_beacons(
    requests: Requests,
    views: Views,
    start: int,
    end: int,
    latest_fetches: Int32Array,
    has_beacon: BoolArray,
) -> None:
    """Give each beacon of a visit one view: the HTML fetch that it confirms, or else itself."""
    times, types, pages, referring_pages, _ = requests
    outcomes = views.outcomes
    for row in range(start, end):
        page = pages[row]
        if types[row] == HTML_FETCH:
            latest_fetches[page] = row
        elif types[row] >= VIEW_BEACON:
            # A page is new after Back or a reload if its tab was left open, or a script redirected.
            if types[row] == VIEW_BEACON or not has_beacon[page]:
                fetch = latest_fetches[page]
                is_fetched = fetch >= start and (
                    referring_pages[row] == NO_ROW
                    or (
                        referring_pages[row] == referring_pages[fetch]
                        and times[row] - times[fetch] <= _MAX_BEACON_DELAY
                    )
                )
                if is_fetched:
                    outcomes[fetch] = CONFIRMED_BY_BEACON
                else:
                    outcomes[row] = FROM_BEACON
            latest_fetches[page], has_beacon[page] = NO_ROW, True
    # Some pages may lack the script, so only a page with a beacon has no other views.
    for row in range(start, end):
        is_surplus = types[row] == HTML_FETCH and has_beacon[pages[row]]
        if outcomes[row] == UNDECIDED and (is_surplus or types[row] == DATA_FETCH):
            outcomes[row] = PREFETCH
    for row in range(start, end):
        has_beacon[pages[row]] = False


@wum.inlined
def _follow_referrers(
    requests: Requests,
    views: Views,
    start: int,
    end: int,
    latest_fetches: Int32Array,
    history: Int32Array,
) -> None:
    """Treat each change of Referer in a visit as a click, or as Back if it names the previous page.

    Each of the first `length` rows of `history` has a page and the row of its view. The last one
    is on screen.
    """
    times, types, pages, referring_pages, referring_sites = requests
    outcomes, naming_rows, source_rows = views
    length, change_time, own_site, previous_page, last_fetch = 0, 0, _OWN_SITE, NO_ROW, NO_ROW
    for row in range(start, end):
        if types[row] == IGNORED:
            continue
        page, elapsed = referring_pages[row], times[row] - change_time
        screen_page = history[length - 1, 0] if length else NO_ROW
        screen_row = history[length - 1, 1] if length else NO_ROW
        if page != NO_ROW and page == screen_page and types[row] != HTML_FETCH:
            own_site = referring_sites[row]  # The host under which the page loads its resources.
        if page == NO_ROW or referring_sites[row] not in (own_site, _OWN_SITE):
            if types[row] == HTML_FETCH:  # The visitor entered the site.
                length, change_time = _push_view(history, 0, pages[row], row), times[row]
                previous_page, last_fetch = NO_ROW, NO_ROW
            continue

        is_late_request = page == previous_page and elapsed <= _MAX_LOAD_TIME
        if page != screen_page and not is_late_request:
            fetch, index = latest_fetches[page], length - 2
            while index >= 0 and history[index, 0] != page:
                index -= 1
            is_immediate = length > 0 and elapsed <= _MAX_IMMEDIATE_DELAY
            is_entry, previous_page = previous_page == NO_ROW, screen_page
            if fetch >= start and _is_click(requests, fetch, row, last_fetch, change_time):
                outcomes[fetch], naming_rows[fetch], latest_fetches[page] = CONFIRMED, row, NO_ROW
                length, change_time = _push_view(history, length, page, fetch), times[fetch]
            elif is_immediate and is_entry:
                history[length - 1, 0] = page  # A script or a proxy changed the entry page's URL.
            elif is_immediate and index >= 0:
                # A late request of an earlier page shows that the click was made there.
                source_rows[screen_row], previous_page = history[index, 1], page
                length = _push_view(history, index + 1, screen_page, screen_row)
            elif index >= 0 and index == length - 2:
                length, change_time = length - 1, times[row]
            else:
                outcomes[row], naming_rows[row], source_rows[row] = FROM_REFERRER, row, screen_row
                length, change_time = _push_view(history, length, page, row), times[row]
            last_fetch = NO_ROW
        if types[row] >= HTML_FETCH and outcomes[row] == UNDECIDED:
            outcomes[row] = PREFETCH
            if pages[row] != page:
                latest_fetches[pages[row]], last_fetch = row, row
    if last_fetch != NO_ROW:  # No later request shows whether the visitor opened that page.
        outcomes[last_fetch] = UNDECIDED


@wum.inlined
def _is_click(requests: Requests, fetch: int, row: int, last_fetch: int, change_time: int) -> bool:
    """Return whether `fetch` was the click on its page, which `row` is the first to name."""
    times = requests.times
    is_last_action = fetch == last_fetch and times[fetch] - change_time > _MAX_IMMEDIATE_DELAY
    is_loading = requests.types[fetch] == HTML_FETCH and times[row] - times[fetch] <= _MAX_LOAD_TIME
    return bool(is_last_action or is_loading)


@wum.inlined
def _push_view(history: Int32Array, length: int, page: int, row: int) -> int:
    """Append a view to `history`, or replace the last if it is full. Return the new length."""
    index = min(length, len(history) - 1)
    history[index, 0], history[index, 1] = page, row
    return index + 1
