"""Every Python that a command starts imports this, as its folder comes first on PYTHONPATH."""

import os
import sys
import time


def _main() -> None:
    from importlib.util import find_spec

    sys.path[:] = [entry for entry in sys.path if entry != __file__.rpartition("/")[0]]
    own = sys.modules.pop(__name__)
    if find_spec(__name__):  # the environment's own, which this one hides
        __import__(__name__)
    sys.modules.setdefault(__name__, own)
    if sys.version_info >= (3, 10):  # noqa: UP036
        began = time.thread_time()
        from torchpace.worker import program

        program.prepare()
        if "TORCHPACE_SERVER" in os.environ:
            from torchpace.sandbox import script_server

            script_server.take_over(began)


_main()
