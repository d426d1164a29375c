"""The command after `--`, and the values of `--package` and `--with`, checked and parsed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from .._util.errors import TorchpaceError
from ..envs.overrides import LATEST, Package
from ..envs.requirements import parsed, requirement_name
from ..protocol.commands import Command
from .request import CommonOptions, SideArgs

_PYTHON = re.compile(r"python[\d.]*t?")


@dataclass(frozen=True)
class TypedProgram:
    """It takes the place of the config's cases."""

    commands: Sequence[Command] = ()
    """One for each side, or one for all."""
    tests: Sequence[str] = ()
    """Without commands, pytest's arguments."""
    as_module: bool = False
    python: str | None = None
    """One that it starts with, if that is not just whichever comes first."""


def typed_program(options: CommonOptions, args: SideArgs) -> TypedProgram | None:
    if options.command is not None and args.commands:
        raise TorchpaceError("--commands and a command after -- both say what to run. Give one.")
    if re.search(r"[\ud800-\udfff]", "".join(options.command or args.commands)):
        raise TorchpaceError("The command has bytes that are no text. Put it in a script.")
    if args.commands:
        if not all(text.strip() for text in args.commands):
            raise TorchpaceError("--commands: one is empty. Give each in quotes.")
        return TypedProgram([Command([text], shell=True) for text in args.commands])
    if options.command is None:
        return None
    if not options.command or not options.command[0].strip():
        raise TorchpaceError("No command follows --. Add one, such as `-- python train.py`.")
    first, *rest = options.command
    is_python = bool(_PYTHON.fullmatch(Path(first).name))
    python = first if is_python and first not in ("python", "python3") else None
    if Path(first).name in ("pytest", "py.test"):
        return TypedProgram(tests=rest, python=str(Path(first).parent) if "/" in first else None)
    if is_python and rest[:2] == ["-m", "pytest"]:
        return TypedProgram(tests=rest[2:], as_module=True, python=python)
    is_line = not rest and bool(re.search(r"[\s|;&<>]", first)) and not Path(first).is_file()
    return TypedProgram([Command(["python" if python else first, *rest], is_line)], python=python)


def typed_packages(args: SideArgs) -> list[Package]:
    """One for each side, or none."""
    if args.torch and args.package:
        raise TorchpaceError("--torch is short for --package torch. Give one of them.")
    if not (option := args.package_option):
        return []
    name, *versions = args.package or ("torch", *args.torch)
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name, re.ASCII):
        raise TorchpaceError(f"--package: {name!r} is no name. Write --package NAME OLD NEW.")
    return [Package(name, _version(name, text, option)) for text in versions]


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
