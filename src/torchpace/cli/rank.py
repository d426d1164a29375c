"""`torchpace rank`"""

from typing import Annotated

import typer

from .._util.errors import TorchpaceError
from ..project.options import CONFIG, CommonOptions, RankArgs
from .interrupts import interruptible
from .options import (
    Bench,
    Budget,
    Build,
    Config,
    Device,
    Environment,
    Html,
    Json,
    Markdown,
    Precision,
    Preset,
    Python,
    ReadOnly,
    Threshold,
    With,
    Writable,
)
from .programs import typed_command


def _list_of(example: str, what: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=example, help=what)
    return option


def command(
    context: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[REV]", help="The revision. By default the working tree."),
    ] = None,
    modes: Annotated[
        list[str] | None, _list_of("eager,compile", "Modes, or `all`. The first is the baseline.")
    ] = None,
    precisions: Annotated[list[str] | None, _list_of("fp32,bf16", "Precisions, or `all`.")] = None,
    threads: Annotated[list[str] | None, _list_of("1,2,4", "Thread counts.")] = None,
    batch_sizes: Annotated[
        list[str] | None, _list_of("1,8,32", "Batch sizes, which are ranked by time a sample.")
    ] = None,
    commands: Annotated[
        bool, typer.Option("--commands", help="The arguments are shell commands, each in quotes.")
    ] = False,
    bench: Bench = None,
    preset: Preset = None,
    device: Device = None,
    threshold: Threshold = None,
    budget: Budget = None,
    precision: Precision = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 3 if a verdict or a tie is unsure.")
    ] = False,
    json: Json = None,
    html: Html = None,
    markdown: Markdown = None,
    python: Python = None,
    environment: Environment = None,
    added: With = None,
    build: Build = False,
    read_only: ReadOnly = None,
    writable: Writable = None,
    config: Config = CONFIG,
) -> None:
    """Put modes, precisions, thread counts, batch sizes or commands in order."""
    from ..api.rank import rank
    from ..report.page import ranking_page
    from ..report.ranking import print_ranking, ranking_as_markdown
    from .files import output_path, write_report

    json, html, markdown = map(output_path, (json, html, markdown))
    words = words or []
    if len(words) > 1 and not commands:
        raise TorchpaceError(
            f"rank takes one revision, and got {' '.join(words)}. Put commas between variants, as "
            "in --modes eager,compile."
        )
    options = CommonOptions(
        config=config,
        bench=bench,
        preset=preset,
        device=device,
        python=python,
        environment=environment,
        command=typed_command(context),
        build=build,
        added=added or (),
        read_only=read_only or (),
        writable=writable or (),
        threshold=threshold,
        budget=budget,
        precision=precision,
    )
    args = RankArgs(
        revision=None if commands else next(iter(words), None),
        modes=_split(modes),
        precisions=_split(precisions),
        threads=_split(threads),
        batch_sizes=_split(batch_sizes),
        commands=words if commands else (),
    )
    with interruptible(resumes=False):
        ranking = rank(options, args)
    print_ranking(ranking)
    if html:
        write_report(html, ranking_page(ranking))
    write_report(json, ranking)
    write_report(markdown, ranking_as_markdown(ranking))
    raise typer.Exit(ranking.exit_code(strict))


def _split(texts: list[str] | None) -> list[str]:
    return [word.strip() for text in texts or () for word in text.split(",") if word.strip()]
