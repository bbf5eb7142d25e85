"""The figures that a grammar reports on itself, such as its entropy."""

import polars as pl

from wum.plugin.error_attribution import attribute_errors
from wum.plugin.notes import Note, NoteCode
from wum.plugin.run import Run
from wum.plugin.stages import Grammar


def add_grammar_measures(run: Run, grammar: Grammar) -> Run:
    """Return `run` with a note per measure and the table `grammar_measures`, if there are any."""
    with attribute_errors(grammar):
        measures = {
            name: float(value) for name, value in grammar.compute_measures(run.clicks).items()
        }
    if not measures:
        return run
    notes = [
        Note(code=NoteCode.GRAMMAR_MEASURE, text=f"The grammar's {name} is {value:.4g}.")
        for name, value in measures.items()
    ]
    about = run.about.model_copy(update={"note_records": [*run.about.note_records, *notes]})
    table = pl.DataFrame({"measure": list(measures), "value": list(measures.values())})
    return Run(about, {**run.tables, "grammar_measures": table}, run.previous)
