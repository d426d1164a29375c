"""asv keeps one version a benchmark. The harness packs one a model into it."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from .cases import unquoted


def join_versions(shared: str, models: Mapping[str, str]) -> str:
    """`shared;model=hash,...`, so that a change to one model need not end the others' series."""
    return f"{shared};{','.join(f'{name}={own}' for name, own in sorted(models.items()))}"


def is_current(stored: str | None, version: str | None, params: Sequence[str]) -> bool:
    """Whether a case that was measured under `stored` still stands under `version`."""
    return stored is None or case_version(stored, params) == case_version(version, params)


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
