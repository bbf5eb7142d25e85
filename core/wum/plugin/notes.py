"""Codes for ledger rows and run notes, so that no code depends on a message's wording."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict


class Reason(StrEnum):
    """The rows of the ledger that the core adds. Every other row is named after a component."""

    MINED = "mined"
    UNDECIDED = "undecided"
    NO_REQUEST = "no request"
    EXCLUDED_ADDRESS = "excluded address"
    OUTSIDE_PERIOD = "outside the period"
    OUTSIDE_SEGMENT = "outside the segment"
    HEADER = "header or comment"
    BLANK = "blank"
    UNREADABLE = "unreadable"
    PRUNED = "pruned"


class NoteCode(StrEnum):
    SUMMARY = "summary"
    NO_SESSIONS = "no-sessions"
    LITTLE_TRAFFIC = "little-traffic"
    NO_RULES = "no-rules"
    GRAMMAR_MEASURE = "grammar-measure"
    LIKELY_PROXY = "likely-proxy"
    MERGED_VISITORS = "merged-visitors"
    HIDDEN_CLICKS = "hidden-clicks"


class Note(BaseModel):
    """A message about a run. The level `warning` means that the whole result is unreliable."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    level: Literal["info", "warning"] = "info"
    code: NoteCode
    text: str

    def __str__(self) -> str:
        return f"Warning: {self.text}" if self.level == "warning" else self.text


HEADER = Reason.HEADER.value
"""The `fault` value of a valid line that is not a request, such as a header or a comment."""
