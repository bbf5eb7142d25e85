"""What each bot requested, and the sessions that its operator's product referred."""

import numpy as np
import polars as pl

import wum
from wum_plugins.analyses.requests.bot_names import OTHER_NAMES, UNLISTED, identify_bots
from wum_plugins.analyses.requests.volumes import sum_by_code
from wum_plugins.common.hit_queries import SERVED_STATUSES
from wum_plugins.common.sources import CHANNELS_BY_SOURCE
from wum_plugins.common.url_types import (
    MACHINE_PATHS,
    STATIC_EXTENSIONS,
    make_extension_regex,
    match_regexes,
)

_TOP_PAGE_COUNT = 3
_NON_PAGE_REGEXES = [*MACHINE_PATHS, make_extension_regex(STATIC_EXTENSIONS), r"sitemap.*\.xml"]
# A client chooses its own name, so the rare ones that no list has are merged into one row.
_MIN_UNLISTED_REQUESTS, _MAX_UNLISTED_NAMES = 10, 100
# Such a name may also identify a person, so it needs as many addresses as a reported URL.
_MIN_ADDRESSES = 3
_REFERRING_CHANNELS = ["ai", "search"]
# For each `source` of sessions, the prefixes of the names of the bots that fetch pages for it.
_BOT_PREFIXES = {
    "chatgpt": "GPTBot|ChatGPT|OAI-",
    "claude": "Claude|anthropic",
    "perplexity": "Perplexity",
    "gemini": "Gemini|Google-Extended|Google-NotebookLM",
    "deepseek": "DeepSeek",
    "meta": "meta-external|FacebookBot",
    "mistral": "MistralAI",
    "phind": "Phind",
    "you": "YouBot",
    "google": "Googlebot|Storebot-Google",
    "bing": "bingbot|msnbot",
    "duckduckgo": "DuckDuckBot|DuckAssistBot",
    "yahoo": "Slurp|Y!J",
    "yandex": "Yandex",
    "baidu": "Baiduspider",
    "brave": "Bravebot",
    "qwant": "Qwant",
    "kagi": "Kagi",
    "mojeek": "Mojeek",
    "naver": "Yeti",
    "daum": "Daum",
    "seznam": "Seznam",
    "sogou": "Sogou",
    "so": "360Spider",
    "ask": "Teoma",
}

_KEYS = ["name", "category"]
_NAME = pl.col("name")
_IS_SERVED = pl.any_horizontal(pl.col("status") == code for code in SERVED_STATUSES).fill_null(True)


