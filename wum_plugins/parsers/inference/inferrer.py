"""Inferring formats for the lines that no parser reads, or that one reads incompletely."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import polars as pl
import pydantic

import wum
from wum_plugins.parsers.inference.assignment import InferenceError
from wum_plugins.parsers.inference.clients import Networks
from wum_plugins.parsers.inference.derivation import Derivation, derive_format
from wum_plugins.parsers.inference.layouts import Layout, find_layouts

_MAX_LAYOUT_COUNT = 4
_MAX_LINE_LENGTH = 16_000
_MIN_LINE_COUNT = 10
"""The number of lines that a format must read, unless it reads half of the sample."""

_PATH_REGEX = r"""(?:^|[\s"'|,;=:\[])\\?/|[a-z]/"""
# A line of the common or combined format that has no further field, and no field out of place.
_COMMON_REGEX = r'- (?:-|[a-z]+) \[\d\d/[A-Z][^\]]+\] "[^"]*" \d{3} (?:\d+|-)'
_HEADERS_REGEX = r' "(?:-|[a-z-]+://[^"]*)?" "(?:[^"/\d][^"/]*|[^"/]*[^":/]/[^"]*)?"'
_STANDARD_LINE_REGEX = (
    rf"^(?:[\w.-]+\.[a-z]+(?::\d+)? )?(?:[\w.:-]+ {_COMMON_REGEX}(?:{_HEADERS_REGEX})?"
    rf'|[\d.:a-f]+ {_COMMON_REGEX}{_HEADERS_REGEX} "(?:-|[\d.:a-f, ]+)")$'
)


class ShapeInferrer(wum.Inferrer):
    """Any other text or JSON layout, with each field recognised by the shape of its values."""

    name = "inferred"
    example = "200|GET /a HTTP/1.1|192.0.2.1|2024-03-04T12:00:05Z"
    trusted_proxies: Annotated[Networks, wum.Setting("trusted_proxies")] = pydantic.Field(
        (), description="Ranges whose addresses are not clients. Set by --trusted-proxies."
    )

    def infer(self, sample: wum.Lines, parse_sample: Callable[[], pl.DataFrame]) -> wum.Inference:
        texts = sample.texts()
        has_path = texts.str.contains(_PATH_REGEX) & (texts.str.len_bytes() <= _MAX_LINE_LENGTH)
        is_candidate = has_path & ~texts.str.contains(_STANDARD_LINE_REGEX)
        min_line_count = max(1, min(_MIN_LINE_COUNT, len(sample) / 2))
        if is_candidate.sum() < min_line_count:
            return wum.Inference({})
        rows = parse_sample()
        pending_indexes = set((is_candidate & ~rows["is_final"]).arg_true())
        formats: dict[str, list[str]] = {}
        cause = None
        for _ in range(_MAX_LAYOUT_COUNT):
            if len(pending_indexes) < min_line_count:
                break
            layouts = find_layouts({index: texts[index] for index in sorted(pending_indexes)})
            try:
                derivation = self._derive_best_format(layouts, sample, rows)
            except InferenceError as error:
                cause = cause or str(error)
                # A format from a rarer layout must not read these lines either.
                line_indexes = layouts[0].line_indexes
                is_refused = pl.int_range(pl.len()).is_in(line_indexes) & pl.col("time").is_null()
                rows = rows.with_columns(is_final=pl.col("is_final") | is_refused)
            else:
                line_indexes = derivation.rows["line"].to_list()
                previous_rows = rows[line_indexes]
                if len(line_indexes) >= min_line_count and derivation.improves(previous_rows):
                    formats[derivation.format] = derivation.notes
                    sample = _clear_lines(sample, line_indexes)
            pending_indexes.difference_update(line_indexes)
        return wum.Inference(formats, cause)

    def _derive_best_format(
        self, layouts: list[Layout], sample: wum.Lines, rows: pl.DataFrame
    ) -> Derivation:
        """Return the derivation that reads the most values, or raise the first layout's error."""
        derivations, errors = [], []
        for layout in layouts:
            try:
                derivations.append(derive_format(layout, sample, rows, self.trusted_proxies))
            except InferenceError as error:
                errors.append(error)
        if not derivations:
            raise errors[0]
        return max(derivations, key=lambda derivation: sum(derivation.rows.count().row(0)))


def _clear_lines(lines: wum.Lines, indexes: list[int]) -> wum.Lines:
    ends = lines.ends.copy()
    ends[indexes] = lines.starts[indexes]
    return replace(lines, ends=ends)
