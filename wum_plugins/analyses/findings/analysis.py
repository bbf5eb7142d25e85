"""Screen, rank and cluster the mined rules into a short list of findings."""

from collections.abc import Iterator
from typing import Any

import polars as pl
from pydantic import Field

import wum
from wum_plugins.analyses.findings import screening
from wum_plugins.analyses.findings.confounders import correct_expected_support
from wum_plugins.analyses.findings.finding_columns import MAX_LIST_LENGTH, build_findings
from wum_plugins.analyses.findings.markov_baseline import MarkovBaseline
from wum_plugins.analyses.findings.rule_clustering import UNCLUSTERED, cluster_rules
from wum_plugins.common.advice_notes import AdviceNotes
from wum_plugins.common.itemset_search import ItemsetMatches, ItemsetSearch
from wum_plugins.common.session_arrays import SessionArrays
from wum_plugins.common.statistics import compute_g_term

# One visitor's sessions are not independent observations, so the tests count `visitors`.
_VISITORS, _EXPECTED, _ASSOCIATION_G = map(pl.col, ("visitors", "expected", "association_g"))
_CANDIDATES_PER_FINDING = 2
# A rule of more than four pages is harder to read, so each further page lowers its score.
_LENGTH_PENALTY = 0.85 ** (pl.col("page_count") - 4).clip(0)
# Each page of a screened rule is significant, so up to four pages the longer form says more.
_SHORTNESS_PENALTY = 0.65 ** (4 - pl.col("page_count")).clip(0)


