"""Which of the packages that differ between two environments changed a case, and which release."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import cast

from packaging.version import InvalidVersion, Version

from .._util.text import plural
from ..causes.python_functions import StackSamples
from ..config import Config
from ..engine.interfaces import SideSpec
from ..envs.cache import closed_on_error
from ..envs.existing import with_overrides
from ..envs.installer import Indexes
from ..envs.interpreters import Interpreter
from ..envs.mixed import Difference, MixedSpec
from ..envs.overrides import Overrides, Package
from ..envs.requirements import python_version
from ..processes.target import Target
from ..protocol.cases import Case
from ..stats.bisection import BisectStep, BlamedPackages, Culprit, Moved, PackageSearch
from ..stats.comparison import Judgement, Revision
from ..vcs.git import NamedCommit
from .explain import ask_profiler
from .search import Search

logger = logging.getLogger(__name__)

UNUSED, IMPORTED, ALL_THE_TIME = 1, 10, 300
"""The weights of packages as suspects."""
FEW = 4
"""Among so many packages, a profile would save no comparison."""
_OURS = re.compile(r"ASV|TORCHPACE|\w*CACHE|VIRTUAL_ENV|CONDA_PREFIX")
"""Variables that differ between any two environments."""


class PackageBisection:
    def __init__(
        self, search: Search, old: SideSpec, new: SideSpec, revision: NamedCommit | None
    ) -> None:
        """`revision` has the code of the old side, which every environment in between gets."""
        self.search, self.revision, self.config = search, revision, search.project.config
        self._ends = old.key, new.key
        with ExitStack() as stack:
            targets = (closing(side.environment.build()) for side in (old, new))
            self.old, self.new = map(stack.enter_context, targets)
            self._stack = stack.pop_all()
        self.difference = Difference(self.old, self.new)

    def close(self) -> None:
        self._stack.close()

    @property
    def differs_in_dependencies(self) -> bool:
        return bool(self._names) or self.old.packages != self.new.packages

    @property
    def _names(self) -> set[str]:
        """The project's own package is no dependency."""
        return self.difference.names & (self.old.packages.keys() | self.new.packages.keys())

    def culprits(self, case: Case, ends: Judgement, last: SideSpec | None = None) -> list[Culprit]:
        """`last` is the new side as it is, if that has been compared.

        None are named if `--total` runs out, as a side that had no time would pass for broken.
        """
        found = self._search(case, ends, last)
        return [] if self.search.runner.deadline.has_passed else found

    def _search(self, case: Case, ends: Judgement, last: SideSpec | None) -> list[Culprit]:
        difference, names, culprits = self.difference, self._names, []
        logger.info(f"Bisecting {case.name} over {plural(len(names), 'package')}")
        weights = self._weights(case, last if len(names) > FEW else None)
        on_new_python, rest = difference.has_other_python, ends
        if on_new_python:
            first, second = (self._mixed(frozenset(), new) for new in (False, True))
            python = self.search.compare(case, first, second)
            if python is None:
                return [self._not_a_package(case, ends, "Python, which can't be moved alone")]
            if python.verdict == ends.verdict:
                culprits.append(self._python(case, python))
                others = self.search.compare(case, second, self._mixed(frozenset(names), True))
                if not (others and others.verdict == ends.verdict):
                    return culprits
                rest = others
        mixed = partial(self._mixed, with_new_python=on_new_python)
        findings = (
            PackageSearch(
                {name: own & names for name, own in difference.needs().items() if name in names},
                weights,
                lambda old, new: self.search.compare(case, mixed(old), mixed(new)),
                lambda line, whole, own: self.search.steps(
                    case, [partial(mixed, moved) for moved in line], whole, own, one_way=True
                ),
            ).findings(rest)
            if names
            else []
        )
        culprits += [
            one for found in findings for one in self._culprits(case, found, on_new_python)
        ]
        return culprits or [self._not_a_package(case, ends, self._what_else())]

    def _spec(self, moved: Moved, with_new_python: bool) -> MixedSpec:
        names = ", ".join(sorted(moved)) if len(moved) <= 2 else plural(len(moved), "package")
        label = f"{self.old.label} with {names}" if moved else self.old.label
        if with_new_python and not moved:
            label += f" on Python {python_version(str(self.new.python))}"
        return MixedSpec(self.config, self.difference, moved, label, with_new_python)

    def _mixed(self, moved: Moved, with_new_python: bool) -> SideSpec:
        names = ["python", *sorted(moved)] if with_new_python else sorted(moved)
        name = f"{self.old.label} with {', '.join(names)}"
        name += "" if self.revision is None else f" of {self.new.label}"
        spec = self._spec(moved, with_new_python)
        side = self.search.project.side_in(spec, self.revision, spec.label, (self._ends, names))
        return self.search.named(name, side)

    def _weights(self, case: Case, profiled: SideSpec | None) -> dict[str, float]:
        difference, spent = self.difference, Counter[str]()
        samples = self._samples(case, profiled) if profiled else StackSamples()
        for stack, count in samples.counts.items():
            owners = (difference.owners.get(frame.file, set()) for frame in reversed(stack))
            for name in next(filter(None, owners), set()):
                spent[name] += count
        imported, total = difference.imported(), sum(samples.counts.values()) or 1
        return {
            name: (IMPORTED if name in imported else UNUSED) + ALL_THE_TIME * spent[name] / total
            for name in difference.names
        }

    def _samples(self, case: Case, side: SideSpec) -> StackSamples:
        job = replace(self.search.ends[case].follow_up(), sides=[side])
        for _, done in self.search.runner.perform(
            partial(ask_profiler, methodcaller("stacks")), [job]
        ):
            if not isinstance(done.value, str):
                return cast(StackSamples, done.value[0])
        return StackSamples()

    def _culprits(self, case: Case, finding: BlamedPackages, on_new_python: bool) -> list[Culprit]:
        name, *others = finding.packages
        common = finding.judgement.fields()
        common.update(case=case.name, commit=None, tag=None, good=Revision(label=self.old.label))
        if not finding.is_certain:
            subject = f"one of {plural(len(finding.packages), 'package')}, none of which stands out"
            if not finding.is_measured:
                perhaps = f"perhaps {name} or another package" if others else f"perhaps {name}"
                subject = f"{perhaps}: {self.old.label} gives no number with the new packages"
            return [Culprit(**common, subject=subject, suspects=list(finding.packages))]
        old, new = (target.packages.get(name) for target in (self.old, self.new))
        subject = f"{name} {old or 'none'} to {new or 'none'}"
        subject = f"{name} {new}, in another build" if old == new else subject
        culprit = Culprit(
            **common, subject=subject, suspects=[name], package=name, versions=(old, new)
        )
        only_with = list(finding.only_with)
        if self._needs_the_new_python(case, finding):
            only_with.append("python")
        releases = self._releases(case, culprit, self._spec(finding.beside, on_new_python))
        more = {"moved_with": others, "only_with": only_with}
        return [one.model_copy(update=more) for one in releases or [culprit]]

    def _needs_the_new_python(self, case: Case, finding: BlamedPackages) -> bool:
        """That can't be tried for packages that were compiled for it."""
        moved, after = finding.beside | {*finding.packages}, self.difference.after
        versions = {python_version(str(target.python)) for target in (self.old, self.new)}
        if len(versions) == 1 or any(after[name].is_compiled for name in moved & after.keys()):
            return False
        on_old = self.search.compare(
            case, *(self._mixed(m, False) for m in (finding.beside, moved))
        )
        return on_old is not None and on_old.verdict == "same" != finding.judgement.verdict

    def _releases(self, case: Case, culprit: Culprit, below: MixedSpec) -> list[Culprit]:
        """Those that stand out, if an index has the releases in between."""
        name, (old, new) = str(culprit.package), culprit.versions or (None, None)
        python = python_version(str(self.new.python))
        between = releases_between(self.config, python, name, old, new) if old and new else []
        if not (old and new and between):
            return []
        logger.info(f"Bisecting {case.name} over {plural(len(between) + 1, 'release')} of {name}")
        versions = [old, *between, new]

        def side(version: str) -> SideSpec:
            spec = _WithRelease(below, Package(name, version))
            identity = self._ends, sorted(below.moved), below.with_new_python, spec.package
            return self.search.project.side_in(spec, self.revision, f"{name} {version}", identity)

        line = [partial(side, version) for version in versions]
        return [
            release_culprit(case, name, versions, step)
            for step in self.search.steps(case, line, culprit)
            if step.judgement is not culprit and step.judgement.verdict == culprit.verdict
        ]

    def _python(self, case: Case, judgement: Judgement) -> Culprit:
        old, new = (python_version(str(target.python)) for target in (self.old, self.new))
        return Culprit(
            **judgement.fields(),
            case=case.name,
            commit=None,
            tag=None,
            subject=f"Python {old} to {new}" if old != new else f"Python {new}, in another build",
            good=Revision(label=self.old.label),
            suspects=["python"],
            package="python",
            versions=(old, new),
        )

    def _not_a_package(self, case: Case, ends: Judgement, what: str) -> Culprit:
        return Culprit(
            **ends.fields(),
            case=case.name,
            commit=None,
            tag=None,
            subject="no package",
            good=Revision(label=self.old.label),
            suspects=[],
            not_a_package=what,
        )

    def _what_else(self) -> str:
        old, new, difference = self.old, self.new, self.difference
        seen = {*difference.before, *difference.after, "python"}
        libraries = {name for name, _ in old.packages.items() ^ new.packages.items()} - seen
        variables = {name for name, _ in old.variables.items() ^ new.variables.items()}
        found = [
            *sorted(libraries),
            *(f"${name}" for name in sorted(variables) if not _OURS.match(name)),
            *difference.stray_files(),
        ]
        return ", ".join(found[:10]) or "something outside the environments' packages"


