"""Keyed hashes of lines and identifiers.

An unkeyed hash of an address could be reversed by enumerating all addresses. So each text gets a
fast seeded hash, and all those hashes are encrypted in one AES call.
"""

from hashlib import shake_256

import numpy as np
import polars as pl
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from wum.columnar.lines import Lines, split_utf8
from wum.jit.decorators import kernel
from wum.jit.intrinsics import hash_bytes
from wum.jit.types import ByteArray, Int64Array, IntArray, UInt64Array, int64

_TOKEN_PREFIX, _TOKEN_BYTES = "hash~", 5
TOKEN_PATTERN = f"{_TOKEN_PREFIX}[0-9a-f]{{{2 * _TOKEN_BYTES}}}"
"""A regular expression for the output of `Hasher.create_tokens`."""


class Hasher:
    def __init__(self, key: bytes) -> None:
        key_material = shake_256(key).digest(24)
        self._seed = np.frombuffer(key_material[:8], "<u8")[0]
        # ECB is deterministic, which is required here: equal texts must have equal hashes.
        self._cipher = Cipher(algorithms.AES(key_material[8:]), modes.ECB())

    def hash_lines(self, lines: Lines) -> Int64Array:
        """Return an odd hash for each line. 0 is reserved for the start of an input."""
        plaintext = _build_aes_blocks(lines.data, lines.starts, lines.ends, self._seed)
        ciphertext = np.empty(plaintext.nbytes + 16, np.uint8)
        self._cipher.encryptor().update_into(plaintext.view(np.uint8).data, ciphertext.data)
        hashes: Int64Array = ciphertext[:-16].view("<i8")[::2] | 1
        return hashes

    def hash_texts(self, texts: pl.Series) -> pl.Series:
        """Return the Int64 hash of each of `texts`. Null stays null."""
        hashes = pl.Series(self.hash_lines(Lines.of(texts)))
        return hashes.scatter(texts.is_null().arg_true(), None)

    def create_tokens(self, texts: pl.Series) -> pl.Series:
        """Return a URL-safe hash, such as `hash~3fa9c1d2e0`, for each of the non-null `texts`."""
        # The suffix keeps a token from revealing the `address` or `user` hash of the same text.
        hashes = self.hash_lines(Lines.of(texts + "\n")).astype(">i8")
        digits = hashes.view(np.uint8).reshape(-1, 8)[:, :_TOKEN_BYTES].tobytes().hex().encode()
        return _TOKEN_PREFIX + split_utf8(digits, np.arange(1, len(texts) + 1) * 2 * _TOKEN_BYTES)


@kernel
def _build_aes_blocks(
    data: ByteArray, starts: IntArray, ends: IntArray, seed: np.uint64
) -> UInt64Array:
    """Return a 16-byte block for each line: its seeded hash, padded with zeros."""
    blocks = np.empty(2 * len(starts), np.uint64)
    for line in range(len(starts)):
        blocks[2 * line] = hash_bytes(data, int64(starts[line]), int64(ends[line]), seed)
        blocks[2 * line + 1] = 0
    return blocks
