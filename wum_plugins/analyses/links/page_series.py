"""Numbered pages that are read in sequence, such as chapters, issues or paginated results."""

import numpy as np
import polars as pl

from wum.jit.types import Int32Array, IntArray

# Exceeds the maximum detour length, so `find_series_traversals` skips pages outside a series.
_NON_MEMBER_SPACING = 8
_NUMBER_REGEX = "[0-9]{1,18}"


def assign_series_positions(pages: pl.DataFrame, min_visitors: int) -> Int32Array:
    """Return a position for each page. Only consecutive pages of a series differ by 1."""
    page = pl.col("page")
    series_pages = (
        pages.with_row_index()
        .filter(pl.col("visitors") >= min_visitors)
        .filter(page.str.contains("/.*[0-9]"))
        .select(
            "index",
            template=page.str.replace_all(_NUMBER_REGEX, "0"),
            numbers=page.str.extract_all(_NUMBER_REGEX).cast(pl.List(pl.Int64)),
        )
        .sort("template", "numbers", "index")
    )
    positions = np.arange(1, len(pages) + 1, dtype=np.int32) * -_NON_MEMBER_SPACING
    positions[series_pages["index"]] = (
        np.arange(len(series_pages)) + series_pages["template"].rle_id().to_numpy()
    )
    return positions


def find_series_traversals(positions: Int32Array, length: int) -> IntArray:
    """Return the rows from which `length` clicks move along a series without skipping a page."""
    distances = np.abs(positions[length:] - positions[:-length])
    rows = np.flatnonzero((distances > 1) & (distances <= length))
    directions = np.sign(positions[rows + length] - positions[rows])
    steps = range(1, length)
    offsets = np.array([(positions[rows + step] - positions[rows]) * directions for step in steps])
    is_visited = [(step >= distances[rows]) | (offsets == step).any(axis=0) for step in steps]
    traversals: IntArray = rows[np.all(is_visited, axis=0)]
    return traversals
