"""The known sources of visits, and the name and channel of any referring host."""

import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

CHANNELS = ("direct", "search", "social", "ai", "email", "paid", "referral")

# By channel and source: domains, each with its subdomains, and the ids of Android apps.
# `.*` stands for `.com` and every country's suffix. The longest match applies.
_KNOWN_HOSTS = {
    "search": {
        "google": "google.* com.google.android.googlequicksearchbox com.google",
        "bing": "bing.com",
        "duckduckgo": "duckduckgo.com",
        "yahoo": "search.yahoo.*",
        "yandex": "yandex.* ya.ru",
        "baidu": "baidu.com",
        "ecosia": "ecosia.org",
        "brave": "search.brave.com",
        "startpage": "startpage.com",
        "qwant": "qwant.com",
        "kagi": "kagi.com",
        "mojeek": "mojeek.com",
        "naver": "search.naver.com",
        "daum": "search.daum.net",
        "seznam": "search.seznam.cz",
        "sogou": "sogou.com",
        "so": "so.com",
        "ask": "ask.com",
        "aol": "search.aol.*",
    },
    "ai": {
        "chatgpt": "chatgpt.com chat.openai.com com.openai.chatgpt",
        "perplexity": "perplexity.ai ai.perplexity.app.android",
        "claude": "claude.ai com.anthropic.claude",
        "gemini": "gemini.google.* bard.google.* notebooklm.google.* aistudio.google.*",
        "copilot": "copilot.microsoft.com copilot.com copilot.cloud.microsoft",
        "deepseek": "chat.deepseek.com",
        "grok": "grok.com",
        "meta": "meta.ai",
        "mistral": "chat.mistral.ai",
        "you": "you.com",
        "phind": "phind.com",
        "poe": "poe.com",
        "kimi": "kimi.com kimi.moonshot.cn",
        "doubao": "doubao.com",
        "qwen": "chat.qwen.ai",
        "duckduckgo-ai": "duck.ai",
    },
    "social": {
        "facebook": "facebook.com fb.com fb.me messenger.com com.facebook.katana",
        "instagram": "instagram.com com.instagram.android",
        "x": "x.com twitter.com t.co com.twitter.android",
        "linkedin": "linkedin.com lnkd.in com.linkedin.android",
        "reddit": "reddit.com com.reddit.frontpage",
        "youtube": "youtube.com youtu.be com.google.android.youtube",
        "pinterest": "pinterest.* com.pinterest",
        "tiktok": "tiktok.com",
        "threads": "threads.net threads.com",
        "bluesky": "bsky.app",
        "mastodon": "mastodon.social mastodon.online",
        "hacker-news": "news.ycombinator.com",
        "lobsters": "lobste.rs",
        "snapchat": "snapchat.com",
        "tumblr": "tumblr.com",
        "quora": "quora.com",
        "telegram": "t.me telegram.org org.telegram.messenger",
        "whatsapp": "whatsapp.com wl.co",
        "discord": "discord.com",
        "slack": "slack.com com.slack",
        "vk": "vk.com vk.ru",
        "weibo": "weibo.com weibo.cn",
        "zhihu": "zhihu.com",
    },
    "email": {
        "gmail": "mail.google.* com.google.android.gm",
        "outlook": "outlook.live.com mail.live.com outlook.office.com outlook.office365.com"
        " outlook.com outlook.cloud.microsoft",
        "yahoo-mail": "mail.yahoo.*",
        "yandex-mail": "mail.yandex.*",
        "proton": "mail.proton.me",
        "fastmail": "fastmail.com",
        "mailchimp": "list-manage.com mailchi.mp",
    },
    "paid": {
        "google": "googleadservices.com googlesyndication.com doubleclick.net"
        " syndicatedsearch.goog",
        "taboola": "taboola.com",
        "outbrain": "outbrain.com",
    },
    "referral": {
        "google": "accounts.google.* calendar.google.* chat.google.* classroom.google.*"
        " code.google.* docs.google.* drive.google.* groups.google.* keep.google.* meet.google.*"
        " play.google.* plus.google.* sites.google.* support.google.* translate.google.*",
        "yahoo": "yahoo.*",
    },
}
_TAG_ALIASES = {"fb": "facebook", "ig": "instagram", "twitter": "x", "openai": "chatgpt"}
_NATIONAL_SUFFIX = re.compile(r"\.(?:com|cat|(?:com?\.)?[a-z]{2})$")
_SUBDOMAIN_CHANNELS = {"mail": "email", "webmail": "email", "email": "email", "search": "search"}


class Source(NamedTuple):
    name: str | None
    channel: str


_SOURCES_BY_HOST = {
    host: Source(name, channel)
    for channel, sources in _KNOWN_HOSTS.items()
    for name, hosts in sources.items()
    for host in hosts.split()
}
CHANNELS_BY_SOURCE = {
    name: channel for channel, sources in reversed(_KNOWN_HOSTS.items()) for name in sources
}
"""The main channel of each known source."""


def classify_host(host: str) -> Source:
    """Return the source of a lower-case referring `host`. Its name defaults to its domain."""
    for candidate in (host, _NATIONAL_SUFFIX.sub(".*", host)):
        labels = candidate.split(".")
        for start in range(len(labels) - 1):
            if source := _SOURCES_BY_HOST.get(".".join(labels[start:])):
                return source
    channel = _SUBDOMAIN_CHANNELS.get(host.partition(".")[0], "referral")
    return Source(find_registrable_domain(host), channel)


def classify_tag(tag: str) -> Source:
    """Return the source of a lower-case `utm_source` value, which is a name or a host."""
    name = _TAG_ALIASES.get(tag, tag)
    if name in CHANNELS_BY_SOURCE:
        return Source(name, CHANNELS_BY_SOURCE[name])
    if "." in name and (source := classify_host(name)).name:
        return source
    return Source(name, "email" if re.search("newsletter|e-?mail", name) else "referral")


def find_registrable_domain(host: str) -> str | None:
    """Return `example.co.uk` for `www.example.co.uk`, and None if `host` has no public suffix."""
    return _load_public_suffixes().privatesuffix(host)


@cache
def _load_public_suffixes() -> "PublicSuffixList":
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_unknown=False)
