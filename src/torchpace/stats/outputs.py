"""Whether two sides compute the same, and one line on what differs."""

import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, TypeVar

from ..protocol.outputs import (
    ALL_SAMPLES,
    ALL_VALUES,
    EVALUATED,
    GENERATED,
    GENERATED_TOKEN,
    KEYED,
    MODEL_OUTPUT,
    PARAMETERS,
    SAMPLES,
    STEPS,
    TOKENS,
    TRAINED,
    VALUES,
    Leaf,
    Output,
    Outputs,
)
from .printed import newly_not_finite, printed_difference

T = TypeVar("T")

MARGIN = 3
"""Times as far as the jitter has moved A's output, B's may be from it."""
RANDOM = 0.1
"""A value that the jitter moves by this share of its norm is random, or nothing but rounding."""
OTHER_WEIGHTS = 0.02
"""More than a cast moves them."""
SAME_AMOUNT = 0.01
SAME_SIZE = 0.1
"""For the size of a batch's samples, which may vary with their order."""
PRINTED_TOLERANCE = 1e-4

DRIFT = 0.3
"""What a training script prints may be this far off once rounding has grown for many steps."""

NOT_COMPARED = "the outputs could not be compared, as {}"
OTHER_NUMBERS = NOT_COMPARED.format("the sides draw other random numbers")


class Difference(NamedTuple):
    differs: bool | None = None
    """None if nothing could be compared."""
    text: str | None = None
    """What differs, or why that is not known."""
    distance: float | None = None
    """The largest of any array, as a share of its norm."""


def difference(before: Outputs, after: Outputs, is_asked: bool = False) -> Difference:
    """If B's precision `is_asked` for, its own rounding counts too."""
    if not ("first" in before and "first" in after):
        return Difference()
    old, new = before["first"], after["first"]
    found = _of_values(before, after, is_asked)
    amount = None if found.differs is False else _other_amount(old, new)
    if old.updates_by_hand and _other_batch(old, new):
        amount, found = _amounts(old, new, SAMPLES), Difference()
    amount = amount or _less_in_all(old, new)
    if text := not_finite(before, after) or amount or _shortcut(old, new):
        return Difference(True, text, found.distance)
    if found.text and not found.differs and SAMPLES in old.amounts:
        return found._replace(text=f"{found.text}. The amount of work is the same")
    if found.text:
        return found
    return _of_printed(old, new, found)._replace(distance=found.distance)


def not_finite(before: Outputs, after: Outputs) -> str | None:
    """What B has that is NaN or infinite, if A has nothing such."""
    old, new = before.get("first"), after.get("first")
    if not (old and new) or old.not_finite:
        return None
    if new.not_finite and new.finite_calls <= (old.finite_calls or math.inf):
        return f"{_shown(new.not_finite)} is NaN or infinite"
    line = newly_not_finite(old.printed or (), new.printed or ())
    return line and f"it prints {line}"


def needs_a_second_look(before: Outputs, after: Outputs) -> bool:
    old, new = before.get("first"), after.get("first")
    if not (old and new and old.values and new.values) or not_finite(before, after):
        return False
    return not _agree(old, _distances(old, new))


def in_disagreement(sides: Sequence[T], outputs: Mapping[T, Outputs]) -> list[T]:
    """Those that need a second look, against any other."""
    twos = (t for t in combinations(sides, 2) if needs_a_second_look(outputs[t[0]], outputs[t[1]]))
    return list(dict.fromkeys(side for two in twos for side in two))


def takes_other_samples(before: Outputs, after: Outputs) -> bool:
    """Whether their steps can only be compared for a sample. A repeated call adds none."""
    old, new = before.get("first"), after.get("first")
    if not (old and new and all(one.amounts.get(SAMPLES) for one in (old, new))):
        return False
    is_same_step = old.trains and _of_values(before, after, False).differs is False
    return _other_batch(old, new) and not is_same_step


def has_only_larger_batches(before: Outputs, after: Outputs) -> bool:
    if not takes_other_samples(before, after):
        return False
    old, new = before["first"].amounts, after["first"].amounts
    of_one = [own[name] / own[SAMPLES] for own in (old, new) for name in (VALUES,) if name in own]
    return new[SAMPLES] > old[SAMPLES] and not (
        _differ(old.get(PARAMETERS), new.get(PARAMETERS), SAME_AMOUNT)
        or (len(of_one) == 2 and _differ(of_one[0], of_one[1], SAME_SIZE))
    )


