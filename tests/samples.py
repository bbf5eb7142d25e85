"""The same request in each log format."""

import json

AGENT = "Mozilla/5.0 (X11) Firefox/128.0"
REFERRER = "https://example.com/from"
EXPECTED = {
    "time": "2024-03-04 12:00:05",
    "method": "GET",
    "host": "example.com",
    "path": "/a%20b",
    "query": "x=1",
    "status": 200,
    "bytes": 512,
    "referrer": REFERRER,
    "agent": AGENT,
}

COMMON = '192.0.2.1 - ann lee [04/Mar/2024:07:00:05 -0500] "GET /a%20b?x=1 HTTP/1.1" 200 512'
COMBINED = f'{COMMON} "{REFERRER}" "{AGENT}"'
ELB_LINE = (
    "2024-03-04T12:00:05.000000Z lb 192.0.2.1:2817 10.0.0.1:80 0.1 0.1 0.1 200 200 0 512"
    f' "GET https://example.com:443/a%20b?x=1 HTTP/1.1" "{AGENT}" - -'
)
HAPROXY = (
    "192.0.2.1:3886 [04/Mar/2024:12:00:05.000] in~ app/one 0/0/1/0/2 200 +512 - - ---- 6/6/0/0/0"
    ' 0/0 {a|b#22c} {} "GET /a%20b?x=1 HTTP/1.1"'
)
CADDY_RECORD = {
    "ts": 1709553605.0,
    "logger": "http.log.access.log0",
    "request": {
        "remote_ip": "10.0.0.1",
        "client_ip": "192.0.2.1",
        "method": "GET",
        "host": "example.com",
        "uri": "/a%20b?x=1",
        "headers": {"User-Agent": [AGENT], "Referer": [REFERRER], "Accept": ["a", "b"]},
    },
    "size": 512,
    "status": 200,
}
TRAEFIK_RECORD = {
    "ClientHost": "192.0.2.1",
    "StartUTC": "2024-03-04T12:00:05.000000001Z",
    "time": "2024-03-04T12:00:09Z",
    "RequestMethod": "GET",
    "RequestHost": "example.com",
    "RequestPath": "/a%20b?x=1",
    "DownstreamStatus": 200,
    "DownstreamContentSize": 512,
    "request_Referer": REFERRER,
    "request_User-Agent": AGENT,
}
CLOUDFLARE_RECORD = {
    "ClientIP": "192.0.2.1",
    "EdgeStartTimestamp": 1709553605000000000,
    "ClientRequestMethod": "GET",
    "ClientRequestHost": "example.com",
    "ClientRequestURI": "/a%20b?x=1",
    "EdgeResponseStatus": 200,
    "EdgeResponseBytes": 512,
    "ClientRequestReferer": REFERRER,
    "ClientRequestUserAgent": AGENT,
}
NGINX_RECORD = {
    "time_iso8601": "2024-03-04T13:00:05+01:00",
    "remote_addr": "192.0.2.1",
    "host": "example.com",
    "request": "GET /a%20b?x=1 HTTP/2.0",
    "status": "200",
    "body_bytes_sent": "512",
    "http_referer": REFERRER,
    "http_user_agent": AGENT,
}

