"""What `bisect` reports."""

from typing import Literal

from pydantic import BaseModel

from .comparison import Comparison, Judgement, Revision


class Culprit(Judgement):
    """Its ratio is against `good`: its parent, unless there are several suspects."""

    case: str
    commit: str
    tag: str | None
    subject: str
    good: Revision
    suspects: list[str]
    """The commits after `good` up to this one. More than one could not be told apart."""
    upstream: str | None = None


class Findings(BaseModel):
    format: Literal[1] = 1
    before: Revision
    after: Revision
    cases: list[Comparison]
    """The two ends."""
    culprits: list[Culprit]
    broken: dict[str, str]
    """The commits that were stepped around, and why."""
