"""Detecting lost input, and reporting it as warnings or, if nothing was read, as an error."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from wum.ingest.blocks import MAX_BLOCK_LINES
from wum.ingest.inference import format_inference_notes
from wum.ingest.preparation import PreparedBlock
from wum.ingest.reader import SourceReader
from wum.ingest.sources import InputError, NoLogError, Source
from wum.ingest.writer import IngestStats
from wum.jit.types import ByteArray
from wum.output.console import format_count, log
from wum.store.database import Store
from wum.store.hit_batches import BatchTable, LineType

# Thresholds for a warning about one input's unreadable lines. docs/formats.md documents them.
_MIN_TRAILING_LINES = 3
_MIN_UNREADABLE_LINES, _MIN_UNREADABLE_FRACTION = 5, 0.01
_MIN_LINES_AT_ANY_FRACTION = 1000

_ROTATION_PARTS = re.compile(r"\.(gz|bz2|xz|zst|zip|old|txt)\b|[0-9a-f]{8,}|\d+")
_ACCESS_LOG_NAME = re.compile(r"access( ?log| jsonl?)*$")


class SourceMonitor:
    """Counts the requests and unreadable lines of one input while it is stored."""

    def __init__(self, reader: SourceReader, store: Store) -> None:
        self.source = reader.source
        self.error: InputError | None = None
        self.stats = IngestStats()
        self._checkpoint, self._table = reader.checkpoint, BatchTable(store)
        self.is_log = self._checkpoint.offset > 0
        self.unreadable_count = 0
        """The number of complete unreadable lines, whether new or already stored."""
        self._trailing_count: int | None = None
        self._has_unreadable_partial_line = False
        self._cause = ""
        self.inference_notes: list[str] = []

    @property
    def was_read(self) -> bool:
        """Whether the source has a new or stored request, including before its checkpoint."""
        stats, is_resumed = self.stats, self._checkpoint.offset > 0
        accepted_count = stats.new_count - stats.unreadable_count + stats.reread_count
        return not self.error and self.is_log and (is_resumed or accepted_count > 0)

    @property
    def has_only_partial_line(self) -> bool:
        """Whether its only unreadable line may be a request that is still being written."""
        return self._has_unreadable_partial_line and not self.unreadable_count

    def observe_block(self, block: PreparedBlock) -> None:
        """Count `block` before it is stored. Raises NoLogError early for a large non-log."""
        self.is_log |= block.hits.height > 0
        self.inference_notes += [note for item in block.inferred_formats for note in item.notes]
        if block.first_fault and not self._cause:
            self._cause = block.first_fault
        if block.is_partial:
            self._has_unreadable_partial_line = bool(block.first_fault)
            return
        if self._trailing_count is None:
            self._trailing_count = self._count_stored_trailing_lines()
        self._trailing_count = _count_trailing_lines(block.line_types, self._trailing_count)
        self.unreadable_count += _count_unreadable_lines(block.line_types)
        if self.unreadable_count >= MAX_BLOCK_LINES:
            self.require_log()

    def require_log(self) -> None:
        """Raise NoLogError if the input has unreadable lines and no request."""
        if self._cause and not self.is_log:
            raise NoLogError(
                f"no line of it is a request ({self._cause}). For an access log in a format"
                " of your own, give the server's format string with --format."
            )

    def skip_source(self, error: InputError) -> None:
        """Record `error` so that the ingest can continue, or raise it for an explicit source."""
        # If the store has hits, accept a pipe without requests and a log with only a partial line.
        is_incomplete = not self.source.file or self.has_only_partial_line
        may_be_idle = isinstance(error, NoLogError) and is_incomplete
        if self.source.is_explicit and not (may_be_idle and self._table.has_batch("hit")):
            raise InputError(f"cannot read {self.source.name}: {error}") from None
        self.error = error

    def describe_unreadable_lines(self) -> str | None:
        """Return a warning if the new unreadable lines reach a threshold."""
        unreadable_count = self.stats.unreadable_count - self._has_unreadable_partial_line
        has_trailing_lines = (self._trailing_count or 0) >= _MIN_TRAILING_LINES
        threshold = max(_MIN_UNREADABLE_LINES, _MIN_UNREADABLE_FRACTION * self.stats.new_count)
        threshold = 1 if has_trailing_lines else min(threshold, _MIN_LINES_AT_ANY_FRACTION)
        if unreadable_count < threshold:
            return None
        return (
            f"{self.source.name}: {self.stats.unreadable_count:,} of"
            f" {format_count(self.stats.new_count, 'new line')} unreadable"
            f" (first cause: {self._cause}). See `wum check`."
            " If the log format changed, ingest it again with --format."
        )

    def _count_stored_trailing_lines(self) -> int:
        """Count the unreadable lines that end at the checkpoint, to accumulate across ingests."""
        if not self._checkpoint.offset:
            return 0
        query = "SELECT id FROM batches WHERE origin = ? AND partial IS NULL ORDER BY id DESC"
        condition = f"id IN ({query} LIMIT {_MIN_TRAILING_LINES})"
        trailing_count = 0
        for batch in self._table.select_batches(condition, self._checkpoint.origin):
            line_types = self._table.read_line_types(batch)
            trailing_count = _count_trailing_lines(line_types, trailing_count)
        return trailing_count


def _count_trailing_lines(line_types: ByteArray, previous_count: int) -> int:
    """Count the unreadable lines after the last request, or add them to `previous_count`."""
    is_hit = line_types == LineType.HIT.value
    if is_hit.any():
        line_types, previous_count = line_types[len(line_types) - is_hit[::-1].argmax() :], 0
    return previous_count + _count_unreadable_lines(line_types)


def _count_unreadable_lines(line_types: ByteArray) -> int:
    return int(np.count_nonzero(line_types == LineType.UNREADABLE.value))


def report_lost_input(monitors: list[SourceMonitor]) -> None:
    """Log a warning for each loss, or raise InputError with all of them if nothing was read."""
    messages = [
        *_describe_skipped_sources(monitors),
        *filter(None, (monitor.describe_unreadable_lines() for monitor in monitors)),
        *_describe_pruned_lines(monitors),
        *_describe_unread_directories(monitors),
    ]
    if messages and not any(monitor.was_read for monitor in monitors):
        raise InputError(f"nothing was read. {messages[0]}", *messages[1:])
    for message in messages:
        log.warning("%s", message)
    notes = (note for monitor in monitors for note in monitor.inference_notes)
    for message in format_inference_notes(notes):
        log.info("%s See `wum check`.", message)


def _describe_skipped_sources(monitors: list[SourceMonitor]) -> Iterator[str]:
    """Yield a warning for each skipped input that may be an access log. Log others as INFO."""
    log_names = {_normalize_name(monitor.source) for monitor in monitors if monitor.is_log}
    for monitor in monitors:
        if not monitor.error:
            continue
        source, name = monitor.source, _normalize_name(monitor.source)
        is_expected_log = source.is_explicit or name in log_names or _ACCESS_LOG_NAME.search(name)
        message = f"Skipped {source.name}: {monitor.error}"
        if not isinstance(monitor.error, NoLogError) or (
            is_expected_log and monitor.unreadable_count >= _MIN_TRAILING_LINES
        ):
            yield message
        else:
            log.info("%s", message)


def _describe_pruned_lines(monitors: list[SourceMonitor]) -> Iterator[str]:
    if source_names := [m.source.name for m in monitors if m.stats.pruned_count]:
        line_count = sum(monitor.stats.pruned_count for monitor in monitors)
        other_count = len(source_names) - 1
        suffix = f" and {format_count(other_count, 'other input')}" if other_count else ""
        yield (
            f"{source_names[0]}{suffix}: refused {format_count(line_count, 'line')} from"
            " periods that were pruned. To analyse those periods, use another --db."
        )


def _describe_unread_directories(monitors: list[SourceMonitor]) -> Iterator[str]:
    """Yield a warning for each directory or glob that has files, but no log among them."""
    monitors_by_pattern: dict[str, list[SourceMonitor]] = defaultdict(list)
    for monitor in monitors:
        for pattern in monitor.source.patterns if not monitor.source.error else ():
            monitors_by_pattern[pattern].append(monitor)
    for pattern, members in monitors_by_pattern.items():
        skipped_monitors = [member for member in members if member.error]
        if not skipped_monitors or any(member.is_log and not member.error for member in members):
            continue
        # A freshly rotated log has no complete line yet. An empty error log does not count as one.
        failed_names = {
            _normalize_name(m.source) for m in skipped_monitors if not m.has_only_partial_line
        }
        if not any(
            _normalize_name(member.source) not in failed_names
            and "error" not in member.source.path.name.lower()
            for member in members
            if member.source.path
            and (not member.error or _ACCESS_LOG_NAME.search(_normalize_name(member.source)))
        ):
            source_name, error = skipped_monitors[0].source.name, skipped_monitors[0].error
            yield f"No file in {pattern} could be read. {source_name}: {error}"


def _normalize_name(source: Source) -> str:
    """Return the words of `source.name`, without numbers, hex ids and rotation suffixes."""
    return " ".join(re.findall(r"[^\W_]+", _ROTATION_PARTS.sub(" ", source.name.lower())))
