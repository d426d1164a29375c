"""The variants that `rank` was given."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .._util.errors import TorchpaceError
from .._util.masking import tell_apart
from .._util.text import plural
from ..envs.matrix import THREADS
from ..protocol.cases import Case, unquoted
from .options import RankArgs
from .selection import with_value

ALL = "all"


@dataclass(frozen=True)
class VariantSpec:
    label: str
    params: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    command: int = 0
    """Which of `--commands` it runs."""

    def resolve(self, case: Case) -> Case:
        for axis, value in self.params.items():
            (case,) = with_value([case], axis, value)
        return case


def check_variants(args: RankArgs) -> None:
    """Before anything is installed."""
    tell_apart(list(args.commands))
    lists = {"--modes": args.modes, "--precisions": args.precisions, "--threads": args.threads}
    lists |= {"--batch-sizes": args.batch_sizes, "--commands": args.commands}
    for option, values in lists.items():
        if option != "--commands" and len({value.lower() for value in values}) < len(values):
            raise TorchpaceError(f"{option} has a value twice. Name each once.")
        is_count = option in ("--threads", "--batch-sizes")
        if wrong := [v for v in values if is_count and not (v.isdecimal() and int(v) > 0)]:
            raise TorchpaceError(f"{option}: {wrong[0]!r} is no count. Write it like 1,2,4.")
    if not any(len(values) > 1 or list(values) == [ALL] for values in lists.values()):
        raise TorchpaceError(
            "Name two or more variants, such as --modes eager,freeze,compile. There are also "
            "--precisions, --threads, --batch-sizes and --commands."
        )


def variants_of(args: RankArgs, case: Case) -> list[VariantSpec]:
    """The baseline, which has the first value of each list, comes first."""
    if args.batch_sizes and not case.self_contained:
        raise TorchpaceError(
            f"--batch-sizes needs a ModelBenchmark, and {case.name} is none. Choose one with -b."
        )
    lists = [
        [VariantSpec(value, {axis: value}) for value in _values(case, axis, typed)]
        for axis, typed in (("mode", args.modes), ("precision", args.precisions))
    ]
    lists += _by_variables(args)
    lists.append([VariantSpec(text, command=at) for at, text in enumerate(args.commands)])
    return [
        VariantSpec(
            ", ".join(part.label for part in parts),
            {axis: value for part in parts for axis, value in part.params.items()},
            {name: value for part in parts for name, value in part.variables.items()},
            parts[-1].command,
        )
        for parts in itertools.product(*filter(None, lists))
    ]


def baselines(args: RankArgs, cases: Sequence[Case]) -> list[Case]:
    """Each case once, with the first of each parameter that differs."""
    for axis, typed in (("mode", args.modes), ("precision", args.precisions)):
        for value in reversed(typed):
            own = (case for case in cases if axis in case.values)
            first = next((_values(case, axis, [value])[0] for case in own), value)
            cases = with_value(cases, axis, first)
    return list(cases)


def first_variables(args: RankArgs) -> dict[str, str]:
    """The baseline's."""
    return {
        k: v for own in _by_variables(args) for one in own[:1] for k, v in one.variables.items()
    }


def _by_variables(args: RankArgs) -> list[list[VariantSpec]]:
    threads = [(plural(int(n), "thread"), dict.fromkeys(THREADS, n)) for n in args.threads]
    batches = [(f"batch of {n}", {"TORCHPACE_BATCH_SIZE": n}) for n in args.batch_sizes]
    return [[VariantSpec(label, {}, own) for label, own in both] for both in (threads, batches)]


def _values(case: Case, axis: str, typed: Sequence[str]) -> list[str]:
    if list(typed) != [ALL]:
        return [value.lower() for value in typed]
    at = case.benchmark["param_names"].index(axis)
    return list(map(unquoted, case.benchmark["params"][at]))
