"""Fork servers and workers of an asv suite that live in the process of the command itself.

The engine, the source and the worker's code are the real ones. That suits a test of logic whose
suite is plain Python on a scripted clock.
"""

import io
import itertools
import os
import site
import sys
import traceback
from contextlib import chdir, contextmanager, redirect_stdout
from unittest.mock import patch

from torchpace._util.files import TemporaryFolder
from torchpace.processes.failures import CaseFailed, WorkerMessages, failure_reason
from torchpace.processes.fork_server import WorkerHandle
from torchpace.worker import serving
from torchpace.worker.adapters import adapter_for

_pids = itertools.count(1)


def install():
    patch("torchpace.processes.server_pool.ForkServer", Server).start()
    patch("torchpace.processes.side.WorkerHandle", Worker).start()
    patch("torchpace.samplers.batch.PAIRS_AT_ONCE", 1).start()
    patch("torchpace.worker.layout.release_free_memory").start()
    patch("torchpace.worker.layout.unmap_freed_blocks").start()
    patch("torchpace.worker.imports.checkout_is_unused", bool).start()


class Server:
    usable, spawns, obstacle = True, False, None

    def __init__(self, target, adapter, variables, tuned):
        self.pid, self.spec, self._temporary = next(_pids), adapter, TemporaryFolder()
        self.scratch, self._modules = self._temporary.path, {}
        self._variables = target.environ()
        with patch.object(sys, "path", target.variables.get("PYTHONPATH", "").split(os.pathsep)):
            for folder in target.sites:
                site.addsitedir(folder)
            self._path = list(filter(None, sys.path))

    @contextmanager
    def as_its_process(self):
        """With its own variables, and its own copies of the suite and of the project's modules."""
        usual, path, variables = set(sys.modules), sys.path, os.environ
        own = (*self._path, str(self.spec.path))
        sys.modules.update(self._modules)
        sys.path, os.environ = [*self._path, *path], self._variables
        try:
            with chdir(self.scratch):
                yield
        finally:
            sys.path, os.environ = path, variables
            for name in sys.modules.keys() - usual if len(sys.modules) > len(usual) else ():
                if str(getattr(sys.modules[name], "__file__", "")).startswith(own):
                    self._modules[name] = sys.modules.pop(name)

    def wait_until_ready(self):
        pass

    def close(self):
        self._temporary.close()


class Worker(WorkerHandle):
    spawned = False

    def __init__(self, server, timeout, seed=0):
        self.server, self.timeout, self.messages = server, timeout, WorkerMessages()
        self.pid, self.origin = os.getpid(), server.pid
        self._requests, self._worker = [], None

    def send(self, do, **arguments):
        self._requests.append((do, arguments))

    def receive(self, timeout):
        do, arguments = self._requests.pop(0)
        with self.server.as_its_process(), redirect_stdout(io.StringIO()) as printed:
            try:
                spec = self.server.spec
                self._worker = self._worker or serving.Worker(
                    adapter_for(spec.kind, str(spec.path))
                )
                return serving._answer(self._worker, lambda: getattr(self._worker, do)(**arguments))
            except Exception:
                output = printed.getvalue() + traceback.format_exc()
        raise CaseFailed(failure_reason(output, 1), output)

    def nothing(self, *arguments):
        return None

    pause = resume = end = close = keep_to = last_core = has_children = limit_memory = nothing
