from typing import Annotated

import typer

import wum
from wum.cli.flags import EXPORT_FLAGS, SELECTION_FLAGS, add_flags

_CALIBRATION_OPTION = typer.Option(
    "--calibration", help="Compare predicted and observed probabilities."
)


@add_flags("predictor", "baselines", *EXPORT_FLAGS, *SELECTION_FLAGS)
def evaluate_predictors(
    workspace: "wum.Workspace", calibration: Annotated[bool, _CALIBRATION_OPTION] = False
) -> None:
    """Train on the earlier 80% of sessions, and score the predictions of every later click."""
    from wum.output.exporter import Exporter

    exporter, evaluation = Exporter(workspace.settings), workspace.evaluate()
    exporter.write([evaluation.calibration if calibration else evaluation.scores])
