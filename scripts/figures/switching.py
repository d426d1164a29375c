"""What it costs to move to a commit with the same dependencies. Run nothing else meanwhile."""

import contextlib
import statistics
import time

from torchpace.envs.cache import disk_usage
from torchpace.project.options import CommonOptions
from torchpace.project.project import Project

from .lab import TORCH, conclude, lab, table

PYPROJECT = f"""
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "lab"
version = "1"
dependencies = ["torch=={TORCH}"]
"""


def main() -> None:
    rows, slowest, largest, bases = [], 0.0, 0, set()
    for shape, files in {
        "requirements.txt": {},
        "pyproject.toml": {"pyproject.toml": PYPROJECT},
    }.items():
        with lab() as place:
            place.with_history()
            for name, text in {**files, "benchmarks/__init__.py": ""}.items():
                place.write(name, text)
            project = Project(CommonOptions(config=place.path / "asv.conf.json"))
            seconds, sizes = [], []
            for number in range(6):
                place.write("src/model.py", f"CHANGE = {time.time()}\n")
                commit, start = place.commit(f"c{number}"), time.monotonic()
                with contextlib.closing(
                    project.side(project.entry(), project.revision(commit))
                ) as side:
                    if number:  # the first warms the cache
                        seconds.append(time.monotonic() - start)
                        sizes.append(disk_usage(side.target.programs[0].parent))
                    bases.add(side.target.programs[-1])
        slowest, largest = max(slowest, *seconds), max(largest, *sizes)
        times = [f"{value:.1f} s" for value in (statistics.median(seconds), max(seconds))]
        rows.append([shape, *times, f"{max(sizes) / 1e6:.1f} MB"])
    table(["project", "a new commit, median of 5", "slowest", "disk"], rows)
    conclude({"under 3 s": slowest < 3, "one copy of torch": len(bases) == 1 and largest < 10**7})


if __name__ == "__main__":
    main()
