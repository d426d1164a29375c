"""Write the tables of docs/reference.md, from the command line and from `Settings`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from torchpace.cli.app import app
from torchpace.config.settings import Settings

from .sections import with_sections

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "reference.md"
Row = Sequence[str]


def _commands() -> dict[str, Any]:
    group: Any = typer.main.get_command(app)
    return dict(group.commands)


def command_rows() -> Iterator[Row]:
    for name, command in _commands().items():
        pieces = command.collect_usage_pieces(typer.Context(command))
        arguments = [_plain(piece) for piece in pieces if piece != "[OPTIONS]"]
        yield f"`{' '.join(['torchpace', name, *arguments])}`", command.help.splitlines()[0]


def _plain(piece: str) -> str:
    """Typer adds its own brackets and dots to a metavar that has them, as in `[[RANGE]...]...`."""
    doubled = re.fullmatch(r"[\[{](.*[\].])[\]}]\.\.\.", piece)
    return doubled[1] if doubled else piece.upper().strip("{}")


def parameter_rows(kind: str) -> Iterator[Row]:
    """One row for all the commands in which an option or argument has one form and meaning."""
    commands = _commands()
    takers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, command in commands.items():
        for parameter in command.params:
            if parameter.param_type_name == kind:
                takers[_form(parameter), _meaning(parameter)].append(f"`{name}`")
    for (form, meaning), names in sorted(takers.items(), key=lambda item: -len(item[1])):
        yield form, "all" if len(names) == len(commands) else ", ".join(names), meaning


def _form(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return f"`{(parameter.metavar or parameter.name).upper().strip('[].')}`"
    names = [*parameter.opts, *parameter.secondary_opts]
    if not parameter.is_flag:
        names = [f"{name} {parameter.metavar or 'N'}" for name in names]
    return ", ".join(f"`{name}`" for name in names)


def _meaning(parameter: Any) -> str:
    default = f" Default: `{parameter.default}`." if parameter.default else ""
    return f"{parameter.help}{default}"


def setting_rows() -> Iterator[Row]:
    for name, field in Settings.model_fields.items():
        if not field.description:
            raise ValueError(f"The setting {name} needs a docstring.")
        default = "" if field.default in (None, [], {}) else f"`{json.dumps(field.default)}`"
        yield f"`{name}`", default, " ".join(field.description.split())


def _table(head: Row, rows: Iterable[Row]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (head, *rows)]
    lines.insert(1, " | ".join("---" for _ in head))
    return "".join(f"| {line} |\n" for line in lines)


def page() -> str:
    tables = {
        "commands": _table(["command", "job"], command_rows()),
        "arguments": _table(["argument", "commands", "meaning"], parameter_rows("argument")),
        "options": _table(["option", "commands", "meaning"], parameter_rows("option")),
        "settings": _table(["setting", "default", "meaning"], setting_rows()),
    }
    return with_sections(PAGE, tables)


def main() -> None:
    PAGE.write_text(page())
    print(f"Wrote {PAGE.relative_to(ROOT)}")