# (format name, log text, missing fields)
SAMPLES = [
    ("common", COMMON, "host referrer agent"),
    ("common", f"{COMMON} 0.003", "host referrer agent"),
    ("combined", COMBINED, "host"),
    ("combined", f'{COMBINED} "-"', "host"),
    ("combined", f"{COMBINED} 80 0.001 [app-80] [] 10.0.0.2:80 512 0.001 200 4c7d20", "host"),
    ("combined", f'{COMBINED} 7 "router@file" "http://10.0.0.2" 2ms', "host"),
    ("combined", COMBINED.replace(" 512 ", "  512  ").replace('" ', '"  '), "host"),
    ("combined", COMBINED.replace(" 512 ", " 512 0.003 - "), "host"),
    ("combined", COMBINED.replace(" 512 ", ' 512 "example.com" HIT '), "host"),
    ("vhost", f"Example.com:443 {COMBINED}", ""),
    ("vhost-common", f"example.com {COMMON}", "referrer agent"),
    ("host-second", COMBINED.replace(" - ", " example.com ", 1), ""),
    ("elb", ELB_LINE, "referrer"),
    ("alb", f'h2 {ELB_LINE} arn "Root=1" "example.com"', "referrer"),
    (
        "s3",
        "79a5 example.com [04/Mar/2024:12:00:05 +0000] 192.0.2.1 - 3E57 WEBSITE.GET.OBJECT a"
        f' "GET /a%20b?x=1 HTTP/1.1" 200 - 512 512 7 6 "{REFERRER}" "{AGENT}" - x= SigV4',
        "",
    ),
    ("haproxy", HAPROXY, "host referrer agent"),
    (
        "proxy-manager",
        '[04/Mar/2024:12:00:05 +0000] - 502, 200 200 - GET https example.com "/a%20b?x=1"'
        f' [Client 192.0.2.1] [Length 512] [Gzip -] [Sent-to 10.0.0.2] "{AGENT}" "{REFERRER}"',
        "",
    ),
    ("prefixed", f"web.1.x8f2k3@node1    | {COMBINED}", "host"),
    (
        "iis",
        "#Software: Microsoft Internet Information Services 10.0\r\n#Fields: date time s-ip"
        " cs-method cs-uri-stem cs-uri-query c-ip cs(User-Agent) cs(Referer)"
        " sc-status sc-substatus\r\n"
        f"2024-03-04 12:00:05 10.0.0.1 GET /a%20b x=1 192.0.2.1"
        f" {AGENT.replace(' ', '+')} {REFERRER} 200 0\r",
        "host bytes",
    ),
    (
        "cloudfront",
        "#Version: 1.0\n#Fields: date time x-edge-location sc-bytes c-ip cs-method cs(Host)"
        " cs-uri-stem sc-status cs(Referer) cs(User-Agent) cs-uri-query x-host-header\n"
        "2024-03-04\t12:00:05\tFRA2\t512\t192.0.2.1\tGET\td1.cloudfront.net\t/a%2520b\t200"
        f"\t{REFERRER}\t{AGENT.replace(' ', '%2520')}\tx=1\texample.com",
        "",
    ),
    ("caddy", json.dumps(CADDY_RECORD), ""),
    ("traefik-json", json.dumps(TRAEFIK_RECORD), ""),
    ("cloudflare", json.dumps(CLOUDFLARE_RECORD), ""),
    ("json", json.dumps(NGINX_RECORD).replace("/", "\\/").replace("=", "\\u003d"), ""),
    (
        "csv",
        "\ufeffVisits in March\n\nTime;IP;Method;URL;Status;Bytes;Referrer;User Agent\n"
        f'2024/3/4 12:00:05;192.0.2.1;GET;https://example.com/a%20b?x=1;200;512;{REFERRER};"{AGENT}"\n;;;;;;;',
        "",
    ),
    ("prefixed", f"Mar  4 12:00:06 web haproxy[32]: {HAPROXY}", "host referrer agent"),
    ("prefixed", f"<190>1 2024-03-04T12:00:06Z web nginx - - - {COMBINED}", "host"),
    ("prefixed", f"2024-03-04T12:00:06+0000 web caddy[7]: {json.dumps(CADDY_RECORD)}", ""),
    ("prefixed", f"2024-03-04T12:00:06.1Z stdout F {json.dumps(NGINX_RECORD)}", ""),
    ("prefixed", f"2024-03-04T12:00:06.1Z {COMBINED}", "host"),
    ("prefixed", f"1709553606.000000 web nginx[7]: {COMBINED}", "host"),
    ("prefixed", f"Mon 2024-03-04 13:00:06 CET web nginx.service[7]: {COMBINED}", "host"),
    ("prefixed", f"[  812.000000] web nginx[7]: {COMBINED}", "host"),
    ("prefixed", f"web-1  | {COMBINED}", "host"),
    (
        "json-envelope",
        json.dumps({"log": f"{COMBINED}\n", "stream": "stdout", "time": "2024-03-04T12:00:06Z"}),
        "host",
    ),
    (
        "json-envelope",
        json.dumps({"host": "web", "message": COMBINED, "timestamp": "2024-03-04T12:00:06Z"}),
        "host",
    ),
]

# (format string, log line, missing fields)
FORMAT_STRINGS = [
    ('"%h %l %u %t \\\n\\"%r\\" %>s %b" common', COMMON, "host referrer agent"),
    (
        """log_format main '$remote_addr - $remote_user [$time_local] '  # Who, and when.
                           '"$request" $status $body_bytes_sent';""",
        COMMON,
        "host referrer agent",
    ),
    (
        r'LogFormat "{\"time\":\"%t\",\"ip\":\"%a\",\"r\":\"%r\",\"a\":%s,\"b\":%>s}" json',
        '{"time":"[04/Mar/2024:12:00:05 +0000]","ip":"::1","r":"GET /a%20b?x=1","a":302,"b":200}',
        "host bytes referrer agent",
    ),
    (
        r'LogFormat "%h %l %u %t \"%r\" %>s %O \"%{Referer}i\" \"%{User-Agent}i\"" combined',
        COMBINED,
        "host",
    ),
    (
        r'%v:%p %h %l %u %t \"%r\" %>s %b \"%!200{referer}i\" "%{User-agent}i"',
        f"example.com:80 {COMBINED}",
        "",
    ),
    (
        r"%{%Y-%m-%d %T}t.%{msec_frac}t %{%z}t\t%a\t%m\t%U%q\t%s 100%% %{User-Agent}i",
        f"2024-03-04 13:00:05.000 +0100\t192.0.2.1\tGET\t/a%20b?x=1\t200 100% {AGENT}",
        "host bytes referrer",
    ),
    (
        "%{msec}t %h %r %s",
        "1709553605000 192.0.2.1 GET /a%20b?x=1 HTTP/1.1 200",
        "host bytes referrer agent",
    ),
    (
        """log_format main '$remote_addr - $remote_user [$time_local] "$request" '
                           '$status $body_bytes_sent "$http_referer" "$http_user_agent"';""",
        COMBINED,
        "host",
    ),
    (
        "$time_local client address=${remote_addr} $scheme://$host$uri$is_args$args $status",
        "04/Mar/2024:12:00:05 +0000 client address=192.0.2.1 https://example.com/a%20b?x=1 200",
        "method bytes referrer agent",
    ),
    (
        """log_format j escape=json '{"at":$msec,"c":{"a":"$remote_addr"},'
                                    '"r":"$request","s":$status}';""",
        '{"at":1709553605.000,"c":{"a":"192.0.2.1"},"r":"GET /a%20b?x=1 HTTP/1.1","s":200}',
        "host bytes referrer agent",
    ),
    ('%h %^[%d:%t %^] "%r" %s %b "%R" "%u"', COMBINED, "host"),
    (
        "%d %t %^ ~h{, } %m %U %q %s",
        "2024-03-04 12:00:05 x 192.0.2.1 GET /a%20b x=1 200",
        "host bytes referrer agent",
    ),
]
