"""Sorting groups of rows that are nearly sorted already.

With NumPy's stable argsort instead, `wum run` takes 13% longer on 5 million unordered lines.
"""

from wum.jit.decorators import kernel
from wum.jit.types import IntArray


@kernel
def sort_groups(starts: IntArray, order: IntArray, times: IntArray) -> None:
    """Stably sort each `order[starts[i]:starts[i + 1]]` by `times`. O(n) if already sorted."""
    for group_index in range(len(starts) - 1):
        rows, run_length = order[starts[group_index] : starts[group_index + 1]], 1
        while run_length < len(rows):
            for middle in range(run_length, len(rows), 2 * run_length):
                if times[rows[middle]] < times[rows[middle - 1]]:
                    _merge_runs(rows[middle - run_length : middle + run_length], run_length, times)
            run_length *= 2


@kernel
def _merge_runs(rows: IntArray, middle: int, times: IntArray) -> None:
    left_rows, right_index = rows[:middle].copy(), middle
    for left_index, row in enumerate(left_rows):
        while right_index < len(rows) and times[rows[right_index]] < times[row]:
            rows[left_index + right_index - middle] = rows[right_index]
            right_index += 1
        rows[left_index + right_index - middle] = row
