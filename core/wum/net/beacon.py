"""The script that reports each page shown, and the server configuration that answers it."""

import re
from importlib import resources

BEACON_PREFIX = "/wum-beacon/"
"""The start of a beacon's path. `view` or `back` follows it, and then the page's path."""

# `^~` takes precedence over regex locations, such as one for `.php`.
NGINX_CONFIG = f"""\
location ^~ {BEACON_PREFIX} {{
    expires off;
    add_header Cache-Control no-store;
    return 204;
}}"""

# Unlike Redirect, RewriteRule takes precedence over ProxyPass. `/?` is for .htaccess files.
APACHE_CONFIG = f"""\
RewriteEngine On
RewriteRule ^/?{BEACON_PREFIX[1:]} - [R=204,L]
Header always set Cache-Control no-store "expr=%{{REQUEST_URI}} =~ m#^{BEACON_PREFIX}#\""""


def render_script() -> str:
    """Return beacon.js without comments, trailing separators and optional white space."""
    source = resources.files(__package__).joinpath("beacon.js").read_text("utf-8")
    code = re.sub(r"//.*", "", source).replace("BEACON_PREFIX", BEACON_PREFIX)
    return re.sub(r"[,;]\s*(?=})|\s+(?!\w)|(?<!\w)\s+", "", code)
