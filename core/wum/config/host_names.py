"""The names that identify hosts. They come from log text, and are used as directory names."""

import re

_MAX_LENGTH = 253
# A name has no path separator and no leading dot. An IP address does not match.
_HOST_PATTERN = re.compile(
    r"(?:www\.)?(?P<name>(?:[a-z0-9][a-z0-9_-]*\.)*[a-z][a-z0-9_-]*)\.?(?::\d*)?"
)


def parse_host_name(text: str | None) -> str | None:
    """Return `text` in lower-case ASCII, without `www.` and a port, or None if it is invalid."""
    try:
        match = _HOST_PATTERN.fullmatch((text or "").lower().encode("idna").decode())
    except UnicodeError:
        return None
    is_valid = match and len(match["name"]) <= _MAX_LENGTH and match["name"] != "localhost"
    return match["name"] if match and is_valid else None
