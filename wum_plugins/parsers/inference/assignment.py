"""Deciding which column holds each field, from its values, its key and its neighbours."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from http import HTTPStatus
from itertools import pairwise, repeat

import polars as pl

from wum_plugins.parsers.engine.durations import DURATION_UNITS
from wum_plugins.parsers.engine.fields import Field, resolve_fields
from wum_plugins.parsers.engine.named_fields import NamedFieldParser
from wum_plugins.parsers.engine.timestamps import parse_times
from wum_plugins.parsers.inference.clients import (
    AmbiguousClientError,
    Networks,
    choose_client_columns,
)
from wum_plugins.parsers.inference.shapes import Column, Shape

_STATUSES = {*map(str, map(int, HTTPStatus)), "0", "000", "444", "460", "499"}
_STATUSES |= {*map(str, range(520, 531))}
_ASSET_REGEX = r"\.(?:css|js|png|jpe?g|gif|svg|webp|ico|woff2?)(?:\?|$)"
_EPOCH_REGEX = r"^(?:1\d|2[01])\d{8}(?:\d{3}){0,3}(?:\.\d+)?$"
_ZONED_TIME_REGEX = rf"{_EPOCH_REGEX}|[A-Z]\]?$|:\d\d(?:\.\d+)? ?[+-]\d\d"
_INTERNAL_HOST_REGEX = r"\.(?:internal|local|localdomain|lan|svc|consul)(?::\d+)?$"
# A virtual host without a dot, unlike a country code or an id.
_HOST_LABEL_REGEX = r"^(?![A-Z]{2}$|(?:[^\d:]*\d){4})\D"
_URL_PARTS = re.compile(r"(?:\w+://([^/:?]*)[^/?]*)?([^?]*)")
_MIN_EVIDENCE_COUNT = 5
_MIN_LARGEST_SIZE = 1000

# A column with such a key describes the next server, or the request's size.
_FOREIGN_KEY_REGEX = r"(?i)upstream|backend|origin(?!al)|target|(?:server|local|dest).?(?:ip|addr)"
_KEY_HINTS = {
    Field.BYTES: r"(?i)^(?!.*(?:req|rec|read|rx|in$|header))(?:.*(?:bytes|size|length))",
    Field.FORWARDED: r"(?i)forwarded.?(?:for)?$|^fwd$",
    Field.STATUS: r"(?i)status|code",
    Field.HOST: r"(?i)authority|domain|v.?host",
    Field.REFERRER: r"(?i)ref",
    Field.AGENT: r"(?i)agent",
    Field.QUERY: r"(?i)query|args",
    Field.DURATION_MS: r"(?i)(?:duration|latency|elapsed|time|taken).*(?:ms|millis\w*)$",
}
# These fields have no distinctive shape, so only a key identifies them.
_NAMED_FIELDS = [
    *(Field.USER, Field.COOKIE, Field.PURPOSE, Field.DESTINATION, Field.CLIENT_COUNTRY),
    *(field for field in Field if Field.X_SEC_PURPOSE <= field <= Field.HX_REQUEST),
]


class InferenceError(Exception):
    """The columns lack a required field, or have several candidates for it."""


class FieldAssigner:
    """Fills `fields` and `notes`.

    `previous` has the columns from which another format read each field. They are kept unless
    their values contradict that field.
    """

    def __init__(
        self, columns: list[Column], previous: Mapping[Field, Column], proxies: Networks, zone: str
    ) -> None:
        self._columns, self._previous, self._proxies = columns, previous, proxies
        self._zone = zone
        self.fields: dict[Field, Column] = {}
        self.notes: list[str] = []

    def assign_fields(self) -> None:
        """Raise InferenceError unless the columns are those of an access log."""
        self._assign_url()
        self._assign_time()
        self._assign(Field.METHOD, self._find_columns(Shape.METHOD)[:1])
        self._assign_status()
        self._assign_agent()
        self._assign_referrer()
        self._assign_host()
        self._assign_client()
        self._assign_named_fields()
        self._assign_user()
        self._assign_query()
        self._assign_size()
        self._assign_duration()
        self._assign(Field.LOGGER, self._find_columns(Shape.LOGGER))
        self._assign(Field.CONTENT_TYPE, self._find_columns(Shape.CONTENT_TYPE, min_fill_rate=0.7))
        if not self._previous:
            self._require_access_log()

    def _require_access_log(self) -> None:
        if any(column.get_shape_share(Shape.ERROR_LEVEL) == 1 for column in self._columns):
            raise InferenceError("every line has the level of an error message")
        if Field.STATUS not in self.fields and Field.AGENT not in self.fields:
            raise InferenceError("no field holds a status or a user agent")
        if self.fields.keys().isdisjoint([Field.REQUEST, Field.METHOD, Field.AGENT]):
            raise InferenceError("no field holds a method or a user agent")

    def _find_columns(self, *shapes: Shape, min_fill_rate: float = 0) -> list[Column]:
        """Return the unassigned columns that have one of `shapes`."""
        return [
            column
            for column in self._columns
            if column not in self.fields.values()
            and column.has_shape(*shapes)
            and column.fill_rate >= min_fill_rate
            and not re.search(_FOREIGN_KEY_REGEX, column.name)
        ]

    def _find_blank_columns(self) -> list[Column]:
        return [c for c in self._columns if not c.value_counts and c not in self.fields.values()]

    def _get_previous(self, field: Field) -> list[Column]:
        """Return the previous column of `field`, unless it is assigned to another field."""
        column = self._previous.get(field)
        return [column] if column and column not in self.fields.values() else []

    def _select_named(self, field: Field, columns: list[Column]) -> list[Column]:
        """Return those of `columns` whose key, or the end of its path, is a name of `field`."""
        for depth in range(3):
            names = [column.name.split(".", depth)[-1] for column in columns]
            if field in (fields := resolve_fields(names, NamedFieldParser.default_names)):
                return [columns[fields.index(field)]]
        hint = _KEY_HINTS.get(field)
        return [c for c in columns if hint and re.search(hint, c.name.rpartition(".")[2])]

    def _assign(
        self,
        field: Field,
        candidates: list[Column],
        *tie_breakers: Callable[[Column], float],
        is_required: bool = False,
    ) -> None:
        """Assign the best of `candidates`, unless several with different values remain."""
        if self._previous.get(field) in candidates:
            candidates = [self._previous[field]]
        candidates = self._select_named(field, candidates) or candidates
        for compute_score in tie_breakers:
            scores = list(map(compute_score, candidates))
            candidates = [c for c, s in zip(candidates, scores, strict=True) if s == max(scores)]
        if all(column.values == candidates[0].values for column in candidates):
            self.fields |= {field: candidates[0]} if candidates else {}
        elif is_required:
            raise InferenceError(_describe_ambiguity(field, candidates))
        else:
            self.notes.append(f"{_describe_ambiguity(field, candidates)}, so it is not read")

    def _get_neighbour(self, field: Field, distance: int) -> Column | None:
        """Return the unassigned column without a key at `distance` after that of `field`."""
        index = self.fields[field].index + distance if field in self.fields else -1
        column = self._columns[index] if 0 <= index < len(self._columns) else None
        return column if column and not column.name and column not in self.fields.values() else None

    def _assign_url(self) -> None:
        def count_values(column: Column) -> int:
            return len(column.value_counts)

        def count_hosts(column: Column) -> int:
            return len({_split_url(url)[0] for url in column.value_counts} - {None})

        if requests := self._find_columns(Shape.REQUEST, min_fill_rate=0.6):
            self._assign(Field.REQUEST, requests, count_values, is_required=True)
            return
        columns = self._find_columns(Shape.PATH, Shape.URL, Shape.HOST_AND_PATH, min_fill_rate=0.6)
        if not columns:
            raise InferenceError("no field holds a request or a URL")
        # Unlike a referrer, the requested URL is always set, has few hosts, and includes assets.
        # Unlike a rewritten path, it has many values.
        self._assign(
            Field.URL,
            [c for c in columns if count_values(c) > 1] or columns,
            lambda column: round(column.fill_rate, 1),
            lambda column: column.get_match_share(_ASSET_REGEX) > 0.1,
            lambda column: -max(count_hosts(column), 1),
            count_values,
            lambda column: self._columns[column.index - 1].has_shape(Shape.METHOD),
            lambda column: column.has_shape(Shape.PATH),
            is_required=True,
        )

    @cached_property
    def _paths(self) -> list[str]:
        column = self.fields.get(Field.REQUEST) or self.fields[Field.URL]
        urls = (re.sub(r"^[A-Z]+ +| HTTP/\S+$", "", value or "") for value in column.values)
        return [_split_url(url)[1] for url in urls]

    def _assign_time(self) -> None:
        columns = self._find_columns(Shape.TIME, min_fill_rate=0.95)
        dates, clocks = self._find_columns(Shape.DATE), self._find_columns(Shape.CLOCK)
        epochs = self._find_columns(Shape.INTEGER, Shape.EPOCH, min_fill_rate=0.95)
        epochs = [column for column in epochs if column.get_match_share(_EPOCH_REGEX) == 1]
        times = {column: self._parse_times(column.values) for column in columns + epochs}
        if dates and clocks:
            pairs = zip(dates[0].values, clocks[0].values, strict=True)
            times[clocks[0]] = self._parse_times(f"{date} {clock}" for date, clock in pairs)
        readable_columns = [c for c in times if times[c].null_count() < 0.1 * len(c.values)]
        if not readable_columns:
            raise InferenceError(
                f"the date in {next(iter(times))} is ambiguous or in an unknown format"
                if times
                else "no field holds a time"
            )
        # A log shipper adds a later time than the server's. A large number may be an id.
        self._assign(
            Field.TIME,
            readable_columns,
            lambda column: column.get_match_share(_ZONED_TIME_REGEX) > 0.5,
            lambda column: column not in epochs,
            lambda column: -float(times[column].dt.epoch("s").sum()) / times[column].count(),
            lambda column: -column.index,
        )
        if self.fields[Field.TIME] in clocks:
            self.fields[Field.DATE] = dates[0]
        offsets = self._find_columns(Shape.OFFSET)
        if offsets and not self.fields[Field.TIME].get_match_share(_ZONED_TIME_REGEX):
            raise InferenceError(f"the UTC offset in {offsets[0]} is apart from the time")

    def _parse_times(self, texts: Iterable[str | None]) -> pl.Series:
        return parse_times(pl.Series(list(texts), dtype=pl.String), self._zone)

    def _assign_status(self) -> None:
        columns = [
            column
            for column in self._find_columns(Shape.INTEGER, min_fill_rate=0.6)
            if sum(value in _STATUSES for value in column.values)
            >= 0.95 * column.value_counts.total()
            and column.get_match_share("^[1-5]") > 0.5
        ]
        # An upstream's status is missing where the server answered by itself.
        self._assign(Field.STATUS, columns, lambda column: column.fill_rate)

    def _assign_agent(self) -> None:
        columns = self._find_columns(Shape.AGENT)
        browser_columns = [c for c in self._columns if c.get_match_share(r"^Mozilla/\d")]
        named_columns = self._select_named(
            Field.AGENT, self._find_columns(Shape.OTHER, Shape.AGENT)
        )
        candidates = browser_columns or named_columns or self._keep_previous(Field.AGENT)
        # A constant such as nginx/1.2 is the server's name, unless it is quoted like a header.
        columns = [c for c in columns if len(c.value_counts) > 1 or c.is_enclosed]
        self._assign(Field.AGENT, candidates or columns, lambda c: c.get_match_share("^Mozilla/"))

    def _keep_previous(self, field: Field) -> list[Column]:
        """Return the previous column of a free-text `field`, unless it is full of another shape."""
        column = self._previous.get(field)
        if not column or column in self.fields.values():
            return []
        own_shapes = [Shape.URL, Shape.HOST_AND_PATH] if field == Field.REFERRER else [Shape.AGENT]
        is_plausible = column.get_shape_share(*own_shapes, Shape.OTHER) > 0.4
        is_sparse = column.fill_rate < 0.5 or column.value_counts.total() < _MIN_EVIDENCE_COUNT
        return [column] if is_plausible or is_sparse else []

    def _assign_referrer(self) -> None:
        def is_own_url(column: Column) -> bool:
            pairs = zip(column.values, self._paths, strict=True)
            return all(url and _split_url(url)[1] == path for url, path in pairs)

        # An origin or an upstream has no path.
        columns = [
            column
            for column in self._find_columns(Shape.URL)
            if column.get_match_share("//[^/]*/") > 0.3 and not is_own_url(column)
        ]
        blank_columns = self._find_blank_columns()
        previous_column = self._get_neighbour(Field.AGENT, -1)
        candidates = (
            self._select_named(Field.REFERRER, self._find_columns(Shape.URL) + blank_columns)
            or [c for c in columns if not re.search("(?i)location|redirect", c.name)]
            or self._keep_previous(Field.REFERRER)
            or [c for c in blank_columns if c is previous_column and c.is_enclosed]
        )
        neighbours = previous_column, self._get_neighbour(Field.AGENT, 1)
        self._assign(Field.REFERRER, candidates, lambda column: column in neighbours)

    @cached_property
    def _referrer_urls(self) -> list[tuple[str | None, str]]:
        column = self.fields.get(Field.REFERRER)
        return [_split_url(url) for url in column.value_counts] if column else []

    def _is_referrer_host(self, column: Column) -> bool:
        """Return True if referrers have the domains in `column`, as a site's own links do."""
        domains = {_get_domain(host) for host, _ in self._referrer_urls if host}
        counts = column.value_counts
        return sum(counts[v] for v in counts if _get_domain(v) in domains) > 0.3 * counts.total()

    def _assign_host(self) -> None:
        url_column = self.fields.get(Field.REQUEST) or self.fields[Field.URL]
        if url_column.get_match_share(r"^(?:[A-Z]+ )?[\w.:-]+/") > 0.5:
            return
        # Health checks and scanners send an address as the host.
        shapes = Shape.HOST, Shape.ADDRESS
        columns = self._find_columns(*shapes, min_fill_rate=0.8)
        columns = [column for column in columns if column.get_shape_share(Shape.HOST)]
        if confirmed_columns := list(filter(self._is_referrer_host, columns)):
            hosts = {host for host, _ in self._referrer_urls}
            self._assign(
                Field.HOST,
                confirmed_columns,
                lambda column: len(hosts & {v.partition(":")[0] for v in column.value_counts}),
                lambda column: -column.index,
            )
        elif previous := self._previous.get(Field.HOST):
            if (
                previous.get_shape_share(*shapes) + previous.get_match_share(_HOST_LABEL_REGEX)
                > 0.5
            ):
                self.fields[Field.HOST] = previous
        else:
            self._assign_unconfirmed_host(columns)

    def _assign_unconfirmed_host(self, columns: list[Column]) -> None:
        columns = [
            column
            for column in columns
            if column not in self._previous.values()
            and column.has_shape(Shape.HOST)
            and not column.get_match_share(_INTERNAL_HOST_REGEX)
        ]
        requested_paths = set(self._paths) - {"/"}
        link_count = sum(path in requested_paths for _, path in self._referrer_urls)
        if link_count < _MIN_EVIDENCE_COUNT:
            self._assign(Field.HOST, columns)
        elif columns:
            self.notes.append(
                f"{columns[0]} has host names that no referrer has, so it is not read"
            )

    def _assign_client(self) -> None:
        columns = self._find_columns(Shape.ADDRESS)
        peers = self._get_previous(Field.ADDRESS) or self._select_named(Field.ADDRESS, columns)
        columns = [column for column in columns if column not in peers]
        headers = self._get_previous(Field.FORWARDED) or self._select_named(
            Field.FORWARDED, columns
        )
        if peers and headers:
            self.fields |= {Field.ADDRESS: peers[0], Field.FORWARDED: headers[0]}
            return
        try:
            agent = self.fields.get(Field.AGENT)
            self.fields |= choose_client_columns(peers + columns, agent, self._proxies)
        except AmbiguousClientError as error:
            if not peers:
                raise InferenceError(_describe_ambiguity(Field.ADDRESS, error.args)) from None
        if peers:
            self.fields.setdefault(Field.ADDRESS, peers[0])
        if Field.ADDRESS not in self.fields and not self._previous:
            raise InferenceError("no field holds the client's address")
        if Field.FORWARDED not in self.fields:
            self._assign_blank_header()

    def _assign_blank_header(self) -> None:
        """Assign X-Forwarded-For where no sampled line has it, since another line may."""
        columns = self._select_named(Field.FORWARDED, self._find_blank_columns())
        next_column = self._get_neighbour(Field.AGENT, 1)  # As in nginx's sample configuration.
        if self._previous and next_column in self._find_blank_columns():
            columns += [next_column] if next_column.is_enclosed else []
        self._assign(Field.FORWARDED, columns[:1])

    def _assign_named_fields(self) -> None:
        columns = [c for c in self._columns if c.name and c not in self.fields.values()]
        names = [column.name for column in columns]
        named_fields = resolve_fields(names, NamedFieldParser.default_names)
        for field in _NAMED_FIELDS:
            candidates = [columns[named_fields.index(field)]] if field in named_fields else []
            if (previous := self._previous.get(field)) in columns:
                candidates = [previous]
            self._assign(field, candidates)

    def _assign_user(self) -> None:
        """Assign the user of the common log format, which is between its address and time."""
        column = self._get_neighbour(Field.TIME, -1)
        if not column or column is not self._get_neighbour(Field.ADDRESS, 2):
            return
        is_unique = len(column.value_counts) == len(column.values) > _MIN_EVIDENCE_COUNT
        is_name = column is self._previous.get(Field.USER) or column.fill_rate < 0.9
        if is_name and not is_unique:
            self.fields.setdefault(Field.USER, column)

    def _assign_query(self) -> None:
        column = self.fields.get(Field.URL)
        if not column or column.get_match_share(r"\?"):
            return
        columns = self._find_columns(Shape.QUERY)
        blank_columns = self._find_blank_columns()
        next_column = self._get_neighbour(Field.URL, 1)
        self._assign(
            Field.QUERY,
            self._select_named(Field.QUERY, columns + blank_columns)
            or [c for c in columns if c is next_column or c.get_match_share(r"^\?|&")],
        )

    def _assign_size(self) -> None:
        columns = self._find_columns(Shape.INTEGER)
        if named_columns := self._select_named(Field.BYTES, columns):
            self._assign(Field.BYTES, named_columns, lambda column: -column.index)
            return
        sizes = list(filter(self._is_size_of_path, columns))
        may_be_constant = len(set(self._paths)) <= _MIN_EVIDENCE_COUNT
        columns = [
            column
            for column in columns
            if not column.name
            and column.get_match_share("^[1-9]")
            and (may_be_constant or len(column.value_counts) > 1)
        ]
        previous = self._get_previous(Field.BYTES)
        next_column = previous[0] if previous else self._get_neighbour(Field.STATUS, 1)
        if next_column and next_column in (sizes or columns + previous):
            self.fields[Field.BYTES] = next_column
        elif sizes:  # A server may log the size both with and without the headers.
            self._assign(Field.BYTES, sizes, lambda column: -sum(map(_to_integer, column.values)))
        elif columns:
            self.notes.append(f"{_describe_ambiguity(Field.BYTES, columns)}, so it is not read")

    def _is_size_of_path(self, column: Column) -> bool:
        """Return True if `column` differs between paths, but hardly between requests for one."""
        statuses = self.fields[Field.STATUS].values if Field.STATUS in self.fields else repeat(None)
        sizes_by_response = defaultdict(list)
        for path, status, size in zip(self._paths, statuses, column.values, strict=False):
            if number := _to_integer(size):
                sizes_by_response[path, status].append(number)
        pairs = [pair for sizes in sizes_by_response.values() for pair in pairwise(sizes)]
        stable_count = sum(math.isclose(*pair, rel_tol=0.05) for pair in pairs)
        sizes = [sizes[0] for sizes in sizes_by_response.values()]
        return (
            len(pairs) >= _MIN_EVIDENCE_COUNT
            and stable_count > 0.7 * len(pairs)
            and max(sizes) > max(1.2 * min(sizes), _MIN_LARGEST_SIZE)
        )

    def _assign_duration(self) -> None:
        """Assign a duration whose unit is given by its key, its suffix or nginx's 3 decimals."""
        numbers = self._find_columns(Shape.INTEGER, Shape.SECONDS, Shape.DECIMAL, Shape.DURATION)
        for field in DURATION_UNITS:
            # Some hosts log whole microseconds under nginx's name for seconds.
            candidates = [
                c for c in numbers if field != Field.DURATION_S or not c.has_shape(Shape.INTEGER)
            ]
            if field != Field.DURATION and (columns := self._select_named(field, candidates)):
                self.fields[field] = columns[0]
                return
        columns = self._find_columns(Shape.DURATION)
        seconds = [c for c in numbers if c.get_shape_share(Shape.SECONDS) == 1]
        # The total time is always set, and is at least as long as each of its parts.
        self._assign(
            Field.DURATION_S,
            columns or seconds,
            lambda column: column.fill_rate,
            lambda column: sum(map(_to_integer, column.values)),
            lambda column: -column.index,
        )


def _describe_ambiguity(field: Field, columns: Iterable[Column]) -> str:
    noun = {Field.BYTES: "size", Field.URL: "URL"}.get(field, field.name.lower().replace("_", " "))
    return f"the {noun} may be {' or '.join(map(str, columns))}"


def _split_url(url: str) -> tuple[str | None, str]:
    """Return the host, if `url` is absolute, and the path."""
    match = _URL_PARTS.match(url)
    assert match
    return match[1], match[2]


def _get_domain(host: str) -> str:
    return host.lower().partition(":")[0].removeprefix("www.")


def _to_integer(text: str | None) -> int:
    """Return the digits of the first number in `text` as an integer."""
    match = re.match(r"[0-9.]{1,18}", text or "")
    return int("0" + match[0].replace(".", "")) if match else 0
