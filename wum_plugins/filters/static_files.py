"""Static files, detected by content type or extension."""

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import match_values, match_visitor_paths
from wum_plugins.common.url_types import STATIC_EXTENSIONS, make_extension_regex

_STATIC_TYPE_REGEX = (
    r"(?i)^(?:image|font|audio|video)/|css|(?:java|ecma)script|json|font|wasm|event-stream|protobuf"
    r"|mpegurl|dash\+xml|text/vtt"
)
# The values of Sec-Fetch-Dest for parts of a page. A script's fetch, `empty`, may be a page.
_EMBEDDED_DESTINATION_REGEX = (
    r"^(?:audio|video|track|image|font|style|script|json|xslt|manifest|report|embed|object|iframe"
    r"|fencedframe|\w*work(?:er|let))$"
)
_GENERIC_TYPE_REGEX = "(?i)octet-stream|text/plain"
# Assets that load other resources, and so appear as referrers.
_REFERRING_ASSET_REGEX = r"(?i)\.(?:css|swf|svg)$|worker|\bsw\b"


class StaticFileFilter(wum.HitFilter):
    """Images, styles, scripts, fonts and media. PDFs and other documents are pages."""

    name = "static"
    role = "asset"
    uses = ("routed",)
    extensions: list[str] = Field(
        STATIC_EXTENSIONS, description="File extensions to drop if no content type is logged."
    )

    def keep(self, hits: pl.DataFrame) -> wum.Column:
        is_embedded = match_values(hits["destination"], _EMBEDDED_DESTINATION_REGEX)
        is_beacon = match_values(hits["page"], f"^{wum.BEACON_PREFIX}")
        is_static = self._match_static_files(hits) | is_embedded.fill_null(False) | is_beacon
        # A routed request stands for a page, whatever file it fetched.
        return ~is_static | hits["routed"].fill_null(False)

    def _match_static_files(self, hits: pl.DataFrame) -> pl.Series:
        extension_regex = make_extension_regex(self.extensions)
        is_static_by_extension = match_values(hits["page"], extension_regex)
        is_static_by_extension &= ~_is_referring_page(hits, is_static_by_extension, extension_regex)
        if hits["content_type"].null_count() == len(hits):
            return is_static_by_extension
        is_static_by_type = wum.per_value(_is_static_type, hits["content_type"])
        return is_static_by_type.fill_null(is_static_by_extension)


def _is_referring_page(hits: pl.DataFrame, is_static: pl.Series, regex: str) -> pl.Series:
    """Return whether each path matches `regex` but is a page's referrer, like /wiki/Node.js."""

    def extract_matching_paths(referrers: pl.Series) -> pl.Series:
        paths = wum.split_url(referrers)["path"]
        is_match = paths.str.contains(regex) & ~paths.str.contains(_REFERRING_ASSET_REGEX)
        return pl.select(pl.when(is_match).then(paths)).to_series()

    is_page = ~is_static & hits["dropped"].is_null()
    pages = wum.rows_where(hits.select("visitor", "referrer"), is_page)
    paths = wum.per_value(extract_matching_paths, pages["referrer"])
    return match_visitor_paths(hits, hits["path"], pages.select("visitor", path=paths).drop_nulls())


def _is_static_type(content_types: pl.Series) -> pl.Series:
    """Return whether each content type is static, or null if it is a server's fallback type."""
    is_generic = content_types.str.contains(_GENERIC_TYPE_REGEX)
    is_static = content_types.str.contains(_STATIC_TYPE_REGEX)
    return pl.select(pl.when(~is_generic).then(is_static)).to_series()
