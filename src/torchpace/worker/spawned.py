"""A worker that is a fresh interpreter. The fork server runs it, with SOCKET SEED SOURCE PATH."""

import os
import sys
import traceback
from multiprocessing.connection import Connection

from ..protocol.outputs import SEED
from . import imports, layout, seeds, serving
from .adapters import adapter_for
from .program import autotune_afresh, trace_if_asked


def main(socket: str, seed: str, source: str, path: str) -> None:
    trace_if_asked()
    os.set_inheritable(int(socket), False)
    serving.keep_sockets_in_scratch()
    imports.arrange()
    serving.respect_own_threads()
    autotune_afresh()
    seeds.start(SEED)
    adapter = adapter_for(source, path)
    layout.reserve_holes()
    try:
        layout.run_scattered(int(seed), lambda: serving.serve(Connection(int(socket)), adapter))
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)  # without waiting for the threads that the case has started
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
elif __name__ == "__mp_main__":  # a process that a case has spawned, such as a loader's
    imports.arrange()
    adapter_for(*sys.argv[3:5])
