"""The host's end of the fork servers of a script. sandbox/script_server.py is the other."""

from dataclasses import replace
from functools import partial
from weakref import WeakSet

from ..sandbox.sandbox import Sandbox
from .failures import CaseError, CaseFailed
from .fork_server import ForkServer
from .server_pool import FIRST_SEED, ForkServerPool
from .target import AdapterSpec, Target


class ScriptServers(ForkServerPool):
    def __init__(self, target: Target, words: list[str], tuned: bool, sandbox: Sandbox) -> None:
        folder = sandbox.root / sandbox.files.folder
        words = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', str(folder), *words]
        adapter = AdapterSpec("script", folder, words=words)
        super().__init__(target, adapter, tuned)
        self._sandbox = sandbox
        self._problem: CaseError | None = None
        self._saved = WeakSet[ForkServer]()

    def get(self, turn: int = 0) -> ForkServer:
        """Once one has failed to start, no other is tried."""
        if self._problem is None:
            try:
                server = super().get(turn)
                if server not in self._saved:
                    self._save(server)
                return server
            except CaseError as problem:
                self._problem = problem
        raise self._problem

    def _save(self, server: ForkServer) -> None:
        if path := self._sandbox.hidden_from_forks(server.pid):
            raise CaseFailed(f"its imports change {path.name}")
        self._sandbox.save(server.scratch)
        self._saved.add(server)

    def _get_around(self, obstacle: str) -> None:
        raise CaseFailed(obstacle)

    def _start(self, hash_seed: int) -> None:
        """The first servers of all sides may get the same addresses, and so the same luck."""
        launcher = partial(self._sandbox.launcher, fixed_addresses=hash_seed == FIRST_SEED)
        self.adapter = replace(self.adapter, launcher=launcher)
        self._sandbox.renew()
        super()._start(hash_seed)
