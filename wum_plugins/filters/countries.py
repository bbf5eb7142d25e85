"""The country of each session."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any

import polars as pl
from pydantic import Field

import wum

_UNKNOWN_CODES = ["XX", "ZZ"]
_MIN_IPV6_NETWORK_ID = 1 << 48


class CountryLabeller(wum.SessionLabeller):
    """Each session's country, from a CDN's logged header or from the `country-database` file."""

    name = "countries"
    provides = ("country",)
    database: Annotated[Path | None, wum.Setting("country_database")] = Field(
        None, description="An .mmdb file. Default: the `country-database` setting."
    )

    def label(self, entries: pl.DataFrame, hits: pl.DataFrame) -> pl.DataFrame:
        countries = wum.per_value(_normalize_codes, entries["client_country"])
        if self.database:
            countries = countries.fill_null(
                wum.per_value(self._look_up_networks, entries["network"])
            )
        return countries.to_frame("country")

    def _look_up_networks(self, network_ids: pl.Series) -> pl.Series:
        import maxminddb

        try:
            with maxminddb.open_database(str(self.database)) as reader:
                has_ipv6 = reader.metadata().ip_version == 6
                codes = [
                    _get_country_code(reader.get(_get_first_address(network_id)))
                    if network_id and (has_ipv6 or network_id < _MIN_IPV6_NETWORK_ID)
                    else None
                    for network_id in network_ids
                ]
        except OSError as error:
            message = f"country-database: cannot read {self.database}: {error.strerror}"
            raise wum.SettingsError(message) from None
        except (ValueError, maxminddb.InvalidDatabaseError) as error:
            raise wum.SettingsError(f"country-database: {error}") from None
        return _normalize_codes(pl.Series(codes, dtype=pl.String))


def _get_first_address(network_id: int) -> str:
    """Return the first address of a /24 or /48 prefix. `network_id` is a 1 byte and the prefix."""
    prefix_size, address_size = (3, 4) if network_id < _MIN_IPV6_NETWORK_ID else (6, 16)
    return str(ip_address(network_id.to_bytes(1 + prefix_size)[1:].ljust(address_size, b"\0")))


def _get_country_code(record: Any) -> str | None:
    """Read a `record` in the layout of MaxMind and DB-IP, or in the flat one of IPinfo."""
    if not isinstance(record, dict):
        return None
    country = record.get("country_code") or record.get("country")
    code = country.get("iso_code") if isinstance(country, dict) else country
    return code if isinstance(code, str) else None


def _normalize_codes(codes: pl.Series) -> pl.Series:
    """Return upper-case ISO 3166 codes, and null for anything else."""
    return codes.str.to_uppercase().str.extract("^[A-Z]{2}$", 0).replace(_UNKNOWN_CODES, None)
