"""Replacing private URLs in columns, in sentences and in lines of TOML."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property

import polars as pl

from wum.disclosure.urls import compute_keys, compute_labels, strip_scheme
from wum.net.hashing import TOKEN_PATTERN

_DOMAIN = r"(?:[\w-]+\.)+[^\W\d_][\w-]+"
_ADDRESS = rf"\d{{1,3}}(?:\.\d{{1,3}}){{3}}|\[[0-9A-Fa-f:]+\]|{TOKEN_PATTERN}"
_HOST = rf"(?:{_DOMAIN}|{_ADDRESS})(?::\d+)?"
_SCHEME = r"[A-Za-z][\w+.-]*://"
_URL_VALUE = rf"^(?:/|{_SCHEME}|{_HOST}(?:[/?]|$))"
_URL_IN_TEXT = re.compile(
    rf"""(?:{_SCHEME}|(?<![^\s("'`=,])(?:/(?=\S)|{_HOST}(?![\w-])))\S*?(?=[.,;:)"'`]*(?:\s|$))"""
)
_TOML_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_MAX_PATTERNS = 200  # Each one is matched against every public URL.


class UrlMasker:
    """Replaces each URL that is neither public nor in `keep` by the label of its directory."""

    def __init__(self, load_public_keys: Callable[[], pl.Series], keep: Collection[str]) -> None:
        self._load_public_keys = load_public_keys
        self._keep = pl.Series(keep if isinstance(keep, pl.Series) else [*keep], dtype=pl.String)

    @cached_property
    def _public_keys(self) -> pl.Series:
        return pl.concat([self._load_public_keys(), pl.Series([""])])

    def mask_urls(self, urls: pl.Series) -> pl.Series:
        """Mask String `urls`, each of which is a whole page name, URL or host."""
        if urls.null_count() == len(urls):  # The public URLs need not be loaded.
            return urls
        stripped_urls, public_keys = strip_scheme(urls), self._public_keys.implode()
        is_public = compute_keys(stripped_urls).is_in(public_keys)
        is_public |= urls.is_in(self._keep.implode())
        if is_public.all():
            return urls
        # An absolute URL is also public if both its host and its path are.
        absolute_indices = (~is_public & urls.str.contains("://", literal=True)).arg_true()
        parts = stripped_urls[absolute_indices].str.extract_groups("^([^/]+)(/.*)").struct
        is_host_public, is_path_public = (
            compute_keys(parts[index]).is_in(public_keys).fill_null(False) for index in (0, 1)
        )
        is_public.scatter(absolute_indices, is_host_public & is_path_public)
        private_indices = (~is_public).arg_true()
        labels = compute_labels(stripped_urls[private_indices], self._public_keys)
        return urls.clone().scatter(private_indices, labels)

    def mask_values(self, values: pl.Series) -> pl.Series:
        """Mask String `values`, each of which may be a URL or a text that contains some."""
        if not values.str.contains_any(["/", ".", ":"]).any():
            return values
        is_url = values.str.contains(_URL_VALUE) & ~values.str.contains(r"\s/")
        url_indices = is_url.arg_true()
        text_indices = (~is_url & values.str.contains(r"[/.:]")).arg_true()
        masked = values.clone().scatter(url_indices, self.mask_urls(values[url_indices]))
        texts = pl.Series(self.mask_texts(values[text_indices]), dtype=pl.String)
        return masked.scatter(text_indices, texts)

    def mask_texts(self, texts: Collection[str] | pl.Series) -> list[str]:
        """Mask the URLs and host names in each of `texts`."""
        labels = self._find_labels({url for text in texts for url in _URL_IN_TEXT.findall(text)})
        return [_URL_IN_TEXT.sub(lambda url: labels.get(url[0], url[0]), text) for text in texts]

    def mask_config(self, config: str) -> str:
        """Clear each option in the TOML `config` that has a private URL, as a label is invalid."""
        lines = []
        for line in config.split("\n"):
            strings = set(map(json.loads, _TOML_STRING.findall(line)))
            if self._find_labels({value for value in strings if re.match(_URL_VALUE, value)}):
                key, _, value = line.partition(" = ")
                empty_literal = {"[": "[]", "{": "{}"}.get(value[:1])
                setting = (
                    f"{key} = {empty_literal}  # switches it off;" if empty_literal else f"# {key}:"
                )
                line = f"{setting} the learned value names private URLs"
            lines.append(line)
        return "\n".join(lines)

    def _find_labels(self, urls: set[str]) -> dict[str, str]:
        """Map private `urls` to labels. A `*` pattern that matches a public URL is public."""
        sorted_urls = sorted(urls)
        masked = self.mask_urls(pl.Series(sorted_urls, dtype=pl.String))
        labels = {
            url: label for url, label in zip(sorted_urls, masked, strict=True) if url != label
        }
        for pattern in [url for url in labels if "*" in url][:_MAX_PATTERNS]:
            expression = pl.escape_regex(pattern.removesuffix("/")).replace(r"\*", ".*")
            if self._public_keys.str.contains(f"^{expression}$").any():
                del labels[pattern]
        return labels

    def mask_column(self, column: pl.Series, url_fields: Collection[str]) -> pl.Series:
        """Mask the text in a `column` of any type. Values of `url_fields` are always URLs."""
        if column.dtype == pl.String and column.name in url_fields:
            return self.mask_urls(column)
        old_values, new_values = [], []
        for leaf in _iterate_text_leaves(column):
            if (values := leaf.unique().drop_nulls()).is_empty():
                continue
            masked = (self.mask_urls if leaf.name in url_fields else self.mask_values)(values)
            old_values.append(values.filter(values != masked))
            new_values.append(masked.filter(values != masked))
        if not any(map(len, old_values)):
            return column
        mapping = pl.DataFrame({"old": pl.concat(old_values), "new": pl.concat(new_values)})
        replaced = _replace_text(pl.first(), column.dtype, mapping.unique("old"))
        return column.to_frame().select(replaced.alias(column.name)).to_series()


def _iterate_text_leaves(column: pl.Series) -> Iterator[pl.Series]:
    if isinstance(column.dtype, pl.List | pl.Array):
        yield from _iterate_text_leaves(column.explode(empty_as_null=False))
    elif isinstance(column.dtype, pl.Struct):
        for field in column.struct.unnest():
            yield from _iterate_text_leaves(field)
    elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
        yield column.cast(pl.String)


def _replace_text(values: pl.Expr, dtype: object, mapping: pl.DataFrame) -> pl.Expr:
    """Replace each `old` of `mapping` by its `new`, at any depth of `dtype`."""
    if isinstance(dtype, pl.Array):
        return _replace_text(values.arr.to_list(), pl.List(dtype.inner), mapping).cast(dtype)
    if isinstance(dtype, pl.List):
        return values.list.eval(_replace_text(pl.element(), dtype.inner, mapping))
    if isinstance(dtype, pl.Struct):
        fields = (
            _replace_text(values.struct.field(field.name), field.dtype, mapping).alias(field.name)
            for field in dtype.fields
        )
        return pl.when(values.is_not_null()).then(pl.struct(fields))
    if dtype not in (pl.String, pl.Categorical, pl.Enum):
        return values
    replaced = values.cast(pl.String).replace(mapping["old"], mapping["new"])
    # An Enum would keep the private URLs as its categories.
    return replaced if dtype == pl.String else replaced.cast(pl.Categorical)
