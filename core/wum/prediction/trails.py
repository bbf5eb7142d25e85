"""Trails, the training data of predictors: each view of a session, with its outcome."""

import polars as pl

from wum.plugin.run import Run, flatten_sessions
from wum.plugin.schemas import CLICKS

LEAVE = 0
"""The outcome that the session ends."""

GAP = 1
"""The outcome that the session continues without a known click. Also the page id of a gap."""

FIRST_PAGE = 2

# The input of `Predictor.train`. `next` is a page id, LEAVE or GAP, and null on a gap's row
# and on a view that must not be counted.
TRAILS = pl.Schema(CLICKS | {"next": pl.UInt32()})

# The output of `Predictor.predict`.
GUESSES = pl.Schema({"row": pl.UInt32(), "page": pl.UInt32(), "probability": pl.Float64()})

MIN_VISITORS = 10
"""The number of distinct visitors that a page needs before any probability is stated for it."""

_TRAINING_SHARE = 0.8

_SESSION, _PAGE = pl.col("session"), pl.col("page")

IS_LAST = _SESSION.ne_missing(_SESSION.shift(-1))
IS_RELOAD = _SESSION.eq_missing(_SESSION.shift()) & _PAGE.eq_missing(_PAGE.shift())


def build_trails(run: Run) -> pl.DataFrame:
    """Return each view's `session`, `visitor`, `page`, `inferred`, `is_last` and next `clicked`."""
    clicks = flatten_sessions(run.tables["sessions"])
    page_names = run.tables["pages"]["page"].gather(clicks["page"])
    visitors = run.tables["sessions"]["visitor"].gather(clicks["session"])
    views = clicks.select("session", "inferred", visitors, page=page_names).filter(~IS_RELOAD)
    is_click = _PAGE.is_not_null() & ~IS_LAST & ~pl.col("inferred").shift(-1)
    return views.with_columns(is_last=IS_LAST, clicked=pl.when(is_click).then(_PAGE.shift(-1)))


def split_train_test(trails: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split chronologically, with the first _TRAINING_SHARE of the sessions for training."""
    is_training = int(_TRAINING_SHARE * trails["session"].n_unique()) > _SESSION
    return trails.filter(is_training), trails.filter(~is_training)
