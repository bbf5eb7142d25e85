"""The entries of the list crawler-user-agents."""

import re
from functools import cache

# Entries that match people: an Android build, two editors and a macOS browser.
_HUMAN_PATTERNS = {r"AP3A\.240617\.008", r"Code\/1\.", r"Trae\/", "Fluid"}


@cache
def load_bot_tags() -> dict[str, list[str]]:
    """Return the tags, such as `search-engine`, of each bot's regular expression."""
    from crawleruseragents import CRAWLER_USER_AGENTS_DATA

    return {
        entry["pattern"]: list(entry.get("tags", ()))
        for entry in CRAWLER_USER_AGENTS_DATA
        if entry["pattern"] not in _HUMAN_PATTERNS
    }


def extract_literal(pattern: str) -> str | None:
    """Return the only text that `pattern` matches, or None if it needs a regex engine."""
    is_literal = re.fullmatch(r"(?:[\w !%/@:;,-]|\\\W)+", pattern)
    return re.sub(r"\\(.)", r"\1", pattern) if is_literal else None