class FindingsAnalysis(wum.Analysis):
    """The rules worth reading, each with its variants. Those that the links alone do not explain
    come first."""

    name = "findings"

    limit: int = Field(50, ge=1, description="Maximum number of findings.")
    min_visitors: int = Field(5, ge=1, description="Minimum distinct visitors of a finding.")
    min_ratio: float = Field(
        2, ge=1, description="Minimum ratio of observed to expected support, to be unexpected."
    )
    max_matches: int = Field(
        20_000_000, ge=1, description="Maximum sessions to examine, summed over the rules."
    )

    def analyse(self, run: wum.Run, summaries: list[Any]) -> dict[str, pl.DataFrame]:
        notes = AdviceNotes("findings", self.name)
        all_rules, min_g = screening.add_rule_keys(run), screening.compute_min_g(run)
        rules = self._screen_rules(all_rules, min_g, run, notes)
        sessions = run.shared(SessionArrays.from_run)
        search = ItemsetSearch.from_run(run, rules["itemset"])
        matches = search.find_matches(sessions, int(rules["support"].sum()))
        rules = (
            rules.with_row_index("itemset_id")
            .with_columns(visitors=matches.visitor_counts.astype("u4"))
            .with_columns(
                association_g=screening.compute_association_g(run.about.sessions, _VISITORS)
            )
            .filter(self.min_visitors <= _VISITORS, min_g <= _ASSOCIATION_G)
        )
        rules = screening.drop_single_visitor_rules(rules, matches, sessions)
        notes.explain_if_empty(
            rules,
            "the strong rules come from too few people"
            f" (a finding needs {wum.format_count(self.min_visitors, 'visitor')} or more, and no"
            " one visitor may account for most of it)",
        )
        rules = _rank_rules(self._flag_unexpected_rules(rules, matches, min_g, run))
        rules = rules.with_columns(cluster=cluster_rules(rules, matches, sessions, self.limit, run))
        findings = build_findings(rules, all_rules, matches, sessions, run)
        self._add_notes(findings, rules, notes, run)
        return {"findings": findings} | notes.to_tables()

    def list_highlights(self, run: wum.Run) -> Iterator[wum.Highlight]:
        for finding in run["findings"].filter("unexpected").head(1).to_dicts():
            yield wum.Highlight(
                kind="unexpected habit",
                pages=tuple(page for path in finding["left"] + finding["right"] for page in path),
                visitors=finding["visitors"],
                table="findings",
                level="fact",
            )

    def _screen_rules(
        self, all_rules: pl.DataFrame, min_g: float, run: wum.Run, notes: AdviceNotes
    ) -> pl.DataFrame:
        """Return the significant, non-redundant rules by descending G, one per mirrored pair."""
        notes.explain_if_empty(all_rules, "no rule was mined")
        undirected_rules = all_rules.filter(pl.col("pair_key").is_first_distinct())
        association_g = screening.compute_association_g(run.about.sessions)
        rules = undirected_rules.with_columns(association_g=association_g)
        rules = rules.filter(min_g <= _ASSOCIATION_G)
        notes.explain_if_empty(
            rules,
            f"in {wum.format_count(run.about.sessions, 'session')}, no rule is stronger than chance"
            " could make it. A longer period may show more",
        )
        rules = screening.drop_rules_with_repeats(rules, run)
        rules = screening.drop_redundant_rules(rules, undirected_rules, run)
        notes.explain_if_empty(
            rules, "each strong rule repeats a page, or adds nothing to a shorter one"
        )
        rules = rules.sort(_ASSOCIATION_G, descending=True, maintain_order=True)
        max_rules = (rules["support"].cast(pl.Int64).cum_sum() <= self.max_matches).sum()
        return notes.limit_rows(rules, max(int(max_rules), 1), "strong rules", "max-matches")

    def _flag_unexpected_rules(
        self, rules: pl.DataFrame, matches: ItemsetMatches, min_g: float, run: wum.Run
    ) -> pl.DataFrame:
        """Add `unexpected`, and `expected`, which is null if the log cannot show it."""
        if rules.is_empty() or not run.about.has_reliable_journeys:
            return rules.with_columns(expected=pl.lit(None, pl.Float64), unexpected=False)
        sessions = run.shared(SessionArrays.from_run)
        baseline = MarkovBaseline(sessions, run)
        is_unexpected = (baseline.compute_excess_g() >= min_g) & (
            self.min_ratio * _EXPECTED <= _VISITORS
        )
        rules = baseline.add_expected_support(rules).with_columns(unexpected=is_unexpected)
        if not rules["unexpected"].any():
            return rules
        candidates = _rank_rules(rules.filter("unexpected"))
        cluster_limit = _CANDIDATES_PER_FINDING * self.limit
        leader_rows = cluster_rules(candidates, matches, sessions, cluster_limit, run)
        candidates = correct_expected_support(
            candidates.drop("score"), leader_rows, baseline.count_links(), run
        )
        candidates = candidates.with_columns(unexpected=is_unexpected.fill_null(False))
        return pl.concat([candidates, rules.filter(~pl.col("unexpected"))])

    def _add_notes(
        self, findings: pl.DataFrame, rules: pl.DataFrame, notes: AdviceNotes, run: wum.Run
    ) -> None:
        if len(findings) and not findings["unexpected"].any():
            notes.add(
                "Nothing is unexpected: no finding is clearly more than the links explain."
                if run.about.has_reliable_journeys
                else "This log misses clicks or merges visitors, so it cannot show which findings"
                " the links explain."
            )
        if omitted_count := int((rules["cluster"] == UNCLUSTERED).sum()):
            notes.add_limit_note(
                f"Listed the best {wum.format_count(self.limit, 'finding')}, leaving out"
                f" {wum.format_count(omitted_count, 'weaker rule')}.",
                "limit",
            )
        is_truncated = pl.max_horizontal("variant_count", "order_count") > MAX_LIST_LENGTH
        if len(findings.filter(is_truncated)):
            notes.add(
                f"A finding lists its {MAX_LIST_LENGTH} best variants"
                f" and {MAX_LIST_LENGTH} commonest orders."
            )


def _rank_rules(rules: pl.DataFrame) -> pl.DataFrame:
    """Add `score`, and sort by it, with the unexpected rules first."""
    # Add-one smoothing limits the effect of sampling error in a small `expected` on the rank.
    baseline_g_term = compute_g_term(_VISITORS, _EXPECTED + 1) * _SHORTNESS_PENALTY
    g_term = pl.when("unexpected").then(baseline_g_term).otherwise(_ASSOCIATION_G / 2)
    rules = rules.with_columns(score=g_term * _LENGTH_PENALTY)
    return rules.sort("unexpected", "score", descending=True, maintain_order=True)
