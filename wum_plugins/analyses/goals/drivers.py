"""Sequences that precede a goal and go with a higher or lower conversion rate.

A sequence must pass two Mantel-Haenszel tests. Both compare only rows with the same page, the same
depth and the same progress through the funnel.

- The outcome test compares sessions where they end or convert. Alone, it would report the pages
  that make sessions longer, because a conversion truncates a session.
- The hazard test compares all sessions that reach a depth, by whether they convert next. Alone, it
  would report the pages that make sessions shorter, if people convert when they have finished.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

import wum
from wum.jit.types import BoolArray, IntArray
from wum_plugins.analyses.goals.progress import GoalProgress
from wum_plugins.common.session_arrays import pack_ids
from wum_plugins.common.statistics import compute_g_term, get_critical_value

_MIN_VISITORS = 20
_MIN_CONVERSIONS = 10
_MAX_LENGTH = 3
_MAX_DRIVERS = 10
_MAX_CANDIDATES = 50
_MIN_ODDS_RATIO = 1.25
_DEPTH_BIN_RATIO = 1.1
"""Depths within this ratio share a stratum, so each depth below 11 has its own."""

DRIVERS = pl.Schema(
    {"pages": pl.List(pl.String), "direction": pl.String(), "visitors": pl.Int64()}
    | dict.fromkeys(["rate", "baseline", "odds_ratio", "p_value"], pl.Float64())
)
_STATISTIC = pl.col("statistic")


@dataclass(frozen=True)
class RiskSet:
    """One row for each view before the goal in each visitor's first session."""

    pages: wum.Coded
    session_ids: IntArray
    follows_previous: BoolArray
    """Whether the row is the next step after the previous row."""
    strata: IntArray
    last_rows: IntArray
    """The last row of each session."""
    is_converted: BoolArray
    """Whether each session converts after its last row."""

    @classmethod
    def from_progress(cls, progress: GoalProgress) -> Self:
        """Omit the required pages, so that a conversion starts where a session turns to them."""
        session, page = pl.col("session"), pl.col("page")
        is_first_session = progress.last_actions["visitor"].is_first_distinct()
        actions = progress.actions.with_row_index().with_columns(
            is_required=progress.match_pages(progress.required_pages)
        )
        views = (
            actions.lazy()
            .with_columns(required_count=pl.col("is_required").cum_sum())
            .filter(is_first_session[actions["session"]])
            .with_columns(
                required_before=pl.when(session.ne_missing(session.shift()))
                .then(pl.col("required_count") - pl.col("is_required"))
                .forward_fill()
            )
            .filter(page.is_not_null(), ~pl.col("is_required"), ~pl.col("converts"))
            .collect(engine="in-memory")
        )
        is_start = wum.run_starts(views["session"].to_numpy())
        session_ids, first_rows = is_start.cumsum() - 1, np.flatnonzero(is_start)
        last_rows = np.append(first_rows, len(views))[1:] - 1
        depths = np.arange(len(views)) - first_rows[session_ids] + 1
        pages = wum.Coded.from_series(views["page"])
        is_common = np.bincount(pages.codes, minlength=1) >= _MIN_VISITORS
        strata, _ = wum.distinct(
            pl.Series("page", np.where(is_common[pages.codes], pages.codes + 1, 0)),
            pl.Series("depth", (np.log(depths) / math.log(_DEPTH_BIN_RATIO)).astype(np.uint32)),
            (views["required_count"] > views["required_before"]).cast(pl.UInt8),
            views["inferred"].cast(pl.UInt8),
            views["step"],
        )
        follows_previous = (views["index"].diff() == 1).fill_null(False).to_numpy() & ~is_start
        is_converted = views["converted"].to_numpy()[last_rows]
        return cls(pages, session_ids, follows_previous, strata, last_rows, is_converted)

    def find_sequences(self) -> pl.DataFrame:
        """Return each frequent `sequence`, its `length`, and its first end `row` per session."""
        rows, codes, parts, sequence_count = np.arange(len(self.strata)), self.pages.codes, [], 0
        for length in range(1, _MAX_LENGTH + 1):
            is_first = wum.firsts(self.session_ids[rows], codes) == np.arange(len(rows))
            session_counts = np.bincount(codes[is_first], minlength=1)
            is_frequent = session_counts[codes] >= _MIN_VISITORS
            is_listed = is_first & is_frequent
            ids = codes[is_listed].astype(np.int64) + sequence_count
            parts.append(
                pl.DataFrame({"sequence": ids, "row": rows[is_listed]}).with_columns(length=length)
            )
            sequence_count += len(session_counts)
            is_extended = is_frequent & np.append(self.follows_previous, False)[rows + 1]
            rows = rows[is_extended] + 1
            codes, _ = wum.factorize(pack_ids(codes[is_extended], self.pages.codes[rows]))
        return pl.concat(parts)

    def get_pages(self, row: int, length: int) -> list[str]:
        return self.pages.values[self.pages.codes[row + 1 - length : row + 1]].to_list()

    def compare_outcomes(self, occurrences: pl.DataFrame, strata: IntArray) -> pl.DataFrame:
        session_ids = self.session_ids[occurrences["row"].to_numpy()]
        exposures = occurrences.select("sequence", unit=session_ids)
        return _compare_exposed(exposures, strata[self.last_rows], self.is_converted)

    def compare_hazards(self, occurrences: pl.DataFrame, strata: IntArray) -> pl.DataFrame:
        is_event = np.zeros(len(strata), bool)
        is_event[self.last_rows] = self.is_converted
        return _compare_exposed(self.list_exposed_rows(occurrences), strata, is_event)

    def list_exposed_rows(self, occurrences: pl.DataFrame) -> pl.DataFrame:
        """Return as `unit` each row from one of `occurrences` to the end of its session."""
        ends = pl.Series(self.last_rows[self.session_ids[occurrences["row"].to_numpy()]] + 1)
        ranges = occurrences.select("sequence", unit=pl.int_ranges("row", ends))
        return ranges.explode("unit", empty_as_null=False)


