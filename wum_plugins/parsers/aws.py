"""The logs of AWS load balancers and S3. CloudFront's are W3C logs: see w3c.py."""

from wum_plugins.parsers.engine.delimited import DelimitedParser
from wum_plugins.parsers.engine.rows import Dialect


class ElbParser(DelimitedParser):
    """AWS Classic Load Balancer."""

    name = "elb"
    example = (
        "2024-03-04T12:00:05.000000Z lb 192.0.2.1:2817 10.0.0.1:80 0.1 0.1 0.1 200 200 0 512"
        ' "GET https://example.com:443/a HTTP/1.1" "Mozilla/5.0" - -'
    )
    log_format = (
        "$time_iso8601 $_ $remote_addr $_ $_ $upstream_response_time $_ $status $_ $_ $bytes_sent"
        ' "$request" "$http_user_agent"'
    )
    dialect = Dialect(has_port=True)


class AlbParser(ElbParser):
    """AWS Application Load Balancer."""

    name = "alb"
    example = f"h2 {ElbParser.example}"
    log_format = f"$_ {ElbParser.log_format}"


class S3Parser(DelimitedParser):
    """Amazon S3 server access logs."""

    name = "s3"
    example = (
        "79a5 example.com [04/Mar/2024:12:00:05 +0000] 192.0.2.1 - 3E57 WEBSITE.GET.OBJECT a"
        ' "GET /a HTTP/1.1" 200 - 512 512 7 6 "-" "Mozilla/5.0"'
    )
    log_format = (
        '$_ $host [$time_local] $remote_addr $remote_user $_ $_ $_ "$request" $status $_'
        ' $bytes_sent $_ $duration_ms $_ "$http_referer" "$http_user_agent"'
    )
