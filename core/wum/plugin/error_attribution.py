"""Reporting an exception as the failure of a named plugin."""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from wum.errors import PluginError, WumError
from wum.plugin import stages


@contextmanager
def attribute_errors(source: stages.Component | type[stages.Component] | str) -> Iterator[None]:
    """Re-raise exceptions as a PluginError that names `source`: a component or a plugin origin."""
    try:
        yield
    except (WumError, MemoryError):
        raise
    except Exception as error:
        name = source if isinstance(source, str) else source.name
        reason = str(error).strip().partition("\n")[0]
        location = _format_location(source, error)
        raise PluginError(f"plugin {name}{location}: {type(error).__name__}: {reason}") from error


def _format_location(source: object, error: Exception) -> str:
    """Return the innermost traceback line in the module of `source`, or else its definition."""
    file_path, line_number, module_name = source, None, ""
    if not isinstance(source, str):
        component_class = cast(type, source) if inspect.isclass(source) else type(source)
        module_name = component_class.__module__
        with suppress(OSError, TypeError):  # A class in a REPL or on a worker has no source file.
            file_path = inspect.getsourcefile(component_class)
            line_number = inspect.getsourcelines(component_class)[1]
    for frame, frame_line in traceback.walk_tb(error.__traceback__):
        frame_file = frame.f_globals.get("__file__", frame.f_code.co_filename)
        if frame_file == source or frame.f_globals.get("__name__") == module_name:
            file_path, line_number = frame_file, frame_line
    if line_number is None:
        return ""
    return (
        f" (line {line_number})" if file_path == source else f" ({file_path}, line {line_number})"
    )
