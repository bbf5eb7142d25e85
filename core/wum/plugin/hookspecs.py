"""The hooks through which plugins register components.

Each hook yields classes. The settings select and order them by `name`, so installing a plugin
changes no result until one of its components is selected.
"""

from collections.abc import Iterable

import pluggy

from wum.plugin import stages

hookspec = pluggy.HookspecMarker("wum")
hookimpl = pluggy.HookimplMarker("wum")


@hookspec
def wum_parsers() -> Iterable[type[stages.Parser | stages.Envelope | stages.Inferrer]]:
    """Yield Parser, Envelope or Inferrer subclasses, which convert log lines to requests.

    Called once, when a Workspace is created. Selected by `format`, or by detection among `formats`.
    """
    return ()


@hookspec
def wum_filters() -> Iterable[type[stages.Filter]]:
    """Yield HitFilter, ViewFilter, Labeller or VisitorMerger subclasses, which clean the hits.

    Called once, when a Workspace is created. Selected by `filters` or `add-filter`.
    """
    return ()


@hookspec
def wum_sessionizers() -> Iterable[type[stages.Sessionizer]]:
    """Yield Sessionizer subclasses, which group hits into sessions.

    Called once, when a Workspace is created. Selected by `sessionizer`.
    """
    return ()


@hookspec
def wum_grammars() -> Iterable[type[stages.Grammar]]:
    """Yield Grammar subclasses, which find the frequent sequences of pages.

    Called once, when a Workspace is created. Selected by `grammar`.
    """
    return ()


@hookspec
def wum_miners() -> Iterable[type[stages.Miner]]:
    """Yield Miner subclasses, which find the frequent sets of sequences.

    Called once, when a Workspace is created. Selected by `miner`.
    """
    return ()


@hookspec
def wum_scorers() -> Iterable[type[stages.Scorer]]:
    """Yield Scorer subclasses, which each add a column to the rules.

    Called once, when a Workspace is created. Selected by `scorers`.
    """
    return ()


@hookspec
def wum_analyses() -> Iterable[type[stages.Analysis]]:
    """Yield Analysis subclasses, which add tables to a run.

    Called once, when a Workspace is created. Selected by `analyses`.
    """
    return ()


@hookspec
def wum_predictors() -> Iterable[type[stages.Predictor]]:
    """Yield Predictor subclasses, which predict a session's next page.

    Called once, when a Workspace is created. Selected by `predictor` or `baselines`.
    """
    return ()


@hookspec
def wum_reporters() -> Iterable[type[stages.Reporter]]:
    """Yield Reporter subclasses, which render a run.

    Called once, when a Workspace is created. Selected by `reporter`, or by the suffix of `output`.
    """
    return ()
