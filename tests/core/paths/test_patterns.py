"""Compare path patterns with Python's `re`. Sessions are strings: in `<ab-c>`, `-` is a gap."""

import io
import json
import re
import subprocess
import sys
from collections import Counter, defaultdict

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wum
from wum_plugins.grammars.contiguous import ContiguousGrammar

PAGE_BY_LETTER = {"a": "/a", "b": "/x/b", "c": "/x/c"}
LETTER_BY_PAGE = {page: letter for letter, page in PAGE_BY_LETTER.items()} | {None: "-"}
# Pairs of a path pattern and the equivalent regex.
PAGE_PATTERNS = [("/a", "a"), ("/x/b", "b"), ("*c", "c"), ("/x/*", "[bc]"), ("*", "[abc]")]
PAGE_PATTERNS += [("!/a", "[bc]"), ("!(/a|*b)", "c"), ("/a|/x/c", "[ac]")]
MARKER_PATTERNS = [("...", "[-abc]*?"), ("...!/a", "[-bc]*?"), ("^", "<"), ("$", ">")]
NULLABLE_LOOP_MARKER = "(?#the loop body matches the empty string)"


def join_patterns(parts, separator=" ", regex_separator=""):
    patterns, regexes = zip(*parts, strict=True)
    return f"({separator.join(patterns)})", f"(?:{regex_separator.join(regexes)})"


def repeat_pattern(part, quantifier):
    comment = NULLABLE_LOOP_MARKER if re.fullmatch(part[1], "") else ""
    return f"({part[0]}){quantifier}", f"(?:{part[1]}){quantifier}{comment}"


def build_compound_patterns(parts):
    part_lists = st.lists(parts, min_size=2, max_size=3)
    return st.one_of(
        part_lists.map(join_patterns),
        part_lists.map(lambda alternatives: join_patterns(alternatives, " | ", "|")),
        st.builds(repeat_pattern, parts, st.sampled_from(["*", "+", "?", "{2}", "{0,2}", "{2,}"])),
    )


PAGE_PATTERN_STRATEGY = st.sampled_from(PAGE_PATTERNS)
patterns = st.recursive(
    st.sampled_from(PAGE_PATTERNS + MARKER_PATTERNS), build_compound_patterns, max_leaves=4
)
SESSIONS_STRATEGY = st.lists(st.text("aabbc-", min_size=1, max_size=6), min_size=1, max_size=8)
PROPERTY_SETTINGS = settings(derandomize=True, max_examples=200, deadline=None)


def make_run(sessions, pages=PAGE_BY_LETTER, **tables):
    """Return a Run in which each visitor has two of the `sessions`."""
    page_ids = [
        [None if symbol == "-" else list(pages).index(symbol) for symbol in session]
        for session in sessions
    ]
    frame = pl.DataFrame({"pages": page_ids}, {"pages": pl.List(pl.UInt32)})
    tables["sessions"] = frame.with_columns(
        visitor=pl.int_range(pl.len()) // 2, inferred=pl.lit([], pl.List(pl.UInt32))
    )
    return wum.Run(None, tables | {"pages": pl.DataFrame({"page": list(pages.values())})})


def to_letters(pages):
    return "".join(LETTER_BY_PAGE[page] for page in pages)


def count_matching_sessions(regex, sessions):
    return sum(
        any(match[0] for match in re.finditer(regex, f"<{session}>")) for session in sessions
    )


def count_paths(pattern, *sessions):
    matches = wum.PathPattern(pattern).paths(make_run(sessions)).matches
    return {to_letters(pages): count for pages, count in matches.select("pages", "sessions").rows()}


