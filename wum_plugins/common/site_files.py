"""The files in the directory that the `site` setting names, and their URLs."""

import re
from pathlib import Path
from urllib.parse import quote, unquote

_OPTIONAL_SUFFIX = re.compile(r"(?:/(?:index|default)\.\w+|/|\.[sx]?html?)$", re.IGNORECASE)


def list_site_files(directory: Path) -> dict[str, Path]:
    """Return each file under `directory` by the path of its URL, in sorted order."""
    return {
        "/" + quote(path.relative_to(directory).as_posix(), errors="surrogateescape"): path
        for path in sorted(directory.rglob("*"))
        if path.is_file()
    }


def normalize_url(path: str, query: str = "") -> str:
    """Return the same string for /a, /a/, /a.html and /a/index.html."""
    return _OPTIONAL_SUFFIX.sub("", unquote(path)) + (f"?{unquote(query)}" if query else "")
