"""Baseline miners: expand each session into its sequences, and mine those with a library.

Takes `pyfim` or `mlxtend`, a file of sessions, a support and the maximum item count. Rules in
which one sequence contains another are left out.
"""

import json
import sys
from collections import Counter, defaultdict
from functools import cache
from itertools import chain, combinations, count
from pathlib import Path

MAX_LENGTH = 6


def expand_sequences(pages):
    end_indices = range(1, len(pages) + 1)
    return {
        pages[start:end] for end in end_indices for start in range(max(0, end - MAX_LENGTH), end)
    }


def has_contained_member(members):
    return any(a in b or b in a for a, b in combinations(map(format_sequence, members), 2))


def mine_with_pyfim():
    """Prints the number of rules, and the sum of their supports."""
    import fim

    rule_count = support_sum = 0
    for members, itemset_support in fim.fpgrowth(
        sessions, supp=-min_support, zmin=2, zmax=max_items
    ):
        if not has_contained_member(members):
            rule_count += 2 ** len(members) - 2
            support_sum += itemset_support * (2 ** len(members) - 2)
    print(rule_count, support_sum)


def mine_with_mlxtend():
    """Prints each rule as JSON: its sides, support, confidence and lift."""
    import pandas as pd
    from mlxtend.frequent_patterns import association_rules, fpgrowth
    from mlxtend.preprocessing import TransactionEncoder

    # A column for every rare sequence would not fit in memory.
    supports, encoder = Counter(chain.from_iterable(sessions)), TransactionEncoder()
    transactions = [
        [sequence_id for sequence_id in session if supports[sequence_id] >= min_support]
        for session in sessions
    ]
    table = pd.DataFrame(encoder.fit_transform(transactions))
    itemsets = fpgrowth(table, (min_support - 0.5) / len(sessions), max_len=max_items)
    members = itemsets["itemsets"].map(
        lambda columns: frozenset(encoder.columns_[c] for c in columns)
    )
    itemsets = itemsets.assign(itemsets=members)[~members.map(has_contained_member)]
    for rule in association_rules(itemsets, len(sessions), min_threshold=0).itertuples():
        sides = (
            [sequences[sequence_id] for sequence_id in side]
            for side in (rule.antecedents, rule.consequents)
        )
        print(json.dumps([*sides, round(rule.support * len(sessions)), rule.confidence, rule.lift]))


library, path, min_support, max_items = (
    sys.argv[1],
    Path(sys.argv[2]),
    int(sys.argv[3]),
    int(sys.argv[4]),
)
sequence_ids = defaultdict(count().__next__)
lines = path.read_text().splitlines()
sessions = [
    [sequence_ids[sequence] for sequence in expand_sequences(tuple(line.split()))] for line in lines
]
sequences = list(sequence_ids)
format_sequence = cache(lambda sequence_id: f" {' '.join(sequences[sequence_id])} ")
{"pyfim": mine_with_pyfim, "mlxtend": mine_with_mlxtend}[library]()