@dataclass(frozen=True)
class _WithRelease:
    below: MixedSpec
    package: Package

    def build(self) -> Target:
        with closed_on_error() as hold:
            target = hold(self.below.build())
            target = replace(target, label=f"{self.package.name} {self.package.version}")
            interpreter = Interpreter(target.python, target.packages, {}, [], target.sites)
            return with_overrides(self.below.config, target, interpreter, Overrides(self.package))


def releases_between(config: Config, python: str, name: str, old: str, new: str) -> list[str]:
    """From `old` towards `new`, which may be the lower one."""
    try:
        low, high = sorted(ends := [Version(Version(version).public) for version in (old, new)])
    except InvalidVersion:
        return []
    releases = Indexes(config.settings.index).releases(name, python)
    between = [str(release) for release in releases if low < release < high]
    return between if ends[0] == low else between[::-1]


def release_culprit(case: Case, name: str, versions: Sequence[str], step: BisectStep) -> Culprit:
    good, bad = versions[step.good], versions[step.bad]
    return Culprit(
        **step.judgement.fields(),
        case=case.name,
        commit=None,
        tag=bad,
        subject=f"{name} {good} to {bad}",
        good=Revision(label=f"{name} {good}"),
        suspects=list(versions[step.good + 1 : step.bad + 1]),
        package=name,
        versions=(good, bad),
    )
