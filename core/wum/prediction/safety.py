"""Selection of the URLs that are safe to prefetch. A false negative costs only latency."""

import re
from collections.abc import Sequence
from urllib.parse import quote, unquote

import polars as pl

# Signs of a URL with side effects. Stems match anywhere in a path; words only as whole words.
_ACTION_STEMS = (
    r"(?:log|sign)[-_ ]?(?:out|off)|\b(?:log|sign)[-_/ ]?(?:in|on|up|out)\b"
    r"|checkout|basket|add[-_]?to|wish[-_]?list"
    r"|delete|remove|destroy|subscri|opt[-_]?(?:in|out)|cancel|confirm|verif|activat|password"
    r"|(?:up|down)vote|(?:set|change|switch)[-_]?(?:lang|loc|curr|theme)|download|redirect|admin"
    r"|abmeld|ausloggen|d[eé]connexion|cerrar[-_]?sesi|uitloggen|warenkorb|panier|carrito|carrello"
    r"|carrinho|winkelwagen|koszyk|cart(?:s|add|item)?\b"
)
_ACTION_WORDS = (
    "accept|account|action|add|api|apply|approve|auth|bag|ban|block|bookmark|buy|callback|cgi"
    "|claim|clear|click|close|compare|consent|create|currency|decline|del|disable|disconnect"
    "|dislike|dismiss|do|edit|empty|enable|exit|export|favou?rite|flag|follow|go|goto|i18n|invite"
    "|join|lang|language|leave|like|locale|lock|magic|mark|oauth|order|otp|out|pay|payment"
    "|publish|purchase|purge|quit|rate|redeem|refund|register|reject|renew|resend|reset|restore"
    "|revoke|rsvp|save|send|session|set|sso|star|submit|switch|toggle|token|track|trash|undo"
    "|un(?:block|follow|like|lock|publish|star|sub|watch)|update|vote|votes|voting"
)
_ACTION_REGEX = rf"(?i){_ACTION_STEMS}|\b(?:{_ACTION_WORDS})\b"

# A path, with at most a page number as its query. Browsers resolve //x and /\x to other hosts.
_LOCAL_PATH_REGEX = (
    r"^/(?:[^/\\?#*;\x00-\x20][^\\?#*;\x00-\x20]*)?(?:\?(?:p|page|paged|page_id|cat)=\d+)?$"
)

_EXTENSION_REGEX = r"(?i)\.([a-z][a-z0-9]{0,4}|7z)(?:\?|$)"
# Other extensions are downloads or images, which may be large and cannot contain rules.
_PAGE_EXTENSIONS = ["html", "htm", "shtml", "xhtml", "php", "asp", "aspx", "jsp", "cfm"]

# A browser uses a prefetch only for an identical URL, and it never encodes these in a link, except
# for `^` and `|`, which it treats alike in both. The others include `<` and `"`, so that rules need
# no escaping in a script element.
_URL_PUNCTUATION = "/%?=:@!$&'()+,[]^|"

_LANGUAGE_REGEX = r"(?i)^/([a-z]{2}(?:[-_][a-z]{2,4})?)(?:/|\?|$)"


def select_safe_steps(
    steps: pl.DataFrame, excluded_globs: Sequence[str], is_multi_site: bool
) -> pl.DataFrame:
    """Return the steps whose `page` and `clicked` are both safe, with the `url` to prefetch."""
    source, target = (
        _classify_pages(steps[column], excluded_globs) for column in ("page", "clicked")
    )
    return steps.with_columns(target["url"]).filter(
        source["safe"] & target["safe"],
        source["host"] == target["host"],
        (source["host"] != "") | (not is_multi_site),
        source["language"].eq_missing(target["language"]),
    )


def _classify_pages(pages: pl.Series, excluded_globs: Sequence[str]) -> pl.DataFrame:
    paths = pages.str.replace("^[^/]*", "")
    decoded_paths = pl.Series([unquote(path) for path in paths], dtype=pl.String)
    spaced_paths = decoded_paths.str.replace_all(r"([a-z])([A-Z0-9])", "$1 $2")
    tokenized_paths = spaced_paths.str.replace_all("_", " ")
    excluded_regex = "|".join(re.escape(glob).replace(r"\*", ".*") for glob in excluded_globs)
    is_excluded = [
        any(re.match(f"(?:{excluded_regex})$", variant) for variant in variants)
        for variants in zip(pages, paths, decoded_paths, strict=True)
    ]
    extension = paths.str.extract(_EXTENSION_REGEX).str.to_lowercase()
    return pl.DataFrame(
        {
            "host": pages.str.extract("^([^/]*)"),
            "language": paths.str.extract(_LANGUAGE_REGEX),
            "url": pl.Series([quote(path, _URL_PUNCTUATION) for path in paths], dtype=pl.String),
            "safe": paths.str.contains(_LOCAL_PATH_REGEX)
            & extension.is_in(_PAGE_EXTENSIONS).fill_null(True)
            & ~(pages.str.contains("*", literal=True) | pl.Series(is_excluded, dtype=pl.Boolean))
            & ~decoded_paths.str.contains(_ACTION_REGEX)
            & ~tokenized_paths.str.contains(_ACTION_REGEX),
        }
    )
