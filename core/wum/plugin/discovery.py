"""Importing installed plugins, and those in `plugins-dir`."""

import sys
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path

from wum.errors import SettingsError
from wum.plugin.error_attribution import attribute_errors

DIRECTORY_MODULE_PREFIX = "wum_plugin_"


def load_installed_plugins() -> Iterator[tuple[str, object]]:
    for entry_point in metadata.entry_points(group="wum"):
        package = entry_point.dist
        origin = f"{package.name} {package.version}" if package else entry_point.module
        with attribute_errors(origin):
            plugin = entry_point.load()
        yield origin, plugin


def load_directory_plugins(directory: Path | None) -> Iterator[tuple[str, object]]:
    if directory is None:
        return
    if not directory.is_dir():
        raise SettingsError(f"plugins-dir: there is no directory {directory}")
    for path in sorted(directory.absolute().glob("[!_.]*.py")):
        spec = util.spec_from_file_location(DIRECTORY_MODULE_PREFIX + path.stem, path)
        assert spec
        module = sys.modules[spec.name] = util.module_from_spec(spec)
        with attribute_errors(str(path)):
            # Not `exec_module`: its bytecode cache misses an edit within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        yield str(path), module
