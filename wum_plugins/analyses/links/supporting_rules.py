"""The association rule that supports each suggested link."""

import numpy as np
import polars as pl

import wum
from wum.columnar import GAP_ID, to_list_series
from wum_plugins.analyses.links.detours import ENDPOINTS
from wum_plugins.common.itemset_search import ItemsetSearch
from wum_plugins.common.session_arrays import SessionArrays, flatten_ids

_SIDE_TYPE = pl.List(pl.List(pl.String))
_RULE_SCHEMA = pl.Schema(
    {"left": _SIDE_TYPE, "right": _SIDE_TYPE, "support": pl.Float64(), "confidence": pl.Float64()}
)


def add_unexpected_findings(links: pl.DataFrame, run: wum.Run) -> pl.DataFrame:
    """Add the best unexpected finding that supports each link.

    `A B → C D` supports a link from B to C if the link's sessions are at least half its support.
    """
    findings = _RULE_SCHEMA.to_frame()
    if "findings" in run:
        findings = run["findings"].filter("unexpected").select(_RULE_SCHEMA.names())
    page_ids = run.tables["pages"].select("page").with_row_index()
    for endpoint, side, index in [("source", "left", -1), ("target", "right", 0)]:
        findings = findings.with_columns(page=pl.col(side).list.get(index).list.get(index))
        endpoint_ids = page_ids.rename({"index": endpoint})
        findings = findings.join(endpoint_ids, "page", maintain_order="left")
    best_findings = (
        findings.join(links, ENDPOINTS, maintain_order="left")
        .filter(2 * pl.col("sessions") >= pl.col("support"))
        .unique(ENDPOINTS, keep="first")
        .select(*ENDPOINTS, "left", "right", "confidence")
    )
    links = links.join(best_findings, ENDPOINTS, "left", maintain_order="left")
    return links.with_columns(unexpected=pl.col("left").is_not_null())


def add_default_rules(links: pl.DataFrame, run: wum.Run) -> pl.DataFrame:
    """Set the rule `source → target` on the links that have no finding.

    Its support is recounted, because it may be below the mining thresholds.
    """
    sessions = run.shared(SessionArrays.from_run)
    page_names, pairs = run.tables["pages"]["page"], links.select(ENDPOINTS).to_numpy()
    itemsets = pl.concat([to_list_series(pairs[:, :1]), to_list_series(pairs)])
    single_page_sequences = to_list_series(np.arange(len(page_names))[:, None])
    search = ItemsetSearch(itemsets, single_page_sequences, len(page_names))
    source_support, pair_support = search.count_support(sessions).session_counts.reshape(2, -1)
    # Add the single-view sessions, which `sessions` omits.
    page_lists = run.tables["sessions"]["pages"]
    bounce_pages = flatten_ids(page_lists.filter(page_lists.list.len() == 1))
    bounce_counts = np.bincount(bounce_pages[bounce_pages != GAP_ID], minlength=len(page_names))
    source_support += bounce_counts[pairs[:, 0]]
    left_sides, right_sides = (
        page_names.gather(links[column]).reshape((-1, 1, 1)).cast(_SIDE_TYPE)
        for column in ENDPOINTS
    )
    return links.with_columns(
        pl.col("left").fill_null(left_sides),
        pl.col("right").fill_null(right_sides),
        pl.col("confidence").fill_null(pl.Series(pair_support / source_support)),
    )
