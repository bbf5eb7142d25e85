"""A visitor's address and user agent, as a pure function of the visitor's id."""

from collections.abc import Sequence

import polars as pl

from wum.jit.types import Int64Array

_WINDOWS_PLATFORM = "Windows NT 10.0; Win64; x64"
_MAC_PLATFORM = "Macintosh; Intel Mac OS X 10_15_7"
_CHROME_TEMPLATE = (
    "Mozilla/5.0 ({}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{}.0.0.0 {}Safari/537.36"
)
_SAFARI_TEMPLATE = (
    "Mozilla/5.0 ({}) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.3 {}Safari/{}"
)
_FIREFOX_TEMPLATE = "Mozilla/5.0 ({0}; rv:{1}.0) Gecko/20100101 Firefox/{1}.0"
_TABLET = _CHROME_TEMPLATE.format("Linux; Android 10; K", 132, "")
_PHONES = (
    _CHROME_TEMPLATE.format("Linux; Android 10; K", 133, "Mobile "),
    _SAFARI_TEMPLATE.format("iPhone; CPU iPhone OS 18_3 like Mac OS X", "Mobile/15E148 ", "604.1"),
)
BROWSERS = (
    *(
        _CHROME_TEMPLATE.format(system, release, "")
        for system in (_WINDOWS_PLATFORM, _MAC_PLATFORM)
        for release in (132, 133)
    ),
    _TABLET,
    _PHONES[0],
    _SAFARI_TEMPLATE.format(_MAC_PLATFORM, "", "605.1.15"),
    _PHONES[1],
    _FIREFOX_TEMPLATE.format(_WINDOWS_PLATFORM, 135),
    _FIREFOX_TEMPLATE.format("X11; Linux x86_64", 128),
)
DEVICES = (
    dict.fromkeys(BROWSERS, "desktop") | dict.fromkeys(_PHONES, "mobile") | {_TABLET: "tablet"}
)


def assign_clients(visitor_ids: Int64Array, agents: Sequence[str]) -> pl.DataFrame:
    """Assign each visitor one of `agents`, and an address in 100.64.0.0/10 or 2001:db8::/32."""
    # A multiplicative hash. The multiplier is odd, so 2**22 consecutive ids stay distinct.
    visitor_hashes = visitor_ids * 2_654_435_761 % 2**32
    bits = pl.col("bits")
    ipv4 = pl.format("100.{}.{}.{}", 64 + bits // 2**16 % 64, bits // 2**8 % 256, bits % 256)
    ipv6 = pl.format("2001:db8:{}:{}::{}", 1 + bits // 10**7, 1 + bits % 9973, 1 + bits % 9967)
    return pl.DataFrame({"bits": visitor_hashes}).select(
        address=pl.when(bits % 7 == 0).then(ipv6).otherwise(ipv4),
        agent=pl.Series(agents).gather(visitor_hashes // 2**16 % len(agents)),
    )
