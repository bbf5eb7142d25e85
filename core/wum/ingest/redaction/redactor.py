"""Replaces secrets and personal data in URLs with keyed hashes.

Two regular expressions select the candidate URLs. Each candidate is split into fields (path
segments and parameters), and the whole value of a sensitive field is replaced.
"""

import re
from urllib.parse import quote

import polars as pl

from wum.config.settings import IngestSettings
from wum.ingest.redaction import sensitive_names, sensitive_values
from wum.net.hashing import TOKEN_PATTERN, Hasher

_DELIMITER = "\0"  # Lines contain no NUL.
# Excludes `@`, `%40`, `%25`, `%3D` and leading digits, so that data is not taken for a name.
_NAME = (
    r"(?:[0-9]?[A-Za-z_$\[]|%[C-Ec-e]|[^\x00-\x7f])"
    r"(?:[A-Za-z0-9_.$+\[\]-]|%2[04]|%[5-9A-Fa-f]|[^\x00-\x7f])*"
)
_USER_INFO = r"(//)[^/?#\s]+@"
_COOKIELESS_SESSION = r"\((?:X\(1\))?[ASF]\("  # ASP.NET's `/(S(id))/page.aspx`.
_MAX_TOKEN_DISTANCE = 3  # In segments, from a token directory to its token.
_TOKEN_IN_PATH = (
    rf"/{sensitive_names.TOKEN_DIRECTORY}(?:/[^/?&]*){{0,{_MAX_TOKEN_DISTANCE - 1}}}"
    rf"/{sensitive_values.RANDOM_TOKEN}"
)
_CANDIDATE_VALUE = "|".join(
    [
        sensitive_values.CANDIDATE_VALUE,
        sensitive_values.ADDRESS_IN_HOST,
        sensitive_names.LABELLED_SEGMENT,
        _USER_INFO,
        _COOKIELESS_SESSION,
        _TOKEN_IN_PATH,
    ]
)
_FLAG = r"(?i)^(?:[0-9]{1,2}|true|false|yes|no|on|off)$"
_LONG_NUMBER = r"^[ +(]*(?:[0-9][ +()/-]*){7}"

# Latin letters, and every other character that occurs in a parameter name's pattern.
_DECODED_CHARACTERS = {
    *map(chr, [*range(0x20, 0x7F), *range(0xC0, 0x180)]),
    *sensitive_names.PERSONAL_PARAMETER,
    *sensitive_names.PERSONAL_PARAMETER.upper(),
}
_ESCAPES = {"%" + c.encode().hex("%"): c for c in sorted(_DECODED_CHARACTERS)}


