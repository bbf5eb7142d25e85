"""Detecting whether an existing file is an access log."""

import re
from contextlib import suppress
from pathlib import Path

from wum.config.settings import Settings
from wum.errors import SettingsError
from wum.ingest.archives import is_archive
from wum.ingest.blocks import BlockReader
from wum.ingest.dispatch import ParserDispatcher
from wum.ingest.reader import HITS_EXPORT
from wum.ingest.sources import InputError, Source, open_raw, open_text
from wum.output.files import has_content
from wum.plugin.registry import Registry

_EVENTS_EXPORT = re.compile(
    rb'user_id,session_id,event,timestamp\n|\[?{"user_id":[^,]+,"session_id":[^,]+,"event":'
)


def refuse_log_as_output(path: Path, settings: Settings, registry: Registry) -> None:
    """Raise SettingsError if the first block of `path` has a request that wum did not export."""
    if not has_content(path):
        return
    if is_archive(path):
        raise SettingsError(f"the output would overwrite the archive {path}")
    detection_settings = settings.model_copy(update={"format": None})
    with suppress(InputError), open_raw(Source(str(path), path)) as file, open_text(file) as stream:
        block = next(iter(BlockReader(stream)), None)
        if not block or any(p.match(block.lines.head) for p in (HITS_EXPORT, _EVENTS_EXPORT)):
            return
        for candidate in (settings, detection_settings):
            result = ParserDispatcher.from_settings(candidate, registry).parse(block.lines)
            if result.format_counts and not result.is_ready_made:
                raise SettingsError(f"the output would overwrite the log {path}")
