"""The base class of each stage's components.

A component is a class with a `name`, a docstring that is its help, typed fields that are its
options, and the methods that its base class declares.
"""

from wum.plugin.stages.cleaning import (
    Filter,
    HitFilter,
    Labeller,
    Sessionizer,
    SessionLabeller,
    ValueFilter,
    ViewFilter,
    VisitorMerger,
)
from wum.plugin.stages.component import Column, Component, Setting
from wum.plugin.stages.learning import Decision, HistoryReader, Learned, Learner
from wum.plugin.stages.mining import Grammar, Language, Miner, MiningTask, Scorer
from wum.plugin.stages.parsing import Envelope, Inference, Inferrer, Parser
from wum.plugin.stages.results import Analysis, Predictor, Reporter

__all__ = [
    "Analysis",
    "Column",
    "Component",
    "Decision",
    "Envelope",
    "Filter",
    "Grammar",
    "HistoryReader",
    "HitFilter",
    "Inference",
    "Inferrer",
    "Labeller",
    "Language",
    "Learned",
    "Learner",
    "Miner",
    "MiningTask",
    "Parser",
    "Predictor",
    "Reporter",
    "Scorer",
    "SessionLabeller",
    "Sessionizer",
    "Setting",
    "ValueFilter",
    "ViewFilter",
    "VisitorMerger",
]
