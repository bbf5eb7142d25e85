"""The components that turn log lines into requests."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from wum.columnar.dictionary_encoding import CodedFrame
from wum.columnar.lines import Lines
from wum.plugin.stages.component import Component


class Parser(Component):
    """Converts log lines to requests."""

    ready_made: ClassVar[bool] = False
    """Whether each line is a whole session, which is mined without filtering."""

    is_read_in_directories: ClassVar[bool] = True
    """False to skip this format in directories, because the access log has the same requests."""

    joins_files: ClassVar[bool] = False
    """True if `parse` ignores `lines.head`, so that small files can be joined into one block."""

    is_generic: ClassVar[bool] = False
    """True if lines with other fields also match, so that an inferred format may replace it."""

    ignores_case: ClassVar[bool] = False
    """True if the server that writes this format treats /A and /a as the same path."""

    example: ClassVar[str] = ""
    """Text in this format, from which `wum.testing.check` must parse at least one request."""

    @abstractmethod
    def parse(self, lines: Lines) -> pl.DataFrame | CodedFrame:
        """Return a row of PARSED for each of `lines` that is in this format.

        `line` is the index in `lines`. For an invalid line, `fault` gives the cause.
        """


class Envelope(Component):
    """Removes the prefix or wrapper that a log shipper added to each line."""

    example: ClassVar[str] = ""
    """A wrapped line, which `wum.testing.check` must be able to unwrap."""

    @abstractmethod
    def unwrap(self, lines: Lines) -> Lines:
        """Return the inner line of each of `lines`, or an empty line where there is none."""

    def describe_faults(self, lines: Lines) -> pl.Series | None:
        """Optional: return a cause or null for each of `lines`, all of which are unreadable."""
        return None


@dataclass(frozen=True)
class Inference:
    """The formats that an Inferrer derived from a sample of lines."""

    formats: Mapping[str, Sequence[str]]
    """Maps each format string to notes on the fields that it leaves out as ambiguous."""

    cause: str | None = None
    """Why no format was derived for some of the lines."""


class Inferrer(Component):
    """Derives format strings for lines that the parsers read wrongly, in part, or not at all."""

    example: ClassVar[str] = ""
    """A line for which `wum.testing.check` must get a format."""

    @abstractmethod
    def infer(self, sample: Lines, parse_sample: Callable[[], pl.DataFrame]) -> Inference:
        """Return the formats that wum tries before all parsers.

        `parse_sample` returns a row of PARSED for each line, with nulls if it is unreadable.
        The extra column `is_final` is True for the lines that no format may read.
        """
