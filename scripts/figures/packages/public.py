"""Public projects, with their files as they are."""

from collections import Counter
from collections.abc import Sequence

from ..lab import table, without_config

PROJECTS = {
    "networkx/networkx": (
        "cfc6b79fc",
        "asv on rattler, with a matrix",
        ["--config=benchmarks/asv.conf.json", "-b", "GraphBenchmark.time_copy"],
    ),
    "xarray-contrib/flox": (
        "10720c8",
        "asv on rattler, with an environment file and commands",
        ["--config=asv_bench/asv.conf.json", "-b", "Combine1d.time"],
    ),
    "Textualize/rich": (
        "42899d8a",
        "asv on virtualenv, with poetry.lock and commands",
        ["-b", "TextSuite.time_wrapping"],
    ),
    "python-attrs/attrs": (
        "c1dc5dcb",
        "pytest, with uv.lock",
        ["--build", "--with=pytest", "--with=pytest-benchmark", "--", "pytest", "bench", "-k=hash"],
    ),
}


def projects(names: Sequence[str], url: str) -> dict[str, bool]:
    rows, ran = [], {}
    for project in names:
        (owner, name), (commit, kind, args) = project.split("/"), PROJECTS[project]
        with without_config(url.format(owner=owner, name=name)) as place:
            place.git("checkout", "--quiet", commit)
            options = ["--force", "--no-checks", "--threshold=20%", *args]
            report, done = place.report("compare", "HEAD~", "HEAD", *options)
        print(done.output, flush=True)
        verdicts = Counter(case["verdict"] for case in report["cases"])
        said = ", ".join(f"{count} `{verdict}`" for verdict, count in verdicts.items())
        rows.append([name, kind, said, round(done.seconds)])
        ran[f"each case of {name} gets a ratio"] = all(case["ratio"] for case in report["cases"])
    table(["project", "has", "cases", "seconds, with installing"], rows)
    return ran
