"""Pruning: choosing the retention cutoff, and rewriting the affected runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from wum.config.settings import Settings
from wum.disclosure.generalisation import generalise_urls
from wum.errors import WumError
from wum.output.console import format_count, log
from wum.partitions.hit_loader import iterate_batch_groups
from wum.partitions.time_range import MARGIN
from wum.pipeline.fact_history import prune_histories
from wum.plugin.run import About
from wum.plugin.schemas import TIME
from wum.store.database import Store
from wum.store.hit_batches import EPOCH, BatchTable, LineType
from wum.store.hosts import HostBatchTable
from wum.store.retention import (
    ExpiredCounts,
    add_pruned_lines,
    compact_store,
    count_expired_rows,
    delete_expired_rows,
    get_host_retention,
    get_retention_cutoff,
    requires_first_prune,
    set_host_retention,
)
from wum.store.runs import RunTable, list_mined_hosts, list_scopes

_MAX_CLOCK_SKEW = timedelta(days=2)
_MIN_GROUP_HITS = 250_000


def prune_store(
    store: Store, cutoff: datetime, dry_run: bool = False, force: bool = False
) -> ExpiredCounts:
    """Delete the hits and sessions before `cutoff`. Deleting every hit requires `force`."""
    with store.read_transaction() if dry_run else store.update_transaction():
        cutoff, kept_period = _exclude_open_periods(store, cutoff)
        if kept_period:
            log.info("Keeping all of %s, until a later period is reported.", kept_period)
        expired_counts = count_expired_rows(store, cutoff)
        needs_force = _removes_all_hits(store, expired_counts) and not force
        if dry_run:
            suffix = " That is every hit up to now, so it requires --force." if needs_force else ""
            log.info("Would remove %s.%s", _format_counts(expired_counts), suffix)
            return expired_counts
        if needs_force:
            raise WumError(
                f"this would remove every hit up to now: {_format_counts(expired_counts)}."
                " Lines of that time could never be stored again."
                " Nothing was removed; to proceed, add --force."
            )
        run_ids = _find_runs_to_rewrite(store, expired_counts)
        with _count_pruned_host_lines(store, expired_counts.cutoff):
            delete_expired_rows(store, expired_counts.cutoff)
        prune_histories(store, expired_counts.cutoff)
        for run_id in run_ids:
            _remove_private_urls(RunTable(store), run_id, expired_counts.cutoff)
    compact_store(store)
    log.info("Removed %s.", _format_counts(expired_counts))
    return expired_counts


def apply_retention(store: Store, settings: Settings, hosts: Sequence[str]) -> None:
    """Prune at the end of `wum run`, unless that would delete more than the user can have meant.

    With `settings.host`, the other `hosts` keep their hits for as long as their own runs asked.
    """
    if settings.host:
        with store.update_transaction():
            set_host_retention(store, settings.host, settings.older_than)
    if not settings.older_than:
        return
    ages = {host: get_host_retention(store, host) for host in hosts}
    # Pruning rewrites the file, so the cutoff moves only once a day.
    cutoff = datetime.now(UTC) - max([settings.older_than, *filter(None, ages.values())])
    cutoff = cutoff.replace(hour=0, minute=0, second=0, microsecond=0)
    with store.read_transaction():
        counts = count_expired_rows(store, _exclude_open_periods(store, cutoff)[0])
        if not counts.hit_count:
            return
        obstacle = _find_obstacle(store, counts, [host for host, age in ages.items() if not age])
    if obstacle:
        log.warning("older-than would remove %s, but %s", _format_counts(counts), obstacle)
    else:
        prune_store(store, cutoff)


def _find_obstacle(store: Store, counts: ExpiredCounts, unlimited_hosts: list[str]) -> str | None:
    """Return why `wum run` must leave the expired rows to `wum prune`, if there is a reason."""
    if _removes_all_hits(store, counts):
        return "that is every hit up to now. To proceed, run: wum prune --force"
    if unlimited_hosts:
        return (
            f"it applies to the whole store, and no `wum run` has set it for {unlimited_hosts[0]}."
            " To prune all hosts, run: wum prune"
        )
    if requires_first_prune(store):
        return (
            "this store is from a version whose `wum run` deleted nothing. To have every run"
            " prune it, run once: wum prune"
        )
    return None


def _removes_all_hits(store: Store, counts: ExpiredCounts) -> bool:
    return bool(counts.hit_count) and counts.remaining_hit_count <= _count_future_hits(store)


@contextmanager
def _count_pruned_host_lines(store: Store, cutoff: datetime) -> Iterator[None]:
    """Record for each mined host's ledger how many of its lines the block deletes."""

    def count_other_lines(table: BatchTable) -> int:
        return sum(count for key, count in table.count_lines().items() if key != LineType.HIT)

    def count_expired_hits(table: BatchTable) -> int:
        groups = iterate_batch_groups(table, table.find_between(None, cutoff), _MIN_GROUP_HITS)
        times = (group.decode_hits("address").get_column("time", TIME) for group in groups)
        return sum(int((column < cutoff).sum()) for column in times)

    tables = [HostBatchTable(store, host) for host in list_mined_hosts(store)]
    line_counts = [count_expired_hits(table) + count_other_lines(table) for table in tables]
    yield
    for table, line_count in zip(tables, line_counts, strict=True):
        add_pruned_lines(store, table.selector.host, line_count - count_other_lines(table))


