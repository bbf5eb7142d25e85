"""Diagnosing a log without storing it."""

import secrets
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import polars as pl

from wum.columnar.dictionary_encoding import Coded, CodedFrame
from wum.columnar.threads import get_thread_count, threaded
from wum.config.settings import Settings
from wum.ingest.blocks import MAX_BLOCK_LINES, Block, BlockReader
from wum.ingest.client_address import ClientResolver
from wum.ingest.dispatch import ParserDispatcher, ParseResult
from wum.ingest.extra_fields import LoggedFields, get_extra_values
from wum.ingest.inference import format_inference_notes
from wum.ingest.proxy_learning import CLIENT_SCHEMA, ProxyLearner
from wum.ingest.redaction.redactor import SecretRedactor
from wum.ingest.sources import InputError, Source, open_raw, open_text
from wum.net.addresses import get_supernet_ids
from wum.net.hashing import Hasher
from wum.output.console import format_count
from wum.plugin.registry import Registry
from wum.plugin.schemas import PARSED

_SAMPLE_COLUMNS = "time", "method", "host", "path", "query", "status", "bytes", "referrer", "agent"
_MAX_SAMPLES = 3
_MAX_FAULTS = 10
_MAX_FAULT_CHARACTERS = 200
_MIN_PROXY_CHECK_ROWS, _MAX_PROXY_CHECK_ROWS = 100, 1_000_000


@dataclass
class Diagnosis:
    source: str
    line_count: int = 0
    formats: Counter[str] = field(default_factory=Counter)
    inferred_formats: list[str] = field(default_factory=list)
    """The format strings that were derived from the lines."""
    unreadable_count: int = 0
    faults: list[tuple[int, str, str]] = field(default_factory=list)
    """The line number, cause and text of the first unreadable lines."""
    samples: list[dict[str, object]] = field(default_factory=list)
    discarded_fields: list[str] = field(default_factory=list)
    """The named fields that an ingest would not store, and that `extra_fields` can select."""
    warnings: list[str] = field(default_factory=list)
    has_failed: bool = False
    """Whether an ingest would reject the source."""


def check_source(source: Source, settings: Settings, registry: Registry) -> Diagnosis:
    dispatcher = ParserDispatcher.from_settings(settings, registry, source.is_explicit)
    try:
        return _diagnose_source(source, dispatcher, settings)
    except InputError as error:
        return Diagnosis(source.name, warnings=[f"Cannot be read: {error}"], has_failed=True)


