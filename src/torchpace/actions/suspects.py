"""Which commits a bisection tries first: those that touch the code whose cost has changed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..causes.explanation import Explanation
from ..engine.interfaces import SideSpec
from ..plan.impact import Impact
from ..vcs.definitions import module_of
from ..vcs.tree import Tree


def likeliest_first(
    impact: Impact, line: Sequence[SideSpec], candidates: Sequence[int], profile: Explanation
) -> list[int]:
    """Of these places in the line. A commit that writes or removes a costly line counts twice."""
    costly: dict[tuple[str, str, str], float] = {}
    for tree in map(impact.tree, (line[0], line[-1])):
        for name, number, seconds in _lines_in(profile):
            for path in tree.paths_ending_in(name)[:1]:
                if function := module_of(tree.text(path)).at(number):
                    key = path, function.name, tree.text(path).split("\n")[number - 1].strip()
                    costly[key] = max(costly.get(key, 0.0), abs(seconds))
    scores = Counter[int]()
    for at in candidates:
        trees = impact.tree(line[at - 1]), impact.tree(line[at])
        for place, seconds in costly.items():
            old, new = (_state(tree, *place) for tree in trees)
            scores[at] += seconds * ((old[0] != new[0]) + (old[1] != new[1]))  # type: ignore[assignment]
    return [at for at, score in scores.most_common() if score]


def _lines_in(profile: Explanation) -> Iterator[tuple[str, int, float]]:
    """Each with its file and its change in seconds. It may be a line of either end."""
    for site in (site for operator in profile.operators for site in operator.sites):
        name, _, number = site.line.rpartition(":")
        if number.isdecimal():
            yield name, int(number), site.delta_seconds
    yield from ((one.file, one.line, one.delta_seconds) for one in profile.functions)


def _state(tree: Tree, path: str, function: str, line: str) -> tuple[list[str], bool]:
    text = tree.text(path)
    return [one.key for one in module_of(text).by_name.get(function, ())], line in text
