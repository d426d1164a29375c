"""asv keeps one version a benchmark. The harness packs one a model into it."""

import re
from collections.abc import Sequence
from functools import lru_cache

from ..measure.cases import unquoted


def case_version(version: str | None, params: Sequence[str]) -> str | None:
    """The part of a benchmark's version that concerns one case, whose model comes first."""
    if version is None or not params or (parts := _parts(version)) is None:
        return version
    shared, models = parts
    return f"{shared};{models.get(unquoted(params[0]))}"


@lru_cache(maxsize=1024)
def _parts(version: str) -> tuple[str, dict[str, str]] | None:
    match = re.fullmatch(r"([0-9a-f]{8});(.*=[0-9a-f]{8})", version)
    if not match:
        return None
    return match[1], dict(re.findall(r"(.+?)=([0-9a-f]{8})(?:,|$)", match[2]))
