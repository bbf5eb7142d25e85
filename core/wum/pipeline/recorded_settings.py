"""The settings as a run records them."""

from typing import Any

import polars as pl

from wum.config.settings import MiningSettings, Settings
from wum.net.hashing import Hasher
from wum.store.database import Store


def get_recorded_settings(settings: Settings, store: Store) -> dict[str, Any]:
    """Return the MiningSettings as JSON values, with a keyed hash for each excluded address."""
    values = settings.dump_group(MiningSettings)
    if addresses := values["exclude_addresses"]:
        hashes = Hasher(store.get_key()).hash_texts(pl.Series(addresses))
        values["exclude_addresses"] = [f"hashed:{value % 2**64:016x}" for value in hashes]
    return values
