"""Applying filters and the sessionizer to one partition. Rows are marked, never deleted."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from wum.columnar.arrays import run_starts
from wum.columnar.frames import add_missing_columns, gather_repeated_rows, take_rows
from wum.partitions.partition import Partition
from wum.partitions.time_range import TimeRange, is_in_range
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.notes import Reason
from wum.plugin.schemas import (
    IS_EXCLUDED,
    KEPT,
    LABELS,
    LINE_ID,
    ROLE,
    STEPS,
    Role,
    conform_frame,
    validate_columns,
)
from wum.plugin.stages import Column, HitFilter, Labeller, Sessionizer, SessionLabeller, ViewFilter


def prepare_hits(
    is_excluded: pl.Expr | None, case_insensitive_formats: list[str], partition: Partition
) -> Partition:
    """Set `ignores_case`, and drop the hits that have no path or match `is_excluded`."""
    ignores_case = pl.col("format").is_in(case_insensitive_formats)
    hits = partition.hits.with_columns(
        ignores_case=ignores_case if case_insensitive_formats else False
    )
    hits = _mark_rejected_rows(hits, pl.col("path").is_not_null(), Reason.NO_REQUEST)
    if is_excluded is not None:
        hits = _mark_rejected_rows(hits, ~is_excluded, Reason.EXCLUDED_ADDRESS)
    return replace(partition, hits=hits)


def complete_columns(schema: pl.Schema, partition: Partition) -> Partition:
    """Give the hits exactly the columns of `schema`. A partition may lack an extra column."""
    hits = partition.hits
    return replace(partition, hits=add_missing_columns(hits.get_columns(), schema, len(hits)))


def filter_hits(component: HitFilter | Labeller, partition: Partition) -> Partition:
    hits = partition.hits
    with attribute_errors(component):
        if isinstance(component, HitFilter):
            return replace(partition, hits=_apply_filter(component, hits))
        labels = _validate_labels(component, component.label(hits))
        if labels.width and len(labels) != len(hits):
            raise ValueError(f"`label` returned {len(labels)} rows for {len(hits)} hits")
        if "page" in labels:
            labels = labels.with_columns(pl.col("page").fill_null(hits["page"]))
        return replace(partition, hits=hits.with_columns(labels))


def sessionize_hits(
    component: Sessionizer, time_range: TimeRange, partition: Partition
) -> Partition:
    """Create the views of the sessions that start in `time_range`."""
    hits = partition.hits
    with attribute_errors(component):
        steps = conform_frame(component.sessionize(hits), STEPS, "hit", "session")
        steps = steps.with_columns(pl.col("gap", "inferred").fill_null(False))
        views = take_rows(hits, steps["hit"]).with_columns(steps)
        logged_hit_ids = steps["hit"].filter(~steps["inferred"])
        is_used = pl.repeat(False, len(hits), eager=True).scatter(logged_hit_ids, True)
        if is_used.sum() < len(logged_hit_ids) or views["dropped"].is_not_null().any():
            raise ValueError(
                "`sessionize` returned a dropped hit, or a hit twice without marking it inferred"
            )
    hits = _mark_rejected_rows(hits, is_used, component.name)

    visitors, sessions = views["visitor"].to_numpy(), views["session"].to_numpy()
    session_ids = (run_starts(visitors) | run_starts(sessions)).cumsum(dtype=np.uint32) - 1
    views = views.with_columns(session=pl.Series(session_ids).set_sorted())
    if len(logged_hit_ids) < len(views):
        views = views.with_columns(time=pl.when(~pl.col("inferred")).then("time").backward_fill())
    if any(time_range):
        views = views.filter(is_in_range(pl.col("time").first().over("session"), time_range))
        is_viewed = pl.col("hit").is_in(views.filter(~pl.col("inferred"))["hit"].implode())
        has_time_in_range = is_in_range(pl.col("time"), time_range)
        is_in_period = pl.when(KEPT).then(is_viewed).otherwise(has_time_in_range)
        hits = set_drop_reason(hits, ~is_in_period, Reason.OUTSIDE_PERIOD)
    return Partition(hits, views)


def label_sessions(
    component: SessionLabeller, extra_columns: Collection[str], partition: Partition
) -> Partition:
    """Add each session's attributes to all of its views. One may replace an extra column."""
    views, names = partition.views, list(type(component).provides)
    is_entry = run_starts(views["session"].to_numpy())
    entries = take_rows(views, pl.Series(is_entry).arg_true())
    with attribute_errors(component):
        if shared_names := set(names).intersection(partition.hits.columns) - set(extra_columns):
            raise ValueError(f"an earlier labeller also provides {min(shared_names)!r}")
        labels = component.label(entries, partition.hits)
        if not isinstance(labels, pl.DataFrame) or sorted(labels.columns) != sorted(names):
            raise TypeError(f"`label` must return a polars.DataFrame with the columns {names}")
        if len(labels) != len(entries):
            raise ValueError(f"`label` returned {len(labels)} rows for {len(entries)} sessions")
    entry_indices = is_entry.cumsum(dtype=np.uint32) - 1
    labels = labels.cast({pl.String: pl.Categorical})
    columns = (gather_repeated_rows(column, entry_indices) for column in labels)
    return replace(partition, views=views.with_columns(columns))


