"""Translating Envoy's command operators to nginx's variables."""

import re

_OPERATORS = {
    "DOWNSTREAM_REMOTE_ADDRESS": "remote_addr",
    "DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT": "remote_addr",
    "DOWNSTREAM_DIRECT_REMOTE_ADDRESS": "realip_remote_addr",
    "DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT": "realip_remote_addr",
    "RESPONSE_CODE": "status",
    "DURATION": "duration_ms",
    "PROTOCOL": "server_protocol",
    "PATH": "request_uri",
}
_HEADER_PREFIXES = {
    **dict.fromkeys(["REQ", "REQUEST_HEADER", "REQ_WITHOUT_QUERY"], "http_"),
    **dict.fromkeys(["RESP", "RESPONSE_HEADER"], "sent_http_"),
}
_REQUEST_HEADERS = {
    ":method": "request_method",
    ":path": "request_uri",
    "x-envoy-original-path": "request_uri",
    ":authority": "host",
    "x-envoy-external-address": "http_x_real_ip",
}
_TIME_SPECIFIERS = {r"\.%\d?f": "%.f", r"%E[\d*]+S": "%S%.f", r"%Ez": "%:z"}


def translate_operator(operator: str, argument: str) -> tuple[str, str]:
    """Return the name of the equivalent variable, and for a time its strftime format."""
    if operator in ("START_TIME", "START_TIME_LOCAL"):
        if not argument or argument.startswith("%s"):
            return "time_iso8601", ""
        for regex, specifier in _TIME_SPECIFIERS.items():
            argument = re.sub(regex, specifier, argument)
        return "time_local", argument
    if prefix := _HEADER_PREFIXES.get(operator):
        headers = argument.lower().split("?")  # The second header is logged if the first is unset.
        names = (_REQUEST_HEADERS[header] for header in headers if header in _REQUEST_HEADERS)
        return next(names, prefix + headers[0]), ""
    return _OPERATORS.get(operator, operator.lower()), ""
