"""`wum.testing.check` on a component that requires another plugin's column."""

import polars as pl
import pytest

import wum
from wum import testing


class DepthLabeller(wum.Labeller):
    """Counts the slashes in each path."""

    name = "depth"
    provides = ("depth",)

    def label(self, hits):
        return hits.select(depth=pl.col("path").cast(pl.String).str.count_matches("/"))


class DepthFilter(wum.HitFilter):
    """Drops deep paths."""

    name = "shallow"
    requires = ("depth",)

    def keep(self, hits):
        return pl.col("depth") < 3


def test_check_runs_the_providers_before_the_component():
    testing.check(DepthFilter, DepthLabeller)
    with pytest.raises(wum.WumError, match="no selected filter provides"):
        testing.check(DepthFilter)
