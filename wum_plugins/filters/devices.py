"""The device type and browser of each session."""

import re
from functools import cache
from typing import TYPE_CHECKING

import polars as pl

import wum

if TYPE_CHECKING:
    from ua_parser_rs import UserAgentExtractor

# ua-parser names a device's model but not its type. The first match applies.
_DEVICE_REGEXES = (
    (None, r"(?i)smart-?tv|hbbtv|\btv\b|crkey|\bAFT[A-Z]|playstation|xbox|nintendo"),
    ("tablet", r"iPad|Tablet[;)]|Kindle|Silk/|PlayBook"),
    ("mobile", r"Mobi|iPhone|iPod|Windows (?:Phone|CE)|Opera Mini|BlackBerry|Symbian|MIDP"),
    ("tablet", r"^Mozilla.*Android"),  # A phone's browser adds `Mobile`.
    ("desktop", r"Windows|Win(?:NT|9[58])|Macintosh|Mac_P|X11|CrOS"),
)
_PLATFORM_WORDS = re.compile(r"^mobile | (?:mobile|ios|webview|ui/wkwebview)\b")


class DeviceLabeller(wum.SessionLabeller):
    """Each session's device type and browser, from its user agent."""

    name = "devices"
    provides = ("device", "browser")

    def label(self, entries: pl.DataFrame, hits: pl.DataFrame) -> pl.DataFrame:
        codes, distinct_agents = wum.distinct(entries["agent"])
        agents = distinct_agents.to_series()
        labels = pl.DataFrame(
            {"device": _detect_devices(agents), "browser": _name_browsers(agents)}
        )
        return labels.cast(pl.Categorical)[codes]


def _detect_devices(agents: pl.Series) -> pl.Series:
    device = pl.lit(None, pl.String)
    for name, regex in reversed(_DEVICE_REGEXES):
        device = pl.when(agents.str.contains(regex)).then(pl.lit(name, pl.String)).otherwise(device)
    return pl.select(device).to_series()


def _name_browsers(agents: pl.Series) -> pl.Series:
    """Return the lower-case browser family of each of `agents`, the same on every platform."""
    matches = (agent and _load_extractor().extract(agent) for agent in agents.to_list())
    families = [_normalize_family(match.family) if match else None for match in matches]
    return pl.Series(families, dtype=pl.String)


@cache
def _normalize_family(family: str) -> str:
    return _PLATFORM_WORDS.sub("", family.lower())


@cache
def _load_extractor() -> "UserAgentExtractor":
    from ua_parser import load_lazy_builtins
    from ua_parser.regex import Resolver

    browser_matchers, _, _ = load_lazy_builtins()
    return Resolver((browser_matchers, [], [])).ua
