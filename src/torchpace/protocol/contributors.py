"""The parts of a check's value, as a worker tells them to the host."""

from typing import Any, Literal

Kind = Literal["tensors", "objects", "import", "function"]
Part = dict[str, Any]


def part(kind: Kind, name: str, line: str, key: str, size: float, count: float = 0) -> Part:
    """`key` tells it from others of its name, also in a revision in which its `line` has moved.

    `size` is in bytes or seconds.
    """
    return {"kind": kind, "name": name, "line": line, "key": key, "size": size, "count": count}
