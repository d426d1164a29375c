"""Differential flame graphs, as one page that needs no script and no network."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape

from ..causes.python_functions import LOADER, Stacks
from ..protocol.metrics import TIME
from ..stats.comparison import Comparison, Report
from .digits import quantity, ratio_of

NARROWEST = 0.002
"""Of a graph's width."""
STYLE = """
body { font: 15px system-ui, sans-serif; margin: 2em; color: #1c1e21; background: #fff }
h2 { margin-top: 1.6em; overflow-wrap: anywhere } h3 { font-size: 1em; margin: 1.2em 0 .4em }
"""
FRAME_STYLE = """
.row { display: flex } .row > div { min-width: 0 }
.frame { font: 12px/20px ui-monospace, monospace; height: 20px; text-indent: 3px; overflow: hidden;
  color: #1c1e21;
  white-space: nowrap; text-overflow: ellipsis; box-shadow: inset -1px -1px #fff }
.frame:hover { outline: 1px solid #1c1e21 } .own { font-weight: 600 }
"""
LEGEND = (
    "Callers are above what they call, and a width is a time. Red has grown and blue has shrunk, "
    "without what the frame calls. Your own code is bold. Point at a frame for its figures."
)


@dataclass
class _Node:
    whole: list[float] = field(default_factory=lambda: [0.0, 0.0])
    own: list[float] = field(default_factory=lambda: [0.0, 0.0])
    is_users: bool = False
    children: dict[tuple[str, str], "_Node"] = field(default_factory=lambda: defaultdict(_Node))


def to_flame_graphs(report: Report) -> str:
    title = escape(f"{report.after.label} against {report.before.label}")
    sections = [part for case in report.cases if case.stacks for part in _section(report, case)]
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        f"<style>{STYLE}{FRAME_STYLE}</style><h1>{title}</h1><p>{LEGEND}</p>"
        f"{''.join(sections)}</html>\n"
    )


def _section(report: Report, case: Comparison) -> Iterator[str]:
    yield f"<h2>{escape(case.name)}</h2><p>{case.verdict}, {ratio_of(case)}: "
    yield f"{escape(case.cause or '')}</p>"
    yield from graphs(report, case)


def graphs(report: Report, case: Comparison) -> Iterator[str]:
    assert case.stacks is not None
    root = _tree(case.stacks)
    width, largest = max(root.whole), max(map(abs, _own_changes(root))) or 1.0
    for side, revision in ((1, report.after), (0, report.before)):
        yield f"<h3>{'After' if side else 'Before'}: {escape(revision.label)}</h3>"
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
        below = _row(node, side, node.whole[side], narrowest, largest)
        cells.append(
            f'<div style="width:{100 * node.whole[side] / width:.3f}%">'
            f'<div class="frame{" own" * node.is_users}" style="background:{colour}" '
            f'title="{escape(tip)}">{escape(name)}</div>{below}</div>'
        )
    return f'<div class="row">{"".join(cells)}</div>' if cells else ""


def _place(item: tuple[tuple[str, str], _Node]) -> tuple[bool, tuple[str, str]]:
    return item[0][0] == LOADER.name, item[0]
