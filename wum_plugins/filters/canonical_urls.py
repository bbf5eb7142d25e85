"""Normalization of URLs, and merging of a page's URL variants."""

import re

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import select_kept_hits
from wum_plugins.common.percent_encoding import decode_escapes
from wum_plugins.common.wording import format_list

_INDEX_FILE_REGEX = r"(?i)/(?:(?:index|default)\.(?:html?|shtml|php|aspx?|jsp|cfm))?(\?|$)"
_PAGE_EXTENSION_REGEX = r"(?i)^([^?]*[^/?])\.(?:html?|php|aspx)(\?|$)"
# A path parameter such as `;jsessionid=ID`, or ASP.NET's cookieless `/(S(ID))`.
_SESSION_ID_REGEX = (
    r"(?i:;jsessionid=[^?]*|;[a-z0-9_.-]*(?:sess[a-z_-]*|sid|zenid|token)=[^?;/]*)"
    r"|/\((?:[AFSX]\([^/()]*\))+\)"
)
# URL delimiters and invisible characters stay percent-encoded.
_RESERVED_CHARACTERS = re.compile(
    r"[\s%/?#&=+;\x00-\x1f\x7f-\x9f\u200e\u200f\u202a-\u202e\u2066-\u2069]"
)


class CanonicalUrlLabeller(wum.Learner, wum.Labeller):
    """Merges spellings of one page: a final slash, index.html, percent-encoding, case on IIS."""

    name = "twins"
    provides = ("page",)
    same: wum.Learned[dict[str, str]] = Field(
        None, description="The canonical page for each URL variant. Default: learn."
    )

    def label(self, hits: pl.DataFrame) -> pl.DataFrame:
        return wum.per_value(
            lambda pages: _normalize_urls(pages).replace(self.same or {}), hits["page"]
        ).to_frame("page")

    def summarise(self, rows: pl.DataFrame) -> pl.DataFrame:
        view_counts = wum.count_by(select_kept_hits(rows, "page", "host").drop("hit"), "views")
        ignores_case = (rows["ignores_case"] & rows["dropped"].is_null()).any()
        return view_counts.with_columns(
            page=_normalize_urls(view_counts["page"]),
            ignores_case=ignores_case,
            earlier_rank=pl.lit(None, pl.UInt32),
        )

    def summarise_earlier_pages(self, pages: pl.Series) -> pl.DataFrame:
        """Rank `pages`, so that a page keeps its name when another variant gets more views."""
        return pages.to_frame("page").with_row_index("earlier_rank")

    def decide(self, summaries: list[pl.DataFrame]) -> wum.Decision:
        view_counts = pl.concat(summaries, how="diagonal")
        page, site, key = pl.col("page"), pl.col("site"), pl.col("key")
        pages = view_counts.group_by("page").agg(pl.sum("views"), pl.min("earlier_rank"))
        pages = pages.with_columns(
            key=_compute_keys(pages["page"], bool(view_counts["ignores_case"].any())),
            site=page.str.extract("^([^/]+)/"),
            lacks_site=False,
        )
        if pages["site"].count() and not view_counts["host"].count():
            # No `host` was logged. Give an unprefixed page a `site` if exactly one has its path.
            path = key.str.strip_prefix(site.fill_null(""))
            unique_site = pl.when(site.drop_nulls().n_unique() == 1).then(site.max()).over(path)
            pages = pages.with_columns(
                key=pl.when(site.is_null()).then(unique_site + key).fill_null(key),
                lacks_site=site.is_null(),
            )
        canonical_by_variant = dict(
            pages.filter(key.is_duplicated())
            .sort(
                "lacks_site", "earlier_rank", -pl.col("views").cast(pl.Int64), page, nulls_last=True
            )
            .with_columns(canonical=page.first().over("key"))
            .filter(page != pl.col("canonical"), pl.col("views") > 0)
            .select("page", "canonical")
            .rows()
        )
        variant_descriptions = [
            f"{variant} as {canonical}" for variant, canonical in canonical_by_variant.items()
        ]
        count_text = wum.format_count(len(canonical_by_variant), "other spelling")
        note = f"Counted {count_text} as the usual one: {format_list(variant_descriptions)}."
        return wum.Decision({"same": canonical_by_variant}, note if canonical_by_variant else "")


def _compute_keys(pages: pl.Series, ignores_case: bool) -> pl.Series:
    """Return a key for each of the distinct `pages`, which is equal for variants of one URL."""
    urls = pages.str.to_lowercase() if ignores_case else pages
    keys = urls.str.replace(_INDEX_FILE_REGEX, "$1")
    # Many servers answer `/a` with `/a.html`. Without `/a`, `/a/` and `/a.html` are two pages.
    stems = keys.str.replace(_PAGE_EXTENSION_REGEX, "$1$2")
    file_stems = stems.filter((stems != keys) & keys.is_first_distinct())
    aliased_stems = file_stems.filter(file_stems.is_unique() & file_stems.is_in(urls.implode()))
    return stems.zip_with(stems.is_in(aliased_stems.implode()), keys)


def _normalize_urls(urls: pl.Series) -> pl.Series:
    """Remove session ids, fragments, repeated slashes and unnecessary percent-encoding."""
    urls = urls.str.replace_all(f"{_SESSION_ID_REGEX}|#.*", "")
    urls = urls.str.replace_all("(^|[^:])//+", "$1/").str.replace_all(" ", "%20", literal=True)
    return decode_escapes(urls, _RESERVED_CHARACTERS.match)