class SecretRedactor:
    """Hashes sensitive values. The result depends only on the text, the key and the settings."""

    def __init__(self, hasher: Hasher, settings: IngestSettings) -> None:
        self._hasher = hasher
        self._public_names = list(settings.public_parameters)
        self._secret_names = list(settings.secret_parameters)
        self._secret_parameter = sensitive_names.SECRET_PARAMETER
        if names := settings.secret_parameters:
            variants = _percent_decode(pl.Series([*names, *map(quote, names)])).unique()
            alternation = "|".join(map(pl.escape_regex, variants))
            self._secret_parameter += f"|{sensitive_names.build_name_pattern(names=alternation)}"
        self._candidate_name = "|".join(
            [
                self._secret_parameter,
                sensitive_names.PERSONAL_PARAMETER,
                sensitive_names.NUMERIC_PARAMETER,
                sensitive_names.SHORT_NUMBER_PARAMETER,
            ]
        )

    def redact_urls(self, urls: pl.Series) -> pl.Series:
        """Redact absolute URLs, paths, `//host` and `?query` strings. Null stays null."""
        rows = self._find_candidates(_percent_decode(urls))
        if rows.is_empty():
            return urls
        candidates = urls[rows].str.replace(rf"^([^/?#]*){_USER_INFO}", "$1$2")
        fields = _split_fields(candidates)
        indexes = self._detect_sensitive_fields(fields).arg_true()
        texts = fields["text"].scatter(indexes, self._hash_fields(fields[indexes]))
        texts_by_url = fields.with_columns(text=texts).group_by("url", maintain_order=True)
        return urls.clone().scatter(rows, texts_by_url.agg("text")["text"].list.join(""))

    def redact_field(self, name: str, values: pl.Series) -> pl.Series:
        """Hash each of `values` of the extra field `name` that is or contains a sensitive value.

        A value is judged as that of a parameter `name`, and as a query, a host or a URL.
        """
        snake_case_name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W+", "_", name).strip("_")
        is_public = name in self._public_names
        is_client_field = pl.Series([f"{snake_case_name}="]).str.contains(
            sensitive_names.CLIENT_FIELD
        )[0]
        if is_public:
            is_sensitive = values.str.contains(sensitive_values.WEB_TOKEN)
            is_sensitive |= sensitive_values.detect_email_addresses(_percent_decode(values))
        elif is_client_field or name in self._secret_names:
            is_sensitive = values.is_not_null()
        else:
            escaped_values = values.str.replace_many({c: quote(c) for c in "&#;"})
            is_sensitive = pl.repeat(False, len(values), eager=True)
            for urls in (
                f"?{snake_case_name}=" + escaped_values,
                "?" + values,
                "//" + values,
                values,
            ):
                is_sensitive |= self.redact_urls(urls) != urls
        rows = (is_sensitive & ~values.str.contains(f"^{TOKEN_PATTERN}$")).arg_true()
        if rows.is_empty():
            return values
        return values.clone().scatter(rows, self._hasher.create_tokens(values[rows]))

    def redact_lines(self, lines: pl.Series) -> pl.Series:
        """Redact the words of unparsed log lines that may be URLs or e-mail addresses."""
        redacted_lines = []
        for line in lines:
            words = pl.Series(re.split(r'([\s"]+)', line.replace(r"\u0026", "&")))
            rows = words.str.contains("[/=@%]").arg_true()
            redacted_lines.append("".join(words.scatter(rows, self.redact_urls(words[rows]))))
        return pl.Series(redacted_lines, dtype=pl.String)

    def _find_candidates(self, decoded_urls: pl.Series) -> pl.Series:
        """Return the indexes of a superset of the URLs that have a sensitive field."""
        is_candidate = decoded_urls.str.contains(_CANDIDATE_VALUE)
        rows = decoded_urls.str.contains('[="]').arg_true()  # Most URLs have no parameter.
        has_name = decoded_urls[rows].str.contains(self._candidate_name)
        return is_candidate.scatter(rows.filter(has_name), True).arg_true()

    def _detect_sensitive_fields(self, fields: pl.DataFrame) -> pl.Series:
        """Return whether to hash the value of each row of `_split_fields`."""
        text, value, in_query = fields["decoded"], fields["value"], fields["in_query"]
        name, in_path = fields["name"], ~in_query
        is_public_host = value.str.replace(":[0-9]+$", "").is_in(self._public_names)
        is_public = name.is_in(self._public_names) | (fields["context"] == "//") & is_public_host
        is_empty = (fields["prefix"].str.len_bytes() <= 1) & value.str.contains(f"^(?:{_NAME}=)?$")
        is_hashed = value.str.contains(f"^{TOKEN_PATTERN}$")
        is_private = ~(is_public | is_empty | is_hashed)
        is_short_number = text.str.contains(sensitive_names.SHORT_NUMBER_PARAMETER)
        has_data = is_private & (is_short_number | ~value.str.contains(_FLAG))

        is_email = sensitive_values.detect_email_addresses(value)
        is_numeric = has_data & text.str.contains(sensitive_names.NUMERIC_PARAMETER)
        is_personal = is_email | has_data & (
            is_short_number
            | text.str.contains(sensitive_names.PERSONAL_PARAMETER)
            | sensitive_values.detect_personal_numbers(value)
            | in_query & value.str.contains(sensitive_values.STREET_ADDRESS)
        )
        is_secret = value.str.contains(sensitive_values.WEB_TOKEN) | is_private & (
            text.str.contains(self._secret_parameter)
            | sensitive_values.detect_locations(value, fields["context"])
            | value.str.contains(f"{_TOKEN_IN_PATH}|{sensitive_names.LABELLED_SEGMENT}")
            | in_path & self._detect_sensitive_segments(fields)
        )

        # A query with a personal field is a submitted form, so its other fields are user input.
        is_form_marker = in_query & (is_personal | is_numeric & value.str.contains(_LONG_NUMBER))
        in_form = in_query & fields["url"].is_in(fields["url"].filter(is_form_marker).implode())
        is_free_text = in_form & has_data & ~name.str.contains(sensitive_names.ROUTING_NAME)
        return is_personal | is_numeric | is_secret | is_free_text

    def _detect_sensitive_segments(self, fields: pl.DataFrame) -> pl.Series:
        """Return whether the preceding segments mark each row's value as sensitive."""
        value, url, context = pl.col("value"), pl.col("url"), pl.col("context")
        is_directory = value.str.contains(f"^{sensitive_names.TOKEN_DIRECTORY}$")
        directory_url = pl.when(is_directory & ~value.is_in(self._public_names)).then(url)
        nearby_directory_url = directory_url.shift().forward_fill(_MAX_TOKEN_DISTANCE - 1)
        follows_directory = nearby_directory_url.eq_missing(url)
        return fields.select(
            follows_directory & value.str.contains(f"^{sensitive_values.RANDOM_TOKEN}")
            | (context + value).str.contains(sensitive_names.LABELLED_SEGMENT)
            | value.str.contains(f"^{_COOKIELESS_SESSION}")
            | (context == "//") & value.str.contains(sensitive_values.ADDRESS_IN_HOST)
        ).to_series()

    def _hash_fields(self, fields: pl.DataFrame) -> pl.Series:
        """Return the text of `fields` with each value hashed, unless it is empty or a hash.

        A path segment keeps its file extension and a host its port, which filters depend on.
        """
        value, in_path = pl.col("value"), ~pl.col("in_query")
        session_prefix = pl.when(in_path).then(value.str.extract(f"^{_COOKIELESS_SESSION}", 0))
        suffix = pl.when(in_path).then(
            pl.when(pl.col("context") == "//")
            .then(value.str.extract(":[0-9]+$", 0))
            .when(session_prefix.is_not_null())
            .then(value.str.extract(r"\)\)$", 0))
            .otherwise(value.str.extract(f"{sensitive_values.FILE_EXTENSION}$", 0))
        )
        parts = fields.with_columns(
            opening=session_prefix.fill_null(""), suffix=suffix.fill_null("")
        )
        secrets = (
            parts["value"].str.strip_prefix(parts["opening"]).str.strip_suffix(parts["suffix"])
        )
        tokens = self._hasher.create_tokens(secrets)
        hashed = parts["prefix"] + parts["opening"] + tokens + parts["suffix"]
        return fields["text"].zip_with(secrets.str.contains(f"^(?:{TOKEN_PATTERN})?$"), hashed)


