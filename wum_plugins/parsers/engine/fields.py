"""The fields of a log line, and the resolution of servers' names for them."""

from enum import IntEnum, auto
from functools import lru_cache


class Field(IntEnum):
    ADDRESS = 0
    FORWARDED = auto()
    USER = auto()
    COOKIE = auto()
    TIME = auto()
    DATE = auto()
    """The date, if TIME is only the time of day."""
    REQUEST = auto()
    """The request line: method, URL and protocol."""
    METHOD = auto()
    HOST = auto()
    URL = auto()
    """A path, with or without an origin and a query."""
    QUERY = auto()
    STATUS = auto()
    BYTES = auto()
    REFERRER = auto()
    AGENT = auto()
    CONTENT_TYPE = auto()
    PURPOSE = auto()
    DESTINATION = auto()
    DURATION_NS = auto()
    DURATION_US = auto()
    DURATION_MS = auto()
    DURATION_S = auto()
    DURATION = auto()
    """A duration of unknown unit, which is read only if it has a suffix such as `ms`."""
    CLIENT_COUNTRY = auto()
    LOGGER = auto()
    """The server module that wrote the line."""
    REQUEST_SOURCE = auto()
    """Whether a visitor or the CDN itself made the request."""
    X_SEC_PURPOSE = auto()
    LEGACY_PURPOSE = auto()
    X_PURPOSE = auto()
    X_MOZ = auto()
    NEXT_ROUTER_PREFETCH = auto()
    NEXT_ROUTER_SEGMENT_PREFETCH = auto()
    HX_REQUEST = auto()
    ZONE = auto()
    """The text after the seconds of TIME, set when TIME is truncated to the hour."""
    OTHER = auto()


FieldNames = dict[Field, str]
"""Each field's names, separated by spaces, from the highest priority to the lowest."""

_REQUEST_HEADERS: FieldNames = {
    Field.FORWARDED: "x-forwarded-for cf-connecting-ip true-client-ip x-real-ip",
    Field.COOKIE: "cookie",
    Field.HOST: "host",
    Field.REFERRER: "referer referrer",
    Field.AGENT: "user-agent",
    Field.PURPOSE: "sec-purpose",
    Field.DESTINATION: "sec-fetch-dest",
    Field.CLIENT_COUNTRY: "cf-ipcountry cloudfront-viewer-country x-vercel-ip-country"
    " cdn-requestcountrycode x-appengine-country x-country-code",
    Field.X_SEC_PURPOSE: "x-sec-purpose",
    Field.LEGACY_PURPOSE: "purpose",
    Field.X_PURPOSE: "x-purpose",
    Field.X_MOZ: "x-moz",
    Field.NEXT_ROUTER_PREFETCH: "next-router-prefetch",
    Field.NEXT_ROUTER_SEGMENT_PREFETCH: "next-router-segment-prefetch",
    Field.HX_REQUEST: "hx-request",
}


def format_header_names(template: str) -> FieldNames:
    """Return the request header names inserted into `template`, such as `http_{}`."""
    return {
        field: " ".join(map(template.format, names.split()))
        for field, names in _REQUEST_HEADERS.items()
    }


def merge_names(*name_tables: FieldNames) -> FieldNames:
    return {field: " ".join(table.get(field, "") for table in name_tables) for field in Field}


def rank_names(field_names: FieldNames) -> dict[str, tuple[Field, int]]:
    """Map each normalized name to its field and its index among that field's names."""
    return _rank_name_items(tuple(field_names.items()))


@lru_cache(maxsize=64)
def _rank_name_items(items: tuple[tuple[Field, str], ...]) -> dict[str, tuple[Field, int]]:
    ranking: dict[str, tuple[Field, int]] = {}
    entries = (
        (rank, field, name) for field, names in items for rank, name in enumerate(names.split())
    )
    for rank, field, name in sorted(entries):
        ranking.setdefault(normalize_name(name), (field, rank))
    return ranking


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Remove case and punctuation, so `User-Agent`, `user_agent` and `user.agent` are equal."""
    return "".join(filter(str.isalnum, name.lower()))


def resolve_fields(names: list[str], field_names: FieldNames) -> list[Field]:
    """Return each name's field, or OTHER unless it is that field's highest-priority name."""
    ranking = rank_names(field_names)
    ranked_fields = [ranking.get(normalize_name(name), (Field.OTHER, 0)) for name in names]
    fields = [Field.OTHER] * len(names)
    for field in {field for field, _ in ranked_fields}:
        best_entry = min(entry for entry in ranked_fields if entry[0] == field)
        fields[ranked_fields.index(best_entry)] = field
    return fields


NGINX_NAMES = merge_names(
    {
        Field.ADDRESS: "remote_addr realip_remote_addr the_real_ip",
        Field.USER: "remote_user",
        Field.TIME: "time_iso8601 time_local msec",
        Field.REQUEST: "request",
        Field.METHOD: "request_method",
        Field.HOST: "host http_host server_name",
        Field.URL: "request_uri uri document_uri",
        Field.QUERY: "args query_string",
        Field.STATUS: "status",
        Field.BYTES: "body_bytes_sent bytes_sent",
        Field.CONTENT_TYPE: "sent_http_content_type",
        Field.DURATION_S: "request_time upstream_response_time",
        # nginx has no such variables. Other servers' formats are translated to them.
        Field.DURATION_MS: "duration_ms",
        Field.DURATION_US: "duration_us",
        Field.DURATION_NS: "duration_ns",
        Field.CLIENT_COUNTRY: "geoip2_data_country_code geoip2_country_code geoip_country_code",
    },
    format_header_names("http_{}"),
    {Field.FORWARDED: "proxy_add_x_forwarded_for", Field.COOKIE: "uid_got"},
)
