"""Glob expansion that terminates on symlink cycles and reports the directories that it cannot list.

`glob.glob` does neither. As in a shell, wildcards skip names that start with a dot.
"""

import errno
import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path

from wum.errors import WumError


class FileFinder:
    """Finds regular files, and collects in `errors` the cause for each inaccessible path."""

    def __init__(self) -> None:
        self.errors: dict[Path, str] = {}

    def expand_pattern(self, pattern: str) -> list[Path]:
        """Return the existing paths that match `pattern`, in which `**` spans directories."""
        paths = [Path()]
        for part in Path(pattern).parts:
            if part == "**":
                paths = list(self._walk_tree(paths))
            elif any(wildcard in part for wildcard in "*?["):
                paths = [child for path in paths for child in self._list_directory(path, part)]
            else:
                paths = [path / part for path in paths]
        return [path for path in paths if self.get_status(path)]

    def find_files(self, roots: Iterable[Path]) -> list[Path]:
        """Return the regular files among `roots` and at any depth below them."""
        return [path for path in self._walk_tree(roots) if self.get_status(path) and path.is_file()]

    def get_status(self, path: Path) -> os.stat_result | None:
        """Return the status of the target of `path`, or None if it is absent or inaccessible."""
        try:
            return path.stat()
        except OSError as error:
            if error.errno == errno.ENOENT and path.is_symlink():
                self.errors[path] = "it is a symlink whose target does not exist"
            elif error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                self.errors[path] = str(error.strerror)
            return None

    def _walk_tree(self, roots: Iterable[Path]) -> Iterator[Path]:
        """Yield `roots` and their descendants, listing each directory once."""
        visited: set[Path] = set()
        # Each path is paired with its resolved ancestors. A symlink to one of them is a cycle.
        stack = [(root, frozenset[Path]()) for root in reversed(list(roots))]
        while stack:
            path, ancestors = stack.pop()
            if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises PermissionError.
                yield path
            elif (target := path.resolve()) not in visited and target not in ancestors:
                if target == target.parent:
                    raise WumError(f"refusing to search the whole file system, from {path}")
                visited.add(target)
                yield path
                ancestors = ancestors.union(target.parents)
                stack += [(child, ancestors) for child in reversed(self._list_directory(path))]

    def _list_directory(self, directory: Path, pattern: str = "*") -> list[Path]:
        if not self.get_status(directory) or not directory.is_dir():
            return []
        try:
            children = sorted(directory.iterdir())
        except OSError as error:
            self.errors[directory] = f"the directory cannot be listed: {error.strerror}"
            return []
        return [
            child
            for child in children
            if fnmatch(child.name, pattern) and (pattern[0] == "." or child.name[0] != ".")
        ]
