"""The tests of a pytest suite that use the `benchmark` fixture, or pytest-codspeed's marker.

All use of pytest's private names is here.
"""

import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ..._util.lifetime import adopt_orphans, end_descendants
from ..._util.masking import masked, remember
from ..._util.text import digest
from ...protocol import env_vars
from ...protocol.cases import Benchmark
from ...protocol.channel import Failed, Skipped
from ...protocol.commands import TESTS
from . import BaseAdapter, OpenCase, timed_benchmark, to_its_end

try:
    pytest: Any = import_module("pytest")
except ImportError:
    raise Failed(f"pytest is not installed in {sys.prefix}. Install it there") from None

FIXTURES = {"benchmark", "codspeed_benchmark"}


class Adapter(BaseAdapter):
    """Also a plugin of pytest's. `path` is the folder in which pytest runs."""

    holds_the_call = True
    _case: OpenCase
    _folder: Path
    """Where the test was when it called its benchmark."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._items: dict[str, Any] | None = None
        self._errors: dict[str, str] = {}
        """Of collection, by node id."""
        self._missing = ""
        self._session: Any = None
        self._problem: BaseException | None = None
        self._with_case: Callable[[OpenCase], None] = lambda case: None

    def preload(self) -> None:
        if self._items is not None:
            return
        adopt_orphans()
        os.chdir(self.path)
        if os.environ.get(env_vars.PYTEST_AS_MODULE):
            sys.path.insert(0, self.path)
        words = [*json.loads(os.environ[env_vars.PYTEST]), "--capture=no"]
        sys.argv = ["pytest", *words]
        remember(words)
        try:
            config = import_module("_pytest.config")._prepareconfig(words)
        except pytest.UsageError as error:
            raise Failed(f"pytest: {str(error).rpartition('error: ')[2]}") from None
        config.pluginmanager.register(self)  # last, so that its fixtures win
        config.addinivalue_line("markers", "benchmark: a benchmark")
        self._session = session = pytest.Session.from_config(config)
        config._do_configure()
        config.hook.pytest_sessionstart(session=session)
        try:
            config.hook.pytest_collection(session=session)
        except pytest.UsageError as error:
            self._missing = f"pytest: {error}"
        self._items = masked({item.nodeid: item for item in session.items if _is_benchmark(item)})
        for name in ("benchmark", "codspeed"):  # they would mind another fixture than theirs
            if config.pluginmanager.has_plugin(name):
                config.pluginmanager.unregister(name=name)

    def close(self) -> None:
        try:
            if session := self._session:
                session.config.hook.pytest_sessionfinish(session=session, exitstatus=0)
                session.config._ensure_unconfigure()
        finally:
            end_descendants()

    def load(self, name: str) -> None:
        self.preload()

    def discover(self) -> list[Benchmark]:
        self.preload()
        if problem := self._missing or next(iter(self._errors.values()), None):
            raise Failed(problem)
        return [self._described(name, item) for name, item in (self._items or {}).items()]

    def around(self, name: str, body: Callable[[], None]) -> None:
        def with_case(case: OpenCase) -> None:
            self._case = case
            body()

        self.preload()
        if name not in (self._items or {}):
            for node, error in self._errors.items():
                if name.startswith(node.removesuffix(".")):
                    raise Failed(error)
            raise Skipped("this revision doesn't have this test")
        os.environ["PYTEST_DEBUG_TEMPROOT"] = os.environ[env_vars.SCRATCH]
        self._run((self._items or {})[name], with_case)

    def open(self, name: str, params: list[str]) -> OpenCase:
        os.chdir(self._folder)
        return self._case

    def _described(self, name: str, item: Any) -> Benchmark:
        source = ""
        with suppress(OSError, TypeError):
            source = inspect.getsource(item.function)
        described = timed_benchmark(name) | {"version": digest(ascii(source), length=64)}
        described |= {"code": source, TESTS: True}
        if "pedantic" in source and self._is_cold(item):
            described["one_shot"] = True
        return described

    def _is_cold(self, item: Any) -> bool:
        """Only running the test up to its benchmark shows the arguments of `pedantic`."""
        cases: list[OpenCase] = []

        def note(case: OpenCase) -> None:
            cases.append(case)
            raise Skipped

        with suppress(Exception):
            self._run(item, note)
        return any(case.first_calls for case in cases)

    def _run(self, item: Any, with_case: Callable[[OpenCase], None]) -> None:
        called: list[OpenCase] = []

        def once(case: OpenCase) -> None:
            if called:
                raise Failed("the test uses the benchmark fixture twice")
            called.append(case)
            self._folder = Path.cwd()
            with_case(case)

        self._with_case, self._problem = once, None
        if not FIXTURES & set(item.fixturenames):
            item.obj = _timed_whole(item, once)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        if self._problem:
            raise self._problem
        if not called:
            raise Skipped("the test never calls its benchmark fixture")

    @pytest.fixture  # type: ignore[untyped-decorator]
    def benchmark(self, request: Any) -> "Fixture":
        return Fixture(request.node, lambda case: self._with_case(case))

    @pytest.fixture  # type: ignore[untyped-decorator]
    def codspeed_benchmark(self, request: Any) -> "Fixture":
        return Fixture(request.node, lambda case: self._with_case(case))

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            last = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ").strip()
            self._errors[report.nodeid] = f"pytest can't collect {report.nodeid}: {last}"

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)  # type: ignore[untyped-decorator]
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if self._problem or report.passed:
            return
        if hasattr(report, "wasxfail"):
            self._problem = Skipped(f"expected to fail: {report.wasxfail}".removesuffix(": "))
        elif report.skipped:
            self._problem = Skipped(report.longrepr[2].removeprefix("Skipped: "))
        elif call.excinfo and isinstance(call.excinfo.value, Exception):
            self._problem = call.excinfo.value
        else:
            self._problem = Failed(report.longreprtext.strip().rpartition("\n")[2])


class Fixture:
    """Stands in for pytest-benchmark's. The calls are timed from within the test's own `with`."""

    enabled, disabled, stats = True, False, None

    def __init__(self, item: Any, with_case: Callable[[OpenCase], None]) -> None:
        self.name, self.fullname, self.group = item.name, item.nodeid, None
        self.extra_info: dict[str, Any] = {}
        self._with_case = with_case

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        function = to_its_end(function)
        call = functools.partial(function, **kwargs) if kwargs else function
        self._with_case(OpenCase(call, args))
        return _unless_a_coroutine(call(*args))

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        target = to_its_end(target)
        given: list[Any] = [args, kwargs or {}]
        result = [None]

        def call() -> Any:
            result[0] = target(*given[0], **given[1])
            return result[0]

        def set_up() -> None:
            given[:] = (setup and setup()) or given

        def tear_down() -> None:
            if teardown:
                teardown(*given[0], **given[1])

        def reset() -> None:
            tear_down()
            set_up()

        set_up()
        case = OpenCase(call, (), reset, bool(setup or teardown), teardown=tear_down)
        case.first_calls = rounds * iterations if rounds <= 2 and not warmup_rounds else 0
        self._with_case(case)
        return _unless_a_coroutine(result[0])


def _unless_a_coroutine(result: Any) -> Any:
    if inspect.iscoroutine(result):
        result.close()
        raise Failed(f"the call returns {result.__name__} without running it. Pass that itself")
    return result


def _is_benchmark(item: Any) -> bool:
    uses_fixture = FIXTURES & set(getattr(item, "fixturenames", ()))
    is_marked = hasattr(item, "function") and any(map(item.get_closest_marker, FIXTURES))
    return bool(uses_fixture or is_marked)


def _timed_whole(item: Any, with_case: Callable[[OpenCase], None]) -> Any:
    """pytest-asyncio calls a test while the loop of its fixtures is idle, and awaits the result."""
    is_awaited = inspect.iscoroutinefunction(test := item.obj) and item.get_closest_marker(
        "asyncio"
    )

    @functools.wraps(test)
    def timed(**fixtures: Any) -> Any:
        with_case(OpenCase(functools.partial(to_its_end(test), **fixtures)))
        return import_module("asyncio").sleep(0) if is_awaited else None

    return timed
