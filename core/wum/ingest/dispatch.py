"""Dispatching each line to the parser that accepts it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Self, cast

import numpy as np
import polars as pl

from wum.columnar.arrays import to_integer_array
from wum.columnar.dictionary_encoding import Coded, CodedFrame, FrameColumn
from wum.columnar.lines import PADDING, Lines
from wum.config.defaults import FORMAT_STRING_PARSER
from wum.config.settings import Settings
from wum.ingest.inference import FormatSampler, InferenceResult, InferredFormat, split_head
from wum.ingest.line_scanner import MAX_LINE_BYTES
from wum.jit.types import BoolArray, ByteArray, IntArray, UInt32Array
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.notes import HEADER
from wum.plugin.registry import PARSERS, Registry
from wum.plugin.schemas import PARSED, TEXT, conform_frame, extend_schema, validate_columns
from wum.plugin.stages import Envelope, Inferrer, Parser
from wum.store.hit_batches import LineType, to_microseconds

_MIN_TIME, _MAX_TIME = (to_microseconds(datetime(year, 1, 1, tzinfo=UTC)) for year in (1990, 2100))
_FAULT_SCHEMA = {name: PARSED[name] for name in ("line", "fault")}


@dataclass(frozen=True)
class ParseResult:
    requests: CodedFrame
    """Rows of PARSED without a fault, in line order. All but `line` and `time` are encoded."""
    faults: pl.DataFrame
    """The `line` and `fault` of each unreadable line."""
    line_types: ByteArray
    """The LineType of each line."""
    format_counts: Counter[str]
    """The number of requests that each parser read."""
    is_ready_made: bool
    payloads: list[tuple[IntArray, Lines]]
    """For each envelope, the indexes of its lines and their unwrapped text."""
    inferred_formats: list[InferredFormat]
    """The inferred formats that read some line."""
    is_final: BoolArray
    """Whether each line was read by a parser that is not generic, or is a header."""


class ParserDispatcher:
    """Tries the formats that `sampler` infers, and then `parsers`.

    The formats of `parsers` are mutually exclusive, so their order only affects speed.
    """

    def __init__(
        self,
        parsers: list[Parser | Envelope],
        timezone: str,
        is_detecting: bool,
        sampler: FormatSampler | None = None,
        has_all_parsers: bool = True,
    ) -> None:
        self._parsers, self._timezone, self._is_detecting = parsers, timezone, is_detecting
        self._sampler, self._has_all_parsers = sampler, has_all_parsers
        self._recent_counts: Counter[str] = Counter()

    @classmethod
    def from_settings(
        cls, settings: Settings, registry: Registry, is_explicit: bool = True
    ) -> Self:
        """Select the parsers for a source. `is_explicit` is as in `Source`."""

        def create_inferred_parser(text: str) -> Parser:
            parser = registry.create_component(
                PARSERS, FORMAT_STRING_PARSER, format=text, dialect=None
            )
            return cast(Parser, parser)

        components = [registry.create_component(PARSERS, name) for name in settings.formats]
        if settings.format is None:
            is_detecting = True
            components = [
                c for c in components if is_explicit or getattr(c, "is_read_in_directories", True)
            ]
        else:
            requested = (
                registry.create_component(PARSERS, FORMAT_STRING_PARSER, format=settings.format)
                if any(marker in settings.format for marker in ("%", "$", ".conf"))
                else registry.create_component(PARSERS, settings.format.lower())
            )
            # A requested parser may be in any envelope, and a requested envelope around any parser.
            is_detecting = isinstance(requested, Envelope)
            others = [c for c in components if isinstance(c, Envelope) != is_detecting]
            components = [requested, *others]
        parsers = [c for c in components if not isinstance(c, Inferrer)]
        inferrers = [c for c in components if isinstance(c, Inferrer)]
        sampler = FormatSampler(inferrers[0], create_inferred_parser) if inferrers else None
        return cls(parsers, settings.log_timezone, is_detecting, sampler)

    @cached_property
    def multi_file_dispatcher(self) -> "ParserDispatcher":
        """A dispatcher with only the parsers that accept concatenated files."""
        parsers = [p for p in self._parsers if isinstance(p, Envelope) or p.joins_files]
        return ParserDispatcher(
            parsers, self._timezone, self._is_detecting, self._sampler, has_all_parsers=False
        )

    @cached_property
    def _payload_dispatcher(self) -> "ParserDispatcher":
        parsers: list[Parser | Envelope] = [p for p in self._parsers if isinstance(p, Parser)]
        return ParserDispatcher(
            parsers, self._timezone, self._is_detecting, self._sampler, self._has_all_parsers
        )

    def parse(self, lines: Lines) -> ParseResult:
        lines = replace(lines, zone=self._timezone, is_detecting=self._is_detecting)
        if self._sampler and len(lines):
            return self._dispatch(lines, self._sampler.infer_formats(lines, self._read_sample))
        return self._dispatch(lines, InferenceResult())

    def _read_sample(self, sample: Lines, formats: Sequence[InferredFormat]) -> pl.DataFrame:
        sample = replace(sample, is_detecting=self._is_detecting)
        result = self._dispatch(sample, InferenceResult(tuple(formats)))
        is_final = result.is_final
        if not self._has_all_parsers:  # A missing parser may read the unreadable lines.
            is_final = is_final | (result.line_types == LineType.UNREADABLE.value)
        rows = pl.DataFrame({"is_final": is_final}).with_row_index("line")
        return rows.join(result.requests.to_frame(PARSED), "line", "left", maintain_order="left")

    def _dispatch(self, lines: Lines, inference: InferenceResult) -> ParseResult:
        lengths = lines.ends - lines.starts
        line_types = np.full(len(lines), LineType.UNREADABLE, np.uint8)
        line_types[lengths == 0] = LineType.BLANK
        pending_indexes = np.flatnonzero((lengths > 0) & (lengths <= MAX_LINE_BYTES))
        format_counts: Counter[str] = Counter()
        payloads, is_wrapped = [], np.ones(len(lines), bool)
        requests, faults, is_ready_made = [], {}, False
        inferred_formats, is_generic = [], np.zeros(len(lines), bool)
        parsers = sorted(self._parsers, key=lambda parser: -self._recent_counts[parser.name])
        for candidate in [*inference.formats, *parsers]:
            if not len(pending_indexes):
                break
            parser = candidate.parser if isinstance(candidate, InferredFormat) else candidate
            pending_lines = (
                lines.take(pending_indexes) if len(pending_indexes) < len(lines) else lines
            )
            with attribute_errors(parser):
                if isinstance(parser, Envelope):
                    wrapped_indexes, payload = _unwrap_lines(parser, pending_lines)
                    payloads.append((pending_indexes[wrapped_indexes], payload))
                    payload_result = self._payload_dispatcher.parse(payload)
                    inferred_formats += payload_result.inferred_formats
                    rows = _concat_payload_rows(payload_result, wrapped_indexes)
                else:
                    rows = _run_parser(parser, pending_lines)
                if not rows.height:
                    continue
                indexes = pending_indexes.take(get_line_indexes(rows))
            rows = rows.with_columns(line=pl.Series(indexes.astype(np.uint32)))
            if not (is_valid := rows.get_coded("fault").is_null()).all():
                faults[candidate.name] = rejected_rows = rows.to_frame(_FAULT_SCHEMA).filter(
                    ~is_valid
                )
                line_types[rejected_rows.filter(fault=HEADER)["line"].to_numpy()] = LineType.HEADER
                rows, indexes = rows[np.flatnonzero(is_valid)].compact(), indexes[is_valid]
            line_types[indexes] = LineType.HIT
            if isinstance(candidate, InferredFormat) and len(indexes):
                inferred_formats.append(candidate)
            if getattr(candidate, "is_generic", False):
                is_generic[indexes] = True
            if payloads and isinstance(parser, Parser):
                is_wrapped[indexes] = False
            pending_line_types = line_types.take(pending_indexes)
            if (pending_line_types != LineType.UNREADABLE.value).any():
                requests.append(rows)
                hit_count = np.count_nonzero(pending_line_types == LineType.HIT.value)
                format_counts[candidate.name] += int(hit_count)
                is_ready_made |= getattr(parser, "ready_made", False)
            pending_indexes = pending_indexes[pending_line_types == LineType.UNREADABLE.value]
        is_comment = lines.take(pending_indexes).starts_with_character("#")
        line_types[pending_indexes[is_comment]] = LineType.HEADER
        self._recent_counts = format_counts or self._recent_counts
        unreadable_indexes = np.flatnonzero(line_types == LineType.UNREADABLE.value)
        # During detection, only the faults of a parser that has read some line are relevant.
        parser_names = (
            [n for n, _ in self._recent_counts.most_common()] if self._is_detecting else faults
        )
        parser_faults = [*self._find_envelope_faults(lines, unreadable_indexes)]
        parser_faults += [faults[name] for name in parser_names if name in faults]
        return ParseResult(
            _concat_in_line_order(requests),
            _merge_faults(unreadable_indexes, lengths, parser_faults, inference.cause),
            line_types,
            +format_counts,
            is_ready_made,
            [(rows[is_wrapped[rows]], text.take(is_wrapped[rows])) for rows, text in payloads],
            inferred_formats,
            ~is_generic & (line_types != LineType.UNREADABLE.value),
        )

    def _find_envelope_faults(self, lines: Lines, indexes: IntArray) -> Iterator[pl.DataFrame]:
        for envelope in self._parsers if len(indexes) else ():
            if isinstance(envelope, Envelope):
                with attribute_errors(envelope):
                    if (causes := envelope.describe_faults(lines.take(indexes))) is not None:
                        faults = pl.DataFrame({"line": indexes, "fault": causes})
                        yield conform_frame(faults.drop_nulls(), _FAULT_SCHEMA)


def _unwrap_lines(envelope: Envelope, lines: Lines) -> tuple[IntArray, Lines]:
    """Return the indexes of the wrapped `lines`, and their payloads with an unwrapped `head`."""
    unwrapped = envelope.unwrap(lines)
    if not isinstance(unwrapped, Lines) or len(unwrapped) != len(lines):
        raise TypeError("`unwrap` must return wum.Lines with one line for each input line")
    indexes = np.flatnonzero(unwrapped.starts < unwrapped.ends)
    payload = Lines(unwrapped.data, unwrapped.starts[indexes], unwrapped.ends[indexes])
    payload = payload.request_fields(lines.extra_fields, lines.lists_fields)
    if (payload.starts < 0).any() or (payload.ends > len(payload.data) - len(PADDING)).any():
        raise ValueError("`unwrap` must return lines within `data`, before its padding")
    if len(indexes) and (head_texts := split_head(lines.head)):
        head = "\n".join(envelope.unwrap(Lines.of(pl.Series(head_texts))).texts())
        payload = replace(payload, head=head.encode())
    return indexes, payload


def _concat_payload_rows(result: ParseResult, wrapped_indexes: IntArray) -> CodedFrame:
    rows = CodedFrame.concat([result.requests, CodedFrame.from_frame(result.faults)])
    return rows.with_columns(line=pl.Series(wrapped_indexes[get_line_indexes(rows)]))


def get_line_indexes(rows: CodedFrame) -> UInt32Array:
    return rows.get_column("line", PARSED["line"]).to_numpy()


def _run_parser(parser: Parser, lines: Lines) -> CodedFrame:
    """Return the validated output of `parser`, with a fault for each time that is out of range."""
    output = parser.parse(lines)
    if isinstance(output, pl.DataFrame | CodedFrame) and not output.height:
        return CodedFrame(0, {})
    rows = _conform_output(output, extend_schema(PARSED, lines.extra_fields))
    times = to_integer_array(rows.get_column("time", PARSED["time"]))
    if parser.ready_made or _MIN_TIME <= times.min() <= times.max() <= _MAX_TIME:
        return rows
    faults = rows.get_coded("fault")
    is_out_of_range = ((times < _MIN_TIME) | (times > _MAX_TIME)) & faults.is_null()
    causes = faults.values.extend_constant("its time is not plausible", 1)
    codes = np.where(is_out_of_range, np.uint32(len(faults.values)), faults.codes)
    return rows.with_columns(fault=Coded(causes, codes))


def _conform_output(output: pl.DataFrame | CodedFrame, schema: pl.Schema) -> CodedFrame:
    """Cast `output` to the types of `schema`, and encode all columns but `line` and `time`."""
    coded_columns: dict[str, Coded] = {}
    if isinstance(output, CodedFrame):
        coded_columns = {
            n: c for n, c in output.columns.items() if isinstance(c, Coded) and n in schema
        }
        output = pl.DataFrame({n: c for n, c in output.columns.items() if n not in coded_columns})
    columns: dict[str, FrameColumn] = {
        column.name: column if column.name in ("line", "time") else Coded.from_series(column)
        for column in validate_columns(output, schema, "line")
    }
    for name, column in coded_columns.items():
        values = column.values.cast(pl.String if schema[name] == TEXT else schema[name])
        codes = column.codes.astype(np.uint32, copy=False)
        if codes.shape != (len(output),) or codes.max() >= len(values):
            raise ValueError(f"column {name!r} must have one code below {len(values)} for each row")
        columns[name] = Coded(values, codes)
    return CodedFrame(len(output), columns).drop_null_columns()


def _concat_in_line_order(frames: list[CodedFrame]) -> CodedFrame:
    rows = CodedFrame.concat(frames)
    if len(frames) < 2:
        return rows
    return rows[get_line_indexes(rows).argsort(kind="stable")].compact()


def _merge_faults(
    indexes: IntArray,
    lengths: IntArray,
    parser_faults: list[pl.DataFrame],
    inference_cause: str | None,
) -> pl.DataFrame:
    """Return the fault of each line in `indexes`, from the first of `parser_faults` that has it."""
    suffix = f", and none can be inferred: {inference_cause}" if inference_cause else ""
    causes = [f"it is in no known format{suffix}", f"it is longer than {MAX_LINE_BYTES >> 20} MiB"]
    is_too_long = lengths[indexes] > MAX_LINE_BYTES
    default_causes = pl.Series(causes, dtype=pl.Categorical)[is_too_long.astype(int)]
    faults = pl.DataFrame({"line": indexes.astype(np.uint32), "fault": default_causes})
    if len(indexes):
        for overrides in reversed(parser_faults):
            faults = faults.update(overrides, on="line")
    return faults
