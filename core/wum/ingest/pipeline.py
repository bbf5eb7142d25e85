"""The ingest: sources are read, prepared, deduplicated and stored in one transaction."""

from collections.abc import Iterable
from itertools import groupby, tee
from operator import itemgetter

import polars as pl

from wum.columnar.threads import get_thread_count
from wum.config.settings import IngestSettings, Settings
from wum.ingest.checkpoints import CheckpointTable
from wum.ingest.diagnostics import SourceMonitor, report_lost_input
from wum.ingest.dispatch import ParserDispatcher
from wum.ingest.extra_fields import LoggedFields, record_extra_fields
from wum.ingest.line_spool import LineSpool
from wum.ingest.preparation import BlockPreparer, PreparedBlock
from wum.ingest.proxy_learning import learn_proxies
from wum.ingest.reader import SourceReader
from wum.ingest.sites.assignment import SiteAssigner
from wum.ingest.sources import InputError, Log, find_sources
from wum.ingest.writer import BatchWriter, IngestStats
from wum.net.hashing import Hasher
from wum.output.console import format_count, log, show_progress
from wum.plugin.registry import PARSERS, Registry
from wum.plugin.schemas import LINE_ID
from wum.store.database import Store
from wum.store.extra_columns import add_extra_columns
from wum.store.runs import compute_digest
from wum.store.sites import SiteProfile


def ingest_logs(
    logs: Iterable[Log],
    store: Store,
    settings: Settings,
    registry: Registry,
    spool: LineSpool | None = None,
) -> IngestStats:
    """Store the new lines of `logs`. With `spool`, copy them to it, and store their LINE_ID."""
    sources = find_sources(logs, settings.db)
    create_reader = spool.create_reader if spool else SourceReader
    dispatchers = {
        is_explicit: ParserDispatcher.from_settings(settings, registry, is_explicit)
        for is_explicit in (True, False)
    }
    file_sizes = [size for source in sources if (size := source.size) is not None]
    total_bytes = sum(file_sizes) if len(file_sizes) == len(sources) else None
    block_bytes = settings.memory_limit.compute_block_bytes(get_thread_count())
    total_stats, logged_fields = IngestStats(), LoggedFields(settings.extra_fields)
    monitors: list[SourceMonitor] = []
    with store.write_transaction(), show_progress("Reading", total_bytes) as advance_progress:
        hasher = Hasher(store.get_key())
        checkpoints = CheckpointTable(store, _compute_checkpoint_seed(settings, registry, hasher))
        sampled_readers, readers = tee(
            create_reader(
                source, dispatchers[source.is_explicit], checkpoints, advance_progress, block_bytes
            )
            for source in sources
        )
        proxies = learn_proxies(store, sampled_readers, settings.trusted_proxies)
        settings = settings.model_copy(update={"trusted_proxies": proxies})
        site_assigner = SiteAssigner(store, settings, hasher)
        preparer = BlockPreparer(hasher, settings, site_assigner.get_own_hosts())
        for reader, items in groupby(preparer.prepare_blocks(readers), itemgetter(0)):
            monitors.append(monitor := SourceMonitor(reader, store))
            blocks: Iterable[PreparedBlock] = (block for _, block in items if block)
            blocks = spool.record_headers(blocks) if spool else blocks
            try:
                with store.db.atomic():
                    writer, profile = _store_source(reader, blocks, store, hasher, monitor)
                monitor.stats = writer.stats
                total_stats.merge(writer.stats)
                logged_fields.merge(writer.logged_fields)
                site_assigner.add_input(reader, writer, profile)
            except InputError as error:
                reader.is_cancelled = True
                monitor.skip_source(error)
        site_assigner.assign_inputs()
        report_lost_input(monitors)
        record_extra_fields(store, logged_fields, total_stats.duplicate_count)
        add_extra_columns(store, [LINE_ID] if spool else [])
    log.info("%s", _format_stats(total_stats))
    return total_stats


def _compute_checkpoint_seed(settings: Settings, registry: Registry, hasher: Hasher) -> int:
    """Hash the parsers and their settings, so that a change invalidates all checkpoints."""
    cache_keys = {
        name: registry.registrations[name].cache_key for name in registry.get_classes(PARSERS)
    }
    options = {name: values for name, values in settings.plugins.items() if name in cache_keys}
    digest = compute_digest([settings.dump_group(IngestSettings), cache_keys, options])
    return int(hasher.hash_texts(pl.Series([digest]))[0]) % 2**64


def _store_source(
    reader: SourceReader,
    blocks: Iterable[PreparedBlock],
    store: Store,
    hasher: Hasher,
    monitor: SourceMonitor,
) -> tuple[BatchWriter, SiteProfile]:
    writer = BatchWriter(store, reader.checkpoint, hasher, is_stream=not reader.source.path)
    profile = SiteProfile()
    for block in blocks:
        monitor.observe_block(block)
        writer.write_block(block, reader.known_line_count)
        profile.merge(*block.site_profiles)
    reader.finalize_source(writer.deduplicator.last_fingerprint)
    monitor.require_log()
    return writer, profile


def _format_stats(stats: IngestStats) -> str:
    formats_suffix = f" ({', '.join(stats.format_counts)})" if stats.format_counts else ""
    sentences = ["Nothing new to read."]
    if stats.new_count:
        sentences = [f"Read {format_count(stats.new_count, 'new line')}{formats_suffix}."]
    if stats.unreadable_count:
        sentences.append(f"{stats.unreadable_count:,} unreadable: see `wum check`.")
    if stats.duplicate_count:
        sentences.append(f"Ignored {format_count(stats.duplicate_count, 'already stored line')}.")
    return " ".join(sentences)
