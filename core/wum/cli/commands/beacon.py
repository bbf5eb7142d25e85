from itertools import compress
from typing import Annotated

import typer

from wum.net.beacon import APACHE_CONFIG, NGINX_CONFIG, render_script

_INSTRUCTIONS = """\
1. Save this script as wum-beacon.js in the site's root. `wum beacon --script` prints it alone.

{script}

2. Load it in the <head> of every page:

<script src="/wum-beacon.js" defer></script>

3. Answer its requests, and keep them in the access log. For nginx, in the server block:

{nginx}

For Apache with mod_rewrite and mod_headers, before other rules in the virtual host or .htaccess:

{apache}"""


def print_beacon(
    script: Annotated[bool, typer.Option("--script", help="Print only the script.")] = False,
    nginx: Annotated[bool, typer.Option("--nginx", help="Print only nginx's lines.")] = False,
    apache: Annotated[bool, typer.Option("--apache", help="Print only Apache's lines.")] = False,
) -> None:
    """Print a script that logs each page shown, and the server lines that answer it."""
    parts = {"script": render_script(), "nginx": NGINX_CONFIG, "apache": APACHE_CONFIG}
    selected_parts = list(compress(parts.values(), [script, nginx, apache]))
    typer.echo("\n\n".join(selected_parts) or _INSTRUCTIONS.format(**parts))
