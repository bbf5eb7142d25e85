"""The offset at which reading stopped in each file.

A checkpoint saves time, and shows that pruned lines were read before. Without one, `Deduplicator`
still detects every stored line.
"""

import json
import secrets
from dataclasses import dataclass, field
from typing import BinaryIO

from xxhash import xxh3_64_intdigest

from wum.store.database import Store

_HEAD_BYTES = 4 << 10
_TAIL_BYTES = 64 << 10


@dataclass(frozen=True)
class Checkpoint:
    origin: int = field(default_factory=lambda: secrets.randbits(63))
    offset: int = 0
    last_fingerprint: int = 0
    """The fingerprint of the line before `offset`."""
    directives: tuple[str, ...] = ()


@dataclass(frozen=True)
class FileSignature:
    """Hashes of a file's first bytes, and of the bytes before a checkpoint's offset."""

    head_hash: int
    tail_hash: int


class CheckpointTable:
    """Stores checkpoints by file signature, so that a renamed file keeps its checkpoint."""

    def __init__(self, store: Store, seed: int) -> None:
        self._db, self._seed = store.db, seed
        self._resumed_origins: set[int] = set()
        query = "SELECT head, max(offset) FROM bookmarks WHERE resumable GROUP BY head"
        is_pruned = store.get_metadata("sealed_before") is not None
        self._offsets_by_head: dict[int, int] = dict(self._db.execute(query)) if is_pruned else {}
        self._head_sizes = {min(size, _HEAD_BYTES) for size in self._offsets_by_head.values()}

    def claim_checkpoint(self, file: BinaryIO, file_size: int) -> Checkpoint | None:
        """Return the checkpoint of `file`, unless another file has resumed from it.

        The new lines of that other file may not be stored yet.
        """
        rows = self._db.execute(
            "SELECT origin, offset, previous, directives, tail FROM bookmarks"
            " WHERE head = ? AND (offset = ? OR resumable AND offset < ?) ORDER BY offset DESC",
            [self._hash_range(file, 0, _HEAD_BYTES), file_size, file_size],
        )
        for origin, offset, last_fingerprint, directives, tail_hash in rows.fetchall():
            if origin not in self._resumed_origins and tail_hash == self._hash_tail(file, offset):
                if offset < file_size:
                    self._resumed_origins.add(origin)
                return Checkpoint(origin, offset, last_fingerprint, tuple(json.loads(directives)))
        return None

    def count_known_bytes(self, head: bytes) -> int:
        """Return how many bytes earlier ingests read of the decompressed text starting with `head`.

        The result is 0 if the store was never pruned, because those lines are still stored.
        """
        hashes = (self._hash_bytes(head[:size]) for size in self._head_sizes)
        return max((self._offsets_by_head.get(head_hash, 0) for head_hash in hashes), default=0)

    def compute_signature(self, file: BinaryIO, offset: int) -> FileSignature:
        return FileSignature(self._hash_range(file, 0, _HEAD_BYTES), self._hash_tail(file, offset))

    def save_checkpoint(
        self, checkpoint: Checkpoint, signature: FileSignature, is_resumable: bool
    ) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO bookmarks VALUES (?, ?, ?, ?, ?, ?, ?)",
            [
                checkpoint.origin,
                signature.head_hash,
                checkpoint.offset,
                signature.tail_hash,
                is_resumable,
                checkpoint.last_fingerprint,
                json.dumps(checkpoint.directives),
            ],
        )

    def _hash_tail(self, file: BinaryIO, offset: int) -> int:
        return self._hash_range(file, max(0, offset - _TAIL_BYTES), offset)

    def _hash_range(self, file: BinaryIO, start: int, end: int) -> int:
        file.seek(start)
        return self._hash_bytes(file.read(end - start))

    def _hash_bytes(self, data: bytes) -> int:
        return xxh3_64_intdigest(data, self._seed) >> 1
