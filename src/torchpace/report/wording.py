"""The sentences about a comparison, and the order of its cases."""

import math
import re
from collections import Counter, defaultdict

from .._util.text import first_of, one_line, plural
from ..history.sweep_findings import SweepFinding, findings_of
from ..machine.malloc import TUNING
from ..protocol.checks import CHECKS, GROUPS
from ..protocol.frames import is_users
from ..protocol.metrics import PLAIN, SCALING, TIME
from ..stats.comparison import CHANGED, Comparison, Report
from ..stats.verdicts import FAR, DecisionRule, Verdict
from .digits import digits_of, duration, ends_of, percent, quantity

ORDER: list[Verdict] = ["slower", "failed", "different", "faster", "unsure", "same", "skipped"]
NAMED = 4
"""Of the operators in a finding."""
SHOWN_LINES = 12
"""Of the output of a command that has failed."""
UNGATED = "it doesn't set the exit code, as more than the project's code differs"


def in_order(report: Report) -> list[Comparison]:
    """What changed comes first: a leak, which has no bound, and then the largest change."""

    def rank(case: Comparison) -> tuple[int, bool, bool, float]:
        changed = case.verdict in CHANGED
        size = _size(case) if changed else 0.0
        leaks = changed and case.metric.kind == "growth"
        return ORDER.index(case.verdict), not (changed or case.output_differs), not leaks, -size

    left_out = {case.name for case in _quiet_checks(report)}
    left_out |= {case.name for case in report.cases if case.unchanged}
    left_out |= {case.name for case in report.cases if case.screening and case.verdict != "failed"}
    shown = (c for c in report.cases if c.verdict != "skipped" and c.name not in left_out)
    return sorted([*shown, *map(_as_one_case, findings_of(report.cases))], key=rank)


def _as_one_case(finding: SweepFinding) -> Comparison:
    """Its largest change stands for the others."""
    text = f"{finding.cause}, in {', '.join(sorted(finding.values('dtype'))) or 'this case'}"
    if others := len(finding.cases) - 1:
        operators = first_of(finding.operators, NAMED)
        text += f"; also behind {plural(others, 'more case')} of {operators}"
    return finding.cases[0].model_copy(update={"cause": text.removesuffix(" of ")})


def _sweep_lines(report: Report) -> list[str]:
    swept = [(case, case.screening) for case in report.cases if case.screening and case.pairs]
    if not swept:
        return []
    cleared = sum(not screening.suspected for _, screening in swept)
    counts = Counter(case.verdict for case, screening in swept if screening.suspected)
    findings = len(findings_of(report.cases))
    line = f"The sweep has {plural(findings, 'finding')}"
    if findings > 1:
        line += ", each shown by its largest change"
    line += f". The screen cleared {cleared:,} of {plural(len(swept), 'case')}."
    if counts:
        line += f" Fresh pairs of the others: {tally(counts)}; --json has each."
    return [line]


def _size(case: Comparison) -> float:
    """A check's change is weighed against its floor and its wider threshold."""
    if case.metric.least_threshold is None or case.before is None or case.after is None:
        return abs(math.log(case.ratio)) if case.ratio else math.inf
    follows = CHECKS[case.check].follows if case.check in CHECKS else ".cpu_time" in case.name
    ends = sorted((case.before, case.after))
    offset = DecisionRule(case.threshold, metric=case.metric).offset(ends[0])
    size = math.log((ends[1] + offset) / (ends[0] + offset))
    size = abs(math.log(case.ratio)) if case.ratio and not offset else size
    size *= 0.05 / max(0.05, case.metric.least_threshold or 0)
    return size * (0.5 if follows else 1) * (1 if case.gates else 1e-6)


def _quiet_checks(report: Report) -> list[Comparison]:
    """If there is nothing else, they were asked for by name."""
    only_checks = all(case.check for case in report.cases)
    same = (case for case in report.cases if case.verdict == "same" and not case.unchanged)
    return [case for case in same if case.check in CHECKS and not only_checks]


def unchanged_lines(report: Report) -> list[str]:
    lines, unchanged = [], [case for case in report.cases if case.unchanged]
    counts = Counter("check" if case.check else "case" for case in unchanged)
    if counts:
        among = " and ".join(plural(count, noun) for noun, count in sorted(counts.items()))
        lines.append(f"Unchanged, so not measured: {among}.")
    if places := [f"{one.name} ({one.file}:{one.line})" for one in report.not_run]:
        lines.append(f"Changed, but run by no case: {first_of(places, NAMED)}.")
    return lines


def check_lines(report: Report) -> list[str]:
    quiet = Counter(CHECKS[str(case.check)].group for case in _quiet_checks(report))
    groups = [f"{title} ({quiet[group]})" for group, title in GROUPS.items() if quiet[group]]
    lines = []
    if quiet:
        lines.append(f"No change in {plural(quiet.total(), 'check')}: {', '.join(groups)}.")
    lines += _sweep_lines(report)
    if report.not_covered:
        lines.append(f"Not covered: {'; '.join(report.not_covered)}.")
    return lines


def headline(report: Report) -> str:
    return f"{report.after.label} against {report.before.label}: {tally(report.counts())}"


def tally(counts: Counter[Verdict]) -> str:
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in ORDER if counts[verdict])


