"""The one case that a process holds, and the attributes that tie an asv method to it.

asv calls `setup` before every timed call, and the setup of a method gets no `self`.
"""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from ...protocol import channel
from ...protocol.channel import Skipped
from ...protocol.metrics import Metric
from .. import compat
from ..table import ModelTable


class _Closeable(Protocol):
    def close(self) -> None: ...


Held = TypeVar("Held", bound=_Closeable)
Method = TypeVar("Method", bound=Callable[..., Any])


class CurrentCase(Generic[Held]):
    owner: ModelTable
    key: Any = None
    held: Held

    def switch(
        self, key: object, why_not: Callable[[], str | None], open_case: Callable[[], Held]
    ) -> Held:
        """Open the case `key` in place of the last, unless it is open already."""
        if key != self.key:
            if reason := why_not():
                raise Skipped(reason)
            if self.key is not None:
                self.key = None
                self.held.close()
            self.held, self.key = open_case(), key
        return self.held


def announce(
    notes: list[str],
    flags: dict[str, bool],
    batch: int | None,
    build: Callable[[], dict[str, str | None]] = compat.build_facts,
    **facts: object,
) -> None:
    channel.tell(notes=notes, flags=flags, batch=batch)
    if not channel.facts_are_known:
        channel.tell(facts={**build(), **facts})


def with_attributes(
    metric: Metric | None, whole_axes: dict[str, int], for_compilers: bool, **attributes: object
) -> Callable[[Method], Method]:
    def decorate(method: Method) -> Method:
        # asv copies this into benchmarks.json, where the built-in default preset reads it.
        marker = {"whole_axes": whole_axes, "for_compilers": for_compilers}
        vars(method).update(attributes, torchpace=marker, **{"unit": metric.unit} if metric else {})
        return method

    return decorate
