"""The result of mining a period."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from html import escape
from typing import Any, TypeVar, cast

import polars as pl
from pydantic import BaseModel, ConfigDict

from wum.columnar.arrays import resolve_id_lists
from wum.config.defaults import NOTEBOOK_TABLES
from wum.errors import make_unknown_name_error
from wum.plugin.notes import Note, NoteCode
from wum.plugin.schemas import CLICKS

Result = TypeVar("Result")


class About(BaseModel):
    """A run's metadata: its period, totals, settings and notes."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    period: str | None
    """For a periodic run, the period's name: 2024-01-31, 2024-W05 or 2024-01."""
    partial: bool
    """Whether the logs cover only part of the period."""
    since: datetime | None
    until: datetime | None
    first: datetime | None
    last: datetime | None
    """The times of the first and last page view or else of the largest request cluster."""
    sessions: int
    visitors: int
    min_support: int
    simulated: bool
    settings: dict[str, Any]
    versions: dict[str, str]
    note_records: list[Note]
    host: str | None = None
    """The host to which the hits were restricted."""
    descriptions: dict[str, str] = {}
    """For each table that an analysis added, that analysis's summary."""

    @property
    def notes(self) -> list[str]:
        return list(map(str, self.note_records))

    @property
    def warnings(self) -> list[str]:
        """The notes of level `warning`."""
        return [str(note) for note in self.note_records if note.level == "warning"]

    @property
    def lacks_people(self) -> bool:
        """Whether the filters left no sessions, or very little traffic."""
        codes = {note.code for note in self.note_records}
        return not self.sessions or NoteCode.LITTLE_TRAFFIC in codes

    @property
    def has_reliable_journeys(self) -> bool:
        """False if the log misses clicks or merges visitors, so exits and detours are unknown."""
        codes = {note.code for note in self.note_records}
        return codes.isdisjoint({NoteCode.HIDDEN_CLICKS, NoteCode.MERGED_VISITORS})


@dataclass(frozen=True, eq=False, repr=False)
class Run(Mapping[str, pl.DataFrame]):
    """Result tables by name, with page names in place of ids: `run["rules"]`, `run["pages"]`, …"""

    about: About

    tables: Mapping[str, pl.DataFrame]
    """The same tables as they are stored: sessions and sequences hold page ids, and rules hold
    sequence ids. An id is a row number."""

    previous: "Run | None" = None
    """During the analysis of a periodic run, the previous period's run."""

    history: pl.DataFrame = field(default_factory=pl.DataFrame)
    """During an analysis, the distinct rows of its `collect_facts` up to the end of the period."""

    _core: "Run | None" = None
    _shared_results: dict[object, Any] = field(default_factory=dict, init=False)

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self:
            raise KeyError(str(make_unknown_name_error("table", name, self)))
        return self.resolve_ids(name, self.tables[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __len__(self) -> int:
        return len(self.tables)

    def __contains__(self, name: object) -> bool:
        return name in self.tables

    def shared(self, derive: Callable[["Run"], Result]) -> Result:
        """Return `derive(run)`, cached for all analyses. `run` excludes the analyses' tables."""
        if self._core is not None:
            return self._core.shared(derive)
        if derive not in self._shared_results:
            self._shared_results[derive] = derive(self)
        return cast(Result, self._shared_results[derive])

    def resolve_ids(self, name: str, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` of the table `name`, with page names in place of ids."""
        if name in ("sessions", "sequences"):
            return rows.with_columns(resolve_id_lists(rows["pages"], self.tables["pages"]["page"]))
        if name == "rules":
            sequences = self["sequences"]["pages"]
            return rows.with_columns(
                resolve_id_lists(rows[side], sequences) for side in ("left", "right")
            )
        return rows

    def __repr__(self) -> str:
        return f"<wum.Run: {' '.join(self.about.notes)} Tables: {', '.join(self)}>"

    def _repr_html_(self) -> str:
        """Return the notes and the first rows of NOTEBOOK_TABLES, for display in a notebook."""
        table_previews = (
            f"<h4>{name} ({len(table):,})</h4>{self.resolve_ids(name, table.head(5))._repr_html_()}"
            for name in NOTEBOOK_TABLES
            if name in self and len(table := self.tables[name])
        )
        notes = escape(f"{' '.join(self.about.notes)} Tables: {', '.join(self)}.")
        return f"<p>{notes}</p>{''.join(table_previews)}"

    @cached_property
    def clicks(self) -> pl.DataFrame:
        return explode_pages(self.tables["sessions"])


def explode_pages(sessions: pl.DataFrame) -> pl.DataFrame:
    """Return rows of CLICKS from rows of `run.tables["sessions"]`."""
    indexed_sessions = sessions.select(page="pages").with_row_index("session")
    return indexed_sessions.explode("page", empty_as_null=False).cast(CLICKS)


def flatten_sessions(sessions: pl.DataFrame) -> pl.DataFrame:
    """Return rows of CLICKS and a Boolean `inferred`, from rows of `run.tables["sessions"]`."""
    clicks = explode_pages(sessions)
    first_row = pl.col("pages").list.len().cum_sum().shift(fill_value=0)
    inferred_offsets = (
        sessions.select("inferred", first_row=first_row).explode("inferred").drop_nulls()
    )
    rows = inferred_offsets["first_row"] + inferred_offsets["inferred"]
    is_inferred = pl.repeat(False, len(clicks), eager=True).scatter(rows, True)
    return clicks.with_columns(inferred=is_inferred)
