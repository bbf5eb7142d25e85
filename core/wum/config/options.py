"""Validated options, for wum's settings and for each component."""

import json
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from wum.errors import SettingsError, make_unknown_name_error

_SECONDS_PER_UNIT = {
    "s": 1,
    "m": 60,
    "h": 3600,
    "d": 86_400,
    "w": 604_800,
    "mo": 2_629_800,
    "y": 31_557_600,
}


def _parse_duration(value: object) -> object:
    if isinstance(value, timedelta) or str(value).startswith("P"):
        return value
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(mo|[smhdwy])", str(value)):
        return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
    raise ValueError("write a number and one of s, m, h, d, w, mo or y, such as 30m")


def _reject_ambiguous_unit(value: object) -> object:
    """Reject `m` and `s`: reading `6m` as minutes instead of months would empty the store."""
    if isinstance(value, str) and not re.fullmatch(r"P.*|[\d.]+ ?(?:mo|[hdwy])", value):
        raise ValueError("write a number and one of h, d, w, mo (months) or y, such as 90d or 6mo")
    return value


def _require_one_day(age: timedelta) -> timedelta:
    if age < timedelta(days=1):
        raise ValueError("the minimum is one day (1d)")
    return age


def _parse_size(value: object) -> int:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", str(value).upper()):
        return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))
    raise ValueError("write a number and one of M or G, such as 512M")


def _parse_percentage(value: object) -> object:
    if isinstance(value, str) and value.endswith("%"):
        return float(f"{value[:-1].strip()}e-2")
    return value


Duration = Annotated[timedelta, BeforeValidator(_parse_duration), Field(le=timedelta(days=36_525))]
Age = Annotated[Duration, BeforeValidator(_reject_ambiguous_unit)]
RetentionPeriod = Annotated[Age, AfterValidator(_require_one_day)]
Size = Annotated[int, BeforeValidator(_parse_size)]
Share = Annotated[float, BeforeValidator(_parse_percentage), Field(ge=0, le=1)]


def to_config_key(field_name: str) -> str:
    return field_name.replace("_", "-")


def format_toml(value: Any) -> str:
    """Return `value` as a TOML literal."""
    if isinstance(value, dict):
        entries = (f"{format_toml(key)} = {format_toml(item)}" for key, item in value.items())
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        value = f"{seconds:g}s" if seconds % 60 else f"{seconds / 60:g}m"
    return json.dumps(value, ensure_ascii=False, default=str)


class Options(BaseModel):
    """Typed fields, written with hyphens in a config file and with underscores in Python."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def from_user_values(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values`. A SettingsError names the first invalid key, after `prefix`."""
        field_values = {key.replace("-", "_"): value for key, value in values.items()}
        try:
            return cls.model_validate(field_values)
        except ValidationError as error:
            error_detail = error.errors()[0]
            key = prefix + to_config_key(str(next(iter(error_detail["loc"]), "")))
            if error_detail["type"] == "extra_forbidden":
                valid_keys = (prefix + to_config_key(field) for field in cls.model_fields)
                raise make_unknown_name_error("setting", key, valid_keys) from None
            reason = error_detail["msg"].removeprefix("Value error, ")
            if error_detail["loc"] and error_detail["type"] != "missing":
                key += f" = {error_detail['input']!r}"
            raise SettingsError(f"{key.rstrip('.')}: {reason}".removeprefix(": ")) from None
