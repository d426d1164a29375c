"""What a command prints: the numbers that it names, and the lines that are its result."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._util.masking import masked
from .._util.text import one_line

_NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf)\b"
NUMBER = re.compile(rf"(?<![\w.])(?:{_NUMBER})", re.IGNORECASE)
SCALES = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "k": 1e3, "M": 1e6, "G": 1e9}
SCALES |= {"B": 1.0, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9}
SCALES |= {"KiB": 2.0**10, "MiB": 2.0**20, "GiB": 2.0**30}
_VALUE = (
    rf"""[ \t]*[=:][ \t]*(?:["']|[\w.]+\()?(?P<number>(?i:{_NUMBER}))(?![:\d]|\.\d|[hm]\d)"""
    rf"(?: ?(?P<unit>{'|'.join(SCALES)})(?![\w=:]))?"
)
_NAMED = re.compile(rf"""(?<![\w./@%-])["']?(?P<name>[A-Za-z_][\w./@%-]*)["']?{_VALUE}""")
_LABELLED = re.compile(rf"^ *(?P<name>[A-Za-z]\w*(?: [\w()/]+)+){_VALUE} *$", re.MULTILINE)
_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")

MARK = "…"
_NO_RESULT = re.compile(
    r"(?<![\w.])/[^\s'\"]+|\b0x[0-9a-f]+|\b\d+\.\d+\.\d+\S*"  # paths, addresses, versions
    r"|\b\d+:\d\d[\d:.,]*|\b\d{4}-\d\d-\d\d\S*"
    r"|\b\d+[hm] ?\d[\d.hm ]*[ms]\b"  # times of day, and spans
    rf"|(?<![\w.])(?:{_NUMBER}) ?(?:[nuµm]?s|m?secs?|(?:milli|micro)?seconds?|min(?:ute)?s?"
    r"|[kmg]i?b|x|\w* ?(?:/ ?|per )(?:s|sec|second|it)|[fiqrt]ps|[gt]flops)\b(?![=:])",
    re.IGNORECASE,
)
_OF_SPEED = re.compile(
    r"time(?!nt|step)|took|elapsed|duration|latency|speed|throughput|memory|flops|[/_]s\b|\bin $"
    r"|(?<![a-z])([nuµm]s|secs?|seconds?|dt|eta|mfu|[fiqrt]ps|p\d\d+|mem|[mg]b|wall|cpu"
    r"|pid|port|workers|threads|jobs|processes)(?![a-z])",
    re.IGNORECASE,
)
MAX_LENGTH = 1000
NEAR_ZERO, WIDE = 1e-5, 0.1


class Printed(NamedTuple):
    value: float
    unit: str | None


def named_numbers(text: str) -> dict[str, Printed]:
    """The last of each name. In JSON, the keys on the way to it make a name too: `latency.p99`.

    A line such as `Mean TTFT (ms): 45` has the name `Mean_TTFT_ms`.
    """
    text = _COLOURS.sub("", text)
    matches = (*_LABELLED.finditer(text), *_NAMED.finditer(text))
    found = {_name_in(one): Printed(_value(one["number"]), one["unit"]) for one in matches}
    end = 0
    for start in (one.end() - 1 for one in re.finditer(r"^[^{\n]*\{", text, re.MULTILINE)):
        with suppress(ValueError, RecursionError):
            if start < end:
                continue
            value, end = json.JSONDecoder().raw_decode(text, start)
            nested = dict(_flattened("", value))
            last_keys = Counter(name.rpartition(".")[2] for name in nested)
            found = {name: one for name, one in found.items() if last_keys[name] < 2} | nested
    return found


def _name_in(match: re.Match[str]) -> str:
    return re.sub(r"\W+", "_", match["name"]).strip("_") if " " in match["name"] else match["name"]


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Printed]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flattened(f"{name}.{key}" if name else key, inner)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield name, Printed(float(value), None)


def lasting_lines(
    runs: Sequence[str], labels: Collection[str], metrics: Collection[str]
) -> tuple[list[str], bool]:
    """Those of two runs, with MARK for what is no result, and whether any had to be left out.

    `labels` are words that say which side this is. The numbers named by `metrics` may differ.
    """
    first, second = (list(_results(masked(text), labels, metrics)) for text in runs)
    counts, others, lasting = Counter(map(_shape, first)), _by_shape(second), []
    shapes = {shape for shape, count in counts.items() if len(others[shape]) == count}
    if [*map(_shape, first)] != [*map(_shape, second)]:  # as when threads print
        first, others = sorted(first), _by_shape(sorted(second))
    for line in (line for line in first if _shape(line) in shapes):
        again = iter(NUMBER.findall(others[_shape(line)].pop(0)))
        lasting.append(NUMBER.sub(lambda one: one[0] if one[0] == next(again) else MARK, line))  # noqa: B023
    is_random = len(lasting) < len(first) or [*map(_shape, first)] != [*map(_shape, second)]
    return lasting, is_random