def filter_views(component: ViewFilter, partition: Partition) -> Partition:
    with attribute_errors(component):
        return replace(partition, views=_apply_filter(component, partition.views))


def evaluate_column(rows: pl.DataFrame, column: Column) -> pl.Series:
    """Validate the `column` that a plugin returned, and evaluate it on `rows`."""
    if not isinstance(column, pl.Series | pl.Expr):
        raise TypeError(
            f"the method returned {type(column).__name__}, not a Polars Series or expression"
        )
    if isinstance(column, pl.Series) and len(column) != len(rows):
        raise ValueError(f"the method returned {len(column)} values for {len(rows)} rows")
    return rows.with_columns(_result=column)["_result"]


def _apply_filter(component: HitFilter | ViewFilter, rows: pl.DataFrame) -> pl.DataFrame:
    keep, role = component.keep(rows), type(component).role
    excludes_lines = role in ("bot", "undecided") or (role == "other" and not component.keeps_lines)
    if excludes_lines and LINE_ID in rows:
        keep = evaluate_column(rows, keep)
        was_excluded = pl.col(IS_EXCLUDED) if IS_EXCLUDED in rows else pl.lit(False)
        is_rejected = keep.eq_missing(False) if keep.dtype == pl.Boolean else False
        rows = rows.with_columns((was_excluded | is_rejected).alias(IS_EXCLUDED))
    marked_rows = _mark_rejected_rows(rows, keep, component.name, role)
    if marked_rows is rows or (undecided_mask := component.match_undecided(rows)) is None:
        return marked_rows
    is_rejected = rows["dropped"].is_null() & marked_rows["dropped"].is_not_null()
    is_undecided = is_rejected & evaluate_column(rows, undecided_mask)
    return marked_rows.with_columns(
        role=pl.when(is_undecided).then(pl.lit("undecided", ROLE)).otherwise("role")
    )


def _mark_rejected_rows(
    rows: pl.DataFrame, keep: Column, reason: str, role: Role = "other"
) -> pl.DataFrame:
    """Set `reason` and `role` where `keep` is False, unless the row is already dropped."""
    is_kept = evaluate_column(rows, keep)
    if is_kept.dtype not in (pl.Boolean, pl.Null):
        raise TypeError(f"`keep` returned {is_kept.dtype}, not True or False")
    is_rejected = ~is_kept.cast(pl.Boolean) & rows["dropped"].is_null()
    return set_drop_reason(rows, pl.lit(is_rejected), reason, role) if is_rejected.any() else rows


def set_drop_reason(
    rows: pl.DataFrame, mask: pl.Expr, reason: str, role: Role = "other"
) -> pl.DataFrame:
    label = pl.lit(pl.Series([str(reason)], dtype=pl.Categorical)).first()
    return rows.with_columns(
        dropped=pl.when(mask).then(label).otherwise("dropped"),
        role=pl.when(mask).then(pl.lit(role, ROLE)).otherwise("role"),
    )


def _validate_labels(labeller: Labeller, labels: pl.DataFrame) -> pl.DataFrame:
    """Cast the columns of LABELS. Those that `labeller` adds keep the dtype that it returned."""
    added_columns = [name for name in type(labeller).provides if name not in LABELS]
    if not added_columns:
        return pl.DataFrame(validate_columns(labels, LABELS))
    return pl.DataFrame(validate_columns(labels, LABELS | labels.select(added_columns).schema))
