"""Resolving and installing with uv, from the right index, and saying plainly why that failed."""

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from pypi_simple import DistributionPackage
from uv import find_uv_bin

from .._util.errors import BuildError
from .._util.files import TemporaryFolder, drop_from_page_cache
from .._util.masking import masked
from .._util.tools import PYPI, default_index, is_same_index, pip_settings, run_tool
from ..vcs.index import by_version, files_on
from .distributions import Distribution, write_metadata
from .overrides import is_torchs
from .requirements import Requirements, requirement_name

RUNNER = ("asv-runner", "pympler")
"""What asv's benchmarks need, the second for mem_*. A project's own index may well lack them."""

_PLAIN = ("--no-header", "--no-annotate")
_PRIVATE = "It is taken from no other index, where its name may be a stranger's."
_PIP_VARIABLES = {
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}
"""pip's settings, and the variables that say the same to uv."""


def torch_backend() -> str | None:
    """A build of torch that uv is told to take from PyTorch's index, such as `cpu`."""
    return os.environ.get("UV_TORCH_BACKEND") or None


@dataclass(frozen=True)
class Indexes:
    """Which index each package comes from.

    A name that another index has is taken from there alone, as the default index may have a
    stranger's package of that name. But PyTorch's index and a folder of wheels also have old copies
    of public packages, and those must not hide the newer releases.
    """

    setting: str | None = None
    """`index`, which comes before all others."""
    needs: Requirements = field(default_factory=Requirements)

    @property
    def default(self) -> str | None:
        own = self.needs.default_index
        return os.path.expandvars(own) if own and not is_same_index(own, PYPI) else default_index()

    @property
    def others(self) -> list[str]:
        of_pip = pip_settings().get("extra-index-url", "").split()
        urls = filter(None, [self.setting, *map(os.path.expandvars, self.needs.indexes), *of_pip])
        return [url for url in urls if not is_same_index(url, PYPI)]

    def arguments(self, only: str | None = None) -> list[str]:
        """For uv. `only` is the source of all that it is asked for."""
        pip = pip_settings()
        others = [only] if only else self.others
        return [
            *(f"--index={url}" for url in others if url != self.default),
            *([f"--default-index={self.default}"] if self.default else []),
            *(f"--find-links={place}" for place in pip.get("find-links", "").split()),
            *(f"--allow-insecure-host={host}" for host in pip.get("trusted-host", "").split()),
            *(["--no-index"] if self._has_only_folders else []),
            *map(os.path.expandvars, self.needs.options),
        ]

    @property
    def _has_only_folders(self) -> bool:
        is_off = pip_settings().get("no-index", "").lower() in ("1", "true", "yes", "on")
        return is_off and not (self.setting or os.environ.get("UV_DEFAULT_INDEX"))

    def sources(self, names: Iterable[str]) -> dict[str, str]:
        """For those that uv must not simply take from the first index that has them."""
        wanted = sorted(set(filter(None, names)))
        with ThreadPoolExecutor(8) as pool:
            found = zip(wanted, pool.map(self._source, wanted), strict=True)
        return {name: source for name, source in found if source}

    def releases(self, package: str, python: str) -> list[Version]:
        """In order. Those that are yanked, not final, or not for this Python are left out."""
        name = canonicalize_name(package)
        first = (url for url in self.others if files_on(url, name))
        index = self._source(name) or next(first, self.default or PYPI)
        return sorted(
            version
            for version, files in by_version(files_on(index, name) or []).items()
            if not version.is_prerelease and any(_supports(file, python) for file in files)
        )

    def _source(self, name: str) -> str | None:
        is_chosen_otherwise = is_torchs(name) and bool(self.setting or torch_backend())
        if name in self.needs.sources and not is_chosen_otherwise:
            return os.path.expandvars(self.needs.sources[name])
        if name in RUNNER and self.needs.default_index and files_on(str(self.default), name) == []:
            return default_index() or PYPI
        pages = [files_on(url, name) for url in self.others]
        if None in pages or not any(pages):
            return None
        default = self.default or PYPI
        public = {file.digests.get("sha256") for file in files_on(default, name) or []} - {None}
        own = {file.digests.get("sha256") for page in pages for file in page or []}
        return default if own <= public else None


def _supports(file: DistributionPackage, python: str) -> bool:
    try:
        return python in SpecifierSet(file.requires_python or "")
    except ValueError:
        return False


class UvFailed(BuildError):
    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.hidden = set(re.findall(r"`([\w.-]+)`\s+was\s+found\s+on", output))
        """The packages that it sought on one index only, in vain."""


