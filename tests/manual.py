"""Extracts code blocks from the manual, so that tests run the exact text that users read."""

import re
from typing import NamedTuple

from support import ROOT

PAGE_PATHS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_PARAGRAPH_AND_BLOCK = re.compile(r"((?:^.+\n)*)\n^```(\w+)\n((?s:.*?))^```$", re.MULTILINE)
_SAVE_INSTRUCTION = re.compile(r"[Ss]ave\s+this\s+as\s+`(.+?)`")


class CodeBlock(NamedTuple):
    language: str
    code: str
    file: str | None  # The path in "Save this as `path`", if the preceding paragraph has one.


def parse_code_blocks(markdown, language=None):
    blocks = []
    for paragraph, block_language, code in _PARAGRAPH_AND_BLOCK.findall(markdown):
        instruction = _SAVE_INSTRUCTION.search(paragraph)
        blocks.append(CodeBlock(block_language, code, instruction and instruction[1]))
    return [block for block in blocks if language in (None, block.language)]


def read_page(file_name):
    return (ROOT / "docs" / file_name).read_text(encoding="utf-8")


def read_section(file_name, heading):
    """Return the text between `heading` and the next heading of any level."""
    return re.split(r"\n##+ ", read_page(file_name).split(f"# {heading}\n")[1])[0]


def save_block(block, directory):
    """Write `block.code` to `block.file`. Absolute paths are also resolved under `directory`."""
    path = directory / block.file.lstrip("/")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(block.code, encoding="utf-8")
    return path


TUTORIAL = parse_code_blocks(read_section("plugins.md", "A filter in five minutes"))
