"""Write the files that are made from the code or from results/."""

import argparse
from importlib import import_module

COMMITTED = ["findings", "models", "reference", "html"]
"""A test fails while one of their files is stale."""
ON_REQUEST = ["screenshots", "uncovered"]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/generate", description=__doc__)
    parser.add_argument(
        "part", nargs="?", choices=COMMITTED + ON_REQUEST, help=f"by default {', '.join(COMMITTED)}"
    )
    part = parser.parse_args().part
    for name in [part] if part else COMMITTED:
        import_module(f".{name}", __package__).main()


if __name__ == "__main__":
    main()
