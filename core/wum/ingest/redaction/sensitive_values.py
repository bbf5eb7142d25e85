"""Detects personal data and tokens by the shape of a value, under any parameter name.

The patterns use Polars' syntax, which matches in linear time and has no lookaround. They match
percent-decoded text, in which a space may still be `+`. A pattern that matches one value must also
match the whole URL, because `SecretRedactor` selects candidate URLs with `CANDIDATE_VALUE`.
"""

import re
from base64 import b64decode
from collections.abc import Callable

import polars as pl

FILE_EXTENSION = (
    r"\.(?i:html?|php|aspx?|jsp|json|xml|txt|csv|pdf|docx?|xlsx?|vcf|ics|m?js|css|map|png|jpe?g|gif"
    r"|svg|webp|avif|ico|woff2?|ttf|mp[34]|webm|zip|tar|t?gz|exe|msi|dmg|jar|deb|rpm|apk)"
)

_START, _END = r"(?:^|[^A-Za-z0-9])", r"(?:$|[^A-Za-z0-9])"
# A number that is not part of a longer dotted or hyphenated identifier.
_NUMBER_START = r"(?:^|[^A-Za-z0-9.-]|[A-Za-z][.-])"
_NUMBER_END = r"(?:$|[^A-Za-z0-9.-]|[.-](?:$|[^0-9]))"
_VALUE_START, _VALUE_END = r'(?:^|[/?&#;=:,"])', r'(?:$|[/?&#;,"]|\.[A-Za-z])'

_EMAIL = (
    r"(?i:[^ /?&#=@](?:@|\(at\)|\[at\])"
    r"(?:localhost|[^ /?&#=@,;:+]+\.(?:[a-z]{2}|%[c-e]|[^\x00-\x7f])))"
)
# A fediverse handle, an image density, an image variant and a package version.
_NON_EMAIL = (
    r"(?:^|[/=])@[A-Za-z0-9_.-]+@"
    rf"|@(?:[0-9.]+x[A-Za-z0-9_.-]*|[A-Za-z0-9_-]+(?:\.min)?){FILE_EXTENSION}{_END}"
    r"|@[v^~]?[0-9]+\.(?:[0-9]+(?:\.[0-9]|-)|alpha|beta)"
)
WEB_TOKEN = r"(?-u:eyJ[\w-]{8,}\.[\w-]{8,}\.)"

_OCTET = "(?:25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9])"
_DOTTED_QUAD = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_IPV4 = rf"(?:^|[^A-Za-z0-9.]|[A-Za-z]\.){_DOTTED_QUAD}(?:$|[^A-Za-z0-9.]|\.(?:$|[^0-9]))"
_IPV6 = (
    rf"(?i:{_START}(?:[23][0-9a-f]{{3}}|f[cd][0-9a-f]{{2}}|fe80)"
    r"(?:(?::[0-9a-f]{1,4}){7}|(?::[0-9a-f]{1,4}){0,6}::))"
)
_VERSION = (
    r"(?:(?i:(?:^|[^a-z])(?:v|ver|rev|builds?|tags?|docs?|packages?|downloads?|updates?)"
    rf"|versions?|releases?|firmware|changelog)[/=_ +-]{_DOTTED_QUAD}"
    rf"|{_DOTTED_QUAD}(?:\.min)?\.(?:js|css|zip|tar|tgz|exe|msi|dmg|jar|deb|rpm|apk|nupkg)"
    r"|[0-9]\.0\.0\.0)"
)
# In a path, `1.2.3.4` and `editor-4.25.1.2` are usually versions or section numbers.
_VERSION_IN_PATH = (
    r"/(?:[0-9](?:\.1?[0-9]){3}|[^/=]*[A-Za-z][_.-][0-9](?:\.[0-9]{1,2}){3})(?:[^0-9/][^/]*)?$"
)
_ADDRESS_DIRECTORY = r"(?i)(?:^|[^a-z])(?:ips?|ipv4|whois|geo(?:ip)?|lookup|hosts?|addr[a-z]*)/"
ADDRESS_IN_HOST = rf"(?:^|//)(?:[^/]*[^/0-9])?{_OCTET}(?:[.-]{_OCTET}){{3}}(?:$|[^0-9])"
"""A host that is or contains an IPv4 address, such as `ec2-203-0-113-5.example.net`."""

