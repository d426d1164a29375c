"""One module for each source of cases. Its class `Adapter` finds the cases and opens one."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from time import perf_counter
from typing import Any, Protocol

from ...protocol.cases import Benchmark
from ...protocol.channel import Skipped
from ..inputs import Inputs

FirstCall = Callable[[Callable[[Callable[[], object]], float]], float]
"""Given a function that times a call, it makes a model's first call and returns its seconds."""


def _nothing() -> None:
    pass


@dataclass
class OpenCase:
    """A case that is set up. Only `function` has to be given."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    reset: Callable[[], None] = _nothing
    """Untimed, between one turn and the next."""
    reset_each_call: bool = False
    needs_reset: bool = True
    """False if calls may follow each other without one, when they aren't timed."""
    teardown: Callable[[], None] = _nothing
    launch: Callable[..., Any] | None = None
    """Does what `function` does without waiting for the device, if `function` waits."""
    timer: Callable[[], float] = perf_counter
    warmup_seconds: float = 0.1
    first_calls: int = 0
    """If set, its value is the mean time of this many calls, with none before them."""
    value: Callable[[], Any] | None = None
    """For a case that measures itself."""
    first_call: FirstCall | None = None
    """In place of `value`, for a model that has only been built."""
    output: Callable[..., Any] | None = None
    """Gives what a call computes, if `function` doesn't return that."""
    inputs: Callable[[], list[Any]] | None = None
    """Gives its model and inputs, if `function` doesn't hold them."""
    first_inputs: Inputs | None = None
    """As they were before a call that opening the case has made."""
    built_from: str = ""
    """A checksum of the random numbers in them, if `output` seeds the generators anew."""
    is_random: Callable[[], bool] = bool
    """Then, whether a call has drawn any."""
    counts: Callable[[], dict[str, int]] = dict
    """What `explain` should compare, beside what a profile shows."""
    first_use: Callable[[], dict[str, float | None]] | None = None
    """Gives `first_call` and `peak_memory`, if `setup` has made the first call."""
    why_no_profile: str | None = None


class ColdCase(Protocol):
    """A model that has yet to be built. The methods are in the order of their use."""

    def build(self) -> None: ...

    def first_call(self) -> None: ...

    def new_shapes(self) -> Iterator[None]:
        """Each step gives the inputs another shape, which the model may refuse."""

    def call(self) -> None: ...


class BaseAdapter(ABC):
    holds_the_call = False
    """Whether a case can be open only within `around`."""

    def __init__(self, path: str) -> None:
        self.path = path

    def preload(self) -> None:  # noqa: B027
        """Import what all cases need. Workers are forked after this, so it should start nothing."""

    def close(self) -> None:  # noqa: B027
        """End what `preload` has started."""

    @abstractmethod
    def discover(self) -> list[Benchmark]: ...

    def load(self, name: str) -> None:  # noqa: B027
        """Import what one benchmark needs. The time that this takes is not the case's."""

    @abstractmethod
    def open(self, name: str, params: list[str]) -> OpenCase:
        """Set a case up. Raises Skipped if it can't run here."""

    def around(self, name: str, body: Callable[[], None]) -> None:
        """Run the code that leads up to a case, `body`, and what follows."""
        body()

    def open_cold(self, name: str, params: list[str]) -> ColdCase:
        raise Skipped("only a ModelBenchmark's models can be built by themselves")

    def import_all(self, without: Collection[str]) -> list[str]:
        """As `preload`, without some modules. Returns those that can't be imported."""
        self.preload()
        return []

    def survey(self, name: str, cases: list[list[str]]) -> list[str | None]:
        """For each case, why it can't run here, if that is known without setting it up."""
        return [None] * len(cases)

    def fill_cache(self, name: str) -> None:  # noqa: B027
        """For a case with a `cache_key`: leave what its workers share in the current folder."""


def timed_benchmark(name: str) -> dict[str, Any]:
    """For `discover`: one case without parameters, whose calls are timed."""
    return {"name": name, "type": "time", "unit": "seconds", "param_names": [], "params": []}


def to_its_end(function: Callable[..., Any]) -> Callable[..., Any]:
    """Calling an async function doesn't run it. This runs it in the thread's event loop."""
    if not inspect.iscoroutinefunction(function):
        return function
    run = event_loop().run_until_complete
    return lambda *args, **kwargs: run(function(*args, **kwargs))


def event_loop() -> Any:
    import asyncio  # which takes a while

    with suppress(RuntimeError):
        return asyncio.get_event_loop()
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop


def adapter_for(kind: str, path: str) -> BaseAdapter:
    adapter: BaseAdapter = import_module(f"{__name__}.{kind}").Adapter(path)
    return adapter