@PROPERTY_SETTINGS
@given(
    st.lists(st.tuples(patterns, PAGE_PATTERN_STRATEGY), min_size=1, max_size=2), SESSIONS_STRATEGY
)
def test_funnel_and_matches_agree_with_re(pairs, sessions):
    parts = [part for pair in pairs for part in pair]
    pattern, regex = " ".join(part[0] for part in parts), join_patterns(parts)[1]
    result = wum.PathPattern(pattern).paths(make_run(sessions))

    prefix = ""
    regex_by_prefix = {
        " ".join(prefix_part[0] for prefix_part in parts[:part_count]): join_patterns(
            parts[:part_count]
        )[1]
        for part_count in range(1, 5)
    }
    for step, count in result.funnel.select("step", "sessions").rows():
        prefix = f"{prefix} {step}".strip()
        assert count == count_matching_sessions(regex_by_prefix[prefix], sessions)
    assert prefix == pattern

    if NULLABLE_LOOP_MARKER in regex:  # Regex engines differ in match priority for such loops.
        return
    is_unbounded = re.search(r"\.\.\.|\)[*+]|,}", pattern)
    sessions_by_path = defaultdict(set)
    for session_id, session in enumerate(sessions):
        for path in re.findall(regex if is_unbounded else f"(?=({regex}))", f"<{session}>"):
            sessions_by_path[path.strip("<")].add(session_id)
    rows = result.matches.select("pages", "sessions", "visitors").rows()
    assert sorted((to_letters(pages), *counts) for pages, *counts in rows) == sorted(
        (path, len(session_ids), len({session_id // 2 for session_id in session_ids}))
        for path, session_ids in sessions_by_path.items()
    )
    assert result.matches["sessions"].is_sorted(descending=True)


@PROPERTY_SETTINGS
@given(patterns, SESSIONS_STRATEGY, st.integers(1, 2))
def test_grammar_sequences_agree_with_re_fullmatch(pattern, sessions, min_support):
    expected = defaultdict(set)
    for session_id, session in enumerate(sessions):
        text = f"<{session}>"
        for start in range(len(text)):
            for stop in range(start, len(text) + 1):
                subsequence = text[start:stop].strip("<>")
                if re.fullmatch("[abc]{1,4}", subsequence) and re.fullmatch(
                    pattern[1], text[start:stop]
                ):
                    expected[subsequence].add(session_id)

    page_names = pl.Series(PAGE_BY_LETTER.values())
    language = ContiguousGrammar(pattern=pattern[0]).sequences(
        make_run(sessions).clicks, page_names, min_support, 4
    )
    sequence_texts = [
        to_letters(page_names.gather(page_ids)) for page_ids in language.sequences["pages"]
    ]
    frequent_sequences = {
        subsequence: session_ids
        for subsequence, session_ids in expected.items()
        if len(session_ids) >= min_support
    }
    assert sorted(sequence_texts) == sorted(frequent_sequences)
    assert sorted(
        (sequence_texts[sequence], session_id)
        for session_id, sequence in language.occurrences.rows()
    ) == (
        sorted(
            (subsequence, session_id)
            for subsequence, session_ids in frequent_sequences.items()
            for session_id in session_ids
        )
    )


@settings(PROPERTY_SETTINGS, max_examples=100)
@given(patterns, st.lists(st.lists(st.text("abc", min_size=1, max_size=3), max_size=2), max_size=6))
def test_side_matching_agrees_with_re_search(pattern, sides):
    left = [
        [[PAGE_BY_LETTER[letter] for letter in sequence] for sequence in side] for side in sides
    ]
    table = pl.DataFrame({"left": left}, {"left": pl.List(pl.List(pl.String))})
    has_match = wum.PathPattern(pattern[0]).match_side(
        make_run([], findings=table), "findings", "left"
    )
    assert has_match.to_list() == [count_matching_sessions(pattern[1], side) > 0 for side in sides]


@pytest.mark.parametrize(
    ("pattern", "session", "expected_paths"),
    [
        ("/a *b", "a-b", []),
        ("/a * *b", "a-b", []),
        ("/a ... *b", "a-cbb", ["a-cb"]),
        ("/a ...", "cab-c", ["ab-c"]),
        ("(/x/*)+", "bcbac", ["bcb", "c"]),
        ("/a ...!*b $", "abac-c", ["ac-c"]),
        ("^ /a", "-a", []),
        ("^ ... $", "-a-", ["-a-"]),
        ("/a $ ^ /a", "a", []),
    ],
)
def test_match_boundaries_respect_gaps_and_anchors(pattern, session, expected_paths):
    assert count_paths(pattern, session, session) == dict.fromkeys(expected_paths, 2)


def test_pathological_patterns_do_not_backtrack():
    assert count_paths("((/a)+)+ *b", "a" * 100_000) == {}
    assert count_paths("/a (... *b)?", "a" * 100_000) == {"a": 1}
    assert count_paths("... /a *{57} *b", "a" + "c" * 57 + "b") == {"a" + "c" * 57 + "b": 1}


def test_funnel_counts_drop_off_per_step():
    funnel = wum.PathPattern("/a ... *b *c $").paths(make_run(["a", "ab", "acbc", "abca"])).funnel
    assert funnel.rows() == [
        ("/a", 4, 1.0, None, None),
        ("... *b", 3, 0.75, 1, 0.25),
        ("*c", 2, 0.5, 1, 1 / 3),
        ("$", 1, 0.25, 1, 0.5),
    ]


@pytest.mark.parametrize("page", ["/é b?x=1+2", "/%C3%A9%20b?x=1+2", "/%c3%a9 b?x=1+2"])
@pytest.mark.parametrize("pattern", ['"/é b?x=1+2"', "/%C3%A9%20b?x=1+2"])
def test_matching_ignores_percent_encoding(page, pattern):
    result = wum.PathPattern(pattern).paths(make_run(["a", "b"], {"a": page, "b": "/é x=12"}))
    assert result.matches["pages"].to_list() == [[page]]


def test_unmatched_glob_logs_a_warning(caplog):
    pages = {"a": "/", "b": "/signup/", "c": "/sign-in", "d": "/noise"}
    wum.PathPattern("/ !/Signup /noise /+").paths(make_run(["abc"], pages))
    assert caplog.messages == [
        "No page matches /Signup. The closest match is /signup/",
        "/noise matches a page, but no session contains it.",
        "No page matches /+. To repeat a page, write (/)+. The closest match is /",
    ]


SESSIONS = ["1 2 3", "1 2 3", "1 17 3", "17 2", "1 2", "2 3 17", "17 3"] * 2


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    path = tmp_path_factory.mktemp("paths") / "wum.db"
    with wum.Workspace(db=path, format="sessions", min_support=2) as workspace:
        workspace.ingest(io.BytesIO("".join(f"{session}\n" for session in SESSIONS).encode()))
        workspace.mine()
    return path


def run_command(db, *arguments):
    argv = [sys.executable, "-m", "wum", *arguments, "--db", db]
    return subprocess.run(argv, capture_output=True, encoding="utf-8", cwd=db.parent)


def test_paths_command_prints_funnel_and_matches(db):
    assert run_command(db, "paths", "1", "...", "3", "--limit", "1").stdout.splitlines() == [
        "step   sessions  share  lost  drop_off",
        "1             8    1.0",
        "... 3         6   0.75     2      0.25",
        "",
        "sessions   share  visitors  pages",
        "       4  0.6667         4  1 → 2 → 3",
    ]
    funnel = json.loads(run_command(db, "paths", "1 ... 3", "--funnel", "--as", "json").stdout)
    assert [step["sessions"] for step in funnel] == [8, 6]


def test_sides_are_filtered_before_the_limit(db):
    with wum.Workspace(db=db) as workspace:
        rules = workspace.table("rules").select("left", "right").rows()
    expected = [(left, right) for left, right in rules if "17" in left[0] and right == [["3"]]]
    assert len(expected) > 1
    assert rules[0] != expected[0]
    flags = ["--left", "17", "--right", "^ 3 $", "--limit", "1", "--as", "json"]
    exported_rules = json.loads(run_command(db, "export", "rules", *flags).stdout)
    assert [(rule["left"], rule["right"]) for rule in exported_rules] == expected[:1]


def test_side_filter_rejects_a_table_without_sides(db):
    with wum.Workspace(db=db, left="1") as workspace:
        for table in ("pages", "hits"):
            with pytest.raises(wum.SettingsError, match="no left"):
                workspace.export(table)


@pytest.mark.parametrize(
    "arguments", [["paths"], ["run", "a.log", "--pattern"], ["export", "rules", "--right"]]
)
def test_invalid_pattern_is_rejected_before_creating_the_database(tmp_path, arguments):
    process = run_command(tmp_path / "wum.db", *arguments, "/a |")
    assert process.returncode == 2
    assert process.stderr == "wum: bad pattern: expected a page, at character 5:\n  /a |\n      ^\n"
    assert not list(tmp_path.iterdir())


def test_pattern_restricts_mined_sequences():
    run = wum.analyse([session.split() for session in SESSIONS], pattern="(!17)+", min_support=2)
    supports = Counter({" ".join(pages): support for pages, support in run["sequences"].rows()})
    assert supports == {"1": 8, "2": 10, "3": 10, "1 2": 6, "2 3": 6, "1 2 3": 4}


def test_empty_run_has_no_matches(tmp_path):
    with wum.Workspace(db=tmp_path / "wum.db", pattern="/a", left="/a") as workspace:
        workspace.ingest(io.BytesIO())
        workspace.mine()
        result = workspace.paths("/a ... /b")
        assert workspace.table("rules").is_empty()
    assert result.funnel["sessions"].to_list() == [0, 0]
    assert result.matches.is_empty()
    assert result.matches.schema["pages"] == pl.List(pl.String)
