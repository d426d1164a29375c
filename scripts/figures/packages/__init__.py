"""Whether projects get their packages, and a guilty one is named. Run nothing else meanwhile."""

import argparse

from ..lab import Targets
from .planted import planted
from .public import PROJECTS, projects
from .releases import torch, transformers


def main(parser: argparse.ArgumentParser) -> Targets:
    parts = ["projects", "transformers", "torch", "planted"]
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
    return {k: met for part in options.part or parts for k, met in measure[part]().items()}
