"""The ledger, which counts every input line under exactly one reason."""

from collections import Counter

import polars as pl

from wum.config.options import format_toml
from wum.pipeline.plan import Plan
from wum.pipeline.sessions import Traffic
from wum.plugin.notes import Reason
from wum.plugin.stages import Filter, HitFilter, ViewFilter
from wum.store.database import Store
from wum.store.hit_batches import LineType
from wum.store.hosts import open_batch_table
from wum.store.retention import count_pruned_lines

_REASON_DESCRIPTIONS: dict[str, str] = {
    Reason.MINED: "Page views in the sessions that were mined.",
    Reason.UNDECIDED: "Requests that could be a person's or a bot's. They count as neither.",
    Reason.NO_REQUEST: "Connections that asked for nothing.",
    Reason.EXCLUDED_ADDRESS: "Requests from the addresses in exclude-addresses.",
    Reason.OUTSIDE_PERIOD: "Requests before or after the period.",
    Reason.OUTSIDE_SEGMENT: "Requests of the sessions that `segment` excludes.",
    Reason.HEADER: "Lines that describe the file.",
    Reason.BLANK: "Empty lines.",
    Reason.UNREADABLE: "Lines in no known format. `wum check` shows why.",
    Reason.PRUNED: "Lines that `wum prune` removed.",
}
_LEDGER_SCHEMA = {
    "reason": pl.String,
    "lines": pl.Int64,
    "visitors": pl.Int64,
    "meaning": pl.String,
    "config": pl.String,
}


def build_ledger(store: Store, host: str | None, traffic: Traffic, plan: Plan) -> pl.DataFrame:
    """Combine the counts in `traffic` with those of the lines that the pipeline never loaded."""
    batches = open_batch_table(store, host)
    stored_counts, hit_counts = batches.count_lines(), traffic.line_counts
    if batches.holds_ready_made_sessions():  # Each line is a session.
        hit_counts = Counter({Reason.MINED: len(traffic.sessions)})
    line_counts = hit_counts + Counter[str](
        {
            Reason.OUTSIDE_PERIOD: stored_counts[LineType.HIT] - hit_counts.total(),
            Reason.HEADER: stored_counts[LineType.HEADER],
            Reason.BLANK: stored_counts[LineType.BLANK],
            Reason.UNREADABLE: stored_counts[LineType.UNREADABLE],
            Reason.PRUNED: count_pruned_lines(store, host),
        }
    )
    descriptions = _REASON_DESCRIPTIONS | {
        component.name: component.get_summary() for component in plan.components
    }
    undecided_names = [component.name for component in plan.filters if _can_be_undecided(component)]
    config_lines = {str(Reason.UNDECIDED): f"skip-filter = {format_toml(undecided_names)}"}
    for component in plan.filters:
        config_lines[component.name] = f'skip-filter = ["{component.name}"]'
        # A filter from `add-filter` gets a row even if it dropped nothing, to show that it ran.
        drops_rows = isinstance(component, HitFilter | ViewFilter)
        if drops_rows and component.name in plan.added_filter_names:
            line_counts.setdefault(component.name, 0)
    rows = [
        (
            str(reason),
            line_count,
            traffic.visitor_counts.get(reason) if reason != Reason.OUTSIDE_PERIOD else None,
            descriptions[reason],
            config_lines.get(reason),
        )
        for reason, line_count in line_counts.items()
    ]
    ledger = pl.DataFrame(rows, _LEDGER_SCHEMA, orient="row")
    return ledger.sort("lines", "reason", descending=[True, False])


def _can_be_undecided(component: Filter) -> bool:
    filter_class = type(component)
    is_overridden = filter_class.match_undecided is not Filter.match_undecided
    return is_overridden or filter_class.role == "undecided"