@dataclass(frozen=True)
class Installer:
    downloads: Path
    """uv's cache. It sits beside the environments, so that they can be hard links into it."""
    indexes: Indexes = field(default_factory=Indexes)
    timeout: float = 600

    def for_requirements(self, needs: Requirements) -> "Installer":
        return replace(self, indexes=replace(self.indexes, needs=needs))

    def resolve(
        self,
        python: str,
        needs: Requirements,
        backend: str | None = None,
        preferred: Sequence[str] = (),
        installed: Collection[Distribution] = (),
    ) -> list[str]:
        """Pin the requirements and all that they need, but for what is `installed` and will do.

        `backend` is a build of torch, such as `cu126`.
        """
        named = set(map(requirement_name, needs.requirements))
        sources = self.indexes.sources(named)
        while True:
            try:
                pins = self._compile(python, needs, sources, backend, preferred, installed)
                failure, names = None, set(map(requirement_name, pins))
            except UvFailed as error:
                failure, names = error, error.hidden
            if more := self.indexes.sources(names - sources.keys()):
                sources |= more
            elif failure:
                raise failure
            else:
                return pins

    def newest(self, python: str, requirement: str) -> str:
        """With today's version, or with the commit that a git URL leads to today."""
        source = self.indexes.sources([requirement_name(requirement)])
        args = ["pip", "compile", "-", *_PLAIN, "--no-deps", "--python", python]
        indexes = self.indexes.arguments(next(iter(source.values()), None))
        return self._uv(*args, *indexes, stdin=requirement).strip()

    def resolve_project(self, python: str, project: Path, selection: Sequence[str]) -> str:
        """All that its pyproject.toml needs, as a pylock.toml in its folder."""
        args = ["pip", "compile", "pyproject.toml", "--format=pylock.toml", *selection]
        return self._uv(*args, "--python", python, *self.indexes.arguments(), folder=project)

    def export(self, python: str, project: Path, selection: Sequence[str]) -> str:
        """Its uv.lock, as a pylock.toml beside that."""
        args = ["export", "--frozen", "--format=pylock.toml", "--no-emit-project", *selection]
        return self._uv(*args, "--no-default-groups", "--python", python, folder=project)

    def run_program(self, args: Sequence[str], folder: Path, variables: Mapping[str, str]) -> str:
        """A program from the default index."""
        own = ["tool", "run", "--no-config", "--python", sys.executable]
        indexes = Indexes().arguments(Indexes().default or PYPI)
        return self._uv(*own, *indexes, *args, variables=variables, folder=folder)

    def create_virtualenv(self, python: str, path: Path) -> None:
        self._uv("venv", "--no-project", "--python", python, str(path))

    def install(
        self, python: Path, pins: Sequence[str], backend: str | None = None, compiled: bool = True
    ) -> None:
        """Without bytecode, whichever case first imports a module would be timed compiling it."""
        sources = self.indexes.sources(requirement_name(pin) for pin in pins if "==" in pin)
        by_source: dict[str | None, list[str]] = defaultdict(list)
        for pin in pins:
            hashes = (f"--hash={one}" for one in self.indexes.needs.hashes.get(pin, []))
            by_source[sources.get(requirement_name(pin))].append(" ".join([pin, *hashes]))
        for number, (source, lines) in enumerate(by_source.items(), 1):
            args = ["pip", "install", "-r", "-", "--no-deps", "--python", str(python)]
            if compiled and number == len(by_source):
                args.append("--compile-bytecode")
            args += [*self.indexes.arguments(source), *_backend(backend)]
            self._uv(*args, stdin="\n".join(lines))
        # Fresh from being written, torch's libraries are mapped in larger pieces than once they
        # have been read from disk, and a process's peak is up to a quarter higher.
        drop_from_page_cache(python.parents[1].glob("lib/python*/site-packages/**/*.so*"))

    def uninstall(self, python: Path, names: Sequence[str]) -> None:
        self._uv("pip", "uninstall", "--python", str(python), *names)

    def build_wheel(
        self, python: str, source: Path, folder: Path, variables: Mapping[str, str]
    ) -> None:
        """A tool that only another index has is taken from there."""
        args = ["build", "--wheel", "--python", python, "--out-dir", str(folder), str(source)]
        try:
            self._uv(*args, *self.indexes.arguments(), variables=variables)
        except UvFailed as error:
            if not (hidden := self.indexes.sources(error.hidden)):
                raise
            pages = (f"--find-links={url.rstrip('/')}/{name}/" for name, url in hidden.items())
            self._uv(*args, *self.indexes.arguments(), *pages, variables=variables)

    def forget(self, packages: Sequence[str]) -> None:
        """Drop downloads. Environments that link to them keep their files."""
        if packages:
            self._uv("cache", "clean", *packages)

    def _compile(
        self,
        python: str,
        needs: Requirements,
        sources: Mapping[str, str],
        backend: str | None,
        preferred: Sequence[str],
        installed: Collection[Distribution],
    ) -> list[str]:
        with TemporaryFolder() as scratch:

            def written(name: str, lines: Sequence[str]) -> str:
                Path(scratch, name).write_text("\n".join(lines))
                return f"{scratch}/{name}"

            project = written("pyproject.toml", _with_sources(needs.requirements, sources))
            args = ["--constraints", written("constraints.txt", needs.constraints)]
            args += ["--overrides", written("overrides.txt", needs.overrides)]
            args += [*self.indexes.arguments(), *_backend(backend)]
            # An override makes uv forget the package's source.
            for name in sources.keys() & set(map(requirement_name, needs.overrides)):
                if name in self.indexes.needs.sources:
                    raise BuildError(f"{name} has an index and an override. Use --python.")
                args.append(f"--find-links={sources[name].rstrip('/')}/{name}/")
            stdin = "\n".join(needs.requirements)
            if not installed:
                args += ["--python", python, "--output-file", written("pins.txt", preferred)]
                self._uv("pip", "compile", "-", project, *_PLAIN, *args, stdin=stdin)
                return Path(scratch, "pins.txt").read_text().splitlines()
            # uv would leave a lock file in the real environment, even in a dry run.
            self.create_virtualenv(python, stand_in := Path(scratch, "environment"))
            write_metadata(installed, stand_in)
            args += ["--dry-run", "--python", str(stand_in), "-r", "-", "-r", project]
            printed = self._uv("pip", "install", *args, stdin=stdin)
            return re.findall(r"^ \+ (.+?)(?: \(from .*\))?$", printed, re.MULTILINE)

    def _uv(
        self,
        *args: str,
        stdin: str = "",
        variables: Mapping[str, str] | None = None,
        folder: Path | None = None,
    ) -> str:
        self.downloads.mkdir(parents=True, exist_ok=True)
        command = [find_uv_bin(), "--color=never", f"--cache-dir={self.downloads}"]
        is_dry_run = "--dry-run" in args
        if args[0] != "build" and not is_dry_run:  # only a build's own output says why it failed
            command.append("--quiet")
        of_pip = {own: pip_settings().get(name) for name, own in _PIP_VARIABLES.items()}
        too_long = BuildError(
            f'installing took over {self.timeout:.0f} s. Raise "install_timeout" in '
            "asv.conf.json; what was downloaded is kept."
        )
        done = run_tool(
            [*command, *args],
            stdin=stdin.encode(),
            folder=folder or self.downloads.parent,  # away from any project's settings for uv
            env={**{k: v for k, v in of_pip.items() if v}, **os.environ, **(variables or {})},
            timeout=(self.timeout, too_long),
        )
        if done.returncode:
            raise UvFailed(self._explain(done.stderr), done.stderr)
        return done.stderr if is_dry_run else done.stdout

    def _explain(self, output: str) -> str:
        noise = r"[×╰─▶├│]|warning: Requirements file .*|Using Python .*"
        text = masked(" ".join(re.sub(noise, " ", output).split()))
        if re.search("No space left|Disk quota exceeded", text):
            return (
                f"the disk of {self.downloads.parent} is full. Free some space, lower the "
                "`cache_size` setting, or move the cache with TORCHPACE_CACHE."
            )
        if re.search("error sending request|Request failed after|network was disabled", text, re.I):
            host = re.search(r"https?://(?:[^/\s]*@)?([^/\s`)]+)", text)
            return (
                f"the package index{f' at {host[1]}' if host else ''} can't be reached. Check "
                "the network and the `index` setting; revisions installed before still run."
            )
        if match := re.search(r"(\S+) has no (usable )?wheels|(\S+) depends on Python[<>=]", text):
            tags = re.search(r"hint: .*", text)
            remedy = 'Name a Python that it supports under "pythons" in asv.conf.json.'
            if "matching platform tag" in text:
                remedy = "Choose a release that has one, or build it yourself and use --python."
            return (
                f"{match[1] or match[3]} has no wheel for this Python or platform"
                f"{f' ({tags[0][6:]})' if tags else ''}. {remedy}"
            )
        if match := re.search(r"there is no version of (\S+\.dev\d+)", text):
            return (
                f"the index doesn't have {match[1]}. Check the `index` setting; a nightly index "
                "drops builds after about 60 days. Its stored results stay."
            )
        if "build backend returned an error" in text:
            printed = re.split(r"(?m)^\W*(?:error: )?Failed to build", output)[0]
            return "its build failed:\n" + "\n".join(printed.strip().splitlines()[-20:] or [text])
        text = re.sub(
            r"A compatible version may be available on a subsequent .*?defined\.", _PRIVATE, text
        )
        return f"uv says: {text[:1500]}"


def _backend(name: str | None) -> list[str]:
    return ["--torch-backend", name] if name else []


def _with_sources(requirements: Sequence[str], sources: Mapping[str, str]) -> list[str]:
    """The lines of a pyproject.toml, which is the only way to give uv an index for a package."""
    direct = {requirement_name(line) for line in requirements if " @ " in line}
    names = [name for name in sources if name not in direct]
    own = {name: [r for r in requirements if requirement_name(r) == name] for name in names}
    dependencies = [line for name in names for line in own[name] or [name]]
    urls = list(dict.fromkeys(sources.values()))
    lines = ['project.name = "the-revision"', 'project.version = "0"']
    lines.append(f"project.dependencies = {json.dumps(dependencies)}")
    lines += [f'tool.uv.sources."{n}".index = "i{urls.index(sources[n])}"' for n in names]
    indexes = (
        f'{{name="i{at}", url={json.dumps(url)}, explicit=true}}' for at, url in enumerate(urls)
    )
    return [*lines, f"tool.uv.index = [{', '.join(indexes)}]"]
