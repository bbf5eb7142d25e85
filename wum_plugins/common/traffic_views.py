"""The views that count as traffic."""

import polars as pl

import wum

IS_TRAFFIC = wum.KEPT | pl.col("role").eq_missing("noise")


def extract_referrer_sites(views: pl.DataFrame) -> pl.Series:
    """Return the host of each view's referrer, without `www.`."""

    def extract_site(referrers: pl.Series) -> pl.Series:
        return wum.split_url(referrers)["host"].str.strip_prefix("www.")

    return wum.per_value(extract_site, views["referrer"])
