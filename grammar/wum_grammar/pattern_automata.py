"""Compiling a path pattern to a Glushkov automaton, which has one state per predicate.

The automaton is never determinized, so its size stays linear. A set of states fits in 64 bits.
"""

from collections.abc import Iterable, Iterator, Sequence

from wum_grammar.patterns import (
    Alternation,
    Concatenation,
    Marker,
    Node,
    Predicate,
    Repetition,
    Step,
)

ACCEPT = 0
"""A sentinel successor: a state is accepting if its successors include ACCEPT."""


class Automaton:
    """State 0 is the initial state. A symbol enters another state if it matches its predicate."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.predicates: dict[int, Predicate] = {}
        self.successors: list[list[int]] = [[]]
        """Each state's successors, from the highest priority to the lowest."""
        self.loop_count = 0
        root = Concatenation(tuple(step.node for step in steps))
        self.successors[0] = self._add_node(root, [ACCEPT])

    def _add_node(self, node: Node, successors: list[int]) -> list[int]:
        """Add the states of `node`, followed by `successors`. Return its entry states."""
        match node:
            case Concatenation(children):
                for child in reversed(children):
                    successors = self._add_node(child, successors)
                return successors
            case Alternation(children):
                return _deduplicate_states(
                    state for child in children for state in self._add_node(child, successors)
                )
            case Repetition(body, min_count, None):
                plus_entries, star_entries = self._add_loop(node, successors)
                if not min_count:
                    return star_entries
                return self._add_node(Concatenation((body,) * (min_count - 1)), plus_entries)
            case Repetition(body, min_count, int(max_count)):
                entry_states = successors
                for _ in range(max_count - min_count):
                    body_entries = self._add_node(body, entry_states)
                    entry_states = _deduplicate_states(body_entries + successors)
                return self._add_node(Concatenation((body,) * min_count), entry_states)
        assert isinstance(node, Predicate)
        self.predicates[len(self.successors)] = node
        self.successors.append(successors)
        return [len(self.successors) - 1]

    def _add_loop(self, loop: Repetition, successors: list[int]) -> tuple[list[int], list[int]]:
        """Add the states of `loop.body`. Return the entry states of `body+` and of `body*`."""
        self.loop_count += 1
        first_state = len(self.successors)
        placeholder = -self.loop_count  # Replaced by `star_entries` once they are computed.
        entry_states = self._add_node(loop.body, [placeholder])
        body_entries = [state for state in entry_states if state != placeholder]
        star_entries = _deduplicate_states(
            successors + body_entries if loop.is_lazy else body_entries + successors
        )

        def replace_placeholder(states: list[int]) -> list[int]:
            return _deduplicate_states(
                new_state
                for old_state in states
                for new_state in (star_entries if old_state == placeholder else [old_state])
            )

        self.successors[first_state:] = map(replace_placeholder, self.successors[first_state:])
        return replace_placeholder(entry_states), star_entries


def build_funnel(steps: Sequence[Step]) -> Iterator[tuple[str, Automaton]]:
    """Yield the text of each step that can fail, with the automaton of the pattern up to it.

    A step that cannot fail, such as `...`, is merged into the next one, or else into the last.
    """
    end_indices = [end_index for end_index, step in enumerate(steps, 1) if _can_fail(step)]
    start_index = 0
    for end_index in [*end_indices[:-1], len(steps)]:
        text = " ".join(step.text for step in steps[start_index:end_index])
        yield text, Automaton(steps[:end_index])
        start_index = end_index


def _can_fail(step: Step) -> bool:
    return step.node is not Marker.START and ACCEPT not in Automaton([step]).successors[0]


def _deduplicate_states(states: Iterable[int]) -> list[int]:
    return list(dict.fromkeys(states))
