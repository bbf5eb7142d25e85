"""wum's settings. In increasing precedence: the defaults, a preset, wum.toml and flags."""

import math
import re
import tomllib
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyNetwork,
    PlainValidator,
    PositiveInt,
    PrivateAttr,
    TypeAdapter,
    model_validator,
)

from wum.config import defaults
from wum.config.host_names import parse_host_name
from wum.config.memory import MIN_MAX_MEMORY, MemoryLimit
from wum.config.options import Age, Duration, Options, RetentionPeriod, Share, Size, to_config_key
from wum.config.period_calendar import CalendarPeriod
from wum.config.proxy_ranges import CDN_RANGES, PRIVATE_RANGES, SHARED_RANGES
from wum.errors import SettingsError

DEFAULT_CONFIG = Path("wum.toml")
PATH_SETTINGS = (
    *("db", "plugins_dir", "output", "export_to"),
    *("site", "templates", "titles", "country_database"),
)

# A flag for either setting of a pair overrides the other one in the config file.
_EXCLUSIVE_SETTINGS = (
    ("host", "per_host"),
    ("period", "every"),
    ("period", "since"),
    ("period", "until"),
)

# No hit is outside this range. Both are leap years, so that 29 February can be clamped to them.
_MIN_YEAR, _MAX_YEAR = 1972, 2196
_MIN_TIME = datetime(_MIN_YEAR, 1, 1, tzinfo=UTC)


def _parse_support(value: object) -> int | str:
    text = str(value).replace(" ", "")
    if text.isdecimal() and int(text) > 0:
        return int(text)
    is_percentage = text.endswith("%") and text[:-1].replace(".", "", 1).isdecimal()
    if is_percentage and 0 < float(text[:-1]) <= 100:
        return text
    raise ValueError("write a number of sessions, such as 10, or a percentage, such as 0.5%")


def _parse_time_bound(value: object) -> datetime | timedelta:
    """Parse a date, a time, or an age such as `7d`."""
    if isinstance(value, timedelta) or re.fullmatch(r"[\d.]+ ?[a-zA-Z]+", str(value)):
        age: timedelta = TypeAdapter(Age).validate_python(value)
        return age
    try:
        timestamp = datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError("write a date (2024-01-31), an ISO 8601 time or an age (7d)") from None
    return timestamp.replace(year=min(max(timestamp.year, _MIN_YEAR), _MAX_YEAR))


def _parse_period(value: object) -> str:
    with suppress(ValueError):
        if (
            _MIN_YEAR
            <= CalendarPeriod.from_text(str(value), ZoneInfo("UTC")).start.year
            <= _MAX_YEAR
        ):
            return str(value)
    raise ValueError(
        "write a day (2024-01-31), an ISO week (2024-W05), a month (2024-01), yesterday,"
        " last-week or last-month"
    )


def _parse_host(text: str) -> str:
    if name := parse_host_name(text):
        return name
    raise ValueError("write a host name, such as shop.example")


