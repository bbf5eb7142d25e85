"""Caching of trained models in the store, as Parquet.

A model's rows reference the run's oldest session, so replacing or pruning the run deletes them.
"""

from collections.abc import Callable

import polars as pl

from wum.output.console import log, show_progress
from wum.plugin.registry import PREDICTORS, Registry
from wum.prediction.model import Model
from wum.prediction.trails import build_trails
from wum.store.database import Store, StoreWriteError
from wum.store.hit_codec import to_parquet
from wum.store.runs import RunTable, compute_digest

_PAGES_TABLE = ""  # Cannot collide with a predictor's table names.
_FORMAT = 2  # The version of the layout of _PAGES_TABLE.

_OLDEST_SESSION_SQL = "SELECT run, id FROM sessions WHERE run = ? ORDER BY id LIMIT 1"
_DELETE_MODELS_SQL = (
    "DELETE FROM model_tables WHERE predictor = ? AND run IN"
    " (SELECT other.id FROM runs JOIN runs AS other USING (host, segment) WHERE runs.id = ?)"
)
_MODEL_SQL = "SELECT name, parquet FROM model_tables WHERE run = ? AND oldest = ? AND stamp = ?"


def load_or_train_model(
    store: Store, registry: Registry, predictor_name: str, select_run_id: Callable[[], int]
) -> Model:
    predictor = registry.create_component(PREDICTORS, predictor_name)
    source_key = registry.registrations[predictor_name].cache_key
    cache_key = compute_digest([predictor_name, predictor.model_dump(), source_key, _FORMAT])
    with store.read_transaction():
        run = RunTable(store).get_run(run_id := select_run_id())
        oldest_session_key = store.db.execute(_OLDEST_SESSION_SQL, [run_id]).fetchone()
        if oldest_session_key and (
            rows := store.db.execute(_MODEL_SQL, [*oldest_session_key, cache_key]).fetchall()
        ):
            tables = {
                table_name: pl.read_parquet(parquet).rechunk() for table_name, parquet in rows
            }
            pages, visitor_counts = tables.pop(_PAGES_TABLE)
            return Model(predictor, pages, visitor_counts, tables)
        trails = build_trails(run)
    with show_progress("Training"):
        model = Model.train(predictor, trails)
    if model.pages.is_empty():
        log.info("Nothing to predict from: the latest run has no sessions.")
        return model
    try:
        _save_model(store, model, oldest_session_key, cache_key)
    except (OSError, StoreWriteError) as error:
        log.info("Could not store the model, so it will be trained again next time: %s", error)
    return model


def _save_model(
    store: Store, model: Model, oldest_session_key: tuple[int, int], cache_key: str
) -> None:
    pages = pl.DataFrame([model.pages, model.visitor_counts])
    name, tables = model.predictor.name, {**model.tables, _PAGES_TABLE: pages}
    run_id, _ = oldest_session_key
    with store.update_transaction():
        if store.db.execute(_OLDEST_SESSION_SQL, [run_id]).fetchone() != oldest_session_key:
            return  # The run was replaced or pruned during training.
        store.db.execute(_DELETE_MODELS_SQL, [name, run_id])
        store.db.conn.executemany(
            "INSERT INTO model_tables VALUES (?, ?, ?, ?, ?, ?)",
            [
                (*oldest_session_key, name, cache_key, table_name, to_parquet(rows))
                for table_name, rows in tables.items()
            ],
        )
