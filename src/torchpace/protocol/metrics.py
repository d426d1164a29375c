"""What a case's number is. Verdicts, reports, the export and the dashboard all ask here."""

import re
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Metric:
    unit: str
    kind: Literal["time", "memory", "growth", "rate", "scaling", "count", "other"] = "other"
    """Chooses the words for a change. The dashboard lists no `count` among its regressions."""
    higher_is_better: bool = False
    exact: bool = False
    """Whether a busy machine leaves it as it is."""
    floor: float = 0.0
    """The smallest change worth reporting, in its own unit, whatever the ratio."""
    least_threshold: float | None = None
    """Set where the floor also widens what counts as `same`, as for a check."""
    in_mean: bool = False
    """Whether it enters a report's geometric mean."""
    scales: tuple[tuple[float, str], ...] = ()
    """The units in which it is shown, largest first."""
    is_printed: bool = False
    """Whether a command has printed it, in a unit of its own."""
    is_score: bool = False
    """Whether it may well be better because the output is another."""

    @property
    def drifts(self) -> bool:
        """Whether it follows the machine's speed, so that only paired values can be compared."""
        return self.kind in ("time", "rate", "scaling") or self.is_printed

    @property
    def is_process_size(self) -> bool:
        return self.kind == "memory" and self.least_threshold is not None


TIME = Metric(
    "seconds",
    "time",
    floor=1e-9,
    in_mean=True,
    scales=((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")),
)
MEMORY = Metric(
    "bytes", "memory", exact=True, floor=1, scales=((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B"))
)
HELD = replace(MEMORY, floor=2e7, least_threshold=0.0)
"""A process's memory."""


def growth(floor: float, each: str) -> Metric:
    scales = tuple((size, f"{name}/{each}") for size, name in MEMORY.scales)
    return Metric(
        f"bytes/{each}", "growth", exact=True, floor=floor, least_threshold=0.1, scales=scales
    )


def growth_floor(metric: Metric, seconds: float) -> float:
    """For calls or steps that take so long. Many quick ones add up as a few large ones do."""
    bytes_each = OBJECT_BYTES if metric.unit.startswith("objects") else 1
    return min(metric.floor, GROWTH_A_SECOND * seconds / bytes_each)


GROWTH_A_SECOND = 2e5
"""In bytes, which come to 0.7 GB in an hour."""
OBJECT_BYTES = 64
"""About what a small Python object takes."""
STEP_GROWTH = growth(1e4, "step")
OPERATORS = Metric("operators", "count", exact=True)
KERNELS = Metric("kernels", "count", exact=True)
GRAPH_BREAKS = Metric("breaks", exact=True)
SCALING = Metric("times one rank", "scaling")
"""A step's time over that on one rank. asv takes more for worse, so efficiency is its inverse."""
PLAIN = Metric("unit")
"""asv's, for a `track_` benchmark that names no unit."""

BY_UNIT = {one.unit: one for one in (TIME, MEMORY, OPERATORS, KERNELS, GRAPH_BREAKS, SCALING)}
BY_METHOD = {
    # Compiling is paid once, and is no part of a model's speed.
    ("track_first_call", TIME.unit): replace(TIME, in_mean=False),
    # The cases of a command.
    ("wall_time", TIME.unit): replace(TIME, floor=0.002, least_threshold=0.0),
    ("cpu_time", TIME.unit): replace(TIME, floor=0.02, least_threshold=0.0, in_mean=False),
    ("peak_memory", MEMORY.unit): HELD,
    ("gpu_memory", MEMORY.unit): replace(HELD, floor=1e6),
    ("first_step", TIME.unit): replace(TIME, floor=0.1, least_threshold=0.1, in_mean=False),
    ("first_token", TIME.unit): replace(TIME, floor=0.001, least_threshold=0.0, in_mean=False),
    ("evaluation", TIME.unit): replace(TIME, floor=2e-4, least_threshold=0.1, in_mean=False),
    ("step_growth", STEP_GROWTH.unit): STEP_GROWTH,
}

# FLOPs, with a small s, are a count of operations.
_RATE = re.compile(
    r"(?i:(/ ?|(\b|_)per[ _-])([mµun]?s|m?secs?|(milli)?seconds?|mins?|minutes?|hr?|hours?|days?)\b"
    r"|\bs(\^-1|⁻¹)|^[kmgt]?(hz|i?bps)$|^([firqstw]|io)p[sm]$|throughput)|[kmgt]flops|Flops|FLOPS"
)


def metric_of(name: str, unit: str, higher_is_better: bool | None = None) -> Metric:
    """`name` is that of a benchmark or of one of its cases. By default its unit has the say."""
    usual = _usual_metric(name.partition("(")[0], unit)
    if higher_is_better in (None, usual.higher_is_better):
        return usual
    return replace(usual, higher_is_better=bool(higher_is_better), in_mean=False)


_PRINTED_RATE = re.compile(
    r"\b([firqt]ps|[gt]flops|mfu|speedup|goodput|bandwidth)\b"
    r"|\b(tok(en)?|im(a?ge?)|sample|req(uest)?|it(em|er)?|frame|row|op|querie|doc)s? (s|sec)\b"
)
_PRINTED_TIME = re.compile(
    r"(\b|\d)([nuµm]?s|secs?|seconds|p\d+|ttft|tpot|itl)\b|time|latency|elapsed|duration"
)
_SCORE = re.compile(r"\b(acc|f1|auc|bleu|map|top ?\d)\b|accuracy|score|precision|recall|reward")
_ERROR = re.compile(r"\b(err|error|ppl|wer|r?mse|mae)\b|loss|perplexity")


def _of_printed(name: str) -> Metric:
    words, usual = re.sub(r"[_.@-]", " ", name.lower()), Metric(PLAIN.unit, is_printed=True)
    if _RATE.search(name) or _PRINTED_RATE.search(words):
        return replace(usual, kind="rate", higher_is_better=True)
    if _PRINTED_TIME.search(words):
        return replace(usual, kind="time")
    is_score = bool(_SCORE.search(words))
    return replace(
        usual, higher_is_better=is_score, is_score=is_score or bool(_ERROR.search(words))
    )


def _usual_metric(benchmark: str, unit: str) -> Metric:
    printed = re.fullmatch(r"command(?:s\.[\w-]+)?\.(?!(?:\w+\.)?track_)(.+)", benchmark)
    if printed and unit == PLAIN.unit:
        return _of_printed(printed[1])
    if known := BY_METHOD.get((benchmark.rpartition(".")[2], unit)) or BY_UNIT.get(unit):
        return known
    if _RATE.search(unit) or (unit == PLAIN.unit and "throughput" in benchmark.rpartition(".")[2]):
        return Metric(unit, "rate", higher_is_better=True)
    return Metric(unit)
