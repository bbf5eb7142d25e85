"""Syntax errors with a position."""

from collections.abc import Mapping

from lark import UnexpectedInput, UnexpectedToken

_CONTEXT_CHARACTERS = 60


class ParseError(ValueError):
    """A syntax error. `lines` has the message, an excerpt of `text` and a caret at `position`."""

    def __init__(self, message: str, text: str, position: int) -> None:
        start = max(0, position - _CONTEXT_CHARACTERS)
        excerpt = text[start : position + _CONTEXT_CHARACTERS].replace("\t", " ").replace("\n", " ")
        self.lines = [
            f"{message}, at character {position + 1}:",
            f"  {excerpt}",
            f"  {' ' * (position - start)}^",
        ]
        super().__init__("\n".join(self.lines))


def convert_lark_error(error: UnexpectedInput, text: str, labels: Mapping[str, str]) -> ParseError:
    """Return a ParseError that lists the expected terminals that have an entry in `labels`."""
    terminals = getattr(error, "expected", None) or getattr(error, "allowed", None) or ()
    expected_text = " or ".join(sorted({labels[name] for name in terminals if name in labels}))
    is_at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
    position = len(text) if is_at_end else error.pos_in_stream or 0
    message = f"expected {expected_text}" if expected_text else "unexpected token"
    return ParseError(message, text, position)
