"""Making sure that a side imports the version of a package that it was asked to."""

from pathlib import Path

from packaging.specifiers import SpecifierSet

from .._util.errors import BuildError
from .._util.tools import run_tool
from ..measure.target import Target
from .distributions import distributions, site_of
from .overrides import Package

_PROBE = """
import sys
from importlib.util import find_spec
for spec in filter(None, map(find_spec, sys.argv[1:])):
    print("origin:", spec.origin or "")
"""
_REMEDY = "To compare the project's own code, name two revisions."
_NOT_ITS_OWN = ("tests", "test", "docs", "examples", "benchmarks", "scripts", "tools")


def require_imported(target: Target, package: Package, environment: Path, folder: Path) -> None:
    """It was installed in `environment`. `folder` comes first on the path, as a script's does."""
    installed = distributions([site_of(environment)]).get(package.key)
    version = target.packages.get(package.key, "")
    if not installed or installed.version != version:
        raise BuildError(
            f"it would import {package.name} {version or 'from its own code'}. {_REMEDY}"
        )
    if package.is_release and not SpecifierSet(f"=={package.version}").contains(version, True):
        raise BuildError(f"it would import {package.name} {version}. {_REMEDY}")
    tops = {file.split("/")[0].removesuffix(".py") for file in installed.files}
    modules = [name for name in tops if name.isidentifier() and name not in _NOT_ITS_OWN]
    done = run_tool([target.python, "-c", _PROBE, *modules], folder=folder, env=target.environ())
    for line in done.stdout.splitlines():
        origin = line.partition("origin: ")[2]
        if origin and not Path(origin).is_relative_to(installed.site):
            raise BuildError(f"it would import {origin} in place of {package.name}. {_REMEDY}")
