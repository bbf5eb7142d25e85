"""Generalising a run, so that every private URL is counted under its directory."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import polars as pl

from wum.columnar.arrays import resolve_id_lists
from wum.columnar.lazy_tables import LazyTables
from wum.disclosure.evidence import get_public_urls
from wum.disclosure.masking import UrlMasker
from wum.disclosure.urls import PUBLIC_URLS
from wum.plugin.run import Run

_URL_COLUMNS = {"page", "pages", "next", "via", "left", "right", "host", "url", "referrer"}
_LINK_COLUMNS = {"source", "target"}
_RULE_COLUMNS = {"left", "right"}
_ADDITIVE_COLUMNS = {
    *("views", "entries", "exits", "clicks", "sessions", "hits", "requests"),
    *("bounces", "onward", "refined", "arrivals", "stops"),
    *("bytes", "bot_bytes"),
}
_TABLES_WITHOUT_URLS = {"ledger", "passes"}


def generalise_urls(run: Run, keep: Collection[str] = ()) -> Run:
    """Return `run` with each private URL replaced by a label such as `/users/…`.

    A URL is private unless it is in the table `public_urls`, or in `keep`. Rows that become equal
    are merged, and sequences and rules with a private page are removed. Each table is computed
    when it is first accessed. Applying the function to its own result changes nothing.
    """
    tables = _GeneralisedTables(run, keep)
    notes = run.about.note_records
    texts = tables.masker.mask_texts([note.text for note in notes])
    notes = [
        note.model_copy(update={"text": text}) for note, text in zip(notes, texts, strict=True)
    ]
    settings = run.about.settings | {"plugins": tables.mask_options(run.about.settings["plugins"])}
    return Run(run.about.model_copy(update={"note_records": notes, "settings": settings}), tables)


class _GeneralisedTables(LazyTables):
    def __init__(self, run: Run, keep: Collection[str]) -> None:
        super().__init__([*run, PUBLIC_URLS], self._build_table)
        self._run = run
        self.masker = UrlMasker(lambda: self[PUBLIC_URLS]["url"], keep)

    def mask_options(self, value: Any) -> Any:
        """Mask the private pages in `value`. Other strings are patterns or file paths."""
        match value:
            case dict():
                return {
                    self.mask_options(key): self.mask_options(item) for key, item in value.items()
                }
            case list():
                return list(map(self.mask_options, value))
            case str() if "/" in value and "*" not in value:
                return self._labels_by_page.get(value, value)
        return value

    def _build_table(self, name: str) -> pl.DataFrame:
        if name == PUBLIC_URLS:
            return get_public_urls(self._run)
        table = self._run.tables[name]
        match name:
            case "pages":
                return _merge_pages(table.with_columns(self._page_names))
            case "sessions":
                if "steps" in table:
                    table = table.with_columns(self.masker.mask_column(table["steps"], ["page"]))
                return table.with_columns(resolve_id_lists(table["pages"], self._page_ids))
            case "sequences":
                table = table.filter(self._sequence_ids.is_not_null())
                return table.with_columns(resolve_id_lists(table["pages"], self._page_ids))
            case "rules":
                return self._renumber_rules(table)
            case "decisions":
                notes = pl.Series(self.masker.mask_texts(table["note"]), dtype=pl.String)
                configs = pl.Series(map(self.masker.mask_config, table["config"]), dtype=pl.String)
                return table.with_columns(note=notes, config=configs)
        return table if name in _TABLES_WITHOUT_URLS else _generalise_table(table, self.masker)

    @cached_property
    def _page_names(self) -> pl.Series:
        """The new name of each page, by its old id."""
        return self.masker.mask_urls(self._run.tables["pages"]["page"])

    @cached_property
    def _labels_by_page(self) -> dict[str, str]:
        pages = self._run.tables["pages"].select("page", label=self._page_names)
        return dict(pages.filter(pl.col("page") != pl.col("label")).iter_rows())

    @cached_property
    def _page_ids(self) -> pl.Series:
        """The new id of each page, by its old id."""
        ids = self["pages"].select("page").with_row_index()
        return self._page_names.to_frame().join(ids, "page", "left", maintain_order="left")["index"]

    @cached_property
    def _sequence_ids(self) -> pl.Series:
        """The new id of each sequence, by its old id. It is null if a page is private."""
        is_private = self._page_names != self._run.tables["pages"]["page"]
        is_kept = ~resolve_id_lists(self._run.tables["sequences"]["pages"], is_private).list.any()
        return pl.select(pl.when(is_kept).then(is_kept.cum_sum() - 1)).to_series()

    def _renumber_rules(self, rules: pl.DataFrame) -> pl.DataFrame:
        if not self._sequence_ids.has_nulls():
            return rules
        is_removed = self._sequence_ids.is_null()
        is_left_removed, is_right_removed = (
            resolve_id_lists(rules[side], is_removed).list.any() for side in ("left", "right")
        )
        rules = rules.filter(~is_left_removed & ~is_right_removed)
        return rules.with_columns(
            resolve_id_lists(rules[side], self._sequence_ids) for side in _RULE_COLUMNS
        )


def _merge_pages(pages: pl.DataFrame) -> pl.DataFrame:
    """Merge the rows that have the same label. Measures that cannot be added become null."""
    if pages["page"].n_unique() == len(pages):
        return pages
    count_columns = [name for name in pages.columns if name in _ADDITIVE_COLUMNS]
    merged = pages.group_by("page", maintain_order=True).agg(
        pl.col(count_columns).sum(),
        pl.col("noise").all(),
        pl.when(pl.len() == 1)
        .then(pl.exclude("page", "noise", *count_columns).first())
        .name.keep(),
    )
    return merged.select(pages.columns).sort("views", descending=True, maintain_order=True)


def _generalise_table(table: pl.DataFrame, masker: UrlMasker) -> pl.DataFrame:
    """Mask the `table` of an analysis, including its column names, and merge its rows."""
    column_names = set(table.columns)
    url_columns = _URL_COLUMNS | (_LINK_COLUMNS if column_names >= _LINK_COLUMNS else set())
    masked = table.with_columns(masker.mask_column(column, url_columns) for column in table)
    if not masked.equals(table):
        if column_names >= _RULE_COLUMNS:  # A rule's measures do not hold for a whole directory.
            is_unchanged = (masked[side].eq_missing(table[side]) for side in _RULE_COLUMNS)
            masked = masked.filter(*is_unchanged)
        masked = _merge_rows(masked)
    masked_names = masker.mask_values(pl.Series(table.columns, dtype=pl.String))
    new_names = {
        name: f"{masked_name} ({index})"
        for index, (name, masked_name) in enumerate(zip(table.columns, masked_names, strict=True))
        if "/" in name and name not in (masked_name, f"{masked_name} ({index})")
    }
    return masked.rename(new_names)


def _merge_rows(table: pl.DataFrame) -> pl.DataFrame:
    """Merge the rows that differ only in additive columns, `visitors` and `last`."""
    numeric_columns = [name for name, dtype in table.schema.items() if dtype.is_numeric()]
    count_columns = [name for name in numeric_columns if name in _ADDITIVE_COLUMNS]
    if not count_columns:
        return table
    aggregates: dict[str, pl.Expr] = {
        name: pl.when(pl.col(name).is_not_null().any()).then(pl.sum(name)) for name in count_columns
    }
    if "visitors" in numeric_columns:  # One visitor may be in several of the rows.
        aggregates["visitors"] = pl.when(pl.len() == 1).then(pl.first("visitors"))
    if table.schema.get("last") == pl.Datetime:
        aggregates["last"] = pl.max("last")
    keys = [name for name in table.columns if name not in aggregates]
    merged = table.group_by(keys, maintain_order=True).agg(**aggregates).select(table.columns)
    has_only_counts = set(numeric_columns) <= set(aggregates)
    if has_only_counts and table[count_columns[0]].is_sorted(descending=True):
        return merged.sort(count_columns[0], descending=True, maintain_order=True)
    return merged
