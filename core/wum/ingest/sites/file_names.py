"""What the path of a log file says: which log it is a rotation of, and which host it is for."""

import re
from pathlib import Path

from wum.config.host_names import parse_host_name

_MONTH, _YEAR = "(?:0[1-9]|1[0-2])", r"(?:19|20)\d\d"
_DATE = rf"{_YEAR}[-_./]?{_MONTH}|\d\d{_MONTH}[0-3]\d|\d\d[-_.]\d\d[-_.]{_YEAR}"
_ROTATION_PARTS = re.compile(
    rf"[-_.]?(?<!\d)(?:{_DATE})(?:[-_./:T]?\d\d)*(?!\d)|(?:\.(?:\d+|old|gz|bz2|xz|zst))+$"
)

_LOG_WORD = "(?:access(?:log)?|logs?|ssl|https?|nginx|apache2?|httpd|caddy|combined|jsonl?|txt)"
# A list of all top-level domains would also match names such as `nginx.prod` and `backup.zip`.
_TOP_LEVEL_DOMAIN = (
    "(?:(?!gz|xz|bz|db)[a-z]{2}|com|net|org|edu|gov|info|biz|app|dev|blog|shop|store|site|online"
    "|xyz|tech|example|test|xn--[a-z0-9]+)"
)
_HOST_IN_NAME = re.compile(
    rf"(?:.*_)??(?:{_LOG_WORD}[-_.])*+"
    rf"(?P<host>(?:[a-z0-9][a-z0-9-]*\.)+{_TOP_LEVEL_DOMAIN})(?:[-_:][^.]*)?"
    rf"(?:\.(?:{_LOG_WORD}|\d+|tar|zip)(?:[-_][^.]*)?)*"
)
_SERVER_NAME = re.compile(r"(?:web|www|app|node|srv|server|host|lb|proxy|edge|ip|ec2)-?\d")
_MAX_DIRECTORY_DEPTH = 3


def remove_rotation_parts(path: Path) -> str:
    """Return the absolute `path` without dates and rotation suffixes."""
    return _ROTATION_PARTS.sub("", str(path.absolute()))


def find_file_host(path: Path) -> str | None:
    """Return the domain name in the name of the file `path`."""
    return _find_host(Path(remove_rotation_parts(path)).name)


def find_directory_host(path: Path) -> str | None:
    """Return the domain name in the nearest directory of `path` that has one."""
    directories = path.absolute().parents[:_MAX_DIRECTORY_DEPTH]
    return next(filter(None, (_find_host(directory.name) for directory in directories)), None)


def _find_host(name: str) -> str | None:
    """A name such as `web1.example.com` is ignored: it is a server's, with part of a site."""
    match = _HOST_IN_NAME.fullmatch(name.lower())
    is_site = match and not _SERVER_NAME.match(match["host"])
    return parse_host_name(match["host"]) if match and is_site else None
