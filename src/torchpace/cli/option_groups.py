"""The options that commands share, in groups. `app.py` says which of them a command leaves out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from .._util.errors import TorchpaceError
from ..plan.request import CONFIG, CommonOptions, SideArgs


def option(metavar: str, meaning: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=meaning)


def flag(name: str, meaning: str) -> Any:
    return Option(name, help=meaning, show_default=False)


Config = Annotated[Path, option("PATH", "asv's config file.")]
Bench = Annotated[
    list[str] | None,
    option(
        "REGEX",
        "Cases: a regular expression, a whole name or a preset. May be repeated.",
        "--bench",
        "-b",
    ),
]


@dataclass
class Selection:
    """Which cases, in which environment."""

    bench: Bench = None
    preset: Annotated[
        str | None, option("NAME", "A preset's cases; -b then searches within them.")
    ] = None
    device: Annotated[str | None, option("NAME", "Run the cases on cpu, cuda or cuda:1 only.")] = (
        None
    )
    python: Annotated[
        str | None, option("PATH", "Run in this existing Python or environment, unchanged.")
    ] = None
    environment: Annotated[
        str | None,
        option("NAME", "One environment of asv's matrix, or `existing`.", "--environment", "-E"),
    ] = None
    config: Config = CONFIG

    def for_api(self, files: "ReportFiles | None" = None) -> CommonOptions:
        given = {name: value for name, value in vars(self).items() if value is not None}
        outputs = [path for path in vars(files).values() if path] if files else []
        return CommonOptions(**given, outputs=outputs)


@dataclass
class Measuring(Selection):
    """A selection, and how to measure it."""

    checks: Annotated[
        bool | None,
        flag(
            "--checks/--no-checks",
            "Also check for leaks, memory, start-up, first calls and threads. Default: unless -b.",
        ),
    ] = None
    threshold: Annotated[
        str | None, option("5%", "The smallest change that matters. Default: 5%.")
    ] = None
    budget: Annotated[
        str | None,
        option(
            "20s",
            "The usual time for a case, not a limit: slow calls or a likely change may take five "
            "times as long, or more. Default: 20s, or 2m for a command; more under 5%.",
        ),
    ] = None
    precision: Annotated[
        str | None, option("1%", "Go on until each interval is this narrow, to quote it.")
    ] = None
    total: Annotated[
        str | None, option("10m", "The most time for the whole command. Run it again to go on.")
    ] = None
    scheduler: Annotated[
        str | None, option("ADDRESS", "Spread the cases over this Dask scheduler's workers.")
    ] = None
    added: Annotated[
        list[str] | None, option("REQUIREMENT", "Add to both sides. May be repeated.", "--with")
    ] = None
    build: Annotated[
        bool, flag("--build", "Build an environment for each revision's dependencies.")
    ] = False
    force: Annotated[
        bool,
        flag("--force", "Measure every case on every commit, also if it is unchanged or stored."),
    ] = False
    metric: Annotated[
        list[str] | None,
        option("NAME", "Judge a number that the command prints, as in p99_ms=45. May be repeated."),
    ] = None
    read_only: Annotated[
        list[Path] | None, option("PATH", "The command only reads this, so it needs no copy.")
    ] = None
    writable: Annotated[
        list[Path] | None, option("PATH", "Let the command really write here. May be repeated.")
    ] = None
    command: list[str] | None = None


Two = tuple[str, str] | None
Many = list[str] | None


@dataclass
class TwoSides:
    """What differs between two sides, besides their revisions."""

    torch: Annotated[Two, option("OLD NEW", "Compare two torch versions on the same code.")] = None
    package: Annotated[
        tuple[str, str, str] | None,
        option(
            "NAME OLD NEW",
            "Compare two versions of a package: releases, `latest`, wheels or git URLs.",
        ),
    ] = None
    modes: Annotated[Two, option("OLD NEW", "Compare two modes, such as eager compile.")] = None
    pythons: Annotated[Two, option("OLD NEW", "Compare two existing Pythons or environments.")] = (
        None
    )
    commands: Annotated[Two, option("OLD NEW", "Compare two shell commands, each in quotes.")] = (
        None
    )

    def for_api(self, a: str | None, b: str | None) -> SideArgs:
        lists = {name: values or () for name, values in vars(self).items()}
        return SideArgs(revisions=tuple(name for name in (a, b) if name is not None), **lists)


@dataclass
class Variants:
    """What `rank` puts in order. A list has commas between its values."""

    modes: Annotated[
        Many, option("eager,compile", "Modes, or `all`. The first is the baseline.")
    ] = None
    precisions: Annotated[Many, option("fp32,bf16", "Precisions, or `all`.")] = None
    threads: Annotated[Many, option("1,2,4", "Thread counts.")] = None
    batch_sizes: Annotated[
        Many, option("1,8,32", "Batch sizes, which are ranked by time a sample.")
    ] = None

    commands: Annotated[
        bool, flag("--commands", "The arguments are shell commands, each in quotes.")
    ] = False
    pythons: Annotated[
        bool, flag("--pythons", "The arguments are existing Pythons or environments.")
    ] = False
    torch: Annotated[bool, flag("--torch", "The arguments are versions of torch.")] = False
    package: Annotated[
        str | None, option("NAME", "The arguments are versions of this package.")
    ] = None

    def for_api(self, words: Sequence[str]) -> SideArgs:
        values = vars(self)
        kinds = [name for name in ("commands", "pythons", "torch", "package") if values[name]]
        if kinds[1:]:
            raise TorchpaceError(
                f"--{kinds[0]} and --{kinds[1]} both take the arguments. Give one."
            )
        if kinds and not words:
            raise TorchpaceError(f"--{kinds[0]}: name what to rank after it.")
        lists = {
            name: _split(values[name]) for name in ("modes", "precisions", "threads", "batch_sizes")
        }
        lists[kinds[0] if kinds else "revisions"] = (
            (self.package, *words) if self.package else tuple(words)
        )
        return SideArgs(**lists)


def _split(texts: Many) -> tuple[str, ...]:
    return tuple(word.strip() for text in texts or () for word in text.split(",") if word.strip())


@dataclass
class ReportFiles:
    """Where the report is written. The paths are checked before anything is measured."""

    json: Annotated[Path | None, option("FILE", "Write the report as JSON too.")] = None
    html: Annotated[
        Path | None, option("FILE", "Write the report as one page too, with charts.")
    ] = None
    markdown: Annotated[Path | None, option("FILE", "Write the report as Markdown too.")] = None
    junit: Annotated[Path | None, option("FILE", "Write the report as JUnit XML too.")] = None

    def __post_init__(self) -> None:
        from .output_files import output_path

        vars(self).update({name: output_path(path) for name, path in vars(self).items()})


@dataclass
class ProfileFiles:
    """What `explain` writes besides its report."""

    traces: Annotated[Path | None, option("DIR", "Write Chrome traces of both sides.")] = None
    reproduce: Annotated[
        Path | None, option("DIR", "Write and try a script of the top operator, for a bug.")
    ] = None
    flame_graph: Annotated[
        Path | None, option("FILE", "Write differential flame graphs as HTML.")
    ] = None

    def __post_init__(self) -> None:
        from .output_files import output_folder, output_path

        self.flame_graph = output_path(self.flame_graph)
        self.traces = output_folder(self.traces, "*.before.json", "*.after.json")
        self.reproduce = output_folder(self.reproduce, "*.*/reproduce.py", "*.*/report.md")
