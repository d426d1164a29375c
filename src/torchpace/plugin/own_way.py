"""What is put into asv only once a command is going to measure or judge without pairs."""

import functools

from . import comparing, machine, results, running


@functools.cache
def install() -> None:
    for part in (comparing, machine, running):
        part.install()
    results.install_for_running()