_PHONE_NUMBER = "|".join(
    [
        rf'(?:^|[/?&#;=:,"( +_-])\+[1-9](?:[ +.()-]{{0,2}}[0-9]){{8,14}}{_END}',
        rf"\([0-9]{{2,5}}\)[ +-]?[0-9]{{3,5}}[ +.-]?[0-9]{{4}}{_END}",
        rf"{_NUMBER_START}(?:1[.-])?[2-9][0-9]{{2}}[.-][0-9]{{3}}[.-][0-9]{{4}}{_NUMBER_END}",
        rf"{_VALUE_START}(?:[2-9][0-9]{{2}}[ +][0-9]{{3}}[ +][0-9]{{4}}"
        r"|00?[1-9][0-9]{1,3}[ +-][0-9]{3,4}[ +-]?[0-9]{3,4}"
        rf"|0[1-9](?:[ +.][0-9]{{2}}){{4}}){_VALUE_END}",
    ]
)
_SOCIAL_SECURITY_NUMBER = rf"{_NUMBER_START}[0-9]{{3}}-[0-9]{{2}}-[0-9]{{4}}{_NUMBER_END}"
_COORDINATES = rf"{_START}[0-9]{{1,2}}\.[0-9]{{3,}}[,;|][ +]?-?[0-9]{{1,3}}\.[0-9]{{3}}"
STREET_ADDRESS = (
    rf"(?i:{_START}[0-9]{{1,5}}[a-z]?,?[ +](?:(?:[a-z0-9.']+[ +]){{1,3}}"
    r"(?:(?:street|avenue|ave|boulevard|blvd|rd)(?:$|[^a-z])"
    r"|(?:st|road|lane|ln|drive|dr|court|ct|place|terrace|way)(?:$|[.,&#;]))"
    r"|(?:rue|avenue|boulevard|chemin|impasse)[ +])"
    r"|(?:stra(?:ss|ß)e|str\.|gasse|allee|platz|[a-z]weg|straat|gatan)[ +][0-9]"
    rf"|{_START}(?:calle|avenida|rua|viale|piazza|ulica)[ +](?:[^ +&=]+[ +]){{1,4}}[0-9])"
)

# An unseparated number must have an issuer's prefix and length: one id in ten passes Luhn's check.
_CARD_NUMBER = (
    r"(?:^|[^A-Za-z0-9.]|[A-Za-z]\.)"
    r"(?:(?:2[2-7]|35|[4-6][0-9])[0-9]{14}|3[47][0-9]{13}|3[068][0-9]{12}"
    r"|[2-6][0-9]{3}(?:(?:[ +._-][0-9]{4}){3}|[ +._-][0-9]{6}[ +._-][0-9]{4,5}))"
    rf"{_END}"
)
_IBAN = (
    rf"{_START}(?:[A-Z]{{2}}[0-9]{{2}}(?:[ +-]?[A-Z0-9]{{4}}){{2,7}}(?:[ +-]?[A-Z0-9]{{1,3}})?"
    rf"|[a-z]{{2}}[0-9]{{2}}(?:[a-z]{{4}})?[0-9]{{10,24}}){_END}"
)
# Each group of four characters encodes three ASCII characters from 0x20 to 0x7F.
_BASE64_TEXT = (
    rf"{_START}(?:[I-Za-f][C-HS-Xi-ny-z0-3][ABEFIJMNQRUVYZcdghklopstwx014589][A-Za-z0-9+/_-]){{3}}"
    r"[A-Za-z0-9+_-]*"
)

