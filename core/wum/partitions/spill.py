"""Partitions that stay in temporary files, so that only those in use take memory."""

import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from wum.columnar.dictionary_encoding import Coded
from wum.columnar.frames import add_missing_columns, drop_null_columns
from wum.columnar.threads import get_thread_count, map_in_batches
from wum.errors import WumError
from wum.partitions.executors import Partitions, Result
from wum.partitions.partition import Partition, Step, apply_steps
from wum.partitions.shuffle import merge_chunks
from wum.partitions.spool import Spool

_BATCH_TASKS_PER_THREAD = 4


@contextmanager
def create_spill_directory() -> Iterator[Path]:
    # If TMPDIR is unusable, `tempfile` falls back to a directory that may be RAM-backed.
    parent_directory = os.environ.get("TMPDIR") or tempfile.gettempdir()
    try:
        with tempfile.TemporaryDirectory(
            "", "wum-", parent_directory, ignore_cleanup_errors=True
        ) as path:
            yield Path(path)
    except OSError as error:
        raise WumError(
            f"cannot spill hits to {parent_directory}: {error.strerror}."
            " Set TMPDIR to a directory with enough free space."
        ) from None


class DiskPartitions(Partitions):
    def __init__(
        self, chunk_lists: Iterable[list[bytes]], partition_count: int, directory: Path
    ) -> None:
        """Each of `chunk_lists` has one chunk for each partition."""
        super().__init__()
        self._directory = directory
        self._partitions = [_SpilledPartition(directory / str(i)) for i in range(partition_count)]
        for chunks in chunk_lists:
            for partition, chunk in zip(self._partitions, chunks, strict=True):
                partition.add_chunk(chunk)

    def create_result_list(self) -> Spool:
        return Spool(self._directory)

    def _run_steps(
        self, steps: list[Step], function: Callable[[Partition], Result]
    ) -> Iterator[Result]:
        return map_in_batches(
            lambda partition: function(partition.update(steps)),
            self._partitions,
            _BATCH_TASKS_PER_THREAD * get_thread_count(),
        )


class _SpilledPartition:
    """Unsorted chunks until the first `update`, and after it one file for each column."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self._chunk_path, self._chunk_sizes = directory / "chunks", list[int]()
        self._chunk_path.touch()
        self._hits, self._views = (_SpilledFrame(directory / name) for name in ("hits", "views"))

    def add_chunk(self, chunk: bytes) -> None:
        with self._chunk_path.open("ab") as file:
            self._chunk_sizes.append(file.write(chunk))

    def update(self, steps: list[Step]) -> Partition:
        """Apply `steps`, save the columns that they changed, and return the result."""
        if self._chunk_path.exists():
            with self._chunk_path.open("rb") as file:
                partition = merge_chunks([file.read(size) for size in self._chunk_sizes])
            self._chunk_path.unlink()
        else:
            partition = Partition.from_sorted(self._hits.load(), self._views.load())
        updated_partition = apply_steps(steps, partition)
        self._hits.save(updated_partition.hits, partition.hits)
        self._views.save(updated_partition.views, partition.views)
        return updated_partition


class _SpilledFrame:
    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self._directory, self._schema, self._height = directory, pl.Schema(), 0
        self._paths: dict[str, Path] = {}
        """The file of each column that has a value."""

    def save(self, frame: pl.DataFrame, loaded_frame: pl.DataFrame) -> None:
        """Write the columns of `frame` that have no file, or that differ from `loaded_frame`."""
        old_paths, self._paths = self._paths, {}
        for column in drop_null_columns(frame):
            name = column.name
            if name in old_paths and column.equals(loaded_frame[name], check_dtypes=True):
                self._paths[name] = old_paths.pop(name)
                continue
            # Polars' own format would look up the text of every row again when it is read.
            is_text = column.dtype == pl.Categorical
            data = Coded.from_series(column).downcast_codes() if is_text else column
            with tempfile.NamedTemporaryFile(dir=self._directory, delete=False) as file:
                pickle.dump(data, file, pickle.HIGHEST_PROTOCOL)
            self._paths[name] = Path(file.name)
        for path in old_paths.values():
            path.unlink()
        self._schema, self._height = frame.schema, frame.height

    def load(self) -> pl.DataFrame:
        columns = [_read_column(path) for path in self._paths.values()]
        return add_missing_columns(columns, self._schema, self._height)


def _read_column(path: Path) -> pl.Series:
    with path.open("rb") as file:
        column: pl.Series | Coded = pickle.load(file)
    return column.decode_rows() if isinstance(column, Coded) else column
