"""A list whose items wait in a temporary file until they are read."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any


class Spool:
    """Like a list, for `append` and iteration. Its file has no name, and is deleted with it."""

    def __init__(self, directory: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._loaders: list[Callable[[], Any]] = []
        weakref.finalize(self, self._file.close)

    def append(self, item: Any) -> None:
        try:
            data = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError, TypeError):  # A plugin may return anything.
            self._loaders.append(lambda: item)
            return
        self._loaders.append(partial(_load_item, self._file, self._file.seek(0, 2)))
        self._file.write(data)

    def __iter__(self) -> Iterator[Any]:
        return (load_item() for load_item in self._loaders)


def _load_item(file: Any, offset: int) -> Any:
    file.seek(offset)
    return pickle.load(file)
