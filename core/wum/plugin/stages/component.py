"""What the components of all stages have in common."""

from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from wum.config.options import Options

Column = pl.Series | pl.Expr


@dataclass(frozen=True)
class Setting:
    """Annotates an option that takes the value of wum's setting `name`, if that is set."""

    name: str


class Component(Options):
    name: ClassVar[str]

    requires: ClassVar[tuple[str, ...]] = ()
    """Columns that an earlier labeller must provide. Otherwise the settings are rejected."""

    uses: ClassVar[tuple[str, ...]] = ()
    """Optional label columns, which may be null. A downstream provider causes a warning."""

    @classmethod
    def get_setting_names(cls) -> dict[str, str]:
        """Return a mapping from each option annotated with Setting to that setting's name."""
        return {
            option: marker.name
            for option, field_info in cls.model_fields.items()
            for marker in field_info.metadata
            if isinstance(marker, Setting)
        }

    @classmethod
    def get_summary(cls) -> str:
        """Return the first paragraph of the class's docstring, on one line."""
        return " ".join((cls.__doc__ or "").strip().partition("\n\n")[0].split())
