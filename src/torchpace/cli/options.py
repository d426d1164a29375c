"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[Path, typer.Option("--config", metavar="PATH", help="asv's config file.")]
Bench = Annotated[
    list[str] | None,
    typer.Option(
        "--bench",
        "-b",
        metavar="REGEX",
        help="Cases: a regular expression, a whole name or a preset. May be repeated.",
    ),
]
Preset = Annotated[
    str | None, typer.Option(metavar="NAME", help="A preset's cases; -b then searches within them.")
]
Checks = Annotated[
    bool | None,
    typer.Option(
        "--checks/--no-checks",
        help="Also check for leaks, memory, start-up, first calls and threads. Default: unless -b.",
        show_default=False,
    ),
]
Environment = Annotated[
    str | None,
    typer.Option(
        "--environment",
        "-E",
        metavar="NAME",
        help="One environment of asv's matrix, or `existing`.",
    ),
]
Threshold = Annotated[
    str | None, typer.Option(metavar="5%", help="The smallest change that matters. Default: 5%.")
]
Budget = Annotated[
    str | None,
    typer.Option(
        metavar="20s",
        help="The most time for a case. Default: 20s, or 2m for a command; more under 5%.",
    ),
]
Precision = Annotated[
    str | None,
    typer.Option(metavar="1%", help="Go on until each interval is this narrow, to quote it."),
]
Json = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report as JSON too.")]
Markdown = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the report as Markdown too.")
]
Html = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the report as one page too, with charts.")
]
Device = Annotated[
    str | None, typer.Option(metavar="NAME", help="Run the cases on cpu, cuda or cuda:1 only.")
]
Before = Annotated[
    str | None,
    typer.Argument(help="The revision before, or A...B for B against their merge base."),
]
After = Annotated[
    str | None, typer.Argument(help="The revision after. By default the working tree.")
]
Torch = Annotated[
    tuple[str, str] | None,
    typer.Option(metavar="OLD NEW", help="Compare two torch versions on the same code."),
]
Modes = Annotated[
    tuple[str, str] | None,
    typer.Option(metavar="OLD NEW", help="Compare two modes, such as eager compile."),
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Spread the cases over this Dask scheduler's workers."),
]
Python = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="Run in this existing Python or environment, unchanged."),
]
Pythons = Annotated[
    tuple[str, str] | None,
    typer.Option(metavar="OLD NEW", help="Compare two existing Pythons or environments."),
]
Commands = Annotated[
    tuple[str, str] | None,
    typer.Option(metavar="OLD NEW", help="Compare two shell commands, each in quotes."),
]
ReadOnly = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="The command only reads this, so it needs no copy."),
]
Writable = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="Let the command really write here. May be repeated."),
]
Build = Annotated[
    bool, typer.Option("--build", help="Build an environment for each revision's dependencies.")
]
Package = Annotated[
    tuple[str, str, str] | None,
    typer.Option(
        metavar="NAME OLD NEW",
        help="Compare two versions of a package: releases, `latest`, wheels or git URLs.",
    ),
]
With = Annotated[
    list[str] | None,
    typer.Option("--with", metavar="REQUIREMENT", help="Add to both sides. May be repeated."),
]
