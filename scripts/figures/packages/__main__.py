"""Whether projects get their packages, and a guilty one is named. Run nothing else meanwhile."""

import argparse

from ..lab import conclude
from .planted import planted
from .public import PROJECTS, projects
from .releases import torch, transformers


def main() -> None:
    parts = ["projects", "transformers", "torch", "planted"]
    parser = argparse.ArgumentParser("scripts/packages", description=__doc__)
    parser.add_argument("--part", action="append", choices=parts, help="by default all")
    parser.add_argument("--project", action="append", choices=PROJECTS, help="by default all")
    parser.add_argument("--url", default="https://github.com/{owner}/{name}", help="of a project")
    options = parser.parse_args()
    measure = {
        "projects": lambda: projects(options.project or list(PROJECTS), options.url),
        "transformers": transformers,
        "torch": torch,
        "planted": planted,
    }
    conclude({k: met for part in options.part or parts for k, met in measure[part]().items()})


main()
