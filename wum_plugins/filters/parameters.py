"""Selection of the query parameters that identify a page."""

from typing import NamedTuple

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import match_values, select_kept_hits
from wum_plugins.common.wording import format_list
from wum_plugins.filters.search_boxes import find_typed_parameters

# Campaign tags correlate with time, and so with a page's changing size. Search terms do determine
# the size, but are user input. ?q= is classified in `decide`, since Drupal uses it for routes.
_IGNORED_PARAMETER_REGEX = (
    r"(?i)(?:^|&)(?:(?:utm_|mc_|mtm_|pk_|hsa_|gad_|_|search)[^=&]*|[^=&]*(?:cl(?:k|ick_?)?id|braid)"
    r"|srsltid|ref|source|ver|v\d+|s|query|keywords?|terms?)=[^&]*"
)
_CONVENTIONAL_NAME_REGEX = r"(?i)^(?:p|page|pid|cat|tag|title|view|article|product|item|.*_?id)$"
_PAGE_ID_NAMES = ["p", "page_id", "id", "cat", "title"]
_OPAQUE_VALUE_REGEX = r"^[\w~.-]*(?:[a-z][A-Z0-9]+[a-z]+[A-Z0-9]|\d{10}|~)[\w~.-]*$"
_EMPTY_FIELD_REGEX = r"=\+?(?:&|$)"
# Matches a number or words. Any other value with only one visitor may be a private token.
_PUBLIC_VALUE_REGEX = r"^(?:\d{1,9}|(?:%..|\D)+\d{0,4})$"
_HASHED_VALUE_REGEX = r"^hash~[0-9a-f]+$"  # A secret that ingestion has hashed.
# Names of credentials. Visitors can share one value for hours, so it may correlate with size.
_CREDENTIAL_REGEX = r"(?i)nonce|token|[cx]srf|sess|secret|sig|hmac|auth|pass|(?:api|access)_?key"
_MIN_VISITORS = 3
_SIZE_BUCKETS_PER_LOG_UNIT = 200  # Sizes within about 0.5% count as equal.
# The `same_value` agreement rate must exceed ratio * `different_value` rate + margin.
_MIN_AGREEMENT_RATIO, _MIN_AGREEMENT_MARGIN = 2, 0.05
_MAX_CAMPAIGN_LINKED_SHARE = 0.01

_FLAG_COLUMNS = ["linked", "external", "has_empty_field"]
_PARAMETER_KEY = ["page", "name"]
_NAME, _VALUE, _VISITORS = pl.col("name"), pl.col("value"), pl.col("visitors")


class _Summary(NamedTuple):
    visitor_counts: pl.DataFrame
    """`visitors` by `page`, `name`, `value` and their smallest response `size` bucket.

    `linked` counts those who followed an internal link to the value, `external` those who came
    from another site, and `has_empty_field` those whose every query has an empty value.
    """
    crawled_values: pl.DataFrame
    """Each `name` and `value` that a crawler was served."""
    crawled_pages: pl.Series
    queryless_pages: pl.Series
    """The pages that were also requested without a query."""
    has_links: bool
    """Whether any hit has an internal referrer."""


