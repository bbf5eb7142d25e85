"""Errors that a user can act on. Any other exception is a bug, and keeps its traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class WumError(Exception):
    """An error that the user can correct.

    The first argument is the message. Further arguments are lines of context.
    """

    def __str__(self) -> str:
        return "\n".join(self.args)


class SettingsError(WumError):
    """A flag, config key or plugin option is invalid."""


class PluginError(WumError):
    """A plugin failed to load, raised, or violated its stage's contract."""


class TooManyError(WumError):
    """Mining at `min_support` would exceed the result-count or operation-count limit."""


class MissingRunError(WumError):
    """The store has no run, or no hits, for the selected host, segment or period."""


def make_unknown_name_error(noun: str, name: str, choices: Iterable[str]) -> SettingsError:
    """Return the error for a `name` that is not in `choices`, suggesting the closest one."""
    sorted_choices = sorted(choices)
    matches = get_close_matches(name, sorted_choices, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    choices_text = ", ".join(sorted_choices) or "none"
    return SettingsError(f"unknown {noun} {name!r}.{hint} Choices: {choices_text}")