def summarise_bots(requests: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Return each bot's totals, its served requests by `page`, and some of its addresses."""
    rows = requests.select("agent", "visitor", "address", "page", "status", "size", "is_bot")
    rows = wum.rows_where(rows, rows["is_bot"])
    agent_codes, agents = wum.distinct(rows["agent"])
    bot_codes, bots = wum.distinct(*identify_bots(agents.to_series()))
    codes = bot_codes.take(agent_codes)
    is_served = rows.select(_IS_SERVED).to_series()
    served_rows = pl.DataFrame({"bot": codes.astype(np.uint32), "page": rows["page"]})
    pages = wum.count_by(wum.rows_where(served_rows, is_served), "requests")
    first_rows = np.flatnonzero(wum.run_starts(rows["visitor"].to_numpy()) | wum.run_starts(codes))
    clients = rows.select("address", "visitor")[first_rows].select(
        bot=codes[first_rows], client=pl.coalesce("address", "visitor")
    )
    clients = clients.unique().group_by("bot").head(_MIN_ADDRESSES)
    pages = pages.drop("bot").hstack(bots.select("name", "generic_name")[pages["bot"]])
    return {
        "bot_clients": clients.select("client", bots["name"].gather(clients["bot"])),
        "bots": bots.hstack(sum_by_code(rows, codes, len(bots))),
        "bot_pages": pages.cast({pl.String: pl.Categorical}),  # Every partition repeats most rows.
    }


def build_bots(
    counts: pl.DataFrame, page_counts: pl.DataFrame, clients: pl.DataFrame
) -> pl.DataFrame:
    """Return a row for each bot, by descending `requests`."""
    shared_names = clients.unique().filter(pl.len().over("name") >= _MIN_ADDRESSES)["name"]
    public_name = pl.when(_NAME.is_in(shared_names.implode())).then(_NAME).otherwise("generic_name")
    counts = counts.with_columns(name=public_name)
    page_counts = (
        page_counts.group_by(pl.exclude("requests")).sum().cast({pl.Categorical: pl.String})
    )
    # The pages of the merged row could be those of one client.
    page_counts = page_counts.with_columns(name=public_name).filter(_NAME != OTHER_NAMES)
    is_unlisted = pl.col("category") == UNLISTED
    is_rare = is_unlisted & (
        (pl.col("requests") < _MIN_UNLISTED_REQUESTS)
        | (is_unlisted.cum_sum() > _MAX_UNLISTED_NAMES)
    )
    name = pl.when(is_rare).then(pl.lit(OTHER_NAMES)).otherwise("name")
    bots = _sum_bots(_sum_bots(counts).with_columns(name=name))
    source = pl.coalesce(
        pl.when(_NAME.str.contains(f"(?i)^(?:{prefixes})")).then(pl.lit(source_name))
        for source_name, prefixes in _BOT_PREFIXES.items()
    )
    top_pages = _select_top_pages(page_counts.join(bots, "name", "semi"))
    return bots.join(top_pages, "name", "left", maintain_order="left").select(
        *_KEYS, "requests", "bytes", source.alias("source"), pl.col("top_pages").fill_null([])
    )


def _sum_bots(counts: pl.DataFrame) -> pl.DataFrame:
    totals = counts.group_by(_KEYS).agg(pl.sum("requests", "bytes"))
    return totals.sort("requests", *_KEYS, descending=[True, False, False])


def _select_top_pages(page_counts: pl.DataFrame) -> pl.DataFrame:
    is_page = ~match_regexes(page_counts["page"], _NON_PAGE_REGEXES)
    totals = page_counts.filter(is_page).group_by("name", "page").agg(pl.sum("requests"))
    top_pages = pl.col("page").top_k_by(
        ["requests", "page"], _TOP_PAGE_COUNT, reverse=[False, True]
    )
    # `top_k_by` does not define the order of its result.
    top_rows = totals.group_by("name").agg(top_pages).explode("page").join(totals, ["name", "page"])
    top_rows = top_rows.sort("requests", "page", descending=[True, False])
    return top_rows.group_by("name").agg(top_pages="page")


def build_referrals(
    bots: pl.DataFrame, sessions: pl.DataFrame, has_referrers: bool
) -> pl.DataFrame:
    """Return each AI assistant's and search engine's bot requests, beside its `sessions`.

    The table is empty unless the log `has_referrers`, since 0 sessions would then be untrue.
    """
    crawls = bots.drop_nulls("source").group_by("source").agg(pl.sum("requests", "bytes"))
    referrals = pl.DataFrame(schema={"source": pl.String, "sessions": pl.Int64})
    if has_referrers and {"source", "channel"} <= set(sessions.columns):
        is_referred = pl.col("channel").is_in(_REFERRING_CHANNELS)
        sources = sessions.select(pl.col("source").filter(is_referred))
        referrals = wum.count_by(sources, "sessions").cast(referrals.schema)
    else:
        crawls = crawls.clear()
    channel = pl.col("source").replace_strict(CHANNELS_BY_SOURCE, default=None)
    return (
        crawls.join(referrals, "source", "full", coalesce=True)
        .fill_null(0)
        .select("source", channel.cast(pl.String).alias("channel"), "requests", "bytes", "sessions")
        .filter(pl.col("channel").is_in(_REFERRING_CHANNELS))
        .sort("requests", "sessions", "source", descending=[True, True, False])
    )
