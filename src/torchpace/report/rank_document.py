"""The document of `rank`: a table for each case."""

from .._util.text import plural
from ..protocol.metrics import MEMORY, TIME
from ..stats.standings import Ranking, Variant
from . import wording
from .digits import duration, ends_of, percent, quantity, ratio_of, values_of
from .document import (
    Blank,
    Column,
    Distribution,
    Document,
    Items,
    Lines,
    Row,
    Section,
    SideValues,
    Table,
)


def rank_document(ranking: Ranking) -> Document:
    groups: dict[str, list[Variant]] = {}
    for variant in ranking.cases:
        groups.setdefault(variant.group, []).append(variant)
    sections = [_group_section(name, variants) for name, variants in groups.items()]
    footer = Section(blocks=[Blank(), Lines([_footer(ranking)], "dim")])
    return Document("Variants, best first", [*sections, footer])


def _group_section(name: str, variants: list[Variant]) -> Section:
    placed = [one for one in variants if one.place]
    best = [one.variant for one in placed if one.place == 1]
    outcome = f"{' and '.join(best)} {'share the first place' if len(best) > 1 else 'is first'}"
    is_named = variants[0].decides or not placed
    scaled = (_on_one_scale(one, variants) for one in variants if one.baseline)
    sides = [
        SideValues(one.variant, one.samples[1], ends_of(one)[1] or 0.0, values_of(one)[1])
        for one in scaled
        if one.samples and not one.per_sample
    ]
    return Section(
        heading=f"{name}: {outcome if placed else 'no variant ran'}" if is_named else name,
        blocks=[
            Blank(),
            _table([one for one in variants if one.baseline]),
            Items(_remarks(variants)),
        ],
        distribution=Distribution(variants[0].metric, sides) if sides else None,
    )


def _table(placed: list[Variant]) -> Table:
    """Without the columns that are empty."""
    cells = [_cells(one, placed) for one in placed]
    titles = [title for title in next(iter(cells), ()) if any(own[title] for own in cells)]
    rows = [
        Row(one.variant, [own[title] for title in titles])
        for one, own in zip(placed, cells, strict=True)
    ]
    return Table("variant", list(map(Column, titles)), rows)


def _on_one_scale(one: Variant, variants: list[Variant]) -> Variant:
    """One that left the rotation early has seen the baseline at another speed of the machine."""
    baseline = next(other for other in variants if other.variant == one.baseline)
    return one.model_copy(update=baseline.model_dump(include={"before", "mean_before"}))


def _cells(one: Variant, placed: list[Variant]) -> dict[str, str]:
    baseline = next(other for other in placed if other.variant == one.baseline)
    is_baseline = one is baseline
    is_shared = sum(other.place == one.place for other in placed) > 1
    each = "a sample" if one.per_sample else "time" if one.metric.kind == "time" else "value"
    calls, distance = one.break_even_calls, one.output_distance
    ratio, first = (
        ("ratio", "first step") if one.commands else (f"against {one.baseline}", "first call")
    )
    rough_calls = calls and int(float(f"{calls:.2g}"))  # it rests on one first call
    return {
        "place": f"{'=' if is_shared else ''}{one.place}" if one.place else "none",
        each: values_of(_on_one_scale(one, placed))[1],
        ratio: "" if is_baseline else ratio_of(one),
        "verdict": "baseline" if is_baseline else one.verdict,
        "peak memory": "" if one.peak_memory is None else quantity(one.peak_memory, MEMORY),
        first: "" if one.first_call is None else quantity(one.first_call, TIME, 2),
        "pays off after": plural(rough_calls, "call") if rough_calls else "",
        "output off by": "" if distance is None else f"{distance:.1g}",
    }


def _remarks(variants: list[Variant]) -> list[str]:
    """Variants of which the same is to be said share a line."""
    said: dict[str, list[str]] = {}
    for one in variants:
        texts = list(one.notes)
        if one.output_differs and one.baseline and one.decides:
            texts.append(wording.difference_line(one))
        if not one.baseline:
            texts.append(f"{one.verdict}: {one.reason}")
        elif one.tie == "unsure":
            leader = next(other.variant for other in variants if other.place == one.place)
            texts.append(f"not told apart from {leader}, and not known to be the same")
        elif one.verdict == "unsure" and one.budget_needed:
            texts.append(f"--budget {duration(one.budget_needed)} should settle its verdict")
        for text in texts:
            said.setdefault(text, []).append(one.variant)
    return [f"{', '.join(names)}: {text}" for text, names in said.items()]


def _footer(ranking: Ranking) -> str:
    threshold = " to ".join(map(percent, sorted({case.threshold for case in ranking.cases})))
    return " ".join(filter(None, [wording.allocator_line(ranking), f"Threshold {threshold}."]))
