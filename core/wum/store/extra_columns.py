"""The names of the columns that stored hits have besides those of STORED."""

import json
from collections.abc import Iterable

from wum.store.database import Store

_METADATA_KEY = "extra_columns"


def get_extra_columns(store: Store, configured_names: Iterable[str] = ()) -> list[str]:
    """Return the columns that any ingest added, followed by the other `configured_names`."""
    stored_names = json.loads(store.get_metadata(_METADATA_KEY) or "[]")
    return list(dict.fromkeys([*stored_names, *configured_names]))


def add_extra_columns(store: Store, names: Iterable[str]) -> None:
    if (all_names := get_extra_columns(store, names)) != get_extra_columns(store):
        store.set_metadata(_METADATA_KEY, json.dumps(all_names))
