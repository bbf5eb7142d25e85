"""Every name that plugins and programs may use, as `wum.NAME`."""

from wum.api import Workspace, analyse
from wum.columnar.arrays import factorize, firsts, group, run_starts
from wum.columnar.dictionary_encoding import Coded, CodedFrame
from wum.columnar.distinct_values import count_by, distinct, per_value
from wum.columnar.frames import rows_where
from wum.columnar.lines import Lines
from wum.columnar.threads import threaded
from wum.config.options import Duration, Share
from wum.disclosure.generalisation import generalise_urls
from wum.disclosure.urls import PRIVATE_SUFFIX
from wum.errors import PluginError, SettingsError, TooManyError, WumError
from wum.jit.decorators import inlined, kernel
from wum.jit.intrinsics import byte_at, find_byte, hash_bytes, word_at
from wum.net.beacon import BEACON_PREFIX
from wum.net.urls import split_url
from wum.output.console import format_count
from wum.paths.pattern import PathPattern
from wum.paths.steps import SUBMISSION_PREFIX
from wum.plugin.alerts import Alert
from wum.plugin.comparison import ComparisonTask
from wum.plugin.highlights import Highlight
from wum.plugin.hookspecs import hookimpl
from wum.plugin.notes import HEADER, Note, NoteCode, Reason
from wum.plugin.run import About, Run, flatten_sessions
from wum.plugin.schemas import (
    CLICKS,
    HITS,
    ITEMSETS,
    KEPT,
    LABELS,
    OCCURRENCES,
    PARSED,
    SEQUENCES,
    STEPS,
    VIEWS,
)
from wum.plugin.stages import (
    Analysis,
    Column,
    Component,
    Decision,
    Envelope,
    Filter,
    Grammar,
    HistoryReader,
    HitFilter,
    Inference,
    Inferrer,
    Labeller,
    Language,
    Learned,
    Learner,
    Miner,
    MiningTask,
    Parser,
    Predictor,
    Reporter,
    Scorer,
    Sessionizer,
    SessionLabeller,
    Setting,
    ValueFilter,
    ViewFilter,
    VisitorMerger,
)
from wum.prediction.trails import GAP, GUESSES, LEAVE, TRAILS

__all__ = [
    "BEACON_PREFIX",
    "CLICKS",
    "GAP",
    "GUESSES",
    "HEADER",
    "HITS",
    "ITEMSETS",
    "KEPT",
    "LABELS",
    "LEAVE",
    "OCCURRENCES",
    "PARSED",
    "PRIVATE_SUFFIX",
    "SEQUENCES",
    "STEPS",
    "SUBMISSION_PREFIX",
    "TRAILS",
    "VIEWS",
    "About",
    "Alert",
    "Analysis",
    "Coded",
    "CodedFrame",
    "Column",
    "ComparisonTask",
    "Component",
    "Decision",
    "Duration",
    "Envelope",
    "Filter",
    "Grammar",
    "Highlight",
    "HistoryReader",
    "HitFilter",
    "Inference",
    "Inferrer",
    "Labeller",
    "Language",
    "Learned",
    "Learner",
    "Lines",
    "Miner",
    "MiningTask",
    "Note",
    "NoteCode",
    "Parser",
    "PathPattern",
    "PluginError",
    "Predictor",
    "Reason",
    "Reporter",
    "Run",
    "Scorer",
    "SessionLabeller",
    "Sessionizer",
    "Setting",
    "SettingsError",
    "Share",
    "TooManyError",
    "ValueFilter",
    "ViewFilter",
    "VisitorMerger",
    "Workspace",
    "WumError",
    "analyse",
    "byte_at",
    "count_by",
    "distinct",
    "factorize",
    "find_byte",
    "firsts",
    "flatten_sessions",
    "format_count",
    "generalise_urls",
    "group",
    "hash_bytes",
    "hookimpl",
    "inlined",
    "kernel",
    "per_value",
    "rows_where",
    "run_starts",
    "split_url",
    "threaded",
    "word_at",
]
