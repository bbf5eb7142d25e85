"""Converting parsed requests to stored hits, without client identifiers or secrets."""

import re
from collections.abc import Callable
from functools import partial

import polars as pl

from wum.columnar.arrays import factorize, to_integer_array
from wum.columnar.dictionary_encoding import Coded, CodedFrame, FrameColumn
from wum.columnar.text_cache import TextCache
from wum.config.settings import IngestSettings
from wum.ingest.client_address import ClientResolver
from wum.ingest.extra_fields import get_extra_values
from wum.ingest.redaction.redactor import SecretRedactor
from wum.net.hashing import Hasher
from wum.net.urls import normalize_hosts

# The prefix that makes each column's values URLs for `SecretRedactor.redact_urls`.
_URL_PREFIXES = {"host": "//", "path": "", "query": "?", "referrer": ""}


class Anonymizer:
    def __init__(self, hasher: Hasher, settings: IngestSettings) -> None:
        self._hasher, self._cookie_name = hasher, settings.visitor_cookie
        self._resolver = ClientResolver(settings.trusted_proxies)
        self._redactor, self._extra_fields = SecretRedactor(hasher, settings), settings.extra_fields
        self._redaction_cache = TextCache(self._redactor.redact_urls)
        self._transforms: dict[str, Callable[[pl.Series], pl.Series]] = {
            "user": hasher.hash_texts,
            "cookie": self._hash_cookies,
            "host": _normalize_logged_hosts,
        }

    def anonymize_requests(self, requests: CodedFrame) -> CodedFrame:
        """Convert rows of PARSED to rows of STORED. The extra fields are redacted and kept."""
        unstored_names = ("line", "other_fields", "address", "forwarded")
        columns = {n: c for n, c in requests.columns.items() if n not in unstored_names}
        for name in columns.keys() & self._transforms.keys():
            columns[name] = requests.get_coded(name).map(self._transforms[name])
        columns |= self._redact_url_columns(columns)
        for name, column in get_extra_values(requests, self._extra_fields).items():
            columns[name] = column.map(partial(self._redactor.redact_field, name))
        address, network = self._hash_clients(requests)
        hits = CodedFrame(requests.height, columns | {"address": address, "network": network})
        hits = hits.drop_null_columns()
        if not address.values.has_nulls() or not columns.keys() & {"cookie", "user"}:
            return hits
        # An analytics export may have visitor ids and no addresses.
        identifiers = hits.to_frame(dict.fromkeys(["address", "cookie", "user"], pl.Int64()))
        first_identifiers = identifiers.select(pl.coalesce(pl.all())).to_series()
        return hits.with_columns(address=Coded.from_series(first_identifiers))

    def _redact_url_columns(self, columns: dict[str, FrameColumn]) -> dict[str, Coded]:
        """Redact all URL columns in one call, since each call builds the regex automata again."""
        urls = {n: c for n, c in columns.items() if n in _URL_PREFIXES and isinstance(c, Coded)}
        prefixed_urls = [_URL_PREFIXES[name] + url.values for name, url in urls.items()]
        texts = pl.concat([pl.Series(dtype=pl.String), *prefixed_urls], rechunk=True)
        texts, redacted_columns = self._redaction_cache.map_texts(texts), {}
        for name, url in urls.items():
            values, texts = texts[: len(url.values)], texts[len(url.values) :]
            redacted_columns[name] = Coded(values.str.strip_prefix(_URL_PREFIXES[name]), url.codes)
        return redacted_columns

    def _hash_clients(self, requests: CodedFrame) -> tuple[Coded, Coded]:
        """Return the `address` and `network` columns, with one code for each distinct client."""
        clients = self._resolver.resolve_clients(
            requests.get_coded("address"), requests.get_coded("forwarded")
        )
        hashes = self._hasher.hash_texts(clients.addresses)
        # One client may appear with several ports or proxy routes.
        client_ids, rows = factorize(to_integer_array(hashes))
        codes = client_ids.take(clients.codes) if len(rows) < len(hashes) else clients.codes
        return Coded(hashes[rows], codes), Coded(clients.network_ids[rows], codes)

    def _hash_cookies(self, cookies: pl.Series) -> pl.Series:
        if self._cookie_name:
            values = cookies.str.extract(rf"(?:^|;[ +]?){re.escape(self._cookie_name)}=([^;]*)")
            cookies = values.zip_with(cookies.str.contains("=[^=]"), cookies)
        return self._hasher.hash_texts(cookies.replace(["", "REDACTED"], None))


def _normalize_logged_hosts(hosts: pl.Series) -> pl.Series:
    """Normalize `hosts`. An IP address becomes null, since in some formats it is the client's."""
    return normalize_hosts(hosts).str.replace(r"^(?:[\d.]+|.*:.*)$", "").replace("", None)
