"""torchpace's frozen config for each of asv's config objects, which commands change as they go."""

from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import asv.config

from ..config import Config
from ..config.load import config_from

_configs: WeakKeyDictionary[Any, Config] = WeakKeyDictionary()


def config_of(conf: Any) -> Config:
    """As it was when this was first asked. asv has changed to the file's folder by then."""
    if conf not in _configs:
        _configs[conf] = config_from(vars(conf), Path.cwd())
    return _configs[conf]


def asv_config(config: Config) -> Any:
    """Its paths are relative to the config's folder."""
    conf = asv.config.Config.from_json({k: v for k, v in config.keys.items() if k != "version"})
    _configs[conf] = config
    return conf
