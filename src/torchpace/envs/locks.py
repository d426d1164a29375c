"""Lock files. Each is exported by the tool that wrote it."""

import json
import os
import re
import tomllib
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from .._util.errors import BuildError
from .._util.files import path_of
from .._util.text import digest
from .._util.tools import PYPI, default_index, is_same_index
from ..config.settings import Settings
from .cache import memoized
from .installer import Installer
from .requirements import Requirements, RequirementsReader, applies, find_links, python_version

OF_TOOLS = ("uv.lock", "poetry.lock", "pdm.lock")
NAMES = (*OF_TOOLS, "pylock.toml")
"""The first that a project has counts."""
OTHERS = ("requirements*.lock", "pylock.*.toml", "Pipfile.lock", "conda-lock.yml")
REMEDY = 'Set `"lock_file": false` to resolve without it, or use --python.'
_TOOLS = {"poetry": ["--with=poetry-plugin-export", "poetry"], "pdm": ["pdm"]}
_VARIABLES = {"POETRY_VIRTUALENVS_CREATE": "false", "PDM_CHECK_UPDATE": "0", "PDM_USE_VENV": "0"}


@dataclass(frozen=True)
class LockReader:
    """Gives the requirements of one project's lock file, with the chosen extras and groups."""

    reader: RequirementsReader
    installer: Installer
    settings: Settings

    def read(self, lock: Path) -> Requirements:
        reader = self.reader
        try:
            if lock.name == "uv.lock":
                text = self.installer.export(reader.python, reader.project, self._uv_selection)
                needs = self._from_pylock(tomllib.loads(text), lock.parent)
            elif lock.name in OF_TOOLS:
                needs = as_locked(self._exported(lock))
            elif lock.suffix == ".toml":
                needs = self._from_pylock(read_toml(lock), lock.parent)
            else:
                return as_locked(reader.file(lock))
            return needs | Requirements(constraints=_other_versions(lock))
        except BuildError as error:
            raise BuildError(f"its {lock.name} can't be used: {error} {REMEDY}") from None
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise BuildError(f"its {lock.name} is no lock file ({error!r}). {REMEDY}") from None

    def direct_sources(self) -> Requirements:
        """Locks those of `[tool.uv.sources]` that are paths, workspace members, commits or URLs."""
        project = self.reader.project
        text = self.installer.resolve_project(self.reader.python, project, self._uv_selection)
        packages = tomllib.loads(text).get("packages", [])
        direct = [one for one in packages if one.keys() & {"vcs", "directory", "archive"}]
        return self._from_pylock({"packages": direct}, project)

    @property
    def _uv_selection(self) -> list[str]:
        extras = [f"--extra={extra}" for extra in self.settings.extras]
        return extras + [f"--group={group}" for group in self.settings.groups]

    def _from_pylock(self, lock: dict[str, Any], base: Path) -> Requirements:
        """Its paths start from `base`."""
        reader, settings = self.reader, self.settings
        version = python_version(reader.python)
        if version not in SpecifierSet(wanted := lock.get("requires-python", "")):
            raise BuildError(f'it is for Python {wanted}, not {version}. Change "pythons".')
        groups = frozenset([*settings.groups, *lock.get("default-groups", [])])
        chosen = {"extras": frozenset(settings.extras), "dependency_groups": groups}
        needs = Requirements()
        for package in lock.get("packages", []):
            if applies(package.get("marker"), reader.python, **chosen):
                needs |= _locked_package(package, base, reader.cache)
        return needs

    def _exported(self, lock: Path) -> Requirements:
        """By Poetry or PDM. They take seconds to start, so their answer is kept."""
        reader, settings = self.reader, self.settings
        if (tool := lock.stem) == "poetry":
            args = [f"--extras={extra}" for extra in settings.extras]
            args += [f"--with={group}" for group in settings.groups]
        else:
            args = [f"--group={name}" for name in [*settings.extras, *settings.groups]]
            if not settings.groups:
                args.append("--prod")

        def export() -> str:
            command = [*_TOOLS[tool], "export", *args]
            text = self.installer.run_program(command, lock.parent, _VARIABLES)
            checkouts = re.escape(reader.cache.resolve().as_uri())
            return re.sub(rf"{checkouts}/[^\s;#]+", partial(_from_the_root, reader.project), text)

        files = (lock, lock.with_name("pyproject.toml"))
        contents = [path.read_bytes().hex() for path in files if path.exists()]
        text = memoized(reader.cache, digest(json.dumps([*contents, args])), export)
        return reader.lines(text.splitlines(), lock.name)


def as_locked(needs: Requirements) -> Requirements:
    return needs.model_copy(update={"locked": needs.requirements, "requirements": []})


def read_toml(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
    except ValueError as error:
        raise BuildError(f"its {path.name} is not valid TOML: {error}.") from None


def _locked_package(package: dict[str, Any], base: Path, cache: Path) -> Requirements:
    name = canonicalize_name(package["name"])
    place = package.get("vcs") or package.get("directory") or package.get("archive")
    if place is None:
        return _from_an_index(name, package, base, cache)
    if "path" in place:
        path = base / place["path"] / place.get("subdirectory", "")
        return Requirements(local={Path(os.path.normpath(path)): []})
    url = f"git+{place['url']}@{place['commit-id']}" if "vcs" in package else place["url"]
    inside = f"#subdirectory={place['subdirectory']}" if "subdirectory" in place else ""
    line, sha256 = f"{name} @ {url}{inside}", place.get("hashes", {}).get("sha256")
    return Requirements(locked=[line], hashes={line: [f"sha256:{sha256}"]} if sha256 else {})


def _from_an_index(name: str, package: dict[str, Any], base: Path, cache: Path) -> Requirements:
    pin, index = f"{name}=={package['version']}", package.get("index")
    files = [*package.get("wheels", []), *filter(None, [package.get("sdist")])]
    digests = [file.get("hashes", {}).get("sha256") for file in files]
    needs = Requirements(locked=[pin])
    if files and all(digests):
        needs.hashes[pin] = [f"sha256:{digest}" for digest in digests]
    if index and not any(is_same_index(index, own) for own in (PYPI, default_index() or PYPI)):
        needs.sources[name] = index
    paths = [path for file in files if "path" in file and (path := base / file["path"]).is_file()]
    return needs | find_links(paths, cache) if paths else needs


def _from_the_root(project: Path, url: re.Match[str]) -> str:
    """So that it leads into the checkout of any commit."""
    path = os.path.relpath(path_of(url[0]), project.resolve())
    return f"file:///${{PROJECT_ROOT}}/{quote(path)}"


def _other_versions(lock: Path) -> list[str]:
    """They hold too if a setting or asv's matrix asks for a package that is in no chosen extra."""
    content = read_toml(lock)
    packages = [
        package
        for package in content.get("package", content.get("packages", []))
        if "+" not in package.get("version", "+")
        if package.get("source", {"registry": ""}).keys() == {"registry"}
        if not package.keys() & {"git", "path", "url", "vcs", "directory", "archive"}
    ]
    counts = Counter(package["name"] for package in packages)
    return [f"{p['name']}=={p['version']}" for p in packages if counts[p["name"]] == 1]
