"""The steps of an ingest that do not access the store, run in parallel."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise, starmap

import numpy as np
import polars as pl

from wum.columnar.arrays import factorize, to_integer_array
from wum.columnar.dictionary_encoding import Coded, CodedFrame
from wum.columnar.lines import Lines
from wum.columnar.threads import map_in_batches
from wum.config.settings import IngestSettings
from wum.ingest.alignment import NO_TIME
from wum.ingest.anonymization import Anonymizer
from wum.ingest.blocks import Block
from wum.ingest.deduplication import FingerprintedBlock
from wum.ingest.dispatch import ParserDispatcher, get_line_indexes
from wum.ingest.extra_fields import LoggedFields
from wum.ingest.inference import InferredFormat, count_fields
from wum.ingest.reader import SourceReader
from wum.ingest.redaction.referrer_queries import strip_external_queries
from wum.ingest.sites.profiles import extract_profiles
from wum.jit.types import IntArray
from wum.net.hashing import Hasher
from wum.plugin.schemas import LINE_ID, TIME
from wum.store.hit_batches import BatchPayload, LineType
from wum.store.sites import SiteProfile

# Each parse has a fixed cost of some milliseconds, so a task concatenates its small blocks.
_MAX_SMALL_BLOCK_BYTES = 512 << 10
_MAX_TASK_BYTES = 8 << 20
_MAX_TASK_ITEMS = 1000
_TASKS_PER_BATCH = 64

_TaskItem = tuple[SourceReader, Block | None]


@dataclass(frozen=True, eq=False)
class PreparedBlock(FingerprintedBlock):
    hits: CodedFrame
    """The anonymized requests."""
    hit_line_indexes: IntArray
    format_counts: Counter[str]
    is_ready_made: bool
    first_fault: str | None
    logged_fields: LoggedFields
    inferred_formats: list[InferredFormat]
    site_profiles: list[SiteProfile]
    """One profile for each block that was concatenated into this one."""
    payload: BatchPayload | None = None
    """The encoded batch, which is stored if every line is new."""


_PreparedItem = tuple[SourceReader, PreparedBlock | None]


class BlockPreparer:
    def __init__(self, hasher: Hasher, settings: IngestSettings, own_hosts: set[str]) -> None:
        self._hasher, self._anonymizer = hasher, Anonymizer(hasher, settings)
        self._own_hosts, self._extra_fields = own_hosts, settings.extra_fields

    def prepare_blocks(self, readers: Iterable[SourceReader]) -> Iterator[_PreparedItem]:
        """Yield each reader with each of its blocks in order, and then with None."""
        items = ((r, block) for r in readers for block in chain(r.read_blocks(), [None]))
        tasks = _group_into_tasks(items)
        # The first block has a fixed size. Its hosts apply to the others, whatever their size.
        first_items = self._run_task(next(tasks))
        first_profiles = (p for _, block in first_items if block for p in block.site_profiles)
        self._own_hosts = self._own_hosts.union(*(p.referrer_hosts for p in first_profiles))
        yield from first_items
        del first_items
        yield from chain.from_iterable(map_in_batches(self._run_task, tasks, _TASKS_PER_BATCH))

    def _run_task(self, items: list[_TaskItem]) -> list[_PreparedItem]:
        groups: dict[tuple[ParserDispatcher, object], list[Block]] = defaultdict(list)
        for reader, block in items:
            if block and (key := _get_concatenation_key(block)) is not None:
                groups[reader.dispatcher, (key, count_fields(block.lines))].append(block)
        prepared_blocks: dict[Block, PreparedBlock] = {}
        for (dispatcher, _), blocks in groups.items():
            if len(blocks) > 1:
                prepared_blocks |= self._prepare_concatenated(blocks, dispatcher)
        for reader, block in items:
            if block and block not in prepared_blocks:
                prepared_blocks[block] = _add_payload(self._prepare_block(block, reader.dispatcher))
        return [(reader, prepared_blocks[block] if block else None) for reader, block in items]

    def _prepare_concatenated(
        self, blocks: list[Block], dispatcher: ParserDispatcher
    ) -> dict[Block, PreparedBlock]:
        """Parse `blocks` as one. If they have one format, return those with no unreadable line."""
        line_bounds = list(accumulate((len(block.lines) for block in blocks), initial=0))
        concatenated = Block(Lines.concat([block.lines for block in blocks]), is_partial=False)
        if id_arrays := [block.line_ids for block in blocks if block.line_ids is not None]:
            concatenated = replace(concatenated, line_ids=np.concatenate(id_arrays))
        dispatcher = dispatcher.multi_file_dispatcher
        combined = self._prepare_block(concatenated, dispatcher, line_bounds[:-1])
        if len(combined.format_counts) != 1 or combined.is_ready_made:
            return {}
        (format_name,) = combined.format_counts
        row_bounds = combined.hit_line_indexes.searchsorted(line_bounds).tolist()
        payloads = BatchPayload.from_slices(
            combined.line_types, combined.fingerprints, combined.hits, line_bounds, row_bounds
        )
        slices = (starmap(slice, pairwise(bounds)) for bounds in (line_bounds, row_bounds))
        return {
            block: replace(
                combined,
                lines=block.lines,
                line_ids=block.line_ids,
                fingerprints=combined.fingerprints[lines],
                line_types=combined.line_types[lines],
                times=combined.times[lines],
                path_ids=combined.path_ids[lines],
                hits=combined.hits[rows],
                hit_line_indexes=combined.hit_line_indexes[rows] - lines.start,
                format_counts=+Counter({format_name: rows.stop - rows.start}),
                first_fault=None,
                site_profiles=[profile],
                payload=payload,
            )
            for block, payload, profile, lines, rows in zip(
                blocks, payloads, combined.site_profiles, *slices, strict=True
            )
            if LineType.UNREADABLE.value not in combined.line_types[lines]
        }

    def _prepare_block(
        self, block: Block, dispatcher: ParserDispatcher, profile_starts: Sequence[int] = (0,)
    ) -> PreparedBlock:
        """Prepare `block`, with a site profile from each line index in `profile_starts`."""
        result = dispatcher.parse(block.lines.request_fields(self._extra_fields))
        hits = self._anonymizer.anonymize_requests(result.requests)
        fingerprints = self._hasher.hash_lines(block.lines)
        # Only the payload of an envelope is hashed: journalctl's envelopes differ between runs.
        for indexes, payload in result.payloads if not block.is_partial else ():
            fingerprints[indexes] = self._hasher.hash_lines(payload)
        times, path_ids = np.full(len(block.lines), NO_TIME), np.zeros(len(block.lines), np.uint32)
        line_indexes = get_line_indexes(result.requests).astype(np.intp)
        times[line_indexes] = to_integer_array(hits.get_column("time", TIME))
        path_ids[line_indexes] = _get_served_path_ids(hits)
        if block.line_ids is not None:
            line_ids = Coded(pl.Series(block.line_ids), line_indexes.astype(np.uint32))
            hits = hits.with_columns(**{LINE_ID: line_ids})
        row_bounds = [*line_indexes.searchsorted(profile_starts).tolist(), hits.height]
        profiles = extract_profiles(hits, row_bounds, self._hasher)
        own_hosts = self._own_hosts.union(*(profile.referrer_hosts for profile in profiles))
        return PreparedBlock(
            lines=block.lines,
            is_partial=block.is_partial,
            line_ids=block.line_ids,
            fingerprints=fingerprints,
            line_types=result.line_types,
            times=times,
            path_ids=path_ids,
            hits=strip_external_queries(hits, own_hosts),
            hit_line_indexes=line_indexes,
            format_counts=result.format_counts,
            is_ready_made=result.is_ready_made,
            first_fault=result.faults["fault"][0] if len(result.faults) else None,
            logged_fields=LoggedFields.from_requests(result.requests, self._extra_fields),
            inferred_formats=result.inferred_formats,
            site_profiles=profiles,
        )


def _group_into_tasks(items: Iterable[_TaskItem]) -> Iterator[list[_TaskItem]]:
    task: list[_TaskItem] = []
    task_bytes = 0
    for reader, block in items:
        task.append((reader, block))
        block_bytes = len(block.lines.data) if block else 0
        task_bytes += block_bytes
        is_full = task_bytes > _MAX_TASK_BYTES or len(task) > _MAX_TASK_ITEMS
        if is_full or block_bytes > _MAX_SMALL_BLOCK_BYTES:
            yield task
            task, task_bytes = [], 0
    yield task


def _get_concatenation_key(block: Block) -> frozenset[bytes] | None:
    """Return the names of the leading directives, or None if `block` must be parsed separately.

    Directives stay in effect in the next block, so that block must start by setting the same ones.
    """
    lines = block.lines
    if block.is_partial or lines.directives or len(lines.data) > _MAX_SMALL_BLOCK_BYTES:
        return None
    rows = np.flatnonzero(lines.starts_with_character("#"))
    directive_names = [
        lines.data[lines.starts[r] : lines.ends[r]].tobytes().partition(b":")[0] for r in rows
    ]
    leading_names = frozenset(directive_names[: np.count_nonzero(rows == np.arange(len(rows)))])
    return leading_names if leading_names.issuperset(directive_names) else None


def _add_payload(block: PreparedBlock) -> PreparedBlock:
    if block.is_ready_made:  # BatchWriter assigns their visitor ids first.
        return block
    payload = BatchPayload.from_lines(block.line_types, block.fingerprints, block.hits)
    return replace(block, payload=payload)


def _get_served_path_ids(hits: CodedFrame) -> IntArray | int:
    """Return an id for each hit's path, or 0 for an error: scanners cause those on every site."""
    path, status = hits.columns.get("path"), hits.columns.get("status")
    if not isinstance(path, Coded):
        return 0
    # A parser may return one path under several codes.
    value_ids = factorize(path.values.hash().to_numpy())[0] + 1
    path_ids: IntArray = (value_ids * path.values.is_not_null().to_numpy()).take(path.codes)
    if isinstance(status, Coded):
        path_ids *= (status.values < 400).fill_null(True).to_numpy().take(status.codes)
    return path_ids
