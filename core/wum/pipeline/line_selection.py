"""Deciding which lines of a log belong to people, from the marks that the filters left."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

import numpy as np
import polars as pl

from wum.columnar.frames import rows_where
from wum.config.settings import Settings
from wum.jit.types import BoolArray
from wum.partitions.partition import Partition
from wum.pipeline.filtering import open_filtered_partitions
from wum.pipeline.fitting import Fitter
from wum.pipeline.plan import Plan
from wum.plugin.notes import Reason
from wum.plugin.schemas import IS_EXCLUDED, IS_TRAFFIC, LINE_ID
from wum.store.database import Store

_VISIT_TIMEOUT = timedelta(minutes=30)
_EXCLUDING_REASONS = [Reason.NO_REQUEST, Reason.EXCLUDED_ADDRESS, Reason.OUTSIDE_PERIOD]
_IS_AUTOMATED = pl.col("role").is_in(["bot", "undecided"]).fill_null(False)


def select_lines(
    store: Store, settings: Settings, plan: Plan, id_count: int, views_only: bool
) -> BoolArray:
    """Return whether each line id is a person's request or, with `views_only`, page view."""
    plan = _remove_unused_filters(plan.adapt_to_store(store))
    fitter, is_selected = Fitter(store, settings, plan), np.zeros(id_count, bool)
    with open_filtered_partitions(store, settings, plan, settings.time_range, fitter) as partitions:
        for line_ids in partitions.iterate_results(partial(_find_line_ids, views_only)):
            is_selected[line_ids.to_numpy()] = True
    return is_selected


def _remove_unused_filters(plan: Plan) -> Plan:
    """Remove the noise filters, whose views count as traffic, and attributes that nothing reads."""
    view_filters = [component for component in plan.view_filters if component.role != "noise"]
    plugin_names = {name for name, entry in plan.registrations.items() if not entry.is_built_in}
    # A plugin may read an attribute without declaring it.
    reads_attributes = any(
        component.name in plugin_names
        or {*component.requires, *component.uses} & {*plan.attributes}
        for component in view_filters
    )
    session_labellers = plan.session_labellers if reads_attributes else []
    return replace(plan, session_labellers=session_labellers, view_filters=view_filters)


def _find_line_ids(views_only: bool, partition: Partition) -> pl.Series:
    hits, views = partition.hits, partition.views
    views = views.select(
        "hit",
        "session",
        "role",
        "inferred",
        is_traffic=IS_TRAFFIC,
        is_excluded=_get_exclusions(views),
    )
    views = rows_where(views, ~views["inferred"])
    if views_only:
        return hits[LINE_ID].gather(views["hit"].filter(views["is_traffic"]))
    reasons = pl.Series(list(map(str, _EXCLUDING_REASONS)), dtype=pl.Categorical)
    is_excluded = _get_exclusions(hits) | hits["dropped"].is_in(reasons.implode()).fill_null(False)
    is_excluded.scatter(views["hit"].filter(views["is_excluded"]), True)
    return hits[LINE_ID].filter(_match_people(hits, views, is_excluded) & ~is_excluded)


def _get_exclusions(rows: pl.DataFrame) -> pl.Series:
    """Return IS_EXCLUDED, which `rows` lack if no filter could set it."""
    return rows.get_column(IS_EXCLUDED, default=pl.repeat(False, len(rows), eager=True))


def _match_people(hits: pl.DataFrame, views: pl.DataFrame, is_excluded: pl.Series) -> pl.Series:
    """Return whether each hit is a person's.

    Filters judge pages, after assets, errors and redirects are dropped. So each of those takes the
    verdict on the previous page of its visit, or else on the next one.
    """
    human_sessions = views["session"].filter(views["is_traffic"]).unique()
    is_human_view = pl.col("session").is_in(human_sessions.implode()) & ~_IS_AUTOMATED
    verdicts = hits.select(pl.when(_IS_AUTOMATED).then(False)).to_series()
    verdicts.scatter(views["hit"], views.select(is_human_view).to_series())

    visitor, visit, verdict = pl.col("visitor"), pl.col("visit"), pl.col("verdict")
    is_start = visitor.ne_missing(visitor.shift()) | (pl.col("time").diff() > _VISIT_TIMEOUT)
    # A browser that loads the assets of an error page shows a person, although there is no view.
    follows_error = (pl.col("role") == "error").gather(pl.col("parent"))
    is_loaded_asset = (pl.col("role") == "asset") & (pl.col("status") < 400)
    rows = hits.select(
        visitor,
        visit=is_start.fill_null(False).cum_sum(),
        verdict=verdicts,
        is_rendered=is_loaded_asset & follows_error,
    )
    judged_visit = pl.when(verdict.is_not_null()).then(visit)
    previous_verdict = pl.when(judged_visit.forward_fill() == visit).then(verdict.forward_fill())
    next_verdict = pl.when(judged_visit.backward_fill() == visit).then(verdict.backward_fill())
    verdict_without_pages = ~_match_groups(visit, pl.lit(is_excluded)) & (
        _match_groups(visitor, verdict) | _match_groups(visit, pl.col("is_rendered"))
    )
    return rows.select(
        pl.coalesce(previous_verdict, next_verdict, verdict_without_pages)
    ).to_series()


def _match_groups(key: pl.Expr, condition: pl.Expr) -> pl.Expr:
    """Return whether any row with the same value of the sorted `key` meets `condition`."""
    matched_key = pl.when(condition).then(key)
    return key.eq_missing(matched_key.forward_fill()) | key.eq_missing(matched_key.backward_fill())
