"""Take one part of the figures. It prints its tables and targets, and exits 1 if one is missed.

The same goes to .asv/figures/PART.json. `scripts/evaluate PART --help` lists a part's options.
"""

import argparse
import json
import os
import platform
import sys
from importlib import import_module

from asv.util import get_cpu_info

from .lab import ROOT, TABLES

PARTS = [
    *["bisection", "calibrate", "causes", "outputs", "packages", "paired_asv", "programs"],
    *["publishing", "ranking", "record", "regressions", "reproductions", "selection", "sweep"],
]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/evaluate", description=__doc__)
    parser.add_argument("part", choices=PARTS)
    name = parser.parse_args(sys.argv[1:2]).part
    del sys.argv[1]
    part = import_module(f".{name}", __package__)
    own = argparse.ArgumentParser(f"scripts/evaluate {name}", description=part.__doc__)
    targets = {target: bool(met) for target, met in part.main(own).items()}

    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    machine = f"{get_cpu_info()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    print(machine)
    figures = {"arguments": sys.argv[1:], "machine": machine, "tables": TABLES, "targets": targets}
    path = ROOT / ".asv" / "figures" / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(figures, indent=1, default=str) + "\n")
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
