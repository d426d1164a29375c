"""The connection to a Dask scheduler: who is there, and running one function on one of them."""

import logging
import re
import time
import warnings
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from .._util.errors import TorchpaceError
from . import node
from .node import Node

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 10
POLL_SECONDS = 1.0
_EXAMPLE = "Give the one that the scheduler prints when it starts, such as tcp://127.0.0.1:8786."


class ClusterError(TorchpaceError):
    """The cluster can't go on. That is no fault of the command line, or of one revision."""

    exit_code = 3


class Lost(Exception):
    """A worker has gone, and its task with it."""


class Cluster:
    def __init__(self, address: str, gpu: int) -> None:
        port = re.search(r":(\d+)$", address)
        if not address.strip() or (port and not 0 < int(port[1]) < 2**16):
            raise TorchpaceError(f"--scheduler: {address!r} is no address. {_EXAMPLE}")
        try:
            import distributed
        except ImportError:
            raise TorchpaceError(
                "--scheduler needs Dask: `pip install 'torchpace[dask]'`."
            ) from None
        for name in ("distributed", "distributed.client", "tornado", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # or they add tracebacks to errors
        warnings.filterwarnings("ignore", module="distributed")  # such as of a large archive
        self._distributed: Any = distributed
        self.address, self.gpu = address, gpu
        try:
            self._client = self._distributed.Client(address, timeout=CONNECT_SECONDS)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise TorchpaceError(
                f"No Dask scheduler answers at {address!r} ({str(error).splitlines()[0]}). "
                + _EXAMPLE
            ) from None
        self.machines: dict[str, dict[str, Any]] = {}
        """Of every worker that has been seen."""
        self._nodes: dict[str, Node] = {}
        self._refused: dict[str, str] = {}

    def workers(self) -> dict[str, Node]:
        """Those that are there now, oldest first. Waits if there is none at all."""
        if not (present := self._present()):
            logger.warning(f"The cluster at {self.address} has no worker. Waiting for one.")
        while not present:
            time.sleep(POLL_SECONDS)
            present = self._present()
        for address in sorted(present - self._nodes.keys() - self._refused.keys()):
            self._meet(address)
        if present <= self._refused.keys():
            raise ClusterError(f"No worker is left. {self._refused[min(present)]}")
        return {a: n for a, n in self._nodes.items() if a in present and a not in self._refused}

    def cpu_models(self) -> dict[str, str | None]:
        """By machine."""
        return {one.machine["machine"]: one.cpu_model for one in self._nodes.values()}

    def refuse(self, address: str, reason: str) -> None:
        self._refused[address] = reason
        logger.warning(f"Going on without the worker {address}. {reason}")

    def submit(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        # Bound here, or Dask would look through the arguments for tasks of its own.
        call = _Call(function, arguments)
        return self._client.submit(call, workers=[address], pure=False)

    def outcome(self, future: Any, is_present: bool) -> tuple[Any, Exception | None]:
        """The value or the error of a task that is done, or whose worker has gone."""
        try:
            while is_present and future.done():
                with suppress(TimeoutError):  # the worker may go before it hands the value over
                    outcome: tuple[Any, Exception | None] = future.result(CONNECT_SECONDS)
                    return outcome
        except (self._distributed.KilledWorker, CancelledError, OSError):
            pass
        future.cancel()
        return None, Lost()

    def wait(self, futures: Collection[Any]) -> None:
        """Until one is done, or it is time to look at the workers again."""
        with suppress(TimeoutError, CancelledError):
            self._distributed.wait(list(futures), POLL_SECONDS, "FIRST_COMPLETED")
        if not futures:
            time.sleep(POLL_SECONDS)

    def close(self, command: str) -> None:
        with suppress(OSError, CancelledError, ClusterError):
            present = self._present() & self._nodes.keys()
            futures = [self.submit(address, node.close_command, command) for address in present]
            self._distributed.fire_and_forget(futures)
            self._distributed.wait(futures, 5)
        self._client.close()

    def _present(self) -> set[str]:
        with suppress(OSError, AttributeError):
            if self._client.status == "running":
                return set(self._client.nthreads())
        raise ClusterError(
            f"The scheduler at {self.address} has gone. Finished cases are kept: start it again, "
            "and run the same command."
        )

    def _meet(self, address: str) -> None:
        own = version("torchpace")
        try:
            found: Node = self._client.run(node.describe, self.gpu, workers=[address])[address]
        except (OSError, KeyError):  # it has just gone
            return
        except Exception as error:
            return self.refuse(address, f"Install torchpace {own} there: {error}")
        name = found.machine["machine"]
        if found.torchpace != own:
            self.refuse(address, f"It has torchpace {found.torchpace}; install {own} there.")
        elif (
            self.machines.setdefault(name, found.machine) != found.machine
            or self.cpu_models().get(name, found.cpu_model) != found.cpu_model
        ):
            reason = f"Other hardware is called {name!r} too; set TORCHPACE_MACHINE there."
            self.refuse(address, reason)
        else:
            self._nodes[address] = found


class _Call:
    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments

    def __call__(self) -> tuple[Any, Exception | None]:
        """An error comes back as a value, to tell it from one of the cluster."""
        try:
            return self.function(*self.arguments), None
        except Exception as error:
            return None, error
