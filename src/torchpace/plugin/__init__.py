"""The asv plugin, `"plugins": [".torchpace.plugin"]`: everything that subclasses or adapts asv.

asv has hooks for environments and repositories, and none for its commands. So `setup` wraps each
command, and `run`, `compare`, `continuous` and `find` go to the engine whole. Where one has to run
without pairs, subclasses and wrappers go where asv looks them up. That is why asv's version is
pinned, and tests/test_asv_contract.py lists what is relied on.
"""

import functools
from contextlib import chdir

from asv.console import log
from asv.util import git_default_branch

from ..config import Config
from ..vcs.repository import open_repository
from . import asv_commands, asv_presets, asv_project, asv_results, publishing
from .asv_project import asv_config, use_history


@functools.cache
def setup() -> None:
    """asv calls this once it has imported the plugin."""
    for part in (asv_commands, asv_presets, asv_project, asv_results, publishing):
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
