"""Consecutive views of one page."""

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import match_values


class ReloadFilter(wum.ViewFilter):
    """The same page again, straight after itself."""

    name = "reloads"
    role = "reload"
    leave_gap: bool = Field(False, description="Leave a gap at a reload, so no sequence spans it.")

    def keep(self, views: pl.DataFrame) -> wum.Column:
        page, session = pl.col("page"), pl.col("session")
        is_group = match_values(views["page"], r"\*")
        is_other_group_member = (pl.col("path") != pl.col("path").shift()) & is_group
        return (page != page.shift()) | (session != session.shift()) | is_other_group_member
