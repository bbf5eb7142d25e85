"""Text formatting for the decision notes of filters."""

from collections.abc import Sequence

_MAX_LISTED_NAMES = 3


def format_list(names: Sequence[str]) -> str:
    """Return `a, b and c`, or `a, b, c and 4 more`."""
    if len(names) > _MAX_LISTED_NAMES:
        names = [*names[:_MAX_LISTED_NAMES], f"{len(names) - _MAX_LISTED_NAMES:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
