"""Sampling a block for an Inferrer, and keeping the formats that it derives.

Nothing is stored. Formats come from the head of the file, which is the same in every ingest. A
later block adds a format only if that reads more and changes no value that had the right shape.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import ClassVar

import numpy as np
import polars as pl

from wum.columnar.lines import Lines
from wum.ingest.blocks import HEAD_BYTES
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.stages import Inferrer, Parser

_HEAD_LINE_COUNT = 250
_SPREAD_LINE_COUNT = 100
_RARE_LINE_COUNT = 50
_MIN_ALIGNED_SHARE = 0.95
_MAX_SAMPLE_LINE_BYTES = 16 << 10


@dataclass(frozen=True)
class InferredFormat:
    name: str
    """The name of the Inferrer."""
    text: str
    notes: tuple[str, ...]
    parser: Parser = field(compare=False)
    is_generic: ClassVar[bool] = True


@dataclass(frozen=True)
class InferenceResult:
    formats: tuple[InferredFormat, ...] = ()
    cause: str | None = None


SampleReader = Callable[[Lines, Sequence[InferredFormat]], pl.DataFrame]
"""Parses a sample for `Inferrer.infer`, with the given formats before the parsers."""


class FormatSampler:
    def __init__(self, inferrer: Inferrer, create_parser: Callable[[str], Parser]) -> None:
        self._inferrer, self._create_parser = inferrer, create_parser
        self._infer_from_head = lru_cache(maxsize=8)(self._infer_from_head_uncached)

    def infer_formats(self, lines: Lines, read_sample: SampleReader) -> InferenceResult:
        """Return the formats for the block `lines`, in the order in which to try them."""
        if _has_directives(lines):
            return InferenceResult()
        head_texts, result = self._infer_from_head(lines.head, lines.zone, read_sample)
        block_texts = _sample_texts(lines)
        if not _has_new_fields(block_texts, head_texts):
            return result
        texts = list(dict.fromkeys([*head_texts, *block_texts]))
        return self._extend_result(
            result, _build_sample(texts, lines.head, lines.zone), read_sample
        )

    def _infer_from_head_uncached(
        self, head: bytes, zone: str, read_sample: SampleReader
    ) -> tuple[list[str], InferenceResult]:
        texts = list(dict.fromkeys(split_head(head)))[:_HEAD_LINE_COUNT]
        sample = _build_sample(texts, head, zone)
        return texts, self._extend_result(InferenceResult(), sample, read_sample)

    def _extend_result(
        self, result: InferenceResult, sample: Lines, read_sample: SampleReader
    ) -> InferenceResult:
        if not len(sample):
            return result
        with attribute_errors(self._inferrer):
            inference = self._inferrer.infer(sample, partial(read_sample, sample, result.formats))
            formats = [
                InferredFormat(self._inferrer.name, text, tuple(notes), self._create_parser(text))
                for text, notes in inference.formats.items()
            ]
        return InferenceResult((*formats, *result.formats), inference.cause or result.cause)


def split_head(head: bytes) -> list[str]:
    """Return the lines of `head` that are complete and not blank."""
    texts = head.replace(b"\0", b"").decode("utf-8-sig", "backslashreplace").split("\n")
    complete_texts = texts[:-1] if len(head) >= HEAD_BYTES else texts
    return list(filter(None, (text.strip(" \r") for text in complete_texts)))


def count_fields(lines: Lines) -> int:
    """Count the fields of the first line. Files that differ in this need separate samples."""
    first_line = lines.data[lines.starts[0] : lines.ends[0]].tobytes()
    return len(re.sub(rb'"[^"]*"', b'""', first_line).split())


def _has_directives(lines: Lines) -> bool:
    """Return True if headers define the columns. A sample would separate lines from them."""
    comments = lines.take(lines.starts_with_character("#")).texts()
    return bool(lines.directives) or comments.str.contains("^#[A-Za-z-]+:").any()


def _sample_texts(lines: Lines) -> list[str]:
    """Return evenly spaced lines, and lines of distinct lengths, which include rare kinds."""
    lengths = lines.ends - lines.starts
    index_by_length = np.full(_MAX_SAMPLE_LINE_BYTES + 1, -1)
    index_by_length[lengths.clip(max=_MAX_SAMPLE_LINE_BYTES)] = np.arange(len(lines))
    rare_indexes = index_by_length[index_by_length >= 0]
    indexes = np.union1d(
        np.arange(0, len(lines), len(lines) // _SPREAD_LINE_COUNT + 1),
        rare_indexes[:: len(rare_indexes) // _RARE_LINE_COUNT + 1],
    )
    is_usable = (lengths[indexes] > 0) & (lengths[indexes] < _MAX_SAMPLE_LINE_BYTES)
    return lines.take(indexes[is_usable]).texts().to_list()


def _has_new_fields(texts: list[str], head_texts: list[str]) -> bool:
    """Return True if `texts` fill a field that is blank in `head_texts`, or have another layout."""
    head_masks: dict[int, int] = defaultdict(int)
    for pattern in set(_get_fill_patterns(head_texts)):
        head_masks[len(pattern)] |= int(pattern, 2)
    patterns = _get_fill_patterns(texts)
    aligned_patterns = [pattern for pattern in patterns if len(pattern) in head_masks]
    return len(aligned_patterns) < _MIN_ALIGNED_SHARE * len(patterns) or any(
        int(pattern, 2) & ~head_masks[len(pattern)] for pattern in set(aligned_patterns)
    )


def _get_fill_patterns(texts: list[str]) -> list[str]:
    """Return a string of bits for each line, with 0 for each blank value and 1 for any other."""
    return (
        ("x " + pl.Series(texts, dtype=pl.String))
        .str.replace_all(r'"-?"|[=:,;]-(?:[,; \t]|$)|:null', " - ")
        .str.replace_all(r'"[^"]*"', " x ")
        .str.replace_all(r"[^ \t|]{2,}|[^ \t|-]", "1")
        .str.replace_many(["-", " ", "\t", "|"], ["0", "", "", ""])
        .to_list()
    )


def _build_sample(texts: list[str], head: bytes, zone: str) -> Lines:
    return replace(Lines.of(pl.Series(texts, dtype=pl.String)), head=head, zone=zone)


def format_inference_notes(notes: Iterable[str]) -> list[str]:
    return [
        f"In the inferred format, {note}. To read it, edit the format and pass it with --format."
        for note in dict.fromkeys(notes)
    ]
