"""Where cases come from. Each module here has one source, and is found without being listed."""

import pkgutil
from importlib import import_module
from typing import Any

from ..config import Config
from ..engine.interfaces import Source
from ..vcs.git import NamedCommit


def configured_sources(config: Config, revision: NamedCommit | None) -> list[Source[Any]]:
    """A module's `find(config, revision)` returns its sources in this project, for one side."""
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    modules = (module for module in map(import_module, names) if hasattr(module, "find"))
    return [source for module in modules for source in module.find(config, revision)]