def _split_fields(urls: pl.Series) -> pl.DataFrame:
    """Return a row for each path segment and parameter of `urls`, in order.

    Columns:
        url: The index in `urls`.
        text: The field with its leading separator. A URL is the concatenation of its fields.
        decoded: `text`, percent-decoded.
        in_query: Whether the field follows the first `?` or `#`.
        prefix: The separator and `name=`, as logged.
        value: The rest of the field, percent-decoded.
        name: The parameter's name, or for a path segment the preceding segment (`.` at the root).
        context: `name=` for a parameter, `/name/` for a path segment, and `//` for a host.
    """
    text, url = pl.col("text"), pl.col("url")
    paths = urls.str.replace("(?s)[?#].*", "")
    queries = urls.str.strip_prefix(paths)
    paths = paths.str.replace_all(f"/|[;&]{_NAME}=", f"{_DELIMITER}$0")
    queries = queries.str.replace_many({c: _DELIMITER + c for c in "&#"})
    delimited = paths + _DELIMITER + queries.str.replace_all(f";{_NAME}=", f"{_DELIMITER}$0")
    fields = delimited.str.split(_DELIMITER).to_frame("text").with_row_index("url")
    fields = fields.explode("text").filter(text != "")
    query_url = pl.when(text.str.contains("^[?#]")).then(url).forward_fill()
    fields = fields.with_columns(
        in_query=query_url.eq_missing(url),
        # A trailing `=` is base64 padding, or ends a parameter that has no value to hash.
        prefix=text.str.strip_chars_end("=").str.extract(f"^[/?&#;]?(?:{_NAME}=)?", 0),
    )
    prefix = fields["prefix"]
    fields = fields.with_columns(
        decoded=_percent_decode(fields["text"]),
        value=_percent_decode(fields["text"].str.strip_prefix(prefix)),
        name=_percent_decode(prefix.str.strip_chars("/?&#;=")),
    )
    name = pl.col("name")
    is_segment = pl.col("prefix") == "/"
    directory = pl.when(url == url.shift()).then(pl.col("value").shift()).otherwise(pl.lit("."))
    return fields.with_columns(
        name=pl.when(is_segment).then(directory).otherwise(name),
        context=pl.when(is_segment).then("/" + directory + "/").otherwise(name + "="),
    )


def _percent_decode(texts: pl.Series) -> pl.Series:
    """Decode the escapes in `_ESCAPES`, however many times they were percent-encoded."""
    rows = texts.str.contains("%", literal=True).arg_true()
    if rows.is_empty():
        return texts
    encoded = texts[rows].str.replace_all("%(?:25)+", "%")
    decoded = encoded.str.replace_many(_ESCAPES, ascii_case_insensitive=True)
    return texts.clone().scatter(rows, decoded)
