"""Resolving and installing requirements with uv, and saying plainly why that failed."""

import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from .._util.errors import BuildError, TorchpaceError
from .._util.indexes import default_index, without_credentials


def find_python(version: str) -> str:
    """The interpreter of a version such as `3.11`, outside any virtualenv."""
    if version == "{}.{}".format(*sys.version_info):
        return os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    command = [find_uv_bin(), "python", "find", "--system", "--no-project", version]
    found = subprocess.run(command, capture_output=True, text=True)
    if found.returncode:
        raise TorchpaceError(
            f'Python {version} was not found. Install it, or change "pythons" in asv.conf.json.'
        )
    return os.path.realpath(found.stdout.strip())


@dataclass(frozen=True)
class Installer:
    downloads: Path
    """uv's cache. It sits beside the environments, so that they can be hard links into it."""
    index: str | None = None
    """Takes precedence over the default index for every package that it has."""
    timeout: float = 600

    @property
    def folder(self) -> Path:
        """Where uv runs: away from any project whose uv settings would apply."""
        return self.downloads.parent

    def resolve(
        self, python: str, requirements: Sequence[str], backend: str | None = None
    ) -> list[str]:
        """Pin `requirements` and all that they need. `backend` is a build of torch: `cu126`."""
        args = ["pip", "compile", "-", "--no-header", "--no-annotate", "--python", python]
        pins = self._uv(*args, *self._indexes(backend), stdin="\n".join(requirements)).splitlines()
        # Options such as --extra-index-url are needed again to install the pins.
        return [*(line for line in requirements if re.match("--|-[if] ", line)), *pins]

    def resolve_project(self, python: str, project: Path) -> list[dict[str, Any]]:
        """All that its pyproject.toml needs, as the `packages` of a pylock.toml in `folder`."""
        args = ["pip", "compile", str(project / "pyproject.toml"), "--format=pylock.toml"]
        lock = tomllib.loads(self._uv(*args, "--python", python, *self._indexes()))
        return list(lock.get("packages", []))

    def create_virtualenv(self, python: str, path: Path) -> None:
        self._uv("venv", "--no-project", "--python", python, str(path))

    def install(self, python: Path, pins: Sequence[str], backend: str | None = None) -> None:
        # Without bytecode, whichever case first imports a module would be timed compiling it.
        args = ["pip", "install", "-r", "-", "--no-deps", "--compile-bytecode", "--python"]
        self._uv(*args, str(python), *self._indexes(backend), stdin="\n".join(pins))

    def build_wheel(
        self, python: str, source: Path, folder: Path, variables: Mapping[str, str]
    ) -> None:
        args = ["build", "--wheel", "--python", python, "--out-dir", str(folder), str(source)]
        self._uv(*args, *self._indexes(), variables=variables)

    def forget(self, packages: Sequence[str]) -> None:
        """Drop downloads. Environments that link to them keep their files."""
        if packages:
            self._uv("cache", "clean", *packages)

    def _indexes(self, backend: str | None = None) -> list[str]:
        mirror = default_index()
        return [
            *(["--torch-backend", backend] if backend else []),
            *(["--index", self.index] if self.index else []),
            *(["--default-index", mirror] if mirror else []),
        ]

    def _uv(self, *args: str, stdin: str = "", variables: Mapping[str, str] | None = None) -> str:
        self.downloads.mkdir(parents=True, exist_ok=True)
        command = [find_uv_bin(), "--color=never", f"--cache-dir={self.downloads}"]
        if args[0] != "build":  # only a build's own output says why it failed
            command.append("--quiet")
        try:
            done = subprocess.run(
                [*command, *args],
                input=stdin,
                capture_output=True,
                text=True,
                env={**os.environ, **(variables or {})},
                timeout=self.timeout,
                cwd=self.folder,
            )
        except subprocess.TimeoutExpired:
            raise BuildError(
                f'installing took over {self.timeout:.0f} s. Raise "install_timeout" in '
                "asv.conf.json; what was downloaded is kept."
            ) from None
        if done.returncode:
            raise BuildError(self._explain(done.stderr))
        return done.stdout

    def _explain(self, output: str) -> str:
        text = without_credentials(" ".join(re.sub("[×╰─▶├│]", " ", output).split()))
        if re.search("No space left|Disk quota exceeded", text):
            return (
                f"the disk of {self.downloads.parent} is full. Free some space, lower the "
                "`cache_size` setting, or move the cache with TORCHPACE_CACHE."
            )
        if re.search("error sending request|Request failed after|network was disabled", text, re.I):
            host = re.search(r"https?://([^/\s`)]+)", text)
            return (
                f"the package index{f' at {host[1]}' if host else ''} can't be reached. Check "
                "the network and the `index` setting; revisions installed before still run."
            )
        if match := re.search(r"(\S+) has no (usable )?wheels|(\S+) depends on Python[<>=]", text):
            tags = re.search(r"hint: .*", text)
            return (
                f"{match[1] or match[3]} has no wheel for this Python or platform"
                f"{f' ({tags[0][6:]})' if tags else ''}. "
                'Name a Python that it supports under "pythons" in asv.conf.json.'
            )
        if match := re.search(r"there is no version of (\S+\.dev\d+)", text):
            return (
                f"the index doesn't have {match[1]}. Check the `index` setting; a nightly index "
                "drops builds after about 60 days. Its stored results stay."
            )
        if "build backend returned an error" in text:
            printed = re.split(r"(?m)^\W*(?:error: )?Failed to build", without_credentials(output))[
                0
            ]
            return "its build failed:\n" + "\n".join(printed.strip().splitlines()[-20:] or [text])
        return f"uv says: {text[:1500]}"
