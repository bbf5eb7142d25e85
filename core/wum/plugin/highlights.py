"""The items of a report's first screen, and their order."""

import json
from collections.abc import Iterable
from hashlib import sha256
from typing import Literal, get_args

import polars as pl
from pydantic import BaseModel, ConfigDict, NonNegativeInt

HIGHLIGHTS = "highlights"

Level = Literal["failure", "advice", "fact"]

_SCHEMA = pl.Schema(
    dict.fromkeys(["key", "level", "kind"], pl.String())
    | {"pages": pl.List(pl.String), "visitors": pl.Int64()}
    | dict.fromkeys(["table", "text"], pl.String())
)


class Highlight(BaseModel):
    """One result that the site's owner should see first."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")

    kind: str
    """A lower-case noun whose plural ends in s, such as "broken link"."""
    pages: tuple[str, ...] = ()
    """The URLs that distinguish this highlight from others of its `kind`."""
    visitors: NonNegativeInt
    """The number of distinct visitors affected."""
    table: str
    """The name of the table that has the evidence."""
    level: Level = "advice"
    text: str = ""
    """A sentence for the report, if its templates have no wording for `kind`."""

    @property
    def key(self) -> str:
        """An identifier that depends only on `kind` and `pages`, so it is equal in every run."""
        return sha256(json.dumps(self._list_key_parts()).encode()).hexdigest()[:16]

    def _list_key_parts(self) -> list[object]:
        return [self.kind, self.pages]


def rank_highlights(highlights: Iterable[Highlight]) -> pl.DataFrame:
    """Return a row per key, sorted by `level` and then by descending `visitors`."""
    levels = get_args(Level)
    ranked = sorted(highlights, key=lambda item: (levels.index(item.level), -item.visitors))
    rows = [dict(item) | {"key": item.key, "pages": list(item.pages)} for item in ranked]
    return pl.DataFrame(rows, _SCHEMA).unique("key", keep="first", maintain_order=True)
