"""Measure the accuracy and CPU time of next-page prediction on every shared log.

Run as `python -m benchmarks.prediction`, with tests/ on the Python path.
"""

import logging
import time

import polars as pl

import wum
from support import LOGS, SHARED

SOURCES = {
    **{name: (f"sessions/{name}.txt.gz", "sessions") for name in ["nasa-july", "fifa"]},
    **{name: (f"logs/{name}.log.gz", None) for name in LOGS},
}
QUERY_COUNT = 20_000


def measure_cpu_time(function):
    """Return the result of `function`, and its CPU seconds on all threads."""
    start_time = time.process_time()
    return function(), time.process_time() - start_time


def measure_workspace(workspace):
    sessions = workspace.mine()["sessions"]["pages"].head(QUERY_COUNT).to_list()
    with pl.Config(float_precision=4, tbl_hide_column_data_types=True):
        print(workspace.evaluate().scores)
    workspace.table("speculation-rules")
    model, training_seconds = measure_cpu_time(workspace.model)
    _, prediction_seconds = measure_cpu_time(lambda: model.predict(sessions))
    [model_bytes] = workspace.store.db.execute(
        "SELECT total(length(parquet)) FROM model_tables"
    ).fetchone()
    query_milliseconds = 1000 * prediction_seconds / max(len(sessions), 1)
    print(
        f"Training {training_seconds:.1f} s, {model_bytes / 1e6:.1f} MB,"
        f" {query_milliseconds:.3f} ms a query"
    )


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for name, (path, log_format) in SOURCES.items():
        print(f"\n{name}", flush=True)
        with wum.Workspace(db=":memory:", format=log_format, analyses=[]) as workspace:
            workspace.ingest(SHARED / path)
            measure_workspace(workspace)
