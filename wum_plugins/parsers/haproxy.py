"""HAProxy's HTTP log format."""

import re

from wum_plugins.parsers.engine.delimited import EXTRA_FIELDS, DelimitedParser
from wum_plugins.parsers.engine.fields import Field
from wum_plugins.parsers.engine.rows import Dialect
from wum_plugins.parsers.engine.scanner import FieldSpec, Syntax


def _unescape_hex(text: bytes) -> bytes:
    """Decode each #HH escape except #00."""
    return re.sub(rb"#(?!00)([0-9A-F]{2})", lambda match: bytes.fromhex(match[1].decode()), text)


class HaproxyParser(DelimitedParser):
    """HAProxy's httplog. Its timestamps have no UTC offset, so set log-timezone."""

    name = "haproxy"
    example = (
        "192.0.2.1:3886 [04/Mar/2024:12:00:05.000] in~ app/one 0/0/1/0/2 200 512 - - ----"
        ' 6/6/0/0/0 0/0 "GET /a HTTP/1.1"'
    )
    log_format = "$remote_addr [$time_local] $_ $_ $_/$_/$_/$_/$duration_ms $status $bytes_sent $_"
    # Captured headers may precede the request, and syslog may truncate it before the closing quote.
    trailing_specs = (
        FieldSpec(' "', Field.REQUEST),
        FieldSpec('"', syntax=Syntax.EMPTY, optional=True),
        EXTRA_FIELDS,
    )
    dialect = Dialect(_unescape_hex, has_port=True)
