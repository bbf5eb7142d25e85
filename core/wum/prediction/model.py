"""A trained predictor, with the conversion between page names and ids."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from wum.plugin.error_attribution import attribute_errors
from wum.plugin.schemas import CLICKS, conform_frame
from wum.plugin.stages import Predictor
from wum.prediction.trails import (
    FIRST_PAGE,
    GAP,
    GUESSES,
    IS_LAST,
    IS_RELOAD,
    LEAVE,
    MIN_VISITORS,
    TRAILS,
)

_DEFAULT_LIMIT = 5
_PROBABILITY_DECIMALS = 6
_MAX_SESSIONS_PER_VISITOR = 2

# Requested in addition to `limit`: LEAVE, GAP, the current page and the unknown page.
_EXTRA_OUTCOME_COUNT = 4

_PAGE, _PROBABILITY = pl.col("page"), pl.col("probability")


@dataclass(frozen=True, eq=False)
class Model:
    predictor: Predictor
    pages: pl.Series
    """The sorted names of the training pages. Their ids start at FIRST_PAGE."""

    visitor_counts: pl.Series
    """The number of distinct visitors of each of `pages`."""

    tables: Mapping[str, pl.DataFrame]

    @classmethod
    def train(cls, predictor: Predictor, trails: pl.DataFrame) -> Self:
        pages = trails.drop_nulls("page").group_by("page").agg(pl.n_unique("visitor")).sort("page")
        untrained_model = cls(predictor, pages["page"], pages["visitor"], {})
        if untrained_model.pages.is_empty():
            return untrained_model
        clicked_ids = untrained_model._encode_pages(trails["clicked"])
        outcome = pl.when("is_last").then(LEAVE).otherwise(clicked_ids)
        encoded_trails = trails.select(
            "session",
            "visitor",
            untrained_model._encode_pages(trails["page"]),
            next=pl.when(_PAGE.is_not_null()).then(outcome),
        )
        with attribute_errors(predictor):
            trained_tables = predictor.train(_mask_repeated_steps(encoded_trails).cast(TRAILS))
            tables = {name: table.rechunk() for name, table in trained_tables.items()}
        return replace(untrained_model, tables=tables)

    def predict(
        self, sessions: Iterable[Sequence[str | None]], limit: int | None = None
    ) -> pl.DataFrame:
        """Return the `limit` likeliest `next` pages and the `leave` probability, per session.

        The probabilities are null if the last page has fewer than MIN_VISITORS visitors.
        """
        page_lists = [*map(_ensure_last_page, sessions)]
        clicks = (
            pl.DataFrame({"page": page_lists}, {"page": pl.List(pl.String)})
            .with_row_index("session")
            .explode("page", empty_as_null=False)
            .filter(~IS_RELOAD)
            .with_columns(is_query=IS_LAST)
        )
        predictions = self.predict_rows(clicks, _DEFAULT_LIMIT if limit is None else limit)
        common_pages = self.pages.filter(self.visitor_counts >= MIN_VISITORS).implode()
        is_reliable = clicks["page"].gather(predictions["row"]).is_in(common_pages)
        predictions = predictions.with_columns(probability=pl.when(is_reliable).then(_PROBABILITY))
        results = predictions.group_by("row").agg(
            next=pl.struct("page", "probability").filter(_PAGE.is_not_null()),
            leave=pl.when(_PROBABILITY.count() > 0).then(
                _PROBABILITY.filter(_PAGE.is_null()).sum()
            ),
        )
        queries = clicks.select(row=pl.arg_where(pl.col("is_query")))
        return queries.join(results, "row", "left", maintain_order="left").select(
            pl.col("next").fill_null([]), "leave"
        )

    def predict_rows(self, clicks: pl.DataFrame, limit: int) -> pl.DataFrame:
        """Return the `limit` likeliest pages per `is_query` row, by `rank`. Null is LEAVE."""
        encoded_clicks = clicks.select("session", self._encode_pages(clicks["page"])).cast(CLICKS)
        rows, predictions = np.flatnonzero(clicks["is_query"].to_numpy()), GUESSES.to_frame()
        with attribute_errors(self.predictor):
            if len(rows) and len(self.pages):
                output = self.predictor.predict(
                    self.tables, encoded_clicks, rows, limit + _EXTRA_OUTCOME_COUNT
                )
                predictions = conform_frame(output, GUESSES, *GUESSES)
                _validate_probabilities(predictions)
            current_page = encoded_clicks["page"].gather(predictions["row"])
        is_known = _PAGE.is_between(FIRST_PAGE, len(self._page_names), "left")
        is_page = is_known & _PAGE.ne(current_page)
        # Round down, so that a row's probabilities never sum to more than 1.
        scale = 10**_PROBABILITY_DECIMALS
        probability = ((_PROBABILITY * scale).floor() / scale).round(_PROBABILITY_DECIMALS)
        return (
            predictions.filter(is_page | (_PAGE == LEAVE))
            .sort("row", _PAGE == LEAVE, -_PROBABILITY, "page")
            .with_columns(rank=pl.int_range(1, pl.len() + 1).over("row"))
            .filter((pl.col("rank") <= limit) | (_PAGE == LEAVE))
            .with_columns(page=pl.lit(self._page_names).gather(_PAGE), probability=probability)
        )

    @cached_property
    def _page_names(self) -> pl.Series:
        return pl.Series([None] * FIRST_PAGE, dtype=pl.String).append(self.pages).rechunk()

    def _encode_pages(self, page_names: pl.Series) -> pl.Series:
        """Return page ids. Null is GAP, and unknown pages share the id after the last known one."""
        page_ids = self.pages.search_sorted(page_names.fill_null("")) + FIRST_PAGE
        is_known = self._page_names.gather(page_ids, null_on_oob=True) == page_names
        known_id = pl.when(page_names.is_null()).then(GAP).when(is_known).then(page_ids)
        page_id = known_id.otherwise(len(self._page_names)).alias(page_names.name)
        return pl.select(page_id).to_series()


def _mask_repeated_steps(trails: pl.DataFrame) -> pl.DataFrame:
    """Null `next` where a visitor has repeated a step in over _MAX_SESSIONS_PER_VISITOR sessions.

    A step includes the page before it. Without this, one regular visitor could decide a prediction.
    """
    session = pl.col("session")
    previous_page = pl.when(session == session.shift()).then(_PAGE.shift())
    steps = trails.select(
        "session", step=pl.struct("visitor", "page", "next", previous=previous_page).hash()
    )
    is_first_in_session = pl.struct("session", "step").is_first_distinct()
    session_counts = (
        steps.with_columns(is_first=is_first_in_session)
        .select(pl.col("is_first").cum_sum().over("step"))
        .to_series()
    )
    is_counted = session_counts <= _MAX_SESSIONS_PER_VISITOR
    return trails.select("session", "page", next=pl.when(is_counted).then("next"))


def _ensure_last_page(pages: Sequence[str | None]) -> list[str | None]:
    """Return `pages`, with an unknown page appended if it is empty or ends in a gap."""
    if isinstance(pages, str):
        raise TypeError(f"a session is a list of pages: write [[{pages!r}]]")
    return [*pages] if len(pages) and pages[-1] else [*pages, ""]


def _validate_probabilities(predictions: pl.DataFrame) -> None:
    probability_sums = predictions.group_by("row").agg(pl.sum("probability"))["probability"]
    is_in_range = predictions["probability"].is_between(0, 1.0001).all()
    if not (is_in_range and (probability_sums <= 1.0001).all()):
        raise ValueError("a row's probabilities must not be negative, or add up to more than 1")