def printed_difference(
    before: Sequence[str], after: Sequence[str], tolerance: float, lines: str
) -> str | None:
    """`lines` that only one side prints count if it is `all`, or `replaced` if both have such."""
    old, new = _by_shape(before), _by_shape(after)
    gone, added = (
        [line for line in own if _shape(line) not in other]
        for own, other in [(before, new), (after, old)]
    )
    for shape in (shape for shape in old if shape in new):
        if len(old[shape]) == len(new[shape]):
            for was, now in zip(old[shape], new[shape], strict=True):
                if not all(_are_close(*two, tolerance) for two in _numbers(was, now)):
                    return f"it prints {_quoted(now)}, was {_quoted(was)}"
        elif lines == "all":
            counts = len(new[shape]), len(old[shape])
            return f"it prints {counts[0]:,} lines like {_quoted(old[shape][0])}, was {counts[1]:,}"
    if gone and added and lines != "none":
        return f"it prints {_quoted(added[0])}, was {_quoted(gone[0])}"
    if lines == "all" and (gone or added):
        return f"it {'no longer' if gone else 'also'} prints {_quoted((gone or added)[0])}"
    if lines == "all" and [*map(_shape, before)] != [*map(_shape, after)]:
        return "it prints its lines in another order"
    return None


def newly_not_finite(before: Sequence[str], after: Sequence[str]) -> str | None:
    """A line that has NaN or infinity where the other side prints numbers."""

    def has_one(line: str) -> bool:
        return any(not _value(one) < math.inf for one in NUMBER.findall(line))

    shapes = {_shape(line) for line in before} - {_shape(line) for line in before if has_one(line)}
    return next((_quoted(line) for line in after if _shape(line) in shapes and has_one(line)), None)


def _lines(text: str) -> Iterator[str]:
    for line in _COLOURS.sub("", text).split("\n"):
        if words := line.rstrip().rpartition("\r")[2].split():
            yield from re.findall(rf".{{1,{MAX_LENGTH}}}(?: |$)|\S+", " ".join(words))


def _results(text: str, labels: Collection[str], metrics: Collection[str]) -> Iterator[str]:
    is_table_of_speeds, names = False, {*metrics, *(name.rpartition(".")[2] for name in metrics)}

    def unless_a_metric(one: re.Match[str]) -> str:
        is_metric = _name_in(one) in names
        return one[0][: one.start("number") - one.start()] + MARK if is_metric else one[0]

    for line in _lines(text):
        line = _NAMED.sub(unless_a_metric, _LABELLED.sub(unless_a_metric, line))
        if not re.search(r"\d\.\d", line) and re.search("[a-z]", line, re.IGNORECASE):
            is_table_of_speeds = bool(_OF_SPEED.search(line)) and not NUMBER.search(line)
        yield _marked(re.sub(r"\d+\.\d+", MARK, line) if is_table_of_speeds else line, labels)


def _marked(line: str, labels: Collection[str]) -> str:
    line = re.sub(r"[\w./@%-]+", lambda word: MARK if word[0] in labels else word[0], line)
    line, end = _NO_RESULT.sub(MARK, line), 0

    def unless_of_speed(number: re.Match[str]) -> str:
        nonlocal end
        before, end = line[end : number.start()], number.end()
        is_speed = _OF_SPEED.search(re.split(f"[,;|{MARK}]", before)[-1])
        return MARK if is_speed else number[0]

    return NUMBER.sub(unless_of_speed, line)


def _shape(line: str) -> str:
    """A minus sign takes the place of a blank in a table."""
    return re.sub(rf" ?{MARK} ?", MARK, NUMBER.sub(MARK, line))


def _by_shape(lines: Sequence[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for line in lines:
        found[_shape(line)].append(line)
    return found


def _numbers(one: str, other: str) -> Iterator[tuple[str, str]]:
    """Of two lines of one shape, where neither has a mark."""
    both = (re.findall(f"{MARK}|{NUMBER.pattern}", line, re.IGNORECASE) for line in (one, other))
    return (two for two in zip(*both, strict=False) if MARK not in two)


def _value(number: str) -> float:
    return float(number.replace(",", ""))


def _are_close(one: str, other: str, tolerance: float) -> bool:
    """Whole numbers must be equal, unless the tolerance is wide. Others may be rounded up."""
    if one == other:
        return True
    if tolerance >= WIDE:
        return math.isclose(_value(one), _value(other), rel_tol=tolerance, abs_tol=WIDE)
    if not re.search("[.e]", one + other, re.IGNORECASE):
        return False
    digits, _, exponent = one.lower().partition("e")
    last = 10.0 ** min(300, int(exponent or 0) - len(digits.partition(".")[2]))
    slack = max(1.001 * last if digits.rpartition(".")[2] != "0" else 0, NEAR_ZERO)
    return math.isclose(_value(one), _value(other), rel_tol=tolerance, abs_tol=slack)


def _quoted(line: str) -> str:
    return f"“{one_line(line)[:80].strip()}”"
