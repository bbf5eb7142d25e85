"""Reading one source from its checkpoint."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import BinaryIO

from wum.ingest.blocks import HEAD_BYTES, Block, BlockReader
from wum.ingest.checkpoints import Checkpoint, CheckpointTable, FileSignature
from wum.ingest.dispatch import ParserDispatcher
from wum.ingest.sources import InputError, NoLogError, Source, TextStream, open_raw, open_text
from wum.output.console import log

HITS_EXPORT = re.compile(
    rb'time,visitor,method,host,|\[?{"time":"[^"]*","visitor":"?-?\d+"?,"method":'
)


class SourceReader:
    """Reads ahead of the writer. Errors and the checkpoint are deferred to `finalize_source`."""

    def __init__(
        self,
        source: Source,
        dispatcher: ParserDispatcher,
        checkpoints: CheckpointTable,
        advance_progress: Callable[[int], None],
        block_bytes: int,
    ) -> None:
        self.source, self.dispatcher, self.checkpoint = source, dispatcher, Checkpoint()
        self.is_cancelled = False
        self.known_line_count = 0
        """The number of leading lines yielded that an earlier ingest read from another file."""
        self._checkpoints, self._advance_progress = checkpoints, advance_progress
        self._block_bytes = block_bytes
        self._error: InputError | None = None
        self._is_truncated = False
        self._final_state: tuple[Checkpoint, FileSignature, bool] | None = None
        self._blocks, self._peeked_blocks = self._generate_blocks(), deque[Block]()

    def peek_blocks(self) -> Iterator[Block]:
        """Yield blocks that `read_blocks` will yield again."""
        for block in self._blocks:
            self._peeked_blocks.append(block)
            yield block

    def read_blocks(self) -> Iterator[Block]:
        while self._peeked_blocks:
            yield self._peeked_blocks.popleft()
        yield from self._blocks

    def finalize_source(self, last_fingerprint: int) -> None:
        """Raise a deferred error, or save the checkpoint. Call it after storing every block."""
        if self._error:
            raise self._error
        if self._is_truncated:
            log.warning("%s is truncated. The rest is read once it is complete.", self.source.name)
        if self._final_state:
            checkpoint, signature, is_resumable = self._final_state
            checkpoint = replace(checkpoint, last_fingerprint=last_fingerprint)
            self._checkpoints.save_checkpoint(checkpoint, signature, is_resumable)

    def _generate_blocks(self) -> Iterator[Block]:
        try:
            with open_raw(self.source) as raw_file:
                if self.source.path:
                    yield from self._resume_file(raw_file)
                else:
                    yield from self._read_stream(raw_file, b"")
        except InputError as error:
            self._error = error

    def _resume_file(self, raw_file: BinaryIO) -> Iterator[Block]:
        file_size = raw_file.seek(0, 2)
        self.checkpoint = self._checkpoints.claim_checkpoint(raw_file, file_size) or self.checkpoint
        offset = self.checkpoint.offset
        self._advance_progress(offset)
        if offset < file_size:
            raw_file.seek(0)
            head = raw_file.read(HEAD_BYTES) if offset else b""
            raw_file.seek(offset)
            yield from self._read_stream(raw_file, head)

    def _count_known_lines(self, block: Block, buffer_offset: int) -> None:
        known_bytes = self._checkpoints.count_known_bytes(block.lines.head) - buffer_offset
        self.known_line_count += int(block.lines.starts.searchsorted(known_bytes))

    def _open_text(self, raw_file: BinaryIO) -> AbstractContextManager[TextStream]:
        return open_text(raw_file)

    def _read_stream(self, raw_file: BinaryIO, head: bytes) -> Iterator[Block]:
        with self._open_text(raw_file) as stream:
            block_reader = BlockReader(stream, head, self.checkpoint.directives, self._block_bytes)
            reported_bytes = 0
            for block in block_reader:
                if not self.source.is_explicit and HITS_EXPORT.match(block.lines.head):
                    raise NoLogError("it is wum's own export of hits, which is read only if named")
                self._count_known_lines(block, self.checkpoint.offset + block_reader.buffer_offset)
                yield block
                self._advance_progress(stream.raw.byte_count - reported_bytes)
                reported_bytes = stream.raw.byte_count
                if self.is_cancelled:
                    return
        self._is_truncated = block_reader.is_truncated
        consumed_bytes = (
            block_reader.complete_bytes if stream.is_resumable else stream.raw.byte_count
        )
        offset = self.checkpoint.offset + consumed_bytes
        if self.source.path and offset and not block_reader.is_truncated:
            checkpoint = replace(self.checkpoint, offset=offset, directives=block_reader.directives)
            signature = self._checkpoints.compute_signature(raw_file, offset)
            self._final_state = checkpoint, signature, stream.is_resumable
