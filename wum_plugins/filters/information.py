"""The information of a set of pages, after Wang Ya-Jun and Wang Chuan-An.

A set of pages partitions the visitors into classes with equal view counts on all of its pages. Its
information is the probability that two visitors are in different classes: 1 - Σ size² / visitors².
The visitor-by-page matrix is sparse, so only its non-zero cells are computed.
"""

from collections.abc import Collection
from fractions import Fraction

import numpy as np
import polars as pl

import wum
from wum_plugins.common.hit_queries import find_first_rows


def count_views(views: pl.DataFrame) -> pl.DataFrame:
    """Return the non-zero cells as `visitor`, `page` and `count`. `views` is sorted by visitor."""
    first_rows = find_first_rows(views["visitor"], views["page"])
    view_counts = pl.Series(np.bincount(first_rows, minlength=len(views)), dtype=pl.UInt32)
    return wum.rows_where(views.select("visitor", "page", count=view_counts), view_counts > 0)


def count_signatures(cells: pl.DataFrame) -> pl.DataFrame:
    """Return the number of visitors (`size`) per `signature`, which is a hash of a matrix row."""
    cell_hashes = wum.per_value(pl.Series.hash, cells["page"]) * (cells["count"].hash() | 1)
    hashed_cells = cells.select(pl.col("visitor").set_sorted(), signature=cell_hashes)
    return hashed_cells.group_by("visitor").sum().group_by("signature").len("size")


def compute_information(views: pl.DataFrame, pages: Collection[str]) -> Fraction:
    """Return I(pages): the probability that two visitors differ in view counts on `pages`."""
    visitor_count = views["visitor"].n_unique()
    selected_views = views.filter(pl.col("page").is_in(list(pages))).sort("visitor")
    class_sizes = count_signatures(count_views(selected_views))["size"].to_list()
    class_sizes.append(visitor_count - sum(class_sizes))  # The class with no view of `pages`.
    return 1 - Fraction(sum(size**2 for size in class_sizes), visitor_count**2)


def compute_importance(views: pl.DataFrame, page: str, given: Collection[str]) -> Fraction:
    """Return the information that `page` adds to `given`: I(given and page) - I(given)."""
    return compute_information(views, {*given, page}) - compute_information(views, given)
