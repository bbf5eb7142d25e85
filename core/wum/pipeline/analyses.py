"""The analysis stage."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from wum.plugin.error_attribution import attribute_errors
from wum.plugin.highlights import HIGHLIGHTS, Highlight, rank_highlights
from wum.plugin.run import Run
from wum.plugin.stages import Analysis


def run_analyses(
    run: Run,
    analyses: Sequence[Analysis],
    summaries: Sequence[Iterable[Any]],
    histories: Mapping[str, pl.DataFrame],
) -> Run:
    """Return `run` with the tables of `analyses`. `summaries` has an item per analysis."""
    tables, descriptions = dict(run.tables), dict[str, str]()
    for analysis, partition_summaries in zip(analyses, summaries, strict=True):
        history = histories.get(analysis.name, run.history)
        with attribute_errors(analysis):
            new_tables = analysis.analyse(
                replace(run, tables=dict(tables), history=history, _core=run),
                list(partition_summaries),
            )
            for name, table in new_tables.items():
                if name == "sessions":
                    tables[name] = tables[name].hstack(table)
                    continue
                if name in descriptions:
                    if table.columns != tables[name].columns:
                        raise ValueError(
                            f"two analyses return a table {name!r} with different columns."
                            " Rename it in your own"
                        )
                    table = pl.concat([tables[name], table])
                elif name in (*tables, HIGHLIGHTS) or not isinstance(table, pl.DataFrame):
                    raise ValueError(f"its table {name!r} must be a DataFrame with an unused name")
                tables[name], descriptions[name] = table, analysis.get_summary()
    about = run.about.model_copy(update={"descriptions": descriptions})
    return Run(about, tables | {HIGHLIGHTS: _collect_highlights(Run(about, tables), analyses)})


def _collect_highlights(run: Run, analyses: Sequence[Analysis]) -> pl.DataFrame:
    highlights = []
    for analysis in analyses:
        with attribute_errors(analysis):
            for highlight in map(Highlight.model_validate, analysis.list_highlights(run)):
                if highlight.table not in run.about.descriptions:
                    raise ValueError(f"its highlight names the unknown table {highlight.table!r}")
                highlights.append(highlight)
    return rank_highlights(highlights)