def _wrap_in_list(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


def _parse_goals(value: object) -> object:
    """Convert the flag's values, each NAME=PATTERN, to a mapping."""
    if not isinstance(value, str | list):
        return value
    goals: dict[str, str] = {}
    for text in [value] if isinstance(value, str) else value:
        name, _, pattern = map(str.strip, str(text).partition("="))
        if not (name and pattern) or "/" in name:
            raise ValueError("write NAME=PATTERN, such as signup=/welcome")
        if goals.setdefault(name, pattern) != pattern:
            raise ValueError(f"the goal {name!r} has two patterns")
    return goals


def _validate_segment(conditions: list[str]) -> list[str]:
    if not all(all(condition.partition("=")) for condition in conditions):
        raise ValueError("write an attribute and a value, such as device=mobile")
    return conditions


def _validate_field_names(names: list[str]) -> list[str]:
    if not all(re.fullmatch(r"[$@]?[^\W_].*", name) for name in names):
        raise ValueError("write a field's name as `wum check` lists it, such as http_x_tenant")
    return list(dict.fromkeys(names))


def _validate_max_memory(byte_count: int) -> int:
    if byte_count < MIN_MAX_MEMORY:
        raise ValueError(f"wum needs at least {MIN_MAX_MEMORY >> 20}M")
    return byte_count


def _validate_timezone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError("write a time zone, such as Europe/Paris or UTC") from None


MinSupport = Annotated[int | str, BeforeValidator(_parse_support)]
TimeBound = Annotated[datetime | timedelta, PlainValidator(_parse_time_bound)]
PeriodName = Annotated[str, BeforeValidator(_parse_period)]
HostName = Annotated[str, AfterValidator(_parse_host)]
MaxMemory = Annotated[Size, AfterValidator(_validate_max_memory)]
TimezoneName = Annotated[str, AfterValidator(_validate_timezone)]
Goals = Annotated[dict[str, str], BeforeValidator(_parse_goals)]
NameList = Annotated[list[str], BeforeValidator(_wrap_in_list)]
Segment = Annotated[NameList, AfterValidator(_validate_segment)]
FieldNames = Annotated[NameList, AfterValidator(_validate_field_names)]
NetworkList = Annotated[
    list[IPvAnyNetwork], BeforeValidator(_wrap_in_list), Field(validate_default=True)
]


def _make_field(default: Any, description: str, **constraints: Any) -> Any:
    """Return a field whose `description` is both its flag's help and its entry in the reference."""
    return Field(default, description=description, **constraints)


class IngestSettings(Options):
    """Settings that apply at ingest. Changing one does not change the hits already stored."""

    format: str | None = _make_field(
        None,
        "The log format: a name, or a server's or GoAccess's format string. Default: detect it.",
    )
    formats: NameList = _make_field(defaults.FORMATS, "The log formats that detection tries.")
    log_timezone: TimezoneName = _make_field(
        "UTC", "The time zone of log times that have no UTC offset."
    )
    trusted_proxies: NetworkList = _make_field(
        [*PRIVATE_RANGES, *SHARED_RANGES, *CDN_RANGES],
        "Address ranges of proxies whose X-Forwarded-For header gives the client's address."
        " Default: private networks, Cloudflare, Fastly and Google Cloud's load balancers.",
    )
    visitor_cookie: str | None = _make_field(
        None, "The name of the cookie that identifies a visitor, if the Cookie header is logged."
    )
    secret_parameters: NameList = _make_field(
        [], "Parameters and extra fields whose values are hashed, besides those that wum detects."
    )
    public_parameters: NameList = _make_field(
        [], "Parameters, extra fields and URL directories that look secret but need no hashing."
    )
    extra_fields: FieldNames = _make_field(
        [], "Other logged fields to store, each as a column of that name. `wum check` lists them."
    )


class MiningSettings(Options):
    """Settings that determine a run's results, and are stored with it."""

    preset: Literal["paper"] | None = _make_field(
        None, "A set of other defaults. 'paper' selects the methods of the two original papers."
    )
    timezone: TimezoneName = _make_field("UTC", "The time zone of dates, periods and reports.")
    visitor: Literal["address+agent", "address+user", "address", "user", "cookie"] = _make_field(
        "address+agent",
        "The fields that identify a visitor: address+agent (default), address+user, address, user"
        " or cookie.",
    )
    exclude_addresses: NetworkList = _make_field([], "Client addresses or ranges to ignore.")
    filters: NameList = _make_field(
        defaults.FILTERS, "All filters to run, in order. `wum plugins` lists the choices."
    )
    add_filter: NameList = _make_field([], "Filters to run in addition to `filters`.")
    skip_filter: NameList = _make_field([], "Filters to remove from `filters`.")
    sessionizer: str = _make_field(
        defaults.SESSIONIZER, "The method that groups hits into sessions."
    )
    grammar: str = _make_field(
        defaults.GRAMMAR, "The method that extracts page sequences from a session."
    )
    miner: str = _make_field(defaults.MINER, "The algorithm that finds frequent sets of sequences.")
    scorers: NameList = _make_field(defaults.SCORERS, "The scores to compute for each rule.")
    analyses: NameList = _make_field(
        defaults.ANALYSES, "The analyses to run, in order. Each adds tables to the results."
    )
    site: Path | None = _make_field(
        None, "A directory with the site's HTML files, from which wum reads links and page titles."
    )
    country_database: Path | None = _make_field(
        None, "An .mmdb file that maps addresses to countries, for logs without a country header."
    )
    segment: Segment = _make_field(
        [], "Use only the sessions with these attributes, as in device=mobile or channel=search."
    )
    pattern: str | None = _make_field(
        None, "Mine only sequences that match this path pattern. See `wum paths --help`."
    )
    goals: Goals = _make_field(
        {}, "A goal's name and path pattern, such as contact=POST:/contact. There may be several."
    )
    min_support: MinSupport | None = _make_field(
        None,
        "Minimum number (10) or percentage (0.5%) of sessions that contain a rule."
        " Default: chosen from the data.",
    )
    min_confidence: Share = _make_field(
        0.05,
        "Minimum share of the sessions with a rule's left side that also have its right side."
        " Default: 5%.",
    )
    max_length: int = _make_field(6, "Maximum pages in a sequence. Default: 6.", ge=1, le=100)
    max_items: int = _make_field(2, "Maximum sequences in a rule. Default: 2.", ge=2, le=10)
    plugins: dict[str, dict[str, Any]] = _make_field(
        {}, "A table of options for each component, as in `[plugins.noise]`. It has no flag."
    )

    def compute_min_support(self, session_count: int) -> int | None:
        """Return `min_support` as a number of sessions, or None if it is unset."""
        if isinstance(self.min_support, str):
            return max(1, math.ceil(Fraction(self.min_support[:-1]) * session_count / 100))
        return self.min_support


class Settings(IngestSettings, MiningSettings):
    db: Path = _make_field(Path("wum.db"), "The SQLite file for hits and results. Default: wum.db.")
    plugins_dir: Path | None = _make_field(
        None, "A directory whose .py files are loaded as plugins."
    )
    quiet: bool = _make_field(False, "Print only warnings and errors.")
    max_memory: MaxMemory | None = _make_field(
        None,
        "The most memory to use, such as 512M or 2G."
        " Default: what is free on the machine, or in the container or service.",
    )
    add_site: bool = _make_field(
        False, "Accept logs of a different site than those already stored."
    )
    same_site: bool = _make_field(
        False, "Accept logs as those of a stored site, for example after a domain move."
    )

    host: HostName | None = _make_field(
        None, "Use only the hits and results of this host, such as shop.example."
    )
    per_host: bool = _make_field(
        False, "Mine each host separately, and write its reports to a directory in the output."
    )
    period: PeriodName | None = _make_field(
        None,
        "The day, week or month to use: 2024-01-31, 2024-W05, 2024-01, yesterday, last-week or"
        " last-month. Default for a series: its newest whole period.",
    )
    since: TimeBound | None = _make_field(
        None,
        "Use only sessions that start at or after this date, time or age, such as 2024-01-31 or"
        " 7d.",
    )
    until: TimeBound | None = _make_field(
        None, "Use only sessions that start before this date, time or age."
    )
    relearn: bool = _make_field(
        False, "Discard the stored decisions on which URLs are pages, and learn them again."
    )
    max_rules: PositiveInt = _make_field(
        20_000_000, "Fail if the thresholds give more rules than this. Default: 20 million."
    )
    partition_hits: PositiveInt = _make_field(
        12_000_000, "Maximum hits in memory at a time, if `max-memory` allows. Default: 12 million."
    )
    cluster: str | None = _make_field(
        None, "The address of a Dask scheduler whose workers filter the hits."
    )

    output: Path = _make_field(Path("report.html"), "The report to write. Default: report.html.")
    every: Literal["day", "week", "month"] | None = _make_field(
        None, "Write a directory with one report for each day, week or month."
    )
    reporter: str | None = _make_field(
        None,
        "The report format: html, markdown, json or prometheus. Default: from the output's suffix.",
    )
    templates: Path | None = _make_field(
        None, "A directory of report templates that override the built-in ones."
    )
    titles: Path | None = _make_field(
        None, "A CSV file with a URL and its page's title in each row. Reports show the titles."
    )
    export_as: str = _make_field(
        "table",
        "The output format: table, csv, json, jsonl, parquet, dot or spmf."
        " Default: from the output's suffix, or else table.",
    )
    export_to: Path = _make_field(Path("-"), "The file to export to. Default: standard output.")
    left: str | None = _make_field(None, "Export only rules whose left side matches this pattern.")
    right: str | None = _make_field(
        None, "Export only rules whose right side matches this pattern."
    )
    limit: int | None = _make_field(None, "Maximum rows to print.", ge=0)
    predictor: str = _make_field(defaults.PREDICTOR, "The model that predicts the next page.")
    baselines: NameList = _make_field(defaults.BASELINES, "Predictors to compare with `predictor`.")
    min_probability: Share = _make_field(
        0.25, "Minimum probability of a click for its page to be prefetched. Default: 25%."
    )
    never_prefetch: NameList = _make_field(
        [], "Pages never to prefetch, besides those that wum finds unsafe. * matches any text."
    )
    max_log_gap: Duration | None = _make_field(
        None,
        "Alert if the log has no request for longer than this, such as 6h."
        " Default: learned from the log, and at least 36h.",
    )
    older_than: RetentionPeriod | None = _make_field(
        None,
        "Prune hits and sessions older than this, such as 90d or 6mo, in `wum prune` and at the"
        " end of `wum run`. Minimum: 1d.",
    )

    _config_path: Path | None = PrivateAttr(None)

    @property
    def config_path(self) -> Path | None:
        """The resolved path of the config file that was loaded."""
        return self._config_path

    @property
    def calendar_period(self) -> CalendarPeriod | None:
        zone = ZoneInfo(self.timezone)
        return CalendarPeriod.from_text(self.period, zone) if self.period else None

    @property
    def time_range(self) -> tuple[datetime | None, datetime | None]:
        """The bounds of `period`, or else `since` and `until`, as times with a time zone."""
        if period := self.calendar_period:
            return period.bounds
        zone, now = ZoneInfo(self.timezone), datetime.now(UTC).replace(second=0, microsecond=0)
        since, until = (
            max(now - bound, _MIN_TIME)
            if isinstance(bound, timedelta)
            else bound and bound.replace(tzinfo=bound.tzinfo or zone)
            for bound in (self.since, self.until)
        )
        return since, until

    @property
    def memory_limit(self) -> MemoryLimit:
        return MemoryLimit.from_setting(self.max_memory)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        for name, other_name in _EXCLUSIVE_SETTINGS:
            if getattr(self, name) and getattr(self, other_name):
                raise ValueError(f"{name} cannot be combined with {to_config_key(other_name)}")
        if self.per_host and self.site:
            raise ValueError("site has the files of one host, so use it with host, not per-host")
        since, until = self.time_range
        if since and until and since >= until:
            raise ValueError("since must be before until")
        if self.db.resolve() in (self.output.resolve(), self.export_to.resolve()):
            raise ValueError(f"the output would overwrite the store {self.db}")
        return self

    def select_host(self, host: str) -> Self:
        """Return these settings for the valid host name `host` alone."""
        return self.model_copy(update={"host": host, "per_host": False})

    def dump_group(self, options_class: type[Options]) -> dict[str, Any]:
        """Return the JSON values of the fields of `options_class`, a base class of Settings."""
        return self.model_dump(mode="json", include=set(options_class.model_fields))

    @classmethod
    def load(cls, config: Path | None = None, **flags: Any) -> Self:
        values = _read_config(config) if config else {}
        for pair in _EXCLUSIVE_SETTINGS:
            for name, other_name in (pair, pair[::-1]):
                if flags.get(name):
                    values.pop(other_name, None)
        values = _merge_settings(values, flags)
        preset = defaults.PRESETS.get(str(values.get("preset")), {})
        settings = cls.from_user_values(_merge_settings(preset, values))
        settings._config_path = config and config.resolve()
        return settings


def _read_config(path: Path) -> dict[str, Any]:
    try:
        values = _merge_settings({}, tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise SettingsError(f"{path}: {error}") from None
    # Paths are relative to the config file, since cron uses another working directory.
    for key in PATH_SETTINGS:
        if isinstance(values.get(key), str) and values[key] != "-":
            values[key] = path.parent / Path(values[key]).expanduser()
    return values


def _merge_settings(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`. Under `plugins`, options are merged individually."""
    merged = base | {key.replace("-", "_"): value for key, value in overrides.items()}
    if "plugins" in base and isinstance(overrides.get("plugins"), dict):
        merged["plugins"] = base["plugins"] | overrides["plugins"]
        for name, options in overrides["plugins"].items():
            if isinstance(options, dict):
                merged["plugins"][name] = _merge_settings(base["plugins"].get(name, {}), options)
    return merged
