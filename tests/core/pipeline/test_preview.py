"""Previews of a labeller, and of a store that spills to disk."""

import os
from pathlib import Path

import polars as pl
import pytest

import wum
from support import make_visit, run_wum, to_stream

LOG = [make_visit(visitor, "/a", f"/items/{visitor}", start=visitor) for visitor in range(30)]


class ItemLabeller(wum.Labeller):
    name = "items"

    def label(self, hits):
        is_item = pl.col("path").cat.starts_with("/items/")
        return hits.select(page=pl.when(is_item).then(pl.lit("/items/*")))


@pytest.mark.parametrize("partition_hits", [20, 1000], ids=["disk", "memory"])
def test_a_labeller_preview_counts_the_renamed_hits(tmp_cwd, partition_hits):
    with wum.Workspace(extra_plugins=[ItemLabeller], partition_hits=partition_hits) as workspace:
        workspace.ingest(to_stream(LOG))
        preview = workspace.preview("items")
    assert (preview.verb, preview.row_count, preview.visitor_count) == ("rename", 30, 30)
    assert preview.pages.select("page", "rows").rows() == [("/items/*", 30)]
    assert preview.pages["path"].item().startswith("/items/")


def test_the_preview_command_gives_the_same_counts_when_it_spills(workspace):
    workspace.ingest(to_stream(LOG))
    in_memory_result = run_wum("preview", "static")
    assert "static would drop 60 requests for 1 page, from 30 visitors" in in_memory_result.stderr

    Path("wum.toml").write_text("partition-hits = 20")
    environment = os.environ | {"TMPDIR": str(Path("spill").resolve())}
    assert "cannot spill hits" in run_wum("preview", "static", env=environment).stderr
    Path("spill").mkdir()
    spilled_result = run_wum("preview", "static", env=environment)
    assert (spilled_result.returncode, spilled_result.stderr) == (0, in_memory_result.stderr)
    assert "/logo.png" in spilled_result.stdout


def test_a_labeller_preview_leaves_out_the_renames_of_other_labellers(tmp_cwd):
    plugin_options = {"groups": {"patterns": ["/a*"]}}
    with wum.Workspace(extra_plugins=[ItemLabeller], plugins=plugin_options) as workspace:
        workspace.ingest(to_stream(LOG))
        assert workspace.preview("items").pages["page"].to_list() == ["/items/*"]
