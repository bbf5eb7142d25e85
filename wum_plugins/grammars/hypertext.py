"""The language of the hypertext probabilistic grammar, over all sessions at once."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum_plugins.grammars.contiguous import ContiguousGrammar

_ENTROPY = "entropy in bits per step"
# A trail exactly at the cut-point must not exceed it by a rounding error.
_RELATIVE_TOLERANCE = 1e-9
_PAGE = pl.col("page")


class HypertextProbabilisticGrammar(ContiguousGrammar):
    """Borges and Levene's hypertext probabilistic grammar: the trails above a cut-point."""

    name = "hpg"
    alpha: wum.Share = Field(
        0.5, description="Weight of a page's views, against its entries, in its start probability."
    )
    support: wum.Share | None = Field(
        None, gt=0, description="First factor of the cut-point. Default: 1 / the number of pages."
    )
    confidence: wum.Share = Field(0.1, gt=0, description="Second factor of the cut-point.")
    history: int = Field(1, ge=1, le=5, description="Number of pages that a click depends on.")

    def sequences(
        self, clicks: pl.DataFrame, pages: pl.Series, min_support: int, max_length: int
    ) -> wum.Language:
        # Only a trail that `min_support` sessions took can be mined, which bounds the search.
        candidates = super().sequences(clicks, pages, min_support, max_length)
        model = _MarkovModel(clicks, self.alpha, self.history)
        if not model.page_count:
            return candidates
        probabilities = model.compute_trail_probabilities(candidates.sequences["pages"])
        is_selected = probabilities > self._compute_cut_point(model.page_count)
        new_ids, old_ids = is_selected.cum_sum() - 1, pl.col("sequence")
        occurrences = candidates.occurrences.filter(pl.lit(is_selected).gather(old_ids))
        return wum.Language(
            candidates.sequences.filter(is_selected),
            occurrences.with_columns(sequence=pl.lit(new_ids).gather(old_ids)),
        )

    def compute_measures(self, clicks: pl.DataFrame) -> dict[str, float]:
        model = _MarkovModel(clicks, self.alpha, self.history)
        return {_ENTROPY: model.compute_entropy()} if model.page_count else {}

    def describe_sessions(
        self, sessions: Sequence[Sequence[str]], max_length: int
    ) -> Iterator[str]:
        from wum_grammar.hypertext import HypertextGrammar

        grammar = HypertextGrammar(sessions, self.alpha, self.history)
        clicks = pl.DataFrame({"page": sessions}).with_row_index("session")
        clicks = clicks.explode("page", empty_as_null=False).with_columns(_PAGE.rank("dense"))
        model = _MarkovModel(clicks, self.alpha, self.history)
        cut_point = self._compute_cut_point(model.page_count)
        yield "Productions"
        yield from (f"  {production}" for production in grammar.format_productions())
        yield from ("", f"Trails above the cut-point {cut_point:.3g}")
        for trail, probability in grammar.derive_trails(cut_point, max_length):
            yield f"  {' '.join(trail)} ({probability:.3g})"
        yield from ("", f"{_ENTROPY.capitalize()}: {model.compute_entropy():.4g}")

    def _compute_cut_point(self, page_count: int) -> float:
        return (self.support or 1 / page_count) * self.confidence * (1 + _RELATIVE_TOLERANCE)


class _MarkovModel:
    """The probabilities of the productions. A gap in `clicks` ends a trail and starts another."""

    def __init__(self, clicks: pl.DataFrame, alpha: float, history: int) -> None:
        self._state_columns = [f"lag_{lag}" for lag in range(history)]
        is_break = _PAGE.is_null() | pl.col("session").diff().ne_missing(0)
        views = clicks.select("page", trail=is_break.cum_sum()).drop_nulls()
        self.page_count = views["page"].n_unique()
        views = views.with_columns(
            **self._get_state(), next=_get_page_at(1), is_entry=_get_page_at(-1).is_null()
        )
        counts = views.group_by("page").agg(views=pl.len(), entries=pl.sum("is_entry"))
        view_share, entry_share = (pl.col(name) / pl.sum(name) for name in ("views", "entries"))
        self._starts = counts.select("page", start=alpha * view_share + (1 - alpha) * entry_share)
        self._steps = views.group_by(*self._state_columns, "next").len()
        # Near the start of a trail the state has fewer pages, so count each suffix of a state.
        suffix_counts = pl.concat(
            self._steps.drop_nulls(self._state_columns[length - 1])
            .with_columns(
                pl.lit(None, pl.UInt32).alias(name) for name in self._state_columns[length:]
            )
            .group_by(*self._state_columns, "next")
            .agg(pl.sum("len"))
            for length in range(1, history + 1)
        )
        probability = pl.col("len") / pl.sum("len").over(self._state_columns)
        self._productions = suffix_counts.with_columns(probability=probability).drop("len")

    def compute_trail_probabilities(self, trails: pl.Series) -> pl.Series:
        """Return the probability that a derivation begins with each of `trails`."""
        views = pl.DataFrame({"page": trails}).with_row_index("trail")
        views = views.explode("page", empty_as_null=False)
        keys = [*self._state_columns, "next"]
        click_probability = pl.col("probability").filter(pl.col("next").is_not_null()).product()
        return (
            views.with_columns(**self._get_state(), next=_get_page_at(1))
            .join(self._productions, keys, "left", nulls_equal=True, maintain_order="left")
            .join(self._starts, "page", "left", maintain_order="left")
            .group_by("trail", maintain_order=True)
            .agg(pl.first("start") * click_probability)["start"]
        )

    def compute_entropy(self) -> float:
        """Return the entropy of a state's productions in bits, averaged over all views."""
        states = self._steps.group_by(self._state_columns).agg(pl.sum("len"))
        productions = self._productions.join(states, self._state_columns, nulls_equal=True)
        view_counts, probabilities = (
            productions[name].to_numpy() for name in ("len", "probability")
        )
        # The order of the rows varies, and an exact sum does not depend on it.
        bit_count = math.fsum(view_counts * probabilities * np.log2(1 / probabilities))
        return bit_count / int(states["len"].sum())

    def _get_state(self) -> dict[str, pl.Expr]:
        return {name: _get_page_at(-lag) for lag, name in enumerate(self._state_columns)}


def _get_page_at(offset: int) -> pl.Expr:
    """Return the page `offset` rows later, or null if that row is in another `trail`."""
    return pl.when(pl.col("trail").shift(-offset) == pl.col("trail")).then(_PAGE.shift(-offset))