def take_as_many_samples(sides: Iterable[Outputs]) -> bool:
    """In all their steps."""
    totals = [one["first"].amounts.get(ALL_SAMPLES, 0) for one in sides if "first" in one]
    return not (totals and _differ(min(totals), max(totals), SAME_SIZE))


def _of_values(before: Outputs, after: Outputs, is_asked: bool) -> Difference:
    old, new = before["first"], after["first"]
    distances = _distances(old, new)
    if not (distances or (old.values and new.values)):
        return Difference()
    if _agree(old, distances):
        return Difference(False, None, max(distances.values()))
    if not all({"second", "jittered"} <= side.keys() for side in (before, after)):
        return Difference(
            None,
            NOT_COMPARED.format("the runs that tell a difference from rounding failed"),
            _largest(distances),
        )
    old, new = before["second"], after["second"]
    distances, own, theirs = _distances(old, new), _noise(before), _noise(after)
    usable = {n: d for n, d in distances.items() if max(own.get(n, 0), theirs.get(n, 0)) < RANDOM}
    if is_asked:
        own = {name: max(own.get(name, 0), theirs.get(name, 0)) for name in distances}
    leaves = old.fallback | old.values
    usual = statistics.median([own.get(n, 0) for n in usable if "numbers" in leaves[n]] or [0])

    def tolerance(name: str) -> float:
        other = (new.fallback | new.values).get(name, {}) if is_asked else {}
        floor = max(_floor(leaves[name]), _floor(other))
        is_float = floor > 1e-9
        return float(max(floor, MARGIN * max(own.get(name, 0), usual if is_float else 0)))

    beyond = [name for name, distance in usable.items() if distance > tolerance(name)]
    if not usable:
        varies = NOT_COMPARED.format("they vary from run to run")
        return Difference(None, varies if distances else OTHER_NUMBERS)
    if not beyond:
        return Difference(False, None, _largest(usable))
    of_form = [name for name in beyond if "numbers" in leaves[name] and usable[name] == math.inf]
    has_same_inputs = any(name.startswith(MODEL_OUTPUT) for name in beyond) or (
        old.inputs
        and old.inputs.keys() == new.inputs.keys()
        and not (old.is_random or new.is_random)
    )
    draws_count = old.draws != new.draws and not has_same_inputs
    if not of_form and (draws_count or _have_other_weights(old, new)):
        return Difference(None, OTHER_NUMBERS)
    name = (of_form or beyond)[0]
    text = _described(name, leaves[name], (new.fallback | new.values).get(name), usable[name])
    return Difference(True, text, _largest(usable))


def _agree(old: Output, distances: Mapping[str, float]) -> bool:
    leaves = old.fallback | old.values
    return bool(distances) and all(one <= _floor(leaves[name]) for name, one in distances.items())


def _noise(side: Outputs) -> dict[str, float]:
    """Infinite for what doesn't repeat. Once a token has flipped, none of them is reliable."""
    second = side["second"]
    found, leaves = _distances(second, side["jittered"]), second.fallback | second.values
    if second.repeats_first:
        again = _distances(second, side["first"])
        found |= {name: math.inf for name, one in again.items() if one > _floor(leaves[name])}
    by_input = {name for name in leaves if name.startswith(MODEL_OUTPUT)}
    if by_input and by_input.isdisjoint(side["jittered"].values):
        return dict.fromkeys(leaves, math.inf)
    tokens = [name for name in leaves if name.startswith(GENERATED_TOKEN)]
    return found | dict.fromkeys(tokens if any(map(found.get, tokens)) else (), math.inf)


def _distances(old: Output, new: Output) -> dict[str, float]:
    for mine, theirs in ((old.values, new.values), (old.fallback, new.fallback)):
        names = (name for name in mine if name in theirs or KEYED not in name)
        if found := {name: _distance(mine[name], theirs.get(name)) for name in names}:
            return found
    return {}


def _distance(old: Leaf, new: Leaf | None) -> float:
    if not (new and "numbers" in old and "numbers" in new):
        return 0.0 if old == new else math.inf
    if math.prod(old["shape"]) != math.prod(new["shape"]):
        return math.inf
    norm = max(math.hypot(*old["numbers"]), math.hypot(*new["numbers"]))
    return math.dist(old["numbers"], new["numbers"]) / norm if norm else 0.0


def _floor(leaf: Leaf) -> float:
    return float(leaf.get("floor", 0))


def _largest(distances: Mapping[str, float]) -> float | None:
    return max((one for one in distances.values() if one < math.inf), default=None)


