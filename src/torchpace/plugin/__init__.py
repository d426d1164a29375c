"""The asv plugin, `"plugins": [".torchpace.plugin"]`: everything that subclasses or adapts asv.

asv has hooks for environments and repositories. It has none for presets, skip reasons or safe
saving, so `setup` puts subclasses and wrappers in the places where asv's commands look them up.
That is why asv's version is pinned. tests/test_stock_asv.py runs each of them through `asv`.
"""

import functools

from . import commands, comparing, environment, machine, publishing, results, running, selection

__all__ = ["environment", "setup"]


@functools.cache
def setup() -> None:
    """asv calls this once it has imported the plugin."""
    for part in (commands, comparing, machine, publishing, results, running, selection):
        part.install()
