"""The built-in parsers, one module per format family."""

import wum
from wum_plugins.parsers import (
    aws,
    csv_tables,
    custom,
    envelopes,
    haproxy,
    json_lines,
    sessions,
    w3c,
    web_servers,
)
from wum_plugins.parsers.inference.inferrer import ShapeInferrer

COMPONENTS: list[type[wum.Component]] = [
    web_servers.CombinedParser,
    web_servers.CommonParser,
    web_servers.VhostParser,
    web_servers.VhostCommonParser,
    web_servers.HostSecondParser,
    w3c.IisParser,
    w3c.CloudFrontParser,
    w3c.W3cParser,
    aws.AlbParser,
    aws.ElbParser,
    aws.S3Parser,
    haproxy.HaproxyParser,
    web_servers.ProxyManagerParser,
    web_servers.ApacheSslParser,
    json_lines.CaddyParser,
    json_lines.TraefikJsonParser,
    json_lines.CloudflareParser,
    json_lines.JsonParser,
    csv_tables.CsvParser,
    envelopes.PrefixEnvelope,
    envelopes.JsonEnvelope,
    custom.FormatStringParser,
    ShapeInferrer,
    sessions.SessionParser,
]
