"""Filtering by HTTP method."""

import polars as pl
from pydantic import Field

import wum


class MethodFilter(wum.HitFilter):
    """Requests that do not fetch a page: POST, HEAD and the like."""

    name = "method"
    keeps_lines = True
    allowed: list[str] = Field(["GET"], description="HTTP methods to keep.")

    def keep(self, hits: pl.DataFrame) -> wum.Column:
        is_allowed = wum.per_value(
            lambda method: method.str.to_uppercase().is_in(self.allowed), hits["method"]
        )
        # A request of any method may stand for the view of the page that sent it.
        return is_allowed | hits["routed"].fill_null(False)
