"""Notes that say why a result table is empty, and which rows a limit removed."""

from dataclasses import dataclass, field

import polars as pl


@dataclass
class AdviceNotes:
    """One analysis's rows of `advice_notes`, a table that several analyses share."""

    topic: str
    component_name: str
    notes: list[str] = field(default_factory=list)
    has_empty_reason: bool = False

    def add(self, note: str) -> None:
        self.notes.append(note)

    def explain_if_empty(self, rows: pl.DataFrame, reason: str) -> None:
        """Record `reason` if `rows` is empty, unless an earlier call has recorded one."""
        if rows.is_empty() and not self.has_empty_reason:
            self.add(f"No {self.topic}: {reason}.")
            self.has_empty_reason = True

    def add_limit_note(self, note: str, option: str) -> None:
        """Add `note`, followed by the advice to raise `option`."""
        self.add(f"{note} For more, raise {option} under [plugins.{self.component_name}].")

    def limit_rows(self, rows: pl.DataFrame, limit: int, noun: str, option: str) -> pl.DataFrame:
        """Return the first `limit` rows, and add a note if there are more."""
        if len(rows) > limit:
            self.add_limit_note(f"Kept the best {limit:,} of {len(rows):,} {noun}.", option)
        return rows.head(limit)

    def to_tables(self) -> dict[str, pl.DataFrame]:
        rows = [(self.topic, note) for note in self.notes]
        schema = dict.fromkeys(["topic", "note"], pl.String)
        return {"advice_notes": pl.DataFrame(rows, schema, orient="row")}