def find_drivers(progress: GoalProgress) -> pl.DataFrame:
    """Return the sequences that pass both tests, strongest evidence first.

    Each one then splits the strata, so that sequences which merely accompany it no longer pass.
    """
    risk_set = RiskSet.from_progress(progress)
    occurrences, strata = risk_set.find_sequences(), risk_set.strata
    test_count = 2 * occurrences["sequence"].n_unique()  # Both directions are tested.
    is_significant = get_critical_value(test_count) <= _STATISTIC
    is_large = pl.col("odds_ratio").log().abs() >= math.log(_MIN_ODDS_RATIO)
    drivers: list[dict[str, Any]] = []
    while len(occurrences) and len(drivers) < _MAX_DRIVERS:
        candidates = risk_set.compare_outcomes(occurrences, strata).filter(is_significant, is_large)
        candidates = candidates.filter(_STATISTIC.rank("min", descending=True) <= _MAX_CANDIDATES)
        occurrences = occurrences.join(candidates, "sequence", "semi")
        hazards = risk_set.compare_hazards(occurrences, strata).filter(is_significant)
        candidates = candidates.join(hazards, ["sequence", "direction"], suffix="_hazard").join(
            occurrences.unique("sequence"), "sequence"
        )
        if candidates.is_empty():
            break
        rows: list[dict[str, Any]] = [
            row | {"pages": risk_set.get_pages(row["row"], row["length"])}
            for row in candidates.to_dicts()
        ]
        best = min(rows, key=lambda row: (-round(row["statistic"], 6), row["length"], row["pages"]))
        statistic = min(best["statistic"], best["statistic_hazard"])
        drivers.append(best | {"p_value": test_count * math.erfc(math.sqrt(statistic / 2)) / 2})

        is_best = occurrences["sequence"] == best["sequence"]
        is_exposed = np.zeros(len(strata), np.int64)
        is_exposed[risk_set.list_exposed_rows(occurrences.filter(is_best))["unit"].to_numpy()] = 1
        strata, _ = wum.factorize(pack_ids(strata, is_exposed))
        occurrences = occurrences.filter(~is_best)
    table = pl.DataFrame(drivers, DRIVERS).sort("p_value", maintain_order=True)
    return table.with_columns(pl.col("odds_ratio").replace(math.inf, None))


def _compare_exposed(
    exposures: pl.DataFrame, strata: IntArray, is_event: BoolArray
) -> pl.DataFrame:
    """Compare the units that each `sequence` of `exposures` lists with the others of their strata.

    `baseline` is the others' rate, weighted as the exposed units are. Strata that have no others
    are omitted.
    """
    units = exposures["unit"].to_numpy()
    keys = pack_ids(exposures["sequence"].to_numpy(), strata[units])
    cell_ids, first_rows = wum.factorize(keys)
    cell_strata = strata[units[first_rows]]
    counts = {
        "exposed": np.bincount(cell_ids),
        "events": np.bincount(cell_ids, is_event[units]),
        "total": np.bincount(strata)[cell_strata],
        "total_events": np.bincount(strata, is_event)[cell_strata],
    }
    cells = pl.DataFrame(counts).cast(pl.Float64).with_columns(exposures["sequence"][first_rows])
    exposed, events, total, total_events = map(pl.col, counts)
    others, other_events, pooled_rate = total - exposed, total_events - events, total_events / total
    sums = (
        cells.filter(others > 0)
        .group_by("sequence")
        .agg(
            visitors=exposed.sum().cast(pl.Int64),
            others=others.sum(),
            total_events=total_events.sum(),
            observed=events.sum(),
            expected=(exposed * pooled_rate).sum(),
            variance=(exposed * others * pooled_rate * (1 - pooled_rate) / (total - 1)).sum(),
            rate=events.sum() / exposed.sum(),
            baseline=(exposed * other_events / others).sum() / exposed.sum(),
            odds_ratio=(events * (others - other_events) / total).sum()
            / ((exposed - events) * other_events / total).sum(),
        )
    )
    observed, expected = pl.col("observed"), pl.col("expected")
    has_evidence = pl.min_horizontal("visitors", "others") >= _MIN_VISITORS
    return sums.filter(
        has_evidence, pl.col("total_events") >= _MIN_CONVERSIONS, pl.col("variance") > 0
    ).with_columns(
        statistic=_compute_statistic(),
        direction=pl.when(observed > expected).then(pl.lit("higher")).otherwise(pl.lit("lower")),
    )


def _compute_statistic() -> pl.Expr:
    """Return the smaller of the Mantel-Haenszel statistic and a G statistic on the same scale.

    Where a cell of the collapsed 2 × 2 table is small, the former overstates the evidence.
    """
    exposed, others, total_events = pl.col("visitors"), pl.col("others"), pl.col("total_events")

    def list_cells(events: pl.Expr) -> list[pl.Expr]:
        return [events, exposed - events, total_events - events, others - total_events + events]

    observed, expected, variance = pl.col("observed"), pl.col("expected"), pl.col("variance")
    terms = map(compute_g_term, list_cells(observed), list_cells(expected))
    collapsed_variance = 1 / pl.sum_horizontal(1 / cell for cell in list_cells(expected))
    g_statistic = 2 * pl.sum_horizontal(terms) * collapsed_variance / variance
    return pl.min_horizontal(
        ((observed - expected).abs() - 0.5).clip(0) ** 2 / variance, g_statistic
    )
