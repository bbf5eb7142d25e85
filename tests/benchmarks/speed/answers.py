"""Compare the store in the current directory with each peer's result."""

import json
import math
import re
import sqlite3
from contextlib import closing

import polars as pl

import wum

_STATUS = pl.col("status")
_ANALOG_STATUS_CLASSES = {
    "Successful requests": _STATUS.is_between(200, 299) | (_STATUS == 304),
    "Redirected requests": _STATUS.is_between(300, 399) & (_STATUS != 304),
    "Failed requests": _STATUS >= 400,
}


def query_store(query):
    with closing(sqlite3.connect("wum.db")) as db:
        return db.execute(query).fetchone()[0]


def _sum_over_hits(*expressions):
    with wum.Workspace() as workspace:
        return pl.concat(hits.select(*expressions).sum() for hits in workspace.hits()).sum().row(0)


def check_goaccess(report_path):
    line_count = json.loads(report_path.read_text())["general"]["total_requests"]
    # GoAccess counts a line of over 4 KiB as several.
    assert 0 <= line_count - query_store("SELECT sum(lines) FROM ledger") < line_count / 10_000


def check_analog(report_path):
    """Compare request counts per status class. The difference must be Analog's corrupt lines."""
    summary = re.findall(r'gensumtitle">([^<]+):</span> ([\d,]+)', report_path.read_text("latin-1"))
    peer_result = {title: int(count.replace(",", "")) for title, count in summary}
    wum_result = _sum_over_hits(
        *(predicate.alias(title) for title, predicate in _ANALOG_STATUS_CLASSES.items())
    )
    missing_counts = [
        count - peer_result[title]
        for title, count in zip(_ANALOG_STATUS_CLASSES, wum_result, strict=True)
    ]
    assert min(missing_counts) >= 0
    assert (
        sum(missing_counts) == peer_result.get("Corrupt logfile lines", 0) < sum(wum_result) / 1000
    )


def check_webalizer(history_path):
    """Compare the hit count, status 200 count and KiB sent, summed over the monthly rows."""
    months = [line.split() for line in history_path.read_text().splitlines()[1:]]
    peer_hit_count, peer_status_200_count, kibibytes = (
        sum(int(month[index]) for month in months) for index in (2, 3, 5)
    )
    hit_count, status_200_count, sent_bytes = _sum_over_hits(
        pl.repeat(1, pl.len()), _STATUS == 200, pl.col("bytes")
    )
    assert (hit_count, status_200_count) == (peer_hit_count, peer_status_200_count)
    assert abs(sent_bytes / 1024 - kibibytes) < 1


def check_pyfim(totals_path):
    assert totals_path.read_text().strip() == query_store(
        "SELECT count(*) || ' ' || sum(support) FROM rules"
    )


def check_mlxtend(rules_path):
    """Compare the support, confidence and lift of every rule."""
    with wum.Workspace() as workspace:
        tables = dict(workspace.latest().tables)
    page_names = tables["pages"]["page"].to_list()
    sequences = [
        tuple(page_names[page] for page in page_ids)
        for page_ids in tables["sequences"]["pages"].to_list()
    ]
    rows = tables["rules"].select("left", "right", "support", "confidence", "lift").rows()
    wum_result = {
        tuple(frozenset(sequences[sequence_id] for sequence_id in side) for side in row[:2]): row[
            2:
        ]
        for row in rows
    }
    peer_result = {
        tuple(frozenset(map(tuple, side)) for side in row[:2]): row[2:]
        for row in map(json.loads, rules_path.read_text().splitlines())
    }
    assert rows
    assert len(wum_result) == len(rows)
    assert wum_result.keys() == peer_result.keys()
    assert all(
        all(map(math.isclose, scores, peer_result[rule])) for rule, scores in wum_result.items()
    )
