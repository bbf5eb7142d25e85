"""Clicks on an image, video or audio file, which the filters drop as assets."""

from datetime import timedelta

import numpy as np
import polars as pl

import wum

_MEDIA_REGEX = (
    r"(?i)\.(?:jpe?g|png|gif|webp|avif|tiff?|mp[34g]|mpeg|m4[av]|webm|og[gv]|wav|avi|mov)$"
)
_MIN_IDLE_TIME = np.timedelta64(timedelta(seconds=10))
_MIN_MEDIA_BYTES = 2000  # Beacons are smaller.
_HIT_COLUMNS = ["hit", "visitor", "time", "path", "role", "status", "bytes"]


def find_clicked_media(hits: pl.DataFrame) -> pl.Series:
    """Return each isolated media `hit`. Sub-resources come in bursts, even if lazy-loaded."""
    hit_rows = hits.select(*_HIT_COLUMNS)
    if not (is_asset := hit_rows["role"].eq_missing("asset")).any():
        return hit_rows["hit"].clear()
    is_after_idle = wum.run_starts(hit_rows["visitor"].to_numpy())
    is_after_idle[1:] |= np.diff(hit_rows["time"].to_numpy()) >= _MIN_IDLE_TIME
    status = pl.col("status").fill_null(200)
    is_complete = (status == 200) & (pl.col("bytes") >= _MIN_MEDIA_BYTES).fill_null(True)
    candidates = hit_rows[np.flatnonzero(is_after_idle & is_asset.to_numpy())]
    candidates = candidates.filter(is_complete | status.is_in([206, 304]))
    next_rows = (candidates["hit"] + 1).clip(0, len(hit_rows) - 1)

    def is_clicked(path: pl.Series, next_path: pl.Series, is_isolated: pl.Series) -> pl.Series:
        # A player sends several range requests for one file, and a new tab requests the favicon.
        is_follow_up_request = (next_path == path) | next_path.str.ends_with("/favicon.ico")
        is_media = path.str.contains(_MEDIA_REGEX)
        return is_media & (is_isolated.cast(pl.Boolean) | is_follow_up_request)

    is_isolated = pl.Series(is_after_idle[next_rows].view(np.uint8))
    return candidates["hit"].filter(
        wum.per_value(is_clicked, candidates["path"], hit_rows["path"][next_rows], is_isolated)
    )
