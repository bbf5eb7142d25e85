"""Classifying logged values by their shape, and the columns that hold them."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache

_METHOD = "(?:GET|POST|HEAD|PUT|DELETE|OPTIONS|PATCH|CONNECT|TRACE|PROPFIND)"
_PROTOCOL = r"HTTP/\d(?:\.\d)?"
_MONTH = "(?i:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = (
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:{_MONTH}|\d\d?)[-/. ]\d\d(?:\d\d)?"
    rf"|{_MONTH} +\d\d?(?:,? \d{{4}})?)"
)
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: [AP]M)?"
_OFFSET = r"[+-]\d\d:?\d\d"
_ZONE_NAME = rf"(?!{_METHOD}|HIT)(?:UTC|MSK|[A-Z]{{2,4}}T)"
_IP = r"(?:(?:::ffff:)?\d{1,3}(?:\.\d{1,3}){3}|\[?[\da-fA-F]{0,4}(?::[\da-fA-F]{0,4}){2,7}\]?)"
_HOST = r"(?:(?:[\w*-]+\.)+(?:[A-Za-z]{2,}|xn--[\w-]+)\.?|localhost)(?::\d+)?"

# The values that may contain spaces although they have no quotes.
TIME_REGEX = (
    rf"(?:[A-Z][a-z]{{2}},? (?=\d|{_MONTH}))?{_DATE}(?:[T:_ ]| - |, ){_CLOCK}"
    rf"(?:Z| ?{_OFFSET}|[+-]\d\d)?(?: {_ZONE_NAME}\b)?(?: 20\d\d\b)?"
)
AGENT_REGEX = (
    r"[A-Za-z][\w.-]*+/\d[\w.]*+ \((?:[^()]|\([^()]*+\))*+\)"
    r"(?: (?:\((?:[^()]|\([^()]*+\))*+\)|(?!HTTP/)[A-Za-z]\w*+/\d[\w.]*+|Mobile\b|like Gecko))*+"
)


class Shape(Enum):
    """A value has the first shape whose regex matches all of it."""

    INTEGER = r"\d+"
    EPOCH = r"\d{10}\.\d+"
    SECONDS = r"\d+\.\d{3}(?:(?:, | : )\S+)*"
    DECIMAL = r"\d+\.\d+(?:[eE]-\d+)?"
    DURATION = r"\d+(?:\.\d+)? ?[nuµm]?s"
    TIME = rf"\[?{TIME_REGEX}\]?"
    DATE = _DATE
    CLOCK = rf"{_CLOCK}(?:Z| ?{_OFFSET})?"
    OFFSET = _OFFSET
    ADDRESS = rf"(?:unknown, ?)?{_IP}(?::\d+)?(?:, ?\S+)*"
    REQUEST = rf"{_METHOD} +(?!.* {_PROTOCOL} )[\w/*].*"
    METHOD = _METHOD
    PROTOCOL = _PROTOCOL
    URL = r"(?i:[a-z][a-z-]+://).*"
    PATH = r"/.*"
    LOGGER = r"http\.(?:log|handlers)\..*"
    FILE_NAME = r"[\w.-]+\.(?:php|html?|jsp|aspx?|js|css|log|py|go|rb|java|sock)(?::\d+)?"
    HOST = _HOST
    HOST_AND_PATH = rf"{_HOST}/\S*"
    CONTENT_TYPE = r"(?:text|image|application|font|video|audio)/[\w.+-]+(?:;.*)?"
    AGENT = r"(?!HTTP/)[A-Za-z][\w .-]*/v?\d.*"
    QUERY = r"\?\S*|[\w%.\[\]-]+=[^\s;]*"
    ERROR_LEVEL = r"(?i:(?:\w*:)?(?:error|warn|warning|notice|crit|alert|emerg|fatal))"
    OTHER = r"(?s:.*)"


@lru_cache(maxsize=8192)
def classify_value(value: str) -> Shape:
    return next(shape for shape in Shape if re.fullmatch(shape.value, value))


@dataclass(eq=False)
class Column:
    """The values at one position, or under one JSON key, in lines of the same layout."""

    index: int
    name: str
    """The key that the lines give it, or an empty string."""
    values: list[str | None]
    """One value for each line. An empty value or a dash is None."""
    is_enclosed: bool = False
    """Whether it is in quotes or brackets."""

    def __str__(self) -> str:
        return f"field {self.name!r}" if self.name else f"field {self.index + 1}"

    @cached_property
    def value_counts(self) -> Counter[str]:
        return Counter(filter(None, self.values))

    @cached_property
    def fill_rate(self) -> float:
        return self.value_counts.total() / len(self.values)

    @cached_property
    def _shape_counts(self) -> Counter[Shape]:
        return Counter(map(classify_value, filter(None, self.values)))

    def get_shape_share(self, *shapes: Shape) -> float:
        """Return the share of the non-null values that have one of `shapes`."""
        return sum(self._shape_counts[shape] for shape in shapes) / (self.value_counts.total() or 1)

    def has_shape(self, *shapes: Shape) -> bool:
        """Return True if most values have one of `shapes`. Clients can send anything."""
        return self.get_shape_share(*shapes) > 0.6

    def get_match_share(self, regex: str) -> float:
        """Return the share of the non-null values in which `regex` is found."""
        search = re.compile(regex).search
        match_count = sum(count for value, count in self.value_counts.items() if search(value))
        return match_count / (self.value_counts.total() or 1)

    def get_agreement(self, values: list[str | None]) -> float:
        """Return the share of the non-null `values` that this column has in the same line."""
        matches = [own == other for own, other in zip(self.values, values, strict=True) if other]
        return sum(matches) / (len(matches) or 1)