def _have_other_weights(old: Output, new: Output) -> bool:
    """One layer in place of three gives the same random numbers to other weights."""
    if not (old.weights and new.weights) or old.weights["shape"] != new.weights["shape"]:
        return False
    is_split_alike = old.weights["sizes"] == new.weights["sizes"]
    return not is_split_alike or _distance(old.weights, new.weights) > OTHER_WEIGHTS


def _described(name: str, old: Leaf, new: Leaf | None, distance: float) -> str:
    name = _shown(name)
    if new is None:
        return f"{name} is missing"
    if not ("numbers" in old and "numbers" in new):
        return f"{name} has another value"
    if distance == math.inf:
        return f"{name} has the shape {new['shape']}, was {old['shape']}"
    types = f", in {new['type']}, was {old['type']}" if old["type"] != new["type"] else ""
    if len(old["numbers"]) == 1:
        digits = max(4, 2 - math.floor(math.log10(distance)))
        now, was = (f"{one['numbers'][0]:.{digits}g}" for one in (new, old))
        return f"{name} is {now}, was {was}{types}"
    return f"{name} is off by {100 * distance:.2g}% of its norm{types}".replace("1e+02", "100")


def _shown(name: str) -> str:
    return name.rpartition(KEYED)[0] if KEYED in name else name


def _differ(old: float | None, new: float | None, share: float) -> bool:
    return old is not None and new is not None and abs(new - old) > share * max(old, new)


def _other_batch(old: Output, new: Output) -> bool:
    """A transposed batch has as many values as before."""
    names = (name for name in (SAMPLES, VALUES, TOKENS) if name in old.amounts)
    return SAMPLES in old.amounts and all(
        _differ(old.amounts[name], new.amounts.get(name), SAME_AMOUNT) for name in names
    )


def _other_amount(old: Output, new: Output) -> str | None:
    shares = {SAMPLES: SAME_AMOUNT} if _other_batch(old, new) and old.trains else {}
    shares |= {PARAMETERS: SAME_AMOUNT}
    if old.trains or not _other_batch(old, new):
        shares |= {TOKENS: SAME_SIZE, VALUES: SAME_SIZE}
    if not old.trains and _other_batch(old, new) and _less_in_all(old, new):
        shares = {SAMPLES: SAME_AMOUNT} | shares
    names = (n for n in shares if _differ(old.amounts.get(n), new.amounts.get(n), shares[n]))
    return _amounts(old, new, next(names, None))


def _less_in_all(old: Output, new: Output) -> str | None:
    """More may be calls that warm up."""

    def is_less(name: str) -> bool:
        return new.amounts.get(name, math.inf) < (1 - SAME_AMOUNT) * old.amounts.get(name, 0)

    names = [STEPS, EVALUATED] if old.trains else [GENERATED, TRAINED]
    if not (old.trains or GENERATED in old.amounts) and is_less(ALL_VALUES):
        names.append(ALL_SAMPLES)
    return _amounts(old, new, next(filter(is_less, names), None))


def _amounts(old: Output, new: Output, name: str | None) -> str | None:
    if name is None:
        return None
    before, after = (f"{one.amounts[name]:,.1f}".removesuffix(".0") for one in (old, new))
    name = re.sub(r"s\b", "", name, count=1) if after == "1" else name
    return f"{after} {name}, was {before}"


def _shortcut(old: Output, new: Output) -> str | None:
    """Work that B's timed calls are spared."""
    if changed := sorted(old.inputs.keys() & set(new.changed) - set(old.changed)):
        return f"it changes its input ({new.inputs[changed[0]]}), so later calls get other data"
    if new.replays and old.replays is False:
        return "repeated calls are answered from a cache"
    if new.leaves_work and old.leaves_work is False:
        return "it leaves work to a thread after it returns"
    return None


def _of_printed(old: Output, new: Output, values: Difference) -> Difference:
    """Where the model's values agree, a script may still log more or less."""
    if old.printed is None or new.printed is None:
        return values
    is_whole = values.differs is None and not (old.prints_at_random or new.prints_at_random)
    lines = "all" if is_whole else "none" if old.trains else "replaced"
    tolerance = max(PRINTED_TOLERANCE, 10 * (values.distance or 0))
    tolerance = DRIFT if old.trains and values.distance != 0 else tolerance
    if not (text := printed_difference(old.printed, new.printed, tolerance, lines)):
        return Difference(False) if old.printed and new.printed else values
    if old.last_draws == new.last_draws and not (old.is_random and values.distance != 0):
        return Difference(True, text)
    return values if values.differs is False else Difference(None, OTHER_NUMBERS)
