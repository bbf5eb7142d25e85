"""Filtering by HTTP status."""

import polars as pl
from pydantic import Field

import wum


class StatusFilter(wum.HitFilter):
    """Requests that got no page: redirects and errors."""

    name = "status"
    role = "error"
    uses = ("routed", "evidence")
    allowed: list[int] = Field([200, 203, 206, 304], description="HTTP status codes to keep.")

    def keep(self, hits: pl.DataFrame) -> wum.Column:
        # A beacon stands for a page, whatever its own status.
        is_beacon = pl.col("routed").fill_null(False) & pl.col("evidence").eq_missing("beacon")
        return pl.any_horizontal(is_beacon, *(pl.col("status") == code for code in self.allowed))
