"""The setting `extra_fields`: deriving cookies, and detecting the names that a log lacks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Self

from wum.columnar.dictionary_encoding import Coded, CodedFrame
from wum.errors import SettingsError
from wum.output.console import log
from wum.store.database import Store
from wum.store.extra_columns import add_extra_columns, get_extra_columns

_COOKIE_PREFIX = "cookie_"
_MAX_LISTED_NAMES = 100


def get_extra_values(requests: CodedFrame, names: Sequence[str]) -> dict[str, Coded]:
    """Return the columns `names` of `requests`. `cookie_NAME` may come from the Cookie header."""
    columns = {name: requests.get_coded(name) for name in names}
    for name in filter(_is_cookie, names):
        if name not in requests.columns:
            cookies = requests.get_coded("cookie")
            pattern = rf"(?i)(?:^|;[ +]?){re.escape(name[len(_COOKIE_PREFIX) :])}=([^;]+)"
            columns[name] = Coded(cookies.values.str.extract(pattern), cookies.codes)
    return columns


def _is_cookie(name: str) -> bool:
    return name.lower().startswith(_COOKIE_PREFIX)


@dataclass
class LoggedFields:
    """The named fields of some requests, apart from those that every hit stores."""

    requested_names: Sequence[str] = ()
    names: dict[str, None] = field(default_factory=dict)
    """An ordered set."""
    has_requests: bool = False
    has_cookie_header: bool = False

    @classmethod
    def from_requests(cls, requests: CodedFrame, requested_names: Sequence[str]) -> Self:
        if not requested_names and "other_fields" not in requests.columns:
            return cls(requested_names)
        name_lists = requests.get_coded("other_fields").compact().values.drop_nulls()
        names = [name for name_list in name_lists for name in name_list.splitlines()]
        columns = get_extra_values(requests, requested_names)
        names += [name for name, column in columns.items() if not column.is_null().all()]
        has_header = requests.get_coded("cookie").values.str.contains("=[^=]").any()
        return cls(requested_names, dict.fromkeys(names), requests.height > 0, has_header)

    def merge(self, other: "LoggedFields") -> None:
        self.names |= other.names
        self.has_requests |= other.has_requests
        self.has_cookie_header |= other.has_cookie_header

    @property
    def discarded_names(self) -> list[str]:
        return [name for name in self.names if name not in self.requested_names]

    @property
    def missing_names(self) -> list[str]:
        names = self.requested_names if self.has_requests else ()
        return [name for name in names if name not in self.names]

    def describe_missing_field(self, name: str) -> str:
        if self.has_cookie_header and _is_cookie(name):
            return f"extra-fields: no request has the cookie {name[len(_COOKIE_PREFIX) :]!r}."
        message = f"extra-fields: the log has no field {name!r}."
        if not (choices := self.discarded_names):
            return (
                f"{message} It has no other field with a name. If the format has one, give the"
                " server's format string with --format."
            )
        matches = get_close_matches(name, choices, n=1)
        hint = f" Did you mean {matches[0]!r}?" if matches else ""
        return f"{message}{hint} Its other fields: {format_names(choices)}"


def format_names(names: Sequence[str]) -> str:
    return ", ".join(names[:_MAX_LISTED_NAMES]) + ", …" * (len(names) > _MAX_LISTED_NAMES)


def record_extra_fields(store: Store, fields: LoggedFields, reread_count: int) -> None:
    """Add the requested `fields` to the columns of `store`, and report those that the log lacks.

    A new name that the log lacks raises SettingsError, because a stored line is never read again.
    `reread_count` is the number of lines that an earlier ingest stored.
    """
    if not fields.has_requests:
        return
    new_names = [name for name in fields.requested_names if name not in get_extra_columns(store)]
    for name in fields.missing_names:
        message = fields.describe_missing_field(name)
        if name not in new_names:  # JSON logs omit a key that has no value.
            log.info("%s", message)
        elif store.is_temporary or (fields.has_cookie_header and _is_cookie(name)):
            log.warning("%s", message)
        else:
            raise SettingsError(message)
    if new_names and reread_count:
        log.warning(
            "extra-fields: %s will be null for the lines that are already stored."
            " To fill it in, ingest the logs into a new store.",
            format_names(new_names),
        )
    add_extra_columns(store, new_names)
