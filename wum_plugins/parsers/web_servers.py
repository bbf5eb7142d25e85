"""The text formats of Apache and nginx."""

from wum_plugins.parsers.engine.delimited import DelimitedParser
from wum_plugins.parsers.engine.fields import Field
from wum_plugins.parsers.engine.scanner import FieldSpec, Syntax

_COMMON_FIELDS = '$remote_user [$time_local] "$request" $status $body_bytes_sent'
_OPTIONAL_SPECS = (
    FieldSpec(" ", Field.AGENT, Syntax.QUOTED, optional=True),
    FieldSpec(" ", Field.FORWARDED, optional=True),
)


class CommonParser(DelimitedParser):
    """The common log format of Apache and nginx."""

    name = "common"
    is_generic = True
    example = '192.0.2.1 - - [04/Mar/2024:12:00:05 +0000] "GET /a HTTP/1.1" 200 512'
    log_format = f"$remote_addr - {_COMMON_FIELDS}"
    trailing_specs = (FieldSpec(" ", Field.FORWARDED, Syntax.NO_REFERRER, optional=True),)


class CombinedParser(DelimitedParser):
    """The combined format, with or without extra fields: nginx's main, ingress-nginx, Traefik."""

    name = "combined"
    is_generic = True
    example = f'{CommonParser.example} "-" "Mozilla/5.0"'
    log_format = CommonParser.log_format
    trailing_specs = (FieldSpec(" ", Field.REFERRER, Syntax.REFERRER), *_OPTIONAL_SPECS)


class VhostCommonParser(CommonParser):
    """The common format, prefixed with the virtual host."""

    name = "vhost-common"
    example = f"example.com {CommonParser.example}"
    log_format = f"$host {CommonParser.log_format}"


class VhostParser(CombinedParser):
    """The combined format, prefixed with the virtual host."""

    name = "vhost"
    example = f"example.com {CombinedParser.example}"
    log_format = VhostCommonParser.log_format


class HostSecondParser(DelimitedParser):
    """The common or combined format with the virtual host as field 2, used by shared hosting."""

    name = "host-second"
    is_generic = True
    example = CommonParser.example.replace("-", "example.com", 1)
    log_format = f"$remote_addr $host {_COMMON_FIELDS}"
    trailing_specs = (
        FieldSpec(" ", Field.REFERRER, Syntax.REFERRER, optional=True),
        *_OPTIONAL_SPECS,
    )


class ApacheSslParser(DelimitedParser):
    """Apache's ssl_request_log. It duplicates the access log, so directory inputs skip it."""

    name = "apache-ssl"
    example = '[04/Mar/2024:12:00:05 +0000] 192.0.2.1 TLSv1.3 AES "GET /a HTTP/1.1" 512'
    log_format = '[$time_local] $remote_addr $_ $_ "$request" $body_bytes_sent'
    is_generic = True
    is_read_in_directories = False


class ProxyManagerParser(DelimitedParser):
    """Nginx Proxy Manager's log of a proxy host."""

    name = "proxy-manager"
    example = (
        '[04/Mar/2024:12:00:05 +0000] - 200 200 - GET https example.com "/a" [Client 192.0.2.1]'
        ' [Length 512] [Gzip -] [Sent-to 10.0.0.2] "Mozilla/5.0" "-"'
    )
    log_format = (
        '[$time_local] $_ $_ $status - $request_method $_ $host "$request_uri"'
        " [Client $remote_addr] [Length $body_bytes_sent] [Gzip $_] [Sent-to $_]"
        ' "$http_user_agent" "$http_referer"'
    )