class ParameterLabeller(wum.Learner, wum.Labeller):
    """Keeps the query parameters that name a page, such as ?p=12, and drops the others."""

    name = "parameters"
    provides = ("page",)
    uses = ("internal",)
    # `uses` omits `public`: only its value from `crawled-pages` matters, not later updates.
    lasting = True
    learned: wum.Learned[list[str]] = Field(
        None, description="Parameters that identify a page. Default: learn."
    )
    keep: list[str] = Field([], description="Additional parameters to keep.")
    drop: list[str] = Field([], description="Parameters to drop, even if learned or in `keep`.")

    def label(self, hits: pl.DataFrame) -> pl.DataFrame:
        parameter_names = sorted({*(self.learned or []), *self.keep} - set(self.drop))
        if not parameter_names:
            return pl.DataFrame()

        def append_parameters(pages: pl.Series, queries: pl.Series) -> pl.Series:
            name_value_pairs = (
                queries.str.extract(rf"(?:^|&(?:amp;)?)({pl.escape_regex(name)}=[^&#]+)")
                for name in parameter_names
            )
            kept_query = pl.concat_str(name_value_pairs, separator="&", ignore_nulls=True)
            return pages + ("?" + pl.select(kept_query).to_series()).replace("?", "")

        return wum.per_value(append_parameters, hits["page"], hits["query"]).to_frame("page")

    def summarise(self, rows: pl.DataFrame) -> _Summary:
        hits = select_kept_hits(rows, "page", "query")
        queries = wum.per_value(_strip_ignored_parameters, hits["query"])
        hits_with_query = hits.with_columns(query=queries).drop_nulls("query")
        other_columns = rows.select("visitor", "status", "bytes", "referrer", "internal")
        # A crawler may be in another partition than the visitors, so it gets a separate table.
        crawled_hits = wum.rows_where(rows.select("page", "query"), rows["public"])
        crawled_pairs = _explode_queries(crawled_hits.select("query").unique())
        return _Summary(
            _count_visitors(hits_with_query.with_columns(other_columns[hits_with_query["hit"]])),
            _split_pairs(crawled_pairs).select("name", "value").unique(),
            crawled_hits["page"].unique().cast(pl.String),
            hits["page"].filter(queries.is_null()).unique().cast(pl.String),
            bool(rows["internal"].any()),
        )

    def decide(self, summaries: list[_Summary]) -> wum.Decision:
        summary = _merge_summaries(summaries)
        kept_names = _find_candidate_parameters(_drop_secret_parameters(summary.visitor_counts))
        values = _aggregate_uncrawled_values(summary, kept_names)
        is_crawled_page = summary.queryless_pages.is_in(summary.crawled_pages.implode())
        is_site_crawled = 2 * is_crawled_page.sum() > len(is_crawled_page)
        kept_names -= set(find_typed_parameters(values, is_site_crawled))
        if summary.has_links:
            kept_names -= set(_find_campaign_parameters(values))
        parameter_names = sorted(kept_names)
        formatted_names = format_list([f"?{name}=" for name in parameter_names])
        note = f"Kept {formatted_names} in page names, as each value gives another page."
        return wum.Decision({"learned": parameter_names}, note if parameter_names else "")


def _strip_ignored_parameters(queries: pl.Series) -> pl.Series:
    return queries.str.replace_all(_IGNORED_PARAMETER_REGEX, "").replace("", None)


def _explode_queries(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pair=pl.col("query").cast(pl.String).str.split("&")).explode("pair")


def _split_pairs(rows: pl.DataFrame) -> pl.DataFrame:
    name_and_value = pl.col("pair").str.splitn("=", 2).struct.rename_fields(["name", "value"])
    return rows.with_columns(name_and_value).unnest("pair").filter(_VALUE != "")


def _count_visitors(hits: pl.DataFrame) -> pl.DataFrame:
    """Return `_Summary.visitor_counts` for `hits`, all of which have a query."""
    when_full_response = pl.when(pl.col("status").fill_null(200) == 200, pl.col("bytes") > 0)
    size_bucket = (pl.col("bytes").log() * _SIZE_BUCKETS_PER_LOG_UNIT).round()
    hits = hits.with_columns(
        size=when_full_response.then(size_bucket),
        has_empty_field=match_values(hits["query"], _EMPTY_FIELD_REGEX),
    )
    # Some sites copy a campaign's parameters from the landing page to its links.
    is_copied = pl.col("referrer").cast(pl.String).str.contains(pl.col("pair"), literal=True)
    visitor_counts = (
        _explode_queries(hits)
        .with_columns(linked=pl.col("internal") & ~is_copied, external=~pl.col("internal"))
        .group_by("visitor", "page", "pair")
        .agg(pl.min("size"), pl.col("linked", "external").any(), pl.col("has_empty_field").all())
        .group_by("page", "pair", "size")
        .agg(pl.sum(*_FLAG_COLUMNS), visitors=pl.len())
    )
    return _split_pairs(visitor_counts.cast({"page": pl.String, pl.UInt32: pl.Int64}))


def _merge_summaries(summaries: list[_Summary]) -> _Summary:
    counts, crawled_values, crawled_pages, queryless_pages, has_links = zip(*summaries, strict=True)
    return _Summary(
        pl.concat(counts).group_by(*_PARAMETER_KEY, "value", "size").sum(),
        pl.concat(crawled_values),
        pl.concat(crawled_pages),
        pl.concat(queryless_pages).unique(),
        any(has_links),
    )


def _aggregate_uncrawled_values(summary: _Summary, names: set[str]) -> pl.DataFrame:
    """Return a row per `name` and `value`. `optional` counts the visitors to `queryless_pages`.

    A name is omitted if crawlers requested half of its common values, which proves links to them.
    """
    page = pl.col("page")
    is_crawled = pl.struct("name", "value").is_in(summary.crawled_values.to_struct().implode())
    crawled_share = pl.col("is_crawled").filter("is_common").mean().over("name")
    return (
        summary.visitor_counts.filter(_NAME.is_in(names))
        .with_columns(optional=_VISITORS * page.is_in(summary.queryless_pages.implode()))
        .group_by("name", "value")
        .agg(
            pl.sum("visitors", "optional", *_FLAG_COLUMNS),
            pl.min("size"),
            page=page.sort_by("visitors", "page").last(),
        )
        .with_columns(is_common=_VISITORS >= _MIN_VISITORS, is_crawled=is_crawled)
        .filter(crawled_share.fill_null(0) < 0.5)
    )


