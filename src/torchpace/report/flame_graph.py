"""Differential flame graphs, as HTML that needs no script."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape

from ..causes.python_functions import LOADER, THREAD, Stacks
from ..protocol.metrics import TIME
from .digits import quantity
from .document import Profiles

NARROWEST = 0.002
"""Of a graph's width."""
STYLE = """
.row { display: flex } .row > div { min-width: 0 }
.frame { font: 12px/20px ui-monospace, monospace; height: 20px; text-indent: 3px; overflow: hidden;
  color: #1c1e21;
  white-space: nowrap; text-overflow: ellipsis; box-shadow: inset -1px -1px #fff }
.frame:is(:hover, :focus) { outline: 1px solid #1c1e21 } .own { font-weight: 600 }
.frame:focus::after { content: attr(title); position: fixed; inset: auto 0 0; padding: .6rem;
  color: CanvasText; background: Canvas; border-top: 1px solid; white-space: normal }
"""
LEGEND = (
    "Callers are above what they call, and a width is a time. Red has grown and blue has shrunk, "
    "without what the frame calls. Your own code is bold. Tap a frame for its figures."
)


@dataclass
class _Node:
    whole: list[float] = field(default_factory=lambda: [0.0, 0.0])
    own: list[float] = field(default_factory=lambda: [0.0, 0.0])
    is_users: bool = False
    children: dict[tuple[str, str], "_Node"] = field(default_factory=lambda: defaultdict(_Node))


def graphs(profiles: Profiles) -> Iterator[str]:
    root = _tree(profiles.stacks)
    width, largest = max(root.whole), max(map(abs, _own_changes(root))) or 1.0
    yield f'<h3>Flame graphs</h3><p class="hint">{LEGEND}</p>'
    for side, word in ((1, "After"), (0, "Before")):
        yield f"<h3>{word}: {escape(profiles.labels[side])}</h3>"
        yield _row(root, side, width, NARROWEST * width, largest)


def _tree(stacks: tuple[Stacks, Stacks]) -> _Node:
    root = _Node()
    for side, own in enumerate(stacks):
        for stack, seconds in own.items():
            node = root
            node.whole[side] += seconds
            for frame in stack:
                node = node.children[frame.name, frame.file]
                node.whole[side] += seconds
                node.is_users = frame.is_users
            node.own[side] += seconds
    return root


def _own_changes(node: _Node) -> Iterator[float]:
    yield node.own[1] - node.own[0]
    for child in node.children.values():
        yield from _own_changes(child)


def _row(parent: _Node, side: int, width: float, narrowest: float, largest: float) -> str:
    cells = []
    for (name, file), node in sorted(parent.children.items(), key=_place):
        if node.whole[side] < narrowest:
            continue
        change = node.own[1] - node.own[0]
        strength = min(1.0, abs(change) / largest)
        colour = (
            f"hsl({8 if change > 0 else 212} {85 * strength**0.5:.0f}% {90 - 24 * strength:.0f}%)"
        )
        times = " to ".join(quantity(seconds, TIME, 2) for seconds in node.whole)
        tip = f"{name}{f' ({file})' if file else ''}: {times}"
        own = quantity(node.whole[side], TIME, 2)
        below = _row(node, side, node.whole[side], narrowest, largest)
        cells.append(
            f'<div style="width:{100 * node.whole[side] / width:.3f}%">'
            f'<div class="frame{" own" if node.is_users else ""}" style="background:{colour}" '
            f'tabindex="-1" title="{escape(tip)}">{escape(name)} {own}</div>{below}</div>'
        )
    return f'<div class="row">{"".join(cells)}</div>' if cells else ""


def _place(item: tuple[tuple[str, str], _Node]) -> tuple[bool, tuple[str, str]]:
    return item[0][0] in (LOADER.name, THREAD.name), item[0]
