"""What the project's own history has found in torch's releases. It comes with the package."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, TypeAdapter

from .operators import Operator

PATH = Path(__file__).with_name("recorded.json")
LEAST_SHARE = 0.2
"""Of a change, for an operator's finding to be worth a mention."""
MOST_MENTIONS = 2


class RecordedFinding(BaseModel):
    operator: str
    good: str
    """The last release that was measured without it."""
    since: str
    mended: str | None = None
    """The release by which most of it is gone."""
    ratio: float
    """That of its largest case."""
    types: list[str] = []
    hardware: str

    @property
    def text(self) -> str:
        types = f" ({', '.join(self.types)})" if self.types else ""
        mended = f"; {self.mended} takes most of it back" if self.mended else ""
        return (
            f"torchpace's recorded history has {self.operator}{types} up to {self.ratio:.2g} times "
            f"slower in torch {self.since} than in {self.good}, on {self.hardware}{mended}"
        )


FINDINGS = TypeAdapter(list[RecordedFinding])


@cache
def _findings() -> list[RecordedFinding]:
    return FINDINGS.validate_json(PATH.read_bytes())


def recorded_between(*versions: str | None) -> list[RecordedFinding]:
    """Those that the second version of torch may have, and the first may not."""
    try:
        old, new = (Version(Version(version or "").base_version) for version in versions)
    except InvalidVersion:
        return []
    return [
        one
        for one in _findings()
        if old < min(new, Version(one.since)) and Version(one.good) < new
        if not (one.mended and Version(one.mended) <= new)
    ]


def recorded_for(operators: Sequence[Operator], *versions: str | None) -> list[RecordedFinding]:
    slower = {one.name for one in operators if one.delta_seconds > 0 and one.share >= LEAST_SHARE}
    found = [finding for finding in recorded_between(*versions) if finding.operator in slower]
    return sorted(found, key=lambda finding: -finding.ratio)[:MOST_MENTIONS]
