"""Restricting sessions to the `segment` setting, a list of `attribute=value` conditions."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from wum.errors import make_unknown_name_error
from wum.partitions.partition import Partition
from wum.pipeline.marking import set_drop_reason
from wum.plugin.notes import Reason
from wum.plugin.run import Run


def match_segment(segment: Sequence[str], attributes: Collection[str]) -> pl.Expr:
    """Return whether a row has one of the given values for each attribute, ignoring case."""
    values_by_name = defaultdict(list)
    for name, _, value in (condition.partition("=") for condition in segment):
        if name not in attributes:
            raise make_unknown_name_error("session attribute", name, attributes)
        values_by_name[name].append(value.lower())
    conditions = (
        pl.col(name).cast(pl.String).str.to_lowercase().is_in(values).fill_null(False)
        for name, values in values_by_name.items()
    )
    return pl.all_horizontal(True, *conditions)


def restrict_run(run: Run, segment: Sequence[str]) -> Run:
    """Return the pages of `run`, and its sessions that are in `segment`."""
    sessions = run.tables["sessions"]
    flat_columns = [name for name, dtype in sessions.schema.items() if not dtype.is_nested()]
    attributes = [name for name in flat_columns if name not in ("visitor", "start", "end")]
    sessions = sessions.filter(match_segment(segment, attributes))
    about = run.about.model_copy(update={"sessions": len(sessions)})
    return Run(about, {"pages": run.tables["pages"], "sessions": sessions})


def restrict_partition(partition: Partition, is_in_segment: pl.Expr) -> Partition:
    """Remove the views outside the segment, and mark the hits of their sessions.

    A hit that is no view belongs to its visitor's previous view, or else to the next one. The
    hits of a visitor without views, such as a bot, keep their reason unless they are errors.
    """
    views = partition.views.with_columns(_is_member=is_in_segment)
    logged_views = views.filter(~pl.col("inferred"))
    flags = pl.repeat(None, len(partition.hits), dtype=pl.Boolean, eager=True)
    hits = partition.hits.with_columns(
        _is_member=flags.scatter(logged_views["hit"], logged_views["_is_member"])
    )
    is_member = pl.col("_is_member").forward_fill().backward_fill().over("visitor")
    is_outside = ~is_member.fill_null(pl.col("role").ne_missing("error"))
    is_outside &= pl.col("dropped").ne_missing(Reason.OUTSIDE_PERIOD.value)
    hits = hits.with_columns(_is_member=~is_outside)
    hits = set_drop_reason(hits, ~pl.col("_is_member"), Reason.OUTSIDE_SEGMENT)
    views = views.filter("_is_member")
    return replace(partition, hits=hits.drop("_is_member"), views=views.drop("_is_member"))
