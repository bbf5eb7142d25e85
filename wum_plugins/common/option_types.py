"""Types for the options of components."""

from typing import Annotated

import polars as pl
from pydantic import AfterValidator


def _validate_regex(pattern: str) -> str:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError:
        raise ValueError("it is not a regular expression that Polars can run") from None
    return pattern


Regex = Annotated[str, AfterValidator(_validate_regex)]