def _find_campaign_parameters(values: pl.DataFrame) -> pl.Series:
    """Return each `name` that only arrives from outside, such as an advertisement's click id.

    A page that only a newsletter links to is exempt, if it needs a parameter with readable values.
    """
    visitor_count = _VISITORS.sum()
    opaque_count = _VISITORS.filter(_VALUE.str.contains(_OPAQUE_VALUE_REGEX)).sum()
    is_campaign = (pl.sum("linked") <= _MAX_CAMPAIGN_LINKED_SHARE * visitor_count) & (
        2 * pl.max_horizontal(pl.sum("optional"), opaque_count) > visitor_count
    )
    parameters = values.group_by("name").agg(is_campaign=is_campaign)
    return parameters.filter("is_campaign", ~_NAME.is_in(_PAGE_ID_NAMES))["name"]


def _drop_secret_parameters(visitor_counts: pl.DataFrame) -> pl.DataFrame:
    """Drop hashed parameters, except those whose values most visitors share, like product codes."""
    flagged_counts = visitor_counts.with_columns(
        is_hashed=_VALUE.str.contains(_HASHED_VALUE_REGEX),
        is_shared=_VISITORS.sum().over(*_PARAMETER_KEY, "value") >= _MIN_VISITORS,
    )
    is_hashed, is_shared = (
        (2 * (_VISITORS * pl.col(flag_column)).sum() > _VISITORS.sum()).over("name")
        for flag_column in ("is_hashed", "is_shared")
    )
    is_secret = is_hashed & (~is_shared | _NAME.str.contains(_CREDENTIAL_REGEX))
    return flagged_counts.filter(~is_secret).select(visitor_counts.columns)


def _find_candidate_parameters(visitor_counts: pl.DataFrame) -> set[str]:
    """Return the names of the parameters whose value determines the response size."""
    is_route = (_NAME == "q") & _VALUE.str.contains(r"^\w+/\w").any().over("name")
    common_values = visitor_counts.filter(
        _VISITORS.sum().over(*_PARAMETER_KEY, "value") >= _MIN_VISITORS,
        ~_NAME.is_in(["q", "Q"]) | is_route,
    )
    agreement_rates = _compute_agreement_rates(
        common_values.filter(_VALUE.n_unique().over(_PARAMETER_KEY) > 1)
    )
    threshold = _MIN_AGREEMENT_RATIO * pl.col("different_value") + _MIN_AGREEMENT_MARGIN
    # Without sizes, which IIS does not log by default, fall back on conventional names.
    is_conventional = _NAME.str.contains(_CONVENTIONAL_NAME_REGEX)
    accepted_parameters = agreement_rates.filter(
        (pl.col("same_value") > threshold).fill_null(is_conventional)
    )
    # On a low-traffic site, no value reaches _MIN_VISITORS.
    untested_values = visitor_counts.filter(_NAME.is_in(_PAGE_ID_NAMES)).join(
        agreement_rates, "name", "anti"
    )
    varying_values = untested_values.filter(
        pl.min_horizontal(pl.n_unique("value", "size").over(_PARAMETER_KEY)) > 1,
        _VALUE.str.contains(_PUBLIC_VALUE_REGEX).mean().over("name") > 0.5,
    )
    return {*accepted_parameters["name"], *varying_values["name"]}


def _compute_agreement_rates(visitor_counts: pl.DataFrame) -> pl.DataFrame:
    """Return, per `name`, the share of a page's visitor pairs that got the same response size.

    `same_value` is for pairs that sent the same value, and `different_value` for the others.
    """
    pair_counts = visitor_counts.select(_NAME.unique())
    group_keys = {"all": [], "value": ["value"], "size": ["size"], "both": ["value", "size"]}
    sized_counts = visitor_counts.drop_nulls("size")
    for column_name, key_columns in group_keys.items():
        group_sizes = sized_counts.group_by(*_PARAMETER_KEY, *key_columns).agg(_VISITORS.sum())
        group_pair_counts = group_sizes.group_by("name").agg(
            (_VISITORS * (_VISITORS - 1)).sum().alias(column_name)
        )
        pair_counts = pair_counts.join(group_pair_counts, "name", "left")
    total_pair_count, same_value_count, same_size_count, same_both_count = map(pl.col, group_keys)
    return pair_counts.select(
        "name",
        same_value=same_both_count / same_value_count,
        different_value=(same_size_count - same_both_count) / (total_pair_count - same_value_count),
    ).fill_nan(None)
