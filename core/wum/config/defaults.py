"""The only module of the core that names built-in components."""

from typing import Any

FORMATS = [
    *("combined", "common", "vhost", "vhost-common", "host-second", "iis", "cloudfront", "w3c"),
    *("alb", "elb", "s3", "haproxy", "proxy-manager", "apache-ssl"),
    *("caddy", "traefik-json", "cloudflare", "json", "csv", "prefixed", "json-envelope"),
    "inferred",
]
FILTERS = [
    *("known-bots", "routers", "method", "static", "status", "referrers"),
    *("machinery", "sub-resources", "address-changes", "scanners", "assetless"),
    *("script-redirects", "prefetch", "fragments", "automation", "hidden-clicks"),
    *("crawled-pages", "parameters", "hosts", "twins", "groups", "site-pages", "forms"),
    *("channels", "devices", "returning", "countries"),
    *("reloads", "speed", "crawls", "clockwork", "admin", "paths", "noise"),
]
SESSIONIZER = "referrer"
GRAMMAR = "contiguous"
MINER = "projection"
SCORERS = ["confidence", "lift", "mi", "emi"]
ANALYSES = ["goals", "traffic", "findings", "links", "changes", "audience", "requests"]
PREDICTOR = "blend"
BASELINES = ["markov", "popularity"]
REPORTER = "html"
FALLBACK_REPORTERS = ("json-report", "prometheus")
"""A suffix selects one of these only if no plugin's reporter has that suffix."""

FORMAT_STRING_PARSER = "custom"
FRAME_PARSER = "json"
SESSION_LIST_PARSER = "sessions"

REQUIRED_NAMES = {
    *(SESSIONIZER, GRAMMAR, MINER, PREDICTOR, REPORTER),
    *(FORMAT_STRING_PARSER, FRAME_PARSER, SESSION_LIST_PARSER),
}
"""The defaults that cannot be left out, so that no plugin may take their names."""

NOTEBOOK_TABLES = ("findings", "links", "rules", "pages")

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "visitor": "address+user",
        "sessionizer": "window",
        "filters": ["known-bots", "method", "static", "status", "hosts", "noise"],
        "plugins": {"noise": {"leave_gap": False, "spare_visitors": 0}},
    }
}