def _count_future_hits(store: Store) -> int:
    """Count the hits dated more than _MAX_CLOCK_SKEW in the future, which never expire."""
    hourly_hits = BatchTable(store).count_hits_by_hour()
    is_future = hourly_hits["hour"] > datetime.now(UTC) + _MAX_CLOCK_SKEW
    return int(hourly_hits["hits"].filter(is_future).sum())


def _exclude_open_periods(store: Store, cutoff: datetime) -> tuple[datetime, str | None]:
    """Move `cutoff` to before the newest period of any series that contains it, and name that.

    The period is mined again when more lines arrive, which requires all of its hits.
    """
    open_periods: dict[object, About] = {}
    for scope in list_scopes(store):
        runs = RunTable(store, scope)
        for record in sorted(runs.list_records(), key=lambda record: record.period or ""):
            about = runs.get_run(record.id).about
            if about.period and about.sessions and about.since and about.since <= datetime.now(UTC):
                open_periods[scope, record.series, record.unit] = about
    kept_period = None
    # Latest start first, as moving back may enter an earlier or a longer period.
    for about in sorted(open_periods.values(), key=lambda a: a.since or EPOCH, reverse=True):
        if about.since and about.until and about.since - MARGIN < cutoff < about.until:
            cutoff, kept_period = about.since - MARGIN, about.period
    return max(cutoff, get_retention_cutoff(store) or cutoff), kept_period


def _find_runs_to_rewrite(store: Store, expired_counts: ExpiredCounts) -> set[int]:
    """Return the runs that read expired hits, which may lie up to MARGIN outside their period."""
    runs = RunTable(store)
    previous_cutoff = get_retention_cutoff(store) or EPOCH
    overlapping_ids = runs.find_overlapping_runs(
        previous_cutoff - MARGIN, expired_counts.cutoff + MARGIN
    )
    return {
        *runs.find_runs_pruned_by_format_1(),
        *(overlapping_ids if expired_counts.hit_count else []),
    }


def _remove_private_urls(runs: RunTable, run_id: int, cutoff: datetime) -> None:
    run = runs.get_run(run_id)
    page_ids = run.tables["sessions"]["pages"].explode().drop_nulls().unique()
    remaining_pages = run.tables["pages"]["page"].gather(page_ids).to_list()
    runs.replace_pruned_run(run_id, generalise_urls(run, keep=remaining_pages), cutoff)


def _format_counts(expired_counts: ExpiredCounts) -> str:
    hits_text = format_count(expired_counts.hit_count, "hit")
    sessions_text = format_count(expired_counts.session_count, "session")
    return (
        f"{hits_text} and {sessions_text} from before {expired_counts.cutoff:%Y-%m-%d %H:%M} UTC,"
        f" leaving {format_count(expired_counts.remaining_hit_count, 'hit')}"
    )
