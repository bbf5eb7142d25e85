"""wum's built-in components. They use only the public plugin API."""

from collections.abc import Sequence

import wum
from wum_plugins import (
    analyses,
    filters,
    grammars,
    miners,
    parsers,
    predictors,
    reporters,
    scorers,
    sessionizers,
)

Components = Sequence[type[wum.Component]]


@wum.hookimpl
def wum_parsers() -> Components:
    return parsers.COMPONENTS


@wum.hookimpl
def wum_filters() -> Components:
    return filters.COMPONENTS


@wum.hookimpl
def wum_sessionizers() -> Components:
    return sessionizers.COMPONENTS


@wum.hookimpl
def wum_grammars() -> Components:
    return grammars.COMPONENTS


@wum.hookimpl
def wum_miners() -> Components:
    return miners.COMPONENTS


@wum.hookimpl
def wum_scorers() -> Components:
    return scorers.COMPONENTS


@wum.hookimpl
def wum_analyses() -> Components:
    return analyses.COMPONENTS


@wum.hookimpl
def wum_predictors() -> Components:
    return predictors.COMPONENTS


@wum.hookimpl
def wum_reporters() -> Components:
    return reporters.COMPONENTS
