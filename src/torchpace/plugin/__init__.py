"""The asv plugin, `"plugins": [".torchpace.plugin"]`: everything that subclasses or adapts asv.

asv has hooks for environments and repositories. It has none for presets, skip reasons or safe
saving, so `setup` puts subclasses and wrappers in the places where asv's commands look them up.
That is why asv's version is pinned. tests/test_stock_asv.py runs each of them through `asv`.
"""

import functools
from contextlib import chdir

from asv.console import log
from asv.util import git_default_branch

from ..config import Config
from ..vcs.repository import open_repository
from . import commands, comparing, environment, machine, publishing, results, running, selection
from .configs import asv_config
from .repo import use_history

__all__ = ["environment", "publish_site", "setup"]


@functools.cache
def setup() -> None:
    """asv calls this once it has imported the plugin."""
    for part in (commands, comparing, machine, publishing, results, running, selection):
        part.install()


def publish_site(config: Config) -> None:
    """What `asv publish` does with the plugin, also for a config that lacks it."""
    conf, repo = asv_config(config), open_repository(config)
    if conf.branches == [None] and not repo.find(git_default_branch()):
        conf.branches = ["HEAD"]
    setup()
    log.enable()
    with chdir(config.folder), log.set_level("WARNING"):
        use_history(conf)
        publishing.publish(conf, pull=False)
    log.flush()
