"""The faults that `wum alerts` reports."""

from datetime import timedelta

from pydantic import AwareDatetime

from wum.plugin.highlights import Highlight, Level


class Alert(Highlight):
    """A highlight with the time range of its fault, so that each recurrence is reported once."""

    level: Level = "failure"
    subject: str = ""
    """A name that is no URL, such as a goal's, and distinguishes it from others of its `kind`."""
    first: AwareDatetime
    last: AwareDatetime
    timeout: timedelta = timedelta()
    """An alert with this `key` that begins within this time of `last` is the same fault."""

    def _list_key_parts(self) -> list[object]:
        return [*super()._list_key_parts(), self.subject]
