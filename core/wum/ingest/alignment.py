"""Aligning an input's lines with stored lines, by fingerprint.

One equal line is not a duplicate: a request can repeat within a second, or reach two servers. Only
a run of equal lines that is unlikely to be a coincidence is matched.
"""

from typing import NamedTuple

import numpy as np

from wum.columnar.arrays import factorize, group
from wum.jit.decorators import kernel
from wum.jit.types import BoolArray, Int64Array, IntArray, UInt32Array
from wum.store.hit_batches import PRUNED_LINE

NO_MATCH = -1
NO_TIME = 0

_MIN_RUN_LINES = 8
_MAX_CANDIDATES = 64


class StoredLines(NamedTuple):
    fingerprints: Int64Array
    predecessors: Int64Array
    """The fingerprint of the preceding line, or 0 at the start of an input."""
    is_batch_end: BoolArray
    is_matched: BoolArray
    """Whether the input has already matched the line. `align_lines` updates it."""


class InputLines(NamedTuple):
    fingerprints: Int64Array
    times: Int64Array
    path_ids: UInt32Array


def align_lines(
    stored: StoredLines, lines: InputLines, previous: int, is_previous_stored: bool, is_stream: bool
) -> tuple[Int64Array, BoolArray]:
    """Return each line's index in `stored` or NO_MATCH, and whether any stored line equals it.

    `previous` is the fingerprint of the line before `lines`, or 0 at the start of the input.
    """
    ids, first_rows = factorize(np.concatenate([stored.fingerprints, lines.fingerprints]))
    stored_ids, line_ids = np.split(ids, [len(stored.fingerprints)])
    bounds, order = group(stored_ids, len(first_rows))
    starts, ends = bounds[line_ids], bounds[line_ids + 1]
    matches = _match_runs(
        (*stored,), (*lines,), (order, starts, ends), previous, is_previous_stored, is_stream
    )
    return matches, starts < ends


@kernel
def _match_runs(
    stored_lines: tuple[Int64Array, Int64Array, BoolArray, BoolArray],
    input_lines: tuple[Int64Array, Int64Array, UInt32Array],
    candidates: tuple[IntArray, IntArray, IntArray],
    previous: int,
    is_previous_stored: bool,
    is_stream: bool,
) -> Int64Array:
    """Match runs greedily. The stored lines equal to line i are `order[starts[i] : ends[i]]`."""
    stored, predecessors, is_batch_end, is_matched = stored_lines
    lines, times, path_ids = input_lines
    order, starts, ends = candidates
    matches = np.full(len(lines), NO_MATCH, np.int64)
    # `skip_counts[starts[row]]` counts the leading candidates already matched.
    skip_counts = np.zeros(len(order) + 1, np.int64)
    row = 0
    while row < len(lines):
        best_index = best_length = max_length = 0
        start = starts[row] + skip_counts[starts[row]]
        while start < ends[row] and is_matched[order[start]]:
            start += 1
            skip_counts[starts[row]] += 1
        for index in order[start : min(ends[row], start + _MAX_CANDIDATES)]:
            length, time, path_id = 0, NO_TIME, 0
            reaches_end = times_differ = paths_differ = False
            while (
                row + length < len(lines)
                and index + length < len(stored)
                and stored[index + length] == lines[row + length]
                and not is_matched[index + length]
                and (length == 0 or predecessors[index + length] == stored[index + length - 1])
            ):
                if times[row + length] != NO_TIME:
                    times_differ |= time != NO_TIME and times[row + length] != time
                    paths_differ |= 0 != path_id != path_ids[row + length] != 0
                    time, path_id = times[row + length], path_ids[row + length] or path_id
                reaches_end |= is_batch_end[index + length] or row + length + 1 == len(lines)
                length += 1

            # The predecessor of a line at the retention cutoff can no longer be compared.
            is_at_cutoff = predecessors[index] == PRUNED_LINE and time != NO_TIME
            is_continued = is_at_cutoff or (is_previous_stored and predecessors[index] == previous)
            is_stored_start = predecessors[index] == 0 and (previous == 0 or time != NO_TIME)
            # Within one second, a file's first lines may be real repeats of another's last lines.
            is_overlap = previous == 0 and time != NO_TIME and (times_differ or is_stream)
            is_long = paths_differ and (length >= _MIN_RUN_LINES or (times_differ and is_stream))
            if (
                is_continued or is_long or ((is_stored_start or is_overlap) and reaches_end)
            ) and length > best_length:
                best_index, best_length = index, length
            max_length = max(max_length, length)

        for offset in range(best_length):
            matches[row + offset], is_matched[best_index + offset] = best_index + offset, True
        row += best_length or max(1, max_length - _MIN_RUN_LINES)
        previous, is_previous_stored = lines[row - 1], best_length > 0
    return matches