def remarks(case: Comparison, says_difference: bool = True) -> list[str]:
    """What concerns this case alone. Notes are often shared, and go under the table."""
    found = [CHECKS[case.check].title] if case.check in CHECKS else []
    if not (case.gates or case.reason) and case.verdict == "slower":
        found = ["; ".join([*found, UNGATED])]
    if case.gates and case.in_doubt:
        found.append(f"it may be worse by over {percent(FAR * case.threshold)}, which fails a gate")
    found += [case.reason] if case.reason else []
    if case.cause and case.verdict in CHANGED:
        found.append(f"cause: {case.cause}")
    found += [finding.text for finding in case.recorded]
    if case.in_tail:
        found.append(
            f"the change is in a few slow calls; the typical one reads {case.typical_ratio:.2f}"
        )
    if derived := _derived(case):
        found.append(derived)
    if case.gpu_seconds:
        found.append(_gpu_time(case, *case.gpu_seconds))
    if case.output_differs and case.verdict != "failed" and says_difference:
        found.append(difference_line(case))
    if case.per_sample:
        found.append("the ratio is for a sample, and the time after for as many samples as before")
    if case.tokens_per_second:
        rates = (quantity(rate, PLAIN, digits_of(case)) for rate in case.tokens_per_second)
        found.append(f"{' to '.join(rates)} tokens a second")
    if case.metric.is_printed:
        found.append(f"as printed; {'more' if case.metric.higher_is_better else 'less'} is better")
    if case.name.endswith(".step_time") and case.steps:
        found.append(_steps(case, *case.steps))
    if case.commands:
        found += [f"> {line}" for line in _last_lines(case.printed)]
    elif place := _last_own_frame(case.printed):
        found.append(f"at {place}")
    if case.budget_needed:
        found.append(f"--budget {duration(case.budget_needed)} should settle it")
    return found


def difference_line(case: Comparison) -> str:
    return ": ".join(filter(None, ["the output differs", case.difference]))


def _steps(case: Comparison, before: int, after: int) -> str:
    text = f"{' and '.join(dict.fromkeys(f'{count:,}' for count in (before, after)))} {case.step}"
    if not case.data_share:
        return text
    return f"{text}; waiting for data: {' to '.join(f'{s:.0%}' for s in case.data_share)} of a step"


def _last_lines(printed: str) -> list[str]:
    return list(filter(None, map(one_line, printed.splitlines())))[-SHOWN_LINES:]


def _gpu_time(case: Comparison, before: float, after: float) -> str:
    text = f"GPU time {quantity(before, TIME)} to {quantity(after, TIME)}"
    if not (case.verdict in CHANGED and case.before and case.ratio):
        return text
    share = (after - before) / (case.before * (case.ratio - 1))
    if share > 2 / 3:
        return f"{text}: the change is in the kernels"
    return f"{text}: the change is on the host, as in launching" if share < 1 / 3 else text


def _derived(case: Comparison) -> str | None:
    """asv takes more for worse, so what is better when it is more is stored upside down."""
    before, after = ends_of(case)
    if not (before and after):
        return None
    if case.metric is SCALING:
        return f"scaling efficiency {1 / before:.0%} to {1 / after:.0%}"
    if case.batch and case.verdict in CHANGED:
        rates = (
            quantity(case.batch / seconds, PLAIN, digits_of(case)) for seconds in (before, after)
        )
        return f"{' to '.join(rates)} samples a second"
    return None


def _last_own_frame(traceback: str) -> str | None:
    """The innermost line of a traceback that is neither torch's nor the harness's."""
    frames = re.findall(r'^ *File "(/.+)", line (\d+), in (.+)', traceback, re.MULTILINE)
    for path, line, function in reversed(frames):
        if is_users(path):
            return f"{'/'.join(path.split('/')[-2:])}:{line}, in {function}"
    return None


def package_changes(report: Report) -> str:
    """Whatever differs beside the code may be the cause."""
    before, after = report.before.packages, report.after.packages
    both = before.keys() & after.keys()
    names = sorted(
        before.keys() | after.keys(),
        key=lambda name: (not name.startswith("torch"), name not in both, "nvidia" in name, name),
    )
    changes = [f"{n} {before.get(n, 'none')} to {after.get(n, 'none')}" for n in names[:3]]
    more = f", and {len(names) - 3} more" if len(names) > 3 else ""
    return f"Packages that differ: {', '.join(changes)}{more}." if names else ""


def first_lines(report: Report) -> list[str]:
    """What may hide a regression."""
    lost = [f"No longer measured: {c.name} ({c.reason})" for c in report.cases if c.newly_skipped]
    return [*report.unmeasured, *report.notes, *lost]


def skip_lines(report: Report) -> list[str]:
    by_reason = defaultdict(list)
    for case in report.cases:
        if case.verdict == "skipped" and not case.newly_skipped:
            by_reason[case.reason].append(case.name)
    return [
        f"Skipped {names[0] if len(names) == 1 else plural(len(names), 'case')}: {reason}"
        for reason, names in by_reason.items()
    ]


def allocator_line(report: Report) -> str:
    found = {case.method.allocator for case in report.cases if case.method and case.pairs}
    if "steadied" in found:
        return f"The allocator was steadied with {', '.join(TUNING)}."
    return "The allocator is your own choice, and was left as it is." if "own" in found else ""


def footer(report: Report) -> str:
    own = [case for case in report.cases if not (case.check or case.metric.least_threshold)]
    own = own or report.cases
    thresholds = sorted({case.threshold for case in own})
    text = f"Threshold {' to '.join(dict.fromkeys(map(percent, (thresholds[0], thresholds[-1]))))}."
    if cards := dict.fromkeys(case.gpu.name for case in report.cases if case.gpu):
        text += f" GPU: {', '.join(cards)}."
    if report.geometric_mean is None:
        return text
    count = len(report.ratios_in_mean())
    return f"Geometric mean of {plural(count, 'time')}: {report.geometric_mean:.2f}. {text}"
