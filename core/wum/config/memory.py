"""The memory that a run may use, and the sizes of blocks and partitions that fit in it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

MIN_MAX_MEMORY = 450 << 20

# Measured as peak resident size. docs/benchmarks.md has the method.
_BASE_BYTES = 370 << 20  # Libraries, compiled kernels and caches, before any data.
_BYTES_PER_BLOCK_BYTE = 2.5
_BYTES_PER_HIT = 180
_BYTES_PER_STORED_BYTE = 8  # The distinct strings, which the store holds compressed.

_MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES = 4 << 20, 40 << 20
_MIN_HIT_CAPACITY = 200_000

_PROCESS_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller's name, which is empty in cgroup v2: the file with the limit, and the key of
# `memory.stat` for the memory that the kernel cannot reclaim.
_CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


@dataclass(frozen=True)
class MemoryLimit:
    byte_count: int
    is_strict: bool
    """False if `byte_count` is the machine's available memory, which swap may extend."""

    @classmethod
    def from_setting(cls, max_memory: int | None) -> Self:
        """Return `max_memory` or, if it is None, what the machine and the cgroup have free."""
        if max_memory:
            return cls(max_memory, is_strict=True)
        # The rest of this process's memory may be the data of a program that imports wum.
        own_bytes = min(get_private_bytes(), _BASE_BYTES)
        limits = [cls(psutil.virtual_memory().available + own_bytes, is_strict=False)]
        limits += (cls(free + own_bytes, is_strict=True) for free in _iterate_free_cgroup_bytes())
        return min(limits, key=lambda limit: limit.byte_count)

    def compute_block_bytes(self, thread_count: int) -> int:
        """Return the size of an ingest block. Two are in memory besides one per thread."""
        block_bytes = (self.byte_count - _BASE_BYTES) / (thread_count + 2) / _BYTES_PER_BLOCK_BYTE
        return min(max(int(block_bytes), _MIN_BLOCK_BYTES), _MAX_BLOCK_BYTES)

    def compute_hit_capacity(self, stored_bytes_per_hit: float) -> int:
        """Return how many hits can be filtered at a time."""
        bytes_per_hit = _BYTES_PER_HIT + _BYTES_PER_STORED_BYTE * stored_bytes_per_hit
        return max(int((self.byte_count - _BASE_BYTES) / bytes_per_hit), _MIN_HIT_CAPACITY)


def get_private_bytes() -> int:
    """Return the resident size of this process, less the files that the kernel can load again."""
    usage = psutil.Process().memory_info()
    return int(usage.rss - getattr(usage, "shared", 0))


def _iterate_free_cgroup_bytes() -> Iterator[int]:
    """Yield the unused part of the limit of this process's cgroup and of each of its ancestors."""
    for line in _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_key = _CGROUP_FILES[controller]
        for cgroup in (Path(path), *Path(path).parents):
            directory = _CGROUP_ROOT / controller / cgroup.relative_to("/")
            # A container sees only its own cgroup, as the root. The limit `max` means none.
            with suppress(OSError, ValueError, KeyError):
                usage = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                yield int((directory / limit_file).read_text()) - int(usage[usage_key])
