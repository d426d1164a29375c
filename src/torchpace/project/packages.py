"""`--package`, `--torch` and `--with`, as they were typed."""

import re
from collections.abc import Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from .._util.errors import TorchpaceError
from .._util.masking import masked
from ..envs.overrides import LATEST, Package
from ..envs.requirements import parsed, requirement_name
from .options import CompareArgs


def typed_packages(args: CompareArgs) -> list[Package]:
    """One for each side, or none."""
    if args.torch and args.package:
        raise TorchpaceError("--torch is short for --package torch. Give one of them.")
    if not (typed := args.package or (args.torch and ("torch", *args.torch))):
        return []
    name, *versions = typed
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name, re.ASCII):
        raise TorchpaceError(f"--package: {name!r} is no name. Write --package NAME OLD NEW.")
    return [Package(name, _version(name, text, option_of(args))) for text in versions]


def option_of(args: CompareArgs) -> str:
    return "--torch" if args.torch else "--package"


def label_of(package: Package) -> str:
    version = masked(package.version)
    return f"{package.name} {version.rpartition('/')[2]}"


def typed_additions(lines: Sequence[str], packages: Sequence[Package]) -> tuple[str, ...]:
    for line in lines:
        if parsed(line) is None:
            raise TorchpaceError(
                f"--with: {line!r} is no requirement. Write one such as 'numpy<2'."
            )
        if packages and requirement_name(line) == packages[0].key and "[" not in line:
            raise TorchpaceError(f"--with {line}: --package already gives its versions. Drop it.")
    return tuple(lines)


def _version(name: str, text: str, option: str) -> str:
    if text == LATEST or re.match(r"git\+\w+://|https?://.*\.(whl|tar\.gz)$", text):
        return text
    if re.match(r"(https?|ssh|git)://", text):
        return f"git+{text}"
    if text.endswith((".whl", ".tar.gz")):
        if not (path := Path(text).expanduser()).is_file():
            raise TorchpaceError(f"{option}: there is no file {text}.")
        return path.resolve().as_uri()
    try:
        return str(Version(text.removeprefix(name).lstrip("=")))
    except InvalidVersion:
        raise TorchpaceError(
            f"{option}: {text!r} is no version. Write one such as 2.14.1, `latest`, the path of a "
            "wheel, or a git URL."
        ) from None
