"""The layout of the flow diagram: a column for each step, and ribbons between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

WIDTH, NODE_WIDTH = 1080, 186
LABEL_HEIGHT = 22

_HEADING_HEIGHT = 48
_BARS_HEIGHT = 260
_NODE_MARGIN = 8

Row = Mapping[str, Any]


@dataclass
class Node:
    """A page at one step, or all other pages if `page` is None."""

    page: str | None
    sessions: int
    ended: int
    x: float
    y: float
    height: float
    ended_height: float


@dataclass(frozen=True)
class Ribbon:
    source: Node
    target: Node
    sessions: int
    outline: str


@dataclass(frozen=True)
class FlowDiagram:
    columns: list[list[Node]]
    ribbons: list[Ribbon]
    height: float


def compute_layout(flows: Sequence[Row]) -> FlowDiagram:
    """Lay out the rows of a run's `flows` table, which must not be empty."""
    step_count = flows[-1]["step"]
    steps = [[row for row in flows if row["step"] == step] for step in range(1, step_count + 1)]
    scale = _BARS_HEIGHT / sum(row["sessions"] for row in steps[0])
    stride = (WIDTH - NODE_WIDTH) / (len(steps) - 1)
    columns = [
        _build_column(rows, round(index * stride), scale) for index, rows in enumerate(steps)
    ]
    ribbons = [
        ribbon
        for rows, sources, targets in zip(steps, columns, columns[1:], strict=False)
        for ribbon in _build_ribbons(rows, sources, targets, scale)
    ]
    bottom = max(last_node.y + last_node.height for *_, last_node in columns)
    return FlowDiagram(columns, ribbons, bottom + _NODE_MARGIN)


def _build_column(rows: Sequence[Row], x: float, scale: float) -> list[Node]:
    session_counts: Counter[str | None] = Counter()
    for row in rows:
        session_counts[row["page"]] += row["sessions"]
    exit_counts = Counter({row["page"]: row["sessions"] for row in rows if row["ended"]})
    nodes, y = [], float(_HEADING_HEIGHT)
    sorted_counts = sorted(session_counts.items(), key=lambda item: (item[0] is None, -item[1]))
    for page, session_count in sorted_counts:
        y += LABEL_HEIGHT
        sizes = (round(size, 1) for size in (y, session_count * scale, exit_counts[page] * scale))
        nodes.append(Node(page, session_count, exit_counts[page], x, *sizes))
        y += session_count * scale + _NODE_MARGIN
    return nodes


def _build_ribbons(
    rows: Sequence[Row], sources: list[Node], targets: list[Node], scale: float
) -> list[Ribbon]:
    """Stack each node's ribbons in the order of their opposite nodes, to reduce crossings."""
    session_counts = {
        (row["page"], row["next"]): row["sessions"] for row in rows if not row["ended"]
    }
    target_ys = {target.page: target.y for target in targets}
    ribbons = []
    for source in sources:
        source_y = source.y
        for target in targets:
            if session_count := session_counts.get((source.page, target.page)):
                start, end = (source.x + NODE_WIDTH, source_y), (target.x, target_ys[target.page])
                thickness = session_count * scale
                outline = _build_outline(start, end, thickness)
                ribbons.append(Ribbon(source, target, session_count, outline))
                source_y += thickness
                target_ys[target.page] += thickness
    return ribbons


def _build_outline(start: tuple[float, float], end: tuple[float, float], thickness: float) -> str:
    (x0, y0), (x1, y1) = start, end
    middle_x, bottom0, bottom1 = (x0 + x1) / 2, y0 + thickness, y1 + thickness
    return (
        f"M{x0} {y0:.1f}C{middle_x} {y0:.1f} {middle_x} {y1:.1f} {x1} {y1:.1f}"
        f"V{bottom1:.1f}C{middle_x} {bottom1:.1f} {middle_x} {bottom0:.1f} {x0} {bottom0:.1f}Z"
    )