CANDIDATE_VALUE = (
    f"{_EMAIL}|{_BASE64_TEXT}|{WEB_TOKEN}|{_IPV4}|{_IPV6}|{_COORDINATES}|{_PHONE_NUMBER}"
    f"|{_SOCIAL_SECURITY_NUMBER}|{_CARD_NUMBER}|{_IBAN}|{STREET_ADDRESS}"
)
"""Matches every text that WEB_TOKEN, STREET_ADDRESS or a `detect_*` function matches."""

_NO_EXTENSION = r"(?:[\w:=~-]|\.[\w-]{6})*"
RANDOM_TOKEN = rf"(?-u:(?:{_NO_EXTENSION}(?:[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z])){{4}})"
"""Text with four transitions between letters and digits or to upper case, which a slug lacks."""


def detect_email_addresses(values: pl.Series) -> pl.Series:
    """Return whether each value contains an e-mail address, in plain text or in base64."""
    is_literal = values.str.replace_all(_NON_EMAIL, "/").str.contains(_EMAIL)
    return is_literal | _validate_matches(values, _BASE64_TEXT, _is_base64_email)


def detect_personal_numbers(values: pl.Series) -> pl.Series:
    """Return whether each value contains a phone, social security, card or account number."""
    return (
        values.str.contains(f"{_PHONE_NUMBER}|{_SOCIAL_SECURITY_NUMBER}")
        | _validate_matches(values, _CARD_NUMBER, _is_card_number)
        | _validate_matches(values, _IBAN, _is_iban)
    )


def detect_locations(values: pl.Series, prefixes: pl.Series) -> pl.Series:
    """Return whether each value contains coordinates or an IP address.

    `prefixes` has the `name=` or `/directory/` before each value, which may mark it as a version.
    """
    has_ipv4 = values.str.contains(_IPV4)
    rows = has_ipv4.arg_true()
    if not rows.is_empty():
        prefix = prefixes[rows]
        text = prefix + values[rows]
        is_version = text.str.contains(_VERSION_IN_PATH)
        is_version &= ~prefix.str.contains(_ADDRESS_DIRECTORY)
        has_ipv4.scatter(rows, ~(is_version | text.str.contains(_VERSION)))
    return has_ipv4 | values.str.contains(f"{_IPV6}|{_COORDINATES}")


def _validate_matches(
    values: pl.Series, pattern: str, is_valid: Callable[[str], bool]
) -> pl.Series:
    """Return whether `is_valid` accepts any match of `pattern` in each value."""
    has_match = values.str.contains(pattern)
    rows = has_match.arg_true()
    if rows.is_empty():
        return has_match
    matches = values[rows].str.extract_all(pattern).to_list()
    return has_match.scatter(rows, [any(map(is_valid, texts)) for texts in matches])


def _is_card_number(text: str) -> bool:
    """Apply the Luhn check to the digits of `text`."""
    digits = [int(digit) for digit in re.findall("[0-9]", text)]
    doubled_sum = sum(2 * digit - 9 * (digit > 4) for digit in digits[-2::-2])
    return (sum(digits[::-2]) + doubled_sum) % 10 == 0


def _is_iban(text: str) -> bool:
    """Apply the ISO 13616 mod-97 check to the letters and digits of `text`."""
    characters = re.findall("[A-Za-z0-9]", text)
    digits = "".join(str(int(character, 36)) for character in characters[4:] + characters[:4])
    return len(characters) >= 15 and int(digits) % 97 == 1


def _is_base64_email(text: str) -> bool:
    encoded = text if text[0].isascii() and text[0].isalnum() else text[1:]
    encoded = encoded[:-1] if len(encoded) % 4 == 1 else encoded
    decoded = b64decode(encoded + "==", altchars=b"-_")
    return re.search(rb"[!-~]@[A-Za-z0-9][A-Za-z0-9.-]{0,80}\.[A-Za-z]{2}", decoded) is not None