def _diagnose_source(source: Source, dispatcher: ParserDispatcher, settings: Settings) -> Diagnosis:
    diagnosis = Diagnosis(source.name)
    redactor = SecretRedactor(Hasher(secrets.token_bytes()), settings)  # There is no store key.
    logged_columns: set[str] = set()
    logged_fields = LoggedFields(extra_fields := settings.extra_fields)
    client_frames: list[pl.DataFrame] = []
    notes_by_format: dict[str, tuple[str, ...]] = {}

    def parse_block(block: Block) -> tuple[Block, ParseResult]:
        return block, dispatcher.parse(block.lines.request_fields(extra_fields, lists_fields=True))

    with open_raw(source) as raw_file, open_text(raw_file) as stream:
        block_bytes = settings.memory_limit.compute_block_bytes(get_thread_count())
        block_reader = BlockReader(stream, block_bytes=block_bytes)
        for block, result in threaded(parse_block, block_reader):
            block_faults = result.faults.head(_MAX_FAULTS - len(diagnosis.faults))
            texts = redactor.redact_lines(block.lines.take(block_faults["line"].to_numpy()).texts())
            diagnosis.faults += [
                (int(block.line_numbers[index]), cause, text[:_MAX_FAULT_CHARACTERS])
                for (index, cause), text in zip(block_faults.rows(), texts, strict=True)
            ]
            sample_count = _MAX_SAMPLES - len(diagnosis.samples)
            diagnosis.samples += _redact_samples(
                result.requests[:sample_count], redactor, extra_fields
            )
            diagnosis.line_count += len(block.lines)
            diagnosis.formats += result.format_counts
            notes_by_format |= {item.text: item.notes for item in result.inferred_formats}
            diagnosis.unreadable_count += len(result.faults)
            logged_columns |= set(result.requests.columns)
            logged_fields.merge(LoggedFields.from_requests(result.requests, extra_fields))
            if sum(map(len, client_frames)) < _MAX_PROXY_CHECK_ROWS:
                client_frames.append(result.requests.to_frame(CLIENT_SCHEMA))
            if not diagnosis.formats and diagnosis.unreadable_count >= MAX_BLOCK_LINES:
                break
    diagnosis.has_failed = bool(diagnosis.unreadable_count and not diagnosis.formats)
    diagnosis.discarded_fields = logged_fields.discarded_names
    diagnosis.warnings += map(logged_fields.describe_missing_field, logged_fields.missing_names)
    diagnosis.inferred_formats = list(notes_by_format)
    diagnosis.warnings += format_inference_notes(chain(*notes_by_format.values()))
    if block_reader.is_truncated:
        diagnosis.warnings.append("The compressed data is truncated.")
    if "time" in logged_columns:
        diagnosis.warnings += _describe_missing_columns(logged_columns)
        diagnosis.warnings += _detect_proxy(pl.concat(client_frames), settings)
    return diagnosis


def _redact_samples(
    requests: CodedFrame, redactor: SecretRedactor, extra_fields: list[str]
) -> list[dict[str, object]]:
    samples = requests.to_frame(PARSED).select(_SAMPLE_COLUMNS)
    samples = samples.with_columns(
        redactor.redact_field(name, column.values[column.codes]).alias(name)
        for name, column in get_extra_values(requests, extra_fields).items()
    )
    return samples.with_columns(
        *(redactor.redact_urls(samples[name].cast(pl.String)) for name in ("path", "referrer")),
        query=redactor.redact_urls("?" + samples["query"].cast(pl.String)).str.slice(1),
    ).to_dicts()


def _describe_missing_columns(logged_columns: set[str]) -> Iterator[str]:
    if "referrer" not in logged_columns:
        yield "No referrers: log order is used as click order, so Back and tabs add false steps."
    if "agent" not in logged_columns:
        yield "No user agents: known bots are kept, and people at one address are one visitor."


def _detect_proxy(requests: pl.DataFrame, settings: Settings) -> Iterator[str]:
    """Yield a warning if 5 networks have over half of `requests` and a quarter of the agents."""
    if not requests["address"].count() or len(requests) < _MIN_PROXY_CHECK_ROWS:
        return
    learner = ProxyLearner(settings.trusted_proxies)
    learner.observe_requests(requests)
    resolver = ClientResolver([*settings.trusted_proxies, *learner.get_proxies()])
    addresses, network_ids, codes = resolver.resolve_clients(
        Coded.from_series(requests["address"]), Coded.from_series(requests["forwarded"])
    )
    networks = get_supernet_ids(network_ids).cast(pl.String).fill_null(addresses)
    requests = requests.with_columns(network=networks[codes])
    top_networks = requests.group_by("network").len().top_k(5, by="len")
    top_requests = requests.join(top_networks, "network", "semi")
    share = len(top_requests) / len(requests)
    if share > 0.5 and top_requests["agent"].n_unique() >= requests["agent"].n_unique() / 4:
        advice = (
            "Add their ranges to trusted-proxies."
            if requests["forwarded"].count()
            else "Log X-Forwarded-For, or have the server restore the client's address."
        )
        yield (
            f"{share:.0%} of requests come from {format_count(len(top_networks), 'network')},"
            f" which looks like a proxy, so an address does not identify a visitor. {advice}"
        )
