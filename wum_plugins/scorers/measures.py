"""The scores of Wang Shi, Gao Wen and Li Jin-tao, and lift. Logarithms are to base 10."""

import polars as pl

import wum
from wum_plugins.common.rule_measures import CONFIDENCE, compute_emi, compute_lift


class ConfidenceScorer(wum.Scorer):
    """The share of sessions with the left side that also have the right."""

    name = "confidence"

    def score(self, rules: pl.DataFrame, sessions: int) -> wum.Column:
        return CONFIDENCE


class LiftScorer(wum.Scorer):
    """The ratio of the observed support to that expected if the sides were independent."""

    name = "lift"

    def score(self, rules: pl.DataFrame, sessions: int) -> wum.Column:
        return compute_lift(sessions)


class MutualInformationScorer(wum.Scorer):
    """Mutual information: the logarithm of lift. Above 0, the sides are positively associated."""

    name = "mi"

    def score(self, rules: pl.DataFrame, sessions: int) -> wum.Column:
        return compute_lift(sessions).log10()


class ExpectedMutualInformationScorer(wum.Scorer):
    """Expected mutual information: the dependence between the sides, present or absent."""

    name = "emi"

    def score(self, rules: pl.DataFrame, sessions: int) -> wum.Column:
        return compute_emi(sessions)
