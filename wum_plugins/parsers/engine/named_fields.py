"""Field names in JSON and CSV logs, and the base class of their parsers."""

from typing import ClassVar

import pydantic

import wum
from wum_plugins.parsers.engine.fields import (
    NGINX_NAMES,
    Field,
    FieldNames,
    format_header_names,
    merge_names,
)

CADDY_NAMES = merge_names(
    {
        Field.ADDRESS: "request.client_ip request.remote_ip request.remote_addr",
        Field.USER: "user_id",
        Field.TIME: "ts",
        Field.METHOD: "request.method",
        Field.HOST: "request.host",
        Field.URL: "request.uri",
        Field.STATUS: "status",
        Field.BYTES: "size",
        Field.CONTENT_TYPE: "resp_headers.Content-Type",
        Field.LOGGER: "logger",
    },
    format_header_names("request.headers.{}"),
)
TRAEFIK_NAMES = merge_names(
    {
        Field.ADDRESS: "ClientHost ClientAddr",
        Field.USER: "ClientUsername",
        Field.TIME: "StartUTC StartLocal",
        Field.METHOD: "RequestMethod",
        Field.HOST: "RequestHost",
        Field.URL: "RequestPath",
        Field.STATUS: "DownstreamStatus",
        Field.BYTES: "DownstreamContentSize",
        Field.CONTENT_TYPE: "downstream_Content-Type",
    },
    format_header_names("request_{}"),
)
CLOUDFLARE_NAMES = merge_names(
    {
        Field.ADDRESS: "ClientIP",
        Field.TIME: "EdgeStartTimestamp",
        Field.METHOD: "ClientRequestMethod",
        Field.HOST: "ClientRequestHost",
        Field.URL: "ClientRequestURI ClientRequestPath",
        Field.STATUS: "EdgeResponseStatus",
        Field.BYTES: "EdgeResponseBytes",
        Field.REFERRER: "ClientRequestReferer",
        Field.AGENT: "ClientRequestUserAgent",
        Field.CONTENT_TYPE: "EdgeResponseContentType",
        Field.DURATION_MS: "EdgeTimeToFirstByteMs",
        Field.CLIENT_COUNTRY: "ClientCountry",
        Field.REQUEST_SOURCE: "ClientRequestSource WorkerSubrequest ParentRayID",
    },
    format_header_names("RequestHeaders.{}"),
)
# Used by Vector, Elastic Common Schema, data warehouses and analytics exports.
_GENERIC_NAMES = merge_names(
    {
        Field.ADDRESS: "client ip ip_address address source.ip source.address c-ip remote_ip"
        " remote_address remote_host remote network.client.ip httpRequest.remoteIp",
        Field.FORWARDED: "forwarded forwarded_for x_forward_for xff",
        Field.USER: "user username user.name",
        Field.COOKIE: "visitor visitor_id anonymous_id client_id distinct_id"
        " user_pseudo_id session_id session",
        Field.TIME: "timestamp time datetime event_time event_timestamp created_at",
        Field.DATE: "date",
        Field.METHOD: "method http_method http.request.method verb httpRequest.requestMethod",
        Field.HOST: "vhost domain url.domain",
        Field.URL: "url.original url path url.path page page_url page_path page_location"
        " request_url http.url httpRequest.requestUrl",
        Field.QUERY: "query url.query request_query",
        Field.STATUS: "status_code response_code response_status http_status response"
        " http.response.status_code http.status_code httpRequest.status",
        Field.BYTES: "bytes bytes_out response_size length"
        " http.response.body.bytes httpRequest.responseSize",
        Field.REFERRER: "http.request.referrer page_referrer httpRequest.referer",
        Field.AGENT: "user_agent.original ua httpRequest.userAgent",
        Field.CONTENT_TYPE: "content_type",
        Field.DURATION_NS: "event.duration",
        Field.DURATION_MS: "response_time_ms request_time_ms latency_ms elapsed_ms",
        Field.DURATION_S: "duration_s duration_seconds",
        Field.DURATION: "duration response_time latency httpRequest.latency",
        Field.CLIENT_COUNTRY: "country_code country source.geo.country_iso_code",
    },
    format_header_names("{}"),
    {Field.AGENT: "agent"},
)

IDENTITY_FIELDS = [Field.ADDRESS, Field.USER, Field.COOKIE]


class NamedFieldParser(wum.Parser):
    """Base class for formats that identify fields by name."""

    default_names: ClassVar[FieldNames] = merge_names(
        CADDY_NAMES, TRAEFIK_NAMES, CLOUDFLARE_NAMES, NGINX_NAMES, _GENERIC_NAMES
    )

    columns: dict[str, str] = pydantic.Field(
        {}, description='Maps fields to column or key names in the log, as in {url = "Page"}.'
    )
    time_format: str | None = pydantic.Field(
        None, description="Timestamp format, in strftime notation. Default: detect."
    )

    @pydantic.field_validator("columns")
    @classmethod
    def _validate_columns(cls, columns: dict[str, str]) -> dict[str, str]:
        valid_keys = [field.name.lower() for field in Field if field < Field.LOGGER]
        if not set(columns) <= set(valid_keys):
            raise ValueError(f"valid keys are {', '.join(valid_keys)}")
        return columns

    def get_field_names(self) -> FieldNames:
        """Return `default_names`, with the names in `columns` at the highest priority."""
        if not self.columns:
            return self.default_names
        configured_names = {
            Field[key.upper()]: "".join(name.split()) for key, name in self.columns.items()
        }
        return merge_names(configured_names, self.default_names)
